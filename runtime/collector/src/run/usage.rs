//! Reads what the wrappers have counted: waits for locks, the heap, and I/O.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use vtop_abi::segment::MAX_SITES;
use vtop_abi::usage::{Key, OpenWait, SOCKET_MARK, SUMS, Topic};
use vtop_shared::aggregator::{Catalog, ThreadAggregator};
use vtop_shared::ids::RegionId;
use vtop_shared::points::Point;
use vtop_shared::profile::usage::{
    Allocated, FileUse, Heap, HeapUse, Lock, LockKind, OTHER_FILES, OTHER_LOCKS, Parties, Sum,
    Usage, Waits,
};
use vtop_shared::profile::{Count, Counter, CounterId, Counters, Process, ThreadCounters};

use super::ledger::Ledger;
use super::space::{Loaded, Place, Space};
use crate::clock::Clock;
use crate::segment::Area;

const HEAP: &str = "heap";
const IO: &str = "I/O";
const ALLOCATIONS: &str = "heap-allocations";
const ALLOCATED_BYTES: &str = "heap-bytes";

/// What the wrappers add to the program's calls, for the estimate of the overhead.
const HEAP_COST_NS: u64 = 2;
const IO_COST_NS: u64 = 50;
const WAIT_COST_NS: u64 = 100;

/// One thread's sums at the last reading.
#[derive(Default)]
pub struct Tallies {
    sums: Vec<[u64; SUMS]>,
    heap: [u64; 3],
    /// The tick up to which the time of an open wait was last taken.
    taken_until: u64,
}

/// What the threads of an image have left on its heap.
#[derive(Default)]
pub struct Holdings {
    /// One thread's frees may be read before another's allocations, so these are signed.
    by_region: BTreeMap<Option<RegionId>, i64>,
    /// How many have allocated or freed.
    threads: u32,
    /// By site, as demangling is slow.
    marker_texts: BTreeMap<u32, String>,
}

/// Replaces `before`, and returns by how much it has grown, if at all.
fn growth<const N: usize>(before: &mut [u64; N], now: [u64; N]) -> Option<[u64; N]> {
    let before = std::mem::replace(before, now);
    (before != now).then(|| std::array::from_fn(|at| now[at].wrapping_sub(before[at])))
}

impl Tallies {
    /// Adds what is new at `at_ns` to `thread`, or drops it if tracing is off.
    pub fn read(
        &mut self,
        area: &Area,
        space: &mut Space,
        ledger: &mut Ledger,
        thread: &mut ThreadAggregator,
        at_ns: u64,
    ) {
        let mut usage = Usage::default();
        let open = &area.header().tallies.open_wait;
        if let Some((key, sums)) = self.take_open_wait(open, &ledger.clock, at_ns) {
            add(key, sums, space, ledger, &mut usage);
        }
        let heap = &area.header().heap;
        let now = [&heap.allocations, &heap.frees, &heap.bytes].map(|sum| sum.load(Relaxed));
        space.holdings.threads += u32::from(self.heap == [0; 3] && now != [0; 3]);
        if let Some([allocations, frees, bytes]) = growth(&mut self.heap, now) {
            usage.heap.add(&HeapUse { allocations, frees, bytes });
        }

        let tallies = area.used_tallies();
        self.sums.resize(self.sums.len().max(tallies.len()), [0; SUMS]);
        for (tally, before) in tallies.iter().zip(&mut self.sums) {
            // Pairs with the runtime's store of the tag.
            if let Some(key) = Key::from_words(tally.tag.load(Acquire), tally.subject.load(Relaxed))
                && let Some(new) =
                    growth(before, tally.sums.each_ref().map(|sum| sum.load(Relaxed)))
            {
                add(key, new, space, ledger, &mut usage);
            }
        }
        if !ledger.run.paused {
            add_to_counters(&usage, &mut ledger.next.counters, &mut thread.summary.counters);
            thread.add_wrapper_cost(cost_ns(&usage));
            thread.summary.usage.add(&usage);
        }
    }

    fn take_open_wait(
        &mut self,
        open: &OpenWait,
        clock: &Clock,
        at_ns: u64,
    ) -> Option<(Key, [u64; SUMS])> {
        // Pairs with the runtime's store.
        let since = Some(open.since.load(Acquire)).filter(|&since| since > OpenWait::BEGINNING)?;
        let key = Key::from_words(open.tag.load(Acquire), open.subject.load(Acquire))?;
        let passed_ns = at_ns.saturating_sub(clock.ns(since));
        let ticks = Some((passed_ns as f64 / clock.ns_per_tick()) as u64).filter(|&it| it > 0)?;
        let until = since.wrapping_add(ticks);
        // If this fails, the wait has ended, and the key may be that of the next.
        open.since.compare_exchange(since, until, Relaxed, Relaxed).ok()?;
        let is_new = std::mem::replace(&mut self.taken_until, until) != since;
        Some((key, [is_new.into(), ticks, 0, 0]))
    }
}

