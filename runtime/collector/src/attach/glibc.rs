//! What attaching needs of a process's own loader and libc.

use std::fs::File;
use std::io::Read;
use std::ops::Range;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, ReadCache};

use super::Hindrance;
use super::stop::Memory;
use crate::arch::context;
use crate::maps::{Area, Maps};

/// The oldest that the runtime loads on.
const VERSION: &[u8] = b"GLIBC_2.28\0";

pub fn is_loader(area: &Area) -> bool {
    ["ld-linux", "ld-2."].iter().any(|start| area.file_name().starts_with(start))
}

pub fn is_libc(area: &Area) -> bool {
    ["libc.so.6", "libc-2."].iter().any(|start| area.file_name().starts_with(start))
}

/// What each name stands for in a file, at the file's own addresses.
pub fn exports<const N: usize>(file: &File, names: [&str; N]) -> [Option<Range<u64>>; N] {
    let reader = ReadCache::new(file);
    let elf = ElfFile64::<LittleEndian, _>::parse(&reader).ok();
    names.map(|name| {
        let mut symbols = elf.as_ref()?.dynamic_symbols();
        let found = symbols.find(|it| it.is_definition() && it.name() == Ok(name))?;
        Some(found.address()..found.address() + found.size())
    })
}

fn open(maps: &Maps, is_it: fn(&Area) -> bool) -> Result<(File, u64), Hindrance> {
    // A second copy, as `dlmopen` makes, lies lower.
    let area = maps.modules().filter(|area| is_it(area)).last().ok_or(Hindrance::NoGlibc)?;
    Ok((maps.open(area).ok_or(Hindrance::GlibcReplaced)?, area.range.start))
}

/// The loader's state, which has its locks in places that differ with each version.
pub struct Loader(Range<u64>);

impl Loader {
    pub fn of(maps: &Maps) -> Result<Self, Hindrance> {
        let (file, base) = open(maps, is_loader)?;
        let [state] = exports(&file, ["_rtld_global"]);
        state.map(|it| Self(base + it.start..base + it.end)).ok_or(Hindrance::NoGlibc)
    }

    /// Whether anything in it looks like a recursive mutex that is held.
    pub fn is_busy(&self, memory: &Memory) -> bool {
        let words: Vec<u32> = memory.read_up_to(self.0.start, self.0.clone().count() / 4);
        // The lock, its count, its owner, its users and its kind.
        let is_held = |mutex: &[u32]| matches!(*mutex, [1 | 2, ..0x100, ..=0x40_0000, ..=1, 1]);
        words.windows(5).step_by(2).any(is_held)
    }
}

fn find_in_vdso(maps: &Maps, memory: &Memory, wanted: &[u8]) -> Option<u64> {
    let range = maps.modules().find(|area| area.is_vdso())?.range.clone();
    let bytes: Vec<u8> = memory.read_up_to(range.start, range.clone().count());
    Some(range.start + bytes.windows(wanted.len()).position(|it| it == wanted)? as u64)
}

/// Addresses in the process.
pub struct Libc {
    /// With the flags that it needs.
    pub dlopen: (u64, u64),
    pub dlerror: Option<u64>,
    pub posix_memalign: u64,
    pub free: u64,
    pub code: Range<u64>,
    pub signal_return: u64,
    pub system_call: u64,
    /// From the thread pointer.
    pub errno_offset: u64,
    /// The same for the pointer to `dlerror`'s message, which the public `dlopen` frees.
    pub message_offset: Option<u64>,
}

impl Libc {
    pub fn of(maps: &Maps, memory: &Memory) -> Result<Self, Hindrance> {
        let (mut file, base) = open(maps, is_libc)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let elf = ElfFile64::<LittleEndian>::parse(&*bytes).or(Err(Hindrance::NoGlibc))?;
        let find = |section, wanted: &[u8]| {
            let section = elf.section_by_name(section)?;
            let at = section.data().ok()?.windows(wanted.len()).position(|it| it == wanted)?;
            Some(base + section.address() + at as u64)
        };
        find(".dynstr", VERSION).ok_or(Hindrance::OldGlibc)?;
        let names = [
            "dlopen",
            "__libc_dlopen_mode",
            "dlerror",
            "__errno_location",
            "posix_memalign",
            "free",
        ];
        let [public, private, dlerror, errno, posix_memalign, free] =
            exports(&file, names).map(|found| Some(base + found?.start));
        let thread_local = |name| {
            let mut symbols = elf.dynamic_symbols();
            Some(symbols.find(|it| it.name() == Ok(name))?.address())
        };
        let whole = || {
            // Before 2.34 the public one is in libdl, which the process may lack.
            const AS_DLOPEN: u64 = 0x8000_0000;
            let now = libc::RTLD_NOW as u64;
            let offset_at = context::errno_offset_at(errno?, &memory.read_up_to(errno?, 16))?;
            let (errno_offset, text) =
                (memory.read::<u64>(offset_at).ok()?, elf.section_by_name(".text")?);
            let first_offset = thread_local("errno").map(|at| errno_offset.wrapping_sub(at));
            Some(Self {
                dlopen: public.map(|it| (it, now)).or(private.map(|it| (it, now | AS_DLOPEN)))?,
                dlerror,
                posix_memalign: posix_memalign?,
                free: free?,
                code: base + text.address()..base + text.address() + text.size(),
                signal_return: find(".text", context::SIGNAL_RETURN)
                    .or_else(|| find_in_vdso(maps, memory, context::SIGNAL_RETURN))?,
                system_call: find(".text", context::SYSTEM_CALL)?,
                errno_offset,
                message_offset: (first_offset.zip(thread_local("__libc_dlerror_result")))
                    .map(|(first, at)| first.wrapping_add(at)),
            })
        };
        whole().ok_or(Hindrance::NoGlibc)
    }
}
