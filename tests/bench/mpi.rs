//! What vtop adds to an MPI round trip, against EZTrace, and to a run of LAMMPS.

use crate::figures::{Figure, at_least, at_most};
use crate::harness::{Mpi, source};
use crate::measure::{Bench, Measured, TRACE, Way};

fn run(bench: &Bench, way: Way, program: &[&str]) -> Measured {
    bench.run(way, &Vec::from_iter(Mpi::OpenMpi4.launch(2, program).iter().map(String::as_str)))
}

pub fn round_trip(bench: &Bench) {
    let (program, trips) = (Mpi::OpenMpi4.compile("mpi/jobs.c"), bench.size(400_000).to_string());
    let trip_ns = |way, tool: &[&str]| -> f64 {
        let stdout = run(bench, way, &[tool, &[&program, "trips", &trips]].concat()).stdout;
        stdout.lines().find_map(|line| line.parse().ok()).expect("the program prints its time")
    };
    let round = |_| {
        let alone = trip_ns(Way::Untraced, &[]);
        let eztrace = trip_ns(Way::Untraced, &["eztrace", "-t", "openmpi", "-o", TRACE]);
        [alone, eztrace - alone, trip_ns(Way::Default, &[]) - alone]
    };
    let rounds: Vec<_> = (0..bench.rounds).map(round).collect();
    let [alone, eztrace, vtop] =
        [0, 1, 2].map(|at| Figure::from_iter(rounds.iter().map(|it| it[at])));
    println!("{alone} ns per round trip untraced. EZTrace adds {eztrace}, and vtop {vtop}");
    at_least("times less than EZTrace", eztrace.median / vtop.median.max(0.0), 4.0);
}

pub fn lammps(bench: &Bench) {
    let (input, steps) = (source("mpi/melt.lammps"), bench.size(500).to_string());
    let run = |way| {
        let measured =
            run(bench, way, &["lmp", "-log", "none", "-var", "steps", &steps, "-in", &input]);
        let own = measured.stdout.lines().find_map(|line| line.strip_prefix("Loop time of "));
        [measured.wall_s, own.unwrap().split(' ').next().unwrap().parse().unwrap()]
    };
    // It leaves the plans in the cache.
    run(Way::Default);
    let rounds: Vec<_> =
        (0..bench.rounds).map(|_| [run(Way::Untraced), run(Way::Default)]).collect();
    let alone: Figure = rounds.iter().map(|it| it[0][0]).collect();
    let [whole, steps] =
        [0, 1].map(|at| Figure::from_iter(rounds.iter().map(|it| it[1][at] / it[0][at])));
    println!("{alone} s untraced on two ranks. Slowdown: {whole}, and of its steps alone {steps}");
    at_most("LAMMPS: slowdown", whole.median, 1.10);
}
