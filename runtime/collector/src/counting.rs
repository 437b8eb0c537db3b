//! Counts perf events in every thread of the program.
//!
//! Each event is opened on each CPU, and inherited. It takes a sample whenever it has counted one
//! period, which gives regions their shares and a living thread its count so far. When a thread
//! ends, the kernel writes down its exact count.
//!
//! That record comes from whichever CPU the thread ends on, though a ring expects writers of one
//! CPU only. The kernel serialises them for each event, so no ring here is shared by two events.

use std::io;
use std::os::fd::BorrowedFd;

use perf_event::data::Record;
use perf_event::events::{Hardware, Software};
use perf_event::{Builder, SampleFlag, Sampler};
use vtop_shared::perf_events::{self, Kind, PerfEvent};
use vtop_shared::profile::{CounterId, Profile};

use crate::perf::{self, Change, Observation, Target};
use crate::{machine, notices};

/// Enough to get from the inside of libc to the function that the program called.
const STACK_BYTES: u32 = 512;
/// Each is tried where the limit on locked memory refuses the one before.
const RING_BYTES: [usize; 3] = [64 << 10, 16 << 10, 4 << 10];
/// An event that ran for less of its time than this had to share the hardware.
const ALL_THE_TIME: f64 = 0.995;
const NOT_ASKED: &str = "--counters names no hardware counter. Leave it out for the usual ones.";
const NONE_OPENED: &str = "No hardware counter could be opened: the notices say why.";

/// What the program pays, for the estimate of the overhead. These two were measured in a virtual
/// machine: a copy of an event, and a switch without a swap, which hardly depends on their number.
const COPY_COST_NS: u64 = 4000;
const STOP_COST_NS: u64 = 8000;
/// These two are guesses: a sample that needs no interrupt, and four writes to the PMU at a switch.
const SAMPLE_COST_NS: u64 = 500;
const COUNTER_SWITCH_COST_NS: u64 = 500;

/// What an event has counted, in one thread or several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub events: u64,
    /// How long the threads ran, on any CPU.
    pub enabled_ns: u64,
    /// For how much of that the event was counting.
    pub running_ns: u64,
}

impl Reading {
    pub fn add_cpu(&mut self, other: Self) {
        self.events += other.events;
        self.enabled_ns = self.enabled_ns.max(other.enabled_ns);
        self.running_ns += other.running_ns;
    }

    /// What makes up for the time in which it was not counting, if there was any.
    pub fn scale(self) -> Option<f64> {
        let (enabled_ns, running_ns) = (self.enabled_ns as f64, self.running_ns as f64);
        (running_ns < enabled_ns * ALL_THE_TIME).then(|| enabled_ns / running_ns.max(1.0))
    }
}

struct Ring {
    sampler: Sampler,
    /// What it was opened with.
    builder: Builder<'static>,
    /// How many threads have ended, and the sum of their readings.
    endings: u64,
    ended: Reading,
}

impl Ring {
    /// Of every thread, ended or not.
    fn read_all(&mut self) -> Option<Reading> {
        let data = self.sampler.as_counter_mut().read_full().ok()?;
        let (enabled, running) = data.time_enabled().zip(data.time_running())?;
        let [enabled_ns, running_ns] = [enabled, running].map(|it| it.as_nanos() as u64);
        Some(Reading { events: data.count(), enabled_ns, running_ns })
    }
}

pub struct Event {
    pub id: CounterId,
    pub is_hardware: bool,
    /// Whether it counts while the kernel works for a thread.
    pub with_kernel: bool,
    period: u64,
    /// The period, scaled up while the event has to share the hardware.
    pub events_per_sample: u64,
    pub sample_cost_ns: u64,
    rings: Vec<Ring>,
    of_old_threads: Vec<perf_event::Counter>,
}

impl Event {
    fn new(event: &PerfEvent, opened: Opened, ring_bytes: usize) -> Result<Self, Refusal> {
        let ring = |(counter, builder): (perf_event::Counter, _)| {
            let sampler = counter.sampled(ring_bytes).map_err(|_| Refusal::LockedMemory)?;
            Ok(Ring { sampler, builder, endings: 0, ended: Reading::default() })
        };
        Ok(Self {
            id: CounterId::of(&event.name),
            is_hardware: event.is_hardware(),
            with_kernel: opened.with_kernel,
            period: event.period,
            events_per_sample: event.period,
            sample_cost_ns: if event.interrupts() { perf::SAMPLE_COST_NS } else { SAMPLE_COST_NS },
            of_old_threads: Vec::new(),
            rings: opened.counters.into_iter().map(ring).collect::<Result<_, _>>()?,
        })
    }

