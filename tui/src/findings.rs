//! What a profile says, in sentences. Each rule states only what is measured.

mod files;
mod gpu;
mod locks;
mod ranks;
mod serial;
mod teams;

use rustc_hash::FxHashMap;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{Overview, Profile, Row, Scope};

use crate::text;

const MIN_SHARE: f64 = 0.05;
const MIN_TRACED_NS: u64 = 1_000_000_000;
pub const HIGH_OVERHEAD: f64 = 0.10;
const MAX_REGIONS_PER_RULE: usize = 3;
const MAX_LIBRARY_DEPTH: usize = 8;
const NAME_CELLS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub rule: Rule,
    /// It holds names from the program, which are not escaped yet.
    pub sentence: String,
    /// Where the evidence is.
    pub region: Option<RegionId>,
    /// The part of the thread time that it explains.
    share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    LostEvents,
    Overhead,
    Running,
    Waiting,
    ContendedLock,
    LateRank,
    Imbalance,
    UnevenTeam,
    StarvedGpu,
    GpuWork,
    SlowFile,
    SerialPhase,
    NoCpu,
    SpreadOut,
}

impl Rule {
    pub fn doubts_the_data(self) -> bool {
        matches!(self, Self::LostEvents | Self::Overhead)
    }
}

/// Doubts about the data first, then the rest by the time explained. `rows` are those of all threads.
pub fn findings(profile: &Profile, rows: &[Row]) -> Vec<Finding> {
    findings_in(profile, Scope::All, rows, profile.overview(Scope::All))
}

/// The same for the `rows` and the `overview` of one scope.
pub fn findings_in(
    profile: &Profile,
    scope: Scope,
    rows: &[Row],
    overview: Overview,
) -> Vec<Finding> {
    let facts = Facts { profile, scope, rows, overview };
    let mut found = Vec::from_iter(facts.lost_events());
    if profile.traced_ns() < MIN_TRACED_NS || facts.overview.times.thread_time_ns() == 0 {
        return found;
    }
    if facts.overview.times.thread_time_ns() >= MIN_TRACED_NS / 2 {
        found.extend(facts.overhead());
    }
    let mut ranked = facts.contended_locks();
    // Those say more about the same time.
    let has_locks = !ranked.is_empty();
    let is_repeated = |it: &Finding| has_locks && it.region.is_some_and(|id| facts.takes_lock(id));
    ranked.extend(facts.running().chain(facts.waiting().filter(|it| !is_repeated(it))));
    ranked.extend(facts.no_cpu());
    let uneven = teams::finding(profile, scope, facts.overview.times.thread_time_ns());
    // It says why the threads wait.
    let is_explained = |it: &Finding| {
        let region = it.region.and_then(|id| profile.regions.get(&id));
        it.rule == Rule::Waiting && region.is_some_and(teams::waits_for_team)
    };
    ranked.retain(|it| {
        uneven.as_ref().is_none_or(|why| it.share > 2.0 * why.share || !is_explained(it))
    });
    ranked.extend(uneven.or_else(|| facts.serial_phase()));
    ranked.splice(..0, facts.slow_files());
    ranked.sort_by(|a, b| b.share.total_cmp(&a.share));
    if scope == Scope::All {
        // First, as the threads of a launcher, MPI and CUDA add much time that nobody waits for.
        let first = [ranks::findings(profile), gpu::findings(profile, rows)].concat();
        ranked.retain(|it| first.iter().all(|first| first.region != it.region));
        ranked.splice(..0, first);
    }
    if ranked.is_empty() {
        ranked.extend(facts.spread_out());
    }
    found.extend(ranked);
    found
}

struct Facts<'a> {
    profile: &'a Profile,
    scope: Scope,
    rows: &'a [Row],
    overview: Overview,
}

