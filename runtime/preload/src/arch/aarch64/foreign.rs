//! Calls from a compiler's hooks.

use core::arch::naked_asm;

use crate::user::inlined;

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn __cyg_profile_func_enter() {
    naked_asm!("mov x2, x30", "sub x3, sp, #8", "b {}", sym inlined::enter)
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn __cyg_profile_func_exit() {
    naked_asm!("mov x2, x30", "sub x3, sp, #8", "b {}", sym inlined::exit)
}
