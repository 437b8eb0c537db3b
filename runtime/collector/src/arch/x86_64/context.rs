//! A stopped thread's registers, and the signal frame that leads back to them.
//!
//! ```text
//! | return address | ucontext: flags, link, stack, registers, &vectors, mask | .. | vectors |
//!                  ^ the stack pointer at `rt_sigreturn`
//! ```

use std::io;

use bytemuck::{Pod, Zeroable};
use iced_x86::{Decoder, DecoderOptions};

use super::Registers;
use crate::attach::{Call, Tracee};
use crate::run::tasks::Task;

/// What a function may use below its stack pointer.
pub const RED_ZONE_BYTES: u64 = 128;
/// glibc's return from a signal handler: `mov rax, 15; syscall`.
pub const SIGNAL_RETURN: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
/// `syscall; ret`.
pub const SYSTEM_CALL: &[u8] = b"\x0f\x05\xc3";
/// The calls that take a timeout in milliseconds as their fourth argument, and forget it at a stop.
pub const EPOLL_WAITS: &[i64] = &[libc::SYS_epoll_wait, libc::SYS_epoll_pwait];
/// Whether a system call that has returned leaves that register as it was.
pub const KEEPS_FIRST_ARGUMENT: bool = true;
/// How much of the code before a system call [`Context::frame`] looks at.
pub const LOOK_BEHIND_BYTES: usize = 24;

pub const FRAME_ALIGN: u64 = 64;
/// In a frame: the stack pointer of a function that is to return through it, which is 8 past a
/// multiple of 16, and that at `rt_sigreturn`.
pub const CALL_STACK_AT: u64 = 8;
pub const RETURN_STACK_AT: u64 = UCONTEXT_AT;
const UCONTEXT_AT: u64 = 16;
pub const INSTRUCTION_AT: u64 = UCONTEXT_AT + 8 * INSTRUCTION_WORD as u64;
const VECTORS_AT: usize = 448;

/// In a `ucontext`.
const INSTRUCTION_WORD: usize = 21;
const SEGMENTS_WORD: usize = 23;
const VECTORS_WORD: usize = 28;
const MASK_WORD: usize = 37;
const USER_CODE_SEGMENT: u64 = 0x33;

const SYSTEM_CALL_BYTES: u64 = 2;
const NO_SYSTEM_CALL: u64 = u64::MAX;
/// The kernel's own results for a call that it will make again unless a handler runs.
const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_ANYHOW: i64 = -513;
const RESTARTS: [i64; 4] = [-512, RESTART_ANYHOW, RESTART_UNLESS_HANDLED, -516];

/// `struct user_regs_struct`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Context {
    r15: u64,
    r14: u64,
    r13: u64,
    r12: u64,
    rbp: u64,
    rbx: u64,
    r11: u64,
    r10: u64,
    r9: u64,
    r8: u64,
    rax: u64,
    rcx: u64,
    rdx: u64,
    rsi: u64,
    rdi: u64,
    orig_rax: u64,
    rip: u64,
    cs: u64,
    flags: u64,
    rsp: u64,
    ss: u64,
    fs_base: u64,
    other_segments: [u64; 5],
}

const _: () = assert!(size_of::<Context>() == size_of::<libc::user_regs_struct>());

/// The x87 and vector registers.
pub struct Vectors(Vec<u8>);

impl Vectors {
    /// Room for any processor's.
    pub const MAX_BYTES: usize = 16 << 10;
    const NT_X86_XSTATE: i32 = 0x202;

    pub fn read(tracee: Tracee) -> io::Result<Self> {
        tracee.register_bytes(Self::NT_X86_XSTATE, Self::MAX_BYTES).map(Self)
    }

    pub fn write(&self, tracee: Tracee) -> io::Result<()> {
        tracee.set_register_bytes(Self::NT_X86_XSTATE, &self.0)
    }
}

impl Context {
    pub fn read(tracee: Tracee) -> io::Result<Self> {
        tracee.registers(libc::NT_PRSTATUS)
    }

    pub fn write(self, tracee: Tracee) -> io::Result<()> {
        tracee.set_registers(libc::NT_PRSTATUS, self)
    }

    pub fn registers(&self) -> Registers {
        Registers { instruction: self.rip, stack: self.rsp, frame: self.rbp }
    }

    pub fn thread_pointer(&self) -> u64 {
        self.fs_base
    }

