//! Takes the calls that are too short, or past their limit, off one thread's timeline.
//!
//! A call is held back, with all that follows it, until it has lasted long enough or has ended. So
//! the blocks that come out may end earlier than those that went in.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::Verdict;
use crate::events::{Event, EventBlock, ThreadState};
use crate::ids::RegionId;
use crate::points::Point;

enum Held {
    Enter { region: RegionId, thinned: bool },
    Exit,
    State(ThreadState),
    Point(Point),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Open {
    /// With its place among all the events that have been held.
    Kept {
        entered_ns: u64,
        place: usize,
    },
    Dropped {
        with_callees: bool,
    },
}

pub struct Sieve {
    /// The calls that are open in what has gone in.
    open: Vec<Open>,
    /// The places in `open` of the calls that are still held.
    undecided: VecDeque<usize>,
    held: VecDeque<(u64, Held)>,
    /// How many events have left `held` at its front.
    released: usize,
    calls: FxHashMap<RegionId, u64>,
    out: Output,
}

struct Output {
    block: EventBlock,
    indices: FxHashMap<RegionId, u32>,
    open: Vec<(RegionId, u64)>,
    state: ThreadState,
}

impl Sieve {
    /// It starts where `first` does.
    pub fn new(first: &EventBlock) -> Self {
        let (start_ns, state) = (first.span.start_ns, first.state);
        let mut open = first.open.clone();
        // Only the outermost calls are named, here as in every later block.
        open.resize(first.depth as usize, (RegionId(0), start_ns));
        let kept =
            open.iter().map(|&(_, entered_ns)| Open::Kept { entered_ns, place: 0 }).collect();
        let block = EventBlock { thread: first.thread, ..EventBlock::default() };
        let mut out = Output { block, indices: FxHashMap::default(), open, state };
        out.close_block(start_ns);
        let (undecided, held, calls) = Default::default();
        Self { open: kept, undecided, held, released: 0, calls, out }
    }

    /// `verdict` gives a region's limit, and `name` its name for the marker at the last call.
    pub fn pass(
        &mut self,
        block: &EventBlock,
        min_duration_ns: u64,
        verdict: impl Fn(RegionId) -> Verdict,
        name: impl Fn(RegionId) -> String,
    ) -> EventBlock {
        let mut points = block.points();
        for (at_ns, event) in block.events() {
            self.release(at_ns, min_duration_ns, &verdict, &name);
            match event {
                Event::Enter { region, thinned } => {
                    self.enter(at_ns, region, thinned, verdict(region))
                }
                Event::Exit => self.exit(at_ns),
                Event::State(state) => self.held.push_back((at_ns, Held::State(state))),
                Event::Point => {
                    self.held.extend(points.next().flatten().map(|it| (at_ns, Held::Point(it))))
                }
            }
        }
        self.release(block.span.end_ns, min_duration_ns, &verdict, &name);
        self.out.close_block(self.held.front().map_or(block.span.end_ns, |&(at_ns, _)| at_ns))
    }

    fn enter(&mut self, at_ns: u64, region: RegionId, thinned: bool, verdict: Verdict) {
        let is_below = self.open.last() == Some(&Open::Dropped { with_callees: true });
        let calls = self.calls.get(&region).copied().unwrap_or(0);
        if is_below || calls >= verdict.limit {
            return self
                .open
                .push(Open::Dropped { with_callees: is_below || verdict.hides_callees });
        }
        if verdict.limit < u64::MAX {
            self.calls.insert(region, calls + 1);
        }
        self.undecided.push_back(self.open.len());
        self.open.push(Open::Kept { entered_ns: at_ns, place: self.released + self.held.len() });
        self.held.push_back((at_ns, Held::Enter { region, thinned }));
    }

    fn exit(&mut self, at_ns: u64) {
        let Some(Open::Kept { place, .. }) = self.open.pop() else { return };
        if self.undecided.back() != Some(&self.open.len()) {
            return self.held.push_back((at_ns, Held::Exit));
        }
        self.undecided.pop_back();
        // A call that is too short does not use up the limit.
        if let Some((_, Held::Enter { region, .. })) = self.held.remove(place - self.released) {
            self.calls.entry(region).and_modify(|calls| *calls = calls.saturating_sub(1));
        }
    }

    /// Lets go of all that comes before the first call that may yet turn out too short.
    fn release(
        &mut self,
        now_ns: u64,
        min_duration_ns: u64,
        verdict: impl Fn(RegionId) -> Verdict,
        name: impl Fn(RegionId) -> String,
    ) {
        let mut end = self.released + self.held.len();
        while let Some(&Open::Kept { entered_ns, place }) =
            self.undecided.front().map(|&it| &self.open[it])
        {
            if now_ns.saturating_sub(entered_ns) < min_duration_ns {
                end = place;
                break;
            }
            self.undecided.pop_front();
        }
        for (at_ns, held) in self.held.drain(..end - self.released) {
            let entered = if let Held::Enter { region, .. } = held { Some(region) } else { None };
            self.out.push(at_ns, held);
            if let Some(region) = entered
                && let Some(&calls) =
                    self.calls.get(&region).filter(|&&it| it == verdict(region).limit)
            {
                let text = format!("{} has reached its call limit", name(region));
                self.out.block.push_point(at_ns, Point::Marker { text, value: Some(calls as f64) });
            }
        }
        self.released = end;
    }
}

impl Output {
    fn push(&mut self, at_ns: u64, held: Held) {
        let block = &mut self.block;
        match held {
            Held::Enter { region, thinned } => {
                let index = *self.indices.entry(region).or_insert_with(|| {
                    block.regions.push(region);
                    block.regions.len() as u32 - 1
                });
                self.open.push((region, at_ns));
                block.push_enter(at_ns, index, thinned);
            }
            Held::Exit => {
                self.open.pop();
                block.push_exit(at_ns);
            }
            Held::State(state) => {
                self.state = state;
                block.push_state(at_ns, state);
            }
            Held::Point(point) => block.push_point(at_ns, point),
        }
    }

    fn close_block(&mut self, at_ns: u64) -> EventBlock {
        self.indices.clear();
        let open = self.open.iter().take(EventBlock::MAX_OPEN).copied().collect();
        self.block.close(at_ns, self.state, self.open.len() as u32, open)
    }
}
