//! Scripted threads, and what they must come to.

mod calls;
mod constructs;
mod estimates;
mod limits;
mod named;
mod properties;
mod stacks;
mod time;

use std::collections::BTreeMap;

use super::*;
use crate::events::Event;
use crate::ids::{HostId, PathId, RegionId};
use crate::profile::{Region, RegionStats};

/// A region is a letter: `x` and `y` are only sampled, `r` and `s` belong to a runtime, and the
/// others are counted. Of those, `n` belongs to a runtime too.
fn region(catalog: &mut Catalog, name: char) -> RegionIndex {
    let region = Region { name: name.into(), counted: !"xyrs".contains(name), ..Region::default() };
    match name {
        'A'..='Z' => catalog.named_region(id(name), || region),
        _ => catalog.region(id(name), || (region, "nrs".contains(name))),
    }
}

fn id(name: char) -> RegionId {
    RegionId(name.into())
}

/// `"ab"` is a call from `a` to `b`, and `"b"` one from an unknown place.
fn call(catalog: &mut Catalog, names: &str) -> Call {
    let site = names.bytes().fold(0, |site, name| site << 8 | u32::from(name));
    let mut regions = names.chars().rev().map(|name| region(catalog, name));
    Call { site, region: regions.next().unwrap(), caller: regions.next() }
}

fn new_thread(image: u32, serial: u32, started_ns: u64) -> ThreadAggregator {
    let key = ThreadKey { image: ImageKey { host: HostId(0), serial: image }, serial };
    ThreadAggregator::new(key, image, serial, started_ns, false)
}

/// A thread that starts at time 0, and the sum of its summaries.
struct Script {
    shared: Aggregator,
    thread: ThreadAggregator,
    profile: Profile,
}

impl Script {
    fn new() -> Self {
        let (shared, profile) = Default::default();
        Self { shared, thread: new_thread(1, 0, 0), profile }
    }

    fn enter(&mut self, at_ns: u64, position: Position, names: &str) -> &mut Self {
        self.enter_thinned(at_ns, position, names, 0)
    }

    fn enter_thinned(&mut self, at_ns: u64, at: Position, names: &str, level: u8) -> &mut Self {
        let call = call(&mut self.shared.catalog, names);
        self.thread.enter(&mut self.shared, at_ns, at, (call.site, level), |_| Some(call));
        self
    }

    fn exit(&mut self, at_ns: u64, position: Position) -> &mut Self {
        self.thread.exit(&mut self.shared, at_ns, position);
        self
    }

    fn tail_call(&mut self, at_ns: u64, position: Position, names: &str) -> &mut Self {
        self.thread.end_call(&mut self.shared, at_ns, position);
        self.enter(at_ns, position, names)
    }

    fn unwind(&mut self, at_ns: u64) -> &mut Self {
        self.thread.unwind(&mut self.shared, at_ns);
        self
    }

    fn jump(&mut self, at_ns: u64, position: Position) -> &mut Self {
        self.thread.jump(&mut self.shared, at_ns, position);
        self
    }

    fn pause(&mut self, at_ns: u64, paused: bool) -> &mut Self {
        self.thread.set_paused(at_ns, paused);
        self
    }

    fn stall(&mut self, at_ns: u64, stalled: bool) -> &mut Self {
        self.thread.set_stalled(at_ns, stalled);
        self
    }

    fn activity(&mut self, at_ns: u64, activity: Activity) -> &mut Self {
        self.thread.set_activity(at_ns, activity);
        self
    }

    /// Returns the thread's figures since the summary before.
    fn summarize(&mut self, at_ns: u64) -> Thread {
        let mut summary = Profile::default();
        self.thread.summarize(&mut self.shared, at_ns, &mut summary);
        self.shared.catalog.move_new_definitions(&mut summary);
        self.profile.merge(&summary);
        summary.threads.remove(&self.thread.key()).unwrap()
    }

    /// Ends the thread, and checks that the call tree accounts for all its time.
    fn end(&mut self, at_ns: u64) {
        self.thread.end(&mut self.shared, at_ns);
        self.summarize(at_ns);
        let tree_ns: i64 = self.sum().paths.values().map(|path| path.self_ns).sum();
        assert_eq!(tree_ns, self.sum().times.thread_time_ns() as i64);
    }

    fn sum(&self) -> &Thread {
        &self.profile.threads[&self.thread.key()]
    }

    fn stats(&self, name: char) -> &RegionStats {
        &self.sum().regions[&id(name)]
    }

    /// Each region's timed calls, self time and total time.
    fn regions(&self) -> Vec<(char, u64, i64, i64)> {
        regions_of(self.sum())
    }

    /// Each path's self time. The root is `-`.
    fn tree(&self) -> String {
        let paths = self.sum().paths.iter().map(|(&path, it)| (self.path_name(path), it.self_ns));
        let paths: BTreeMap<_, _> = paths.collect();
        let paths = paths.iter().filter(|(_, self_ns)| **self_ns != 0);
        paths.map(|(path, self_ns)| format!("{path}:{self_ns}")).collect::<Vec<_>>().join(" ")
    }

    fn path_name(&self, id: PathId) -> String {
        let Some(path) = self.profile.paths.get(&id) else { return "-".into() };
        self.path_name(path.parent).replace('-', "") + self.profile.region_name(path.region)
    }

    /// The calls from `caller` to `callee`, and their time.
    fn calls_between(&self, caller: char, callee: char) -> (u64, u64) {
        let stats = self.sum().callers[&(id(caller), id(callee))];
        (stats.calls, stats.total_ns)
    }

    fn durations(&self, name: char) -> &[(u64, u64)] {
        self.stats(name).durations.buckets()
    }

    /// All blocks, as `time:event`. A `~` marks a thinned call, and a `.` is an exit.
    fn timeline(&self) -> String {
        let events = self.shared.blocks.iter().flat_map(EventBlock::events);
        let words = events.map(|(at_ns, event)| match event {
            Event::Enter { region, thinned } => {
                let mark = if thinned { "~" } else { "" };
                format!("{at_ns}:{}{mark}", self.profile.region_name(region))
            }
            Event::Point => format!("{at_ns}:*"),
            Event::Exit => format!("{at_ns}:."),
            Event::State(state) => format!("{at_ns}:{state:?}"),
        });
        words.collect::<Vec<_>>().join(" ")
    }
}

fn regions_of(thread: &Thread) -> Vec<(char, u64, i64, i64)> {
    let mut regions: Vec<_> = (thread.regions.iter())
        .map(|(id, it)| (char::from(id.0 as u8), it.timed_calls, it.self_ns, it.total_ns))
        .collect();
    regions.sort_unstable();
    regions
}