    /// The one that it is entering or leaving.
    pub fn system_call(&self) -> Option<i64> {
        Some(self.orig_rax as i64).filter(|&number| number >= 0)
    }

    pub fn system_call_result(&self) -> i64 {
        self.rax as i64
    }

    pub fn set_system_call_result(&mut self, result: u64) {
        self.rax = result;
    }

    /// Those of a system call.
    pub fn arguments(&self) -> [u64; 6] {
        [self.rdi, self.rsi, self.rdx, self.r10, self.r8, self.r9]
    }

    pub fn with_arguments(self, [rdi, rsi, rdx, r10, r8, r9]: [u64; 6]) -> Self {
        Self { rdi, rsi, rdx, r10, r8, r9, ..self }
    }

    /// What the runtime's way out has kept of a function's result.
    pub fn function_result(&self) -> u64 {
        self.rdi
    }

    /// Whether it was taken out of a system call that blocks, and will go back in.
    pub fn is_blocked(&self) -> bool {
        self.system_call().is_some() && RESTARTS.contains(&self.system_call_result())
    }

    /// glibc marks a lock that has waiters with 2.
    pub fn waits_for_lock(&self) -> bool {
        let operation = self.rsi as i32 & !libc::FUTEX_PRIVATE_FLAG;
        self.system_call() == Some(libc::SYS_futex)
            && (operation, self.rdx as u32) == (libc::FUTEX_WAIT, 2)
    }

    /// Some calls, such as `epoll_wait`, fail after any stop. This has them made again instead.
    pub fn hide_interruption(&mut self, _: Tracee, _: Option<Call>) -> io::Result<bool> {
        // After an earlier stop it may be on its way back in, with the call's number in place of a
        // result. `rcx` is where the call was to return to.
        let is_again = [self.orig_rax, libc::SYS_restart_syscall as u64].contains(&self.rax);
        if is_again && self.rax != NO_SYSTEM_CALL && self.rcx == self.rip + SYSTEM_CALL_BYTES {
            (self.orig_rax, self.rax, self.rip) = (self.rax, RESTART_ANYHOW as u64, self.rcx);
            return Ok(true);
        }
        // `close` has taken effect all the same.
        let has_failed = self.system_call().is_some_and(|number| number != libc::SYS_close)
            && self.system_call_result() == -i64::from(libc::EINTR);
        if has_failed {
            self.rax = RESTART_UNLESS_HANDLED as u64;
        }
        Ok(has_failed)
    }

    /// The registers say all that the kernel needs to go on with a call.
    pub fn resuming(self, _: Task) -> Self {
        self
    }

    /// The next instruction that it runs.
    pub fn next(&self) -> u64 {
        self.rip - if self.is_blocked() { SYSTEM_CALL_BYTES } else { 0 }
    }

    pub fn set_next(&mut self, address: u64) {
        let rip = address + (self.rip - self.next());
        if self.system_call().is_some() && self.rcx == self.rip {
            self.rcx = rip;
        }
        self.rip = rip;
    }

    /// At `function`, with the return address at `stack`.
    pub fn calling(self, function: u64, stack: u64, _: u64, [rdi, rsi, rdx]: [u64; 3]) -> Self {
        const DIRECTION_AND_ALIGNMENT: u64 = 1 << 10 | 1 << 18;
        let flags = self.flags & !DIRECTION_AND_ALIGNMENT;
        Self { rip: function, rsp: stack, rdi, rsi, rdx, flags, orig_rax: NO_SYSTEM_CALL, ..self }
    }

    /// For a call of [`SYSTEM_CALL`].
    pub fn with_number(self, number: i64) -> Self {
        Self { rax: number as u64, ..self }
    }

    /// At the entry of a system call: makes one without effect instead, and goes on at `address`.
    /// To make none would look to a seccomp filter like an unknown one.
    pub fn skipping_to(self, address: u64) -> Self {
        Self { orig_rax: libc::SYS_getpid as u64, rip: address, ..self }
    }

