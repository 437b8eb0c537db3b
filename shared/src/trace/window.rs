//! Answers a timeline query with a bounded amount of reading, however much the window holds.
//!
//! Blocks that fit the query's allowance are drawn exactly and cached, so asking again sharpens the
//! picture. The rest are drawn from the heads of nearby blocks: calls that are known to span them as
//! they are, and all else as a running thread with many calls that were not all timed.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::detail::{Detail, Entry, Stretch};
use super::directory::SegmentId;
use super::pack::Head;
use super::tile::{Call, Grid, Outline, Stack, Tally, Tile};
use crate::events::ThreadState;
use crate::ids::{RegionId, ThreadKey};
use crate::profile::Span;
use crate::timeline::{Cell, Lane, Query, Window};

/// Lanes past this many cells in one query come back without columns.
const MAX_CELLS: usize = 1 << 21;
const MAX_SEGMENTS: usize = 64;
const MAX_BLOCKS: usize = 16_384;
/// How many bytes of events a query may decode to draw, and as many again to find the ends of calls.
const ALLOWANCE: u64 = 3 << 20;
/// What fetching any block costs, in the same unit.
const BLOCK_COST: u64 = 1 << 10;
/// A window that would take more queries than this to sharpen gets only a fraction of the allowance.
const HOPELESS: u64 = 64;
const MAX_HEADS: usize = 1024;
/// The caches are emptied when they outgrow this many cells or stack entries.
const MAX_CACHED: usize = 1 << 18;

/// Where a block is.
#[derive(Clone, Copy, Debug)]
struct Place {
    segment: SegmentId,
    entry: Entry,
}

type BlockId = (SegmentId, u64);
/// A thread, a depth and a start.
type CallId = (ThreadKey, usize, u64);

impl Place {
    fn id(self) -> BlockId {
        (self.segment, self.entry.offset)
    }

    fn cost(self) -> u64 {
        self.entry.bytes.saturating_add(BLOCK_COST)
    }
}

/// A block in the window, or a whole stretch whose index was not read.
struct Piece {
    lane: usize,
    span: Span,
    place: Option<Place>,
    tile: Option<Arc<Tile>>,
    head: Option<Arc<Head>>,
}

#[derive(Default)]
pub struct Painter {
    tiles: FxHashMap<(BlockId, Grid), Arc<Tile>>,
    heads: FxHashMap<BlockId, Arc<Head>>,
    outlines: FxHashMap<BlockId, Arc<Outline>>,
    ends_ns: FxHashMap<CallId, u64>,
    cached: usize,
}

impl Painter {
    pub fn window(&mut self, detail: &mut Detail, query: &Query) -> Window {
        if self.cached > MAX_CACHED {
            *self = Self::default();
        }
        let (start_ns, column_ns) = (query.start_ns, query.column_ns.max(1));
        let mut cells = 0;
        let lanes: Vec<_> = (query.threads.iter())
            .map(|&(thread, depths)| {
                let depths = usize::from(depths);
                cells += (1 + depths) * usize::from(query.columns);
                let columns = if cells <= MAX_CELLS { query.columns.into() } else { 0 };
                (thread, Grid { start_ns, column_ns, columns, depths })
            })
            .collect();
        let mut drawing = Drawing { cache: self, detail, allowance: ALLOWANCE, latest_end: None };
        let mut pieces = drawing.pieces(&lanes);
        drawing.fetch(&mut pieces, &lanes);
        drawing.allowance = ALLOWANCE;
        let mut rest = &pieces[..];
        let lanes = lanes.iter().enumerate().map(|(lane, &(thread, grid))| {
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|piece| piece.lane == lane));
            drawing.lane(thread, grid, own)
        });
        Window { lanes: lanes.collect() }
    }
}

/// Orders the widest first, and those of equal width so that any prefix is spread evenly.
fn priority(span: Span, grid: Grid, number: u64) -> (Reverse<u64>, u64) {
    (Reverse(span.duration_ns() / grid.column_ns), number.reverse_bits())
}

/// The positions of the spans that touch the grid, given a binary search over them.
fn touching(
    grid: Grid,
    partition_point: impl Fn(&dyn Fn(Span) -> bool) -> usize,
) -> std::ops::Range<usize> {
    let first = partition_point(&|span| span.end_ns < grid.start_ns);
    let end = partition_point(&|span| grid.columns > 0 && span.start_ns < grid.end_ns());
    first..end.max(first)
}

