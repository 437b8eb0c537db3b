//! Notices when the program forbids itself something that the runtime does.
//!
//! A seccomp filter that only makes a system call fail is harmless. One that could kill for any of
//! the runtime's calls closes the sandbox: from then on the runtime makes none. Threads that have an
//! area go on counting, and nothing new is followed.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use vtop_abi::seccomp::{self, Instruction};
use vtop_abi::segment::Fault;

use crate::arch::system;
use crate::{clock, process, thread};

const PR_SET_SECCOMP: usize = 22;
const PR_GET_TSC: usize = 25;
const PR_SET_TSC: usize = 26;
const PR_TSC_SIGSEGV: usize = 2;

static CLOSED: AtomicBool = AtomicBool::new(false);
static FILTERED: AtomicBool = AtomicBool::new(false);

/// `struct sock_fprog`.
#[repr(C)]
struct Filter {
    length: u16,
    instructions: *const Instruction,
}

#[inline]
pub fn is_closed() -> bool {
    CLOSED.load(Relaxed)
}

pub fn has_filter() -> bool {
    FILTERED.load(Relaxed)
}

/// For a process that was not observed from its start. The collector has checked its filters.
pub fn learn_late(has_filter: bool) {
    FILTERED.fetch_or(has_filter, Relaxed);
    let mut mode = 0u32;
    if !has_filter {
        // SAFETY: the kernel writes an `int`.
        unsafe { system::call(system::PRCTL, [PR_GET_TSC, &raw mut mode as usize, 0, 0]) };
    }
    if mode as usize == PR_TSC_SIGSEGV {
        forbid_clock();
    }
}

pub fn observe_prctl(option: usize, mode: usize, filter: usize) {
    match option as u32 as usize {
        // The modes of `prctl` count from 1, and the operations of `seccomp` from 0.
        PR_SET_SECCOMP => observe_seccomp((mode as u32 as usize).wrapping_sub(1), 0, filter),
        PR_SET_TSC if mode as u32 as usize == PR_TSC_SIGSEGV => forbid_clock(),
        _ => {}
    }
}

/// Libraries probe for support with flags or pointers that must fail; those change nothing.
pub fn observe_seccomp(operation: usize, flags: usize, filter: usize) {
    const STRICT: u32 = 0;
    const FILTER: u32 = 1;
    FILTERED.fetch_or(operation as u32 == FILTER && filter != 0, Relaxed);
    match operation as u32 {
        STRICT if flags as u32 == 0 => {
            close();
            forbid_clock();
        }
        // SAFETY: the kernel is about to read the same memory.
        FILTER if unsafe { instructions(filter as _) }.is_some_and(may_kill) => close(),
        _ => {}
    }
}

fn close() {
    thread::claim();
    CLOSED.store(true, Relaxed);
    process::report(Fault::Sandboxed);
    if clock::needs_system_calls() {
        forbid_clock();
    }
}

fn forbid_clock() {
    clock::restrict(clock::Source::Forbidden);
    process::report(Fault::ClockForbidden);
}

unsafe fn instructions<'a>(filter: *const Filter) -> Option<&'a [Instruction]> {
    // SAFETY: as the caller promises.
    unsafe {
        let filter = filter.as_ref().filter(|filter| !filter.instructions.is_null())?;
        Some(core::slice::from_raw_parts(filter.instructions, filter.length.into()))
    }
}

fn may_kill(filter: &[Instruction]) -> bool {
    seccomp::USED.iter().any(|&number| seccomp::may_kill(filter, number))
}