    /// The frame at `address`, for code that returns to `way_out`. `code` is what precedes `rip`.
    pub fn frame(
        &self,
        address: u64,
        way_out: u64,
        state: (u64, &Vectors),
        code: &[u8],
    ) -> Vec<u8> {
        const HAS_XSTATE_AND_SS: u64 = 7;
        // No valid flags, so the kernel leaves the signal stack as it is.
        const KEEP_SIGNAL_STACK: u64 = 3;
        let ((mask, vectors), it) = (state, self);
        let rax = if it.is_blocked() { it.number_to_start_over(code) } else { it.rax };
        let mut words = vec![0, way_out, HAS_XSTATE_AND_SS, 0, 0, KEEP_SIGNAL_STACK, 0];
        words.extend([it.r8, it.r9, it.r10, it.r11, it.r12, it.r13, it.r14, it.r15]);
        words.extend([it.rdi, it.rsi, it.rbp, it.rbx, it.rdx, rax, it.rcx, it.rsp]);
        words.extend([it.next(), it.flags, it.cs | it.ss << 48]);
        words.resize(VECTORS_AT / 8, 0);
        let ucontext = &mut words[UCONTEXT_AT as usize / 8..];
        (ucontext[VECTORS_WORD], ucontext[MASK_WORD]) = (address + VECTORS_AT as u64, mask);
        [bytemuck::cast_slice(&words), &*as_in_frame(&vectors.0)].concat()
    }

    /// `rt_sigreturn` makes the kernel forget a call that it was continuing after an earlier stop,
    /// and by then only the code tells which that was. It is one of three, or a wait on a futex.
    fn number_to_start_over(&self, code: &[u8]) -> u64 {
        const MOV_EAX: u8 = 0xb8;
        let continued = [libc::SYS_poll, libc::SYS_nanosleep, libc::SYS_clock_nanosleep];
        let loaded = code.windows(5).rev().find_map(|bytes| match *bytes {
            [MOV_EAX, number, 0, 0, 0] => Some(i64::from(number)),
            _ => None,
        });
        match loaded.filter(|number| continued.contains(number)) {
            Some(number) if self.system_call() == Some(libc::SYS_restart_syscall) => number as u64,
            _ => self.orig_rax,
        }
    }
}

/// A frame has only the components that are in use, and marks that say so.
fn as_in_frame(vectors: &[u8]) -> Vec<u8> {
    const MARKS_AT: usize = 464;
    const IN_USE_AT: usize = 512;
    const MIN_BYTES: u32 = 576;
    const X87_AND_SSE: u64 = 3;
    const MARKS: [u32; 2] = [0x4650_5853, 0x4650_5845];
    static ENDS: std::sync::LazyLock<[u32; 32]> = std::sync::LazyLock::new(|| {
        #[expect(unsafe_code, reason = "an intrinsic")]
        #[allow(unused_unsafe, reason = "later compilers call it safe")]
        // SAFETY: every x86-64 processor has the instruction.
        let place = |component| unsafe { std::arch::x86_64::__cpuid_count(0xd, component as u32) };
        std::array::from_fn(place).map(|place| place.ebx.wrapping_add(place.eax))
    });
    let in_use: u64 = bytemuck::pod_read_unaligned(&vectors[IN_USE_AT..][..8]);
    let ends = (2..ENDS.len()).filter(|bit| in_use >> bit & 1 == 1).map(|bit| ENDS[bit]);
    let bytes = ends.fold(MIN_BYTES, u32::max).min(vectors.len() as u32);
    let mut copy = [&vectors[..bytes as usize], &MARKS[1].to_le_bytes()].concat();
    let features = in_use | X87_AND_SSE;
    let marks = [MARKS[0], bytes + 4, features as u32, (features >> 32) as u32, bytes];
    copy[MARKS_AT..][..size_of_val(&marks)].copy_from_slice(bytemuck::cast_slice(&marks));
    copy
}

/// Where the signal frames in a copy of the stack at `address` keep their instruction pointers.
pub fn interrupted_places(address: u64, stack: &[u64]) -> impl Iterator<Item = u64> {
    let ucontexts = stack.windows(VECTORS_WORD + 1).zip((address..).step_by(8));
    ucontexts.filter_map(|(words, at)| {
        let is_frame = words[SEGMENTS_WORD] & 0xffff == USER_CODE_SEGMENT
            && (8 * MASK_WORD as u64..1024).contains(&words[VECTORS_WORD].wrapping_sub(at));
        is_frame.then_some(at + 8 * INSTRUCTION_WORD as u64)
    })
}

/// A thread's descriptor starts with its own address.
pub fn is_descriptor(pointer: u64, first_word: u64) -> bool {
    first_word == pointer
}

/// The word from which `__errno_location`, whose `code` is at `address`, loads its offset in TLS.
pub fn errno_offset_at(address: u64, code: &[u8]) -> Option<u64> {
    let mut instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    Some(instructions.find(|it| it.is_ip_rel_memory_operand())?.ip_rel_memory_address())
}
