//! Holds a thread through ptrace, and has it call functions.
//!
//! The kernel lets a thread go when its tracer dies. So at every step a thread's registers are its
//! own, or lead to a signal frame that holds them.

#![expect(unsafe_code, reason = "only libc has ptrace")]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::sync::Once;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use libc::{c_int, c_uint};
use vtop_abi::seccomp::{self, Instruction};

use super::call::Call;
use super::timeouts::Timeout;
use super::tracee::{Tracee, ptrace};
use crate::arch::context::{self, Context, Vectors};
use crate::maps::Maps;
use crate::run::tasks::{self, Task};

const SECCOMP_GET_FILTER: c_uint = 0x420c;
const GET_RSEQ_CONFIGURATION: c_uint = 0x420f;
const SYSTEM_CALL_TRAP: c_int = libc::SIGTRAP | 0x80;
/// Blocking one of these would make a fault reset its handler.
const FAULTS: [c_int; 6] =
    [libc::SIGILL, libc::SIGTRAP, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV, libc::SIGSYS];
const IGNORED_BY_DEFAULT: [c_int; 4] = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH];
/// Ends the tracer's wait for a thread, so that it can look at the time.
const NUDGE: c_int = libc::SIGURG;
/// How long a thread that has been asked to stop is waited for, with all others running.
pub const STRAGGLER_PATIENCE: Duration = Duration::from_secs(1);
/// How far up a stack a signal handler's frame is looked for.
const HANDLER_STACK_WORDS: usize = 4 << 10;
const REAPING_PERIOD: Duration = Duration::from_millis(50);
const TRACER_NICENESS: i32 = -15;

/// The memory of one image. After an `exec` nothing can be read from it.
pub struct Memory(File);

impl Memory {
    /// It takes the same permission as ptrace.
    pub fn open(maps: &Maps) -> io::Result<Self> {
        File::options().read(true).write(true).open(maps.directory.join("mem")).map(Self)
    }

    pub fn read<T: Pod>(&self, address: u64) -> io::Result<T> {
        let mut value = T::zeroed();
        self.0.read_exact_at(bytemuck::bytes_of_mut(&mut value), address).map(|()| value)
    }

    /// Fewer where the mapping ends.
    pub fn read_up_to<T: Pod>(&self, address: u64, count: usize) -> Vec<T> {
        let mut values = vec![T::zeroed(); count];
        let bytes = self.0.read_at(bytemuck::cast_slice_mut(&mut values), address).unwrap_or(0);
        values.truncate(bytes / size_of::<T>());
        values
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }
}

/// Runs `work` on a thread of its own, whose end lets go of any thread that never stopped.
pub fn as_tracer<T: Send>(pid: u32, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let ((sender, result), tracer_id) = (mpsc::channel(), &AtomicI32::new(0));
    // SAFETY: it has no preconditions, and refuses an id of zero.
    let signal_tracer = |signal| unsafe {
        libc::tgkill(std::process::id() as i32, tracer_id.load(Relaxed), signal) == 0
    };
    std::thread::scope(|scope| {
        let tracer = std::thread::Builder::new().spawn_scoped(scope, move || {
            // The program waits whenever this thread does. Only root may ask.
            let _ = rustix::process::setpriority_process(None, TRACER_NICENESS);
            accept_nudges();
            tracer_id.store(rustix::thread::gettid().as_raw_pid(), Relaxed);
            drop(sender.send(work()));
        })?;
        let result = loop {
            match result.recv_timeout(REAPING_PERIOD) {
                Ok(result) => break result,
                // An `exec` or an exit waits for this, and the tracer may be waiting for that.
                Err(RecvTimeoutError::Timeout) => {
                    signal_tracer(NUDGE);
                    let tasks = tasks::list(pid).unwrap_or_default();
                    tasks.into_iter().for_each(|task| drop(look(task.tid, libc::WNOHANG)));
                }
                Err(RecvTimeoutError::Disconnected) => break Err(ErrorKind::Other.into()),
            }
        };
        drop(tracer.join());
        // A thread is joined before the kernel has let go of those that it traces.
        while signal_tracer(0) {
            std::thread::sleep(Duration::from_micros(50));
        }
        result
    })
}

