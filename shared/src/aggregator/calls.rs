//! What each event does to a thread's timed calls.
//!
//! Events carry the stack position of their return address. When one does not fit the innermost
//! call, the thread has changed stacks or skipped some exits. The calls in the way are then
//! suspended: they stop gaining time, and go on if an event shows that they are alive.
//!
//! The program can overwrite its events, so any values must do: sums wrap, and tables have limits.

use super::catalog::{Catalog, RegionIndex};
use super::clock::ThreadClock;
use super::frames::{Frame, MAX_DEPTH, NEAR_WORDS, Position, SAME_STACK_WORDS};
use super::steps::{StepIndex, Steps};
use super::suspended::SuspendedCall;
use super::{Aggregator, ThreadAggregator};
use crate::profile::{CallerStats, TimeBasis};

/// A function and the place that it was called from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// The source's number for the two. It must mean the same throughout a process.
    pub site: u32,
    pub region: RegionIndex,
    pub caller: Option<RegionIndex>,
}

/// A thread's open calls, for a forked child to go on with.
#[derive(Clone, Default)]
pub struct OpenCalls(Vec<(Position, Call)>);

impl ThreadAggregator {
    /// The call stands for two to the power of `level`. `describe` is asked about a site only now and
    /// then. If it does not know, the call is ignored.
    #[inline]
    pub fn enter(
        &mut self,
        shared: &mut Aggregator,
        at_ns: u64,
        position: Position,
        (site, level): (u32, u8),
        mut describe: impl FnMut(&mut Catalog) -> Option<Call>,
    ) {
        if !self.clock.is_running() {
            return;
        }
        let at_ns = self.note_event(at_ns);
        let top = self.frames.top();
        let known = self.steps.get(self.steps[top.step].path, site);
        let is_nested = |&step: &StepIndex| {
            top.is_above(position, NEAR_WORDS)
                && (shared.suspended.len() == 0
                    || self.steps[step].call.caller == Some(self.steps[top.step].call.region))
        };
        let step = known.filter(is_nested).or_else(|| {
            let call = known.map(|step| self.steps[step].call);
            let call = call.or_else(|| describe(&mut shared.catalog))?;
            self.find_caller(shared, at_ns, position, Call { site, ..call })
        });
        let Some(step) = step.filter(|_| self.frames.depth() < MAX_DEPTH) else { return };
        let weight = Frame::weight_at(level);
        if level > 0 {
            self.steps[self.frames.top().step].sums.hides_calls = true;
        }
        let sums = &mut self.steps[step].sums;
        sums.timed_calls += 1;
        sums.scaled.calls += u64::from(weight);
        self.push(at_ns, position, step, weight, 0);
        self.clock.pay_for_entry();
    }

    /// The call at `position` is of a kind that is always timed, so it stands for no others.
    pub fn stand_alone(&mut self, position: Position) {
        let top = self.frames.with_root().last().filter(|top| top.position == position);
        if let Some(top) = top.filter(|top| top.weight > 1) {
            let others = u64::from(std::mem::replace(&mut top.weight, 1) - 1);
            let scaled = &mut self.steps[top.step].sums.scaled;
            scaled.calls = scaled.calls.saturating_sub(others);
        }
    }

    #[inline]
    pub fn exit(&mut self, shared: &mut Aggregator, at_ns: u64, position: Position) {
        self.end_call(shared, at_ns, position);
        self.clock.pay_for_exit();
    }

    /// Ends a call without an exit event of its own, as a tail call does.
    #[inline(always)]
    pub fn end_call(&mut self, shared: &mut Aggregator, at_ns: u64, position: Position) {
        let at_ns = self.note_event(at_ns);
        if position == self.frames.top().position || self.find_call(shared, at_ns, position) {
            self.finish(shared, at_ns);
        }
    }

    /// Ends the innermost call, as an exception does.
    pub fn unwind(&mut self, shared: &mut Aggregator, at_ns: u64) {
        let at_ns = self.note_event(at_ns);
        self.finish(shared, at_ns);
    }

    /// Goes on at `position`, as `longjmp` does. Some coroutines switch stacks that way, so only the
    /// calls on the stack of `position` end.
    pub fn jump(&mut self, shared: &mut Aggregator, at_ns: u64, position: Position) {
        let at_ns = self.note_event(at_ns);
        if !self.clock.is_running() {
            // A signal handler that jumps out of a stall skips its end.
            self.stop_or_start_clock(at_ns, ThreadClock::end_stalls);
        }
        let depth = self.frames.depth_at(position);
        let mut above = position;
        let on_this_stack = self.frames[depth..].iter().take_while(|frame| {
            let gap = std::mem::replace(&mut above, frame.position).checked_sub(frame.position);
            gap.is_some_and(|gap| gap < SAME_STACK_WORDS)
        });
        let end = depth + on_this_stack.filter(|frame| !frame.is_named).count();
        self.without_named(shared, at_ns, depth, |this, shared| {
            this.suspend_to(shared, at_ns, end);
            this.finish_to(shared, at_ns, depth);
        });
    }

