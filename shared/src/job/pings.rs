//! The offset and drift of a clock, from round trips to the one that counts.
//!
//! A round trip shows that the other clock was read between its start and its end. Those bounds
//! leave a corridor, which delays only widen, and the estimate is the line along its middle.

use std::collections::VecDeque;

/// Crystals follow the temperature, so older round trips are forgotten.
const MEMORY_NS: u64 = 30_000_000_000;
/// Over less time than this, noise would pass for drift.
const MIN_DRIFT_SPAN_NS: u64 = 1_500_000_000;
/// The most that NTP, too, expects of a crystal.
const MAX_DRIFT: f64 = 500e-6;

#[derive(Clone, Copy, Debug)]
pub struct Ping {
    pub sent_ns: u64,
    /// On the other clock.
    pub answered_ns: u64,
    pub received_ns: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    at_ns: u64,
    offset_ns: i64,
    pub(super) drift: f64,
    /// Half the corridor's width.
    pub error_ns: u64,
}

impl Estimate {
    pub fn offset_ns(&self, host_ns: u64) -> i64 {
        let passed_ns = host_ns.wrapping_sub(self.at_ns) as i64;
        self.offset_ns.saturating_add((passed_ns as f64 * self.drift) as i64)
    }
}

#[derive(Default)]
pub struct Pings(VecDeque<Ping>);

impl Pings {
    pub fn add(&mut self, ping: Ping) {
        self.0.retain(|old| old.received_ns + MEMORY_NS > ping.received_ns);
        self.0.push_back(ping);
    }

    pub fn estimate(&self) -> Option<Estimate> {
        let (first, last) = self.0.front().zip(self.0.back())?;
        let at_ns = last.received_ns;
        let base_ns = last.answered_ns.wrapping_sub(at_ns) as i64;
        // Of the offset at `at_ns`, less `base_ns`, which keeps the numbers small enough for a float.
        let bound = |ping: &Ping, own_ns: u64, drift: f64| {
            let offset_ns = (ping.answered_ns.wrapping_sub(own_ns) as i64).wrapping_sub(base_ns);
            offset_ns as f64 + (at_ns - own_ns) as f64 * drift
        };
        let corridor = |drift| {
            self.0.iter().fold((f64::MIN, f64::MAX), |(low, high), ping| {
                let [least, most] =
                    [ping.received_ns, ping.sent_ns].map(|it| bound(ping, it, drift));
                (low.max(least), high.min(most))
            })
        };
        let drift = match at_ns - first.sent_ns {
            ..MIN_DRIFT_SPAN_NS => 0.0,
            _ => peak(MAX_DRIFT, |drift| corridor(drift).1 - corridor(drift).0),
        };
        let (low, high) = corridor(drift);
        let offset_ns = base_ns.saturating_add(low.midpoint(high) as i64);
        Some(Estimate { at_ns, offset_ns, drift, error_ns: ((high - low).abs() / 2.0) as u64 })
    }
}

/// Where a concave function is highest, within `limit` of zero.
fn peak(limit: f64, height: impl Fn(f64) -> f64) -> f64 {
    let (mut low, mut high) = (-limit, limit);
    for _ in 0..32 {
        let third = (high - low) / 3.0;
        if height(low + third) < height(high - third) { low += third } else { high -= third }
    }
    low.midpoint(high)
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;
    use crate::job::Course;

    const SECOND_NS: u64 = 1_000_000_000;
    const START_NS: u64 = 90 * 86_400 * SECOND_NS;

    /// 80 ppm fast, and swinging by 2 ppm every ten minutes.
    fn job_ns(host_ns: u64) -> u64 {
        let seconds = (host_ns - START_NS) as f64 / 1e9;
        (host_ns - START_NS) + (7e9 + seconds * 80e3 + (seconds / 100.0).sin() * 200e3) as u64
    }

    /// 40 to 60 µs, and one time in three up to 5 ms more.
    fn delay_ns(at_ns: u64) -> u64 {
        let random = xxh3_64(&at_ns.to_le_bytes());
        40_000
            + random % 20_000
            + u64::from(random.is_multiple_of(3)) * ((random >> 32) % 5_000_000)
    }

    fn ping(pings: &mut Pings, mut now_ns: u64) -> (u64, Estimate) {
        for _ in 0..16 {
            let (sent_ns, there_ns) = (now_ns, now_ns + delay_ns(now_ns));
            now_ns = there_ns + delay_ns(there_ns);
            pings.add(Ping { sent_ns, answered_ns: job_ns(there_ns), received_ns: now_ns });
        }
        (now_ns, pings.estimate().unwrap())
    }

    #[test]
    fn a_drifting_clock_is_followed_for_an_hour_without_a_jump() {
        let mut pings = Pings::default();
        let (now_ns, first) = ping(&mut pings, START_NS);
        let mut course = Course::level(first.offset_ns(now_ns));
        assert!(course.job_ns(now_ns).abs_diff(job_ns(now_ns)) <= first.error_ns);
        for second in 1..3600 {
            let (now_ns, estimate) = ping(&mut pings, START_NS + second * SECOND_NS);
            let before = course;
            course.steer(now_ns, &estimate);
            for at_ns in [now_ns - SECOND_NS, now_ns, now_ns + SECOND_NS / 2] {
                assert!(course.job_ns(at_ns).abs_diff(before.job_ns(at_ns)) <= 2);
            }
            let passed_ns = course.job_ns(now_ns + SECOND_NS) - course.job_ns(now_ns);
            assert!(passed_ns.abs_diff(SECOND_NS) < SECOND_NS / 1000);
            let error_ns = course.job_ns(now_ns).abs_diff(job_ns(now_ns));
            assert!(error_ns < if second < 6 { 300_000 } else { 10_000 }, "{error_ns} at {second}");
        }
    }
}
