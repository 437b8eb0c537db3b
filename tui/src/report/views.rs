//! The sheets of `--by`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use clap::ValueEnum;
use vtop_shared::ids::{ImageKey, RegionId};
use vtop_shared::profile::{
    CallerStats, Overview, Profile, Region, RegionStats, Row, Scope, Thread, ThreadTimes, Timing,
};

use super::counters;
use super::gpu;
use super::mpi;
use super::sheet::Value::{Count, Flag, Id, Name, Share, Text, Time};
use super::sheet::{Field, Sheet, field};
use super::usage;
use crate::screen::tree::{Node, Tree};

/// Deeper levels of a call tree are told apart by their DEPTH alone.
const MAX_INDENT: usize = 40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum By {
    #[default]
    Region,
    Thread,
    Process,
    Rank,
    Module,
    Group,
    Tree,
    Callers,
    Loop,
    Counter,
    CounterRegion,
    CounterThread,
    Wait,
    Lock,
    Heap,
    File,
    Message,
    MessageSize,
    Collective,
    Transfer,
    Imbalance,
    Parallel,
    Gpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Sort {
    #[value(name = "self")]
    SelfTime,
    Total,
    Calls,
    Avg,
    P99,
    Max,
    Busy,
    Idle,
    Live,
    Name,
}

impl Sort {
    fn key(self) -> &'static str {
        match self {
            Self::SelfTime => "self_ns",
            Self::Total => "total_ns",
            Self::Calls => "calls",
            Self::Avg => "avg_ns",
            Self::P99 => "p99_ns",
            Self::Max => "max_ns",
            Self::Busy => "busy_ns",
            Self::Idle => "idle_ns",
            Self::Live => "live_bytes",
            Self::Name => "name",
        }
    }
}

pub fn sheet(profile: &Profile, rows: &[Row], by: By, sort: Option<Sort>) -> anyhow::Result<Sheet> {
    let view = View::new(profile);
    let is_missing = matches!(by, By::Lock | By::Heap | By::File) && !usage::is_measured(profile);
    ensure!(!is_missing, "--by {} needs a run that was recorded with --resources=on", name_of(by));
    let mut sheet = match by {
        By::Region => Sheet::new(&blank_row(), rows, |row| view.region(row)),
        By::Thread => Sheet::new(
            &Thread::default(),
            profile.threads.values().filter(|it| !it.is_stream()),
            thread,
        ),
        By::Process => processes(profile),
        By::Rank => ranks(profile)?,
        By::Module => view.sums(rows, "MODULE", |region| &region.module),
        By::Group => view.sums(rows, "GROUP", |region| &region.group),
        By::Tree => view.tree(rows),
        By::Callers => view.callers(rows),
        By::Loop => super::loops::sheet(profile, rows),
        By::Counter => counters::totals(profile),
        By::CounterRegion => counters::by_region(profile),
        By::CounterThread => counters::by_thread(profile),
        By::Wait => counters::waits(profile),
        By::Gpu => gpu::sheet(profile, rows),
        By::Lock => usage::locks(profile),
        By::Heap => usage::heap(profile),
        By::File => usage::files(profile),
        By::Message => mpi::messages(profile)?,
        By::MessageSize => mpi::sizes(profile)?,
        By::Collective => mpi::collectives(profile)?,
        By::Transfer => mpi::transfers(profile)?,
        By::Parallel => super::openmp::sheet(profile),
        By::Imbalance => mpi::imbalances(profile)?,
    };
    if let Some(sort) = sort {
        let (sort_name, by_name) = (name_of(sort), name_of(by));
        let is_sorted = by != By::Tree && sheet.sort(sort.key());
        ensure!(is_sorted, "--by {by_name} cannot be sorted by {sort_name}");
    }
    Ok(sheet)
}

/// What a table without rows says in their place.
pub fn why_empty(by: By) -> Option<&'static str> {
    Some(match by {
        By::Loop => "No sample met a loop.",
        By::Wait => "No thread was idle.",
        By::Lock => "No thread was seen to wait for a lock.",
        By::File => "No file or socket was read or written.",
        By::Gpu => "No work on a GPU was traced.",
        By::Parallel => "No parallel region of OpenMP was traced.",
        _ => return None,
    })
}

