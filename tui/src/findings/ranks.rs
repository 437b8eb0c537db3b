//! What comparing the ranks of an MPI job shows. Shares are of one rank's wall time.

use vtop_shared::ids::RegionId;
use vtop_shared::mpi;
use vtop_shared::profile::{Imbalance, Load, Profile, Rank, WaitReason};

use super::{Finding, MIN_SHARE, NAME_CELLS, Rule};
use crate::report::mpi::ratio;
use crate::text;

/// The largest wait and the largest imbalance of work, in that order.
pub fn findings(profile: &Profile) -> Vec<Finding> {
    let ranks = profile.ranks();
    if ranks.len() < 2 {
        return Vec::new();
    }
    let (job, imbalances) = (Job { profile, ranks }, profile.imbalances());
    let largest = |rule: &dyn Fn(&Imbalance) -> Option<Finding>| {
        let found = imbalances.iter().filter_map(rule).filter(|it| it.share >= MIN_SHARE);
        found.max_by(|a, b| a.share.total_cmp(&b.share))
    };
    largest(&|it| job.late_rank(it)).into_iter().chain(largest(&|it| job.uneven_work(it))).collect()
}

struct Job<'a> {
    profile: &'a Profile,
    ranks: Vec<Rank>,
}

impl Job<'_> {
    /// All leave a meeting together, so the rank that spends least in it has come last.
    fn late_rank(&self, it: &Imbalance) -> Option<Finding> {
        let Imbalance { most, least, region, is_estimate, .. } = *it;
        let name = Some(self.profile.region_name(region)).filter(|name| mpi::waits(name))?;
        let figure = |share| text::estimate(text::whole_percent(share), is_estimate);
        let (most, least) = (self.idle_part(most, region), self.idle_part(least, region));
        let share = self.share(most, most.self_ns.saturating_sub(least.self_ns))?;
        // One may be inside a call that the other has yet to make.
        let have_met = mpi::is_meeting(name) && most.calls.abs_diff(least.calls) <= 1;
        let (waiter, late) = (most.rank, least.rank);
        let sentence = if have_met {
            format!("Rank {waiter} waits in {name} for rank {late}, {} of its time.", figure(share))
        } else {
            let (much, little) =
                (self.share(most, most.self_ns)?, self.share(least, least.self_ns)?);
            let (much, little) = (figure(much), figure(little));
            format!("Rank {waiter} waits in {name} {much} of its time, and rank {late} {little}.")
        };
        Some(Finding { rule: Rule::LateRank, sentence, region: Some(region), share })
    }

    fn uneven_work(&self, it: &Imbalance) -> Option<Finding> {
        let region = self.profile.regions.get(&it.region)?;
        // A runtime's time is mostly waiting, for the work that is uneven.
        (!matches!(&*region.group, mpi::GROUP | "Runtime")).then_some(())?;
        let (name, rank) = (text::shorten(&region.name, NAME_CELLS), it.most.rank);
        let ratio = text::estimate(ratio(it), it.is_estimate);
        let sentence = format!("{name} is uneven: rank {rank} takes {ratio} the mean.");
        let share = self.share(it.most, it.excess_ns()).filter(|_| it.ratio() >= 1.1)?;
        Some(Finding { rule: Rule::Imbalance, sentence, region: Some(it.region), share })
    }

    /// What the view's WAIT has of it. Self time also has the time spent waiting for a CPU.
    fn idle_part(&self, of: Load, region: RegionId) -> Load {
        let (profile, wait) = (self.profile, (Some(region), WaitReason::Mpi));
        let own = profile.threads.iter().filter(|it| profile.rank_of(it.0.image) == Some(of.rank));
        let idle = own.filter_map(|(_, thread)| thread.schedule.waits.get(&wait).copied());
        Load { self_ns: idle.fold(0, u64::saturating_add).min(of.self_ns), ..of }
    }

    /// Several threads of a rank may be in a region at once.
    fn share(&self, of: Load, ns: u64) -> Option<f64> {
        let rank = &self.ranks[self.ranks.binary_search_by_key(&of.rank, |it| it.number).ok()?];
        (rank.wall_ns > 0).then(|| ns as f64 / rank.wall_ns.max(of.self_ns) as f64)
    }
}
