//! A histogram of call durations in the form that is stored and merged: only its occupied buckets.

use serde::{Deserialize, Serialize};

/// The precision of the buckets, which are those of an HDR histogram.
pub const SIGNIFICANT_DIGITS: u8 = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Durations {
    min_ns: u64,
    max_ns: u64,
    /// The middle of each bucket and the calls in it, in order. A thinned call counts for the
    /// untimed ones around it.
    buckets: Vec<(u64, u64)>,
}

impl Durations {
    /// `buckets` may be in any order, and name a bucket twice.
    pub fn new(min_ns: u64, max_ns: u64, buckets: Vec<(u64, u64)>) -> Self {
        let mut durations = Self { min_ns, max_ns, buckets };
        durations.put_in_order();
        durations
    }

    pub fn buckets(&self) -> &[(u64, u64)] {
        &self.buckets
    }

    pub fn min_ns(&self) -> Option<u64> {
        self.buckets.first().map(|_| self.min_ns)
    }

    pub fn max_ns(&self) -> Option<u64> {
        self.buckets.first().map(|_| self.max_ns)
    }

    /// As precise as the buckets.
    pub fn mean_ns(&self) -> Option<u64> {
        let sum = |of: fn(f64, f64) -> f64| -> f64 {
            self.buckets.iter().map(|&(middle_ns, calls)| of(middle_ns as f64, calls as f64)).sum()
        };
        let mean_ns = (sum(|ns, calls| ns * calls) / sum(|_, calls| calls)) as u64;
        Some(mean_ns.max(self.min_ns()?).min(self.max_ns))
    }

    /// The duration that `fraction` of the calls stay within.
    pub fn percentile_ns(&self, fraction: f64) -> Option<u64> {
        let calls: u128 = self.buckets.iter().map(|&(_, calls)| u128::from(calls)).sum();
        let rank = (fraction * calls as f64).ceil() as u128;
        let mut seen = 0;
        let &(middle_ns, _) = self.buckets.iter().find(|&&(_, calls)| {
            seen += u128::from(calls);
            seen >= rank
        })?;
        Some(middle_ns.max(self.min_ns).min(self.max_ns))
    }

    pub fn merge(&mut self, other: &Self) {
        if other.buckets.is_empty() {
            return;
        }
        self.min_ns = self.min_ns().map_or(other.min_ns, |min_ns| min_ns.min(other.min_ns));
        self.max_ns = self.max_ns.max(other.max_ns);
        // A sum over thousands of threads soon has every bucket, and then nothing moves.
        let known = self.buckets.len();
        self.buckets.reserve(other.buckets.len().saturating_sub(known));
        for &(middle_ns, calls) in &other.buckets {
            match self.buckets[..known].binary_search_by_key(&middle_ns, |bucket| bucket.0) {
                Ok(at) => self.buckets[at].1 = self.buckets[at].1.wrapping_add(calls),
                Err(_) => self.buckets.push((middle_ns, calls)),
            }
        }
        if self.buckets.len() > known {
            self.put_in_order();
        }
    }

    fn put_in_order(&mut self) {
        // The stable sort merges two ordered runs in linear time.
        self.buckets.sort_by_key(|&(middle_ns, _)| middle_ns);
        self.buckets.dedup_by(|next, kept| {
            let same = next.0 == kept.0;
            if same {
                kept.1 = kept.1.wrapping_add(next.1);
            }
            same
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_follow_the_merged_calls() {
        let mut durations = Durations::default();
        assert_eq!(durations.percentile_ns(0.5), None);
        durations.merge(&Durations::new(10, 20, vec![(10, 40), (20, 9)]));
        durations.merge(&Durations::new(20, 1001, vec![(20, 49), (1002, 2)]));
        assert_eq!(durations.buckets(), [(10, 40), (20, 58), (1002, 2)]);
        assert_eq!(durations.min_ns(), Some(10));
        assert_eq!(durations.mean_ns(), Some(35));
        assert_eq!(durations.percentile_ns(0.4), Some(10));
        assert_eq!(durations.percentile_ns(0.5), Some(20));
        assert_eq!(durations.percentile_ns(0.99), Some(1001));
    }
}
