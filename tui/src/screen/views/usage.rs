//! The strips at the foot of a view: the locks waited for longest, the most uneven parallel
//! regions, and the slowest files.

use ratatui::layout::Rect;

use super::Scene;
use crate::report::mpi::ratio;
use crate::report::usage::chief;
use crate::screen::canvas::{Canvas, take_bottom, take_top};
use crate::screen::theme::PLAIN;
use crate::text;

const FIGURE_CELLS: usize = 9;
const KIND_CELLS: usize = 10;
const MAX_CONSTRUCT_CELLS: usize = 36;
const MAX_REGION_CELLS: usize = 24;

/// The rows for the first items, below their title. They take at most a quarter of `body`.
fn strip(canvas: &mut Canvas, body: &mut Rect, title: &str, items: usize) -> Vec<Rect> {
    let shown = items.min((body.height / 4).saturating_sub(1).into());
    if shown == 0 {
        return Vec::new();
    }
    let mut area = take_bottom(body, shown as u16 + 1);
    canvas.rule(take_top(&mut area, 1), &format!("{title}, {shown} of {items}"));
    area.rows().collect()
}

pub fn draw_locks(canvas: &mut Canvas, body: &mut Rect, scene: &Scene) {
    let (theme, profile) = (canvas.theme, scene.model.shown());
    let locks = profile.locks(scene.model.scope());
    let rows = strip(canvas, body, "locks: time waited and waits", locks.len());
    for (area, row) in rows.into_iter().zip(&locks) {
        let mut pen = canvas.pen(area);
        pen.right(&theme.duration(row.waits.total_ns), FIGURE_CELLS + 1, PLAIN);
        pen.right(&text::count(row.waits.count), FIGURE_CELLS, PLAIN).gap(2);
        pen.left(row.lock.kind.name(), KIND_CELLS, theme.faint());
        for (words, parties) in [("", &row.waiters), (" for ", &row.holders)] {
            if let Some(name) = chief(profile, parties) {
                pen.put(words, theme.faint());
                pen.put(&theme.charset.name(name, MAX_REGION_CELLS), PLAIN);
            }
        }
        pen.gap(2).cut(row.lock.label(), theme.faint());
    }
}

pub fn draw_teams(canvas: &mut Canvas, body: &mut Rect, scene: &Scene) {
    let (theme, teams) = (canvas.theme, scene.model.shown().teams(scene.model.scope()));
    let rows = strip(canvas, body, "parallel regions: time lost, most work over mean", teams.len());
    for (area, team) in rows.into_iter().zip(&teams) {
        let (work, mut pen) = (&team.work, canvas.pen(area));
        let marked = |figure| text::estimate(figure, work.is_estimate);
        pen.right(&marked(theme.duration(team.lost_ns())), FIGURE_CELLS + 1, PLAIN);
        pen.right(&marked(ratio(work)), FIGURE_CELLS, PLAIN).gap(2);
        pen.put(&theme.charset.name(scene.model.name(work.region), MAX_CONSTRUCT_CELLS), PLAIN);
        let most = format!("most on thread {}, of {}", work.most.rank, team.threads);
        pen.gap(2).cut(&most, theme.faint());
    }
}

pub fn draw_files(canvas: &mut Canvas, body: &mut Rect, scene: &Scene) {
    let (theme, files) = (canvas.theme, scene.model.shown().files(scene.model.scope()));
    let rows = strip(canvas, body, "files: time, read and written", files.len());
    for (area, (name, used)) in rows.into_iter().zip(&files) {
        let mut pen = canvas.pen(area);
        pen.right(&theme.duration(used.total_ns()), FIGURE_CELLS + 1, PLAIN);
        for bytes in [used.read_bytes, used.written_bytes] {
            pen.right(&text::bytes(bytes), FIGURE_CELLS, PLAIN);
        }
        pen.gap(2).cut(name, PLAIN);
    }
}
