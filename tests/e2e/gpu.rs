//! CUDA programs, on the stand-ins for NVIDIA's libraries in `tests/programs/cuda`.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{
    Case, Report, Run, Running, Sandbox, compile_words, lacks_perf, lacks_ptrace, wait_for,
};
use crate::screen::terminal::Terminal;

const CUDA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/cuda");

pub fn build(version: u32, words: &[&str]) -> String {
    let headers = format!("{CUDA}/{version}/include");
    compile_words(&[&["gcc", "-O1", "-isystem", &headers], words].concat())
}

/// The libraries of one CUDA version, laid out as in its Python wheels.
pub struct Machine {
    pub sandbox: Sandbox,
    program: String,
    cupti: String,
}

impl Machine {
    pub fn new(version: u32) -> Self {
        let sandbox = Sandbox::new();
        let library = |sources: &[&str], directory: &str, soname: &str| {
            let built = build(
                version,
                &[sources, &["-shared", "-fPIC", &format!("-Wl,-soname,{soname}")]].concat(),
            );
            sandbox.copy(&built, &format!("{directory}/{soname}"));
            built
        };
        let driver = library(&["cuda/driver.c"], "lib", "libcuda.so.1");
        library(&["cuda/nvml.c"], "lib", "libnvidia-ml.so.1");
        let runtime = library(
            &["cuda/runtime.c", &driver],
            "cuda_runtime/lib",
            &format!("libcudart.so.{version}"),
        );
        let directory = if version == 12 { "cuda_cupti/lib" } else { "cuda_runtime/lib" };
        let soname = format!("libcupti.so.{version}");
        library(&["cuda/cupti.c", "cuda/metrics.cpp", &driver], directory, &soname);
        let program = build(version, &["cuda/program.c", &driver, &runtime]);
        Self { sandbox, program, cupti: format!("{directory}/{soname}") }
    }

    fn library_path(&self) -> String {
        format!("{0}/lib:{0}/cuda_runtime/lib", self.sandbox.root().display())
    }

    pub fn record(&self, options: &[&str]) -> Command {
        let mut command = self.sandbox.record(options, "trace", &[&self.program]);
        command.env("LD_LIBRARY_PATH", self.library_path());
        command
    }

    /// Carries out the commands after `init`, and returns the report.
    pub fn run(&self, command: &mut Command, script: &str, status: i32) -> Report {
        let mut running = command.start();
        running.send(&format!("init 0 0 {script}"));
        let finished = running.finish();
        assert_eq!(finished.status, status, "{finished}");
        self.sandbox.report("trace")
    }
}

fn traced(script: &str) -> Report {
    let machine = Machine::new(13);
    machine.run(&mut machine.record(&[]), script, 0)
}

/// Returns with the program's pid once CUDA has started.
fn start(command: &mut Command) -> (Running, u32) {
    let mut running = command.start();
    running.line();
    let pid = running.ask("init 0 0").parse().unwrap();
    (running, pid)
}

fn run_and_wait(running: &mut Running, command: &str) {
    running.ask(command);
    running.ask("sync 0 0");
}

fn find<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    list.as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"].as_str().unwrap().split('(').next() == Some(name))
}

#[track_caller]
fn work<'a>(report: &'a Report, name: &str) -> &'a Value {
    find(&report.json["gpu"]["work"], name).unwrap()
}

