//! The points on a lane: their glyphs, and what they say in words.

use ratatui::layout::Rect;
use vtop_shared::ids::ThreadKey;
use vtop_shared::points::{Access, Collective, Message, Point};
use vtop_shared::profile::{CommunicatorId, Profile};
use vtop_shared::timeline::{Mark, Window};

use super::lanes::{Legend, Look, instant};
use crate::report::counters;
use crate::screen::canvas::Canvas;
use crate::screen::theme::{PLAIN, STRONG, Theme};
use crate::text;

/// A marker carries its text where it has this much room.
const TEXT_FROM_CELLS: u16 = 5;

fn look(point: &Point, theme: Theme) -> Look {
    let traffic = |utf8, ascii, name| (theme.glyph(utf8, ascii), theme.accent(), name);
    match point {
        Point::Marker { .. } => (theme.glyph("◆", "!"), STRONG, "marker"),
        Point::Sent(_) => traffic("▷", ">", "send"),
        Point::Received(_) => traffic("◀", "<", "receive"),
        Point::Collective(_) => traffic("●", "*", "collective"),
        Point::Transfer(_) => traffic("◇", "%", "one-sided"),
        Point::FlowStart(_) => (theme.glyph("↘", "\\"), PLAIN, "launch"),
        Point::FlowEnd(_) => (theme.glyph("↳", "^"), PLAIN, "launched"),
        Point::Sample { .. } => ("'", theme.faint(), "sample"),
    }
}

pub fn draw_row(canvas: &mut Canvas, row: Rect, marks: &[Mark], legend: &mut Legend) {
    let ends = marks.iter().skip(1).map(|mark| mark.column).chain([row.width]);
    for (mark, end) in marks.iter().zip(ends) {
        let room = end.saturating_sub(mark.column).saturating_sub(2);
        let (glyph, style, _) = legend.note(look(&mark.point, canvas.theme));
        let mut pen = canvas.pen(row);
        pen.gap(mark.column.into()).put(glyph, style);
        if let (Point::Marker { text, .. }, TEXT_FROM_CELLS..) = (&mark.point, room) {
            pen.left(text, room.into(), PLAIN);
        }
    }
}

/// Over the calls of a lane that has no row for its points.
pub fn draw_markers(canvas: &mut Canvas, row: Rect, marks: &[Mark], legend: &mut Legend) {
    for mark in marks.iter().filter(|mark| matches!(mark.point, Point::Marker { .. })) {
        let (glyph, style, _) = legend.note(look(&mark.point, canvas.theme));
        canvas.pen(row).gap(mark.column.into()).put(glyph, style);
    }
}

/// The marks that are in view, for finding the other end of one.
pub struct InView<'a> {
    pub profile: &'a Profile,
    pub window: &'a Window,
    pub column_ns: u64,
    pub theme: Theme,
}

impl<'a> InView<'a> {
    fn marks(&self) -> impl Iterator<Item = (ThreadKey, &'a Mark)> {
        self.window.lanes.iter().flat_map(|lane| lane.marks.iter().map(|it| (lane.thread, it)))
    }

    /// The other end of a message or a flow, or the other ranks' ends of a collective.
    pub fn partners(&self, thread: ThreadKey, mark: &Mark) -> Vec<(ThreadKey, &'a Mark)> {
        let rank = |thread: ThreadKey| self.profile.rank_of(thread.image);
        let channel = |it: &Message| (it.communicator, it.tag, it.sequence);
        let is_partner =
            |&(other, theirs): &(ThreadKey, &Mark)| match (&mark.point, &theirs.point) {
                (Point::Sent(a), Point::Received(b)) | (Point::Received(a), Point::Sent(b)) => {
                    channel(a) == channel(b)
                        && [rank(other), rank(thread)] == [a.peer, b.peer].map(Some)
                }
                (Point::FlowStart(a), Point::FlowEnd(b))
                | (Point::FlowEnd(a), Point::FlowStart(b)) => a == b && other.image == thread.image,
                (Point::Collective(a), Point::Collective(b)) => {
                    (a.communicator, a.sequence) == (b.communicator, b.sequence) && other != thread
                }
                _ => false,
            };
        self.marks().filter(is_partner).collect()
    }

