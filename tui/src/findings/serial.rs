//! A phase in which one thread works and the others have nothing to do.

use vtop_shared::profile::{Thread, ThreadTimes};

use super::{Facts, Finding, NAME_CELLS, Rule};
use crate::text;

/// Of the wall time.
const MIN_ALONE: f64 = 0.2;
/// A thread that works for less than one part in this many of the busiest is a helper, which is
/// meant to be idle.
const HELPER_PARTS: u64 = 20;

impl Facts<'_> {
    /// Sums do not say when each thread ran, but what one ran beyond all the others together, it ran alone.
    pub(super) fn serial_phase(&self) -> Option<Finding> {
        let active_ns = |it: &ThreadTimes| it.busy_ns.saturating_add(it.runnable_ns);
        let threads = || self.profile.threads_in(self.scope);
        let (key, busiest) = threads().max_by_key(|(_, thread)| active_ns(&thread.times))?;
        let own_ns = active_ns(&busiest.times);
        let others_ns = active_ns(&self.overview.times).saturating_sub(own_ns);
        let alone_ns = own_ns.checked_sub(others_ns).filter(|_| !key.is_folded())?;
        let waits_as_long = |thread: &Thread| {
            active_ns(&thread.times) >= own_ns / HELPER_PARTS
                && thread.times.idle_ns >= alone_ns / 2
        };
        let others = threads().filter(|(other, _)| *other != key && other.image == key.image);
        let workers = others.filter(|(_, thread)| waits_as_long(thread)).count() as u64;
        let alone = (alone_ns as f64 / self.profile.traced_ns() as f64).min(1.0);
        (workers > 0 && alone >= MIN_ALONE).then(|| {
            let (name, others) =
                (text::cut(&busiest.name, NAME_CELLS), text::plural(workers, "other"));
            let (tid, figure) = (busiest.tid, text::whole_percent(alone));
            let sentence = format!(
                "Thread {name} {tid} works alone {figure}+ of the time, with {others} idle."
            );
            let working = busiest
                .regions
                .iter()
                .map(|(&id, it)| (it.self_ns.saturating_sub_unsigned(it.waiting_ns), id));
            let share = self.share(alone_ns.saturating_mul(workers)).min(1.0);
            Finding {
                rule: Rule::SerialPhase,
                sentence,
                region: working.max().map(|it| it.1),
                share,
            }
        })
    }
}
