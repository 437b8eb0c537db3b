//! The collector's process. The launcher forks it, which is milliseconds faster than an `exec`. The
//! library runs the hidden `vtop collect`.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};
use vtop_collector::{Collector, Job, Part, Start};
use vtop_shared::settings::Settings;

use crate::cache::Cache;
use crate::inherited;

#[derive(Debug, clap::Args)]
pub struct CollectArgs {
    /// The process whose library starts this collector
    #[arg(long, value_name = "PID")]
    preloaded: u32,

    #[command(flatten)]
    settings: Settings,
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
pub fn spawn(job: Job) -> anyhow::Result<Addresses> {
    let (mut ours, theirs) = UnixStream::pair()?;
    // SAFETY: there is no other thread, so the child may do anything.
    match unsafe { libc::fork() } {
        ..0 => return Err(io::Error::last_os_error()).context("cannot start the collector"),
        0 => {
            let ran = panic::catch_unwind(AssertUnwindSafe(|| run_launched(job, theirs)));
            // SAFETY: it drops nothing of the launcher's, whose descriptors are closed here.
            unsafe { libc::_exit(i32::from(!matches!(ran, Ok(Ok(()))))) }
        }
        _ => drop((job, theirs)),
    }
    let mut bytes = Vec::new();
    ours.read_to_end(&mut bytes)?;
    let reply: Reply =
        serde_json::from_slice(&bytes).context("the collector ended as it started")?;
    reply.map_err(|message| anyhow!(message))
}

fn run_launched(job: Job, mut launcher: UnixStream) -> anyhow::Result<()> {
    let terminal = match &job.start {
        Start::Launched { terminal, .. } => terminal.as_ref().map(AsRawFd::as_raw_fd),
        Start::Preloaded => None,
    };
    become_independent(&Vec::from_iter(terminal.into_iter().chain([launcher.as_raw_fd()])));
    // So that `pkill -f` for the program does not match its collector.
    inherited::replace_command_line(b"vtop\0collect");
    let started = Collector::start(job, Part::default());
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
    let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let started = Collector::start(
        Job {
            settings,
            program_pid: pid,
            command: String::from_utf8_lossy(&words)
                .split_terminator('\0')
                .map(Into::into)
                .collect(),
            start: Start::Preloaded,
            cache_directory: Cache::install().ok().map(|cache| cache.plans()),
        },
        Part::default(),
    );
    let collector = started.context("the program runs untraced")?;
    // The library reads once, so this is one write.
    io::stdout().write_all(format!("{}\n", collector.run_address()).as_bytes())?;
    follow(collector)
}

/// Keeps the program's terminal and pipes from reaching the collector.
fn become_independent(keep: &[RawFd]) {
    // It fails only in the leader of a group, which neither the launcher nor the library makes.
    let _ = rustix::process::setsid();
    inherited::close_all_but(keep);
}

fn follow(collector: Collector) -> anyhow::Result<()> {
    rustix::stdio::dup2_stderr(inherited::drop_stdin_and_stdout()?)?;
    std::env::set_current_dir("/")?;
    collector.run();
    Ok(())
}
