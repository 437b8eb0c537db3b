//! The collector's process. The launcher forks it, which is milliseconds faster than an `exec`. The
//! library runs the hidden `vtop collect`.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};
use signal_hook::iterator::Signals;
use vtop_collector::{Collector, Job, Part, Start};
use vtop_shared::client::Client;
use vtop_shared::protocol::Control;
use vtop_shared::settings::Settings;

use crate::attach::ENDING_SIGNALS;
use crate::cache::Cache;
use crate::inherited;
use crate::job::options;
use crate::launch::FORWARDED;

#[derive(Debug, clap::Args)]
pub struct CollectArgs {
    /// The process whose library starts this collector
    #[arg(long, value_name = "PID")]
    preloaded: u32,

    #[command(flatten)]
    settings: Settings,
}

impl CollectArgs {
    /// Its settings and its program.
    pub fn preloaded_run(&mut self) -> Option<(&mut Settings, PathBuf)> {
        let program = std::fs::read_link(format!("/proc/{}/exe", self.preloaded));
        Some((&mut self.settings, program.unwrap_or_default()))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Addresses {
    /// For the runtime.
    pub run: String,
    /// For clients.
    pub socket: PathBuf,
}

type Reply = Result<Addresses, String>;

/// Starts a collector, and returns once it is ready for the program. The process must have one
/// thread. The collector is never waited for, because it may outlive this process.
#[expect(unsafe_code, reason = "std cannot fork")]
pub fn spawn(job: Job, part: Part) -> anyhow::Result<Addresses> {
    let (mut ours, theirs) = UnixStream::pair()?;
    // SAFETY: there is no other thread, so the child may do anything.
    match unsafe { libc::fork() } {
        ..0 => return Err(io::Error::last_os_error()).context("cannot start the collector"),
        0 => {
            let ran = panic::catch_unwind(AssertUnwindSafe(|| run_launched(job, part, theirs)));
            // SAFETY: it drops nothing of the launcher's, whose descriptors are closed here.
            unsafe { libc::_exit(i32::from(!matches!(ran, Ok(Ok(()))))) }
        }
        _ => drop((job, part, theirs)),
    }
    let mut bytes = Vec::new();
    ours.read_to_end(&mut bytes)?;
    let reply: Reply =
        serde_json::from_slice(&bytes).context("the collector ended as it started")?;
    reply.map_err(|message| anyhow!(message))
}

fn run_launched(job: Job, part: Part, mut launcher: UnixStream) -> anyhow::Result<()> {
    let terminal = match &job.start {
        Start::Launched { terminal, .. } => terminal.as_ref().map(AsRawFd::as_raw_fd),
        Start::Preloaded | Start::Attached { .. } => None,
    };
    let parent = part.parent.iter().flatten().map(AsRawFd::as_raw_fd);
    become_independent(&Vec::from_iter(parent.chain(terminal).chain([launcher.as_raw_fd()])));
    if part.parent.is_some() || part.key.is_some() {
        outlast_signals();
    }
    // So that `pkill -f` for the program does not match its collector.
    inherited::replace_command_line(b"vtop\0collect");
    let is_attached = matches!(job.start, Start::Attached { .. });
    let signals = is_attached.then(|| Signals::new(ENDING_SIGNALS)).transpose()?;
    let started = Collector::start(job, part);
    if let (Some(signals), Ok(collector)) = (signals, &started) {
        detach_on(signals, collector.socket_path().into());
    }
    let reply: Reply = match &started {
        Ok(it) => Ok(Addresses { run: it.run_address().into(), socket: it.socket_path().into() }),
        Err(error) => Err(format!("{error:#}")),
    };
    // If the launcher is gone, so is its program, and the collector tidies up by running.
    let _ = launcher.write_all(&serde_json::to_vec(&reply)?);
    drop(launcher);
    follow(started?)
}

pub fn run(CollectArgs { preloaded: pid, settings }: CollectArgs) -> anyhow::Result<()> {
    become_independent(&[]);
    let job = Job {
        settings,
        program_pid: pid,
        command: command_of(pid),
        start: Start::Preloaded,
        cache_directory: Cache::install().ok().map(|cache| cache.plans()),
    };
    let started = Collector::start(job, Part { options: options::own(), ..Part::default() });
    let collector = started.context("the program runs untraced")?;
    // The library reads once, so this is one write.
    io::stdout().write_all(format!("{}\n", collector.run_address()).as_bytes())?;
    follow(collector)
}

pub fn command_of(pid: u32) -> Vec<String> {
    let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    // A server that rewrites its arguments pads them.
    let words = String::from_utf8_lossy(&words);
    words.trim_end_matches('\0').split('\0').map(Into::into).collect()
}

/// A collector that is asked to end leaves the process as it found it.
fn detach_on(mut signals: Signals, socket: PathBuf) {
    std::thread::spawn(move || {
        signals.forever().next();
        Client::connect(&socket).and_then(|mut client| client.control(Control::Detach))
    });
}

/// Does `work` in a process that is nobody's child, and of this one's descriptors holds only
/// `keep`. This process must have one thread.
#[expect(unsafe_code, reason = "std cannot fork")]
pub fn in_background(keep: &[RawFd], work: impl FnOnce() -> anyhow::Result<()>) -> io::Result<()> {
    // SAFETY: there is no other thread, and the children run none of this process's exit handlers.
    unsafe {
        match libc::fork() {
            ..0 => Err(io::Error::last_os_error()),
            0 if libc::fork() == 0 => {
                become_independent(keep);
                libc::_exit(drop_streams().and_then(|()| work()).is_err().into())
            }
            0 => libc::_exit(0),
            child => Ok(_ = libc::waitpid(child, std::ptr::null_mut(), 0)),
        }
    }
}

/// Keeps the program's terminal and pipes from reaching the collector.
pub fn become_independent(keep: &[RawFd]) {
    // It fails only in the leader of a group, which neither the launcher nor the library makes.
    let _ = rustix::process::setsid();
    inherited::close_all_but(keep);
}

/// Slurm signals every process of a job, and a collector has yet to close the trace.
#[expect(unsafe_code, reason = "only libc sets what a signal does")]
pub fn outlast_signals() {
    for signal in FORWARDED {
        // SAFETY: ignoring a signal runs no code.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

fn drop_streams() -> anyhow::Result<()> {
    Ok(rustix::stdio::dup2_stderr(inherited::drop_stdin_and_stdout()?)?)
}

/// Of the standard streams and the current directory.
pub fn let_go() -> anyhow::Result<()> {
    drop_streams()?;
    Ok(std::env::set_current_dir("/")?)
}

fn follow(collector: Collector) -> anyhow::Result<()> {
    let_go().map(|()| collector.run())
}
