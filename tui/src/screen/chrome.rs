//! What frames every view: the status, the tabs, the headline and the footer.

use ratatui::layout::{Rect, Size};
use ratatui::style::Style;
use vtop_shared::profile::{Ending, Scope};

use super::app::Role;
use super::canvas::{Canvas, ROOMY_ROWS, take_bottom, take_top};
use super::keys::{self, Action, Binding, Place};
use super::overview;
use super::theme::{PLAIN, STRONG, Theme};
use super::views::{OUTPUT_TAB, Scene, TABS};
use crate::text;

const SMALLEST: Size = Size::new(60, 16);
/// The status, the tabs, the headline, the Output view's rule and the footer.
const ROWS_AROUND_OUTPUT: u16 = 5;
const FULL_TABS_FROM_WIDTH: u16 = 80;

pub fn output_size(terminal: Size) -> Size {
    let height = terminal.height.max(SMALLEST.height) - ROWS_AROUND_OUTPUT;
    Size::new(terminal.width.max(SMALLEST.width), height)
}

pub struct Chrome<'a> {
    pub scene: &'a Scene<'a>,
    pub tab: usize,
    pub place: Place,
    pub has_overview: bool,
    pub has_unseen_output: bool,
    pub search: &'a str,
    pub message: Option<&'a str>,
    pub lost: Option<&'a str>,
}

