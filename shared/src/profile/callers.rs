//! Who calls each region, summed over threads.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{CallerStats, Profile, Row, Scope};
use crate::ids::RegionId;

impl Profile {
    /// For each callee, its callers, by falling time.
    pub fn callers_by_callee(&self) -> FxHashMap<RegionId, Vec<(RegionId, CallerStats)>> {
        let mut sums = FxHashMap::<_, CallerStats>::default();
        for (&pair, stats) in self.threads_in(Scope::All).flat_map(|(_, thread)| &thread.callers) {
            sums.entry(pair).or_default().add(stats);
        }
        let mut callers = FxHashMap::<_, Vec<_>>::default();
        for ((caller, callee), stats) in sums {
            callers.entry(callee).or_default().push((caller, stats));
        }
        for list in callers.values_mut() {
            list.sort_unstable_by_key(|&(caller, it)| (Reverse((it.total_ns, it.calls)), caller));
        }
        callers
    }
}

impl Row {
    /// A thinned call counts for several of its caller's, also if all calls happened to be timed.
    pub fn has_scaled_callers(&self) -> bool {
        self.estimated || self.stats.thinned
    }

    /// Scaling can overshoot, but no caller has more of this region's calls or time than there is.
    pub fn limit(&self, caller: CallerStats) -> CallerStats {
        if !self.has_scaled_callers() {
            return caller;
        }
        CallerStats {
            calls: caller.calls.min(self.calls.unwrap_or(u64::MAX)),
            total_ns: caller.total_ns.min(self.total_ns),
        }
    }
}
