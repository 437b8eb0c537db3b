//! The parallel region whose uneven work costs the most.

use rustc_hash::FxHashMap;
use vtop_abi::openmp::Kind;
use vtop_shared::profile::{Profile, Region, Scope};

use super::{Finding, MIN_SHARE, Rule, short_name};
use crate::report::mpi::ratio;
use crate::text;

pub fn waits_for_team(region: &Region) -> bool {
    matches!(
        Kind::of_region(&region.name, &region.group),
        Some(Kind::Barrier | Kind::Join | Kind::Idle)
    )
}

pub fn finding(profile: &Profile, scope: Scope, thread_time_ns: u64) -> Option<Finding> {
    // Over all processes, each with the one where it is worst.
    let mut lost = FxHashMap::default();
    for team in profile.teams(scope) {
        let (lost_ns, _) = lost.entry(team.work.region).or_insert((0_u64, team.work));
        *lost_ns = lost_ns.saturating_add(team.lost_ns());
    }
    let (lost_ns, work) = lost.into_values().max_by_key(|&(ns, work)| (ns, work.region))?;
    let share = lost_ns as f64 / thread_time_ns as f64;
    (share >= MIN_SHARE).then(|| {
        let name = short_name(profile, work.region);
        let [ratio, figure] = [ratio(&work), text::whole_percent(share)]
            .map(|figure| text::estimate(figure, work.is_estimate));
        let sentence =
            format!("{name} is uneven: one thread has {ratio} the mean work, losing {figure}.");
        Finding { rule: Rule::UnevenTeam, sentence, region: Some(work.region), share }
    })
}
