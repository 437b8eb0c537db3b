//! A stopped thread's registers, and the signal frame that leads back to them.
//!
//! ```text
//! | siginfo | ucontext: flags, link, stack, mask, registers | records of the vectors |
//! ^ the stack pointer at `rt_sigreturn`
//! ```
//!
//! By the time that a thread stops, the kernel has forgotten its system call. One that it will make
//! again is at its `svc` once more, with its first argument. So only the code tells of either.

use std::io;

use bytemuck::{Pod, Zeroable};
use vtop_shared::profile::WaitReason;

use super::Registers;
pub use super::vectors::Vectors;
use crate::arch::wait_reason;
use crate::attach::{Call, Tracee};
use crate::run::tasks::Task;

/// What a function may use below its stack pointer.
pub const RED_ZONE_BYTES: u64 = 0;
/// The vDSO's return from a signal handler: `mov x8, 139; svc 0`.
pub const SIGNAL_RETURN: &[u8] = b"\x68\x11\x80\xd2\x01\0\0\xd4";
/// `svc 0; ret`.
pub const SYSTEM_CALL: &[u8] = b"\x01\0\0\xd4\xc0\x03\x5f\xd6";
/// The calls that take a timeout in milliseconds as their fourth argument, and forget it at a stop.
pub const EPOLL_WAITS: &[i64] = &[libc::SYS_epoll_pwait];
/// Whether a system call that has returned leaves that register as it was.
pub const KEEPS_FIRST_ARGUMENT: bool = false;
/// How much of the code before a system call [`Context::frame`] looks at.
pub const LOOK_BEHIND_BYTES: usize = 48;

pub const FRAME_ALIGN: u64 = 16;
/// In a frame: the stack pointer of a function that is to return through it, and at `rt_sigreturn`.
pub const CALL_STACK_AT: u64 = 0;
pub const RETURN_STACK_AT: u64 = 0;
pub const INSTRUCTION_AT: u64 = 8 * INSTRUCTION_WORD as u64;

/// In a frame.
const SIGNAL_STACK_FLAGS_WORD: usize = 19;
const MASK_WORD: usize = 21;
const REGISTERS_WORD: usize = 39;
const INSTRUCTION_WORD: usize = REGISTERS_WORD + 32;
const RECORDS_WORD: usize = 74;

const NT_ARM_TLS: i32 = 0x401;
const NT_ARM_SYSTEM_CALL: i32 = 0x404;

const SVC: u32 = 0xd400_0001;
const SVC_BYTES: u64 = 4;
const NUMBER: usize = 8;
const FRAME: usize = 29;
const LINK: usize = 30;
/// In the flags after an indirect branch, which BTI then checks the next instruction against.
const BRANCH_TYPE: u64 = 3 << 10;

/// `struct user_pt_regs`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct General {
    x: [u64; 31],
    sp: u64,
    pc: u64,
    flags: u64,
}

const _: () = assert!(size_of::<General>() == size_of::<libc::user_regs_struct>());

/// Where a thread is, as to the system call whose number it has in x8.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    None,
    Blocked,
    /// It is entering it, or has just left it.
    Made,
    /// It is entering it, and is to make one without effect instead.
    Skipped,
}

#[derive(Clone, Copy)]
pub struct Context {
    general: General,
    thread_pointer: u64,
    stage: Stage,
}

impl Context {
    pub fn read(tracee: Tracee) -> io::Result<Self> {
        let general: General = tracee.registers(libc::NT_PRSTATUS)?;
        let is_svc = |at| tracee.word_at(at).is_some_and(|word| word as u32 == SVC);
        // One that is about to make such a call cannot be told from one that has been in it.
        let may_block = wait_reason(general.x[NUMBER] as i64) != WaitReason::Other;
        let is_entering = tracee.registers::<i32>(NT_ARM_SYSTEM_CALL)? >= 0;
        let stage = match () {
            () if is_entering || is_svc(general.pc.wrapping_sub(SVC_BYTES)) => Stage::Made,
            () if may_block && is_svc(general.pc) => Stage::Blocked,
            () => Stage::None,
        };
        Ok(Self { general, thread_pointer: tracee.registers(NT_ARM_TLS)?, stage })
    }

