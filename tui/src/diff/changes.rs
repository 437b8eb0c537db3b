//! Pairs up the regions of two runs. They go by name, because a new build has new ids.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use vtop_shared::profile::{Profile, Row, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    Calls,
    #[value(name = "self")]
    #[serde(rename = "self")]
    SelfTime,
    Total,
}

/// Of all regions of one name. `None` was not measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Figures {
    pub calls: Option<u64>,
    pub self_ns: Option<u64>,
    pub total_ns: Option<u64>,
    pub self_estimated: bool,
    pub total_estimated: bool,
}

impl Figures {
    /// Stands in where a run lacks a region that the other has. A region that is only sampled may
    /// well have been called.
    fn absent(other: Self) -> Self {
        Self {
            calls: other.calls.and(Some(0)),
            self_ns: Some(0),
            total_ns: Some(0),
            ..Self::default()
        }
    }

    fn add(&mut self, row: &Row, has_times: bool) {
        let add = |sum: &mut Option<u64>, figure: Option<u64>| {
            *sum = sum.iter().copied().chain(figure).reduce(u64::saturating_add);
        };
        add(&mut self.calls, row.calls);
        add(&mut self.self_ns, has_times.then_some(row.self_ns));
        add(&mut self.total_ns, has_times.then_some(row.total_ns));
        self.self_estimated |= row.self_is_estimate;
        self.total_estimated |= row.total_is_estimate;
    }

    pub fn get(self, metric: Metric) -> Option<u64> {
        match metric {
            Metric::Calls => self.calls,
            Metric::SelfTime => self.self_ns,
            Metric::Total => self.total_ns,
        }
    }
}

/// The figures of a run as a whole.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Whole {
    pub complete: bool,
    pub elapsed_ns: u64,
    pub thread_time_ns: u64,
    pub calls: u64,
}

pub struct Run {
    pub whole: Whole,
    regions: BTreeMap<String, Figures>,
}

impl Run {
    pub fn new(profile: &Profile, complete: bool) -> Self {
        let mut regions = BTreeMap::<_, Figures>::new();
        for row in profile.marked_rows() {
            let name = profile.region_name(row.id).to_owned();
            regions.entry(name).or_default().add(&row, profile.has_times(&row));
        }
        let overview = profile.overview(Scope::All);
        let (elapsed_ns, thread_time_ns) =
            (profile.span.duration_ns(), overview.times.thread_time_ns());
        Self {
            whole: Whole { complete, elapsed_ns, thread_time_ns, calls: overview.calls },
            regions,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    #[default]
    Both,
    New,
    Gone,
}

#[derive(Debug, Default, Serialize)]
pub struct Change {
    pub name: String,
    pub presence: Presence,
    pub old: Figures,
    pub new: Figures,
    /// The thresholds that it is past.
    pub exceeds: Vec<Metric>,
}

impl Change {
    pub fn difference(&self, metric: Metric) -> Option<i128> {
        Some(i128::from(self.new.get(metric)?) - i128::from(self.old.get(metric)?))
    }
}

pub struct Comparison {
    pub old: Whole,
    pub new: Whole,
    pub changes: Vec<Change>,
}

impl Comparison {
    /// In order of name, without the regions whose figures are the same.
    pub fn new(old: Run, new: Run) -> Self {
        let names: BTreeSet<_> = old.regions.keys().chain(new.regions.keys()).collect();
        let changes = names.into_iter().filter_map(|name| {
            let (presence, old, new) = match (old.regions.get(name), new.regions.get(name)) {
                (Some(&old), Some(&new)) if old != new => (Presence::Both, old, new),
                (Some(&old), None) => (Presence::Gone, old, Figures::absent(old)),
                (None, Some(&new)) => (Presence::New, Figures::absent(new), new),
                _ => return None,
            };
            Some(Change { name: name.clone(), presence, old, new, exceeds: Vec::new() })
        });
        Self { changes: changes.collect(), old: old.whole, new: new.whole }
    }
}
