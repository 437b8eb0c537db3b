//! Corrects by samples what the events say about spinning: a thinned wait is idle all the same,
//! and a thinned task within a timed wait is not.

use vtop_abi::openmp::Kind;

use super::ThreadAggregator;
use super::catalog::{Catalog, RegionIndex};
use super::samples::{SampleFrame, Stack};
use crate::profile::WaitReason;

impl ThreadAggregator {
    /// The sample stands for `on_cpu_ns`.
    pub(super) fn correct_spinning(&mut self, catalog: &Catalog, stack: &Stack, on_cpu_ns: u64) {
        let regions = || stack.frames.iter().rev().filter_map(|frame| frame.region);
        let wait = (regions().take_while(|&region| catalog.is_runtime(region)))
            .find_map(|region| Some((region, catalog.spins(region)?)));
        match (self.clock.spinning, wait) {
            (None, Some((region, reason))) => self.move_to_idle(on_cpu_ns, region, reason),
            (Some(WaitReason::OpenMp), None) if regions().any(|it| !catalog.is_runtime(it)) => {
                self.move_to_busy(on_cpu_ns);
                self.constructs.add_work(on_cpu_ns as i64, true);
            }
            _ => {}
        }
    }

    /// Time from before the last summary stays as it is.
    pub(super) fn move_to_idle(&mut self, ns: u64, region: RegionIndex, reason: WaitReason) {
        let times = &mut self.summary.times;
        let ns = ns.min(times.busy_ns);
        (times.busy_ns, times.idle_ns) = (times.busy_ns - ns, times.idle_ns + ns);
        let key = (self.frames.top().step, Some(region), Some(reason));
        *self.reasons.idle_ns.entry(key).or_default() += ns;
        *self.found_spinning_ns.entry(region).or_default() += ns;
    }

    /// Takes it from the wait that is open.
    pub(super) fn move_to_busy(&mut self, ns: u64) {
        let (step, region) = (self.frames.top().step, self.waiting_region());
        let Some(idle_ns) = self.reasons.idle_ns.get_mut(&(step, region, self.clock.spinning))
        else {
            return;
        };
        let times = &mut self.summary.times;
        let ns = ns.min(*idle_ns).min(times.idle_ns);
        (times.busy_ns, times.idle_ns) = (times.busy_ns + ns, times.idle_ns - ns);
        *idle_ns -= ns;
        let waiting_ns = match self.waits.region_in(step) {
            Some(_) => &mut self.waits.unsettled_ns,
            None => &mut self.steps[step].sums.waiting_ns,
        };
        *waiting_ns = waiting_ns.saturating_sub(ns);
    }

    pub(super) fn settle_spinning(&mut self, catalog: &Catalog) {
        for (region, ns) in self.found_spinning_ns.drain() {
            self.summary.regions.entry(catalog.id(region)).or_default().waiting_ns += ns;
        }
    }
}

/// Where a stack shows the wait that is being timed, that takes the place of the anonymous one.
pub(super) fn name_wait(catalog: &Catalog, frames: &mut Vec<SampleFrame>) -> Option<()> {
    let kind = |frame: &SampleFrame| catalog.construct(frame.region?);
    let found = frames.iter().rposition(|frame| kind(frame) == Some(Kind::Wait))?;
    let timed = frames[..found].iter().rposition(|frame| frame.timed.is_some())?;
    if kind(&frames[timed])?.is_wait() {
        frames.swap(timed, found);
        frames.remove(timed);
    }
    Some(())
}
