//! The parts of a [`Description`] that depend on the processor.

use core::arch::{asm, global_asm};

use super::Description;

pub const RETURN_COLUMN: u8 = 16;
pub const STACK_POINTER: u8 = 7;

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
    let address;
    // SAFETY: reads a word of the GOT, and the thread pointer.
    unsafe {
        asm!(
            "mov {0}, [rip + vtop_description@GOTTPOFF]",
            "add {0}, fs:[0]",
            out(reg) address,
            options(pure, readonly, nostack),
        );
    }
    address
}
