//! The run's time, and how the runtime's ticks translate into it.

use rustix::time::{ClockId, clock_gettime};
use vtop_shared::job::Course;

use crate::{arch, job, machine};

const RATE_FRACTION_BITS: u32 = 32;
/// Each correction bends the calls that span it, so small errors are left alone.
const MAX_DRIFT_NS: u64 = 1000;
/// A rate that has changed by more than one part in this many is a jump, as after a suspend.
const MAX_RATE_CHANGE: u64 = 64;

/// Time 0 of a run, on the clock that perf is told to use. A job's is that of its root.
#[derive(Clone, Copy)]
pub struct Origin {
    reading: Reading,
    pub counter_is_stable: bool,
    /// What a time namespace adds to the clock, but not to the times in perf's records.
    namespace_ns: i64,
}

/// Both clocks at one moment.
#[derive(Clone, Copy)]
struct Reading {
    raw_ns: u64,
    ticks: u64,
}

pub fn raw_ns() -> u64 {
    let time = clock_gettime(ClockId::MonotonicRaw);
    time.tv_sec.unsigned_abs() * 1_000_000_000 + time.tv_nsec.unsigned_abs()
}

impl Reading {
    /// The tightest of three tries, as an interrupt may fall between the two clocks.
    fn take() -> Self {
        let once = |_| {
            let (before, raw_ns, after) = (arch::ticks(), raw_ns(), arch::ticks());
            (after.wrapping_sub(before), Self { raw_ns, ticks: before.midpoint(after) })
        };
        let [first, rest @ ..] = [(); 3].map(once);
        rest.into_iter().fold(first, |best, it| if it.0 < best.0 { it } else { best }).1
    }

    fn rate_since(self, earlier: Self) -> u64 {
        let passed = u128::from(self.raw_ns - earlier.raw_ns) << RATE_FRACTION_BITS;
        (passed / u128::from(self.ticks.wrapping_sub(earlier.ticks).max(1))) as u64
    }
}

impl Origin {
    pub fn now() -> Self {
        let (counter_is_stable, namespace_ns) = (machine::counter_is_stable(), namespace_ns());
        Self {
            counter_is_stable,
            namespace_ns: namespace_ns.unwrap_or(0),
            reading: Reading::take(),
        }
    }

    pub fn course(self) -> Course {
        job::time::course().unwrap_or(Course::level(-(self.reading.raw_ns as i64)))
    }

    pub fn now_ns(self) -> u64 {
        self.since(raw_ns())
    }

    pub fn since(self, raw_ns: u64) -> u64 {
        self.course().job_ns(raw_ns)
    }

    pub fn of_perf_record(self, kernel_ns: u64) -> u64 {
        self.since(kernel_ns.saturating_add_signed(self.namespace_ns))
    }
}

fn namespace_ns() -> Option<i64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut numbers = offsets.strip_prefix("monotonic")?.split_whitespace().map(str::parse::<i64>);
    Some(numbers.next()?.ok()? * 1_000_000_000 + numbers.next()?.ok()?)
}

#[derive(Clone, Copy)]
pub struct Clock {
    pub origin: Origin,
    anchor: Reading,
    /// Nanoseconds per tick.
    rate: u64,
    /// The origin's, as of the last correction.
    course: Course,
    corrected_ns: u64,
}

impl Clock {
    /// The time that has passed since `origin` gives the first rate, so nothing has to sleep.
    pub fn new(origin: Origin) -> Self {
        let (anchor, rate) = if origin.counter_is_stable {
            let anchor = Reading::take();
            (anchor, anchor.rate_since(origin.reading))
        } else {
            (Reading { raw_ns: 0, ticks: 0 }, 1 << RATE_FRACTION_BITS)
        };
        Self { origin, anchor, rate, course: origin.course(), corrected_ns: 0 }
    }

    /// Returns the present time.
    pub fn correct(&mut self) -> u64 {
        self.course = self.origin.course();
        if self.origin.counter_is_stable {
            self.correct_by(Reading::take());
        }
        // A course that has come late may lie a little behind the last.
        self.corrected_ns = self.corrected_ns.max(self.course.job_ns(raw_ns()));
        self.corrected_ns
    }

    fn correct_by(&mut self, now: Reading) {
        if self.ns(now.ticks).abs_diff(self.course.job_ns(now.raw_ns)) > MAX_DRIFT_NS {
            let rate = now.rate_since(self.anchor);
            if rate.abs_diff(self.rate) < self.rate / MAX_RATE_CHANGE {
                self.rate = rate;
            }
            self.anchor = now;
        }
    }

    #[inline]
    pub fn ns(&self, ticks: u64) -> u64 {
        let passed = i128::from(ticks.wrapping_sub(self.anchor.ticks) as i64);
        let passed_ns = ((passed * i128::from(self.rate as i64)) >> RATE_FRACTION_BITS) as i64;
        self.course.job_ns(self.anchor.raw_ns.wrapping_add_signed(passed_ns))
    }

    pub fn ns_per_tick(&self) -> f64 {
        self.rate as f64 / (1u64 << RATE_FRACTION_BITS) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A counter of 3 GHz, and a first rate that is 0.1% off.
    fn clock() -> Clock {
        let reading = Reading { raw_ns: 5000, ticks: 900 };
        let origin = Origin { reading, counter_is_stable: true, namespace_ns: 0 };
        let rate = (1 << RATE_FRACTION_BITS) / 3 * 1001 / 1000;
        Clock { origin, anchor: reading, rate, course: origin.course(), corrected_ns: 0 }
    }

    #[test]
    fn a_rate_that_is_off_is_corrected() {
        let mut clock = clock();
        clock.correct_by(Reading { raw_ns: 10_005_000, ticks: 30_000_900 });
        assert!(clock.ns(3_000_000_900).abs_diff(1_000_000_000) <= 1);
        assert!(clock.ns(3900).abs_diff(1000) <= 1);
    }

    #[test]
    fn a_jump_of_the_counter_leaves_the_rate() {
        let mut clock = clock();
        clock.correct_by(Reading { raw_ns: 10_005_000, ticks: 30_000_900 });
        clock.correct_by(Reading { raw_ns: 20_005_000, ticks: 77 });
        assert!(clock.ns(3_000_077).abs_diff(21_000_000) <= 1);
    }
}
