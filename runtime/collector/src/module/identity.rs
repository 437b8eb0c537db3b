//! Tells files apart, and the states of one file.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{SystemTime, UNIX_EPOCH};

use xxhash_rust::xxh3::Xxh3;

use super::cache::Cache;

/// A smaller file is hashed about as fast as its hash is looked up.
const MIN_REMEMBERED_BYTES: u64 = 256 << 10;
/// Some file systems keep times so coarsely that a younger file could change without a trace.
const MIN_REMEMBERED_AGE_S: i64 = 3;

/// One state of a file's content.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    bytes: u64,
    modified: (i64, i64),
}

impl Version {
    pub fn of(file: &File) -> io::Result<Self> {
        Ok(Self::from(&file.metadata()?))
    }
}

impl From<&Metadata> for Version {
    fn from(metadata: &Metadata) -> Self {
        Self { bytes: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }
}

/// One state of one file on this machine.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp {
    device: u64,
    inode: u64,
    /// An inode's number is reused, and a modification time can be set.
    changed: (i64, i64),
    pub version: Version,
}

impl Stamp {
    pub fn of(file: &File) -> io::Result<Self> {
        let it = file.metadata()?;
        let changed = (it.ctime(), it.ctime_nsec());
        Ok(Self { device: it.dev(), inode: it.ino(), changed, version: Version::from(&it) })
    }

    fn is_worth_remembering(self) -> bool {
        let now_s = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |it| it.as_secs());
        self.version.bytes >= MIN_REMEMBERED_BYTES
            && now_s as i64 - self.changed.0 >= MIN_REMEMBERED_AGE_S
    }
}

/// What stands in for a build-id. Reading a large file for it would be a third of its start-up.
pub fn hash_content(file: &File, stamp: Stamp, cache: Option<&Cache>) -> io::Result<Vec<u8>> {
    let (cache, key) = (cache.filter(|_| stamp.is_worth_remembering()), Cache::key(stamp));
    if let Some(known) = cache.and_then(|cache| cache.get(key)) {
        return Ok(known.get(0).to_vec());
    }
    let mut hasher = Xxh3::new();
    read_through(file, |bytes| hasher.update(bytes))?;
    let hash = hasher.digest128().to_le_bytes();
    let _ = cache.map(|cache| cache.put(key, &[&hash]));
    Ok(hash.into())
}

/// The checksum that `.gnu_debuglink` names a file by.
pub fn crc_of(file: &File) -> io::Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    read_through(file, |bytes| hasher.update(bytes))?;
    Ok(hasher.finalize())
}

fn read_through(file: &File, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    let (mut buffer, mut offset) = (vec![0; 1 << 16], 0);
    while let bytes @ 1.. = file.read_at(&mut buffer, offset)? {
        take(&buffer[..bytes]);
        offset += bytes as u64;
    }
    Ok(())
}
