use clap::Parser;
use insta::assert_snapshot;
use serde_json::{Value, json};
use vtop_shared::ids::{HostId, ImageKey, PathId, RegionId, ThreadKey};
use vtop_shared::profile::{
    CallerStats, Durations, Ending, LastSeen, Module, Notice, Path, PathStats, Process, Region,
    RegionStats, Run, Span, Thread, ThreadTimes,
};

use super::*;

const MS: u64 = 1_000_000;
const IMAGE: ImageKey = ImageKey { host: HostId(0), serial: 1 };
const THREAD: ThreadKey = ThreadKey { image: IMAGE, serial: 0 };
const MAIN: RegionId = RegionId(0);

/// Adds a region that only `main` calls, or `main` itself.
fn add(profile: &mut Profile, name: &str, module: &str, stats: RegionStats) {
    let id = RegionId(profile.regions.len() as u64);
    let (name, module, counted) = (name.into(), module.into(), stats.calls > 0);
    profile
        .regions
        .insert(id, Region { name, module, group: "user".into(), counted, ..Region::default() });
    let parent = if id == MAIN { PathId::ROOT } else { PathId::ROOT.child(MAIN) };
    profile.paths.insert(parent.child(id), Path { parent, region: id });
    let thread = profile.threads.get_mut(&THREAD).unwrap();
    let RegionStats { calls, timed_calls, self_ns, self_estimated_ns: estimated_ns, .. } = stats;
    thread.paths.insert(parent.child(id), PathStats { timed_calls, self_ns, estimated_ns });
    if id != MAIN && counted {
        thread.callers.insert((MAIN, id), CallerStats { calls, total_ns: stats.total_ns as u64 });
    }
    thread.regions.insert(id, stats);
}

fn timed(calls: u64, self_ms: u64, total_ms: u64) -> RegionStats {
    let each_ns = total_ms * MS / calls;
    RegionStats {
        calls,
        timed_calls: calls,
        self_ns: (self_ms * MS) as i64,
        total_ns: (total_ms * MS) as i64,
        durations: Durations::new(each_ns, each_ns, vec![(each_ns, calls)]),
        ..RegionStats::default()
    }
}

fn empty_run() -> Profile {
    let command = vec!["./solver".to_owned(), "in.dat".into()];
    let ending = Some(Ending::Exited(0));
    let times = ThreadTimes {
        busy_ns: 1500 * MS,
        idle_ns: 500 * MS,
        overhead_ns: 20 * MS,
        ..ThreadTimes::default()
    };
    let thread = Thread {
        pid: 41,
        tid: 41,
        name: "solver".into(),
        ended_ns: Some(2000 * MS),
        times,
        ..Thread::default()
    };
    Profile {
        span: Span { start_ns: 0, end_ns: 2000 * MS },
        processes: [(
            IMAGE,
            Process { pid: 41, command: command.clone(), ending, ..Process::default() },
        )]
        .into(),
        run: Some(Run {
            command,
            ending,
            trace_directory: Some("my trace".into()),
            ..Run::default()
        }),
        threads: [(THREAD, thread)].into(),
        ..Profile::default()
    }
}

/// One region of each kind: measured, waiting, thinned and seen only by sampling.
fn solver() -> Profile {
    let mut profile = empty_run();
    let path = "/bin/solver".into();
    profile.modules.insert(Module {
        path,
        build_id: vec![0xab, 1],
        functions: 9,
        patched: 8,
        stripped: false,
    });
    add(&mut profile, "main", "solver", timed(1, 60, 2000));
    add(&mut profile, "wait", "solver", RegionStats { waiting_ns: 500 * MS, ..timed(4, 500, 500) });
    let thinned = RegionStats {
        timed_calls: 100,
        thinned: true,
        self_estimated_ns: 1,
        ..timed(7_000_000, 1400, 1400)
    };
    add(&mut profile, "flux", "solver", thinned);
    let sampled = RegionStats {
        self_ns: 40_000_000,
        total_ns: 40_000_000,
        self_estimated_ns: 1,
        ..RegionStats::default()
    };
    add(&mut profile, "memcpy", "libc.so.6", sampled);
    profile
}

