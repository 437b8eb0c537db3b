//! Symbols from `.symtab`, a separate debug file and `.dynsym`.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{self, Sym64};
use object::read::elf::Sym;
use object::{LittleEndian, ReadCache};

use super::elf::{Elf, LE, string_at};
use super::identity::crc_of;

const DEBUG_ROOT: &str = "/usr/lib/debug";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Function,
    /// An ifunc: its address is that of a function that picks the implementation.
    Resolver,
    /// Data or a label.
    Other,
    Undefined,
}

#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    /// Without its version.
    pub name: &'a [u8],
    pub address: u64,
    pub bytes: u64,
    pub kind: Kind,
    /// The source file that it is private to, numbered from 1, or 0.
    pub file: u32,
    pub is_local: bool,
    /// In `.dynsym`, and in its default version.
    pub is_exported: bool,
}

impl Symbol<'_> {
    pub fn is_code(&self) -> bool {
        matches!(self.kind, Kind::Function | Kind::Resolver)
    }
}

pub struct Symbols<'a> {
    /// In address order.
    pub list: Vec<Symbol<'a>>,
    pub stripped: bool,
}

impl<'a> Symbols<'a> {
    pub fn read<'e: 'a, 'd: 'a>(elf: &Elf<'e>, debug: Option<&Elf<'d>>) -> Self {
        let mut list = Vec::new();
        let stripped = read_table(elf, elf::SHT_SYMTAB, &mut list)
            .or_else(|| read_table(debug?, elf::SHT_SYMTAB, &mut list))
            .is_none();
        read_table(elf, elf::SHT_DYNSYM, &mut list);
        list.sort_by_key(|symbol| symbol.address);
        Self { list, stripped }
    }

    pub fn at(&self, address: u64) -> &[Symbol<'a>] {
        let from = &self.list[self.list.partition_point(|symbol| symbol.address < address)..];
        &from[..from.iter().take_while(|symbol| symbol.address == address).count()]
    }

    /// Whether the module defines or imports one of `names`.
    pub fn mentions(&self, names: &[&str]) -> bool {
        self.list.iter().any(|symbol| names.iter().any(|name| symbol.name == name.as_bytes()))
    }

    pub fn exported_function(&self, name: &str) -> Option<u64> {
        (self.list.iter())
            .find(|it| it.is_exported && it.kind == Kind::Function && it.name == name.as_bytes())
            .map(|symbol| symbol.address)
    }
}

fn read_table<'a, 'e: 'a>(elf: &Elf<'e>, kind: u32, list: &mut Vec<Symbol<'a>>) -> Option<()> {
    let section = elf.section_of_type(kind)?;
    let strings = elf.section_data(elf.linked_section(section)?)?;
    let table: &[Sym64<LittleEndian>] =
        object::pod::slice_from_all_bytes(elf.section_data(section)?).ok()?;
    let is_dynamic = kind == elf::SHT_DYNSYM;
    let versions = elf.section_of_type(elf::SHT_GNU_VERSYM).filter(|_| is_dynamic);
    let versions = versions.and_then(|section| elf.section_data(section)).unwrap_or_default();
    let is_old_version = |index: usize| {
        let version = versions.as_chunks().0.get(index);
        version.is_some_and(|&bytes| u16::from_le_bytes(bytes) & elf::VERSYM_HIDDEN != 0)
    };
    list.reserve(table.len());
    let mut file = 0;
    for (index, symbol) in table.iter().enumerate() {
        let name = string_at(strings, symbol.st_name(LE) as usize).unwrap_or_default();
        let kind = match symbol.st_type() {
            elf::STT_FILE => {
                // GNU ld lists the hidden symbols of all files under one without a name.
                file = if name.is_empty() { 0 } else { index as u32 };
                continue;
            }
            elf::STT_SECTION | elf::STT_TLS => continue,
            _ if name.is_empty() => continue,
            // Arm's marks of where code and data begin.
            elf::STT_NOTYPE if matches!(name, [b'$', b'x' | b'd'] | [b'$', _, b'.', ..]) => {
                continue;
            }
            _ if symbol.is_undefined(LE) => Kind::Undefined,
            elf::STT_FUNC => Kind::Function,
            elf::STT_GNU_IFUNC => Kind::Resolver,
            _ => Kind::Other,
        };
        let is_local = symbol.is_local();
        let is_static = is_local && symbol.st_visibility() == elf::STV_DEFAULT;
        list.push(Symbol {
            name: memchr::memchr(b'@', name).map_or(name, |version| &name[..version]),
            address: symbol.st_value(LE),
            bytes: symbol.st_size(LE),
            kind,
            file: if is_static { file } else { 0 },
            is_local,
            is_exported: is_dynamic && !is_local && !is_old_version(index),
        });
    }
    Some(())
}

/// The file that holds what was stripped from `elf`, looked for where gdb looks.
pub fn find_debug_file(elf: &Elf, path: &Path) -> Option<File> {
    let build_id = elf.build_id();
    let link = debug_link(elf);
    let by_build_id = build_id.and_then(<[u8]>::split_first).map(|(first, rest)| {
        PathBuf::from(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{}.debug", hex::encode(rest)))
    });
    let directory = path.parent().unwrap_or(path);
    let mirror = Path::new(DEBUG_ROOT).join(directory.strip_prefix("/").unwrap_or(directory));
    let by_link = link.iter().flat_map(|(name, _)| {
        [directory.join(name), directory.join(".debug").join(name), mirror.join(name)]
    });
    let belongs = |file: &File| {
        let reader = ReadCache::new(file);
        Elf::parse_debug_file(&reader).is_ok_and(|debug| {
            debug.section_of_type(elf::SHT_SYMTAB).is_some()
                && debug.build_id() == build_id
                && (build_id.is_some() || crc_of(file).ok() == link.map(|(_, crc)| crc))
        })
    };
    (by_build_id.into_iter().chain(by_link))
        .filter(|path| path.is_file())
        .filter_map(|path| File::open(path).ok())
        .find(belongs)
}

/// The debug file's name and checksum.
fn debug_link<'a>(elf: &Elf<'a>) -> Option<(&'a OsStr, u32)> {
    let link = elf.section_data(elf.section(".gnu_debuglink")?)?;
    Some((OsStr::from_bytes(string_at(link, 0)?), u32::from_le_bytes(*link.last_chunk()?)))
}
