//! Reads one process's ring of CUPTI records into its streams and the run's devices.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Instant;

use bytemuck::Contiguous;
use rustc_hash::FxHashMap;
use rustix::thread::{Timespec, futex};
use vtop_abi::gpu::{Gpu, RING_RECORDS, State};
use vtop_shared::aggregator::{Operation, StreamAggregator};
use vtop_shared::ids::{RegionId, ThreadKey};
use vtop_shared::profile::gpu::{DeviceId, KERNEL_GROUP, MEMORY_GROUP, Stream};
use vtop_shared::profile::{Region, Span, Thread};
use vtop_shared::settings::Settings;

use super::problems;
use super::records::{self, MemoryChange, Record, What, Work};
use crate::module::names::demangle;
use crate::run::{Ledger, Space};
use crate::segment::Segment;

/// A process's further streams are shown as one.
const MAX_STREAMS: usize = 1024;
const OTHER_STREAMS: u32 = u32::MAX;
/// A time that is further ahead of its batch than this is on another clock.
const MAX_LEAD_NS: u64 = 1_000_000_000;

/// Hands the options to a process that is about to start.
pub fn prepare(gpu: &Gpu, settings: &Settings) {
    if !settings.gpu {
        gpu.state.store(State::Forbidden as u32, Relaxed);
    }
    let path = settings.cupti.iter().flat_map(|path| path.as_os_str().as_bytes());
    gpu.chosen_library.iter().zip(path).for_each(|(to, &byte)| to.store(byte, Relaxed));
}

/// A flush that a process has been asked for.
pub struct Flush(Arc<Segment>, u32);

impl Flush {
    pub fn ask(segment: &Arc<Segment>) -> Option<Self> {
        let gpu = Some(&segment.control().gpu).filter(|gpu| is_tracing(gpu))?;
        let ticket = gpu.flushes_asked.fetch_add(1, SeqCst).wrapping_add(1);
        futex::wake(&gpu.flushes_asked, futex::Flags::empty(), 1).ok()?;
        Some(Self(Arc::clone(segment), ticket))
    }

    pub fn wait(self, deadline: Instant) {
        let gpu = &self.0.control().gpu;
        while let done = gpu.flushes_done.load(Acquire)
            && (done.wrapping_sub(self.1) as i32) < 0
            && is_tracing(gpu)
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            let _ = futex::wait(
                &gpu.flushes_done,
                futex::Flags::empty(),
                done,
                Timespec::try_from(left).ok().as_ref(),
            );
        }
    }
}

fn is_tracing(gpu: &Gpu) -> bool {
    gpu.state.load(Acquire) == State::Tracing as u32
}

#[derive(Default)]
pub struct Activity {
    position: u64,
    /// CUPTI's time and the run's, at the start of the batch that is being read.
    anchor: (u64, u64),
    reported_state: u32,
    reported_drops: u64,
    /// By CUDA's ordinal, and by context.
    devices: FxHashMap<u32, DeviceId>,
    contexts: FxHashMap<u32, DeviceId>,
    regions: FxHashMap<What, RegionId>,
    streams: FxHashMap<(DeviceId, u32), StreamAggregator>,
    memory_changes: Vec<(u64, MemoryChange)>,
    /// By address.
    allocations: FxHashMap<u64, (DeviceId, u64)>,
}

