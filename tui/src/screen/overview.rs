//! The headline figures above the tables.

use ratatui::layout::Rect;
use ratatui::style::Style;
use vtop_shared::profile::Timing;

use super::canvas::{Canvas, Pen, ROOMY_ROWS, take_top};
use super::figures::{Figures, Rates};
use super::history::squeeze;
use super::model::Model;
use super::theme::{PLAIN, STRONG, Theme};
use crate::findings::HIGH_OVERHEAD;
use crate::text::{self, or_unmeasured};

/// What the first line needs besides its two graphs.
const FIGURE_CELLS: usize = 52;
const MAX_GRAPH_CELLS: usize = 40;

pub fn draw(canvas: &mut Canvas, area: &mut Rect, model: &Model) {
    let (theme, figures) = (canvas.theme, &model.figures);
    let is_roomy = canvas.has_rows(ROOMY_ROWS);
    let percent = |fraction| text::percent(fraction) + "%";
    let times = figures.overview.times;
    let calls = or_unmeasured(figures.rates, |rates| text::count(rates.calls_per_second as u64));
    let overhead = text::estimate(or_unmeasured(figures.overview.overhead(), percent), true);
    let is_costly = figures.overview.overhead().is_some_and(|overhead| overhead > HIGH_OVERHEAD);
    let lost = model.shown().lost_events;
    let lost_style = if lost > 0 { theme.loss() } else { PLAIN };

    let mut pen = canvas.pen(take_top(area, 1));
    let has_graphs = is_roomy && !figures.history.is_empty();
    let graph_cells = (pen.room().saturating_sub(FIGURE_CELLS) / 2).min(MAX_GRAPH_CELLS);
    figure(&mut pen, theme, "calls/s", &text::pad_right(&calls, 7), STRONG);
    if has_graphs {
        let most = history(figures).flatten().map(|it| it.calls_per_second).fold(1.0, f64::max);
        let levels = history(figures).map(|it| it.map(|it| it.calls_per_second / most));
        graph(&mut pen, theme, figures, levels, graph_cells, theme.busy());
    }
    let idle = or_unmeasured(times.idle_rate(), percent);
    figure(&mut pen, theme, "idle", &text::pad_right(&idle, 5), STRONG);
    if has_graphs {
        let levels = history(figures).map(|it| it?.idle);
        graph(&mut pen, theme, figures, levels, graph_cells, theme.waiting());
    }
    figure(
        &mut pen,
        theme,
        "overhead",
        &overhead,
        if is_costly { theme.caution() } else { STRONG },
    );

    if is_roomy {
        pen = canvas.pen(take_top(area, 1));
    }
    figure(&mut pen, theme, "lost", &text::count(lost), lost_style);
    if is_roomy {
        let cores = or_unmeasured(figures.rates, |rates| format!("{:.2} cores", rates.cores));
        figure(&mut pen, theme, "cpu", &cores, PLAIN);
        if let Some(bytes) = figures.resident_bytes {
            figure(&mut pen, theme, "rss", &text::bytes(bytes), PLAIN);
        }
        let calls = text::plural(figures.overview.calls, "call");
        let regions = text::plural(figures.rows.len() as u64, "region");
        let timings = model.run().into_iter().flat_map(|run| run.timing.values());
        let muted = timings.filter(|&&timing| timing == Timing::Muted).count();
        pen.cut(&format!("{calls}, {regions}"), PLAIN);
        for (count, kind) in [(figures.estimated, "timed by sample"), (muted, "muted")] {
            let words = format!(", {} {kind}", text::full_count(count as u64));
            if count > 0 && words.len() <= pen.room() {
                pen.put(&words, PLAIN);
            }
        }
    }
}

fn history(figures: &Figures) -> impl ExactSizeIterator<Item = Option<Rates>> {
    figures.history.iter().copied()
}

fn figure(pen: &mut Pen, theme: Theme, label: &str, value: &str, style: Style) {
    pen.put(label, theme.faint()).gap(1).put(value, style).gap(2);
}

/// A cell for each second, the latest last, or else the whole run across the cells.
pub fn graph(
    pen: &mut Pen,
    theme: Theme,
    figures: &Figures,
    levels: impl Iterator<Item = Option<f64>>,
    cells: usize,
    style: Style,
) {
    let mut levels = Vec::from_iter(levels);
    if figures.has_whole_history {
        levels = squeeze(&levels, cells);
    }
    let older = levels.len().saturating_sub(cells);
    let graph: String =
        levels[older..].iter().map(|level| theme.level(level.unwrap_or(0.0))).collect();
    pen.left(&graph, cells, style).gap(2);
}