    pub fn write(self, tracee: Tracee) -> io::Result<()> {
        tracee.set_registers(libc::NT_PRSTATUS, self.general)?;
        match self.stage {
            Stage::Skipped => tracee.set_registers(NT_ARM_SYSTEM_CALL, libc::SYS_getpid as i32),
            _ => Ok(()),
        }
    }

    pub fn registers(&self) -> Registers {
        let General { x, sp, pc, .. } = self.general;
        Registers { frame: x[FRAME], link: x[LINK], ..Registers::at(pc, sp) }
    }

    pub fn thread_pointer(&self) -> u64 {
        self.thread_pointer
    }

    /// The one that it is entering or leaving.
    pub fn system_call(&self) -> Option<i64> {
        (self.stage != Stage::None).then_some(self.general.x[NUMBER] as i64)
    }

    pub fn system_call_result(&self) -> i64 {
        self.general.x[0] as i64
    }

    pub fn set_system_call_result(&mut self, result: u64) {
        self.general.x[0] = result;
    }

    /// Those of a system call.
    pub fn arguments(&self) -> [u64; 6] {
        std::array::from_fn(|index| self.general.x[index])
    }

    pub fn with_arguments(mut self, arguments: [u64; 6]) -> Self {
        self.general.x[..arguments.len()].copy_from_slice(&arguments);
        self
    }

    pub fn function_result(&self) -> u64 {
        self.general.x[0]
    }

    /// Whether it was taken out of a system call that blocks, and will go back in.
    pub fn is_blocked(&self) -> bool {
        self.stage == Stage::Blocked
    }

    /// glibc marks a lock that has waiters with 2.
    pub fn waits_for_lock(&self) -> bool {
        self.futex_operation() == Some(libc::FUTEX_WAIT) && self.general.x[2] as u32 == 2
    }

    fn futex_operation(&self) -> Option<i32> {
        let operation = self.general.x[1] as i32 & !libc::FUTEX_PRIVATE_FLAG;
        (self.system_call() == Some(libc::SYS_futex)).then_some(operation)
    }

    /// Some calls, such as `epoll_wait`, fail after any stop. This has them made again instead.
    pub fn hide_interruption(&mut self, tracee: Tracee, before: Option<Call>) -> io::Result<bool> {
        let has_failed = !self.is_blocked() && self.system_call_result() == -i64::from(libc::EINTR);
        let number = self.system_call().filter(|&number| has_failed && fails_at_a_stop(number));
        let Some(number) = number else { return Ok(false) };
        // The result has replaced the first argument, which `/proc` shows only during a call.
        tracee.set_registers(NT_ARM_SYSTEM_CALL, number as i32)?;
        let call = Call::of(tracee.0);
        tracee.set_registers(NT_ARM_SYSTEM_CALL, -1)?;
        // A thread that has just returned from a handler looks the same, with another argument.
        let is_own = |call: &Call| {
            Some(*call) == before
                || handled(tracee.0) == 0
                || (could_be_own(call, tracee) && !self.lies_above_its_frame(tracee))
        };
        let call = call.filter(is_own);
        let Some(Call { arguments, .. }) = call else { return Ok(false) };
        (self.general.x[0], self.stage) = (arguments[0], Stage::Blocked);
        self.general.pc -= SVC_BYTES;
        Ok(true)
    }

    /// Whether a handler's frame that led here is still below the stack pointer.
    fn lies_above_its_frame(&self, tracee: Tracee) -> bool {
        let General { sp, pc, .. } = self.general;
        let least = 8 * RECORDS_WORD as u64 + 4096;
        let mut frames = (least..least + Vectors::MAX_BYTES as u64).step_by(FRAME_ALIGN as usize);
        frames.any(|bytes| {
            let word = |at: u64| tracee.word_at(sp.wrapping_sub(bytes).wrapping_add(at));
            word(INSTRUCTION_AT) == Some(pc) && word(INSTRUCTION_AT - 8) == Some(sp)
        })
    }

