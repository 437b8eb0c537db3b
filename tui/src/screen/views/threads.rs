//! The table of threads: how much of its life each ran, waited for a CPU or was idle, and
//! below it what they waited for.

use std::time::Instant;

use ratatui::layout::Rect;
use vtop_shared::ids::ThreadKey;
use vtop_shared::perf_events::{CONTEXT_SWITCHES, MIGRATIONS, PAGE_FAULTS};
use vtop_shared::profile::{Count, CounterId, Scope, Thread, WaitReason};

use super::breakdown::{Breakdown, Part};
use super::{Jump, Scene, Seen, View};
use crate::report::counters;
use crate::screen::canvas::{Canvas, take_top};
use crate::screen::keys::{Action, Place};
use crate::screen::list::List;
use crate::screen::table::{Column, Sorting, Table};
use crate::screen::theme::{PLAIN, STRONG};
use crate::screen::wording;
use crate::text::{self, fraction, or_unmeasured};

const COLUMNS: &[Column] = &[
    Column::new("PID", 8, 96),
    Column::new("BUSY", 8, 0),
    Column::new("BUSY%", 7, 0),
    Column::new("READY%", 8, 66),
    Column::new("IDLE%", 7, 0),
    Column::new("CALLS", 8, 0),
    Column::new("CPU", 5, 96),
    Column::new("FAULTS", 9, 120),
    Column::new("SWITCHES", 10, 120),
    Column::new("MOVES", 9, 120),
];
/// The last columns.
const COUNTERS: [&str; 3] = [PAGE_FAULTS, CONTEXT_SWITCHES, MIGRATIONS];
const ORIGIN_CELLS: usize = 20;

pub struct Threads {
    list: List<ThreadKey>,
    waits: Breakdown,
    sorting: Sorting,
    seen: Seen,
    sorted: Option<Instant>,
}

impl Default for Threads {
    fn default() -> Self {
        Self {
            list: List::default(),
            waits: Breakdown::default(),
            sorting: Sorting::by(2),
            seen: Seen::default(),
            sorted: None,
        }
    }
}

impl View for Threads {
    fn place(&self) -> Place {
        Place::Threads
    }

