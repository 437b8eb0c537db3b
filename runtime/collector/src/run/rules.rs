//! The run's filter: its verdicts in one image, its groups, and its replacement while the run goes on.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use vtop_abi::segment::{mode, timing};
use vtop_shared::aggregator::{Catalog, RegionIndex};
use vtop_shared::filter::{Filter, Matches, Subject, Verdict};
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{Notice, Profile, Region};

use super::Run;
use super::space::Space;
use crate::files::Files;
use crate::notices;

pub struct Rules {
    pub filter: Filter,
    /// Whether every call is timed and judged by those around it. It stays as the run began.
    pub has_stacks: bool,
    /// Once true, it stays so: what was not patched cannot come back.
    restricts: bool,
    matches: Mutex<Matches>,
}

impl Rules {
    pub fn new(filter: Filter) -> Arc<Self> {
        let (has_stacks, restricts) = (filter.needs_stacks(), filter.restricts());
        Arc::new(Self { filter, has_stacks, restricts, matches: Mutex::default() })
    }

    pub fn matches(&self) -> MutexGuard<'_, Matches> {
        self.matches.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn unmatched(&self) -> Option<Notice> {
        self.filter.unmatched(&self.matches()).as_deref().map(notices::unmatched)
    }

    /// Puts the regions that `summary` defines in their groups.
    pub fn group(&self, summary: &mut Profile, files: &Files) {
        for (&id, region) in summary.regions.iter_mut().filter(|_| self.filter.has_groups()) {
            let subject = Subject { region, symbol: &files.symbol(id, region) };
            if let Some(group) = self.filter.group(subject, &mut self.matches()) {
                region.group = group.into();
            }
        }
    }
}

/// What an image that is subject to a filter keeps of it.
pub struct Judge {
    pub rules: Arc<Rules>,
    pub rank: Option<u32>,
    /// Whether any call is to be kept off the timeline alone.
    pub thins_timeline: bool,
    verdicts: FxHashMap<RegionId, Verdict>,
    /// The slots that the filter has muted, each with its timing before that.
    muted: FxHashMap<u32, u8>,
}

impl Judge {
    /// A call that has passed the gate is on the timeline, unless its region has a limit.
    pub fn timeline_verdict(&self, id: RegionId) -> Verdict {
        self.verdicts.get(&id).copied().filter(|it| !it.is_excluded()).unwrap_or(Verdict::KEEP)
    }
}

impl Space {
    /// Returns whether the verdicts have changed.
    pub fn follow(&mut self, rules: &Arc<Rules>, rank: Option<u32>) -> bool {
        let is_current = |judge: &Judge| Arc::ptr_eq(&judge.rules, rules) && judge.rank == rank;
        if !rules.restricts || self.judge.as_ref().is_some_and(is_current) {
            return false;
        }
        let thins_timeline = rules.filter.limits_calls() || rules.filter.min_duration_ns > 0;
        let (rules, (verdicts, muted)) = (Arc::clone(rules), Default::default());
        let old = self.judge.replace(Judge { rules, rank, thins_timeline, verdicts, muted });
        for (slot, before) in old.into_iter().flat_map(|judge| judge.muted) {
            self.control().timing[slot as usize].store(before, Relaxed);
        }
        self.forget_calls();
        true
    }

    #[inline]
    pub fn verdict(&mut self, catalog: &Catalog, region: RegionIndex) -> Verdict {
        let Some(judge) = &self.judge else { return Verdict::KEEP };
        let id = catalog.id(region);
        judge.verdicts.get(&id).copied().unwrap_or_else(|| {
            let verdict =
                self.decide(id, catalog.definition(region).clone()).unwrap_or(Verdict::KEEP);
            self.judge.as_mut().map(|judge| judge.verdicts.insert(id, verdict));
            verdict
        })
    }

    #[cold]
    fn decide(&self, id: RegionId, mut region: Region) -> Option<Verdict> {
        let Judge { rules, rank, .. } = self.judge.as_ref()?;
        let mut modules = self.loaded().map(|loaded| &loaded.file.module);
        let mut symbol = Default::default();
        if let Some((module, index)) = modules.find_map(|it| Some((it, it.index_of(id, &region)?)))
        {
            if module.is_ignored(index) {
                return Some(Verdict::EXCLUDE);
            }
            if rules.filter.needs_sources() && !module.is_runtime(index) {
                region.source = module.source_of_function(region.offset);
            }
            symbol = module.symbol(index);
        }
        let subject = Subject { region: &region, symbol: &symbol };
        Some(rules.filter.verdict(*rank, subject, &mut rules.matches()))
    }

    /// Whether the counter in `slot` says how often its region is to have been called. That of an
    /// excluded one is told to stop timing.
    pub fn trusts_counter(&mut self, catalog: &Catalog, slot: u32, region: RegionIndex) -> bool {
        let is_excluded = self.verdict(catalog, region).is_excluded();
        let Some(judge) = &mut self.judge else { return true };
        let control = self.segment.control();
        if is_excluded
            && (!judge.rules.has_stacks || !judge.rules.filter.admits_rank(judge.rank))
            && let Some(told) = control.timing.get(slot as usize)
        {
            judge.muted.entry(slot).or_insert(told.swap(timing::MUTED, Relaxed));
            control.mode.0.fetch_or(mode::OVERRIDES, Relaxed);
        }
        !is_excluded && !judge.rules.has_stacks
    }
}

impl Run {
    /// Returns remarks on the new filter, or why it is refused.
    pub(super) fn change_filter(&mut self, mut filter: Filter) -> Result<Vec<String>, String> {
        let old = Arc::clone(&self.ledger.rules);
        if filter.needs_stacks() && !old.has_stacks {
            return Err(
                "rules on depths, call paths or callees need a run that began with one".into()
            );
        }
        self.bring_up_to_date();
        if self.ledger.run.finished {
            return Err("the run is over".into());
        }
        let remarks = self.review(&filter);
        filter.keep_groups_of(&old.filter);
        let (has_stacks, restricts) = (old.has_stacks, old.restricts || filter.restricts());
        self.ledger.rules =
            Arc::new(Rules { filter, has_stacks, restricts, matches: Mutex::default() });
        self.ledger.next.regions.extend(self.board.whole_run().regions.clone());
        self.bring_up_to_date();
        Ok(remarks)
    }

    fn review(&self, filter: &Filter) -> Vec<String> {
        let (seen, files) = (self.board.whole_run(), &self.ledger.files);
        let mut matches = Matches::default();
        for (&id, region) in &seen.regions {
            filter.verdict(
                None,
                Subject { region, symbol: &files.symbol(id, region) },
                &mut matches,
            );
        }
        for thread in seen.threads.values() {
            filter.admits_thread(&thread.name, thread.tid, &mut matches);
        }
        matches.extend(filter.paths(None).map(|path| path.pattern));
        let unmatched =
            filter.unmatched(&matches).map(|it| format!("So far, nothing has matched {it}"));
        let unpatched = (files.has_ignored_functions()).then(|| {
            "Functions that were excluded from the start stay so: they are not patched.".into()
        });
        unmatched.into_iter().chain(unpatched).collect()
    }
}
