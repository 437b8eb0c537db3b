//! Takes in what the user API and the counter plugins have written: see [`vtop_abi::user`].

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use bytemuck::Contiguous;
use rustc_hash::FxHashMap;
use vtop_abi::names::{MAX_NAMES, NAME_BITS};
use vtop_abi::note::{Note, Topic};
use vtop_abi::user::{Derived, Misuse, SUM, Taken, Values};
use vtop_shared::aggregator::{Catalog, ThreadAggregator};
use vtop_shared::events::EventBlock;
use vtop_shared::ids::ThreadKey;
use vtop_shared::points::Point;
use vtop_shared::profile::{Count, Counter, CounterId, Level, Notice, Span};

use super::ledger::Ledger;
use super::notes::Received;
use super::space::Space;
use crate::segment::Area;

/// These keep the flows of tasks and of messages apart from each other and from other sources'.
const TASK_FLOWS: u64 = 0x7a << 56;
const MESSAGE_FLOWS: u64 = 0x6d << 56;
const FULL_LANE_BYTES: usize = 256 << 10;

/// What the run keeps for all of these counters.
#[derive(Default)]
pub struct Book {
    /// The latest value of each level in any thread, and its time.
    latest: FxHashMap<CounterId, (u64, f64)>,
    /// Values that come with times of their own fit into no thread's events. Those of each thread and
    /// counter are a lane under a key that no thread has.
    lanes: FxHashMap<(ThreadKey, CounterId), EventBlock>,
    /// Those before `summarized_ns`.
    pauses: Vec<Span>,
    summarized_ns: u64,
}

/// What has been read of one thread's counters.
#[derive(Default)]
pub struct Banks(Vec<[Taken; 2]>);

#[derive(Clone, Copy)]
pub struct Known {
    id: CounterId,
    is_sum: bool,
}

fn counter(space: &mut Space, ledger: &mut Ledger, number: u32) -> Option<Known> {
    if let Some(&known) = space.counters.get(&number) {
        return Some(known);
    }
    let fields = space.name(number)?;
    // Not by the name alone, which may be that of one of vtop's own.
    let id = CounterId::of(&fields.join("\0"));
    let [name, unit, group, kind] = fields;
    let known = Known { id, is_sum: kind.as_bytes() == SUM };
    let definition = Counter { name, unit, group, is_level: !known.is_sum };
    ledger.next.counters.definitions.insert(id, definition);
    space.counters.insert(number, known);
    Some(known)
}

fn add_level(ledger: &mut Ledger, id: CounterId, level: Level, at_ns: u64) {
    let latest = ledger.book.latest.entry(id).or_default();
    if at_ns >= latest.0 {
        *latest = (at_ns, level.last);
    }
    ledger.next.counters.add_level(id, &Level { last: latest.1, ..level });
}

impl Banks {
    /// Takes in the values since the last reading, or drops them if tracing is off.
    pub fn read(
        &mut self,
        area: &Area,
        space: &mut Space,
        ledger: &mut Ledger,
        thread: &mut ThreadAggregator,
    ) {
        // Pairs with the runtime's store after it has named an entry.
        let used = area.header().counters_used.load(Acquire) as usize;
        if used == 0 {
            return;
        }
        let user = area.user();
        let entries = &user.counters[..used.min(user.counters.len())];
        self.0.resize(self.0.len().max(entries.len()), Default::default());
        let (full, is_final) =
            (user.bank.load(Relaxed) as usize % 2, thread.summary.ended_ns.is_some());
        // The resting bank has at most a value that came during the last swap.
        for bank in [1 - full, full] {
            if bank == full {
                user.bank.store(1 - full as u32, Relaxed);
            }
            for (entry, taken) in entries.iter().zip(&mut self.0) {
                // The thread may have lost its CPU in the middle of a write.
                let values =
                    (0..3).find_map(|_| entry.banks[bank].take(&mut taken[bank], is_final));
                if let Some(Values { count, min, max, sum, squares, last }) = values
                    && !ledger.run.paused
                    && let Some(Known { id, is_sum }) =
                        counter(space, ledger, entry.name.load(Relaxed))
                {
                    if is_sum {
                        thread.summary.counters.add_total(id, Count::new(sum as u64, false));
                    } else {
                        let at_ns = ledger.clock.ns(entry.banks[bank].ticks.load(Relaxed));
                        let level = Level { samples: count, min, max, sum, squares, last };
                        add_level(ledger, id, level, at_ns);
                    }
                }
            }
        }
    }
}

impl Book {
    /// With each summary. Hands over the lanes so far.
    pub fn close(&mut self, span: Span, is_paused: bool, blocks: &mut Vec<EventBlock>) {
        self.summarized_ns = span.end_ns;
        let pause = is_paused.then_some(span);
        match (self.pauses.last_mut(), pause) {
            (Some(last), Some(pause)) if last.end_ns == pause.start_ns => {
                last.end_ns = pause.end_ns
            }
            _ => self.pauses.extend(pause),
        }
        blocks.extend(self.lanes.values_mut().filter(|lane| lane.bytes() > 0).map(next_block));
    }

    fn was_paused(&self, at_ns: u64) -> bool {
        let later = self.pauses.partition_point(|pause| pause.end_ns <= at_ns);
        self.pauses.get(later).is_some_and(|pause| pause.start_ns <= at_ns)
    }
}