pub fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

/// After a loss, a callee's time may have gone to its caller, so no time counts as measured.
pub fn marked_rows(profile: &Profile) -> Vec<Row> {
    let mut rows = profile.rows(Scope::All);
    for row in rows.iter_mut().filter(|_| profile.lost_events > 0) {
        (row.estimated, row.self_is_estimate, row.total_is_estimate) = (true, true, true);
    }
    rows
}

pub fn blank_row() -> Row {
    Row::new(RegionId(0), None, RegionStats::default())
}

/// False for a muted region, whose time is its callers'.
pub fn has_times(profile: &Profile, row: &Row) -> bool {
    let timing = profile.run.as_ref().and_then(|run| run.timing.get(&row.id));
    row.total_ns > 0 || timing != Some(&Timing::Muted)
}

/// A thinned call counts for several of its caller's, also if all calls happened to be timed.
pub fn has_scaled_callers(callee: &Row) -> bool {
    callee.estimated || callee.stats.thinned
}

/// Scaling can overshoot, but no caller has more of a callee's calls or time than there is.
pub fn limit_to_callee(caller: CallerStats, callee: &Row) -> CallerStats {
    if !has_scaled_callers(callee) {
        return caller;
    }
    CallerStats {
        calls: caller.calls.min(callee.calls.unwrap_or(u64::MAX)),
        total_ns: caller.total_ns.min(callee.total_ns),
    }
}

/// For each callee, its callers, by falling time.
pub fn callers_by_callee(profile: &Profile) -> BTreeMap<RegionId, Vec<(RegionId, CallerStats)>> {
    let mut sums = BTreeMap::<_, CallerStats>::new();
    for (&pair, stats) in profile.threads_in(Scope::All).flat_map(|(_, thread)| &thread.callers) {
        sums.entry(pair).or_default().add(stats);
    }
    let mut callers = BTreeMap::<_, Vec<_>>::new();
    for ((caller, callee), stats) in sums {
        callers.entry(callee).or_default().push((caller, stats));
    }
    for list in callers.values_mut() {
        list.sort_by_key(|&(_, stats)| Reverse((stats.total_ns, stats.calls)));
    }
    callers
}

