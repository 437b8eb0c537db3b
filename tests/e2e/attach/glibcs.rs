//! Older and newer versions of glibc than this machine's, which `scripts/glibcs` installs.

use super::{Subject, cycles, undisturbed};
use crate::harness::{Sandbox, compile_words, lacks_ptrace};

fn compile_for(version: &str, line: &str) -> String {
    let compiler = format!("{}/target/glibc/{version}/gcc", env!("CARGO_MANIFEST_DIR"));
    compile_words(&Vec::from_iter([&*compiler].into_iter().chain(line.split_whitespace())))
}

fn is_counted_on(version: &str) {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut steps = Subject::start(&sandbox, &[&compile_for(version, "-O2 steps.c")]);
    for trace in ["first", "second"] {
        let lines = ["work 500", "fork", "work 20", "spawn", "work 3", "exit", "exit"];
        let report = steps.record(&sandbox, trace, &lines);
        assert_eq!(report.calls("work"), 523, "{:?}", report.notices);
        assert!(report.calls("malloc") + report.calls("write") > 0);
        let libc = format!("glibc/{version}/");
        assert!(report.modules.iter().any(|it| it.path.contains(&libc)), "{:?}", report.modules);
    }
    steps.end();

    undisturbed::keeps_dlerrors_message(&compile_for(version, "-O2 -pthread undisturbed.c -ldl"));
    let mut crowd = Subject::start(&sandbox, &[&compile_for(version, "-O2 -pthread crowd.c"), "8"]);
    cycles::cycle(&sandbox, crowd.pid);
    assert_eq!(crowd.record(&sandbox, "crowd", &[""]).calls("work"), 8);
    crowd.end();
}

#[test]
fn the_oldest_that_takes_the_library() {
    is_counted_on("2.28");
}

#[test]
fn a_newer_one() {
    is_counted_on("2.39");
}

#[test]
fn one_that_is_too_old() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut steps = Subject::start(&sandbox, &[&compile_for("2.17", "-O2 steps.c")]);
    let report = steps.record(&sandbox, "trace", &["work 5"]);
    report.assert_notice("from outside");
    report.assert_notice("older than 2.28");
    steps.end();
}
