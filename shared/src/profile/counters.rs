//! Named counters, from any source.
//!
//! A counter is either a sum, which threads and their regions have shares of (page faults), or a
//! level of the whole run, which is read now and then (resident memory).

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Profile, Scope};
use crate::ids::RegionId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CounterId(#[serde(with = "postcard::fixint::le")] pub u64);

impl CounterId {
    pub fn of(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()))
    }
}

/// A sum that is defined is measured, so a thread without a count of it has zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    pub name: String,
    /// [`Counter::NANOSECONDS`], [`Counter::BYTES`], or empty for a plain number.
    pub unit: String,
    pub group: String,
    pub is_level: bool,
}

impl Counter {
    pub const NANOSECONDS: &str = "ns";
    pub const BYTES: &str = "bytes";
    pub const HARDWARE: &str = "hardware";
    pub const SOFTWARE: &str = "software";
    pub const RUSAGE: &str = "rusage";
    pub const MACHINE: &str = "machine";

    pub fn sum(group: &str, name: &str, unit: &str) -> Self {
        Self { name: name.into(), unit: unit.into(), group: group.into(), is_level: false }
    }

    pub fn level(group: &str, name: &str, unit: &str) -> Self {
        Self { is_level: true, ..Self::sum(group, name, unit) }
    }
}

/// A part of a sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    /// Signed, because a later summary may correct an earlier one.
    pub value: i64,
    pub estimated: bool,
    /// One for each summary whose value awaits a correction, which takes them all back. So it is
    /// zero only over a stretch that holds both.
    pub provisional: i64,
}

impl Count {
    pub fn new(value: u64, estimated: bool) -> Self {
        Self { value: value as i64, estimated, provisional: 0 }
    }

    pub fn add(&mut self, other: Self) {
        self.value = self.value.wrapping_add(other.value);
        self.estimated |= other.estimated;
        self.provisional = self.provisional.wrapping_add(other.provisional);
    }

    pub fn amount(self) -> u64 {
        self.value.max(0).unsigned_abs()
    }

    pub fn is_estimate(self) -> bool {
        self.estimated || self.provisional != 0
    }

    /// For sums over threads, in which one's correction says nothing about another's value.
    fn settled(self) -> Self {
        Self::new(self.amount(), self.is_estimate())
    }
}

/// The readings of a level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Level {
    pub samples: u64,
    pub min: f64,
    pub max: f64,
    pub sum: f64,
    pub last: f64,
    pub squares: f64,
}

impl Level {
    pub fn of(value: f64) -> Self {
        Self { samples: 1, min: value, max: value, sum: value, last: value, squares: value * value }
    }

    pub fn mean(&self) -> f64 {
        self.sum / self.samples as f64
    }

    /// A trace of format 1 has no squares, so its readings count as alike.
    pub fn sum_of_squares(&self) -> f64 {
        self.squares.max(self.sum * self.mean())
    }

    fn merge(&mut self, later: &Self) {
        self.squares += later.squares;
        self.samples = self.samples.wrapping_add(later.samples);
        (self.min, self.max) = (self.min.min(later.min), self.max.max(later.max));
        (self.sum, self.last) = (self.sum + later.sum, later.last);
    }
}

/// What a profile knows of counters, apart from its threads' sums.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    pub definitions: BTreeMap<CounterId, Counter>,
    pub levels: BTreeMap<CounterId, Level>,
    /// Why there are no hardware counters, and what to do about it.
    pub no_hardware: Option<String>,
}

impl Counters {
    pub fn define(&mut self, counter: Counter) -> CounterId {
        let id = CounterId::of(&counter.name);
        self.definitions.insert(id, counter);
        id
    }

    pub fn add_reading(&mut self, counter: CounterId, value: f64) {
        self.add_level(counter, &Level::of(value));
    }

    pub fn add_level(&mut self, counter: CounterId, later: &Level) {
        self.levels.entry(counter).and_modify(|level| level.merge(later)).or_insert(*later);
    }

    pub(super) fn merge(&mut self, later: &Self) {
        self.definitions.extend(later.definitions.iter().map(|(&id, it)| (id, it.clone())));
        later.levels.iter().for_each(|(&id, level)| self.add_level(id, level));
        if later.no_hardware.is_some() {
            self.no_hardware.clone_from(&later.no_hardware);
        }
    }

    /// The hardware's first, then by group and name.
    pub fn in_order(&self) -> Vec<(CounterId, &Counter)> {
        let first = [Counter::HARDWARE, Counter::SOFTWARE, Counter::RUSAGE];
        let rank = |group: &str| first.iter().position(|&it| it == group).unwrap_or(first.len());
        let mut all: Vec<_> = self.definitions.iter().map(|(&id, it)| (id, it)).collect();
        all.sort_by_key(|&(_, it)| (rank(&it.group), &it.group, &it.name));
        all
    }
}

pub type Counts = BTreeMap<CounterId, Count>;

/// One thread's sums.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadCounters {
    pub totals: Counts,
    /// Each region's own, without its callees'.
    pub regions: FxHashMap<(RegionId, CounterId), Count>,
}

impl ThreadCounters {
    pub fn add_total(&mut self, counter: CounterId, count: Count) {
        if count != Count::default() {
            self.totals.entry(counter).or_default().add(count);
        }
    }

    /// Leaves the thread's total as it is.
    pub fn add_share(&mut self, region: RegionId, counter: CounterId, count: Count) {
        self.regions.entry((region, counter)).or_default().add(count);
    }

    pub(super) fn add(&mut self, other: &Self) {
        other.totals.iter().for_each(|(&id, &it)| self.totals.entry(id).or_default().add(it));
        other.regions.iter().for_each(|(&(region, id), &it)| self.add_share(region, id, it));
    }
}

/// One counter over another, under a name of its own.
pub struct Ratio {
    pub name: &'static str,
    of: &'static str,
    per: &'static str,
    factor: f64,
}

impl Ratio {
    pub const ALL: [Self; 3] = [
        Self { name: "IPC", of: "instructions", per: "cycles", factor: 1.0 },
        Self { name: "cache-MPKI", of: "cache-misses", per: "instructions", factor: 1e3 },
        Self { name: "branch-MPKI", of: "branch-misses", per: "instructions", factor: 1e3 },
    ];

    /// The value, and whether it is an estimate. `None` unless both counters have counted.
    pub fn of(&self, counts: &Counts) -> Option<(f64, bool)> {
        let count = |name| counts.get(&CounterId::of(name)).filter(|count| count.value > 0);
        let (of, per) = (count(self.of)?, count(self.per)?);
        let value = self.factor * of.value as f64 / per.value as f64;
        Some((value, of.is_estimate() || per.is_estimate()))
    }
}

impl Profile {
    pub fn counts(&self, scope: Scope) -> Counts {
        let mut sums = Counts::new();
        for (&id, count) in self.threads_in(scope).flat_map(|(_, it)| &it.counters.totals) {
            sums.entry(id).or_default().add(count.settled());
        }
        sums
    }

    pub fn counts_by_region(&self, scope: Scope) -> FxHashMap<RegionId, Counts> {
        let mut sums = FxHashMap::<_, Counts>::default();
        for (&(region, id), count) in self.threads_in(scope).flat_map(|it| &it.1.counters.regions) {
            sums.entry(region).or_default().entry(id).or_default().add(count.settled());
        }
        sums
    }
}
