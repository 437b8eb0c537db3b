//! A profile summed over threads, as every table shows it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound::{self, Included, Unbounded};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Profile, Region, RegionStats, Thread, ThreadTimes, Timing};
use crate::ids::{ImageKey, RegionId, ThreadKey};

/// Which threads a view sums up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// All of the program's, which leaves out those that serve MPI unless there are no others.
    #[default]
    All,
    Process(ImageKey),
    Thread(ThreadKey),
}

impl Scope {
    fn keys(self) -> (Bound<ThreadKey>, Bound<ThreadKey>) {
        match self {
            Self::All => (Unbounded, Unbounded),
            Self::Process(image) => {
                [0, u32::MAX].map(|serial| Included(ThreadKey { image, serial })).into()
            }
            Self::Thread(key) => (Included(key), Included(key)),
        }
    }
}

/// One region's figures in a scope.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub id: RegionId,
    /// `None` for a region that is seen only by sampling.
    pub calls: Option<u64>,
    pub self_ns: u64,
    pub total_ns: u64,
    /// Not every call was timed: the percentiles are of some calls, and the maximum means "at least".
    pub estimated: bool,
    pub self_is_estimate: bool,
    pub total_is_estimate: bool,
    pub stats: RegionStats,
}

impl Row {
    pub fn new(id: RegionId, region: Option<&Region>, stats: RegionStats) -> Self {
        let counted = region.map_or(stats.calls > 0, |region| region.counted);
        let estimated = !counted || (stats.thinned && stats.calls > stats.timed_calls);
        let total_is_estimate = estimated || stats.total_estimated_ns > 0;
        let mut self_ns = stats.self_ns.max(0).unsigned_abs();
        let mut total_ns = stats.total_ns.max(0).unsigned_abs();
        // Where the two disagree, the measured one is right.
        if total_is_estimate {
            total_ns = total_ns.max(self_ns);
        } else {
            self_ns = self_ns.min(total_ns);
        }
        Self {
            id,
            calls: counted.then_some(stats.calls),
            self_ns,
            total_ns,
            estimated,
            self_is_estimate: estimated || stats.self_estimated_ns > 0,
            total_is_estimate,
            stats,
        }
    }

    pub fn blank() -> Self {
        Self::new(RegionId(0), None, RegionStats::default())
    }

    /// The total also has the time of calls that have not returned, or that were under way before
    /// the counting began. Where that shows and every call was timed, the durations tell better.
    pub fn mean_ns(&self) -> Option<u64> {
        let (mean_ns, durations) = (self.total_ns.checked_div(self.calls?)?, &self.stats.durations);
        let has_more = self.total_is_estimate || durations.max_ns().is_some_and(|it| mean_ns > it);
        let of_returned = (has_more && !self.estimated).then(|| durations.mean_ns()).flatten();
        Some(of_returned.map_or(mean_ns, |it| it.min(mean_ns)))
    }
}

/// The headline figures of a scope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Overview {
    pub calls: u64,
    pub threads: u64,
    pub times: ThreadTimes,
    longest_lifetime_ns: u64,
}

impl Overview {
    /// How much longer the program took than it would have alone: 0.02 is 2%. An estimate.
    ///
    /// Threads that work side by side share the cost. One that only waits for them shares none.
    pub fn overhead(&self) -> Option<f64> {
        let ThreadTimes { busy_ns, runnable_ns, timing_ns, hidden_ns, overhead_ns, .. } =
            self.times;
        let traced_ns = busy_ns.saturating_add(runnable_ns).max(self.longest_lifetime_ns);
        let with_hidden_ns = traced_ns.saturating_sub(timing_ns);
        // The hidden cost is modelled, and may exceed the whole of a very short time.
        let alone_ns = with_hidden_ns.saturating_sub(hidden_ns).max(with_hidden_ns / 4);
        (alone_ns > 0).then(|| overhead_ns as f64 / alone_ns as f64)
    }
}

impl Profile {
    pub fn threads_in(&self, scope: Scope) -> impl Iterator<Item = (ThreadKey, &Thread)> {
        let is_picky = scope == Scope::All && self.threads.values().any(|it| !it.serves_mpi);
        let threads = self.threads.range(scope.keys()).map(|(&key, thread)| (key, thread));
        threads.filter(move |(_, thread)| !(is_picky && thread.serves_mpi))
    }

