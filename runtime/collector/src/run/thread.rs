//! One thread of the program: its area, if it has made a call, and its aggregator.

use procfs::process::Schedstat;
use vtop_shared::aggregator::{Activity, Stack, ThreadAggregator};
use vtop_shared::events::ThreadState;

use super::counters::{self, Counters};
use super::events::{Reader, Source};
use super::ledger::Ledger;
use super::mpi;
use super::mpi_threads::Role;
use super::space::{Place, Space};
use super::usage::Tallies;
use super::user::{self, Banks};
use crate::notices;
use crate::perf::{SAMPLE_COST_NS, StackCopy};
use crate::segment::Area;

/// What the program pays for a recorded switch, as measured in a virtual machine. It goes only into
/// the estimate of the overhead.
const SWITCH_COST_NS: u64 = 1800;
/// A sample stands for at most this many periods, where some were dropped or fell in the kernel.
const MAX_PERIODS_PER_SAMPLE: u64 = 4;
/// Many short waits get a look as one long wait does, once they have taken this many times as long.
const SHORT_WAITS_PER_LONG: u64 = 8;

pub struct Thread {
    pub aggregator: ThreadAggregator,
    pub area: Option<Area>,
    role: Role,
    events: Reader,
    counters: Counters,
    tallies: Tallies,
    banks: Banks,
    /// Since when it is blocked, if its stack has not been looked at since.
    pub unexplained_wait_ns: Option<u64>,
    blocked_since_ns: Option<u64>,
    /// The sum of the waits since one was looked at.
    short_waits_ns: u64,
    /// Without perf: how far its time is accounted for, and how much of it was busy and runnable.
    scheduled: Option<[u64; 3]>,
}

impl Thread {
    pub fn new(aggregator: ThreadAggregator) -> Self {
        let (area, events, counters, unexplained_wait_ns, scheduled) = Default::default();
        Self {
            role: Role::of_process(&aggregator.summary.name),
            aggregator,
            area,
            events,
            counters,
            tallies: Tallies::default(),
            banks: Banks::default(),
            unexplained_wait_ns,
            blocked_since_ns: None,
            short_waits_ns: 0,
            scheduled,
        }
    }

    /// Brings the aggregator up to `until_ns`. Returns the share of the ring that was read.
    pub fn advance(
        &mut self,
        space: Option<&mut Space>,
        ledger: &mut Ledger,
        until_ns: u64,
    ) -> f32 {
        self.read_events(space, ledger, until_ns, false)
    }

    fn read_events(
        &mut self,
        space: Option<&mut Space>,
        ledger: &mut Ledger,
        until_ns: u64,
        has_ended: bool,
    ) -> f32 {
        let (Some(area), Some(space)) = (&self.area, space) else { return 0.0 };
        let before = self.events.position();
        self.events.read(Source { area, space, has_ended }, &mut self.aggregator, ledger, until_ns);
        (self.events.position() - before) as f32 / area.ring().0.len() as f32
    }

    pub fn switch(&mut self, at_ns: u64, activity: Activity) {
        self.aggregator.set_activity(at_ns, activity);
        if let Some(since_ns) = self.blocked_since_ns.take() {
            let short_ns = self.short_waits_ns + at_ns.saturating_sub(since_ns);
            self.short_waits_ns = self.unexplained_wait_ns.map_or(0, |_| short_ns);
        }
        self.blocked_since_ns = (activity == Activity::BLOCKED).then_some(at_ns);
        let head_start_ns = self.short_waits_ns / SHORT_WAITS_PER_LONG;
        self.unexplained_wait_ns = self.blocked_since_ns.map(|ns| ns.saturating_sub(head_start_ns));
    }

    pub fn switch_in(&mut self, at_ns: u64) {
        self.switch(at_ns, Activity::RUNNING);
        self.aggregator.add_overhead(SWITCH_COST_NS);
    }

    fn stack(&mut self, space: &mut Space, ledger: &mut Ledger, copy: &StackCopy) -> Option<Stack> {
        let catalog = &mut ledger.aggregator.catalog;
        let mut stack = ledger.walker.walk(space, catalog, copy)?;
        self.role.see_stack(catalog, &stack);
        self.events.gate.trim(&mut stack, space, catalog);
        Some(stack)
    }