fn cost_ns(usage: &Usage) -> u64 {
    let heap = [usage.heap.allocations, usage.heap.frees].map(|calls| (calls, HEAP_COST_NS));
    let io = usage.files.values().flat_map(|it| [it.reads, it.writes]).map(|it| (it, IO_COST_NS));
    let waits = usage.waits.values().map(|waits| (waits.count, WAIT_COST_NS));
    let all = heap.into_iter().chain(io).chain(waits);
    all.fold(0, |sum: u64, (calls, each_ns)| sum.wrapping_add(calls.wrapping_mul(each_ns)))
}

/// The totals are counters as well, which gives them rates and a history.
fn add_to_counters(usage: &Usage, known: &mut Counters, own: &mut ThreadCounters) {
    let mut io = FileUse::default();
    usage.files.values().for_each(|file| io.add(file));
    for (group, name, unit, amount) in [
        (HEAP, ALLOCATIONS, "", usage.heap.allocations),
        (HEAP, "heap-frees", "", usage.heap.frees),
        (HEAP, ALLOCATED_BYTES, Counter::BYTES, usage.heap.bytes),
        (IO, "reads", "", io.reads),
        (IO, "read-bytes", Counter::BYTES, io.read_bytes),
        (IO, "writes", "", io.writes),
        (IO, "written-bytes", Counter::BYTES, io.written_bytes),
        (IO, "io-time", Counter::NANOSECONDS, io.total_ns()),
    ] {
        if amount > 0 {
            own.add_total(known.define(Counter::sum(group, name, unit)), Count::new(amount, false));
        }
    }
    for (region, Allocated { blocks, bytes }) in &usage.allocated {
        let Some(region) = *region else { continue };
        own.add_share(region, CounterId::of(ALLOCATIONS), Count::new(*blocks, true));
        own.add_share(region, CounterId::of(ALLOCATED_BYTES), Count::new(*bytes, true));
    }
}

/// Of the processes that are running.
pub fn read_live_bytes<'a>(processes: impl Iterator<Item = &'a Process>, ledger: &mut Ledger) {
    let all = processes.filter_map(|process| process.heap.as_ref()).map(|heap| heap.live_bytes);
    let sum = all.reduce(|a, b| Some(a?.saturating_add(b?))).flatten();
    if let Some(bytes) = sum.filter(|_| !ledger.run.paused) {
        let counters = &mut ledger.next.counters;
        let live = counters.define(Counter::level(HEAP, "heap-live", Counter::BYTES));
        counters.add_reading(live, bytes as f64);
    }
}

fn add(key: Key, sums: [u64; SUMS], space: &mut Space, ledger: &mut Ledger, usage: &mut Usage) {
    let [count, amount, bytes, _] = sums;
    let [_, ns, _, taken_ns] = sums.map(|ticks| (ticks as f64 * ledger.clock.ns_per_tick()) as u64);
    let [region, holder] =
        key.sites.map(|site| caller(space, &mut ledger.aggregator.catalog, site));
    let mut add_waits = |kind| {
        let lock = lock_at(space, kind, key.subject);
        let taken = Waits { count: sums[2], total_ns: taken_ns };
        let mut add = |holder, waits| {
            if waits != Waits::default() {
                let parties = Parties { waiter: region, holder };
                usage.waits.entry((lock.clone(), parties)).or_default().add(&waits);
            }
        };
        add(holder, Waits { count, total_ns: ns });
        // What was taken while the wait was open has had no holder so far.
        add(None, taken.negated());
        add(holder, taken);
    };
    let mut add_io = |new| usage.files.entry(file_name(space, key.subject)).or_default().add(&new);
    let none = FileUse::default();
    match key.topic {
        Topic::Mutex => add_waits(LockKind::Mutex),
        Topic::RwLock => add_waits(LockKind::RwLock),
        Topic::Condition => add_waits(LockKind::Condition),
        Topic::Barrier => add_waits(LockKind::Barrier),
        Topic::Semaphore => add_waits(LockKind::Semaphore),
        Topic::Read => add_io(FileUse { reads: count, read_ns: ns, read_bytes: bytes, ..none }),
        Topic::Write => {
            add_io(FileUse { writes: count, write_ns: ns, written_bytes: bytes, ..none })
        }
        Topic::Sync => add_io(FileUse { syncs: count, sync_ns: ns, ..none }),
        Topic::Message | Topic::MessageSize | Topic::Collective | Topic::Transfer => {
            super::mpi::add(key, sums, space, &mut usage.traffic);
        }
        Topic::Heap => {
            let allocated = Allocated { blocks: count, bytes: amount };
            if allocated != Allocated::default() {
                usage.allocated.entry(region).or_default().add(&allocated);
            }
            let live = space.holdings.by_region.entry(region).or_default();
            *live = live.wrapping_add_unsigned(bytes);
        }
    }
}

