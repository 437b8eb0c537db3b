//! Java, on Debian's JDK and a current one.

use std::fs;

use crate::harness::java::JDKS;
use crate::harness::{Report, Run, Sandbox, compile, lacks_perf, source};

fn workshop() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .command(&["javac", "-g", "-Xlint:all", "-Werror", "-d", ".", &source("Workshop.java")])
        .succeed();
    sandbox
}

/// The program must print the same as without vtop, which includes its arguments and environment.
#[track_caller]
fn record(sandbox: &Sandbox, options: &[&str], program: &[&str]) -> Report {
    let _ = fs::remove_dir_all(sandbox.path("trace"));
    let (alone, traced) =
        (sandbox.command(program).run(), sandbox.record(options, "trace", program).run());
    assert!(traced.status == 0 && traced.stdout == alone.stdout, "{traced}\n{alone}");
    let after_program = traced.stderr.strip_prefix(&alone.stderr);
    assert!(after_program.is_some_and(|it| it.starts_with("vtop: ")), "{traced}");
    sandbox.report("trace")
}

#[test]
fn methods_native_code_waits_and_pauses_are_in_one_tree() {
    let (sandbox, library) = (workshop(), compile("gcc -O2 -shared -fPIC workshop_native.c"));
    for jdk in JDKS {
        let java = [
            &format!("{jdk}/java"),
            "--enable-native-access=ALL-UNNAMED",
            "-Xcheck:jni",
            "Workshop",
            &library,
        ];
        let report = record(&sandbox, &[], &java);
        assert_eq!(report.lost_events, 0, "{jdk}");
        let names: Vec<_> = report.threads.iter().map(|thread| &*thread.name).collect();
        for name in ["main", "a visitor with a very long name \u{1f6aa}", "Reference Handler"] {
            assert!(names.contains(&name), "{jdk}: {names:?}");
        }
        let (entering, waiting) = (
            report.region("monitor enter Workshop$Door"),
            report.region("monitor wait Workshop$Door"),
        );
        assert!(
            entering.calls >= Some(1) && entering.total_ns >= 90_000_000,
            "{jdk}: {entering:?}"
        );
        assert!(waiting.calls == Some(1) && waiting.total_ns >= 45_000_000, "{jdk}: {waiting:?}");
        assert!(report.calls("GC pause") >= 3, "{jdk}");
        if lacks_perf() {
            continue;
        }

        let (inlined, compute) =
            (report.region("Workshop.inlined"), report.region("Workshop.compute"));
        assert!(inlined.calls.is_none() && inlined.self_ns >= 400_000_000, "{jdk}: {inlined:?}");
        assert!(compute.self_ns < inlined.self_ns / 4, "{jdk}: {compute:?}");
        assert!(report.calls("native_leaf") > 0, "{jdk}");
        sandbox.vtop(&["export", "trace", "--format", "folded", "-o", "folded"]).succeed();
        let stacks = fs::read_to_string(sandbox.path("folded")).unwrap();
        fs::remove_file(sandbox.path("folded")).unwrap();
        for parts in [
            [
                "Workshop.main;Workshop.runsOnce;Workshop$$Lambda",
                ";Workshop.compute;Workshop.inlined ",
            ],
            [
                "Workshop.main;Workshop.runsOnce;",
                ";Workshop.callNative;Workshop.spin;Java_Workshop_spin;native_leaf ",
            ],
            ["java.lang.Thread.run;", ";Workshop.enterDoor;monitor enter Workshop$Door "],
        ] {
            assert!(
                stacks.lines().any(|line| parts.iter().all(|part| line.contains(part))),
                "{jdk}: {parts:?}\n{stacks}"
            );
        }
    }
}

#[test]
fn chosen_methods_are_counted_exactly() {
    let sandbox = workshop();
    for jdk in JDKS {
        let java = [&format!("{jdk}/java"), "-Xcheck:jni", "Workshop", "count"];
        let report =
            record(&sandbox, &["--include", "Workshop$Counted.*,*.count,Workshop.typo"], &java);
        let methods = ["startsWithLoop", "switches", "empty", "compareTo", "<init>", "catches"];
        let calls = methods.map(|name| report.calls(&format!("Workshop$Counted.{name}")));
        assert_eq!(calls, [2_000_000, 2_000_000, 2_000_000, 2_000_000, 500_002, 4], "{jdk}");
        assert_eq!(report.calls("Workshop.count"), 2, "{jdk}");
        report.assert_notice("Nothing has matched 'Workshop.typo' (--include).");
    }
}

/// Thousands of methods of every shape, in a named module, and all through the verifier.
#[test]
fn the_compiler_works_with_every_method_counted() {
    let sandbox = Sandbox::new();
    for jdk in JDKS {
        let javac = [&format!("{jdk}/javac"), "-J-Xverify:all", "-d", ".", &source("Garbage.java")];
        let report = record(&sandbox, &["--include", "com.sun.tools.javac.*"], &javac);
        assert_eq!(report.calls("com.sun.tools.javac.Main.main"), 1, "{jdk}");
        assert!(
            report
                .regions
                .iter()
                .filter(|it| it.name.starts_with("com.sun") && it.calls > Some(0))
                .count()
                > 2000
        );
    }
}