    /// After the filter has changed.
    pub fn review(&mut self, space: &mut Space, ledger: &mut Ledger) {
        let at_ns = self.events.last_event_ns;
        self.events.gate.review(space, &mut self.aggregator, &mut ledger.aggregator, at_ns);
        self.force_counters();
    }

    pub fn sample(
        &mut self,
        space: &mut Space,
        ledger: &mut Ledger,
        (at_ns, period_ns): (u64, u64),
        copy: &StackCopy,
    ) {
        // In case the switch was lost.
        self.switch(at_ns, Activity::RUNNING);
        // A thread that spins is shown as blocked, and its samples count.
        if matches!(self.aggregator.state(), ThreadState::Paused | ThreadState::Stalled) {
            return;
        }
        let stack = self.stack(space, ledger, copy);
        let max_busy_ns = period_ns * MAX_PERIODS_PER_SAMPLE;
        let weight_ns =
            self.aggregator.sample(&mut ledger.aggregator, at_ns, stack.as_ref(), max_busy_ns);
        if stack.is_some() {
            ledger.walker.charge_loops(weight_ns, &mut self.aggregator.summary, &mut ledger.next);
        }
        if matches!(space.place(copy.registers.instruction), Place::Runtime | Place::Thunk { .. }) {
            self.aggregator.found_in_runtime(weight_ns.min(period_ns));
        }
        self.aggregator.add_overhead(SAMPLE_COST_NS);
    }

    pub fn sample_counter(
        &mut self,
        space: &mut Space,
        ledger: &mut Ledger,
        (at_ns, event): (u64, usize),
        copy: &StackCopy,
    ) {
        if let Some(stack) = self.stack(space, ledger, copy) {
            let (catalog, event) =
                (&ledger.aggregator.catalog, &ledger.meter.counting.events[event]);
            let share = (event.id, event.events_per_sample);
            self.aggregator.sample_counter(catalog, at_ns, &stack, share);
        }
    }

    pub fn explain_wait(
        &mut self,
        space: &mut Space,
        ledger: &mut Ledger,
        at_ns: u64,
        copy: &StackCopy,
    ) {
        if self.aggregator.is_blocked()
            && let Some(stack) = self.stack(space, ledger, copy)
        {
            self.aggregator.found_blocked(&mut ledger.aggregator, at_ns, &stack);
        }
    }

    /// Without perf: splits the time since the last call by the kernel's sums. They lag by up to a
    /// tick, so what does not fit is left for the next call. Returns whether it has run.
    pub fn follow_schedule(&mut self, at_ns: u64, sums: &Schedstat) -> bool {
        let (busy_ns, runnable_ns) = (sums.sum_exec_runtime, sums.run_delay);
        let started_ns = self.aggregator.summary.started_ns;
        // What came before the thread was found is not to be caught up with.
        let lived_ns = at_ns.saturating_sub(started_ns);
        let first =
            [started_ns, busy_ns.saturating_sub(lived_ns), runnable_ns.saturating_sub(lived_ns)];
        let [since_ns, known_busy_ns, known_runnable_ns] = self.scheduled.unwrap_or(first);
        let Some(passed_ns @ 1..) = at_ns.checked_sub(since_ns) else { return false };
        let busy_ns = busy_ns.saturating_sub(known_busy_ns).min(passed_ns);
        let runnable_ns = runnable_ns.saturating_sub(known_runnable_ns).min(passed_ns - busy_ns);
        self.scheduled = Some([at_ns, known_busy_ns + busy_ns, known_runnable_ns + runnable_ns]);

        let share = |part_ns: u64| part_ns as f64 / passed_ns as f64;
        let activity = Activity { busy: share(busy_ns), runnable: share(runnable_ns) };
        self.aggregator.correct_activity(at_ns, activity);
        if busy_ns > 0 {
            self.unexplained_wait_ns = Some(since_ns);
        }
        busy_ns > 0
    }

