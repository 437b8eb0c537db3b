//! Whole jobs: a late rank, ranks that end badly, control, and what vtop leaves alone.

use serde_json::{Value, json};

use super::points::Points;
use super::{Job, TRACE};
use crate::harness::Mpi::{self, *};
use crate::harness::{Run, Running, Sandbox, VTOP, compile, compile_words, lacks_perf, wait_for};

fn program(mpi: Mpi) -> String {
    mpi.compile("mpi/jobs.c")
}

fn round_trips(count: u64) -> Value {
    json!(
        [(0, 1), (1, 0)].map(|(from, to)| {
            json!({"from": from, "to": to, "count": count, "bytes": 8 * count})
        })
    )
}

#[test]
fn the_late_rank_is_named_and_waiting_for_it_is_idle() {
    let (program, job) = (program(Mpich4), Job::on(Mpich4));
    let summary = job.record(&[], 2, &[&program, "late"]).run().stderr;
    assert!(summary.contains("Rank 0 waits in MPI_Allreduce for rank 1, "), "{summary}");
    let json = job.sandbox.report(TRACE).json;
    let find = |list: &Value, key: &str, value: &Value| {
        list.as_array().unwrap().iter().rfind(|it| it[key] == *value).unwrap().clone()
    };
    let ns = |value: &Value| value.as_u64().unwrap();
    let thread = find(&json["threads"], "tid", &json["mpi"]["ranks"][0]["pid"]);
    // It spins for a second, less what it waits for a CPU.
    assert!(
        ns(&thread["blocked_ns"]["mpi"]) + ns(&thread["runnable_ns"]) > 1_000_000_000,
        "{thread}"
    );
    assert!(ns(&thread["blocked_ns"]["mpi"]) > 0);
    let waits = find(&json["mpi"]["imbalance"], "name", &json!("MPI_Allreduce"));
    assert_eq!((ns(&waits["max_rank"]), ns(&waits["min_rank"])), (0, 1));

    let csv = |by| job.sandbox.vtop(&["report", TRACE, "--format", "csv", "--by", by]).succeed();
    assert_eq!(
        csv("collective"),
        "name,calls,sent_bytes,received_bytes\nMPI_Allreduce,48,192,192\n"
    );
    assert!(csv("imbalance").contains("\nMPI_Allreduce,"));
}

#[test]
fn the_threads_of_the_launcher_and_of_mpi_are_not_the_programs() {
    if lacks_perf() {
        return;
    }
    for mpi in [OpenMpi4, OpenMpi5, Mpich4, Mpich5] {
        let (program, job) = (program(mpi), Job::on(mpi));
        // Without its `timeout`, which would be part of the program.
        let words = mpi.launch(2, &[&program, "steps"]);
        let words = Vec::from_iter(words[2..].iter().map(String::as_str));
        let mut steps = job.sandbox.record(&[], TRACE, &words).start();
        let pids = Vec::from_iter(steps.line().split(' ').map(|pid| pid.parse::<u32>().unwrap()));
        // Some threads are known by their stack, which is read once they have waited a while.
        let json = wait_for("only the ranks' first threads to be left", || {
            let json = job.sandbox.snapshot(pids[0]).json;
            let threads = json["threads"].as_array().unwrap().iter();
            let mut live = threads.filter(|it| it["ended_ns"].is_null());
            let is_first = |it: &Value| pids.iter().any(|&pid| it["tid"] == pid);
            (live.clone().count() == 2 && live.all(is_first)).then(|| json.clone())
        });
        let own = json["mpi"]["own_threads"].as_array().unwrap();
        assert!(own.iter().any(|it| pids.iter().all(|&pid| it["pid"] != pid)), "{mpi:?} {own:?}");
        assert_eq!(steps.finish().status, 0);
        assert_eq!(job.sandbox.report(TRACE).calls("MPI_Init"), 2);
    }
}

