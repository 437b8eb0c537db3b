//! The packets of one thread. A sequence has a usual track, a clock that counts from the event
//! before, and names that it has interned, all of which keep its packets short.

use rustc_hash::FxHashMap;
use vtop_shared::events::ThreadState;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::Profile;

use super::schema::{
    self, Clock, Clocks, Defaults, Interned, InternedData, Packet, Track, TrackEvent,
};
use super::slice::Slice;
use crate::export::names::plain;

/// The sequence of what belongs to no thread's order. Each other one is numbered after its track.
const GENERAL: u32 = 1;

/// Its number is its interned id. An ordinary call has none, which saves space.
#[derive(Clone, Copy)]
pub enum Category {
    Thinned = 1,
    State,
    Fact,
    Marker,
    Message,
    Flow,
}

const CATEGORIES: [(Category, &str); 6] = [
    (Category::Thinned, "thinned"),
    (Category::State, "state"),
    (Category::Fact, "vtop"),
    (Category::Marker, "marker"),
    (Category::Message, "message"),
    (Category::Flow, "flow"),
];

pub fn put_track(out: &mut Vec<u8>, track: Track) {
    Packet { sequence: GENERAL, track: Some(track), ..Packet::default() }.put(out);
}

pub fn put_value(out: &mut Vec<u8>, at_ns: u64, track: u64, value: f64) {
    let event =
        TrackEvent { kind: schema::COUNTER, track, value: Some(value), ..Default::default() };
    Packet { timestamp: Some(at_ns), sequence: GENERAL, event: Some(event), ..Packet::default() }
        .put(out);
}

pub struct Sequence<'a> {
    id: u32,
    profile: &'a Profile,
    /// For the calls that stand among timed ones, and for those among untimed ones.
    entries: [FxHashMap<RegionId, Slice>; 2],
    exit: Slice,
    states: FxHashMap<u8, Slice>,
    names: u64,
    latest_ns: u64,
}

impl<'a> Sequence<'a> {
    /// Events go on `track` unless they name another.
    pub fn new(out: &mut Vec<u8>, profile: &'a Profile, track: u64) -> Self {
        let id = GENERAL + track as u32;
        let clocks = [(schema::BOOT_CLOCK, false), (schema::SEQUENCE_CLOCK, true)]
            .map(|(id, is_incremental)| Clock { id, timestamp: Some(0), is_incremental });
        let event = Some(TrackEvent { track, ..TrackEvent::default() });
        let categories = CATEGORIES.map(|(id, text)| Interned { id: id as u64, text: text.into() });
        let first = Packet {
            sequence: id,
            sequence_flags: schema::STATE_CLEARED,
            clocks: Some(Clocks { clocks: clocks.into() }),
            defaults: Some(Defaults { event, clock: schema::SEQUENCE_CLOCK }),
            interned: Some(InternedData { categories: categories.into(), name: None }),
            ..Packet::default()
        };
        first.put(out);
        let (entries, states) = Default::default();
        Self { id, profile, entries, exit: end(id, 0), states, names: 0, latest_ns: 0 }
    }

    #[inline]
    pub fn enter(&mut self, out: &mut Vec<u8>, at_ns: u64, region: RegionId, thinned: bool) {
        let gap_ns = self.advance(at_ns);
        match self.entries[usize::from(thinned)].get(&region) {
            Some(slice) => slice.put(out, gap_ns),
            None => {
                let name = self.profile.region_name(region);
                let slice = self.beginning(out, name, thinned.then_some(Category::Thinned), 0);
                self.entries[usize::from(thinned)].insert(region, slice);
                slice.put(out, gap_ns);
            }
        }
    }

    #[inline]
    pub fn leave(&mut self, out: &mut Vec<u8>, at_ns: u64) {
        let gap_ns = self.advance(at_ns);
        self.exit.put(out, gap_ns);
    }

    /// `track` is the same for all of a sequence's states.
    #[inline(never)]
    pub fn begin_state(&mut self, out: &mut Vec<u8>, at_ns: u64, track: u64, state: ThreadState) {
        let slice = (self.states.get(&(state as u8)).copied()).unwrap_or_else(|| {
            self.beginning(out, state_name(state), Some(Category::State), track)
        });
        self.states.insert(state as u8, slice);
        slice.put(out, self.advance(at_ns));
    }

    #[inline(never)]
    pub fn end_state(&mut self, out: &mut Vec<u8>, at_ns: u64, track: u64) {
        end(self.id, track).put(out, self.advance(at_ns));
    }

    pub fn instant(&mut self, out: &mut Vec<u8>, at_ns: u64, event: TrackEvent) {
        let timestamp = Some(self.advance(at_ns));
        Packet { timestamp, sequence: self.id, event: Some(event), ..Packet::default() }.put(out);
    }

    #[inline]
    fn advance(&mut self, at_ns: u64) -> u64 {
        at_ns - std::mem::replace(&mut self.latest_ns, at_ns)
    }

    /// Interns the name.
    #[cold]
    fn beginning(
        &mut self,
        out: &mut Vec<u8>,
        name: &str,
        category: Option<Category>,
        track: u64,
    ) -> Slice {
        self.names += 1;
        let name = Some(Interned { id: self.names, text: plain(name) });
        let interned = Some(InternedData { categories: Vec::new(), name });
        Packet { sequence: self.id, interned, ..Packet::default() }.put(out);
        let (category_id, name_id) = (category.map_or(0, |it| it as u64), self.names);
        let kind = schema::SLICE_BEGIN;
        Slice::new(self.id, TrackEvent { category_id, kind, name_id, track, ..Default::default() })
    }
}

fn end(sequence: u32, track: u64) -> Slice {
    Slice::new(sequence, TrackEvent { kind: schema::SLICE_END, track, ..TrackEvent::default() })
}

fn state_name(state: ThreadState) -> &'static str {
    match state {
        ThreadState::Running => "running",
        ThreadState::Runnable => "waiting for a CPU",
        ThreadState::Blocked => "blocked",
        ThreadState::Paused => "tracing off",
        ThreadState::Stalled => "in vtop",
        ThreadState::Lost => "events lost",
    }
}
