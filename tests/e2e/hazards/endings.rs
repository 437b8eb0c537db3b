//! Runs that end badly: the program, the screen, the collector, the terminal or the disk.

use std::fs;

use rustix::process::Signal;

use crate::harness::{
    Case, Mode, Run, Sandbox, Traced, VTOP, command_line, compile, lacks_root, wait_for,
};
use crate::stepped::Stepped;

fn crashes(how: &str, status: i32, last_function: &str) {
    let program = compile("gcc -O2 crashes.c");
    for Traced { finished, .. } in Case::new(&[&program, how]).status(status).cut_short().check() {
        let summary = finished.stderr.to_lowercase();
        let (_, last_seen) =
            summary.split_once("last seen").unwrap_or_else(|| panic!("{finished}"));
        assert!(last_seen.contains(last_function) && last_seen.contains("bystander"), "{finished}");
    }
}

#[test]
fn abort() {
    crashes("abort", 134, "doomed");
}

#[test]
fn a_segmentation_fault() {
    crashes("segfault", 139, "doomed");
}

#[test]
fn a_stack_overflow() {
    crashes("overflow", 139, "bottomless");
}

#[test]
fn sigkill() {
    crashes("kill", 137, "doomed");
}

#[test]
fn a_killed_child_leaves_exact_counts_in_an_incomplete_trace() {
    let script = "$0 kill 2>&1 | grep -v Killed >&2; exit 0";
    Case::new(&["sh", "-c", script, &compile("gcc -O2 crashes.c")]).cut_short().check();
}

#[test]
fn the_program_goes_on_without_its_collector() {
    for mode in Mode::BOTH {
        let mut steps = Stepped::record(mode.options());
        steps.step("work 1000");
        steps.sandbox.signal(steps.sandbox.collector().pid as u32, Signal::KILL);
        // Far more than any buffer holds.
        for line in ["work 20000000", "fork", "work 1000", "exit", "spawn", "work 1000", "exit"] {
            steps.step(line);
        }
        let (finished, sandbox) = steps.end();
        assert!(finished.status == 0 && finished.stderr.contains("collector"), "{finished}");
        assert!(!sandbox.report("trace").complete);
    }
}

#[test]
fn the_program_and_its_trace_go_on_without_the_launcher() {
    let sandbox = Sandbox::new();
    let script = "echo started; until [ -e go ]; do sleep 0.01; done; $0";
    let mut running =
        sandbox.record(&[], "trace", &["sh", "-c", script, &compile("gcc -O2 hello.c")]).start();
    running.line();
    sandbox.signal(running.pid(), Signal::KILL);
    fs::write(sandbox.path("go"), "").unwrap();
    running.finish().assert_counts(&sandbox.report("trace"), Mode::Default);
}

/// Runs `vtop ARGUMENTS signals waits_for_a_signal` on a terminal that tmux holds. Returns the pids
/// of vtop and of the program, once that waits.
fn on_a_terminal(sandbox: &Sandbox, arguments: &[&str]) -> [u32; 2] {
    let program = [&compile("gcc -O2 signals.c"), "waits_for_a_signal"];
    // The shell leads the session and keeps the terminal open, as a user's does.
    let shell = ["bash", "--norc", "-ic", "\"$@\"; read", "bash", VTOP];
    let tmux = ["tmux", "-S", "tmux", "new-session", "-d"];
    sandbox
        .command(&[&tmux[..], &shell, arguments, &["-o", "trace", "--"], &program].concat())
        .succeed();
    wait_for("the program to wait", || {
        let find = |first: &str| {
            let is_it = |words: Vec<String>| {
                words.first().is_some_and(|it| it == first)
                    && words.last().is_some_and(|last| last == program[1])
                    && words[1] != "collect"
            };
            sandbox.processes().find(|process| is_it(command_line(process)))
        };
        let (vtop, waiting) = (find(VTOP)?, find(program[0])?);
        sandbox.path("waiting").exists().then_some([vtop.pid as u32, waiting.pid as u32])
    })
}

