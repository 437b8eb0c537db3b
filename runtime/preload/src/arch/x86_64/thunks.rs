//! The pool of return thunks, one per site.
//!
//! A timed call is made again from its thunk, so it returns there. The thunk keeps no state: it
//! reads the real return address from its site. That is why exceptions, `longjmp` and coroutines need
//! no care, and why the processor's return predictor stays balanced.
//!
//! ```text
//! +0   call [rsp - 32]        the function's displaced instructions; see `entry`
//! +4   push [rip + site]      the real return address
//! +10  jmp  vtop_timed_exit
//! ```
//!
//! A thunk takes no stack, which each unwinder minds in its own way. With S for the caller's stack
//! pointer:
//!
//! - libgcc tells frames apart by their CFA, so a thunk's must not be S;
//! - LLVM's tells them apart by rsp, so a frame at S must have no personality routine;
//! - `libunwind.so.8` takes the CFA for rsp, whatever the rule for rsp says, so it must get S.
//!
//! A thunk therefore unwinds to `vtop_thunk_frame`, which never runs. That has the personality
//! routine, and sees by its rsp which kind of unwinder is asking.
//!
//! ```text
//!                     CFA                       rsp     rip
//! thunk               S + 2                     S + 1   vtop_thunk_frame, with the site in r11
//! vtop_thunk_frame    S + 4 if rsp is S + 1,    S       read from the site
//!                     else S
//! ```

use core::ffi::c_int;

use vtop_abi::segment::{MAX_SITES, THUNK_BYTES};

use super::entry::thunk_frame;
use crate::{probe, sites};

pub const RETURN_POINT: u64 = 4;

core::arch::global_asm!(
    r#"
    .section .text.vtop_thunks, "ax", @progbits
    .balign 16
    .globl vtop_thunks
    .hidden vtop_thunks
    .type vtop_thunks, @function
vtop_thunks:
    .cfi_startproc
    // S = rsp + ((pc & 15) >= 10) * 8
    .cfi_escape 0x0f, 11, 0x77, 2, 0x80, 0, 0x3f, 0x1a, 0x3a, 0x2a, 0x33, 0x24, 0x22
    .cfi_escape 0x16, 7, 11, 0x77, 1, 0x80, 0, 0x3f, 0x1a, 0x3a, 0x2a, 0x33, 0x24, 0x22
    // With end = (pc & -16) + 10, the end of the push: r11 = end + *(u32 *)(end - 4)
    .cfi_escape 0x16, 11, 13, 0x80, 0, 0x09, 0xf0, 0x1a, 0x23, 10, 0x12, 0x34, 0x1c, 0x94, 4, 0x22
    // With end = (pc & -16) + 15, the end of the jump: rip = end + *(i32 *)(end - 4) - 16
    .cfi_escape 0x16, 16, 21, 0x80, 0, 0x09, 0xf0, 0x1a, 0x23, 15, 0x12, 0x34, 0x1c, 0x94, 4
    .cfi_escape 0x08, 32, 0x24, 0x08, 32, 0x26, 0x22, 0x40, 0x1c
    .set .Lvtop_site, 0
    .rept {sites}
    .byte 0xff, 0x54, 0x24, 0xe0, 0xff, 0x35
    .long {table} + .Lvtop_site - . - 4
    .byte 0xe9
    .long vtop_timed_exit - . - 4
    .byte 0xcc
    .set .Lvtop_site, .Lvtop_site + {stride}
    .endr
    .cfi_endproc
    .size vtop_thunks, . - vtop_thunks
    .text
    "#,
    table = sym crate::sites::SITES,
    sites = const MAX_SITES,
    stride = const THUNK_BYTES,
    options(att_syntax),
);

/// The personality routine of `vtop_thunk_frame`.
///
/// `libunwind.so.8` writes a landing pad's address to where it read the return address, which must
/// not be the site. So the address goes back to the stack, where the rules prefer to read it.
pub unsafe extern "C" fn personality(
    version: c_int,
    actions: c_int,
    _class: u64,
    _exception: usize,
    context: &[u64; 4],
) -> c_int {
    const UA_CLEANUP_PHASE: c_int = 2;
    // Only that unwinder's context starts like this.
    let &[_, _, cfa, instruction] = context;
    if actions & UA_CLEANUP_PHASE != 0 && instruction == thunk_frame as *const () as u64 + 16 {
        let slot = ((cfa & !7) - 8) as *mut u64;
        // SAFETY: this is the return address of a call that is being left.
        unsafe { *slot = sites::real_return_address(*slot).unwrap_or(*slot) };
    }
    probe::on_unwind(version, actions)
}

#[inline]
pub fn thunks() -> u64 {
    let address;
    // SAFETY: only takes an address.
    unsafe {
        core::arch::asm!("lea {}, [rip + vtop_thunks]", out(reg) address, options(pure, nomem, nostack));
    }
    address
}

pub fn can_use_thunks() -> bool {
    !super::has_shadow_stack()
}
