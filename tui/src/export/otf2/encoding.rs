//! The bytes of OTF2 3.0, as its library writes them.
//!
//! ```text
//! number  how many bytes | the low bytes, little-endian; or ff for undefined
//! record  type | length, one byte or ff and a u64 | fields       (some events have no length)
//! chunk   03 42 | first event: u64 | last event: u64 | record ... | zeros, or 02 01 in the last
//! ```

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

pub const MAGIC: [u8; 2] = [0x03, 0x42];
pub const END: [u8; 2] = [0x02, 0x01];
const HEADER_BYTES: usize = 18;
const LAST_EVENT_OFFSET: u64 = 10;
const TIMESTAMP: u8 = 5;
const TIMESTAMP_BYTES: usize = 9;
/// A type and a number.
const MAX_SHORT_EVENT_BYTES: usize = 10;

#[derive(Clone, Copy)]
pub enum Field {
    Byte(u8),
    Number(u64),
    Undefined,
}

impl Field {
    #[inline]
    pub fn put(self, out: &mut Vec<u8>) {
        match self {
            Self::Byte(byte) => out.push(byte),
            Self::Number(number) => {
                let unused = number.leading_zeros() as usize / 8;
                out.push(8 - unused as u8);
                out.extend_from_slice(&number.to_le_bytes());
                out.truncate(out.len() - unused);
            }
            Self::Undefined => out.push(0xff),
        }
    }
}

/// A file of chunks. It is open only while it is written to, since a run may have more threads
/// than a process can have descriptors.
pub struct Chunks {
    pub events: u64,
    path: PathBuf,
    chunk_bytes: usize,
    /// What is left of the latest chunk.
    room: usize,
    written: u64,
    pending: Vec<u8>,
    /// The offset and last event of each full chunk whose header does not say so yet.
    full: Vec<(u64, u64)>,
    latest_offset: u64,
    latest_ns: Option<u64>,
    /// Whether the latest chunk has a timestamp.
    is_stamped: bool,
}

impl Chunks {
    pub fn new(path: PathBuf, chunk_bytes: usize) -> Self {
        let mut chunks = Self {
            events: 0,
            path,
            chunk_bytes,
            room: 0,
            written: 0,
            pending: Vec::new(),
            full: Vec::new(),
            latest_offset: 0,
            latest_ns: None,
            is_stamped: false,
        };
        chunks.begin_chunk();
        chunks
    }

    /// An event of one of the types that are a number without a length.
    #[inline]
    pub fn put_event(&mut self, at_ns: u64, kind: u8, number: u64) {
        self.stamp(at_ns, MAX_SHORT_EVENT_BYTES);
        let before = self.pending.len();
        self.pending.push(kind);
        Field::Number(number).put(&mut self.pending);
        self.room -= self.pending.len() - before;
        self.events += 1;
    }

    pub fn put_long_event(&mut self, at_ns: u64, kind: u8, fields: &[Field]) {
        let record = record(kind, fields);
        self.stamp(at_ns, record.len());
        self.append(&record);
        self.events += 1;
    }

    /// It must fit a chunk.
    pub fn put_record(&mut self, kind: u8, fields: &[Field]) {
        let record = record(kind, fields);
        self.make_room(record.len());
        self.append(&record);
    }

    pub fn latest_ns(&self) -> Option<u64> {
        self.latest_ns
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let file = File::options().write(true).create(true).truncate(false).open(&self.path)?;
        let pending = std::mem::take(&mut self.pending);
        file.write_all_at(&pending, self.written)?;
        self.written += pending.len() as u64;
        self.full.drain(..).try_for_each(|(offset, last_event)| {
            file.write_all_at(&last_event.to_le_bytes(), offset + LAST_EVENT_OFFSET)
        })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.end_chunk(&END);
        self.flush()
    }

    /// Sets the time for an event of up to `bytes`, in the chunk that will have it.
    #[inline]
    fn stamp(&mut self, at_ns: u64, bytes: usize) {
        self.make_room(TIMESTAMP_BYTES + bytes);
        if self.latest_ns.replace(at_ns) != Some(at_ns) || !self.is_stamped {
            self.is_stamped = true;
            self.append(&[TIMESTAMP]);
            self.append(&at_ns.to_le_bytes());
        }
    }

    #[inline]
    fn append(&mut self, bytes: &[u8]) {
        self.room -= bytes.len();
        self.pending.extend_from_slice(bytes);
    }

    #[inline]
    fn make_room(&mut self, bytes: usize) {
        if bytes + END.len() > self.room {
            self.end_chunk(&vec![0; self.room]);
            self.begin_chunk();
        }
    }

    fn end_chunk(&mut self, ending: &[u8]) {
        self.pending.extend_from_slice(ending);
        self.full.push((self.latest_offset, self.events));
    }

    fn begin_chunk(&mut self) {
        self.latest_offset = self.written + self.pending.len() as u64;
        self.pending.extend(MAGIC);
        self.pending.extend([self.events + 1, 0].map(u64::to_le_bytes).as_flattened());
        (self.room, self.is_stamped) = (self.chunk_bytes - HEADER_BYTES, false);
    }
}

fn record(kind: u8, fields: &[Field]) -> Vec<u8> {
    let mut record = Vec::with_capacity(64);
    record.extend([kind, 0xff]);
    fields.iter().for_each(|field| field.put(&mut record));
    match record.len() - 2 {
        length @ ..0xff => record[1] = length as u8,
        length => drop(record.splice(2..2, (length as u64).to_le_bytes())),
    }
    record
}