    /// How many readings the end of a thread brings.
    pub fn cpus(&self) -> usize {
        self.rings.len()
    }

    /// The end of the thread that holds the original event brings none. Its count is what is left
    /// once all `others` have ended.
    pub fn remainder(&mut self, others: u64) -> Option<Reading> {
        if !self.of_old_threads.is_empty() {
            return None;
        }
        self.rings.iter_mut().try_fold(Reading::default(), |mut sum, ring| {
            let all = (ring.endings == others).then(|| ring.read_all())??;
            sum.add_cpu(Reading {
                events: all.events.checked_sub(ring.ended.events)?,
                enabled_ns: all.enabled_ns.saturating_sub(ring.ended.enabled_ns),
                running_ns: all.running_ns.saturating_sub(ring.ended.running_ns),
            });
            Some(sum)
        })
    }
}

pub struct Counting {
    pub events: Vec<Event>,
    target: Target,
    anchors: Vec<perf_event::Counter>,
}

/// An event on each CPU, still without its rings.
struct Opened {
    counters: Vec<(perf_event::Counter, Builder<'static>)>,
    with_kernel: bool,
}

/// What has to be opened before the sampler: see [`prevent_swaps`]. It locks no memory yet, so that
/// the sampler gets its rings first.
pub struct Prepared {
    target: Target,
    faults: Option<Opened>,
}

impl Prepared {
    pub fn new(target: Target, uses_perf: bool) -> Self {
        let faults = uses_perf.then(|| open_on_each_cpu(target, &PerfEvent::page_faults(), &[]));
        Self { target, faults: faults.and_then(Result::ok) }
    }
}

enum Refusal {
    Kernel(io::Error),
    LockedMemory,
}

impl Refusal {
    fn sentence(&self) -> String {
        match self {
            Self::Kernel(error) => format!("The kernel refuses it: {error}."),
            Self::LockedMemory => {
                "Its rings do not fit in locked memory: raise `ulimit -l`.".into()
            }
        }
    }
}

/// Page faults first, and then those asked for, or else the usual ones.
fn choose(asked: &[PerfEvent]) -> Vec<PerfEvent> {
    let mut chosen = vec![PerfEvent::page_faults()];
    for event in if asked.is_empty() { PerfEvent::usual() } else { asked.to_vec() } {
        // The records of switches count these, also where only a privileged user's events would.
        let is_in_switches =
            [perf_events::CONTEXT_SWITCHES, perf_events::MIGRATIONS].contains(&&*event.name);
        if !is_in_switches && !chosen.contains(&event) {
            chosen.push(event);
        }
    }
    chosen
}

impl Counting {
    /// Tells `profile` what is counted, and why the rest is not.
    pub fn open(
        Prepared { target, mut faults }: Prepared,
        no_perf: Option<&io::Error>,
        asked: &[PerfEvent],
        profile: &mut Profile,
    ) -> Self {
        let mut chosen = choose(asked);
        let no_hardware = match no_perf {
            Some(error) => Some(machine::why_no_counters(error)),
            None if !chosen.iter().any(PerfEvent::is_hardware) => Some(NOT_ASKED.into()),
            None => machine::hardware_counters().err().as_ref().map(machine::why_no_counters),
        };
        // `/proc` has the page faults too.
        let mut tell = |event: &PerfEvent, why: &str| {
            if event.name != perf_events::PAGE_FAULTS {
                profile.notices.insert(notices::not_counted(&event.name, why));
            }
        };
        if let Some(why) = &no_hardware {
            let absent = chosen.extract_if(.., |it| it.is_hardware() || no_perf.is_some());
            absent.filter(|it| asked.contains(it)).for_each(|event| tell(&event, why));
        }
        let cores = if no_hardware.is_none() { machine::kinds_of_core() } else { Vec::new() };

        let (mut outcomes, mut is_first) = (Vec::new(), false);
        for ring_bytes in RING_BYTES {
            outcomes.clear();
            is_first = faults.is_some();
            outcomes.extend(chosen.iter().map(|event| {
                let opened =
                    faults.take().map_or_else(|| open_on_each_cpu(target, event, &cores), Ok);
                Event::new(event, opened.map_err(Refusal::Kernel)?, ring_bytes)
            }));
            if !outcomes.iter().any(|it| matches!(it, Err(Refusal::LockedMemory))) {
                break;
            }
        }
        let mut events = Vec::new();
        for (event, outcome) in chosen.iter().zip(outcomes) {
            match outcome {
                Ok(counted) => {
                    profile.counters.define(event.counter());
                    events.push(counted);
                }
                Err(refusal) => tell(event, &refusal.sentence()),
            }
        }
        let lacks_all = !events.iter().any(|event| event.is_hardware);
        profile.counters.no_hardware = no_hardware.or(lacks_all.then(|| NONE_OPENED.into()));
        let may_swap =
            events.iter().all(|it| is_first && it.id == CounterId::of(perf_events::PAGE_FAULTS));
        let anchors = if may_swap { Vec::new() } else { prevent_swaps(target, &events) };
        Self { events, target, anchors }
    }

