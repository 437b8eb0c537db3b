//! The detail of a trace: one thread's timed calls, states and points over a stretch of time.
//!
//! A block stands alone, so any of them can be dropped. Its events are balanced by the aggregator:
//! an exit always leaves the innermost open call. They are kept as two columns of LEB128 numbers,
//! which compress far better apart than interleaved:
//!
//! ```text
//! codes   0 exit | 1..=6 a ThreadState | 7 the next point
//!         | 8 + 2 * (index into regions) + (1 if thinned): enter
//! gaps    nanoseconds since the event before, or since the start of the span
//! ```
//!
//! The points themselves are in a third column, each behind its length.

use serde::{Deserialize, Serialize};

use crate::ids::{RegionId, ThreadKey};
use crate::points::Point;
use crate::profile::Span;

const EXIT: u64 = 0;
const POINT: u64 = 7;
const FIRST_ENTER: u64 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ThreadState {
    #[default]
    Running = 1,
    /// Waiting for a CPU.
    Runnable,
    Blocked,
    /// Tracing is off.
    Paused,
    /// Waiting or working for vtop.
    Stalled,
    /// Events were dropped from here to the next state.
    Lost,
}

impl ThreadState {
    pub(crate) const ALL: [Self; 6] =
        [Self::Running, Self::Runnable, Self::Blocked, Self::Paused, Self::Stalled, Self::Lost];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// `thinned` says that calls of this region around this one were not timed.
    Enter {
        region: RegionId,
        thinned: bool,
    },
    Exit,
    State(ThreadState),
    /// The next of [`EventBlock::points`].
    Point,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventBlock {
    pub thread: ThreadKey,
    /// A thread's blocks follow each other without a gap.
    pub span: Span,
    /// The state at the start of the span.
    pub state: ThreadState,
    /// The number of calls open at the start of the span.
    pub depth: u32,
    /// The outermost [`EventBlock::MAX_OPEN`] of those calls and when they began, outermost first.
    pub open: Vec<(RegionId, u64)>,
    pub regions: Vec<RegionId>,
    #[serde(with = "serde_bytes")]
    pub codes: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub gaps: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub points: Vec<u8>,
}

impl EventBlock {
    pub const MAX_OPEN: usize = 256;

    /// Appends an entry to the region at `index` in `self.regions`.
    #[inline]
    pub fn push_enter(&mut self, at_ns: u64, index: u32, thinned: bool) {
        self.push(at_ns, FIRST_ENTER + 2 * u64::from(index) + u64::from(thinned));
    }

    #[inline]
    pub fn push_exit(&mut self, at_ns: u64) {
        self.push(at_ns, EXIT);
    }

    pub fn push_state(&mut self, at_ns: u64, state: ThreadState) {
        self.push(at_ns, state as u64);
    }

    pub fn push_point(&mut self, at_ns: u64, mut point: Point) {
        if let Point::Marker { text, .. } = &mut point {
            let end =
                (0..=Point::MAX_TEXT_BYTES.min(text.len())).rfind(|&at| text.is_char_boundary(at));
            text.truncate(end.unwrap_or(0));
        }
        let mut room = [0; Point::MAX_TEXT_BYTES + 64];
        let bytes = postcard::to_slice(&point, &mut room).expect("only text makes a point long");
        push_number(&mut self.points, bytes.len() as u64);
        self.points.extend_from_slice(bytes);
        self.push(at_ns, POINT);
    }

    /// Returns the block as it is at `at_ns`, and starts the next in its place with what holds then.
    pub fn close(
        &mut self,
        at_ns: u64,
        state: ThreadState,
        depth: u32,
        open: Vec<(RegionId, u64)>,
    ) -> Self {
        let end_ns = self.span.end_ns.max(at_ns);
        self.span.end_ns = end_ns;
        let next = Self {
            thread: self.thread,
            span: Span { start_ns: end_ns, end_ns },
            state,
            depth,
            open,
            regions: Vec::new(),
            codes: Vec::with_capacity(self.codes.len()),
            gaps: Vec::with_capacity(self.gaps.len()),
            points: Vec::with_capacity(self.points.len()),
        };
        std::mem::replace(self, next)
    }

    /// Moves every time. Their order stays as it is.
    pub fn retime(&mut self, moved: impl Fn(u64) -> u64) {
        let (start_ns, mut gaps) = (moved(self.span.start_ns), Vec::with_capacity(self.gaps.len()));
        let mut last_ns = start_ns;
        for (at_ns, _) in self.events() {
            let gap_ns = moved(at_ns).saturating_sub(last_ns);
            push_number(&mut gaps, gap_ns);
            last_ns += gap_ns;
        }
        (self.span, self.gaps) =
            (Span { start_ns, end_ns: moved(self.span.end_ns).max(last_ns) }, gaps);
        self.open.iter_mut().for_each(|(_, since_ns)| *since_ns = moved(*since_ns));
    }

    /// The size of its columns.
    pub fn bytes(&self) -> usize {
        self.codes.len() + self.gaps.len() + self.points.len()
    }

    /// One for each [`Event::Point`]: `None` if it is of a kind that this vtop does not know.
    pub fn points(&self) -> impl Iterator<Item = Option<Point>> {
        let mut column = &self.points[..];
        std::iter::from_fn(move || {
            let length = usize::try_from(take_number(&mut column)?).ok()?;
            Some(postcard::from_bytes(column.split_off(..length)?).ok())
        })
        .fuse()
    }

    /// `span.end_ns` is the time of the last event until the block is closed.
    #[inline]
    fn push(&mut self, at_ns: u64, code: u64) {
        let gap_ns = at_ns.saturating_sub(self.span.end_ns);
        self.span.end_ns += gap_ns;
        push_number(&mut self.codes, code);
        push_number(&mut self.gaps, gap_ns);
    }

    /// The events and their times, up to the first that makes no sense.
    pub fn events(&self) -> impl Iterator<Item = (u64, Event)> {
        let (mut codes, mut gaps) = (&self.codes[..], &self.gaps[..]);
        let mut at_ns = self.span.start_ns;
        std::iter::from_fn(move || {
            at_ns = at_ns.checked_add(take_number(&mut gaps)?)?;
            let event = match take_number(&mut codes)? {
                EXIT => Event::Exit,
                POINT => Event::Point,
                code @ ..FIRST_ENTER => Event::State(*ThreadState::ALL.get(code as usize - 1)?),
                code => Event::Enter {
                    region: *self.regions.get((code - FIRST_ENTER) as usize / 2)?,
                    thinned: code % 2 == 1,
                },
            };
            Some((at_ns, event))
        })
        .fuse()
    }
}

#[inline]
fn push_number(column: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        column.push(number as u8 | 0x80);
        number >>= 7;
    }
    column.push(number as u8);
}

#[inline]
fn take_number(column: &mut &[u8]) -> Option<u64> {
    // Most numbers take one byte.
    if let [byte @ ..0x80, rest @ ..] = *column {
        *column = rest;
        return Some((*byte).into());
    }
    let (number, rest) = postcard::take_from_bytes(column).ok()?;
    *column = rest;
    Some(number)
}