    /// Without the streams of GPUs.
    pub fn host_threads_in(&self, scope: Scope) -> impl Iterator<Item = (ThreadKey, &Thread)> {
        self.threads_in(scope).filter(|(_, thread)| !thread.is_stream())
    }

    /// Every region that has calls or time in `scope`, by falling self time.
    pub fn rows(&self, scope: Scope) -> Vec<Row> {
        let threads = || self.threads_in(scope).map(|(_, thread)| &thread.regions);
        let expected = threads().map(FxHashMap::len).sum::<usize>().min(self.regions.len());
        let mut places = FxHashMap::with_capacity_and_hasher(expected, Default::default());
        let mut rows = Vec::with_capacity(expected);
        for (&id, stats) in threads().flatten() {
            let at = *places.entry(id).or_insert(rows.len());
            match rows.get_mut(at) {
                Some(Row { stats: sum, .. }) => sum.add(stats),
                None => rows.push(Row { id, stats: stats.clone(), ..Row::blank() }),
            }
        }
        rows.retain_mut(|row| {
            *row = Row::new(row.id, self.regions.get(&row.id), std::mem::take(&mut row.stats));
            row.stats.calls > 0 || row.total_ns > 0
        });
        // Rows are large, and this moves each only once.
        rows.sort_by_cached_key(|row| Reverse((row.self_ns, row.calls, row.id)));
        rows
    }

    /// The rows of all threads. After a loss, a callee's time may have gone to its caller, so no time
    /// counts as measured.
    pub fn marked_rows(&self) -> Vec<Row> {
        let mut rows = self.rows(Scope::All);
        for row in rows.iter_mut().filter(|_| self.lost_events > 0) {
            (row.estimated, row.self_is_estimate, row.total_is_estimate) = (true, true, true);
        }
        rows
    }

    /// False for a muted region, whose time is its callers'.
    pub fn has_times(&self, row: &Row) -> bool {
        let timing = self.run.as_ref().and_then(|run| run.timing.get(&row.id));
        row.total_ns > 0 || timing != Some(&Timing::Muted)
    }

    /// How many tasks there were, by their region and then their parent.
    pub fn births(&self) -> BTreeMap<(RegionId, RegionId), u64> {
        let mut sums = BTreeMap::<_, u64>::new();
        for (&(parent, task), &count) in self.threads.values().flat_map(|thread| &thread.births) {
            let sum = sums.entry((task, parent)).or_default();
            *sum = sum.wrapping_add(count);
        }
        sums
    }

    pub fn overview(&self, scope: Scope) -> Overview {
        let mut overview = Overview::default();
        // The thread that calls `exec` goes on in the next image.
        let mut seen = FxHashSet::default();
        for (key, thread) in self.host_threads_in(scope) {
            let process = (key.image.host, thread.pid);
            let is_new = thread.tid != thread.pid || seen.insert(process) || thread.pid == 0;
            overview.calls = overview.calls.saturating_add(thread.calls());
            overview.threads = overview.threads.saturating_add(thread.folded.max(is_new.into()));
            overview.times.add(&thread.times);
            let lifetime_ns = thread.times.lifetime_ns() / thread.folded.max(1);
            overview.longest_lifetime_ns = overview.longest_lifetime_ns.max(lifetime_ns);
        }
        overview
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::HostId;

    #[test]
    fn a_scope_has_just_its_threads() {
        let image = |host, serial| ImageKey { host: HostId(host), serial };
        let images = [image(0, 1), image(0, 2), image(1, 2)];
        let keys = images.map(|image| [0, 1, u32::MAX].map(|serial| ThreadKey { image, serial }));
        let threads = keys.as_flattened().iter().map(|&key| (key, Thread::default())).collect();
        let profile = Profile { threads, ..Profile::default() };
        let within = |scope| Vec::from_iter(profile.threads_in(scope).map(|(key, _)| key));
        assert_eq!(within(Scope::All), keys.as_flattened());
        assert_eq!(within(Scope::Process(images[1])), keys[1]);
        assert_eq!(within(Scope::Thread(keys[1][1])), [keys[1][1]]);
    }
}
