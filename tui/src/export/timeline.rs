//! Turns event blocks into steps that any format can take as they come: in each thread, time never
//! falls, calls nest, and whatever begins also ends.
//!
//! At the edges of the time range and of missing blocks, the calls that are open are cut.

use std::collections::BTreeMap;
use std::io;

use rustc_hash::FxHashSet;
use vtop_shared::events::{Event, EventBlock, ThreadState};
use vtop_shared::ids::{RegionId, ThreadKey};
use vtop_shared::points::Point;
use vtop_shared::profile::{CounterId, Span};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step<'a> {
    /// `thinned` says that calls of this region around this one were not timed.
    Enter {
        region: RegionId,
        thinned: bool,
    },
    /// A call that was cut has no `duration_ns`.
    Leave {
        region: RegionId,
        duration_ns: Option<u64>,
    },
    BeginState(ThreadState),
    EndState,
    Point(&'a Point),
}

pub trait Sink {
    /// What the sink keeps for one thread.
    type Lane;

    fn open(&mut self, thread: ThreadKey) -> Self::Lane;

    fn step(&mut self, lane: &mut Self::Lane, at_ns: u64, step: Step);

    /// Writes out the steps of one block, so that memory stays flat.
    fn flush(&mut self, lane: &mut Self::Lane) -> io::Result<()>;

    /// After a lane's last step.
    fn close(&mut self, mut lane: Self::Lane) -> io::Result<()> {
        self.flush(&mut lane)
    }
}

pub struct Player<'a, S: Sink> {
    /// How many calls have begun within the range.
    pub calls: u64,
    /// The counters that there were samples of.
    pub sampled: FxHashSet<CounterId>,
    sink: &'a mut S,
    range: Span,
    threads: BTreeMap<ThreadKey, (Cursor, S::Lane)>,
}

impl<'a, S: Sink> Player<'a, S> {
    pub fn new(sink: &'a mut S, range: Span) -> Self {
        Self { calls: 0, sampled: FxHashSet::default(), sink, range, threads: BTreeMap::new() }
    }

    /// The block must touch the range.
    pub fn play(&mut self, block: &EventBlock) -> io::Result<()> {
        let open = || (Cursor::default(), self.sink.open(block.thread));
        let (cursor, lane) = self.threads.entry(block.thread).or_insert_with(open);
        let points: Vec<_> = block.points().collect();
        self.sampled.extend(points.iter().filter_map(|point| match point {
            Some(Point::Sample { counter, .. }) => Some(counter),
            _ => None,
        }));
        self.calls += cursor.play(block, &points, self.range, &mut |at_ns, step| {
            self.sink.step(lane, at_ns, step);
        });
        self.sink.flush(lane)
    }

    pub fn finish(self) -> io::Result<()> {
        self.threads.into_values().try_for_each(|(mut cursor, mut lane)| {
            cursor.hide(&mut |at_ns, step| self.sink.step(&mut lane, at_ns, step));
            self.sink.close(lane)
        })
    }
}

/// Where one thread is.
#[derive(Default)]
struct Cursor {
    now_ns: u64,
    state: ThreadState,
    /// The open calls, with the starts that the sink has seen.
    open: Vec<(RegionId, Option<u64>)>,
    /// How many more calls are open that a block was too deep to list, and under how many others.
    unlisted: (u32, usize),
    /// The sink has the state and the open calls.
    is_shown: bool,
}

impl Cursor {
    /// Returns how many calls began.
    fn play<'p>(
        &mut self,
        block: &EventBlock,
        points: &'p [Option<Point>],
        range: Span,
        emit: &mut impl FnMut(u64, Step<'p>),
    ) -> u64 {
        if block.span.start_ns < self.now_ns {
            return 0;
        }
        let (mut events, mut points) = (block.events(), points.iter());
        if block.span.start_ns > self.now_ns || !self.is_shown {
            self.hide(emit);
            self.restart(block);
            let early = block.events().take_while(|&(at_ns, _)| at_ns < range.start_ns).count();
            for (at_ns, event) in events.by_ref().take(early) {
                self.take(at_ns, event, &mut points, &mut |_, _| {});
            }
            self.show(block.span.start_ns.max(range.start_ns), emit);
        }
        let mut calls = 0;
        for (at_ns, event) in events.take_while(|&(at_ns, _)| at_ns <= range.end_ns) {
            calls += u64::from(matches!(event, Event::Enter { .. }));
            self.take(at_ns, event, &mut points, emit);
        }
        self.now_ns = self.now_ns.max(block.span.end_ns.min(range.end_ns));
        calls
    }

    fn restart(&mut self, block: &EventBlock) {
        self.state = block.state;
        self.open = block.open.iter().map(|&(region, _)| (region, None)).collect();
        self.unlisted = (block.depth.saturating_sub(self.open.len() as u32), self.open.len());
    }

    #[inline(always)]
    fn take<'p>(
        &mut self,
        at_ns: u64,
        event: Event,
        points: &mut std::slice::Iter<'p, Option<Point>>,
        emit: &mut impl FnMut(u64, Step<'p>),
    ) {
        self.now_ns = at_ns;
        match event {
            Event::Enter { region, thinned } => {
                self.open.push((region, Some(at_ns)));
                emit(at_ns, Step::Enter { region, thinned });
            }
            Event::Exit if self.unlisted.0 > 0 && self.unlisted.1 == self.open.len() => {
                self.unlisted.0 -= 1;
            }
            Event::Exit => {
                if let Some((region, start_ns)) = self.open.pop() {
                    emit(at_ns, Step::Leave { region, duration_ns: start_ns.map(|it| at_ns - it) });
                }
            }
            Event::Point => {
                if let Some(Some(point)) = points.next() {
                    emit(at_ns, Step::Point(point));
                }
            }
            Event::State(state) => {
                self.state = state;
                emit(at_ns, Step::EndState);
                emit(at_ns, Step::BeginState(state));
            }
        }
    }

