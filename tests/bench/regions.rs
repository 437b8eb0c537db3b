//! The time that a hot region of the user API takes, against what uftrace adds to a call.

use crate::calls::slope;
use crate::figures::{Figure, at_most};
use crate::harness::{compile, compile_words};
use crate::measure::{Bench, Way};

const REGIONS: [&str; 5] = ["id", "scope", "name", "vampirtrace", "apex"];
const OTHERS: [&str; 2] = ["task", "sample"];

pub fn cost_per_region(bench: &Bench) {
    let binary = compile("gcc -O2 -I../../assets/include bench/regions.c");
    let build = |flags: &[&str]| compile_words(&[&["gcc", "-O2", "bench/calls.c"], flags].concat());
    let (uftrace, traced) = bench.uftrace(build, &["leaf", "100000"]);
    let wall_ns = |way, binary: &str, shape, count| {
        slope(bench, way, binary, shape, bench.size(count)).wall_ns
    };
    let shapes = || REGIONS.into_iter().chain(OTHERS);
    let round = |_| {
        let call_ns = wall_ns(Way::Untraced, &build(&[]), "leaf", 50_000_000);
        let added_ns = wall_ns(uftrace, &traced, "leaf", 2_500_000) - call_ns;
        let both = |shape| {
            [Way::Untraced, Way::Default].map(|way| wall_ns(way, &binary, shape, 30_000_000))
        };
        (added_ns, shapes().map(both).collect::<Vec<_>>())
    };
    let rounds: Vec<_> = (0..bench.rounds).map(round).collect();
    let added: Figure = rounds.iter().map(|round| round.0).collect();
    println!("{} adds {added} ns to a call.", uftrace.name());
    for (at, shape) in shapes().enumerate() {
        let [alone, traced] =
            [0, 1].map(|way| Figure::from_iter(rounds.iter().map(|it| it.1[at][way])));
        println!("{shape}: {alone} ns without vtop, and {traced} with it");
        if REGIONS.contains(&shape) {
            let share: Figure =
                rounds.iter().map(|(added, own)| (own[at][1] - own[at][0]) / added).collect();
            at_most(&format!("{shape}: share of what uftrace adds"), share.median, 0.1);
        }
    }
}
