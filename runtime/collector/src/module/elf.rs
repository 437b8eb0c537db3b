//! The parts of an ELF file, read on demand. Section headers are optional, as they are to the loader.

use std::fs::File;
use std::ops::Range;

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, SectionTable};
use object::{CompressedData, CompressionFormat, LittleEndian, ReadCache, ReadRef, StringTable};

use super::ModuleError;
use crate::arch;

pub const LE: LittleEndian = LittleEndian;
/// No program is loaded above this, and sums of such addresses cannot overflow.
const ADDRESS_LIMIT: u64 = 1 << 56;
/// The most that is read of one segment or section.
const READ_LIMIT_BYTES: u64 = 1 << 31;

/// Real files have about a dozen, and each may ask for the whole file to be read.
const PROGRAM_HEADER_LIMIT: usize = 128;

type Header = FileHeader64<LittleEndian>;
type Reader<'a> = &'a ReadCache<&'a File>;
pub type Section = SectionHeader64<LittleEndian>;

#[derive(Clone, Debug)]
pub struct Segment {
    /// The part that comes from the file.
    pub range: Range<u64>,
    file_offset: u64,
    flags: u32,
}

impl Segment {
    pub fn is_text(&self) -> bool {
        self.flags & (elf::PF_R | elf::PF_X) == elf::PF_R | elf::PF_X
    }

    /// Where the bytes that are loaded at `range` start in the file, if they are this segment's.
    pub fn file_offset_of(&self, range: &Range<u64>) -> Option<u64> {
        encloses(&self.range, range)
            .then(|| self.file_offset.checked_add(range.start - self.range.start))?
    }

    pub fn is_writable(&self) -> bool {
        self.flags & elf::PF_W != 0
    }
}

pub struct Elf<'a> {
    reader: Reader<'a>,
    header: &'a Header,
    program_headers: &'a [ProgramHeader64<LittleEndian>],
    sections: SectionTable<'a, Header>,
    dynamic: &'a [Dyn64<LittleEndian>],
    /// In address order, without overlap.
    pub segments: Vec<Segment>,
    pub span: Range<u64>,
}

impl<'a> Elf<'a> {
    pub fn parse(reader: Reader<'a>) -> Result<Self, ModuleError> {
        let elf = Self::parse_debug_file(reader)?;
        let file_bytes = reader.len().unwrap_or(0);
        let is_cut = |segment: &Segment| {
            let bytes = segment.range.end - segment.range.start;
            bytes > 0 && segment.file_offset.saturating_add(bytes) > file_bytes
        };
        if elf.segments.iter().any(is_cut) {
            return Err(ModuleError::Damaged("a segment lies past the end of the file".into()));
        }
        Ok(elf)
    }

    /// As [`Self::parse`], but the segments' content may be missing.
    pub fn parse_debug_file(reader: Reader<'a>) -> Result<Self, ModuleError> {
        let header = Header::parse(reader).map_err(|_| ModuleError::Foreign)?;
        let is_loadable = matches!(header.e_type(LE), elf::ET_EXEC | elf::ET_DYN);
        if !header.is_little_endian() || header.e_machine(LE) != arch::MACHINE || !is_loadable {
            return Err(ModuleError::Foreign);
        }
        let program_headers = header.program_headers(LE, reader)?;
        if program_headers.len() > PROGRAM_HEADER_LIMIT {
            return Err(ModuleError::Damaged("too many program headers".into()));
        }
        let (mut segments, mut end) = (Vec::new(), 0);
        for load in program_headers.iter().filter(|header| header.p_type(LE) == elf::PT_LOAD) {
            let start = load.p_vaddr(LE);
            let memory_end = start.saturating_add(load.p_memsz(LE));
            if start < end || memory_end > ADDRESS_LIMIT || load.p_filesz(LE) > load.p_memsz(LE) {
                return Err(ModuleError::Damaged("a segment has an impossible place".into()));
            }
            end = memory_end;
            let range = start..start + load.p_filesz(LE);
            segments.push(Segment {
                range,
                file_offset: load.p_offset(LE),
                flags: load.p_flags(LE),
            });
        }
        let first = segments.first().ok_or(ModuleError::Damaged("nothing to load".into()))?;
        let span = first.range.start..end;
        let dynamic = program_headers.iter().find_map(|header| header.dynamic(LE, reader).ok()?);
        let sections = read_sections(header, reader).unwrap_or_default();
        let dynamic = dynamic.unwrap_or_default();
        Ok(Self { reader, header, program_headers, sections, dynamic, segments, span })
    }

