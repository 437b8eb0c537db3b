//! Reads one thread's ring of events into its aggregator.

use std::sync::atomic::Ordering::{Relaxed, Release};

use vtop_abi::event::{Event, Kind, WAITS};
use vtop_shared::aggregator::{Aggregator, Catalog, ThreadAggregator};

use super::gate::Gate;
use super::ledger::Ledger;
use super::notes::{self, Received};
use super::space::Space;
use crate::segment::Area;

/// The thread gets its room back after so many events.
const BATCH_EVENTS: u64 = 4096;
/// A position that is taken but stays unwritten for this long, or until half the ring is written
/// after it, never will be: a signal handler has jumped out of the write.
const HOLE_PATIENCE_NS: u64 = 5_000_000_000;
/// An event from further in the future is damage.
const MAX_LEAD_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Reader {
    position: u64,
    /// The unwritten position that was last waited at, and since when.
    hole: (u64, u64),
    reported_lost: u64,
    pub last_event_ns: u64,
    pub gate: Gate,
}

pub struct Source<'a> {
    pub area: &'a Area,
    pub space: &'a mut Space,
    /// Nothing will be written any more.
    pub has_ended: bool,
}

impl Reader {
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Reads the events up to `until_ns`, but no more than the ring holds.
    pub fn read(
        &mut self,
        mut source: Source<'_>,
        thread: &mut ThreadAggregator,
        ledger: &mut Ledger,
        until_ns: u64,
    ) {
        let area = source.area;
        let end = self.position + area.ring().0.len() as u64;
        while self.position < end {
            let (start, batch_end) = (self.position, end.min(self.position + BATCH_EVENTS));
            self.read_batch(&mut source, thread, ledger, batch_end, until_ns);
            let goes_on = self.position >= batch_end || self.skip_damage(&source, thread, ledger);
            if self.position > start {
                // Pairs with the load in the runtime's `Area::room`.
                area.header().tail.0.store(self.position, Release);
                thread.limit_detail(&mut ledger.aggregator);
                self.gate.sift(source.space, thread, ledger);
                ledger.write_blocks();
            }
            if !goes_on {
                break;
            }
        }
        let lost = area.header().lost_events.load(Relaxed);
        if lost > self.reported_lost {
            ledger.lose(lost - std::mem::replace(&mut self.reported_lost, lost));
            thread.mark_loss(until_ns);
        }
    }

    fn read_batch(
        &mut self,
        source: &mut Source<'_>,
        thread: &mut ThreadAggregator,
        ledger: &mut Ledger,
        end: u64,
        until_ns: u64,
    ) {
        let (ring, clock) = (source.area.ring(), ledger.clock);
        let (mut position, mut last_event_ns) = (self.position, self.last_event_ns);
        while position < end
            && let Some(event) = ring.read(position)
            && let at_ns = clock.ns(event.ticks)
            && at_ns <= until_ns
        {
            let catalog = &mut ledger.aggregator.catalog;
            if source.space.judge.is_some()
                && !self.gate.admits(event, source.space, thread, catalog)
            {
                // The words of a note are passed over as notes of their own.
            } else if event.kind() == Kind::Note {
                if let Some(received) = Received::new(ring, position, event, at_ns) {
                    notes::apply(&received, source.space, thread, ledger);
                    position += u64::from(received.note.words);
                }
            } else {
                apply(event, at_ns, source.space, thread, &mut ledger.aggregator);
            }
            (position, last_event_ns) = (position + 1, at_ns);
        }
        (self.position, self.last_event_ns) = (position, last_event_ns);
    }

    /// Returns whether reading had stopped at a position that is no use waiting for.
    fn skip_damage(
        &mut self,
        source: &Source<'_>,
        thread: &mut ThreadAggregator,
        ledger: &mut Ledger,
    ) -> bool {
        let (ring, clock) = (source.area.ring(), ledger.clock);
        // First, because a position that is taken after this may well be unwritten for a moment.
        let is_overtaken = (1..=2).any(|ahead| ring.read(self.position + ahead).is_some());
        let is_damaged = match ring.read(self.position) {
            Some(event) => {
                let at_ns = clock.ns(event.ticks);
                at_ns > ledger.now_ns + MAX_LEAD_NS && at_ns > clock.origin.now_ns() + MAX_LEAD_NS
            }
            None if !is_overtaken => false,
            None => {
                if self.hole.0 != self.position {
                    self.hole = (self.position, ledger.now_ns);
                }
                let is_filling = ring.read(self.position + ring.0.len() as u64 / 2).is_some();
                source.has_ended || is_filling || ledger.now_ns - self.hole.1 > HOLE_PATIENCE_NS
            }
        };
        if is_damaged {
            self.position += 1;
            // A thread that was cancelled in the middle of a write has no event to miss.
            if !source.has_ended {
                ledger.lose(1);
                thread.mark_loss(self.last_event_ns);
            }
        }
        is_damaged
    }
}

#[inline(always)]
fn apply(
    event: Event,
    at_ns: u64,
    space: &mut Space,
    thread: &mut ThreadAggregator,
    shared: &mut Aggregator,
) {
    let (kind, position) = (event.kind(), event.position().0);
    match kind {
        Kind::Exit => thread.exit(shared, at_ns, position),
        Kind::Enter if event.site() == WAITS => thread.stand_alone(position),
        Kind::Enter | Kind::TailEnter => {
            if kind == Kind::TailEnter {
                thread.end_call(shared, at_ns, position);
            }
            let describe = |catalog: &mut Catalog| space.call(catalog, event.site());
            thread.enter(shared, at_ns, position, (event.site(), event.level()), describe);
        }
        Kind::Unwind => thread.unwind(shared, at_ns),
        Kind::Jump => thread.jump(shared, at_ns, position),
        Kind::StallBegin => thread.set_stalled(at_ns, true),
        Kind::StallEnd => thread.set_stalled(at_ns, false),
        Kind::Note => {}
    }
}
