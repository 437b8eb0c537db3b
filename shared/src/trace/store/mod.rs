//! Writes one collector's part of a trace, within a budget and whatever the disk does.
//!
//! Blocks and summaries go to the open segment. When it closes, the sum of its summaries goes to
//! the profile file, and from then on the segment may be deleted.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::mem;
use std::path::Path;

use rustix::fs::MemfdFlags;

use super::chunk::{self, Appender, kind};
use super::detail::{Detail, Entry};
use super::directory::{Directory, Name, SegmentId};
use super::pack::Packer;
use super::summaries::{self, Closed, ProfileFile};
use super::window::Painter;
use super::{ENDED_THREADS, Error, LIVE_ENDED_THREADS};
use crate::events::EventBlock;
use crate::ids::HostId;
use crate::profile::{Notice, Profile, Span};
use crate::timeline::{Query, Window};

/// The history that is kept without a directory.
const MEMORY_BYTES: u64 = 16 << 20;
/// A segment closes at either limit. They bound what a reader has to scan after a crash.
const MAX_SEGMENT_BYTES: u64 = 16 << 20;
const MAX_SEGMENT_CHUNKS: u32 = 8192;

/// It also closes at this many ended threads, whose figures wait in memory until then.
const MAX_SEGMENT_ENDED_THREADS: usize = 256;

/// The disk has refused something since the last call of [`Store::take_failure`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub notice: Notice,
    pub lost_events: u64,
}

#[derive(Default)]
struct OpenSegment {
    /// Made with the first chunk.
    file: Option<Appender>,
    chunks: u32,
    events: u64,
    /// The sum of its summaries, and of any that it could not take.
    summary: Profile,
    /// It takes no more chunks, and waits for its summary to reach the profile file.
    closed: Option<Closed>,
}

struct ClosedSegment {
    id: SegmentId,
    bytes: u64,
    summary_bytes: u64,
    events: u64,
}

pub struct Store {
    budget: u64,
    id: SegmentId,
    open: OpenSegment,
    closed: VecDeque<ClosedSegment>,
    closed_bytes: u64,
    /// `None` without a directory.
    profile_file: Option<ProfileFile>,
    /// A write has failed, so blocks are not even tried until the next summary.
    dropping: bool,
    finished: bool,
    failure: Option<Failure>,
    /// About the latest write that failed.
    complaint: Notice,
    detail: Detail,
    painter: Painter,
    packer: Packer,
    buffer: Vec<u8>,
}

impl Store {
    /// `directory` comes from [`super::create_directory`]. Without one, only a recent history is
    /// kept, in memory. Without a `budget`, nothing is deleted unless the disk fills.
    pub fn new(directory: Option<&Path>, host: HostId, budget: Option<u64>) -> Result<Self, Error> {
        let budget = if directory.is_some() { budget.unwrap_or(u64::MAX) } else { MEMORY_BYTES };
        Self::create(directory, host, budget).map_err(|cause| {
            let path = directory.unwrap_or(Path::new("memory")).into();
            match cause.kind() {
                ErrorKind::AlreadyExists => Error::InUse { path },
                _ => Error::Unwritable { path, cause },
            }
        })
    }

    fn create(directory: Option<&Path>, host: HostId, budget: u64) -> io::Result<Self> {
        let directory = directory.map(Directory::open).transpose()?;
        let create = |directory| ProfileFile::create(directory, host, budget);
        Ok(Self {
            budget,
            id: SegmentId { host, number: 0 },
            open: OpenSegment::default(),
            closed: VecDeque::new(),
            closed_bytes: 0,
            profile_file: directory.as_ref().map(create).transpose()?,
            dropping: false,
            finished: false,
            failure: None,
            complaint: Notice(String::new()),
            detail: Detail::new(directory, LIVE_ENDED_THREADS),
            painter: Painter::default(),
            packer: Packer::new()?,
            buffer: Vec::new(),
        })
    }

    pub fn add_block(&mut self, block: EventBlock) {
        if self.finished {
            return;
        }
        let events = count_events(&block.codes);
        if self.dropping || self.open.closed.is_some() {
            self.detail.lose_block(block.thread);
            return self.lose(events);
        }
        let (thread, span) = (block.thread, block.span);
        let bytes = block.bytes() as u64;
        chunk::build(&mut self.buffer, kind::EVENTS, |out| self.packer.put_block(block, out));
        match self.append() {
            Ok(offset) => {
                self.detail.add_block(self.id, thread, Entry { span, offset, bytes });
                self.open.events += events;
                self.close_if_full();
            }
            Err(error) => {
                self.detail.lose_block(thread);
                self.fail(&error, events);
            }
        }
    }

