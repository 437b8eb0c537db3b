//! `--attach` on processes that were started without vtop.

mod containers;
mod cycles;
mod glibcs;
mod late;
mod outside;
mod refusals;
mod transfers;
mod undisturbed;
mod vectors;

use std::fs;
use std::os::unix::fs::FileExt;

use procfs::process::{MMPermissions, MMapPath, Process};
use rustix::process::Signal;

use crate::harness::{Report, Run, Running, Sandbox, compile, lacks_perf, lacks_ptrace, wait_for};
use crate::stepped::Stepped;

/// `vtop record --attach`, once it counts.
struct Recording<'a> {
    vtop: Running,
    sandbox: &'a Sandbox,
    trace: &'a str,
}

impl<'a> Recording<'a> {
    #[track_caller]
    fn begin(sandbox: &'a Sandbox, pid: u32, trace: &'a str, options: &[&str]) -> Self {
        let pid = pid.to_string();
        let vtop = sandbox.vtop(&[&["record", "--attach", &pid, "-o", trace], options].concat());
        Self::of(sandbox, { vtop }.start(), trace)
    }

    #[track_caller]
    fn of(sandbox: &'a Sandbox, vtop: Running, trace: &'a str) -> Self {
        // It catches Ctrl-C from the moment that it has attached.
        let status = || Process::new(vtop.pid() as i32).unwrap().status().unwrap();
        let has_begun = || status().sigcgt >> (Signal::INT.as_raw() - 1) & 1 == 1;
        wait_for("vtop to attach", || {
            (has_begun() || status().state.starts_with('Z')).then_some(())
        });
        assert!(has_begun(), "{}", vtop.finish());
        Self { vtop, sandbox, trace }
    }

    #[track_caller]
    fn end(self) -> Report {
        self.sandbox.signal(self.vtop.pid(), Signal::INT);
        let finished = self.vtop.finish();
        assert!(finished.status == 0 && !finished.stderr.contains("keeps its"), "{finished}");
        Report::parse(&self.sandbox.vtop(&["report", self.trace, "--format", "json"]).succeed())
    }
}

/// A program that answers each line with its pid, as `steps.c` does.
struct Subject {
    program: Running,
    pid: u32,
}

impl Subject {
    fn start(sandbox: &Sandbox, words: &[&str]) -> Self {
        let mut program = sandbox.command(words).start();
        Self { pid: program.line().parse().unwrap(), program }
    }

    fn steps(sandbox: &Sandbox) -> Self {
        Self::start(sandbox, &[&compile("gcc -O2 steps.c")])
    }

    #[track_caller]
    fn record(&mut self, sandbox: &Sandbox, trace: &str, lines: &[&str]) -> Report {
        let recording = Recording::begin(sandbox, self.pid, trace, &[]);
        lines.iter().for_each(|line| drop(self.program.ask(line)));
        recording.end()
    }

    #[track_caller]
    fn end(self) {
        let finished = self.program.finish();
        assert!(finished.status == 0 && finished.stderr.is_empty(), "{finished}");
    }
}

/// The files whose code in memory differs from what is on disk.
fn patched_files(pid: u32) -> Vec<String> {
    let process = Process::new(pid as i32).unwrap();
    let code =
        process.maps().unwrap().into_iter().filter(|it| it.perms.contains(MMPermissions::EXECUTE));
    let differing = code.filter_map(|map| {
        let MMapPath::Path(path) = &map.pathname else { return None };
        let (file, (start, end)) = (fs::read(path).ok()?, map.address);
        let mut memory = vec![0; (end - start) as usize];
        // A library may be unloaded at any time.
        process.mem().unwrap().read_exact_at(&mut memory, start).ok()?;
        let is_same = file[map.offset as usize..].iter().zip(&memory).all(|(a, b)| a == b);
        let is_still_there = process.maps().unwrap().iter().any(|it| *it == map);
        (!is_same && is_still_there).then(|| path.display().to_string())
    });
    differing.collect()
}

