//! What a thread's figures need to hear of calls that a filter leaves out.

use super::catalog::RegionIndex;
use super::frames::Position;
use super::{Aggregator, ThreadAggregator};

impl ThreadAggregator {
    /// A call was timed, and is then ignored. What that cost is still not its caller's.
    pub fn pay_for_excluded_call(&mut self) {
        if self.clock.is_running() {
            self.clock.pay_for_entry();
            self.clock.pay_for_exit();
        }
    }

    /// Outermost first. A named region has no position.
    pub fn open_regions(&self) -> impl Iterator<Item = (Option<Position>, RegionIndex)> {
        let frames = self.frames.iter();
        frames.map(|it| ((!it.is_named).then_some(it.position), self.steps[it.step].call.region))
    }

    /// Gives up the open calls of the regions in `excluded`. Those within them go on.
    pub fn abandon(&mut self, shared: &mut Aggregator, at_ns: u64, excluded: &[RegionIndex]) {
        let Some(depth) = self.open_regions().position(|it| excluded.contains(&it.1)) else {
            return;
        };
        let at_ns = self.note_event(at_ns);
        let mut lifted = self.lift(at_ns, depth);
        lifted.retain_mut(|(_, it)| {
            it.call.caller.take_if(|caller| excluded.contains(caller));
            !excluded.contains(&it.call.region)
        });
        self.put_back(shared, at_ns, lifted);
    }
}
