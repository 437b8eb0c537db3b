//! An MPI job: who sends to whom, in what sizes, and which regions fall unevenly on the ranks.

mod matrix;

use std::time::Instant;

use ratatui::layout::Rect;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{Imbalance, Rank, Scope, Traffic};

use self::matrix::Grid;
use super::{Jump, Scene, Seen, View};
use crate::report::mpi::{ranked_collectives, ratio, size_label};
use crate::screen::canvas::{Canvas, take_bottom, take_left, take_top};
use crate::screen::keys::{Action, Place};
use crate::screen::list::List;
use crate::screen::table::{Column, Table};
use crate::screen::theme::{PLAIN, STRONG};
use crate::screen::wording;
use crate::text::{self, fraction};

const COLUMNS: &[Column] = &[
    Column::new("MEAN", 9, 0),
    Column::new("MAX", 9, 0),
    Column::new("MAX/MEAN", 9, 0),
    Column::new("SLOWEST", 8, 0),
    Column::new("MIN", 9, 96),
    Column::new("FASTEST", 8, 96),
];
const SIZES_CELLS: u16 = 34;
const SIZES_FROM_WIDTH: u16 = 72;
/// The rule, the headings and three regions.
const MIN_TABLE_ROWS: u16 = 5;

/// The selection follows a region as its figures change.
#[derive(Clone)]
struct Line(Imbalance);

impl PartialEq for Line {
    fn eq(&self, other: &Self) -> bool {
        self.0.region == other.0.region
    }
}

#[derive(Default)]
pub struct Mpi {
    traffic: Traffic,
    ranks: Vec<Rank>,
    grid: Grid,
    lines: List<Line>,
    is_on_table: bool,
    seen: Seen,
    sorted: Option<Instant>,
}

impl View for Mpi {
    fn place(&self) -> Place {
        Place::Mpi
    }

