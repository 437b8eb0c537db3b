//! A trace on disk: [`Store`] writes it, [`Trace`] reads it, and both answer timeline queries.
//!
//! `docs/trace-format.md` describes the bytes. A reader trusts none of them.

mod chunk;
mod detail;
mod directory;
mod mirror;
mod pack;
mod range;
mod reader;
mod schema;
mod store;
mod stored;
mod summaries;
mod tile;
mod window;

use std::io;
use std::path::PathBuf;

pub use self::directory::create_directory;
pub use self::mirror::{FileChange, Mirror};
pub use self::reader::Trace;
pub use self::store::{Failure, Store};

/// The format that is written. Every earlier one is read too.
pub const FORMAT: u32 = 2;

/// The file in a trace that has what the program wrote to a terminal of vtop's.
pub const OUTPUT_FILE: &str = "output.txt";

/// How many ended threads keep their own figures and timeline. Earlier ones are summed up.
const ENDED_THREADS: usize = 10_000;
/// The same while a run goes on.
pub const LIVE_ENDED_THREADS: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path:?} is in use by another trace: remove it or choose a new directory")]
    InUse { path: PathBuf },
    #[error("{path:?} is not empty: choose a new or empty directory")]
    NotEmpty { path: PathBuf },
    #[error("cannot write a trace to {path:?}: {cause}")]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("cannot read {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{path:?} is not a vtop trace")]
    NotATrace { path: PathBuf },
    #[error("{path:?} has trace format {found}, newer than this vtop's {FORMAT}: upgrade vtop")]
    NewerFormat { path: PathBuf, found: u32 },
}

/// A part of a trace that a reader had to do without.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("{file} is cut short after byte {offset}")]
    Cut { file: String, offset: u64 },
    #[error("{file} has a damaged block at byte {offset}, which is skipped")]
    Skipped { file: String, offset: u64 },
    #[error("{file} is missing, and no summary stands in for it")]
    Missing { file: String },
    #[error("{file} cannot be read: {cause}")]
    Unreadable { file: String, cause: io::ErrorKind },
}

#[cfg(test)]
mod tests;
