//! What vtop costs a Java program, from its start to its end.

use crate::figures::{Figure, at_most};
use crate::harness::java::JDKS;
use crate::harness::{Run, source};
use crate::measure::{Bench, Way};

pub fn slowdown(bench: &Bench) {
    bench.sandbox.command(&["javac", "-d", ".", &source("bench/Mixed.java")]).succeed();
    let requests = bench.size(40_000).to_string();
    for jdk in JDKS {
        let java = format!("{jdk}/java");
        let version = bench.sandbox.command(&[&java, "--version"]).succeed();
        let version = version.split(' ').nth(1).unwrap();
        bench.run(Way::Default, &[&java, "Mixed", "1"]);
        let round = |_| {
            let [untraced, traced] = [Way::Untraced, Way::Default]
                .map(|way| bench.run(way, &[&java, "Mixed", &requests]));
            assert_eq!((traced.status, &traced.stdout), (0, &untraced.stdout));
            [untraced.wall_s, traced.wall_s]
        };
        let rounds: Vec<_> = (0..bench.rounds).map(round).collect();
        let untraced: Figure = rounds.iter().map(|it| it[0]).collect();
        let slowdown: Figure = rounds.iter().map(|it| it[1] / it[0]).collect();
        println!("JDK {version}: {untraced} s untraced, and {slowdown} times that under vtop");
        at_most(&format!("JDK {version}: times the untraced run"), slowdown.median, 1.15);
    }
}
