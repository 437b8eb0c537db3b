//! The loops of a function, in its detail.

use ratatui::layout::Rect;
use vtop_shared::profile::LoopRow;

use crate::screen::canvas::{Canvas, take_top};
use crate::screen::theme::PLAIN;
use crate::text::{self, fraction};

const FIGURE_CELLS: usize = 9;

/// Takes its rows from the top of `area`. Shares are of `total_ns`, the function's.
pub fn draw(canvas: &mut Canvas, area: &mut Rect, loops: &[LoopRow], total_ns: u64) {
    let rows = loops.len().min(usize::from(area.height / 4));
    if rows == 0 {
        return;
    }
    let (theme, title) = (canvas.theme, take_top(area, 1));
    canvas.rule(title, &text::plural(loops.len() as u64, "loop"));
    canvas.pen(title).at_end(" SHARE    TOTAL", theme.faint());
    for row in &loops[..rows] {
        let mut pen = canvas.pen(take_top(area, 1));
        pen.gap(2 * row.depth);
        let name_cells = pen.room().saturating_sub(2 * FIGURE_CELLS);
        pen.left(&row.name, name_cells, PLAIN);
        for figure in
            [text::percent(fraction(row.total_ns, total_ns)) + "%", theme.duration(row.total_ns)]
        {
            pen.right(&text::estimate(figure, true), FIGURE_CELLS, PLAIN);
        }
    }
}
