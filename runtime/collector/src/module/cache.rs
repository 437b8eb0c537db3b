//! What has been worked out before, on disk: a file of [`Tables`] for each key.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File, Permissions};
use std::hash::Hash;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::Xxh3;

use super::tables::{self, Tables};

const BUDGET_BYTES: u64 = 512 << 20;
/// Evicting looks at every entry, so a run does it whenever it has added this share of the budget,
/// and at its end.
const EVICTIONS_PER_BUDGET: u64 = 8;
/// How exactly an entry's time says when it was last used.
const USE_PRECISION: Duration = Duration::from_secs(60);
const SUFFIX: &str = ".plan";
/// By `f_type`: ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0x0102_1994, 0x794c_7630];

pub struct Cache {
    directory: PathBuf,
    budget_bytes: u64,
    /// Since the last eviction.
    added_bytes: AtomicU64,
}

impl Cache {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, budget_bytes: BUDGET_BYTES, added_bytes: AtomicU64::new(0) }
    }

    /// `inputs` is all that an entry depends on, but for the planner itself.
    pub fn key(inputs: impl Hash) -> u128 {
        let mut hasher = Xxh3::new();
        (env!("VTOP_PLANNER_FINGERPRINT"), crate::arch::variant(), inputs).hash(&mut hasher);
        hasher.digest128()
    }

    fn path(&self, key: u128) -> PathBuf {
        self.directory.join(format!("{key:032x}{SUFFIX}"))
    }

    pub fn get(&self, key: u128) -> Option<Arc<Tables>> {
        let file = File::open(self.path(key)).ok()?;
        let metadata = file.metadata().ok()?;
        // A plan is code that the program will run, so another user's is not taken.
        let is_ours = metadata.uid() == rustix::process::geteuid().as_raw();
        if !is_ours || metadata.len() > self.budget_bytes {
            return None;
        }
        if !metadata.modified().ok()?.elapsed().is_ok_and(|age| age < USE_PRECISION) {
            // Eviction goes by this time. A read-only cache works without it.
            let _ = file.set_modified(SystemTime::now());
        }
        Tables::map(safe_to_map(file).ok()?, key as u64).ok()
    }

    pub fn put(&self, key: u128, tables: &[&[u8]]) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        let file = (tempfile::Builder::new().suffix(SUFFIX))
            .permissions(Permissions::from_mode(0o400))
            .tempfile_in(&self.directory)?;
        tables::write(file.as_file(), key as u64, tables)?;
        let bytes = file.persist(self.path(key))?.metadata()?.len();
        if self.added_bytes.fetch_add(bytes, Relaxed) + bytes
            > self.budget_bytes / EVICTIONS_PER_BUDGET
        {
            self.evict();
        }
        Ok(())
    }

    /// If anything was added, removes the entries that were used longest ago until the rest fit the
    /// budget.
    pub fn evict(&self) {
        if self.added_bytes.swap(0, Relaxed) == 0 {
            return;
        }
        let mut entries: Vec<_> = (fs::read_dir(&self.directory).into_iter().flatten().flatten())
            .filter(|entry| entry.file_name().as_encoded_bytes().ends_with(SUFFIX.as_bytes()))
            .filter_map(|entry| Some((entry.metadata().ok()?, entry.path())))
            .collect();
        entries.sort_by_key(|(metadata, _)| Reverse((metadata.mtime(), metadata.mtime_nsec())));
        let mut kept_bytes = 0;
        for (metadata, path) in entries {
            kept_bytes += metadata.len();
            if kept_bytes > self.budget_bytes {
                // Another collector may have removed it first.
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// On a network, another machine can remove a file from under its mappings, which then raise
/// `SIGBUS`. So there it is copied.
fn safe_to_map(file: File) -> io::Result<File> {
    if LOCAL_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(&file)?.f_type as u32)) {
        return Ok(file);
    }
    tables::sealed(|mut copy| io::copy(&mut &file, &mut copy).map(drop))
}

#[cfg(test)]
impl Cache {
    pub fn with_budget(self, budget_bytes: u64) -> Self {
        Self { budget_bytes, ..self }
    }
}
