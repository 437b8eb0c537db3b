//! A collector's part in a job of many: see [`vtop_shared::job`].
//!
//! Any collector can have children, whose figures its [`Hub`] adds to those of its own run.

mod branch;
mod directory;
mod hub;
pub mod time;
mod uplink;

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use vtop_shared::ids::HostId;
use vtop_shared::job::Ranks;
use vtop_shared::profile::{Host, Notice};

use self::directory::Directory;
pub use self::hub::Hub;
use self::uplink::Uplink;
use crate::clock::Origin;
use crate::{Job, create_trace_directory};

/// The default is a run that nothing has joined yet.
#[derive(Default)]
pub struct Part {
    /// What its children on other nodes are started with.
    pub options: Vec<String>,
    /// What it reads from its parent, and what it writes to it.
    pub parent: Option<[OwnedFd; 2]>,
    /// The same for every rank of a job. With it, a collector that has no parent shares the trace
    /// with others that have none.
    pub key: Option<String>,
    /// For the collector of a rank or of a launcher's daemon.
    pub ranks: Option<Ranks>,
    /// For one that has no program: how long it waits for ranks that have not come.
    pub patience: Option<Duration>,
}

static HOST: AtomicU32 = AtomicU32::new(0);

/// This collector.
pub fn host() -> HostId {
    HostId(HOST.load(Relaxed))
}

pub fn node_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn describe_host() -> Host {
    Host { name: node_name(), clock_error_ns: time::error_ns(), is_lost: false }
}

/// What a collector knows once it has joined its job, or begun one.
pub struct Place {
    options: Vec<String>,
    patience: Option<Duration>,
    uplink: Option<Uplink>,
    directory: Option<Directory>,
    notice: Option<Notice>,
}

impl Place {
    /// Sets the clock and the host, so it comes before anything is measured.
    pub fn take(job: &mut Job, part: Part, origin: Origin) -> anyhow::Result<Self> {
        let Part { options, parent, key, ranks, patience } = part;
        let mut place = Self { options, patience, uplink: None, directory: None, notice: None };
        match parent.map(|parent| Uplink::join(parent, ranks)) {
            Some(Ok((uplink, welcome))) => {
                HOST.store(welcome.host.0, Relaxed);
                job.settings.paused = welcome.is_paused;
                place.directory = welcome.directory.map(Directory::reach).transpose()?;
                place.uplink = Some(uplink);
                return Ok(place);
            }
            Some(Err(error)) if key.is_some() => {
                let node = node_name();
                place.notice = Some(Notice(format!(
                    "Node {node} could not reach the rest of its job ({error}). It is on no live \
                     screen but its own, and only a shared directory puts it in the same trace."
                )));
            }
            Some(Err(error)) => {
                return Err(anyhow::Error::new(error).context("cannot join the job"));
            }
            None => {}
        }
        let created = create_trace_directory(job);
        place.directory = match (created, key, &job.settings.output) {
            (Ok(path), key, _) => {
                path.map(|path| Directory::begin(path, key, origin)).transpose()?
            }
            (Err(error), Some(key), Some(path)) => {
                let (directory, start_unix_ns) = Directory::share(path, &key).ok_or(error)?;
                time::follow_wall_clock(start_unix_ns);
                // Far from the numbers that any other root gives out.
                HOST.store((random() as u32 | 1 << 24) >> 1, Relaxed);
                Some(directory)
            }
            (Err(error), ..) => return Err(error),
        };
        Ok(place)
    }

    pub fn directory(&self) -> Option<PathBuf> {
        Some(self.directory.as_ref()?.path.clone())
    }
}

pub fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
