//! The events that take no time: points, notes and exact counts.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use vtop_shared::ids::ImageKey;
use vtop_shared::points::{Message, Point};
use vtop_shared::profile::{CommunicatorId, NAME_LOST, Profile, Row};

use super::schema::Value::{self, Flag, Number, Real, Text};
use super::schema::{self, Annotation, TrackEvent};
use super::sequence::Category;
use crate::export::names::plain;

type Argument = (&'static str, Value);

/// `None` for a sample, which belongs on its counter's track.
pub fn point(profile: &Profile, image: ImageKey, point: &Point) -> Option<TrackEvent> {
    let communicator = |id: CommunicatorId| {
        let name = profile.communicators.get(&id).map_or(NAME_LOST, |it| &it.name);
        ("communicator", Text(plain(name)))
    };
    let message = |name, end, it: &Message| {
        let (peer, tag) = ((end, Number(it.peer.into())), ("tag", Number(it.tag.into())));
        let arguments = [peer, ("bytes", Number(it.bytes)), tag, communicator(it.communicator)];
        instant(Category::Message, name, arguments)
    };
    let flow_of = |from, to, it: &Message| flow((from, to, it.communicator, it.tag, it.sequence));
    let own = profile.rank_of(image);
    Some(match point {
        Point::Marker { text, value } => {
            instant(Category::Marker, text, value.map(|value| ("value", Real(value))))
        }
        Point::Sent(it) => {
            TrackEvent { flow_start: flow_of(own, Some(it.peer), it), ..message("send", "to", it) }
        }
        Point::Received(it) => {
            let flow_end = flow_of(Some(it.peer), own, it);
            TrackEvent { flow_end, ..message("receive", "from", it) }
        }
        Point::Collective(it) => {
            let root = it.root.map(|root| ("root", Number(root.into())));
            let arguments = [
                ("sent_bytes", Number(it.sent_bytes)),
                ("received_bytes", Number(it.received_bytes)),
                ("sequence", Number(it.sequence)),
                communicator(it.communicator),
            ];
            instant(Category::Message, it.operation.name(), arguments.into_iter().chain(root))
        }
        Point::Transfer(it) => {
            let target = ("target", Number(it.target.into()));
            let arguments = [target, ("bytes", Number(it.bytes)), communicator(it.communicator)];
            instant(Category::Message, it.access.name(), arguments)
        }
        Point::FlowStart(id) => {
            TrackEvent { flow_start: flow((image, id)), ..instant(Category::Flow, "launch", []) }
        }
        Point::FlowEnd(id) => {
            TrackEvent { flow_end: flow((image, id)), ..instant(Category::Flow, "start", []) }
        }
        Point::Sample { .. } => return None,
    })
}

pub fn note(text: String) -> TrackEvent {
    instant(Category::Fact, "note", [("text", Text(text))])
}

pub fn exact_counts(profile: &Profile, row: &Row) -> TrackEvent {
    let mut figures = vec![
        ("region", Text(plain(profile.region_name(row.id)))),
        ("timed_calls", Number(row.stats.timed_calls)),
        ("total_ns", Number(row.total_ns)),
        ("self_ns", Number(row.self_ns)),
        ("estimated", Flag(row.self_is_estimate || row.total_is_estimate)),
    ];
    figures.extend(row.calls.map(|calls| ("calls", Number(calls))));
    if let Some(source) = profile.regions.get(&row.id).and_then(|it| it.source.as_ref()) {
        figures.extend([("file", Text(plain(&source.file))), ("line", Number(source.line.into()))]);
    }
    instant(Category::Fact, "exact counts", figures)
}

fn instant(
    category: Category,
    name: &str,
    arguments: impl IntoIterator<Item = Argument>,
) -> TrackEvent {
    let annotation = |(name, value): Argument| Annotation { name: name.into(), value: Some(value) };
    TrackEvent {
        category_id: category as u64,
        annotations: arguments.into_iter().map(annotation).collect(),
        kind: schema::INSTANT,
        name: plain(name),
        ..TrackEvent::default()
    }
}

/// Perfetto's ids are unique in the whole trace.
fn flow(key: impl Hash) -> Option<u64> {
    Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(key))
}
