//! Perfetto's protobuf format. A thread has a track of calls, one of states and one for each
//! counter. A track named `vtop` has the notes and each region's exact figures.

mod instants;
mod relay;
mod schema;
mod sequence;
mod slice;
mod tracks;

use std::io;

use vtop_shared::ids::ThreadKey;
use vtop_shared::points::Point;
use vtop_shared::profile::Profile;

use self::relay::{Relay, relay};
use self::sequence::Sequence;
use self::tracks::{Owner, Tracks};
use super::Output;
use super::readings::Reading;
use super::subject::Subject;
use super::timeline::{Sink, Step};
use crate::text;

/// The trace processor loses the ends of slices that lie more than 512 deep.
const MAX_DEPTH: usize = 500;

pub fn write(subject: &mut Subject, out: &mut Output) -> io::Result<()> {
    relay(out, |out| {
        let profile = &*subject.profile.clone();
        let mut writer = Writer { out, profile, tracks: Tracks::new(profile), too_deep: 0 };
        subject.play(&mut writer)?;
        if writer.too_deep > 0 {
            let calls = text::plural(writer.too_deep, "call");
            let note =
                format!("left out {calls} over {MAX_DEPTH} deep, which Perfetto cannot hold");
            subject.format_notes.push(note);
        }
        subject.read_counters(|host, readings| {
            for &Reading { thread, counter, at_ns, value } in readings {
                let of_thread = |thread| Owner::ThreadCounter(thread, counter);
                writer.put_value(
                    thread.map_or(Owner::HostCounter(host, counter), of_thread),
                    at_ns,
                    value,
                );
            }
            writer.out.pass_on_if_full()
        })?;
        writer.put_facts(subject);
        Ok(())
    })
}

struct Lane<'a> {
    thread: ThreadKey,
    sequence: Sequence<'a>,
    states: u64,
    depth: usize,
}

struct Writer<'a> {
    out: &'a mut Relay,
    profile: &'a Profile,
    tracks: Tracks<'a>,
    too_deep: u64,
}

impl<'a> Sink for Writer<'a> {
    type Lane = Lane<'a>;

    fn open(&mut self, thread: ThreadKey) -> Lane<'a> {
        let states = self.tracks.id(&mut self.out.buffer, Owner::States(thread));
        Lane { thread, sequence: self.sequence(Owner::Calls(thread)), states, depth: 0 }
    }

    #[inline(always)]
    fn step(&mut self, lane: &mut Lane, at_ns: u64, step: Step) {
        let out = &mut self.out.buffer;
        match step {
            Step::Enter { region, thinned } => {
                lane.depth += 1;
                if lane.depth <= MAX_DEPTH {
                    lane.sequence.enter(out, at_ns, region, thinned);
                } else {
                    self.too_deep += 1;
                }
            }
            Step::Leave { .. } => {
                if lane.depth <= MAX_DEPTH {
                    lane.sequence.leave(out, at_ns);
                }
                lane.depth -= 1;
            }
            Step::BeginState(state) => lane.sequence.begin_state(out, at_ns, lane.states, state),
            Step::EndState => lane.sequence.end_state(out, at_ns, lane.states),
            Step::Point(point) => self.put_point(lane, at_ns, point),
        }
    }

    fn flush(&mut self, _: &mut Lane) -> io::Result<()> {
        self.out.pass_on_if_full()
    }
}

impl<'a> Writer<'a> {
    #[inline(never)]
    fn put_point(&mut self, lane: &mut Lane, at_ns: u64, point: &Point) {
        if let Point::Sample { counter, value } = *point {
            self.put_value(Owner::ThreadCounter(lane.thread, counter), at_ns, value);
        } else if let Some(event) = instants::point(self.profile, lane.thread.image, point) {
            lane.sequence.instant(&mut self.out.buffer, at_ns, event);
        }
    }

    fn put_value(&mut self, owner: Owner, at_ns: u64, value: f64) {
        let track = self.tracks.id(&mut self.out.buffer, owner);
        sequence::put_value(&mut self.out.buffer, at_ns, track, value);
    }

    fn put_facts(&mut self, subject: &Subject) {
        let (mut facts, at_ns) = (self.sequence(Owner::Facts), subject.span().start_ns);
        let counts = subject.rows.iter().map(|row| instants::exact_counts(self.profile, row));
        for event in subject.notes().into_iter().map(instants::note).chain(counts) {
            facts.instant(&mut self.out.buffer, at_ns, event);
        }
    }

    fn sequence(&mut self, owner: Owner) -> Sequence<'a> {
        let track = self.tracks.id(&mut self.out.buffer, owner);
        Sequence::new(&mut self.out.buffer, self.profile, track)
    }
}