impl Activity {
    /// Reads the batches up to `until_ns`: the launches of later ones are not known yet. Returns the
    /// share of the ring that was read.
    pub fn read(&mut self, space: &mut Space, ledger: &mut Ledger, pid: u32, until_ns: u64) -> f32 {
        let (segment, start) = (Arc::clone(&space.segment), self.position);
        let gpu = &segment.control().gpu;
        let unread = gpu.written.0.load(Acquire).wrapping_sub(start).min(RING_RECORDS as u64);
        // Records name their devices by number, so they wait for those if they can.
        let can_wait = until_ns != u64::MAX && unread < RING_RECORDS as u64 / 2;
        if unread == 0 || (can_wait && gpu.has_devices.load(Acquire) == 0) {
            return 0.0;
        }
        for position in start..start + unread {
            let words =
                gpu.records[position as usize % RING_RECORDS].each_ref().map(|it| it.load(Relaxed));
            match records::decode(&words) {
                Some(Record::Clock { ticks, .. }) if ledger.clock.ns(ticks) > until_ns => break,
                Some(record) => drop(self.apply(record, space, ledger, pid)),
                None => {}
            }
            self.position += 1;
        }
        if self.position > start {
            gpu.read.0.store(self.position, Release);
        }
        (self.position - start) as f32 / RING_RECORDS as f32
    }

    fn apply(
        &mut self,
        record: Record,
        space: &mut Space,
        ledger: &mut Ledger,
        pid: u32,
    ) -> Option<()> {
        match record {
            Record::Clock { cupti_ns, ticks, flushed_ticks } => {
                self.anchor = (cupti_ns, ledger.clock.ns(ticks));
                let until_ns = ledger.clock.ns(flushed_ticks?);
                self.devices
                    .values()
                    .for_each(|&device| ledger.gpus.observe_until(device, until_ns));
                self.settle_memory(space, ledger, until_ns);
            }
            Record::Work(work) => self.add_work(&work, space, ledger, pid),
            Record::Memory(time, change) => {
                self.memory_changes.push((self.run_time(time).unwrap_or(self.anchor.1), change));
            }
            Record::Synchronized { context, end } => {
                let is_traced = !ledger.gpus.is_paused_at(self.run_time(end)?);
                ledger.gpus.device(*self.contexts.get(&context)?).summary.synchronizations +=
                    u64::from(is_traced);
            }
        }
        Some(())
    }

    /// An address is freed and used again, so the changes have to be taken in order.
    fn settle_memory(&mut self, space: &Space, ledger: &mut Ledger, until_ns: u64) {
        self.memory_changes.sort_by_key(|&(at_ns, _)| at_ns);
        let due = self.memory_changes.partition_point(|&(at_ns, _)| at_ns <= until_ns);
        let later = self.memory_changes.split_off(due);
        for (_, change) in std::mem::replace(&mut self.memory_changes, later) {
            match change {
                MemoryChange::Allocated { device, address, bytes } => {
                    let device = self.device(device, space, ledger);
                    self.allocations.insert(address, (device, bytes));
                    ledger.gpus.change_allocated(device, |sum| sum.saturating_add(bytes));
                }
                MemoryChange::Freed { address } => {
                    if let Some((device, bytes)) = self.allocations.remove(&address) {
                        ledger.gpus.change_allocated(device, |sum| sum.saturating_sub(bytes));
                    }
                }
            }
        }
    }

    fn run_time(&self, cupti_ns: u64) -> Option<u64> {
        let at_ns = self.anchor.1.checked_add_signed(cupti_ns.wrapping_sub(self.anchor.0) as i64)?;
        (at_ns <= self.anchor.1 + MAX_LEAD_NS).then_some(at_ns)
    }

    fn add_work(&mut self, work: &Work, space: &mut Space, ledger: &mut Ledger, pid: u32) {
        let device = self.device(work.device, space, ledger);
        self.contexts.insert(work.context, device);
        let (launch, flow) = space.launches.find(work.correlation).unzip();
        let times = self.run_time(work.start).zip(self.run_time(work.end));
        let span = times
            .filter(|(start_ns, end_ns)| start_ns <= end_ns)
            .map(|(start_ns, end_ns)| Span { start_ns, end_ns });
        if ledger.gpus.is_paused_at(span.map_or(self.anchor.1, |span| span.start_ns)) {
            return;
        }
        span.inspect(|&span| ledger.gpus.add_work(device, span));
        let region =
            *self.regions.entry(work.what).or_insert_with(|| define(work.what, space, ledger));
        let has_room =
            self.streams.len() < MAX_STREAMS || self.streams.contains_key(&(device, work.stream));
        let id = if has_room { work.stream } else { OTHER_STREAMS };
        let stream = self.streams.entry((device, id)).or_insert_with(|| {
            let label = &ledger.gpus.device(device).summary.label;
            let name =
                if has_room { format!("{label} s{id}") } else { format!("{label} other streams") };
            let stream = Some(Stream { device, id, ..Stream::default() });
            StreamAggregator::new(Thread {
                pid,
                name,
                stream,
                started_ns: self.anchor.1,
                ..Thread::default()
            })
        });
        let Work { bytes, shape, is_graph_node, .. } = *work;
        stream.add(Operation {
            region,
            span,
            bytes,
            shape,
            is_graph_node,
            launch,
            flow: flow.flatten(),
        });
    }

