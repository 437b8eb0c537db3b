//! The aarch64 back end.

mod caches;
mod door;
mod entry;
mod foreign;
pub mod openmp;
mod stand_ins;
mod string;
pub mod system;
mod thunks;
mod vectors;
mod wrapping;

use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use vtop_abi::plan::{Plan, Range};

pub use self::caches::publish_code;
pub use self::entry::{Arguments, calibration_function, observer, timed_entry};
pub use self::stand_ins::stand_ins;
pub use self::thunks::{RETURN_POINT, can_use_thunks, thunks};
pub use self::vectors::{
    with_system_calls, with_vector_registers_saved, with_wide_registers_saved,
};
pub use self::wrapping::wrapper_frames;
use crate::thread::ThreadLocal;

/// The smallest that a kernel may use.
pub const PAGE_BYTES: usize = 4096;
/// How far a stub may be from any byte of [`reached`].
pub const STUB_REACH: u64 = (1 << 27) - (1 << 16);
/// A function keeps its return address where it likes.
pub const HAS_RETURN_SLOTS: bool = false;

static COUNTER_SHIFT: AtomicU32 = AtomicU32::new(0);

/// Takes whole pages of any size.
#[repr(C, align(65536))]
pub struct OwnPages<T>(pub T);

/// A late start has no auxiliary vector, so this finds what the kernel takes for aligned.
pub fn page_bytes() -> usize {
    static BYTES: AtomicU32 = AtomicU32::new(0);
    if BYTES.load(Relaxed) == 0 {
        // SAFETY: the range is empty.
        let is_page = |&bytes: &u32| unsafe {
            rustix::mm::madvise(bytes as usize as _, 0, rustix::mm::Advice::Normal).is_ok()
        };
        BYTES.store([4 << 10, 16 << 10].into_iter().find(is_page).unwrap_or(64 << 10), Relaxed);
    }
    BYTES.load(Relaxed) as usize
}

/// What branches lead to. Data is reached by `adrp`, from much further away.
pub fn reached(plan: &Plan<'_>) -> Range {
    let ends = plan.text.first().zip(plan.text.last());
    ends.map_or(plan.span, |(first, last)| Range { start: first.start, end: last.end })
}

pub fn prepare_counter() {
    COUNTER_SHIFT.store(vtop_abi::arch::counter_shift(), Relaxed);
}

#[inline]
pub fn counter() -> u64 {
    let count: u64;
    // SAFETY: Linux lets every process read it, and `clock` knows whether this one has opted out.
    unsafe { asm!("mrs {}, cntvct_el0", out(reg) count, options(nostack, preserves_flags)) };
    count << COUNTER_SHIFT.load(Relaxed)
}

/// Read after all earlier instructions, and before any later one.
#[inline]
pub fn ordered_counter() -> u64 {
    let count: u64;
    // SAFETY: as above.
    unsafe {
        asm!("isb", "mrs {}, cntvct_el0", "isb", out(reg) count, options(nostack, preserves_flags));
    }
    count << COUNTER_SHIFT.load(Relaxed)
}

/// Whether the processor checks each return address against its guarded control stack.
pub fn has_shadow_stack() -> bool {
    let mut lacking = 1u64;
    // SAFETY: this is `chkfeat x16`, which does nothing on a processor without it.
    unsafe { asm!("hint #40", inout("x16") lacking, options(nomem, nostack, preserves_flags)) };
    lacking == 0
}

/// The distance from the thread pointer to every thread's [`ThreadLocal`].
#[inline]
pub fn thread_local_offset() -> isize {
    let offset;
    // SAFETY: reads a word of the GOT that the loader has filled in.
    unsafe {
        asm!(
            "adrp {0}, :gottprel:vtop_thread_local",
            "ldr {0}, [{0}, :gottprel_lo12:vtop_thread_local]",
            out(reg) offset,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    offset
}

#[inline]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: only reads the register.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
    }
    pointer
}

#[inline]
pub fn thread_local() -> &'static ThreadLocal {
    // SAFETY: the block lives as long as the thread, which alone uses the reference.
    unsafe { &*(thread_pointer().wrapping_add_signed(thread_local_offset()) as *const _) }
}

/// Adds `count` and returns the old value. Nothing less than an atomic is safe against signals.
#[inline]
pub fn take(position: &AtomicU64, count: u64) -> u64 {
    position.fetch_add(count, Relaxed)
}

#[inline]
pub fn take_next(position: &AtomicU64) -> u64 {
    take(position, 1)
}

#[inline]
pub fn prefetch_for_writing<T>(address: *const T) {
    // SAFETY: it is only a hint, and cannot fault.
    unsafe {
        asm!("prfm pstl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
    };
}

/// Counts a call as a stub does. Returns whether it is to take the timed path.
#[inline]
pub fn count_down(countdown: &AtomicU32) -> bool {
    (countdown.fetch_sub(1, Relaxed).wrapping_sub(1) as i32) < 0
}

/// As [`take`], without the old value.
#[inline]
pub fn add(sum: &AtomicU64, amount: u64) {
    take(sum, amount);
}

/// The stack pointer that `longjmp` is about to restore from `buffer`.
///
/// # Safety
/// `buffer` must be a `jmp_buf` of glibc, which keeps the frame pointer in word 10, and the stack
/// pointer in word 13, mangled with a guard that the loader exports.
pub unsafe fn jump_target(buffer: *const u64) -> u64 {
    let guard: *const u64;
    // SAFETY: as the caller promises.
    unsafe {
        asm!(
            ".weak __pointer_chk_guard",
            "adrp {0}, :got:__pointer_chk_guard",
            "ldr {0}, [{0}, :got_lo12:__pointer_chk_guard]",
            out(reg) guard,
            options(pure, nomem, nostack, preserves_flags),
        );
        guard.as_ref().map_or(buffer.add(10).read(), |guard| buffer.add(13).read() ^ guard)
    }
}

#[cfg(panic = "abort")]
pub fn trap() -> ! {
    // SAFETY: raises SIGILL.
    unsafe { asm!("udf #0", options(noreturn, nostack)) }
}
