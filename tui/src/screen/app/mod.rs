//! The screen's state. It does no I/O: messages come in, and cells and effects go out.

mod input;
mod poll;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ratatui::buffer::Buffer;
use ratatui::layout::Size;
use rustix::process::Signal;
use vtop_shared::profile::{Run, Source, Timing};
use vtop_shared::protocol::Control;

use self::input::Pointer;
use self::poll::Poll;
use super::Outcome;
use super::canvas::{Canvas, Targets};
use super::chrome::{self, Chrome};
use super::digest::{Digested, Job};
use super::inbox::Message;
use super::keys::Place;
use super::link::{Answer, Question};
use super::model::Model;
use super::pace::{self, UPDATE_PERIOD};
use super::theme::Theme;
use super::views::{Scene, Views};
use crate::text;

const LONGEST_SLEEP: Duration = Duration::from_millis(700);
const OUTPUT_PERIOD: Duration = Duration::from_millis(100);
const TYPING_OUTPUT_PERIOD: Duration = Duration::from_millis(20);
const MESSAGE_TIME: Duration = Duration::from_secs(4);
/// The reader of keys, the kernel and the shell may each report the same closed terminal.
const ONE_HANGUP_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Launched,
    Attached,
    Replay,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Ask(Question),
    /// For the launched program's process group.
    Signal(Signal),
    Quit(Outcome),
    Suspend,
    Edit(Source),
    Redraw,
    Mouse(bool),
}

pub struct App {
    role: Role,
    theme: Theme,
    size: Size,
    now: Instant,
    model: Model,
    views: Views,
    /// What has the keyboard instead of the view.
    mode: Option<Place>,
    search: String,
    last_key: Option<Instant>,
    pointer: Pointer,
    targets: Targets,
    /// For the footer, and until when.
    message: Option<(String, Instant)>,
    /// Why the source no longer answers.
    lost: Option<String>,
    /// Sent, and not yet confirmed.
    controls: VecDeque<Control>,
    updates: Poll,
    update_asked: Instant,
    output: Poll,
    /// How long the update took that this turn of the loop shows.
    update_time: Option<Duration>,
    /// The last one that was asked for.
    excerpt: Option<Source>,
    is_dirty: bool,
    /// vtop was told to end, and waits for the program to.
    is_terminating: bool,
    hung_up: Option<Instant>,
    has_terminal: bool,
    effects: Vec<Effect>,
    jobs: Vec<Job>,
}

/// Borrows the fields one by one, so that the views stay free to change.
macro_rules! scene {
    ($app:expr) => {
        &Scene {
            model: &$app.model,
            role: $app.role,
            search: &$app.search.to_lowercase(),
            now: $app.now,
            last_key: $app.last_key,
            is_typing: $app.mode == Some(Place::Typing),
        }
    };
}
use scene;

impl App {
    pub fn new(role: Role, theme: Theme, now: Instant) -> Self {
        Self {
            role,
            theme,
            size: Size::ZERO,
            now,
            model: Model::default(),
            views: Views::new(chrome::output_size(Size::ZERO)),
            mode: None,
            search: String::new(),
            last_key: None,
            pointer: Pointer::default(),
            targets: Targets::default(),
            message: None,
            lost: None,
            controls: VecDeque::new(),
            updates: Poll::due(now),
            update_asked: now,
            output: Poll::due(now),
            update_time: None,
            excerpt: None,
            is_dirty: true,
            is_terminating: false,
            hung_up: None,
            has_terminal: true,
            effects: Vec::new(),
            jobs: Vec::new(),
        }
    }

    pub fn receive(&mut self, message: Message, now: Instant) {
        self.now = now;
        match message {
            Message::Input(event) => self.input(event),
            Message::Answer(answer) => self.answer(answer),
            Message::Digested(digested) => self.show(digested),
            Message::Continued => self.effects.push(Effect::Redraw),
            Message::Terminate(signal) => self.terminate(signal),
            Message::TerminalClosed => {
                self.has_terminal = false;
                self.terminate(libc::SIGHUP);
            }
        }
    }

