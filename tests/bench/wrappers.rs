//! The time that vtop adds to an allocation and to a lock, against heaptrack's.

use crate::calls::slope;
use crate::figures::{Figure, at_least};
use crate::harness::compile;
use crate::measure::{Bench, Way};

/// Each with how many times less than heaptrack it must add.
const SHAPES: [(&str, f64); 3] = [("malloc", 20.0), ("mutex", 40.0), ("threaded-mutex", 40.0)];

pub fn cost_per_pair(bench: &Bench) {
    let binary = compile("gcc -O2 -pthread bench/wrapped.c");
    let wall_ns = |way, shape, pairs| slope(bench, way, &binary, shape, bench.size(pairs)).wall_ns;
    let round = |_| {
        let alone = SHAPES.map(|(shape, _)| wall_ns(Way::Untraced, shape, 20_000_000));
        let traced = SHAPES.map(|(shape, _)| wall_ns(Way::Default, shape, 20_000_000));
        (alone, traced, wall_ns(Way::Heaptrack, "malloc", 10_000_000) - alone[0])
    };
    let rounds: Vec<_> = (0..bench.rounds).map(round).collect();
    let heaptrack: Figure = rounds.iter().map(|round| round.2).collect();
    println!("heaptrack adds {heaptrack} ns to a malloc and its free.");
    for (at, (shape, target)) in SHAPES.into_iter().enumerate() {
        let alone: Figure = rounds.iter().map(|round| round.0[at]).collect();
        let added: Figure = rounds.iter().map(|round| round.1[at] - round.0[at]).collect();
        println!("{shape}: {alone} ns per pair untraced, and vtop adds {added}");
        let times = heaptrack.median / added.median.max(0.0);
        at_least(&format!("{shape}: times less than heaptrack"), times, target);
    }
}
