//! What ran on the GPUs, for the JSON, `--by gpu` and the GPU view.

use rustc_hash::FxHashMap;
use serde::Serialize;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::gpu::{Launcher, Work};
use vtop_shared::profile::{Profile, Row, Scope};

use super::sheet::Value::{Bytes, Count, Name, Text, Time};
use super::sheet::{Sheet, field};

/// A kernel or a kind of copy.
pub struct Line<'a> {
    pub row: &'a Row,
    pub work: &'a Work,
}

impl Line<'_> {
    /// `None` for a kernel.
    pub fn bytes_per_second(&self) -> Option<u64> {
        let is_measured = self.work.bytes > 0 && self.row.total_ns > 0 && !self.row.estimated;
        is_measured.then(|| (self.work.bytes as f64 / self.row.total_ns as f64 * 1e9) as u64)
    }

    pub fn main_launcher(&self) -> Launcher {
        self.work.launchers().first().map(|&(launcher, _)| launcher).unwrap_or_default()
    }
}

/// In the order of `rows`.
fn lines<'a>(
    rows: &'a [Row],
    work: &'a FxHashMap<RegionId, Work>,
) -> impl Iterator<Item = Line<'a>> {
    rows.iter().filter_map(|row| Some(Line { row, work: work.get(&row.id)? }))
}

pub fn sheet(profile: &Profile, rows: &[Row]) -> Sheet {
    let (blank, work) = (Row::blank(), profile.gpu_work(Scope::All));
    let name = |region| Name { name: profile.region_name(region).into(), indent: 0, remark: "" };
    Sheet::new(Line { row: &blank, work: &Work::default() }, lines(rows, &work), |line| {
        let (Line { row, work }, launcher) = (&line, line.main_launcher());
        let time = |key, heading, ns: Option<u64>| {
            field(key, heading, ns.map(Time)).estimate(row.estimated)
        };
        vec![
            field("name", "KERNEL OR COPY", name(row.id)),
            time("total_ns", "TOTAL", Some(row.total_ns)),
            field("calls", "CALLS", row.calls.map(Count)),
            time("avg_ns", "AVG", row.mean_ns()),
            time("mean_delay_ns", "DELAY", work.mean_delay_ns()),
            field("bytes", "BYTES", work.shape.is_none().then_some(Bytes(work.bytes))),
            field("bytes_per_second", "PER SEC", line.bytes_per_second().map(Bytes)),
            field("grid", "", work.shape.map(|it| Text(extent(it.grid)))),
            field("block", "", work.shape.map(|it| Text(extent(it.block)))),
            field("registers", "", work.shape.map(|it| Count(it.registers.into()))),
            field("shared_bytes", "", work.shape.map(|it| Bytes(it.shared_bytes.into()))),
            field("launching_call", "", launcher.call.map(name)),
            field("launched_in", "LAUNCHED IN", launcher.region.map(name)),
        ]
    })
}

#[derive(Serialize)]
pub struct Json<'a> {
    has_driver: bool,
    problem: Option<&'a str>,
    dropped_records: u64,
    devices: Vec<DeviceJson<'a>>,
    streams: Vec<StreamJson<'a>>,
    work: Vec<WorkJson<'a>>,
}

#[derive(Serialize)]
struct DeviceJson<'a> {
    label: &'a str,
    name: &'a str,
    uuid: &'a str,
    busy_ns: u64,
    observed_ns: u64,
    known_until_ns: u64,
    idle_rate: Option<f64>,
    synchronizations: u64,
}

#[derive(Serialize)]
struct StreamJson<'a> {
    pid: u32,
    name: &'a str,
    calls: u64,
    total_ns: i64,
}

#[derive(Serialize)]
struct WorkJson<'a> {
    name: &'a str,
    bytes: u64,
    bytes_per_second: Option<u64>,
    graph_nodes: u64,
    grid: Option<[u32; 3]>,
    block: Option<[u32; 3]>,
    registers: Option<u32>,
    shared_bytes: Option<u32>,
    mean_delay_ns: Option<u64>,
    launches: Vec<LaunchJson<'a>>,
}

#[derive(Serialize)]
struct LaunchJson<'a> {
    call: Option<&'a str>,
    region: Option<&'a str>,
    count: u64,
}

pub fn json(profile: &Profile) -> Json<'_> {
    let gpus = &profile.gpus;
    let devices = gpus.in_order().into_iter().map(|device| DeviceJson {
        label: &device.label,
        name: &device.name,
        uuid: &device.uuid,
        busy_ns: device.busy_ns,
        observed_ns: device.observed_ns,
        known_until_ns: device.known_until_ns,
        idle_rate: device.idle_rate(),
        synchronizations: device.synchronizations,
    });
    let streams = profile.threads.values().filter(|it| it.is_stream() && !it.regions.is_empty());
    let streams = streams.map(|stream| StreamJson {
        pid: stream.pid,
        name: &stream.name,
        calls: stream.calls(),
        total_ns: stream.regions.values().fold(0, |sum, it| it.total_ns.saturating_add(sum)),
    });
    let name = |region| profile.region_name(region);
    let work = |line: Line| WorkJson {
        name: name(line.row.id),
        bytes: line.work.bytes,
        bytes_per_second: line.bytes_per_second(),
        graph_nodes: line.work.graph_nodes,
        grid: line.work.shape.map(|it| it.grid),
        block: line.work.shape.map(|it| it.block),
        registers: line.work.shape.map(|it| it.registers),
        shared_bytes: line.work.shape.map(|it| it.shared_bytes),
        mean_delay_ns: line.work.mean_delay_ns(),
        launches: (line.work.launchers().into_iter())
            .map(|(it, count)| LaunchJson {
                call: it.call.map(name),
                region: it.region.map(name),
                count,
            })
            .collect(),
    };
    let rows = if gpus.devices.is_empty() { Vec::new() } else { profile.rows(Scope::All) };
    Json {
        has_driver: gpus.has_driver,
        problem: gpus.problem.as_deref(),
        dropped_records: gpus.dropped_records,
        devices: devices.collect(),
        streams: streams.collect(),
        work: lines(&rows, &profile.gpu_work(Scope::All)).map(work).collect(),
    }
}

/// `4096x1x1` is `4096`.
pub fn extent(sizes: [u32; 3]) -> String {
    let used = sizes.iter().rposition(|&size| size != 1).map_or(1, |last| last + 1);
    sizes[..used].iter().map(u32::to_string).collect::<Vec<_>>().join("x")
}