fn next_block(lane: &mut EventBlock) -> EventBlock {
    let span = Span { start_ns: lane.span.end_ns, ..lane.span };
    std::mem::replace(lane, EventBlock { thread: lane.thread, span, ..EventBlock::default() })
}

fn add_earlier(ledger: &mut Ledger, source: ThreadKey, counter: CounterId, value: f64, at_ns: u64) {
    if ledger.book.was_paused(at_ns) || (ledger.run.paused && at_ns >= ledger.book.summarized_ns) {
        return;
    }
    add_level(ledger, counter, Level::of(value), at_ns);
    let thread = ThreadKey { serial: u32::MAX - ledger.book.lanes.len() as u32, ..source };
    let span = Span { start_ns: at_ns, end_ns: at_ns };
    let new = || EventBlock { thread, span, ..EventBlock::default() };
    let lane = ledger.book.lanes.entry((source, counter)).or_insert_with(new);
    lane.push_point(at_ns, Point::Sample { counter, value });
    if lane.bytes() >= FULL_LANE_BYTES {
        ledger.aggregator.blocks.push(next_block(lane));
    }
}

fn text(received: &Received<'_>) -> String {
    let bytes: Vec<_> =
        received.words().flat_map(u64::to_ne_bytes).take_while(|&it| it != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

pub fn apply(
    received: &Received<'_>,
    space: &mut Space,
    thread: &mut ThreadAggregator,
    ledger: &mut Ledger,
) -> Option<()> {
    let Received { note: Note { topic, value, level, .. }, at_ns, .. } = *received;
    let mut words = received.words();
    match topic {
        Topic::PartEnd => {
            let task = space.named_region(&mut ledger.aggregator.catalog, value as u32)?;
            thread.end_part(&mut ledger.aggregator, at_ns, task);
        }
        Topic::TaskDone => {
            let task = space.named_region(&mut ledger.aggregator.catalog, value as u32)?;
            thread.add_task_duration(
                task,
                (words.next()? as f64 * ledger.clock.ns_per_tick()) as u64,
            );
        }
        Topic::TaskFlow | Topic::MessageFlow => {
            let id =
                words.next()? ^ if topic == Topic::TaskFlow { TASK_FLOWS } else { MESSAGE_FLOWS };
            thread.add_point(
                at_ns,
                if value == 0 { Point::FlowStart(id) } else { Point::FlowEnd(id) },
            );
        }
        Topic::CounterPoint | Topic::CounterValue => {
            let Known { id, is_sum } = counter(space, ledger, value as u32)?;
            let value = Some(f64::from_bits(words.next()?)).filter(|value| value.is_finite())?;
            if let Some(ticks) = words.next() {
                let stamped_ns = ledger.clock.ns(ticks).min(at_ns);
                add_earlier(ledger, thread.key(), id, value, stamped_ns);
            } else if is_sum {
                thread.add_growth(&ledger.aggregator.catalog, id, value as u64, level > 0);
            } else if !ledger.run.paused {
                thread.add_point(at_ns, Point::Sample { counter: id, value });
                if topic == Topic::CounterValue {
                    add_level(ledger, id, Level::of(value), at_ns);
                }
            }
        }
        Topic::Marker => {
            thread.add_point(at_ns, Point::Marker { text: text(received), value: None })
        }
        Topic::ThreadName => thread.given_name = Some(text(received)),
        Topic::ThreadOff => thread.set_off(at_ns, value != 0),
        Topic::Misuse => {
            let [subject] = space.name((value % MAX_NAMES as u64) as u32).unwrap_or_default();
            ledger.tell(describe(Misuse::from_integer(value >> NAME_BITS)?, &subject));
        }
        _ => {}
    }
    Some(())
}

/// For a slot that counts something other than the calls of a region.
pub fn count_derived(
    space: &mut Space,
    catalog: &mut Catalog,
    thread: &mut ThreadAggregator,
    (derived, count, has_skipped): (Derived, u64, bool),
) -> Option<()> {
    match derived {
        Derived::Part { task } => {
            let task = space.named_region(catalog, task.into())?;
            thread.count(catalog, task, 0, has_skipped);
        }
        Derived::Birth { parent, task } => {
            let [parent, task] = [parent, task].map(|it| space.named_region(catalog, it.into()));
            thread.count_births(catalog, parent?, task?, count);
        }
    }
    Some(())
}

fn describe(misuse: Misuse, subject: &str) -> Notice {
    let subject = if subject.is_empty() { "a region".into() } else { format!("'{subject}'") };
    let mistake = match misuse {
        Misuse::NoName => "passed a null or empty name".into(),
        Misuse::NotOpen => format!("ended {subject}, which its thread was not in"),
        Misuse::UnknownId => "passed an id that no definition of that kind gave it".into(),
        Misuse::TaskState => format!("ran, yielded or ended the task {subject} out of turn"),
        Misuse::NotANumber => format!("gave the counter {subject} a value that is not finite"),
        Misuse::UnknownType => {
            return Notice(format!("The program defined {subject} with a type that is unknown."));
        }
        Misuse::Unsupported => return Notice(format!("{subject} does nothing under vtop.")),
    };
    Notice(format!("The program {mistake}. Such calls of the user API are ignored."))
}