#[test]
fn kernels_and_copies_are_exact_with_cuda_12_and_13() {
    for version in [12, 13] {
        let machine = Machine::new(version);
        let script = "axpy 3000 2 threads 500 1 range 10 1000 graph 20 100 stream 9 0 copies 5 1048576 \
                      allocate 0 4096 allocate 0 1000 free 0 0 sync 0 0 device 1 0 axpy 7 2 sync 0 0";
        let report = machine.run(&mut machine.record(&[]), script, 0);
        let gpu = &report.json["gpu"];
        assert_eq!((report.lost_events, &gpu["problem"]), (0, &Value::Null));
        let figures = ["axpy", "gemm", "left", "right"]
            .map(|it| (report.calls(it), report.region(it).total_ns));
        assert_eq!(
            figures,
            [(4507, 7_514_000), (10, 10_000_000), (20, 2_000_000), (20, 1_000_000)]
        );
        assert_eq!(find(&report.json["regions"], "axpy").unwrap()["group"], "GPU");
        assert_eq!(report.calls("cudaLaunchKernel"), 4517);

        let axpy = work(&report, "axpy");
        let shape = ["grid", "block", "registers", "shared_bytes"].map(|field| &axpy[field]);
        assert_eq!(json!(shape), json!([[4096, 2, 1], [256, 1, 1], 40, 1536]));
        assert_eq!(
            axpy["launches"],
            json!([{"call": "cudaLaunchKernel", "region": "feed", "count": 4507}])
        );
        assert_eq!(work(&report, "gemm")["launches"][0]["region"], "forward");
        assert_eq!(work(&report, "right")["launches"][0]["call"], "cuGraphLaunch");
        assert_eq!(work(&report, "right")["graph_nodes"], 20);
        for (name, factor) in
            ["memcpy HtoD", "memcpy DtoH pageable", "memcpy PtoP", "memset"].into_iter().zip(1..)
        {
            assert_eq!(
                (report.calls(name), &work(&report, name)["bytes"]),
                (5, &json!(factor * (5 << 20)))
            );
            assert_eq!(work(&report, name)["bytes_per_second"], 10_240_000_000_u64);
        }

        let streams = ["gpu0 s7", "gpu0 s9", "gpu1 s9"]
            .map(|name| &find(&gpu["streams"], name).unwrap()["calls"]);
        assert_eq!(streams, [4550, 20, 7]);
        assert_eq!(
            [&gpu["devices"][0]["name"], &gpu["devices"][1]["name"]],
            ["Double A", "Double B"]
        );
        assert_eq!(gpu["devices"][0]["synchronizations"], 1);
        assert_eq!(find(&report.json["counters"], "gpu0-allocated").unwrap()["max"], 5096);
    }
}

#[test]
fn a_synchronize_is_idle_and_a_starved_gpu_is_found() {
    if lacks_perf() {
        return;
    }
    let machine = Machine::new(13);
    let report = machine.run(&mut machine.record(&[]), "starve 60 5000", 0);
    let device = &report.json["gpu"]["devices"][0];
    assert!(device["busy_ns"].as_u64().unwrap().abs_diff(300_000_000) < 100_000, "{device}");
    assert!(device["idle_rate"].as_f64().unwrap() > 0.74, "{device}");
    // vtop's thread and CUPTI's are not the program's.
    let [thread] = &report.threads[..] else { panic!("{:?}", report.threads) };
    let waits = &find(&report.json["regions"], "cuCtxSynchronize").unwrap()["blocked_ns"];
    assert!(thread.idle_ns > 10_000_000 && waits["gpu"].as_u64().unwrap() > thread.idle_ns / 2);
    let table = machine.sandbox.vtop(&["report", "trace"]).succeed();
    assert!(table.contains("gpu0 is idle") && table.contains("rare (GPU)"), "{table}");
}

#[test]
fn pause_and_reset_apply() {
    let machine = Machine::new(13);
    let ((mut running, pid), sandbox) = (start(&mut machine.record(&[])), &machine.sandbox);
    for round in 1..=3 {
        run_and_wait(&mut running, "axpy 10 1");
        sandbox.ctl(pid, "pause");
        run_and_wait(&mut running, "axpy 777 1");
        sandbox.ctl(pid, "resume");
        wait_for("the kernels", || {
            (sandbox.snapshot(pid).calls("axpy") == 10 * round).then_some(())
        });
    }
    sandbox.ctl(pid, "reset");
    run_and_wait(&mut running, "axpy 3 1");
    wait_for("the kernels", || (sandbox.snapshot(pid).calls("axpy") == 3).then_some(()));
    running.finish();
    assert_eq!(sandbox.report("trace").calls("axpy"), 33);
}

#[test]
fn a_queue_of_long_kernels_shows_as_it_runs() {
    let machine = Machine::new(13);
    let (mut running, pid) = start(&mut machine.record(&[]));
    ["allocate 0 4096", "axpy 1 1", "range 9 60000000"].iter().for_each(|it| drop(running.ask(it)));
    let report = wait_for("the first kernel", || {
        Some(machine.sandbox.snapshot(pid)).filter(|it| it.calls("axpy") == 1)
    });
    assert_eq!(report.json["gpu"]["devices"][0]["name"], "Double A");
}

