//! Runs a program with the runtime and a collector, and waits for it as its parent.

mod child;
mod lookup;
mod pty;

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::Context;
use rustix::fs::CWD;
use rustix::process::Signal;
use vtop_abi::program::{self, Verdict};
use vtop_collector::{Job, Part, Start};
use vtop_shared::client::{self, Client};
use vtop_shared::profile::Ending;
use vtop_shared::protocol::{Control, Request};
use vtop_shared::settings::Settings;

pub use self::child::FORWARDED;
use self::child::{Child, Held};
pub use self::lookup::CannotRun;
use self::pty::Pty;
use crate::cache::Cache;
use crate::screen::{self, Outcome, Source};
use crate::{collect, inherited, job, report};

/// How long a program has between SIGTERM and SIGKILL.
const TIME_TO_END: Duration = Duration::from_secs(2);
/// How long a rank's end is held back for its figures to be safe, if it succeeded and if not. Until
/// then its launcher cannot end the other ranks, which may be waiting for it.
const TIME_TO_DELIVER: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(1)];
/// The runtime finds no run there, and leaves the program alone.
const NO_RUN: &str = "none";
const KILLED_STATUS: u8 = 128;

struct Launched {
    child: Child,
    /// Keeps the collector from leaving before the summary.
    client: Client,
    socket: PathBuf,
}

/// Runs the program on vtop's own streams. Returns the status to exit with.
pub fn record(command: &[OsString], settings: Settings) -> anyhow::Result<u8> {
    // Before a job's trace is begun for it.
    lookup::find(&command[0])?;
    let part = job::enlist(command, &settings)?;
    let is_rank = part.ranks.is_some();
    let Launched { child, mut client, socket } = launch(command, settings, part, None)?;
    if is_rank {
        job::summary::print_at_abort(socket);
    }
    let (ending, peak_bytes) = child.wait();
    let told = client.program_ended(ending, peak_bytes);
    if !is_rank || told.is_err() {
        summarize(told, client);
    } else if let is_first = deliver(&mut client, ending)
        && job::summary::claim(&mut client, ending, is_first)
    {
        let waits = ending == Ending::Exited(0);
        summarize(if waits { client.agrees(&Request::AwaitEnd).map(drop) } else { Ok(()) }, client);
    }
    child::share_interruption(ending);
    Ok(status_of(ending))
}

/// Runs a command of a job that another vtop has started, and says nothing. After an error the
/// command has not run, and this process is as it was.
pub fn as_guest(command: &[OsString], settings: Settings, part: Part) -> anyhow::Result<u8> {
    let (held, job) = hold(command, settings, None)?;
    let connect = |it: collect::Addresses| Ok((Client::connect(&it.socket)?, it.run));
    let (client, run) = (collect::spawn(job, part).and_then(connect))
        .inspect_err(|error| {
            report::say(format!("{} is not traced: {error:#}", command[0].display()))
        })
        .ok()
        .unzip();
    held.child.forward_signals(true);
    let child = match held.release(run.as_deref().unwrap_or(NO_RUN)) {
        Ok(child) => child,
        Err(cause) => {
            return Ok(crate::status_of_failure(&CannotRun::new(&command[0], cause).into(), true));
        }
    };
    let (ending, peak_bytes) = child.wait();
    if let Some(mut client) = client
        && client.program_ended(ending, peak_bytes).is_ok()
    {
        deliver(&mut client, ending);
    }
    child::share_death(ending);
    Ok(status_of(ending))
}

/// Returns whether this rank was the first to start.
fn deliver(client: &mut Client, ending: Ending) -> bool {
    let patience = TIME_TO_DELIVER[usize::from(ending != Ending::Exited(0))];
    client.set_patience(patience).and_then(|()| client.agrees(&Request::Deliver)).unwrap_or(false)
}

pub fn is_program(name: &OsStr) -> bool {
    lookup::find(name).is_ok()
}

/// Becomes the program, untraced.
pub fn replace_with(name: &OsStr, command: &[OsString]) -> anyhow::Result<u8> {
    Err(CannotRun::new(name, child::exec(&lookup::find(name)?, command, None)).into())
}

