//! Reads and patches x86-64 code.

mod clobbers;
pub mod context;
mod entry;
mod flow;
mod link;
mod scan;
mod start;
mod stubs;
mod unwind;
#[cfg(test)]
mod verify;

use std::ops::Range;

use gimli::{CfaRule, RegisterRule, X86_64};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

pub use self::clobbers::calls_out;
pub use self::entry::Entry;
pub use self::flow::{final_callee, steps};
pub use self::link::patch;
pub use self::scan::{Scanner, Spare};
pub use self::stubs::Assembler;
pub use self::unwind::{Registers, UnwindCache, Unwinder};
use crate::module::elf::Elf;
use crate::plan::memory::Memory;

pub const MACHINE: u16 = object::elf::EM_X86_64;
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;
/// Leaves room for the stubs within the 2 GiB that a jump reaches.
pub const MAX_SPAN_BYTES: u64 = 7 << 28;
pub const MAX_TEXT_BYTES: u64 = MAX_SPAN_BYTES;

/// The unwind rules of a function that was just called.
pub const FRAME_AT_ENTRY: CfaRule<usize> =
    CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 };
pub const SAVED_AT_ENTRY: [(gimli::Register, RegisterRule<usize>); 1] =
    [(X86_64::RA, RegisterRule::Offset(-8))];

/// The most of a function that moves to its stub, which takes a loop at its entry.
const MAX_DISPLACED_BYTES: u64 = 144;

/// How far below its frame pointer HotSpot's interpreter keeps a frame's method.
pub const JAVA_METHOD_BELOW_FRAME: u64 = 24;

/// The kernel's name for the clock that [`ticks`] reads.
pub const COUNTER_NAME: &str = "tsc";

#[expect(unsafe_code, reason = "an intrinsic")]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// No protection of a page says where indirect branches may land.
pub fn text_guard(_: &Elf) -> u32 {
    0
}

/// What a plan depends on besides the file: nothing.
pub fn variant() -> u32 {
    0
}

fn decoder<'a>(memory: &Memory<'a>, range: Range<u64>) -> Decoder<'a> {
    Decoder::with_ip(64, memory.get(range.clone()), range.start, DecoderOptions::NONE)
}

fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

fn is_call(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Call
}

/// Whether the next instruction is run only if something else leads to it.
fn ends_flow(instruction: &Instruction) -> bool {
    matches!(
        instruction.flow_control(),
        FlowControl::Return
            | FlowControl::UnconditionalBranch
            | FlowControl::IndirectBranch
            | FlowControl::Exception
    )
}
