//! OpenMP's parallel regions: the sheet of `--by parallel`, and their part of the JSON.

use serde::Serialize;
use vtop_shared::ids::ImageKey;
use vtop_shared::profile::{Imbalance, Profile, Scope, Team};

use super::mpi::ratio;
use super::sheet::Value::{Count, Flag, Id, Name, Text, Time};
use super::sheet::{Sheet, field};
use crate::text;

#[derive(Serialize)]
pub struct Parallel<'a> {
    name: &'a str,
    pid: Option<u32>,
    threads: u64,
    runs: u64,
    mean_ns: u64,
    max_ns: u64,
    max_tid: u32,
    min_ns: u64,
    min_tid: u32,
    lost_ns: u64,
    estimated: bool,
}

pub fn json(profile: &Profile) -> Vec<Parallel<'_>> {
    let parallel = |team @ &Team { threads, work, .. }| Parallel {
        name: profile.region_name(work.region),
        pid: profile.pid_of(team.image),
        threads,
        runs: work.most.calls,
        mean_ns: work.mean_ns,
        max_ns: work.most.self_ns,
        max_tid: work.most.rank,
        min_ns: work.least.self_ns,
        min_tid: work.least.rank,
        lost_ns: team.lost_ns(),
        estimated: work.is_estimate,
    };
    profile.teams(Scope::All).iter().map(parallel).collect()
}

pub fn sheet(profile: &Profile) -> Sheet {
    let blank = Team { image: ImageKey::default(), threads: 0, work: Imbalance::blank() };
    Sheet::new(blank, profile.teams(Scope::All), |team @ Team { threads, work, .. }| {
        let time = |key, heading, ns| field(key, heading, Time(ns)).estimate(work.is_estimate);
        let name = profile.region_name(work.region).into();
        vec![
            time("lost_ns", "LOST", team.lost_ns()),
            time("avg_ns", "MEAN", work.mean_ns),
            time("max_ns", "MAX", work.most.self_ns),
            field("", "MAX/MEAN", Text(text::estimate(ratio(&work), work.is_estimate))),
            field("max_tid", "MOST", Id(work.most.rank.into())),
            time("min_ns", "", work.least.self_ns),
            field("min_tid", "", Id(work.least.rank.into())),
            field("threads", "THREADS", Count(threads)),
            field("calls", "RUNS", Count(work.most.calls)),
            field("pid", "PID", profile.pid_of(team.image).map(|pid| Id(pid.into()))),
            field("estimated", "", Flag(work.is_estimate)),
            field("name", "REGION", Name { name, indent: 0, remark: "" }),
        ]
    })
}
