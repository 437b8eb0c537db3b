//! A stored trace of format 2, which adds points, ranks and communicators to format 1.
//!
//! It was made with `cargo test -p vtop-shared --test format_2 -- --ignored`, and is never made again.

use std::path::{Path, PathBuf};

use vtop_shared::events::{Event, EventBlock};
use vtop_shared::ids::{HostId, ImageKey, RegionId, ThreadKey};
use vtop_shared::points::{Access, Collective, Message, Operation, Point, Transfer};
use vtop_shared::profile::{Communicator, CommunicatorId, CounterId, Process, Profile, Span};
use vtop_shared::timeline::{Mark, Query};
use vtop_shared::trace::{Store, Trace, create_directory};

const THREAD: ThreadKey = ThreadKey { image: ImageKey { host: HostId(7), serial: 2 }, serial: 3 };
const ROW: CommunicatorId = CommunicatorId(0x1122_3344_5566_7788);
const CALL: RegionId = RegionId(9);

fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-2")
}

fn profile() -> Profile {
    Profile {
        span: Span { start_ns: 0, end_ns: 200 },
        processes: [(THREAD.image, Process { rank: Some(5), ..Process::default() })].into(),
        communicators: [(ROW, Communicator { name: "row".into(), ranks: vec![6, 5] })].into(),
        ..Profile::default()
    }
}

fn points() -> [Point; 8] {
    let message = Message { peer: 6, communicator: ROW, tag: 11, bytes: 12, sequence: 13 };
    [
        Point::FlowEnd(21),
        Point::Sent(message),
        Point::Received(Message { sequence: 14, ..message }),
        Point::Marker { text: "µ step".into(), value: Some(1.5) },
        Point::Collective(Collective {
            operation: Operation::ReduceScatterBlock,
            communicator: ROW,
            root: Some(6),
            sent_bytes: 31,
            received_bytes: 32,
            sequence: 33,
        }),
        Point::Transfer(Transfer { access: Access::Get, target: 6, communicator: ROW, bytes: 41 }),
        Point::Sample { counter: CounterId(51), value: -2.25 },
        Point::FlowStart(22),
    ]
}

/// One call, with a point every 10 ns from its start to its end.
fn block() -> EventBlock {
    let mut block = EventBlock { thread: THREAD, regions: vec![CALL], ..EventBlock::default() };
    block.push_enter(100, 0, false);
    for (point, number) in points().into_iter().zip(10..) {
        block.push_point(10 * number, point);
    }
    block.push_exit(170);
    block
}

#[test]
fn it_opens_with_every_point_in_its_place() {
    let mut trace = Trace::open(&fixture()).unwrap();
    assert_eq!(trace.profile(), &profile());
    let blocks: Vec<_> = trace.blocks().collect();
    assert_eq!(blocks, [block()]);
    let events: Vec<_> = blocks[0].events().collect();
    assert_eq!(events[8..], [(170, Event::Point), (170, Event::Exit)]);
    assert_eq!(blocks[0].points().collect::<Vec<_>>(), points().map(Some));
    assert!(trace.is_complete());
}

#[test]
fn a_column_shows_its_most_telling_point() {
    let query = Query { start_ns: 110, column_ns: 30, columns: 2, threads: vec![(THREAD, 0)] };
    let lane = Trace::open(&fixture()).unwrap().timeline(&query).lanes.remove(0);
    let mark = |column, at_ns, at: usize| Mark {
        column,
        at_ns,
        point: points()[at].clone(),
        call: Some((CALL, 100)),
        others: 2,
    };
    assert_eq!(lane.marks, [mark(0, 130, 3), mark(1, 140, 4)]);
}

#[test]
#[ignore = "made the fixture, and refuses to write over it"]
fn write_the_fixture() {
    create_directory(&fixture()).unwrap();
    let mut store = Store::new(Some(&fixture()), THREAD.image.host, None).unwrap();
    store.add_block(block());
    store.add_summary(&profile());
    store.finish();
    assert_eq!(store.take_failure(), None);
}
