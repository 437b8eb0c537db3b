//! How often the figures are updated: less often the more that costs.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub const UPDATE_PERIOD: Duration = Duration::from_millis(250);
/// As that of `top`.
const SLOWEST_PERIOD: Duration = Duration::from_secs(3);
/// The screen of a job is to show each second, and mostly has a node to itself.
const SLOWEST_PERIOD_OF_A_JOB: Duration = Duration::from_millis(700);
/// The screen works for one part in this many.
const REST_PER_WORK: u32 = 64;

/// The least time from asking for one update to asking for the next.
pub fn period_after(work: Duration, nodes: usize) -> Duration {
    (work * REST_PER_WORK).min(if nodes > 1 { SLOWEST_PERIOD_OF_A_JOB } else { SLOWEST_PERIOD })
}

/// This thread's time on a processor. Waiting for one, or for the terminal, costs the program nothing.
pub struct Work(Duration);

impl Work {
    pub fn begin() -> Self {
        Self(Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default())
    }

    pub fn so_far(&self) -> Duration {
        Self::begin().0.saturating_sub(self.0)
    }
}