#[test]
fn programs_with_names_like_mpis_own_stay_in_the_sums() {
    let (program, hello, job) = (program(Mpich4), compile("gcc -O2 hello.c"), Job::on(Mpich4));
    job.sandbox.shell(&format!("cp {program} mca_solver; cp {hello} srun.test")).succeed();
    let script =
        format!("{}; ./srun.test", Mpich4.launch(2, &["./mca_solver", "thread"]).join(" "));
    job.sandbox.record(&[], TRACE, &["sh", "-c", &script]).succeed();
    let report = job.sandbox.report(TRACE);
    assert_eq!(report.calls("side_work"), 2);
    let threads = report.json["threads"].as_array().unwrap();
    assert!(threads.iter().any(|it| it["name"] == "srun.test"), "{threads:?}");
}

#[test]
fn a_static_program_is_not_taken_for_its_launcher() {
    if lacks_perf() {
        return;
    }
    let (hello, job) = (compile("gcc -O2 -static hello.c"), Job::on(OpenMpi4));
    job.sandbox.shell(&format!("cp {hello} static")).succeed();
    job.record(&[], 2, &["./static"]).succeed();
    let json = job.sandbox.report(TRACE).json;
    let count = |threads: &Value, name: &str| {
        threads.as_array().unwrap().iter().filter(|it| it["name"] == name).count()
    };
    assert_eq!(count(&json["threads"], "static"), 2, "{}", json["threads"]);
    // Although there are no ranks.
    assert!(count(&json["mpi"]["own_threads"], "mpirun.openmpi") > 0, "{}", json["mpi"]);
}

#[test]
fn a_job_that_hydra_kills_has_one_summary() {
    for (ending, sentence) in [("abort", "Rank 1 called MPI_Abort"), ("die", "SIGKILL killed")] {
        let (program, job) = (program(Mpich4), Job::on(Mpich4));
        let rank = [VTOP, "record", "-o", TRACE, "--", &program, ending];
        let finished = job.sandbox.command(&Mpich4.launch(2, &rank)).run();
        let summaries = finished.stderr.matches("More: vtop report").count();
        assert!(finished.status != 0 && summaries == 1, "{finished}");
        assert!(finished.stderr.contains(sentence), "{finished}");
        assert_eq!(job.sandbox.report(TRACE).json["messages"], round_trips(5));
    }
}

#[test]
fn a_rank_that_aborts_or_dies_leaves_its_messages() {
    for mpi in [OpenMpi4, Mpich4] {
        for ending in ["abort", "die"] {
            let (program, job) = (program(mpi), Job::on(mpi));
            let status = job.record(&[], 2, &[&program, ending]).run().status;
            let report = job.sandbox.report(TRACE);
            assert_eq!(report.json["messages"], round_trips(5), "{mpi:?} {ending}");
            if ending == "abort" {
                assert_eq!(status, 7);
                report.assert_notice("Rank 1 called MPI_Abort with code 7.");
            } else {
                assert!(status != 0 && !report.complete);
            }
            Points::read(&job).assert_that_ends_agree();
        }
    }
}

#[test]
fn a_truncated_receive_ends_as_it_does_untraced() {
    for mpi in [OpenMpi4, OpenMpi5] {
        let (program, job) = (mpi.compile("mpi/truncated.c"), Job::on(mpi));
        let untraced = job.sandbox.command(&mpi.launch(2, &[&program])).succeed();
        assert_eq!(untraced.lines().count(), 16, "{untraced}");
        assert_eq!(job.record(&[], 2, &[&program]).succeed(), untraced, "{mpi:?}");
        let sent = json!([{"from": 0, "to": 1, "count": 4 + 16, "bytes": 2 * 12 + 16 * 36}]);
        assert_eq!(job.sandbox.report(TRACE).json["messages"], sent);

        // Those that are waited for without a status arrive too.
        let received = Points::read(&job).received;
        let whole = received.iter().filter(|(key, _)| key.3 >= 100);
        let whole = Vec::from_iter(whole.map(|(key, end)| (key.3, key.4, end.1)));
        assert_eq!(whole, [(100, 0, 4), (100, 1, 8), (101, 0, 4), (101, 1, 8)], "{mpi:?}");
    }
}

