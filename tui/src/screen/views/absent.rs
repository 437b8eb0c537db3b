//! The tabs that vtop has no source for. Each says so, and where to look instead.

use ratatui::layout::Rect;

use super::{Scene, View};
use crate::screen::canvas::Canvas;
use crate::screen::keys::Place;

pub struct Absent(&'static str);

pub const GPU: Absent =
    Absent("This version of vtop does not see inside a GPU. The host's calls are in view 1.");

impl View for Absent {
    fn place(&self) -> Place {
        Place::Absent
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, _: &Scene) {
        let panel = canvas.panel(area);
        canvas.rule(panel.title, "");
        canvas.explain(panel.body, self.0);
    }
}
