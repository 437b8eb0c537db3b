//! The figures of one thread.
//!
//! Times are signed because an estimate moves time from a measured caller to an untimed callee, and
//! over a short stretch it may move more than there was. The error cancels in the sum, so nothing is
//! clamped before it is shown. Sums wrap rather than panic, since a stored trace may hold anything.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::gpu::Stream;
use super::usage::{Sum, Usage};
use super::{Durations, Schedule, ThreadCounters};
use crate::ids::{PathId, RegionId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    pub started_ns: u64,
    pub ended_ns: Option<u64>,
    /// How many threads this one sums up, under [`crate::ids::ThreadKey::folded`].
    pub folded: u64,
    pub last_seen: Option<LastSeen>,
    pub times: ThreadTimes,
    pub regions: FxHashMap<RegionId, RegionStats>,
    pub paths: FxHashMap<PathId, PathStats>,
    /// By caller, then callee.
    pub callers: FxHashMap<(RegionId, RegionId), CallerStats>,
    pub counters: ThreadCounters,
    pub schedule: Schedule,
    pub usage: Usage,
    /// The sampled time of each loop, by the function or loop around it, then itself.
    pub loops: FxHashMap<(RegionId, RegionId), u64>,
    /// If this is no thread but a stream of a GPU.
    pub stream: Option<Stream>,
    pub gpu_launches: u64,
    /// How many tasks it has made, by their parent and then their own region.
    pub births: FxHashMap<(RegionId, RegionId), u64>,
    /// It is a launcher's, or one that MPI keeps in a rank, and so not the program's.
    pub serves_mpi: bool,
}

/// The latest event or sample of a thread.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastSeen {
    pub at_ns: u64,
    /// The innermost few regions, outermost first.
    pub stack: Vec<RegionId>,
}

/// A thread's lifetime while tracing was on is `busy_ns + runnable_ns + idle_ns`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadTimes {
    pub busy_ns: u64,
    /// Waiting for a CPU.
    pub runnable_ns: u64,
    pub idle_ns: u64,
    /// The part of `busy_ns` that went to timing calls. No region's time includes it.
    pub timing_ns: u64,
    /// An estimate of all that vtop cost the thread: timing, counting, samples and waits for the collector.
    pub overhead_ns: u64,
    /// The part of that which regions' times include: all but `timing_ns` and the waits.
    pub hidden_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RegionStats {
    pub calls: u64,
    pub timed_calls: u64,
    /// The thread has let calls of this region pass untimed.
    pub thinned: bool,
    pub self_ns: i64,
    pub total_ns: i64,
    /// How much estimates have added to or taken from `self_ns`. Zero means that it is measured.
    pub self_estimated_ns: u64,
    /// The same for `total_ns`.
    pub total_estimated_ns: u64,
    /// The part of `self_ns` in which the thread was blocked.
    pub waiting_ns: u64,
    pub durations: Durations,
    /// Of a parallel region: the thread's time in it, without its waits for the other threads.
    pub work_ns: i64,
    pub work_is_estimate: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathStats {
    /// Calls that were timed along with all their callers: all of them, unless a region on the path is thinned.
    pub timed_calls: u64,
    /// A path's total is this plus the totals of its children.
    pub self_ns: i64,
    pub estimated_ns: u64,
}

/// Exact unless the callee is thinned, when each timed call is scaled up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallerStats {
    pub calls: u64,
    /// Of the calls that have returned.
    pub total_ns: u64,
}

macro_rules! add_fields {
    ($to:ident, $from:ident: $($field:ident),+) => {
        $($to.$field = $to.$field.wrapping_add($from.$field);)+
    };
}

impl Thread {
    pub fn merge(&mut self, later: &Self) {
        (self.pid, self.tid, self.serves_mpi) = (later.pid, later.tid, later.serves_mpi);
        self.name.clone_from(&later.name);
        (self.started_ns, self.ended_ns) = (later.started_ns, later.ended_ns);
        if later.last_seen.is_some() {
            self.last_seen.clone_from(&later.last_seen);
        }
        self.schedule.update(&later.schedule);
        self.add_figures(later);
    }

    pub fn calls(&self) -> u64 {
        self.regions.values().map(|stats| stats.calls).fold(0, u64::saturating_add)
    }