    /// The last time at which it is known to have lived.
    pub fn last_seen_ns(&self) -> u64 {
        self.events.last_event_ns.max(self.scheduled.map_or(0, |[at_ns, ..]| at_ns))
    }

    /// Takes in the calls since the last reading, or drops them if tracing is off.
    fn count(&mut self, space: Option<&mut Space>, ledger: &mut Ledger, at_ns: u64) {
        let (Some(area), Some(space)) = (&self.area, space) else { return };
        self.tallies.read(area, space, ledger, &mut self.aggregator, at_ns);
        self.banks.read(area, space, ledger, &mut self.aggregator);
        let (catalog, mut all_calls, mut functions) = (&mut ledger.aggregator.catalog, 0, 0);
        self.counters.read(area, |index, slot, calls| {
            if ledger.run.paused {
                return true;
            }
            if let Some(derived) = space.derived(index) {
                let counted = (derived, calls, slot.has_skipped());
                user::count_derived(space, catalog, &mut self.aggregator, counted);
                return true;
            }
            let Some(region) = space.region_of_slot(catalog, index) else { return false };
            self.role.see_call(catalog, region);
            if space.trusts_counter(catalog, index, region) {
                self.aggregator.count(catalog, region, calls, slot.has_skipped());
            } else if slot.has_skipped() && !space.verdict(catalog, region).is_excluded() {
                ledger.next.notices.insert(notices::unplaced_calls());
            }
            all_calls += calls;
            functions += 1;
            true
        });
        self.aggregator.add_overhead(counting_cost_ns(all_calls, functions));
    }

    pub fn force_counters(&self) {
        self.area.iter().for_each(counters::force_all);
    }

    pub fn summarize(&mut self, mut space: Option<&mut Space>, ledger: &mut Ledger, at_ns: u64) {
        self.count(space.as_deref_mut(), ledger, at_ns);
        if space.as_ref().is_some_and(|space| space.jvm.is_some()) {
            super::java::complete_name(&mut self.aggregator.summary.name);
        }
        self.aggregator.summarize(&mut ledger.aggregator, at_ns, &mut ledger.next);
        let key = self.aggregator.key();
        if let Some(summary) = ledger.next.threads.get_mut(&key) {
            ledger.meter.report(key, summary, ledger.run.paused);
            self.role.see_birth(summary.schedule.created_in);
            let rank = space.as_ref().and_then(|space| mpi::rank(&space.control().mpi));
            summary.serves_mpi = self.role.serves_mpi(rank.is_some());
        }
        if let Some(space) = space {
            self.events.gate.sift(space, &self.aggregator, ledger);
        }
        ledger.write_blocks();
    }

    /// Writes the last summary of a thread that ended at `at_ns`, or if that is `None` at some time
    /// since it was last seen. Returns its area.
    pub fn end(
        mut self,
        mut space: Option<&mut Space>,
        ledger: &mut Ledger,
        at_ns: Option<u64>,
    ) -> Option<Area> {
        let now_ns = ledger.clock.origin.now_ns();
        self.read_events(space.as_deref_mut(), ledger, now_ns, true);
        let started_ns = self.aggregator.summary.started_ns;
        let at_ns = at_ns.unwrap_or_else(|| self.last_seen_ns()).max(started_ns);
        self.aggregator.end(&mut ledger.aggregator, at_ns);
        self.summarize(space.as_deref_mut(), ledger, at_ns);
        if let (Some(area), Some(space)) = (&self.area, space) {
            space.control().heap.0.take_over(&area.header().heap);
        }
        self.area
    }
}

/// The processor hides most of a stub's work in a small loop. The more functions are in use, the
/// more often a stub misses its caches and predictors. The figures are fitted to the benchmark.
fn counting_cost_ns(calls: u64, functions: u64) -> u64 {
    const LEAST_PS: u64 = 150;
    const PER_DOUBLING_PS: u64 = 110;
    const ALWAYS_CACHED_FUNCTIONS: u64 = 16;
    let doublings = (functions / ALWAYS_CACHED_FUNCTIONS).max(1).ilog2();
    calls.saturating_mul(LEAST_PS + PER_DOUBLING_PS * u64::from(doublings)) / 1000
}
