//! A scripted MPI job with every kind of point, whose every figure is known.
//!
//! Ranks 0 and 2 run on two hosts under the same pid, and rank 1 is not traced. The communicator
//! `back` has the ranks in reverse.

use serde_json::{Value, json};
use vtop_shared::events::EventBlock;
use vtop_shared::ids::{HostId, ImageKey, PathId, RegionId, ThreadKey};
use vtop_shared::points::{Access, Collective, Message, Operation, Point, Transfer};
use vtop_shared::profile::{
    Communicator, CommunicatorId, Count, Counter, CounterId, Path, PathStats, Process, Profile,
    Region, RegionStats, Source, Span, Thread,
};
use vtop_shared::trace::{Store, create_directory};

use super::*;

const BACK: CommunicatorId = CommunicatorId(7);
/// Enough for several chunks of OTF2.
const MESSAGES: u64 = 8000;
const END_NS: u64 = 1_000_000;
const NAMES: [&str; 3] = ["main", "MPI_Sendrecv", "MPI_Bcast"];

fn thread(rank: u32) -> ThreadKey {
    // The higher rank is the first to appear.
    ThreadKey { image: ImageKey { host: HostId(2 - rank), serial: 1 }, serial: 0 }
}

fn block(rank: u32) -> EventBlock {
    let regions = (0..3).map(RegionId).collect();
    let mut block = EventBlock { thread: thread(rank), regions, ..EventBlock::default() };
    let peer = 2 - rank;
    block.push_enter(0, 0, false);
    for sequence in 0..MESSAGES {
        let message = Message { peer, communicator: BACK, tag: 5, bytes: 64, sequence };
        block.push_enter(100 * sequence, 1, false);
        match rank {
            0 => block.push_point(100 * sequence, Point::Sent(message)),
            _ => block.push_point(100 * sequence + 50, Point::Received(message)),
        }
        block.push_exit(100 * sequence + 50);
    }
    block.push_enter(900_000, 2, false);
    block.push_enter(900_100, 0, false);
    block.push_exit(900_200);
    let (operation, sent_bytes) = (Operation::Broadcast, 8 * u64::from(rank));
    let (root, received_bytes) = (Some(2), 16 - sent_bytes);
    let collective =
        Collective { operation, communicator: BACK, root, sent_bytes, received_bytes, sequence: 0 };
    block.push_point(900_500, Point::Collective(collective));
    block.push_exit(900_500);
    let transfer = Transfer { access: Access::Put, target: peer, communicator: BACK, bytes: 24 };
    let stray = Message { communicator: CommunicatorId(8), ..Message::default() };
    let rest = [
        Point::Marker { text: AWKWARD.into(), value: Some(1.5) },
        Point::Sample { counter: CounterId::of("residual"), value: -0.25 },
        Point::Transfer(transfer),
        Point::Transfer(Transfer { access: Access::Accumulate, ..transfer }),
        Point::FlowStart(1),
        Point::FlowEnd(1),
        Point::Sent(stray),
    ];
    for (point, at_ns) in rest.into_iter().zip(950_000..).filter(|_| rank == 0) {
        block.push_point(at_ns, point);
    }
    block.push_exit(END_NS);
    block
}

fn gpu_stream() -> ThreadKey {
    ThreadKey { serial: 1, ..thread(2) }
}

fn kernel() -> EventBlock {
    let mut block =
        EventBlock { thread: gpu_stream(), regions: vec![RegionId(3)], ..EventBlock::default() };
    block.push_enter(10, 0, false);
    block.push_exit(30);
    block
}

