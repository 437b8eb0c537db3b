//! Stack samples, context switches and the comings and goings of threads, from the kernel.
//!
//! There is one ring for each CPU, which every descendant of the program inherits. A thread that was
//! there before gets events of its own, which write to the same rings.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, SampleFlag, Sampler};
use rustix::process::{Resource, getrlimit};

use crate::arch::Registers;
use crate::clock::Origin;
use crate::counting::Reading;

/// How much of the stack a sample holds. Timed calls fill in the rest.
pub const STACK_BYTES: usize = 16 << 10;
/// What the program pays for an interrupt that takes one, as measured in a virtual machine.
pub const SAMPLE_COST_NS: u64 = 15_000;
/// What all the rings may take. Each needs no more than a tenth of a second's samples.
const ALL_RINGS_BYTES: usize = 16 << 20;
const MAX_RING_BYTES: usize = 1 << 20;
/// What the kernel lets every user lock for each CPU.
const USUAL_RING_BYTES: usize = 512 << 10;
/// What is left on each CPU for the counters' rings, if the sampler can do with half of the usual.
const SPARED_BYTES: usize = 128 << 10;
const MIN_RING_BYTES: usize = 64 << 10;

const SWITCH: u32 = 14;
const MISC_SWITCH_OUT: u16 = 1 << 13;
const MISC_PREEMPTED: u16 = 1 << 14;
const MISC_COMM_EXEC: u16 = 1 << 13;

/// The top of a thread's stack at one moment.
pub struct StackCopy {
    pub registers: Registers,
    pub bytes: Vec<u8>,
}

impl StackCopy {
    pub fn word_at(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.registers.stack)?).ok()?;
        Some(u64::from_ne_bytes(*self.bytes.get(offset..)?.first_chunk()?))
    }
}

pub enum Change {
    Sampled(StackCopy),
    /// The counter at this index has counted another period.
    Overflowed {
        event: usize,
        stack: StackCopy,
    },
    /// Its count on one CPU, after the thread's end.
    Counted {
        event: usize,
        reading: Reading,
    },
    SwitchedIn {
        cpu: u32,
    },
    Preempted,
    Blocked,
    Born {
        creator: u32,
        creator_pid: u32,
    },
    Renamed(String),
    Exec,
    Ended,
}

pub struct Observation {
    pub at_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub change: Change,
}

/// The process that events are opened on.
#[derive(Clone, Copy)]
pub struct Target {
    /// That of its first thread that lives.
    pub pid: u32,
    /// They start at its next `exec`.
    pub from_exec: bool,
    pub origin: Origin,
}

impl Target {
    /// For an event that its descendants inherit, and that samples the top of their stacks.
    pub fn builder(self, stack_bytes: u32, period: u64) -> Builder<'static> {
        let mut builder = Builder::new(Software::CPU_CLOCK);
        builder
            .observe_pid(self.pid as i32)
            .inherit(true)
            .enabled(!self.from_exec)
            .enable_on_exec(self.from_exec)
            .clockid(Clock::MONOTONIC_RAW)
            .sample_id_all(true)
            .sample(SampleFlag::TID | SampleFlag::TIME)
            .sample(SampleFlag::REGS_USER | SampleFlag::STACK_USER)
            .sample_regs_user(Registers::PERF_MASK)
            .sample_stack_user(stack_bytes)
            .sample_period(period);
        builder
    }

    pub fn observation(self, observed: Observed) -> Option<Observation> {
        let (time, pid, tid, change) = observed?;
        Some(Observation { at_ns: self.origin.of_perf_record(time), pid, tid, change })
    }
}

pub struct Perf {
    /// With their CPUs.
    rings: Vec<(u32, Sampler)>,
    /// What they were opened with.
    builder: Builder<'static>,
    of_old_threads: Vec<Counter>,
    target: Target,
    pub period_ns: u64,
}

impl Perf {
    pub fn open(target: Target, rate: u32) -> io::Result<Self> {
        // Not round, so as not to fall in step with the program's timers.
        let period_ns = 1_003_000_000 / u64::from(rate);
        let mut builder = target.builder(STACK_BYTES as u32, period_ns);
        builder.task(true).comm(true).comm_exec(true).context_switch(true);
        // The kernel's stack is never asked for, only the program's while the kernel works for it.
        let rings = open_rings(builder.include_kernel())
            .or_else(|_| open_rings(builder.exclude_kernel(true)))?;
        Ok(Self { rings, builder, of_old_threads: Vec::new(), target, period_ns })
    }

    pub fn first_thread(&self) -> u32 {
        self.target.pid
    }

    pub fn add_thread(&mut self, tid: u32) -> io::Result<()> {
        for (cpu, ring) in &self.rings {
            self.of_old_threads.push(open_into(ring, self.builder.one_cpu(*cpu as usize), tid)?);
        }
        Ok(())
    }

