//! How one host's clock translates into the job's time.

use serde::{Deserialize, Serialize};

use super::Estimate;

const KNOTS: usize = 8;
/// A correction begins this far ahead, so that every reader has it before it applies.
const LEAD_NS: u64 = 500_000_000;
const MIN_SLEW_NS: u64 = 500_000_000;
/// A correction stretches time by at most one part in this many.
const SLEW_SHARE: u64 = 2000;

/// The offset from the host's clock, as a line through a few knots. It has no jumps, and the past
/// never changes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Course {
    /// A time on the host's clock and the offset then, in order.
    knots: [(u64, i64); KNOTS],
    /// How the offset grows outside the knots.
    drift: f64,
}

impl Course {
    pub fn level(offset_ns: i64) -> Self {
        Self { knots: [(0, offset_ns); KNOTS], drift: 0.0 }
    }

    #[inline]
    pub fn job_ns(&self, host_ns: u64) -> u64 {
        host_ns.saturating_add_signed(self.offset_ns(host_ns))
    }

    #[inline]
    fn offset_ns(&self, host_ns: u64) -> i64 {
        // Every event's time comes through here, and most courses are never steered.
        if let (0, level_ns) = self.knots[KNOTS - 1] {
            return level_ns;
        }
        let before = self.knots.iter().rposition(|&(at_ns, _)| at_ns <= host_ns);
        let (from_ns, offset_ns) = self.knots[before.unwrap_or(0)];
        let slope = match before.and_then(|before| self.knots.get(before + 1)) {
            Some(&(to_ns, next_ns)) => {
                next_ns.wrapping_sub(offset_ns) as f64 / (to_ns - from_ns) as f64
            }
            None => self.drift,
        };
        offset_ns.saturating_add((host_ns.wrapping_sub(from_ns) as i64 as f64 * slope) as i64)
    }

    /// Bends what lies well after `now_ns` towards `estimate`. Returns how far off it is until then.
    pub fn steer(&mut self, now_ns: u64, estimate: &Estimate) -> u64 {
        let start_ns = now_ns + LEAD_NS;
        let offset_ns = self.offset_ns(start_ns);
        let miss_ns = offset_ns.abs_diff(estimate.offset_ns(start_ns));
        let end_ns = start_ns.saturating_add(miss_ns.saturating_mul(SLEW_SHARE).max(MIN_SLEW_NS));
        let ahead = self.knots.iter().filter(|&&(at_ns, _)| at_ns >= start_ns).count();
        self.knots.rotate_right(ahead);
        let oldest = self.knots[ahead.min(KNOTS - 1)];
        self.knots[..ahead].fill(oldest);
        self.knots.rotate_left(2);
        self.knots[KNOTS - 2] = (start_ns, offset_ns);
        self.knots[KNOTS - 1] = (end_ns, estimate.offset_ns(end_ns));
        self.drift = estimate.drift;
        miss_ns
    }
}