fn accept_nudges() {
    static HANDLER: Once = Once::new();
    extern "C" fn handle(_: c_int) {}
    // SAFETY: all zeroes are a valid `sigaction`, which restarts no call, and an empty set.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handle as extern "C" fn(_) as usize;
        libc::sigaddset(&mut action.sa_mask, NUDGE);
        HANDLER.call_once(|| _ = libc::sigaction(NUDGE, &action, std::ptr::null_mut()));
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &action.sa_mask, std::ptr::null_mut());
    }
}

fn mask_of(signals: &[c_int]) -> u64 {
    signals.iter().fold(0, |mask, signal| mask | 1 << (signal - 1))
}

fn set_mask(tid: u32, mask: u64) -> io::Result<()> {
    ptrace(libc::PTRACE_SETSIGMASK, tid, size_of::<u64>(), &raw const mask as usize).map(drop)
}

/// Where a thread goes on if `instruction` is within a restartable sequence, as tcmalloc has them.
/// Linux tells since 5.13.
fn abort_address(tracee: Tracee, instruction: u64) -> Option<u64> {
    // In `struct rseq`, and then in `struct rseq_cs`.
    const SEQUENCE_AT: u64 = 8;
    const START_AT: u64 = 8;
    const LENGTH_AT: u64 = 16;
    const ABORT_AT: u64 = 24;
    // The first field of `struct ptrace_rseq_configuration`.
    let mut area = 0u64;
    ptrace(GET_RSEQ_CONFIGURATION, tracee.0.tid, size_of::<u64>(), &raw mut area as usize).ok()?;
    let sequence = tracee.word_at(area + SEQUENCE_AT).filter(|&address| address != 0)?;
    let field = |at: u64| tracee.word_at(sequence.wrapping_add(at));
    let is_within = instruction.wrapping_sub(field(START_AT)?) < field(LENGTH_AT)?;
    field(ABORT_AT).filter(|_| is_within)
}

enum Status {
    Running,
    /// `by_signal` if the whole process has been stopped by one.
    Stopped {
        by_signal: bool,
    },
    InSystemCall,
    Signalled(c_int),
}

/// An end is the error `ESRCH`. A stop is not consumed, so a signal outlives the tracer's death.
/// Any wait may end with [`Status::Running`].
fn look(tid: u32, options: c_int) -> io::Result<Status> {
    let wait = |options| {
        // SAFETY: all zeroes are a valid `siginfo_t`, and a child's has these fields.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let options = options | libc::WEXITED | libc::WSTOPPED | libc::__WALL;
            let lives = libc::waitid(libc::P_PID, tid, &mut info, options) == 0
                || io::Error::last_os_error().kind() == ErrorKind::Interrupted;
            lives.then(|| (info.si_pid(), info.si_code, info.si_status()))
        }
    };
    match wait(options | libc::WNOWAIT) {
        Some((0, ..)) => Ok(Status::Running),
        Some((_, libc::CLD_TRAPPED, SYSTEM_CALL_TRAP)) => Ok(Status::InSystemCall),
        Some((_, libc::CLD_TRAPPED, signal @ ..0x100)) => Ok(Status::Signalled(signal)),
        Some((_, libc::CLD_TRAPPED, event)) => {
            Ok(Status::Stopped { by_signal: event & 0xff != libc::SIGTRAP })
        }
        ended => {
            ended.map(|_| wait(libc::WNOHANG));
            Err(io::Error::from_raw_os_error(libc::ESRCH))
        }
    }
}

