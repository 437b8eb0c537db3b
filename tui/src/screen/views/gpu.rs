//! The GPUs, and below them the kernels and copies by device time.

use ratatui::layout::Rect;
use rustc_hash::FxHashMap;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::CounterId;
use vtop_shared::profile::gpu::{Device, Reading, Work};

use super::{Jump, Scene, Seen, View};
use crate::report::gpu::{self, Line};
use crate::screen::canvas::{Canvas, take_top};
use crate::screen::keys::{Action, Place};
use crate::screen::list::List;
use crate::screen::overview;
use crate::screen::table::{Column, Order, Sorting, Table};
use crate::screen::theme::{PLAIN, STRONG};
use crate::screen::wording::{self, Times};
use crate::text::{self, fraction, or_unmeasured};

const COLUMNS: &[Column] = &[
    Column::new("TOTAL", 8, 0),
    Column::new("GPU%", 6, 0),
    Column::new("CALLS", 8, 0),
    Column::new("AVG", 8, 74),
    Column::new("DELAY", 8, 0),
    Column::new("PER SEC", 9, 110),
    Column::new("LAUNCHED IN", LAUNCHER_CELLS + 2, 100),
];
const LAUNCHER_CELLS: usize = 22;
const BAR_CELLS: usize = 10;

pub struct Gpu {
    list: List<RegionId>,
    work: FxHashMap<RegionId, Work>,
    sorting: Sorting,
    seen: Seen,
}

impl Default for Gpu {
    fn default() -> Self {
        let (list, work, seen) = Default::default();
        Self { list, work, sorting: Sorting::by(1), seen }
    }
}

impl Gpu {
    fn line<'a>(&'a self, id: RegionId, scene: &'a Scene) -> Option<Line<'a>> {
        Some(Line { row: scene.model.figures.row(id)?, work: self.work.get(&id)? })
    }

    fn sort(&mut self, scene: &Scene) {
        let ids = self.work.keys().filter(|&&id| scene.matches(id));
        let mut lines: Vec<_> = ids.filter_map(|&id| self.line(id, scene)).collect();
        let Order { column, is_falling } = self.sorting.order;
        lines.sort_by_cached_key(|line| {
            let (figure, region) = match column {
                0 => (None, Some(line.row.id)),
                1 | 2 => (Some(line.row.total_ns), None),
                3 => (line.row.calls, None),
                4 => (line.row.mean_ns(), None),
                5 => (line.work.mean_delay_ns(), None),
                6 => (line.bytes_per_second(), None),
                _ => (None, line.main_launcher().region),
            };
            (figure, region.map(|id| scene.model.name(id)), line.row.id)
        });
        if is_falling {
            lines.reverse();
        }
        self.list.replace(lines.iter().map(|line| line.row.id).collect());
    }

    fn draw_work(&mut self, canvas: &mut Canvas, mut area: Rect, scene: &Scene) {
        let (theme, figures) = (canvas.theme, &scene.model.figures);
        let table = Table::new(COLUMNS, area.width);
        self.sorting.draw(&table, canvas, take_top(&mut area, 1), ["KERNEL OR COPY", "SHARE"]);
        let times_ns = || self.work.keys().filter_map(|&id| Some(figures.row(id)?.total_ns));
        let (all_ns, longest_ns) = (times_ns().fold(0, u64::saturating_add), times_ns().max());
        self.list.draw(canvas, area, |canvas, area, id| {
            let Some((row, work)) = figures.row(*id).zip(self.work.get(id)) else { return 0 };
            let (line, times) = (Line { row, work }, Times::of(row, scene, theme));
            let launcher = |region| theme.charset.name(scene.model.name(region), LAUNCHER_CELLS);
            let cells = [
                times.total,
                text::estimate(text::share(row.total_ns, all_ns), row.estimated),
                or_unmeasured(row.calls, text::count),
                times.mean,
                or_unmeasured(work.mean_delay_ns(), |ns| theme.duration(ns)),
                or_unmeasured(line.bytes_per_second(), text::bytes),
                or_unmeasured(line.main_launcher().region, launcher),
            ];
            let mut pen = canvas.pen(area);
            pen.put(if work.graph_nodes > 0 { "g" } else { " " }, theme.faint()).gap(1);
            pen.name(scene.model.name(*id), table.name_cells - 2, PLAIN);
            let bar = theme.running_bar(fraction(row.total_ns, longest_ns.unwrap_or(0)));
            table.figures(&mut pen, &cells, &[bar])
        });
    }
}

impl View for Gpu {
    fn place(&self) -> Place {
        Place::Gpu
    }

