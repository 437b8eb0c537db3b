//! The terminal screen: a client of a run's collector, or a reader of its trace.
//!
//! ```text
//! inbox (keys, signals, answers) -> app -> model -> views -> canvas -> terminal
//!                                    |-> link (questions for the collector or the trace)
//!                                    '-> digest (sums up each update for the model)
//! ```

mod app;
mod canvas;
mod chrome;
mod digest;
mod editor;
mod emulator;
mod excerpt;
mod figures;
mod history;
mod inbox;
mod keys;
mod link;
mod list;
mod model;
mod overview;
mod pace;
pub mod picker;
mod spellings;
mod table;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;

mod typing;
mod views;
mod wording;

use std::time::Instant;

use anyhow::{Context, ensure};
use rustix::process::Pid;
use vtop_shared::client::Client;
use vtop_shared::trace::Trace;

use self::app::{App, Effect, Role};
use self::digest::Digest;
use self::inbox::Inbox;
use self::pace::Work;
use self::terminal::Terminal;
use self::theme::Theme;

#[expect(clippy::large_enum_variant, reason = "there is one, and it moves once")]
pub enum Source {
    /// `program_pid` leads the program's process group.
    Launched {
        client: Client,
        program_pid: u32,
    },
    Attached {
        client: Client,
    },
    Replay {
        trace: Trace,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The program had ended, or this was a replay.
    Ended,
    /// The user wants the launched program killed.
    KillProgram,
    /// The program is still running and should go on.
    LeaveRunning,
    /// The collector went away, or was detached, before the program was seen to end.
    CollectorLost,
}

/// The columns and rows that the Output view has on this terminal.
pub fn output_size() -> anyhow::Result<(u16, u16)> {
    let size = chrome::output_size(terminal::size()?);
    Ok((size.width, size.height))
}

/// Shows the screen until the user quits. The terminal is given back before it returns.
///
/// SIGTERM, SIGHUP and SIGINT go on to a launched program, and the screen closes once that has
/// ended. Any other screen closes at once.
pub fn run(source: Source) -> anyhow::Result<Outcome> {
    let (role, group) = match source {
        Source::Launched { program_pid, .. } => {
            (Role::Launched, i32::try_from(program_pid).ok().and_then(Pid::from_raw))
        }
        Source::Attached { .. } => (Role::Attached, None),
        Source::Replay { .. } => (Role::Replay, None),
    };
    let inbox = Inbox::open().context("cannot catch signals")?;
    let mut terminal = Terminal::take()?;
    let mut key_reader = inbox.read_keys();
    let directory =
        if let Source::Replay { trace } = &source { Some(trace.path().into()) } else { None };
    let digest = Digest::new(directory).start(inbox.sender());
    let link = link::start(source, inbox.sender());
    let mut app = App::new(role, Theme::from_environment(), Instant::now());
    loop {
        let messages = inbox.wait(app.patience(Instant::now()));
        let (woke, work) = (Instant::now(), Work::begin());
        messages.into_iter().for_each(|message| app.receive(message, woke));
        ensure!(terminal.is_taken(), "the screen stopped after a fault");
        app.tick(terminal.size(), woke);
        let mut written = Ok(());
        if app.needs_drawing() {
            written = terminal.draw(|buffer| app.draw(buffer));
        }
        app.take_jobs().into_iter().for_each(|job| drop(digest.send(job)));
        for effect in app.take_effects() {
            match effect {
                Effect::Ask(question) => drop(link.send(question)),
                Effect::Signal(signal) => {
                    group.map(|group| rustix::process::kill_process_group(group, signal));
                }
                // The next keys are the program's, so the reader must not be left to take them.
                Effect::Quit(Outcome::CollectorLost) if role == Role::Launched => {
                    inbox.stop_reading(key_reader);
                    return Ok(Outcome::CollectorLost);
                }
                // A failed program's last words would otherwise go with the screen.
                Effect::Quit(Outcome::Ended) if role == Role::Launched => {
                    terminal.leave_with(&app.last_output());
                    return Ok(Outcome::Ended);
                }
                Effect::Quit(outcome) => return Ok(outcome),
                Effect::Suspend => written = terminal.suspend(),
                Effect::Edit(source) => match editor::command(&source) {
                    Ok(command) => {
                        let editor = command.get_program().to_string_lossy().into_owned();
                        inbox.stop_reading(key_reader);
                        let ended = terminal.lend(command);
                        (written, key_reader) = (terminal.take_again(), inbox.read_keys());
                        app.edited(
                            ended
                                .err()
                                .map(|why| format!("Cannot run {editor}: {why}. Set EDITOR.")),
                        );
                    }
                    Err(why) => app.edited(Some(format!("{why:#}."))),
                },
                Effect::Redraw => written = terminal.take_again(),
                Effect::Mouse(has_mouse) => written = terminal.set_mouse(has_mouse),
            }
        }
        if written.is_err() && !terminal::has_hung_up() {
            written.context("cannot write to the terminal")?;
        }
        app.spent(work.so_far());
    }
}
