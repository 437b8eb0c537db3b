//! Where a thread's timed calls add up between two summaries.
//!
//! A step is one call site under one call path. It takes a single lookup to find, and its sums are
//! dealt out to the region, the path and the caller only when a summary is made.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use super::calls::Call;
use super::catalog::{Catalog, Coverage, PathIndex, RegionIndex};
use super::detail::LocalIndex;
use super::recorder::Recorder;
use crate::ids::RegionId;
use crate::profile::{CallerStats, PathStats, RegionStats, Thread, WaitReason};

/// Past this, a new call gets no path, so that each site adds at most one more step.
const MAX_STEPS: usize = 1 << 19;
const MAX_RECENT: usize = 1 << 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct StepIndex(u32);

impl StepIndex {
    /// The thread itself. Its call means nothing.
    pub const ROOT: Self = Self(0);
}

pub(super) struct Step {
    pub call: Call,
    /// `None` if an untimed call lies between this one and the start of the thread.
    pub path: Option<PathIndex>,
    pub lane: u32,
    /// That of the call, or else the timed call around it, as where the real one is excluded.
    caller: Option<RegionIndex>,
    pub sums: Sums,
    /// Its self time in earlier summaries, less what samples have given to code without counters.
    pub spare_self_ns: i64,
    touched: bool,
}

#[derive(Default)]
pub(super) struct Sums {
    pub timed_calls: u64,
    /// With the untimed calls that each stands for.
    pub scaled: CallerStats,
    pub total_ns: i64,
    /// Of the calls that are not within another of their region.
    pub outermost_ns: i64,
    pub children_ns: i64,
    /// Of the children that have a path.
    pub path_children_ns: i64,
    pub waiting_ns: u64,
    /// Some of what looks like self time is that of untimed calls.
    pub hides_calls: bool,
}

impl Sums {
    pub fn self_ns(&self) -> i64 {
        self.total_ns.wrapping_sub(self.children_ns)
    }
}

/// What a thread keeps for one region.
pub(super) struct Lane {
    pub id: RegionId,
    pub open_calls: u32,
    pub is_named: bool,
    pub is_runtime: bool,
    pub spins: Option<WaitReason>,
    pub local_index: LocalIndex,
    pub durations: Recorder,
}

pub(super) struct Steps {
    steps: Vec<Step>,
    by_site: FxHashMap<u64, StepIndex>,
    /// The entries of `by_site` that were last used, each at the low bits of its site. The processor
    /// can fetch one before it knows the outer call, and so works on several events at once.
    recent: Vec<Option<(u64, StepIndex)>>,
    touched: Vec<StepIndex>,
    pub lanes: Vec<Lane>,
    by_region: FxHashMap<RegionIndex, u32>,
}

/// The path of a timed call, given that of the timed call around it.
pub(super) fn descend(
    catalog: &mut Catalog,
    outer: Option<PathIndex>,
    call: Call,
) -> Option<PathIndex> {
    let untimed_caller = call.caller.is_some_and(|caller| {
        catalog.coverage(caller) == Coverage::Counted
            && !outer.is_some_and(|outer| catalog.leads_into(outer, caller))
    });
    catalog.child(outer.filter(|_| !untimed_caller)?, call.region)
}

#[inline]
fn key(outer: Option<PathIndex>, site: u32) -> u64 {
    u64::from(outer.map_or(u32::MAX, |path| path.0)) << 32 | u64::from(site)
}