/// Each path before its children, the heaviest first, and whether it has more calls than it knows.
pub fn paths<'a>(tree: &'a Tree, rows: &[Row]) -> impl Iterator<Item = (&'a Node, bool)> + use<'a> {
    let thinned: BTreeSet<_> = rows.iter().filter(|row| row.estimated).map(|row| row.id).collect();
    let children = |parent, is_partial| {
        tree.heaviest_first(parent).into_iter().rev().map(move |index| (index, is_partial))
    };
    let mut pending: Vec<_> = children(None, false).collect();
    std::iter::from_fn(move || {
        let (index, is_under_partial) = pending.pop()?;
        let node = &tree.nodes[index];
        // A path's calls are all known only if every call along it was timed.
        let is_partial = is_under_partial || thinned.contains(&node.region);
        pending.extend(children(Some(index), is_partial));
        Some((node, is_partial))
    })
}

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
        let time = |ns| has_times(self.profile, row).then_some(ns);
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

    fn region(&self, row: &Row) -> Vec<Field> {
        let region = self.profile.regions.get(&row.id);
        let durations = &row.stats.durations;
        let mean_ns = row.mean_ns().filter(|_| has_times(self.profile, row));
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

    fn sums(&self, rows: &[Row], heading: &'static str, key: fn(&Region) -> &String) -> Sheet {
        let mut sums = BTreeMap::<&str, Sum>::new();
        for row in rows {
            let name = self.profile.regions.get(&row.id).map_or("(name lost)", |it| key(it));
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

    fn tree(&self, rows: &[Row]) -> Sheet {
        let tree = Tree::new(self.profile, Scope::All);
        let paths = paths(&tree, rows).map(|(node, is_partial)| (Some(node), is_partial));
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
    fn callers(&self, rows: &[Row]) -> Sheet {
        let mut callers = callers_by_callee(self.profile);
        let pairs = rows.iter().flat_map(|row| {
            callers.remove(&row.id).into_iter().flatten().map(move |caller| (row, caller))
        });
        let blank = blank_row();
        Sheet::new((&blank, (blank.id, CallerStats::default())), pairs, |(row, (caller, stats))| {
            let (callee, caller) =
                (self.profile.region_name(row.id), self.profile.region_name(caller));
            let stats = limit_to_callee(stats, row);
            let (calls, is_estimate) = (row.calls.and(Some(stats.calls)), has_scaled_callers(row));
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

fn thread(thread: &Thread) -> Vec<Field> {
    let id = |id: u32| (thread.folded == 0).then_some(Id(id.into()));
    let mut fields = vec![
        field("name", "THREAD", Text(thread_name(thread))),
        field("pid", "PID", id(thread.pid)),
        field("tid", "TID", id(thread.tid)),
    ];
    fields.extend(activity(&thread.times, calls_of(thread)));
    fields
}

pub fn thread_name(thread: &Thread) -> String {
    match thread.folded {
        0 => thread.name.clone(),
        folded => format!("{folded} {}", thread.name),
    }
}

fn calls_of(thread: &Thread) -> u64 {
    thread.regions.values().map(|stats| stats.calls).fold(0, u64::saturating_add)
}

/// In one pass over the threads, since a run may have thousands of processes.
fn sums_by_process(profile: &Profile) -> BTreeMap<ImageKey, Overview> {
    let mut sums = BTreeMap::<ImageKey, Overview>::new();
    for (key, thread) in profile.host_threads_in(Scope::All) {
        let sum = sums.entry(key.image).or_default();
        sum.calls = sum.calls.saturating_add(calls_of(thread));
        sum.threads = sum.threads.saturating_add(thread.folded.max(1));
        sum.times.add(&thread.times);
    }
    sums
}

fn processes(profile: &Profile) -> Sheet {
    Sheet::new(Default::default(), sums_by_process(profile), |(image, sum)| {
        process(profile, image, sum)
    })
}

fn ranks(profile: &Profile) -> anyhow::Result<Sheet> {
    let sums = sums_by_process(profile).into_iter();
    let mut sums: Vec<_> = sums.filter(|&(image, _)| profile.rank_of(image).is_some()).collect();
    ensure!(!sums.is_empty(), "no process of this run called MPI_Init: use --by process");
    sums.sort_by_key(|&(image, _)| profile.order_of(image));
    Ok(Sheet::new(Default::default(), sums, |(image, sum)| {
        let mut fields = process(profile, image, sum);
        fields.insert(1, field("rank", "RANK", profile.rank_of(image).map(|it| Id(it.into()))));
        fields
    }))
}

fn process(profile: &Profile, image: ImageKey, sum: Overview) -> Vec<Field> {
    let mut fields = vec![
        field("name", "COMMAND", Text(process_name(profile, image))),
        field("pid", "PID", profile.processes.get(&image).map(|it| Id(it.pid.into()))),
        field("threads", "THREADS", Count(sum.threads)),
    ];
    fields.extend(activity(&sum.times, sum.calls));
    fields
}

pub fn process_name(profile: &Profile, image: ImageKey) -> String {
    profile.processes.get(&image).map_or("ended processes".into(), |it| it.command.join(" "))
}

fn activity(times: &ThreadTimes, calls: u64) -> [Field; 5] {
    [
        field("busy_ns", "BUSY", Time(times.busy_ns)),
        field("runnable_ns", "RUNNABLE", Time(times.runnable_ns)),
        field("idle_ns", "IDLE", Time(times.idle_ns)),
        field("idle_rate", "IDLE%", times.idle_rate().map(Share)),
        field("calls", "CALLS", Count(calls)),
    ]
}
