//! What a program waits for and consumes, as its calls of locks, the allocator and I/O show it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Profile, Scope, Traffic};
use crate::ids::{ImageKey, RegionId};

/// Stand for all that there was no room for.
pub const OTHER_LOCKS: &str = "(other locks)";
pub const OTHER_FILES: &str = "(other files)";
/// How many waits and files [`Usage::trim`] leaves, once there are twice as many.
const KEPT: usize = 4096;

/// Figures that add up. They wrap, since a stored trace may hold anything.
pub trait Sum: Default {
    fn add(&mut self, other: &Self);
}

macro_rules! sums {
    ($($(#[$doc:meta])* $type:ident { $($(#[$field_doc:meta])* $field:ident),+ })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct $type {
            $($(#[$field_doc])* pub $field: u64),+
        }

        impl Sum for $type {
            fn add(&mut self, other: &Self) {
                $(self.$field = self.$field.wrapping_add(other.$field);)+
            }
        }
    )+};
}

sums! {
    /// A wait has no holder until it ends. It is then taken back, as a negative sum, and given to one.
    Waits { count, total_ns }
    /// A `realloc` is a free and an allocation.
    HeapUse {
        allocations,
        frees,
        /// As requested.
        bytes
    }
    /// An estimate, from samples.
    Allocated { blocks, bytes }
    /// Failed calls count, without bytes.
    FileUse { reads, read_bytes, read_ns, writes, written_bytes, write_ns, syncs, sync_ns }
}

impl Waits {
    pub fn negated(self) -> Self {
        Self { count: self.count.wrapping_neg(), total_ns: self.total_ns.wrapping_neg() }
    }

    /// A stretch of a run may hold the end of a wait without its beginning.
    fn within(self, all: Self) -> Self {
        let bound = |part: u64, all: u64| (part.cast_signed().max(0).cast_unsigned()).min(all);
        Self { count: bound(self.count, all.count), total_ns: bound(self.total_ns, all.total_ns) }
    }
}

impl FileUse {
    pub fn total_ns(&self) -> u64 {
        self.read_ns.saturating_add(self.write_ns).saturating_add(self.sync_ns)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LockKind {
    #[default]
    Mutex,
    RwLock,
    Condition,
    Barrier,
    Semaphore,
}

impl LockKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::RwLock => "rwlock",
            Self::Condition => "condition",
            Self::Barrier => "barrier",
            Self::Semaphore => "semaphore",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lock {
    pub kind: LockKind,
    /// Its place in a file, or else its address.
    pub name: String,
    /// The global or static variable that it is, or is a part of.
    pub variable: Option<String>,
}

impl Lock {
    /// What a reader knows it by. Unlike `name`, it may be that of another lock too.
    pub fn label(&self) -> &str {
        self.variable.as_ref().unwrap_or(&self.name)
    }
}

/// The regions at the two ends of a wait, where they are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Parties {
    pub waiter: Option<RegionId>,
    /// The last to unlock, signal or post it, or to reach the barrier, before the wait ended.
    pub holder: Option<RegionId>,
}

/// Of one thread.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub waits: BTreeMap<(Lock, Parties), Waits>,
    pub heap: HeapUse,
    /// By the region that called the allocator.
    pub allocated: BTreeMap<Option<RegionId>, Allocated>,
    pub files: BTreeMap<String, FileUse>,
    pub traffic: Traffic,
}

pub(super) fn add_all<K: Clone + Ord, V: Sum>(to: &mut BTreeMap<K, V>, from: &BTreeMap<K, V>) {
    for (key, value) in from {
        to.entry(key.clone()).or_default().add(value);
    }
}

impl Sum for Usage {
    fn add(&mut self, other: &Self) {
        add_all(&mut self.waits, &other.waits);
        self.heap.add(&other.heap);
        self.traffic.add(&other.traffic);
        add_all(&mut self.allocated, &other.allocated);
        add_all(&mut self.files, &other.files);
    }
}

impl Usage {
    /// Sums up all but the longest waits and the slowest files. Ended threads bring new ones without end.
    pub(super) fn trim(&mut self) {
        let other_lock = |(lock, _): (Lock, _)| {
            (Lock { name: OTHER_LOCKS.into(), variable: None, ..lock }, Parties::default())
        };
        keep_largest(&mut self.waits, |it| it.total_ns.cast_signed().unsigned_abs(), other_lock);
        keep_largest(&mut self.files, FileUse::total_ns, |_| OTHER_FILES.into());
    }
}

fn keep_largest<K: Ord, V: Sum>(
    sums: &mut BTreeMap<K, V>,
    size: impl Fn(&V) -> u64,
    other: impl Fn(K) -> K,
) {
    if sums.len() > 2 * KEPT {
        for (rank, (key, sum)) in ranked(std::mem::take(sums), size).into_iter().enumerate() {
            sums.entry(if rank < KEPT { key } else { other(key) }).or_default().add(&sum);
        }
    }
}

/// What a process holds, now or when it ended. Neither a pause nor a reset changes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heap {
    /// The usable bytes of its blocks. `None` if its allocator does not tell them.
    pub live_bytes: Option<u64>,
    pub peak_bytes: Option<u64>,
    /// Several threads have allocated, and each reports in steps.
    pub peak_is_estimate: bool,
    /// Requested bytes, estimated from samples.
    pub live_by_region: BTreeMap<Option<RegionId>, u64>,
}

/// One lock's waits in a scope. The regions are listed by falling time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LockRow {
    pub lock: Lock,
    pub image: ImageKey,
    pub waits: Waits,
    pub waiters: Vec<(Option<RegionId>, Waits)>,
    pub holders: Vec<(Option<RegionId>, Waits)>,
}

