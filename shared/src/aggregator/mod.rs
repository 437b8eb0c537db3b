//! The one aggregator: it turns a thread's events, samples and counts into summaries and detail.
//!
//! Time is accounted for in two steps. Timed calls split a thread's time exactly among the regions
//! that they name. What lies under a timed call but belongs to an untimed callee is then moved
//! there, one sample's worth at a time. So a figure that no sample has touched is measured, and the
//! sum over all regions is always the thread's time.
//!
//! A source hands over each thread's facts in the order of their times, and calls
//! [`ThreadAggregator::summarize`] whenever it wants a summary.

mod calls;
mod catalog;
mod clock;
mod constructs;
mod detail;
mod excluded;
mod frames;
mod java;
mod launches;
mod named;
mod reasons;
mod recorder;
mod runtime_cost;
mod samples;
mod shares;
mod spinning;
mod steps;
mod stream;
mod suspended;
#[cfg(test)]
mod tests;
mod user;

use rustc_hash::FxHashMap;

pub use self::calls::{Call, OpenCalls};
pub use self::catalog::{Catalog, Coverage, RegionIndex};
use self::clock::ThreadClock;
pub use self::clock::{Activity, ProbeCost};
use self::detail::Detail;
pub use self::frames::Position;
use self::frames::{Frame, Frames};
pub use self::samples::{SampleFrame, Stack};
use self::steps::Steps;
pub use self::stream::{Operation, StreamAggregator};
use self::suspended::Suspended;
use crate::events::{EventBlock, ThreadState};
use crate::ids::{ImageKey, ThreadKey};
use crate::profile::{LastSeen, Profile, Thread, TimeBasis, WaitReason};

/// How many of the innermost regions say where a thread was last seen.
const LAST_SEEN_DEPTH: usize = 8;

/// What all the threads of a run share.
#[derive(Default)]
pub struct Aggregator {
    pub catalog: Catalog,
    pub basis: TimeBasis,
    /// Detail that is ready to be stored.
    pub blocks: Vec<EventBlock>,
    suspended: Suspended,
}

impl Aggregator {
    pub fn end_image(&mut self, image: ImageKey) {
        self.suspended.forget(image);
    }
}

pub struct ThreadAggregator {
    key: ThreadKey,
    /// Who the thread is, and the figures since the last summary that `steps` does not hold.
    pub summary: Thread,
    /// It works for vtop, and so is left out of every summary.
    pub is_vtops: bool,
    /// From the program, in place of the kernel's.
    pub given_name: Option<String>,
    clock: ThreadClock,
    frames: Frames,
    steps: Steps,
    detail: Detail,
    named: named::Named,
    constructs: constructs::Constructs,
    /// In waits that were not timed, since the last summary.
    found_spinning_ns: FxHashMap<RegionIndex, u64>,
    waits: samples::Waits,
    reasons: reasons::Reasons,
    /// The latest sample, if no call has begun or ended since.
    last_sample: Option<LastSeen>,
    last_event_ns: u64,
}

impl ThreadAggregator {
    pub fn new(key: ThreadKey, pid: u32, tid: u32, started_ns: u64, paused: bool) -> Self {
        let clock = ThreadClock::new(started_ns, paused);
        Self {
            key,
            summary: Thread { pid, tid, started_ns, ..Thread::default() },
            frames: Frames::new(clock.program_time(started_ns)),
            steps: Steps::new(),
            detail: Detail::new(key, started_ns, clock.state()),
            is_vtops: false,
            given_name: None,
            clock,
            named: named::Named::default(),
            constructs: constructs::Constructs::default(),
            found_spinning_ns: FxHashMap::default(),
            waits: samples::Waits::default(),
            reasons: reasons::Reasons::default(),
            last_sample: None,
            last_event_ns: started_ns,
        }
    }

    pub fn key(&self) -> ThreadKey {
        self.key
    }

    pub fn state(&self) -> ThreadState {
        self.clock.state()
    }

    /// Also while tracing is off.
    pub fn is_blocked(&self) -> bool {
        self.clock.activity.is_mostly_idle()
    }

    /// Whether a thread that this one starts now is vtop's.
    pub fn works_for_vtop(&self) -> bool {
        self.is_vtops || self.clock.is_stalled()
    }

    pub fn set_probe_cost(&mut self, cost: ProbeCost) {
        self.clock.cost = cost;
    }

    /// Adds calls that a counter saw, timed or not.
    pub fn count(&mut self, catalog: &Catalog, region: RegionIndex, calls: u64, thinned: bool) {
        let stats = self.summary.regions.entry(catalog.id(region)).or_default();
        stats.calls = stats.calls.wrapping_add(calls);
        stats.thinned |= thinned;
    }

    /// Adds a cost of vtop's that the aggregator cannot see.
    pub fn add_overhead(&mut self, overhead_ns: u64) {
        self.summary.times.add_hidden_cost(overhead_ns);
    }

    /// The least that wrappers have cost.
    pub fn add_wrapper_cost(&mut self, cost_ns: u64) {
        self.clock.runtime.add_wrapped(cost_ns);
    }

    /// The time that a sample in vtop's library stands for.
    pub fn found_in_runtime(&mut self, weight_ns: u64) {
        self.clock.runtime.add_sampled(weight_ns);
    }

    /// What the thread does from now on.
    pub fn set_activity(&mut self, at_ns: u64, activity: Activity) {
        self.change_clock(at_ns, |clock| clock.activity = activity);
    }

    /// What the thread has done since the last change, where only sums are known.
    pub fn correct_activity(&mut self, at_ns: u64, activity: Activity) {
        let before = self.clock.state();
        self.clock.activity = activity;
        self.note_state(self.clock.accounted_ns(), before);
        self.account(at_ns);
    }

