//! Draws one row of the timeline, and its axis.

use ratatui::style::Style;
use vtop_shared::events::ThreadState;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{Span, WaitReason};
use vtop_shared::timeline::{Cell, Lane};

use super::camera::Grid;
use super::lines::Part;
use crate::screen::canvas::Pen;
use crate::screen::theme::{PLAIN, STRONG, Theme};
use crate::screen::views::Scene;
use crate::text;

const TICK_CELLS: usize = 10;
const MANY: Look = ("#", STRONG, "many calls");
const THINNED: Look = ("~", STRONG, "some timed");
/// A run of short calls carries its name from this width on.
const NAMED_FROM_CELLS: usize = 8;

/// A glyph, its style and its meaning.
pub type Look = (&'static str, Style, &'static str);

/// The glyphs that are on the screen.
#[derive(Default)]
pub struct Legend(pub Vec<Look>);

impl Legend {
    pub fn note(&mut self, look: Look) -> Look {
        if let Err(at) = self.0.binary_search_by_key(&look.2, |it| it.2) {
            self.0.insert(at, look);
        }
        look
    }
}

/// What one cell shows.
#[derive(Clone, Copy, PartialEq)]
pub enum Sight {
    Nothing,
    State(ThreadState),
    Wait(WaitReason),
    Calls(Cell),
}

pub fn sight(lane: &Lane, part: Part, column: usize, scene: &Scene) -> Sight {
    let state = lane.states.get(column).copied().flatten();
    let cell_of = |cells: &Vec<Cell>| cells.get(column).copied().filter(|&it| it != Cell::Empty);
    match (part, state) {
        (Part::Depth(_), Some(ThreadState::Lost)) => Sight::State(ThreadState::Lost),
        (Part::Depth(_), Some(ThreadState::Paused)) => Sight::Nothing,
        (Part::Depth(depth), _) => lane
            .depths
            .get(usize::from(depth))
            .and_then(cell_of)
            .map_or(Sight::Nothing, Sight::Calls),
        (_, Some(state @ ThreadState::Running)) => {
            let cell =
                innermost_call(lane, column).or_else(|| lane.depths.iter().find_map(cell_of));
            cell.map_or(Sight::State(state), Sight::Calls)
        }
        (_, Some(state @ ThreadState::Blocked)) => {
            let reason = chain(lane, column).last().and_then(|&it| reason_in(lane, it, scene));
            let reason = reason.or_else(|| {
                let mut regions = lane.depths.iter().filter_map(cell_of).filter_map(region_of);
                regions.find_map(|region| reason_in(lane, region, scene))
            });
            reason.filter(|&it| it != WaitReason::Other).map_or(Sight::State(state), Sight::Wait)
        }
        (_, state) => state.map_or(Sight::Nothing, Sight::State),
    }
}

/// A timeline has no reasons, so this is the one that nearly all of the thread's waits there had.
pub fn reason_in(lane: &Lane, region: RegionId, scene: &Scene) -> Option<WaitReason> {
    let waits = &scene.model.whole().threads.get(&lane.thread)?.schedule.waits;
    let own = || {
        waits.range((Some(region), WaitReason::ALL[0])..).take_while(|it| it.0.0 == Some(region))
    };
    let (&(_, reason), &most_ns) = own().max_by_key(|&(_, &idle_ns)| idle_ns)?;
    let all_ns = own().map(|(_, &idle_ns)| idle_ns).fold(0, u64::saturating_add);
    Some(if most_ns >= all_ns / 10 * 9 { reason } else { WaitReason::Other })
}

pub fn innermost_call(lane: &Lane, column: usize) -> Option<Cell> {
    let cells = lane.depths.iter().rev().filter_map(|cells| cells.get(column));
    cells.copied().find(|cell| matches!(cell, Cell::Call { .. }))
}

/// The innermost cell of a column whose region waits, if it stands for many calls. The innermost
/// single call is then only the one around them, and may last the whole run.
pub fn many_waits(lane: &Lane, column: usize, waits: impl Fn(RegionId) -> bool) -> Option<Cell> {
    let mut cells = lane.depths.iter().rev().filter_map(|cells| cells.get(column)).copied();
    let innermost = cells.find(|&cell| region_of(cell).is_some_and(&waits))?;
    matches!(innermost, Cell::Many { .. }).then_some(innermost)
}

/// The calls in a column that are known to be within each other, outermost first. Below many calls,
/// those of the next depth may belong to any of them.
pub fn chain(lane: &Lane, column: usize) -> Vec<RegionId> {
    let (mut regions, mut outer) = (Vec::new(), Span { start_ns: 0, end_ns: u64::MAX });
    for &cell in lane.depths.iter().filter_map(|cells| cells.get(column)) {
        match cell {
            Cell::Call { region, span }
                if outer.start_ns <= span.start_ns && span.end_ns <= outer.end_ns =>
            {
                regions.push(region);
                outer = span;
            }
            Cell::Many { region, .. } => {
                regions.push(region);
                break;
            }
            _ => break,
        }
    }
    regions
}

