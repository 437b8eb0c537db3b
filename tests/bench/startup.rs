//! What vtop adds to the start and the end of a run, and to each new process.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use crate::figures::{Figure, at_least, at_most};
use crate::harness::Run;
use crate::measure::{Bench, Way};

/// Runs of a few milliseconds need more rounds to stand out from the noise.
const CHEAP_ROUNDS: usize = 3;

/// The milliseconds that a program takes alone, and that vtop adds without plans and with them.
fn added_ms(bench: &Bench, program: &[&str]) -> [f64; 3] {
    bench.forget_plans();
    let [untraced, first, cached] =
        [Way::Untraced, Way::Default, Way::Default].map(|way| bench.run(way, program).wall_s * 1e3);
    [untraced, first - untraced, cached - untraced]
}

pub fn short_runs(bench: &Bench) {
    let programs: [&[&str]; 5] = [
        &["/bin/true"],
        &["git", "--version"],
        &["sqlite3", ":memory:", "SELECT 1"],
        &["python3", "-c", "pass"],
        &["node", "-e", "0"],
    ];
    println!(
        "{:<12} {:<26} {:<30} added ms, plans cached",
        "", "untraced ms", "added ms, no plans"
    );
    for program in programs {
        let rounds = (0..bench.rounds * CHEAP_ROUNDS).map(|_| added_ms(bench, program));
        let rounds = Vec::from_iter(rounds);
        let [untraced, first, cached] =
            [0, 1, 2].map(|way| rounds.iter().map(|ms| ms[way]).collect::<Figure>());
        println!("  {:<10} {untraced:26} {first:30} {cached}", program[0]);
    }
}

/// The toolchain's own `cargo`, which has some 40,000 functions.
pub fn large_program(bench: &Bench) {
    let toolchain = Command::new("rustc").args(["--print", "sysroot"]).succeed();
    let cargo = fs::canonicalize(format!("{}/bin/cargo", toolchain.trim())).unwrap();
    let program = [cargo.to_str().unwrap(), "--version"];
    let round = |_| {
        let uftrace_ms = bench.run(Way::UftracePatching, &program).wall_s * 1e3;
        let [untraced, first, cached] = added_ms(bench, &program);
        [uftrace_ms - untraced, first, cached]
    };
    let rounds = Vec::from_iter((0..bench.rounds).map(round));
    let report = bench.report();
    println!("cargo --version, {} functions. Added ms:", report.module(program[0]).functions);
    for (way, name) in ["uftrace -P .", "vtop, no plans", "vtop, plans cached"].iter().enumerate() {
        println!("  {name:<20} {}", rounds.iter().map(|ms| ms[way]).collect::<Figure>());
    }
    for (way, plans, target) in [(1, "no plans", 10.0), (2, "plans cached", 50.0)] {
        let advantage: Figure = rounds.iter().map(|ms| ms[0] / ms[way]).collect();
        at_least(&format!("times less start-up than uftrace, {plans}"), advantage.median, target);
    }
}

pub fn processes(bench: &Bench) {
    let count = bench.size(300);
    for (what, body) in [("fork", "(:)"), ("fork and exec", "/bin/true")] {
        let script = format!("i=0; while [ $i -lt {count} ]; do {body}; i=$((i + 1)); done");
        each_process(bench, &format!("{what} in a shell loop"), &["sh", "-c", &script]);
    }

    let names = Vec::from_iter((0..bench.size(40)).map(|index| format!("part{index}")));
    for name in &names {
        let source = format!("#include <stdio.h>\nvoid {name}(void) {{ puts(\"{name}\"); }}\n");
        fs::write(bench.sandbox.path(&format!("{name}.c")), source).unwrap();
    }
    bench.sandbox.shell("gzip --keep part*.c").succeed();
    let over_files = |start: &str, ending: &str| {
        names.iter().fold(start.to_owned(), |line, name| format!("{line} {name}{ending}"))
    };
    for (what, line) in [
        ("make", over_files("make -B -s CFLAGS=-O2", ".o")),
        ("zgrep, a shell script", over_files("zgrep -c puts", ".c.gz")),
    ] {
        each_process(bench, what, &Vec::from_iter(line.split(' ')));
    }
}

/// The run's own start and end are shared out among its processes too.
fn each_process(bench: &Bench, what: &str, program: &[&str]) {
    bench.run(Way::Default, program);
    let functions = functions_of_each_process(bench);
    let count = functions.len() as f64;
    let mean_functions = (functions.iter().sum::<u64>() as f64 / count).round();
    let round =
        |_| [Way::Untraced, Way::Default].map(|way| bench.run(way, program).wall_s * 1e3 / count);
    let rounds = Vec::from_iter((0..bench.rounds).map(round));
    let untraced: Figure = rounds.iter().map(|ms| ms[0]).collect();
    let added: Figure = rounds.iter().map(|ms| ms[1] - ms[0]).collect();
    println!("{what}: {count} processes, with {mean_functions} functions on average");
    println!("  each takes {untraced} ms untraced, and vtop adds {added} ms");
    let target_ms = (5000.0 + mean_functions) / 1e3;
    at_most(&format!("{what}: ms added to each process"), added.median, target_ms);
}

/// In the last run. Only those of the executable that a process ended in count, not its libraries'.
fn functions_of_each_process(bench: &Bench) -> Vec<u64> {
    let report = bench.report();
    let images = report.json["processes"].as_array().unwrap().iter();
    let last_images = images.filter(|image| image["ending"] != "replaced");
    let mut known = BTreeMap::new();
    let look_up = |name: &&str| {
        let path = bench.sandbox.shell(&format!("realpath \"$(which '{name}')\"")).succeed();
        report.module(path.trim()).functions
    };
    (last_images.map(|image| image["command"][0].as_str().unwrap()))
        .map(|name| *known.entry(name).or_insert_with_key(look_up))
        .collect()
}
