//! The ways from the program's code into the runtime's Rust code and back.
//!
//! Each saves the flags and every general register that a Rust function may change: with `-fipa-ra`
//! the program keeps values in them across calls, and hand-written code does so even in x16 and x17.
//! None saves a vector register: a test checks that the code behind them uses none, but through
//! [`super::with_vector_registers_saved`].
//!
//! All have one frame. With S for the caller's stack pointer:
//!
//! ```text
//! S - 8     x30, which Rust code knows as the return slot
//! S - 16    x29
//! S - 32    x16 and x17, pushed by the stub
//! S - 48    the stub's record
//! S - 192   x0 to x15, x18 and the flags
//! ```

use core::arch::{global_asm, naked_asm};

use vtop_abi::arch::STUB_FRAME_BYTES;
use vtop_abi::segment::{CALIBRATION_SLOT, slot_offset};

use super::thunks::RETURN_POINT;
use crate::{hooks, probe, thread};

const _: () = assert!(STUB_FRAME_BYTES == 32 && size_of::<Arguments>() == 192);

global_asm!(
    r#"
    .section .tdata, "awT", @progbits
    .balign 8
    .globl vtop_thread_local
    .hidden vtop_thread_local
    .type vtop_thread_local, @object
vtop_thread_local:
    .quad {unclaimed}
    .zero {thread_local_bytes} - 8
    .size vtop_thread_local, {thread_local_bytes}

    .text
    .macro vtop_each_pair operation
    \operation x2, x3, [sp, #16]
    \operation x4, x5, [sp, #32]
    \operation x6, x7, [sp, #48]
    \operation x8, x9, [sp, #64]
    \operation x10, x11, [sp, #80]
    \operation x12, x13, [sp, #96]
    \operation x14, x15, [sp, #112]
    .endm
    // Both leave x16 and x17 alone, and the stack pointer at S - 32 where they begin or end.
    .macro vtop_save
    stp x0, x1, [sp, #-160]!
    .cfi_def_cfa_offset 192
    vtop_each_pair stp
    mrs x0, nzcv
    stp x18, x0, [sp, #128]
    stp x29, x30, [sp, #176]
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    add x29, sp, #176
    .endm
    .macro vtop_restore
    ldp x18, x0, [sp, #128]
    msr nzcv, x0
    vtop_each_pair ldp
    ldp x29, x30, [sp, #176]
    .cfi_restore x29
    .cfi_restore x30
    ldp x0, x1, [sp], #160
    .cfi_def_cfa_offset 32
    .endm
    .macro vtop_push_as_stub
    stp x16, x17, [sp, #-32]!
    .cfi_def_cfa_offset 32
    .endm
    .macro vtop_pop_as_stub
    ldp x16, x17, [sp], #32
    .cfi_def_cfa_offset 0
    .endm
    .macro vtop_function name
    .balign 32
    .globl \name
    .hidden \name
    .type \name, @function
\name:
    .cfi_startproc
    .endm
    .macro vtop_end name
    .cfi_endproc
    .size \name, . - \name
    .endm

    // From a stub, with its record in x17: the slot's offset, and the distance to the landing.
    vtop_function vtop_timed_entry
    .cfi_def_cfa_offset 32
    vtop_save
    str x17, [sp, #144]
    ldr w0, [x17]
    add x1, x29, #8
    adrp x2, vtop_wrapper_returns
    add x2, x2, :lo12:vtop_wrapper_returns
    cmp x30, x2
    b.ne 2f
    // A wrapper has jumped here, so the call returns through the slot of its frame.
    add x1, x29, #24
    bl {on_enter}
    cbz x0, 3f
    add x0, x0, #{return_point}
    str x0, [x29, #24]
    mov x0, #0
    b 3f
2:  bl {on_enter}
3:  mov x17, x0
    ldr x16, [sp, #144]
    ldrsw x0, [x16, #4]
    add x16, x16, x0
    vtop_restore
    cbnz x17, 4f
    br x16
4:  mov x30, x17
    // The thunk's rules pop the stub's frame.
    .cfi_def_cfa_offset 0
    br x30
    vtop_end vtop_timed_entry

    // See `thunks`, whose rules find this 16 bytes before the next function.
    vtop_function vtop_thunk_frame
    .cfi_personality 0x1b, {personality}
    // CFA = (sp & -8) + (sp & 1) * 4; sp = sp & -8; x30 is at x16
    .cfi_escape 0x0f, 12, 0x8f, 0, 0x09, 0xf8, 0x1a, 0x8f, 0, 0x31, 0x1a, 0x32, 0x24, 0x22
    .cfi_escape 0x16, 31, 5, 0x8f, 0, 0x09, 0xf8, 0x1a
    .cfi_escape 0x10, 30, 2, 0x80, 0
    .rept 8
    brk #0
    .endr
    vtop_end vtop_thunk_frame

    // From a thunk, with its return point in x30.
    vtop_function vtop_timed_exit
    vtop_push_as_stub
    ldr w16, [x30, #8]
    add x16, x16, x30
    ldr x30, [x16, #8]
    vtop_save
    add x0, x29, #8
    bl {on_exit}
    vtop_restore
    vtop_pop_as_stub
    ret
    vtop_end vtop_timed_exit

    // From `observer`, with the hook in x17. The frame makes up an `Arguments`.
    vtop_function vtop_observe
    vtop_push_as_stub
    vtop_save
    mov x0, sp
    bl {observe}
    str x0, [sp, #160]
    vtop_restore
    vtop_pop_as_stub
    br x16
    vtop_end vtop_observe

    // An empty function with the timed tail of a stub.
    vtop_function vtop_calibration_function
    vtop_push_as_stub
    adr x17, 3f
    b vtop_timed_entry
2:  vtop_pop_as_stub
    ret
    vtop_end vtop_calibration_function
3:  .long {calibration_slot}, 2b - 3b
    "#,
    unclaimed = sym thread::UNCLAIMED,
    thread_local_bytes = const size_of::<thread::ThreadLocal>(),
    on_enter = sym probe::on_enter,
    on_exit = sym probe::on_exit,
    personality = sym probe::on_unwind,
    observe = sym hooks::observe,
    return_point = const RETURN_POINT,
    calibration_slot = const slot_offset(CALIBRATION_SLOT),
);

unsafe extern "C" {
    #[link_name = "vtop_timed_entry"]
    pub fn timed_entry();
    #[link_name = "vtop_calibration_function"]
    pub safe fn calibration_function();
}

/// The state at the entry of an observed function.
#[repr(C)]
pub struct Arguments {
    pub integers: [usize; 6],
    scratch: [usize; 15],
    pub hook: usize,
    frame: usize,
    pub return_address: u64,
}

/// Calls [`hooks::observe`] and goes on at the address that it returns, leaving no frame behind.
#[unsafe(naked)]
pub extern "C" fn observer<const HOOK: u32>() {
    naked_asm!(".cfi_startproc", "mov x17, #{hook}", "b vtop_observe", ".cfi_endproc", hook = const HOOK)
}
