//! No stop makes a blocked call return short. The program fails if one does.

use rustix::process::Signal;

use super::{Recording, Subject, patched_files};
use crate::harness::{Sandbox, compile, lacks_processor, lacks_ptrace};

fn start(sandbox: &Sandbox) -> Subject {
    Subject::start(sandbox, &[&compile("gcc -O2 -pthread transfers.c")])
}

fn finish(mut subject: Subject) {
    subject.program.ask("finish");
    subject.end();
}

#[test]
fn a_process_that_is_halfway_through_a_call_is_watched_from_outside() {
    if lacks_ptrace() {
        return;
    }
    std::thread::scope(|scope| {
        for call in ["write", "writev", "send", "recv"] {
            scope.spawn(move || {
                let sandbox = Sandbox::new();
                let mut subject = start(&sandbox);
                subject.program.ask(call);
                let report = subject.record(&sandbox, "trace", &[]);
                finish(subject);
                report.assert_notice("from outside");
                report.assert_notice("cut short");
            });
        }
    });
}

#[test]
fn a_thread_that_is_always_in_a_transfer_finishes_each() {
    // On aarch64 a call's result replaces its first argument.
    if lacks_ptrace() || lacks_processor("x86_64") {
        return;
    }
    let (sandbox, program) = (Sandbox::new(), compile("gcc -O2 -pthread flow.c"));
    let calls = ["write", "writev", "send", "sendmsg", "sendfile", "recv", "recvmsg"];
    for call in calls.into_iter().chain(["read", "getrandom"]) {
        let mut subject = Subject::start(&sandbox, &[&program, call]);
        let report = subject.record(&sandbox, call, &[""]);
        assert!(report.calls("move") > 0, "{call}: {:?}", report.notices);
        assert_eq!(patched_files(subject.pid), [""; 0]);
        finish(subject);
    }
}

#[test]
fn a_call_that_is_short_by_itself_is_not_made_longer() {
    if lacks_ptrace() || lacks_processor("x86_64") {
        return;
    }
    let (sandbox, program) = (Sandbox::new(), compile("gcc -O2 -pthread short.c"));
    for scenario in ["fills_own_pipe", "times_out", "is_hung_up_on"] {
        let mut subject = Subject::start(&sandbox, &[&program, scenario]);
        let report = subject.record(&sandbox, scenario, &[""]);
        assert!(report.calls("work") > 0, "{scenario}: {:?}", report.notices);
        finish(subject);
    }
}

#[test]
fn a_small_write_to_a_full_pipe_is_no_obstacle() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut subject = start(&sandbox);
    subject.program.ask("small");
    let recording = Recording::begin(&sandbox, subject.pid, "trace", &[]);
    assert!(!patched_files(subject.pid).is_empty());
    recording.end();
    assert_eq!(patched_files(subject.pid), [""; 0]);
    finish(subject);
}

#[test]
fn a_detach_leaves_the_patches_rather_than_cut_a_write_short() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut subject = start(&sandbox);
    let Recording { vtop, .. } = Recording::begin(&sandbox, subject.pid, "trace", &[]);
    subject.program.ask("write");
    sandbox.signal(vtop.pid(), Signal::INT);
    assert_eq!(vtop.finish().status, 0);
    assert!(!patched_files(subject.pid).is_empty());
    finish(subject);
    let report = sandbox.report("trace");
    report.assert_notice("keeps its patches");
    report.assert_notice("cut short");
}
