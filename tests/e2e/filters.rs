//! Filters and groups, from options and files, and changed while a run goes on.

use std::collections::BTreeMap;
use std::fs;

use vtop_shared::events::Event;
use vtop_shared::trace::Trace;

use crate::harness::{Report, Run, Sandbox, compile};

const FUNCTIONS: [&str; 12] = [
    "main", "dot", "axpy", "mat_load", "log_x", "format", "walk", "setup", "parse", "slow",
    "halo_x", "help",
];
const UNFILTERED: &str = "main 1, dot 6, axpy 1, mat_load 1, log_x 1, format 2, walk 3, setup 1, parse 2, slow 1, halo_x 8, help 1";

fn program() -> String {
    compile("gcc -O2 -g -pthread filtered.c")
}

struct Filtered {
    sandbox: Sandbox,
    report: Report,
}

impl Filtered {
    fn with_options(options: &str) -> Self {
        Self::new(options, &[], &[])
    }

    fn new(options: &str, files: &[(&str, &str)], variables: &[(&str, &str)]) -> Self {
        let sandbox = Sandbox::new();
        files.iter().for_each(|(name, text)| fs::write(sandbox.path(name), text).unwrap());
        let options: Vec<_> = options.split_whitespace().collect();
        sandbox.record(&options, "trace", &[&program()]).envs(variables.iter().copied()).succeed();
        Self { report: sandbox.report("trace"), sandbox }
    }

    /// Of those that have a row.
    fn calls(&self) -> String {
        let shown = FUNCTIONS.iter().filter(|name| self.report.named(name).next().is_some());
        shown
            .map(|name| format!("{name} {}", self.report.calls(name)))
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn patched(&self) -> u64 {
        self.report.module(&program()).patched
    }

    /// How many calls of each of [`FUNCTIONS`] the timeline has.
    fn timeline(&self) -> BTreeMap<String, usize> {
        let mut trace = Trace::open(&self.sandbox.path("trace")).unwrap();
        let (profile, mut calls) = (trace.profile().clone(), BTreeMap::new());
        for (_, event) in trace.blocks().flat_map(|block| Vec::from_iter(block.events())) {
            if let Event::Enter { region, .. } = event {
                *calls.entry(profile.region_name(region).to_owned()).or_default() += 1;
            }
        }
        calls.retain(|name, _| FUNCTIONS.contains(&name.as_str()));
        calls
    }
}

fn field<'a>(report: &'a Report, region: &str, field: &str) -> &'a serde_json::Value {
    let mut regions = report.json["regions"].as_array().unwrap().iter();
    &regions.find(|it| it["name"] == region).unwrap()[field]
}

#[test]
fn an_excluded_function_is_not_patched_and_its_time_is_its_callers() {
    let whole = Filtered::with_options("");
    assert_eq!(whole.calls(), UNFILTERED);
    assert!(field(&whole.report, "dot", "file").as_str().unwrap().ends_with("/filtered.c"));
    assert_eq!(field(&whole.report, "dot", "line"), 12);

    let it = Filtered::with_options("--exclude slow,*_x,usleep,*nanosleep,typo --include log_x");
    let kept =
        "main 1, dot 6, axpy 1, mat_load 1, log_x 1, format 2, walk 3, setup 1, parse 2, help 1";
    assert_eq!((&*it.calls(), it.patched()), (kept, whole.patched() - 2));
    assert!(it.report.region("main").self_ns >= 20_000_000);
    assert_eq!(it.report.callers("dot"), [("main", 6)]);
    assert_eq!(it.report.notices, ["Nothing has matched 'typo' (--exclude)."]);
}

#[test]
fn files_modules_groups_and_threads_can_be_picked() {
    assert_eq!(Filtered::with_options("--only dot,walk").calls(), "dot 6, walk 3");
    assert_eq!(Filtered::with_options("--exclude file:programs/filtered.c").calls(), "");
    assert_eq!(Filtered::with_options("--only file:filt*.c").calls(), UNFILTERED);
    let it = Filtered::with_options("--exclude module:filtered --include main");
    assert_eq!((&*it.calls(), it.patched()), ("main 1", 1));

    let it = Filtered::with_options("--group Linalg=dot,axpy --only group:Linalg");
    assert_eq!(it.calls(), "dot 6, axpy 1");
    assert_eq!(field(&it.report, "dot", "group"), "Linalg");

    let it = Filtered::with_options("--only thread:help*");
    assert_eq!((&*it.calls(), it.report.threads.len()), ("halo_x 7, help 1", 1));
    assert_eq!(it.timeline(), [("halo_x".into(), 7), ("help".into(), 1)].into());
}

#[test]
fn a_depth_excludes_and_a_limit_or_a_duration_thins_the_timeline() {
    let it = Filtered::with_options("--max-depth 2");
    let shallow = "main 1, dot 5, axpy 1, mat_load 1, log_x 1, format 1, walk 1, setup 1, parse 1, slow 1, halo_x 8, help 1";
    assert_eq!(it.calls(), shallow);
    assert!(it.report.region("slow").self_ns >= 20_000_000);
    it.report.assert_notice("Every call is timed");

    let it = Filtered::with_options("--call-limit 2");
    assert_eq!(it.calls(), UNFILTERED);
    assert_eq!(["dot", "walk", "halo_x", "axpy"].map(|name| it.timeline()[name]), [2, 2, 3, 1]);

    let it = Filtered::with_options("--min-duration 19ms");
    assert_eq!(it.calls(), UNFILTERED);
    // On a busy machine any one call may take that long, but not most of them.
    let timeline = it.timeline();
    assert!(timeline["main"] == 1 && timeline["slow"] == 1 && timeline.len() < 6, "{timeline:?}");
}

