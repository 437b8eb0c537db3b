//! OpenMP's constructs: each thread's work in a parallel region, and the times of thinned ones.
//!
//! Work is the time in the region less the waits in it. A worker's wait for its next region is part
//! of the last one, since it runs that region's tasks there.
//!
//! A thinned construct's total is scaled up. Its self time is not: samples have given that to the
//! functions in it or, for a wait, to the one region for all waits that they find.

use rustc_hash::{FxHashMap, FxHashSet};
use vtop_abi::openmp::{GROUP, Kind};

use super::ThreadAggregator;
use super::calls::Call;
use super::catalog::{Catalog, RegionIndex};
use super::frames::Frame;
use super::samples::add_total;
use crate::ids::RegionId;
use crate::profile::{TimeBasis, WaitReason};

/// Without samples, only a thread that runs at least this much is known to spin when it waits.
const NEVER_BLOCKS: f64 = 0.9;

#[derive(Default)]
pub(super) struct Constructs {
    /// The parallel region that the thread was last known to be in.
    team: Option<RegionIndex>,
    /// By region, and whether it is estimated.
    work_ns: FxHashMap<RegionIndex, (i64, bool)>,
    untimed_ns: FxHashMap<RegionIndex, u64>,
    /// Scaling would count these again at every depth.
    recursive: FxHashSet<RegionIndex>,
}

impl Constructs {
    pub fn add_work(&mut self, ns: i64, is_estimate: bool) {
        if let Some(team) = self.team {
            let work = self.work_ns.entry(team).or_default();
            *work = (work.0.wrapping_add(ns), work.1 || is_estimate);
        }
    }
}

impl ThreadAggregator {
    /// Before a named region's frame is pushed.
    pub(super) fn begin_construct(&mut self, catalog: &Catalog, at_ns: u64, call: Call) {
        let Some(kind) = catalog.construct(call.region) else { return };
        let timed_outer = || {
            let frame = self.frames.iter().rfind(|frame| frame.is_named)?;
            Some(self.steps[frame.step].call.region)
        };
        let team = match kind {
            Kind::Parallel => Some(call.region),
            _ => call.caller.or_else(timed_outer),
        };
        if team.is_some_and(|team| catalog.construct(team) == Some(Kind::Parallel)) {
            self.account(at_ns);
            self.constructs.team = team;
        }
    }

    /// Adds the time of a frame since it was last charged.
    fn charge_work(&mut self, catalog: &Catalog, frame: &Frame, at_ns: u64) {
        let region = self.steps[frame.step].call.region;
        let passed_ns = self.clock.program_time(at_ns).wrapping_sub(frame.charged_until);
        match catalog.construct(region) {
            Some(Kind::Parallel) if frame.outermost => {
                let (work_ns, _) = self.constructs.work_ns.entry(region).or_default();
                *work_ns = work_ns.wrapping_add(passed_ns);
            }
            Some(Kind::Idle) => self.constructs.add_work(passed_ns, false),
            _ => {}
        }
    }

    /// After a named region's frame is popped. Returns false if it is no construct.
    pub(super) fn end_construct(
        &mut self,
        (catalog, basis): (&Catalog, TimeBasis),
        frame: &Frame,
        at_ns: u64,
        untimed_ns: u64,
    ) -> bool {
        let Call { region, caller, .. } = self.steps[frame.step].call;
        let Some(kind) = catalog.construct(region) else { return false };
        self.charge_work(catalog, frame, at_ns);
        if !frame.outermost {
            self.constructs.recursive.insert(region);
        }
        if untimed_ns == 0 {
            return true;
        }
        *self.constructs.untimed_ns.entry(region).or_default() += untimed_ns;
        if self.constructs.recursive.contains(&region) {
            return true;
        }
        let is_sampled = basis == TimeBasis::Samples;
        let in_timed_wait = self.clock.spinning == Some(WaitReason::OpenMp);
        let outer = caller.and_then(|outer| catalog.construct(outer));
        match kind {
            Kind::Parallel => {
                self.constructs.team = Some(region);
                self.constructs.add_work(untimed_ns as i64, true);
            }
            Kind::Task | Kind::ResumedTask if in_timed_wait && is_sampled => {}
            Kind::Task | Kind::ResumedTask if in_timed_wait || outer.is_some_and(Kind::is_wait) => {
                self.constructs.add_work(untimed_ns as i64, true);
                if !is_sampled {
                    self.account(at_ns);
                    self.move_to_busy(untimed_ns);
                }
            }
            _ if kind.is_wait() => {
                if kind != Kind::Idle {
                    self.constructs.add_work(-(untimed_ns as i64), true);
                }
                if !is_sampled && self.clock.activity.busy >= NEVER_BLOCKS {
                    self.move_to_idle(untimed_ns, region, WaitReason::OpenMp);
                }
            }
            _ => {}
        }
        true
    }

    /// For a summary, before the open calls are charged.
    pub(super) fn charge_open_constructs(&mut self, catalog: &Catalog, at_ns: u64) {
        let open = self.frames.iter().take(if self.named.open > 0 { usize::MAX } else { 0 });
        for frame in open.filter(|frame| frame.is_named).copied().collect::<Vec<_>>() {
            self.charge_work(catalog, &frame, at_ns);
        }
    }

    pub(super) fn settle_constructs(&mut self, catalog: &Catalog) {
        let (Constructs { work_ns, untimed_ns, recursive, .. }, thread) =
            (&mut self.constructs, &mut self.summary);
        for (region, (work_ns, is_estimate)) in work_ns.drain() {
            let stats = thread.regions.entry(catalog.id(region)).or_default();
            (stats.work_ns, stats.work_is_estimate) = (work_ns, is_estimate);
        }
        let sampled = RegionId::of_name(Kind::Wait.label(), GROUP);
        let found = thread.regions.get(&sampled).map(|it| (it.self_ns.max(0), it.waiting_ns));
        let (found_ns, found_waiting_ns) = found.unwrap_or_default();
        let waits = untimed_ns.iter().filter(|&(&region, _)| catalog.spins(region).is_some());
        let wanted_ns: f64 = waits.map(|(_, &ns)| ns as f64).sum();
        for (region, ns) in untimed_ns.drain() {
            let total_ns = |it| thread.regions.get(&catalog.id(it)).map_or(0, |it| it.total_ns);
            let missing_ns = match catalog.body(region) {
                _ if !recursive.contains(&region) => ns as i64,
                Some(body) => total_ns(body).wrapping_sub(total_ns(region)),
                None => 0,
            };
            add_total(catalog, thread, region, missing_ns);
            if catalog.spins(region).is_none() || found_ns == 0 {
                continue;
            }
            let share = ns as f64 / wanted_ns.max(found_ns as f64);
            let moved_ns = (share * found_ns as f64) as i64;
            let waiting_ns = (share * found_waiting_ns as f64) as u64;
            let from = thread.regions.entry(sampled).or_default();
            (from.self_ns, from.total_ns) = (from.self_ns - moved_ns, from.total_ns - moved_ns);
            from.waiting_ns = from.waiting_ns.saturating_sub(waiting_ns);
            let to = thread.regions.entry(catalog.id(region)).or_default();
            to.self_ns = to.self_ns.wrapping_add(moved_ns);
            to.self_estimated_ns = to.self_estimated_ns.wrapping_add(moved_ns.unsigned_abs());
            to.waiting_ns = to.waiting_ns.wrapping_add(waiting_ns);
        }
    }
}