    /// The summary has been written when this returns, unless the disk refuses it. Then it is kept,
    /// and written with a later one.
    pub fn add_summary(&mut self, summary: &Profile) {
        if self.finished {
            return;
        }
        self.dropping = false;
        self.detail.add_summary(summary);
        if self.profile_file.is_none() {
            return;
        }
        self.open.summary.merge(summary);
        if self.open.closed.is_some() {
            fold_short_threads(&mut self.open.summary);
            return self.close_segment();
        }
        chunk::build(&mut self.buffer, kind::SUMMARY, |out| self.packer.put(summary, out));
        let appended = self.append();
        let ended = self.open.summary.threads.values().filter_map(|thread| thread.ended_ns);
        match appended {
            Ok(_) if ended.count() >= MAX_SEGMENT_ENDED_THREADS => self.close_segment(),
            Ok(_) => self.close_if_full(),
            Err(error) => {
                self.fail(&error, 0);
                self.close_segment();
            }
        }
    }

    /// Closes the trace. Later blocks and summaries are ignored, but queries still work.
    pub fn finish(&mut self) {
        if mem::replace(&mut self.finished, true) {
            return;
        }
        // No later summary will bring this back.
        if let Some(Failure { notice, lost_events }) = &self.failure {
            self.open.summary.notices.insert(notice.clone());
            self.open.summary.lost_events += lost_events;
        }
        self.close_segment();
        if self.open.closed.is_none()
            && let Some(Err(error)) = self.profile_file.as_mut().map(ProfileFile::end)
        {
            self.fail(&error, 0);
        }
    }

    /// For a collector that shares the budget with more and more others.
    pub fn set_budget(&mut self, bytes: u64) {
        if self.profile_file.is_some() {
            self.budget = bytes;
        }
    }

    pub fn take_failure(&mut self) -> Option<Failure> {
        self.failure.take()
    }

    pub fn timeline(&mut self, query: &Query) -> Window {
        self.painter.window(&mut self.detail, query)
    }

    fn fail(&mut self, error: &io::Error, lost_events: u64) {
        self.dropping = true;
        self.complaint = Notice(format!("Parts of the trace could not be written: {error}."));
        self.lose(lost_events);
    }

    fn lose(&mut self, events: u64) {
        let failure = || Failure { notice: self.complaint.clone(), lost_events: 0 };
        self.failure.get_or_insert_with(failure).lost_events += events;
    }

    /// Appends the chunk in the buffer to the open segment, and returns its offset.
    fn append(&mut self) -> io::Result<u64> {
        self.make_room(self.buffer.len() as u64 + chunk::FILE_HEADER_BYTES);
        let file = match &mut self.open.file {
            Some(file) => file,
            None => {
                let file = match &self.detail.directory {
                    Some(directory) => directory.create(Name::Detail(self.id))?,
                    None => {
                        let memory = rustix::fs::memfd_create("vtop-detail", MemfdFlags::CLOEXEC)?;
                        let file = std::fs::File::from(memory);
                        self.detail.add_file(self.id, file.try_clone()?);
                        Appender::new(file)?
                    }
                };
                self.open.file.insert(file)
            }
        };
        let offset = file.append(&self.buffer)?;
        self.open.chunks += 1;
        Ok(offset)
    }

    fn open_bytes(&self) -> u64 {
        self.open.file.as_ref().map_or(0, |file| file.bytes)
    }

    /// Deletes the oldest detail until `bytes` more fit the budget, or there is none left.
    fn make_room(&mut self, bytes: u64) {
        let profile_bytes = self.profile_file.as_ref().map_or(0, ProfileFile::bytes);
        let needed = bytes + profile_bytes + self.open_bytes();
        while self.closed_bytes + needed > self.budget && self.delete_oldest().is_some() {}
    }

    /// Returns how many events went with it.
    fn delete_oldest(&mut self) -> Option<u64> {
        let segment = self.closed.pop_front()?;
        self.detail.remove(segment.id);
        self.closed_bytes -= segment.bytes;
        if let Some(file) = &mut self.profile_file {
            file.orphan_bytes += segment.summary_bytes;
        }
        Some(segment.events)
    }

    /// The last resort, since its summaries go too: only if their sum, of `needed_bytes`, will
    /// easily fit in its place.
    fn delete_open(&mut self, needed_bytes: u64) -> Option<u64> {
        self.open.file.take_if(|file| file.bytes >= 2 * needed_bytes + 4096)?;
        self.detail.remove(self.id);
        Some(mem::take(&mut self.open.events))
    }

