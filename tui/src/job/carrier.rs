//! The commands that run vtop on another node, with a link or a client on their standard streams.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use vtop_shared::wire;

use super::variable;
use crate::cache;

/// Finds vtop where it is on this node, or else in `PATH`.
const FIND: &str = r#"v=$0; [ -x "$v" ] || v=vtop"#;
/// These would shape a new step after the one that is running.
const SLURM_VARIABLES: [&str; 2] = ["SLURM_", "SRUN_"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Carrier {
    /// Words after which a command for the other node's shell follows.
    Shell(Vec<String>),
    Slurm {
        job: String,
        node: String,
    },
}

impl Carrier {
    /// `VTOP_SSH` may name another program, with options.
    pub fn ssh(options: &[&str], host: &str) -> anyhow::Result<Self> {
        let own = variable("VTOP_SSH").unwrap_or("ssh".into());
        let mut words = shell_words::split(&own).context("cannot read VTOP_SSH")?;
        words.extend([options, &["-T", "--", host]].concat().into_iter().map(String::from));
        Ok(Self::Shell(words))
    }

    /// Runs `vtop job-part ARGUMENTS` there, on `stream`.
    pub fn command(&self, arguments: &[&str], stream: UnixStream) -> anyhow::Result<Command> {
        let words = in_shell(&format!(r#"{FIND}; exec "$v" job-part "$@""#), arguments)?;
        let mut command = match self {
            Self::Shell(agent) => {
                let mut command = Command::new(agent.first().context("there is no remote shell")?);
                command.args(&agent[1..]).arg(shell_words::join(words));
                command
            }
            Self::Slurm { job, node } => {
                let mut command = Command::new("srun");
                for (name, _) in std::env::vars_os().filter(|(name, _)| name != "SLURM_CONF") {
                    if SLURM_VARIABLES.iter().any(|it| name.to_string_lossy().starts_with(it)) {
                        command.env_remove(name);
                    }
                }
                command.args([format!("--jobid={job}"), format!("--nodelist={node}")]);
                command.args(["--nodes=1", "--ntasks=1", "--overlap", "--mem=0", "--gres=none"]);
                command.args(["--mpi=none", "--cpu-bind=none", "--unbuffered", "--quiet"]);
                command.args(["--job-name=vtop", "--chdir=/"]).args(words);
                command
            }
        };
        command.stdin(OwnedFd::from(stream.try_clone()?)).stdout(OwnedFd::from(stream));
        Ok(command)
    }
}

/// The words to put before a command, so that it is traced for the hub with this key. On a node
/// without this vtop it runs as it would have.
pub fn wrapper(key: &str) -> anyhow::Result<Vec<String>> {
    let speaks = format!(r#""$v" job-part speaks {} </dev/null 2>/dev/null"#, wire::VERSION);
    in_shell(&format!(r#"{FIND}; {speaks} && exec "$v" job-part run {key} "$@"; exec "$@""#), &[])
}

fn in_shell(script: &str, arguments: &[&str]) -> anyhow::Result<Vec<String>> {
    let binary = cache::own_binary()?;
    let shell = ["/bin/sh", "-c", script, &binary.to_string_lossy()].map(String::from);
    Ok(shell.into_iter().chain(arguments.iter().map(|&word| word.into())).collect())
}

/// This process's end of a carrier.
pub fn own_streams() -> io::Result<[OwnedFd; 2]> {
    Ok([io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?])
}

/// Joins the carrier's end to `stream`, until that closes.
pub fn pump(stream: UnixStream) -> io::Result<()> {
    let [input, output] = own_streams()?.map(std::fs::File::from);
    let inward = stream.try_clone()?;
    std::thread::spawn(move || copy(input, &inward).and(inward.shutdown(Shutdown::Both)));
    copy(stream, output)
}

/// `io::copy` splices, and holds a pipe's lock while it waits.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut bytes = vec![0; 1 << 16];
    while let length @ 1.. = from.read(&mut bytes)? {
        to.write_all(&bytes[..length])?;
    }
    Ok(())
}
