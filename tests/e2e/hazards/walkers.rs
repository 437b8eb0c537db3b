//! Programs and debuggers that read the stack.

use super::runs_the_same;
use crate::harness::{Case, Mode, Run, Sandbox, Traced, compile, source};

const BACKTRACE: &str = "gcc -O2 -rdynamic backtrace.c";

builds!(runs_the_same =>
    backtrace: BACKTRACE,
    backtrace_with_frame_pointers: "clang -O1 -fno-omit-frame-pointer -rdynamic backtrace.c",
    a_conservative_collector: "gcc -O2 conservative.c -lgc",
    a_handler_unwinds_from_hard_entries: "gcc -O2 stepped_entries.c $ARCH/entries.s",
);

fn assert_whole_stack(gdb_output: &str) {
    let mut frames = gdb_output.lines().filter(|line| line.starts_with('#'));
    for name in ["innermost", "calls_first", "middle", "outermost", "main"] {
        assert!(
            frames.any(|frame| frame.contains(&format!(" {name} "))),
            "no {name}:\n{gdb_output}"
        );
    }
}

#[test]
fn gdb_reads_the_stack_of_a_traced_program() {
    let program = compile(BACKTRACE);
    for mode in Mode::BOTH {
        let sandbox = Sandbox::new();
        let mut running = sandbox.record(mode.options(), "trace", &[&program]).start();
        running.line();
        let is_it = |process: &procfs::process::Process| {
            process.cmdline().is_ok_and(|words| words == [&*program])
        };
        let pid = sandbox.processes().find(is_it).unwrap().pid.to_string();
        assert_whole_stack(
            &sandbox.command(&["gdb", "-nx", "-batch", "-ex", "bt", "-p", &pid]).succeed(),
        );
        running.finish().assert_counts(&sandbox.report("trace"), mode);
    }
}

#[test]
fn a_traced_gdb_stops_its_program_at_a_breakpoint() {
    let (sandbox, program) = (Sandbox::new(), compile(BACKTRACE));
    let gdb = [
        "gdb",
        "-nx",
        "-batch",
        "-ex",
        "break innermost",
        "-ex",
        "run",
        "-ex",
        "bt",
        "-ex",
        "continue",
        &program,
    ];
    let output = sandbox.record(&[], "trace", &gdb).succeed();
    assert_whole_stack(&output);
    assert!(output.contains("exited normally"), "{output}");
}

#[test]
fn v8_collects_garbage_and_throws() {
    let script = source("garbage.js");
    for Traced { report, .. } in
        Case::new(&["node", "--expose-gc", &script]).behaves_the_same(&Sandbox::new())
    {
        assert!(report.all_calls() > 0 || !report.notices.is_empty());
    }
}

#[test]
fn the_jvm_collects_garbage_and_throws() {
    let sandbox = Sandbox::new();
    sandbox
        .command(&["javac", "-Xlint:all", "-Werror", "-d", ".", &source("Garbage.java")])
        .succeed();
    Case::new(&["java", "-Xmx64m", "Garbage"]).behaves_the_same(&sandbox);
}
