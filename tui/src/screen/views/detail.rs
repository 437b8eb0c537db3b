//! One region in full: every digit, the durations of its calls, its callers, callees and threads.

use std::cmp::Reverse;

use ratatui::layout::{Constraint, Layout, Rect};
use rustc_hash::FxHashMap;
use vtop_shared::ids::{RegionId, ThreadKey};
use vtop_shared::profile::{
    CallerStats, Counts, LoopRow, RegionStats, Row, TimeBasis, Timing, WaitReason,
};

use super::{Jump, Scene, Seen, View, histogram, loops, source};
use crate::report::counters;
use crate::screen::canvas::{Canvas, take_bottom, take_top};
use crate::screen::keys::{Action, Place};
use crate::screen::list::List;
use crate::screen::theme::{PLAIN, STRONG, Theme};
use crate::screen::wording::{self, Times};
use crate::text::{self, or_unmeasured};

const PANES: [&str; 2] = ["callers", "callees"];
const SIDE_BY_SIDE_FROM_WIDTH: u16 = 80;
/// The calls and the time beside a name.
const FIGURE_CELLS: usize = 18;
/// A counter's name and figure.
const COUNTER_CELLS: usize = 24;

/// Of those that the threads keep from the source.
const MAX_THREAD_ROWS: u16 = 9;
const MIN_SOURCE_ROWS: u16 = 4;

/// The calls between the subject and a caller or a callee.
#[derive(Clone, Copy, Default)]
struct Edge {
    calls: u64,
    total_ns: u64,
    is_estimate: bool,
}

#[derive(Default)]
struct Pane {
    list: List<RegionId>,
    edges: FxHashMap<RegionId, Edge>,
}

pub struct Detail {
    subject: RegionId,
    /// Callers, then callees.
    panes: [Pane; 2],
    /// The pane that has the keyboard. Beside the table, none has.
    focus: Option<usize>,
    /// By falling total time.
    threads: Vec<(ThreadKey, Row)>,
    counts: Counts,
    /// By falling time.
    waits: Vec<(WaitReason, u64)>,
    loops: Vec<LoopRow>,
    seen: Seen,
}

impl Detail {
    pub fn new(subject: RegionId) -> Self {
        Self { focus: Some(0), ..Self::beside(subject) }
    }

    pub fn beside(subject: RegionId) -> Self {
        let (panes, threads, counts, waits, loops, seen) = Default::default();
        Self { subject, panes, focus: None, threads, counts, waits, loops, seen }
    }

    pub fn subject(&self) -> RegionId {
        self.subject
    }

    /// Time comes from the tree, which also knows sampled and unfinished calls.
    fn edges(&self, scene: &Scene) -> [FxHashMap<RegionId, Edge>; 2] {
        let mut edges = <[FxHashMap<_, Edge>; 2]>::default();
        let sides = |caller, callee| {
            let sides = [(callee == self.subject, 0, caller), (caller == self.subject, 1, callee)];
            sides.into_iter().filter_map(|(is_ours, side, other)| is_ours.then_some((side, other)))
        };
        let tree = scene.tree();
        // A recursive call is already in the time of the same edge further out.
        let mut counted_to = FxHashMap::default();
        for (index, node) in tree.nodes.iter().enumerate() {
            let Some(parent) = node.parent else { continue };
            for (side, other) in sides(tree.nodes[parent].region, node.region) {
                let end = counted_to.entry((side, other)).or_insert(0);
                if index >= *end {
                    *end = node.end;
                    let edge = edges[side].entry(other).or_default();
                    edge.total_ns = edge.total_ns.saturating_add(node.total_ns);
                    edge.is_estimate |= node.total_is_estimate;
                }
            }
        }
        for (_, thread) in scene.model.shown().threads_in(scene.model.scope()) {
            for (&(caller, callee), stats) in &thread.callers {
                for (side, other) in sides(caller, callee) {
                    let edge = edges[side].entry(other).or_default();
                    edge.calls = edge.calls.saturating_add(stats.calls);
                }
            }
        }
        edges
    }

    fn draw_facts(&self, canvas: &mut Canvas, area: &mut Rect, row: &Row, scene: &Scene) {
        let theme = canvas.theme;
        let times = Times::of(row, scene, theme);
        let own = format!("{} ({}%)", times.own, times.share);
        let lines = [
            vec![
                ("calls", or_unmeasured(row.calls, text::full_count)),
                ("self", if times.share == text::NOT_MEASURED { times.own } else { own }),
                ("total", times.total),
                ("avg", times.mean),
                (
                    "waiting",
                    text::estimate(theme.duration(row.stats.waiting_ns), row.self_is_estimate),
                ),
            ],
            vec![("min", times.min), ("p50", times.p50), ("p99", times.p99), ("max", times.max)],
        ];
        let counters = self.counters(scene, theme);
        let per_line = (usize::from(area.width) / COUNTER_CELLS).max(1);
        let more = counters.chunks(per_line).take(usize::from(area.height) / 6).map(<[_]>::to_vec);
        for line in lines.into_iter().chain(more) {
            let mut pen = canvas.pen(take_top(area, 1));
            for (label, figure) in line {
                if text::width(label) + 1 + text::width(&figure) <= pen.room() {
                    pen.put(label, theme.faint()).gap(1).put(&figure, STRONG).gap(2);
                }
            }
        }
        canvas.pen(take_top(area, 1)).cut(&self.basis(row, scene, theme), theme.faint());
    }

