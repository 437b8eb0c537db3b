//! The time that each tool adds to one call of a small function.

use crate::figures::{Figure, at_least, at_most};
use crate::harness::compile_words;
use crate::measure::{Bench, Way, XRAY_BYTES_PER_CALL, XRAY_FLAGS};

const SHAPES: [&str; 4] = ["leaf", "nested", "recursive", "indirect"];

#[derive(Clone, Copy)]
pub struct PerCall {
    pub wall_ns: f64,
    cpu_ns: f64,
}

/// Numbers of calls for runs of about the same length.
const COUNTED: u64 = 100_000_000;
const TIMED: u64 = 6_000_000;
const TIMED_BY_PEER: u64 = 2_500_000;

fn build(compiler: &str, flags: &[&str]) -> String {
    compile_words(&[&[compiler, "-O2", "-pthread", "bench/calls.c"], flags].concat())
}

/// A way to run a binary, with the number of calls to make.
type Variant<'a> = (Way, &'a str, u64);

/// For each round, what each variant costs more than the first.
struct Added(Vec<Vec<PerCall>>);

impl Added {
    fn measure(bench: &Bench, shape: &str, variants: &[Variant]) -> Self {
        let cost =
            |&(way, binary, calls): &Variant| slope(bench, way, binary, shape, bench.size(calls));
        Self((0..bench.rounds).map(|_| variants.iter().map(cost).collect()).collect())
    }

    fn wall_ns(&self, variant: usize) -> impl Iterator<Item = f64> {
        self.0.iter().map(move |round| round[variant].wall_ns - round[0].wall_ns)
    }

    fn print(&self, name: &str, variant: usize) {
        let wall: Figure = self.wall_ns(variant).collect();
        let cpu: Figure = self.0.iter().map(|it| it[variant].cpu_ns - it[0].cpu_ns).collect();
        println!("  {name:<16} wall {wall:28} CPU {cpu}");
    }

    fn ratio(&self, variant: usize, other: usize) -> f64 {
        let pairs = self.wall_ns(variant).zip(self.wall_ns(other));
        pairs.map(|(variant, other)| variant / other).collect::<Figure>().median
    }
}

pub fn cost_per_call(bench: &Bench) {
    let (plain, clocked) = (build("gcc", &[]), build("gcc", &["-DREADS_CLOCK"]));
    let xray = build("clang", &XRAY_FLAGS);
    for shape in SHAPES {
        let (uftrace, uftrace_binary) = bench.uftrace(|it| build("gcc", it), &[shape, "100000"]);
        let logged = bench.run(Way::Xray, &[&xray, shape, "100000"]).trace_bytes;
        assert!(logged / XRAY_BYTES_PER_CALL > 50_000, "XRay records under half of the calls");
        let variants = [
            (Way::Untraced, &*plain, COUNTED),
            (Way::Default, &plain, COUNTED),
            (Way::Paused, &plain, COUNTED),
            (Way::All, &plain, TIMED),
            (uftrace, &uftrace_binary, TIMED_BY_PEER),
            (Way::Xray, &xray, TIMED_BY_PEER),
            (Way::Untraced, &clocked, TIMED),
        ];
        let added = Added::measure(bench, shape, &variants);
        println!("{shape}: added ns per call");
        for (index, &(way, ..)) in variants.iter().enumerate().skip(1) {
            added.print(if way == Way::Untraced { "two clock reads" } else { way.name() }, index);
        }
        for (ours, theirs, target) in [(1, 4, 40.0), (3, 4, 3.0), (3, 5, 3.0)] {
            let [our_name, their_name] = [ours, theirs].map(|index| variants[index].0.name());
            // vtop's cost is the numerator here, because noise can take it to zero or below.
            let advantage = 1.0 / added.ratio(ours, theirs).max(0.0);
            at_least(
                &format!("{shape}: {our_name}, times less than {their_name}"),
                advantage,
                target,
            );
        }
        at_most(&format!("{shape}: vtop --all, times two clock reads"), added.ratio(3, 6), 1.4);
    }
}

/// Every thread makes all the calls, so a cost that is flat gives the same figure for any number.
pub fn on_every_core(bench: &Bench) {
    let cores = std::thread::available_parallelism().unwrap().get();
    let [one, all] = [1, cores].map(|threads| {
        let binary = build("gcc", &[&format!("-DTHREADS={threads}")]);
        let variants = [
            (Way::Untraced, &*binary, COUNTED),
            (Way::Default, &binary, COUNTED),
            (Way::All, &binary, TIMED),
        ];
        let added = Added::measure(bench, "indirect", &variants);
        println!("{threads} threads: added ns per call");
        [1, 2].map(|index| {
            added.print(variants[index].0.name(), index);
            added.wall_ns(index).collect::<Figure>().median
        })
    });
    at_most("vtop: ns more on every core than on one", all[0] - one[0], 0.2);
    at_most("vtop --all: times as much on every core as on one", all[1] / one[1], 1.1);
}

/// The difference between a long run and a short one, which leaves out start-up.
pub fn slope(bench: &Bench, way: Way, binary: &str, shape: &str, calls: u64) -> PerCall {
    let [short, long] =
        [calls / 10, calls].map(|calls| bench.run(way, &[binary, shape, &calls.to_string()]));
    let [few, many] = [&short, &long]
        .map(|run| run.stdout.lines().find_map(|line| line.parse::<f64>().ok()).unwrap());
    let per_call_ns = |seconds: f64| seconds * 1e9 / (many - few);
    PerCall {
        wall_ns: per_call_ns(long.wall_s - short.wall_s),
        cpu_ns: per_call_ns(long.cpu_s - short.cpu_s),
    }
}
