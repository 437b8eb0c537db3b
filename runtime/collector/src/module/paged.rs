//! A section of a file, read a page at a time as gimli asks for it. Debug data runs to gigabytes, of
//! which a run needs little, and a mapping would fault if the file were cut short.

use std::borrow::Cow;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use gimli::{Error, LittleEndian, Reader, ReaderOffsetId, Result};

const PAGE_BYTES: usize = 1 << 15;

#[derive(Debug)]
enum Content {
    Whole(Vec<u8>),
    Pages { file: Arc<File>, start: u64, bytes: usize, pages: Vec<OnceLock<Option<Vec<u8>>>> },
}

#[derive(Clone, Debug)]
pub struct Paged {
    content: Arc<Content>,
    rest: Range<usize>,
}

impl Paged {
    pub fn whole(bytes: Vec<u8>) -> Self {
        Self { rest: 0..bytes.len(), content: Content::Whole(bytes).into() }
    }

    pub fn of(file: Arc<File>, start: u64, bytes: usize) -> Self {
        let pages = vec![OnceLock::new(); bytes.div_ceil(PAGE_BYTES)];
        Self { rest: 0..bytes, content: Content::Pages { file, start, bytes, pages }.into() }
    }

    fn cut_short(&self) -> Error {
        Error::UnexpectedEof(self.offset_id())
    }

    /// The first bytes of what is left, and at least one.
    fn front(&self) -> Result<&[u8]> {
        let Range { start: at, end } = self.rest;
        let front = match &*self.content {
            _ if at == end => None,
            Content::Whole(bytes) => Some(&bytes[at..]),
            Content::Pages { file, start, bytes, pages } => {
                let page_at = at - at % PAGE_BYTES;
                let page = pages[at / PAGE_BYTES].get_or_init(|| {
                    let mut page = vec![0; PAGE_BYTES.min(bytes - page_at)];
                    file.read_exact_at(&mut page, start + page_at as u64).ok().map(|()| page)
                });
                page.as_ref().map(|page| &page[at - page_at..])
            }
        };
        front.map(|front| &front[..front.len().min(end - at)]).ok_or_else(|| self.cut_short())
    }

    fn end_after(&self, bytes: usize) -> Result<usize> {
        (bytes <= self.len()).then(|| self.rest.start + bytes).ok_or_else(|| self.cut_short())
    }
}

impl Reader for Paged {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        self.rest.len()
    }

    fn empty(&mut self) {
        self.rest.end = self.rest.start;
    }

    fn truncate(&mut self, bytes: usize) -> Result<()> {
        self.rest.end = self.end_after(bytes)?;
        Ok(())
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.rest.start - base.rest.start
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.rest.start as u64)
    }

    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let mut rest = self.clone();
        loop {
            let front = rest.front()?;
            match front.iter().position(|&it| it == byte) {
                Some(at) => return Ok(rest.offset_from(self) + at),
                None => rest.rest.start += front.len(),
            }
        }
    }

    fn skip(&mut self, bytes: usize) -> Result<()> {
        self.rest.start = self.end_after(bytes)?;
        Ok(())
    }

    fn split(&mut self, bytes: usize) -> Result<Self> {
        let mut first = self.clone();
        first.truncate(bytes)?;
        self.rest.start = first.rest.end;
        Ok(first)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let mut bytes = vec![0; self.len()];
        self.clone().read_slice(&mut bytes)?;
        Ok(bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        String::from_utf8(self.to_slice()?.into_owned()).map(Cow::from).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(&self.to_slice()?).into_owned().into())
    }

    #[inline]
    fn read_slice(&mut self, mut into: &mut [u8]) -> Result<()> {
        while !into.is_empty() {
            let front = self.front()?;
            let bytes = front.len().min(into.len());
            into[..bytes].copy_from_slice(&front[..bytes]);
            self.rest.start += bytes;
            into = &mut into[bytes..];
        }
        Ok(())
    }
}
