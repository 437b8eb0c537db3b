//! Random values of the model, for the property tests of whatever stores or sends them.

use proptest::collection::{btree_map, btree_set, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::ids::{HostId, ImageKey, PathId, RegionId, ThreadKey};
use crate::profile::gpu;
use crate::profile::usage::{
    Allocated, FileUse, Heap, HeapUse, Lock, LockKind, Parties, Usage, Waits,
};
use crate::profile::{
    CallerStats, Communicator, CommunicatorId, Count, Counter, CounterId, Counters, Durations,
    Ending, LastSeen, Module, Notice, Path, PathStats, Process, Profile, Region, RegionStats, Run,
    Schedule, Span, Thread, ThreadCounters, ThreadTimes, TimeBasis, Timing, WaitReason,
};
use crate::profile::{Traffic, Volume};

/// The same cases in every run, unless `PROPTEST_RNG_SEED` asks for others.
pub fn seeded(cases: u32) -> ProptestConfig {
    let config = ProptestConfig { cases, failure_persistence: None, ..ProptestConfig::default() };
    match config.rng_seed {
        RngSeed::Random => ProptestConfig { rng_seed: RngSeed::Fixed(1), ..config },
        RngSeed::Fixed(_) => config,
    }
}

pub fn thread_key(serial: u32) -> ThreadKey {
    ThreadKey { image: ImageKey { host: HostId(0), serial: 1 }, serial }
}

/// Of every magnitude.
fn number() -> impl Strategy<Value = u64> {
    (any::<u64>(), 0..64_u32).prop_map(|(bits, shift)| bits >> shift)
}

fn numbers<const N: usize>() -> impl Strategy<Value = [u64; N]> {
    proptest::array::uniform(number())
}

fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..6).prop_map(String::from_iter)
}

fn region_id() -> impl Strategy<Value = RegionId> {
    (0..6_u64).prop_map(|offset| RegionId::of_function(b"app", offset))
}

fn path_id() -> impl Strategy<Value = PathId> {
    region_id().prop_map(|region| PathId::ROOT.child(region))
}

fn span() -> impl Strategy<Value = Span> {
    numbers().prop_map(|[a, b]| Span { start_ns: a.min(b), end_ns: a.max(b) })
}

pub fn ending() -> impl Strategy<Value = Ending> {
    prop_oneof![
        any::<u8>().prop_map(Ending::Exited),
        Just(Ending::Replaced),
        any::<Option<u8>>().prop_map(Ending::Killed),
        Just(Ending::Unseen),
    ]
}

prop_compose! {
    fn region_stats()(
        n in numbers::<9>(), signed in any::<[i64; 2]>(), thinned: bool,
        buckets in btree_map(number(), number(), 0..4),
    ) -> RegionStats {
        let mut durations = Durations::default();
        durations.merge(&Durations::new(n[5], n[6], buckets.into_iter().collect()));
        RegionStats {
            calls: n[0], timed_calls: n[1], thinned, self_ns: signed[0], total_ns: signed[1],
            self_estimated_ns: n[2], total_estimated_ns: n[3], waiting_ns: n[4], durations,
            work_ns: n[7] as i64, work_is_estimate: n[8] % 2 == 1,
        }
    }
}

fn counter_id() -> impl Strategy<Value = CounterId> {
    (0..3_u64).prop_map(CounterId)
}

fn count() -> impl Strategy<Value = Count> {
    any::<(i64, bool, i64)>().prop_map(|(value, estimated, provisional)| Count {
        value,
        estimated,
        provisional,
    })
}

prop_compose! {
    fn thread_counters()(
        totals in btree_map(counter_id(), count(), 0..3),
        regions in vec(((region_id(), counter_id()), count()), 0..3),
    ) -> ThreadCounters {
        ThreadCounters { totals, regions: regions.into_iter().collect() }
    }
}

prop_compose! {
    fn schedule()(
        parent_tid: Option<u32>, created_in in option::of(region_id()), cpu: Option<u32>,
        waits in btree_map(
            (option::of(region_id()), proptest::sample::select(&WaitReason::ALL)), number(), 0..3,
        ),
    ) -> Schedule {
        Schedule { parent_tid, created_in, cpu, waits }
    }
}

