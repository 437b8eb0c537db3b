//! The JSON object of `report` and `ctl snapshot`. Every field is always there, and `null` stands
//! for what was not measured. Fields may be added, but none changes its meaning within a `version`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::Number;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{Counts, Ending, LoopRow, Profile, Ratio, Row, Scope, WaitReason};

use super::counters::{self, Line};
use super::gpu;
use super::mpi;
use super::usage;

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    complete: bool,
    start_ns: u64,
    elapsed_ns: u64,
    idle_rate: Option<f64>,
    lost_events: u64,
    overhead: Option<f64>,
    notices: Vec<&'a str>,
    regions: Vec<Region<'a>>,
    threads: Vec<Thread<'a>>,
    processes: Vec<Process<'a>>,
    nodes: Vec<Node<'a>>,
    modules: Vec<Module<'a>>,
    counters: Vec<Counter<'a>>,
    gpu: gpu::Json<'a>,
    no_hardware_counters: Option<&'a str>,
    parallel_regions: Vec<super::openmp::Parallel<'a>>,
    #[serde(flatten)]
    usage: Option<usage::Json<'a>>,
    #[serde(flatten)]
    job: mpi::Json<'a>,
}

#[derive(Default, Serialize)]
struct Region<'a> {
    name: &'a str,
    group: &'a str,
    module: &'a str,
    file: Option<&'a str>,
    line: Option<u32>,
    calls: Option<u64>,
    timed_calls: u64,
    total_ns: Option<u64>,
    self_ns: Option<u64>,
    min_ns: Option<u64>,
    p50_ns: Option<u64>,
    p99_ns: Option<u64>,
    max_ns: Option<u64>,
    estimated: bool,
    self_estimated: bool,
    total_estimated: bool,
    callers: Vec<Caller<'a>>,
    parents: Vec<Parent<'a>>,
    blocked_ns: Blocked,
    #[serde(flatten)]
    counters: Counters<'a>,
}

#[derive(Serialize)]
struct Caller<'a> {
    name: &'a str,
    calls: u64,
    total_ns: u64,
    estimated: bool,
}

/// Of a task.
#[derive(Serialize)]
struct Parent<'a> {
    name: &'a str,
    tasks: u64,
}

#[derive(Serialize)]
struct Thread<'a> {
    pid: u32,
    tid: u32,
    name: &'a str,
    busy_ns: u64,
    idle_ns: u64,
    runnable_ns: u64,
    folded: u64,
    last_seen: Option<LastSeen<'a>>,
    started_ns: u64,
    ended_ns: Option<u64>,
    parent_tid: Option<u32>,
    created_in: Option<&'a str>,
    cpu: Option<u32>,
    blocked_ns: Blocked,
    #[serde(flatten)]
    counters: Counters<'a>,
}

/// By the name of the reason.
type Blocked = BTreeMap<&'static str, u64>;

#[derive(Default, Serialize)]
struct Counters<'a> {
    counters: BTreeMap<&'a str, Number>,
    estimated_counters: Vec<&'a str>,
}

/// A sum is one sample: its total.
#[derive(Serialize)]
struct Counter<'a> {
    name: &'a str,
    unit: &'a str,
    group: &'a str,
    samples: u64,
    min: Option<Number>,
    mean: Option<Number>,
    max: Option<Number>,
    last: Option<Number>,
    estimated: bool,
}

#[derive(Serialize)]
struct LastSeen<'a> {
    at_ns: u64,
    stack: Vec<&'a str>,
}

#[derive(Serialize)]
struct Process<'a> {
    node: Option<&'a str>,
    pid: u32,
    parent_pid: Option<u32>,
    command: &'a [String],
    ending: Option<&'static str>,
    status: Option<u8>,
    signal: Option<u8>,
}

#[derive(Serialize)]
struct Node<'a> {
    name: &'a str,
    lost: bool,
    clock_error_ns: Option<u64>,
}

#[derive(Serialize)]
struct Module<'a> {
    path: &'a str,
    build_id: Option<String>,
    functions: u32,
    patched: u32,
    stripped: bool,
}

pub fn write_json(out: &mut impl Write, profile: &Profile, complete: bool) -> io::Result<()> {
    write_rows(out, profile, profile.rows(Scope::All).iter(), usize::MAX, complete, &[])
}

