//! The pane below a table that ranks regions by their part in something.

use ratatui::layout::Rect;
use vtop_shared::ids::RegionId;

use super::{Jump, Scene};
use crate::report::counters::OUTSIDE_REGIONS;
use crate::screen::canvas::{Canvas, take_bottom, take_top};
use crate::screen::keys::Action;
use crate::screen::list::List;
use crate::screen::theme::PLAIN;
use crate::text::{self, fraction};

const KIND_CELLS: usize = 10;
const FIGURE_CELLS: usize = 9;
/// With fewer, the table and the pane take turns.
const MIN_ROWS_FOR_BOTH: u16 = 8;

#[derive(Clone)]
pub struct Part {
    pub region: Option<RegionId>,
    /// Tells a region's parts apart.
    pub kind: &'static str,
    pub amount: u64,
    pub is_estimate: bool,
}

/// The selection follows a part as its amount grows.
impl PartialEq for Part {
    fn eq(&self, other: &Self) -> bool {
        (self.region, self.kind) == (other.region, other.kind)
    }
}

#[derive(Default)]
pub struct Breakdown {
    pub list: List<Part>,
    has_focus: bool,
}

impl Breakdown {
    /// Takes its rows from a table that wants `table_rows`.
    pub fn place(&self, body: &mut Rect, table_rows: usize) -> Rect {
        let spare = usize::from(body.height).saturating_sub(table_rows) as u16;
        let rows = match body.height {
            _ if self.list.items().is_empty() => 0,
            MIN_ROWS_FOR_BOTH.. => spare.max(body.height / 3),
            _ if self.has_focus() => body.height,
            _ => spare,
        };
        take_bottom(body, rows)
    }

    pub fn has_focus(&self) -> bool {
        self.has_focus && !self.list.items().is_empty()
    }

    /// Shares are of `whole`.
    pub fn draw(
        &mut self,
        canvas: &mut Canvas,
        mut area: Rect,
        scene: &Scene,
        (title, whole): (&str, u64),
        spell: impl Fn(u64) -> String,
    ) {
        canvas.rule(take_top(&mut area, 1), title);
        let draw = |canvas: &mut Canvas, area: Rect, part: &Part| {
            let faint = canvas.theme.faint();
            let share = text::percent(fraction(part.amount, whole).min(1.0)) + "%";
            let mut pen = canvas.pen(area);
            for figure in [spell(part.amount), share] {
                pen.right(&text::estimate(figure, part.is_estimate), FIGURE_CELLS, PLAIN);
            }
            pen.gap(2).left(part.kind, if part.kind.is_empty() { 0 } else { KIND_CELLS }, faint);
            let name = part.region.map_or(OUTSIDE_REGIONS, |region| scene.model.name(region));
            let name = pen.fit(name);
            pen.put(&name, PLAIN);
            if let Some(caller) = part.region.and_then(|region| main_caller(scene, region)) {
                let caller = pen.put(" <- ", faint).fit(scene.model.name(caller));
                pen.put(&caller, faint);
            }
            area.width
        };
        self.list.draw_if(self.has_focus, canvas, area, draw);
    }

    /// `None` if the action is left for the table.
    pub fn act(&mut self, action: Action) -> Option<Option<Jump>> {
        match action {
            Action::NextPane => self.has_focus = !self.has_focus(),
            Action::Open if self.has_focus() => return Some(self.region().map(Jump::Region)),
            Action::Move(_) | Action::Select(_) if self.has_focus() => self.list.act(action),
            _ => return None,
        }
        Some(None)
    }

    fn region(&self) -> Option<RegionId> {
        self.list.selected()?.region
    }
}

/// The caller under which most of a region's own time lies, if there is one.
fn main_caller(scene: &Scene, region: RegionId) -> Option<RegionId> {
    let nodes = &scene.tree().nodes;
    let own = || nodes.iter().filter(|node| node.region == region);
    let heaviest = own().max_by_key(|node| node.self_ns)?;
    let all_ns = own().map(|node| node.self_ns).fold(0, u64::saturating_add);
    Some(nodes[heaviest.parent.filter(|_| heaviest.self_ns > all_ns / 2)?].region)
}
