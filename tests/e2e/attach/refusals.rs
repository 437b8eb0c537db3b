//! What cannot be attached to gets one line with the remedy, and leaves no trace.

use procfs::process::Process;

use super::{Recording, Subject};
use crate::harness::{AS_NOBODY, Run, Sandbox, VTOP, lacks_ptrace, lacks_root, wait_for};

#[track_caller]
fn refuses(sandbox: &Sandbox, vtop: &[&str], subject: impl ToString, words: &str) {
    let subject = subject.to_string();
    let finished =
        sandbox.command(&[vtop, &["record", "--attach", &subject, "-o", "none"]].concat()).run();
    assert!(finished.status == 1 && finished.stderr.lines().count() == 1, "{finished}");
    assert!(finished.stderr.contains(&subject) && finished.stderr.contains(words), "{finished}");
    assert!(!sandbox.path("none").exists());
}

#[test]
fn no_such_process() {
    let sandbox = Sandbox::new();
    refuses(&sandbox, &[VTOP], 99_999_999, "no process");
    refuses(&sandbox, &[VTOP], sandbox.path("never-started").display(), "no process");
}

#[test]
fn a_process_that_has_ended() {
    let sandbox = Sandbox::new();
    let ended = sandbox.command(&["true"]).start();
    let process = Process::new(ended.pid() as i32).unwrap();
    wait_for("its end", || (process.stat().unwrap().state == 'Z').then_some(()));
    refuses(&sandbox, &[VTOP], ended.pid(), "has ended");
}

#[test]
fn a_process_that_has_a_debugger() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let steps = Subject::steps(&sandbox);
    let debugger = sandbox.command(&["gdb", "-q", "-nx", "-p", &steps.pid.to_string()]).start();
    let process = Process::new(steps.pid as i32).unwrap();
    wait_for("gdb", || (process.status().unwrap().tracerpid != 0).then_some(()));
    refuses(&sandbox, &[VTOP], steps.pid, "debugged by gdb");
    debugger.finish();
    steps.end();
}

#[test]
fn another_users_process() {
    if lacks_root() {
        return;
    }
    let sandbox = Sandbox::new();
    let (steps, vtop) = (Subject::steps(&sandbox), sandbox.copy(VTOP, "vtop"));
    sandbox.shell("chmod 777 .").succeed();
    refuses(&sandbox, &[&AS_NOBODY[..], &[&vtop]].concat(), steps.pid, "as root");
}

#[test]
fn an_option_for_a_run_that_has_begun() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let steps = Subject::steps(&sandbox);
    let recording = Recording::begin(&sandbox, steps.pid, "trace", &[]);
    let finished = sandbox.vtop(&["record", "--all", "--attach", &steps.pid.to_string()]).run();
    assert!(finished.status == 1 && finished.stderr.contains("--all"), "{finished}");
    recording.end();
}
