//! Bare `vtop`: a list of the machine's processes, to pick one to attach to.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Context;
use crossterm::event::Event;
use procfs::WithCurrentSystemInfo;
use procfs::process::{MMapPath, Process};
use ratatui::layout::Rect;
use vtop_collector::attach::{Denial, examine};
use vtop_shared::client::Client;

use super::canvas::{Canvas, take_bottom, take_top};
use super::inbox::{Inbox, Message};
use super::keys::{self, Action, Place};
use super::list::List;
use super::terminal::Terminal;
use super::theme::{PLAIN, STRONG, Theme};
use crate::text::{self, or_unmeasured};

const SCAN_PERIOD: Duration = Duration::from_secs(2);
const FIRST_SCAN_PERIOD: Duration = Duration::from_millis(300);
const ACCESS_CELLS: usize = 14;
/// How the shared memory of a run shows among a process's mappings.
const SEGMENT: &str = "/memfd:vtop (deleted)";

/// The best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    Traced,
    Open,
    FromOutside,
    Debugged,
    Forbidden,
}

struct Entry {
    command: String,
    access: Access,
    resident_bytes: u64,
    cpu_ticks: u64,
    /// Since the scan before.
    cores: Option<f64>,
}

#[derive(Default)]
struct Picker {
    entries: BTreeMap<u32, Entry>,
    list: List<u32>,
    search: String,
    is_searching: bool,
    /// Why the last choice was refused.
    refusal: Option<String>,
}

/// The process that the user picks, or `None` if they quit.
pub fn run() -> anyhow::Result<Option<u32>> {
    let inbox = Inbox::open().context("cannot catch signals")?;
    let mut terminal = Terminal::take()?;
    terminal.set_mouse(false)?;
    inbox.read_keys();
    let (theme, mut picker) = (Theme::from_environment(), Picker::default());
    picker.scan(None)?;
    let (mut scanned, mut period) = (Instant::now(), FIRST_SCAN_PERIOD);
    loop {
        terminal.draw(|buffer| picker.draw(&mut Canvas::new(buffer, theme)))?;
        for message in inbox.wait(period.saturating_sub(scanned.elapsed())) {
            let action = match message {
                Message::Input(event) => picker.input(&event),
                Message::Continued => Some(Action::Redraw),
                _ => return Ok(None),
            };
            match (action, picker.list.selected()) {
                (Some(Action::Open), Some(&pid)) => match examine(pid) {
                    Err(denial) if Client::for_process(pid).is_err() => {
                        picker.refusal = Some(denial.to_string());
                    }
                    _ => return Ok(Some(pid)),
                },
                (Some(Action::Quit), _) => return Ok(None),
                (Some(Action::Suspend), _) => terminal.suspend()?,
                (Some(Action::Redraw), _) => terminal.take_again()?,
                _ => {}
            }
        }
        if scanned.elapsed() >= period {
            picker.scan(Some(scanned.elapsed()))?;
            (scanned, period) = (Instant::now(), SCAN_PERIOD);
        }
    }
}

impl Picker {
    fn place(&self) -> Place {
        if self.is_searching { Place::Searching } else { Place::Picker }
    }

    fn scan(&mut self, since_last: Option<Duration>) -> anyhow::Result<()> {
        let before = std::mem::take(&mut self.entries);
        for process in procfs::process::all_processes().context("cannot list processes")?.flatten()
        {
            let pid = process.pid.unsigned_abs();
            // Kernel threads have no command.
            let command = process.cmdline().unwrap_or_default().join(" ");
            let Ok(stat) = process.stat() else { continue };
            if command.is_empty() || pid == std::process::id() {
                continue;
            }
            let known = before.get(&pid).filter(|entry| entry.command == command);
            let cpu_ticks = stat.utime + stat.stime;
            let cores = known.zip(since_last).map(|(known, time)| {
                let ticks = cpu_ticks.saturating_sub(known.cpu_ticks) as f64;
                ticks / procfs::ticks_per_second() as f64 / time.as_secs_f64()
            });
            let access = known.map_or_else(|| access(&process), |known| known.access);
            let resident_bytes = stat.rss_bytes().get();
            self.entries.insert(pid, Entry { command, access, resident_bytes, cpu_ticks, cores });
        }
        self.sort();
        Ok(())
    }

