//! Counters and waits as lines, for the tables, the JSON and the screen.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{Counter, CounterId, Counts, Level, Profile, Ratio, Scope, WaitReason};

use super::sheet::Value::{Amount, Count, Flag, Share, Text, Time};
use super::sheet::{Sheet, field};
use super::threads::thread_name;
use crate::text::{self, Charset};

const UNIT_CELLS: usize = 8;
pub const OUTSIDE_REGIONS: &str = "(no region)";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Sum,
    Level,
    Ratio,
}

/// A sum or a ratio is a level with one reading.
#[derive(Clone, Copy, Default)]
pub struct Line<'a> {
    pub name: &'a str,
    pub unit: &'a str,
    pub group: &'a str,
    pub kind: Kind,
    pub level: Level,
    pub is_estimate: bool,
}

/// Ratios first. Levels are those of the whole run in any scope.
pub fn lines(profile: &Profile, scope: Scope) -> Vec<Line<'_>> {
    let counts = with_zeros(profile, profile.counts(scope));
    let levels = profile.counters.in_order().into_iter().filter_map(|(id, counter)| {
        let Counter { name, unit, group, .. } = counter;
        let (kind, level, is_estimate) = match counts.get(&id) {
            Some(count) => (Kind::Sum, Level::of(count.amount() as f64), count.is_estimate()),
            None => (Kind::Level, *profile.counters.levels.get(&id)?, false),
        };
        Some(Line { name, unit, group, kind, level, is_estimate })
    });
    ratios(&counts).chain(levels).collect()
}

pub fn ratios<'a>(counts: &Counts) -> impl Iterator<Item = Line<'a>> {
    Ratio::ALL.iter().filter_map(|ratio| {
        let (value, is_estimate) = ratio.of(counts)?;
        let (name, group, level) = (ratio.name, Counter::HARDWARE, Level::of(value));
        Some(Line { name, unit: "", group, kind: Kind::Ratio, level, is_estimate })
    })
}

/// A sum that is measured and has no count is zero.
pub fn with_zeros(profile: &Profile, mut counts: Counts) -> Counts {
    for (&id, _) in profile.counters.definitions.iter().filter(|(_, it)| !it.is_level) {
        counts.entry(id).or_default();
    }
    counts
}

/// `whole` spells a plain whole number.
pub fn spell(value: f64, unit: &str, charset: Charset, whole: fn(u64) -> String) -> String {
    match unit {
        Counter::NANOSECONDS if value >= 0.0 => charset.duration(value as u64),
        Counter::BYTES if value >= 0.0 => text::bytes(value as u64),
        _ if !unit.is_empty() => {
            format!("{} {}", spell(value, "", charset, whole), charset.name(unit, UNIT_CELLS))
        }
        _ if value != 0.0 && !(0.01..1e18).contains(&value.abs()) => format!("{value:.2e}"),
        _ if value >= 100.0 || (value >= 0.0 && value.fract() == 0.0) => {
            whole(value.round() as u64)
        }
        _ => format!("{value:.2}"),
    }
}

/// A region, its share of a counter, and whether that is an estimate.
type RegionShare = (RegionId, u64, bool);

/// For each counter, the regions that have a share of it, the largest first.
pub fn shares(profile: &Profile, scope: Scope) -> FxHashMap<CounterId, Vec<RegionShare>> {
    let mut all = FxHashMap::<_, Vec<_>>::default();
    for (region, counts) in profile.counts_by_region(scope) {
        for (counter, count) in counts {
            all.entry(counter).or_default().push((region, count.amount(), count.is_estimate()));
        }
    }
    for shares in all.values_mut() {
        shares.sort_unstable_by_key(|&(region, amount, _)| (Reverse(amount), region));
    }
    all
}

/// The longest first.
pub fn longest_waits(
    profile: &Profile,
    scope: Scope,
) -> Vec<((Option<RegionId>, WaitReason), u64)> {
    let mut waits: Vec<_> = profile.waits(scope).into_iter().filter(|it| it.1 > 0).collect();
    waits.sort_by_key(|&(_, idle_ns)| Reverse(idle_ns));
    waits
}

pub(super) fn totals(profile: &Profile) -> Sheet {
    Sheet::new(Line::default(), lines(profile, Scope::All), |line| {
        let amount = |value| Amount(value, line.unit.into());
        let of_level = |value| (line.kind == Kind::Level).then(|| amount(value));
        vec![
            field("name", "COUNTER", Text(line.name.into())),
            field("group", "GROUP", Text(line.group.into())),
            field("value", "VALUE", amount(line.level.last)).estimate(line.is_estimate),
            field("min", "MIN", of_level(line.level.min)),
            field("mean", "MEAN", of_level(line.level.mean())),
            field("max", "MAX", of_level(line.level.max)),
            field("samples", "", Count(line.level.samples)),
            field("unit", "", Text(line.unit.into())),
            field("estimated", "", Flag(line.is_estimate)),
        ]
    })
}

pub(super) fn by_region(profile: &Profile) -> Sheet {
    let shares = shares(profile, Scope::All);
    parts(profile, "REGION", |counter| {
        let named = |&(region, amount, is_estimate): &RegionShare| {
            (profile.region_name(region).into(), amount, is_estimate)
        };
        shares.get(&counter).into_iter().flatten().map(named).collect()
    })
}

pub(super) fn by_thread(profile: &Profile) -> Sheet {
    parts(profile, "THREAD", |counter| {
        let counts = profile.threads.values().filter_map(|thread| {
            let count = thread.counters.totals.get(&counter).filter(|count| count.value > 0)?;
            let tid = if thread.folded == 0 { format!(" {}", thread.tid) } else { String::new() };
            Some((thread_name(thread) + &tid, count.amount(), count.is_estimate()))
        });
        counts.collect()
    })
}

/// `of` gives a counter's parts: a name, an amount and whether that is an estimate.
fn parts(
    profile: &Profile,
    heading: &'static str,
    of: impl Fn(CounterId) -> Vec<(String, u64, bool)>,
) -> Sheet {
    let counters = profile.counters.in_order().into_iter();
    let rows = counters.flat_map(|(id, counter)| of(id).into_iter().map(move |it| (counter, it)));
    let blank = (&Counter::default(), Default::default());
    Sheet::new(blank, rows, |(counter, (name, amount, is_estimate))| {
        vec![
            field("name", heading, Text(name)),
            field("counter", "COUNTER", Text(counter.name.clone())),
            field("value", "VALUE", Amount(amount as f64, counter.unit.clone()))
                .estimate(is_estimate),
            field("estimated", "", Flag(is_estimate)),
        ]
    })
}

pub(super) fn waits(profile: &Profile) -> Sheet {
    let lifetime_ns = profile.overview(Scope::All).times.lifetime_ns().max(1);
    let waits = longest_waits(profile, Scope::All);
    Sheet::new(Default::default(), waits, |((region, reason), idle_ns)| {
        let name = region.map_or(OUTSIDE_REGIONS, |region| profile.region_name(region));
        vec![
            field("name", "REGION", Text(name.into())),
            field("idle_ns", "IDLE", Time(idle_ns)).estimate(true),
            field("idle_rate", "IDLE%", Share(idle_ns as f64 / lifetime_ns as f64)).estimate(true),
            field("reason", "REASON", Text(reason.name().into())),
        ]
    })
}