prop_compose! {
    /// Readings are whole, so that their sums are exact in any order.
    fn counters()(
        definitions in vec((text(), text(), text(), any::<bool>()), 0..2),
        readings in vec((counter_id(), any::<i16>()), 0..3), no_hardware in option::of(text()),
    ) -> Counters {
        let mut counters = Counters { no_hardware, ..Counters::default() };
        for (name, unit, group, is_level) in definitions {
            counters.define(Counter { name, unit, group, is_level });
        }
        readings.into_iter().for_each(|(id, value)| counters.add_reading(id, value.into()));
        counters
    }
}

prop_compose! {
    fn stream()(
        n in numbers::<7>(), region in region_id(), call in option::of(region_id()), has_shape: bool,
    ) -> gpu::Stream {
        let shape = gpu::Shape { grid: [n[0] as u32, 2, 1], block: [32, 1, 3], registers: 8, shared_bytes: n[1] as u32 };
        let work = gpu::Work {
            bytes: n[2], graph_nodes: n[3], shape: has_shape.then_some(shape), delay_ns: n[4],
            launches: [(gpu::Launcher { call, region: Some(region) }, n[5])].into(),
        };
        gpu::Stream { device: gpu::DeviceId(n[6] % 2), id: n[0] as u32, work: [(region, work)].into_iter().collect() }
    }
}

prop_compose! {
    fn gpus()(
        n in numbers::<6>(), has_driver: bool, problem in option::of(text()), name in text(),
    ) -> gpu::Gpus {
        let device = gpu::Device {
            label: "gpu0".into(), uuid: name.clone(), name, busy_ns: n[0], observed_ns: n[1],
            known_until_ns: n[2], synchronizations: n[3],
        };
        gpu::Gpus { has_driver, problem, dropped_records: n[4], devices: [(gpu::DeviceId(n[5] % 2), device)].into() }
    }
}

prop_compose! {
    fn thread()(
        (counters, schedule, stream) in (thread_counters(), schedule(), option::weighted(0.2, stream())),
        n in numbers::<9>(), name in text(), ended_ns in option::of(number()),
        last_seen in option::of((number(), vec(region_id(), 0..3))),
        regions in vec((region_id(), region_stats()), 0..4),
        paths in vec((path_id(), numbers::<3>()), 0..3),
        callers in vec(((region_id(), region_id()), numbers::<2>()), 0..3),
        births in vec(((region_id(), region_id()), number()), 0..2),
        usage in option::weighted(0.3, usage()),
    ) -> Thread {
        let path = |(id, [timed_calls, ns, estimated_ns]): (_, [u64; 3])| {
            (id, PathStats { timed_calls, self_ns: (ns as i64).wrapping_neg(), estimated_ns })
        };
        let caller = |(pair, [calls, total_ns]): (_, [u64; 2])| (pair, CallerStats { calls, total_ns });
        Thread {
            stream, gpu_launches: n[0], serves_mpi: n[1] % 4 == 3,
            pid: n[0] as u32, tid: n[1] as u32, name, started_ns: n[2], ended_ns, folded: n[3],
            last_seen: last_seen.map(|(at_ns, stack)| LastSeen { at_ns, stack }),
            times: ThreadTimes {
                busy_ns: n[4], runnable_ns: n[5], idle_ns: n[6], timing_ns: n[7], overhead_ns: n[8], hidden_ns: n[8] / 2,
            },
            regions: regions.into_iter().collect(),
            paths: paths.into_iter().map(path).collect(),
            loops: callers.iter().map(|&(pair, [_, ns])| (pair, ns)).collect(),
            callers: callers.into_iter().map(caller).collect(),
            counters, schedule,
            births: births.into_iter().collect(),
            usage: usage.unwrap_or_default(),
        }
    }
}

prop_compose! {
    fn run()(
        command in vec(text(), 0..3), host_name in text(), pid: u32, start_unix_ns: u64,
        trace_directory in option::of(text()), flags: [bool; 6], ending in option::of(ending()),
        timing in btree_map(region_id(), prop_oneof![Just(Timing::Full), Just(Timing::Muted)], 0..3),
    ) -> Run {
        let [times_every_call, paused, has_terminal, finished, has_perf, measures_resources] = flags;
        let basis = if has_perf { TimeBasis::Samples } else { TimeBasis::ScaledCalls };
        Run {
            command, host_name, pid, start_unix_ns, trace_directory, times_every_call, basis, paused,
            timing, has_terminal, ending, finished, measures_resources,
        }
    }
}

