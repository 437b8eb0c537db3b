//! The call tree as a flame graph that hangs from its root. Siblings keep name order, so frames
//! stay where they are.

use ratatui::layout::Rect;
use vtop_shared::ids::{PathId, RegionId};

use super::{Jump, Scene, View};
use crate::screen::canvas::Canvas;
use crate::screen::keys::{Action, Move, Place};
use crate::screen::list::next_match;
use crate::screen::theme::STRONG;
use crate::screen::wording;
use crate::text::{self, fraction};

/// Narrower frames leave their room at the end of their row.
const MIN_CELLS: f64 = 0.25;

struct Frame {
    path: PathId,
    row: usize,
    start: u16,
    cells: u16,
}

#[derive(Default)]
pub struct Flame {
    /// The frame that has the whole width.
    zoomed: Option<PathId>,
    selected: Option<PathId>,
    /// As last drawn: by row, then from the left.
    frames: Vec<Frame>,
    top: usize,
}

impl Flame {
    /// Visits only the frames that are at least a cell wide.
    fn lay_out(&mut self, width: u16, scene: &Scene) {
        let tree = scene.tree();
        let zoomed = self.zoomed.and_then(|path| tree.index(path));
        let outermost = zoomed.map_or_else(|| tree.children(None).collect(), |index| vec![index]);
        let whole_ns: f64 = outermost.iter().map(|&index| tree.nodes[index].total_ns as f64).sum();
        let cells_per_ns = f64::from(width) / whole_ns.max(1.0);
        self.frames.clear();
        let mut pending = vec![(outermost, 0, 0.0, f64::from(width))];
        while let Some((mut siblings, row, mut left, limit)) = pending.pop() {
            siblings.retain(|&index| tree.nodes[index].total_ns as f64 * cells_per_ns >= MIN_CELLS);
            siblings.sort_by_key(|&index| scene.model.name(tree.nodes[index].region));
            for index in siblings {
                let node = &tree.nodes[index];
                let right = f64::min(left + node.total_ns as f64 * cells_per_ns, limit);
                let (start, end) = (left.round() as u16, right.round() as u16);
                if end > start {
                    self.frames.push(Frame { path: node.path, row, start, cells: end - start });
                    pending.push((tree.children(Some(index)).collect(), row + 1, left, right));
                }
                left = right;
            }
        }
        self.frames.sort_unstable_by_key(|frame| (frame.row, frame.start));
    }

    /// The index of the selected frame, or of the first if that is not in view.
    fn position(&self) -> usize {
        self.frames.iter().position(|frame| Some(frame.path) == self.selected).unwrap_or(0)
    }

    fn neighbour(&self, action: Action, scene: &Scene) -> Option<&Frame> {
        let position = self.position();
        let from = self.frames.get(position)?;
        let in_row = |row| self.frames.iter().filter(move |frame| frame.row == row);
        match action {
            Action::Select(index) => self.frames.get(index),
            Action::Left => in_row(from.row).rfind(|frame| frame.start < from.start),
            Action::Right => in_row(from.row).find(|frame| frame.start > from.start),
            Action::Move(Move::Up) => {
                in_row(from.row.checked_sub(1)?).rfind(|frame| frame.start <= from.start)
            }
            Action::Move(Move::Down) => in_row(from.row + 1)
                .filter(|frame| (from.start..from.start + from.cells).contains(&frame.start))
                .max_by_key(|frame| frame.cells),
            Action::Move(Move::First | Move::PageUp) => self.frames.first(),
            Action::Move(Move::Last | Move::PageDown) => self.frames.last(),
            _ => {
                let node = |index: usize| scene.tree().node(self.frames[index].path);
                let matches = |index| node(index).is_some_and(|node| scene.matches(node.region));
                self.frames.get(next_match(position, self.frames.len(), action, matches)?)
            }
        }
    }
}

impl View for Flame {
    fn place(&self) -> Place {
        Place::Flame
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let (theme, tree, model) = (canvas.theme, scene.tree(), scene.model);
        let panel = canvas.panel(area);
        let zoomed = if self.zoomed.is_some() { ", zoomed in" } else { "" };
        canvas.rule(panel.title, &(wording::extent(scene) + zoomed));
        canvas.rule(panel.position, "");
        self.lay_out(area.width, scene);
        let position = self.position();
        let Some(selected) = self.frames.get(position) else {
            return canvas.explain(panel.body, &wording::no_regions(scene));
        };
        // The row below the selection stays in view too.
        let rows = usize::from(panel.body.height).max(2);
        self.top = self.top.clamp((selected.row + 2).saturating_sub(rows), selected.row);
        let in_view = self.top..self.top + usize::from(panel.body.height);
        for (index, frame) in self.frames.iter().enumerate() {
            let Some(node) = tree.node(frame.path).filter(|_| in_view.contains(&frame.row)) else {
                continue;
            };
            let y = panel.body.y + (frame.row - self.top) as u16;
            let block = Rect::new(area.x + frame.start, y, frame.cells, 1);
            let name = model.name(node.region);
            let style = theme.searched(name, scene.search, scene.matches(node.region));
            canvas.pen(block).block(name, frame.cells.into(), style);
            canvas.on_click(block, Action::Select(index));
            if index == position {
                canvas.highlight(block);
                canvas.pen(block).put(">", STRONG);
            }
        }
        if let Some(node) = tree.node(selected.path) {
            let share = text::percent(fraction(node.total_ns, model.figures.thread_time_ns()));
            let [total, share] = [theme.duration(node.total_ns), share]
                .map(|figure| text::estimate(figure, node.total_is_estimate));
            let own = text::estimate(theme.duration(node.self_ns), node.self_is_estimate);
            let mut pen = canvas.pen(panel.selection);
            pen.at_end(&format!("  total {total} ({share}%)  self {own}"), Default::default());
            pen.name(model.name(node.region), pen.room(), STRONG);
        }
        let legend = "Callees hang below their caller. A frame is as wide as its total time.";
        canvas.pen(panel.legend).cut(legend, theme.faint());
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Jump> {
        match action {
            Action::Open => return self.region(scene).map(Jump::Region),
            Action::Fit => self.zoomed = Some(self.frames.get(self.position())?.path),
            Action::Back => self.zoomed = None,
            _ => self.selected = Some(self.neighbour(action, scene)?.path),
        }
        None
    }

    fn region(&self, scene: &Scene) -> Option<RegionId> {
        Some(scene.tree().node(self.frames.get(self.position())?.path)?.region)
    }
}
