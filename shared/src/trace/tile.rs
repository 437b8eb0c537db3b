//! Tallies what a thread did in each column of a grid. Tiles add up, so a block is drawn once and
//! reused for as long as the grid stays.

use crate::events::{Event, EventBlock, ThreadState};
use crate::ids::RegionId;
use crate::points::Point;
use crate::profile::Span;
use crate::timeline::Mark;

/// The part of a window that a tile covers, and how it is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    pub start_ns: u64,
    /// Not 0.
    pub column_ns: u64,
    pub columns: usize,
    pub depths: usize,
}

impl Grid {
    pub fn end_ns(self) -> u64 {
        self.edge_ns(self.columns)
    }

    fn edge_ns(self, column: usize) -> u64 {
        self.start_ns.saturating_add(self.column_ns.saturating_mul(column as u64))
    }

    /// The columns that `span` touches. An instant touches the one that it is in.
    #[inline]
    fn columns_of(self, span: Span) -> std::ops::Range<usize> {
        let last_ns = span.end_ns.saturating_sub(1).max(span.start_ns);
        if last_ns < self.start_ns {
            return 0..0;
        }
        let column = |at_ns: u64| at_ns.saturating_sub(self.start_ns) / self.column_ns;
        let clamp = |column: u64| column.min(self.columns as u64) as usize;
        clamp(column(span.start_ns))..clamp(column(last_ns).saturating_add(1))
    }

    /// The part of the grid that a block may draw in: its last events lie on the end of its span.
    pub fn around(self, span: Span) -> Self {
        let columns = self.columns_of(Span { end_ns: span.end_ns.saturating_add(1), ..span });
        Self { start_ns: self.edge_ns(columns.start), columns: columns.len(), ..self }
    }

    /// Each column that `span` touches, and how much of it.
    #[inline]
    fn cover(self, span: Span) -> impl Iterator<Item = (usize, u64)> {
        self.columns_of(span).map(move |column| (column, self.share_of(column, span)))
    }

    #[inline]
    fn share_of(self, column: usize, span: Span) -> u64 {
        let start_ns = span.start_ns.max(self.edge_ns(column));
        span.end_ns.min(self.edge_ns(column + 1)).saturating_sub(start_ns)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub region: RegionId,
    pub start_ns: u64,
    /// `None` if it outlasts the block.
    pub end_ns: Option<u64>,
}

/// The calls at one depth in one column.
#[derive(Clone, Copy, Debug)]
pub struct Tally {
    pub longest: Call,
    /// How much of the column `longest` covers.
    pub longest_ns: u64,
    /// The region with most of the time, if one has, by a weighted majority vote.
    pub leader: RegionId,
    lead_ns: u64,
    pub several: bool,
    pub thinned: bool,
}

impl Tally {
    #[inline]
    fn add(&mut self, later: &Self) {
        let (ours, theirs) = (self.longest, later.longest);
        let is_same =
            (ours.region, ours.start_ns, ours.end_ns) == (theirs.region, theirs.start_ns, None);
        self.several |= later.several || !is_same;
        self.thinned |= later.thinned;
        if is_same || later.longest_ns > self.longest_ns {
            (self.longest, self.longest_ns) = (theirs, later.longest_ns);
        }
        if later.leader == self.leader {
            self.lead_ns = self.lead_ns.saturating_add(later.lead_ns);
        } else {
            if later.lead_ns > self.lead_ns {
                self.leader = later.leader;
            }
            self.lead_ns = self.lead_ns.abs_diff(later.lead_ns);
        }
    }
}

/// The time in each state, in one column.
#[derive(Clone, Copy, Debug, Default)]
pub struct States {
    ns: [u64; ThreadState::ALL.len()],
    lost: bool,
}

impl States {
    pub fn ns(&self, state: ThreadState) -> u64 {
        self.ns[state as usize - 1]
    }

