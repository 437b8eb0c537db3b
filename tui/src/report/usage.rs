//! Locks, the heap and files: the sheets of `--by`, and their parts of the JSON.

use serde::Serialize;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::usage::{self, FileUse, HeapRow, LockRow, Waits};
use vtop_shared::profile::{Profile, Scope};

use super::sheet::Value::{Bytes, Count, Id, Text, Time};
use super::sheet::{Sheet, field};
use crate::text;

/// For a call from generated code.
const UNKNOWN: &str = "(unknown)";

fn name(profile: &Profile, region: Option<RegionId>) -> Option<&str> {
    region.map(|region| profile.region_name(region))
}

/// The known region with the most time.
pub fn chief<'a>(profile: &'a Profile, parties: &[(Option<RegionId>, Waits)]) -> Option<&'a str> {
    parties.iter().find_map(|&(region, _)| name(profile, region))
}

fn allocating_region<'a>(profile: &'a Profile, row: &HeapRow) -> &'a str {
    name(profile, row.region).unwrap_or(UNKNOWN)
}

pub fn is_measured(profile: &Profile) -> bool {
    profile.run.as_ref().is_some_and(|run| run.measures_resources)
}

fn in_full(lock: &usage::Lock) -> String {
    lock.variable.as_ref().map_or(lock.name.clone(), |it| format!("{it} at {}", lock.name))
}

pub fn locks(profile: &Profile) -> Sheet {
    Sheet::new(LockRow::default(), profile.locks(Scope::All), |row| {
        let chief = |parties| Text(chief(profile, parties).unwrap_or(UNKNOWN).into());
        vec![
            field("", "LOCK", Text(in_full(&row.lock))),
            field("name", "", Text(row.lock.name.clone())),
            field("total_ns", "WAITED", Time(row.waits.total_ns)),
            field("calls", "WAITS", Count(row.waits.count)),
            field("avg_ns", "AVG", row.waits.total_ns.checked_div(row.waits.count).map(Time)),
            field("pid", "PID", profile.pid_of(row.image).map(|pid| Id(pid.into()))),
            field("kind", "KIND", Text(row.lock.kind.name().into())),
            field("waiter", "WAITER", chief(&row.waiters)),
            field("holder", "HOLDER", chief(&row.holders)),
            field("variable", "", row.lock.variable.clone().map(Text)),
        ]
    })
}

pub fn heap(profile: &Profile) -> Sheet {
    Sheet::new(HeapRow::default(), profile.heap(Scope::All).regions, |row| {
        vec![
            field("name", "REGION", Text(allocating_region(profile, &row).into())),
            field("bytes", "ALLOCATED", Bytes(row.allocated.bytes)).estimate(true),
            field("calls", "BLOCKS", Count(row.allocated.blocks)).estimate(true),
            field("live_bytes", "LIVE", Bytes(row.live_bytes)).estimate(true),
        ]
    })
}

/// The figures that are counted, not sampled.
pub fn heap_totals(profile: &Profile, scope: Scope) -> String {
    let heap = profile.heap(scope);
    let bytes = |bytes| text::or_unmeasured(bytes, text::bytes);
    format!(
        "{} allocations of {}   {} frees   live {}   peak {}",
        text::full_count(heap.used.allocations),
        text::bytes(heap.used.bytes),
        text::full_count(heap.used.frees),
        bytes(heap.live_bytes),
        text::estimate(bytes(heap.peak_bytes), heap.peak_is_estimate && heap.peak_bytes.is_some()),
    )
}

pub fn files(profile: &Profile) -> Sheet {
    Sheet::new(Default::default(), profile.files(Scope::All), |(name, used): (_, FileUse)| {
        vec![
            field("name", "FILE", Text(name)),
            field("total_ns", "TIME", Time(used.total_ns())),
            field("reads", "READS", Count(used.reads)),
            field("read_bytes", "READ", Bytes(used.read_bytes)),
            field("read_ns", "", Time(used.read_ns)),
            field("writes", "WRITES", Count(used.writes)),
            field("written_bytes", "WRITTEN", Bytes(used.written_bytes)),
            field("write_ns", "", Time(used.write_ns)),
            field("syncs", "SYNCS", Count(used.syncs)),
            field("sync_ns", "", Time(used.sync_ns)),
        ]
    })
}

#[derive(Serialize)]
pub struct Json<'a> {
    locks: Vec<Lock<'a>>,
    heap: Heap<'a>,
    files: Vec<File>,
}

#[derive(Serialize)]
struct Lock<'a> {
    name: String,
    variable: Option<String>,
    kind: &'static str,
    pid: Option<u32>,
    waits: u64,
    wait_ns: u64,
    waiters: Vec<Party<'a>>,
    holders: Vec<Party<'a>>,
}

#[derive(Serialize)]
struct Party<'a> {
    name: Option<&'a str>,
    waits: u64,
    wait_ns: u64,
}

#[derive(Serialize)]
struct Heap<'a> {
    allocations: u64,
    frees: u64,
    bytes: u64,
    live_bytes: Option<u64>,
    peak_bytes: Option<u64>,
    peak_estimated: bool,
    regions: Vec<HeapRegion<'a>>,
}

#[derive(Serialize)]
struct HeapRegion<'a> {
    name: Option<&'a str>,
    allocations: u64,
    bytes: u64,
    live_bytes: u64,
    estimated: bool,
}

#[derive(Serialize)]
struct File {
    name: String,
    #[serde(flatten)]
    used: FileUse,
}

pub fn json(profile: &Profile) -> Json<'_> {
    let party = |&(region, waits): &(_, Waits)| Party {
        name: name(profile, region),
        waits: waits.count,
        wait_ns: waits.total_ns,
    };
    let lock = |row: LockRow| Lock {
        kind: row.lock.kind.name(),
        pid: profile.pid_of(row.image),
        waits: row.waits.count,
        wait_ns: row.waits.total_ns,
        waiters: row.waiters.iter().map(party).collect(),
        holders: row.holders.iter().map(party).collect(),
        name: row.lock.name,
        variable: row.lock.variable,
    };
    let region = |row: &HeapRow| HeapRegion {
        name: name(profile, row.region),
        allocations: row.allocated.blocks,
        bytes: row.allocated.bytes,
        live_bytes: row.live_bytes,
        estimated: true,
    };
    let (heap, files) = (profile.heap(Scope::All), profile.files(Scope::All));
    Json {
        locks: profile.locks(Scope::All).into_iter().map(lock).collect(),
        heap: Heap {
            allocations: heap.used.allocations,
            frees: heap.used.frees,
            bytes: heap.used.bytes,
            live_bytes: heap.live_bytes,
            peak_bytes: heap.peak_bytes,
            peak_estimated: heap.peak_is_estimate,
            regions: heap.regions.iter().map(region).collect(),
        },
        files: files.into_iter().map(|(name, used)| File { name, used }).collect(),
    }
}
