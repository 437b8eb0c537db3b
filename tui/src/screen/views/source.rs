//! A region's source, in its detail.

use ratatui::layout::Rect;
use vtop_shared::profile::Source;

use super::Scene;
use crate::screen::canvas::{Canvas, take_top};
use crate::screen::theme::{PLAIN, STRONG};

pub fn draw(canvas: &mut Canvas, mut area: Rect, source: &Source, scene: &Scene) {
    let (theme, excerpt) = (canvas.theme, scene.model.excerpt(source));
    canvas.wanted_excerpt = Some(source.clone());
    let start_ns = scene.model.run().map_or(0, |run| run.start_unix_ns);
    let has_changed = matches!(excerpt, Some(Ok(it)) if it.has_changed_since(start_ns));
    let remark = if has_changed { ", changed since the run began" } else { "" };
    canvas.rule(take_top(&mut area, 1), &format!("{source}{remark}"));
    let excerpt = match excerpt {
        None => return,
        Some(Err(why)) => return canvas.paragraph(&mut area, why, theme.faint()),
        Some(Ok(excerpt)) => excerpt,
    };
    let digits = (u64::from(excerpt.first_line) + u64::from(area.height)).to_string().len();
    let lines = excerpt.lines.iter().zip(u64::from(excerpt.first_line)..);
    // In few rows, the region's own lines matter more than those above it.
    let has_context = area.height >= 8;
    let lines = lines.filter(|&(_, number)| has_context || number >= source.line.into());
    for (row, (line, number)) in area.rows().zip(lines) {
        let is_first = number == u64::from(source.line);
        let (margin, style) = if is_first { (theme.key(), STRONG) } else { (theme.faint(), PLAIN) };
        canvas.pen(row).right(&number.to_string(), digits + 2, margin).gap(2).cut(line, style);
    }
}
