//! The table of regions: where the time goes.

use std::time::Instant;

use ratatui::layout::Rect;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{Row, Scope, Timing};

use super::{Detail, Jump, Scene, Seen, View};
use crate::screen::canvas::{Canvas, take_left, take_top};
use crate::screen::digest::Period;
use crate::screen::keys::{Action, Place};
use crate::screen::list::List;
use crate::screen::table::{Column, Order, Sorting, Table};
use crate::screen::theme::{PLAIN, STRONG};
use crate::screen::wording::{self, Times};
use crate::text::{self, fraction, or_unmeasured};

const COLUMNS: &[Column] = &[
    Column::new("SELF", 8, 0),
    Column::new("SELF%", 7, 0),
    Column::new("TOTAL", 9, 66),
    Column::new("CALLS", 8, 0),
    Column::new("AVG", 8, 74),
    Column::new("P99", 8, 120),
    Column::new("CALLS/S", 9, 120),
    Column::new("MODULE", MODULE_CELLS + 2, 120),
    Column::new("HISTORY", HISTORY_CELLS + 2, 120),
];
const MODULE_CELLS: usize = 12;
const HISTORY_CELLS: usize = 8;
const DETAIL_FROM_WIDTH: u16 = 160;
const DETAIL_CELLS: u16 = 70;

pub struct Regions {
    list: List<RegionId>,
    sorting: Sorting,
    seen: Seen,
    /// When the rows were sorted, and for what.
    sorted: Option<(Instant, Scope, Period)>,
    is_stale: bool,
    beside: Option<Detail>,
}

impl Default for Regions {
    fn default() -> Self {
        Self {
            list: List::default(),
            sorting: Sorting::by(1),
            seen: Seen::default(),
            sorted: None,
            is_stale: false,
            beside: None,
        }
    }
}

impl Regions {
    fn sort(&mut self, scene: &Scene) {
        let model = scene.model;
        let all = model.figures.rows.iter().zip(model.figures.places.iter().copied());
        let is_found = |&(_, place): &_| model.figures.spellings.matches(place, scene.search);
        let mut rows: Vec<_> = all.filter(is_found).collect();
        let Order { column, is_falling } = self.sorting.order;
        match column {
            0 => rows.sort_unstable_by_key(|&(_, place)| place),
            8 => rows.sort_by_cached_key(|(row, _)| module(row.id, scene)),
            _ => rows.sort_by_cached_key(|(row, _)| match column {
                1 | 2 => (Some(row.self_ns), row.calls),
                3 => (Some(row.total_ns), None),
                4 => (row.calls, None),
                5 => (row.mean_ns(), None),
                6 => (row.stats.durations.percentile_ns(0.99), None),
                7 => (model.figures.calls_per_second(row), None),
                _ => (shares(row.id, scene).last().map(|share| (share * 1e6) as u64), None),
            }),
        }
        if is_falling {
            rows.reverse();
        }
        self.list.replace(rows.into_iter().map(|(row, _)| row.id).collect());
        (self.sorted, self.is_stale) = (Some((scene.now, model.scope(), model.period())), false);
    }

    /// Drops the rows that are gone and adds the new ones last, without moving any other.
    fn keep_order(&mut self, scene: &Scene) {
        let figures = &scene.model.figures;
        let (mut order, mut is_listed) =
            (self.list.items().to_vec(), vec![false; figures.rows.len()]);
        order.retain(|&id| figures.index(id).map(|index| is_listed[index] = true).is_some());
        let new = figures.rows.iter().zip(is_listed).filter(|&(_, is_listed)| !is_listed);
        order.extend(new.map(|(row, _)| row.id).filter(|&id| scene.matches(id)));
        self.list.replace(order);
        self.is_stale = true;
    }

