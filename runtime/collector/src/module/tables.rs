//! Flat tables in one mapped file, which is used as it is: nothing is parsed or copied.
//!
//! ```text
//! | table | table | ... | each one's size | their number | checksum, plus the key |
//! ```
//!
//! Every table is padded to a word. The first starts the file, so a program can map it too.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytemuck::Pod;
use memmap2::{Mmap, MmapOptions};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

const WORD_BYTES: usize = size_of::<u64>();

pub struct Tables {
    /// Nobody can write through it.
    pub file: File,
    pub checksum: u64,
    mapping: Mmap,
    ranges: Vec<Range<usize>>,
}

/// `key` ties the file to the name that it is kept under.
pub fn write(mut file: &File, key: u64, tables: &[&[u8]]) -> io::Result<()> {
    let sizes = tables.iter().map(|table| table.len()).chain([tables.len()]);
    let sizes = Vec::from_iter(sizes.flat_map(|size| (size as u64).to_ne_bytes()));
    let padding = |table: &[u8]| &[0; WORD_BYTES][..table.len().wrapping_neg() % WORD_BYTES];
    let pieces = tables.iter().flat_map(|&table| [table, padding(table)]).chain([&sizes[..]]);
    let mut hasher = Xxh3::new();
    pieces.clone().for_each(|piece| hasher.update(piece));
    let end = hasher.digest().wrapping_add(key).to_ne_bytes();
    let mut pieces = Vec::from_iter(pieces.chain([&end[..]]).map(IoSlice::new));
    let mut rest = &mut pieces[..];
    while !rest.is_empty() {
        match file.write_vectored(rest)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut rest, written),
        }
    }
    Ok(())
}

/// A file in memory, which nothing can change once `fill` has written it.
pub fn sealed(fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = File::from(memfd_create("vtop-plan", flags)?);
    fill(&file)?;
    // Older kernels refuse even a read-only shared mapping of a file with the plain write seal.
    let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::FUTURE_WRITE | SealFlags::SEAL;
    fcntl_add_seals(&file, seals)?;
    Ok(file)
}

impl Tables {
    pub fn in_memory(tables: &[&[u8]]) -> io::Result<Arc<Self>> {
        Self::map(sealed(|file| write(file, 0, tables))?, 0)
    }

    /// `file` is sealed, or is one of the cache's, which are replaced but never written to.
    #[expect(unsafe_code, reason = "a mapping is safe only while its file stays as it is")]
    pub fn map(file: File, key: u64) -> io::Result<Arc<Self>> {
        // SAFETY: see above.
        let mapping = unsafe { MmapOptions::new().populate().map(&file) }?;
        let (checksum, ranges) = check(&mapping, key).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Arc::new(Self { file, checksum, mapping, ranges }))
    }

    /// Empty if there is none at `index`.
    pub fn get<T>(self: &Arc<Self>, index: usize) -> Table<T> {
        let range = self.ranges.get(index).cloned().unwrap_or_default();
        Table { tables: Some(Arc::clone(self)), range, items: PhantomData }
    }
}

/// Returns the checksum and where each table is, unless the file is damaged.
fn check(bytes: &[u8], key: u64) -> Option<(u64, Vec<Range<usize>>)> {
    let (&stored, content) = bytemuck::try_cast_slice::<_, u64>(bytes).ok()?.split_last()?;
    let checksum = xxh3_64(bytemuck::cast_slice(content));
    let (&count, content) =
        content.split_last().filter(|_| checksum.wrapping_add(key) == stored)?;
    let sizes = &content[content.len().checked_sub(count as usize)?..];
    let ranges = sizes.iter().scan(0, |start, &size| {
        let range = *start..*start + size as usize;
        *start = range.end.next_multiple_of(WORD_BYTES);
        Some(range)
    });
    Some((checksum, ranges.collect()))
}

#[derive(Clone, Default)]
pub struct Table<T> {
    tables: Option<Arc<Tables>>,
    range: Range<usize>,
    items: PhantomData<T>,
}

impl<T: Pod> Deref for Table<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.tables.as_ref().map_or(&[], |it| bytemuck::cast_slice(&it.mapping[self.range.clone()]))
    }
}