    /// Does what is due.
    pub fn tick(&mut self, size: Size, now: Instant) {
        self.now = now;
        if size != self.size {
            (self.size, self.is_dirty) = (size, true);
            let size = chrome::output_size(size);
            self.views.output.emulator.resize(size);
            self.ask(Question::Resize(size));
        }
        self.is_dirty |= self.message.take_if(|(_, until)| *until <= now).is_some();
        if self.updates.take_turn(now) {
            self.update_asked = now;
            // Only this node's processes can be looked at.
            let is_here = self.model.live().nodes().len() <= 1;
            self.ask(Question::Update(if is_here { self.model.live_pids() } else { Vec::new() }));
        }
        if self.role == Role::Replay
            && let Some(scope) = self.model.take_need_for_history()
        {
            self.ask(Question::History(scope));
        }
        if self.output.take_turn(now) {
            self.ask(Question::Output { offset: self.views.output.emulator.offset() });
        }
        // Without a collector, nobody reads a launched program's terminal until the screen closes.
        let is_stranded = self.role == Role::Launched && self.outcome() == Outcome::CollectorLost;
        if is_stranded || self.is_terminating && self.model.has_ended() {
            self.effects.push(Effect::Quit(self.outcome()));
        }
    }

    /// How long the loop may sleep.
    pub fn patience(&self, now: Instant) -> Duration {
        if self.needs_drawing() {
            return Duration::ZERO;
        }
        let message_ends = self.message.as_ref().map(|&(_, until)| until);
        let next = [self.updates.next(), self.output.next(), message_ends].into_iter().flatten();
        next.min().map_or(LONGEST_SLEEP, |next| next.saturating_duration_since(now))
    }

    /// Learns how much processor time a turn of the loop took.
    pub fn spent(&mut self, time: Duration) {
        if let Some(update_time) = self.update_time.take() {
            let period = pace::period_after(time + update_time, self.model.live().nodes().len());
            self.updates.put_off(self.update_asked + period);
        }
    }

    pub fn needs_drawing(&self) -> bool {
        self.is_dirty && self.has_terminal
    }

    pub fn draw(&mut self, buffer: &mut Buffer) {
        self.is_dirty = false;
        let scene = scene!(self);
        let mut canvas = Canvas::new(buffer, self.theme);
        let chrome = Chrome {
            scene,
            tab: self.views.tab(),
            place: self.place(),
            has_overview: self.views.has_overview(),
            has_unseen_output: self.views.has_unseen_output(),
            search: &self.search,
            message: self.message.as_ref().map(|(words, _)| words.as_str()),
            lost: self.lost.as_deref(),
        };
        if let Some(area) = chrome.draw(&mut canvas) {
            self.views.current(scene).draw(&mut canvas, area, scene);
        }
        let wanted = canvas.wanted_excerpt.take();
        self.targets = canvas.targets;
        if self.place() == Place::Timeline
            && let Some(query) = self.views.timeline.take_query(scene)
        {
            self.ask(Question::Timeline(query));
        }
        if let Some(source) = wanted.filter(|it| self.excerpt.as_ref() != Some(it)) {
            self.excerpt = Some(source.clone());
            self.ask(Question::Excerpt(source));
        }
    }

    /// The editor has ended, or could not start.
    pub fn edited(&mut self, complaint: Option<String>) {
        (self.excerpt, self.is_dirty) = (None, true);
        complaint.into_iter().for_each(|words| self.say(words));
    }

    pub fn take_jobs(&mut self) -> Vec<Job> {
        std::mem::take(&mut self.jobs)
    }

    pub fn last_output(&mut self) -> String {
        self.views.output.emulator.last_rows()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.is_dirty |=
            self.effects.iter().any(|it| matches!(it, Effect::Redraw | Effect::Suspend));
        std::mem::take(&mut self.effects)
    }

    fn place(&self) -> Place {
        self.mode.unwrap_or_else(|| self.views.place())
    }

    fn ask(&mut self, question: Question) {
        self.effects.push(Effect::Ask(question));
    }

    fn say(&mut self, words: impl Into<String>) {
        (self.message, self.is_dirty) = (Some((words.into(), self.now + MESSAGE_TIME)), true);
    }

