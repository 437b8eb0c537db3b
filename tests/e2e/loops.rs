//! Loops, and their shares of the time.

use crate::harness::{Run, Sandbox, compile, lacks_perf};

#[test]
fn loops_get_their_share_and_leave_their_function_its_time() {
    if lacks_perf() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.record(&[], "trace", &[&compile("gcc -O2 -g loops.c")]).succeed();
    let report = sandbox.report("trace");
    let work = report.region("work");
    for (lines, outer, share) in [
        ("15-17", "work", 0.75),
        ("16-17", "loop @loops.c:15-17", 0.75),
        ("19-20", "work", 0.25),
        ("9-10", "leaf", 0.25),
    ] {
        let found = report.region(&format!("loop @loops.c:{lines}"));
        assert_eq!((found.calls, found.self_ns, &*found.callers[0].name), (None, 0, outer));
        // A busy machine makes one part wait longer for a CPU than the other.
        assert!(
            (found.total_ns as f64 / work.total_ns as f64 - share).abs() < 0.2,
            "{found:?} in {work:?}"
        );
    }
    assert!(work.self_ns > work.total_ns / 2, "{work:?}");
    let table = sandbox.vtop(&["report", "trace", "--by", "loop"]).succeed();
    let rows: Vec<_> = table.lines().skip_while(|line| !line.ends_with("LOOP")).collect();
    assert!(rows[1].ends_with("work  loop @loops.c:15-17"), "{table}");
    assert!(rows[2].ends_with("work   loop @loops.c:16-17"), "{table}");

    sandbox.record(&["--exclude", "leaf"], "plain", &[&compile("gcc -O2 loops.c")]).succeed();
    let report = sandbox.report("plain");
    assert_eq!(report.regions.iter().filter(|it| it.name.starts_with("loop @loops+0x")).count(), 3);
}