    fn read(&self, offset: u64, bytes: u64) -> Option<&'a [u8]> {
        (bytes <= READ_LIMIT_BYTES).then(|| self.reader.read_bytes_at(offset, bytes).ok())?
    }

    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.range.contains(&address))
    }

    /// What is loaded at `address`: `bytes` of it, or less where its segment ends.
    pub fn loaded(&self, address: u64, bytes: u64) -> Option<&'a [u8]> {
        let segment = self.segment_at(address)?;
        let offset = segment.file_offset.checked_add(address - segment.range.start)?;
        self.read(offset, bytes.min(segment.range.end - address))
    }

    pub fn program_header(&self, kind: u32) -> Option<Range<u64>> {
        let header = self.program_headers.iter().find(|header| header.p_type(LE) == kind)?;
        range_of(header.p_vaddr(LE), header.p_filesz(LE))
    }

    pub fn dynamic_address(&self) -> Option<u64> {
        Some(self.program_header(elf::PT_DYNAMIC)?.start)
    }

    pub fn dynamic_value(&self, tag: u32) -> Option<u64> {
        let mut entries = self.dynamic.iter().take_while(|entry| entry.d_tag(LE) != 0);
        entries.find(|entry| entry.tag32(LE) == Some(tag)).map(|entry| entry.d_val(LE))
    }

    /// The table that one dynamic tag points to and another gives the size of.
    pub fn dynamic_table(&self, address_tag: u32, size_tag: u32) -> Option<&'a [u8]> {
        self.loaded(self.dynamic_value(address_tag)?, self.dynamic_value(size_tag)?)
    }

    fn has_flag(&self, tag: u32, flag: u32) -> bool {
        self.dynamic_value(tag).is_some_and(|flags| flags & u64::from(flag) != 0)
    }

    pub fn soname(&self) -> Option<&'a [u8]> {
        let strings = self.dynamic_table(elf::DT_STRTAB, elf::DT_STRSZ)?;
        string_at(strings, self.dynamic_value(elf::DT_SONAME)? as usize)
    }

    fn notes(&self) -> impl Iterator<Item = object::read::elf::Note<'a, Header>> {
        (self.program_headers.iter())
            .filter_map(|header| header.notes(LE, self.reader).ok()?)
            .flat_map(|notes| notes.map_while(Result::ok))
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        self.notes()
            .find(|note| {
                note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID
            })
            .map(|note| note.desc())
    }

    /// A 32-bit property from `.note.gnu.property`.
    #[cfg_attr(target_arch = "x86_64", expect(dead_code, reason = "none matters there"))]
    pub fn property(&self, kind: u32) -> Option<u32> {
        let mut properties = (self.notes().filter_map(|note| note.gnu_properties(LE)))
            .flat_map(|properties| properties.map_while(Result::ok));
        properties.find(|property| property.pr_type() == kind)?.data_u32(LE).ok()
    }

    pub fn entry(&self) -> u64 {
        self.header.e_entry(LE)
    }

    pub fn has_fixed_address(&self) -> bool {
        self.header.e_type(LE) == elf::ET_EXEC
    }

    pub fn is_executable(&self) -> bool {
        self.has_fixed_address()
            || self.has_flag(elf::DT_FLAGS_1, elf::DF_1_PIE)
            || (self.program_header(elf::PT_INTERP).is_some() && self.soname().is_none())
    }

    pub fn is_static(&self) -> bool {
        self.is_executable() && self.program_header(elf::PT_INTERP).is_none()
    }

    pub fn has_text_relocations(&self) -> bool {
        self.dynamic_value(elf::DT_TEXTREL).is_some()
            || self.has_flag(elf::DT_FLAGS, elf::DF_TEXTREL)
    }

    pub fn section(&self, name: &str) -> Option<&'a Section> {
        Some(self.sections.section_by_name(LE, name.as_bytes())?.1)
    }

    pub fn section_range(&self, name: &str) -> Option<Range<u64>> {
        self.section(name).and_then(section_range)
    }

    pub fn section_of_type(&self, kind: u32) -> Option<&'a Section> {
        self.sections.iter().find(|section| section.sh_type(LE) == kind)
    }

    pub fn linked_section(&self, section: &Section) -> Option<&'a Section> {
        self.sections.section(section.link(LE)).ok()
    }

    pub fn section_data(&self, section: &Section) -> Option<&'a [u8]> {
        let (offset, bytes) = section.file_range(LE)?;
        self.read(offset, bytes)
    }

    /// `None` also for a section that is not compressed.
    pub fn decompressed(&self, section: &Section) -> Option<Vec<u8>> {
        let (header, offset, bytes) = section.compression(LE, self.reader).ok()??;
        let format = match header.ch_type.get(LE) {
            elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
            elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
            _ => return None,
        };
        let uncompressed_size =
            Some(header.ch_size.get(LE)).filter(|&it| it <= READ_LIMIT_BYTES)?;
        let data = CompressedData { format, data: self.read(offset, bytes)?, uncompressed_size };
        Some(data.decompress().ok()?.into_owned())
    }

    pub fn text_segments(&self) -> impl Iterator<Item = Range<u64>> {
        self.segments.iter().filter(|segment| segment.is_text()).map(|text| text.range.clone())
    }

    /// Where functions may lie, in address order: the sections of code but for the PLTs, or
    /// failing those, the executable segments.
    pub fn code_ranges(&self) -> Vec<Range<u64>> {
        let is_plt = |section| {
            let name = self.sections.section_name(LE, section).unwrap_or_default();
            name.starts_with(b".plt") || name == b".iplt"
        };
        let mut ranges: Vec<_> = (self.sections.iter())
            .filter(|section| section.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0)
            .filter(|section| !is_plt(section))
            .filter_map(section_range)
            .filter(|code| self.text_segments().any(|text| encloses(&text, code)))
            .collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| later.start < earlier.end);
        if ranges.is_empty() { self.text_segments().collect() } else { ranges }
    }
}

/// With all their names in one read, where the library would make one for each.
fn read_sections<'a>(header: &'a Header, reader: Reader<'a>) -> Option<SectionTable<'a, Header>> {
    let sections = header.section_headers(LE, reader).ok()?;
    let names = sections.get(header.shstrndx(LE, reader).ok()? as usize)?.data(LE, reader).ok()?;
    Some(SectionTable::new(sections, StringTable::new(names, 0, names.len() as u64)))
}

fn section_range(section: &Section) -> Option<Range<u64>> {
    range_of(section.sh_addr(LE), section.sh_size(LE))
}

/// `None` for a range that no program can have.
pub fn range_of(start: u64, bytes: u64) -> Option<Range<u64>> {
    start.checked_add(bytes).filter(|&end| end <= ADDRESS_LIMIT).map(|end| start..end)
}

pub fn encloses(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

pub fn string_at(strings: &[u8], offset: usize) -> Option<&[u8]> {
    let rest = strings.get(offset..)?;
    Some(&rest[..memchr::memchr(0, rest)?])
}
