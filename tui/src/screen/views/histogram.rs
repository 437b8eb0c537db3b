//! The durations of a region's calls, on a scale of powers of ten.

use ratatui::layout::Rect;
use vtop_shared::profile::Durations;

use crate::screen::canvas::{Canvas, take_bottom};
use crate::text::fraction;

const MAX_CELLS_PER_DECADE: usize = 24;
const LABEL_CELLS: usize = 6;

/// The last row of `area` is the axis. No bucket that has a call is blank.
pub fn draw(canvas: &mut Canvas, mut area: Rect, durations: &Durations) {
    let (theme, buckets) = (canvas.theme, durations.buckets());
    let (Some(first), Some(last)) = (buckets.first(), buckets.last()) else { return };
    let first_decade = first.0.max(1).ilog10();
    let decades = (last.0.max(1).ilog10().saturating_sub(first_decade) + 1) as usize;
    let room = usize::from(area.width).saturating_sub(LABEL_CELLS + 1);
    let decade_cells = (room / decades).clamp(1, MAX_CELLS_PER_DECADE);
    let mut columns = vec![0_u64; decades * decade_cells];
    for &(ns, calls) in buckets {
        let at = ((ns as f64).log10() - f64::from(first_decade)) * decade_cells as f64;
        let column = &mut columns[(at as usize).min(decades * decade_cells - 1)];
        *column = column.saturating_add(calls);
    }

    let mut pen = canvas.pen(take_bottom(&mut area, 1));
    let step = (LABEL_CELLS + 2).div_ceil(decade_cells);
    for decade in (0..=decades).step_by(step) {
        let label = theme.round_duration(10_u64.saturating_pow(first_decade + decade as u32));
        let label = format!("{}{label}", theme.glyph("▏", "|"));
        pen.left(&label, (step * decade_cells).min(pen.room()), theme.faint());
    }
    let most = columns.iter().copied().max().unwrap_or(0);
    for (below, row) in area.rows().rev().enumerate() {
        let level =
            |&calls| theme.level(fraction(calls, most) * f64::from(area.height) - below as f64);
        canvas.pen(row).put(&columns.iter().map(level).collect::<String>(), theme.accent());
    }
}