prop_compose! {
    fn module()(
        path in text(), build_id in vec(any::<u8>(), 0..4), functions: u32, patched: u32, stripped: bool,
    ) -> Module {
        Module { path, build_id, functions, patched, stripped }
    }
}

prop_compose! {
    fn region()(name in text(), module in text(), group in text(), offset in number(), counted: bool,
        source in proptest::option::of((text(), any::<u32>()))) -> Region {
        let source = source.map(|(file, line)| crate::profile::Source { file, line });
        Region { name, module, group, offset, counted, source }
    }
}

prop_compose! {
    fn process()(
        pid: u32, parent in option::of(image_key()), command in vec(text(), 0..3),
        ending in option::of(ending()), heap in option::of(heap()), rank: Option<u32>,
    ) -> Process {
        Process { pid, parent, command, ending, heap, rank }
    }
}

prop_compose! {
    fn usage()(
        n in numbers::<15>(), name in text(), waiter in option::of(region_id()),
        holder in option::of(region_id()), variable in option::of(text()),
        kind in prop_oneof![Just(LockKind::Mutex), Just(LockKind::Semaphore)],
    ) -> Usage {
        let wait = (Lock { kind, name: name.clone(), variable }, Parties { waiter, holder });
        let file = FileUse {
            reads: n[7], read_bytes: n[8], read_ns: n[9], writes: n[10], written_bytes: n[11],
            write_ns: n[12], syncs: n[13], sync_ns: n[14],
        };
        let volume = Volume { count: n[0], sent_bytes: n[1], received_bytes: n[2] };
        let mut traffic = Traffic { unplaced: volume, ..Traffic::default() };
        traffic.messages.add_between(n[3] as u32 % 3, n[4] as u32 % 3, volume);
        traffic.transfers.add_between(n[5] as u32, n[6] as u32, volume);
        traffic.sizes.insert(n[7] as u8, volume);
        traffic.collectives.insert(name.clone(), volume);
        Usage {
            waits: [(wait, Waits { count: n[0], total_ns: n[1] })].into(),
            heap: HeapUse { allocations: n[2], frees: n[3], bytes: n[4] },
            allocated: [(waiter, Allocated { blocks: n[5], bytes: n[6] })].into(),
            files: [(name, file)].into(),
            traffic,
        }
    }
}

prop_compose! {
    fn heap()(
        live_bytes in option::of(number()), peak_bytes in option::of(number()), peak_is_estimate: bool,
        live_by_region in btree_map(option::of(region_id()), number(), 0..3),
    ) -> Heap {
        Heap { live_bytes, peak_bytes, peak_is_estimate, live_by_region }
    }
}

prop_compose! {
    fn communicator()(name in text(), ranks in vec(any::<u32>(), 0..3)) -> Communicator {
        Communicator { name, ranks }
    }
}

prop_compose! {
    fn host()(name in text(), clock_error_ns in option::of(number())) -> crate::profile::Host {
        crate::profile::Host { name, clock_error_ns, is_lost: false }
    }
}

fn image_key() -> impl Strategy<Value = ImageKey> {
    (1..4_u32).prop_map(|serial| ImageKey { host: HostId(0), serial })
}

prop_compose! {
    pub fn profile()(
        span in span(), pauses in vec(span(), 0..2), lost_events in number(), run in option::of(run()),
        notices in btree_set(text().prop_map(Notice), 0..2), modules in btree_set(module(), 0..2),
        regions in vec((region_id(), region()), 0..3),
        paths in vec((path_id(), region_id()), 0..3),
        processes in btree_map(image_key(), process(), 0..2),
        threads in btree_map((0..4_u32).prop_map(thread_key), thread(), 0..3),
        (counters, gpus) in (counters(), gpus()),
        hosts in btree_map((0..3_u32).prop_map(HostId), host(), 0..2),
        communicators in btree_map((0..3_u64).prop_map(CommunicatorId), communicator(), 0..2),
    ) -> Profile {
        let path = |(parent, region): (PathId, _)| (parent.child(region), Path { parent, region });
        Profile {
            span, pauses, lost_events, run, notices, modules, regions: regions.into_iter().collect(),
            paths: paths.into_iter().map(path).collect(), processes, threads, counters, gpus,
            hosts, communicators,
        }
    }
}
