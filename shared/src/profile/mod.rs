//! The profile of a stretch of time.
//!
//! One type serves as the aggregator's periodic summary, the stored record, the live update and the
//! sum of any of those, because [`Profile::merge`] is associative. A definition (a region, a path, a
//! process) comes with the first summary that uses it, and again whenever it changes. Every time is
//! in nanoseconds since the start of the run.

mod callers;
mod communicators;
mod counters;
mod durations;
pub mod gpu;
mod hosts;
mod loops;
mod ranks;
mod rows;
mod run;
mod schedule;
mod source;
mod stats;
mod traffic;
mod tree;
pub mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

pub use self::communicators::{Communicator, CommunicatorId};
pub use self::counters::{
    Count, Counter, CounterId, Counters, Counts, Level, Ratio, ThreadCounters,
};
pub use self::durations::{Durations, SIGNIFICANT_DIGITS};
pub use self::hosts::Host;
pub use self::loops::{LOOP_GROUP, LoopRow, Loops};
pub use self::ranks::{Imbalance, Load, Rank, Team};
pub use self::rows::{Overview, Row, Scope};
pub use self::run::{Ending, Notice, Process, Run, TimeBasis, Timing};
pub use self::schedule::{Schedule, WaitReason, Waits};
pub use self::source::Source;
pub use self::stats::{CallerStats, LastSeen, PathStats, RegionStats, Thread, ThreadTimes};
pub use self::traffic::{MAX_RANKS, Matrix, Traffic, Volume, size_range};
pub use self::tree::{Node, Tree};
use crate::ids::{HostId, ImageKey, PathId, RegionId, ThreadKey};

