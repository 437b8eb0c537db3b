//! Instructions are fetched through a cache of their own, which may not see what has been stored.

use core::arch::asm;

use vtop_abi::plan::Range;

/// The bits of `CTR_EL0` by which a processor says that it needs no such help.
const DATA_IS_COHERENT: u64 = 1 << 28;
const INSTRUCTIONS_ARE_COHERENT: u64 = 1 << 29;

/// Has every core run what has just been written at `ranges`, which must be mapped.
pub fn publish_code(ranges: impl Iterator<Item = Range> + Clone) {
    let caches: u64;
    // SAFETY: Linux lets every process read it.
    unsafe { asm!("mrs {}, ctr_el0", out(reg) caches, options(nomem, nostack)) };
    let lines = |words_log2: u64| {
        let bytes = 4 << (words_log2 & 15);
        ranges.clone().flat_map(move |it| (it.start & !(bytes - 1)..it.end).step_by(bytes as usize))
    };
    // SAFETY: none of these changes what memory holds.
    unsafe {
        if caches & DATA_IS_COHERENT == 0 {
            lines(caches >> 16)
                .for_each(|line| asm!("dc cvau, {}", in(reg) line, options(nostack)));
        }
        asm!("dsb ish", options(nostack));
        if caches & INSTRUCTIONS_ARE_COHERENT == 0 {
            lines(caches).for_each(|line| asm!("ic ivau, {}", in(reg) line, options(nostack)));
        }
        asm!("dsb ish", "isb", options(nostack));
    }
}