impl Facts<'_> {
    fn lost_events(&self) -> Option<Finding> {
        let lost = self.profile.lost_events;
        (lost > 0).then(|| {
            let events = text::plural(lost, "event");
            let counts = if self.profile.gpus.dropped_records > 0 {
                "and GPU counts too low"
            } else {
                "counts are exact"
            };
            let sentence = format!("vtop lost {events}: times are incomplete, {counts}.");
            Finding { rule: Rule::LostEvents, sentence, region: None, share: 0.0 }
        })
    }

    fn overhead(&self) -> Option<Finding> {
        let share = self.overview.overhead().filter(|&share| share > HIGH_OVERHEAD)?;
        let sentence = format!("Tracing slows the program by ~{}.", text::whole_percent(share));
        Some(Finding { rule: Rule::Overhead, sentence, region: None, share })
    }

    fn running(&self) -> impl Iterator<Item = Finding> {
        self.largest(|row| row.self_ns.saturating_sub(row.stats.waiting_ns)).map(|(row, share)| {
            let (name, figure) = (self.name(row.id), figure(row, share));
            let sentence = match row.calls {
                Some(calls @ 2..) => {
                    format!("{name} takes {figure} of the time, in {} calls.", text::count(calls))
                }
                _ => format!("{name} takes {figure} of the time."),
            };
            Finding { rule: Rule::Running, sentence, region: Some(row.id), share }
        })
    }

    fn waiting(&self) -> impl Iterator<Item = Finding> {
        self.largest(|row| row.stats.waiting_ns.min(row.self_ns)).map(|(row, share)| {
            let (name, figure) = (self.name(row.id), figure(row, share));
            let place = match self.main_caller(row.id) {
                Some(caller) => format!("{name}, mostly under {},", self.name(caller)),
                None => name,
            };
            let sentence = format!("Waiting in {place} takes {figure}.");
            Finding { rule: Rule::Waiting, sentence, region: Some(row.id), share }
        })
    }

    fn no_cpu(&self) -> Option<Finding> {
        let share = self.share(self.overview.times.runnable_ns);
        (share >= MIN_SHARE).then(|| {
            let figure = text::whole_percent(share);
            let sentence = format!("Waiting for a free CPU takes {figure} of the time.");
            Finding { rule: Rule::NoCpu, sentence, region: None, share }
        })
    }

    fn spread_out(&self) -> Option<Finding> {
        let row = self.rows.iter().max_by_key(|row| row.self_ns).filter(|row| row.self_ns > 0)?;
        let share = self.share(row.self_ns);
        let (name, figure) = (self.name(row.id), figure(row, share));
        let sentence = format!("Time is spread out: the largest region, {name}, takes {figure}.");
        Some(Finding { rule: Rule::SpreadOut, sentence, region: Some(row.id), share })
    }

    /// The few regions in which `time_ns` is a share worth a sentence.
    fn largest(&self, time_ns: impl Fn(&Row) -> u64) -> impl Iterator<Item = (&Row, f64)> {
        let shares = self.rows.iter().map(|row| (row, self.share(time_ns(row))));
        let mut large: Vec<_> = shares
            .filter(|&(row, share)| share >= MIN_SHARE && !self.profile.is_on_gpu(row.id))
            .collect();
        large.sort_by(|a, b| b.1.total_cmp(&a.1));
        large.into_iter().take(MAX_REGIONS_PER_RULE)
    }

    /// The caller under which the region has more than half of its self time. For a region of a
    /// library, that is the one that called into the library.
    fn main_caller(&self, region: RegionId) -> Option<RegionId> {
        let paths = &self.profile.paths;
        let module = |id| self.profile.regions.get(&id).map(|region| &region.module);
        let is_in_its_library = |id| module(id) == module(region).filter(|it| it.contains(".so"));
        let own: FxHashMap<_, _> = paths.iter().filter(|(_, path)| path.region == region).collect();
        let mut by_caller = FxHashMap::<Option<RegionId>, i128>::default();
        for (id, stats) in self.profile.threads_in(self.scope).flat_map(|(_, thread)| &thread.paths)
        {
            if let Some(&path) = own.get(id) {
                let above = std::iter::successors(Some(path), |it| paths.get(&it.parent)).skip(1);
                let mut above = above.take(MAX_LIBRARY_DEPTH).map(|it| it.region);
                let caller = above.clone().find(|&it| !is_in_its_library(it)).or(above.next());
                *by_caller.entry(caller).or_default() += i128::from(stats.self_ns.max(0));
            }
        }
        let all_ns: i128 = by_caller.values().sum();
        by_caller.into_iter().find(|&(_, self_ns)| 2 * self_ns > all_ns)?.0
    }

    fn share(&self, time_ns: u64) -> f64 {
        time_ns as f64 / self.overview.times.thread_time_ns() as f64
    }

    fn name(&self, region: RegionId) -> String {
        short_name(self.profile, region)
    }
}

fn short_name(profile: &Profile, region: RegionId) -> String {
    text::shorten(profile.region_name(region), NAME_CELLS)
}

fn figure(row: &Row, share: f64) -> String {
    text::estimate(text::whole_percent(share), row.self_is_estimate)
}
