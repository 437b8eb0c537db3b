//! What the wrappers of OpenMP cannot say in Rust.

use core::arch::{global_asm, naked_asm};
use core::mem::offset_of;

use crate::thread::ThreadLocal;
use crate::wrappers::openmp::{MAX_PLACES, run_body};

const BODY_ENTRY_BYTES: usize = 10;

global_asm!(
    r#"
    .text
    // For each place: mov esi, index; jmp run_body
    .globl vtop_body_entries, vtop_call_body, vtop_body_returns
    .hidden vtop_body_entries, vtop_call_body, vtop_body_returns
    .type vtop_body_entries, @function
vtop_body_entries:
    .cfi_startproc
    .set .Lplace, 0
    .rept {places}
    .byte 0xbe
    .long .Lplace
    .byte 0xe9
    .long {run_body} - . - 4
    .set .Lplace, .Lplace + 1
    .endr
    .cfi_endproc
    .size vtop_body_entries, . - vtop_body_entries

    .balign 16
    .type vtop_call_body, @function
vtop_call_body:
    .cfi_startproc
    push rbp
    .cfi_def_cfa_offset 16
    .cfi_offset rbp, -16
    mov rbp, rsp
    call rsi
vtop_body_returns:
    pop rbp
    .cfi_def_cfa_offset 8
    .cfi_restore rbp
    ret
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
    // SAFETY: a function's code lies before it.
    let [opcode, distance @ ..] = unsafe { (address as *const [u8; 5]).sub(1).read() };
    (opcode == 0xe8).then(|| address.wrapping_add_signed(i32::from_le_bytes(distance).into()))
}

/// A wrapper that keeps one argument for the thread, and leaves no frame behind: the function may be
/// variadic, and looks at its return address.
#[unsafe(naked)]
pub extern "C" fn note_argument<const ARGUMENT: usize, const CELL: usize>() {
    naked_asm!(
        "mov r11, [rip + vtop_thread_local@GOTTPOFF]",
        ".if {argument} == 0",
        "mov fs:[r11 + {offset}], rdi",
        ".elseif {argument} == 2",
        "mov fs:[r11 + {offset}], rdx",
        ".elseif {argument} == 5",
        "mov fs:[r11 + {offset}], r9",
        ".else",
        ".error \"no such argument\"",
        ".endif",
        "movq r11, xmm0",
        "jmp r11",
        argument = const ARGUMENT,
        offset = const offset_of!(ThreadLocal, openmp) + CELL * size_of::<usize>(),
    )
}