/// From then on even a signal that the thread ignores would end its call, so nothing comes between.
pub fn ask_to_stop(tid: u32) -> io::Result<()> {
    ptrace(libc::PTRACE_SEIZE, tid, 0, libc::PTRACE_O_TRACESYSGOOD as usize)?;
    drop(ptrace(libc::PTRACE_INTERRUPT, tid, 0, 0));
    Ok(())
}

/// Once a thread has been asked to stop: `Some` if it has, with whether a signal had already.
pub fn has_stopped(tid: u32, options: c_int) -> io::Result<Option<bool>> {
    let signal = match look(tid, options)? {
        Status::Running => return Ok(None),
        Status::Stopped { by_signal } => return Ok(Some(by_signal)),
        Status::Signalled(signal) => signal,
        Status::InSystemCall => 0,
    };
    // Any stop takes the request back.
    ptrace(libc::PTRACE_INTERRUPT, tid, 0, 0)?;
    ptrace(libc::PTRACE_CONT, tid, 0, signal as usize).map(|_| None)
}

pub fn is_gone(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ESRCH)
}

/// Dropping it lets it go on, from `context`.
pub struct Thread {
    pub task: Task,
    pub context: Context,
    /// That of the call which it was taken out of.
    pub timeout: Option<Timeout>,
    saved: Option<Saved>,
    hides_interruption: bool,
    is_diverted: bool,
    has_run: bool,
    is_in_system_call: bool,
    is_abandoned: bool,
}

/// What its frame takes beyond the context.
struct Saved {
    mask: u64,
    vectors: Vectors,
    code: Vec<u8>,
    /// Where the frames of signal handlers on its stack keep their instruction pointers.
    handlers: Vec<u64>,
}

pub enum Progress {
    UnderWay,
    /// It has had no effect.
    Interrupted,
    Returned(i64),
}

/// What a diverted thread left when it came to its frame.
pub struct Returned {
    pub result: u64,
    pub last_system_result: i64,
}

impl Thread {
    /// `before` is the call that it slept in just before it was asked to stop.
    pub fn new(task: Task, was_stopped: bool, before: Option<Call>) -> io::Result<Self> {
        let tracee = Tracee(task);
        let mut context = Context::read(tracee)?;
        let hides_interruption = !was_stopped && context.hide_interruption(tracee, before)?;
        if hides_interruption {
            context.write(tracee)?;
        }
        // The kernel aborts a sequence only as the thread goes on, and so misses a diverted one.
        if context.system_call().is_none()
            && let Some(address) = abort_address(tracee, context.next())
        {
            context.set_next(address);
            context.write(tracee)?;
        }
        let (timeout, saved) = (None, None);
        let [is_diverted, has_run, is_in_system_call, is_abandoned] = [false; 4];
        Ok(Self {
            task,
            context,
            timeout,
            saved,
            hides_interruption,
            is_diverted,
            has_run,
            is_in_system_call,
            is_abandoned,
        })
    }

    fn saved(&mut self, memory: &Memory) -> io::Result<&Saved> {
        let (tid, context) = (self.task.tid, &self.context);
        Ok(match &mut self.saved {
            Some(saved) => saved,
            unsaved => {
                let (mut mask, vectors) = (0u64, Vectors::read(Tracee(self.task))?);
                ptrace(libc::PTRACE_GETSIGMASK, tid, size_of::<u64>(), &raw mut mask as usize)?;
                let behind = context::LOOK_BEHIND_BYTES * usize::from(context.is_blocked());
                let code = memory.read_up_to(context.next().wrapping_sub(behind as u64), behind);
                let top = context.registers().stack & !7;
                let stack = memory.read_up_to(top, HANDLER_STACK_WORDS);
                let handlers = context::interrupted_places(top, &stack).collect();
                unsaved.insert(Saved { mask, vectors, code, handlers })
            }
        })
    }

    /// Reads now what the next two would.
    pub fn prepare(&mut self, memory: &Memory) {
        drop(self.saved(memory));
    }

