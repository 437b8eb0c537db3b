//! The whole run in one row, with the part that is in view.

use std::ops::Range;

use crate::screen::canvas::Pen;
use crate::screen::figures::Figures;
use crate::screen::history::squeeze;
use crate::screen::theme::Theme;

/// A graph of the busy cores if their history is known for the whole run, and else a line.
pub fn draw(pen: &mut Pen, theme: Theme, figures: &Figures, cells: usize, in_view: Range<usize>) {
    let cores: Vec<_> = figures.history.iter().map(|rates| rates.map(|it| it.cores)).collect();
    let levels = if figures.has_whole_history { levels(&cores, cells) } else { Vec::new() };
    for cell in 0..cells {
        let is_in_view = in_view.contains(&cell);
        let glyph = match levels.get(cell) {
            Some(&level) => bracket(cell, &in_view).unwrap_or(theme.level(level)),
            None if is_in_view => theme.glyph("━", "="),
            None => theme.glyph("─", "-"),
        };
        pen.put(glyph, if is_in_view { theme.key() } else { theme.faint() });
    }
}

/// One for each cell, as a share of the highest.
fn levels(cores: &[Option<f64>], cells: usize) -> Vec<f64> {
    let means = squeeze(cores, cells);
    let most = means.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
    let means = (0..cells).filter_map(|cell| means.get(cell * means.len() / cells));
    means.map(|mean| mean.unwrap_or(0.0) / most).collect()
}

fn bracket(cell: usize, in_view: &Range<usize>) -> Option<&'static str> {
    match (cell == in_view.start, cell + 1 == in_view.end) {
        (true, true) => Some("|"),
        (true, false) => Some("["),
        (false, true) => Some("]"),
        (false, false) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_history_fills_the_cells_and_brackets_hold_what_is_in_view() {
        assert_eq!(levels(&[Some(1.0), Some(3.0), None, Some(4.0)], 2), [0.5, 1.0]);
        assert_eq!(levels(&[Some(2.0), None], 4), [1.0, 1.0, 0.0, 0.0]);
        let row = |in_view: Range<usize>| -> String {
            (0..5).map(|cell| bracket(cell, &in_view).unwrap_or(".")).collect()
        };
        assert_eq!([row(1..4), row(4..5)], [".[.].", "....|"]);
    }
}
