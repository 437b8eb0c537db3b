//! What the user API says about a thread, apart from its named regions.

use super::ThreadAggregator;
use super::catalog::{Catalog, RegionIndex};
use crate::events::ThreadState;
use crate::profile::{Count, CounterId};

impl ThreadAggregator {
    /// The program has turned tracing off or on for this thread alone.
    pub fn set_off(&mut self, at_ns: u64, is_off: bool) {
        self.stop_or_start_clock(at_ns, |clock| clock.set_off(is_off));
    }

    /// Adds tasks that `parent` has made.
    pub fn count_births(
        &mut self,
        catalog: &Catalog,
        parent: RegionIndex,
        task: RegionIndex,
        count: u64,
    ) {
        let births = self.summary.births.entry((catalog.id(parent), catalog.id(task))).or_default();
        *births = births.wrapping_add(count);
    }

    /// Adds what a sum has grown by since its last reading, in the innermost open call or, just after
    /// an entry, in the one around it. Calls without readings hide there, so the share is an estimate.
    pub fn add_growth(
        &mut self,
        catalog: &Catalog,
        counter: CounterId,
        amount: u64,
        is_after_entry: bool,
    ) {
        if self.state() == ThreadState::Paused {
            return;
        }
        self.summary.counters.add_total(counter, Count::new(amount, false));
        if let Some(frame) = self.frames.iter().nth_back(is_after_entry.into()) {
            let region = catalog.id(self.steps[frame.step].call.region);
            self.summary.counters.add_share(region, counter, Count::new(amount, true));
        }
    }
}
