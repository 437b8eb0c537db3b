//! The stored form of the profile model. What is listed here is frozen: add a field at the end of
//! its record, a section under a new tag and a variant under a new number, and change nothing else.

use super::stored::{Stored, plain, put_all, put_sized, record, take_field, take_sized};
use crate::events::ThreadState;
use crate::ids::{HostId, ImageKey, PathId, RegionId, ThreadKey};
use crate::profile::gpu::{Device, DeviceId, Gpus, Launcher, Shape, Stream, Work};
use crate::profile::usage::{
    Allocated, FileUse, Heap, HeapUse, Lock, LockKind, Parties, Usage, Waits,
};
use crate::profile::{
    CallerStats, Communicator, CommunicatorId, Count, Counter, CounterId, Counters, Durations,
    Ending, Host, LastSeen, Level, Matrix, Module, Notice, Path, PathStats, Process, Profile,
    Region, RegionStats, Run, Schedule, Source, Span, Thread, ThreadCounters, ThreadTimes,
    TimeBasis, Timing, Traffic, Volume, WaitReason,
};

macro_rules! sections {
    ($($tag:literal $field:ident),+) => {
        impl Stored for Profile {
            fn put(&self, out: &mut Vec<u8>) {
                let Self { $($field),+ } = self;
                put_sized(out, |out| {$(
                    u32::put(&$tag, out);
                    put_sized(out, |out| $field.put(out));
                )+});
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                let mut sections = take_sized(input)?;
                let mut profile = Self::default();
                while !sections.is_empty() {
                    let tag = u32::take(&mut sections)?;
                    let mut section = take_sized(&mut sections)?;
                    match tag {
                        $($tag => profile.$field = Stored::take(&mut section)?,)+
                        _ => {}
                    }
                }
                Some(profile)
            }
        }
    };
}

sections!(
    1 span, 2 pauses, 3 lost_events, 4 run, 5 notices, 6 modules, 7 regions, 8 paths, 9 processes,
    10 threads, 11 counters, 12 communicators, 13 hosts, 14 gpus
);

record!(Span: start_ns, end_ns);
record!(Run: command, host_name, pid, start_unix_ns, trace_directory, times_every_call, basis,
    paused, timing, has_terminal, ending, finished, measures_resources);
record!(Host: name, clock_error_ns, is_lost);
record!(Module: path, build_id, functions, patched, stripped);
record!(Region: name, module, group, offset, counted, source);
record!(Source: file, line);
record!(Process: pid, parent, command, ending, heap, rank);
record!(Communicator: name, ranks);
record!(Thread: pid, tid, name, started_ns, ended_ns, folded, last_seen, times, regions, paths,
    callers, counters, schedule, usage, births, stream, gpu_launches, loops, serves_mpi);
record!(LastSeen: at_ns, stack);
record!(ThreadTimes: busy_ns, runnable_ns, idle_ns, timing_ns, overhead_ns, hidden_ns);
record!(RegionStats: calls, timed_calls, thinned, self_ns, total_ns, self_estimated_ns,
    total_estimated_ns, waiting_ns, durations, work_ns, work_is_estimate);
record!(PathStats: timed_calls, self_ns, estimated_ns);
record!(CallerStats: calls, total_ns);
record!(Counters: definitions, levels, no_hardware);
record!(Counter: name, unit, group, is_level);
record!(Level: samples, min, max, sum, last, squares);
record!(ThreadCounters: totals, regions);
record!(Count: value, estimated, provisional);
record!(Schedule: parent_tid, created_in, cpu, waits);

record!(Usage: waits, heap, allocated, files, traffic);
record!(Traffic: messages, sizes, transfers, collectives, unplaced);
record!(Matrix: steps);
record!(Volume: count, sent_bytes, received_bytes);
record!(Lock: kind, name, variable);
record!(Parties: waiter, holder);
record!(Waits: count, total_ns);
record!(HeapUse: allocations, frees, bytes);
record!(Allocated: blocks, bytes);
record!(Heap: live_bytes, peak_bytes, peak_is_estimate, live_by_region);
record!(FileUse: reads, read_bytes, read_ns, writes, written_bytes, write_ns, syncs, sync_ns);

record!(Gpus: has_driver, problem, dropped_records, devices);
record!(Device: label, name, uuid, busy_ns, observed_ns, known_until_ns, synchronizations);
record!(Stream: device, id, work);
record!(Work: bytes, graph_nodes, shape, delay_ns, launches);
record!(Launcher: call, region);
plain!(DeviceId, Shape);

plain!(RegionId, PathId, HostId, ImageKey, ThreadKey, Path, Notice, CounterId, CommunicatorId, f64);

/// An enum as a number. One from a later vtop reads as the default.
macro_rules! numbered {
    ($type:ident: $($number:literal $variant:ident),+) => {
        impl Stored for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.push(match self { $(Self::$variant => $number),+ });
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(match u8::take(input)? {
                    $($number => Self::$variant,)+
                    _ => Self::default(),
                })
            }
        }
    };
}

numbered!(TimeBasis: 0 Samples, 1 ScaledCalls);
numbered!(LockKind: 0 Mutex, 1 RwLock, 2 Condition, 3 Barrier, 4 Semaphore);
numbered!(Timing: 0 Adaptive, 1 Full, 2 Muted);
numbered!(ThreadState: 1 Running, 2 Runnable, 3 Blocked, 4 Paused, 5 Stalled, 6 Lost);
numbered!(WaitReason: 0 Other, 1 Lock, 2 Condition, 3 Join, 4 Sleep, 5 Io, 6 Poll, 7 Gpu, 8 Mpi, 9 OpenMp);

impl Stored for Ending {
    fn put(&self, out: &mut Vec<u8>) {
        let stored: (u8, Option<u8>) = match *self {
            Self::Exited(status) => (0, Some(status)),
            Self::Replaced => (1, None),
            Self::Killed(signal) => (2, signal),
            Self::Unseen => (3, None),
        };
        stored.put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(match <(u8, Option<u8>)>::take(input)? {
            (0, status) => Self::Exited(status?),
            (1, _) => Self::Replaced,
            (2, signal) => Self::Killed(signal),
            _ => Self::Unseen,
        })
    }
}

/// Each bucket is stored as its distance from the one before, which also keeps them in order.
impl Stored for Durations {
    fn put(&self, out: &mut Vec<u8>) {
        put_sized(out, |out| {
            let Some(range) = self.min_ns().zip(self.max_ns()) else { return };
            range.put(out);
            let mut last_ns = 0;
            put_all(self.buckets().iter(), out, |&(middle_ns, calls), out| {
                (middle_ns.saturating_sub(last_ns), calls).put(out);
                last_ns = middle_ns;
            });
        });
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let mut fields = take_sized(input)?;
        let (min_ns, max_ns) = take_field(&mut fields)?;
        let mut buckets: Vec<(u64, u64)> = take_field(&mut fields)?;
        let mut last_ns = 0u64;
        for (middle_ns, _) in &mut buckets {
            last_ns = last_ns.checked_add(*middle_ns)?;
            *middle_ns = last_ns;
        }
        Some(Self::new(min_ns, max_ns, buckets))
    }
}
