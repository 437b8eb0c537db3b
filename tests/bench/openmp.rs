//! The time that vtop adds to OpenMP's constructs, when they hold no work at all.

use crate::calls::slope;
use crate::figures::Figure;
use crate::harness::compile_words;
use crate::measure::{Bench, Way};

/// Sizes for runs of about the same length.
const SHAPES: [(&str, u64); 4] =
    [("parallel", 300_000), ("barrier", 1_000_000), ("task", 2_000_000), ("lock", 10_000_000)];

pub fn cost_per_construct(bench: &Bench) {
    for (compiler, runtime) in [("gcc", "libgomp"), ("clang", "libomp")] {
        let binary = compile_words(&[compiler, "-O2", "-g", "-fopenmp", "bench/openmp.c"]);
        bench.run(Way::Default, &[&binary, "parallel", "1"]);
        for (shape, count) in SHAPES {
            let wall_ns = |way| slope(bench, way, &binary, shape, bench.size(count)).wall_ns;
            let round = |_| [Way::Untraced, Way::Default].map(wall_ns);
            let rounds: Vec<_> = (0..bench.rounds).map(round).collect();
            let alone: Figure = rounds.iter().map(|[alone, _]| *alone).collect();
            let added: Figure = rounds.iter().map(|[alone, traced]| traced - alone).collect();
            println!("{runtime:<8}{shape:<9} ns untraced: {alone:32} vtop adds {added}");
        }
    }
}
