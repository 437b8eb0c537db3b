//! Lua and SQLite: how they are built, and how much each tool slows them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::figures::{Figure, at_least, at_most};
use crate::harness::{Report, Run, compile_words};
use crate::measure::{Bench, Measured, Way};

const UNITS: u64 = 100;
/// A slowdown of a few percent needs more rounds to stand out from the noise.
const CHEAP_ROUNDS: usize = 7;
const DEFAULT_BUDGET_MIB: f64 = 1024.0;

#[derive(Clone, Copy, Debug)]
pub enum Workload {
    Lua,
    Sqlite,
}

impl Workload {
    /// Where its sources are.
    pub fn directory(self) -> PathBuf {
        let (package, prefix) = match self {
            Self::Lua => ("lua-src", "lua-5.4"),
            Self::Sqlite => ("libsqlite3-sys", "sqlite3"),
        };
        let has_prefix =
            |path: &PathBuf| path.file_name().unwrap().to_string_lossy().starts_with(prefix);
        entries(&package_directory(package)).into_iter().find(has_prefix).unwrap()
    }

    /// With `-O2` and `flags`. The program takes a number of units of work.
    pub fn build(self, flags: &[&str]) -> String {
        let host = match self {
            Self::Lua => "bench/lua_host.c",
            Self::Sqlite => "bench/sqlite_host.c",
        };
        let directory = self.directory();
        let files = entries(&directory);
        let sources = files.iter().filter_map(|path| path.to_str());
        let sources = sources.filter(|path| path.ends_with(".c") && !path.ends_with("wasi-vfs.c"));
        let start = ["gcc", "-O2", "-w", host, "-I", directory.to_str().unwrap()];
        compile_words(&[&start, flags, &sources.collect::<Vec<_>>(), &["-lm"]].concat())
    }

    pub fn slowdown(self, bench: &Bench) {
        let binary = self.build(&[]);
        let (uftrace, uftrace_binary) = bench.uftrace(|flags| self.build(flags), &["2"]);
        let plain = [Way::Untraced, Way::Default, Way::Paused, Way::CallsOnly, Way::All]
            .map(|way| (way, &binary));

        let ways = [&plain[..], &[(uftrace, &uftrace_binary)]].concat();
        let short = compare(bench, &ways[..4], bench.size(UNITS), bench.rounds * CHEAP_ROUNDS);
        let slow = compare(bench, &[ways[0], ways[4], ways[5]], bench.size(UNITS), bench.rounds);
        let (all, against) = (&slow[1], &slow[2]);
        let ratios =
            against.runs.iter().zip(&all.runs).map(|(theirs, ours)| theirs.wall_s / ours.wall_s);
        at_most(&format!("{self:?}: times untraced, vtop"), short[1].slowdown.median, 1.25);
        at_most(
            &format!("{self:?}: times untraced, --resources=off"),
            short[3].slowdown.median,
            1.2,
        );
        let advantage = ratios.collect::<Figure>().median;
        at_least(&format!("{self:?}: times less slowdown than uftrace, --all"), advantage, 2.5);
        at_most(
            &format!("{self:?}: bytes per call, --all"),
            all.trace_bytes() / all.calls as f64,
            4.0,
        );
        at_most(&format!("{self:?}: lost events, --all"), all.lost_events as f64, 0.0);

        let long = compare(bench, &ways[..4], bench.size(UNITS * 5), bench.rounds * 2);
        at_most(
            &format!("{self:?}, five times as long: times untraced, vtop"),
            long[1].slowdown.median,
            1.25,
        );
        let trace_mib = long[1].trace_bytes() / f64::from(1 << 20);
        at_most(&format!("{self:?}: MiB of trace, vtop"), trace_mib, DEFAULT_BUDGET_MIB);

        bench.run(Way::Default, &[&binary, "1"]);
        at_least(
            &format!("{self:?}: % of functions patched"),
            patched_percent(&bench.report(), &binary),
            98.0,
        );
    }
}

#[derive(Default)]
struct Outcome {
    runs: Vec<Measured>,
    slowdown: Figure,
    calls: u64,
    lost_events: u64,
}

impl Outcome {
    fn trace_bytes(&self) -> f64 {
        self.runs.iter().map(|run| run.trace_bytes as f64).collect::<Figure>().median
    }
}

/// Runs and prints each way beside the first, which is the untraced one.
fn compare(bench: &Bench, ways: &[(Way, &String)], units: u64, rounds: usize) -> Vec<Outcome> {
    let mut outcomes: Vec<_> = ways.iter().map(|_| Outcome::default()).collect();
    for _ in 0..rounds {
        for (&(way, binary), outcome) in ways.iter().zip(&mut outcomes) {
            outcome.runs.push(bench.run(way, &[binary, &units.to_string()]));
            match way {
                Way::Untraced | Way::Heaptrack | Way::Xray => {}
                Way::UftracePatching | Way::UftraceRebuilt => outcome.calls = bench.uftrace_calls(),
                Way::Default | Way::Paused | Way::CallsOnly | Way::All => {
                    let report = bench.report();
                    outcome.calls = report.all_calls();
                    outcome.lost_events += report.lost_events;
                }
            }
        }
    }
    println!(
        "{:<16} {:>7} {:>7} {:>11} {:>11}  times untraced",
        "", "wall s", "CPU s", "calls", "trace bytes"
    );
    for (index, (way, _)) in ways.iter().enumerate() {
        let pairs = outcomes[index].runs.iter().zip(&outcomes[0].runs);
        assert!(
            pairs.clone().all(|(run, alone)| run.stdout == alone.stdout),
            "{} differs",
            way.name()
        );
        outcomes[index].slowdown = pairs.map(|(run, alone)| run.wall_s / alone.wall_s).collect();
        let outcome @ Outcome { runs, slowdown, calls, .. } = &outcomes[index];
        let wall_s = runs.iter().map(|run| run.wall_s).collect::<Figure>().median;
        let cpu_s = runs.iter().map(|run| run.cpu_s).collect::<Figure>().median;
        let bytes = outcome.trace_bytes();
        println!(
            "  {:<14} {wall_s:>7.3} {cpu_s:>7.2} {calls:>11} {bytes:>11}  {slowdown}",
            way.name()
        );
    }
    outcomes
}

fn patched_percent(report: &Report, binary: &str) -> f64 {
    let module = report.module(binary);
    100.0 * module.patched as f64 / module.functions as f64
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Where cargo keeps the source of a dependency. It fetches it if need be.
fn package_directory(name: &str) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--format-version=1"]).current_dir(env!("CARGO_MANIFEST_DIR"));
    let metadata: Value = serde_json::from_str(&cargo.succeed()).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    let package = packages.iter().find(|package| package["name"] == name).unwrap();
    Path::new(package["manifest_path"].as_str().unwrap()).parent().unwrap().into()
}
