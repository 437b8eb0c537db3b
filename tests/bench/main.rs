//! The benchmark: `cargo bench [-- NAME...]`. docs/testing.md has the method.

#[path = "../harness/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
mod harness;
#[path = "../e2e/screen/terminal.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod terminal;

mod accuracy;
mod attach;
mod calls;
mod exports;
mod figures;
mod java;
mod measure;
mod memory;
mod mpi;
mod nodes;
mod openmp;
mod programs;
mod regions;
mod screen;
mod startup;
mod usage;
mod workloads;
mod wrappers;

use std::process::ExitCode;

use measure::Bench;
use workloads::Workload;

type Section = (&'static str, fn(&Bench));

const SECTIONS: &[Section] = &[
    ("calls", calls::cost_per_call),
    ("cores", calls::on_every_core),
    ("programs", programs::slowdown),
    ("wrappers", wrappers::cost_per_pair),
    ("regions", regions::cost_per_region),
    ("mpi", mpi::round_trip),
    ("lammps", mpi::lammps),
    ("openmp", openmp::cost_per_construct),
    ("lua", |bench| Workload::Lua.slowdown(bench)),
    ("sqlite", |bench| Workload::Sqlite.slowdown(bench)),
    ("java", java::slowdown),
    ("counts", accuracy::counts),
    ("shares", accuracy::shares),
    ("idle", usage::idle),
    ("software-counters", usage::software_counters),
    ("memory-growth", memory::growth),
    ("memory-threads", memory::many_threads),
    ("startup-short", startup::short_runs),
    ("startup-large", startup::large_program),
    ("processes", startup::processes),
    ("attach", attach::redis),
    ("exports", exports::exports),
    ("screen", screen::live),
    ("view", screen::replay),
    ("nodes", nodes::refresh),
];

fn main() -> ExitCode {
    let (flags, names): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|word| word.starts_with('-'));
    let is_chosen = |name: &str| names.is_empty() || names.iter().any(|part| name.contains(part));
    let chosen: Vec<_> = SECTIONS.iter().filter(|(name, _)| is_chosen(name)).collect();
    if chosen.is_empty() {
        let names: Vec<_> = SECTIONS.iter().map(|(name, _)| *name).collect();
        eprintln!("no such benchmark; there are: {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    // Cargo passes `--bench` for `cargo bench` and not for `cargo test --bench bench`.
    let bench = Bench::new(flags.iter().any(|flag| flag == "--bench"));
    for (name, section) in chosen {
        println!("\n== {name}");
        section(&bench);
    }
    ExitCode::SUCCESS
}