/// The loops of `rows` follow them, up to `top` regions in all. `doubts` are further notices, about the trace itself.
pub fn write_rows<'a>(
    out: &mut impl Write,
    profile: &Profile,
    rows: impl Iterator<Item = &'a Row>,
    top: usize,
    complete: bool,
    doubts: &[String],
) -> io::Result<()> {
    let rows: Vec<_> = rows.collect();
    let loops = super::loops::of_rows(profile, rows.iter().copied());
    let overview = profile.overview(Scope::All);
    let notices = profile.notices.iter().map(|notice| &notice.0).chain(doubts);
    let report = Report {
        version: VERSION,
        complete,
        start_ns: profile.span.start_ns,
        elapsed_ns: profile.span.duration_ns(),
        idle_rate: overview.times.idle_rate(),
        lost_events: profile.lost_events,
        overhead: overview.overhead(),
        notices: notices.map(String::as_str).collect(),
        regions: regions(profile, rows.iter().copied())
            .into_iter()
            .chain(loops.iter().map(|(_, row)| of_loop(profile, row)))
            .take(top)
            .collect(),
        threads: threads(profile),
        processes: processes(profile),
        nodes: nodes(profile),
        modules: modules(profile),
        counters: counters::lines(profile, Scope::All).iter().map(counter).collect(),
        gpu: gpu::json(profile),
        parallel_regions: super::openmp::json(profile),
        no_hardware_counters: profile.counters.no_hardware.as_deref(),
        usage: usage::is_measured(profile).then(|| usage::json(profile)),
        job: mpi::json(profile),
    };
    serde_json::to_writer_pretty(&mut *out, &report)?;
    writeln!(out)
}

fn regions<'a>(profile: &Profile, rows: impl Iterator<Item = &'a Row>) -> Vec<Region<'_>> {
    let mut callers = profile.callers_by_callee();
    let births = profile.births();
    let mut counts = profile.counts_by_region(Scope::All);
    let mut blocked = BTreeMap::<_, Blocked>::new();
    for ((region, reason), idle_ns) in profile.waits(Scope::All) {
        blocked.entry(region).or_default().insert(reason.name(), idle_ns);
    }
    let region = |row: &Row| {
        let time = |ns| profile.has_times(row).then_some(ns);
        let durations = &row.stats.durations;
        let callers = callers.remove(&row.id).into_iter().flatten().map(|(caller, stats)| {
            let stats = row.limit(stats);
            Caller {
                name: profile.region_name(caller),
                calls: stats.calls,
                total_ns: stats.total_ns,
                estimated: row.has_scaled_callers(),
            }
        });
        Region {
            calls: row.calls,
            timed_calls: row.stats.timed_calls,
            total_ns: time(row.total_ns),
            self_ns: time(row.self_ns),
            min_ns: durations.min_ns(),
            p50_ns: durations.percentile_ns(0.5),
            p99_ns: durations.percentile_ns(0.99),
            max_ns: durations.max_ns(),
            estimated: row.estimated,
            self_estimated: row.self_is_estimate,
            total_estimated: row.total_is_estimate,
            callers: callers.collect(),
            parents: (births.range((row.id, RegionId(0))..=(row.id, RegionId(u64::MAX))))
                .map(|(&(_, parent), &tasks)| Parent { name: profile.region_name(parent), tasks })
                .collect(),
            blocked_ns: blocked.remove(&Some(row.id)).unwrap_or_default(),
            counters: named(profile, &counts.remove(&row.id).unwrap_or_default()),
            ..defined(profile, row.id)
        }
    };
    rows.map(region).collect()
}

/// Its time is also its function's, so it has none of its own.
fn of_loop<'a>(profile: &'a Profile, row: &'a LoopRow) -> Region<'a> {
    Region {
        name: &row.name,
        total_ns: Some(row.total_ns),
        self_ns: Some(0),
        estimated: true,
        total_estimated: true,
        callers: vec![Caller {
            name: &row.outer,
            calls: 0,
            total_ns: row.total_ns,
            estimated: true,
        }],
        ..defined(profile, row.id)
    }
}

fn defined(profile: &Profile, id: RegionId) -> Region<'_> {
    let definition = profile.regions.get(&id);
    let source = definition.and_then(|region| region.source.as_ref());
    Region {
        name: profile.region_name(id),
        group: definition.map_or("", |region| &region.group),
        module: definition.map_or("", |region| &region.module),
        file: source.map(|source| source.file.as_str()),
        line: source.map(|source| source.line).filter(|&line| line > 0),
        ..Region::default()
    }
}