    fn refresh(&mut self, scene: &Scene) {
        if !self.seen.has_new_figures(scene) {
            return;
        }
        let profile = scene.model.shown();
        (self.traffic, self.ranks) = (profile.traffic(Scope::All), profile.ranks());
        let mut lines: Vec<_> = profile.imbalances().into_iter().map(Line).collect();
        if scene.may_sort_again(self.sorted) {
            self.sorted = Some(scene.now);
        } else {
            let places: rustc_hash::FxHashMap<_, _> =
                self.lines.items().iter().map(|it| it.0.region).zip(0_usize..).collect();
            lines.sort_by_key(|it| places.get(&it.0.region).copied().unwrap_or(usize::MAX));
        }
        self.lines.replace(lines);
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let mut panel = canvas.panel(area);
        if self.ranks.is_empty() && self.traffic == Traffic::default() {
            canvas.rule(panel.title, "");
            return canvas.explain(panel.body, &no_ranks(scene));
        }
        let size = self.grid.size(&self.traffic, &self.ranks);
        let ranks = text::plural(size.into(), "rank");
        canvas.rule(panel.title, &format!("{ranks}, {}", wording::window(scene)));

        let sizes = self.traffic.sizes.len() + self.traffic.collectives.len() + 2;
        let wanted = (size as usize + 1).max(sizes).try_into().unwrap_or(u16::MAX);
        let table_rows = MIN_TABLE_ROWS.max(panel.body.height / 4);
        let rows = wanted.min(panel.body.height.saturating_sub(table_rows));
        let mut top = take_top(&mut panel.body, rows);
        let cells = area.width - if area.width >= SIZES_FROM_WIDTH { SIZES_CELLS } else { 0 };
        let left = take_left(&mut top, cells);
        let selected = self.grid.draw(canvas, left, &self.traffic, &self.ranks, !self.is_on_table);
        draw_sizes(canvas, top, &self.traffic);
        self.draw_imbalance(canvas, panel.body, scene);

        canvas.rule(panel.position, &self.lines.position());
        match self.lines.selected().filter(|_| self.is_on_table) {
            Some(Line(it)) => draw_extremes(canvas, panel.selection, it),
            None => _ = canvas.pen(panel.selection).cut(&selected, PLAIN),
        }
        let mut marks = vec![("WAIT", STRONG, "idle in MPI"), ("~", STRONG, "estimate")];
        let shades = matrix::shades(canvas.theme).concat();
        marks.extend(self.grid.is_shaded().then_some((
            &*shades,
            canvas.theme.accent(),
            "little to most",
        )));
        canvas.legend(panel.legend, &marks);
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Jump> {
        match action {
            Action::NextPane => self.is_on_table = !self.is_on_table,
            Action::NextMeasure => self.grid.next_measure(&self.traffic),
            Action::Open if self.is_on_table => return self.region(scene).map(Jump::Region),
            Action::Open => {
                let rank = self.ranks.iter().find(|it| it.number >= self.grid.sender())?;
                return Some(Jump::Scope(Scope::Process(rank.image)));
            }
            _ if self.is_on_table => self.lines.act(action),
            _ => self.grid.act(action),
        }
        None
    }

    fn region(&self, _: &Scene) -> Option<RegionId> {
        Some(self.lines.selected().filter(|_| self.is_on_table)?.0.region)
    }
}

impl Mpi {
    fn draw_imbalance(&mut self, canvas: &mut Canvas, mut area: Rect, scene: &Scene) {
        let (theme, table) = (canvas.theme, Table::new(COLUMNS, area.width));
        canvas.rule(take_top(&mut area, 1), "imbalance: self time on each rank");
        table.headings(canvas, take_top(&mut area, 1), ["REGION", "EXCESS"], None);
        let longest_ns = self.lines.items().iter().map(|it| it.0.most.self_ns).max().unwrap_or(0);
        self.lines.draw_if(self.is_on_table, canvas, area, |canvas, area, Line(it)| {
            let time = |ns| text::estimate(theme.duration(ns), it.is_estimate);
            let cells = [
                time(it.mean_ns),
                time(it.most.self_ns),
                text::estimate(ratio(it), it.is_estimate),
                it.most.rank.to_string(),
                time(it.least.self_ns),
                it.least.rank.to_string(),
            ];
            let bar = [
                theme.waiting_bar(fraction(it.mean_ns, longest_ns)),
                theme.running_bar(fraction(it.excess_ns(), longest_ns)),
            ];
            let mut pen = canvas.pen(area);
            pen.gap(2).name(scene.model.name(it.region), table.name_cells.saturating_sub(2), PLAIN);
            table.figures(&mut pen, &cells, &bar)
        });
    }
}

fn no_ranks(scene: &Scene) -> String {
    let notices = &scene.model.shown().notices;
    let program = scene.model.program();
    match notices.iter().find(|notice| notice.0.contains("MPI")) {
        Some(notice) => notice.0.clone(),
        None => format!(
            "{program} has not called MPI_Init. To see an MPI job, start it as \
             `vtop mpirun -n 4 ./solver`."
        ),
    }
}

/// Neighbouring classes share a line where there are too many.
fn draw_sizes(canvas: &mut Canvas, mut area: Rect, traffic: &Traffic) {
    let (theme, collectives) = (canvas.theme, ranked_collectives(traffic));
    let spare = usize::from(area.height).saturating_sub(traffic.sizes.len() + 1);
    let rows = (collectives.len() + 1).min(spare.max(usize::from(area.height) / 3));
    let mut below = take_bottom(&mut area, if rows < 2 { 0 } else { rows as u16 });
    let heading = |canvas: &mut Canvas, area: &mut Rect, [name, count, bytes]: [&str; 3]| {
        let mut pen = canvas.pen(take_top(area, 1));
        pen.left(name, 17, STRONG).right(count, 8, STRONG).right(bytes, 9, STRONG);
    };
    let line = |canvas: &mut Canvas, row: Rect, name: &str, count: u64, bytes: u64| {
        let mut pen = canvas.pen(row);
        pen.left(name, 17, theme.faint()).right(&text::count(count), 8, PLAIN);
        pen.right(&text::bytes(bytes), 9, PLAIN);
    };
    heading(canvas, &mut area, ["SIZE", "MESSAGES", "BYTES"]);
    let classes: Vec<_> = traffic.sizes.iter().collect();
    let each = classes.len().div_ceil(usize::from(area.height).max(1)).max(1);
    for (row, classes) in area.rows().zip(classes.chunks(each)) {
        let label = size_label(*classes[0].0, *classes[classes.len() - 1].0);
        let count = classes.iter().map(|it| it.1.count).fold(0, u64::saturating_add);
        let bytes = classes.iter().map(|it| it.1.sent_bytes).fold(0, u64::saturating_add);
        line(canvas, row, &label, count, bytes);
    }
    heading(canvas, &mut below, ["COLLECTIVE", "CALLS", "SENT"]);
    for (row, (name, it)) in below.rows().zip(collectives) {
        line(canvas, row, name.trim_start_matches("MPI_"), it.count, it.sent_bytes);
    }
}

fn draw_extremes(canvas: &mut Canvas, area: Rect, it: &Imbalance) {
    let [most, least] = [it.most, it.least].map(|load| {
        let time = text::estimate(canvas.theme.duration(load.self_ns), it.is_estimate);
        let calls = (load.calls > 0).then(|| format!(" in {}", text::plural(load.calls, "call")));
        format!("rank {}: {time}{}", load.rank, calls.unwrap_or_default())
    });
    canvas.pen(area).cut(&format!("{most}   {least}"), PLAIN);
}