/// The heap of the processes in a scope.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HeapSummary {
    pub used: HeapUse,
    /// Summed over the processes.
    pub live_bytes: Option<u64>,
    /// Of the process that had the most.
    pub peak_bytes: Option<u64>,
    pub peak_is_estimate: bool,
    /// By falling bytes.
    pub regions: Vec<HeapRow>,
}

/// Estimates, from samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeapRow {
    pub region: Option<RegionId>,
    pub allocated: Allocated,
    pub live_bytes: u64,
}

fn ranked<K, V>(sums: BTreeMap<K, V>, size: impl Fn(&V) -> u64) -> Vec<(K, V)> {
    let mut list = Vec::from_iter(sums);
    list.sort_by_key(|(_, sum)| Reverse(size(sum)));
    list
}

impl Profile {
    /// By falling time waited.
    pub fn locks(&self, scope: Scope) -> Vec<LockRow> {
        type ByRegion = BTreeMap<Option<RegionId>, Waits>;
        let mut sums = BTreeMap::<_, (Waits, ByRegion, ByRegion)>::new();
        for (key, thread) in self.threads_in(scope) {
            for ((lock, parties), waits) in &thread.usage.waits {
                let (all, waiters, holders) = sums.entry((key.image, lock)).or_default();
                all.add(waits);
                waiters.entry(parties.waiter).or_default().add(waits);
                holders.entry(parties.holder).or_default().add(waits);
            }
        }
        let rows = ranked(sums, |sum| sum.0.total_ns).into_iter();
        rows.map(|((image, lock), (waits, waiters, mut holders))| {
            holders.values_mut().for_each(|part| *part = part.within(waits));
            // What is taken back differs a little from what was added, as the clock's rate is refined.
            holders.retain(|_, part| part.count > 0 || part.total_ns > waits.total_ns / 100);
            let [waiters, holders] = [waiters, holders].map(|all| ranked(all, |it| it.total_ns));
            LockRow { lock: lock.clone(), image, waits, waiters, holders }
        })
        .collect()
    }

    /// By falling time.
    pub fn files(&self, scope: Scope) -> Vec<(String, FileUse)> {
        let mut sums = BTreeMap::new();
        self.threads_in(scope).for_each(|(_, thread)| add_all(&mut sums, &thread.usage.files));
        ranked(sums, FileUse::total_ns)
    }

    /// What is live belongs to a process, so a thread's scope has that of its process.
    pub fn heap(&self, scope: Scope) -> HeapSummary {
        let (mut used, mut rows) = (HeapUse::default(), BTreeMap::<_, HeapRow>::new());
        for (_, thread) in self.threads_in(scope) {
            used.add(&thread.usage.heap);
            for (&region, allocated) in &thread.usage.allocated {
                rows.entry(region).or_default().allocated.add(allocated);
            }
        }
        let is_in_scope = |image| match scope {
            Scope::All => true,
            Scope::Process(own) => own == image,
            Scope::Thread(key) => key.image == image,
        };
        let processes = self.processes.iter().filter(|&(&image, _)| is_in_scope(image));
        let heaps = processes.filter_map(|(_, process)| process.heap.as_ref());
        for (&region, &bytes) in heaps.clone().flat_map(|heap| &heap.live_by_region) {
            let row = rows.entry(region).or_default();
            row.live_bytes = row.live_bytes.saturating_add(bytes);
        }
        let over_all = |figure: fn(&Heap) -> Option<u64>, combine: fn(u64, u64) -> u64| {
            heaps.clone().map(figure).reduce(|a, b| Some(combine(a?, b?)))?
        };
        let rows = ranked(rows, |row| row.allocated.bytes).into_iter();
        HeapSummary {
            used,
            live_bytes: over_all(|heap| heap.live_bytes, u64::saturating_add),
            peak_bytes: over_all(|heap| heap.peak_bytes, u64::max),
            peak_is_estimate: heaps.clone().any(|heap| heap.peak_is_estimate),
            regions: rows.map(|(region, row)| HeapRow { region, ..row }).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimming_keeps_the_totals_and_the_slowest_files() {
        let file =
            |ns: u64| (ns.to_string(), FileUse { reads: 1, read_ns: ns, ..Default::default() });
        let mut usage = Usage { files: (1..=10_000).map(file).collect(), ..Usage::default() };
        usage.trim();
        assert_eq!(usage.files.len(), KEPT + 1);
        assert_eq!(usage.files["10000"].read_ns, 10_000);
        assert_eq!(usage.files[OTHER_FILES].reads, 10_000 - KEPT as u64);
    }
}