    /// Where the frames of signal handlers on its stack keep their instruction pointers.
    pub fn handlers(&mut self, memory: &Memory) -> io::Result<&[u64]> {
        Ok(&self.saved(memory)?.handlers)
    }

    /// The bytes that, at `address`, lead back to where it is.
    pub fn frame(&mut self, memory: &Memory, address: u64, way_out: u64) -> io::Result<Vec<u8>> {
        let context = self.context;
        let Saved { mask, vectors, code, .. } = self.saved(memory)?;
        Ok(context.frame(address, way_out, (*mask, vectors), code))
    }

    /// Only with registers that lead to its frame.
    pub fn divert(&mut self, context: Context) -> io::Result<()> {
        context.write(Tracee(self.task))?;
        self.is_diverted = true;
        set_mask(self.task.tid, !mask_of(&FAULTS))
    }

    /// Takes back a diversion that has run nothing but a system call.
    pub fn put_back(&self) -> io::Result<()> {
        let Some(saved) = self.saved.as_ref().filter(|_| self.is_diverted) else { return Ok(()) };
        set_mask(self.task.tid, saved.mask)?;
        self.context.write(Tracee(self.task))
    }

    fn resume(&self, signal: c_int, is_to_stop: bool) -> io::Result<()> {
        if is_to_stop {
            ptrace(libc::PTRACE_INTERRUPT, self.task.tid, 0, 0)?;
        }
        ptrace(libc::PTRACE_SYSCALL, self.task.tid, 0, signal as usize).map(drop)
    }

    /// Lets it run until it is about to return through its frame, and leaves it at `way_out`.
    pub fn run(&mut self, way_out: u64) -> io::Result<Returned> {
        self.run_for(way_out, Duration::MAX)?.ok_or(ErrorKind::TimedOut.into())
    }

    /// The same, but `None` once `patience` is over. The thread is then stopped wherever it has got
    /// to, and can be run on. One that does not even stop is the error `TimedOut`.
    pub fn run_for(&mut self, way_out: u64, patience: Duration) -> io::Result<Option<Returned>> {
        let (tid, began) = (self.task.tid, Instant::now());
        let (mut is_inside, mut last_system_result) = (false, 0);
        self.has_run = true;
        self.resume(0, false)?;
        let last = loop {
            let status = look(tid, 0)?;
            let (overdue, mut signal) = (began.elapsed().checked_sub(patience), 0);
            match status {
                Status::InSystemCall => {
                    let context = Context::read(Tracee(self.task))?;
                    is_inside = !is_inside;
                    if !is_inside {
                        last_system_result = context.system_call_result();
                    } else if context.system_call() == Some(libc::SYS_rt_sigreturn) {
                        break context;
                    }
                }
                // The program never gets it, since the thread is put back.
                Status::Signalled(fault) if FAULTS.contains(&fault) => {
                    return Err(io::Error::other(format!("signal {fault} in the process")));
                }
                Status::Signalled(other) => signal = other,
                Status::Stopped { .. } if overdue.is_some() => return Ok(None),
                Status::Stopped { .. } => {}
                Status::Running if overdue > Some(STRAGGLER_PATIENCE) => {
                    self.abandon();
                    return Err(ErrorKind::TimedOut.into());
                }
                Status::Running => {
                    overdue.map(|_| ptrace(libc::PTRACE_INTERRUPT, tid, 0, 0)).transpose()?;
                    continue;
                }
            }
            self.resume(signal, overdue.is_some())?;
        };
        // The frame would make a sleep start over. The kernel continues it only from such a stop.
        last.skipping_to(way_out).write(Tracee(self.task))?;
        ptrace(libc::PTRACE_INTERRUPT, tid, 0, 0)?;
        ptrace(libc::PTRACE_CONT, tid, 0, 0)?;
        while has_stopped(tid, 0)?.is_none() {}
        Ok(Some(Returned { result: last.function_result(), last_system_result }))
    }

