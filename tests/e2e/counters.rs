//! Counters and waits. They are held against what the kernel tells the program itself.

use serde_json::Value;

use crate::harness::{
    Report, Run, Sandbox, Usage, VTOP, compile, lacks_perf, lacks_pmu, lacks_ptrace, lacks_root,
    wait_for,
};
use crate::stepped::Stepped;

fn record(options: &[&str], scenario: &str) -> (String, Report, Sandbox) {
    let (sandbox, program) = (Sandbox::new(), compile("gcc -O2 -pthread usage.c"));
    let stdout = sandbox.record(options, "trace", &[&program, scenario]).succeed();
    (stdout, sandbox.report("trace"), sandbox)
}

#[track_caller]
fn assert_near(shown: f64, truth: f64, share: f64, slack: f64) {
    assert!((shown - truth).abs() <= truth * share + slack, "{shown} is not near {truth}");
}

#[track_caller]
fn named<'a>(report: &'a Report, list: &str, name: &str) -> &'a Value {
    let mut items = report.json[list].as_array().unwrap().iter();
    items.find(|item| item["name"] == name).unwrap_or_else(|| panic!("no {name} in {list}"))
}

fn is_estimate(owner: &Value, counter: &str) -> bool {
    owner["estimated_counters"].as_array().unwrap().contains(&counter.into())
}

#[test]
fn every_thread_has_its_own_totals_however_short_it_is() {
    if lacks_perf() {
        return;
    }
    let (stdout, report, sandbox) = record(&["--counters", "minor-faults,task-clock"], "faults");
    let threads = Usage::all(&stdout, &report);
    assert_eq!(threads.len(), 10);
    for thread in &threads {
        // The first thread's own figures begin before its `exec`.
        let slack = if thread.reported["parent_tid"].is_null() { 400.0 } else { 20.0 };
        assert_near(thread.counter("page-faults"), thread.faults, 0.02, slack);
        assert_near(thread.counter("minor-faults"), thread.faults, 0.02, slack);
        assert_near(thread.counter("context-switches"), thread.switches, 0.02, slack);
        assert!(thread.counter("task-clock") > thread.cpu_ns / 2.0, "{}", thread.reported);
        assert!(thread.reported["cpu"].is_u64());
    }
    for thread in &threads[..9] {
        assert_eq!(thread.reported["parent_tid"], thread.reported["pid"]);
        assert!(thread.reported["created_in"].is_string());
    }
    assert!(threads.iter().any(|thread| !is_estimate(thread.reported, "minor-faults")));

    let touch = named(&report, "regions", "touch");
    assert_near(touch["counters"]["page-faults"].as_f64().unwrap(), 44_000.0, 0.1, 0.0);
    assert!(is_estimate(touch, "page-faults"));
    assert!(named(&report, "regions", "spin")["counters"]["page-faults"].as_u64() < Some(200));
    assert!(named(&report, "counters", "rss")["max"].as_u64() > Some(0));
    assert!(named(&report, "counters", "load-average")["samples"].as_u64() > Some(0));
    for (by, word) in [
        ("counter", "ru_nvcsw"),
        ("counter-region", "touch"),
        ("counter-thread", "ru_utime"),
        ("wait", "REASON"),
    ] {
        assert!(sandbox.vtop(&["report", "trace", "--by", by]).succeed().contains(word));
    }
}

/// On one CPU, the kernel swaps the events of threads that follow each other.
#[test]
fn threads_that_share_a_cpu_keep_their_own_counts() {
    // Another user's count of faults is always an estimate.
    if lacks_perf() || lacks_root() {
        return;
    }
    let (stdout, report, _) = record(&["--counters", "page-faults"], "faults_on_one_cpu");
    let threads = Usage::all(&stdout, &report);
    let (estimated, counted): (Vec<_>, Vec<_>) =
        threads.iter().partition(|thread| is_estimate(thread.reported, "page-faults"));
    assert!(estimated.len() < counted.len());
    for thread in counted {
        assert_near(thread.counter("page-faults"), thread.faults, 0.02, 20.0);
    }
}