    /// For a thread whose call the kernel no longer knows to be interrupted, as it has run or as
    /// that was hidden. A wait must still end for a signal, and a sleep must not start over.
    pub fn resuming(mut self, task: Task) -> Self {
        let Some(number) = self.system_call().filter(|_| self.is_blocked()) else { return self };
        let x = self.general.x;
        let is_for_a_time = match number {
            libc::SYS_nanosleep => true,
            libc::SYS_clock_nanosleep => x[1] as i32 & libc::TIMER_ABSTIME == 0,
            _ => self.futex_operation() == Some(libc::FUTEX_WAIT) && x[3] != 0,
        };
        // Whether the others would end depends on the handler's `SA_RESTART`, which nothing shows.
        let ends_for_any_handler =
            matches!(wait_reason(number), WaitReason::Poll | WaitReason::Sleep)
                || number == libc::SYS_restart_syscall;
        if ends_for_any_handler && due(task) != 0 {
            self.general.x[0] = -i64::from(libc::EINTR) as u64;
            self.general.pc += SVC_BYTES;
        } else if is_for_a_time {
            self.general.x[NUMBER] = libc::SYS_restart_syscall as u64;
        }
        self
    }

    /// The next instruction that it runs.
    pub fn next(&self) -> u64 {
        self.general.pc
    }

    pub fn set_next(&mut self, address: u64) {
        if address != self.general.pc {
            self.general.pc = address;
            self.general.flags &= !BRANCH_TYPE;
        }
    }

    /// At `function`, which returns to the `way_out` of the frame at `stack`.
    pub fn calling(mut self, function: u64, stack: u64, way_out: u64, arguments: [u64; 3]) -> Self {
        self.set_next(function);
        self.general.x[..3].copy_from_slice(&arguments);
        (self.general.x[LINK], self.general.sp) = (way_out, stack);
        Self { stage: Stage::None, ..self }
    }

    /// For a call of [`SYSTEM_CALL`].
    pub fn with_number(mut self, number: i64) -> Self {
        self.general.x[NUMBER] = number as u64;
        self
    }

    /// At the entry of a system call: makes one without effect instead, and goes on at `address`.
    /// To make none would look to a seccomp filter like an unknown one.
    pub fn skipping_to(mut self, address: u64) -> Self {
        self.set_next(address);
        Self { stage: Stage::Skipped, ..self }
    }

    /// The frame at `address`. `code` is what precedes the next instruction.
    pub fn frame(&self, address: u64, _: u64, state: (u64, &Vectors), code: &[u8]) -> Vec<u8> {
        // No valid flags, so the kernel leaves the signal stack as it is.
        const KEEP_SIGNAL_STACK: u64 = 3;
        let ((mask, vectors), mut general) = (state, self.general);
        general.x[NUMBER] = self.number_to_start_over(code);
        general.flags &= !BRANCH_TYPE;
        let mut words = [0; RECORDS_WORD];
        (words[SIGNAL_STACK_FLAGS_WORD], words[MASK_WORD]) = (KEEP_SIGNAL_STACK, mask);
        words[REGISTERS_WORD..INSTRUCTION_WORD + 2]
            .copy_from_slice(bytemuck::cast_slice(&[general]));
        let records = vectors.records(address + size_of_val(&words) as u64);
        [bytemuck::cast_slice(&words), &*records].concat()
    }

    /// `rt_sigreturn` makes the kernel forget a call that it was continuing after an earlier stop,
    /// and by then only the code tells which that was. glibc's `syscall` has no such code.
    fn number_to_start_over(&self, code: &[u8]) -> u64 {
        const MOV_X8: u32 = 0xd280_0008;
        if !self.is_blocked() || self.system_call() != Some(libc::SYS_restart_syscall) {
            return self.general.x[NUMBER];
        }
        let continued = [libc::SYS_nanosleep, libc::SYS_clock_nanosleep, libc::SYS_futex];
        let loaded = code.chunks_exact(4).rev().find_map(|bytes| {
            let word: u32 = bytemuck::pod_read_unaligned(bytes);
            (word & !(0xffff << 5) == MOV_X8).then_some(i64::from(word >> 5 & 0xffff))
        });
        loaded.filter(|number| continued.contains(number)).unwrap_or(libc::SYS_restart_syscall)
            as u64
    }
}