/// For an allocation of at least the size that `--mark-allocations` gives.
pub fn marker(space: &mut Space, site: u64, bytes: u64) -> Point {
    let site = (site % MAX_SITES as u64) as u32;
    let text = space.holdings.marker_texts.get(&site).cloned().unwrap_or_else(|| {
        let name = match space.place(space.return_address(site).wrapping_sub(1)) {
            Place::File(Loaded { file, .. }, address) => {
                file.module.region_at(address).map(|region| file.module.region(region).name)
            }
            _ => None,
        };
        let text = name.map_or("allocation".into(), |name| format!("allocation in {name}"));
        space.holdings.marker_texts.insert(site, text.clone());
        text
    });
    Point::Marker { text, value: Some(bytes as f64) }
}

fn caller(space: &mut Space, catalog: &mut Catalog, site: u32) -> Option<RegionId> {
    let region = (site != 0).then(|| space.call(catalog, site))??.caller?;
    Some(catalog.id(region))
}

fn lock_at(space: &Space, kind: LockKind, address: u64) -> Lock {
    let (name, variable) = match space.place(address) {
        Place::File(loaded, offset) => {
            let module = &loaded.file.module;
            (format!("{}+{offset:#x}", module.file_name()), module.variable_at(offset))
        }
        _ if address == 0 => (OTHER_LOCKS.into(), None),
        _ => (format!("{address:#x}"), None),
    };
    Lock { kind, name, variable }
}

fn file_name(space: &Space, number: u64) -> String {
    let name = space.control().files.names.get((number as usize).wrapping_sub(1));
    match name.map(|name| Vec::from_iter(name.bytes())).as_deref() {
        None => OTHER_FILES.into(),
        Some([SOCKET_MARK, address @ ..]) => {
            format!("socket {}", socket_name(address).unwrap_or_default())
        }
        Some(path) => String::from_utf8_lossy(path).into_owned(),
    }
}

/// Of a `sockaddr`.
fn socket_name(address: &[u8]) -> Option<String> {
    use rustix::net::AddressFamily;
    let (family, rest) = address.split_first_chunk()?;
    let port = || rest.first_chunk().copied().map(u16::from_be_bytes);
    Some(match AddressFamily::from_raw(u16::from_ne_bytes(*family)) {
        AddressFamily::INET => {
            SocketAddr::from((*rest.get(2..)?.first_chunk::<4>()?, port()?)).to_string()
        }
        AddressFamily::INET6 => {
            SocketAddr::from((*rest.get(6..)?.first_chunk::<16>()?, port()?)).to_string()
        }
        // A zero byte starts an abstract name, and ends a path.
        _ => String::from_utf8_lossy(rest).trim_end_matches('\0').replace('\0', "@"),
    })
}

/// The heap of an image whose threads have just been read. `None` if it has not used one.
pub fn heap<'a>(space: &Space, areas: impl Iterator<Item = &'a Area>) -> Option<Heap> {
    let (shared, holdings) = (&space.control().heap.0, &space.holdings);
    let reported = shared.live.load(Relaxed);
    let (mut live, mut peak) = (reported, shared.peak.load(Relaxed));
    for thread in areas.map(|area| &area.header().heap) {
        live = live.wrapping_add(thread.held.load(Relaxed));
        peak = peak.max(reported.wrapping_add(thread.most_held.load(Relaxed)));
    }
    let known = |bytes: i64| (shared.is_unsized.load(Relaxed) == 0).then_some(bytes.max(0) as u64);
    let held = holdings.by_region.iter().filter(|&(_, &bytes)| bytes > 0);
    (holdings.threads > 0).then(|| Heap {
        live_bytes: known(live),
        peak_bytes: known(peak.max(live)),
        peak_is_estimate: holdings.threads > 1,
        live_by_region: held.map(|(&region, bytes)| (region, bytes.unsigned_abs())).collect(),
    })
}
