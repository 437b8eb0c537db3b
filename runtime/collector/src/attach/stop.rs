//! Stops threads through ptrace, and has them call functions.
//!
//! The kernel lets a thread go when its tracer dies. So at every step a thread's registers are its
//! own, or lead to a signal frame that holds them.

#![expect(unsafe_code, reason = "only libc has ptrace")]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use libc::{c_int, c_uint};
use rustc_hash::FxHashSet;
use vtop_abi::seccomp::{self, Instruction};

use super::transfers;
use crate::arch::context::{self, Context};
use crate::maps::Maps;
use crate::run::tasks::{self, Task};

const SECCOMP_GET_FILTER: c_uint = 0x420c;
const GET_RSEQ_CONFIGURATION: c_uint = 0x420f;
const SYSTEM_CALL_TRAP: c_int = libc::SIGTRAP | 0x80;
/// Blocking one of these would make a fault reset its handler.
const FAULTS: [c_int; 6] =
    [libc::SIGILL, libc::SIGTRAP, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV, libc::SIGSYS];
const POLL_PERIOD: Duration = Duration::from_micros(20);
/// How long a thread that has been asked to stop is waited for, with all others running again.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(1);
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
    let (sender, result) = mpsc::channel();
    std::thread::scope(|scope| {
        let tracer = std::thread::Builder::new().spawn_scoped(scope, move || {
            // The program waits whenever this thread does. Only root may ask.
            let _ = rustix::process::setpriority_process(None, TRACER_NICENESS);
            drop(sender.send(work()));
        })?;
        let result = loop {
            match result.recv_timeout(REAPING_PERIOD) {
                Ok(result) => break result,
                // An `exec` or an exit waits for this, and the tracer may be waiting for that.
                Err(RecvTimeoutError::Timeout) => {
                    let tasks = tasks::list(pid).unwrap_or_default();
                    tasks.into_iter().for_each(|task| drop(look(task.tid, libc::WNOHANG)));
                }
                Err(RecvTimeoutError::Disconnected) => break Err(ErrorKind::Other.into()),
            }
        };
        drop(tracer.join());
        result
    })
}

