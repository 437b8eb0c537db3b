//! What keys and the mouse do. An action that is not the whole screen's goes to the view.

use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyEvent, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;
use vtop_shared::profile::Timing;
use vtop_shared::protocol::Control;

use super::{App, Effect, Role, scene};
use crate::screen::digest::{Job, Period};
use crate::screen::keys::{self, Action, Move, Place};
use crate::screen::link::Question;
use crate::screen::views::{Detail, Help, Jump, Menu, Scene};
use crate::screen::{Outcome, typing};

const DOUBLE_CLICK_TIME: Duration = Duration::from_millis(400);
const WHEEL_ROWS: usize = 3;

#[derive(Default)]
pub struct Pointer {
    is_free: bool,
    last_click: Option<(Position, Instant)>,
    column: u16,
}

impl App {
    pub(super) fn input(&mut self, event: Event) {
        self.is_dirty = true;
        match event {
            Event::Key(key) => self.key(key),
            Event::Mouse(mouse) if self.mode.is_none() => self.mouse(mouse),
            Event::Paste(words) => self.paste(&words),
            _ => return,
        }
        self.last_key = Some(self.now);
    }

    fn key(&mut self, key: KeyEvent) {
        self.message = None;
        match (keys::action(self.place(), key), self.mode) {
            (Some(action), _) => self.act(action),
            (None, Some(Place::Searching)) => drop(keys::edit(&mut self.search, key)),
            (None, Some(Place::Typing)) => {
                let application_cursor = self.views.output.emulator.live().application_cursor();
                self.send(typing::bytes_of(key, application_cursor));
            }
            (None, _) => {}
        }
    }

    fn paste(&mut self, words: &str) {
        match self.mode {
            Some(Place::Searching) => self.search.push_str(words.trim()),
            Some(Place::Typing) if self.views.output.emulator.live().bracketed_paste() => {
                self.send(format!("\x1b[200~{words}\x1b[201~").into());
            }
            Some(Place::Typing) => self.send(words.into()),
            _ => {}
        }
    }

    fn mouse(&mut self, mouse: MouseEvent) {
        let position = Position::new(mouse.column, mouse.row);
        let dragged = i32::from(self.pointer.column) - i32::from(mouse.column);
        self.pointer.column = mouse.column;
        let (step, zoom) = match mouse.kind {
            MouseEventKind::ScrollUp => (Move::Up, Action::ZoomIn),
            MouseEventKind::ScrollDown => (Move::Down, Action::ZoomOut),
            MouseEventKind::Drag(MouseButton::Left) => return self.act(Action::Pan(dragged)),
            MouseEventKind::Down(MouseButton::Left) => return self.click(position),
            _ => return,
        };
        if self.place() == Place::Timeline {
            self.act(zoom);
        } else {
            (0..WHEEL_ROWS).for_each(|_| self.act(Action::Move(step)));
        }
    }

    fn click(&mut self, position: Position) {
        let Some(action) = self.targets.at(position) else { return };
        let is_double = (self.pointer.last_click.take())
            .is_some_and(|(at, when)| at == position && self.now - when < DOUBLE_CLICK_TIME);
        if is_double && matches!(action, Action::Select(_) | Action::Point { .. }) {
            self.act(Action::Open);
        } else {
            self.pointer.last_click = Some((position, self.now));
            self.act(action);
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Back if self.mode.is_some() => {
                if self.mode.take() == Some(Place::Searching) {
                    self.search.clear();
                }
            }
            Action::Open if self.mode.is_some() => self.mode = None,
            Action::Back if self.views.close_page() => {}
            Action::Back if !self.search.is_empty() => self.search.clear(),
            Action::Back if self.place() == Place::Timeline && self.model.range().is_some() => {
                self.jobs.push(Job::Period(Period::SinceReset));
            }
            Action::Search => self.mode = Some(Place::Searching),
            Action::Tab(tab) => self.views.show(tab),
            Action::ToggleFlame => self.views.toggle_flame(),
            Action::ShowHelp if self.views.place() == Place::Help => drop(self.views.close_page()),
            Action::ShowHelp => self.views.open(Help::new(self.views.place())),
            Action::ShowFindings => self.views.open(Menu::findings()),
            Action::PickScope => self.views.open(Menu::scopes(scene!(self))),
            Action::Freeze => self.freeze(!self.model.is_frozen()),
            Action::ToggleWindow => self.toggle_window(),
            Action::Edit => self.edit(),
            Action::ToggleTracing => self.toggle_tracing(),
            Action::Reset => self.control(Control::Reset),
            Action::ResetRegion | Action::Mute | Action::TraceFully => self.control_region(action),
            Action::Type if self.has_program_terminal() => {
                self.freeze(false);
                self.mode = Some(Place::Typing);
            }
            Action::SendStopKey if self.has_program_terminal() => {
                self.send(vec![typing::STOP_KEY_BYTE]);
            }
            Action::Quit => match self.outcome() {
                Outcome::LeaveRunning if self.role == Role::Launched => {
                    self.mode = Some(Place::Quitting);
                }
                outcome => self.effects.push(Effect::Quit(outcome)),
            },
            Action::Kill => self.effects.push(Effect::Quit(Outcome::KillProgram)),
            Action::LeaveRunning => self.effects.push(Effect::Quit(Outcome::LeaveRunning)),
            Action::Suspend => self.effects.push(Effect::Suspend),
            Action::Redraw => self.effects.push(Effect::Redraw),
            Action::ToggleMouse => {
                self.pointer.is_free = !self.pointer.is_free;
                self.effects.push(Effect::Mouse(!self.pointer.is_free));
                self.say(match self.pointer.is_free {
                    true => "The mouse is free for copying. M takes it back.",
                    false => "The mouse works the screen again.",
                });
            }
            _ => self.pass_to_view(action),
        }
    }

