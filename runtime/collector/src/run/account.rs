//! What the kernel has counted for one thread, and how much of that the summaries hold.

use std::mem::replace;

use vtop_shared::ids::{RegionId, ThreadKey};
use vtop_shared::perf_events::{CONTEXT_SWITCHES, MIGRATIONS, PAGE_FAULTS};
use vtop_shared::profile::{Count, Counter, CounterId, Thread};

use super::tasks::{self, Task};
use crate::counting::{Event, Reading};

/// perf does not see the faults that the kernel takes on a thread's behalf, as for `execve`. Past
/// this many, it is no longer trusted to know the thread's last ones.
const UNSEEN_FAULTS: u64 = 64;
const BLOCK_BYTES: u64 = 512;

/// The sums that every run has. Linux leaves the other fields of `getrusage` at zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sum {
    Faults,
    Switches,
    Migrations,
    MinorFaults,
    MajorFaults,
    Voluntary,
    Involuntary,
    BlocksIn,
    BlocksOut,
    UserTime,
    SystemTime,
}
use Sum::*;

pub const SUMS: [(Sum, &str, &str, &str); 11] = [
    (Faults, Counter::SOFTWARE, PAGE_FAULTS, ""),
    (Switches, Counter::SOFTWARE, CONTEXT_SWITCHES, ""),
    (Migrations, Counter::SOFTWARE, MIGRATIONS, ""),
    (MinorFaults, Counter::RUSAGE, "ru_minflt", ""),
    (MajorFaults, Counter::RUSAGE, "ru_majflt", ""),
    (Voluntary, Counter::RUSAGE, "ru_nvcsw", ""),
    (Involuntary, Counter::RUSAGE, "ru_nivcsw", ""),
    (BlocksIn, Counter::RUSAGE, "ru_inblock", ""),
    (BlocksOut, Counter::RUSAGE, "ru_oublock", ""),
    (UserTime, Counter::RUSAGE, "ru_utime", Counter::NANOSECONDS),
    (SystemTime, Counter::RUSAGE, "ru_stime", Counter::NANOSECONDS),
];
const OF_PROC: [Sum; 5] = [Faults, MinorFaults, MajorFaults, BlocksIn, BlocksOut];

impl Sum {
    pub fn id(self) -> CounterId {
        CounterId::of(SUMS[self as usize].2)
    }
}

#[derive(Clone, Copy, Default)]
struct Tally {
    known: u64,
    reported: u64,
    is_estimate: bool,
}

impl Tally {
    fn take_news(&mut self) -> Count {
        let news = self.known.wrapping_sub(replace(&mut self.reported, self.known));
        Count::new(news, self.is_estimate)
    }
}

/// A perf event in one thread.
#[derive(Clone, Copy, Default)]
struct Counted {
    sampled: Tally,
    /// At the thread's end, and from how many CPUs.
    last: Reading,
    cpus: usize,
}

#[derive(Default)]
pub struct Account {
    /// That of its latest summary. It changes at `exec`.
    pub key: Option<ThreadKey>,
    pub has_ended: bool,
    /// Since `/proc` was read.
    pub has_run: bool,
    pub cpu: Option<u32>,
    /// The thread that created it and the call in which it did, until a summary has them.
    pub parent: Option<(u32, Option<RegionId>)>,
    /// The scheduler's latest sum of its time on a CPU.
    pub runtime_ns: u64,
    /// What the events have cost it since its latest summary.
    pub overhead_ns: u64,
    sums: [Tally; SUMS.len()],
    events: Vec<Counted>,
    /// How many summaries have had its events' counts so far.
    summaries: i64,
    was_paused: bool,
    /// Those from before perf began to count.
    early_faults: u64,
    /// What the samples of page faults stood for when `/proc` was read.
    sampled_faults: u64,
    /// In user mode and in the kernel.
    ticks: [u64; 2],
    system_share: f64,
}

impl Account {
    pub fn new(events: usize) -> Self {
        Self { has_run: true, events: vec![Counted::default(); events], ..Self::default() }
    }

    /// For a thread that was there before the run.
    pub fn start_from_now(&mut self, task: Task, has_perf: bool) {
        self.read_proc(task, has_perf, None);
        self.sums[UserTime as usize].known = self.runtime_ns;
        self.sums.iter_mut().for_each(|sum| sum.reported = sum.known);
        self.early_faults = self.sums[Faults as usize].known;
    }

    pub fn count(&mut self, sum: Sum) {
        self.sums[sum as usize].known += 1;
    }

    pub fn doubt(&mut self, sums: &[Sum]) {
        sums.iter().for_each(|&sum| self.sums[sum as usize].is_estimate = true);
    }

    pub fn add_sample(&mut self, event: usize, events: u64) {
        self.events[event].sampled.known += events;
    }

    pub fn lacks_last_reading(&self, event: usize) -> bool {
        self.events[event].cpus == 0
    }

    pub fn add_last_reading(&mut self, event: usize, reading: Reading, cpus: usize) {
        self.events[event].last.add_cpu(reading);
        self.events[event].cpus += cpus;
    }