    /// Whether [`Self::run_for`] has left it waiting for one of glibc's locks.
    pub fn is_locked_out(&self) -> bool {
        Context::read(Tracee(self.task)).is_ok_and(|it| it.is_blocked() && it.waits_for_lock())
    }

    /// Leaves it to finish by itself, and to return through its frame. Until then it takes only the
    /// signals that have no handler, so that it can still be ended.
    pub fn abandon(&mut self) {
        self.is_abandoned = true;
        if let Some((saved, status)) = self.saved.as_ref().zip(self.task.status()) {
            drop(set_mask(self.task.tid, (saved.mask | status.sigcgt) & !mask_of(&FAULTS)));
        }
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned
    }

    /// Lets it go into the system call that it has been diverted to, and does not wait.
    pub fn begin_system_call(&mut self) -> io::Result<()> {
        self.is_in_system_call = false;
        self.resume(0, false)
    }

    /// Unless the call is under way, the thread is stopped at its end.
    pub fn follow_system_call(&mut self, interrupts: bool) -> io::Result<Progress> {
        let tid = self.task.tid;
        match look(tid, libc::WNOHANG)? {
            Status::InSystemCall if self.is_in_system_call => {
                let context = Context::read(Tracee(self.task))?;
                return Ok(match context.is_blocked() {
                    true => Progress::Interrupted,
                    false => Progress::Returned(context.system_call_result()),
                });
            }
            Status::InSystemCall => {
                self.is_in_system_call = true;
                self.resume(0, false)?;
            }
            Status::Signalled(signal) => self.resume(signal, false)?,
            Status::Stopped { .. } => self.resume(0, false)?,
            Status::Running if interrupts => drop(ptrace(libc::PTRACE_INTERRUPT, tid, 0, 0)?),
            Status::Running => {}
        }
        Ok(Progress::UnderWay)
    }

    /// Whether it would act on a pending signal, were it not diverted.
    pub fn has_signal(&self) -> bool {
        self.saved.as_ref().zip(self.task.status()).is_some_and(|(saved, status)| {
            let ignored = status.sigign | (mask_of(&IGNORED_BY_DEFAULT) & !status.sigcgt);
            (status.sigpnd | status.shdpnd) & !saved.mask & !ignored != 0
        })
    }

    /// Its seccomp filters. Only root may read them.
    pub fn filters(&self) -> io::Result<Vec<Vec<Instruction>>> {
        let read = |index| {
            let mut filter = vec![Instruction::zeroed(); seccomp::MAX_INSTRUCTIONS];
            match ptrace(SECCOMP_GET_FILTER, self.task.tid, index, filter.as_mut_ptr() as usize) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                read => Some(read.map(|length| filter[..length].to_vec())),
            }
        };
        (0..).map_while(read).collect()
    }
}

impl Drop for Thread {
    /// These fail only for a thread that has been killed.
    fn drop(&mut self) {
        let (tid, tracee) = (self.task.tid, Tracee(self.task));
        let write = |address: u64, word: u64| {
            ptrace(libc::PTRACE_POKEDATA, tid, address as usize, word as usize).ok().map(drop)
        };
        if !self.is_abandoned {
            let hastened = self.timeout.as_ref().and_then(|it| it.rest(self.context, write));
            if let Some(saved) = self.saved.as_ref().filter(|_| self.is_diverted) {
                if self.has_run {
                    drop(saved.vectors.write(tracee));
                }
                drop(set_mask(tid, saved.mask));
            }
            let context = hastened.unwrap_or(self.context);
            if self.has_run || self.hides_interruption {
                drop(context.resuming(self.task).write(tracee));
            } else if self.is_diverted || hastened.is_some() {
                drop(context.write(tracee));
            }
        }
        drop(ptrace(libc::PTRACE_DETACH, tid, 0, 0));
    }
}
