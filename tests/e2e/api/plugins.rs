//! Counter plugins: one that was written from the interface's layout alone, and the example.

use std::process::Command;

use super::*;
use crate::harness::{Finished, compile, lacks_cpu_flag};

const KINDS: [&str; 4] = ["synchronous", "event", "post-mortem", "callback"];
/// What the plugin gives for each counter that is not synchronous.
const VALUES: f64 = 50_000.0;

struct Probed {
    sandbox: Sandbox,
    host: String,
}

impl Probed {
    fn new() -> Self {
        Self::with_host("")
    }

    fn with_host(flags: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.copy(&compile("gcc -O2 -shared -fPIC -pthread api/probe_plugin.c"), "libProbe.so");
        let host =
            compile(&format!("gcc -O2 -Wno-psabi -pthread -rdynamic {flags} api/plugin_host.c"));
        Self { sandbox, host }
    }

    fn command(&self, options: &[&str], arguments: &[&str], kind: usize, scope: usize) -> Command {
        self.sandbox.shell("rm -rf trace plugin.log").succeed();
        let mut command =
            self.sandbox.record(options, "trace", &[&[&*self.host], arguments].concat());
        command.env("LD_LIBRARY_PATH", self.sandbox.root());
        command.env("PROBE_KIND", kind.to_string()).env("PROBE_SCOPE", scope.to_string());
        command
    }

    #[track_caller]
    fn run(&self, command: &mut Command) -> (Finished, Report) {
        let (finished, report) = (command.run(), self.sandbox.report("trace"));
        assert!(finished.status == 0 && report.lost_events == 0, "{finished}");
        finished.assert_counts(&report, Mode::Default);
        (finished, report)
    }

    fn log(&self) -> String {
        let log = std::fs::read_to_string(self.sandbox.path("plugin.log")).unwrap_or_default();
        log.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn every_kind_works_in_every_scope() {
    let probed = Probed::new();
    // The program runs itself, so there are two processes with two threads each.
    for (scope, (processes, counters)) in [(2, 4), (2, 2), (1, 1), (1, 1)].into_iter().enumerate() {
        for (kind, name) in KINDS.into_iter().enumerate() {
            // A reading that is preempted looks costly, and by default the next ones are thinned.
            let options: &[&str] = if kind == 0 { &["--all"] } else { &[] };
            let mut command = probed.command(options, &["again"], kind, scope);
            let (_, report) = probed.run(command.env("VT_PLUGIN_CNTR_METRICS", "Probe_level"));
            let (log, case) = (probed.log(), format!("{name} in scope {scope}"));
            let calls =
                ["init", "finalize", "add", "disable"].map(|call| log.matches(call).count());
            assert_eq!(calls, [processes, processes, counters, counters], "{case}: {log}");
            let [samples, min, mean, max, _] = figures(&report, "level", "Probe");
            if kind == 0 {
                assert!(samples >= 60.0 * counters as f64, "{case}: {samples}");
                assert_eq!([min, max], [-7.0; 2], "{case}");
            } else {
                let expected =
                    [VALUES * counters as f64, -10.0, (VALUES - 21.0) / 2.0, VALUES - 11.0];
                assert_eq!([samples, min, mean, max], expected, "{case}");
            }
            assert_eq!(entry(&report, "counters", "level", "Probe")["unit"], "W");
            assert!(
                report.threads.len() == 6 && report.calls("note") == 0,
                "{case}: {:?}",
                report.threads
            );
        }
    }
}

#[test]
fn a_plugin_is_called_in_vampirtraces_order() {
    let probed = Probed::new();
    for (kind, expected) in [
        (2, "clock init add enable add enable disable values values disable finalize"),
        (3, "clock init add callback enable add callback enable disable disable finalize"),
    ] {
        let options = ["--plugins", "Probe_level"];
        let (_, report) = probed.run(&mut probed.command(&options, &[], kind, 0));
        assert_eq!((probed.log().as_str(), report.threads.len()), (expected, 3));
        assert!(timeline(&probed.sandbox, "trace").len() > 2 * VALUES as usize);
    }
}

#[test]
fn a_count_is_shared_out_among_regions_and_no_register_changes() {
    let probed = Probed::with_host(if lacks_cpu_flag("avx") { "" } else { "-mavx" });
    let (_, report) =
        probed.run(&mut probed.command(&["--all", "--plugins", "Probe_*:Probe_ticks"], &[], 0, 0));
    assert_eq!(entry(&report, "counters", "ticks", "Probe")["last"], 2 * 2010);
    let share = |name| entry(&report, "regions", name, "Application")["counters"]["ticks"].clone();
    assert_eq!(["heavy", "light"].map(share), [json!(4000), json!(20)]);
}

#[test]
fn only_the_first_rank_of_a_host_or_a_job_has_a_plugin_of_that_scope() {
    let probed = Probed::new();
    for (scope, rank, local_rank, is_used) in
        [(2, "4", "0", true), (2, "1", "1", false), (3, "4", "0", false)]
    {
        let mut command = probed.command(&["--plugins", "Probe_level"], &[], 0, scope);
        probed.run(command.env("PMI_RANK", rank).env("MPI_LOCALRANKID", local_rank));
        assert_eq!(probed.log().contains("init"), is_used);
    }
}

#[test]
fn a_plugin_that_is_missing_or_fails_is_explained_and_the_program_runs() {
    let probed = Probed::new();
    for (metrics, fault, message) in [
        ("Absent_x", "", "The plugin Absent is not used: libAbsent.so: cannot open"),
        ("Probe_level", "init", "The plugin Probe is not used: its init has failed."),
        ("Probe_level", "table", "it has no get_current_value"),
        ("Probe_level", "add", "The metric level is not read"),
        ("Probe_other", "", "The plugin Probe has no metric other."),
    ] {
        let mut command = probed.command(&["--plugins", metrics], &[], 0, 0);
        let (finished, report) = probed.run(command.env("PROBE_FAULT", fault));
        report.assert_notice(message);
        assert!(finished.stderr.contains(&message[..20]), "{finished}");
    }
    let refused = probed.command(&["--plugins", "Probe"], &[], 0, 0).run();
    assert!(refused.status == 2 && refused.stderr.contains("Power_pkg"), "{refused}");
}

#[test]
fn the_example_gives_the_share_of_time_that_was_stalled() {
    let sandbox = Sandbox::new();
    sandbox.copy(
        &build("gcc -O2 -shared -fPIC ../../assets/plugins/pressure.c", &[]),
        "libPressure.so",
    );
    let line = |total| format!("some avg10=0.00 avg60=0.00 avg300=0.00 total={total}");
    sandbox.shell(&format!("for file in cpu io; do echo '{}' > $file; done", line(5u64))).succeed();
    let stall =
        format!("open(F, '>new'); print F '{}'; close F; rename 'new', 'cpu'", line(1 << 40));
    let mut command = sandbox.record(
        &["--plugins", "Pressure_cpu:Pressure_i*"],
        "trace",
        &["perl", "-e", &stall],
    );
    command
        .envs(["LD_LIBRARY_PATH", "PRESSURE_DIRECTORY"].map(|name| (name, sandbox.root())))
        .succeed();
    let report = sandbox.report("trace");
    assert_eq!(
        ["cpu-pressure", "io-pressure"].map(|it| figures(&report, it, "Pressure")[3]),
        [100.0, 0.0]
    );
    assert_eq!(report.threads.len(), 1);
}