    pub(super) fn fold(&mut self, ended: &Self) {
        self.name = if ended.is_stream() { "ended streams" } else { "ended threads" }.into();
        self.ended_ns = self.ended_ns.max(ended.ended_ns);
        self.serves_mpi = ended.serves_mpi;
        self.folded += 1;
        self.add_figures(ended);
        self.usage.trim();
    }

    /// Returns a copy that has the figures, which start again from zero here.
    pub fn take_figures(&mut self) -> Self {
        let identity = self.identity();
        std::mem::replace(self, identity)
    }

    /// A copy without figures.
    pub fn identity(&self) -> Self {
        let Self { pid, tid, started_ns, ended_ns, serves_mpi, .. } = *self;
        let stream = self.stream.as_ref().map(|&Stream { device, id, .. }| Stream {
            device,
            id,
            ..Stream::default()
        });
        Self {
            pid,
            tid,
            name: self.name.clone(),
            started_ns,
            ended_ns,
            stream,
            serves_mpi,
            ..Self::default()
        }
    }

    pub fn reset(&mut self) {
        self.times = ThreadTimes::default();
        self.regions.clear();
        self.paths.clear();
        self.callers.clear();
        self.loops.clear();
        self.births.clear();
        self.counters = ThreadCounters::default();
        self.schedule.waits.clear();
        self.usage = Usage::default();
        self.stream.iter_mut().for_each(|stream| stream.work.clear());
        self.gpu_launches = 0;
    }

    fn add_figures(&mut self, other: &Self) {
        fn add_all<K: Copy + Eq + Hash, V: Default>(
            to: &mut FxHashMap<K, V>,
            from: &FxHashMap<K, V>,
            add: impl Fn(&mut V, &V),
        ) {
            for (&key, value) in from {
                add(to.entry(key).or_default(), value);
            }
        }
        add_fields!(self, other: folded, gpu_launches);
        self.times.add(&other.times);
        add_all(&mut self.regions, &other.regions, RegionStats::add);
        add_all(&mut self.paths, &other.paths, PathStats::add);
        add_all(&mut self.callers, &other.callers, CallerStats::add);
        add_all(&mut self.births, &other.births, |sum, more| *sum = sum.wrapping_add(*more));
        add_all(&mut self.loops, &other.loops, |sum, ns| *sum = sum.wrapping_add(*ns));
        self.counters.add(&other.counters);
        self.schedule.add_waits(&other.schedule);
        self.usage.add(&other.usage);
        if let Some(stream) = &other.stream {
            self.stream.get_or_insert_default().add(stream);
        }
    }
}

impl ThreadTimes {
    pub fn add(&mut self, other: &Self) {
        add_fields!(self, other: busy_ns, runnable_ns, idle_ns, timing_ns, overhead_ns, hidden_ns);
    }

    pub fn add_hidden_cost(&mut self, hidden_ns: u64) {
        self.add(&Self { hidden_ns, overhead_ns: hidden_ns, ..Self::default() });
    }

    pub fn lifetime_ns(&self) -> u64 {
        self.busy_ns.saturating_add(self.runnable_ns).saturating_add(self.idle_ns)
    }

    /// The time that regions can account for, which shares are taken of.
    pub fn thread_time_ns(&self) -> u64 {
        self.lifetime_ns().saturating_sub(self.timing_ns)
    }

    /// `None` before any time has passed.
    pub fn idle_rate(&self) -> Option<f64> {
        let lifetime_ns = self.lifetime_ns();
        (lifetime_ns > 0).then(|| self.idle_ns as f64 / lifetime_ns as f64)
    }
}

impl RegionStats {
    pub fn add(&mut self, other: &Self) {
        add_fields!(self, other: calls, timed_calls, self_ns, total_ns);
        add_fields!(self, other: self_estimated_ns, total_estimated_ns, waiting_ns, work_ns);
        self.work_is_estimate |= other.work_is_estimate;
        self.thinned |= other.thinned;
        self.durations.merge(&other.durations);
    }
}

impl PathStats {
    pub fn add(&mut self, other: &Self) {
        add_fields!(self, other: timed_calls, self_ns, estimated_ns);
    }
}

impl CallerStats {
    pub fn add(&mut self, other: &Self) {
        add_fields!(self, other: calls, total_ns);
    }
}