    fn device(&mut self, ordinal: u32, space: &Space, ledger: &mut Ledger) -> DeviceId {
        *self.devices.entry(ordinal).or_insert_with(|| {
            let gpu = &space.control().gpu;
            let described = gpu.devices.get(ordinal as usize).and_then(|device| {
                let [name] = space.name(device.name.load(Relaxed))?;
                Some((device.uuid.each_ref().map(|byte| byte.load(Relaxed)), name))
            });
            let (uuid, name) =
                described.unwrap_or_else(|| (u128::from(ordinal).to_be_bytes(), String::new()));
            let cupti = space.name(gpu.library.load(Relaxed)).map(|[path]| path);
            ledger.gpus.find_or_add(uuid, name, ordinal, cupti)
        })
    }

    /// With `ended_ns` it is the last time.
    pub fn summarize(
        &mut self,
        space: &Space,
        ledger: &mut Ledger,
        (program, ended_ns): (&str, Option<u64>),
        mut new_key: impl FnMut() -> ThreadKey,
    ) {
        let gpu = &space.control().gpu;
        let state = gpu.state.load(Acquire);
        if std::mem::replace(&mut self.reported_state, state) != state
            && let Some(notice) = State::from_integer(state)
                .and_then(|it| problems::no_gpu(program, it, gpu.detail.load(Relaxed)))
        {
            ledger.next.gpus.problem = Some(notice.0.clone());
            ledger.tell(notice);
        }
        if state == State::Forbidden as u32 {
            ledger.next.gpus.problem = Some("GPU activity is not traced with --gpu=off.".into());
        }
        if ledger.run.paused && ended_ns.is_none() {
            return;
        }
        let all_drops = gpu.dropped_records.load(Relaxed);
        let mut drops =
            all_drops.saturating_sub(std::mem::replace(&mut self.reported_drops, all_drops));
        if ended_ns.is_some() {
            self.settle_memory(space, ledger, u64::MAX);
            // A signal has ended it before its last flush.
            drops += if is_tracing(gpu) { space.launches.count_ahead() } else { 0 };
            for (_, (device, bytes)) in self.allocations.drain() {
                ledger.gpus.change_allocated(device, |sum| sum.saturating_sub(bytes));
            }
        }
        ledger.next.gpus.dropped_records = ledger.next.gpus.dropped_records.saturating_add(drops);
        ledger.lose(drops);
        for stream in self.streams.values_mut() {
            stream.summarize(&mut ledger.aggregator, ended_ns, &mut new_key, &mut ledger.next);
        }
        ledger.write_blocks();
    }
}

fn define(what: What, space: &Space, ledger: &mut Ledger) -> RegionId {
    let (name, group) = match what {
        What::Kernel(name) => (
            space.name(name).map_or("(unnamed kernel)".into(), |[name]| demangle(&name)),
            KERNEL_GROUP,
        ),
        _ => (what.name(), MEMORY_GROUP),
    };
    let id = RegionId::of_name(&name, group);
    let region = Region { name, group: group.into(), counted: true, ..Region::default() };
    ledger.aggregator.catalog.region(id, || (region, false));
    id
}
