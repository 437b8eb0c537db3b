//! Source files and lines, from the DWARF data of a module or of its debug file.
//!
//! Nothing is read before the first question. An answer may take as long as one compilation unit
//! takes to parse, so the thread that follows the program asks through [`crate::locator`].

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use addr2line::Context;
use gimli::{AttributeValue, Dwarf, SectionId, UnitOffset, UnitRef};
use object::ReadCache;
use object::read::elf::SectionHeader;
use vtop_shared::profile::Source;

use super::elf::{Elf, LE, Segment};
use super::paged::Paged;
use super::registry::Version;
use super::symbols;

const LINE_TABLE: &str = ".debug_line";
/// A definition may refer to an abstract one, and that to a declaration.
const MAX_REFERENCES: usize = 4;
/// Of a longer loop, only so many are looked up.
const MAX_LOOP_INSTRUCTIONS: usize = 1000;

/// The module's file, for what is read from it only on demand.
pub struct Original {
    file: Arc<File>,
    /// Held by whoever moves the file's offset.
    seeking: Mutex<()>,
    segments: Vec<Segment>,
    path: PathBuf,
    version: Version,
    context: OnceLock<Option<Mutex<Context<Paged>>>>,
}

impl Original {
    pub(super) fn new(file: File, path: &Path, version: Version, segments: Vec<Segment>) -> Self {
        let (seeking, context) = Default::default();
        Self { file: file.into(), seeking, segments, path: path.into(), version, context }
    }

    /// What `read` returns, unless the file has been written to since it was loaded.
    fn if_unchanged<T>(&self, read: impl FnOnce() -> Option<T>) -> Option<T> {
        read().filter(|_| self.file.metadata().is_ok_and(|now| Version::from(&now) == self.version))
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Arc<File>) -> Option<T>) -> Option<T> {
        let _alone = self.seeking.lock().unwrap_or_else(PoisonError::into_inner);
        self.if_unchanged(|| read(&self.file))
    }

    pub fn code(&self, range: Range<u64>) -> Option<Vec<u8>> {
        let offset = self.segments.iter().find_map(|segment| segment.file_offset_of(&range))?;
        let mut code = vec![0; (range.end - range.start) as usize];
        self.if_unchanged(|| self.file.read_exact_at(&mut code, offset).ok()).map(|()| code)
    }

    pub fn source_at(&self, address: u64) -> Option<Source> {
        self.ask(|context| source(context.find_location(address).ok()??))
    }

    pub fn source_of_function(&self, address: u64) -> Option<Source> {
        self.ask(|context| {
            // Its first instruction may be that of a function that was inlined.
            let mut frames = context.find_frames(address).skip_all_loads().ok()?;
            let outermost = std::iter::from_fn(|| frames.next().ok()?).last()?;
            let first = source(outermost.location?)?;
            let unit = context.find_dwarf_and_unit(address).skip_all_loads();
            let declared = || declared_line(unit?, outermost.dw_die_offset?);
            let line = declared().or_else(|| first_line(unit?, address));
            Some(Source { line: line.unwrap_or(first.line), ..first })
        })
    }

    /// Its first line and the number of its last, in the innermost function that holds all of it.
    pub fn source_of_loop(&self, instructions: &[u64]) -> Option<(Source, u32)> {
        self.ask(|context| {
            let inlined_at = |&address: &u64| {
                let mut frames = context.find_frames(address).skip_all_loads().ok()?;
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
        })
    }

    fn ask<T>(&self, question: impl FnOnce(&Context<Paged>) -> Option<T>) -> Option<T> {
        let open = || self.read(|file| open(file, &self.path)).map(Mutex::new);
        let context = self.context.get_or_init(open).as_ref()?;
        let context = context.lock().unwrap_or_else(PoisonError::into_inner);
        self.if_unchanged(|| question(&context))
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

fn open(file: &Arc<File>, path: &Path) -> Option<Context<Paged>> {
    let reader = ReadCache::new(&**file);
    let elf = Elf::parse(&reader).ok()?;
    if elf.section(LINE_TABLE).is_some() {
        return read_units(file, &elf);
    }
    let file = Arc::new(symbols::find_debug_file(&elf, path)?);
    read_units(&file, &Elf::parse_debug_file(&ReadCache::new(&*file)).ok()?)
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