#[test]
fn calls_are_counted_exactly_while_attached_and_the_code_is_restored() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut steps = Subject::steps(&sandbox);
    for (trace, options) in
        [("a", &[][..]), ("b", &["--all"]), ("c", &["--resources=off"]), ("d", &[])]
    {
        steps.program.ask("work 77");
        let recording = Recording::begin(&sandbox, steps.pid, trace, options);
        assert!(patched_files(steps.pid).iter().any(|path| path.ends_with("/steps")));
        steps.program.ask("work 100000");
        steps.program.ask("nap 20");
        let report = recording.end();
        assert_eq!(patched_files(steps.pid), [""; 0]);
        assert_eq!((report.calls("work"), report.calls("nap")), (100_000, 1), "{}", report.json);
        assert!(report.region("nap").total_ns >= 20_000_000 && report.complete);
        assert_eq!(report.region("work").timed_calls == 100_000, trace == "b");
        assert_eq!(report.calls("write"), if trace == "c" { 0 } else { 2 });
    }
    steps.end();
}

#[test]
fn a_call_that_was_under_way_shows_through_samples() {
    if lacks_ptrace() || lacks_perf() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut steps = Subject::steps(&sandbox);
    steps.program.send("spin 100000");
    let (recording, pid) = (Recording::begin(&sandbox, steps.pid, "trace", &[]), steps.pid);
    let is_sampled = || sandbox.snapshot(pid).named("spin").any(|it| it.self_ns > 20_000_000);
    wait_for("samples", || is_sampled().then_some(()));
    let report = recording.end();
    assert_eq!(report.calls("spin"), 0);
    assert!(report.region("main").total_ns >= report.region("spin").total_ns);
}

#[test]
fn a_call_that_was_under_way_is_no_part_of_the_average() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut steps = Subject::steps(&sandbox);
    steps.program.send("nap 2000");
    let recording = Recording::begin(&sandbox, steps.pid, "trace", &[]);
    steps.program.line();
    steps.program.ask("nap 1");
    recording.end();
    let table = sandbox.vtop(&["report", "trace", "--format=csv"]).succeed();
    let mut rows = table.lines().map(|line| Vec::from_iter(line.split(',')));
    let (names, nap) = (rows.next().unwrap(), rows.find(|row| row.contains(&"nap")).unwrap());
    let [min, mean, max] = ["min_ns", "avg_ns", "max_ns"]
        .map(|name| nap[names.iter().position(|it| *it == name).unwrap()].parse::<u64>().unwrap());
    assert!(min / 2 <= mean && mean <= max, "{table}");
}

#[test]
fn hundreds_of_threads() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut crowd = Subject::start(&sandbox, &[&compile("gcc -O2 -pthread crowd.c"), "200"]);
    assert_eq!(crowd.record(&sandbox, "trace", &["", ""]).calls("work"), 400);
    assert_eq!(patched_files(crowd.pid), [""; 0]);
    crowd.program.ask("");
    crowd.end();
}

#[test]
fn children_that_start_meanwhile_are_followed_and_restored() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut steps = Subject::steps(&sandbox);
    let recording = Recording::begin(&sandbox, steps.pid, "trace", &[]);
    let pids = ["work 1", "fork", "work 20", "spawn", "work 300"].map(|it| steps.program.ask(it));
    assert_eq!(recording.end().calls("work"), 321);
    for pid in pids.map(|pid| pid.parse().unwrap()) {
        assert_eq!(patched_files(pid), [""; 0]);
    }
    steps.end();
}

#[test]
fn the_recording_ends_with_the_process() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut steps = Subject::steps(&sandbox);
    let Recording { vtop, .. } = Recording::begin(&sandbox, steps.pid, "trace", &[]);
    steps.program.ask("work 9");
    steps.end();
    assert_eq!(vtop.finish().status, 0);
    let report = sandbox.report("trace");
    assert_eq!((report.calls("work"), report.complete), (9, true));
}