    fn pass_to_view(&mut self, action: Action) {
        let scene = scene!(self);
        match self.views.act(action, scene) {
            Some(Jump::Region(region)) => self.views.open(Detail::new(region)),
            Some(Jump::Scope(scope)) => {
                self.jobs.push(Job::Scope(scope));
                if !self.views.close_page() {
                    self.views.show(0);
                }
            }
            Some(Jump::Range(span)) => {
                self.say("Every view shows the marked range. w or Esc ends that.");
                self.jobs.push(Job::Period(Period::Range(span)));
            }
            None => {}
        }
    }

    fn toggle_window(&mut self) {
        let period = match self.model.period() {
            Period::SinceReset if self.role == Role::Replay => {
                return self.say("This is a replay: mark a range with [ and ] in view 3.");
            }
            Period::SinceReset => Period::Recent,
            Period::Recent | Period::Range(_) => Period::SinceReset,
        };
        self.freeze(false);
        self.jobs.push(Job::Period(period));
    }

    fn edit(&mut self) {
        let scene = scene!(self);
        let Some(region) = self.views.current(scene).region(scene) else { return };
        match self.model.source(region) {
            Some(source) => self.effects.push(Effect::Edit(source.clone())),
            None => self.say("This region has no source line: build its code with -g."),
        }
    }

    fn freeze(&mut self, is_frozen: bool) {
        if is_frozen != self.model.is_frozen() {
            self.jobs.push(self.model.freeze(is_frozen));
            self.views.output.emulator.freeze(is_frozen);
        }
    }

    fn toggle_tracing(&mut self) {
        let wanted =
            self.controls.iter().rfind(|it| matches!(it, Control::Pause | Control::Resume));
        let is_paused = wanted.map_or(self.model.is_paused(), |&it| it == Control::Pause);
        self.control(if is_paused { Control::Resume } else { Control::Pause });
    }

    fn control_region(&mut self, action: Action) {
        let scene = scene!(self);
        let Some(region) = self.views.current(scene).region(scene) else { return };
        let timing = match action {
            Action::Mute => Timing::Muted,
            Action::TraceFully => Timing::Full,
            _ => return self.control(Control::ResetRegion(region)),
        };
        if self.model.shown().regions.get(&region).is_some_and(|region| !region.counted) {
            return self.say("This region is only sampled: its calls cannot be timed.");
        }
        let timing = if self.model.timing(region) == timing { Timing::Adaptive } else { timing };
        self.control(Control::SetTiming(region, timing));
    }

    fn control(&mut self, control: Control) {
        if self.is_live() {
            self.controls.push_back(control);
            self.ask(Question::Control(control));
        }
    }

    fn send(&mut self, bytes: Vec<u8>) {
        self.views.output.emulator.scroll_back(0);
        self.ask(Question::Input(bytes));
        self.output.hurry(self.now + Duration::from_millis(5));
    }

    /// If not, says why.
    fn is_live(&mut self) -> bool {
        if self.role == Role::Replay {
            self.refuse_in_replay();
        } else if self.model.is_finished() {
            self.say("The run is over.");
        } else if self.lost.is_some() {
            self.say("The collector is gone.");
        } else {
            return true;
        }
        false
    }

    /// If not, says why.
    fn has_program_terminal(&mut self) -> bool {
        if self.role != Role::Replay && self.model.run().is_some_and(|run| !run.has_terminal) {
            self.say("The program has a terminal of its own: type there.");
            return false;
        }
        self.is_live()
    }

    fn refuse_in_replay(&mut self) {
        self.say("This is a replay: that key needs a running program.");
    }
}
