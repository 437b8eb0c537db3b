//! Locks, the heap and I/O.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use vtop_shared::points::Point;
use vtop_shared::trace::Trace;

use crate::harness::{Case, Report, Run, Sandbox, compile, lacks_processor, processor, wait_for};
use crate::stepped::Stepped;

const ALLOCATORS: [&str; 4] =
    ["", "libjemalloc.so.2", "libmimalloc.so.2", "libtcmalloc_minimal.so.4"];
const ROUNDS: u64 = 20_000;

#[track_caller]
fn number(value: &Value) -> u64 {
    value.as_u64().expect("a number")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

/// The sum of a field over the items whose names hold `part`.
fn sum(list: &Value, part: &str, field: &str) -> u64 {
    let is_named = |item: &&Value| item["name"].as_str().is_some_and(|name| name.contains(part));
    items(list).filter(is_named).map(|item| number(&item[field])).sum()
}

#[track_caller]
fn assert_near(estimate: u64, real: u64) {
    assert!(estimate.abs_diff(real) <= real / 8, "{estimate} is far from {real}");
}

#[test]
fn what_is_not_measured_is_not_reported() {
    let sandbox = Sandbox::new();
    for (trace, options, variable, is_measured) in [
        ("off", &["--resources=off"][..], "1", false),
        ("variable", &[], "0", false),
        ("on", &["--resources"], "0", true),
    ] {
        sandbox.record(options, trace, &["true"]).env("VTOP_RESOURCES", variable).succeed();
        assert_eq!(sandbox.report(trace).json.get("heap").is_some(), is_measured, "{trace}");
    }
    let finished = sandbox.vtop(&["report", "off", "--by", "heap"]).run();
    assert!(finished.status == 1 && finished.stderr.contains("--resources"), "{finished}");
}

fn locks_program() -> String {
    compile("gcc -O2 -pthread -fexceptions locks.c")
}

#[test]
fn each_wait_names_its_lock_its_waiter_and_its_holder() {
    let sandbox = Sandbox::new();
    for run in Case::new(&[&locks_program(), "waits"]).check_in(&sandbox) {
        let locks = &run.report.json["locks"];
        assert!(items(locks).map(|lock| number(&lock["wait_ns"])).is_sorted_by(|a, b| a >= b));
        assert_eq!(items(locks).count(), 5, "{locks:#}");
        for (kind, waiter, holder, ms) in [
            ("mutex", "lock_mutex", "unlock_mutex", 60),
            ("rwlock", "lock_rwlock", "unlock_rwlock", 20),
            ("condition", "wait_condition", "signal_condition", 20),
            ("barrier", "wait_barrier", "open_barrier", 20),
            ("semaphore", "wait_semaphore", "post_semaphore", 20),
        ] {
            let lock = items(locks).find(|lock| lock["kind"] == kind).unwrap();
            assert!(lock["name"].as_str().unwrap().starts_with("locks+0x"), "{lock}");
            assert_eq!(lock["variable"], kind);
            assert!(items(&lock["holders"]).all(|holder| holder["name"].is_string()), "{lock}");
            assert_eq!(sum(&lock["holders"], "", "waits"), number(&lock["waits"]), "{lock}");
            assert_eq!(sum(&lock["waiters"], waiter, "waits"), 1, "{lock}");
            assert!(sum(&lock["holders"], holder, "wait_ns") > ms * 950_000, "{lock}");
        }
        assert_eq!(run.report.named("pthread_mutex_trylock").count(), 0);
        let lock = run.report.region("pthread_mutex_lock");
        assert!(lock.calls >= Some(500_000) && lock.max_ns > Some(57_000_000), "{lock:?}");
    }
    let table = sandbox.vtop(&["report", "trace-default", "--by", "lock"]).succeed();
    let words = ["mutex", "lock_mutex", "unlock_mutex"];
    let has_row = |line: &str| words.iter().all(|&it| line.split(' ').any(|word| word == it));
    assert!(table.lines().any(has_row), "{table}");
}

#[test]
fn locks_behave_as_they_do_alone() {
    for scenario in ["cancelled", "kinds", "contended"] {
        Case::new(&[&locks_program(), scenario]).check();
    }
}

/// The figures of the lock in the variable `name`, or of the file whose name starts so.
fn waited(report: &Report, name: &str) -> [u64; 2] {
    let lock = items(&report.json["locks"]).find(|lock| lock["variable"] == name);
    let of_file = || ["reads", "read_ns"].map(|field| sum(&report.json["files"], name, field));
    lock.map_or_else(of_file, |lock| ["waits", "wait_ns"].map(|field| number(&lock[field])))
}

#[test]
fn a_wait_that_never_ends_shows_and_is_cut_at_a_reset() {
    let second = if processor() == "aarch64" { "pair+0x30" } else { "pair+0x28" };
    for (scenario, names) in
        [("deadlock", &["pair", second, "pipe:"][..]), ("lone_deadlock", &["mutex"])]
    {
        let sandbox = Sandbox::new();
        let mut running = sandbox.record(&[], "trace", &[&locks_program(), scenario]).start();
        let pid = running.line().parse().unwrap();
        let has_waited =
            |report: &Report| names.iter().all(|it| waited(report, it)[1] > 100_000_000);
        wait_for("the waits", || Some(sandbox.snapshot(pid)).filter(has_waited));
        sandbox.ctl(pid, "reset");
        let later = wait_for("more", || Some(sandbox.snapshot(pid)).filter(has_waited));
        for name in names {
            let [waits, wait_ns] = waited(&later, name);
            assert_eq!(waits, 0);
            assert_near(wait_ns, number(&later.json["elapsed_ns"]));
        }
        kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
        running.finish();
        let report = sandbox.report("trace");
        assert!(has_waited(&report) && names.iter().all(|name| waited(&report, name)[0] == 1));
    }
}

#[test]
fn a_wait_that_a_signal_handler_jumps_out_of_ends_there() {
    let sandbox = Sandbox::new();
    let stdout = sandbox.record(&[], "trace", &[&locks_program(), "interrupted"]).succeed();
    let [_, read_ns] = waited(&sandbox.report("trace"), "pipe:");
    assert!(read_ns < stdout.trim().parse::<u64>().unwrap() + 1_000_000, "{read_ns} {stdout}");
}

#[test]
fn a_contended_lock_is_a_finding() {
    let finished = Sandbox::new().record(&[], "trace", &[&locks_program(), "held_long"]).run();
    let said = finished.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(said.contains("in lock_mutex for mutex, held by unlock_mutex."), "{finished}");
    assert!(!said.contains("Waiting in pthread_mutex_lock"), "{finished}");
}

#[test]
fn a_caller_may_misalign_the_stack() {
    if !lacks_processor("x86_64") {
        Case::new(&[&compile("gcc -O2 -pthread x86_64/misaligned.c")]).check();
    }
}

fn heap_reports(allocator: &str, scenario: &str, rounds: u64) -> [Report; 2] {
    let (program, rounds) = (compile("g++ -O2 -pthread heap.cpp"), rounds.to_string());
    let case = Case::new(&[&program, scenario, &rounds]).env("LD_PRELOAD", allocator);
    case.check().map(|run| run.report)
}

#[test]
fn the_heap_is_counted_exactly_over_any_allocator() {
    for allocator in ALLOCATORS {
        let [few, many] = [ROUNDS, 2 * ROUNDS].map(|it| heap_reports(allocator, "family", it));
        for (few, many) in few.iter().zip(&many) {
            let (few, many) = (&few.json["heap"], &many.json["heap"]);
            let more = |field| number(&many[field]) - number(&few[field]);
            assert_eq!(
                [more("allocations"), more("frees")],
                [11 * ROUNDS, 10 * ROUNDS],
                "{allocator}"
            );
            assert_eq!(more("bytes"), (1000 + 256 + 4096) * ROUNDS, "{allocator}");
            // Blocks are rounded up, each allocator's in its own way.
            assert_near(more("live_bytes"), 256 * ROUNDS);
            assert_near(more("peak_bytes"), (256 + 4096) * ROUNDS);
            assert_eq!(many["peak_estimated"], false);

            let regions = &few["regions"];
            assert_near(sum(regions, "churn", "bytes"), 1000 * ROUNDS);
            assert_near(sum(regions, "leak_small", "live_bytes"), 256 * ROUNDS);
            assert_near(sum(regions, "leak_small", "allocations"), ROUNDS);
            assert_eq!(sum(regions, "borrow_large", "bytes"), 4096 * ROUNDS);
            assert_eq!(["churn", "borrow_large"].map(|it| sum(regions, it, "live_bytes")), [0, 0]);
        }
    }
}

#[test]
fn a_block_may_be_freed_by_another_thread_or_a_child() {
    for report in heap_reports("", "shared", ROUNDS) {
        let heap = &report.json["heap"];
        assert_near(number(&heap["live_bytes"]), 2 * 256 * ROUNDS);
        assert_near(number(&heap["peak_bytes"]), (256 + 4096) * ROUNDS);
        assert_eq!(sum(&heap["regions"], "borrow_large", "live_bytes"), 0);
        assert_eq!(heap["peak_estimated"], true);
    }
}

#[test]
fn what_glibc_frees_of_an_ended_threads_cache_was_counted_before() {
    let [few, many] = [20, 60].map(|threads| heap_reports("", "threads", threads));
    for (few, many) in few.iter().zip(&many) {
        let more = |field| number(&many.json["heap"][field]) - number(&few.json["heap"][field]);
        assert_eq!([more("allocations"), more("frees")], [40 * 7; 2]);
        assert_eq!(more("live_bytes"), 40 * 1024);
    }
}

#[test]
fn large_allocations_are_marked_on_the_timeline_when_asked() {
    let (sandbox, program) = (Sandbox::new(), compile("g++ -O2 -pthread heap.cpp"));
    let markers = |options: &[&str], trace| {
        sandbox.record(options, trace, &[&program, "family", "100"]).succeed();
        let mut trace = Trace::open(&sandbox.path(trace)).unwrap();
        let points = trace.blocks().flat_map(|block| Vec::from_iter(block.points().flatten()));
        let markers = points.filter_map(|point| match point {
            Point::Marker { text, value } => Some((text, value? as u64)),
            _ => None,
        });
        Vec::from_iter(markers)
    };
    assert_eq!(markers(&[], "plain"), []);
    let large = markers(&["--mark-allocations", "400KiB"], "large");
    assert_eq!(large, [("allocation in borrow_large()".into(), 400 << 10)]);
    let small = markers(&["--mark-allocations", "256"], "small");
    assert_eq!(small.iter().filter(|it| it.0.contains("leak_small") && it.1 == 256).count(), 100);
    assert!(!small.iter().any(|it| it.0.contains("churn")));
}

#[test]
fn a_failed_allocation_is_not_counted() {
    // mimalloc's `new` aborts.
    let throwing = ALLOCATORS.into_iter().filter(|it| !it.contains("mimalloc"));
    for report in throwing.flat_map(|it| heap_reports(it, "refused", ROUNDS)) {
        let heap = &report.json["heap"];
        assert_near(number(&heap["bytes"]), (256 + 4096) * ROUNDS);
        assert_near(number(&heap["live_bytes"]), 256 * ROUNDS);
        assert_eq!(sum(&heap["regions"], "borrow_large", "live_bytes"), 0);
    }
}

#[test]
fn an_allocator_in_the_executable_is_wrapped_unless_its_callers_know_its_registers() {
    for run in Case::new(&[&compile("gcc -O2 -fno-builtin own_allocator.c")]).check() {
        assert_eq!(run.report.json["heap"]["allocations"], 0);
    }
    for run in Case::new(&[&compile("gcc -O2 -fno-builtin -DCHECKED own_allocator.c")]).check() {
        let heap = &run.report.json["heap"];
        assert_eq!(heap["allocations"], run.report.calls("malloc"));
        assert_near(sum(&heap["regions"], "churn", "bytes"), 1_000_000);
        assert!(heap["live_bytes"].is_null() && heap["peak_bytes"].is_null());
    }
}

#[test]
fn io_goes_to_the_file_that_a_descriptor_stands_for() {
    let sandbox = Sandbox::new();
    for run in Case::new(&[&compile("gcc -O2 files.c")]).check_in(&sandbox) {
        let files = &run.report.json["files"];
        let figures = |name| {
            ["reads", "read_bytes", "writes", "written_bytes", "syncs"]
                .map(|it| sum(files, name, it))
        };
        assert_eq!(figures("/plain"), [2, 185, 2, 130, 1], "{files:#}");
        assert_eq!(figures("/copy"), [0, 0, 3, 63, 0]);
        assert_eq!(figures("/closed-with-others"), [0, 0, 1, 3, 0]);
        assert_eq!(figures("/last"), [0, 0, 1, 4, 0]);
        assert_eq!(figures("(other files)"), [0, 0, 1, 0, 0]);
        assert_eq!(figures("socket 127.0.0.1:"), [2, 100, 2, 100, 0]);
        assert_eq!(sum(files, "/stream", "written_bytes"), 25_000);
        assert!(sum(files, "/plain", "write_ns") > 0);
        assert_eq!(sum(&run.report.json["counters"], "reads", "last"), sum(files, "", "reads"));
    }
    let csv = sandbox.vtop(&["report", "trace-all", "--by", "file", "--format", "csv"]).succeed();
    assert!(csv.lines().any(|line| line.contains("/plain,") && line.contains(",2,185,")), "{csv}");
}

#[test]
fn io_is_not_counted_during_a_pause_or_before_a_reset() {
    let writes = |report: Report| sum(&report.json["files"], "", "writes");
    let mut steps = Stepped::record(&[]);
    steps.step("work 1");
    assert!(writes(steps.snapshot()) > 0);
    steps.ctl("pause");
    steps.ctl("reset");
    steps.step("work 1");
    steps.step("work 1");
    steps.step("work 1");
    // The last write may be counted a moment after its line has come.
    steps.ctl("resume");
    assert!(writes(steps.snapshot()) <= 1);
}
