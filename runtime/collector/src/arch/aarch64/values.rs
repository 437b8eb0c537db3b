//! Follows the addresses that a function builds in its registers, in the order of its code.
//!
//! An address takes two instructions, and a `switch` five:
//!
//! ```text
//! adrp x1, table
//! add  x1, x1, :lo12:table
//! ldrb w1, [x1, w0, uxtw]
//! adr  x2, base
//! add  x1, x2, w1, sxtb #2
//! ```

use super::instruction::{Instruction, Operation, STACK_POINTER};
use crate::plan::survey::Entries;

#[derive(Clone, Copy, Default)]
enum Value {
    #[default]
    Unknown,
    Page(u64),
    Address(u64),
    Entry {
        table: u64,
        bytes: u8,
    },
}

pub enum Use {
    Takes(u64),
    Accesses { address: u64, loads_pointer: bool },
    Switches { table: u64, entries: Entries },
}

#[derive(Default)]
pub struct Values([Value; 32]);

impl Values {
    #[inline]
    pub fn step(&mut self, instruction: Instruction, operation: Operation) -> Option<Use> {
        let (result, found) = match operation {
            Operation::Page(page) => (Value::Page(page), None),
            Operation::Address(address) => (Value::Address(address), Some(Use::Takes(address))),
            Operation::Literal(address) => {
                (Value::Unknown, Some(Use::Accesses { address, loads_pointer: false }))
            }
            Operation::Plain => self.combine(instruction).unwrap_or_default(),
            _ => return None,
        };
        for register in instruction.results().into_iter().flatten() {
            self.0[usize::from(register)] = result;
        }
        self.0[usize::from(STACK_POINTER)] = Value::Unknown;
        found
    }

    fn combine(&self, instruction: Instruction) -> Option<(Value, Option<Use>)> {
        match self.0[usize::from(instruction.second())] {
            Value::Page(page) => match instruction.addend() {
                Some(offset) => {
                    let address = page.wrapping_add_signed(offset);
                    Some((Value::Address(address), Some(Use::Takes(address))))
                }
                None => {
                    let transfer = instruction.transfer()?;
                    let address = page.wrapping_add_signed(transfer.offset);
                    let loads_pointer = transfer.is_load && transfer.bytes == 8;
                    Some((Value::Unknown, Some(Use::Accesses { address, loads_pointer })))
                }
            },
            Value::Address(address) => match instruction.indexed_load() {
                Some(8) => {
                    let found = Use::Switches { table: address, entries: Entries::Addresses };
                    Some((Value::Unknown, Some(found)))
                }
                Some(bytes) => Some((Value::Entry { table: address, bytes }, None)),
                None => Some((Value::Unknown, self.switch(instruction, address))),
            },
            _ => None,
        }
    }

    /// For an `add` of a table's entry to `base`.
    fn switch(&self, add: Instruction, base: u64) -> Option<Use> {
        let Value::Entry { table, bytes } = self.0[usize::from(add.third())] else { return None };
        let extends = add.bits(21, 1) == 1;
        let is_signed = bytes == 4 || (extends && add.bits(15, 1) == 1);
        let entries = Entries::Distances { base, bytes, is_signed, shift: add.bits(10, 2) as u8 };
        add.is(0xffc0_0000, 0x8b00_0000).then_some(Use::Switches { table, entries })
    }
}
