//! The unwind data in `.eh_frame`, which also tells where the functions of a stripped file are.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice,
    FrameDescriptionEntry, LittleEndian, UnwindSection,
};
use serde::{Deserialize, Serialize};

use super::elf::{Elf, range_of};
use super::tables::Table;

pub type UnwindData = Table<u8>;
pub type UnwindSections = framehop::ExplicitModuleSectionInfo<UnwindData>;
pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Where the sections are that an unwinder needs.
#[derive(Clone, Serialize, Deserialize)]
pub struct UnwindPlaces {
    base: u64,
    text: Option<Range<u64>>,
    got: Option<Range<u64>>,
    frames: Option<Range<u64>>,
    header: Option<Range<u64>>,
}

fn load<'a>(elf: &Elf<'a>, range: &Option<Range<u64>>) -> &'a [u8] {
    range.as_ref().and_then(|it| elf.loaded(it.start, it.end - it.start)).unwrap_or_default()
}

impl UnwindPlaces {
    pub fn of(elf: &Elf) -> Self {
        let header = elf.program_header(object::elf::PT_GNU_EH_FRAME);
        let frames = elf.section_range(".eh_frame").or_else(|| {
            let bases = BaseAddresses::default().set_eh_frame_hdr(header.as_ref()?.start);
            let parsed = EhFrameHdr::new(load(elf, &header), LittleEndian).parse(&bases, 8).ok()?;
            let start = parsed.eh_frame_ptr().direct().ok()?;
            Some(start..elf.segment_at(start)?.range.end)
        });
        let (text, got) = (elf.section_range(".text"), elf.section_range(".got"));
        Self { base: elf.span.start, text, got, frames, header }
    }

    /// `.eh_frame` and `.eh_frame_hdr`. One that is missing is empty.
    pub fn read<'a>(&self, elf: &Elf<'a>) -> [&'a [u8]; 2] {
        [&self.frames, &self.header].map(|range| load(elf, range))
    }

    /// `data` is what [`Self::read`] gave.
    pub fn with_data(self, data: [UnwindData; 2]) -> UnwindSections {
        let [eh_frame, eh_frame_hdr] = data.map(|it| Some(it).filter(|it| !it.is_empty()));
        UnwindSections {
            base_svma: self.base,
            text_svma: self.text,
            got_svma: self.got,
            eh_frame,
            eh_frame_svma: self.frames,
            eh_frame_hdr,
            eh_frame_hdr_svma: self.header,
            ..UnwindSections::default()
        }
    }
}

/// The code that one FDE describes.
pub struct Frame {
    pub range: Range<u64>,
    /// It has a personality routine but no table of handlers, so the routine must find its way by
    /// the frame's address, as LuaJIT's does.
    pub is_known_by_address: bool,
    offset: usize,
}

pub struct Frames<'a> {
    pub section: EhFrame<Bytes<'a>>,
    pub bases: BaseAddresses,
    /// In the order of the section, which is the order in which the compiler wrote the functions.
    pub list: Vec<Frame>,
}

impl<'a> Frames<'a> {
    /// Reads up to the first entry that is damaged.
    pub fn parse(elf: &Elf<'a>, places: &UnwindPlaces) -> Self {
        let start = places.frames.as_ref().map_or(0, |range| range.start);
        let mut section = EhFrame::new(load(elf, &places.frames), LittleEndian);
        section.set_vendor(crate::arch::DWARF_VENDOR);
        let bases = BaseAddresses::default().set_eh_frame(start);
        let mut entries = section.entries(&bases);
        let mut list = Vec::new();
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(EhFrame::cie_from_offset)
                && let Some(range) = range_of(fde.initial_address(), fde.len())
                && !range.is_empty()
            {
                let is_known_by_address = fde.personality().is_some() && !fde.cie().has_lsda();
                list.push(Frame { range, is_known_by_address, offset: fde.offset() });
            }
        }
        Self { section, bases, list }
    }

    pub fn description(&self, frame: u32) -> Option<FrameDescriptionEntry<Bytes<'a>>> {
        let offset = EhFrameOffset(self.list[frame as usize].offset);
        self.section.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset).ok()
    }
}
