//! Starts the collector that has no program, and gathers the ranks of a node or of a job.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::RecvFlags;
use rustix::process::WaitOptions;
use serde::{Deserialize, Serialize};
use vtop_collector::{Job, Part, Start};

use super::carrier::{self, Carrier};
use super::meeting::Meeting;
use super::{node_name, options, variable};
use crate::{cache, collect, inherited, report};

/// For ranks that may not be traced at all, and for those that vtop has wrapped itself.
const RANK_PATIENCE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// Slurm ends a hub along with the step that began it, so it is best begun by the job's own.
const STEP_PATIENCE: Duration = Duration::from_secs(3);
const CALL_PATIENCE: Timespec = Timespec { tv_sec: 15, tv_nsec: 0 };
const CALL_TRIES: u32 = 6;
/// How ssh says that sshd has too many callers at once.
const BUSY: &str = "exchange_identification";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Founding {
    pub key: String,
    pub options: Vec<String>,
    pub command: Vec<String>,
    /// The trace, unless a parent names it.
    pub output: Option<PathBuf>,
    pub parent: Parent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Parent {
    None,
    /// It has called, and is on stdin and stdout.
    Caller,
    /// It has to be called.
    Callee(Carrier),
}

impl FromStr for Founding {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }
}

impl Founding {
    pub fn word(&self) -> anyhow::Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    /// Nodes may share `/tmp`, and one may fail to see that it is the first itself.
    pub fn meeting(&self) -> io::Result<Meeting> {
        match self.parent {
            Parent::None => Meeting::of(&self.key),
            Parent::Caller | Parent::Callee(_) => meeting_on_node(&self.key),
        }
    }

    /// A link to this hub for a collector on `node`. The hub is started if need be.
    pub fn join(&self, node: &str) -> anyhow::Result<UnixStream> {
        let meeting = self.meeting()?;
        let _turn = meeting.lock()?;
        if let Some((link, _)) = meeting.join(node, Duration::ZERO) {
            return Ok(link);
        }
        let mut command = Command::new(cache::own_binary()?);
        command.args(["job-part", "hub", &self.word()?]);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let said = command.spawn()?.stderr.take().map(io::read_to_string).transpose()?;
        let said = said.unwrap_or_default();
        let mut said = said.lines().map(|line| line.trim_start_matches("vtop: "));
        let Some((link, _)) = meeting.join(node, Duration::ZERO) else {
            meeting.withdraw(None);
            bail!("{}", said.next_back().unwrap_or("the job's collector ended as it started"))
        };
        said.for_each(report::say);
        Ok(link)
    }
}

pub fn meeting_on_node(key: &str) -> io::Result<Meeting> {
    Meeting::of(&format!("{key}-{}", hex::encode(node_name())))
}

/// This process only stands in for a program. It closes stderr once the hub is ready.
pub fn run(founding: Founding) -> anyhow::Result<()> {
    collect::become_independent(&[]);
    let meeting = founding.meeting()?;
    let mut settings = options::parse(&founding.options)?;
    settings.output.clone_from(&founding.output);
    let parent = match &founding.parent {
        Parent::None => None,
        Parent::Caller => Some(carrier::own_streams()?),
        Parent::Callee(carrier) => Some(call(carrier, &founding)?),
    };
    let was_called = matches!(founding.parent, Parent::Caller);
    let Founding { key, options, command, .. } = founding;
    let (key, patience) =
        ((!was_called).then_some(key), Some(RANK_PATIENCE[usize::from(was_called)]));
    let part = Part { options: options.clone(), parent, key, ranks: None, patience };
    let (program_pid, start) = (std::process::id(), Start::Preloaded);
    let job = Job { settings, program_pid, command, start, cache_directory: None };
    let socket = collect::spawn(job, part)?.socket;
    meeting.announce(&socket, &options)?;
    collect::outlast_signals();
    collect::let_go()?;
    while rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty())).is_ok() {}
    meeting.withdraw(Some(&socket));
    Ok(())
}

/// If nobody answers, it says why and returns a stream that is closed.
fn call(carrier: &Carrier, founding: &Founding) -> anyhow::Result<[OwnedFd; 2]> {
    let root = Founding { parent: Parent::None, ..founding.clone() }.word()?;
    let mut tries = 0;
    loop {
        let (ours, theirs) = UnixStream::pair()?;
        let mut log = tempfile::tempfile()?;
        let started = carrier.command(&["meet", &root, &node_name()], theirs).and_then(|mut it| {
            // A launcher sets it for its ranks, and the system's ssh refuses another OpenSSL.
            if matches!(carrier, Carrier::Shell(_)) {
                it.env_remove("LD_LIBRARY_PATH");
            }
            it.stderr(log.try_clone()?).spawn().context("cannot start ssh or srun")
        });
        poll(&mut [PollFd::new(&ours, PollFlags::IN)], Some(&CALL_PATIENCE))?;
        let peeked = rustix::net::recv(&ours, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        if !matches!(peeked, Ok((1, _))) {
            let mut why = String::new();
            match started {
                Ok(mut child) => drop(child.kill()),
                Err(error) => why = format!("{error:#}"),
            }
            io::Seek::rewind(&mut log).and_then(|()| log.read_to_string(&mut why))?;
            tries += 1;
            if why.contains(BUSY) && tries < CALL_TRIES {
                let spread_ms = u64::from(std::process::id().wrapping_mul(7919) % (100 << tries));
                std::thread::sleep(Duration::from_millis(spread_ms));
                continue;
            }
            let why = why.lines().next_back().unwrap_or("there is no answer");
            report::say(format!("{} cannot reach its job's first node: {why}", node_name()));
            ours.shutdown(std::net::Shutdown::Both)?;
        }
        return Ok([ours.try_clone()?.into(), ours.into()]);
    }
}

pub fn meet(root: &Founding, node: &str) -> anyhow::Result<()> {
    inherited::close_descriptors();
    let patience = variable("SLURM_STEP_ID").map_or(Duration::ZERO, |_| STEP_PATIENCE);
    let link = match root.meeting()?.join(node, patience) {
        Some((link, _)) => link,
        None => root.join(node)?,
    };
    Ok(carrier::pump(link)?)
}
