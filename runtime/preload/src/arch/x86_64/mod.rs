//! The x86-64 back end.

mod door;
mod entry;
mod foreign;
pub mod openmp;
mod stand_ins;
mod string;
pub mod system;
mod thunks;

use core::arch::asm;
use core::sync::atomic::{AtomicU32, AtomicU64};

use vtop_abi::plan::{Plan, Range};

pub use self::entry::{
    Arguments, calibration_function, observer, timed_entry, with_vector_registers_saved,
};
pub use self::foreign::with_wide_registers_saved;
pub use self::stand_ins::stand_ins;
pub use self::thunks::{RETURN_POINT, can_use_thunks, thunks};
use crate::thread::ThreadLocal;

pub const PAGE_BYTES: usize = 4096;
/// How far a stub may be from any byte of [`reached`].
pub const STUB_REACH: u64 = (1 << 31) - (1 << 20);
/// A call leaves its return address in memory, where it stays.
pub const HAS_RETURN_SLOTS: bool = true;

/// Takes whole pages.
#[repr(C, align(4096))]
pub struct OwnPages<T>(pub T);

pub fn page_bytes() -> usize {
    PAGE_BYTES
}

/// What a stub's jumps and operands lead to.
pub fn reached(plan: &Plan<'_>) -> Range {
    plan.span
}

pub fn wrapper_frames() -> [u64; 0] {
    []
}

/// The processor sees stores to code by itself.
pub fn publish_code(_: impl Iterator<Item = Range>) {}

/// A system call leaves the vector registers alone.
#[inline(always)]
pub fn with_system_calls<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Its ticks need no scaling.
pub fn prepare_counter() {}

#[inline]
pub fn counter() -> u64 {
    // SAFETY: every x86-64 has the instruction, and `clock` knows whether the process may use it.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Read after all earlier instructions, and before any later one.
#[inline]
pub fn ordered_counter() -> u64 {
    let (low, high): (u64, u64);
    // SAFETY: as above.
    unsafe { asm!("lfence", "rdtsc", "lfence", out("rax") low, out("rdx") high, options(nostack)) };
    high << 32 | low
}

/// Whether the processor checks each return address against a copy of its own.
pub fn has_shadow_stack() -> bool {
    let mut pointer = 0u64;
    // SAFETY: it does nothing where there is none.
    unsafe { asm!("rdsspq {}", inout(reg) pointer, options(nomem, nostack)) };
    pointer != 0
}

/// The distance from the thread pointer to every thread's [`ThreadLocal`].
#[inline]
pub fn thread_local_offset() -> isize {
    let offset;
    // SAFETY: reads a word of the GOT that the loader has filled in.
    unsafe {
        asm!("mov {}, [rip + vtop_thread_local@GOTTPOFF]", out(reg) offset, options(pure, nomem, nostack));
    }
    offset
}

#[inline]
pub fn thread_local() -> &'static ThreadLocal {
    let address: *const ThreadLocal;
    // SAFETY: the ABI keeps the thread pointer at `fs:0`, and the block lives as long as the thread,
    // which alone uses the reference.
    unsafe {
        asm!("add {}, fs:[0]", inout(reg) thread_local_offset() => address, options(pure, readonly, nostack));
        &*address
    }
}

/// Adds `count` and returns the old value. Safe against signals but not against other threads, and so
/// without the cost of a lock.
#[inline]
pub fn take(position: &AtomicU64, mut count: u64) -> u64 {
    // SAFETY: the pointer comes from a reference.
    unsafe { asm!("xadd [{}], {}", in(reg) position.as_ptr(), inout(reg) count, options(nostack)) };
    count
}

#[inline]
pub fn take_next(position: &AtomicU64) -> u64 {
    take(position, 1)
}

#[inline]
pub fn prefetch_for_writing<T>(address: *const T) {
    // SAFETY: it is only a hint, and cannot fault.
    unsafe { asm!("prefetchw [{}]", in(reg) address, options(readonly, nostack, preserves_flags)) };
}

/// Counts a call as a stub does. Returns whether it is to take the timed path.
#[inline]
pub fn count_down(countdown: &AtomicU32) -> bool {
    let is_negative: u8;
    // SAFETY: the pointer comes from a reference.
    unsafe {
        asm!("dec dword ptr [{}]", "sets {}", in(reg) countdown.as_ptr(), out(reg_byte) is_negative, options(nostack));
    }
    is_negative != 0
}

/// As [`take`], without the old value.
#[inline]
pub fn add(sum: &AtomicU64, amount: u64) {
    // SAFETY: the pointer comes from a reference.
    unsafe { asm!("add [{}], {}", in(reg) sum.as_ptr(), in(reg) amount, options(nostack)) };
}

/// The stack pointer that `longjmp` is about to restore from `buffer`.
///
/// # Safety
/// `buffer` must be a `jmp_buf` of glibc, which keeps the pointer in word 6, mangled by a rotation
/// and the guard at `fs:0x30`.
pub unsafe fn jump_target(buffer: *const u64) -> u64 {
    // SAFETY: as the caller promises.
    unsafe {
        let mut target = buffer.add(6).read().rotate_right(17);
        asm!("xor {}, fs:[0x30]", inout(reg) target, options(pure, readonly, nostack));
        target
    }
}

#[cfg(panic = "abort")]
pub fn trap() -> ! {
    // SAFETY: raises SIGILL.
    unsafe { asm!("ud2", options(noreturn, nostack)) }
}
