//! What the wrappers of OpenMP cannot say in Rust.

use core::arch::{global_asm, naked_asm};
use core::mem::offset_of;

use crate::thread::ThreadLocal;
use crate::wrappers::openmp::{MAX_PLACES, run_body};

const BODY_ENTRY_BYTES: usize = 8;

global_asm!(
    r#"
    .text
    .macro vtop_in_frame call:vararg
    stp x29, x30, [sp, #-16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    mov x29, sp
    \call
    .endm
    .macro vtop_return_from_frame
    ldp x29, x30, [sp], #16
    .cfi_def_cfa_offset 0
    .cfi_restore x29
    .cfi_restore x30
    ret
    .endm

    .balign 16
    .globl vtop_body_entries, vtop_call_body, vtop_body_returns
    .hidden vtop_body_entries, vtop_call_body, vtop_body_returns
    .type vtop_body_entries, @function
vtop_body_entries:
    .cfi_startproc
    .set .Lplace, 0
    .rept {places}
    mov w1, #.Lplace
    b 2f
    .set .Lplace, .Lplace + 1
    .endr
    // A frame by which the collector finds the caller's stack pointer: see `wrapping`.
2:  vtop_in_frame bl {run_body}
    vtop_return_from_frame
    .cfi_endproc
    .size vtop_body_entries, . - vtop_body_entries

    .balign 16
    .type vtop_call_body, @function
vtop_call_body:
    .cfi_startproc
    vtop_in_frame blr x1
vtop_body_returns:
    vtop_return_from_frame
    .cfi_endproc
    .size vtop_call_body, . - vtop_call_body
    "#,
    places = const MAX_PLACES,
    run_body = sym run_body,
);

unsafe extern "C" {
    fn vtop_body_entries();
    fn vtop_body_returns();
    /// Calls `body(data)`, which returns to [`body_return_address`].
    #[link_name = "vtop_call_body"]
    pub fn call_body(data: usize, body: usize);
}

/// A function of one argument that calls [`run_body`] with that and `place`.
#[inline]
pub fn body_entry(place: usize) -> usize {
    vtop_body_entries as *const () as usize + place * BODY_ENTRY_BYTES
}

#[inline]
pub fn body_return_address() -> u64 {
    vtop_body_returns as *const () as u64
}

/// Where the call that returns to `address` leads, if it is a direct one.
///
/// # Safety
/// It must be a return address.
pub unsafe fn direct_callee(address: u64) -> Option<u64> {
    const BL: i32 = 0b100101;
    // SAFETY: a function's code lies before it.
    let call = unsafe { (address as *const i32).sub(1).read() };
    (call >> 26 & 63 == BL).then(|| (address - 4).wrapping_add_signed((call << 6 >> 4).into()))
}

/// A wrapper that keeps one argument for the thread, and leaves no frame behind: the function may be
/// variadic, and looks at its return address.
#[unsafe(naked)]
pub extern "C" fn note_argument<const ARGUMENT: usize, const CELL: usize>() {
    naked_asm!(
        ".cfi_startproc",
        "adrp x16, :gottprel:vtop_thread_local",
        "ldr x16, [x16, :gottprel_lo12:vtop_thread_local]",
        "mrs x17, tpidr_el0",
        "add x16, x16, x17",
        "str x{argument}, [x16, #{offset}]",
        "fmov x16, d0",
        "br x16",
        ".cfi_endproc",
        argument = const ARGUMENT,
        offset = const offset_of!(ThreadLocal, openmp) + CELL * size_of::<usize>(),
    )
}