    fn draw_table(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let (theme, figures) = (canvas.theme, &scene.model.figures);
        let mut panel = canvas.panel(area);
        canvas.rule(panel.title, &wording::extent(scene));
        let has_history = !figures.region_history.is_empty();
        let table = Table::new(&COLUMNS[..COLUMNS.len() - usize::from(!has_history)], area.width);
        self.sorting.draw(&table, canvas, take_top(&mut panel.body, 1), ["REGION", "SHARE"]);
        let seconds = figures.region_history.iter().rev().take(HISTORY_CELLS);
        let most_share =
            seconds.flat_map(|it| it.values().copied()).fold(f64::MIN_POSITIVE, f64::max);
        let longest_ns = figures.rows.first().map_or(0, |row| row.self_ns);
        self.list.draw(canvas, panel.body, |canvas, area, &id| {
            let Some(row) = figures.row(id) else { return 0 };
            let times = Times::of(row, scene, theme);
            let module = text::cut(&theme.charset.escape(module(id, scene)), MODULE_CELLS);
            let cells = [
                times.own,
                times.share,
                times.total,
                or_unmeasured(row.calls, text::count),
                times.mean,
                times.p99,
                or_unmeasured(figures.calls_per_second(row), text::count),
                module,
                shares(id, scene).map(|share| theme.level(share / most_share)).collect(),
            ];
            let waiting_ns = row.stats.waiting_ns.min(row.self_ns);
            let bar = [
                theme.running_bar(fraction(row.self_ns - waiting_ns, longest_ns)),
                theme.waiting_bar(fraction(waiting_ns, longest_ns)),
            ];
            let (mark, style) = match scene.model.timing(id) {
                Timing::Muted => ("M", theme.caution()),
                Timing::Full => ("T", theme.caution()),
                _ if scene.model.reset_at_ns(id).is_some() => ("x", theme.caution()),
                _ if scene.model.shown().is_on_gpu(id) => ("G", theme.accent()),
                _ if waiting_ns > row.self_ns / 2 => ("w", theme.waiting()),
                _ => (" ", PLAIN),
            };
            let mut pen = canvas.pen(area);
            pen.put(mark, style).gap(1).name(scene.model.name(id), table.name_cells - 2, PLAIN);
            table.figures(&mut pen, &cells, if mark == "M" { &[] } else { &bar })
        });
        canvas.rule(panel.position, &self.list.position());
        match self.region(scene).and_then(|id| figures.row(id)) {
            Some(row) => draw_selection(canvas, panel.selection, row, scene),
            None => canvas.explain(panel.body, &wording::no_regions(scene)),
        }
        let marks = [
            ("~", STRONG, "estimate"),
            ("+", STRONG, "at least"),
            ("-", STRONG, "unmeasured"),
            ("w", theme.waiting(), "waits"),
            ("T", theme.caution(), "traced fully"),
            ("M", theme.caution(), "muted"),
            ("x", theme.caution(), "reset"),
        ];
        let on_gpu = (!scene.model.shown().gpus.devices.is_empty())
            .then(|| ("G", theme.accent(), "on a GPU"));
        canvas.legend(panel.legend, &Vec::from_iter(on_gpu.into_iter().chain(marks)));
    }
}

impl View for Regions {
    fn place(&self) -> Place {
        Place::Regions
    }

    fn refresh(&mut self, scene: &Scene) {
        let has_new_figures = self.seen.has_new_figures(scene);
        if self.seen.has_new_search(scene) {
            if !scene.search.is_empty() {
                self.list.rewind();
            }
            self.sorted = None;
        }
        let sorted =
            self.sorted.filter(|it| (it.1, it.2) == (scene.model.scope(), scene.model.period()));
        let is_due = scene.may_sort_again(sorted.map(|it| it.0)) || self.list.items().is_empty();
        if sorted.is_none() || is_due && (has_new_figures || self.is_stale) {
            self.sort(scene);
        } else if has_new_figures {
            self.keep_order(scene);
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, mut area: Rect, scene: &Scene) {
        if let Some(region) = self.region(scene).filter(|_| area.width >= DETAIL_FROM_WIDTH) {
            let table_cells = area.width - DETAIL_CELLS - 2;
            self.draw_table(canvas, take_left(&mut area, table_cells), scene);
            take_left(&mut area, 2);
            self.beside.take_if(|detail| detail.subject() != region);
            let detail = self.beside.get_or_insert_with(|| Detail::beside(region));
            detail.refresh(scene);
            detail.draw(canvas, area, scene);
        } else {
            self.draw_table(canvas, area, scene);
        }
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Jump> {
        if self.sorting.act(action) {
            self.list.rewind();
            self.sorted = None;
        }
        self.list.act(action);
        self.list.seek(action, |_| true);
        self.region(scene).filter(|_| action == Action::Open).map(Jump::Region)
    }

    fn region(&self, _: &Scene) -> Option<RegionId> {
        self.list.selected().copied()
    }
}

fn module<'a>(id: RegionId, scene: &'a Scene) -> &'a str {
    scene.model.shown().regions.get(&id).map_or("", |region| &region.module)
}

/// The region's share of each of the last seconds.
fn shares(id: RegionId, scene: &Scene) -> impl Iterator<Item = f64> {
    let seconds = &scene.model.figures.region_history;
    let seconds = seconds.range(seconds.len().saturating_sub(HISTORY_CELLS)..);
    seconds.map(move |shares| shares.get(&id).copied().unwrap_or(0.0))
}

fn draw_selection(canvas: &mut Canvas, area: Rect, row: &Row, scene: &Scene) {
    let theme = canvas.theme;
    let (name, module) = (scene.model.name(row.id), module(row.id, scene));
    let Times { p50, p99, max, .. } = Times::of(row, scene, theme);
    let mut pen = canvas.pen(area);
    if name.strip_prefix(module).is_some_and(|rest| rest.starts_with("+0x")) {
        pen.cut(
            &format!("No name in {module}: install its debug package or do not strip it."),
            PLAIN,
        );
        return;
    }
    match row.calls {
        Some(_) => pen.at_end(&format!("  p50 {p50}  p99 {p99}  max {max}"), PLAIN),
        None => pen.at_end("  seen only by sampling", PLAIN),
    };
    let place = scene.model.source(row.id).map_or(module.into(), ToString::to_string);
    pen.put(&theme.charset.name(name, pen.room()), STRONG).gap(2).cut(&place, theme.faint());
}
