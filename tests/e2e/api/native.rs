//! `vtop.h`, the Fortran module and the Rust crate. Each program also runs without vtop.

use rustix::process::Signal;

use super::*;
use crate::harness::compile;

const HOT: u64 = 300_000;

fn program() -> String {
    build("gcc -O2 api/native.c", &[])
}

#[track_caller]
fn check(scenario: &str) -> [Report; 2] {
    check_in(&Sandbox::new(), scenario, &[])
}

#[track_caller]
fn check_in(sandbox: &Sandbox, scenario: &str, options: &[&str]) -> [Report; 2] {
    Case::new(&[&program(), scenario]).options(options).check_in(sandbox).map(
        |Traced { report, .. }| {
            assert!(
                scenario == "misuse" || notices(&report, "user API").is_empty(),
                "{:?}",
                report.notices
            );
            report
        },
    )
}

#[test]
fn regions_have_a_group_a_place_and_the_time_of_what_they_hold() {
    let sandbox = Sandbox::new();
    for report in check_in(&sandbox, "regions", &[]) {
        let solve = entry(&report, "regions", "solve", "Solver");
        assert!(solve["file"] == "api/native.c" && solve["line"].as_u64() > Some(10), "{solve}");
        assert!(report.region("solve").min_ns >= Some(2_000_000));
        assert!(report.region("phase").total_ns >= 6_000_000);
        assert!(report.region("open_phase").total_ns < report.region("phase").total_ns);
    }
    assert!(timeline(&sandbox, Mode::Default.trace()).contains("half <way>"));
}

#[test]
fn the_header_finds_vtop_however_the_program_is_built() {
    for line in [
        "gcc -O0 -std=c99 -fno-pie -no-pie",
        "gcc -O2 -flto -fvisibility=hidden -masm=intel",
        "clang -O2 -fno-pie -no-pie -fuse-ld=lld",
    ] {
        Case::new(&[&build(line, &["api/native.c"]), "regions"]).check();
    }
    let sandbox = Sandbox::new();
    sandbox.command(&[&build("gcc -O1 -static api/native.c", &[]), "control"]).succeed();
    let disabled = build("gcc -O1 -DVTOP_DISABLE api/native.c", &[]);
    sandbox.record(&[], "trace", &[&disabled, "regions"]).succeed();
    assert_eq!(["work", "solve"].map(|name| sandbox.report("trace").calls(name)), [30, 0]);
}

#[test]
fn hot_regions_are_thinned_and_counted_in_every_thread() {
    for options in [&[][..], &["--sample-rate", "0"]] {
        let [thinned, all] = check_in(&Sandbox::new(), "threads", options);
        assert!(thinned.region("inner").estimated && thinned.region("inner").timed_calls < HOT);
        assert_eq!(all.callers("inner"), [("outer", 4 * HOT)]);
        assert!(thinned.threads.iter().any(|it| it.name == "a worker with a long name 3"));
    }
}

#[test]
fn regions_outlive_a_fork_a_jump_and_the_limit_on_depth() {
    for report in check("forks") {
        assert_eq!(figures(&report, "generation", "User")[..4], [3.0, 0.0, 1.0, 2.0]);
        assert_eq!(report.callers("both"), [("family", 2)]);
    }
    for report in check("deep") {
        assert!(report.region("level").estimated);
        assert!(report.callers("after").iter().all(|&(name, _)| name != "level"));
    }
}

#[test]
fn guards_end_their_regions_when_an_exception_passes() {
    for compiler in ["g++ -O2 -std=c++11", "clang++ -O0"] {
        let [_, all] =
            Case::new(&[&build(compiler, &["api/scopes.cpp"])]).check().map(|it| it.report);
        assert_eq!(all.callers("caught"), [("main", 2000)]);
    }
}

#[test]
fn a_task_is_one_call_and_its_parent_makes_the_task_graph() {
    let sandbox = Sandbox::new();
    for report in check_in(&sandbox, "tasks", &[]) {
        for (task, parent, tasks) in
            [("wanderer", "plan", 1), ("child", "wanderer", 7), ("hot", "wanderer", HOT)]
        {
            assert_eq!(
                entry(&report, "regions", task, "Task")["parents"],
                json!([{"name": parent, "tasks": tasks}])
            );
        }
        let [wanderer, plan, between] = ["wanderer", "plan", "between"].map(|it| report.region(it));
        assert!(wanderer.min_ns >= Some(10_000_000) && wanderer.total_ns >= 10_000_000);
        assert!(wanderer.total_ns < plan.total_ns - between.total_ns);
    }
    let graph =
        sandbox.vtop(&["export", Mode::Default.trace(), "--format", "dot", "-o", "-"]).succeed();
    let node = |name: &str| {
        let line = graph.lines().find(|line| line.contains(&format!("[label=\"{name}\\n")));
        line.unwrap().split_whitespace().next().unwrap()
    };
    assert!(graph.contains(&format!(
        "{} -> {} [label=\"7 tasks\"",
        node("wanderer"),
        node("child")
    )));
}