    pub fn open_calls(&self) -> OpenCalls {
        OpenCalls(self.frames.iter().map(|it| (it.position, self.steps[it.step].call)).collect())
    }

    /// They gain time here, but count as calls, and have a duration, only where they were made.
    pub fn inherit(&mut self, shared: &mut Aggregator, at_ns: u64, calls: &OpenCalls) {
        let at_ns = self.note_event(at_ns);
        for &(position, call) in &calls.0 {
            if shared.catalog.is_named(call.region) {
                self.push_named(shared, at_ns, call, 0, 0);
            } else {
                let call = SuspendedCall { position, call, weight: 0, elapsed_ns: 0, outer: None };
                self.reopen(shared, at_ns, &call);
            }
        }
    }

    /// Ends all calls but the outermost `depth`.
    pub(super) fn finish_to(&mut self, shared: &mut Aggregator, at_ns: u64, depth: usize) {
        while self.frames.depth() > depth {
            self.finish_top(shared, at_ns);
        }
    }

    pub(super) fn charge_open_calls(&mut self, at_ns: u64) {
        let now = self.clock.program_time(at_ns);
        let mut outer = None;
        for frame in self.frames.with_root() {
            charge(&mut self.steps, frame, outer, now);
            frame.charged_until = now;
            outer = Some(frame.step);
        }
    }

    /// A signal handler can put events slightly out of order.
    #[inline]
    pub(super) fn note_event(&mut self, at_ns: u64) -> u64 {
        self.last_event_ns = self.last_event_ns.max(at_ns);
        self.last_event_ns
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        at_ns: u64,
        position: Position,
        step: StepIndex,
        weight: u16,
        elapsed_ns: i64,
    ) {
        let lane = self.steps[step].lane as usize;
        let lane = &mut self.steps.lanes[lane];
        self.detail.enter(at_ns, lane.id, &mut lane.local_index, weight > 1);
        let outermost = lane.open_calls == 0;
        lane.open_calls += 1;
        let is_named = lane.is_named;
        // The insides of a runtime are part of the wait, and the program's own code is not.
        let spins = lane.spins.or(self.clock.spinning.filter(|_| lane.is_runtime));
        self.named.open += u32::from(is_named);
        self.set_spinning(at_ns, spins);
        let now = self.clock.program_time(at_ns);
        self.frames.push(Frame {
            position,
            step,
            weight,
            outermost,
            is_named,
            spins,
            entered_ns: at_ns,
            began: now.wrapping_sub(elapsed_ns),
            charged_until: now,
        });
    }

    /// Returns the frame, its lane and its duration.
    #[inline(always)]
    pub(super) fn pop(&mut self, at_ns: u64) -> Option<(Frame, usize, i64)> {
        self.set_spinning(at_ns, self.frames.below_top()?.spins);
        let frame = self.frames.pop()?;
        self.named.open -= u32::from(frame.is_named);
        let now = self.clock.program_time(at_ns);
        charge(&mut self.steps, &frame, Some(self.frames.top().step), now);
        let lane = self.steps[frame.step].lane as usize;
        self.steps.lanes[lane].open_calls -= 1;
        self.detail.block.push_exit(at_ns);
        Some((frame, lane, now.wrapping_sub(frame.began)))
    }

    /// Ends the innermost call that is no named region.
    #[inline(always)]
    fn finish(&mut self, shared: &mut Aggregator, at_ns: u64) {
        if self.frames.top().is_named {
            self.finish_under_named(shared, at_ns);
        } else {
            self.finish_top(shared, at_ns);
        }
    }

    #[cold]
    fn finish_under_named(&mut self, shared: &mut Aggregator, at_ns: u64) {
        if let Some(depth) = self.frames.iter().rposition(|frame| !frame.is_named) {
            self.without_named(shared, at_ns, depth, |this, shared| this.finish_top(shared, at_ns));
        }
    }

    #[inline(always)]
    pub(super) fn finish_top(&mut self, shared: &mut Aggregator, at_ns: u64) {
        if self.frames.top().is_named {
            self.finish_named_top(shared, at_ns);
        } else if let Some((frame, Some(untimed_ns))) = self.close_top(at_ns)
            && shared.basis == TimeBasis::ScaledCalls
        {
            self.scale_up(&shared.catalog, frame.step, untimed_ns);
        }
    }

    /// Apart, so that a function's frame can stay in registers.
    #[inline(never)]
    fn finish_named_top(&mut self, shared: &mut Aggregator, at_ns: u64) {
        let Some((frame, untimed_ns)) = self.close_top(at_ns) else { return };
        let (untimed_ns, run) = (untimed_ns.unwrap_or(0), (&shared.catalog, shared.basis));
        let is_construct = self.end_construct(run, &frame, at_ns, untimed_ns);
        self.count_named(&frame, if is_construct { 0 } else { untimed_ns });
    }