    /// Each becomes readable when its ring is half full.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|(_, ring)| descriptor(ring))
    }

    /// Empties the rings, one after another. Returns how many records the kernel had to drop.
    pub fn read(&mut self, mut take: impl FnMut(Observation)) -> u64 {
        let mut lost = 0;
        for (cpu, ring) in &mut self.rings {
            while let Some(record) = ring.next_record() {
                let observed = match (record.ty(), record.parse_record()) {
                    (SWITCH, _) => tagged(&record, switch(record.misc(), *cpu)),
                    (_, Ok(Record::Sample(sample))) => sampled(&sample, Change::Sampled),
                    (_, Ok(Record::Fork(it))) => {
                        let born = Change::Born { creator: it.ptid, creator_pid: it.ppid };
                        Some((it.time, it.pid, it.tid, born))
                    }
                    (_, Ok(Record::Exit(it))) => Some((it.time, it.pid, it.tid, Change::Ended)),
                    (_, Ok(Record::Comm(_))) if record.misc() & MISC_COMM_EXEC != 0 => {
                        tagged(&record, Change::Exec)
                    }
                    // One thread may rename another, and the tag is that of the first.
                    (_, Ok(Record::Comm(it))) => {
                        tagged(&record, Change::Renamed(String::from_utf8_lossy(&it.comm).into()))
                            .map(|(time, _, _, change)| (time, it.pid, it.tid, change))
                    }
                    (_, Ok(Record::Lost(it))) => {
                        lost += it.lost;
                        None
                    }
                    _ => None,
                };
                self.target.observation(observed).map(&mut take);
            }
        }
        lost
    }
}

#[expect(unsafe_code, reason = "the library gives only the raw descriptor")]
pub fn descriptor(ring: &Sampler) -> BorrowedFd<'_> {
    // SAFETY: a ring keeps its descriptor open.
    unsafe { BorrowedFd::borrow_raw(ring.as_raw_fd()) }
}

/// Opens an event on a thread, to write to the ring of another on the same CPU.
#[expect(unsafe_code, reason = "the library has only the raw request")]
pub fn open_into(ring: &Sampler, builder: &mut Builder<'_>, tid: u32) -> io::Result<Counter> {
    /// `_IO('$', 5)`.
    const SET_OUTPUT: libc::Ioctl = 0x2405;
    let counter = builder.observe_pid(tid as i32).build()?;
    // SAFETY: the request takes a descriptor.
    match unsafe { libc::ioctl(counter.as_raw_fd(), SET_OUTPUT, ring.as_raw_fd()) } {
        0 => Ok(counter),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The kernel's time, the process, the thread, and what happened to it.
pub type Observed = Option<(u64, u32, u32, Change)>;

fn switch(misc: u16, cpu: u32) -> Change {
    match (misc & MISC_SWITCH_OUT != 0, misc & MISC_PREEMPTED != 0) {
        (false, _) => Change::SwitchedIn { cpu },
        (true, true) => Change::Preempted,
        (true, false) => Change::Blocked,
    }
}

/// Every record but a sample ends with its process, thread and time.
pub fn tagged(record: &perf_event::Record<'_>, change: Change) -> Observed {
    let [ids, time]: [u64; 2] = bytemuck::cast(*record.to_contiguous().last_chunk::<16>()?);
    let [pid, tid]: [u32; 2] = bytemuck::cast(ids);
    Some((time, pid, tid, change))
}

pub fn sampled(
    sample: &perf_event::data::Sample<'_>,
    change: impl FnOnce(StackCopy) -> Change,
) -> Observed {
    let registers = Registers::from_perf(&sample.regs_user()?.regs)?;
    let copy = StackCopy { registers, bytes: sample.stack_user()?.to_vec() };
    Some((sample.time()?, sample.pid()?, sample.tid()?, change(copy)))
}

/// Tries smaller rings for as long as the limit on locked memory refuses them.
fn open_rings(builder: &mut Builder<'_>) -> io::Result<Vec<(u32, Sampler)>> {
    let cpus = possible_cpus();
    let share = ALL_RINGS_BYTES / cpus.next_power_of_two();
    let limit = getrlimit(Resource::Memlock).current.map_or(usize::MAX / 2, |it| it as usize);
    let room = USUAL_RING_BYTES - SPARED_BYTES + limit / cpus;
    let mut ring_bytes = share.clamp(USUAL_RING_BYTES, MAX_RING_BYTES).min(1 << room.ilog2());
    loop {
        let is_offline = |error: &io::Error| error.raw_os_error() == Some(libc::ENODEV);
        let counters: Vec<_> = (0..cpus)
            .map(|cpu| builder.one_cpu(cpu).build().map(|counter| (cpu as u32, counter)))
            .filter(|counter| !counter.as_ref().is_err_and(is_offline))
            .collect::<io::Result<_>>()?;
        let rings = counters.into_iter().map(|(cpu, it)| Ok((cpu, it.sampled(ring_bytes)?)));
        match rings.collect() {
            Err(_) if ring_bytes > MIN_RING_BYTES => ring_bytes /= 2,
            rings => return rings,
        }
    }
}

#[expect(unsafe_code, reason = "only libc counts the CPUs beyond this process's affinity")]
pub fn possible_cpus() -> usize {
    // SAFETY: it only returns a number.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1) as usize
}
