//! Jobs on several hosts, under real launchers, a real sshd and a real Slurm.

mod hosts;

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::json;

use self::hosts::Cluster;
use crate::harness::{Finished, Mpi, Report, Run, Running, Sandbox, VTOP, compile, wait_for};
use crate::screen::terminal::Terminal;

const OPEN_MPI: &str = "mpirun.openmpi --oversubscribe --bind-to none";
/// Over UCX's TCP, MPICH may hang in `MPI_Finalize` when the machine is busy.
const MPICH_OVER_TCP: &str = "env MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp";
const HYDRA_5: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/mpi/mpich/bin/mpirun");
const ALL_HOSTS: [&str; 3] = ["head", "node1", "node2"];

fn ring() -> String {
    compile("mpicc.openmpi -O2 ring.c")
}

/// A command that calls `work` 100 times, and needs no MPI.
fn worker() -> String {
    format!("sh -c 'echo work 100 | {} > /dev/null'", compile("gcc -O2 steps.c"))
}

fn nodes(report: &Report, test: impl Fn(&serde_json::Value) -> bool) -> Vec<&str> {
    let nodes = report.json["nodes"].as_array().unwrap().iter().filter(|node| test(node));
    nodes.map(|node| node["name"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_whole(report: &Report, hosts: &[&str], (function, calls): (&str, u64)) {
    assert_eq!((report.calls(function), &*nodes(report, |_| true)), (calls, hosts));
    assert!(report.complete, "{:?}", report.notices);
}

#[track_caller]
fn assert_one_summary(finished: &Finished) {
    let summaries = finished.stderr.matches("exited with status 0").count();
    assert!(finished.status == 0 && summaries == 1, "{finished}");
}

/// Drives a ring of four from a rank on `node2`. 23 laps are left in the trace.
#[track_caller]
fn pause_and_reset(cluster: &Cluster, job: &mut Running) {
    assert_eq!(job.ask("20"), "done");
    let rank = cluster.process("node2", "ring");
    let laps = || Report::parse(&cluster.ctl(&rank, "snapshot")).calls("hold_token") as f64 / 4.0;
    assert_eq!(laps(), 20.0);
    cluster.ctl(&rank, "pause");
    job.ask("7");
    assert_eq!(laps(), 20.0);
    cluster.ctl(&rank, "resume");
    cluster.ctl(&rank, "reset");
    job.ask("3");
    assert_eq!(laps(), 3.0);
}

#[test]
fn vtop_mpirun_follows_every_node_without_a_shared_directory() {
    let Some(cluster) = Cluster::start("") else { return };
    let line =
        format!("$VTOP record --all -o local/trace {OPEN_MPI} -H head,node1:2,node2 {}", ring());
    let mut job = cluster.shell(&line).start();
    pause_and_reset(&cluster, &mut job);
    assert_one_summary(&job.finish());
    let report = cluster.report("local/trace");
    assert_whole(&report, &ALL_HOSTS, ("hold_token", 4 * 23));
    assert_eq!(report.region("hold_token").timed_calls, 4 * 23);
    assert!(!cluster.shell("ssh node1 ls $PWD/local").succeed().contains("vtop-spool"));
}

#[test]
fn no_message_runs_backwards_between_skewed_clocks() {
    let Some(cluster) = Cluster::start("") else { return };
    let line = format!("{OPEN_MPI} -H head,node1,node2 $VTOP record -o trace {}", ring());
    let mut job = cluster.shell(&line).start();
    job.ask("300");
    assert_one_summary(&job.finish());
    let (sandbox, report) = (&cluster.sandbox, cluster.report("trace"));
    assert_eq!(nodes(&report, |node| node["clock_error_ns"].as_u64() > Some(0)), ALL_HOSTS[1..]);
    assert_eq!(report.json["messages"][1]["count"], 302);
    sandbox.vtop(&["export", "trace", "--format", "otf2", "-o", "out"]).succeed();
    let root = env!("CARGO_MANIFEST_DIR");
    let reader =
        format!("{root}/target/readers/bin/python {root}/tests/readers/read_order.py out/*.otf2");
    let read: serde_json::Value = serde_json::from_str(&sandbox.shell(&reader).succeed()).unwrap();
    assert_eq!(read["nodes"], json!(ALL_HOSTS));
    let travels_ns: Vec<i64> = serde_json::from_value(read["travels_ns"].clone()).unwrap();
    assert!(travels_ns.len() >= 100, "only {} messages are kept", travels_ns.len());
    assert!(travels_ns.iter().all(|&ns| ns > 0), "{:?}", travels_ns.iter().min());
}

#[test]
fn ranks_that_each_run_vtop_make_one_job() {
    let Some(cluster) = Cluster::start("") else { return };
    let line = format!("{OPEN_MPI} -H node1:2,node2:2 $VTOP record -o trace {}", ring());
    let mut job = cluster.shell(&line).start();
    pause_and_reset(&cluster, &mut job);
    cluster.ctl(&cluster.process("node1", "ring"), "filter --exclude hold_token");
    job.ask("9");
    assert_one_summary(&job.finish());
    assert_whole(&cluster.report("trace"), &ALL_HOSTS, ("hold_token", 4 * 23));
}

/// Runs a ring for five laps by the `line` of a launcher.
#[track_caller]
fn check_ring(cluster: &Cluster, line: &str, trace: &str, (hosts, ranks): (&[&str], u64)) {
    let mut job = cluster.shell(line).start();
    assert_eq!(job.ask("5"), "done");
    // Not every launcher passes on the end of its input.
    job.send("-1");
    assert_one_summary(&job.finish());
    let report = cluster.report(trace);
    assert_whole(&report, hosts, ("hold_token", 5 * ranks));
    // Each command goes round too.
    let hop = |from| json!({"from": from, "to": (from + 1) % ranks, "count": 7, "bytes": 28});
    assert_eq!(report.json["messages"], json!(Vec::from_iter((0..ranks).map(hop))), "{line}");
}

#[test]
fn open_mpi_5_gives_one_trace_either_way() {
    let Some(cluster) = Cluster::start("") else { return };
    let mpirun = concat!(env!("CARGO_MANIFEST_DIR"), "/target/mpi/openmpi/bin/mpirun");
    let mpirun = format!("{mpirun} --bind-to none --mca pml ob1 -H node1:2,node2");
    let ring = Mpi::OpenMpi5.compile("ring.c");
    for (line, trace) in
        [(format!("$VTOP record -o a {mpirun}"), "a"), (format!("{mpirun} $VTOP record -o b"), "b")]
    {
        check_ring(&cluster, &format!("{line} {ring}"), trace, (&ALL_HOSTS, 3));
    }
}

#[test]
fn hydra_gives_one_trace_either_way() {
    let Some(cluster) = Cluster::start("") else { return };
    let mpirun = format!("{MPICH_OVER_TCP} {HYDRA_5} -hosts head,node1,node2 -n 4");
    let ring = Mpi::Mpich5.compile("ring.c");
    for (line, trace) in [
        (format!("$VTOP record -o local/outer {mpirun}"), "local/outer"),
        (format!("{mpirun} $VTOP record"), "vtop-*"),
    ] {
        check_ring(&cluster, &format!("{line} {ring}"), trace, (&ALL_HOSTS, 4));
    }
}

#[test]
fn slurm_gives_one_trace_in_every_way() {
    let Some(cluster) = Cluster::start("slurm") else { return };
    // Nothing may depend on ssh.
    std::fs::remove_file(cluster.sandbox.path(".ssh/id_ed25519.pub")).unwrap();
    let srun = format!("{MPICH_OVER_TCP} srun --mpi=pmi2 -N 2 --ntasks 4");
    let hydra = format!("{MPICH_OVER_TCP} {HYDRA_5} -n 4");
    let (allocate, mpich) = ("salloc --quiet -N 2 -n 4", Mpi::Mpich5.compile("ring.c"));
    for (line, trace, hosts) in [
        (format!("$VTOP record -o local/a {srun} {mpich}"), "local/a", &ALL_HOSTS[..]),
        (format!("{srun} $VTOP record -o b {mpich}"), "b", &ALL_HOSTS[1..]),
        (format!("{allocate} $VTOP record -o c {OPEN_MPI} -n 4 {}", ring()), "c", &ALL_HOSTS),
        (format!("{allocate} {hydra} $VTOP record -o d {mpich}"), "d", &ALL_HOSTS[1..]),
    ] {
        check_ring(&cluster, &line, trace, (hosts, 4));
    }
}

#[test]
fn a_screen_over_ssh_shows_the_whole_job_and_its_lost_node() {
    let Some(cluster) = Cluster::start("") else { return };
    let line = format!("$VTOP record -o local/trace {OPEN_MPI} -H node1:2,node2:2 {}", ring());
    let mut job = cluster.shell(&line).start();
    job.ask("111");
    let attach = format!("{} $VTOP --attach {}", cluster.enter(), cluster.process("node1", "ring"));
    let mut screen = Terminal::run(&cluster.sandbox, &attach, &[]);
    screen.resize(160, 30);
    screen.see(&["3", "nodes", "TRACING"]).press("/hold_token\r").see(&["hold_token", "444"]);
    screen.press(" ").see(&["OFF"]);
    job.ask("5");
    screen.press(" ").see(&["TRACING"]);
    job.ask("1");
    screen.see(&["hold_token", "448"]);

    for collector in cluster.sandbox.collectors() {
        let connection =
            collector.environ().unwrap().remove(std::ffi::OsStr::new("SSH_CONNECTION"));
        if connection.is_some_and(|it| it.to_string_lossy().ends_with("10.0.0.2 22")) {
            cluster.sandbox.signal(collector.pid as u32, Signal::KILL);
        }
    }
    screen.see(&["LOST", "node2"]);
    job.ask("10");
    screen.see(&["hold_token", "468"]).press("q").see_status(0);
    let finished = job.finish();
    assert!(finished.status == 0 && finished.stderr.contains("Lost 1 node"), "{finished}");
    let report = cluster.report("local/trace");
    assert!(!report.complete && (446..=468).contains(&report.calls("hold_token")));
    assert_eq!(nodes(&report, |node| node["lost"] == true), ["node2"]);
}

#[test]
#[ignore = "a node has to be silent for ten seconds"]
fn a_node_that_is_cut_off_is_lost_until_it_is_back() {
    let Some(cluster) = Cluster::start("") else { return };
    let line = format!("$VTOP record -o local/trace {OPEN_MPI} -H node1:2,node2:2 {}", ring());
    let mut job = cluster.shell(&line).start();
    job.ask("5");
    let rank = cluster.process("node1", "ring");
    for (state, lost) in [("down", &["node2"][..]), ("up", &[])] {
        cluster.shell(&format!("ip link set to-node2 {state}")).succeed();
        wait_for("the node's state", || {
            let report = Report::parse(&cluster.ctl(&rank, "snapshot"));
            (nodes(&report, |node| node["lost"] == true) == lost).then_some(())
        });
    }
    job.ask("5");
    assert_one_summary(&job.finish());
    assert_whole(&cluster.report("local/trace"), &ALL_HOSTS, ("hold_token", 40));
}

#[test]
fn a_job_runs_on_nodes_that_have_no_vtop_or_no_ssh() {
    let Some(cluster) = Cluster::start("") else { return };
    let mpirun = "mpirun.mpich -hosts head,node1 -n 2";
    let line = format!("cp $VTOP local; local/vtop record -o a {mpirun} {}", worker());
    assert_one_summary(&cluster.shell(&line).run());
    let report = cluster.report("a");
    assert_whole(&report, &["head"], ("work", 100));
    report.assert_notice("node1 is not traced");
    let attached = cluster.shell("local/vtop ctl node1:1 pause").run();
    assert!(attached.status == 1 && attached.stderr.contains("node1 has no vtop"), "{attached}");

    cluster.shell(&format!("VTOP_SSH=false {mpirun} $VTOP record -o b {}", worker())).succeed();
    let report = cluster.report("b");
    assert_whole(&report, &ALL_HOSTS[..2], ("work", 200));
    report.assert_notice("node1 could not reach");
}

#[test]
fn a_node_that_has_not_answered_when_its_job_ends_has_a_notice_and_keeps_nothing_waiting() {
    let Some(cluster) = Cluster::start("") else { return };
    let stalls = r#"case $* in *" hub "*) exec cat > /dev/null ;; esac; exec ssh "$@""#;
    let line = format!(
        "printf '#!/bin/sh\\n%s\\n' '{stalls}' > stalls; chmod +x stalls; cp $VTOP local
         local/vtop record -o a mpirun.mpich -launcher-exec ./stalls -hosts head,node1 -n 2 {}",
        worker()
    );
    assert_one_summary(&cluster.shell(&line).run());
    cluster
        .report("a")
        .assert_notice("node1 is not traced, as vtop did not start there (there was");
}

fn on_one_node(sandbox: &Sandbox, ranks: &str) -> Running {
    sandbox.shell(&format!("exec {OPEN_MPI} --allow-run-as-root {ranks}")).start()
}

#[test]
fn a_job_in_which_only_some_ranks_are_traced_ends() {
    let (sandbox, ring) = (Sandbox::new(), ring());
    let mut job =
        on_one_node(&sandbox, &format!("-n 1 {ring} : -n 2 {VTOP} record -o trace {ring}"));
    job.ask("10");
    assert_one_summary(&job.finish());
    let report = sandbox.report("trace");
    let ranks: BTreeSet<_> = report.threads.iter().map(|thread| thread.pid).collect();
    assert!(report.complete && report.calls("hold_token") == 20 && ranks.len() == 2);
}

#[test]
fn a_rank_that_aborts_or_is_killed_ends_its_job_and_leaves_one_trace() {
    for (command, status) in [("abort", 7), ("crash", 137)] {
        let sandbox = Sandbox::new();
        let mut job = on_one_node(&sandbox, &format!("-n 3 {VTOP} record -o trace {}", ring()));
        job.ask("10");
        job.send(command);
        let finished = job.finish();
        assert!(finished.status == status, "{finished}");
        assert_eq!(sandbox.report("trace").calls("hold_token"), 30);
    }
}