    /// With perf, its records count the switches. `faults` is the event that samples those.
    pub fn read_proc(&mut self, task: Task, has_perf: bool, faults: Option<usize>) {
        if !tasks::are_visible() {
            self.doubt(&OF_PROC);
        }
        let Some(stat) = task.stat() else { return };
        self.has_run = false;
        self.runtime_ns = task.schedule().map_or(0, |sums| sums.sum_exec_runtime);
        self.sampled_faults = faults.map_or(0, |event| self.events[event].sampled.known);
        let mut set = |sum: Sum, value: u64| self.sums[sum as usize].known = value;
        set(Faults, stat.minflt + stat.majflt);
        set(MinorFaults, stat.minflt);
        set(MajorFaults, stat.majflt);
        if let Some(io) = task.io() {
            set(BlocksIn, io.read_bytes / BLOCK_BYTES);
            set(BlocksOut, io.write_bytes / BLOCK_BYTES);
        } else {
            self.doubt(&[BlocksIn, BlocksOut]);
        }
        if !has_perf && let Some(status) = task.status() {
            let [voluntary, involuntary] =
                [status.voluntary_ctxt_switches, status.nonvoluntary_ctxt_switches]
                    .map(Option::unwrap_or_default);
            self.sums[Voluntary as usize].known = voluntary;
            self.sums[Involuntary as usize].known = involuntary;
            self.sums[Switches as usize].known = voluntary + involuntary;
        }
        self.cpu = self.cpu.filter(|_| has_perf).or(stat.processor.map(i32::unsigned_abs));
        let [user, system] = replace(&mut self.ticks, [stat.utime, stat.stime]);
        let (user, system) = (stat.utime.saturating_sub(user), stat.stime.saturating_sub(system));
        if user + system > 0 {
            self.system_share = system as f64 / (user + system) as f64;
        }
    }

    /// Adds the news to `thread`, which has the times of the same stretch.
    pub fn report(&mut self, events: &[Event], thread: &mut Thread, is_paused: bool) {
        // The scheduler also charges a thread for its switches, but its sum may be older.
        let known_ns = self.sums[UserTime as usize].known + self.sums[SystemTime as usize].known;
        let cpu_ns = thread.times.busy_ns.max(self.runtime_ns.saturating_sub(known_ns));
        // The kernel splits the time by the tick, so even its own figures are estimates.
        let system_ns = (cpu_ns as f64 * self.system_share) as u64;
        self.sums[SystemTime as usize].known += system_ns;
        self.sums[UserTime as usize].known += cpu_ns.saturating_sub(system_ns);
        self.doubt(&[UserTime, SystemTime]);
        thread.times.add_hidden_cost(std::mem::take(&mut self.overhead_ns) * u64::from(!is_paused));
        self.summaries += i64::from(!is_paused);
        self.was_paused |= is_paused;
        thread.schedule.cpu = self.cpu;
        if let Some((parent_tid, created_in)) = self.parent.take() {
            (thread.schedule.parent_tid, thread.schedule.created_in) =
                (Some(parent_tid), created_in);
        }
        self.report_news(events, (!is_paused).then_some(thread), 1);
    }

    /// Corrects the counts of a thread that has ended. `thread` is its last summary.
    pub fn close(mut self, events: &[Event], thread: &mut Thread, has_perf: bool) {
        // `/proc` forgets a thread as it ends.
        self.doubt(&OF_PROC);
        if !has_perf {
            self.doubt(&[Switches, Voluntary, Involuntary]);
        }
        for (event, counted) in events.iter().zip(&mut self.events) {
            let last = (counted.cpus == event.cpus()).then_some(counted.last);
            if event.id == Faults.id() {
                let faults = &mut self.sums[Faults as usize];
                let by_proc = faults.known + (counted.sampled.known - self.sampled_faults);
                let by_perf = last.map(|last| last.events + self.early_faults);
                let by_perf = by_perf.filter(|by_perf| by_perf + UNSEEN_FAULTS >= faults.known);
                let late = by_perf.unwrap_or(by_proc).saturating_sub(faults.known);
                faults.known += late;
                faults.is_estimate = by_perf.is_none() || !event.with_kernel;
                self.sums[MinorFaults as usize].known += late;
            } else if let Some(last) = last {
                let scale = last.scale().filter(|_| event.is_hardware);
                counted.sampled.known =
                    scale.map_or(last.events, |scale| (last.events as f64 * scale) as u64);
                counted.sampled.is_estimate = scale.is_some() || self.was_paused;
            } else {
                counted.sampled.is_estimate = true;
            }
        }
        self.report_news(events, Some(thread), -self.summaries);
    }

    /// Drops them if there is no `thread`.
    fn report_news(&mut self, events: &[Event], mut thread: Option<&mut Thread>, provisional: i64) {
        let sums = SUMS.iter().zip(&mut self.sums).map(|(it, sum)| (it.0.id(), sum.take_news()));
        let events = (events.iter().zip(&mut self.events))
            .filter(|(event, _)| event.id != Faults.id())
            .map(|(event, it)| (event.id, Count { provisional, ..it.sampled.take_news() }));
        for (id, count) in sums.chain(events) {
            if let Some(thread) = &mut thread {
                thread.counters.add_total(id, count);
            }
        }
    }
}
