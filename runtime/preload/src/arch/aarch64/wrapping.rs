//! The frames that wrappers run under.
//!
//! A wrapper reads the return address, and may replace it with a thunk's, so that has to be in memory:
//! a word below the caller's stack pointer, as on the timed path. The frame pointer there also gives
//! the collector the caller's stack pointer, which that of a compiled function does not.

use vtop_abi::arch::WrapperFrame;

core::arch::global_asm!(
    r#"
    .text
    .macro vtop_wrapper_begin name
    .balign 32
    .globl \name
    .hidden \name
    .type \name, @function
\name:
    .cfi_startproc
    .endm
    .macro vtop_wrapper_push
    stp x29, x30, [sp, #-16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    mov x29, sp
    .cfi_def_cfa_register x29
    add x16, x29, #8
    fmov d1, x16
    .endm
    .macro vtop_wrapper_end name
    ldp x29, x30, [sp], #16
    .cfi_def_cfa sp, 0
    .cfi_restore x29
    .cfi_restore x30
    ret
    .cfi_endproc
    .size \name, . - \name
    .endm

    // From a stub, with the wrapper in x17.
    vtop_wrapper_begin vtop_wrapper_frame
    adr x16, 3f
    cmp x16, x30
    b.ne 2f
    // Another wrapper has jumped here, and its frame serves.
    add x16, sp, #8
    fmov d1, x16
    br x17
2:  vtop_wrapper_push
    blr x17
    .globl vtop_wrapper_returns
    .hidden vtop_wrapper_returns
3:
vtop_wrapper_returns:
    vtop_wrapper_end vtop_wrapper_frame

    vtop_wrapper_begin vtop_long_wrapper_frame
    vtop_wrapper_push
    ldp x9, x10, [x29, #16]
    ldp x11, x12, [x29, #32]
    ldr x13, [x29, #48]
    stp x9, x10, [sp, #-48]!
    stp x11, x12, [sp, #16]
    str x13, [sp, #32]
    blr x17
    mov sp, x29
    vtop_wrapper_end vtop_long_wrapper_frame
    "#
);

unsafe extern "C" {
    fn vtop_wrapper_frame();
    fn vtop_long_wrapper_frame();
}

pub fn wrapper_frames() -> [u64; vtop_abi::arch::WRAPPER_FRAMES] {
    WrapperFrame::ALL.map(|frame| match frame {
        WrapperFrame::Short => vtop_wrapper_frame as *const () as u64,
        WrapperFrame::Long => vtop_long_wrapper_frame as *const () as u64,
    })
}
