//! Hands each note in a thread's ring to whatever it concerns.

use vtop_abi::event::{Event, Ring};
use vtop_abi::note::{Nesting, Note, Topic};
use vtop_shared::aggregator::{Call, ThreadAggregator};
use vtop_shared::points::Point;

use super::ledger::Ledger;
use super::space::Space;
use super::{usage, user};

/// No function's site has this bit.
const NAMED_SITE: u32 = 1 << 31;

/// A note and its words, as they lie in the ring.
pub struct Received<'a> {
    pub note: Note,
    pub ticks: u64,
    pub at_ns: u64,
    ring: Ring<'a>,
    position: u64,
}

impl<'a> Received<'a> {
    pub fn new(ring: Ring<'a>, position: u64, event: Event, at_ns: u64) -> Option<Self> {
        Some(Self { note: Note::of(event)?, ticks: event.ticks, at_ns, ring, position })
    }

    pub fn words(&self) -> impl Iterator<Item = u64> {
        (1..=self.note.words.into())
            .map_while(|ahead: u64| Some(self.ring.read(self.position + ahead)?.ticks))
    }
}

pub fn apply(
    received: &Received<'_>,
    space: &mut Space,
    thread: &mut ThreadAggregator,
    ledger: &mut Ledger,
) -> Option<()> {
    let Received { note: Note { topic, value, level, .. }, ticks, at_ns, .. } = *received;
    let shared = &mut ledger.aggregator;
    match topic {
        Topic::Fork => ledger.note_fork(thread, ticks, at_ns),
        Topic::Word => {}
        Topic::Java => {
            super::java::apply(value, received.words(), thread.summary.pid, space, ledger)?
        }
        Topic::Allocation => {
            thread.add_point(at_ns, usage::marker(space, value, received.words().next()?));
        }
        Topic::OwnThread => thread.is_vtops = true,
        Topic::Communicator => ledger.communicators.read(received, space, &mut ledger.next)?,
        Topic::Sent | Topic::Received | Topic::Collective | Topic::Transfer => {
            thread.add_point(at_ns, super::mpi::point(received)?);
        }
        Topic::PartEnd
        | Topic::TaskDone
        | Topic::TaskFlow
        | Topic::MessageFlow
        | Topic::CounterPoint
        | Topic::CounterValue
        | Topic::Marker
        | Topic::ThreadName
        | Topic::ThreadOff
        | Topic::Misuse => user::apply(received, space, thread, ledger)?,
        Topic::RegionBegin => {
            let Nesting { name, untimed_outer } = Nesting::unpack(value as u32);
            let region = space.named_region(&mut shared.catalog, name)?;
            let caller = space.named_region(&mut shared.catalog, untimed_outer);
            let call = Call { site: NAMED_SITE | value as u32, region, caller };
            thread.begin_named(shared, at_ns, call, level);
        }
        Topic::RangeEnd => {
            let region = space.named_region(&mut shared.catalog, value as u32)?;
            let duration_ns = received.words().next()? as f64 * ledger.clock.ns_per_tick();
            thread.add_range(&shared.catalog, region, duration_ns as u64);
        }
        Topic::GpuLaunch => {
            let named =
                received.words().find_map(|it| space.named_region(&mut shared.catalog, it as u32));
            let flow =
                space.launches.add(value as u32, at_ns, thread.launch(&shared.catalog, named));
            thread.add_point(at_ns, Point::FlowStart(flow));
        }
        Topic::RegionEnd => {
            let region = space.named_region(&mut shared.catalog, value as u32)?;
            thread.end_named(shared, at_ns, region);
        }
    }
    Some(())
}