fn assert_ends_by(sandbox: &Sandbox, signal: Signal) {
    assert_eq!(sandbox.report("trace").calls("work"), 1000);
    assert_eq!(fs::read_to_string(sandbox.path("signal")).unwrap(), signal.as_raw().to_string());
}

#[test]
fn a_closed_terminal_gives_the_program_its_sighup() {
    for arguments in [&[][..], &["record"]] {
        let sandbox = Sandbox::new();
        on_a_terminal(&sandbox, arguments);
        sandbox.command(&["tmux", "-S", "tmux", "kill-session"]).succeed();
        assert_ends_by(&sandbox, Signal::HUP);
    }
}

#[test]
fn the_program_and_its_trace_go_on_without_the_screen() {
    let sandbox = Sandbox::new();
    let [screen, program] = on_a_terminal(&sandbox, &[]);
    sandbox.signal(screen, Signal::KILL);
    wait_for("the screen to end", || {
        sandbox.processes().all(|it| it.pid as u32 != screen).then_some(())
    });
    assert_eq!(sandbox.snapshot(program).calls("main"), 1);
    sandbox.signal(program, Signal::USR1);
    assert_ends_by(&sandbox, Signal::USR1);
}

/// Runs `script` with a small file system at `disk`, in a mount namespace of its own.
fn on_a_small_disk(sandbox: &Sandbox, script: &str) -> crate::harness::Finished {
    let script = format!("mkdir disk; mount -t tmpfs -o size=1m none disk; {script}");
    sandbox
        .command(&["unshare", "--mount", "sh", "-ec", &script, VTOP, &compile("gcc -O2 steps.c")])
        .run()
}

#[test]
fn the_program_goes_on_when_the_disk_fills() {
    if lacks_root() {
        return;
    }
    let sandbox = Sandbox::new();
    let script = "echo work 10000000 | $0 record --all -o disk/trace -- $1; cp -r disk/trace .";
    let finished = on_a_small_disk(&sandbox, script);
    assert!(finished.status == 0 && finished.stdout.lines().count() == 2, "{finished}");
    assert!(finished.stderr.contains("space") || finished.stderr.contains("full"), "{finished}");
    let report = sandbox.report("trace");
    let is_whole = report.calls("work") == 10_000_000 && report.lost_events > 0;
    assert!(is_whole || !report.complete, "the loss is not shown: {}", report.json);
}

#[test]
fn a_full_cache_and_full_shared_memory_do_no_harm() {
    if lacks_root() {
        return;
    }
    let sandbox = Sandbox::new();
    let script = "cat /dev/zero > disk/filler || mount --bind disk /dev/shm
                  echo work 100000 | XDG_CACHE_HOME=$PWD/disk $0 record --all -o trace -- $1";
    let finished = on_a_small_disk(&sandbox, script);
    assert_eq!(finished.status, 0, "{finished}");
    assert_eq!(sandbox.report("trace").calls("work"), 100_000);
}

#[test]
fn a_read_only_disk_is_refused_unless_nothing_is_written() {
    if lacks_root() {
        return;
    }
    let script = "mount -o remount,ro disk; cd disk
                  $0 record -- echo refused || $0 record --no-trace -- echo ran";
    let finished = on_a_small_disk(&Sandbox::new(), script);
    assert!(finished.stdout == "ran\n" && finished.stderr.contains("Read-only"), "{finished}");
}

#[test]
fn a_cut_trace_opens_up_to_the_cut() {
    let mut steps = Stepped::record(&["--all"]);
    steps.step("work 100000");
    let (_, sandbox) = steps.end();
    assert!(sandbox.report("trace").complete);
    // Every file loses the same share, as when the machine stops. Unit tests cut at every byte.
    let mut calls_before = 100_000;
    for _ in 0..12 {
        let cut = "find trace -type f -printf '%s %p\\n' | while read -r size file; do
                       truncate -s $((size * 9 / 10)) $file; done";
        sandbox.shell(cut).succeed();
        let report = sandbox.report("trace");
        assert!(!report.complete && report.calls("work") <= calls_before, "{}", report.json);
        calls_before = report.calls("work");
    }
}