/// The first or second half of the run.
fn summary(rank: u32, half: u64) -> Profile {
    let span = Span { start_ns: half * END_NS / 2, end_ns: (half + 1) * END_NS / 2 };
    let mut profile = Profile { span, ..Profile::default() };
    let process =
        Process { pid: 40, command: vec!["app".into()], rank: Some(rank), ..Process::default() };
    profile.processes.insert(thread(rank).image, process);
    profile.communicators.insert(BACK, Communicator { name: "back".into(), ranks: vec![2, 1, 0] });
    let mut own = Thread { pid: 40, tid: 40, name: "app".into(), ..Thread::default() };
    own.times.busy_ns = END_NS / 2;
    for ((name, calls), id) in NAMES.into_iter().zip([half, MESSAGES / 2, half]).zip(0..) {
        let source = (id == 0).then(|| Source { file: "/my src/app.c".into(), line: 12 });
        let group = if id == 0 { "Application" } else { "MPI" }.into();
        let region =
            Region { name: name.into(), group, source, counted: true, ..Region::default() };
        profile.regions.insert(RegionId(id), region);
        let stats = RegionStats { calls, timed_calls: calls, ..RegionStats::default() };
        own.regions.insert(RegionId(id), stats);
    }
    let main = PathId::ROOT.child(RegionId(0));
    profile.paths.insert(main, Path { parent: PathId::ROOT, region: RegionId(0) });
    own.paths.insert(main, PathStats { timed_calls: half, self_ns: 1000, estimated_ns: 0 });
    let faults = profile.counters.define(Counter::sum(Counter::SOFTWARE, "page-faults", ""));
    own.counters.add_total(faults, Count::new(10 + u64::from(rank), false));
    if rank == 0 {
        for (name, unit) in [("rss", Counter::BYTES), ("residual", "")] {
            let level = profile.counters.define(Counter::level("user", name, unit));
            profile.counters.add_reading(level, 3.0 + half as f64);
        }
    }
    profile.threads.insert(thread(rank), own);
    let (name, stream) = ("gpu0 s7".into(), Some(Default::default()));
    let stream = Thread { pid: 40, name, stream, ..Thread::default() };
    profile.threads.extend((rank == 2).then_some((gpu_stream(), stream)));
    profile
}

fn job() -> Recorded {
    let sandbox = Sandbox::new();
    create_directory(&sandbox.path("trace")).unwrap();
    for rank in [0, 2] {
        let host = thread(rank).image.host;
        let mut store = Store::new(Some(&sandbox.path("trace")), host, None).unwrap();
        store.add_block(block(rank));
        if rank == 2 {
            store.add_block(kernel());
        }
        (0..2).for_each(|half| store.add_summary(&summary(rank, half)));
        store.finish();
    }
    Recorded { report: sandbox.report("trace"), sandbox }
}

#[test]
fn otf2_has_ranks_messages_collectives_counters_and_markers() {
    let run = job();
    assert!(run.export("otf2", "").contains("left out 1 MPI event of an unknown communicator"));
    let archive = run.archive();
    assert_eq!(archive.processes[..3], ["rank 0 app 40", "rank 1", "rank 2 app 40"]);
    // Each has its kind, its rank, the communicator, the peer or root in that, and its figures.
    let traffic = json!({
        "MpiSend rank 0 back 0 tag 5": [MESSAGES, 64 * MESSAGES],
        "MpiRecv rank 2 back 2 tag 5": [MESSAGES, 64 * MESSAGES],
        "BCAST rank 0 back 0 from MPI_Bcast sent 0": [1, 16],
        "BCAST rank 2 back 0 from MPI_Bcast sent 16": [1, 0],
        "RmaPut rank 0 back 0": [1, 24],
        "RmaAtomic rank 0 back 0": [1, 24],
    });
    assert_eq!(archive.traffic, traffic);
    assert_eq!(archive.streams, json!({"gpu0 s7": "rank 2 app 40"}));
    let counters = json!({
        "page-faults () of rank 0": [[500_000, 10.0], [END_NS, 20.0]],
        "page-faults () of rank 2": [[500_000, 12.0], [END_NS, 24.0]],
        "residual () of rank 0": [[950_001, -0.25]],
        "rss (bytes) of node": [[500_000, 3.0], [END_NS, 4.0]],
    });
    assert_eq!(archive.counters, counters);
    assert_eq!(archive.kinds["main"], "FUNCTION COMPILER /my src/app.c:12");
    assert_eq!(archive.kinds["MPI_Bcast"], "COLL_ONE2ALL MPI :0");
    let markers = run.sandbox.command(&["otf2-marker", "out/traces.otf2"]).succeed();
    let marker =
        format!("Time: 950000, Duration 0, Scope: LOCATION:0, Text: \"{AWKWARD_SHOWN} = 1.5\"");
    assert!(markers.contains(&marker), "{markers}");
}

