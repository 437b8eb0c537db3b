//! Estimates: moves time from a timed call to the untimed calls that a stack shows under it.

use super::calls::Call;
use super::catalog::{Catalog, Coverage, MAX_PATH_DEPTH, PathIndex, RegionIndex};
use super::frames::Position;
use super::steps::{self, StepIndex};
use super::{Aggregator, LAST_SEEN_DEPTH, ThreadAggregator};
use crate::profile::{LastSeen, Thread};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleFrame {
    /// `None` for code that belongs to no known function.
    pub region: Option<RegionIndex>,
    /// The call that is being timed in this frame. After an untimed tail call it is not `region`'s.
    pub timed: Option<Call>,
}

impl SampleFrame {
    pub(super) fn timed(call: Call) -> Self {
        Self { region: Some(call.region), timed: Some(call) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stack {
    /// Outermost first.
    pub frames: Vec<SampleFrame>,
    /// If the outermost frames are missing, the position from which they are.
    pub cut_at: Option<Position>,
}

/// Where the thread was last found blocked. Waits too short to be looked at go there as well, for as
/// long as they happen in the same timed call.
#[derive(Default)]
pub(super) struct Waits {
    place: Option<(StepIndex, Vec<SampleFrame>)>,
    pub unsettled_ns: u64,
}

impl Waits {
    pub fn region_in(&self, step: StepIndex) -> Option<RegionIndex> {
        let (_, frames) = self.place.as_ref().filter(|(place, _)| *place == step)?;
        frames.iter().rev().find_map(|frame| frame.region)
    }
}

impl ThreadAggregator {
    /// A sample of the running thread, or `None` for one that hit vtop's own code. It stands for the
    /// time on a CPU since the last, up to `max_busy_ns`, and for the time spent waiting for one.
    /// Returns that time.
    pub fn sample(
        &mut self,
        shared: &mut Aggregator,
        at_ns: u64,
        stack: Option<&Stack>,
        max_busy_ns: u64,
    ) -> u64 {
        self.account(at_ns);
        let on_cpu_ns = std::mem::take(&mut self.clock.unsampled_busy_ns).min(max_busy_ns);
        let weight_ns = on_cpu_ns + std::mem::take(&mut self.clock.unsampled_runnable_ns);
        if let Some(stack) = stack.filter(|_| self.clock.is_running()) {
            self.correct_spinning(&shared.catalog, stack, on_cpu_ns);
            let frames = self.complete(&shared.catalog, at_ns, stack);
            let weight_ns = self.limit_to_caller(&shared.catalog, at_ns, &frames, weight_ns);
            attribute(&mut shared.catalog, &mut self.summary, &frames, weight_ns, false);
        }
        weight_ns
    }

    /// A timed call that is found in code without counters cannot have spent more there than it took.
    /// Without this, one chance sample would give microseconds of libc a whole millisecond.
    fn limit_to_caller(
        &mut self,
        catalog: &Catalog,
        at_ns: u64,
        frames: &[SampleFrame],
        weight_ns: u64,
    ) -> u64 {
        let is_uncounted = |frame: &&SampleFrame| {
            frame.region.is_some_and(|region| catalog.coverage(region) != Coverage::Counted)
        };
        let below = frames.iter().rev().take_while(is_uncounted).count();
        let (top, now) = (self.frames.top(), self.clock.program_time(at_ns));
        let step = &mut self.steps[top.step];
        let caller = frames.iter().nth_back(below).and_then(|frame| frame.timed);
        if below == 0 || top.step == StepIndex::ROOT || caller != Some(step.call) {
            return weight_ns;
        }
        let open_ns = now.wrapping_sub(top.charged_until);
        let own_ns = step.spare_self_ns.wrapping_add(step.sums.self_ns()).wrapping_add(open_ns);
        let weight_ns = weight_ns.min(own_ns.max(0).unsigned_abs());
        step.spare_self_ns = step.spare_self_ns.wrapping_sub_unsigned(weight_ns);
        weight_ns
    }

    /// The stack of the thread while it is blocked.
    pub fn found_blocked(&mut self, shared: &mut Aggregator, at_ns: u64, stack: &Stack) {
        self.settle_waits(&mut shared.catalog);
        let frames = self.complete(&shared.catalog, at_ns, stack);
        let names_a_region = frames.iter().any(|frame| frame.region.is_some());
        self.waits.place = names_a_region.then_some((self.frames.top().step, frames));
    }

    pub(super) fn charge_wait(&mut self, idle_ns: u64) {
        match self.waits.place {
            Some((step, _)) if step == self.frames.top().step => self.waits.unsettled_ns += idle_ns,
            _ => self.steps[self.frames.top().step].sums.waiting_ns += idle_ns,
        }
    }

    pub(super) fn settle_waits(&mut self, catalog: &mut Catalog) {
        if let (Some((_, frames)), 1..) = (&self.waits.place, self.waits.unsettled_ns) {
            let idle_ns = std::mem::take(&mut self.waits.unsettled_ns);
            attribute(catalog, &mut self.summary, frames, idle_ns, true);
        }
    }

    /// Without samples: gives a timed call the time of the untimed ones that it stands for.
    #[cold]
    pub(super) fn scale_up(&mut self, catalog: &Catalog, step: StepIndex, untimed_ns: u64) {
        let (step, outer) = (&self.steps[step], &self.steps[self.frames.top().step]);
        let counted = |caller: &RegionIndex| catalog.coverage(*caller) == Coverage::Counted;
        let top = (self.frames.top().step != StepIndex::ROOT).then_some(outer.call.region);
        let caller = step.call.caller.filter(counted).or(top);
        if caller != Some(step.call.region) {
            move_self(catalog, &mut self.summary, caller, step.call.region, untimed_ns);
            add_total(catalog, &mut self.summary, step.call.region, untimed_ns as i64);
        }
        if let Some((from, to)) = outer.path.zip(step.path) {
            move_path(catalog, &mut self.summary, from, to, untimed_ns);
        }
    }

    /// Fills in what is cut off from the open timed calls, and leaves out the insides of runtimes.
    pub(super) fn complete(
        &mut self,
        catalog: &Catalog,
        at_ns: u64,
        stack: &Stack,
    ) -> Vec<SampleFrame> {
        let timed = SampleFrame::timed;
        let mut frames = Vec::with_capacity(stack.frames.len() + 8);
        if let Some(cut_at) = stack.cut_at {
            let missing = || self.frames.iter().filter(|it| it.position >= cut_at && !it.is_named);
            let outermost = missing().take(MAX_PATH_DEPTH.into());
            frames.extend(outermost.map(|frame| timed(self.steps[frame.step].call)));
            if frames.len() == MAX_PATH_DEPTH.into() {
                frames
                    .extend(missing().next_back().map(|frame| timed(self.steps[frame.step].call)));
            }
        }
        let coverage = |frame: &SampleFrame| frame.region.map(|region| catalog.coverage(region));
        let is_runtime =
            |frame: &SampleFrame| frame.region.is_some_and(|it| catalog.is_runtime(it));
        let times_runtime =
            |frame: &SampleFrame| frame.timed.is_some_and(|call| catalog.is_runtime(call.region));
        let last_own = (stack.frames.iter()).rposition(|frame| {
            (frame.timed.is_some() && !times_runtime(frame))
                || (frame.region.is_some() && !is_runtime(frame))
        });
        let entry_to_runtime = match last_own {
            Some(last) => {
                (last..stack.frames.len()).find(|&index| is_runtime(&stack.frames[index]))
            }
            None => (stack.frames.iter().position(|it| coverage(it) == Some(Coverage::Counted)))
                .or_else(|| stack.frames.iter().rposition(is_runtime)),
        };
        // A stack can end between a function and the mark of its timing. That of a blocked thread
        // does at a wrapper, which takes a frame pointer to get past.
        let is_filled_in = (frames.last().zip(stack.frames.first()))
            .is_some_and(|(open, first)| first.timed.is_none() && first.region == open.region);
        for (index, frame) in stack.frames.iter().enumerate().skip(is_filled_in.into()) {
            if coverage(frame) == Some(Coverage::Counted) {
                frames.push(*frame);
                continue;
            }
            // A tail call to what is not counted cannot end the timed call, so it lies within it.
            frames.extend(frame.timed.map(timed));
            let is_entry = Some(index) == entry_to_runtime && !times_runtime(frame);
            if coverage(frame) == Some(Coverage::Sampled) || is_entry {
                frames.push(SampleFrame { timed: None, ..*frame });
            }
        }
        let mut frames = self.with_named(frames);
        super::spinning::name_wait(catalog, &mut frames);
        if self.named.open > 0 {
            super::java::sink_wait(catalog, &mut frames);
        }
        let innermost = &frames[frames.len().saturating_sub(LAST_SEEN_DEPTH)..];
        let stack = innermost.iter().filter_map(|frame| Some(catalog.id(frame.region?))).collect();
        self.last_sample = Some(LastSeen { at_ns, stack });
        frames
    }
}

fn attribute(
    catalog: &mut Catalog,
    thread: &mut Thread,
    frames: &[SampleFrame],
    weight_ns: u64,
    waiting: bool,
) {
    let regions = || frames.iter().filter_map(|frame| frame.region);
    let timed = || frames.iter().filter_map(|frame| frame.timed);
    let Some(leaf) = regions().next_back() else { return };
    if waiting {
        thread.regions.entry(catalog.id(leaf)).or_default().waiting_ns += weight_ns;
    }
    move_self(catalog, thread, timed().next_back().map(|call| call.region), leaf, weight_ns);

    // The events have given this time to the totals of the timed regions, and it belongs to the
    // regions on the stack.
    let distinct = |regions: &mut dyn Iterator<Item = RegionIndex>| {
        let mut regions: Vec<_> = regions.map(|region| region.0).collect();
        regions.sort_unstable();
        regions.dedup();
        regions
    };
    let (owed, given) = (distinct(&mut regions()), distinct(&mut timed().map(|call| call.region)));
    for (these, but, change_ns) in
        [(&owed, &given, weight_ns as i64), (&given, &owed, (weight_ns as i64).wrapping_neg())]
    {
        for &region in these.iter().filter(|region| but.binary_search(region).is_err()) {
            add_total(catalog, thread, RegionIndex(region), change_ns);
        }
    }

    for (caller, callee) in regions().zip(regions().skip(1)) {
        if catalog.coverage(callee) != Coverage::Counted && caller != callee {
            let stats = thread.callers.entry((catalog.id(caller), catalog.id(callee))).or_default();
            stats.total_ns = stats.total_ns.wrapping_add(weight_ns);
        }
    }

    let (Ok(from) | Err(from)) = timed().try_fold(PathIndex::ROOT, |path, call| {
        steps::descend(catalog, Some(path), call).ok_or(path)
    });
    let (Ok(to) | Err(to)) = (on_path(catalog, frames).into_iter())
        .try_fold(PathIndex::ROOT, |path, region| catalog.child(path, region).ok_or(path));
    move_path(catalog, thread, from, to, weight_ns);
}

/// A timed call cannot tell by which function a runtime was entered, so no path to a counted
/// function has that.
fn on_path(catalog: &Catalog, frames: &[SampleFrame]) -> Vec<RegionIndex> {
    let mut regions: Vec<_> = frames.iter().filter_map(|frame| frame.region).collect();
    let last_counted = regions.iter().rposition(|&it| catalog.coverage(it) == Coverage::Counted);
    let below = regions.split_off(last_counted.unwrap_or(0));
    regions.retain(|&region| catalog.coverage(region) != Coverage::Runtime);
    regions.extend(below);
    regions
}

pub(super) fn move_self(
    catalog: &Catalog,
    thread: &mut Thread,
    from: Option<RegionIndex>,
    to: RegionIndex,
    moved_ns: u64,
) {
    if from == Some(to) {
        return;
    }
    for (region, sign) in from.map(|from| (from, -1)).into_iter().chain([(to, 1)]) {
        let stats = thread.regions.entry(catalog.id(region)).or_default();
        stats.self_ns = stats.self_ns.wrapping_add((moved_ns as i64).wrapping_mul(sign));
        stats.self_estimated_ns = stats.self_estimated_ns.wrapping_add(moved_ns);
    }
}

pub(super) fn add_total(
    catalog: &Catalog,
    thread: &mut Thread,
    region: RegionIndex,
    change_ns: i64,
) {
    let stats = thread.regions.entry(catalog.id(region)).or_default();
    stats.total_ns = stats.total_ns.wrapping_add(change_ns);
    stats.total_estimated_ns = stats.total_estimated_ns.wrapping_add(change_ns.unsigned_abs());
}

pub(super) fn move_path(
    catalog: &Catalog,
    thread: &mut Thread,
    from: PathIndex,
    to: PathIndex,
    moved_ns: u64,
) {
    if from == to {
        return;
    }
    for (path, sign) in [(from, -1), (to, 1)] {
        let stats = thread.paths.entry(catalog.path_id(path)).or_default();
        stats.self_ns = stats.self_ns.wrapping_add((moved_ns as i64).wrapping_mul(sign));
        stats.estimated_ns = stats.estimated_ns.wrapping_add(moved_ns);
    }
}