    /// Returns the frame and, if it stands for untimed calls as well, their time.
    #[inline(always)]
    fn close_top(&mut self, at_ns: u64) -> Option<(Frame, Option<u64>)> {
        let (frame, lane, duration_ns) = self.pop(at_ns)?;
        let (shown_ns, calls) = frame.stands_for(duration_ns);
        if frame.weight > 0 {
            self.steps.lanes[lane].durations.record(shown_ns, calls);
        }
        let returned = CallerStats { calls: 0, total_ns: shown_ns * calls };
        self.steps[frame.step].sums.scaled.add(&returned);
        Some((frame, (calls > 1).then(|| shown_ns * (calls - 1))))
    }

    /// Makes the frame that `call` was made from the innermost, and returns the call's step.
    #[inline(never)]
    fn find_caller(
        &mut self,
        shared: &mut Aggregator,
        at_ns: u64,
        position: Position,
        call: Call,
    ) -> Option<StepIndex> {
        let above = position.checked_add(1)?;
        self.suspend_to(shared, at_ns, self.frames.depth_at(above));
        let top = self.frames.top();
        let end = match top.is_above(position, SAME_STACK_WORDS) {
            true => top.position,
            false => position.saturating_add(SAME_STACK_WORDS),
        };
        let nearest = shared.suspended.lowest(self.key.image, above..end);
        if let Some(caller) = nearest.filter(|it| Some(it.call.region) == call.caller) {
            let position = caller.position;
            self.resume(shared, at_ns, position);
        }
        Some(self.steps.find(&mut shared.catalog, self.frames.top().step, call))
    }

    /// Makes the call at `position` the innermost, if there is one.
    #[cold]
    fn find_call(&mut self, shared: &mut Aggregator, at_ns: u64, position: Position) -> bool {
        let depth = self.frames.depth_at(position);
        if self.frames[..depth].last().is_some_and(|frame| frame.position == position) {
            self.suspend_to(shared, at_ns, depth);
        } else {
            self.resume(shared, at_ns, position);
        }
        self.frames.top().position == position
    }

    /// Suspends all calls but the outermost `depth`.
    fn suspend_to(&mut self, shared: &mut Aggregator, at_ns: u64, depth: usize) {
        self.without_named(shared, at_ns, depth, |this, shared| {
            while this.frames.depth() > depth
                && let Some((frame, _, elapsed_ns)) = this.pop(at_ns)
            {
                let (call, top) = (this.suspended(&frame, elapsed_ns), this.frames.top());
                // Coroutines that switch to each other directly look nested, but must go on one by one.
                let is_caller = call.call.caller == Some(this.steps[top.step].call.region);
                let reach = if is_caller { SAME_STACK_WORDS } else { NEAR_WORDS };
                let outer = (this.frames.depth() > depth && top.is_above(frame.position, reach))
                    .then_some(top.position);
                shared.suspended.insert(this.key.image, SuspendedCall { outer, ..call });
            }
        });
    }

    pub(super) fn suspended(&self, frame: &Frame, elapsed_ns: i64) -> SuspendedCall {
        let Frame { position, step, weight, .. } = *frame;
        SuspendedCall { position, call: self.steps[step].call, weight, elapsed_ns, outer: None }
    }

    fn resume(&mut self, shared: &mut Aggregator, at_ns: u64, position: Position) {
        let calls = shared.suspended.take(self.key.image, position);
        let Some(outermost) = calls.last() else { return };
        self.suspend_to(shared, at_ns, self.frames.depth_at(outermost.position + 1));
        for call in calls.iter().rev() {
            self.reopen(shared, at_ns, call);
        }
    }

    pub(super) fn reopen(&mut self, shared: &mut Aggregator, at_ns: u64, it: &SuspendedCall) {
        if self.frames.depth() < MAX_DEPTH {
            let step = self.steps.find(&mut shared.catalog, self.frames.top().step, it.call);
            self.push(at_ns, it.position, step, it.weight, it.elapsed_ns);
        }
    }
}

#[inline]
fn charge(steps: &mut Steps, frame: &Frame, outer: Option<StepIndex>, now: i64) {
    let passed_ns = now.wrapping_sub(frame.charged_until);
    let add_if = |applies: bool, sum_ns: &mut i64| {
        *sum_ns = sum_ns.wrapping_add(if applies { passed_ns } else { 0 });
    };
    let step = steps.touch(frame.step);
    add_if(true, &mut step.sums.total_ns);
    add_if(frame.outermost, &mut step.sums.outermost_ns);
    let has_path = step.path.is_some();
    if let Some(outer) = outer {
        // It is open, so it will be charged and touched itself.
        let sums = &mut steps[outer].sums;
        add_if(true, &mut sums.children_ns);
        add_if(has_path, &mut sums.path_children_ns);
    }
}