#[test]
fn a_pause_stops_the_counts_and_keeps_the_ends_in_step() {
    let (program, job) = (program(OpenMpi4), Job::on(OpenMpi4));
    let mut steps = job.record(&["--paused"], 2, &[&program, "steps"]).start();
    let pid = first_pid(&mut steps);
    steps.ask("3");
    job.sandbox.ctl(pid, "resume");
    steps.ask("5");
    assert_eq!(job.sandbox.snapshot(pid).json["messages"], round_trips(5));
    job.sandbox.ctl(pid, "reset");
    steps.ask("2");
    assert_eq!(job.sandbox.snapshot(pid).json["messages"], round_trips(2));
    steps.ask("0");
    assert_eq!(steps.finish().status, 0);
    assert_eq!(job.sandbox.report(TRACE).json["messages"], round_trips(7));
    let points = Points::read(&job);
    points.assert_that_ends_agree();
    assert_eq!(points.sent.len(), 14);

    let csv = |by| job.sandbox.vtop(&["report", TRACE, "--format", "csv", "--by", by]).succeed();
    assert_eq!(csv("message"), "from,to,calls,bytes,avg_bytes\n0,1,7,56,8\n1,0,7,56,8\n");
    assert_eq!(csv("message-size"), "min_bytes,max_bytes,calls,bytes\n8,15,14,112\n");
}

fn first_pid(steps: &mut Running) -> u32 {
    steps.line().split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn a_job_with_one_traced_rank_runs_and_has_that_ranks_messages() {
    let (program, job) = (program(Mpich4), Job::on(Mpich4));
    let ranks =
        [&program, "end", ":", "-n", "1", VTOP, "record", "-o", TRACE, "--", &program, "end"];
    job.sandbox.command(&Mpich4.launch(1, &ranks)).succeed();
    assert_eq!(job.sandbox.report(TRACE).json["messages"], json!([round_trips(5)[1]]));
}

#[test]
fn a_session_has_ranks_without_a_world_and_partitions_are_one_message() {
    let (program, job) = (program(Mpich5), Job::on(Mpich5));
    job.record(&[], 2, &[&program, "session"]).succeed();
    let mut expected = round_trips(5);
    (expected[0]["count"], expected[0]["bytes"]) = (6.into(), (40 + 32).into());
    assert_eq!(job.sandbox.report(TRACE).json["messages"], expected);
    Points::read(&job).assert_that_ends_agree();
}

#[test]
fn a_static_mpi_is_followed_as_far_as_the_linker_has_kept_it() {
    let record = |flag: &str| {
        let archive = format!("-Wl,{flag} -l:libmpich.a -Wl,--no-whole-archive");
        let needs = "-l:libucp.so.0 -l:libucs.so.0 -l:libhwloc.so.15";
        let program = Mpich4.compile(&format!("mpi/jobs.c {archive} {needs}"));
        let job = Job::on(Mpich4);
        job.record(&[], 2, &[&program, "split"]).succeed();
        Points::read(&job).assert_that_ends_agree();
        job.sandbox.report(TRACE)
    };
    assert_eq!(record("--whole-archive").json["messages"], round_trips(5 + 3));
    let partial = record("--no-whole-archive");
    assert_eq!(partial.json["messages"], round_trips(5));
    assert_eq!(partial.json["mpi"]["unplaced"]["count"], 2 * 3);
    partial.assert_notice("is unplaced or left out");
}

#[test]
fn an_unknown_mpi_is_left_alone() {
    let library = compile("gcc -O2 -shared -fPIC -DLIBRARY mpi/unknown.c");
    let (program, sandbox) =
        (compile_words(&["gcc", "-O2", "mpi/unknown.c", &library]), Sandbox::new());
    assert_eq!(sandbox.record(&[], TRACE, &[&program]).succeed(), "145\n");
    let report = sandbox.report(TRACE);
    report.assert_notice("is an MPI that vtop does not know");
    assert_eq!(report.calls("MPI_Send"), 10);
    assert_eq!((&report.json["messages"], &report.json["mpi"]), (&json!([]), &Value::Null));
    let refusal = sandbox.vtop(&["report", TRACE, "--by", "message"]).run();
    assert!(refusal.status != 0 && refusal.stderr.contains("no ranks"), "{refusal}");
}