#[test]
fn nothing_is_lost_however_the_program_ends() {
    for ending in ["", "fork 0 0", "_exit 0 0", "exec 0 0"] {
        let report = traced(&format!("axpy 25 1 sync 0 0 {ending}"));
        assert_eq!((report.calls("axpy"), report.lost_events), (25, 0), "{ending}");
    }
    let unfinished = traced("axpy 25 60000000");
    assert!(unfinished.calls("axpy") == 25 && unfinished.region("axpy").estimated);
}

#[test]
fn what_is_lost_is_counted() {
    let machine = Machine::new(13);
    let report = machine.run(machine.record(&[]).env("DOUBLE_DROPS", "4"), "axpy 25 1 sync 0 0", 0);
    assert_eq!((report.calls("axpy"), report.lost_events), (21, 4));

    let machine = Machine::new(13);
    let report = machine.run(&mut machine.record(&[]), "axpy 25 60000000 kill 0 0", 137);
    assert_eq!((report.calls("axpy"), &report.json["gpu"]["dropped_records"]), (0, &json!(25)));
}

#[test]
fn a_flood_in_many_streams_is_counted_whole() {
    let streams: String = (0..1100).map(|stream| format!("stream {stream} 0 axpy 1 0 ")).collect();
    let report = traced(&format!("{streams} graph 60000 0 sync 0 0"));
    assert_eq!(["axpy", "left", "right"].map(|name| report.calls(name)), [1100, 60_000, 60_000]);
    assert_eq!(report.json["gpu"]["streams"].as_array().unwrap().len(), 1025);
}

#[test]
fn a_program_that_uses_cupti_itself_gets_it() {
    let report = traced("axpy 25 1 sync 0 0 profile 3 0 axpy 9 1 sync 0 0");
    assert_eq!([report.calls("axpy"), report.calls("cudaLaunchKernel")], [25, 37]);
    report.assert_notice("uses CUPTI itself");
}

#[test]
fn without_a_usable_cupti_the_rest_works_and_vtop_says_why() {
    for (variable, value, words) in [
        ("DOUBLE_VERSION", "140000", "version 140000"),
        ("DOUBLE_ERROR", "15", "does not work with this driver"),
        ("DOUBLE_ERROR", "39", "another profiler"),
        ("CUDA_INJECTION64_PATH", "libm.so.6", "another tool"),
        ("VTOP_CUPTI", "lib/libnvidia-ml.so.1", "not one of CUDA 12 or 13"),
        ("VTOP_CUPTI", "/etc/passwd", "was not found"),
        ("VTOP_GPU", "off", "--gpu=off"),
    ] {
        let machine = Machine::new(13);
        let report = machine.run(machine.record(&[]).env(variable, value), "axpy 25 1 sync 0 0", 0);
        assert_eq!([report.calls("axpy"), report.calls("cudaLaunchKernel")], [0, 25]);
        let problem = &report.json["gpu"]["problem"];
        assert!(problem.as_str().is_some_and(|it| it.contains(words)), "{variable}: {problem}");
    }
}

/// Without a driver the real one cannot trace, but it has to load, and be understood.
#[test]
fn nvidias_own_cupti_is_refused_cleanly() {
    for version in [12, 13] {
        let machine = Machine::new(version);
        machine
            .sandbox
            .copy(&format!("{CUDA}/{version}/lib/libcupti.so.{version}"), &machine.cupti);
        let report = machine.run(&mut machine.record(&[]), "axpy 25 1 sync 0 0", 0);
        report.assert_notice("does not work with this driver");
    }
}