    fn sort(&mut self) {
        let search = self.search.to_lowercase();
        let mut entries: Vec<_> = (self.entries.iter())
            .filter(|(pid, it)| format!("{pid} {}", it.command.to_lowercase()).contains(&search))
            .collect();
        entries.sort_by_key(|(_, it)| {
            (
                it.access != Access::Traced,
                Reverse(it.cores.map(|cores| (cores * 1e3) as u64)),
                it.access,
            )
        });
        self.list.replace(entries.into_iter().map(|(&pid, _)| pid).collect());
    }

    /// Returns what is left for the caller to do.
    fn input(&mut self, event: &Event) -> Option<Action> {
        let key = event.as_key_event()?;
        self.refusal = None;
        match keys::action(self.place(), key) {
            Some(Action::Search) => self.is_searching = true,
            Some(Action::Open) if self.is_searching => self.is_searching = false,
            Some(Action::Back) => (self.search, self.is_searching) = (String::new(), false),
            Some(action @ Action::Move(_)) => self.list.act(action),
            None if self.is_searching && keys::edit(&mut self.search, key) => self.list.rewind(),
            action => return action,
        }
        self.sort();
        None
    }

    fn draw(&mut self, canvas: &mut Canvas) {
        let (theme, mut area) = (canvas.theme, canvas.buffer.area);
        let mut title = canvas.pen(take_top(&mut area, 1));
        title.put("vtop", theme.key()).gap(2).cut("Pick a process, or start one: vtop PROG", PLAIN);
        let mut headings = canvas.pen(take_top(&mut area, 1));
        headings.right("PID", 9, STRONG).right("CPU%", 7, STRONG).right("RSS", 9, STRONG).gap(2);
        headings.left("ATTACH", ACCESS_CELLS, STRONG).put("COMMAND", STRONG);
        self.draw_footer(canvas, take_bottom(&mut area, 1));
        let mut reason = take_bottom(&mut area, if self.refusal.is_some() { 2 } else { 0 });
        canvas.paragraph(&mut reason, self.refusal.as_deref().unwrap_or(""), theme.caution());
        let position = take_bottom(&mut area, 1);
        self.list.draw(canvas, area, |canvas, row, pid| {
            let entry = &self.entries[pid];
            let (access, style) = match entry.access {
                Access::Traced => ("yes, traced", PLAIN),
                Access::Open => ("yes", PLAIN),
                Access::FromOutside => ("from outside", PLAIN),
                Access::Debugged => ("debugged", theme.faint()),
                Access::Forbidden => ("not permitted", theme.faint()),
            };
            let mut pen = canvas.pen(row);
            pen.right(&pid.to_string(), 8, style);
            pen.right(&or_unmeasured(entry.cores, text::percent), 7, style);
            pen.right(&text::bytes(entry.resident_bytes), 9, style).gap(2);
            pen.left(access, ACCESS_CELLS, style).cut(&entry.command, style);
            row.width
        });
        canvas.rule(position, &self.list.position());
        if self.list.items().is_empty() {
            canvas.explain(area, "No process matches. Esc clears the search.");
        }
    }

    fn draw_footer(&self, canvas: &mut Canvas, row: Rect) {
        let mut pen = canvas.pen(row);
        if self.is_searching || !self.search.is_empty() {
            pen.search(&self.search, self.is_searching);
        }
        for binding in keys::bindings(self.place()).filter(|binding| !binding.hint.is_empty()) {
            pen.hint(binding, binding.hint).gap(2);
        }
    }
}

fn access(process: &Process) -> Access {
    let is_run =
        |path: &MMapPath| matches!(path, MMapPath::Path(path) if path.as_os_str() == SEGMENT);
    if process.maps().is_ok_and(|maps| maps.iter().any(|map| is_run(&map.pathname))) {
        return Access::Traced;
    }
    match examine(process.pid.unsigned_abs()) {
        Ok(None) => Access::Open,
        Ok(Some(_)) => Access::FromOutside,
        Err(Denial::Debugged { .. }) => Access::Debugged,
        Err(_) => Access::Forbidden,
    }
}
