//! Programs that were written for VampirTrace or APEX, or built with `-finstrument-functions`.

use super::*;
use crate::harness::{Finished, compile};

fn link(line: &str, library: &str) -> String {
    compile_words(
        &[&line.split_whitespace().collect::<Vec<_>>()[..], &["-pthread", library]].concat(),
    )
}

/// Runs a program that is linked with the library on its own, and with vtop in front in both modes.
#[track_caller]
fn check_linked(sandbox: &Sandbox, program: &str) -> [Report; 3] {
    let alone =
        ("alone", Mode::Default, sandbox.command(&[program]).env("VTOP_OUTPUT", "alone").run());
    let [default, all] = Mode::BOTH.map(|mode| {
        (mode.trace(), mode, sandbox.record(mode.options(), mode.trace(), &[program]).run())
    });
    [alone, default, all].map(|(trace, mode, finished): (_, _, Finished)| {
        assert_eq!(finished.status, 0, "{finished}");
        let report = sandbox.report(trace);
        // The Fortran program states none.
        if finished.stderr.starts_with("calls ") {
            finished.assert_counts(&report, mode);
        }
        assert!(report.complete && report.lost_events == 0);
        report
    })
}

#[test]
fn a_vampirtrace_program_in_c_or_fortran_runs_as_it_is() {
    let (library, headers) =
        (path_from("runtime-path"), format!("-I{}", path_from("include-path")));
    let fortran =
        compile_words(&["gfortran", "-DVTRACE", &headers, "api/vampirtrace.F90", &library]);
    for program in [link("gcc -O2 api/vampirtrace.c", &library), fortran] {
        let sandbox = Sandbox::new();
        for report in check_linked(&sandbox, &program) {
            assert_solved(&report);
            assert_eq!(entry(&report, "regions", "step", "Application")["calls"], 1000);
            let [samples, min, _, max, _] = figures(&report, "mixed", "User");
            assert_eq!([samples, min, max], [3.0, -3.0, 2f64.powi(63)]);
            assert_eq!(notices(&report, "VT_"), ["'VT_REWIND' does nothing under vtop."]);
        }
        let timeline = timeline(&sandbox, "alone");
        assert!(
            ["state (warning): solved", "a comment"].iter().all(|text| timeline.contains(text))
        );
    }
}

#[test]
fn a_program_may_be_linked_with_another_copy_of_the_library() {
    let sandbox = Sandbox::new();
    let copy = sandbox.copy(&path_from("runtime-path"), "older/libvtop.so");
    let program = build("g++ -O2 -DVTRACE api/scopes.cpp", &[&copy]);
    let finished = sandbox.record(&[], "trace", &[&program]).run();
    assert_eq!(finished.status, 0, "{finished}");
    finished.assert_counts(&sandbox.report("trace"), Mode::Default);
    assert_eq!(sandbox.shell("ls").succeed(), "older\ntrace\n");
    // No vtop lies beside this one.
    assert_eq!(sandbox.command(&[&program]).run().status, 0);
}

#[test]
fn an_apex_program_runs_as_it_is() {
    let program = link("gcc -O2 api/apex.c", &path_from("runtime-path"));
    for report in check_linked(&Sandbox::new(), &program) {
        let parents = &entry(&report, "regions", "step", "APEX")["parents"];
        assert_eq!(parents, &json!([{"name": "outer", "tasks": 100_000}]));
        assert_eq!(figures(&report, "residual", "APEX")[0], 1e5);
        assert_eq!(figures(&report, "Bytes Received", "Messages")[4], 16.0);
        assert!(report.threads.iter().any(|it| it.name == "an APEX worker"));
        report.assert_notice("'apex_register_policy' does nothing");
        assert_eq!(notices(&report, "user API"), [""; 0]);
    }
}

#[test]
fn instrumented_functions_are_counted_once_whether_inlined_or_not() {
    for compiler in ["g++ -O0", "g++ -O3", "clang++ -O2"] {
        let program = compile(&format!("{compiler} -finstrument-functions api/instrumented.cpp"));
        for Traced { report, .. } in Case::new(&[&program]).check() {
            assert_eq!(entry(&report, "regions", "twice(long)", "Inlined")["calls"], 40_000);
        }
    }
}

#[test]
fn a_programs_own_hooks_are_still_called() {
    let hooks = compile("gcc -shared -fPIC api/own_hooks.c");
    let program =
        compile_words(&["g++", "-O2", "-finstrument-functions", "api/instrumented.cpp", &hooks]);
    let [traced, _] = Case::new(&[&program]).check();
    assert!(!traced.finished.stdout.contains("\n0 0"), "{}", traced.finished);
}

#[test]
fn their_variables_set_options_and_the_idle_ones_are_named_once() {
    let (sandbox, library) = (Sandbox::new(), path_from("runtime-path"));
    let program = link("gcc -O2 api/vampirtrace.c", &library);
    sandbox.shell("mkdir out; echo 'work;step -- 0' > filter; echo 'Mine=do_*' > groups").succeed();
    let variables = [
        ("VT_FILTER_SPEC", "$HOME/filter"),
        ("VT_GROUPS_SPEC", "groups"),
        ("VT_PFORM_GDIR", "out"),
        ("VT_FILE_PREFIX", "run"),
        ("VT_UNIFY", "no"),
        ("APEX_TASKGRAPH_OUTPUT", "1"),
    ];
    sandbox.command(&[&program]).envs(variables).succeed();
    let twice = format!("'{program}'; '{program}'");
    let finished = sandbox.vtop(&["record", "sh", "-c", &twice]).envs(variables).run();
    assert_eq!(finished.stderr.matches("VT_UNIFY has no effect").count(), 1, "{finished}");
    for (trace, runs) in [("out/run", 1), ("out/run.2", 2)] {
        let report = sandbox.report(trace);
        assert_eq!(["work", "step", "solve"].map(|name| report.calls(name)), [0, 0, 1000 * runs]);
        assert_eq!(entry(&report, "regions", "do_work", "Mine")["calls"], runs);
        report.assert_notice("--format dot");
    }
    let refused = sandbox.vtop(&["record", "true"]).env("VT_MAX_STACK_DEPTH", "deep").run();
    assert!(refused.status == 2 && refused.stderr.contains("VT_MAX_STACK_DEPTH"), "{refused}");
}
