//! Every counter with its total, rate and history, and the regions that have a share of one.

use ratatui::layout::Rect;
use vtop_shared::profile::CounterId;

use super::breakdown::{Breakdown, Part};
use super::{Jump, Scene, Seen, View};
use crate::report::counters::{self, Kind, Line};
use crate::screen::canvas::{Canvas, take_top};
use crate::screen::keys::{Action, Place};
use crate::screen::list::List;
use crate::screen::overview;
use crate::screen::theme::{PLAIN, STRONG};
use crate::screen::wording;
use crate::text::{self, or_unmeasured};

const GROUP_CELLS: usize = 9;
const NAME_CELLS: usize = 24;
const FIGURE_CELLS: usize = 10;
const PEAK_FROM_WIDTH: u16 = 80;

#[derive(Default)]
pub struct Counters {
    list: List<CounterId>,
    regions: Breakdown,
    /// The counter that `regions` is of.
    subject: Option<CounterId>,
    seen: Seen,
}

fn lines<'a>(scene: &Scene<'a>) -> Vec<Line<'a>> {
    counters::lines(scene.model.shown(), scene.model.scope())
}

fn draw_line(
    canvas: &mut Canvas,
    area: Rect,
    line: &Line,
    shows_group: bool,
    scene: &Scene,
) -> u16 {
    let (theme, figures) = (canvas.theme, &scene.model.figures);
    let id = CounterId::of(line.name);
    let figure = |value: Option<f64>| {
        let spell = |value| counters::spell(value, line.unit, theme.charset, text::count);
        text::estimate(or_unmeasured(value, spell), line.is_estimate)
    };
    let mut pen = canvas.pen(area);
    pen.gap(1).left(if shows_group { line.group } else { "" }, GROUP_CELLS, theme.faint());
    pen.left(line.name, NAME_CELLS, PLAIN).right(
        &figure(Some(line.level.last)),
        FIGURE_CELLS,
        STRONG,
    );
    let rate = (line.kind == Kind::Sum).then(|| figure(figures.counter_rates.get(&id).copied()));
    pen.right(&rate.unwrap_or_default(), FIGURE_CELLS, PLAIN);
    if area.width + 1 >= PEAK_FROM_WIDTH {
        let peak = (line.kind == Kind::Level).then(|| figure(Some(line.level.max)));
        pen.right(&peak.unwrap_or_default(), FIGURE_CELLS, PLAIN);
    }
    let used = area.width - pen.rest.width;
    let history = || figures.counter_history.iter().map(|second| second.get(&id).copied());
    let most = history().flatten().fold(f64::MIN_POSITIVE, f64::max);
    let cells = pen.gap(2).room();
    overview::graph(
        &mut pen,
        theme,
        figures,
        history().map(|it| Some(it? / most)),
        cells,
        theme.busy(),
    );
    used
}

impl View for Counters {
    fn place(&self) -> Place {
        Place::Counters
    }

    fn refresh(&mut self, scene: &Scene) {
        let has_news = self.seen.has_new_figures(scene);
        if has_news {
            self.list.replace(lines(scene).iter().map(|line| CounterId::of(line.name)).collect());
        }
        let subject = self.list.selected().copied();
        if std::mem::replace(&mut self.subject, subject) != subject {
            self.regions.list.rewind();
        } else if !has_news {
            return;
        }
        let (profile, scope) = (scene.model.shown(), scene.model.scope());
        let shares = subject
            .and_then(|id| counters::shares(profile, scope).remove(&id))
            .into_iter()
            .flatten();
        let part = |(region, amount, is_estimate)| Part {
            region: Some(region),
            kind: "",
            amount,
            is_estimate,
        };
        self.regions.list.replace(shares.map(part).collect());
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let (theme, lines) = (canvas.theme, lines(scene));
        let mut panel = canvas.panel(area);
        canvas.rule(panel.title, &wording::extent(scene));
        if lines.is_empty() {
            return canvas.explain(panel.body, "This trace has no counters.");
        }
        if let Some(why) = &scene.model.shown().counters.no_hardware {
            let why = format!("{why} The counters below work.");
            canvas.paragraph(&mut panel.body, &why, theme.caution());
        }
        super::usage::draw_files(canvas, &mut panel.body, scene);
        let below = self.regions.place(&mut panel.body, lines.len() + 1);
        let mut pen = canvas.pen(take_top(&mut panel.body, 1));
        pen.gap(2 + GROUP_CELLS).left("COUNTER", NAME_CELLS, STRONG);
        let headings = ["VALUE", "PER SEC", "PEAK"];
        for heading in &headings[..if area.width >= PEAK_FROM_WIDTH { 3 } else { 2 }] {
            pen.right(heading, FIGURE_CELLS, STRONG);
        }
        if !scene.model.figures.counter_history.is_empty() && pen.room() >= 9 {
            pen.gap(2).put("HISTORY", STRONG);
        }
        let find = |id: &CounterId| lines.iter().find(|line| CounterId::of(line.name) == *id);
        let mut last_group = None;
        self.list.draw_if(!self.regions.has_focus(), canvas, panel.body, |canvas, area, id| {
            let Some(line) = find(id) else { return 0 };
            draw_line(canvas, area, line, last_group.replace(line.group) != Some(line.group), scene)
        });
        if let Some(line) = self.subject.as_ref().and_then(find) {
            let heading = (&*format!("{} by region", line.name), line.level.last as u64);
            let spell =
                |amount| counters::spell(amount as f64, line.unit, theme.charset, text::count);
            self.regions.draw(canvas, below, scene, heading, spell);
            canvas.pen(panel.selection).cut(meaning(line.name), theme.faint());
        }
        canvas.rule(panel.position, &self.list.position());
        canvas
            .legend(panel.legend, &[("~", STRONG, "estimate"), ("<-", STRONG, "mostly called by")]);
    }

    fn act(&mut self, action: Action, _: &Scene) -> Option<Jump> {
        self.regions.act(action).unwrap_or_else(|| {
            self.list.act(action);
            None
        })
    }
}

/// For the names that do not speak for themselves.
fn meaning(name: &str) -> &'static str {
    match name {
        "IPC" => "Instructions per cycle",
        "cache-MPKI" => "Cache misses per thousand instructions",
        "branch-MPKI" => "Mispredicted branches per thousand instructions",
        "page-faults" => "Regions get their shares from samples, so a few faults give none",
        "cpu-migrations" => "Moves of a thread to another CPU",
        "load-average" => "The whole machine's, over one minute",
        "rss" => "Resident memory, summed over all processes",
        "ru_maxrss" => "The most resident memory that one process has had",
        "heap-live" => "Bytes allocated and not freed, summed over all processes",
        "io-time" => "Time in reads, writes and syncs, waits included",
        "ru_minflt" => "Page faults that needed no I/O",
        "ru_majflt" => "Page faults that had to read from a disk",
        "ru_nvcsw" => "Context switches to wait for something",
        "ru_nivcsw" => "Context switches by preemption",
        "ru_inblock" => "Blocks of 512 bytes read from a disk",
        "ru_oublock" => "Blocks of 512 bytes written for a disk",
        "ru_utime" => "CPU time in the program",
        "ru_stime" => "CPU time in the kernel",
        _ => "",
    }
}
