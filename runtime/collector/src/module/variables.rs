//! The names of a module's variables, for locks.

use bytemuck::{Pod, Zeroable};

use super::analysis::{add_name, name_in};
use super::symbols::{Kind, Symbols};
use super::{Module, names};

/// A semaphore's size. No lock is smaller.
const MIN_BYTES: u64 = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Variable {
    address: u64,
    bytes: u64,
    name_at: u32,
    name_bytes: u16,
    padding: u16,
}

impl Module {
    /// The variable that holds the lock at `address`, with the offset if that is not its start.
    pub fn variable_at(&self, address: u64) -> Option<String> {
        let all = &self.analysis.variables;
        let variable = all[..all.partition_point(|it| it.address <= address)].last()?;
        let symbol = name_in(&self.analysis.names, variable.name_at, variable.name_bytes);
        let name = || names::demangle(&String::from_utf8_lossy(symbol));
        match address - variable.address {
            0 => Some(name()),
            offset => (offset < variable.bytes).then(|| format!("{}+{offset:#x}", name())),
        }
    }
}

/// In address order. Their symbols are added to `names`.
pub fn tabulate(symbols: &Symbols, names: &mut Vec<u8>) -> Vec<Variable> {
    (symbols.list.iter())
        .filter(|it| it.kind == Kind::Other && it.bytes >= MIN_BYTES)
        .map(|it| {
            let (name_at, name_bytes) = add_name(names, it.name);
            Variable { address: it.address, bytes: it.bytes, name_at, name_bytes, padding: 0 }
        })
        .collect()
}