#[test]
fn vampirtrace_files_are_followed_on_each_rank() {
    let rules = "dot -- 2\r\nLinalg -- 0 G\r\n\r\nlog_*\t-- 0 R\r\nwalk -- -1 S:2-3\r\nmain;setup;parse -- 0 C\r\n\
        @ 6 - 7 -- OFF\r\n@ 1, 3-4\r\ndot;halo_* -- 0\r\n";
    let files =
        [("rules", rules), ("groups", "\u{feff}Linalg = dot;axpy;mat_*\nIO = input_*;mat_load\n")];
    let on = |rank| Filtered::new("--filter rules --groups groups", &files, &[("PMI_RANK", rank)]);
    let it = on("0");
    assert_eq!(
        it.calls(),
        "main 1, dot 6, format 1, walk 2, setup 1, parse 1, slow 1, halo_x 8, help 1"
    );
    assert_eq!((it.timeline()["dot"], field(&it.report, "dot", "group")), (2, &"Linalg".into()));
    it.report.assert_notice("Nothing has matched 'input_*' (groups:2).");
    assert_eq!(
        on("3").calls(),
        "main 1, dot 6, format 1, walk 2, setup 1, parse 1, slow 1, help 1"
    );
    let off = on("6");
    assert_eq!((off.report.regions.len(), off.report.threads.len(), off.patched()), (0, 0, 0));
}

#[test]
fn ranks_of_one_run_get_patches_of_their_own() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("rules"), "@ 1\nwalk -- 0\n@ 2 -- OFF\n").unwrap();
    let ranks = format!("for rank in 1 0 2 3; do PMI_RANK=$rank '{}'; done", program());
    sandbox.record(&["--filter", "rules"], "trace", &["sh", "-c", &ranks]).succeed();
    let report = sandbox.report("trace");
    assert_eq!(["main", "walk", "dot"].map(|name| report.calls(name)), [3 + 1, 6, 18]);
}

#[test]
fn a_score_p_file_is_followed() {
    let rules = "SCOREP_FILE_NAMES_BEGIN EXCLUDE * INCLUDE */programs/*.c SCOREP_FILE_NAMES_END
        SCOREP_REGION_NAMES_BEGIN\n EXCLUDE *\n INCLUDE main s* MANGLED walk\n EXCLUDE setup";
    let it = Filtered::new("--filter rules", &[("rules", rules)], &[]);
    assert_eq!((&*it.calls(), it.patched()), ("main 1, walk 3, slow 1", 3));
}

#[test]
fn a_mistake_stops_the_run_before_the_program_starts() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("rules"), "a -- 0\n\nb -- many\n").unwrap();
    for (options, status, message) in [
        (["--filter", "rules"], 125, "rules:3: expected a call limit"),
        (["--groups", "rules"], 125, "rules:1: expected GROUP = NAME"),
        (["--filter", "/bin/true"], 125, "true:1: it has a control character"),
        (["--filter", "missing"], 125, "cannot read missing"),
        (["--filter", "/dev/zero"], 125, "larger than 16 MiB"),
        (["--exclude", "rank:x"], 2, "expected a rank"),
    ] {
        let ended = sandbox.record(&options, "trace", &["echo", "started"]).run();
        assert!(ended.status == status && ended.stderr.contains(message), "{ended}");
        assert!(ended.stdout.is_empty() && !sandbox.path("trace").exists(), "{ended}");
    }
}

#[test]
fn ctl_changes_the_filter_of_a_run() {
    for options in [&["--exclude", "format"][..], &["--exclude", "format", "--all"]] {
        let sandbox = Sandbox::new();
        let mut run = sandbox.record(options, "trace", &[&program(), "serve"]).start();
        assert_eq!(run.line(), "ready");
        let pid = run.pid();
        let filter = |words: &str| {
            sandbox.vtop(&["ctl", &pid.to_string(), "filter"]).args(words.split_whitespace()).run()
        };
        let mut round = || {
            assert_eq!(run.ask(""), "done");
            let now = sandbox.snapshot(pid);
            (["round_of_calls", "dot", "log_x", "format"].map(|name| now.calls(name)), now)
        };
        assert_eq!(round().0, [1, 1000, 1000, 0]);
        let changed = filter("--exclude dot,main,typo --group Logs=log_*");
        assert!(
            changed.status == 0 && changed.stderr.contains("matched 'typo' (--exclude)."),
            "{changed}"
        );
        assert!(changed.stderr.contains("from the start"), "{changed}");
        let (first, second) = (round().1, round());
        assert_eq!(second.0, [3, 1000, 3000, 0]);
        assert_eq!(first.region("main").total_ns, second.1.region("main").total_ns);
        assert_eq!(field(&first, "log_x", "group"), "Logs");

        let refused = filter("--max-depth 1");
        assert!(refused.status == 1 && refused.stderr.contains("began with one"), "{refused}");
        assert_eq!(filter("").status, 0);
        let (calls, last) = round();
        assert_eq!(calls, [4, 2000, 4000, 0]);
        assert!(last.region("dot").timed_calls > first.region("dot").timed_calls);
    }
}