#[test]
fn without_perf_the_totals_come_from_proc_and_are_marked() {
    let (stdout, report, _) = record(&["--sample-rate", "0"], "faults");
    let first = &Usage::all(&stdout, &report)[0];
    assert_near(first.counter("page-faults"), first.faults, 0.02, 0.0);
    assert!(is_estimate(first.reported, "page-faults"));
    assert!(first.reported["counters"]["cpu-migrations"].is_null());
    assert!(report.json["no_hardware_counters"].as_str().unwrap().contains("--sample-rate 0"));
}

#[test]
fn the_peak_of_memory_is_known_however_soon_the_program_ends() {
    let sandbox = Sandbox::new();
    let fill = ["dd", "if=/dev/zero", "of=/dev/null", "bs=32M", "count=1"];
    sandbox.record(&[], "trace", &fill).succeed();
    let report = sandbox.report("trace");
    assert!(named(&report, "counters", "ru_maxrss")["max"].as_u64() > Some(31 << 20));
}

fn fixed_work() -> String {
    compile("gcc -O2 -pthread fixed_work.c")
}

/// In all, for each of two equal threads, and for their one function.
fn agrees_with_perf_stat(options: &[&str], event: &str) -> Report {
    let (sandbox, program) = (Sandbox::new(), fixed_work());
    let stat = sandbox.command(&["perf", "stat", "-x,", "--no-scale", "-e", event, &program]).run();
    // A hybrid processor has a line for each kind of core.
    let counts = stat.stderr.lines().filter_map(|line| line.split(',').next()?.parse::<f64>().ok());
    let truth: f64 = counts.sum();
    assert!(truth > 0.0, "{stat}");
    sandbox.record(options, "trace", &[&program]).succeed();
    let report = sandbox.report("trace");
    assert_near(named(&report, "counters", event)["last"].as_f64().unwrap(), truth, 0.02, 0.0);
    for thread in report.json["threads"].as_array().unwrap() {
        assert_near(thread["counters"][event].as_f64().unwrap(), truth / 2.0, 0.04, 0.0);
    }
    let share = &named(&report, "regions", "touch_pages")["counters"][event];
    assert_near(share.as_f64().unwrap(), truth, 0.1, 0.0);
    report
}

#[test]
fn a_software_event_agrees_with_perf_stat() {
    if !lacks_perf() {
        agrees_with_perf_stat(&["--counters", "minor-faults"], "minor-faults");
    }
}

#[test]
fn hardware_is_counted_by_default_and_agrees_with_perf_stat() {
    if lacks_pmu() {
        return;
    }
    let report = agrees_with_perf_stat(&[], "instructions");
    assert!(named(&report, "regions", "touch_pages")["counters"]["cycles"].as_u64() > Some(0));
    for thread in report.json["threads"].as_array().unwrap() {
        assert!(thread["counters"]["IPC"].as_f64() > Some(0.1), "{thread}");
    }
}

#[test]
fn without_a_pmu_the_default_has_a_reason_but_no_notice() {
    let sandbox = Sandbox::new();
    let finished = sandbox.record(&[], "trace", &["true"]).run();
    let json = sandbox.report("trace").json;
    assert_eq!(
        json["no_hardware_counters"].is_null(),
        !json["threads"][0]["counters"]["cycles"].is_null()
    );
    assert!(json["no_hardware_counters"].is_null() || !finished.stderr.contains("not counted"));
}

#[test]
fn the_sampler_and_the_counters_share_what_little_memory_may_be_locked() {
    if lacks_perf() || lacks_root() {
        return;
    }
    let sandbox = Sandbox::new();
    let (vtop, program) = (sandbox.copy(VTOP, "vtop"), sandbox.copy(&fixed_work(), "work"));
    let events = "minor-faults,major-faults,alignment-faults,emulation-faults,task-clock,cpu-clock";
    // The allowance is for all of a user's processes, so this is one that no other test is.
    let user = format!("--reuid={}", 1_000_000 + std::process::id());
    sandbox.command(&["chmod", "777", "."]).succeed();
    let scene = ["prlimit", "--memlock=0", "setpriv", &user, "--regid=65534", "--clear-groups"];
    let record = [&vtop, "record", "--counters", events, "-o", "trace", &program];
    let finished = sandbox.command(&[&scene[..], &record].concat()).run();
    assert!(finished.status == 0 && !finished.stderr.contains("not counted"), "{finished}");
    let report = sandbox.report("trace");
    let work = &named(&report, "regions", "touch_pages")["counters"];
    assert!(work["minor-faults"].as_u64() > Some(0) && work["cpu-clock"].as_u64() > Some(0));
}