    pub fn shown(&self) -> Option<ThreadState> {
        let longest = ThreadState::ALL.into_iter().rev().max_by_key(|&state| self.ns(state));
        if self.lost {
            Some(ThreadState::Lost)
        } else {
            longest.filter(|&state| self.ns(state) > 0)
        }
    }
}

/// Where a thread is at one moment.
#[derive(Clone, Debug, Default)]
pub struct Stack {
    pub state: ThreadState,
    /// The outermost open calls and their starts.
    pub open: Vec<(RegionId, u64)>,
}

/// What a block says about the calls that cross its ends.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// When the calls that were open at its start ended, by depth.
    pub ends_ns: Vec<Option<u64>>,
    pub last: Stack,
}

#[derive(Debug)]
pub struct Tile {
    pub grid: Grid,
    pub states: Vec<States>,
    /// By depth, down to the deepest call, then by column.
    pub calls: Vec<Vec<Option<Tally>>>,
    pub marks: Vec<Mark>,
    latest_column: (usize, Span),
}

impl Tile {
    pub fn new(grid: Grid) -> Self {
        Self {
            grid,
            states: vec![States::default(); grid.columns],
            calls: Vec::new(),
            marks: Vec::new(),
            latest_column: Default::default(),
        }
    }

    pub fn cells(&self) -> usize {
        (1 + self.calls.len()) * self.grid.columns + 2 * self.marks.len()
    }

    fn draw_state(&mut self, span: Span, state: ThreadState) {
        for (column, ns) in self.grid.cover(span) {
            let states = &mut self.states[column];
            states.ns[state as usize - 1] = states.ns(state).saturating_add(ns);
            states.lost |= state == ThreadState::Lost;
        }
    }

    /// Draws the part of a call that lies in `span`.
    #[inline]
    pub fn draw_call(&mut self, depth: usize, span: Span, call: Call, thinned: bool) {
        if depth >= self.grid.depths {
            return;
        }
        let tally = |longest_ns, lead_ns| Tally {
            longest: call,
            longest_ns,
            leader: call.region,
            lead_ns,
            several: false,
            thinned,
        };
        // Nearly every short call is in the column of the one before, which spares the divisions.
        let (column, edges) = self.latest_column;
        if edges.start_ns <= call.start_ns && span.start_ns.max(span.end_ns) < edges.end_ns {
            let tally = tally(span.end_ns.saturating_sub(call.start_ns), span.duration_ns());
            return self.add_tally(depth, column, &tally);
        }
        for (column, ns) in self.grid.cover(span) {
            // The call may have begun in this column but in an earlier block.
            let longest_ns = self.grid.share_of(column, Span { start_ns: call.start_ns, ..span });
            self.add_tally(depth, column, &tally(longest_ns, ns));
            let (start_ns, end_ns) = (self.grid.edge_ns(column), self.grid.edge_ns(column + 1));
            self.latest_column = (column, Span { start_ns, end_ns });
        }
    }

    /// Draws calls that were not looked at, as many that were not all timed.
    pub fn draw_unread(&mut self, depth: usize, span: Span, region: RegionId) {
        let longest = Call { region, start_ns: span.start_ns, end_ns: Some(span.start_ns) };
        for (column, lead_ns) in self.grid.cover(span) {
            let tally = Tally {
                longest,
                longest_ns: 0,
                leader: region,
                lead_ns,
                several: true,
                thinned: true,
            };
            self.add_tally(depth, column, &tally);
        }
    }

    #[inline]
    fn add_tally(&mut self, depth: usize, column: usize, tally: &Tally) {
        if self.calls.len() <= depth {
            self.calls.resize(depth + 1, vec![None; self.grid.columns]);
        }
        match &mut self.calls[depth][column] {
            Some(earlier) => earlier.add(tally),
            empty => *empty = Some(*tally),
        }
    }

    fn draw_point(&mut self, at_ns: u64, point: Point, call: Option<(RegionId, u64)>) {
        if let Some(column) = self.grid.columns_of(Span { start_ns: at_ns, end_ns: at_ns }).next() {
            self.add_mark(Mark { column: column as u16, at_ns, point, call, others: 0 });
        }
    }

    fn add_mark(&mut self, later: Mark) {
        let Some(last) = self.marks.last_mut().filter(|last| last.column >= later.column) else {
            return self.marks.push(later);
        };
        let others = last.others + later.others + 1;
        if prominence(&later.point) > prominence(&last.point) {
            *last = Mark { column: last.column, ..later };
        }
        last.others = others;
    }

