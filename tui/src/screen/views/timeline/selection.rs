//! What is under the timeline's cursor, in words.

use ratatui::layout::Rect;
use vtop_shared::ids::RegionId;
use vtop_shared::timeline::{Cell, Lane, Mark};

use super::lanes::{self, Sight};
use super::lines::Part;
use super::marks::InView;
use crate::screen::canvas::{Canvas, Pen, take_top};
use crate::screen::theme::{PLAIN, STRONG};
use crate::screen::views::Scene;
use crate::text;

const MIN_CHAIN_CELLS: usize = 16;

pub struct Selection<'a> {
    pub lane: &'a Lane,
    part: Part,
    column: usize,
    sight: Sight,
    /// Unless the row is of one depth, this is also the call in which the thread waits.
    pub cell: Option<Cell>,
}

impl<'a> Selection<'a> {
    pub fn new(lane: &'a Lane, part: Part, column: usize, scene: &Scene) -> Self {
        let sight = lanes::sight(lane, part, column, scene);
        let cell = match (sight, part) {
            (Sight::Calls(cell), _) => Some(cell),
            (_, Part::Depth(_)) => None,
            (Sight::Wait(reason), _) => {
                let waits = |region| lanes::reason_in(lane, region, scene) == Some(reason);
                lanes::many_waits(lane, column, waits)
                    .or_else(|| lanes::innermost_call(lane, column))
            }
            _ => lanes::innermost_call(lane, column),
        };
        Self { lane, part, column, sight, cell }
    }

    pub fn region(&self) -> Option<RegionId> {
        lanes::region_of(self.cell?)
    }

    /// The one at the cursor, or else the first of the selected call.
    pub fn mark(&self) -> Option<&'a Mark> {
        let (marks, is_of_a_depth) = (&self.lane.marks, matches!(self.part, Part::Depth(_)));
        let here = marks.iter().find(|it| usize::from(it.column) == self.column && !is_of_a_depth);
        here.or_else(|| match self.cell? {
            Cell::Call { region, span } if self.part != Part::Points => {
                marks.iter().find(|mark| mark.call == Some((region, span.start_ns)))
            }
            _ => None,
        })
    }

    /// In one row or two. `present_ns` is where open calls end for now.
    pub fn draw(
        &self,
        canvas: &mut Canvas,
        mut area: Rect,
        in_view: &InView,
        present_ns: u64,
        scene: &Scene,
    ) {
        let (theme, first) = (canvas.theme, take_top(&mut area, 1));
        let mut about_mark =
            self.mark().map(|mark| (mark, in_view.describe(self.lane.thread, mark)));
        match about_mark.take_if(|_| self.part == Part::Points) {
            Some((mark, words)) => {
                let at = lanes::instant(mark.at_ns, in_view.column_ns / 10);
                canvas.pen(first).put(&at, theme.faint()).gap(2).cut(&words, STRONG);
            }
            None => self.draw_call(&mut canvas.pen(first), in_view, present_ns, scene),
        }
        let mut pen = canvas.pen(area);
        if let Some((_, words)) = about_mark {
            let words = text::cut(&theme.charset.escape(&words), pen.room());
            pen.at_end(&words, theme.accent());
            pen.at_end("  ", PLAIN);
        }
        let depths = match self.part {
            Part::Depth(depth) => usize::from(depth) + 1,
            _ => usize::MAX,
        };
        let mut regions = lanes::chain(self.lane, self.column);
        regions.truncate(depths);
        if pen.room() >= MIN_CHAIN_CELLS {
            pen.chain(regions.into_iter().rev().map(|region| scene.model.name(region)));
        }
    }

    fn draw_call(&self, pen: &mut Pen, in_view: &InView, present_ns: u64, scene: &Scene) {
        let theme = in_view.theme;
        if let Some((_, style, name)) = lanes::look(self.sight, theme) {
            pen.put(name, style).put(if self.cell.is_some() { " in " } else { "" }, PLAIN);
        }
        let (region, facts) = match self.cell {
            Some(Cell::Call { region, span }) => {
                let lasts =
                    text::at_least(theme.duration(span.duration_ns()), span.end_ns >= present_ns);
                let start = lanes::instant(span.start_ns, in_view.column_ns / 10);
                (region, format!("starts {start}  lasts {lasts}"))
            }
            Some(Cell::Many { region, thinned: false }) => {
                (region, "many short calls: zoom in".into())
            }
            Some(Cell::Many { region, .. }) => {
                (region, "many calls, of which few were timed".into())
            }
            _ => return,
        };
        let name_cells = pen.room().saturating_sub(facts.len() + 2);
        pen.put(&theme.charset.name(scene.model.name(region), name_cells), STRONG);
        pen.gap(2).put(&facts, PLAIN);
    }
}