/// Any other call fails so only for a handler, but `close`, which has taken effect all the same.
fn fails_at_a_stop(number: i64) -> bool {
    let waits = [libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2, libc::SYS_rt_sigtimedwait];
    waits.contains(&number)
        || [libc::SYS_semop, libc::SYS_semtimedop].contains(&number)
        || (wait_reason(number) == WaitReason::Io && number != libc::SYS_close)
}

/// Whether its first argument is more than what a handler on a signal stack has left in x0.
fn could_be_own(call: &Call, tracee: Tracee) -> bool {
    match call.number {
        libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => std::fs::read_link(call.file(tracee.0))
            .is_ok_and(|file| file.as_os_str() == "anon_inode:[eventpoll]"),
        libc::SYS_rt_sigtimedwait => tracee.word_at(call.arguments[0]).is_some(),
        _ => false,
    }
}

/// The signals from outside that its process has handlers for, but glibc's own.
fn handled(task: Task) -> u64 {
    let others = [libc::SIGILL, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV, 32, 33];
    let caught = task.status().map_or(u64::MAX, |status| status.sigcgt);
    others.iter().fold(caught, |signals, other| signals & !(1 << (other - 1)))
}

/// The signals whose handlers may run as it goes on.
fn due(task: Task) -> u64 {
    task.status().map_or(0, |it| (it.sigpnd | it.shdpnd) & it.sigcgt & !it.sigblk)
}

/// Where the signal frames in a copy of the stack at `address` keep their instruction pointers.
pub fn interrupted_places(address: u64, stack: &[u64]) -> impl Iterator<Item = u64> {
    let frames = stack.windows(RECORDS_WORD + 1).zip((address..).step_by(8));
    frames.filter_map(|(words, at)| {
        (words[RECORDS_WORD] == Vectors::FIRST_RECORD).then_some(at + INSTRUCTION_AT)
    })
}

/// glibc's thread pointer leads to the address of the thread's TLS vector.
pub fn is_descriptor(_pointer: u64, first_word: u64) -> bool {
    first_word != 0
}

/// The word from which `__errno_location`, whose `code` is at `address`, loads its offset in TLS.
pub fn errno_offset_at(address: u64, code: &[u8]) -> Option<u64> {
    let words = code.chunks_exact(4).map(bytemuck::pod_read_unaligned::<u32>);
    let mut placed = words.zip((address..).step_by(4));
    let (adrp, at) = placed.find(|(word, _)| word & 0x9f00_0000 == 0x9000_0000)?;
    let (ldr, _) = placed.find(|(word, _)| word >> 22 == 0x3e5 && word >> 5 & 31 == adrp & 31)?;
    let pages = (adrp << 8) as i32 >> 13 << 2 | (adrp >> 29 & 3) as i32;
    let page = (at & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    Some(page + u64::from(ldr >> 10 & 0xfff) * 8)
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use libc::{mcontext_t, siginfo_t, ucontext_t};

    use super::*;

    #[test]
    fn a_frame_is_laid_out_as_libc_says() {
        let word = |offset| (size_of::<siginfo_t>() + offset) / 8;
        let registers = |offset| word(offset_of!(ucontext_t, uc_mcontext) + offset);
        assert_eq!(SIGNAL_STACK_FLAGS_WORD, word(offset_of!(ucontext_t, uc_stack.ss_flags)));
        assert_eq!(MASK_WORD, word(offset_of!(ucontext_t, uc_sigmask)));
        assert_eq!(REGISTERS_WORD, registers(offset_of!(mcontext_t, regs)));
        assert_eq!(INSTRUCTION_WORD, registers(offset_of!(mcontext_t, pc)));
        assert_eq!(RECORDS_WORD, registers(size_of::<mcontext_t>() - 4096));
    }
}
