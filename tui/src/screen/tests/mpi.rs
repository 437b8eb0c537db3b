//! The MPI view and its findings, on scripted jobs.

use vtop_shared::ids::{HostId, ImageKey, ThreadKey};
use vtop_shared::profile::{Process, Profile, Scope, Thread, ThreadTimes, Volume, WaitReason};
use vtop_shared::protocol::Update;

use super::script::*;
use super::{tour, usual};
use crate::findings::findings;
use crate::screen::app::Role;

/// A second of a ring, in which rank 1 works longer than the others, who wait for it.
fn job(ranks: u32) -> Profile {
    let mut profile = second(1);
    profile.threads.clear();
    for rank in 0..ranks {
        let image = ImageKey { host: HostId(0), serial: 2 + rank };
        let (key, waiting_ms) = (ThreadKey { image, serial: 0 }, if rank == 1 { 50 } else { 400 });
        let (busy_ns, idle_ns) = ((1000 - waiting_ms) * MS, waiting_ms * MS);
        let times = ThreadTimes { busy_ns, idle_ns, ..ThreadTimes::default() };
        let mut thread =
            Thread { pid: 100 + rank, name: "solver".into(), times, ..Thread::default() };
        thread.schedule.add_wait(Some(id("MPI_Allreduce")), WaitReason::Mpi, idle_ns);
        let volume = |count, each| Volume { count, sent_bytes: count * each, received_bytes: 0 };
        let traffic = &mut thread.usage.traffic;
        traffic.messages.add_between(rank, (rank + 1) % ranks, volume(100, 4096));
        traffic.messages.add_between(rank, 0, volume(300, 8));
        traffic.transfers.add_between(rank, 1, volume(2, 64));
        traffic.sizes = [(4, volume(300, 8)), (13, volume(100, 4096))].into();
        traffic.collectives.insert("MPI_Allreduce".into(), volume(100, 8));
        profile.threads.insert(key, thread);
        profile
            .processes
            .insert(image, Process { pid: 100 + rank, rank: Some(rank), ..Process::default() });
        add(&mut profile, key, &["main", "sweep"], 100, 1000 - waiting_ms);
        add(&mut profile, key, &["main", "MPI_Allreduce"], 100, waiting_ms);
    }
    profile.regions.get_mut(&id("MPI_Allreduce")).unwrap().group = "MPI".into();
    profile
}

fn screen(ranks: u32, width: u16, height: u16) -> Screen {
    let mut screen = Screen::empty(Role::Launched, MONOCHROME_ASCII, width, height);
    screen.update(Update::Replace(job(ranks)));
    screen
}

#[test]
fn few_ranks_have_figures_and_many_share_shaded_cells() {
    let few = tour(screen(4, 80, 24), &["7l", "v\t"]);
    let many = tour(screen(4096, 80, 24), &["7jl"]);
    insta::assert_snapshot!([few, many, tour(screen(9, 60, 16), &["7"])].join("\n\n\n"));
}

#[test]
fn keys_reach_a_pair_a_rank_and_a_region() {
    let mut screen = screen(4, 80, 24);
    screen.press("7jjjjjj").line("rank 3 to rank 0: 400 messages, 412,000 bytes");
    screen.press("vvl").line("rank 3 to rank 1: 2 transfers, 128B written");
    screen.press("\t\r").line("-- callers");
    screen.press("7\t\r").line("rank 3, whole run");
}

#[test]
fn the_late_rank_and_its_region_come_first() {
    let profile = job(4);
    let found = findings(&profile, &profile.rows(Scope::All));
    assert_eq!(found[0].sentence, "Rank 0 waits in MPI_Allreduce for rank 1, 35% of its time.");
    assert_eq!(found[1].sentence, "sweep is uneven: rank 1 takes 1.38x the mean.");
}

#[test]
fn without_ranks_the_view_says_how_to_get_some() {
    usual().press("7").line("solver has not called MPI_Init.");
}