fn try_report(profile: &Profile, options: &str) -> anyhow::Result<String> {
    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: ReportArgs,
    }
    let args = Line::parse_from(format!("report dir {options}").split_whitespace()).args;
    let mut out = Vec::new();
    print(&mut out, &args, profile, true, &[], Charset::Ascii)??;
    Ok(String::from_utf8(out)?)
}

/// Without the heading, which the summary's tests cover.
fn report(profile: &Profile, options: &str) -> String {
    try_report(profile, options).unwrap().rsplit("\n\n").next().unwrap().into()
}

fn summary(profile: &Profile) -> String {
    let mut out = Vec::new();
    summary::write_summary_in(&mut out, profile, Charset::Ascii).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn tables_mark_what_is_not_measured() {
    let tables = ["region", "thread", "module", "group", "tree", "callers"]
        .map(|by| report(&solver(), &format!("--by {by}")));
    assert_snapshot!(tables.join("\n"), @r"
       SELF  SELF%    TOTAL      CALLS     AVG     P99     MAX  REGION
     ~1.40s  ~70.0   ~1.40s  7,000,000  ~200ns  ~200ns  200ns+  flux
      500ms   25.0    500ms          4   125ms   125ms   125ms  wait (waiting)
     60.0ms    3.0    2.00s          1   2.00s   2.00s   2.00s  main
    ~40.0ms   ~2.0  ~40.0ms          -       -       -       -  memcpy
    ~ estimate.  + at least.

    PID  TID   BUSY  RUNNABLE   IDLE  IDLE%      CALLS  THREAD
     41   41  1.50s         0  500ms   25.0  7,000,005  solver

       SELF  SELF%      CALLS  REGIONS  MODULE
     ~1.96s  ~98.0  7,000,005        3  solver
    ~40.0ms   ~2.0          -        1  libc.so.6
    ~ estimate.

      SELF   SELF%       CALLS  REGIONS  GROUP
    ~2.00s  ~100.0  7,000,005+        4  user
    ~ estimate.  + at least.

       SELF  SELF%    TOTAL  CALLS  DEPTH  REGION
     60.0ms    3.0   ~2.00s      1      0  main
     ~1.40s  ~70.0   ~1.40s   100+      1   flux
      500ms   25.0    500ms      4      1   wait
    ~40.0ms   ~2.0  ~40.0ms      -      1   memcpy
    ~ estimate.  + at least.

     TOTAL       CALLS  REGION <- CALLER
    ~1.40s  ~7,000,000  flux <- main
     500ms           4  wait <- main
    ~ estimate.
    ");
}

#[test]
fn a_scaled_caller_has_no_more_than_its_callee() {
    let mut profile = solver();
    let too_many = CallerStats { calls: 7_300_000, total_ns: 1900 * MS };
    profile.threads.get_mut(&THREAD).unwrap().callers.insert((MAIN, RegionId(2)), too_many);
    let table = report(&profile, "--by callers");
    assert!(table.contains("~1.40s  ~7,000,000  flux <- main"), "{table}");
    let json: Value = serde_json::from_str(&report(&profile, "--format json")).unwrap();
    let caller = &json["regions"][0]["callers"][0];
    assert_eq!((&caller["calls"], &caller["total_ns"]), (&json!(7_000_000), &json!(1400 * MS)));
}

#[test]
fn a_table_without_rows_says_why() {
    assert!(report(&solver(), "--by gpu").ends_with("\nNo work on a GPU was traced.\n"));
    assert!(report(&solver(), "--by loop").ends_with("\nNo sample met a loop.\n"));
}

#[test]
fn rows_are_sorted_and_then_cut() {
    let names = |options| {
        let csv = report(&solver(), &format!("--format csv {options}"));
        Vec::from_iter(csv.lines().skip(1).map(|line| line.split(',').next().unwrap().to_owned()))
    };
    assert_eq!(names("--sort calls"), ["flux", "wait", "main", "memcpy"]);
    assert_eq!(names("--sort total --top 2"), ["main", "flux"]);
    assert_eq!(names("--sort name --by module"), ["libc.so.6", "solver"]);
    assert!(report(&solver(), "--top 1").ends_with("3 more left out.\n"));
    let json: Value =
        serde_json::from_str(&report(&solver(), "--format json --sort avg --top 1")).unwrap();
    assert_eq!((&json["regions"][0]["name"], &json["regions"][1]), (&json!("main"), &Value::Null));
    let error = try_report(&solver(), "--by thread --sort p99").unwrap_err();
    assert_eq!(error.to_string(), "--by thread cannot be sorted by p99");
}

#[test]
fn csv_has_plain_numbers_and_no_formulas() {
    let mut profile = solver();
    profile.regions.get_mut(&MAIN).unwrap().name = " =cmd(\"a\",\nb)".into();
    assert_snapshot!(report(&profile, "--format csv"), @r#"
    name,self_ns,self_share,total_ns,calls,avg_ns,min_ns,p50_ns,p99_ns,max_ns,timed_calls,estimated,self_estimated,total_estimated,group,module
    flux,1400000000,0.700000,1400000000,7000000,200,200,200,200,200,100,true,true,true,user,solver
    wait,500000000,0.250000,500000000,4,125000000,125000000,125000000,125000000,125000000,4,false,false,false,user,solver
    "' =cmd(""a"",\x0ab)",60000000,0.030000,2000000000,1,2000000000,2000000000,2000000000,2000000000,2000000000,1,false,false,false,user,solver
    memcpy,40000000,0.020000,40000000,,,,,,,0,true,true,true,user,libc.so.6
    "#);
    assert_eq!(report(&empty_run(), "--format csv").lines().count(), 1);
}

#[test]
fn json_has_every_field_and_null_for_what_was_not_measured() {
    let mut out = Vec::new();
    json::write_json(&mut out, &solver(), true).unwrap();
    let mut json: Value = serde_json::from_slice(&out).unwrap();
    let regions = json["regions"].take();
    assert_eq!(
        json,
        json!({
            "version": 1, "complete": true, "start_ns": 0, "elapsed_ns": 2000 * MS,
            "idle_rate": 0.25,
            "lost_events": 0, "overhead": 0.01, "notices": [], "counters": [], "messages": [], "mpi": null,
            "parallel_regions": [],
            "gpu": {
                "has_driver": false, "problem": null, "dropped_records": 0, "devices": [], "streams": [],
                "work": [],
            },
            "regions": null, "no_hardware_counters": null,
            "threads": [{"pid": 41, "tid": 41, "name": "solver", "busy_ns": 1500 * MS,
                "idle_ns": 500 * MS, "runnable_ns": 0, "folded": 0, "last_seen": null, "counters": {},
                "estimated_counters": [], "blocked_ns": {}, "started_ns": 0, "ended_ns": 2000 * MS,
                "parent_tid": null, "created_in": null, "cpu": null}],
            "processes": [{"node": null, "pid": 41, "parent_pid": null, "command": ["./solver", "in.dat"],
                "ending": "exited", "status": 0, "signal": null}],
            "nodes": [],
            "modules": [{"path": "/bin/solver", "build_id": "ab01", "functions": 9, "patched": 8,
                "stripped": false}],
        })
    );
    assert_eq!(
        regions[1],
        json!({
            "name": "wait", "group": "user", "module": "solver", "file": null, "line": null,
            "calls": 4, "timed_calls": 4,
            "total_ns": 500 * MS, "self_ns": 500 * MS, "min_ns": 125 * MS, "p50_ns": 125 * MS,
            "p99_ns": 125 * MS, "max_ns": 125 * MS, "estimated": false, "self_estimated": false,
            "total_estimated": false, "counters": {}, "estimated_counters": [], "blocked_ns": {},
            "callers": [{"name": "main", "calls": 4, "total_ns": 500 * MS, "estimated": false}],
            "parents": [],
        })
    );
    let sampled = ["calls", "min_ns", "p50_ns", "p99_ns", "max_ns"].map(|key| regions[3].get(key));
    assert_eq!((sampled, &regions[3]["estimated"]), ([Some(&Value::Null); 5], &json!(true)));
}

#[test]
fn the_summary_fits_80_columns_and_keeps_names_as_text() {
    let mut profile = solver();
    add(&mut profile, "\x1b[2Jclear", "solver", timed(1, 9, 9));
    add(
        &mut profile,
        &format!("mesh::Grid<{}>::refine(int)", "T, ".repeat(30)),
        "solver",
        timed(1, 8, 8),
    );
    (0..7).for_each(|step| {
        add(&mut profile, &format!("step{step}"), "solver", timed(1, 7 - step, 7))
    });
    profile.notices.insert(Notice(format!(
        "helper\x07 runs untraced, {}.",
        "because it is static ".repeat(3)
    )));
    let summary = summary(&profile);
    assert!(summary.lines().all(|line| line.len() <= 80), "{summary}");
    assert_snapshot!(summary, @r"
    vtop: ./solver in.dat exited with status 0 after 2.00s (1 thread)
    7,000,014 calls   idle 25.0%   overhead ~1.0%   lost 0
    flux takes ~70% of the time, in 7.00M calls.
    Waiting in wait, mostly under main, takes 25%.
    helper\x07 runs untraced, because it is static because it is static because it
        is static .

       SELF  SELF%    TOTAL      CALLS  REGION
     ~1.40s  ~70.0   ~1.40s  7,000,000  flux
      500ms   25.0    500ms          4  wait (waiting)
     60.0ms    3.0    2.00s          1  main
    ~40.0ms   ~2.0  ~40.0ms          -  memcpy
     9.00ms    0.4   9.00ms          1  \x1b[2Jclear
     8.00ms    0.4   8.00ms          1  mesh::Grid<..>::refine(..)
     7.00ms    0.4   7.00ms          1  step0
     6.00ms    0.3   7.00ms          1  step1
     5.00ms    0.2   7.00ms          1  step2
     4.00ms    0.2   7.00ms          1  step3
     6.00ms    0.3                      3 other regions
    ~ estimate.  More: vtop report 'my trace'
    ");
}

#[test]
fn after_a_loss_no_time_is_shown_as_measured() {
    let table = report(&Profile { lost_events: 3, ..solver() }, "--sort total --top 1");
    assert_snapshot!(table, @r"
       SELF  SELF%   TOTAL  CALLS     AVG     P99     MAX  REGION
    ~60.0ms   ~3.0  ~2.00s      1  ~2.00s  ~2.00s  2.00s+  main
    ~ estimate.  + at least.  3 more left out.
    ");
}

#[test]
fn after_a_crash_the_summary_says_where_the_living_threads_were() {
    let mut profile = solver();
    let ending = Some(Ending::Killed(Some(11)));
    (profile.run.as_mut().unwrap().ending, profile.processes.get_mut(&IMAGE).unwrap().ending) =
        (ending, ending);
    let last_seen = Some(LastSeen { at_ns: 1997 * MS, stack: vec![MAIN, RegionId(2)] });
    profile.threads.get_mut(&THREAD).unwrap().last_seen.clone_from(&last_seen);
    let earlier = Thread { tid: 42, ended_ns: Some(900 * MS), last_seen, ..Thread::default() };
    profile.threads.insert(ThreadKey { serial: 1, ..THREAD }, earlier);
    assert_snapshot!(summary(&profile).split("\n\n").next().unwrap(), @r"
    vtop: ./solver in.dat was killed by SIGSEGV after 2.00s (2 threads)
    7,000,005 calls   idle 25.0%   overhead ~1.0%   lost 0
    flux takes ~70% of the time, in 7.00M calls.
    Waiting in wait, mostly under main, takes 25%.
    When SIGSEGV killed solver (pid 41):
      thread 41 (solver) was last seen 3.00ms before the end, in main > flux
    ");
}

#[test]
fn an_empty_profile_always_has_a_reason() {
    let reason = |profile: &Profile| summary(profile).lines().nth(2).unwrap().to_owned();
    assert!(reason(&Profile::default()).contains("before its first summary"));
    let mut profile = empty_run();
    assert!(reason(&profile).contains("the runtime never started"));
    profile.modules.insert(Module::default());
    assert!(reason(&profile).contains("could be patched"));
    profile.notices.insert(Notice("It is static.".into()));
    assert_eq!(reason(&profile), "It is static.");
    profile.run.as_mut().unwrap().paused = true;
    assert!(summary(&profile).contains("tracing was off"));
}

#[test]
fn a_callers_scaled_count_is_marked_although_every_call_was_timed() {
    let mut profile = empty_run();
    add(&mut profile, "main", "solver", timed(1, 60, 2000));
    add(&mut profile, "flux", "solver", RegionStats { thinned: true, ..timed(10, 1, 1) });
    assert!(report(&profile, "--by callers").contains("~10  flux <- main"));
}
