//! Reads and patches aarch64 code.

mod clobbers;
pub mod context;
mod encode;
mod entry;
mod flow;
mod instruction;
mod link;
mod scan;
mod start;
mod stubs;
mod unwind;
mod values;
mod vectors;
#[cfg(test)]
mod verify;

use std::arch::asm;

use gimli::{AArch64, CfaRule, RegisterRule};
use object::elf::{GNU_PROPERTY_AARCH64_FEATURE_1_AND, GNU_PROPERTY_AARCH64_FEATURE_1_BTI};

pub use self::clobbers::calls_out;
pub use self::entry::Entry;
pub use self::flow::{final_callee, steps};
pub use self::link::patch;
pub use self::scan::{Scanner, Spare};
pub use self::stubs::Assembler;
pub use self::unwind::{Registers, UnwindCache, Unwinder};
use crate::module::elf::Elf;

pub const MACHINE: u16 = object::elf::EM_AARCH64;
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
/// Leaves room for the stubs within the 4 GiB that `adrp` reaches.
pub const MAX_SPAN_BYTES: u64 = 15 << 28;
/// The same within the 128 MiB that a branch reaches.
pub const MAX_TEXT_BYTES: u64 = 7 << 24;

/// The unwind rules of a function that was just called.
pub const FRAME_AT_ENTRY: CfaRule<usize> =
    CfaRule::RegisterAndOffset { register: AArch64::SP, offset: 0 };
pub const SAVED_AT_ENTRY: [(gimli::Register, RegisterRule<usize>); 0] = [];

/// The most of a function that is copied to its stub, which takes a loop at its entry.
const MAX_DISPLACED_BYTES: u64 = 144;

/// How far below its frame pointer HotSpot's interpreter keeps a frame's method.
pub const JAVA_METHOD_BELOW_FRAME: u64 = 24;

/// The kernel's name for the clock that [`ticks`] reads.
pub const COUNTER_NAME: &str = "arch_sys_counter";

#[expect(unsafe_code, reason = "reads a system register")]
pub fn ticks() -> u64 {
    let count: u64;
    // SAFETY: Linux lets every process read it.
    unsafe { asm!("isb", "mrs {}, cntvct_el0", out(reg) count, options(nostack)) };
    count << vtop_abi::arch::counter_shift()
}

/// `PROT_BTI` if the loader guards the module's code, so that indirect branches must land on a mark.
pub fn text_guard(elf: &Elf) -> u32 {
    let features = elf.property(GNU_PROPERTY_AARCH64_FEATURE_1_AND).unwrap_or(0);
    if features & GNU_PROPERTY_AARCH64_FEATURE_1_BTI != 0 { libc::PROT_BTI as u32 } else { 0 }
}

/// What a plan depends on besides the file. Machines of different ages may share a cache.
pub fn variant() -> u32 {
    has_atomic_add().into()
}

fn has_atomic_add() -> bool {
    std::arch::is_aarch64_feature_detected!("lse")
}
