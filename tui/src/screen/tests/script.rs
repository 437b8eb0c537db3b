//! A scripted run of a solver, and a screen on it that is driven without a terminal.

use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyCode, KeyEvent};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect, Size};
use vtop_shared::events::{EventBlock, ThreadState};
use vtop_shared::ids::{HostId, ImageKey, PathId, RegionId, ThreadKey};
use vtop_shared::profile::*;
use vtop_shared::protocol::Update;
use vtop_shared::trace::Store;

use crate::screen::app::{App, Effect, Role};
use crate::screen::digest::Digest;
use crate::screen::inbox::Message;
use crate::screen::link::{self, Answer, Question};
use crate::screen::theme::{Colours, Theme};
use crate::text::{self, Charset};

pub const MS: u64 = 1_000_000;
pub const MONOCHROME_ASCII: Theme = Theme { charset: Charset::Ascii, colours: Colours::None };
pub const RICH: Theme = Theme { charset: Charset::Utf8, colours: Colours::Rich };
const IMAGE: ImageKey = ImageKey { host: HostId(0), serial: 1 };
pub const MAIN: ThreadKey = ThreadKey { image: IMAGE, serial: 0 };
pub const WORKER: ThreadKey = ThreadKey { image: IMAGE, serial: 1 };
const REFINE: &str = "mesh::Grid<std::pair<int, int>>::refine(double)";

pub fn id(name: &str) -> RegionId {
    RegionId::of_function(name.as_bytes(), 0)
}

/// One second of the run, which ends at `second`.
pub fn second(second: u64) -> Profile {
    let span = Span { start_ns: (second - 1) * 1000 * MS, end_ns: second * 1000 * MS };
    let command = vec!["./solver".into(), "in.dat".into()];
    let run = Run { command: command.clone(), pid: 48213, has_terminal: true, ..Run::default() };
    let mut profile = Profile { span, run: Some(run), ..Profile::default() };
    profile.processes.insert(IMAGE, Process { pid: 48213, command, ..Process::default() });
    for (key, name, idle_ms) in [(MAIN, "solver", 0), (WORKER, "worker-1", 500)] {
        let times = ThreadTimes {
            busy_ns: (1000 - idle_ms) * MS,
            idle_ns: idle_ms * MS,
            overhead_ns: 15 * MS,
            ..ThreadTimes::default()
        };
        let (pid, tid) = (48213, 48213 + key.serial);
        profile
            .threads
            .insert(key, Thread { pid, tid, name: name.into(), times, ..Thread::default() });
    }
    let once = u64::from(second == 1);
    add(&mut profile, MAIN, &["main"], once, 20);
    add(&mut profile, MAIN, &["main", "stencil_sweep"], 400, 640);
    add(&mut profile, MAIN, &["main", "stencil_sweep", "cell_flux"], 2_310_400, 240);
    add(&mut profile, MAIN, &["main", REFINE], 4, 100);
    add(&mut profile, WORKER, &["worker_loop"], once, 10);
    add(&mut profile, WORKER, &["worker_loop", "pack_halo"], 3200, 490);
    add(&mut profile, WORKER, &["worker_loop", "pthread_mutex_lock"], 81_244, 500);
    add_counters(&mut profile, second);
    profile
}

fn add_counters(profile: &mut Profile, second: u64) {
    for (group, name, per_second) in [
        (Counter::HARDWARE, "cycles", 3_000_000_000),
        (Counter::HARDWARE, "instructions", 5_400_000_000),
        (Counter::SOFTWARE, "page-faults", 100 * second),
    ] {
        let counter = profile.counters.define(Counter::sum(group, name, ""));
        let main = &mut profile.threads.get_mut(&MAIN).unwrap().counters;
        main.add_total(counter, Count::new(per_second, group == Counter::HARDWARE));
        main.add_share(id("stencil_sweep"), counter, Count::new(per_second / 4 * 3, true));
        main.add_share(id("cell_flux"), counter, Count::new(per_second / 5, true));
    }
    let rss = profile.counters.define(Counter::level(Counter::RUSAGE, "rss", Counter::BYTES));
    profile.counters.add_reading(rss, (412 << 20) as f64);
    let worker = &mut profile.threads.get_mut(&WORKER).unwrap().schedule;
    (worker.parent_tid, worker.created_in, worker.cpu) = (Some(48213), Some(id("main")), Some(3));
    worker.add_wait(Some(id("pthread_mutex_lock")), WaitReason::Lock, 500 * MS);
}

/// Adds calls at the end of a path. Over a million are thinned, and a lock waits.
pub fn add(profile: &mut Profile, thread: ThreadKey, names: &[&str], calls: u64, self_ms: u64) {
    let thread = profile.threads.get_mut(&thread).unwrap();
    let (self_ns, thinned) = (self_ms * MS, calls > 1_000_000);
    let estimated_ns = if thinned { self_ns } else { 0 };
    let mut path = PathId::ROOT;
    for &name in names {
        let region = Region {
            name: name.into(),
            module: if name.starts_with("pthread") { "libc.so.6" } else { "solver" }.into(),
            offset: 0x1a40,
            counted: true,
            ..Region::default()
        };
        profile.regions.insert(id(name), region);
        profile.paths.insert(path.child(id(name)), Path { parent: path, region: id(name) });
        path = path.child(id(name));
        thread.regions.entry(id(name)).or_default().total_ns += self_ns as i64;
    }
    let timed_calls = if thinned { calls / 64 } else { calls };
    thread.paths.insert(path, PathStats { timed_calls, self_ns: self_ns as i64, estimated_ns });
    let (&name, callers) = names.split_last().unwrap();
    let stats = thread.regions.get_mut(&id(name)).unwrap();
    (stats.calls, stats.timed_calls, stats.thinned) = (calls, timed_calls, thinned);
    (stats.self_ns, stats.self_estimated_ns) = (self_ns as i64, estimated_ns);
    stats.waiting_ns = if name.ends_with("lock") { self_ns } else { 0 };
    if let Some(&caller) = callers.last() {
        let ns = self_ns / calls;
        let buckets =
            vec![(ns / 2, calls / 4), (ns, calls / 2), (ns * 3 / 2, calls / 4), (ns * 40, 1)];
        stats.durations = Durations::new(ns / 2, ns * 40, buckets);
        thread.callers.insert((id(caller), id(name)), CallerStats { calls, total_ns: self_ns });
    }
}

