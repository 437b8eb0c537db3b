//! Calls, messages and bytes, against what the ranks themselves state.

use std::collections::BTreeMap;

use serde_json::Value;

use super::points::Points;
use super::{Job, TRACE};
use crate::harness::Mpi::{self, *};
use crate::harness::{Report, Run, source};

/// A count and sums of bytes, by the first words of the lines that state them.
type Sums = BTreeMap<String, Vec<u64>>;

fn stated(job: &Job) -> Sums {
    let read = |rank| std::fs::read_to_string(job.sandbox.path(&format!("stated.{rank}"))).unwrap();
    let mut sums = Sums::new();
    for line in [0, 1, 2].map(read).concat().lines() {
        let words: Vec<_> = line.split(' ').collect();
        let (key, bytes) = words.split_at(if words[1].starts_with("MPI_") { 2 } else { 3 });
        let sum = sums.entry(key.join(" ")).or_insert(vec![0; 1 + bytes.len()]);
        let amounts = [1].into_iter().chain(bytes.iter().map(|word| word.parse().unwrap()));
        sum.iter_mut().zip(amounts).for_each(|(sum, amount): (_, u64)| *sum += amount);
    }
    sums
}

fn reported(report: &Report) -> Sums {
    let (json, mut sums) = (&report.json, Sums::new());
    for (kind, list, key, figures) in [
        ("call", &json["regions"], "name", "calls"),
        ("message", &json["messages"], "from to", "count bytes"),
        ("transfer", &json["mpi"]["transfers"], "from to", "count bytes read_bytes"),
        ("collective", &json["mpi"]["collectives"], "name", "count sent_bytes received_bytes"),
    ] {
        let is_wanted =
            |it: &&Value| kind != "call" || (it["group"] == "MPI" && !it["calls"].is_null());
        for item in list.as_array().unwrap().iter().filter(is_wanted) {
            let key = key.split(' ').map(|field| item[field].to_string().replace('"', ""));
            let key = format!("{kind} {}", key.collect::<Vec<_>>().join(" "));
            let figures = figures.split(' ').map(|field| item[field].as_u64().unwrap()).collect();
            assert_eq!(sums.insert(key.clone(), figures), None, "{key} is listed twice");
        }
    }
    sums
}

/// Runs a program that states its traffic, and unless it is Python's, all of its calls.
fn check(job: &Job, options: &[&str], program: &[&str]) -> Points {
    // More ranks than processors yield to each other faster than perf's records can be read.
    job.record(&[options, &["--sample-rate=0"]].concat(), 3, program).succeed();
    let report = job.sandbox.report(TRACE);
    let (stated, mut reported) = (stated(job), reported(&report));
    if program.iter().any(|word| word.ends_with(".py")) {
        // It calls the forms for large counts where there are any.
        let plain = |key: String| key.strip_suffix("_c").map_or(key.clone(), String::from);
        reported = reported.into_iter().map(|(key, sums)| (plain(key), sums)).collect();
        reported.retain(|key, _| !key.starts_with("call") || stated.contains_key(key));
    }
    let keys = stated.keys().chain(reported.keys());
    let wrong = keys.filter(|&key| stated.get(key) != reported.get(key));
    let wrong: BTreeMap<_, _> =
        wrong.map(|key| (key, (stated.get(key), reported.get(key)))).collect();
    assert!(wrong.is_empty(), "stated and reported: {wrong:?}");

    let sum = |list: &Value, field| {
        list.as_array().unwrap().iter().map(|it| it[field].as_u64().unwrap()).sum::<u64>()
    };
    for field in ["count", "bytes"] {
        let by_size = sum(&report.json["mpi"]["message_sizes"], field);
        assert!(by_size > 0 && by_size == sum(&report.json["messages"], field));
    }
    assert_eq!((report.complete, report.lost_events), (true, 0));
    assert!(report.notices.iter().all(|it| !it.contains("MPI")), "{:?}", report.notices);
    let points = Points::read(job);
    points.assert_that_ends_agree();
    points
}

fn messages(job: &Job) -> usize {
    let stated = stated(job).into_iter().filter(|(key, _)| key.starts_with("message"));
    stated.map(|(_, sums)| sums[0] as usize).sum()
}

fn from_c(mpi: Mpi) {
    let (program, job) = (mpi.compile("-pthread mpi/traffic.c"), Job::on(mpi));
    let points = check(&job, &[], &[&program, "everything"]);
    assert_eq!((points.sent.len(), points.transfers), (messages(&job), 18));
    assert_eq!(points.ranks_of("MPI_COMM_WORLD"), [0, 1, 2]);
    assert_eq!(points.ranks_of("backwards"), [2, 1, 0]);
}

fn from_fortran(mpi: Mpi, flags: &str) {
    let (program, job) = (mpi.compile(&format!("{flags} mpi/traffic.F90")), Job::on(mpi));
    assert_eq!(check(&job, &[], &[&program]).sent.len(), messages(&job));
    assert_eq!(job.sandbox.report(TRACE).callers("MPI_Isend").len(), 1);
}

fn from_python(mpi: Mpi) {
    let ([env, path, library, python], job) = (mpi.python(), Job::on(mpi));
    let points = check(&job, &[], &[&env, &path, &library, &python, &source("mpi/traffic.py")]);
    assert_eq!(points.sent.len(), messages(&job));
}

macro_rules! on_each {
    ($($module:ident $mpi:ident),+) => {$(
        mod $module {
            use super::*;

            #[test]
            fn c() {
                from_c($mpi);
            }

            /// Without interfaces, each call with another type of buffer is a warning.
            #[test]
            fn mpif_h() {
                from_fortran($mpi, "-DHEADER -fallow-argument-mismatch -w");
            }

            #[test]
            fn use_mpi() {
                from_fortran($mpi, "-DMODULE -fallow-argument-mismatch -w");
            }

            #[test]
            fn use_mpi_f08() {
                from_fortran($mpi, "-DF08");
            }

            #[test]
            fn mpi4py() {
                from_python($mpi);
            }
        }
    )+};
}

on_each!(open_mpi_4 OpenMpi4, open_mpi_5 OpenMpi5, mpich_4 Mpich4, mpich_5 Mpich5);

#[test]
fn the_standard_abi() {
    from_c(StandardAbi);
}

#[test]
fn threads_send_at_once() {
    for mpi in [OpenMpi4, Mpich5] {
        let (program, job) = (mpi.compile("-pthread mpi/traffic.c"), Job::on(mpi));
        assert_eq!(check(&job, &[], &[&program, "threads"]).sent.len(), 3 * 4 * 500);
    }
}

#[test]
fn both_ends_thin_a_channel_alike_unless_all_is_asked_for() {
    let program = OpenMpi4.compile("-pthread mpi/traffic.c");
    let shown = |options| check(&Job::on(OpenMpi4), options, &[&program, "stream"]).sent.len();
    assert!((3 * 1024..3 * 2500).contains(&shown(&[])));
    assert_eq!(shown(&["--all"]), 3 * 5000);
}