    /// What the events add to a switch. It goes only into the estimate of the overhead.
    pub fn switch_cost_ns(&self) -> u64 {
        let hardware = self.events.iter().filter(|event| event.is_hardware).count() as u64;
        hardware * COUNTER_SWITCH_COST_NS + if self.anchors.is_empty() { 0 } else { STOP_COST_NS }
    }

    /// The same for a new thread, which gets a copy of each event on each CPU.
    pub fn thread_cost_ns(&self) -> u64 {
        self.events.iter().map(|event| event.cpus() as u64 * COPY_COST_NS).sum()
    }

    /// For one that was there before. It shares the rings, so it writes nothing at its end.
    pub fn add_thread(&mut self, tid: u32) -> io::Result<()> {
        for Event { rings, of_old_threads, .. } in &mut self.events {
            for Ring { sampler, builder, .. } in rings {
                of_old_threads.push(perf::open_into(sampler, builder.inherit_stat(false), tid)?);
            }
        }
        Ok(())
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.events.iter().flat_map(|event| &event.rings).map(|it| perf::descriptor(&it.sampler))
    }

    /// A record that the kernel had to drop leaves a count an estimate, so none is reported here.
    pub fn read(&mut self, mut take: impl FnMut(Observation)) {
        for (event, Event { rings, .. }) in self.events.iter_mut().enumerate() {
            for Ring { sampler, endings, ended, .. } in rings {
                while let Some(record) = sampler.next_record() {
                    let observed = match record.parse_record() {
                        Ok(Record::Sample(sample)) => {
                            perf::sampled(&sample, |stack| Change::Overflowed { event, stack })
                        }
                        Ok(Record::Read(it)) => {
                            let reading = Reading {
                                events: it.values.value(),
                                enabled_ns: it.values.time_enabled().unwrap_or(0),
                                running_ns: it.values.time_running().unwrap_or(0),
                            };
                            *endings += 1;
                            ended.events += reading.events;
                            ended.enabled_ns += reading.enabled_ns;
                            ended.running_ns += reading.running_ns;
                            perf::tagged(&record, Change::Counted { event, reading })
                                .map(|(time, _, _, change)| (time, it.pid, it.tid, change))
                        }
                        _ => None,
                    };
                    self.target.observation(observed).map(&mut take);
                }
            }
        }
    }

    pub fn update_scales(&mut self) {
        for event in self.events.iter_mut().filter(|event| event.is_hardware) {
            let mut sum = Reading::default();
            event.rings.iter_mut().filter_map(Ring::read_all).for_each(|it| sum.add_cpu(it));
            let scale = sum.scale().filter(|_| sum.running_ns > 0).unwrap_or(1.0);
            event.events_per_sample = (event.period as f64 * scale) as u64;
        }
    }