#[test]
fn perfetto_has_flows_counters_and_markers() {
    let run = job();
    run.export("perfetto", "");
    let [stream, flows, counters, marker, root, line] = run.query([
        "select json_array(t.name, p.name, dur) from slice join process_track t on track_id = t.id \
            join process p using (upid) where slice.name = '(name lost)'",
        "select json_group_array(json_array(a, b, c, d, e, f)) from (select o.name a, op.name b, i.name c, \
            ip.name d, i.ts - o.ts e, count(*) f from flow \
            join slice o on o.id = slice_out join thread_track ot on o.track_id = ot.id \
            join thread oh on oh.utid = ot.utid join process op on op.upid = oh.upid \
            join slice i on i.id = slice_in join thread_track it on i.track_id = it.id \
            join thread ih on ih.utid = it.utid join process ip on ip.upid = ih.upid group by 1, 2, 3, 4, 5)",
        "select json_group_array(json_array(name, ts, value)) from (select name, ts, value \
            from counter join counter_track on track_id = counter_track.id order by 1, 3)",
        "select json_array(name, ts, extract_arg(arg_set_id, 'debug.value')) from slice where category = 'marker'",
        "select json_group_array(extract_arg(arg_set_id, 'debug.root')) from slice where name = 'broadcast'",
        "select extract_arg(arg_set_id, 'debug.line') from slice where extract_arg(arg_set_id, 'debug.region') = 'main'",
    ]);
    let (first, last) = ("rank 0 app", "rank 2 app");
    assert_eq!(stream, json!(["gpu0 s7", last, 20]));
    assert_eq!(
        flows,
        json!([
            ["launch", first, "start", first, 1, 1],
            ["send", first, "receive", last, 50, MESSAGES]
        ])
    );
    let (half, faults) = (END_NS / 2, "page-faults");
    assert_eq!(
        counters,
        json!([
            [faults, half, 10.0],
            [faults, half, 12.0],
            [faults, END_NS, 20.0],
            [faults, END_NS, 24.0],
            ["residual", 950_001, -0.25],
            ["rss", half, 3.0],
            ["rss", END_NS, 4.0]
        ])
    );
    assert_eq!(
        [marker, root, line],
        [json!([AWKWARD_SHOWN, 950_000, 1.5]), json!([2, 2]), json!(12)]
    );
}

#[test]
fn a_time_range_keeps_the_points_within_it() {
    let run = job();
    run.export("perfetto", "--from 1000ns --to 1999ns");
    let [flows, first] = run.query([
        "select count(*) from flow",
        "select json_array(min(ts), extract_arg(arg_set_id, 'debug.to')) from slice where name = 'send'",
    ]);
    assert_eq!((flows, first), (json!(10), json!([1000, 2])));
}

#[test]
fn tau_has_a_node_for_each_rank_with_its_user_events() {
    let run = job();
    run.export("tau", "");
    let paths: Value = run.read_with_python("read_tau.py", "out");
    let main = paths.as_array().unwrap().iter().find(|it| it["path"][1] == "main").unwrap();
    assert_eq!(main["ranks"], json!([0, 2]));
    let (first, last) = (run.text("out/profile.0.0.0"), run.text("out/profile.2.0.0"));
    assert!(first.contains("0 aggregates\n3 userevents\n"), "{first}");
    assert!(first.contains("\n\"rss (bytes)\" 2 4 3 3.5 25\n"), "{first}");
    assert!(last.ends_with("mean sumsqr\n\"page-faults\" 1 24 24 24 576\n"), "{last}");
}

#[test]
fn a_report_by_rank_is_in_order_of_rank() {
    let run = job();
    let csv = run.sandbox.vtop(&["report", "trace", "--by", "rank", "--format", "csv"]).succeed();
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let rows: Vec<std::collections::HashMap<String, String>> =
        reader.deserialize().flatten().collect();
    let figures: Vec<_> = rows.iter().map(|row| [&*row["rank"], &row["calls"]]).collect();
    assert_eq!(figures, [["0", "8002"], ["2", "8002"]]);
}