    fn refresh(&mut self, scene: &Scene) {
        if !self.seen.has_new_figures(scene) && self.sorted.is_some() {
            return;
        }
        let waits = counters::longest_waits(scene.model.shown(), scene.model.scope()).into_iter();
        let part = |((region, reason), amount): ((_, WaitReason), _)| Part {
            region,
            kind: reason.name(),
            amount,
            is_estimate: true,
        };
        self.waits.list.replace(waits.map(part).collect());
        let mut threads: Vec<_> =
            scene.model.shown().host_threads_in(scene.model.scope()).collect();
        let mut listed = self.list.items().to_vec();
        listed.sort_unstable();
        let are_the_same = threads.iter().map(|&(key, _)| key).eq(listed);
        if are_the_same && !scene.may_sort_again(self.sorted) && self.sorted.is_some() {
            return;
        }
        let permille =
            |part_ns, thread: &Thread| fraction(part_ns, thread.times.lifetime_ns()) * 1e3;
        match self.sorting.order.column {
            0 => threads.sort_by_key(|(_, thread)| (&thread.name, thread.tid)),
            column => threads.sort_by_cached_key(|&(_, thread)| match column {
                1 => thread.pid.into(),
                2 => thread.times.busy_ns,
                3 => permille(thread.times.busy_ns, thread) as u64,
                4 => permille(thread.times.runnable_ns, thread) as u64,
                5 => permille(thread.times.idle_ns, thread) as u64,
                6 => thread.calls(),
                7 => thread.schedule.cpu.map_or(0, u64::from),
                _ => count(thread, COUNTERS[column - 8]).amount(),
            }),
        }
        if self.sorting.order.is_falling {
            threads.reverse();
        }
        self.list.replace(threads.into_iter().map(|(key, _)| key).collect());
        self.sorted = Some(scene.now);
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let (theme, profile) = (canvas.theme, scene.model.shown());
        let mut panel = canvas.panel(area);
        canvas.rule(panel.title, &wording::extent(scene));
        super::usage::draw_teams(canvas, &mut panel.body, scene);
        super::usage::draw_locks(canvas, &mut panel.body, scene);
        let below = self.waits.place(&mut panel.body, self.list.items().len() + 1);
        let table = Table::new(COLUMNS, area.width);
        self.sorting.draw(&table, canvas, take_top(&mut panel.body, 1), ["THREAD", "LIFE"]);
        let ready = theme.glyph("□", "o");
        self.list.draw_if(!self.waits.has_focus(), canvas, panel.body, |canvas, area, &key| {
            let Some(thread) = profile.threads.get(&key) else { return 0 };
            let (times, life_ns) = (thread.times, thread.times.lifetime_ns());
            let [faults, switches, moves] = COUNTERS.map(|name| {
                let is_measured = profile.counters.definitions.contains_key(&CounterId::of(name));
                or_unmeasured(is_measured.then(|| count(thread, name)), |count| {
                    text::estimate(text::count(count.amount()), count.is_estimate())
                })
            });
            let cells = [
                if key.is_folded() { text::NOT_MEASURED.into() } else { thread.pid.to_string() },
                theme.duration(times.busy_ns),
                text::share(times.busy_ns, life_ns),
                text::share(times.runnable_ns, life_ns),
                text::share(times.idle_ns, life_ns),
                text::count(thread.calls()),
                or_unmeasured(thread.schedule.cpu, |cpu| cpu.to_string()),
                faults,
                switches,
                moves,
            ];
            let mut bar = vec![
                theme.running_bar(fraction(times.busy_ns, life_ns)),
                (ready, theme.caution(), fraction(times.runnable_ns, life_ns)),
            ];
            let mut rest_ns = times.idle_ns;
            for (reason, ns) in WaitReason::ALL.into_iter().zip(thread.schedule.idle_by_reason()) {
                bar.push(theme.reason_bar(reason, fraction(ns, life_ns)));
                rest_ns = rest_ns.saturating_sub(ns);
            }
            // An older trace has no reasons.
            bar.push(theme.waiting_bar(fraction(rest_ns, life_ns)));
            let mut pen = canvas.pen(area);
            pen.put(if thread.ended_ns.is_some() { "e" } else { " " }, theme.faint()).gap(1);
            pen.left(&scene.model.thread_name(key), table.name_cells - 2, PLAIN);
            table.figures(&mut pen, &cells, &bar)
        });
        let heading = (
            "waits, and their share of the threads' lives",
            scene.model.figures.overview.times.lifetime_ns(),
        );
        self.waits.draw(canvas, below, scene, heading, |ns| theme.duration(ns));
        canvas.rule(panel.position, &self.list.position());
        match self.list.selected().and_then(|key| profile.threads.get(key)) {
            Some(thread) => draw_last_seen(canvas, panel.selection, thread, scene),
            None => canvas.explain(panel.body, "No threads were seen in this scope."),
        }
        let running = theme.running_bar(0.0);
        let mut marks = vec![(running.0, running.1, "busy"), (ready, theme.caution(), "no CPU")];
        let occurs = |reason: &WaitReason| {
            self.waits.list.items().iter().any(|part| part.kind == reason.name())
        };
        marks.extend(WaitReason::ALL.into_iter().filter(occurs).map(|reason| {
            let (glyph, style, _) = theme.reason_bar(reason, 0.0);
            (glyph, style, reason.name())
        }));
        marks.push(("e", STRONG, "ended"));
        canvas.legend(panel.legend, &marks);
    }

    fn act(&mut self, action: Action, _: &Scene) -> Option<Jump> {
        if let Some(jump) = self.waits.act(action) {
            return jump;
        }
        if self.sorting.act(action) {
            self.list.rewind();
            self.sorted = None;
        }
        self.list.act(action);
        let selected = self.list.selected().filter(|_| action == Action::Open)?;
        Some(Jump::Scope(Scope::Thread(*selected)))
    }
}

fn count(thread: &Thread, name: &str) -> Count {
    thread.counters.totals.get(&CounterId::of(name)).copied().unwrap_or_default()
}

fn draw_last_seen(canvas: &mut Canvas, area: Rect, thread: &Thread, scene: &Scene) {
    let theme = canvas.theme;
    let mut pen = canvas.pen(area);
    if let Some(parent) = thread.schedule.parent_tid {
        let place = thread.schedule.created_in.map(|region| {
            format!(" in {}", theme.charset.name(scene.model.name(region), ORIGIN_CELLS))
        });
        pen.put(&format!("from {parent}{}  ", place.unwrap_or_default()), theme.faint());
    }
    let Some(seen) = thread.last_seen.as_ref().filter(|seen| !seen.stack.is_empty()) else {
        return;
    };
    let ago = theme.duration(scene.model.shown().span.end_ns.saturating_sub(seen.at_ns));
    pen.put(&format!("seen {ago} ago in "), theme.faint());
    pen.chain(seen.stack.iter().rev().map(|&region| scene.model.name(region)));
}
