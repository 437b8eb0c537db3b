//! Source files and lines, from the DWARF data of a module or of its debug file.
//!
//! An answer may take as long as one compilation unit takes to parse, so the thread that follows the
//! program asks through [`crate::locator`].

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use addr2line::Context;
use gimli::{AttributeValue, Dwarf, SectionId, UnitOffset, UnitRef};
use object::ReadCache;
use object::read::elf::SectionHeader;
use vtop_shared::profile::Source;

use super::elf::{Elf, LE};
use super::paged::Paged;
use super::symbols;

const LINE_TABLE: &str = ".debug_line";
/// A definition may refer to an abstract one, and that to a declaration.
const MAX_REFERENCES: usize = 4;
/// Of a longer loop, only so many are looked up.
const MAX_LOOP_INSTRUCTIONS: usize = 1000;

pub struct Lines(Context<Paged>);

/// The module's own `file` if it has lines, or else its debug file.
pub fn find_file(file: &Arc<File>, path: &Path) -> Option<Arc<File>> {
    let reader = ReadCache::new(&**file);
    let elf = Elf::parse(&reader).ok()?;
    match elf.section(LINE_TABLE) {
        Some(_) => Some(Arc::clone(file)),
        None => symbols::find_debug_file(&elf, path).map(Arc::new),
    }
}

impl Lines {
    pub fn read(file: &Arc<File>) -> Option<Self> {
        read_units(file, &Elf::parse_debug_file(&ReadCache::new(&**file)).ok()?).map(Self)
    }

    pub fn source_at(&self, address: u64) -> Option<Source> {
        source(self.0.find_location(address).ok()??)
    }

    pub fn source_of_function(&self, address: u64) -> Option<Source> {
        // Its first instruction may be that of a function that was inlined.
        let mut frames = self.0.find_frames(address).skip_all_loads().ok()?;
        let outermost = std::iter::from_fn(|| frames.next().ok()?).last()?;
        let first = source(outermost.location?)?;
        let unit = self.0.find_dwarf_and_unit(address).skip_all_loads();
        let declared = || declared_line(unit?, outermost.dw_die_offset?);
        let line = declared().or_else(|| first_line(unit?, address));
        Some(Source { line: line.unwrap_or(first.line), ..first })
    }

    /// Its first line and the number of its last, in the innermost function that holds all of it.
    pub fn source_of_loop(&self, instructions: &[u64]) -> Option<(Source, u32)> {
        let inlined_at = |&address: &u64| {
            let mut frames = self.0.find_frames(address).skip_all_loads().ok()?;
            let frames = std::iter::from_fn(|| frames.next().ok()?);
            let mut frames: Vec<_> =
                frames.map(|it| (it.dw_die_offset, it.location.and_then(source))).collect();
            frames.first()?.1.as_ref().filter(|source| source.line > 0)?;
            frames.reverse();
            Some(frames)
        };
        let step = instructions.len().div_ceil(MAX_LOOP_INSTRUCTIONS).max(1);
        let all: Vec<_> = instructions
            .iter()
            .step_by(step)
            .chain(instructions.last())
            .filter_map(inlined_at)
            .collect();
        let last = all.last()?;
        let shared = |frames: &Vec<_>| {
            last.iter().zip(frames).take_while(|(a, b): &(&(_, _), &(_, _))| a.0 == b.0).count()
        };
        let depth = all.iter().map(shared).min()?.max(1) - 1;
        let file = &last[depth].1.as_ref()?.file;
        let sources = all.iter().filter_map(|frames| frames[depth].1.as_ref());
        let lines = sources.filter(|it| it.file == *file && it.line > 0).map(|it| it.line);
        Some((Source { file: file.clone(), line: lines.clone().min()? }, lines.max()?))
    }
}

fn source(location: addr2line::Location) -> Option<Source> {
    Some(Source { file: location.file?.into(), line: location.line.unwrap_or(0) })
}

fn declared_line(unit: UnitRef<Paged>, mut offset: UnitOffset) -> Option<u32> {
    for _ in 0..MAX_REFERENCES {
        let entry = unit.entry(offset).ok()?;
        let value = |name| entry.attr_value(name).ok()?;
        if let Some(line) = value(gimli::DW_AT_decl_line) {
            return line.udata_value()?.try_into().ok();
        }
        match value(gimli::DW_AT_abstract_origin).or_else(|| value(gimli::DW_AT_specification))? {
            AttributeValue::UnitRef(next) => offset = next,
            _ => break,
        }
    }
    None
}

/// Of the rows for one address, a lookup finds the last. At the start of a function that the compiler
/// has made, such as an OpenMP region's, the first is that of its directive.
fn first_line(unit: UnitRef<Paged>, address: u64) -> Option<u32> {
    let mut rows = unit.line_program.clone()?.rows();
    while let Some((_, row)) = rows.next_row().ok()? {
        if row.address() == address && row.is_stmt() && !row.end_sequence() {
            return row.line()?.get().try_into().ok();
        }
    }
    None
}

fn read_units(file: &Arc<File>, elf: &Elf) -> Option<Context<Paged>> {
    let file_bytes = file.metadata().ok()?.len();
    let section = |id: SectionId| {
        let is_needed =
            !matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists | SectionId::DebugMacro);
        let section = elf.section(id.name()).filter(|_| is_needed)?;
        if let Some(bytes) = elf.decompressed(section) {
            return Some(Paged::whole(bytes));
        }
        let (start, bytes) = section.file_range(LE)?;
        (start.checked_add(bytes)? <= file_bytes)
            .then(|| Paged::of(Arc::clone(file), start, bytes as usize))
    };
    let load = |id| Ok::<_, ()>(section(id).unwrap_or_else(|| Paged::whole(Vec::new())));
    Context::from_dwarf(Dwarf::load(load).ok()?).ok()
}