/// Stands for a definition that a damaged trace lacks.
pub const NAME_LOST: &str = "(name lost)";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Span {
    pub fn duration_ns(self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub name: String,
    /// The file name of its executable or library.
    pub module: String,
    pub group: String,
    /// Its address in the module's file.
    pub offset: u64,
    /// False for a region that is seen only by sampling: it has no call count.
    pub counted: bool,
    /// Where it is defined. A region is defined once more when that has been looked up.
    pub source: Option<Source>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Path {
    pub parent: PathId,
    pub region: RegionId,
}

/// An executable or library that a process loaded.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    pub build_id: Vec<u8>,
    pub functions: u32,
    /// How many of them are counted.
    pub patched: u32,
    /// No symbol table was found, so only exported functions have names.
    pub stripped: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub span: Span,
    /// The parts of `span` in which tracing was off, in order.
    pub pauses: Vec<Span>,
    /// Events and samples that were dropped. Call counts do not depend on them.
    pub lost_events: u64,
    /// The latest state of the run, if it changed.
    pub run: Option<Run>,
    pub notices: BTreeSet<Notice>,
    pub modules: BTreeSet<Module>,
    pub regions: FxHashMap<RegionId, Region>,
    pub paths: FxHashMap<PathId, Path>,
    pub processes: BTreeMap<ImageKey, Process>,
    pub threads: BTreeMap<ThreadKey, Thread>,
    pub counters: Counters,
    pub gpus: gpu::Gpus,
    pub hosts: BTreeMap<HostId, Host>,
    pub communicators: BTreeMap<CommunicatorId, Communicator>,
}

impl Profile {
    /// Adds a profile of a later stretch, or of another host.
    pub fn merge(&mut self, later: &Self) {
        if self.span == Span::default() {
            self.span = later.span;
        } else if later.span != Span::default() {
            self.span.start_ns = self.span.start_ns.min(later.span.start_ns);
            self.span.end_ns = self.span.end_ns.max(later.span.end_ns);
        }
        for &pause in &later.pauses {
            match self.pauses.last_mut() {
                Some(last) if last.end_ns == pause.start_ns => last.end_ns = pause.end_ns,
                _ => self.pauses.push(pause),
            }
        }
        self.lost_events = self.lost_events.saturating_add(later.lost_events);
        if later.run.is_some() {
            self.run.clone_from(&later.run);
        }
        self.notices.extend(later.notices.iter().cloned());
        self.modules.extend(later.modules.iter().cloned());
        self.regions.extend(later.regions.iter().map(|(&id, region)| (id, region.clone())));
        self.paths.extend(&later.paths);
        self.processes.extend(later.processes.iter().map(|(&key, image)| (key, image.clone())));
        self.counters.merge(&later.counters);
        self.gpus.merge(&later.gpus);
        self.hosts.extend(later.hosts.iter().map(|(&id, host)| (id, host.clone())));
        self.communicators.extend(later.communicators.iter().map(|(&id, it)| (id, it.clone())));
        for (&key, thread) in &later.threads {
            self.threads.entry(key).or_default().merge(thread);
        }
    }

    /// The same as `merge`, but what is new moves here without a copy.
    pub fn absorb(&mut self, mut later: Self) {
        if self.regions.is_empty() && self.paths.is_empty() {
            (self.regions, self.paths) = (take(&mut later.regions), take(&mut later.paths));
        }
        self.regions.extend(take(&mut later.regions));
        for (key, thread) in take(&mut later.threads) {
            self.threads.entry(key).and_modify(|known| known.merge(&thread)).or_insert(thread);
        }
        self.merge(&later);
    }

    /// Forgets every figure and every thread that has ended. Definitions stay.
    pub fn reset(&mut self) {
        self.span.start_ns = self.span.end_ns;
        self.pauses.clear();
        self.lost_events = 0;
        self.counters.levels.clear();
        self.gpus.reset();
        self.threads.retain(|_, thread| thread.ended_ns.is_none());
        self.threads.values_mut().for_each(Thread::reset);
    }

    /// Sums up all but the last `keep` threads that ended, and forgets their processes, so that a
    /// profile of endless short threads stays the same size.
    pub fn fold_ended(&mut self, keep: usize) {
        let mut ended: Vec<_> = (self.threads.iter())
            .filter(|(key, _)| !key.is_folded())
            .filter_map(|(&key, thread)| Some((thread.ended_ns?, key)))
            .collect();
        if ended.len() <= keep {
            return;
        }
        ended.sort_unstable();
        for (_, key) in &ended[..ended.len() - keep] {
            if let Some(thread) = self.threads.remove(key) {
                let sum = ThreadKey {
                    serial: if thread.serves_mpi { 2 } else { thread.is_stream().into() },
                    ..ThreadKey::folded(key.image.host)
                };
                self.threads.entry(sum).or_default().fold(&thread);
            }
        }
        let in_use: FxHashSet<_> = self.threads.keys().map(|key| key.image).collect();
        self.processes.retain(|key, image| {
            in_use.contains(key) || image.ending.is_none_or(|ending| !ending.closed_its_trace())
        });
    }

    /// False if a process ended without closing its trace, or a node is lost.
    pub fn is_complete(&self) -> bool {
        self.processes.values().filter_map(|image| image.ending).all(Ending::closed_its_trace)
            && self.lost_nodes().is_empty()
    }

    /// The wall time for which tracing was on.
    pub fn traced_ns(&self) -> u64 {
        let pauses = self.pauses.iter().map(|pause| pause.duration_ns());
        pauses.fold(self.span.duration_ns(), u64::saturating_sub)
    }

    pub fn pid_of(&self, image: ImageKey) -> Option<u32> {
        Some(self.processes.get(&image)?.pid)
    }

    pub fn region_name(&self, id: RegionId) -> &str {
        self.regions.get(&id).map_or(NAME_LOST, |region| &region.name)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::arbitrary::{profile, seeded};

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn absorbing_is_merging(first in profile(), later in profile()) {
            // A profile that is made up may hold zeros that merging leaves out.
            let [first, later] = [first, later].map(|made_up| {
                let mut sound = Profile::default();
                sound.merge(&made_up);
                sound
            });
            for start in [Profile::default(), first] {
                let (mut merged, mut absorbed) = (start.clone(), start);
                merged.merge(&later);
                absorbed.absorb(later.clone());
                prop_assert_eq!(merged, absorbed);
            }
        }
    }
}
