//! The pool of return thunks, one per site.
//!
//! A timed call is made again from its thunk, so it returns there. The thunk keeps no state: its site
//! has the real return address. That is why exceptions, `longjmp` and coroutines need no care, and why
//! the processor's return predictor stays balanced. The function signs the thunk's address as it would
//! any other.
//!
//! ```text
//! +0   blr  x16               the stub's landing, which pops the stub's frame; see `entry`
//! +4   adr  x30, .            the function may have returned by another register
//! +8   b    vtop_timed_exit
//! +12  the distance to the site
//! ```
//!
//! A thunk unwinds to `vtop_thunk_frame` and from there to the caller, for the same reasons as on
//! x86-64, and with the site in x16.
//!
//! The rules have to know which thunk they are in. Most unwinders have no number for the program
//! counter, but x30 points into the thunk at each of its instructions. LLVM's has one, and leaves x30
//! stale. Asking libgcc for it is fatal, so the rules tell LLVM's by its arithmetic: it alone compares
//! without a sign, and takes a remainder with one.

use core::arch::asm;

use vtop_abi::segment::{MAX_SITES, THUNK_BYTES};

pub const RETURN_POINT: u64 = 4;
/// The rules take a signature off x30 by clearing the bits from this one up.
const ADDRESS_BITS: u32 = 48;

core::arch::global_asm!(
    r#"
    // 26 bytes: pc = 0 < -1 || -1 % 2 != 1 ? register 32 : x30 without its signature
    .macro vtop_pc
    .cfi_escape 0x30, 0x30, 0x20, 0x2d, 0x30, 0x20, 0x32, 0x1d, 0x31, 0x2e, 0x21, 0x28, 9, 0
    .cfi_escape 0x8e, 0, 0x30 + {signature_bits}, 0x24, 0x30 + {signature_bits}, 0x25, 0x2f, 3, 0
    .cfi_escape 0x92, 32, 0
    .endm
    // 35 bytes: S + skew, where S = sp + ((pc & 15) == 0) * 32
    .macro vtop_stack skew
    vtop_pc
    .cfi_escape 0x3f, 0x1a, 0x30, 0x29, 0x35, 0x24, 0x8f, \skew, 0x22
    .endm
    // 29 bytes: thunk = pc & -16
    .macro vtop_thunk
    vtop_pc
    .cfi_escape 0x09, 0xf0, 0x1a
    .endm

    .section .text.vtop_thunks, "ax", @progbits
    .balign 16
    .globl vtop_thunks
    .hidden vtop_thunks
    .type vtop_thunks, @function
vtop_thunks:
    .cfi_startproc
    .cfi_escape 0x0f, 35
    vtop_stack 2
    .cfi_escape 0x16, 31, 35
    vtop_stack 1
    // x16 = thunk + 12 + *(u32 *)(thunk + 12)
    .cfi_escape 0x16, 16, 35
    vtop_thunk
    .cfi_escape 0x23, 12, 0x12, 0x94, 4, 0x22
    // x30 = where the branch leads, less 16. It is zero, which ends the stack, if those are not a
    // thunk's first two instructions: a function may have kept its return address elsewhere.
    .cfi_escape 0x16, 30, 57
    vtop_thunk
    .cfi_escape 0x12, 0x06, 0x0e, 0x00, 0x02, 0x3f, 0xd6, 0x1e, 0x00, 0x00, 0x10, 0x29, 0x16
    .cfi_escape 0x23, 8, 0x12, 0x94, 4, 0x08, 38, 0x24, 0x08, 36, 0x26, 0x22, 0x40, 0x1c, 0x1e
    .set .Lvtop_site, 0
    .rept {sites}
    .long 0xd63f0200, 0x1000001e
    .reloc ., R_AARCH64_JUMP26, vtop_timed_exit
    .long 0x14000000
    .long {table} + .Lvtop_site - .
    .set .Lvtop_site, .Lvtop_site + {stride}
    .endr
    .cfi_endproc
    .size vtop_thunks, . - vtop_thunks
    .text
    "#,
    signature_bits = const u64::BITS - ADDRESS_BITS,
    table = sym crate::sites::SITES,
    sites = const MAX_SITES,
    stride = const THUNK_BYTES,
);

/// Not with a shadow stack, nor where addresses are so short that the rules would leave a part of a
/// signature.
pub fn can_use_thunks() -> bool {
    let mut stripped = (1u64 << ADDRESS_BITS) - 1;
    // SAFETY: this is `xpaclri`, which does nothing on a processor without it.
    unsafe { asm!("hint #7", inout("x30") stripped, options(nomem, nostack, preserves_flags)) };
    stripped.trailing_ones() == ADDRESS_BITS && !super::has_shadow_stack()
}

#[inline]
pub fn thunks() -> u64 {
    let address;
    // SAFETY: only takes an address.
    unsafe {
        asm!(
            "adrp {0}, vtop_thunks",
            "add {0}, {0}, :lo12:vtop_thunks",
            out(reg) address,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    address
}
