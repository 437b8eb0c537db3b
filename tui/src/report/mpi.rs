//! An MPI job: the sheets of `--by`, and its part of the JSON.

use std::cmp::Reverse;

use anyhow::ensure;
use serde::{Serialize, Serializer};
use vtop_shared::profile::{
    Imbalance, Matrix, Profile, Rank, Scope, Thread, Traffic, Volume, size_range,
};

use super::sheet::Value::{Bytes, Count, Flag, Id, Name, Text, Time};
use super::sheet::{Field, Sheet, field};
use crate::text;

/// Every pair of 1,024 ranks.
const MAX_PAIRS: usize = 1 << 20;

#[derive(Serialize)]
pub struct Json<'a> {
    messages: Pairs,
    mpi: Option<Job<'a>>,
}

#[derive(Serialize)]
struct Job<'a> {
    ranks: Vec<RankJson>,
    message_sizes: Vec<Size>,
    collectives: Vec<Collective>,
    transfers: Pairs,
    unplaced: Volume,
    imbalance: Vec<ImbalanceJson<'a>>,
    own_threads: Vec<OwnThread<'a>>,
}

#[derive(Serialize)]
struct OwnThread<'a> {
    pid: u32,
    tid: u32,
    name: &'a str,
    busy_ns: u64,
    idle_ns: u64,
}

/// It is written pair by pair, as there may be millions.
struct Pairs {
    matrix: Matrix,
    is_one_sided: bool,
}

#[derive(Serialize)]
struct Pair {
    from: u32,
    to: u32,
    count: u64,
    bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    read_bytes: Option<u64>,
}

impl Serialize for Pairs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.matrix.pairs().map(|(from, to, it)| {
            let read_bytes = self.is_one_sided.then_some(it.received_bytes);
            Pair { from, to, count: it.count, bytes: it.sent_bytes, read_bytes }
        }))
    }
}

#[derive(Serialize)]
struct RankJson {
    rank: u32,
    pid: Option<u32>,
    wall_ns: u64,
    waiting_ns: u64,
}

#[derive(Serialize)]
struct Size {
    min_bytes: u64,
    max_bytes: u64,
    count: u64,
    bytes: u64,
}

#[derive(Serialize)]
struct Collective {
    name: String,
    #[serde(flatten)]
    volume: Volume,
}

#[derive(Serialize)]
struct ImbalanceJson<'a> {
    name: &'a str,
    mean_ns: u64,
    max_ns: u64,
    max_rank: u32,
    min_ns: u64,
    min_rank: u32,
    estimated: bool,
}

pub fn json<'a>(profile: &'a Profile) -> Json<'a> {
    let (traffic, ranks) = (profile.traffic(Scope::All), profile.ranks());
    let rank = |it: &Rank| RankJson {
        rank: it.number,
        pid: profile.pid_of(it.image),
        wall_ns: it.wall_ns,
        waiting_ns: it.waiting_ns,
    };
    let size = |(&class, it): (&u8, &Volume)| {
        let (min_bytes, max_bytes) = size_range(class);
        Size { min_bytes, max_bytes, count: it.count, bytes: it.sent_bytes }
    };
    let imbalance = |Imbalance { region, mean_ns, most, least, is_estimate }| ImbalanceJson {
        name: profile.region_name(region),
        mean_ns,
        max_ns: most.self_ns,
        max_rank: most.rank,
        min_ns: least.self_ns,
        min_rank: least.rank,
        estimated: is_estimate,
    };
    let own_thread = |it: &'a Thread| {
        let (busy_ns, idle_ns) = (it.times.busy_ns, it.times.idle_ns);
        OwnThread { pid: it.pid, tid: it.tid, name: &it.name, busy_ns, idle_ns }
    };
    let own_threads =
        Vec::from_iter(profile.threads.values().filter(|it| it.serves_mpi).map(own_thread));
    let has_mpi = !ranks.is_empty() || !own_threads.is_empty() || traffic != Default::default();
    let mpi = has_mpi.then(|| Job {
        ranks: ranks.iter().map(rank).collect(),
        message_sizes: traffic.sizes.iter().map(size).collect(),
        collectives: Vec::from_iter(
            traffic.collectives.into_iter().map(|(name, volume)| Collective { name, volume }),
        ),
        transfers: Pairs { matrix: traffic.transfers, is_one_sided: true },
        unplaced: traffic.unplaced,
        imbalance: profile.imbalances().into_iter().map(imbalance).collect(),
        own_threads,
    });
    Json { messages: Pairs { matrix: traffic.messages, is_one_sided: false }, mpi }
}

/// `1B`, `2B-3B`, `1.00KiB-2.00KiB`.
pub fn size_label(first_class: u8, last_class: u8) -> String {
    match (size_range(first_class).0, size_range(last_class).1) {
        (least, most) if least == most => text::bytes(least),
        (least, most) => format!("{}-{}", text::bytes(least), text::bytes(most)),
    }
}

