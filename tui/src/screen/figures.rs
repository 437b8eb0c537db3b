//! The sums that the views share, made once for each update and not for each frame.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{CounterId, Counts, Overview, Profile, Row, Scope, Tree};

use super::history::History;
use super::link::ResidentBytes;
use super::spellings::Spellings;
use crate::findings::{self, Finding};
use crate::report::counters;

pub const SECOND_NS: u64 = 1_000_000_000;
const HISTORY_SECONDS: usize = 60;
const MIN_SHARE_IN_HISTORY: f64 = 0.001;
/// How long a headline stays before another may take its place.
const HEADLINE_NS: u64 = 3 * SECOND_NS;

#[derive(Clone, Copy)]
pub struct Rates {
    pub calls_per_second: f64,
    pub idle: Option<f64>,
    pub cores: f64,
}

#[derive(Default)]
pub struct Figures {
    /// By falling self time.
    pub rows: Vec<Row>,
    indices: FxHashMap<RegionId, usize>,
    pub spellings: Arc<Spellings>,
    /// That of each row among the `spellings`.
    pub places: Vec<u32>,
    pub overview: Overview,
    /// Over the last second, or over all of a run that has no updates. `None` while tracing is off.
    pub rates: Option<Rates>,
    /// For each row, the calls that `rates` sums up, and in how many seconds. `None` stands for all.
    latest_calls: Option<Vec<u64>>,
    latest_seconds: f64,
    /// One entry for each second, oldest first.
    pub history: VecDeque<Option<Rates>>,
    history_second: u64,
    /// The histories are of a whole run in equal steps, and not of its last seconds.
    pub has_whole_history: bool,
    /// Over the time of `rates`: a sum per second, and any other counter as it is.
    pub counter_rates: FxHashMap<CounterId, f64>,
    pub counter_history: VecDeque<FxHashMap<CounterId, f64>>,
    pub resident_bytes: Option<u64>,
    /// The headline is first.
    pub findings: Vec<Finding>,
    headline_since_ns: u64,
    pub tree: Tree,
    /// The share of each second that a region has as self time, if it is worth drawing.
    pub region_history: VecDeque<Arc<FxHashMap<RegionId, f64>>>,
    /// How many regions have estimated times.
    pub estimated: usize,
}

/// Each sum per second, and their ratios.
pub fn counter_rates(counts: &Counts, seconds: f64) -> impl Iterator<Item = (CounterId, f64)> {
    let sums = counts.iter().map(move |(&id, it)| (id, it.amount() as f64 / seconds));
    sums.chain(counters::ratios(counts).map(|it| (CounterId::of(it.name), it.level.last)))
}

impl Figures {
    /// What the next update goes on from.
    pub fn with_history_only(&self) -> Self {
        Self {
            history: self.history.clone(),
            spellings: Arc::clone(&self.spellings),
            history_second: self.history_second,
            counter_history: self.counter_history.clone(),
            region_history: self.region_history.clone(),
            findings: self.findings.clone(),
            headline_since_ns: self.headline_since_ns,
            ..Self::default()
        }
    }

    /// `recent` holds the latest updates, which may run past a frozen `profile`.
    pub fn update(
        &mut self,
        profile: &Profile,
        scope: Scope,
        recent: &VecDeque<Profile>,
        resident_bytes: &ResidentBytes,
    ) {
        self.rows = profile.rows(scope);
        self.indices = self.rows.iter().zip(0..).map(|(row, index)| (row.id, index)).collect();
        if !self.spellings.are_of(profile) {
            self.spellings = Spellings::new(profile).into();
        }
        self.places = self.rows.iter().map(|row| self.spellings.place(row.id)).collect();
        self.overview = profile.overview(scope);
        self.tree = Tree::new(profile, scope);
        self.estimated = self.rows.iter().filter(|row| row.estimated).count();
        self.update_rates(profile, scope, recent);
        self.update_findings(profile, scope);
        let mut pids: Vec<_> = profile.threads_in(scope).map(|(_, thread)| thread.pid).collect();
        pids.sort_unstable();
        pids.dedup();
        self.resident_bytes =
            pids.iter().filter_map(|pid| resident_bytes.get(pid).copied()).reduce(|a, b| a + b);
    }

    pub fn set_whole_history(&mut self, history: &History) {
        (self.history, self.counter_history) = history.rates().unzip();
        self.has_whole_history = true;
    }

    pub fn index(&self, region: RegionId) -> Option<usize> {
        self.indices.get(&region).copied()
    }

    pub fn row(&self, region: RegionId) -> Option<&Row> {
        Some(&self.rows[self.index(region)?])
    }

    /// What shares are taken of.
    pub fn thread_time_ns(&self) -> u64 {
        self.overview.times.thread_time_ns()
    }

    pub fn calls_per_second(&self, row: &Row) -> Option<u64> {
        let all = row.calls.filter(|_| self.rates.is_some())?;
        let calls = match &self.latest_calls {
            Some(latest) => latest[self.index(row.id)?],
            None => all,
        };
        Some((calls as f64 / self.latest_seconds).round() as u64)
    }