fn threads(profile: &Profile) -> Vec<Thread<'_>> {
    let threads = profile.host_threads_in(Scope::All).map(|(_, thread)| Thread {
        pid: thread.pid,
        tid: thread.tid,
        name: &thread.name,
        busy_ns: thread.times.busy_ns,
        idle_ns: thread.times.idle_ns,
        runnable_ns: thread.times.runnable_ns,
        folded: thread.folded,
        last_seen: thread.last_seen.as_ref().map(|seen| LastSeen {
            at_ns: seen.at_ns,
            stack: seen.stack.iter().map(|&region| profile.region_name(region)).collect(),
        }),
        started_ns: thread.started_ns,
        ended_ns: thread.ended_ns,
        parent_tid: thread.schedule.parent_tid,
        created_in: thread.schedule.created_in.map(|region| profile.region_name(region)),
        cpu: thread.schedule.cpu,
        blocked_ns: (WaitReason::ALL.map(WaitReason::name).into_iter())
            .zip(thread.schedule.idle_by_reason())
            .filter(|&(_, idle_ns)| idle_ns > 0)
            .collect(),
        counters: named(profile, &counters::with_zeros(profile, thread.counters.totals.clone())),
    });
    threads.collect()
}

fn named<'a>(profile: &'a Profile, counts: &Counts) -> Counters<'a> {
    let sums = counts.iter().filter_map(|(id, count)| {
        let name = &*profile.counters.definitions.get(id)?.name;
        Some((name, count.amount().into(), count.is_estimate()))
    });
    let ratios = Ratio::ALL.iter().filter_map(|ratio| {
        let (value, is_estimate) = ratio.of(counts)?;
        Some((ratio.name, Number::from_f64(value)?, is_estimate))
    });
    let mut all = Counters::default();
    for (name, value, is_estimate) in sums.chain(ratios) {
        all.counters.insert(name, value);
        all.estimated_counters.extend(is_estimate.then_some(name));
    }
    all.estimated_counters.sort_unstable();
    all
}

fn counter<'a>(line: &Line<'a>) -> Counter<'a> {
    let number = |value: f64| match value as i64 {
        whole if whole as f64 == value => Some(whole.into()),
        _ => Number::from_f64(value),
    };
    let Line { name, unit, group, level, is_estimate: estimated, .. } = *line;
    let [min, mean, max, last] = [level.min, level.mean(), level.max, level.last].map(number);
    Counter { name, unit, group, samples: level.samples, min, mean, max, last, estimated }
}

fn processes(profile: &Profile) -> Vec<Process<'_>> {
    let processes = profile.processes.iter().map(|(key, process)| {
        let node = profile.node_name(key.host);
        let (ending, status, signal) = match process.ending {
            None => (None, None, None),
            Some(Ending::Exited(status)) => (Some("exited"), Some(status), None),
            Some(Ending::Replaced) => (Some("replaced"), None, None),
            Some(Ending::Killed(signal)) => (Some("killed"), None, signal),
            Some(Ending::Unseen) => (Some("unseen"), None, None),
        };
        let parent_pid = process.parent.and_then(|key| profile.pid_of(key));
        Process {
            node,
            pid: process.pid,
            parent_pid,
            command: &process.command,
            ending,
            status,
            signal,
        }
    });
    processes.collect()
}

fn nodes(profile: &Profile) -> Vec<Node<'_>> {
    let mut nodes = BTreeMap::new();
    for host in profile.hosts.values() {
        let first = Node { name: &host.name, lost: false, clock_error_ns: Some(0) };
        let node = nodes.entry(&host.name).or_insert(first);
        node.lost |= host.is_lost;
        node.clock_error_ns = node.clock_error_ns.zip(host.clock_error_ns).map(|(a, b)| a.max(b));
    }
    nodes.into_values().collect()
}

fn modules(profile: &Profile) -> Vec<Module<'_>> {
    let modules = profile.modules.iter().map(|module| Module {
        path: &module.path,
        build_id: (!module.build_id.is_empty()).then(|| hex::encode(&module.build_id)),
        functions: module.functions,
        patched: module.patched,
        stripped: module.stripped,
    });
    modules.collect()
}