fn traffic(profile: &Profile) -> anyhow::Result<Traffic> {
    let traffic = profile.traffic(Scope::All);
    let has_ranks = profile.processes.values().any(|process| process.rank.is_some());
    ensure!(
        has_ranks || traffic != Traffic::default(),
        "this run has no ranks: no process called MPI_Init of an MPI that vtop knows"
    );
    Ok(traffic)
}

fn pairs(matrix: &Matrix, fields: impl Fn(Volume) -> [Field; 3]) -> anyhow::Result<Sheet> {
    let count: usize = matrix.runs().map(|(_, to, _)| to.len()).sum();
    let spelt = text::full_count(count as u64);
    ensure!(
        count <= MAX_PAIRS,
        "{spelt} pairs of ranks are too many for a table: use --format json"
    );
    let mut pairs: Vec<_> = matrix.pairs().collect();
    pairs.sort_by_key(|(_, _, it)| Reverse(it.sent_bytes.saturating_add(it.received_bytes)));
    Ok(Sheet::new(Default::default(), pairs, |(from, to, volume)| {
        let ends = [field("from", "FROM", Id(from.into())), field("to", "TO", Id(to.into()))];
        ends.into_iter().chain(fields(volume)).collect()
    }))
}

pub fn messages(profile: &Profile) -> anyhow::Result<Sheet> {
    pairs(&traffic(profile)?.messages, |it| {
        [
            field("calls", "MESSAGES", Count(it.count)),
            field("bytes", "BYTES", Bytes(it.sent_bytes)),
            field("avg_bytes", "AVG", it.sent_bytes.checked_div(it.count).map(Bytes)),
        ]
    })
}

pub fn transfers(profile: &Profile) -> anyhow::Result<Sheet> {
    pairs(&traffic(profile)?.transfers, |it| {
        [
            field("calls", "ACCESSES", Count(it.count)),
            field("written_bytes", "WRITTEN", Bytes(it.sent_bytes)),
            field("read_bytes", "READ", Bytes(it.received_bytes)),
        ]
    })
}

pub fn sizes(profile: &Profile) -> anyhow::Result<Sheet> {
    Ok(Sheet::new(Default::default(), traffic(profile)?.sizes, |(class, it): (u8, Volume)| {
        vec![
            field("", "SIZE", Text(size_label(class, class))),
            field("min_bytes", "", Bytes(size_range(class).0)),
            field("max_bytes", "", Bytes(size_range(class).1)),
            field("calls", "MESSAGES", Count(it.count)),
            field("bytes", "BYTES", Bytes(it.sent_bytes)),
        ]
    }))
}

/// Those with the most bytes first.
pub fn ranked_collectives(traffic: &Traffic) -> Vec<(&str, Volume)> {
    let mut all: Vec<_> = traffic.collectives.iter().map(|(name, &it)| (&**name, it)).collect();
    all.sort_by_key(|(_, it)| Reverse((it.sent_bytes, it.count)));
    all
}

pub fn collectives(profile: &Profile) -> anyhow::Result<Sheet> {
    let traffic = traffic(profile)?;
    Ok(Sheet::new(Default::default(), ranked_collectives(&traffic), |(name, it)| {
        vec![
            field("name", "COLLECTIVE", Text(name.into())),
            field("calls", "CALLS", Count(it.count)),
            field("sent_bytes", "SENT", Bytes(it.sent_bytes)),
            field("received_bytes", "RECEIVED", Bytes(it.received_bytes)),
        ]
    }))
}

pub fn imbalances(profile: &Profile) -> anyhow::Result<Sheet> {
    traffic(profile)?;
    Ok(Sheet::new(Imbalance::blank(), profile.imbalances(), |it| {
        let time = |key, heading, ns| field(key, heading, Time(ns)).estimate(it.is_estimate);
        let name = profile.region_name(it.region).into();
        vec![
            field("name", "REGION", Name { name, indent: 0, remark: "" }),
            time("avg_ns", "MEAN", it.mean_ns),
            time("max_ns", "MAX", it.most.self_ns),
            field("", "MAX/MEAN", Text(text::estimate(ratio(&it), it.is_estimate))),
            field("max_rank", "MOST", Id(it.most.rank.into())),
            time("min_ns", "MIN", it.least.self_ns),
            field("min_rank", "LEAST", Id(it.least.rank.into())),
            field("estimated", "", Flag(it.is_estimate)),
        ]
    }))
}

pub fn ratio(imbalance: &Imbalance) -> String {
    match imbalance.ratio() {
        ratio @ ..100.0 => format!("{ratio:.2}x"),
        ratio => format!("{ratio:.0}x"),
    }
}