    /// It holds the program's own text, which is not escaped yet.
    pub fn describe(&self, thread: ThreadKey, mark: &Mark) -> String {
        let partners = self.partners(thread, mark);
        let other_end = |verb: &str, side: &str| {
            let words = |&(_, it): &(_, &Mark)| {
                format!(", {verb} {} {side}", self.theme.duration(it.at_ns.abs_diff(mark.at_ns)))
            };
            partners.first().map(words).unwrap_or_default()
        };
        let message = |way, it: &Message| {
            let (bytes, on) = (text::bytes(it.bytes), self.on(it.communicator));
            format!("{bytes} {way} rank {}, tag {}{on}", it.peer, it.tag)
        };
        let number = |value, unit| counters::spell(value, unit, self.theme.charset, text::count);
        let words = match &mark.point {
            Point::Marker { text, value: None } => text.clone(),
            Point::Marker { text, value: Some(value) } => format!("{text} = {value}"),
            Point::Sent(it) => message("to", it) + &other_end("received", "later"),
            Point::Received(it) => message("from", it) + &other_end("sent", "before"),
            Point::Collective(it) => {
                let last = self.last_to_arrive(it, [(thread, mark)].iter().chain(&partners));
                let bytes = text::bytes(it.sent_bytes.max(it.received_bytes));
                format!(
                    "{} of {bytes}{}",
                    it.operation.name(),
                    last.unwrap_or(self.on(it.communicator))
                )
            }
            Point::Transfer(it) => {
                let way = if it.access == Access::Get { "from" } else { "to" };
                format!("{} {} {way} rank {}", it.access.name(), text::bytes(it.bytes), it.target)
            }
            Point::Sample { counter, value } => {
                match self.profile.counters.definitions.get(counter) {
                    Some(counter) => {
                        format!("{} = {}", counter.name, number(*value, &counter.unit))
                    }
                    None => number(*value, ""),
                }
            }
            Point::FlowStart(_) | Point::FlowEnd(_) => {
                let other = partners.first().and_then(|(_, it)| it.call);
                let other = other.map(|(region, _)| self.profile.region_name(region));
                match (&mark.point, other) {
                    (Point::FlowStart(_), Some(name)) => {
                        format!("launches {name}{}", other_end("which starts", "later"))
                    }
                    (Point::FlowStart(_), None) => "launches a kernel or task".into(),
                    (_, Some(name)) => {
                        format!("launched{}", other_end(&format!("by {name}"), "before"))
                    }
                    (_, None) => "was launched from elsewhere".into(),
                }
            }
        };
        match mark.others {
            0 => words,
            others => format!("{words} (+{} in this cell)", text::count(others)),
        }
    }

    fn on(&self, communicator: CommunicatorId) -> String {
        let name = self.profile.communicators.get(&communicator).map(|it| &it.name);
        name.map(|name| format!(", on {name}")).unwrap_or_default()
    }

    /// Only if every rank of the collective is in view.
    fn last_to_arrive<'m>(
        &self,
        collective: &Collective,
        ends: impl Iterator<Item = &'m (ThreadKey, &'m Mark)>,
    ) -> Option<String> {
        let arrival = |&(thread, mark): &(ThreadKey, &Mark)| {
            Some((mark.call?.1, self.profile.rank_of(thread.image)?))
        };
        let arrivals: Vec<_> = ends.map(arrival).collect::<Option<_>>()?;
        let ranks = self.profile.communicators.get(&collective.communicator)?.ranks.len();
        let &(at_ns, rank) =
            arrivals.iter().max().filter(|_| arrivals.len() == ranks && ranks > 1)?;
        Some(format!(", last to arrive: rank {rank}, at {}", instant(at_ns, self.column_ns / 10)))
    }
}