pub fn region_of(cell: Cell) -> Option<RegionId> {
    match cell {
        Cell::Call { region, .. } | Cell::Many { region, .. } => Some(region),
        Cell::Empty => None,
    }
}

/// Of a state or a wait.
pub fn look(sight: Sight, theme: Theme) -> Option<Look> {
    Some(match sight {
        Sight::Nothing | Sight::Calls(_) => return None,
        Sight::Wait(reason) => {
            let (glyph, style, _) = theme.reason_bar(reason, 0.0);
            (glyph, style, reason.name())
        }
        Sight::State(state) => match state {
            ThreadState::Running => ("=", theme.busy(), "running"),
            ThreadState::Runnable => (theme.glyph("□", "o"), theme.caution(), "no CPU"),
            ThreadState::Blocked => (theme.glyph("·", "."), theme.waiting(), "idle"),
            ThreadState::Paused => ("/", theme.faint(), "tracing off"),
            ThreadState::Stalled => ("v", theme.caution(), "vtop"),
            ThreadState::Lost => ("?", theme.loss(), "lost"),
        },
    })
}

pub fn draw_row(pen: &mut Pen, sights: &[Sight], theme: Theme, scene: &Scene, legend: &mut Legend) {
    let style =
        |region| theme.searched(scene.model.name(region), scene.search, scene.matches(region));
    for run in sights.chunk_by(|a, b| a == b) {
        let cells = run.len();
        match run[0] {
            Sight::Calls(Cell::Call { region, .. }) => {
                pen.block(scene.model.name(region), cells, style(region))
            }
            Sight::Calls(Cell::Many { region, thinned }) => {
                let (glyph, ..) = legend.note(if thinned { THINNED } else { MANY });
                let name_cells = if cells >= NAMED_FROM_CELLS { cells - 2 } else { 0 };
                let name = theme.charset.name(scene.model.name(region), name_cells);
                let (rest, style) = (cells - 1 - text::width(&name), style(region));
                pen.put(glyph, style).put(&name, style).repeat(glyph, rest, style)
            }
            sight => match look(sight, theme).map(|look| legend.note(look)) {
                Some((glyph, style, _)) => pen.repeat(glyph, cells, style),
                None => pen.gap(cells),
            },
        };
    }
}

/// The time of the first column, then the distance from it.
pub fn draw_labels(pen: &mut Pen, grid: Grid, theme: Theme) {
    let start = instant(grid.start_ns, grid.column_ns);
    let start_ticks = (start.len() + 1).div_ceil(TICK_CELLS);
    pen.left(&start, start_ticks * TICK_CELLS, PLAIN);
    for column in (start_ticks * TICK_CELLS..grid.columns.into()).step_by(TICK_CELLS) {
        let label =
            format!("+{}", theme.round_duration(grid.column_ns.saturating_mul(column as u64)));
        if text::width(&label) <= pen.room() {
            pen.left(&label, TICK_CELLS, theme.faint());
        }
    }
}

pub fn draw_ticks(
    pen: &mut Pen,
    grid: Grid,
    cursor: Option<usize>,
    range: Option<Span>,
    theme: Theme,
) {
    for column in 0..usize::from(grid.columns) {
        let Span { start_ns, end_ns } = grid.span_of(column);
        let is_marked = range.is_some_and(|it| it.start_ns < end_ns && start_ns < it.end_ns);
        match column % TICK_CELLS {
            _ if Some(column) == cursor => pen.put(theme.glyph("▼", "v"), theme.key()),
            _ if is_marked => pen.put(theme.glyph("━", "="), theme.key()),
            0 => pen.put(theme.glyph("┴", "+"), theme.faint()),
            _ => pen.put(theme.glyph("─", "-"), theme.faint()),
        };
    }
}

/// Seconds since the start of the run, with the digits that tell one column from the next.
pub fn instant(at_ns: u64, column_ns: u64) -> String {
    let decimals = 9_u32.saturating_sub(column_ns.max(1).ilog10()).max(1);
    let fraction = at_ns % 1_000_000_000 / 10_u64.pow(9 - decimals);
    format!("{}.{fraction:0width$}s", at_ns / 1_000_000_000, width = decimals as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_waits_are_not_taken_for_the_call_around_them() {
        let [main, sleep, work] = [1, 2, 3].map(RegionId);
        let whole = Cell::Call { region: main, span: Span { start_ns: 0, end_ns: 1000 } };
        let many = |region| Cell::Many { region, thinned: false };
        let depths = vec![vec![whole, whole], vec![many(sleep), many(work)]];
        let lane = Lane { depths, ..Lane::default() };
        assert_eq!(many_waits(&lane, 0, |region| region != work), Some(many(sleep)));
        assert_eq!(many_waits(&lane, 1, |region| region != work), None);
    }
}