    fn close_if_full(&mut self) {
        let max_bytes = (self.budget / 16).min(MAX_SEGMENT_BYTES);
        if self.open_bytes() >= max_bytes || self.open.chunks >= MAX_SEGMENT_CHUNKS {
            self.close_segment();
        }
    }

    /// If the profile file refuses the summary, the segment stays, and this is called again.
    fn close_segment(&mut self) {
        let closed = self.open.closed.take().unwrap_or_else(|| self.write_index());
        let summary_bytes = match self.write_merged(&closed) {
            Ok(bytes) => bytes,
            Err(error) => {
                self.open.closed = Some(closed);
                return self.fail(&error, 0);
            }
        };
        let OpenSegment { file, events, .. } = mem::take(&mut self.open);
        let bytes = file.map_or(0, |file| file.bytes);
        self.closed.push_back(ClosedSegment { id: self.id, bytes, summary_bytes, events });
        self.closed_bytes += bytes;
        self.id.number += 1;
        self.dropping = false;
        self.make_room(0);
        self.compact_if_due();
    }

    fn write_index(&mut self) -> Closed {
        let index = self.detail.open_index(self.id);
        let threads = index.iter().filter_map(|(&thread, entries)| {
            let (first, last) = (entries.first()?.span, entries.last()?.span);
            Some((thread, Span { start_ns: first.start_ns, end_ns: last.end_ns }))
        });
        let mut index_offset = 0;
        if !index.is_empty() {
            chunk::build(&mut self.buffer, kind::INDEX, |out| self.packer.put(&*index, out));
            // A reader can rebuild an index that is missing.
            index_offset = self.append().unwrap_or(0);
        }
        self.detail.close(self.id, index_offset);
        let (number, bytes) = (self.id.number, self.open_bytes());
        let behind = self.detail.lives.iter().filter(|(_, life)| {
            life.is_behind && life.ended_ns.is_none_or(|ns| ns >= self.open.summary.span.start_ns)
        });
        let (threads, behind) = (threads.collect(), behind.map(|(&thread, _)| thread).collect());
        Closed { first: number, last: number, bytes, index_offset, threads, behind }
    }

    /// Returns the size of what was written. On a full disk, old detail makes way.
    fn write_merged(&mut self, closed: &Closed) -> io::Result<u64> {
        summaries::encode(&mut self.packer, closed, &self.open.summary, &mut self.buffer);
        let bytes = self.buffer.len() as u64;
        self.make_room(bytes);
        while let Some(Err(error)) =
            self.profile_file.as_mut().map(|file| file.append(&self.buffer))
        {
            let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
            match is_full
                .then(|| self.delete_oldest().or_else(|| self.delete_open(bytes)))
                .flatten()
            {
                Some(events) => self.fail(&error, events),
                None => return Err(error),
            }
        }
        Ok(bytes)
    }

    fn compact_if_due(&mut self) {
        let Some(due) = self.profile_file.as_ref().filter(|file| file.wants_compaction()) else {
            return;
        };
        // The old file and the new exist side by side for a moment.
        self.make_room(due.bytes());
        let oldest = self.closed.front().map_or(self.id, |segment| segment.id);
        if let (Some(file), Some(directory)) = (&mut self.profile_file, &self.detail.directory) {
            file.compact(directory, &mut self.packer, oldest.number);
        }
    }
}

/// Each code ends in the one byte of it that is below 0x80.
fn count_events(codes: &[u8]) -> u64 {
    // Sums that fit a byte let the compiler count a vector at a time.
    let count =
        |codes: &[u8]| codes.iter().map(|&byte| u8::from(byte < 0x80)).fold(0, u8::wrapping_add);
    codes.chunks(224).map(|codes| u64::from(count(codes))).sum()
}

/// Keeps a summary that waits for the disk from growing. A thread that earlier summaries know of
/// must stay itself, or a reader would count it twice.
fn fold_short_threads(summary: &mut Profile) {
    let start_ns = summary.span.start_ns;
    let (older, newer): (BTreeMap<_, _>, _) = (mem::take(&mut summary.threads).into_iter())
        .partition(|(key, thread)| thread.started_ns <= start_ns && !key.is_folded());
    let processes: Vec<_> = (older.keys())
        .filter_map(|key| Some((key.image, summary.processes.get(&key.image)?.clone())))
        .collect();
    summary.threads = newer;
    summary.fold_ended(ENDED_THREADS);
    summary.threads.extend(older);
    summary.processes.extend(processes);
}

#[cfg(test)]
mod tests;