    /// Returns what takes the kernel milliseconds to drop.
    pub fn close(&mut self) -> impl Send + use<> {
        self.anchors.extend(self.events.iter_mut().flat_map(|it| it.of_old_threads.drain(..)));
        let rings = self.events.iter_mut().flat_map(|event| event.rings.drain(..));
        (rings.collect::<Vec<_>>(), std::mem::take(&mut self.anchors))
    }
}

/// At a switch between two threads the kernel swaps their events, which is several times faster than
/// stopping them, and swaps the counts back by their places in two lists. Only a single event, pinned
/// and opened before any other, is sure of one place in both.
///
/// Since Linux 6.12, an inherited event that reads in its samples stops all swaps. Before that, one
/// that is not inherited stops those of the first thread, and before 6.2 hardware events need their own.
fn prevent_swaps(target: Target, events: &[Event]) -> Vec<perf_event::Counter> {
    let mut builder = Builder::new(Software::DUMMY);
    builder.observe_pid(target.pid as i32);
    let everywhere =
        builder.clone().inherit(true).sample(SampleFlag::READ | SampleFlag::TID).build();
    let first_thread = |_| {
        let hardware =
            || Builder::new(Hardware::INSTRUCTIONS).observe_pid(target.pid as i32).build();
        let hardware = events.iter().any(|event| event.is_hardware).then(hardware);
        hardware.into_iter().chain([builder.build()]).flatten().collect()
    };
    everywhere.map_or_else(first_thread, |anchor| vec![anchor])
}

/// With the kernel's share of the events if that is allowed, and with samples if the PMU has them.
fn open_on_each_cpu(
    target: Target,
    event: &PerfEvent,
    kinds_of_core: &[machine::KindOfCore],
) -> io::Result<Opened> {
    let open = |with_kernel: bool, period| {
        let mut builder = target.builder(STACK_BYTES, period);
        builder.inherit_stat(true).pinned(!event.is_hardware()).exclude_kernel(!with_kernel);
        builder.attrs_mut().type_ = event.kind as u32;
        let (mut counters, mut absence) = (Vec::new(), io::ErrorKind::NotFound.into());
        for cpu in 0..perf::possible_cpus() {
            builder.attrs_mut().config = config_on(cpu, event, kinds_of_core);
            match builder.one_cpu(cpu).build() {
                Ok(counter) => counters.push((counter, builder.clone())),
                // It is offline, or of a kind that lacks the event. Scaling makes up for that.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENODEV | libc::ENOENT)) => {
                    absence = error;
                }
                Err(error) => return Err(error),
            }
        }
        if counters.is_empty() { Err(absence) } else { Ok(Opened { counters, with_kernel }) }
    };
    let with_period = |period| open(true, period).or_else(|_| open(false, period));
    with_period(event.period).or_else(|_| with_period(0))
}

/// On a hybrid processor, a generic event names the PMU of its core in its upper half.
fn config_on(cpu: usize, event: &PerfEvent, kinds_of_core: &[machine::KindOfCore]) -> u64 {
    let is_generic = matches!(event.kind, Kind::Hardware | Kind::Cache);
    let kind = kinds_of_core.iter().find(|kind| is_generic && kind.has(cpu));
    event.config | kind.map_or(0, |kind| u64::from(kind.pmu) << 32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_scaled_only_if_its_cpus_together_missed_some_time() {
        let sum = |parts: [u64; 2]| {
            let mut sum = Reading::default();
            for running_ns in parts {
                sum.add_cpu(Reading { events: 7, enabled_ns: 1000, running_ns });
            }
            (sum.events, sum.scale())
        };
        assert_eq!(sum([300, 700]), (14, None));
        assert_eq!(sum([100, 150]), (14, Some(4.0)));
    }

    #[test]
    fn the_usual_events_give_way_to_those_asked_for() {
        let chosen = |asked: &[&str]| {
            let asked = Vec::from_iter(asked.iter().map(|name| PerfEvent::parse(name).unwrap()));
            Vec::from_iter(choose(&asked).into_iter().map(|event| event.name)).join(" ")
        };
        assert_eq!(chosen(&[]), "page-faults cycles instructions cache-misses branch-misses");
        assert_eq!(chosen(&["r3c", "cs", "cycles", "PAPI_TOT_CYC"]), "page-faults r3c cycles");
        assert_eq!(chosen(&["none"]), "page-faults");
    }

    #[test]
    fn each_kind_of_core_gets_its_own_generic_event() {
        let kinds = [(4, "0-3,8\n"), (10, "4-7\n")]
            .map(|(pmu, cpus)| machine::KindOfCore { pmu, cpus: cpus.into() });
        let config = |cpu, name| config_on(cpu, &PerfEvent::parse(name).unwrap(), &kinds);
        assert_eq!(
            [config(8, "instructions"), config(4, "instructions")],
            [4 << 32 | 1, 10 << 32 | 1]
        );
        assert_eq!([config(4, "r3c"), config(4, "minor-faults")], [0x3c, 5]);
    }
}