#[test]
fn a_device_has_its_status_and_on_request_its_metrics() {
    let machine = Machine::new(13);
    let (mut running, pid) = start(&mut machine.record(&["--gpu-metrics=a__b,c__d.pct"]));
    run_and_wait(&mut running, "axpy 1 1");
    let counters = wait_for("the metrics", || {
        let counters = machine.sandbox.snapshot(pid).json["counters"].take();
        find(&counters, "gpu0-c__d.pct").is_some().then_some(counters)
    });
    let names = [
        "utilization",
        "memory-used",
        "power",
        "power-limit",
        "clock",
        "a__b",
        "c__d.pct",
        "temperature",
    ];
    let values = names.map(|name| find(&counters, &format!("gpu0-{name}")).map(|it| &it["last"]));
    assert_eq!(json!(values), json!([87, 3_u64 << 30, 312, 700, 1980, 20, 40, null]));
}

#[test]
fn metrics_that_cannot_be_had_get_a_reason() {
    for (option, variable, words) in [
        ("--gpu-metrics", "DOUBLE_UNPRIVILEGED", "only to root"),
        ("--gpu-metrics=cycles", "UNUSED", "it has no cycles"),
        ("--gpu-metrics=a__1,a__2,a__3,a__4", "UNUSED", "name fewer"),
    ] {
        let machine = Machine::new(13);
        let (mut running, pid) = start(machine.record(&[option]).env(variable, "1"));
        run_and_wait(&mut running, "axpy 1 1");
        wait_for(words, || {
            machine.sandbox.snapshot(pid).notices.iter().any(|it| it.contains(words)).then_some(())
        });
    }
}

#[test]
fn attaching_starts_cupti_at_the_next_launch_and_detaching_gives_it_up() {
    if lacks_ptrace() {
        return;
    }
    let machine = Machine::new(13);
    let sandbox = &machine.sandbox;
    let (mut running, pid) =
        start(sandbox.command(&[&machine.program]).env("LD_LIBRARY_PATH", machine.library_path()));
    for _ in 0..2 {
        let recorder =
            sandbox.vtop(&["record", "--no-trace", "--attach", &pid.to_string()]).start();
        wait_for("a kernel", || {
            run_and_wait(&mut running, "axpy 1 1");
            let snapshot = sandbox.vtop(&["ctl", &pid.to_string(), "snapshot"]).run();
            (snapshot.status == 0 && Report::parse(&snapshot.stdout).calls("axpy") > 0)
                .then_some(())
        });
        sandbox.ctl(pid, "detach");
        assert_eq!(recorder.finish().status, 0);
    }
    let process = procfs::process::Process::new(pid as i32).unwrap();
    let is_vtops = |task: procfs::process::Task| task.stat().is_ok_and(|stat| stat.comm == "vtop");
    wait_for("vtop's thread to end", || {
        (!process.tasks().unwrap().flatten().any(is_vtops)).then_some(())
    });
    running.ask("profile 3 0");
    assert_eq!(running.finish().status, 0);
}

#[test]
fn the_screen_shows_kernels_while_the_program_runs() {
    let machine = Machine::new(13);
    let script = "(echo init 0 0 axpy 1234 1 hostile 1 1; exec sleep 1000) | LD_LIBRARY_PATH=$1 $VTOP --no-trace \"$2\" >/dev/null";
    let mut terminal =
        Terminal::run(&machine.sandbox, script, &[&machine.library_path(), &machine.program]);
    terminal.see(&["TRACING"]).press("6").see(&["1,234", "feed"]).see(&["util", "87%"]);
    terminal.see(&["\\x1b]0;owned\\x07=cmd"]).press("3").see(&["gpu0", "s7"]);
}

#[test]
fn nvtx_ranges_are_regions_in_every_form() {
    for version in [12, 13] {
        for traced in
            Case::new(&[&build(version, &["cuda/nvtx.c"])]).behaves_the_same(&Sandbox::new())
        {
            let report = traced.report;
            let names = [
                "outer",
                "registered",
                "λ",
                "(unnamed range)",
                "handed over",
                "started",
                "ascii",
                "régistered",
            ];
            assert_eq!(
                (names.map(|name| report.calls(name)), report.calls("hot")),
                ([1; 8], 300_000)
            );
            assert!(
                report.region("outer").total_ns + 19_000_000 < report.region("registered").total_ns
            );
            assert!(report.region("handed over").total_ns >= 19_000_000);
            assert_eq!(find(&report.json["regions"], "régistered").unwrap()["group"], "NVTX wïde");
        }
    }
}
