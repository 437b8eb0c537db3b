//! The locks that threads contend for.

use vtop_shared::ids::RegionId;
use vtop_shared::profile::usage::{LockKind, LockRow, OTHER_LOCKS};

use super::{Facts, Finding, MAX_REGIONS_PER_RULE, MIN_SHARE, NAME_CELLS, Rule};
use crate::text;

impl Facts<'_> {
    /// Waiting for a condition, a barrier or a semaphore is no sign of contention.
    pub(super) fn contended_locks(&self) -> Vec<Finding> {
        let locks = self.profile.locks(self.scope).into_iter();
        let locks = locks.filter(|row| matches!(row.lock.kind, LockKind::Mutex | LockKind::RwLock));
        let finding = |row: LockRow| {
            let share = Some(self.share(row.waits.total_ns)).filter(|&it| it >= MIN_SHARE)?;
            let [waiter, holder] = [&row.waiters, &row.holders].map(|parties| {
                let &(region, most) = parties.first()?;
                let mostly =
                    if most.total_ns < row.waits.total_ns / 10 * 9 { "mostly " } else { "" };
                Some((region.filter(|_| most.total_ns > row.waits.total_ns / 2)?, mostly))
            });
            let clause = |party: Option<(RegionId, &str)>, before: &str, words: &str| {
                party.map_or(String::new(), |(id, mostly)| {
                    format!("{before}{mostly}{words} {}", self.name(id))
                })
            };
            let lock = match &row.lock.variable {
                Some(variable) => text::shorten(variable, NAME_CELLS),
                None if row.lock.name == OTHER_LOCKS => "many locks".into(),
                None => format!("the {} at {}", row.lock.kind.name(), row.lock.name),
            };
            let (place, cause) = (clause(waiter, " ", "in"), clause(holder, ", ", "held by"));
            let figure = text::whole_percent(share);
            let sentence = format!("Threads wait {figure} of their time{place} for {lock}{cause}.");
            Some(Finding {
                rule: Rule::ContendedLock,
                sentence,
                region: waiter.map(|it| it.0),
                share,
            })
        };
        locks.map_while(finding).take(MAX_REGIONS_PER_RULE).collect()
    }

    pub(super) fn takes_lock(&self, region: RegionId) -> bool {
        let name = self.profile.region_name(region);
        ["pthread_mutex_", "pthread_rwlock_"].iter().any(|prefix| name.starts_with(prefix))
    }
}