    /// Its ratios, its waits by reason and its own counts.
    fn counters<'a>(&self, scene: &Scene<'a>, theme: Theme) -> Vec<(&'a str, String)> {
        let figure = |value, unit, is_estimate| {
            text::estimate(counters::spell(value, unit, theme.charset, text::count), is_estimate)
        };
        let ratios = counters::ratios(&self.counts)
            .map(|ratio| (ratio.name, figure(ratio.level.last, "", ratio.is_estimate)));
        let waits = (self.waits.iter())
            .map(|&(reason, ns)| (reason.name(), text::estimate(theme.duration(ns), true)));
        let counts = scene.model.shown().counters.in_order().into_iter().filter_map(|(id, it)| {
            let count = self.counts.get(&id)?;
            Some((&*it.name, figure(count.amount() as f64, &it.unit, count.is_estimate())))
        });
        ratios.chain(waits).chain(counts).collect()
    }

    /// How the times were obtained.
    fn basis(&self, row: &Row, scene: &Scene, theme: Theme) -> String {
        let (model, stats) = (scene.model, &row.stats);
        let source = match model.run().map(|run| run.basis) {
            Some(TimeBasis::ScaledCalls) => "scaled up from timed calls",
            _ => "from stack samples",
        };
        let basis = if model.timing(self.subject) == Timing::Muted {
            "Muted: its time goes to its caller.".into()
        } else if row.calls.is_none() {
            "Seen only by sampling, so its calls are not counted.".into()
        } else if row.estimated {
            match stats.calls.checked_div(stats.timed_calls) {
                None => format!("No call was timed; times are {source}."),
                Some(0 | 1) => format!("Most calls were timed; other times are {source}."),
                Some(calls) => {
                    format!("Timed 1 call in {}; times are {source}.", text::count(calls))
                }
            }
        } else if row.self_is_estimate {
            format!("Every call was timed; its callees' times are {source}.")
        } else {
            "Every call was timed.".into()
        };
        match model.reset_at_ns(self.subject) {
            Some(at_ns) => format!("Reset alone at {}. {basis}", theme.duration(at_ns)),
            None => basis,
        }
    }

    fn draw_pane(&mut self, side: usize, canvas: &mut Canvas, mut area: Rect, scene: &Scene) {
        let (theme, model) = (canvas.theme, scene.model);
        draw_title(canvas, take_top(&mut area, 1), PANES[side]);
        let Pane { list, edges } = &mut self.panes[side];
        if list.items().is_empty() {
            canvas.pen(area).gap(2).put("none seen", theme.faint());
        }
        let draw = |canvas: &mut Canvas, area: Rect, other: &RegionId| {
            let edge = edges[other];
            let callee = model.figures.row(if side == 0 { self.subject } else { *other });
            let is_exact =
                callee.is_some_and(|row| !row.estimated) && model.shown().lost_events == 0;
            let stats = CallerStats { calls: edge.calls, total_ns: edge.total_ns };
            let calls = callee.map_or(stats, |row| row.limit(stats)).calls;
            let calls = or_unmeasured((calls > 0).then_some(calls), text::count);
            let time = or_unmeasured((edge.total_ns > 0).then_some(edge.total_ns), |ns| {
                theme.duration(ns)
            });
            let mut pen = canvas.pen(area);
            let name_cells = pen.room().saturating_sub(1 + FIGURE_CELLS);
            pen.gap(1).name(model.name(*other), name_cells, PLAIN);
            pen.right(&text::estimate(calls, !is_exact), 9, PLAIN);
            pen.right(&text::estimate(time, edge.is_estimate), 9, PLAIN);
            area.width
        };
        if self.focus == Some(side) {
            list.draw(canvas, area, draw);
        } else {
            for (row, other) in area.rows().zip(list.items()) {
                let rest = canvas.pen(row).gap(1).rest;
                draw(canvas, rest, other);
            }
        }
    }

    fn draw_threads(&self, canvas: &mut Canvas, mut area: Rect, scene: &Scene) {
        let theme = canvas.theme;
        let title = take_top(&mut area, 1);
        draw_title(canvas, title, &text::plural(self.threads.len() as u64, "thread"));
        for (area, (key, row)) in area.rows().zip(&self.threads) {
            let mut pen = canvas.pen(area);
            let name_cells = pen.room().saturating_sub(FIGURE_CELLS + 2);
            pen.gap(2).left(&scene.model.thread_name(*key), name_cells, PLAIN);
            pen.right(&or_unmeasured(row.calls, text::count), 9, PLAIN);
            pen.right(&Times::of(row, scene, theme).total, 9, PLAIN);
        }
    }
}

impl View for Detail {
    fn place(&self) -> Place {
        Place::Detail
    }