#[test]
fn a_second_vtop_joins_the_first_and_gets_a_timeline_too() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut steps = Subject::steps(&sandbox);
    let first = Recording::begin(&sandbox, steps.pid, "first", &[]);
    steps.program.ask("other 3");
    let second = Recording::begin(&sandbox, steps.pid, "second", &[]);
    wait_for("the second trace", || {
        sandbox
            .vtop(&["report", "second", "--format=json"])
            .run()
            .stdout
            .contains("\"steps\"")
            .then_some(())
    });
    steps.program.ask("other 5");
    assert_eq!((second.end().calls("other"), first.end().calls("other")), (5, 8));
    for (trace, calls) in [("first", 8), ("second", 5)] {
        let archive = format!("{trace}.otf2");
        sandbox.vtop(&["export", trace, "--format=otf2", "-o", &archive]).succeed();
        let events = sandbox.shell(&format!("otf2-print {archive}/*.otf2")).succeed();
        let entries =
            events.lines().filter(|it| it.starts_with("ENTER") && it.contains("\"other\""));
        assert_eq!(entries.count(), calls);
    }
}

#[test]
fn the_code_is_restored_when_the_last_viewer_is_killed_or_the_collector_told_to_end() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let steps = Subject::steps(&sandbox);
    for trace in ["viewer", "collector"] {
        let Recording { vtop, .. } = Recording::begin(&sandbox, steps.pid, trace, &[]);
        match trace {
            "viewer" => sandbox.signal(vtop.pid(), Signal::KILL),
            _ => sandbox.signal(sandbox.collector().pid as u32, Signal::TERM),
        }
        assert!(sandbox.report(trace).complete);
        assert_eq!(patched_files(steps.pid), [""; 0]);
    }
    steps.end();
}

#[test]
fn a_launched_program_can_be_attached_to_after_its_run() {
    if lacks_ptrace() {
        return;
    }
    let mut steps = Stepped::record(&[]);
    steps.step("work 10");
    steps.ctl("detach");
    let sandbox = Sandbox::new();
    let recording = Recording::begin(&sandbox, steps.pid, "later", &[]);
    steps.step("work 200");
    assert_eq!(recording.end().calls("work"), 200);
    assert_eq!(patched_files(steps.pid), [""; 0]);
    assert_eq!(steps.report().calls("work"), 10);
}

#[test]
fn a_stopped_process_stays_stopped() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut steps = Subject::steps(&sandbox);
    let process = Process::new(steps.pid as i32).unwrap();
    let until =
        |state| wait_for("a state", || (process.stat().unwrap().state == state).then_some(()));
    until('S');
    sandbox.signal(steps.pid, Signal::STOP);
    until('T');
    let recording = Recording::begin(&sandbox, steps.pid, "trace", &[]);
    until('T');
    sandbox.signal(steps.pid, Signal::CONT);
    steps.program.ask("work 6");
    assert_eq!(recording.end().calls("work"), 6);
    steps.end();
}

#[test]
fn a_stop_aborts_a_restartable_sequence() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let program = compile("gcc -O2 -pthread restartable.c");
    let mut spinner = Subject::start(&sandbox, &[&program]);
    assert_eq!(spinner.record(&sandbox, "trace", &["pid", "pid"]).calls("answer"), 2);
    spinner.end();
}

#[test]
fn a_deleted_program_is_found_by_its_name() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    // The sandbox's own name, which no other process has.
    let name = sandbox.root().file_name().unwrap().to_str().unwrap();
    let path = sandbox.copy(&compile("gcc -O2 steps.c"), name);
    let (mut steps, twin) =
        (Subject::start(&sandbox, &[&path]), Subject::start(&sandbox, &[&path]));
    let mut vtop = sandbox.vtop(&["record", "--attach", name, "-o", "trace"]);
    let refusal = vtop.run();
    assert!(refusal.stderr.contains(&twin.pid.to_string()) && refusal.status == 1, "{refusal}");
    twin.end();
    fs::remove_file(path).unwrap();
    let recording = Recording::of(&sandbox, vtop.start(), "trace");
    steps.program.ask("work 12");
    assert_eq!(recording.end().calls("work"), 12);
    steps.end();
}