    pub fn set_paused(&mut self, at_ns: u64, paused: bool) {
        self.stop_or_start_clock(at_ns, |clock| clock.set_paused(paused));
    }

    /// While stalled, the thread waits or works for vtop.
    pub fn set_stalled(&mut self, at_ns: u64, stalled: bool) {
        self.stop_or_start_clock(at_ns, |clock| clock.set_stalled(stalled));
    }

    #[inline]
    fn set_spinning(&mut self, at_ns: u64, reason: Option<WaitReason>) {
        if reason != self.clock.spinning {
            self.change_clock(at_ns, |clock| clock.spinning = reason);
        }
    }

    /// Marks that events were dropped between the last one and `at_ns`.
    pub fn mark_loss(&mut self, at_ns: u64) {
        self.detail.block.push_state(self.last_event_ns, ThreadState::Lost);
        self.detail.block.push_state(at_ns, self.clock.state());
    }

    /// The calls have been charged up to the last event, so the clock cannot stop before that.
    fn stop_or_start_clock(&mut self, at_ns: u64, change: impl FnOnce(&mut ThreadClock)) {
        self.change_clock(at_ns.max(self.last_event_ns), change);
    }

    fn change_clock(&mut self, at_ns: u64, change: impl FnOnce(&mut ThreadClock)) {
        self.account(at_ns);
        let before = self.clock.state();
        change(&mut self.clock);
        self.note_state(at_ns, before);
    }

    fn note_state(&mut self, at_ns: u64, before: ThreadState) {
        if self.clock.state() != before {
            self.detail.block.push_state(at_ns, self.clock.state());
        }
    }

    fn account(&mut self, at_ns: u64) {
        if self.clock.spinning == Some(WaitReason::OpenMp) && self.clock.is_running() {
            let waited_ns = at_ns.saturating_sub(self.clock.accounted_ns());
            self.constructs.add_work((waited_ns as i64).wrapping_neg(), false);
        }
        let idle_ns = self.clock.account(at_ns, &mut self.summary.times);
        if idle_ns > 0 {
            self.charge_wait(idle_ns);
            self.charge_reason(idle_ns);
        }
    }

    /// Hands over the detail so far if it has grown large. To be called between batches of events.
    pub fn limit_detail(&mut self, shared: &mut Aggregator) {
        if self.detail.is_full() {
            self.close_block(shared, self.last_event_ns);
        }
    }

    /// Ends the thread and the calls that are still open. One more summary has the rest.
    pub fn end(&mut self, shared: &mut Aggregator, at_ns: u64) {
        let at_ns = at_ns.max(self.last_event_ns);
        self.account(at_ns);
        self.note_last_seen(&shared.catalog);
        self.finish_to(shared, at_ns, 0);
        self.summary.ended_ns = Some(at_ns);
    }

    /// Moves all figures up to `at_ns` into `profile`, with the time of the calls still open.
    pub fn summarize(&mut self, shared: &mut Aggregator, at_ns: u64, profile: &mut Profile) {
        let at_ns = self.summary.ended_ns.unwrap_or(at_ns.max(self.last_event_ns));
        self.account(at_ns);
        self.settle_waits(&mut shared.catalog);
        self.charge_open_constructs(&shared.catalog, self.clock.accounted_ns());
        // Time that the thread's figures have taken in cannot be left out of the call tree.
        self.charge_open_calls(self.clock.accounted_ns());
        self.clock.take_timing_cost(&mut self.summary.times);
        let timed_ns = self.timed_ns_of_thinned();
        self.steps.drain(&shared.catalog, &mut self.summary, self.clock.cost.resolution_ns());
        self.scale_up_named(&shared.catalog, timed_ns);
        self.settle_spinning(&shared.catalog);
        self.settle_constructs(&shared.catalog);
        self.settle_reasons(&shared.catalog);
        if shared.basis == TimeBasis::ScaledCalls {
            // Scaling counts a recursive region again at every depth.
            let limit_ns = self.summary.times.thread_time_ns() as i64;
            for stats in self.summary.regions.values_mut().filter(|it| it.total_estimated_ns > 0) {
                stats.total_ns = stats.total_ns.min(limit_ns);
            }
        }
        if self.summary.ended_ns.is_none() {
            self.note_last_seen(&shared.catalog);
        }
        self.close_block(shared, at_ns);
        let mut figures = self.summary.take_figures();
        figures.name = self.given_name.clone().unwrap_or(figures.name);
        if !self.is_vtops {
            profile.threads.insert(self.key, figures);
        }
    }

    fn note_last_seen(&mut self, catalog: &Catalog) {
        let by_events = || {
            let regions = self.frames.iter().rev().map(|frame| self.steps[frame.step].call.region);
            let mut stack: Vec<_> =
                regions.take(LAST_SEEN_DEPTH).map(|it| catalog.id(it)).collect();
            stack.reverse();
            LastSeen { at_ns: self.last_event_ns, stack }
        };
        let sample = self.last_sample.as_ref().filter(|it| it.at_ns >= self.last_event_ns);
        self.summary.last_seen = Some(sample.cloned().unwrap_or_else(by_events));
    }

    fn close_block(&mut self, shared: &mut Aggregator, at_ns: u64) {
        if self.detail.block.codes.is_empty() {
            return;
        }
        let region = |frame: &Frame| shared.catalog.id(self.steps[frame.step].call.region);
        let open = self.frames.iter().map(|frame| (region(frame), frame.entered_ns));
        let open = open.take(EventBlock::MAX_OPEN).collect();
        let depth = self.frames.depth() as u32;
        let block = self.detail.next_block(at_ns, self.clock.state(), depth, open);
        shared.blocks.extend((!self.is_vtops).then_some(block));
    }
}
