//! The size budget, flat memory, and kills at random moments. Each `_in_full` test is the long form
//! of the one before it; `scripts/test --full` runs them.

use std::time::{Duration, Instant};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::Signal;

use crate::harness::{Mode, Run, Sandbox, compile, wait_for};
use crate::stepped::Stepped;

const MIB: u64 = 1 << 20;
const CHURN: &str = "gcc -O2 churn.c";

#[test]
fn the_budget_drops_detail_and_keeps_the_whole_runs_counts() {
    let sandbox = Sandbox::new();
    let program = [&*compile(CHURN)];
    let mut runs = ["1GiB", "1MiB"]
        .map(|budget| sandbox.record(&["--budget", budget], budget, &program).start());
    runs.iter_mut().for_each(|run| drop(run.line()));
    // The same work goes into both, until the trace with room shows that it is too much for the other.
    while sandbox.size_of("1GiB") < 3 * MIB {
        runs.iter_mut().for_each(|run| drop(run.ask("100")));
    }
    let [_, finished] = runs.map(|run| run.finish());
    finished.assert_counts(&sandbox.report("1MiB"), Mode::Default);
    assert!(sandbox.size_of("1MiB") <= MIB, "{} bytes", sandbox.size_of("1MiB"));
}

#[test]
fn all_has_no_budget_and_waits_for_a_stalled_collector() {
    let mut steps = Stepped::record(&["--all", "--budget", "1MiB"]);
    let collector = steps.sandbox.collector().pid as u32;
    steps.sandbox.signal(collector, Signal::STOP);
    let mut wake = steps.sandbox.shell(&format!("sleep 1; kill -CONT {collector}"));
    let waking = wake.start();
    steps.step("work 10000000");
    waking.finish();
    let report = steps.report();
    assert_eq!((report.region("work").timed_calls, report.lost_events), (10_000_000, 0));
}

#[test]
fn by_default_a_stalled_collector_does_not_hold_the_program_up() {
    let mut steps = Stepped::record(&[]);
    let collector = steps.sandbox.collector().pid as u32;
    steps.sandbox.signal(collector, Signal::STOP);
    steps.step("work 500000000");
    steps.sandbox.signal(collector, Signal::CONT);
    assert_eq!(steps.report().calls("work"), 500_000_000);
}

/// Memory after `warm_up` rounds is compared with that after ten times as many.
fn soak(mode: Mode, warm_up: u64) {
    let sandbox = Sandbox::new();
    let mut program = sandbox.record(mode.options(), "trace", &[&compile(CHURN)]).start();
    let (pid, start) = (program.line().parse().unwrap(), Instant::now());
    let [early, late] = [warm_up, 9 * warm_up].map(|rounds| {
        (0..rounds / 100).for_each(|_| drop(program.ask("100")));
        sandbox.memory(pid)
    });
    println!(
        "{mode:?}: program and collector went from {early:?} to {late:?} bytes in {:.0?}",
        start.elapsed()
    );
    for (early, late) in early.into_iter().zip(late) {
        assert!(late <= early + early / 10 + 4 * MIB, "memory grew from {early} to {late} bytes");
    }
    program.finish().assert_counts(&sandbox.report("trace"), mode);
}

#[test]
fn memory_stays_flat() {
    soak(Mode::Default, 300);
}

#[test]
#[ignore = "takes minutes"]
fn memory_stays_flat_in_full() {
    soak(Mode::Default, 10_000);
    soak(Mode::All, 1000);
}

#[test]
fn files_that_are_no_longer_run_are_forgotten() {
    let sandbox = Sandbox::new();
    let script = "for i in $(seq 100); do cp $0 $i; ./$i > /dev/null 2>&1; done; echo; read done";
    let hello = compile("gcc -O2 hello.c");
    let mut running = sandbox.record(&[], "trace", &["sh", "-c", script, &hello]).start();
    running.line();
    let collector = sandbox.collector();
    // Each that is kept takes two: its plan and its file.
    wait_for("their plans to close", || (collector.fd_count().unwrap() < 150).then_some(()));
    running.send("");
    assert_eq!(running.finish().status, 0);
}

fn kill_at_random(kills: u32) {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[1; 32]);
    let churn = compile(CHURN);
    for kill in 0..kills {
        let (mode, victims) = (Mode::BOTH[kill as usize % 2], random.next_u32() % 3);
        // Squared, so that many fall into start-up.
        let delay = Duration::from_micros(u64::from(random.next_u32() % 700).pow(2));
        println!("kill {kill}: {mode:?}, victims {victims}, after {delay:?}");

        let sandbox = Sandbox::new();
        let mut running = sandbox.record(mode.options(), "trace", &[&churn]).start();
        running.send("20 20 20 20 20");
        let is_it = |process: &procfs::process::Process| {
            let is_child = process.stat().is_ok_and(|stat| stat.ppid as u32 == running.pid());
            is_child && process.cmdline().is_ok_and(|words| words == [&*churn])
        };
        let program = wait_for("the program", || sandbox.processes().find(is_it));
        let collector = sandbox.collector();
        std::thread::sleep(delay);
        if victims != 0 {
            sandbox.signal(collector.pid as u32, Signal::KILL);
        }
        if victims != 1 {
            sandbox.signal(program.pid as u32, Signal::KILL);
        }

        let finished = running.finish();
        assert_eq!(finished.status, if victims == 1 { 0 } else { 137 }, "{finished}");
        let report = sandbox.report("trace");
        let finished_batches = finished.stdout.lines().count().saturating_sub(1) as u64;
        let at_least = if victims == 0 { finished_batches * 80 } else { 0 };
        assert!((at_least..=400).contains(&report.calls("serve")), "{}", report.json);
        assert!(!report.complete || report.regions.is_empty(), "{}", report.json);
    }
}

#[test]
fn random_kills_leave_traces_that_open() {
    kill_at_random(30);
}

#[test]
#[ignore = "takes minutes"]
fn random_kills_leave_traces_that_open_in_full() {
    kill_at_random(1000);
}
