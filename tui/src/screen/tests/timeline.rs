//! The timeline of a scripted MPI job, and the range that it marks for all views.

use vtop_shared::events::{EventBlock, ThreadState};
use vtop_shared::ids::{HostId, ImageKey, ThreadKey};
use vtop_shared::points::{Collective, Message, Operation, Point};
use vtop_shared::profile::{Communicator, CommunicatorId, Process, Thread, WaitReason};
use vtop_shared::trace::{Store, create_directory};

use super::*;
use crate::screen::digest::Digest;
use crate::screen::theme::Theme;

const WORLD: CommunicatorId = CommunicatorId(1);
const NAMES: [&str; 5] = ["step", "sweep", "MPI_Allreduce", "MPI_Send", "MPI_Recv"];

/// The higher rank is the first to appear.
fn thread(rank: u32, serial: u32) -> ThreadKey {
    ThreadKey { image: ImageKey { host: HostId(0), serial: 2 - rank }, serial }
}

/// In each half second, rank 1 sweeps for longer, so that rank 0 waits for it. Then it sends.
fn steps(rank: u32) -> EventBlock {
    let (thread, regions) = (thread(rank, 0), NAMES.map(id).into());
    let mut block = EventBlock { thread, regions, ..EventBlock::default() };
    for sequence in 0..2 {
        let at = |ms| (500 * sequence + ms) * MS;
        let (operation, arrival) = (Operation::Allreduce, at(150 + 200 * u64::from(rank)));
        let (communicator, root, sent_bytes, received_bytes) = (WORLD, None, 8, 8);
        let sum =
            Collective { operation, communicator, root, sent_bytes, received_bytes, sequence };
        let message = Message { peer: 1 - rank, communicator, tag: 7, bytes: 4096, sequence };
        block.push_enter(at(0), 0, false);
        block.push_point(at(0), Point::Marker { text: "計算\x1b".into(), value: Some(2.5) });
        block.push_enter(at(0), 1, false);
        block.push_exit(arrival);
        block.push_enter(arrival, 2, false);
        block.push_state(arrival, ThreadState::Blocked);
        block.push_point(at(359), Point::Collective(sum));
        block.push_state(at(359), ThreadState::Running);
        block.push_exit(at(359));
        block.push_enter(at(400), 4 - rank, false);
        match rank {
            0 => block.push_point(at(459), Point::Received(message)),
            _ => block.push_point(at(400), Point::Sent(message)),
        }
        block.push_exit(at(459));
        block.push_exit(at(500));
    }
    block
}

fn job(theme: Theme, width: u16, height: u16, helpers: u32) -> Screen {
    let mut screen = Screen::empty(Role::Replay, theme, width, height);
    let mut profile = Profile { processes: [].into(), threads: [].into(), ..second(1) };
    let run = profile.run.as_mut().unwrap();
    (run.finished, run.ending) = (true, Some(Ending::Exited(0)));
    profile.communicators.insert(WORLD, Communicator { name: "world".into(), ranks: vec![0, 1] });
    screen.store = Store::new(None, HostId(0), None).unwrap();
    for rank in 0..2 {
        let process = Process { pid: 50 + rank, rank: Some(rank), ..Process::default() };
        profile.processes.insert(thread(rank, 0).image, process);
        for serial in 0..=helpers {
            let name = if serial == 0 { "solver" } else { "progress" }.into();
            let mut own = Thread { tid: 50 + rank + 10 * serial, name, ..Thread::default() };
            own.schedule.add_wait(Some(id("MPI_Allreduce")), WaitReason::Poll, MS);
            profile.threads.insert(thread(rank, serial), own);
            let mut idle = EventBlock { thread: thread(rank, serial), ..EventBlock::default() };
            idle.push_state(0, ThreadState::Blocked);
            screen.store.add_block(if serial == 0 { steps(rank) } else { idle });
        }
        NAMES.iter().for_each(|name| add(&mut profile, thread(rank, 0), &[name], 2, 0));
    }
    screen.store.add_summary(&profile);
    screen.update(Update::Replace(profile));
    screen
}

#[test]
fn a_job_at_three_sizes() {
    let usual = tour(job(MONOCHROME_ASCII, 80, 24, 1), &["3jjNN"]);
    let small = tour(job(MONOCHROME_ASCII, 60, 16, 4), &["3", "\r"]);
    let large = tour(job(RICH, 200, 60, 0), &["3jjjNNh"]);
    insta::assert_snapshot!([usual, small, large].join("\n\n\n"));
}

#[test]
fn a_point_says_what_it_is_and_where_its_other_end_is() {
    let mut screen = job(RICH, 120, 30, 0);
    screen.press("3jN").line("4.00KiB from rank 1, tag 7, on world, sent 59.0ms before");
    screen.press("N").line("allreduce of 8B, last to arrive: rank 1, at 0.850s");
    screen.press("N").line(r"0.500s  計算\x1b = 2.5");
    screen.press("p").line("rank 0");
    screen.press("j\r").line("rank 0, 1.");
    assert!(
        screen.press("n").line("allreduce of").ends_with("8B, on world"),
        "rank 1 is not in view"
    );
}

#[test]
fn a_search_makes_n_go_from_call_to_call() {
    let mut screen = job(RICH, 120, 30, 0);
    screen.press("3/sweep\rN").line("sweep  starts 0.500s  lasts 150ms");
    screen.press("N").line("sweep  starts 0.000s");
    screen.press("n").line("sweep  starts 0.500s");
}

#[test]
fn a_marked_range_holds_for_every_view_until_it_is_cleared() {
    let (mut screen, directory) =
        (Screen::empty(Role::Launched, RICH, 80, 24), tempfile::tempdir().unwrap());
    create_directory(directory.path()).unwrap();
    let mut store = Store::new(Some(directory.path()), HostId(0), None).unwrap();
    screen.digest = Digest::new(Some(directory.path().into()));
    for number in 1..=10 {
        store.add_summary(&second(number));
        screen.update(Update::Merge(second(number)));
    }
    screen.press("3H]HH[1").line("all threads, 6.00s to 9.00s");
    screen.update(Update::Merge(second(11)));
    assert!(screen.line("stencil_sweep   ").contains(" 1,200 "));
    screen.line("RANGE");
    assert!(screen.press("w").line("stencil_sweep   ").contains(" 4,400 "));
}

#[test]
fn a_range_needs_a_trace() {
    let mut screen = usual();
    screen.press("3H[").line("A range needs the trace");
    screen.press("1").line("whole run");
}