impl Chrome<'_> {
    /// Returns the area that is left for the view, unless the terminal is too small.
    pub fn draw(&self, canvas: &mut Canvas) -> Option<Rect> {
        let mut area = canvas.buffer.area;
        let Size { width, height } = area.as_size();
        self.footer(canvas, take_bottom(&mut area, 1));
        if width < SMALLEST.width || height < SMALLEST.height {
            let needs = format!("{}x{}", SMALLEST.width, SMALLEST.height);
            let words = format!("The terminal is {width}x{height}; vtop needs {needs}.");
            canvas.paragraph(&mut area, &words, PLAIN);
            return None;
        }
        self.status(canvas, take_top(&mut area, 1));
        self.tabs(canvas, take_top(&mut area, 1));
        if self.has_overview {
            overview::draw(canvas, &mut area, self.scene.model);
        }
        self.headline(canvas, &mut area);
        Some(area)
    }

    fn status(&self, canvas: &mut Canvas, row: Rect) {
        let (theme, model) = (canvas.theme, self.scene.model);
        let mut pen = canvas.pen(row);
        let span = model.live().span;
        let since =
            if span.start_ns > 0 && self.scene.role != Role::Replay { " since reset" } else { "" };
        pen.at_end(&format!(" {}{since}", theme.duration(span.duration_ns())), PLAIN);
        for (label, style) in self.badges(theme).into_iter().rev() {
            pen.at_end(&format!(" {label} "), theme.badge(style));
            pen.at_end(" ", PLAIN);
        }
        pen.put("vtop", theme.key()).gap(2);
        let Some(run) = model.run() else { return };
        // The command gives way to a narrowed scope, and the other facts give way to its name.
        let facts = match model.scope() {
            Scope::All => self.facts(run.pid),
            scope => vec![model.scope_name(scope)],
        };
        let mut facts: String = facts.iter().map(|fact| format!("  {fact}")).collect();
        let mut words = vec![model.program()];
        words.extend(run.command.iter().skip(1).map(String::as_str));
        let command = words.join(" ");
        let width = |words: &str| text::width(&theme.charset.escape(words));
        let least = width(model.program()).min(16) + 2;
        if model.scope() == Scope::All && least + width(&facts) > pen.room() {
            facts.clear();
        }
        let cells = width(&command).min(pen.room().saturating_sub(width(&facts)).max(least));
        let style = if model.scope() == Scope::All { theme.faint() } else { theme.key() };
        pen.left(&command, cells, STRONG).cut(&facts, style);
    }

    fn facts(&self, pid: u32) -> Vec<String> {
        let model = self.scene.model;
        let (processes, threads) = if self.scene.is_over() {
            (0, model.figures.overview.threads)
        } else {
            let alive = model
                .live()
                .host_threads_in(Scope::All)
                .filter(|(_, thread)| thread.ended_ns.is_none());
            (model.live_pids().len(), alive.count() as u64)
        };
        let ranks = model.live().processes.values().filter(|it| it.rank.is_some()).count();
        let processes = match ranks {
            0 => (processes > 1).then(|| text::plural(processes as u64, "process")),
            _ => Some(text::plural(ranks as u64, "rank")),
        };
        let nodes = model.live().nodes().len() as u64;
        let nodes = (nodes > 1).then(|| text::plural(nodes, "node"));
        let own =
            [processes.unwrap_or_else(|| format!("pid {pid}")), text::plural(threads, "thread")];
        nodes.into_iter().chain(own).collect()
    }

    fn badges(&self, theme: Theme) -> Vec<(String, Style)> {
        let model = self.scene.model;
        let mut badges = Vec::new();
        let mut add = |label: &str, style| badges.push((label.to_owned(), style));
        if self.scene.role == Role::Replay {
            add("REPLAY", theme.accent());
        } else if self.lost.is_some() {
            add("NO COLLECTOR", theme.loss());
        } else if self.place == Place::Typing {
            add("TYPING", theme.caution());
        } else if model.run().is_some() && !model.is_finished() {
            match model.is_paused() {
                true => add("OFF", theme.caution()),
                false => add("TRACING", theme.busy()),
            }
        }
        match model.run().and_then(|run| run.ending) {
            Some(Ending::Exited(0)) => add("EXITED 0", PLAIN),
            Some(Ending::Exited(status)) => add(&format!("EXITED {status}"), theme.loss()),
            Some(Ending::Killed(Some(signal))) => {
                add(&format!("EXITED {}", text::signal(signal.into())), theme.loss());
            }
            Some(Ending::Killed(None)) => add("KILLED", theme.loss()),
            Some(Ending::Replaced | Ending::Unseen) => add("EXITED", PLAIN),
            None if model.is_finished() => add("DETACHED", theme.caution()),
            None => {}
        }
        if model.range().is_some() {
            add("RANGE", theme.waiting());
        }
        match Vec::from_iter(model.live().lost_nodes())[..] {
            [] => {}
            [node] => add(&format!("LOST {}", theme.charset.name(node, 16)), theme.loss()),
            ref nodes => add(&format!("LOST {} nodes", nodes.len()), theme.loss()),
        }
        if model.is_frozen() {
            add("FROZEN", theme.waiting());
        }
        if let lost @ 1.. = model.live().lost_events {
            add(&format!("LOST {}", text::count(lost)), theme.loss());
        }
        badges
    }

    fn tabs(&self, canvas: &mut Canvas, row: Rect) {
        let theme = canvas.theme;
        let mut pen = canvas.pen(row);
        for (tab, name) in TABS.iter().enumerate() {
            let number = (tab + 1).to_string();
            pen.clickable(Action::Tab(tab), |pen| {
                if tab == self.tab {
                    let (open, close) = if theme.has_colour() { (' ', ' ') } else { ('[', ']') };
                    pen.put(&format!("{open}{number} {name}{close}"), theme.badge(theme.accent()));
                    return;
                }
                pen.gap(1).put(&number, theme.key());
                if row.width >= FULL_TABS_FROM_WIDTH {
                    pen.gap(1).put(name, PLAIN);
                }
                let has_news = tab == OUTPUT_TAB && self.has_unseen_output;
                pen.put(if has_news { "*" } else { " " }, theme.key());
            });
        }
    }

    /// The first finding, and the first notice if there is a row for it.
    fn headline(&self, canvas: &mut Canvas, area: &mut Rect) {
        let (theme, model) = (canvas.theme, self.scene.model);
        let lost = self.lost.map(|why| match self.scene.role {
            Role::Replay => (format!("The trace cannot be read further: {why}"), theme.loss()),
            _ => ("The collector is gone: these are its last figures.".into(), theme.loss()),
        });
        let findings = &model.figures.findings;
        let finding =
            findings.first().map(|finding| (finding.sentence.clone(), theme.finding(finding.rule)));
        let notices = &model.live().notices;
        let notice = notices.first().map(|notice| (notice.0.clone(), theme.caution()));
        let mut lines: Vec<_> = [lost, finding, notice].into_iter().flatten().collect();
        let has_room = self.has_overview && canvas.has_rows(ROOMY_ROWS);
        lines.truncate(if has_room { 2 } else { 1 });
        let more = findings.len() + notices.len() + usize::from(self.lost.is_some()) - lines.len();
        for index in 0..lines.len().max(1) {
            let row = take_top(area, 1);
            let Some((words, style)) = lines.get(index) else { return };
            canvas.on_click(row, Action::ShowFindings);
            let mut pen = canvas.pen(row);
            if index == 0 && more > 0 {
                let has_room = text::width(words) + 14 <= pen.room();
                let more = if has_room { format!(" (+{more} more)") } else { format!(" +{more}") };
                pen.at_end(&more, theme.faint());
            }
            pen.put("! ", theme.key()).cut(words, *style);
        }
    }

    fn footer(&self, canvas: &mut Canvas, row: Rect) {
        let (theme, model) = (canvas.theme, self.scene.model);
        let mut pen = canvas.pen(row);
        let hinted = keys::bindings(self.place).filter(|binding| !binding.hint.is_empty());
        let (last, first): (Vec<_>, Vec<_>) =
            hinted.partition(|it| matches!(it.action(), Action::ShowHelp | Action::Quit));
        let last_cells: usize = last.iter().map(|binding| self.hint_cells(binding) + 2).sum();
        let end = pen.at_end(&" ".repeat(last_cells), PLAIN);
        if self.place == Place::Quitting {
            let name = theme.charset.name(model.program(), pen.room().saturating_sub(54).max(6));
            let pid = model.run().map(|run| format!(" ({})", run.pid)).unwrap_or_default();
            pen.put(&format!("Kill {name}{pid}?"), theme.caution().patch(STRONG)).gap(2);
        } else if self.place == Place::Searching {
            pen.search(self.search, true);
        } else if self.message.is_none() && !self.search.is_empty() && self.place.has_search() {
            pen.search(self.search, false);
        }
        match self.message {
            Some(message) => drop(pen.cut(message, STRONG)),
            None => {
                for binding in first.into_iter().filter(|binding| self.is_useful(binding)) {
                    if self.hint_cells(binding) > pen.room() {
                        break;
                    }
                    pen.hint(binding, self.hint_words(binding)).gap(2);
                }
            }
        }
        let mut pen = canvas.pen(end);
        for binding in last {
            pen.gap(2).hint(binding, binding.hint);
        }
    }

    fn is_useful(&self, binding: &Binding) -> bool {
        let is_live = !self.scene.is_over() && self.lost.is_none();
        is_live || !binding.action().needs_a_live_program()
    }

    fn hint_words(&self, binding: &Binding) -> &'static str {
        match binding.action() {
            Action::ToggleTracing if self.scene.model.is_paused() => "trace on",
            Action::Freeze if self.scene.model.is_frozen() => "unfreeze",
            _ => binding.hint,
        }
    }

    fn hint_cells(&self, binding: &Binding) -> usize {
        binding.label.len() + 1 + self.hint_words(binding).len()
    }
}
