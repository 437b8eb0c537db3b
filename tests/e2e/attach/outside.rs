//! What nothing can be loaded into is watched from outside.

use super::{Recording, Subject};
use crate::harness::{Report, Run, Sandbox, compile, lacks_perf, lacks_ptrace, wait_for};

fn has_samples(report: &Report, function: &str) -> bool {
    report.named(function).any(|region| region.total_ns > 10_000_000)
}

#[track_caller]
fn assert_seen_from_outside(report: &Report, function: &str, reason: &str) {
    report.assert_notice("from outside");
    report.assert_notice(reason);
    assert!(report.regions.iter().all(|it| it.calls.is_none() && it.estimated), "{}", report.json);
    assert!(has_samples(report, function), "{}", report.json);
    assert!(report.threads.iter().any(|thread| thread.busy_ns > 0));
    assert!(report.threads.iter().any(|thread| thread.idle_ns > 0));
    let switches = |thread: &serde_json::Value| thread["counters"]["context-switches"].as_u64();
    assert!(report.json["threads"].as_array().unwrap().iter().any(|it| switches(it) > Some(0)));
}

fn spin_until_sampled(sandbox: &Sandbox, subject: &mut Subject, function: &str) {
    wait_for("samples", || {
        subject.program.ask("spin 50");
        has_samples(&sandbox.snapshot(subject.pid), function).then_some(())
    });
}

fn when_attached(words: &[&str], function: &str, reason: &str) {
    let sandbox = Sandbox::new();
    let mut subject = Subject::start(&sandbox, words);
    let recording = Recording::begin(&sandbox, subject.pid, "trace", &[]);
    spin_until_sampled(&sandbox, &mut subject, function);
    assert_seen_from_outside(&recording.end(), function, reason);
    subject.end();
}

/// Attached to, launched, and started by a program that is traced.
fn in_every_way(line: &str, function: &str, reason: &str) {
    if lacks_perf() {
        return;
    }
    let program = compile(line);
    when_attached(&[&program], function, reason);
    for words in [&[&*program][..], &["sh", "-c", "exec $0", &program]] {
        let sandbox = Sandbox::new();
        let mut program = sandbox.record(&["--paused"], "trace", words).start();
        let mut subject = Subject { pid: program.line().parse().unwrap(), program };
        sandbox.ctl(subject.pid, "resume");
        spin_until_sampled(&sandbox, &mut subject, function);
        assert_eq!(subject.program.finish().status, 0);
        assert_seen_from_outside(&sandbox.report("trace"), function, reason);
    }
}

#[test]
fn a_static_program() {
    in_every_way("gcc -O2 -static steps.c", "spin", "static");
}

#[test]
fn a_go_program() {
    in_every_way("go build spinner.go", "main.spin", "Go");
}

#[test]
fn a_musl_program() {
    in_every_way("musl-gcc -O2 steps.c", "spin", "musl");
}

#[test]
fn a_seccomp_filter_that_would_kill() {
    if !lacks_perf() && !lacks_ptrace() {
        let words = [&*compile("gcc -O2 under_seccomp.c"), "socket", &compile("gcc -O2 steps.c")];
        when_attached(&words, "spin", "seccomp");
    }
}
