//! The sheets of regions: one by one, summed up, along the call tree, and by caller.

use std::collections::BTreeMap;

use vtop_shared::profile::{CallerStats, NAME_LOST, Node, Profile, Region, Row, Scope, Tree};

use super::sheet::Value::{Count, Flag, Id, Name, Share, Text, Time};
use super::sheet::{Field, Sheet, field};
use super::views::Sort;

/// Deeper levels of a call tree are told apart by their DEPTH alone.
const MAX_INDENT: usize = 40;

/// The figures of several regions. Their totals would overlap, so there is none.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub regions: u64,
    pub self_ns: u64,
    pub is_estimate: bool,
    calls: Option<u64>,
    has_uncounted: bool,
}

impl Sum {
    pub fn add(&mut self, row: &Row) {
        self.regions += 1;
        self.self_ns = self.self_ns.saturating_add(row.self_ns);
        self.is_estimate |= row.self_is_estimate;
        self.calls = self.calls.into_iter().chain(row.calls).reduce(u64::saturating_add);
        self.has_uncounted |= row.calls.is_none();
    }
}

pub struct View<'a> {
    profile: &'a Profile,
    thread_time_ns: u64,
}

impl<'a> View<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self { profile, thread_time_ns: profile.overview(Scope::All).times.thread_time_ns() }
    }

    pub fn self_time(&self, self_ns: Option<u64>, is_estimate: bool) -> [Field; 2] {
        let share = (self_ns.filter(|_| self.thread_time_ns > 0))
            .map(|ns| Share(ns as f64 / self.thread_time_ns as f64));
        [field("self_ns", "SELF", self_ns.map(Time)), field("self_share", "SELF%", share)]
            .map(|field| field.estimate(is_estimate))
    }

    /// The columns that the summary at exit has too.
    pub fn brief_region(&self, row: &Row) -> Vec<Field> {
        let time = |ns| self.profile.has_times(row).then_some(ns);
        let is_waiting = row.stats.waiting_ns > row.self_ns / 2 && row.self_ns > 0;
        let is_on_gpu = self.profile.is_on_gpu(row.id);
        let remark = if is_on_gpu {
            " (GPU)"
        } else if is_waiting {
            " (waiting)"
        } else {
            ""
        };
        let name = self.profile.region_name(row.id).into();
        let mut fields = vec![field("name", "REGION", Name { name, indent: 0, remark })];
        let [own, share] = self.self_time(time(row.self_ns), row.self_is_estimate);
        // A device's time is no share of the threads'.
        fields.extend([own, if is_on_gpu { field("self_share", "SELF%", None) } else { share }]);
        fields.extend([
            field("total_ns", "TOTAL", time(row.total_ns).map(Time))
                .estimate(row.total_is_estimate),
            field("calls", "CALLS", row.calls.map(Count)),
        ]);
        fields
    }

    pub fn region(&self, row: &Row) -> Vec<Field> {
        let region = self.profile.regions.get(&row.id);
        let durations = &row.stats.durations;
        let mean_ns = row.mean_ns().filter(|_| self.profile.has_times(row));
        let mut fields = self.brief_region(row);
        fields.extend([
            field("avg_ns", "AVG", mean_ns.map(Time)).estimate(row.total_is_estimate),
            field("min_ns", "", durations.min_ns().map(Time)),
            field("p50_ns", "", durations.percentile_ns(0.5).map(Time)),
            field("p99_ns", "P99", durations.percentile_ns(0.99).map(Time)).estimate(row.estimated),
            field("max_ns", "MAX", durations.max_ns().map(Time)).at_least(row.estimated),
            field("timed_calls", "", Count(row.stats.timed_calls)),
            field("estimated", "", Flag(row.estimated)),
            field("self_estimated", "", Flag(row.self_is_estimate)),
            field("total_estimated", "", Flag(row.total_is_estimate)),
            field("group", "", region.map(|region| Text(region.group.clone()))),
            field("module", "", region.map(|region| Text(region.module.clone()))),
        ]);
        fields
    }

    pub fn sums(&self, rows: &[Row], heading: &'static str, key: fn(&Region) -> &String) -> Sheet {
        let mut sums = BTreeMap::<&str, Sum>::new();
        for row in rows {
            let name = self.profile.regions.get(&row.id).map_or(NAME_LOST, |it| key(it));
            sums.entry(name).or_default().add(row);
        }
        let mut sheet = Sheet::new(Default::default(), sums, |(name, sum): (&str, Sum)| {
            let mut fields = vec![field("name", heading, Text(name.into()))];
            fields.extend(self.self_time(Some(sum.self_ns), sum.is_estimate));
            fields.extend([
                field("calls", "CALLS", sum.calls.map(Count)).at_least(sum.has_uncounted),
                field("regions", "REGIONS", Count(sum.regions)),
                field("self_estimated", "", Flag(sum.is_estimate)),
            ]);
            fields
        });
        sheet.sort(Sort::SelfTime.key());
        sheet
    }

    pub fn tree(&self, rows: &[Row]) -> Sheet {
        let tree = Tree::new(self.profile, Scope::All);
        let paths = tree.walk(rows).map(|(node, is_partial)| (Some(node), is_partial));
        let has_losses = self.profile.lost_events > 0;
        Sheet::new((None, false), paths, |(node, is_partial): (Option<&Node>, bool)| {
            let name = node.map(|node| Name {
                name: self.profile.region_name(node.region).into(),
                indent: node.depth.min(MAX_INDENT),
                remark: "",
            });
            let calls = node.map(|node| node.timed_calls).filter(|&calls| calls > 0 || !is_partial);
            let self_is_estimate = has_losses || node.is_some_and(|node| node.self_is_estimate);
            let total_is_estimate = has_losses || node.is_some_and(|node| node.total_is_estimate);
            let mut fields = vec![field("name", "REGION", name)];
            fields.extend(self.self_time(node.map(|node| node.self_ns), self_is_estimate));
            fields.extend([
                field("total_ns", "TOTAL", node.map(|it| Time(it.total_ns)))
                    .estimate(total_is_estimate),
                field("timed_calls", "CALLS", calls.map(Count)).at_least(is_partial),
                field("depth", "DEPTH", node.map(|node| Id(node.depth as u64))),
                field("estimated", "", Flag(is_partial)),
                field("self_estimated", "", Flag(self_is_estimate)),
                field("total_estimated", "", Flag(total_is_estimate)),
            ]);
            fields
        })
    }

    /// Callees by falling self time, each with its callers.
    pub fn callers(&self, rows: &[Row]) -> Sheet {
        let mut callers = self.profile.callers_by_callee();
        let pairs = rows.iter().flat_map(|row| {
            callers.remove(&row.id).into_iter().flatten().map(move |caller| (row, caller))
        });
        let blank = Row::blank();
        Sheet::new((&blank, (blank.id, CallerStats::default())), pairs, |(row, (caller, stats))| {
            let (callee, caller) =
                (self.profile.region_name(row.id), self.profile.region_name(caller));
            let stats = row.limit(stats);
            let (calls, is_estimate) = (row.calls.and(Some(stats.calls)), row.has_scaled_callers());
            vec![
                field("", "REGION <- CALLER", Text(format!("{callee} <- {caller}"))),
                field("name", "", Text(callee.into())),
                field("caller", "", Text(caller.into())),
                field("total_ns", "TOTAL", Time(stats.total_ns)).estimate(is_estimate),
                field("calls", "CALLS", calls.map(Count)).estimate(is_estimate),
                field("estimated", "", Flag(is_estimate)),
            ]
        })
    }
}
