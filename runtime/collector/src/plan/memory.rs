//! A module's segments as the loader maps them, before relocation.

use std::ops::Range;

use crate::arch;
use crate::module::elf::{Elf, Segment};

pub struct Memory<'a> {
    pub segments: Vec<(Segment, &'a [u8])>,
    /// As [`Elf::code_ranges`].
    pub code: Vec<Range<u64>>,
    pub span: Range<u64>,
    /// Whether a plain number can be an address.
    pub has_fixed_address: bool,
    /// As [`arch::text_guard`].
    #[cfg_attr(target_arch = "x86_64", expect(dead_code, reason = "its marks always stay"))]
    pub text_guard: u32,
}

impl<'a> Memory<'a> {
    /// `contents` are those of the segments.
    pub fn new(elf: &Elf, contents: &'a [Vec<u8>]) -> Self {
        Self {
            segments: elf
                .segments
                .iter()
                .cloned()
                .zip(contents.iter().map(Vec::as_slice))
                .collect(),
            code: elf.code_ranges(),
            span: elf.span.clone(),
            has_fixed_address: elf.has_fixed_address(),
            text_guard: arch::text_guard(elf),
        }
    }

    /// From `address` to the end of its segment.
    pub fn from(&self, address: u64) -> &'a [u8] {
        let found = self.segments.iter().find(|(segment, _)| segment.range.contains(&address));
        found.map_or(&[], |(segment, bytes)| &bytes[(address - segment.range.start) as usize..])
    }

    /// Cut short where the segment ends.
    pub fn get(&self, range: Range<u64>) -> &'a [u8] {
        let bytes = self.from(range.start);
        &bytes[..bytes.len().min(range.end.saturating_sub(range.start) as usize)]
    }

    pub fn is_code(&self, address: u64) -> bool {
        let next = self.code.get(self.code.partition_point(|code| code.end <= address));
        next.is_some_and(|code| code.start <= address)
    }
}
