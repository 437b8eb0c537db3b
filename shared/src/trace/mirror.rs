//! Copies the files of a trace that is being written, for a node that cannot see the job's directory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::directory::{Directory, Name};

const MAX_BATCH_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChange {
    name: String,
    /// `None` removes the file.
    offset: Option<u64>,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl FileChange {
    pub fn apply(&self, directory: &Path) -> io::Result<()> {
        let name = Name::parse(&self.name).ok_or(io::ErrorKind::InvalidData)?;
        let path = directory.join(name.to_string());
        let Some(offset) = self.offset else { return fs::remove_file(path) };
        let mut options = File::options();
        options.write(true).create(true).truncate(offset == 0).mode(0o600);
        options.open(path)?.write_all_at(&self.bytes, offset)
    }
}

/// Knows what the copy has.
pub struct Mirror {
    directory: Directory,
    /// Each file's inode, and how much of it has been sent.
    sent: BTreeMap<Name, (u64, u64)>,
}

impl Mirror {
    pub fn new(directory: &Path) -> io::Result<Self> {
        Ok(Self { directory: Directory::open(directory)?, sent: BTreeMap::new() })
    }

    /// The next batch. It is empty if the copy is up to date.
    pub fn changes(&mut self) -> io::Result<Vec<FileChange>> {
        let mut names = self.directory.list()?;
        names.retain(|&name| name != Name::Claim);
        let mut changes = Vec::new();
        let mut room = MAX_BATCH_BYTES;
        // Segments come first, as a profile file refers to them.
        for &name in names.iter().rev() {
            // It may just have been deleted.
            let Ok(file) = self.directory.read(name) else { continue };
            let metadata = file.metadata()?;
            let sent = self.sent.get(&name).filter(|&&(inode, _)| inode == metadata.ino());
            let offset = sent.map_or(0, |&(_, bytes)| bytes);
            let mut bytes = vec![0; metadata.len().saturating_sub(offset).min(room) as usize];
            if !bytes.is_empty() {
                file.read_exact_at(&mut bytes, offset)?;
                room -= bytes.len() as u64;
                self.sent.insert(name, (metadata.ino(), offset + bytes.len() as u64));
                changes.push(FileChange { name: name.to_string(), offset: Some(offset), bytes });
            }
        }
        self.sent.retain(|name, _| {
            // Until the profile file has gone along, only the segment has its summaries.
            let stays = room == 0 || names.binary_search(name).is_ok();
            if !stays {
                changes.push(FileChange {
                    name: name.to_string(),
                    offset: None,
                    bytes: Vec::new(),
                });
            }
            stays
        });
        Ok(changes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(directory: &Path) -> BTreeMap<std::ffi::OsString, Vec<u8>> {
        let entries = fs::read_dir(directory).unwrap().flatten();
        entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
    }

    #[test]
    fn a_copy_follows_growth_compaction_and_deletion() {
        let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (from, to) = (from.path(), to.path());
        let mut mirror = Mirror::new(from).unwrap();
        let mut catch_up = || {
            let batches = std::iter::repeat_with(|| mirror.changes().unwrap());
            let batches: Vec<_> = batches.take_while(|batch| !batch.is_empty()).collect();
            batches.iter().flatten().for_each(|change| change.apply(to).unwrap());
            assert!(files(from) == files(to));
            batches.len()
        };
        let [profile, detail] =
            ["00000001.profile", "00000001-000000.detail"].map(|it| from.join(it));
        fs::write(&profile, "first").unwrap();
        fs::write(&detail, vec![7; MAX_BATCH_BYTES as usize + 1]).unwrap();
        assert_eq!(catch_up(), 2);
        fs::write(&profile, "first, second").unwrap();
        assert_eq!((catch_up(), catch_up()), (1, 0));
        fs::write(from.join("00000001.next"), "both").unwrap();
        fs::rename(from.join("00000001.next"), profile).unwrap();
        fs::remove_file(detail).unwrap();
        assert_eq!(catch_up(), 1);
    }

    #[test]
    fn only_a_traces_own_names_are_written() {
        let directory = tempfile::tempdir().unwrap();
        let change = FileChange { name: "notes.txt".into(), offset: Some(0), bytes: vec![1] };
        assert!(change.apply(directory.path()).is_err() && files(directory.path()).is_empty());
    }
}