#[test]
fn a_counter_that_the_machine_lacks_is_left_out_with_the_reason() {
    let sandbox = Sandbox::new();
    sandbox.record(&["--counters", "PAPI_TOT_INS"], "trace", &["true"]).succeed();
    let report = sandbox.report("trace");
    if report.json["threads"][0]["counters"]["instructions"].is_null() {
        report.assert_notice("instructions is not counted");
    }
}

#[test]
fn an_unknown_counter_is_refused_before_the_program_starts() {
    let sandbox = Sandbox::new();
    let finished = sandbox.record(&["--counters", "cycels"], "trace", &["touch", "ran"]).run();
    assert!(finished.status != 0 && finished.stderr.contains("nearest are cycles"), "{finished}");
    assert!(!sandbox.path("ran").exists() && !sandbox.path("trace").exists());
}

#[test]
fn pause_and_reset_apply_to_counters() {
    let mut steps = Stepped::record(&[]);
    let switches =
        |steps: &Stepped| named(&steps.snapshot(), "counters", "ru_nvcsw")["last"].as_u64();
    let naps = |steps: &mut Stepped| (0..50).for_each(|_| steps.step("nap 2"));
    naps(&mut steps);
    assert!(switches(&steps) >= Some(50));
    steps.ctl("reset");
    steps.ctl("pause");
    naps(&mut steps);
    steps.ctl("resume");
    assert!(switches(&steps) < Some(5));
    assert!(named(&steps.snapshot(), "counters", "page-faults")["last"].as_u64() < Some(50));
    naps(&mut steps);
    assert!(switches(&steps) >= Some(50));
}

fn waits_have_their_reasons(options: &[&str]) {
    if lacks_ptrace() {
        return;
    }
    let (sandbox, program) = (Sandbox::new(), compile("gcc -O2 -pthread usage.c"));
    let mut running = sandbox.record(options, "trace", &[&program, "waits"]).start();
    let pid = running.line().parse().unwrap();
    let names = ["lock", "lock raw", "condition", "join", "io", "poll", "sleep", "sleep briefly"];
    let has_reason = |report: &Report, name: &str| {
        let reason = name.split(' ').next().unwrap();
        report.json["threads"].as_array().unwrap().iter().any(|thread| {
            let [part_ns, idle_ns] = [&thread["blocked_ns"][reason], &thread["idle_ns"]]
                .map(|ns| ns.as_u64().unwrap_or(0));
            thread["name"] == name && part_ns > idle_ns / 10 * 9
        })
    };
    let report = wait_for("every reason", || {
        Some(sandbox.snapshot(pid)).filter(|it| names.iter().all(|name| has_reason(it, name)))
    });
    assert!(named(&report, "regions", "pthread_cond_wait")["blocked_ns"]["condition"].is_u64());
    assert_eq!(running.finish().status, 0);
}

#[test]
fn waits_have_their_reasons_with_perf() {
    waits_have_their_reasons(&[]);
}

#[test]
fn waits_have_their_reasons_without_perf() {
    waits_have_their_reasons(&["--sample-rate", "0"]);
}

#[test]
fn waiting_for_a_cpu_after_a_wake_up_is_not_idle() {
    let (stdout, report, _) = record(&[], "crowd");
    let threads = Usage::all(&stdout, &report);
    let shown_ns: f64 = threads.iter().map(|thread| thread.time_ns("runnable_ns")).sum();
    let delay_ns: f64 = threads.iter().map(|thread| thread.delay_ns).sum();
    if delay_ns > 0.0 {
        assert_near(shown_ns, delay_ns, 0.2, 0.0);
    }
    assert!(threads.iter().all(|thread| thread.time_ns("idle_ns") > thread.asleep_ns / 2.0));
}
