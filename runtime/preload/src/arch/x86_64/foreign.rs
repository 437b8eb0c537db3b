//! Calls from a compiler's hooks, and into code that may use any register.

use core::arch::x86_64::__cpuid;
use core::arch::{asm, naked_asm};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::user::inlined;

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn __cyg_profile_func_enter() {
    naked_asm!("mov rdx, [rsp]", "mov rcx, rsp", "jmp {}", sym inlined::enter)
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn __cyg_profile_func_exit() {
    naked_asm!("mov rdx, [rsp]", "mov rcx, rsp", "jmp {}", sym inlined::exit)
}

/// AVX, and the three parts of AVX-512. The last ends within the buffer.
const WIDE_STATE: u32 = 0xe4;
const HEADER_BYTES: usize = 64;
const HEADER_OFFSET: usize = 512;

#[repr(C, align(64))]
struct SavedState([u8; 2688]);

/// Within [`super::with_vector_registers_saved`], saves what that leaves alone.
pub fn with_wide_registers_saved(work: impl FnOnce()) {
    if !has_xsave() {
        return work();
    }
    let mut state = MaybeUninit::<SavedState>::uninit();
    let state = state.as_mut_ptr().cast::<u8>();
    // SAFETY: the buffer is aligned and large enough. The runtime's own code holds nothing there.
    unsafe {
        state.add(HEADER_OFFSET).write_bytes(0, HEADER_BYTES);
        asm!("xsave64 [{}]", in(reg) state, in("eax") WIDE_STATE, in("edx") 0, options(nostack));
        work();
        asm!("xrstor64 [{}]", in(reg) state, in("eax") WIDE_STATE, in("edx") 0, options(nostack));
    }
}

/// Asked once, as a virtual machine traps `cpuid`.
fn has_xsave() -> bool {
    const OSXSAVE: u32 = 27;
    static ANSWER: AtomicU8 = AtomicU8::new(u8::MAX);
    if ANSWER.load(Relaxed) == u8::MAX {
        #[allow(unused_unsafe, reason = "it is unsafe before Rust 1.94")]
        // SAFETY: every x86-64 has the instruction.
        let features = unsafe { __cpuid(1) }.ecx;
        ANSWER.store((features >> OSXSAVE & 1) as u8, Relaxed);
    }
    ANSWER.load(Relaxed) == 1
}