#[test]
fn filters_apply_to_regions_and_tasks() {
    for (options, expected) in [
        (&["--exclude", "child,between"][..], [1, 0, HOT, 0]),
        (&["--max-depth", "50", "--exclude", "hot"], [1, 7, 0, 1]),
    ] {
        let sandbox = Sandbox::new();
        sandbox.record(options, "trace", &[&program(), "tasks"]).succeed();
        let report = sandbox.report("trace");
        assert_eq!(["wanderer", "child", "hot", "between"].map(|it| report.calls(it)), expected);
    }
}

#[test]
fn counters_are_exact_over_threads() {
    for report in check("counters") {
        let samples = (4 * HOT + 1) as f64;
        let sum = (2 * HOT * (HOT - 1) + 17 - 3 * (123_457 + 5)) as f64;
        let [count, min, mean, max, last] = figures(&report, "queue", "Scheduler");
        assert_eq!([count, min, max, last], [samples, -5.0, (HOT - 1) as f64, 17.0]);
        assert!((mean - sum / samples).abs() < 1e-9, "{mean}");
        assert_eq!(entry(&report, "counters", "queue", "Scheduler")["unit"], "jobs");
        let threads = report.json["threads"].as_array().unwrap().iter();
        assert_eq!(threads.filter(|it| it["counters"]["items"] == 3 * HOT).count(), 4);
        assert_eq!(figures(&report, "page-faults", "User")[4], 0.5);
        assert_eq!(figures(&report, "many-2099", "User"), [1.0, 2099.0, 2099.0, 2099.0, 2099.0]);
        assert_eq!(figures(&report, "Bytes Sent", "Messages"), [2.0, 100.0, 200.0, 300.0, 300.0]);
    }
}

#[test]
fn counters_are_exact_with_a_full_ring_and_after_a_kill() {
    let sandbox = Sandbox::new();
    let mut running = sandbox.record(&[], "trace", &[&program(), "flood"]).start();
    assert_eq!(running.line(), "ready");
    let collector = sandbox.collector().pid as u32;
    sandbox.signal(collector, Signal::STOP);
    running.send("");
    assert_eq!(running.line(), "done");
    sandbox.signal(collector, Signal::CONT);
    running.send("");
    running.finish();
    let (report, last) = (sandbox.report("trace"), (HOT - 1) as f64);
    assert!(report.lost_events > 0 && !report.complete);
    assert_eq!(figures(&report, "queue", "User"), [HOT as f64, 0.0, last / 2.0, last, last]);
}

#[test]
fn nothing_counts_while_the_program_has_tracing_off() {
    for report in check("control") {
        assert_eq!(figures(&report, "level", "User"), [2.0, 1.0, 1.0, 1.0, 1.0]);
        assert_eq!(report.calls("unseen"), 0);
    }
    check_in(&Sandbox::new(), "starts_paused", &["--paused"]);
}

#[test]
fn a_program_reads_and_resets_its_profile_and_the_trace_keeps_it_all() {
    for report in check("profile") {
        assert_eq!(figures(&report, "level", "User"), [150_000.0, 0.0, 10.5, 21.0, 21.0]);
    }
}

#[test]
fn each_kind_of_misuse_is_reported_once_and_harms_nothing() {
    for report in check("misuse") {
        assert_eq!(notices(&report, "user API").len(), 5, "{:?}", report.notices);
        assert_eq!(["task", "region"].map(|name| report.calls(name)), [0, 0]);
        for words in ["null", "'never begun'", "an id", "'task' out of turn", "'level' a value"] {
            report.assert_notice(words);
        }
    }
}

#[test]
fn a_signal_handler_may_use_the_api() {
    for report in check("signals") {
        let both = report.calls("handler") + report.calls("interrupted");
        assert_eq!(entry(&report, "counters", "ticks", "User")["last"], both);
    }
}

#[test]
fn fortran_and_rust_have_the_same_api() {
    let module = format!("{}/vtop.f90", path_from("include-path"));
    let fortran = compile_words(&["gfortran", "-O2", "-std=f2008", &module, "api/native.f90"]);
    for (program, language) in [(fortran, "Fortran"), (compile("rustc api/native.rs"), "Rust")] {
        for Traced { report, .. } in Case::new(&[&program]).behaves_the_same(&Sandbox::new()) {
            assert_solved(&report);
            let child = entry(&report, "regions", "child", "Task");
            assert_eq!(
                (&child["calls"], &child["parents"][0]["name"]),
                (&json!(1), &json!("parent"))
            );
            assert_eq!(entry(&report, "counters", "cells", "User")["last"], 2000);
            assert!(report.threads.iter().any(|it| it.name == format!("the {language} thread")));
            assert!(report.regions.iter().all(|it| !it.name.contains("vtop_begin")));
        }
    }
}
