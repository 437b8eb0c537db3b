//! The sheets of threads, processes and ranks.

use std::collections::BTreeMap;

use anyhow::ensure;
use vtop_shared::ids::ImageKey;
use vtop_shared::profile::{Overview, Profile, Scope, Thread, ThreadTimes};

use super::sheet::Value::{Count, Id, Share, Text, Time};
use super::sheet::{Field, Sheet, field};

pub fn sheet(profile: &Profile) -> Sheet {
    Sheet::new(&Thread::default(), profile.threads.values().filter(|it| !it.is_stream()), thread)
}

fn thread(thread: &Thread) -> Vec<Field> {
    let id = |id: u32| (thread.folded == 0).then_some(Id(id.into()));
    let mut fields = vec![
        field("name", "THREAD", Text(thread_name(thread))),
        field("pid", "PID", id(thread.pid)),
        field("tid", "TID", id(thread.tid)),
    ];
    fields.extend(activity(&thread.times, thread.calls()));
    fields
}

pub fn thread_name(thread: &Thread) -> String {
    match thread.folded {
        0 => thread.name.clone(),
        folded => format!("{folded} {}", thread.name),
    }
}

/// In one pass over the threads, since a run may have thousands of processes.
fn sums_by_process(profile: &Profile) -> BTreeMap<ImageKey, Overview> {
    let mut sums = BTreeMap::<ImageKey, Overview>::new();
    for (key, thread) in profile.host_threads_in(Scope::All) {
        let sum = sums.entry(key.image).or_default();
        sum.calls = sum.calls.saturating_add(thread.calls());
        sum.threads = sum.threads.saturating_add(thread.folded.max(1));
        sum.times.add(&thread.times);
    }
    sums
}

pub fn processes(profile: &Profile) -> Sheet {
    Sheet::new(Default::default(), sums_by_process(profile), |(image, sum)| {
        process(profile, image, sum)
    })
}

pub fn ranks(profile: &Profile) -> anyhow::Result<Sheet> {
    let sums = sums_by_process(profile).into_iter();
    let mut sums: Vec<_> = sums.filter(|&(image, _)| profile.rank_of(image).is_some()).collect();
    ensure!(!sums.is_empty(), "no process of this run called MPI_Init: use --by process");
    sums.sort_by_key(|&(image, _)| profile.order_of(image));
    Ok(Sheet::new(Default::default(), sums, |(image, sum)| {
        let mut fields = process(profile, image, sum);
        fields.insert(1, field("rank", "RANK", profile.rank_of(image).map(|it| Id(it.into()))));
        fields
    }))
}

fn process(profile: &Profile, image: ImageKey, sum: Overview) -> Vec<Field> {
    let mut fields = vec![
        field("name", "COMMAND", Text(process_name(profile, image))),
        field("pid", "PID", profile.pid_of(image).map(|pid| Id(pid.into()))),
        field("threads", "THREADS", Count(sum.threads)),
    ];
    fields.extend(activity(&sum.times, sum.calls));
    fields
}

pub fn process_name(profile: &Profile, image: ImageKey) -> String {
    profile.processes.get(&image).map_or("ended processes".into(), |it| it.command.join(" "))
}

fn activity(times: &ThreadTimes, calls: u64) -> [Field; 5] {
    [
        field("busy_ns", "BUSY", Time(times.busy_ns)),
        field("runnable_ns", "RUNNABLE", Time(times.runnable_ns)),
        field("idle_ns", "IDLE", Time(times.idle_ns)),
        field("idle_rate", "IDLE%", times.idle_rate().map(Share)),
        field("calls", "CALLS", Count(calls)),
    ]
}
