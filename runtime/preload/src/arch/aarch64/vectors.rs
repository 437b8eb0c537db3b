//! Saves the vector registers around code that may use them.
//!
//! With SVE that takes the whole of them and the predicates: any write to a register's low part
//! clears the rest, and so does a system call.

use core::arch::{asm, global_asm};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

global_asm!(
    r#"
    .text
    .arch_extension sve
    .macro vtop_each_vector operation, kind, unit:vararg
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    \operation \kind\n, [sp, #\n\unit]
    .endr
    .endm
    .macro vtop_each_predicate operation
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    \operation p\n, [sp, #\n, mul vl]
    .endr
    .endm

    // Calls x1 with x0. x2 says whether there is SVE.
    .balign 32
    .globl vtop_with_vector_registers_saved
    .hidden vtop_with_vector_registers_saved
    .type vtop_with_vector_registers_saved, @function
vtop_with_vector_registers_saved:
    .cfi_startproc
    stp x29, x30, [sp, #-16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    mov x29, sp
    .cfi_def_cfa_register x29
    mrs x9, fpsr
    mrs x10, fpcr
    stp x9, x10, [sp, #-16]!
    cbnz w2, 2f
    sub sp, sp, #32 * 16
    vtop_each_vector str, q, *16
    blr x1
    vtop_each_vector ldr, q, *16
    b 3f

2:  addvl sp, sp, #-32
    vtop_each_vector str, z, +0, mul vl
    addvl sp, sp, #-3
    vtop_each_predicate str
    rdffr p0.b
    str p0, [sp, #16, mul vl]
    blr x1
    ldr p0, [sp, #16, mul vl]
    wrffr p0.b
    vtop_each_predicate ldr
    addvl sp, sp, #3
    vtop_each_vector ldr, z, +0, mul vl

3:  ldp x9, x10, [x29, #-16]
    msr fpsr, x9
    msr fpcr, x10
    mov sp, x29
    ldp x29, x30, [sp], #16
    .cfi_def_cfa sp, 0
    .cfi_restore x29
    .cfi_restore x30
    ret
    .cfi_endproc
    .size vtop_with_vector_registers_saved, . - vtop_with_vector_registers_saved
    .arch_extension nosve
    "#
);

unsafe extern "C" {
    fn vtop_with_vector_registers_saved(argument: *mut (), function: *const (), has_sve: u32);
}

pub fn with_vector_registers_saved(function: extern "C" fn()) {
    // SAFETY: the function takes no argument.
    unsafe { vtop_with_vector_registers_saved(0 as _, function as _, has_sve().into()) }
}

/// [`with_vector_registers_saved`] has left nothing to save.
pub fn with_wide_registers_saved(work: impl FnOnce()) {
    work();
}

/// For the timed path, when it is about to make system calls.
pub fn with_system_calls<T, F: FnOnce() -> T>(work: F) -> T {
    extern "C" fn run<T, F: FnOnce() -> T>((work, result): &mut (Option<F>, MaybeUninit<T>)) {
        work.take().map(|work| result.write(work()));
    }
    let mut call = (Some(work), MaybeUninit::<T>::uninit());
    // SAFETY: `run` gets its argument, and fills in the result.
    unsafe {
        let (argument, function) = ((&raw mut call).cast(), run::<T, F> as *const ());
        vtop_with_vector_registers_saved(argument, function, has_sve().into());
        call.1.assume_init()
    }
}

/// Asked once, as the kernel answers in the processor's place.
fn has_sve() -> bool {
    static ANSWER: AtomicU8 = AtomicU8::new(u8::MAX);
    if ANSWER.load(Relaxed) == u8::MAX {
        let features: u64;
        // SAFETY: Linux has answered since 4.11.
        unsafe { asm!("mrs {}, id_aa64pfr0_el1", out(reg) features, options(nomem, nostack)) };
        ANSWER.store((features >> 32) as u8 & 15, Relaxed);
    }
    ANSWER.load(Relaxed) != 0
}
