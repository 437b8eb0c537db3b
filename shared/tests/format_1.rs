//! A stored trace of format 1, which every later vtop must read as the run that is spelled out here.
//!
//! vtop 0.1.0 made it with `cargo test -p vtop-shared --test format_1 -- --ignored`. It is never
//! made again: a new field of the model gets its default below. The run is scripted, so that each
//! stored field has a value of its own and a mix-up of two shows.

use std::fs;
use std::path::{Path as FilePath, PathBuf};

use vtop_shared::events::{EventBlock, ThreadState};
use vtop_shared::ids::{HostId, ImageKey, PathId, RegionId, ThreadKey};
use vtop_shared::profile::{
    CallerStats, Durations, Ending, LastSeen, Module, Notice, Path, PathStats, Process, Profile,
    Region, RegionStats, Run, Span, Thread, ThreadTimes, TimeBasis, Timing,
};
use vtop_shared::timeline::{Cell, Query};
use vtop_shared::trace::{Store, Trace, create_directory};

const HOST: HostId = HostId(7);
const THREAD: ThreadKey = ThreadKey { image: image(2), serial: 3 };
const MAIN: RegionId = RegionId(0x1122_3344_5566_7788);
const STEP: RegionId = RegionId(0x99aa_bbcc_ddee_ff00);
const PATH: PathId = PathId(0x0123_4567_89ab_cdef);

const fn image(serial: u32) -> ImageKey {
    ImageKey { host: HOST, serial }
}

fn fixture() -> PathBuf {
    FilePath::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1")
}

fn thread() -> Thread {
    let step = RegionStats {
        calls: 5000,
        timed_calls: 300,
        thinned: true,
        self_ns: -11,
        total_ns: 12_000,
        self_estimated_ns: 13,
        total_estimated_ns: 14,
        waiting_ns: 15,
        durations: Durations::new(19, 23, vec![(20, 4000), (22, 1000)]),
        ..RegionStats::default()
    };
    Thread {
        usage: Default::default(),
        pid: 41,
        tid: 42,
        name: "worker".into(),
        started_ns: 43,
        ended_ns: Some(59_000),
        folded: 44,
        last_seen: Some(LastSeen { at_ns: 58_000, stack: vec![MAIN, STEP] }),
        times: ThreadTimes {
            busy_ns: 51,
            runnable_ns: 52,
            idle_ns: 53,
            timing_ns: 54,
            overhead_ns: 55,
            hidden_ns: 0,
        },
        regions: FromIterator::from_iter([(STEP, step), (MAIN, RegionStats::default())]),
        paths: FromIterator::from_iter([(
            PATH,
            PathStats { timed_calls: 61, self_ns: 62, estimated_ns: 63 },
        )]),
        callers: FromIterator::from_iter([((MAIN, STEP), CallerStats { calls: 71, total_ns: 72 })]),
        ..Thread::default()
    }
}

fn run() -> Run {
    Run {
        command: vec!["./solver".into(), "in.dat".into()],
        host_name: "node".into(),
        pid: 40,
        start_unix_ns: 1_700_000_000_000_000_000,
        trace_directory: Some("trace".into()),
        times_every_call: true,
        measures_resources: false,
        basis: TimeBasis::ScaledCalls,
        paused: false,
        timing: [(MAIN, Timing::Full), (STEP, Timing::Muted)].into(),
        has_terminal: true,
        ending: Some(Ending::Killed(Some(11))),
        finished: true,
    }
}

fn profile() -> Profile {
    let region = |name: &str, offset, counted| Region {
        name: name.into(),
        module: "solver".into(),
        group: "user".into(),
        offset,
        counted,
        ..Region::default()
    };
    let process = |(serial, ending)| {
        let parent = (serial > 1).then_some(image(1));
        (
            image(serial),
            Process {
                pid: 39 + serial,
                parent,
                command: vec!["sh".into()],
                ending: Some(ending),
                ..Process::default()
            },
        )
    };
    let module = Module {
        path: "/bin/solver".into(),
        build_id: vec![0xab, 0xcd],
        functions: 9,
        patched: 8,
        stripped: true,
    };
    Profile {
        span: Span { start_ns: 1, end_ns: 60_000 },
        pauses: vec![Span { start_ns: 2, end_ns: 3 }],
        lost_events: 4,
        run: Some(run()),
        notices: [Notice("helper is static.".into())].into(),
        modules: [module].into(),
        regions: FromIterator::from_iter([
            (MAIN, region("main", 0x1000, false)),
            (STEP, region("step(µ)", 0x1040, true)),
        ]),
        paths: FromIterator::from_iter([(PATH, Path { parent: PathId::ROOT, region: MAIN })]),
        processes: (1..)
            .zip([Ending::Replaced, Ending::Exited(5), Ending::Unseen])
            .map(process)
            .collect(),
        threads: [(THREAD, thread())].into(),
        ..Profile::default()
    }
}

/// Inside `main`, 300 calls of `step` that each take 20 to 22 ns, and then a wait.
fn block() -> EventBlock {
    let mut block = EventBlock {
        thread: THREAD,
        span: Span { start_ns: 100, end_ns: 100 },
        state: ThreadState::Runnable,
        depth: 1,
        open: vec![(MAIN, 50)],
        regions: vec![STEP],
        ..EventBlock::default()
    };
    block.push_state(200, ThreadState::Running);
    for call in 0..300 {
        block.push_enter(1000 + 100 * call, 0, call % 2 == 1);
        block.push_exit(1020 + 100 * call + call % 3);
    }
    block.push_state(40_000, ThreadState::Blocked);
    block
}

fn check(directory: &FilePath) -> Trace {
    let mut trace = Trace::open(directory).unwrap();
    assert_eq!(trace.profile(), &profile());
    assert_eq!(trace.blocks().collect::<Vec<_>>(), [block()]);
    let mut at = |start_ns| {
        let query = Query { start_ns, column_ns: 1, columns: 1, threads: vec![(THREAD, 2)] };
        let lane = trace.timeline(&query).lanes.remove(0);
        (lane.states[0], lane.depths.concat())
    };
    let call = |region, start_ns, end_ns| Cell::Call { region, span: Span { start_ns, end_ns } };
    let main = call(MAIN, 50, 59_000);
    assert_eq!(at(1210), (Some(ThreadState::Running), vec![main, call(STEP, 1200, 1222)]));
    assert_eq!(at(50_000), (Some(ThreadState::Blocked), vec![main]));
    assert_eq!(trace.damage(), []);
    trace
}

#[test]
fn it_opens_with_every_figure() {
    assert!(check(&fixture()).is_complete());
}

#[test]
fn its_segment_alone_has_the_same_figures() {
    let (directory, name) = (tempfile::tempdir().unwrap(), "00000007-000000.detail");
    fs::copy(fixture().join(name), directory.path().join(name)).unwrap();
    assert!(!check(directory.path()).is_closed());
}

#[test]
#[ignore = "made the fixture, and refuses to write over it"]
fn write_the_fixture() {
    create_directory(&fixture()).unwrap();
    let mut store = Store::new(Some(&fixture()), HOST, None).unwrap();
    store.add_block(block());
    store.add_summary(&profile());
    store.finish();
    assert_eq!(store.take_failure(), None);
}
