//! `libvtop.so`: the part of vtop that runs inside the program.
//!
//! It applies the collector's patch plans, counts and times calls into shared memory, and follows
//! `fork`, `exec` and `dlopen`. It starts no thread, keeps no descriptor, installs no signal handler
//! and has no heap. It calls nothing in libc, since the program may replace any of it: system calls
//! are made directly, which also leaves `errno` alone. Nothing here may panic. What fails is turned
//! off and recorded as a [`vtop_abi::segment::Fault`].
//!
//! The library that vtop embeds is built with the `preload` profile. Other profiles only check it.

#![cfg_attr(panic = "abort", no_std)]
#![expect(unsafe_code, reason = "all of this crate works on the program's raw memory")]

mod arch;
mod backtrace;
mod calibration;
mod clock;
mod cuda;
mod descriptors;
mod environment;
mod exec;
mod hooks;
mod java;
mod libraries;
mod link;
mod loader;
mod memory;
mod modules;
mod named;
mod names;
mod notes;
mod pacing;
mod patch;
mod plugins;
mod probe;
mod process;
mod retired;
mod roots;
mod sandbox;
mod sites;
mod spawn;
mod start;
mod thread;
mod unwind;
mod user;
mod visit;
mod wrappers;

use core::ffi::{c_char, c_int};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const c_char, *mut *mut c_char) =
    start::constructor;

/// AddressSanitizer refuses to start behind another preloaded library without it.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Only `rustix`'s checks on the kernel's answers lead here. A test keeps it off the timed path.
#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    arch::trap()
}
