//! The ranks of an MPI job side by side: how long each waits, and how unevenly regions fall on them.

mod teams;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

pub use self::teams::Team;
use super::{Profile, Thread, WaitReason};
use crate::ids::{ImageKey, RegionId};

/// Where one run has several jobs, the processes of one number are summed up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rank {
    pub number: u32,
    pub image: ImageKey,
    /// The lifetime of its longest thread.
    pub wall_ns: u64,
    /// The most that one of its threads was idle in MPI.
    pub waiting_ns: u64,
}

/// A rank's figures for one region, or those of a thread in a parallel region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub rank: u32,
    pub self_ns: u64,
    pub calls: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Imbalance {
    pub region: RegionId,
    /// Over all ranks, those without the region too.
    pub mean_ns: u64,
    pub most: Load,
    /// Of the ranks that have the region.
    pub least: Load,
    pub is_estimate: bool,
}

impl Imbalance {
    /// Each load says whether it is an estimate. The mean is over `members`. `None` without a load.
    pub fn of(
        region: RegionId,
        loads: impl IntoIterator<Item = (Load, bool)>,
        members: u64,
    ) -> Option<Self> {
        let alone = |(load, is_estimate): (Load, bool)| Self {
            region,
            mean_ns: load.self_ns,
            most: load,
            least: load,
            is_estimate,
        };
        let sum = loads.into_iter().map(alone).reduce(|sum, it| Self {
            region,
            mean_ns: sum.mean_ns.saturating_add(it.mean_ns),
            most: std::cmp::max_by_key(it.most, sum.most, |load| load.self_ns),
            least: std::cmp::min_by_key(sum.least, it.least, |load| load.self_ns),
            is_estimate: sum.is_estimate || it.is_estimate,
        })?;
        Some(Self { mean_ns: sum.mean_ns / members.max(1), ..sum })
    }

    pub fn blank() -> Self {
        let (most, least) = Default::default();
        Self { region: RegionId(0), mean_ns: 0, most, least, is_estimate: false }
    }

    pub fn ratio(&self) -> f64 {
        self.most.self_ns as f64 / self.mean_ns.max(1) as f64
    }

    /// What the slowest rank would save if the region were spread evenly.
    pub fn excess_ns(&self) -> u64 {
        self.most.self_ns.saturating_sub(self.mean_ns)
    }
}

impl Profile {
    fn threads_by_rank(&self) -> BTreeMap<u32, Vec<(ImageKey, &Thread)>> {
        let mut ranks = BTreeMap::<_, Vec<_>>::new();
        for (key, thread) in &self.threads {
            if let Some(rank) = self.rank_of(key.image) {
                ranks.entry(rank).or_default().push((key.image, thread));
            }
        }
        ranks
    }

    /// In order.
    pub fn ranks(&self) -> Vec<Rank> {
        let rank = |(number, threads): (u32, Vec<(ImageKey, &Thread)>)| {
            let sum = |figure: fn(&Thread) -> u64| {
                let processes = threads.chunk_by(|a, b| a.0 == b.0);
                let longest = processes.filter_map(|all| all.iter().map(|it| figure(it.1)).max());
                longest.fold(0, u64::saturating_add)
            };
            Rank {
                number,
                image: threads[threads.len() - 1].0,
                wall_ns: sum(|thread| thread.times.lifetime_ns()),
                waiting_ns: sum(|thread| {
                    thread.schedule.idle_by_reason()[WaitReason::Mpi as usize]
                }),
            }
        };
        self.threads_by_rank().into_iter().map(rank).collect()
    }

    /// Each region that has self time on some rank, by falling excess.
    pub fn imbalances(&self) -> Vec<Imbalance> {
        let ranks = self.threads_by_rank();
        let mut all = FxHashMap::<RegionId, Vec<_>>::default();
        let mut own = FxHashMap::<RegionId, (i64, u64, bool)>::default();
        for (&rank, threads) in &ranks {
            for (&region, stats) in threads.iter().flat_map(|(_, thread)| &thread.regions) {
                let (self_ns, calls, is_estimate) = own.entry(region).or_default();
                *self_ns = self_ns.saturating_add(stats.self_ns);
                *calls = calls.saturating_add(stats.calls);
                *is_estimate |= stats.thinned || stats.self_estimated_ns > 0;
            }
            for (region, (self_ns, calls, is_estimate)) in own.drain() {
                let load = Load { rank, self_ns: self_ns.max(0).unsigned_abs(), calls };
                all.entry(region).or_default().push((load, is_estimate));
            }
        }
        let all = all.into_iter().filter_map(|(id, it)| Imbalance::of(id, it, ranks.len() as u64));
        let mut all: Vec<_> = all.filter(|it| it.most.self_ns > 0).collect();
        all.sort_unstable_by_key(|it| std::cmp::Reverse((it.excess_ns(), it.mean_ns, it.region)));
        all
    }
}
