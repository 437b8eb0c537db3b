//! A thread's own time: without pauses, without stalls, and without what timing costs.

use std::mem::replace;

use super::runtime_cost::RuntimeCost;
use crate::events::ThreadState;
use crate::profile::{ThreadTimes, WaitReason};

/// What one timed call adds between its two events and outside them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProbeCost {
    inner: u32,
    outer: u32,
}

const COST_FRACTION_BITS: u32 = 8;

impl ProbeCost {
    pub fn from_ns(inner_ns: f64, outer_ns: f64) -> Self {
        let fixed = |ns: f64| (ns * f64::from(1 << COST_FRACTION_BITS)) as u32;
        Self { inner: fixed(inner_ns), outer: fixed(outer_ns) }
    }

    /// The cost is not the same for every call, so what is left of a shorter one is an estimate.
    pub(super) fn resolution_ns(self) -> u64 {
        (5 * (u64::from(self.inner) + u64::from(self.outer))) >> COST_FRACTION_BITS
    }
}

/// The shares of a thread's time in which it runs and waits for a CPU. The rest is idle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Activity {
    pub busy: f64,
    pub runnable: f64,
}

impl Activity {
    pub const RUNNING: Self = Self { busy: 1.0, runnable: 0.0 };
    pub const RUNNABLE: Self = Self { busy: 0.0, runnable: 1.0 };
    pub const BLOCKED: Self = Self { busy: 0.0, runnable: 0.0 };

    pub(super) fn is_mostly_idle(self) -> bool {
        self.busy + self.runnable < 0.5
    }
}

pub(super) struct ThreadClock {
    pub cost: ProbeCost,
    pub activity: Activity,
    /// It is in a known wait, where running is idle.
    pub spinning: Option<WaitReason>,
    /// The run is paused, or the program has turned this thread off, or both.
    paused: bool,
    causes_of_pause: [bool; 2],
    stalls: u32,
    accounted_ns: u64,
    /// Since when the clock stands still, or `u64::MAX` while it runs.
    stopped_at_ns: u64,
    /// When it last started again.
    restarted_at_ns: u64,
    stopped_ns: u64,
    timing_cost: u64,
    reported_timing_ns: u64,
    pub runtime: RuntimeCost,
    /// Time on a CPU, and waiting for one, that no sample stands for yet.
    pub unsampled_busy_ns: u64,
    pub unsampled_runnable_ns: u64,
}

impl ThreadClock {
    pub fn new(started_ns: u64, paused: bool) -> Self {
        Self {
            cost: ProbeCost::default(),
            activity: Activity::RUNNING,
            spinning: None,
            paused,
            causes_of_pause: [paused, false],
            stalls: 0,
            accounted_ns: started_ns,
            stopped_at_ns: if paused { started_ns } else { u64::MAX },
            restarted_at_ns: 0,
            stopped_ns: 0,
            timing_cost: 0,
            reported_timing_ns: 0,
            runtime: RuntimeCost::default(),
            unsampled_busy_ns: 0,
            unsampled_runnable_ns: 0,
        }
    }

    /// It may step back by a few nanoseconds, where a call cost less than the calibration says.
    #[inline]
    pub fn program_time(&self, at_ns: u64) -> i64 {
        let excluded_ns = self.stopped_ns.wrapping_add(self.timing_cost >> COST_FRACTION_BITS);
        // An exit that waited for room has the time from before that stall, and comes after it.
        at_ns.max(self.restarted_at_ns).min(self.stopped_at_ns).wrapping_sub(excluded_ns) as i64
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.stopped_at_ns == u64::MAX
    }

    #[inline]
    pub fn pay_for_entry(&mut self) {
        self.timing_cost = self.timing_cost.wrapping_add(self.cost.inner.into());
    }

    #[inline]
    pub fn pay_for_exit(&mut self) {
        if self.is_running() {
            self.timing_cost = self.timing_cost.wrapping_add(self.cost.outer.into());
        }
    }

    pub fn accounted_ns(&self) -> u64 {
        self.accounted_ns
    }

    pub fn state(&self) -> ThreadState {
        let Activity { busy, runnable } = self.activity;
        match () {
            () if self.paused => ThreadState::Paused,
            () if self.stalls > 0 => ThreadState::Stalled,
            () if self.activity.is_mostly_idle() => ThreadState::Blocked,
            () if runnable > busy => ThreadState::Runnable,
            () if self.spinning.is_some() => ThreadState::Blocked,
            () => ThreadState::Running,
        }
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.set_cause_of_pause(0, paused);
    }

    pub fn set_off(&mut self, is_off: bool) {
        self.set_cause_of_pause(1, is_off);
    }

    fn set_cause_of_pause(&mut self, cause: usize, holds: bool) {
        self.causes_of_pause[cause] = holds;
        self.paused = self.causes_of_pause.contains(&true);
        self.stop_or_start();
    }

    pub fn set_stalled(&mut self, stalled: bool) {
        self.stalls = self.stalls.saturating_add_signed(if stalled { 1 } else { -1 });
        self.stop_or_start();
    }

    pub fn is_stalled(&self) -> bool {
        self.stalls > 0
    }

    pub fn end_stalls(&mut self) {
        self.stalls = 0;
        self.stop_or_start();
    }

    fn stop_or_start(&mut self) {
        if !self.is_running() {
            self.stopped_ns += self.accounted_ns - self.stopped_at_ns;
            self.restarted_at_ns = self.accounted_ns;
        }
        let stopped = self.paused || self.stalls > 0;
        self.stopped_at_ns = if stopped { self.accounted_ns } else { u64::MAX };
    }

    /// Adds the time up to `at_ns` to `times`, and returns the idle part of it.
    pub fn account(&mut self, at_ns: u64, times: &mut ThreadTimes) -> u64 {
        let passed_ns = at_ns.saturating_sub(self.accounted_ns);
        self.accounted_ns += passed_ns;
        if !self.is_running() {
            let overhead_ns = if self.paused { 0 } else { passed_ns };
            times.add(&ThreadTimes { overhead_ns, ..ThreadTimes::default() });
            return 0;
        }
        let share = |share: f64, of_ns: u64| ((share * passed_ns as f64) as u64).min(of_ns);
        let on_cpu_ns = share(self.activity.busy, passed_ns);
        let busy_ns = if self.spinning.is_some() { 0 } else { on_cpu_ns };
        let runnable_ns = share(self.activity.runnable, passed_ns - busy_ns);
        let idle_ns = passed_ns - busy_ns - runnable_ns;
        times.add(&ThreadTimes { busy_ns, runnable_ns, idle_ns, ..ThreadTimes::default() });
        self.unsampled_busy_ns += on_cpu_ns;
        self.unsampled_runnable_ns += runnable_ns;
        idle_ns
    }

    pub fn take_timing_cost(&mut self, times: &mut ThreadTimes) {
        let timing_ns = self.timing_cost >> COST_FRACTION_BITS;
        times.add_hidden_cost(self.runtime.take(timing_ns));
        let timing_ns = timing_ns.wrapping_sub(replace(&mut self.reported_timing_ns, timing_ns));
        times.add(&ThreadTimes { timing_ns, overhead_ns: timing_ns, ..ThreadTimes::default() });
    }
}