/// Each second, the main thread sweeps and refines while the worker packs and waits.
fn events(seconds: u64) -> Store {
    let mut store = Store::new(None, HostId(0), None).unwrap();
    let main = ["main", "stencil_sweep", REFINE];
    for (thread, names, first_ms) in
        [(MAIN, main, 800), (WORKER, ["worker_loop", "pack_halo", "pthread_mutex_lock"], 500)]
    {
        let mut block =
            EventBlock { thread, regions: names.map(id).into(), ..EventBlock::default() };
        block.push_enter(0, 0, false);
        for start_ns in (0..seconds).map(|second| second * 1000 * MS) {
            let (middle_ns, end_ns) = (start_ns + first_ms * MS, start_ns + 1000 * MS);
            block.push_state(start_ns, ThreadState::Running);
            block.push_enter(start_ns, 1, false);
            block.push_exit(middle_ns);
            block.push_enter(middle_ns, 2, false);
            if thread == WORKER {
                block.push_state(middle_ns, ThreadState::Blocked);
            }
            block.push_exit(end_ns);
        }
        store.add_block(block);
    }
    (1..=seconds).for_each(|number| store.add_summary(&second(number)));
    store
}

pub struct Screen {
    app: App,
    pub size: Size,
    now: Instant,
    pub store: Store,
    pub digest: Digest,
    /// All but the questions that are asked over and over.
    pub effects: Vec<Effect>,
    pub buffer: Buffer,
}

impl Screen {
    pub fn empty(role: Role, theme: Theme, width: u16, height: u16) -> Self {
        let (now, size) = (Instant::now(), Size::new(width, height));
        let app = App::new(role, theme, now);
        Self {
            app,
            size,
            now,
            store: events(10),
            digest: Digest::default(),
            effects: Vec::new(),
            buffer: Buffer::default(),
        }
    }

    /// Ten seconds into a launched run.
    pub fn new(theme: Theme, width: u16, height: u16) -> Self {
        let mut screen = Self::empty(Role::Launched, theme, width, height);
        screen.update(Update::Replace(second(1)));
        (2..=10).for_each(|number| screen.update(Update::Merge(second(number))));
        screen
    }

    pub fn update(&mut self, update: Update) {
        self.now += Duration::from_secs(1);
        self.answer(Answer::Update(Some(update.into()), [(48213, 412 << 20)].into()));
    }

    pub fn answer(&mut self, answer: Answer) {
        self.receive(Message::Answer(answer));
    }

    pub fn receive(&mut self, message: Message) {
        self.app.receive(message, self.now);
        for job in self.app.take_jobs() {
            self.app.receive(Message::Digested(self.digest.take(job)), self.now);
        }
        self.app.tick(self.size, self.now);
        self.buffer = Buffer::empty(Rect::from((Position::ORIGIN, self.size)));
        self.app.draw(&mut self.buffer);
        for effect in self.app.take_effects() {
            match effect {
                Effect::Ask(Question::Timeline(query)) => {
                    let window = self.store.timeline(&query);
                    self.answer(Answer::Timeline(query, window));
                }
                Effect::Ask(Question::Excerpt(source)) => self.answer(link::excerpt(source)),
                Effect::Ask(
                    Question::Update(_)
                    | Question::History(_)
                    | Question::Output { .. }
                    | Question::Resize(_),
                ) => {}
                effect => self.effects.push(effect),
            }
        }
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            let code = match key {
                '\r' => KeyCode::Enter,
                '\t' => KeyCode::Tab,
                '\x1b' => KeyCode::Esc,
                key => KeyCode::Char(key),
            };
            self.receive(Message::Input(Event::Key(KeyEvent::from(code))));
        }
        self
    }

    /// Without trailing spaces, and with one blank line for a run of them.
    pub fn text(&self) -> String {
        let mut lines = Vec::new();
        for cells in self.buffer.content.chunks(self.size.width.max(1).into()) {
            let mut line = String::new();
            for (column, cell) in cells.iter().enumerate() {
                if text::width(&line) <= column {
                    line += cell.symbol();
                }
            }
            lines.push(line.trim_end().to_owned());
        }
        lines.dedup_by(|a, b| a.is_empty() && b.is_empty());
        lines.join("\n")
    }

    #[track_caller]
    pub fn line(&self, words: &str) -> String {
        let text = self.text();
        let line = text.lines().find(|line| line.contains(words));
        line.unwrap_or_else(|| panic!("no line has {words:?}:\n{text}")).to_owned()
    }
}
