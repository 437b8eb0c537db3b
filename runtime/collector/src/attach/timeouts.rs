//! Keeps a stop from starting a timeout over.
//!
//! Linux forgets how long `epoll_wait` and its like have waited, so such a call is made again with
//! what is left. The scheduler knows when the thread went to sleep, by a clock that is each
//! processor's own. Every doubt makes the timeout later, never earlier.

use std::fs;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::borrowed::Host;
use super::call::{self, Call};
use crate::arch::context::{self, Context};
use crate::run::tasks::Task;

/// NTP may slow the program's clock by 500 parts in a million, and not the scheduler's.
const SLOWEST_CLOCK: f64 = 0.999;
/// A processor may be kept busy by a real-time thread.
const CLOCK_PATIENCE: Duration = Duration::from_secs(1);

/// How a call takes its timeout, and in which argument.
#[derive(Clone, Copy)]
enum Form {
    Milliseconds(usize),
    Timespec(usize),
}

impl Form {
    fn of(call: &Call) -> Option<Self> {
        let form = match call.number {
            number if context::EPOLL_WAITS.contains(&number) => Self::Milliseconds(3),
            libc::SYS_rt_sigtimedwait => Self::Timespec(2),
            libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => Self::Timespec(3),
            libc::SYS_io_getevents => Self::Timespec(4),
            _ => return None,
        };
        let is_usable = match form {
            Self::Milliseconds(at) => call.arguments[at] as i32 > 0,
            // Anywhere else, a signal's frame could overwrite the new one.
            Self::Timespec(at) => call.arguments[at] != 0 && context::RED_ZONE_BYTES != 0,
        };
        is_usable.then_some(form)
    }
}

/// From a thread's `sched`.
#[derive(Clone, Copy, PartialEq)]
struct LastRun {
    /// By the clock of its processor.
    at: Duration,
    sleeps: u64,
}

impl LastRun {
    fn read(path: &str) -> Option<Self> {
        let text = String::from_utf8_lossy(&fs::read(path).ok()?).into_owned();
        let (ms, ns) = call::field(&text, "se.exec_start")?.split_once('.')?;
        let at = Duration::from_millis(ms.parse().ok()?) + Duration::from_nanos(ns.parse().ok()?);
        let sleeps = call::field(&text, "nr_voluntary_switches")?.parse().ok()?;
        // It is cleared when the thread is moved.
        (!at.is_zero()).then_some(Self { at, sleeps })
    }

    fn of(task: Task) -> Option<Self> {
        Self::read(&call::path(task, "sched"))
    }
}

/// The clocks of those processors that this process may run on, each with when it was read.
fn read_clocks(processors: FxHashSet<usize>) -> FxHashMap<usize, (Duration, Instant)> {
    let (sender, readings) = mpsc::channel();
    for processor in processors.into_iter().filter(|&it| it < CpuSet::MAX_CPU) {
        let sender = sender.clone();
        drop(std::thread::Builder::new().spawn(move || {
            let mut only = CpuSet::new();
            only.set(processor);
            sched_setaffinity(None, &only).ok()?;
            // This brings the thread's time up to date.
            let _ = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
            let now = LastRun::read("/proc/thread-self/sched")?.at;
            sender.send((processor, (now, Instant::now()))).ok()
        }));
    }
    drop(sender);
    std::iter::from_fn(|| readings.recv_timeout(CLOCK_PATIENCE).ok()).collect()
}

/// A thread's sleep in a call with a timeout.
#[derive(Clone, Copy)]
pub struct Sleep {
    /// At the latest.
    began: Instant,
    /// Of the thread's sleeps.
    number: u64,
}

/// By the thread's id. This takes long, so it is for before any is stopped.
pub fn find_sleeps(tasks: &[Task]) -> FxHashMap<u32, Sleep> {
    let look = |&task: &Task| {
        Form::of(&Call::of(task)?)?;
        let (run, processor) = (LastRun::of(task)?, task.stat()?.processor? as usize);
        (LastRun::of(task)? == run).then_some((task.tid, run, processor))
    };
    let sleepers = Vec::from_iter(tasks.iter().filter_map(look));
    let clocks = read_clocks(sleepers.iter().map(|&(.., processor)| processor).collect());
    let sleep = |(tid, run, processor): (u32, LastRun, usize)| {
        let (now, read_at) = clocks.get(&processor)?;
        let began = read_at.checked_sub(now.checked_sub(run.at)?.mul_f64(SLOWEST_CLOCK))?;
        Some((tid, Sleep { began, number: run.sleeps }))
    };
    sleepers.into_iter().filter_map(sleep).collect()
}

/// That of the call which a stopped thread will make again.
pub struct Timeout {
    form: Form,
    end: Instant,
}

impl Timeout {
    pub fn of(task: Task, context: &Context, sleep: Option<Sleep>, host: &Host) -> Option<Self> {
        // Its wrappers have no further use for the argument's register, and other code may.
        let is_in_libc = host.libc.code.contains(&context.next());
        let call = Call::left_in(context).filter(|_| context.is_blocked() && is_in_libc)?;
        let form = Form::of(&call)?;
        let length = match form {
            Form::Milliseconds(at) => Duration::from_millis((call.arguments[at] as u32).into()),
            Form::Timespec(at) => {
                let [seconds, ns]: [u64; 2] = host.memory.read(call.arguments[at]).ok()?;
                Duration::from_secs(seconds).checked_add(Duration::from_nanos(ns))?
            }
        };
        // The stop is one more. After any other, the thread may be in its next call.
        let is_same = |it: &Sleep| LastRun::of(task).is_some_and(|run| run.sleeps == it.number + 1);
        let began = sleep.filter(is_same).map_or_else(Instant::now, |sleep| sleep.began);
        Some(Self { form, end: began.checked_add(length)? })
    }

    /// `context` with what is left by now. `write` puts a word into the process.
    pub fn rest(
        &self,
        context: Context,
        write: impl Fn(u64, u64) -> Option<()>,
    ) -> Option<Context> {
        let left = self.end.saturating_duration_since(Instant::now());
        let mut arguments = context.arguments();
        match self.form {
            Form::Milliseconds(at) => arguments[at] = left.as_nanos().div_ceil(1_000_000) as u64,
            Form::Timespec(at) => {
                // No wrapper reaches the far end of its red zone.
                arguments[at] = context.registers().stack - context::RED_ZONE_BYTES;
                write(arguments[at], left.as_secs())?;
                write(arguments[at] + 8, left.subsec_nanos().into())?;
            }
        }
        Some(context.with_arguments(arguments))
    }
}