    /// Adds the tile of a later block, on a part of this grid.
    pub fn add(&mut self, later: &Self) {
        let first =
            (later.grid.start_ns.saturating_sub(self.grid.start_ns) / self.grid.column_ns) as usize;
        for (ours, theirs) in self.states.iter_mut().skip(first).zip(&later.states) {
            ours.lost |= theirs.lost;
            for (ours, theirs) in ours.ns.iter_mut().zip(theirs.ns) {
                *ours = ours.saturating_add(theirs);
            }
        }
        for mark in &later.marks {
            self.add_mark(Mark {
                column: mark.column.saturating_add(first as u16),
                ..mark.clone()
            });
        }
        for (depth, row) in later.calls.iter().enumerate() {
            for (column, tally) in (first..self.grid.columns).zip(row) {
                if let Some(tally) = tally {
                    self.add_tally(depth, column, tally);
                }
            }
        }
    }

    /// Draws a stretch in which nothing happened.
    pub fn draw_still(&mut self, span: Span, stack: &Stack) {
        if span.duration_ns() > 0 {
            self.draw_state(span, stack.state);
            for (depth, &(region, start_ns)) in stack.open.iter().enumerate() {
                self.draw_call(depth, span, Call { region, start_ns, end_ns: None }, false);
            }
        }
    }

    pub fn draw_block(&mut self, block: &EventBlock) -> Outline {
        let Span { start_ns: first_ns, end_ns: last_ns } = block.span;
        let mut open: Vec<_> = (block.open.iter().take(EventBlock::MAX_OPEN))
            .map(|&(region, start_ns)| (Call { region, start_ns, end_ns: None }, false))
            .collect();
        let mut ends_ns = vec![None; open.len()];
        // Calls too deep to be listed are only counted.
        let mut unlisted = u64::from(block.depth).saturating_sub(open.len() as u64);
        let (mut state, mut state_since_ns) = (block.state, first_ns);
        let mut points = block.points();
        for (at_ns, event) in block.events() {
            match event {
                Event::Point => {
                    if let Some(point) = points.next().flatten() {
                        let call = open.last().filter(|_| unlisted == 0);
                        self.draw_point(at_ns, point, call.map(|(it, _)| (it.region, it.start_ns)));
                    }
                }
                Event::Enter { .. } if unlisted > 0 || open.len() == EventBlock::MAX_OPEN => {
                    unlisted += 1
                }
                Event::Enter { region, thinned } => {
                    open.push((Call { region, start_ns: at_ns, end_ns: None }, thinned));
                }
                Event::Exit if unlisted > 0 => unlisted -= 1,
                Event::Exit => {
                    let Some((call, thinned)) = open.pop() else { continue };
                    if let Some(end_ns) = ends_ns.get_mut(open.len()) {
                        end_ns.get_or_insert(at_ns);
                    }
                    let span = Span { start_ns: call.start_ns.max(first_ns), end_ns: at_ns };
                    if at_ns > first_ns || call.start_ns == at_ns {
                        self.draw_call(
                            open.len(),
                            span,
                            Call { end_ns: Some(at_ns), ..call },
                            thinned,
                        );
                    }
                }
                Event::State(next) => {
                    self.draw_state(Span { start_ns: state_since_ns, end_ns: at_ns }, state);
                    (state, state_since_ns) = (next, at_ns);
                }
            }
        }
        self.draw_state(Span { start_ns: state_since_ns, end_ns: last_ns }, state);
        for (depth, &(call, thinned)) in open.iter().enumerate() {
            let span = Span { start_ns: call.start_ns.max(first_ns), end_ns: last_ns };
            if span.duration_ns() > 0 {
                self.draw_call(depth, span, call, thinned);
            }
        }
        let open = open.iter().map(|(call, _)| (call.region, call.start_ns)).collect();
        Outline { ends_ns, last: Stack { state, open } }
    }
}

fn prominence(point: &Point) -> u8 {
    match point {
        Point::Marker { .. } => 3,
        Point::Sent(_) | Point::Received(_) | Point::Collective(_) | Point::Transfer(_) => 2,
        Point::FlowStart(_) | Point::FlowEnd(_) => 1,
        Point::Sample { .. } => 0,
    }
}