/// One query at work.
struct Drawing<'a> {
    cache: &'a mut Painter,
    detail: &'a mut Detail,
    allowance: u64,
    /// A long call fills many cells in a row, and its end is looked for once.
    latest_end: Option<(CallId, Option<u64>)>,
}

impl Drawing<'_> {
    /// In order of lane, then time.
    fn pieces(&mut self, lanes: &[(ThreadKey, Grid)]) -> Vec<Piece> {
        let mut stretches = Vec::new();
        for (lane, (thread, grid)) in lanes.iter().enumerate() {
            let Some(life) = self.detail.lives.get(thread) else { continue };
            let range = touching(*grid, |test| life.stretches.partition_point(|it| test(it.span)));
            stretches.extend(life.stretches.range(range).map(|&stretch| (lane, stretch)));
        }
        let mut ranked = stretches.clone();
        ranked.sort_unstable_by_key(|&(lane, Stretch { segment, span })| {
            priority(span, lanes[lane].1, segment.number.into())
        });
        let mut chosen = FxHashSet::default();
        for (_, stretch) in ranked {
            if chosen.len() < MAX_SEGMENTS {
                chosen.insert(stretch.segment);
            }
        }
        let mut pieces = Vec::new();
        for (lane, Stretch { segment, span }) in stretches {
            let piece = |span, place| Piece { lane, span, place, tile: None, head: None };
            if !chosen.contains(&segment) {
                pieces.push(piece(span, None));
            } else if let Some(entries) = self.detail.index(segment).get(&lanes[lane].0) {
                let range =
                    touching(lanes[lane].1, |test| entries.partition_point(|it| test(it.span)));
                let blocks = entries[range].iter();
                pieces
                    .extend(blocks.map(|&entry| piece(entry.span, Some(Place { segment, entry }))));
            }
        }
        pieces
    }

    /// Gives as many pieces as the allowance covers a tile, and some of the others a head.
    fn fetch(&mut self, pieces: &mut [Piece], lanes: &[(ThreadKey, Grid)]) {
        let mut ranked: Vec<_> = (pieces.iter().zip(0..))
            .filter(|(piece, _)| piece.place.is_some())
            .map(|(piece, at)| (priority(piece.span, lanes[piece.lane].1, at), at as usize))
            .collect();
        if ranked.len() > MAX_BLOCKS {
            ranked.select_nth_unstable(MAX_BLOCKS);
            ranked.truncate(MAX_BLOCKS);
        }
        ranked.sort_unstable();
        let mut missing = Vec::new();
        for (_, at) in ranked {
            let piece = &mut pieces[at];
            let Some(place) = piece.place else { continue };
            let grid = lanes[piece.lane].1.around(piece.span);
            piece.tile = self.cache.tiles.get(&(place.id(), grid)).cloned();
            if piece.tile.is_none() {
                missing.push((at, place, grid));
            }
        }
        let cost = missing.iter().map(|(_, place, _)| place.cost()).fold(0, u64::saturating_add);
        if cost > HOPELESS * ALLOWANCE {
            self.allowance /= 8;
        }
        let mut heads = 0;
        for (at, place, grid) in missing {
            if self.afford(place) {
                pieces[at].tile = Some(self.draw(place, grid));
            } else if heads < MAX_HEADS {
                heads += 1;
                pieces[at].head = self.head(place);
            }
        }
    }

    fn afford(&mut self, place: Place) -> bool {
        let left = self.allowance.checked_sub(place.cost());
        self.allowance = left.unwrap_or(self.allowance);
        left.is_some()
    }

    /// The tile of a block that is damaged or gone is empty.
    fn draw(&mut self, place: Place, grid: Grid) -> Arc<Tile> {
        let mut tile = Tile::new(grid);
        if let Some(block) = self.detail.block(place.segment, place.entry) {
            let outline = tile.draw_block(&block);
            self.cache.cached += (outline.ends_ns.len() + outline.last.open.len()) / 4;
            self.cache.outlines.insert(place.id(), Arc::new(outline));
        }
        self.cache.cached += 4 + tile.cells();
        let tile = Arc::new(tile);
        self.cache.tiles.insert((place.id(), grid), Arc::clone(&tile));
        tile
    }

    fn head(&mut self, place: Place) -> Option<Arc<Head>> {
        if !self.cache.heads.contains_key(&place.id()) {
            let mut head = self.detail.head(place.segment, place.entry)?;
            head.regions = head.regions.first().copied().into_iter().collect();
            self.cache.cached += 2 + head.open.len() / 4;
            self.cache.heads.insert(place.id(), Arc::new(head));
        }
        self.cache.heads.get(&place.id()).cloned()
    }

    fn outline(&mut self, place: Place) -> Option<Arc<Outline>> {
        if !self.cache.outlines.contains_key(&place.id()) && self.afford(place) {
            self.draw(place, Grid { start_ns: 0, column_ns: 1, columns: 0, depths: 0 });
        }
        self.cache.outlines.get(&place.id()).cloned()
    }

    /// The thread's last block that passes a test which all the earlier ones pass too.
    fn last_block(
        &mut self,
        thread: ThreadKey,
        mut passes: impl FnMut(&mut Self, Place) -> bool,
    ) -> Option<Place> {
        let stretches = self.detail.lives.get(&thread)?.stretches.len();
        let segment_at =
            |drawing: &Self, at: usize| drawing.detail.lives[&thread].stretches[at].segment;
        let at = last_passing(stretches, |at| {
            let segment = segment_at(self, at);
            let first =
                self.detail.index(segment).get(&thread).and_then(|all| all.first().copied());
            first.is_none_or(|entry| passes(self, Place { segment, entry }))
        })?;
        let segment = segment_at(self, at);
        let index = self.detail.index(segment);
        let entries = index.get(&thread)?;
        let at =
            last_passing(entries.len(), |at| passes(self, Place { segment, entry: entries[at] }))?;
        Some(Place { segment, entry: entries[at] })
    }

    /// From the end of the thread's last block to its own end or the present, and where it stayed.
    fn tail(&mut self, thread: ThreadKey) -> Option<(Span, Arc<Outline>)> {
        let life = self.detail.lives.get(&thread)?;
        let last = *life.stretches.back()?;
        let start_ns = last.span.end_ns;
        let end_ns = life.ended_ns.unwrap_or(self.detail.present_ns);
        let may_have_moved = life.is_behind || !self.detail.damage.is_empty();
        let end_ns = if may_have_moved { start_ns } else { end_ns.max(start_ns) };
        let entry = *self.detail.index(last.segment).get(&thread)?.last()?;
        let outline = self.outline(Place { segment: last.segment, entry })?;
        (entry.span.end_ns == start_ns).then_some((Span { start_ns, end_ns }, outline))
    }

    /// When a call that outlasts its block ended, or the present. `None` if that cannot be told.
    fn end_of(&mut self, thread: ThreadKey, depth: usize, call: Call) -> Option<u64> {
        let key = (thread, depth, call.start_ns);
        if self.latest_end.is_none_or(|(latest, _)| latest != key) {
            self.latest_end = Some((key, self.find_end(key, call)));
        }
        self.latest_end?.1
    }

    fn find_end(&mut self, key: CallId, call: Call) -> Option<u64> {
        let (thread, depth, _) = key;
        if let Some(&end_ns) = self.cache.ends_ns.get(&key) {
            return Some(end_ns);
        }
        let is_in =
            |open: &[(RegionId, u64)]| open.get(depth) == Some(&(call.region, call.start_ns));
        if let Some((span, _)) = self.tail(thread).filter(|(_, tail)| is_in(&tail.last.open)) {
            return Some(span.end_ns);
        }
        self.allowance = self.allowance.checked_sub(8 * BLOCK_COST)?;
        let place = self.last_block(thread, |drawing, place| {
            place.entry.span.start_ns <= call.start_ns
                || drawing.head(place).is_some_and(|head| is_in(&head.open))
        })?;
        self.head(place).filter(|head| is_in(&head.open))?;
        let end_ns = (*self.outline(place)?.ends_ns.get(depth)?)?;
        self.cache.cached += 1;
        self.cache.ends_ns.insert(key, end_ns);
        Some(end_ns)
    }

    /// The calls that were open at `at_ns`, where a block ends.
    fn open_at(&mut self, thread: ThreadKey, at_ns: u64) -> Option<Vec<(RegionId, u64)>> {
        let place = self.last_block(thread, |_, place| place.entry.span.start_ns <= at_ns)?;
        if place.entry.span.start_ns == at_ns {
            Some(self.head(place)?.open.clone())
        } else {
            Some(self.outline(place)?.last.open.clone())
        }
    }

    fn lane(&mut self, thread: ThreadKey, grid: Grid, pieces: &[Piece]) -> Lane {
        let mut tile = Tile::new(grid);
        let mut is_exact = true;
        for run in pieces.chunk_by(|first, second| first.tile.is_none() && second.tile.is_none()) {
            match &run[0].tile {
                Some(exact) => tile.add(exact),
                None => {
                    is_exact = false;
                    self.draw_unread(&mut tile, thread, run);
                }
            }
        }
        let last_ns = self.detail.lives.get(&thread).and_then(|life| life.stretches.back());
        if last_ns.is_some_and(|last| last.span.end_ns < grid.end_ns())
            && let Some((span, outline)) = self.tail(thread)
        {
            tile.draw_still(span, &outline.last);
        }
        let sum = |state| tile.states.iter().map(|states| states.ns(state) as f64).sum::<f64>();
        let known_ns = (ThreadState::ALL.into_iter())
            .filter(|state| !matches!(state, ThreadState::Paused | ThreadState::Lost))
            .map(sum)
            .sum::<f64>();
        let busy =
            (is_exact && known_ns > 0.0).then(|| (sum(ThreadState::Running) / known_ns) as f32);
        let depths = tile.calls.iter().enumerate().map(|(depth, row)| {
            let cell = |tally: &Option<Tally>| {
                tally.map_or(Cell::Empty, |tally| self.cell(thread, depth, grid, tally))
            };
            row.iter().map(cell).collect()
        });
        let depths = depths.collect();
        let states = tile.states.iter().map(|it| it.shown()).collect();
        Lane { thread, states, busy, depths, marks: tile.marks }
    }

    /// Draws a run of pieces that have no tiles.
    fn draw_unread(&mut self, tile: &mut Tile, thread: ThreadKey, run: &[Piece]) {
        // Calls that are open at the next head, and began before a piece, span all of it.
        let mut heads = run.iter().filter_map(|piece| piece.head.as_ref()).peekable();
        let mut sample = heads.peek().map(|&head| Arc::clone(head));
        let after = run.last().and_then(|last| self.open_at(thread, last.span.end_ns));
        let after = after.unwrap_or_default();
        for piece in run {
            if piece.head.is_some() {
                sample = heads.next().cloned();
            }
            let next = heads.peek().map_or(&after, |head| &head.open);
            let (stack, regions) =
                sample.as_ref().map_or((next, &[][..]), |it| (&it.open, &it.regions[..]));
            let spanning = next.iter().take_while(|call| call.1 <= piece.span.start_ns).count();
            let state =
                piece.head.as_ref().map(|head| head.state).filter(|&it| it == ThreadState::Lost);
            let open = next[..spanning.min(tile.grid.depths)].to_vec();
            tile.draw_still(
                piece.span,
                &Stack { state: state.unwrap_or(ThreadState::Running), open },
            );
            for depth in spanning..stack.len().max(spanning + 1).min(tile.grid.depths) {
                let region = stack.get(depth).or(next.get(depth)).map(|call| call.0);
                if let Some(region) = region.or(regions.first().copied()) {
                    tile.draw_unread(depth, piece.span, region);
                }
            }
        }
    }

    fn cell(&mut self, thread: ThreadKey, depth: usize, grid: Grid, tally: Tally) -> Cell {
        let call = tally.longest;
        let fills_most = tally.longest_ns > grid.column_ns / 2;
        if !fills_most
            && (tally.thinned || (tally.several && tally.longest_ns <= grid.column_ns / 4))
        {
            return Cell::Many { region: tally.leader, thinned: tally.thinned };
        }
        let Some(end_ns) = call.end_ns.or_else(|| self.end_of(thread, depth, call)) else {
            return Cell::Many { region: call.region, thinned: true };
        };
        let span = Span { start_ns: call.start_ns, end_ns };
        // Where one wide call gives way to the next, neither may fill most of the column.
        if fills_most || !tally.several || span.duration_ns() >= grid.column_ns {
            Cell::Call { region: call.region, span }
        } else {
            Cell::Many { region: tally.leader, thinned: false }
        }
    }
}

/// A binary search for the last position below `count` that passes.
fn last_passing(count: usize, mut passes: impl FnMut(usize) -> bool) -> Option<usize> {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        if passes(middle) { low = middle + 1 } else { high = middle }
    }
    low.checked_sub(1)
}
