//! Where a collector of a job writes: the job's trace if it can see that, or else a spool that its
//! parent copies.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use vtop_shared::trace::{self, FileChange, Mirror};

use super::{lock, random, time};
use crate::clock::Origin;

/// Holds the job's key, and the wall clock at its time 0.
const MARK: &str = "vtop-job";
/// How long another root may take between claiming a directory and marking it.
const MARK_TRIES: u32 = 20;
const MARK_PAUSE: Duration = Duration::from_millis(50);

pub struct Directory {
    pub path: PathBuf,
    mark: String,
    spool: Option<Mutex<Mirror>>,
}

impl Directory {
    /// For a root. Without a `key` it is marked only once another collector joins.
    pub fn begin(path: PathBuf, key: Option<String>, origin: Origin) -> io::Result<Self> {
        let start_unix_ns = time::unix_ns().saturating_sub(origin.now_ns());
        let name = key.clone().unwrap_or_else(|| format!("{:016x}", random()));
        let directory = Self { path, mark: format!("{name} {start_unix_ns}\n"), spool: None };
        key.map(|_| directory.write_mark()).transpose()?;
        Ok(directory)
    }

    /// For a root that finds another of its job there. Also returns the wall clock at time 0.
    pub fn share(path: &Path, key: &str) -> Option<(Self, u64)> {
        let mark = (0..MARK_TRIES).find_map(|_| {
            let whole = fs::read_to_string(path.join(MARK)).ok().filter(|it| it.ends_with('\n'));
            whole.ok_or_else(|| std::thread::sleep(MARK_PAUSE)).ok()
        })?;
        let start_unix_ns = mark.strip_prefix(key)?.trim().parse().ok()?;
        Some((Self { path: std::path::absolute(path).ok()?, mark, spool: None }, start_unix_ns))
    }

    /// For a child, from its parent's offer.
    pub fn reach((path, mark): (PathBuf, String)) -> anyhow::Result<Self> {
        if fs::read_to_string(path.join(MARK)).is_ok_and(|found| found == mark) {
            return Ok(Self { path, mark, spool: None });
        }
        let path = std::path::absolute(std::env::temp_dir())?;
        let path = path.join(format!("vtop-spool-{:016x}", random()));
        trace::create_directory(&path)?;
        Ok(Self { spool: Some(Mirror::new(&path)?.into()), path, mark })
    }

    pub fn offer(&self) -> (PathBuf, String) {
        // Without the mark, the child spools.
        let _ = self.write_mark();
        (self.path.clone(), self.mark.clone())
    }

    fn write_mark(&self) -> io::Result<()> {
        let file =
            File::options().write(true).create_new(true).mode(0o600).open(self.path.join(MARK));
        file?.write_all(self.mark.as_bytes())
    }

    /// What the parent still lacks.
    pub fn changes(&self) -> Vec<FileChange> {
        self.spool.as_ref().and_then(|mirror| lock(mirror).changes().ok()).unwrap_or_default()
    }

    /// Once the parent has it all.
    pub fn remove_spool(&self) {
        if self.spool.is_some() {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}
