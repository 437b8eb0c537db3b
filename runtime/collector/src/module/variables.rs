//! The names of a module's variables, for locks. They are read when the first one is asked for.

use std::fs::File;
use std::path::Path;

use object::ReadCache;

use super::elf::Elf;
use super::symbols::{self, Kind, Symbols};
use super::{Module, names};

/// A semaphore's size. No lock is smaller.
const MIN_BYTES: u64 = 32;

pub struct Variable {
    address: u64,
    bytes: u64,
    symbol: Box<[u8]>,
}

impl Module {
    /// The variable that holds the lock at `address`, with the offset if that is not its start.
    pub fn variable_at(&self, address: u64) -> Option<String> {
        let all = self
            .variables
            .get_or_init(|| self.original.read(|file| read(file, &self.path)).unwrap_or_default());
        let variable = all[..all.partition_point(|it| it.address <= address)].last()?;
        let name = || names::demangle(&String::from_utf8_lossy(&variable.symbol));
        match address - variable.address {
            0 => Some(name()),
            offset => (offset < variable.bytes).then(|| format!("{}+{offset:#x}", name())),
        }
    }
}

/// In address order.
fn read(file: &File, path: &Path) -> Option<Vec<Variable>> {
    let reader = ReadCache::new(file);
    let elf = Elf::parse(&reader).ok()?;
    let debug_file = symbols::find_debug_file(&elf, path);
    let debug_reader = debug_file.as_ref().map(ReadCache::new);
    let debug = debug_reader.as_ref().and_then(|reader| Elf::parse_debug_file(reader).ok());
    let symbols = Symbols::read(&elf, debug.as_ref()).list.into_iter();
    let variables =
        symbols.filter(|it| it.kind == Kind::Other && it.bytes >= MIN_BYTES).map(|it| Variable {
            address: it.address,
            bytes: it.bytes,
            symbol: names::plain(it.name).into(),
        });
    Some(variables.collect())
}
