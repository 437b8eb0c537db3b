//! The history of a whole run, from its trace. A live screen gathers its own, second by second.

use rustc_hash::FxHashMap;
use vtop_shared::profile::{Count, CounterId, Counts, Profile, Scope};
use vtop_shared::trace::Trace;

use super::figures::{self, Rates, SECOND_NS};

/// More than any graph has cells.
const STEPS: u64 = 240;
/// A rare event is spread over many steps, so each counts as this many.
const FRACTIONS: f64 = 1024.0;

/// One of the run's equal steps.
#[derive(Clone, Default)]
pub struct Step {
    calls: f64,
    busy_ns: f64,
    idle_ns: f64,
    lifetime_ns: f64,
    /// In [`FRACTIONS`].
    counts: Counts,
    /// Each at its highest.
    levels: FxHashMap<CounterId, f64>,
}

pub struct History {
    pub scope: Scope,
    step_ns: u64,
    steps: Vec<Step>,
}

impl History {
    pub fn of(trace: &mut Trace, scope: Scope) -> Self {
        let span = trace.profile().span;
        let step_ns = span.duration_ns().div_ceil(STEPS).max(1);
        let mut history = Self { scope, step_ns, steps: vec![Step::default(); STEPS as usize] };
        // A graph cannot show more, and finer summaries take longer to read.
        trace.outline(4 * step_ns, |summary| history.add(summary, span.start_ns));
        history
    }

    /// Spreads a summary evenly over the steps that it covers.
    fn add(&mut self, summary: &Profile, origin_ns: u64) {
        let [start_ns, end_ns] =
            [summary.span.start_ns, summary.span.end_ns].map(|ns| ns.saturating_sub(origin_ns));
        let (overview, counts) = (summary.overview(self.scope), summary.counts(self.scope));
        for (step, index) in self.steps.iter_mut().zip(0_u64..) {
            let [from_ns, to_ns] = [index, index + 1].map(|it| it.saturating_mul(self.step_ns));
            let Some(common_ns @ 1..) = to_ns.min(end_ns).checked_sub(from_ns.max(start_ns)) else {
                continue;
            };
            let part = |all: u64| all as f64 * common_ns as f64 / (end_ns - start_ns) as f64;
            step.calls += part(overview.calls);
            step.busy_ns += part(overview.times.busy_ns);
            step.idle_ns += part(overview.times.idle_ns);
            step.lifetime_ns += part(overview.times.lifetime_ns());
            for (&id, count) in &counts {
                let part = Count::new((part(count.amount()) * FRACTIONS) as u64, true);
                step.counts.entry(id).or_default().add(part);
            }
            for (&id, level) in &summary.counters.levels {
                let highest = step.levels.entry(id).or_insert(level.max);
                *highest = highest.max(level.max);
            }
        }
    }

    /// As in [`figures::Figures::history`] and [`figures::Figures::counter_history`].
    pub fn rates(&self) -> impl Iterator<Item = (Option<Rates>, FxHashMap<CounterId, f64>)> {
        let seconds = self.step_ns as f64 / SECOND_NS as f64;
        self.steps.iter().map(move |step| {
            let rates = (step.lifetime_ns > 0.0).then(|| Rates {
                calls_per_second: step.calls / seconds,
                idle: Some(step.idle_ns / step.lifetime_ns),
                cores: step.busy_ns / self.step_ns as f64,
            });
            let levels = step.levels.iter().map(|(&id, &value)| (id, value));
            (
                rates,
                figures::counter_rates(&step.counts, seconds * FRACTIONS).chain(levels).collect(),
            )
        })
    }
}

/// The mean of the levels that fall in each of `cells`.
pub fn squeeze(levels: &[Option<f64>], cells: usize) -> Vec<Option<f64>> {
    let cells = cells.min(levels.len());
    let mean = |cell: usize| {
        let own = &levels[cell * levels.len() / cells..(cell + 1) * levels.len() / cells];
        let known = own.iter().flatten();
        known.clone().copied().reduce(|a, b| a + b).map(|sum| sum / known.count() as f64)
    };
    (0..cells).map(mean).collect()
}

#[cfg(test)]
mod tests {
    use vtop_shared::ids::ThreadKey;
    use vtop_shared::profile::{Span, Thread};

    use super::*;

    #[test]
    fn a_summary_is_spread_over_its_own_part_of_the_run() {
        let (id, steps) = (CounterId::of("faults"), vec![Step::default(); 4]);
        let mut history = History { scope: Scope::All, step_ns: SECOND_NS, steps };
        for (start, end, idle, faults) in [(0, 3, 0, 300), (3, 6, 3, 0)] {
            let [start_ns, end_ns, idle_ns] = [start, end, idle].map(|half| half * SECOND_NS / 2);
            let mut thread = Thread::default();
            (thread.times.idle_ns, thread.times.busy_ns) = (idle_ns, end_ns - start_ns - idle_ns);
            thread.counters.add_total(id, Count::new(faults, false));
            let (span, threads) =
                (Span { start_ns, end_ns }, [(ThreadKey::default(), thread)].into());
            history.add(&Profile { span, threads, ..Profile::default() }, 0);
        }
        let (idle, faults): (Vec<_>, Vec<_>) = history
            .rates()
            .map(|(rates, counters)| (rates.and_then(|it| it.idle), counters.get(&id).copied()))
            .unzip();
        assert_eq!(idle, [Some(0.0), Some(0.5), Some(1.0), None]);
        assert_eq!(faults, [Some(200.0), Some(100.0), None, None]);
        assert_eq!(squeeze(&idle, 2), [Some(0.25), Some(1.0)]);
    }
}