    fn refresh(&mut self, scene: &Scene) {
        let has_new_figures = self.seen.has_new_figures(scene);
        if has_new_figures {
            self.work = scene.model.shown().gpu_work(scene.model.scope());
        }
        if self.seen.has_new_search(scene) || has_new_figures {
            self.sort(scene);
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let (theme, gpus) = (canvas.theme, &scene.model.shown().gpus);
        let mut panel = canvas.panel(area);
        if gpus.devices.is_empty() {
            canvas.rule(panel.title, "");
            return canvas.explain(panel.body, &why_empty(scene));
        }
        canvas.rule(panel.title, &wording::extent(scene));
        let dropped = (gpus.dropped_records > 0).then(|| {
            format!(
                "{} were lost: the counts are too low.",
                text::plural(gpus.dropped_records, "record")
            )
        });
        for (doubt, style) in [(&gpus.problem, theme.caution()), (&dropped, theme.loss())] {
            doubt.iter().for_each(|doubt| canvas.paragraph(&mut panel.body, doubt, style));
        }
        // The devices get half of the rows at most: two each, or else one.
        let (devices, room) = (gpus.in_order(), usize::from(panel.body.height / 2));
        let has_two_rows = 2 * devices.len() <= room;
        for device in devices.into_iter().take(room) {
            draw_device(canvas, take_top(&mut panel.body, 1), device, scene);
            if has_two_rows && device.level(scene.model.shown(), Reading::MemoryTotal).is_some() {
                draw_status(canvas, take_top(&mut panel.body, 1), device, scene);
            }
        }
        self.draw_work(canvas, panel.body, scene);
        canvas.rule(panel.position, &self.list.position());
        match self.list.selected().and_then(|&id| self.line(id, scene)) {
            Some(line) => draw_selection(canvas, panel.selection, &line, scene),
            None if scene.search.is_empty() => {
                canvas.explain(panel.body, "Nothing has run on a GPU in this scope and time.")
            }
            None => canvas.explain(panel.body, &wording::no_regions(scene)),
        }
        let marks = [
            ("g", theme.faint(), "in a graph"),
            ("DELAY", STRONG, "from launch to start"),
            ("idle", STRONG, "since the first work"),
        ];
        canvas.legend(panel.legend, &marks);
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Jump> {
        if self.sorting.act(action) {
            self.list.rewind();
            self.sort(scene);
        }
        self.list.act(action);
        self.region(scene).filter(|_| action == Action::Open).map(Jump::Region)
    }

    fn region(&self, _: &Scene) -> Option<RegionId> {
        self.list.selected().copied()
    }
}

fn why_empty(scene: &Scene) -> String {
    let (gpus, program) = (&scene.model.shown().gpus, scene.model.program());
    match &gpus.problem {
        Some(problem) => problem.clone(),
        None if !gpus.has_driver => {
            "No GPU driver is visible. In a container, pass the device through.".into()
        }
        None if scene.model.is_finished() => format!("{program} has not used the GPU."),
        None => format!("{program} has not used the GPU yet; its first kernel appears here."),
    }
}

fn draw_device(canvas: &mut Canvas, area: Rect, device: &Device, scene: &Scene) {
    let (theme, profile) = (canvas.theme, scene.model.shown());
    let idle = device.idle_rate();
    let mut pen = canvas.pen(area);
    pen.gap(1).left(&device.label, 6, STRONG).put("idle ", PLAIN);
    pen.left(&or_unmeasured(idle, |it| text::percent(it) + "%"), 7, STRONG);
    let parts = idle.map(|idle| [theme.running_bar(1.0 - idle), theme.waiting_bar(idle)]);
    pen.bar(parts.as_ref().map_or(&[], |it| it), BAR_CELLS).gap(2);
    let allocated = device.level(profile, Reading::Allocated).map(|it| it.last as u64);
    pen.put("allocated ", PLAIN).left(&or_unmeasured(allocated, text::bytes), 9, STRONG);
    // Its figures stand still for as long as a kernel runs.
    let age_ns = profile.span.end_ns.saturating_sub(device.known_until_ns);
    if age_ns > 1_000_000_000
        && device.known_until_ns > 0
        && !scene.model.has_ended()
        && !scene.model.is_paused()
    {
        pen.at_end(&format!(" {} old", theme.duration(age_ns)), theme.caution());
    }
    pen.cut(&device.name, theme.faint());
}

/// What NVML says of the whole device.
fn draw_status(canvas: &mut Canvas, area: Rect, device: &Device, scene: &Scene) {
    let (theme, figures) = (canvas.theme, &scene.model.figures);
    let last = |reading| device.level(scene.model.shown(), reading).map(|level| level.last);
    let whole = |reading, unit| or_unmeasured(last(reading), |it| format!("{it:.0}{unit}"));
    let bytes = |reading| or_unmeasured(last(reading), |it| text::bytes(it as u64));
    let mut pen = canvas.pen(area);
    pen.gap(7).put("util ", PLAIN).left(&whole(Reading::Utilization, "%"), 7, STRONG);
    let id = CounterId::of(&Reading::Utilization.counter(&device.label).name);
    let history = figures.counter_history.iter().map(|second| Some(second.get(&id)? / 100.0));
    overview::graph(&mut pen, theme, figures, history, BAR_CELLS, theme.busy());
    for part in [
        format!("mem {}/{}", bytes(Reading::MemoryUsed), bytes(Reading::MemoryTotal)),
        format!("{}/{}", whole(Reading::Power, ""), whole(Reading::PowerLimit, "W")),
        whole(Reading::Clock, "MHz"),
        whole(Reading::Temperature, theme.glyph("°C", "C")),
        text::plural(device.synchronizations, "sync"),
    ] {
        if text::width(&part) > pen.room() {
            break;
        }
        pen.put(&part, PLAIN).gap(2);
    }
}

fn draw_selection(canvas: &mut Canvas, area: Rect, line: &Line, scene: &Scene) {
    let facts = match line.work.shape {
        Some(shape) => format!(
            "<<<{}, {}>>>  {} regs  {} shared",
            gpu::extent(shape.grid),
            gpu::extent(shape.block),
            shape.registers,
            text::bytes(shape.shared_bytes.into())
        ),
        None => format!(
            "{} at {}/s",
            text::bytes(line.work.bytes),
            or_unmeasured(line.bytes_per_second(), text::bytes)
        ),
    };
    let launcher = line.main_launcher();
    let names =
        [launcher.call, launcher.region].into_iter().flatten().map(|id| scene.model.name(id));
    canvas.pen(area).put(&facts, PLAIN).gap(3).chain(names);
}
