//! What a thread has spent in vtop's library.
//!
//! The costs of timing and of wrappers are known with warm caches, which a large program does not
//! leave them. Samples see the true cost, but few fall in a short run. So the greater one counts.

#[derive(Default)]
pub struct RuntimeCost {
    wrapped_ns: u64,
    sampled_ns: u64,
    reported_ns: u64,
}

impl RuntimeCost {
    pub fn add_wrapped(&mut self, cost_ns: u64) {
        self.wrapped_ns = self.wrapped_ns.saturating_add(cost_ns);
    }

    pub fn add_sampled(&mut self, weight_ns: u64) {
        self.sampled_ns = self.sampled_ns.saturating_add(weight_ns);
    }

    /// What is new since the last call, apart from `timing_ns`, the calibrated cost of all timed calls.
    pub fn take(&mut self, timing_ns: u64) -> u64 {
        let cost_ns = self.wrapped_ns.max(self.sampled_ns.saturating_sub(timing_ns));
        let new_ns = cost_ns.saturating_sub(self.reported_ns);
        self.reported_ns += new_ns;
        new_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_samples_find_is_not_counted_on_top_of_the_known_costs() {
        let mut cost = RuntimeCost::default();
        cost.add_wrapped(30);
        assert_eq!(cost.take(50), 30);
        cost.add_sampled(100);
        assert_eq!(cost.take(50), 20);
        assert_eq!(cost.take(90), 0);
    }
}