/// Runs the program under the screen, or records it where there can be none.
pub fn watch(command: &[OsString], settings: Settings) -> anyhow::Result<u8> {
    if !pty::is_interactive() {
        return record(command, settings);
    }
    let pty = Pty::open(screen::output_size()?).context("cannot open a pseudo-terminal")?;
    let part = Part { options: job::options::own(), ..Part::default() };
    let Launched { child, mut client, socket } = launch(command, settings, part, Some(&pty))?;
    let shown = Client::connect(&socket)
        .map(|client| Source::Launched { client, program_pid: child.pid() });
    let ending = wait_in_background(child, socket);
    let outcome = shown.map_or(Ok(Outcome::CollectorLost), screen::run).unwrap_or_else(|error| {
        report::say(error);
        Outcome::LeaveRunning
    });
    let ending = match outcome {
        Outcome::Ended => ending.recv_timeout(TIME_TO_END).ok(),
        Outcome::LeaveRunning => ending.try_recv().ok(),
        Outcome::KillProgram => kill(child, &ending),
        Outcome::CollectorLost => {
            // A collector that is detached stays only for its clients.
            drop(client);
            report::say("the collector is gone, so the program goes on here untraced");
            child.forward_signals(false);
            return Ok(pty.relay(&ending).map_or(0, status_of));
        }
    };
    let Some(ending) = ending else {
        summarize(client.control(Control::Pause), client);
        let pid = child.pid();
        report::say(format!("left running with tracing off: `vtop --attach {pid}` returns to it"));
        return Ok(0);
    };
    summarize(Ok(()), client);
    Ok(status_of(ending))
}

/// Starts the program's process, and describes it for its collector.
fn hold(
    command: &[OsString],
    settings: Settings,
    pty: Option<&Pty>,
) -> anyhow::Result<(Held, Job)> {
    let path = lookup::find(&command[0])?;
    let cache = Cache::install()?;
    let library = CString::new(cache.library().as_os_str().as_bytes())?;
    let obstacle = match program::inspect(CWD, &path, &library) {
        Verdict::Untraceable(obstacle) => Some(obstacle),
        // A script without `#!` still goes to the shell.
        Verdict::Traceable | Verdict::NoProgram => None,
    };
    let (master, slave) = pty.map(Pty::ends).transpose()?.unzip();
    let held = Held::fork(&path, command, obstacle.is_none().then_some(&library), slave)
        .context("cannot start a process")?;
    inherited::close_descriptors();
    inherited::drop_stdin_and_stdout()?;

    let job = Job {
        settings,
        program_pid: held.child.pid(),
        command: command.iter().map(|word| word.to_string_lossy().into()).collect(),
        start: Start::Launched {
            launcher_pid: std::process::id(),
            path: OsStr::from_bytes(path.to_bytes()).into(),
            obstacle,
            terminal: master,
        },
        cache_directory: Some(cache.plans()),
    };
    Ok((held, job))
}

fn launch(
    command: &[OsString],
    settings: Settings,
    part: Part,
    pty: Option<&Pty>,
) -> anyhow::Result<Launched> {
    let is_rank = part.ranks.is_some();
    let (held, job) = hold(command, settings, pty)?;
    let addresses = collect::spawn(job, part)?;
    let client = Client::connect(&addresses.socket).context("cannot reach the collector")?;
    // The screen passes signals on by itself.
    if pty.is_none() {
        held.child.forward_signals(is_rank);
    }
    let child = held.release(&addresses.run).map_err(|cause| CannotRun::new(&command[0], cause))?;
    Ok(Launched { child, client, socket: addresses.socket })
}

/// The screen learns of the ending through the collector, as any other client does.
fn wait_in_background(child: Child, socket: PathBuf) -> Receiver<Ending> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let (ending, peak_bytes) = child.wait();
        // The summary reports a collector that is gone.
        let _ = Client::connect(&socket)
            .and_then(|mut client| client.program_ended(ending, peak_bytes));
        sender.send(ending)
    });
    receiver
}

fn kill(child: Child, ending: &Receiver<Ending>) -> Option<Ending> {
    child.signal_group(Signal::TERM);
    child.signal_group(Signal::CONT);
    ending.recv_timeout(TIME_TO_END).ok().or_else(|| {
        child.signal_group(Signal::KILL);
        ending.recv().ok()
    })
}

/// `told` is how the last request to the collector went.
fn summarize(told: Result<(), client::Error>, mut client: Client) {
    let profile = told.and_then(|()| client.whole_run());
    // The collector can end meanwhile.
    drop(client);
    match profile {
        // The process is about to end, which frees it faster.
        Ok(profile) => report::print_summary(Box::leak(Box::new(profile))),
        Err(error) => {
            report::say(format!("the collector was lost, so the trace ends early: {error}"))
        }
    }
}

fn status_of(ending: Ending) -> u8 {
    match ending {
        Ending::Exited(status) => status,
        Ending::Killed(Some(signal)) => KILLED_STATUS + signal,
        _ => KILLED_STATUS,
    }
}