impl Steps {
    pub fn new() -> Self {
        let call = Call { site: 0, region: RegionIndex(0), caller: None };
        let root = Step {
            call,
            path: Some(PathIndex::ROOT),
            lane: 0,
            caller: None,
            sums: Sums::default(),
            spare_self_ns: 0,
            touched: false,
        };
        Self {
            steps: vec![root],
            by_site: FxHashMap::default(),
            recent: vec![None],
            touched: Vec::new(),
            lanes: Vec::new(),
            by_region: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn get(&mut self, outer: Option<PathIndex>, site: u32) -> Option<StepIndex> {
        let (key, place) = (key(outer, site), site as usize & (self.recent.len() - 1));
        match self.recent[place] {
            Some((known, step)) if known == key => Some(step),
            _ => {
                self.by_site.get(&key).copied().inspect(|&it| self.recent[place] = Some((key, it)))
            }
        }
    }

    /// The step of a call made under `outer`, which is added if it is new.
    pub fn find(&mut self, catalog: &mut Catalog, outer: StepIndex, call: Call) -> StepIndex {
        let outer = self[outer].path;
        self.get(outer, call.site).unwrap_or_else(|| {
            let outer = outer.filter(|_| self.steps.len() < MAX_STEPS);
            self.get(outer, call.site).unwrap_or_else(|| self.add(catalog, outer, call))
        })
    }

    #[cold]
    fn add(&mut self, catalog: &mut Catalog, outer: Option<PathIndex>, call: Call) -> StepIndex {
        let lane = *self.by_region.entry(call.region).or_insert_with(|| {
            self.lanes.push(Lane {
                id: catalog.id(call.region),
                open_calls: 0,
                is_named: catalog.is_named(call.region),
                is_runtime: catalog.is_runtime(call.region),
                spins: catalog.spins(call.region),
                local_index: LocalIndex::default(),
                durations: Recorder::default(),
            });
            self.lanes.len() as u32 - 1
        });
        let path = descend(catalog, outer, call);
        let index = StepIndex(self.steps.len() as u32);
        self.steps.push(Step {
            call,
            path,
            lane,
            caller: call.caller.or_else(|| catalog.path_region(outer?)),
            sums: Sums::default(),
            spare_self_ns: 0,
            touched: false,
        });
        self.by_site.insert(key(outer, call.site), index);
        self.recent.resize(self.steps.len().next_power_of_two().min(MAX_RECENT), None);
        index
    }

    /// Every step that has changed must be touched before the next summary.
    #[inline]
    pub fn touch(&mut self, index: StepIndex) -> &mut Step {
        let step = &mut self.steps[index.0 as usize];
        if !step.touched {
            step.touched = true;
            self.touched.push(index);
        }
        step
    }

    pub fn drain(&mut self, catalog: &Catalog, thread: &mut Thread, resolution_ns: u64) {
        for index in self.touched.drain(..) {
            let step = &mut self.steps[index.0 as usize];
            step.touched = false;
            let sums = std::mem::take(&mut step.sums);
            step.spare_self_ns = step.spare_self_ns.wrapping_add(sums.self_ns());
            if let Some(path) = step.path {
                thread.paths.entry(catalog.path_id(path)).or_default().add(&PathStats {
                    timed_calls: sums.timed_calls,
                    self_ns: sums.total_ns.wrapping_sub(sums.path_children_ns),
                    estimated_ns: sums.hides_calls.into(),
                });
            }
            if index == StepIndex::ROOT {
                continue;
            }
            let lane = &mut self.lanes[step.lane as usize];
            let blur_ns = sums.timed_calls.saturating_mul(resolution_ns);
            let is_blurred = |sum_ns: i64| sum_ns.max(0).unsigned_abs() < blur_ns;
            thread.regions.entry(lane.id).or_default().add(&RegionStats {
                timed_calls: sums.timed_calls,
                self_ns: sums.self_ns(),
                total_ns: sums.outermost_ns,
                self_estimated_ns: (sums.hides_calls || is_blurred(sums.self_ns())).into(),
                total_estimated_ns: is_blurred(sums.total_ns).into(),
                waiting_ns: sums.waiting_ns,
                durations: lane.durations.take(),
                ..RegionStats::default()
            });
            if let Some(caller) = step.caller.filter(|_| sums.scaled != CallerStats::default()) {
                thread.callers.entry((catalog.id(caller), lane.id)).or_default().add(&sums.scaled);
            }
        }
    }
}

impl Index<StepIndex> for Steps {
    type Output = Step;

    #[inline]
    fn index(&self, index: StepIndex) -> &Step {
        &self.steps[index.0 as usize]
    }
}

impl IndexMut<StepIndex> for Steps {
    #[inline]
    fn index_mut(&mut self, index: StepIndex) -> &mut Step {
        &mut self.steps[index.0 as usize]
    }
}