    fn answer(&mut self, answer: Answer) {
        match answer {
            Answer::Update(None, _) => self.await_update(),
            Answer::Update(Some(update), resident_bytes) => {
                self.model.preview(&update);
                self.jobs.push(Job::Update(update, resident_bytes));
                if self.model.has_ended() && self.mode == Some(Place::Quitting)
                    || self.model.is_finished() && self.mode == Some(Place::Typing)
                {
                    self.mode = None;
                }
            }
            Answer::Output { offset, bytes } => self.take_output(offset, &bytes),
            Answer::Timeline(query, window) => {
                self.views.timeline.answer(query, window);
                self.is_dirty = true;
            }
            Answer::History(history) => self.jobs.push(Job::History(history)),
            Answer::Excerpt(source, excerpt) => {
                self.model.keep_excerpt(source, excerpt);
                self.is_dirty = true;
            }
            Answer::Controlled(control) => {
                self.controls.pop_front();
                self.model.confirm(control);
                self.updates.hurry(self.now);
                self.say(self.confirmation(control));
            }
            // A collector may leave once its run is over.
            Answer::Lost(_) if self.model.is_finished() => {}
            Answer::Lost(why) => (self.lost, self.mode, self.is_dirty) = (Some(why), None, true),
        }
    }

    fn show(&mut self, Digested { snapshot, update_time, refusal }: Digested) {
        self.model.show(snapshot);
        self.is_dirty = true;
        refusal.into_iter().for_each(|words| self.say(words));
        if update_time.is_some() {
            self.update_time = update_time;
            self.await_update();
        }
    }

    fn await_update(&mut self) {
        if !self.model.is_finished() {
            self.updates.answered(self.now + UPDATE_PERIOD);
        }
    }

    fn take_output(&mut self, offset: u64, bytes: &[u8]) {
        let is_typing = self.mode == Some(Place::Typing);
        if !bytes.is_empty() {
            let replies = self.views.output.emulator.feed(offset, bytes);
            // An attached screen sees old queries too, and ones that the launcher's screen answers.
            if !replies.is_empty() && (self.role == Role::Launched || is_typing) {
                self.ask(Question::Input(replies));
            }
            self.is_dirty |= self.views.place() == Place::Output || !self.views.output.has_news;
            self.views.output.has_news = true;
        }
        let may_have_more = |run: &Run| run.has_terminal && !run.finished;
        if !bytes.is_empty() || self.model.run().is_none_or(may_have_more) {
            let period = if is_typing { TYPING_OUTPUT_PERIOD } else { OUTPUT_PERIOD };
            self.output.answered(self.now + period);
        }
    }

    fn confirmation(&self, control: Control) -> String {
        let name = |region| self.theme.charset.name(self.model.name(region), 24);
        match control {
            Control::Pause | Control::Detach => "Tracing is off. Space turns it on.".into(),
            Control::Resume => "Tracing is on.".into(),
            Control::Reset => "The figures are reset.".into(),
            Control::ResetRegion(region) => format!("{} is reset.", name(region)),
            Control::SetTiming(region, timing) => match timing {
                Timing::Adaptive => format!("{} is timed as usual again.", name(region)),
                Timing::Full => {
                    let figures = &self.model.figures;
                    let cost = figures.row(region).and_then(|row| figures.cost_of_timing(row));
                    let cost = cost.map(|it| format!(": overhead ~+{}%", text::percent(it)));
                    format!("Tracing {} fully{}.", name(region), cost.unwrap_or_default())
                }
                Timing::Muted => format!("{} is muted: counted, not timed.", name(region)),
            },
        }
    }

    fn terminate(&mut self, signal: i32) {
        if self.role != Role::Launched || self.model.has_ended() {
            return self.effects.push(Effect::Quit(self.outcome()));
        }
        if signal == libc::SIGHUP
            && self.hung_up.replace(self.now).is_some_and(|at| self.now - at < ONE_HANGUP_TIME)
        {
            return;
        }
        self.is_terminating = true;
        self.effects.extend(Signal::from_named_raw(signal).map(Effect::Signal));
        self.say(format!("Passed {} on; vtop ends with the program.", text::signal(signal)));
    }

    /// Of quitting without a question.
    fn outcome(&self) -> Outcome {
        let is_detached = self.model.run().is_some_and(|run| run.finished && run.ending.is_none());
        if self.role == Role::Launched && is_detached {
            Outcome::CollectorLost
        } else if self.role == Role::Replay || self.model.has_ended() {
            Outcome::Ended
        } else if self.lost.is_some() {
            Outcome::CollectorLost
        } else {
            Outcome::LeaveRunning
        }
    }
}
