//! Regions that the program begins and ends by name, and that no stack shows.
//!
//! Such a region is a frame at the position of the call that it lies in. It may outlive that call,
//! and end while later calls are open: the frames in the way are then lifted off and put back.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::calls::Call;
use super::catalog::{Catalog, RegionIndex};
use super::frames::{Frame, MAX_DEPTH};
use super::samples::{SampleFrame, add_total, move_path, move_self};
use super::steps::StepIndex;
use super::suspended::SuspendedCall;
use super::{Aggregator, ThreadAggregator};

#[derive(Default)]
pub(super) struct Named {
    pub open: u32,
    /// The time of the untimed instances that the timed ones stand for, by outer step and own step.
    untimed_ns: FxHashMap<(StepIndex, StepIndex), u64>,
    /// The step and the weight of each task's latest part.
    latest_parts: FxHashMap<RegionIndex, (StepIndex, u16)>,
}

impl ThreadAggregator {
    /// `call.caller` is given only if that is a named region that is not being timed. The site must
    /// be no function's.
    pub fn begin_named(&mut self, shared: &mut Aggregator, at_ns: u64, call: Call, level: u8) {
        if !self.clock.is_running() {
            return;
        }
        let at_ns = self.note_event(at_ns);
        self.steps[self.frames.top().step].sums.hides_calls |= level > 0;
        self.begin_construct(&shared.catalog, at_ns, call);
        self.push_named(shared, at_ns, call, Frame::weight_at(level), 0);
        self.clock.pay_for_entry();
    }

    /// Ends the innermost open instance of `region`.
    pub fn end_named(&mut self, shared: &mut Aggregator, at_ns: u64, region: RegionIndex) {
        self.end_with(shared, at_ns, region, Self::finish_top);
    }

    /// The same for a stretch of a task, which has time but is no call.
    pub fn end_part(&mut self, shared: &mut Aggregator, at_ns: u64, task: RegionIndex) {
        self.end_with(shared, at_ns, task, |this, _, at_ns| {
            let Some((frame, _, duration_ns)) = this.pop(at_ns) else { return };
            let (shown_ns, parts) = frame.stands_for(duration_ns);
            let scaled = &mut this.steps[frame.step].sums.scaled;
            scaled.total_ns = scaled.total_ns.wrapping_add(shown_ns * parts);
            this.named.latest_parts.insert(task, (frame.step, frame.weight));
            this.count_named(&Frame { weight: 0, ..frame }, shown_ns * (parts - 1));
        });
    }

    /// A task has ended, and all of its parts were timed.
    pub fn add_task_duration(&mut self, task: RegionIndex, duration_ns: u64) {
        if let Some(&(step, weight @ 1..)) = self.named.latest_parts.get(&task) {
            let step = self.steps.touch(step);
            step.sums.timed_calls += 1;
            step.sums.scaled.calls += u64::from(weight);
            let lane = step.lane as usize;
            self.steps.lanes[lane].durations.record(duration_ns, weight.into());
        }
    }

    fn end_with(
        &mut self,
        shared: &mut Aggregator,
        at_ns: u64,
        region: RegionIndex,
        finish: impl FnOnce(&mut Self, &mut Aggregator, u64),
    ) {
        let is_it = |frame: &Frame| frame.is_named && self.steps[frame.step].call.region == region;
        let open = self.frames.iter().take(if self.named.open > 0 { MAX_DEPTH } else { 0 });
        let Some(index) = open.into_iter().rposition(is_it) else { return };
        let at_ns = self.note_event(at_ns);
        let lifted = self.lift(at_ns, index + 1);
        finish(self, shared, at_ns);
        self.put_back(shared, at_ns, lifted);
        self.clock.pay_for_exit();
    }

    /// Takes the named regions above the outermost `depth` frames away for as long as `change` runs.
    #[inline]
    pub(super) fn without_named(
        &mut self,
        shared: &mut Aggregator,
        at_ns: u64,
        depth: usize,
        change: impl FnOnce(&mut Self, &mut Aggregator),
    ) {
        let above = self.frames.get(depth..).filter(|_| self.named.open > 0).unwrap_or_default();
        let Some(first) = above.iter().position(|frame| frame.is_named) else {
            return change(self, shared);
        };
        let lifted = self.lift(at_ns, depth + first);
        let (named, calls) = lifted.into_iter().partition(|&(is_named, _)| is_named);
        self.put_back(shared, at_ns, calls);
        change(self, shared);
        self.put_back(shared, at_ns, named);
    }

    /// Returns the frames above `depth`, innermost first, each with whether it is named.
    pub(super) fn lift(&mut self, at_ns: u64, depth: usize) -> Vec<(bool, SuspendedCall)> {
        let lifted = std::iter::from_fn(|| {
            let (frame, _, elapsed_ns) =
                (self.frames.depth() > depth).then(|| self.pop(at_ns))??;
            Some((frame.is_named, self.suspended(&frame, elapsed_ns)))
        });
        lifted.collect()
    }

    pub(super) fn put_back(
        &mut self,
        shared: &mut Aggregator,
        at_ns: u64,
        lifted: Vec<(bool, SuspendedCall)>,
    ) {
        for (is_named, it) in lifted.into_iter().rev() {
            if is_named {
                let caller =
                    it.call.caller.filter(|&caller| self.is_untimed(&shared.catalog, caller));
                self.push_named(
                    shared,
                    at_ns,
                    Call { caller, ..it.call },
                    it.weight,
                    it.elapsed_ns,
                );
            } else {
                self.reopen(shared, at_ns, &it);
            }
        }
    }

    fn is_untimed(&self, catalog: &Catalog, region: RegionIndex) -> bool {
        let is_it = |frame: &Frame| self.steps[frame.step].call.region == region;
        catalog.is_named(region) && !self.frames.iter().rev().any(is_it)
    }

