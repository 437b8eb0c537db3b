//! OpenMP's parallel regions: how evenly their work falls on the threads of a process.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Imbalance, Load};
use crate::ids::{ImageKey, RegionId};
use crate::profile::{Profile, RegionStats, Scope};

/// Threads are compared if they have entered a region as often, within this part. The counts of a
/// running program are not all read at one instant.
const SAME_CALLS: u64 = 100;

/// One parallel region in one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Team {
    pub image: ImageKey,
    pub threads: u64,
    /// Of each thread's work. A load's rank is the thread's id.
    pub work: Imbalance,
}

impl Team {
    /// The thread time in which the others had nothing to do, at the least.
    pub fn lost_ns(&self) -> u64 {
        self.work.excess_ns().saturating_mul(self.threads)
    }
}

impl Profile {
    /// Those of two threads or more, by falling lost time.
    pub fn teams(&self, scope: Scope) -> Vec<Team> {
        let mut members = BTreeMap::<(ImageKey, RegionId), Vec<(u32, &RegionStats)>>::new();
        for (key, thread) in self.threads_in(scope).filter(|(key, _)| !key.is_folded()) {
            for (&region, stats) in thread.regions.iter().filter(|(_, it)| it.work_ns != 0) {
                members.entry((key.image, region)).or_default().push((thread.tid, stats));
            }
        }
        let team = |((image, region), mut members): (_, Vec<(u32, &RegionStats)>)| {
            let calls = members.iter().map(|(_, stats)| stats.calls).max()?;
            members.retain(|(_, stats)| stats.calls >= calls - calls / SAME_CALLS);
            let loads = members.iter().map(|&(rank, stats)| {
                let self_ns = stats.work_ns.max(0).unsigned_abs();
                (
                    Load { rank, self_ns, calls: stats.calls },
                    stats.work_is_estimate || stats.thinned,
                )
            });
            let threads = members.len() as u64;
            let work = Imbalance::of(region, loads, threads)?;
            (threads > 1).then_some(Team { image, threads, work })
        };
        let mut teams: Vec<_> = members.into_iter().filter_map(team).collect();
        teams.sort_by_key(|team| Reverse(team.lost_ns()));
        teams
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{HostId, ThreadKey};
    use crate::profile::Thread;

    #[test]
    fn only_threads_of_one_process_that_ran_a_region_as_often_are_compared() {
        let mut profile = Profile::default();
        for (image, tid, calls, work_ns) in
            [(1, 1, 1000, 900), (1, 2, 995, 300), (1, 3, 10, 5), (2, 4, 1000, 7000)]
        {
            let key = ThreadKey { image: ImageKey { host: HostId(0), serial: image }, serial: tid };
            let stats = RegionStats { calls, work_ns, ..RegionStats::default() };
            let regions = FromIterator::from_iter([(RegionId(7), stats)]);
            profile.threads.insert(key, Thread { tid, regions, ..Thread::default() });
        }
        let [team] = profile.teams(Scope::All)[..] else { panic!("one team is expected") };
        assert_eq!((team.threads, team.work.most.rank, team.work.least.rank), (2, 1, 2));
        assert_eq!((team.work.ratio(), team.lost_ns()), (1.5, 600));
    }
}
