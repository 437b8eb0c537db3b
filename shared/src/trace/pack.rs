//! Compression, with a limit on how far a packed piece may expand.
//!
//! ```text
//! piece   expanded length, or 0 if stored as it is | length | bytes
//! ```

use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::{CParameter, ParamSwitch, compress_bound};

use super::stored::{Stored, take_sized};
use crate::events::{EventBlock, ThreadState};
use crate::ids::{RegionId, ThreadKey};
use crate::profile::Span;

/// Below this, zstd's own header eats the gain.
const MIN_PACKED_BYTES: usize = 96;

/// Any piece may expand this much, plus its allowance.
const MAX_RATIO: usize = 64;
const VALUE_ALLOWANCE: usize = 16 << 10;
/// A tight loop packs to almost nothing, so a whole column must fit.
const COLUMN_ALLOWANCE: usize = 1 << 20;

fn max_expanded(packed_bytes: usize, allowance: usize) -> usize {
    (packed_bytes.saturating_mul(MAX_RATIO).saturating_add(allowance)).min(1 << 30)
}

/// An event block without its events.
#[derive(Clone, Debug, Default)]
pub struct Head {
    pub thread: ThreadKey,
    pub span: Span,
    pub state: ThreadState,
    pub depth: u32,
    pub open: Vec<(RegionId, u64)>,
    pub regions: Vec<RegionId>,
}

super::stored::record!(Head: thread, span, state, depth, open, regions);

pub struct Packer {
    general: Compressor<'static>,
    /// Gaps are noise, so this one does little but Huffman coding. Level 1 finds short repeats in
    /// them, which takes up to four times as long and saves nothing.
    noise: Compressor<'static>,
    plain: Vec<u8>,
    packed: Vec<u8>,
}

impl Packer {
    pub fn new() -> std::io::Result<Self> {
        let mut noise = Compressor::new(-10_000)?;
        noise.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
        Ok(Self { general: Compressor::new(1)?, noise, plain: Vec::new(), packed: Vec::new() })
    }

    pub fn put(&mut self, value: &impl Stored, out: &mut Vec<u8>) {
        self.plain.clear();
        value.put(&mut self.plain);
        put_piece(&mut self.general, &self.plain, VALUE_ALLOWANCE, &mut self.packed, out);
    }

    pub fn put_block(&mut self, block: EventBlock, out: &mut Vec<u8>) {
        let EventBlock { thread, span, state, depth, open, regions, codes, gaps, points } = block;
        self.put(&Head { thread, span, state, depth, open, regions }, out);
        put_piece(&mut self.general, &codes, COLUMN_ALLOWANCE, &mut self.packed, out);
        put_piece(&mut self.noise, &gaps, COLUMN_ALLOWANCE, &mut self.packed, out);
        if !points.is_empty() {
            put_piece(&mut self.general, &points, COLUMN_ALLOWANCE, &mut self.packed, out);
        }
    }
}

fn put_piece(
    compressor: &mut Compressor,
    plain: &[u8],
    allowance: usize,
    packed: &mut Vec<u8>,
    out: &mut Vec<u8>,
) {
    packed.clear();
    packed.reserve(compress_bound(plain.len()));
    let pays = plain.len() >= MIN_PACKED_BYTES
        && compressor.compress_to_buffer(plain, packed).is_ok()
        && (packed.len() + 1..=max_expanded(packed.len(), allowance)).contains(&plain.len());
    let (expanded, bytes) = if pays { (plain.len(), &packed[..]) } else { (0, plain) };
    (expanded as u64, bytes.len() as u64).put(out);
    out.extend_from_slice(bytes);
}

/// Each method returns `None` for bytes that make no sense.
#[derive(Default)]
pub struct Unpacker(Decompressor<'static>);

impl Unpacker {
    pub fn take<T: Stored>(&mut self, input: &mut &[u8]) -> Option<T> {
        T::take(&mut &self.take_piece(input, VALUE_ALLOWANCE)?[..])
    }

    pub fn block(&mut self, mut payload: &[u8]) -> Option<EventBlock> {
        let Head { thread, span, state, depth, open, regions } = self.take(&mut payload)?;
        let codes = self.take_piece(&mut payload, COLUMN_ALLOWANCE)?;
        let gaps = self.take_piece(&mut payload, COLUMN_ALLOWANCE)?;
        let points = match payload {
            [] => Vec::new(),
            _ => self.take_piece(&mut payload, COLUMN_ALLOWANCE)?,
        };
        Some(EventBlock { thread, span, state, depth, open, regions, codes, gaps, points })
    }

    /// A block's head and the size of its events, which stay packed.
    pub fn head(&mut self, mut payload: &[u8]) -> Option<(Head, u64)> {
        let head = self.take(&mut payload)?;
        let size = |rest: &mut &[u8]| Some(u64::take(rest)?.max(take_sized(rest)?.len() as u64));
        let events = size(&mut payload)?.checked_add(size(&mut payload)?)?;
        let points = if payload.is_empty() { 0 } else { size(&mut payload)? };
        Some((head, events.checked_add(points)?))
    }

    fn take_piece(&mut self, input: &mut &[u8], allowance: usize) -> Option<Vec<u8>> {
        let expanded = usize::try_from(u64::take(input)?).ok()?;
        let bytes = take_sized(input)?;
        if expanded == 0 {
            return Some(bytes.into());
        }
        if expanded > max_expanded(bytes.len(), allowance) {
            return None;
        }
        self.0.decompress(bytes, expanded).ok().filter(|plain| plain.len() == expanded)
    }
}