    fn refresh(&mut self, scene: &Scene) {
        if !self.seen.has_new_figures(scene) {
            return;
        }
        for (edges, pane) in self.edges(scene).into_iter().zip(&mut self.panes) {
            let mut order: Vec<_> = edges.keys().copied().collect();
            order.sort_unstable_by_key(|id| Reverse((edges[id].total_ns, edges[id].calls, *id)));
            pane.list.replace(order);
            pane.edges = edges;
        }
        let profile = scene.model.shown();
        let scope = scene.model.scope();
        let total_ns = scene.model.figures.row(self.subject).map_or(0, |row| row.total_ns);
        self.loops = profile.loops(scope).of(self.subject, total_ns);
        self.counts = profile.counts_by_region(scope).remove(&self.subject).unwrap_or_default();
        self.waits = (counters::longest_waits(profile, scope).into_iter())
            .filter_map(|((region, reason), ns)| (region? == self.subject).then_some((reason, ns)))
            .collect();
        let row_of = |stats: &RegionStats| {
            Row::new(self.subject, profile.regions.get(&self.subject), stats.clone())
        };
        self.threads = (profile.threads_in(scene.model.scope()))
            .filter_map(|(key, thread)| Some((key, row_of(thread.regions.get(&self.subject)?))))
            .collect();
        self.threads.sort_by_key(|(_, row)| Reverse(row.total_ns));
    }

    fn draw(&mut self, canvas: &mut Canvas, mut area: Rect, scene: &Scene) {
        let model = scene.model;
        let source = model.source(self.subject);
        let place = model.shown().regions.get(&self.subject).map(|region| match source {
            Some(source) => format!("{source} in {}, ", region.module),
            None if region.offset == 0 => format!("{}, ", region.group),
            None => format!("{}+{:#x}, ", region.module, region.offset),
        });
        canvas.rule(take_top(&mut area, 1), &(place.unwrap_or_default() + &wording::extent(scene)));
        let mut name_area = Rect { height: (area.height / 6).max(1), ..area };
        canvas.paragraph(&mut name_area, model.name(self.subject), canvas.theme.key());
        let name_rows = name_area.y - area.y;
        take_top(&mut area, name_rows);
        let Some(row) = model.figures.row(self.subject) else {
            return canvas.explain(area, "This region has no calls and no time here.");
        };
        self.draw_facts(canvas, &mut area, row, scene);
        if !row.stats.durations.buckets().is_empty() && model.timing(self.subject) != Timing::Muted
        {
            let rows = (area.height / if source.is_some() { 4 } else { 3 }).clamp(2, 9);
            histogram::draw(canvas, take_top(&mut area, rows), &row.stats.durations);
        }
        loops::draw(canvas, &mut area, &self.loops, row.total_ns);
        // Each list wants a row for its rule and one for each entry.
        let wanted = |entries: usize| entries.clamp(1, 100) as u16 + 1;
        let [callers, callees] = self.panes.each_ref().map(|pane| wanted(pane.edges.len()));
        let is_wide = area.width >= SIDE_BY_SIDE_FROM_WIDTH;
        let pane_rows = if is_wide { callers.max(callees) } else { callers + callees };
        if let Some(source) = source {
            let list_rows = pane_rows + wanted(self.threads.len()).min(MAX_THREAD_ROWS);
            let rows = area.height.saturating_sub(list_rows).max(area.height * 2 / 5);
            if rows >= MIN_SOURCE_ROWS {
                source::draw(canvas, take_bottom(&mut area, rows), source, scene);
            }
        }
        let has_room = area.height >= 8 || area.height >= pane_rows + 2;
        if has_room {
            let most = area.height.saturating_sub(pane_rows).max(area.height / 3 + 1);
            let rows = wanted(self.threads.len()).min(most);
            area.height = area.height.min(pane_rows + rows);
            self.draw_threads(canvas, take_bottom(&mut area, rows), scene);
        }
        let panes: [Rect; 2] = if is_wide {
            Layout::horizontal([Constraint::Fill(1); 2]).spacing(2).areas(area)
        } else if has_room || self.focus.is_none() {
            let rows = callers.min(area.height.saturating_sub(callees).max(area.height / 2));
            [take_top(&mut area, rows), area]
        } else {
            [0, 1].map(|side| if self.focus == Some(side) { area } else { Rect::ZERO })
        };
        for (side, area) in panes.into_iter().enumerate() {
            self.draw_pane(side, canvas, area, scene);
        }
    }

    fn act(&mut self, action: Action, _: &Scene) -> Option<Jump> {
        let focus = self.focus.as_mut()?;
        match action {
            Action::NextPane => *focus = 1 - *focus,
            Action::Open => return self.panes[*focus].list.selected().copied().map(Jump::Region),
            _ => self.panes[*focus].list.act(action),
        }
        None
    }

    fn region(&self, _: &Scene) -> Option<RegionId> {
        Some(self.subject)
    }
}

fn draw_title(canvas: &mut Canvas, row: Rect, title: &str) {
    canvas.rule(row, title);
    let faint = canvas.theme.faint();
    canvas.pen(row).at_end(" CALLS    TOTAL", faint);
}