    fn show<'p>(&mut self, at_ns: u64, emit: &mut impl FnMut(u64, Step<'p>)) {
        (self.now_ns, self.is_shown) = (at_ns, true);
        emit(at_ns, Step::BeginState(self.state));
        for (region, start_ns) in &mut self.open {
            *start_ns = None;
            emit(at_ns, Step::Enter { region: *region, thinned: false });
        }
    }

    fn hide<'p>(&mut self, emit: &mut impl FnMut(u64, Step<'p>)) {
        if std::mem::take(&mut self.is_shown) {
            for (region, _) in self.open.drain(..).rev() {
                emit(self.now_ns, Step::Leave { region, duration_ns: None });
            }
            emit(self.now_ns, Step::EndState);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const WHOLE: Span = Span { start_ns: 0, end_ns: u64::MAX };

    /// `open` names the listed calls by digit. In `events`, each tick is a digit that enters a
    /// region, `)` for an exit, `b` for blocking, or a space.
    fn block(start_ns: u64, open: &str, depth: u32, events: &str) -> EventBlock {
        let digit = |character: char| character.to_digit(10).unwrap();
        let mut block = EventBlock {
            span: Span { start_ns, end_ns: start_ns },
            depth,
            open: open.chars().map(|it| (RegionId(digit(it).into()), 0)).collect(),
            regions: (0..10).map(RegionId).collect(),
            ..EventBlock::default()
        };
        for (at_ns, event) in (start_ns..).zip(events.chars()) {
            match event {
                ' ' => {}
                ')' => block.push_exit(at_ns),
                'b' => block.push_state(at_ns, ThreadState::Blocked),
                _ => block.push_enter(at_ns, digit(event), false),
            }
        }
        block.span.end_ns = start_ns + events.len() as u64;
        block
    }

    fn steps(blocks: &[EventBlock], range: Span) -> Vec<(u64, Step<'static>)> {
        let (mut cursor, mut steps) = (Cursor::default(), Vec::new());
        let mut emit = |at_ns, step| steps.push((at_ns, step));
        for block in blocks {
            cursor.play(block, &[], range, &mut emit);
        }
        cursor.hide(&mut emit);
        steps
    }

    /// `+1@5` enters region 1 at time 5, `-1@7` leaves it, and `~1@7` cuts it.
    fn calls(blocks: &[EventBlock], range: Span) -> String {
        let words = steps(blocks, range).into_iter().filter_map(|(at_ns, step)| match step {
            Step::Enter { region, .. } => Some(format!("+{}@{at_ns}", region.0)),
            Step::Leave { region, duration_ns: Some(_) } => Some(format!("-{}@{at_ns}", region.0)),
            Step::Leave { region, duration_ns: None } => Some(format!("~{}@{at_ns}", region.0)),
            _ => None,
        });
        words.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_call_goes_on_into_the_next_block() {
        let blocks = [block(0, "", 0, "12) "), block(4, "1", 1, " )")];
        assert_eq!(calls(&blocks, WHOLE), "+1@0 +2@1 -2@2 -1@5");
    }

    #[test]
    fn calls_are_cut_where_a_block_is_missing() {
        let blocks = [block(0, "", 0, "12 "), block(9, "13", 2, " ))")];
        assert_eq!(calls(&blocks, WHOLE), "+1@0 +2@1 ~2@3 ~1@3 +1@9 +3@9 ~3@10 ~1@11");
    }

    #[test]
    fn calls_are_cut_at_the_ends_of_the_range() {
        let (blocks, range) = ([block(0, "", 0, "12)b3)4  ))")], Span { start_ns: 4, end_ns: 8 });
        assert_eq!(calls(&blocks, range), "+1@4 +3@4 -3@5 +4@6 ~4@8 ~1@8");
        assert_eq!(steps(&blocks, range)[0], (4, Step::BeginState(ThreadState::Blocked)));
    }

    #[test]
    fn exits_of_unlisted_calls_leave_the_listed_ones_open() {
        assert_eq!(calls(&[block(0, "1", 3, ")2)))")], WHOLE), "+1@0 +2@1 -2@2 ~1@4");
    }

    proptest! {
        #[test]
        fn any_blocks_give_balanced_steps_in_order(
            parts in prop::collection::vec((0..30u64, 0..4usize, 0..5u32, prop::collection::vec(0..6usize, 0..12)), 0..6),
            (start_ns, length_ns) in (0..20u64, 1..30u64),
        ) {
            let range = Span { start_ns, end_ns: start_ns + length_ns };
            let blocks = parts.iter().map(|(start_ns, open, depth, events)| {
                let events: String = events.iter().map(|&it| &"12))b "[it..=it]).collect();
                block(*start_ns, &"789"[..*open], *depth, &events)
            });
            let blocks: Vec<_> = blocks.filter(|it| it.span.start_ns < range.end_ns).collect();
            let (mut open, mut in_state, mut now_ns) = (Vec::new(), false, range.start_ns);
            for (at_ns, step) in steps(&blocks, range) {
                prop_assert!((now_ns..=range.end_ns).contains(&at_ns));
                now_ns = at_ns;
                match step {
                    Step::Enter { region, .. } => open.push(region),
                    Step::Leave { region, .. } => prop_assert_eq!(open.pop(), Some(region)),
                    _ => prop_assert_eq!(std::mem::replace(&mut in_state, step != Step::EndState), step == Step::EndState),
                }
            }
            prop_assert!(open.is_empty() && !in_state);
        }
    }
}