    /// How much longer the threads would take if every call of a region were timed.
    pub fn cost_of_timing(&self, row: &Row) -> Option<f64> {
        let timed_calls: f64 = self.rows.iter().map(|row| row.stats.timed_calls as f64).sum();
        let call_ns = self.overview.times.timing_ns as f64 / timed_calls;
        let more_calls = row.stats.calls.saturating_sub(row.stats.timed_calls) as f64;
        Some(more_calls * call_ns / self.thread_time_ns() as f64).filter(|_| call_ns.is_normal())
    }

    fn update_rates(&mut self, profile: &Profile, scope: Scope, recent: &VecDeque<Profile>) {
        let end_ns = profile.span.end_ns;
        let is_finished = profile.run.as_ref().is_some_and(|run| run.finished);
        let last_second = end_ns.saturating_sub(SECOND_NS) + 1..=end_ns;
        let mut latest: Vec<_> =
            recent.iter().filter(|news| last_second.contains(&news.span.end_ns)).collect();
        let mut selves_ns = Vec::new();
        if is_finished || latest.is_empty() {
            latest = vec![profile];
        } else {
            let calls;
            (calls, selves_ns) = self.sum_by_row(&latest, scope);
            self.latest_calls = Some(calls);
        }
        let (mut sum, mut traced_ns) = (Overview::default(), 0_u64);
        let mut counts = counters::with_zeros(profile, Counts::new());
        for part in &latest {
            part.counts(scope)
                .into_iter()
                .for_each(|(id, it)| counts.entry(id).or_default().add(it));
            let overview = part.overview(scope);
            sum.calls = sum.calls.saturating_add(overview.calls);
            sum.times.add(&overview.times);
            traced_ns = traced_ns.saturating_add(part.traced_ns());
        }
        self.latest_seconds = traced_ns as f64 / SECOND_NS as f64;
        self.rates = (traced_ns > 0).then(|| Rates {
            calls_per_second: sum.calls as f64 / self.latest_seconds,
            idle: sum.times.idle_rate(),
            cores: sum.times.busy_ns as f64 / traced_ns as f64,
        });
        let rates = counter_rates(&counts, self.latest_seconds);
        let levels = profile.counters.levels.iter().map(|(&id, level)| (id, level.last));
        self.counter_rates = rates.chain(levels).filter(|_| traced_ns > 0).collect();
        if self.latest_calls.is_some() && end_ns / SECOND_NS != self.history_second {
            let passed = (end_ns / SECOND_NS).abs_diff(self.history_second);
            self.history_second = end_ns / SECOND_NS;
            // An update of a large profile stands for several seconds.
            let covered = end_ns.saturating_sub(latest[0].span.start_ns).div_ceil(SECOND_NS);
            let shares =
                self.rows.iter().zip(selves_ns).map(|(row, ns)| {
                    (row.id, ns as f64 / sum.times.thread_time_ns().max(1) as f64)
                });
            let shares =
                Arc::new(shares.filter(|&(_, share)| share >= MIN_SHARE_IN_HISTORY).collect());
            for _ in 0..passed.min(covered).clamp(1, HISTORY_SECONDS as u64) {
                self.add_to_history(Arc::clone(&shares));
            }
        }
    }

    /// The calls and the self time that each row has in `parts`.
    fn sum_by_row(&self, parts: &[&Profile], scope: Scope) -> (Vec<u64>, Vec<i64>) {
        let (mut calls, mut selves_ns) =
            (vec![0_u64; self.rows.len()], vec![0_i64; self.rows.len()]);
        let threads = parts.iter().flat_map(|part| part.threads_in(scope));
        for (&id, stats) in threads.flat_map(|(_, thread)| &thread.regions) {
            if let Some(index) = self.index(id) {
                calls[index] = calls[index].saturating_add(stats.calls);
                selves_ns[index] = selves_ns[index].saturating_add(stats.self_ns);
            }
        }
        (calls, selves_ns)
    }

    fn add_to_history(&mut self, shares: Arc<FxHashMap<RegionId, f64>>) {
        self.history.push_back(self.rates);
        self.history.drain(..self.history.len().saturating_sub(HISTORY_SECONDS));
        self.region_history.push_back(shares);
        self.region_history.drain(..self.region_history.len() - self.history.len());
        self.counter_history.push_back(self.counter_rates.clone());
        self.counter_history.drain(..self.counter_history.len() - self.history.len());
    }

    /// Keeps a young headline first for as long as it is still true, so that it can be read.
    fn update_findings(&mut self, profile: &Profile, scope: Scope) {
        let subject = |finding: &Finding| (finding.rule, finding.region);
        let headline = self.findings.first().map(subject);
        self.findings = findings::findings_in(profile, scope, &self.rows, self.overview);
        let is_young = profile.span.end_ns < self.headline_since_ns.saturating_add(HEADLINE_NS);
        let has_doubts = self.findings.first().is_some_and(|first| first.rule.doubts_the_data());
        match self.findings.iter().position(|finding| Some(subject(finding)) == headline) {
            Some(0) => {}
            Some(index) if is_young && !has_doubts => self.findings[..=index].rotate_right(1),
            _ => self.headline_since_ns = profile.span.end_ns,
        }
    }
}