    pub(super) fn push_named(
        &mut self,
        shared: &mut Aggregator,
        at_ns: u64,
        call: Call,
        weight: u16,
        elapsed_ns: i64,
    ) {
        if self.frames.depth() < MAX_DEPTH {
            let Frame { step: outer, position, .. } = *self.frames.top();
            let on_path = self.steps[outer].path.and_then(|it| shared.catalog.path_region(it));
            let call = Call { caller: call.caller.or(on_path), ..call };
            let step = self.steps.find(&mut shared.catalog, outer, call);
            self.push(at_ns, position, step, weight, elapsed_ns);
        }
    }

    /// An instance counts where it ends, since the call that began it may have been a brief one.
    #[cold]
    pub(super) fn count_named(&mut self, frame: &Frame, untimed_ns: u64) {
        let sums = &mut self.steps[frame.step].sums;
        sums.timed_calls += u64::from(frame.weight > 0);
        sums.scaled.calls += u64::from(frame.weight);
        if untimed_ns > 0 && frame.outermost {
            let key = (self.frames.top().step, frame.step);
            *self.named.untimed_ns.entry(key).or_default() += untimed_ns;
        }
    }

    /// The time of the timed instances of each thinned step, which draining the steps forgets.
    pub(super) fn timed_ns_of_thinned(&self) -> FxHashMap<StepIndex, i64> {
        let steps = self.named.untimed_ns.keys().map(|&(_, step)| step);
        steps.map(|step| (step, self.steps[step].sums.outermost_ns)).collect()
    }

    /// Gives thinned regions the time of their untimed instances, as far as that fits into whatever
    /// lies around them. Samples have taken what those spent in calls out of its self time, so it
    /// gives no more of that than it has left.
    pub(super) fn scale_up_named(
        &mut self,
        catalog: &Catalog,
        mut timed_ns: FxHashMap<StepIndex, i64>,
    ) {
        let mut by_source = FxHashMap::<_, Vec<_>>::default();
        let mut totals = FxHashMap::<_, u64>::default();
        for ((outer, step), ns) in std::mem::take(&mut self.named.untimed_ns) {
            let Call { region, caller, .. } = self.steps[step].call;
            // The instance around it is scaled up already.
            if caller == Some(region) {
                continue;
            }
            let timed = (outer != StepIndex::ROOT).then_some(self.steps[outer].call.region);
            by_source.entry(caller.or(timed)).or_default().push((outer, step, ns));
            let total_ns = totals.entry(region).or_default();
            *total_ns = total_ns.saturating_add(ns);
        }
        // Outer regions take longer, and must get their time before they give any.
        let mut sources: Vec<_> = by_source.into_iter().collect();
        sources.sort_by_key(|(from, _)| from.and_then(|it| totals.get(&it)).copied().map(Reverse));
        let thread_ns = self.summary.times.thread_time_ns() as i64;
        for (from, takers) in sources {
            let wanted_ns = takers.iter().fold(0, |sum: u64, &(.., ns)| sum.saturating_add(ns));
            let (total_ns, self_ns) = from.map_or((thread_ns, thread_ns), |from| {
                let stats = self.summary.regions.get(&catalog.id(from));
                stats.map_or((0, 0), |it| (it.total_ns, it.self_ns))
            });
            let taken = takers.iter().filter_map(|(_, step, _)| timed_ns.remove(step));
            let room_ns = taken.fold(total_ns, i64::saturating_sub);
            for (outer, step, ns) in takers {
                let [added_ns, moved_ns] =
                    [room_ns, room_ns.min(self_ns)].map(|left_ns| share(ns, wanted_ns, left_ns));
                let Call { region, caller, .. } = self.steps[step].call;
                add_total(catalog, &mut self.summary, region, added_ns as i64);
                move_self(catalog, &mut self.summary, from, region, moved_ns);
                if let Some((from, to)) = self.steps[outer].path.zip(self.steps[step].path) {
                    move_path(catalog, &mut self.summary, from, to, moved_ns);
                }
                let edge = caller.map(|caller| (catalog.id(caller), catalog.id(region)));
                if let Some(calls) = edge.and_then(|edge| self.summary.callers.get_mut(&edge)) {
                    calls.total_ns = calls.total_ns.saturating_sub(ns - added_ns);
                }
            }
        }
    }

    /// Adds the open named regions to a sample, each after the timed call that it lies in.
    pub(super) fn with_named(&self, frames: Vec<SampleFrame>) -> Vec<SampleFrame> {
        if self.named.open == 0 {
            return frames;
        }
        let mut open =
            self.frames.iter().map(|it| (it.is_named, self.steps[it.step].call)).peekable();
        let mut all = Vec::with_capacity(frames.len() + self.named.open as usize);
        let mut sampled = frames.into_iter();
        loop {
            while let Some((_, call)) = open.next_if(|&(is_named, _)| is_named) {
                all.push(SampleFrame::timed(call));
            }
            let Some(frame) = sampled.next() else { break };
            all.push(frame);
            open.next_if(|&(_, call)| Some(call) == frame.timed);
        }
        all.extend(
            open.filter(|&(is_named, _)| is_named).map(|(_, call)| SampleFrame::timed(call)),
        );
        all
    }
}

/// What a claim to `ns` gets of `left_ns`, when all claims come to `wanted_ns`.
fn share(ns: u64, wanted_ns: u64, left_ns: i64) -> u64 {
    let given_ns = wanted_ns.min(left_ns.max(0).unsigned_abs());
    (u128::from(ns) * u128::from(given_ns) / u128::from(wanted_ns.max(1))) as u64
}
