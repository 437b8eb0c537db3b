//! The parts of a [`Description`] that depend on the processor.

use core::arch::{asm, global_asm};

use super::Description;
use crate::arch;

/// x17, as x30 must stay what it is: the original instruction may not have saved it yet.
pub const RETURN_COLUMN: u8 = 17;
pub const STACK_POINTER: u8 = 31;

global_asm!(
    r#"
    .section .tbss, "awT", @nobits
    .balign 8
    .globl vtop_description
    .hidden vtop_description
vtop_description:
    .zero {bytes}
    .text
    "#,
    bytes = const size_of::<Description>(),
);

pub(super) fn thread_description() -> *mut Description {
    let offset;
    // SAFETY: reads a word of the GOT.
    unsafe {
        asm!(
            "adrp {0}, :gottprel:vtop_description",
            "ldr {0}, [{0}, :gottprel_lo12:vtop_description]",
            out(reg) offset,
            options(pure, nomem, nostack),
        );
    }
    arch::thread_pointer().wrapping_add_signed(offset) as _
}