fn ptrace(request: c_uint, tid: u32, address: usize, data: usize) -> io::Result<usize> {
    // SAFETY: each caller passes a buffer of the size that its request takes.
    let result = unsafe { libc::ptrace(request, tid, address, data) };
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// Returns how many bytes were used.
fn transfer(request: c_uint, tid: u32, set: c_int, bytes: &mut [u8]) -> io::Result<usize> {
    let mut buffer = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    ptrace(request, tid, set as usize, &raw mut buffer as usize).map(|_| buffer.iov_len)
}

fn context_of(tid: u32) -> io::Result<Context> {
    let mut context = Context::zeroed();
    transfer(libc::PTRACE_GETREGSET, tid, libc::NT_PRSTATUS, bytemuck::bytes_of_mut(&mut context))?;
    Ok(context)
}

fn set_context(tid: u32, mut context: Context) -> io::Result<()> {
    let bytes = bytemuck::bytes_of_mut(&mut context);
    transfer(libc::PTRACE_SETREGSET, tid, libc::NT_PRSTATUS, bytes).map(drop)
}

fn set_mask(tid: u32, mask: u64) -> io::Result<()> {
    ptrace(libc::PTRACE_SETSIGMASK, tid, size_of::<u64>(), &raw const mask as usize).map(drop)
}

/// Where a thread goes on if `instruction` is within a restartable sequence, as tcmalloc has them.
/// Linux tells since 5.13.
fn abort_address(tid: u32, instruction: u64) -> Option<u64> {
    // In `struct rseq`, and then in `struct rseq_cs`.
    const SEQUENCE_AT: usize = 8;
    const START_AT: usize = 8;
    const LENGTH_AT: usize = 16;
    const ABORT_AT: usize = 24;
    let peek = |address: usize| ptrace(libc::PTRACE_PEEKDATA, tid, address, 0).ok();
    // The first field of `struct ptrace_rseq_configuration`.
    let mut area = 0usize;
    ptrace(GET_RSEQ_CONFIGURATION, tid, size_of::<usize>(), &raw mut area as usize).ok()?;
    let sequence = peek(area + SEQUENCE_AT).filter(|&address| address != 0)?;
    let field = |at: usize| peek(sequence + at).map(|word| word as u64);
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
fn look(tid: u32, options: c_int) -> io::Result<Status> {
    let wait = |options| loop {
        // SAFETY: all zeroes are a valid `siginfo_t`, and a child's has these fields.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let options = options | libc::WEXITED | libc::WSTOPPED | libc::__WALL;
            if libc::waitid(libc::P_PID, tid, &mut info, options) == 0 {
                break Some((info.si_pid(), info.si_code, info.si_status()));
            } else if io::Error::last_os_error().kind() != ErrorKind::Interrupted {
                break None;
            }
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

/// Once a thread has been asked to stop: `Some` if it has, with whether a signal had already.
fn has_stopped(tid: u32, options: c_int) -> io::Result<Option<bool>> {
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

fn is_gone(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ESRCH)
}

/// Stops the threads that `list` gives, until it gives no new one. `None` if that takes too long,
/// or would cut a transfer short.
pub fn stop(list: impl Fn() -> Vec<Task>, patience: Duration) -> io::Result<Option<Vec<Thread>>> {
    let (mut seen, mut awaited, mut stopped) = (FxHashSet::default(), Vec::new(), Vec::new());
    let mut stop_new = || loop {
        let deadline = Instant::now() + patience;
        for task in list().into_iter().filter(|task| seen.insert(task.tid)) {
            let options = libc::PTRACE_O_TRACESYSGOOD as usize;
            match ptrace(libc::PTRACE_SEIZE, task.tid, 0, options) {
                Ok(_) => awaited.push(task),
                Err(error) if is_gone(&error) || task.has_ended() => {}
                Err(error) => return Err(error),
            }
        }
        if awaited.is_empty() {
            return Ok(true);
        }
        for (asked, task) in awaited.clone().into_iter().enumerate() {
            if transfers::is_under_way(task) == Some(true) {
                awaited.truncate(asked);
                return Ok(false);
            }
            drop(ptrace(libc::PTRACE_INTERRUPT, task.tid, 0, 0));
        }
        if !wait_for(&mut awaited, deadline, |thread| stopped.push(thread)) {
            return Ok(false);
        }
    };
    let outcome = stop_new();
    if let Ok(true) = outcome {
        // The first thread is to be let go first, as it would be the first to get a signal.
        stopped.sort_by_key(|thread| thread.task.tid != thread.task.pid);
        return Ok(Some(stopped));
    }
    drop(stopped);
    if outcome.is_ok() {
        wait_for(&mut awaited, Instant::now() + STRAGGLER_PATIENCE, drop);
    }
    outcome.map(|_| None)
}

fn wait_for(awaited: &mut Vec<Task>, deadline: Instant, mut take: impl FnMut(Thread)) -> bool {
    loop {
        awaited.retain(|&task| match has_stopped(task.tid, libc::WNOHANG) {
            Ok(Some(by_signal)) => {
                Thread::new(task, by_signal).into_iter().for_each(&mut take);
                false
            }
            // The end of the first thread is not told while others live.
            Ok(None) => task.tid != task.pid || !task.has_ended(),
            Err(error) => !is_gone(&error),
        });
        if awaited.is_empty() || Instant::now() > deadline {
            return awaited.is_empty();
        }
        std::thread::sleep(POLL_PERIOD);
    }
}

/// Dropping it lets it go on, from `context`.
pub struct Thread {
    pub task: Task,
    pub context: Context,
    /// Its signal mask and vector registers, once it has a frame.
    saved: Option<(u64, Vec<u8>)>,
    is_diverted: bool,
    has_run: bool,
}

/// What a diverted thread left when it came to its frame.
pub struct Returned {
    pub result: u64,
    pub last_system_result: i64,
}

impl Thread {
    fn new(task: Task, was_stopped: bool) -> io::Result<Self> {
        let mut context = context_of(task.tid)?;
        if !was_stopped && context.hide_interruption() {
            set_context(task.tid, context)?;
        }
        // The kernel aborts a sequence only as the thread goes on, and so misses a diverted one.
        if context.system_call().is_none()
            && let Some(address) = abort_address(task.tid, context.next())
        {
            context.set_next(address);
            set_context(task.tid, context)?;
        }
        Ok(Self { task, context, saved: None, is_diverted: false, has_run: false })
    }

    /// The bytes that, at `address`, lead back to where it is.
    pub fn frame(&mut self, memory: &Memory, address: u64, way_out: u64) -> io::Result<Vec<u8>> {
        let tid = self.task.tid;
        let (mask, vectors) = match &mut self.saved {
            Some(saved) => saved,
            unsaved => {
                let (mut mask, mut vectors) = (0u64, vec![0; context::MAX_VECTOR_BYTES]);
                ptrace(libc::PTRACE_GETSIGMASK, tid, size_of::<u64>(), &raw mut mask as usize)?;
                let set = context::VECTOR_SET;
                let bytes = transfer(libc::PTRACE_GETREGSET, tid, set, &mut vectors)?;
                vectors.truncate(bytes);
                unsaved.insert((mask, vectors))
            }
        };
        let behind = context::LOOK_BEHIND_BYTES * usize::from(self.context.is_blocked());
        let code = memory.read_up_to(self.context.next().wrapping_sub(behind as u64), behind);
        Ok(self.context.frame(address, way_out, (*mask, vectors), &code))
    }

    /// Only with registers that lead to its frame.
    pub fn divert(&mut self, context: Context) -> io::Result<()> {
        set_context(self.task.tid, context)?;
        self.is_diverted = true;
        set_mask(self.task.tid, FAULTS.iter().fold(u64::MAX, |all, it| all & !(1 << (it - 1))))
    }

    /// Lets it run until it is about to return through its frame, and leaves it at `way_out`.
    pub fn run(&mut self, way_out: u64) -> io::Result<Returned> {
        let tid = self.task.tid;
        let (mut signal, mut is_inside, mut last_system_result) = (0, false, 0);
        self.has_run = true;
        let last = loop {
            ptrace(libc::PTRACE_SYSCALL, tid, 0, std::mem::take(&mut signal) as usize)?;
            match look(tid, 0)? {
                Status::InSystemCall => {
                    let context = context_of(tid)?;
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
                Status::Running | Status::Stopped { .. } => {}
            }
        };
        // The frame would make a sleep start over. The kernel continues it only from such a stop.
        set_context(tid, last.skipping_to(way_out))?;
        ptrace(libc::PTRACE_INTERRUPT, tid, 0, 0)?;
        ptrace(libc::PTRACE_CONT, tid, 0, 0)?;
        while has_stopped(tid, 0)?.is_none() {}
        Ok(Returned { result: last.function_result(), last_system_result })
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
        let tid = self.task.tid;
        if let Some((mask, vectors)) = self.saved.as_mut().filter(|_| self.is_diverted) {
            if self.has_run {
                drop(transfer(libc::PTRACE_SETREGSET, tid, context::VECTOR_SET, vectors));
            }
            drop((set_mask(tid, *mask), set_context(tid, self.context)));
        }
        drop(ptrace(libc::PTRACE_DETACH, tid, 0, 0));
    }
}
