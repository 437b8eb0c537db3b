//! Takes vtop along to the other nodes of a parallel job. The collectors there form a tree: see
//! [`vtop_shared::job`].
//!
//! ```text
//! vtop mpirun ...      leave ─ ssh, srun ─▶ hub ◀─ run      vtop calls each node
//! mpirun vtop record   hub ◀─ meet ◀─ ssh, srun ─ hub ◀─ record      each node calls the first
//! ```
//!
//! A hub is a collector without a program. The ranks of a node find theirs through a [`meeting`].

mod carrier;
mod hub;
mod leave;
mod meeting;
pub mod options;
mod rank;
pub mod remote;
mod srun;
pub mod summary;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::ensure;
use vtop_shared::wire;

use self::hub::Founding;
pub use self::rank::enlist;

/// What one vtop asks of another.
#[derive(Debug, clap::Subcommand)]
pub enum JobPart {
    /// Run a launcher's ssh or srun, and go along
    Leave {
        socket: PathBuf,
        path: OsString,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Succeed if this vtop speaks this protocol
    Speaks { version: u32 },
    /// Be the hub of a node
    Hub { founding: Founding },
    /// Trace a program for the hub that has this key, or else just run it
    Run {
        key: String,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Link the node at the other end of stdin and stdout to the job's first hub
    Meet { founding: Founding, node: String },
    /// Join stdin and stdout to the run of a process
    Relay { pid: u32 },
}

/// Returns the status to exit with.
pub fn run(part: JobPart) -> anyhow::Result<u8> {
    match part {
        JobPart::Leave { socket, path, command } => return leave::run(&socket, &path, command),
        JobPart::Speaks { version } => ensure!(version == wire::VERSION, "this is another vtop"),
        JobPart::Hub { founding } => hub::run(founding)?,
        JobPart::Run { key, command } => return rank::run_as_guest(&key, &command),
        JobPart::Meet { founding, node } => hub::meet(&founding, &node)?,
        JobPart::Relay { pid } => remote::relay(pid)?,
    }
    Ok(0)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn node_name() -> String {
    vtop_collector::node_name()
}
