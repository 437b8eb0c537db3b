//! Counters over time, as the periodic summaries of a trace have them.

use rustc_hash::{FxHashMap, FxHashSet};
use vtop_shared::ids::ThreadKey;
use vtop_shared::profile::{Count, CounterId, Profile};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    /// `None` for a level, which is of the whole host.
    pub thread: Option<ThreadKey>,
    pub counter: CounterId,
    pub at_ns: u64,
    /// A level as it was last read, or a thread's sum so far.
    pub value: f64,
}

#[derive(Default)]
pub struct Readings {
    /// The levels that the timeline has samples of, which are finer than any summary.
    pub sampled: FxHashSet<CounterId>,
    sums: FxHashMap<(ThreadKey, CounterId), Count>,
}

impl Readings {
    /// Takes each host's summaries in order of time.
    pub fn of(&mut self, summary: &Profile) -> Vec<Reading> {
        let at_ns = summary.span.end_ns;
        let levels = summary.counters.levels.iter().filter(|(id, _)| !self.sampled.contains(id));
        let mut readings: Vec<_> = levels
            .map(|(&counter, it)| Reading { thread: None, counter, at_ns, value: it.last })
            .collect();
        for (&key, thread) in summary.threads.iter().filter(|(key, _)| !key.is_folded()) {
            for (&counter, &count) in &thread.counters.totals {
                let sum = self.sums.entry((key, counter)).or_default();
                sum.add(count);
                let value = sum.amount() as f64;
                readings.push(Reading { thread: Some(key), counter, at_ns, value });
            }
        }
        readings
    }
}
