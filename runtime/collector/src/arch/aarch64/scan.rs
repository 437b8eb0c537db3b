//! Decodes a function from end to end, for its [`Traits`] and for what it refers to.

use std::ops::Range;

use super::instruction::{
    BYTES, FRAME_POINTER, Instruction, LINK, Operation, STACK_POINTER, instructions,
};
use super::values::{Use, Values};
use super::{MAX_DISPLACED_BYTES, start};
use crate::plan::memory::Memory;
use crate::plan::survey::{Entries, Findings, FrameRule, Kind, Reach, Reference, Table, Traits};

/// Where `-fsanitize=shadow-call-stack` keeps its stack.
const SHADOW_CALL_STACK: u8 = 18;

/// A patch needs nothing of a function but one instruction.
pub type Spare = ();

pub struct Scanner<'a> {
    memory: &'a Memory<'a>,
}

/// Where the return address is, if the code so far ran straight through.
#[derive(Default)]
struct ReturnAddress {
    has_left_register: bool,
    is_above_frame_pointer: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(memory: &'a Memory<'a>) -> Self {
        Self { memory }
    }

    /// `rules` is empty for a function without unwind data.
    pub fn scan(
        &mut self,
        source: u32,
        range: Range<u64>,
        rules: &[FrameRule],
        _next_function: Option<u64>,
        findings: &mut Findings,
    ) -> Traits {
        let decodes = (range.start | range.end).is_multiple_of(BYTES);
        let mut traits = Traits { site: range.start, decodes, ..Traits::default() };
        let (first_reference, first_table) = (findings.references.len(), findings.tables.len());
        let (mut values, mut return_address) = (Values::default(), ReturnAddress::default());
        let mut jumps_indirectly = false;
        for instruction in instructions(self.memory, range.clone()) {
            if instruction.address == range.start && instruction.is_landing_mark() {
                traits.site = instruction.next();
                traits.starts_with_prologue = true;
            } else if instruction.address == traits.site {
                traits.starts_with_prologue |=
                    instruction.stack_growth() > 0 || instruction.unsigning().is_some();
            }
            let operation = instruction.operation();
            match operation {
                Operation::Return => traits.returns = true,
                Operation::Branch(_) => traits.has_choice = true,
                Operation::JumpThrough => jumps_indirectly = true,
                Operation::Unknown => traits.decodes = false,
                _ => {}
            }
            traits.reads_return_address |= return_address.is_read_by(instruction, operation);
            traits.switches_stack |= rules.is_empty() && switches_stack(instruction);
            self.note_references(instruction, operation, &mut values, source, &range, findings);
        }
        traits.has_choice |= jumps_indirectly;
        if !jumps_indirectly {
            findings.tables.truncate(first_table);
        }
        if !traits.decodes {
            findings.fix_from(first_reference);
        }
        traits.expects_state = start::expects_state(self.memory, range);
        traits
    }

    pub fn scan_gap(&mut self, range: Range<u64>, findings: &mut Findings) {
        let (first_reference, first_table) = (findings.references.len(), findings.tables.len());
        let (mut values, source) = (Values::default(), Reference::NO_SOURCE);
        let range = range.start.next_multiple_of(BYTES)..range.end;
        for instruction in instructions(self.memory, range.clone()) {
            let operation = instruction.operation();
            self.note_references(instruction, operation, &mut values, source, &range, findings);
        }
        findings.tables.truncate(first_table);
        findings.fix_from(first_reference);
    }

    #[inline]
    fn note_references(
        &self,
        instruction: Instruction,
        operation: Operation,
        values: &mut Values,
        source: u32,
        own: &Range<u64>,
        findings: &mut Findings,
    ) {
        let reference = |kind, to| Reference::fixed(kind, source, instruction.address, to);
        if let Some(to) = operation.target() {
            if operation.is_call() || !(own.start + MAX_DISPLACED_BYTES..own.end).contains(&to) {
                let kind = match operation {
                    Operation::Call(_) => Kind::Call,
                    Operation::Jump(_) => Kind::Jump,
                    _ => Kind::ConditionalJump,
                };
                findings.references.push(Reference {
                    reach: if instruction.is_long_branch() { Reach::Long } else { Reach::Short },
                    instruction_bytes: BYTES as u8,
                    ..reference(kind, to)
                });
            }
            return;
        }
        match values.step(instruction, operation) {
            Some(Use::Takes(to)) if self.memory.is_code(to) => {
                findings.references.push(reference(Kind::Address, to));
            }
            Some(Use::Takes(address)) => findings.data.push(address),
            Some(Use::Accesses { address, .. }) if self.memory.is_code(address) => {
                findings.references.push(reference(Kind::Read, address));
            }
            // As from the GOT.
            Some(Use::Accesses { address, loads_pointer: true }) => {
                let word = self.memory.from(address).first_chunk().copied().map(u64::from_le_bytes);
                let code = word.filter(|&to| self.memory.is_code(to));
                findings.references.extend(code.map(|to| reference(Kind::Address, to)));
            }
            Some(Use::Switches { table, entries }) => {
                // The cases' base is no data, and nothing leads there but a case.
                if let Entries::Distances { base, .. } = entries {
                    findings.references.pop_if(|last| {
                        (last.kind, last.source, last.to) == (Kind::Address, source, base)
                    });
                }
                findings.tables.push(Table { address: table, source, entries });
            }
            Some(Use::Accesses { .. }) | None => {}
        }
    }
}

impl ReturnAddress {
    /// Saving it on the stack is no reading.
    #[inline]
    fn is_read_by(&mut self, instruction: Instruction, operation: Operation) -> bool {
        let is_in_register = !self.has_left_register;
        self.has_left_register = self.has_left_register
            || operation.is_call()
            || instruction.results().contains(&Some(LINK));
        if let Some(transfer) = instruction.transfer() {
            let is_on_stack = matches!(transfer.base, STACK_POINTER | SHADOW_CALL_STACK);
            let is_slot = (transfer.base, transfer.offset) == (FRAME_POINTER, 8);
            return (is_slot && self.is_above_frame_pointer)
                || (is_in_register && transfer.has(LINK) && !transfer.is_load && !is_on_stack);
        }
        if instruction.addend().is_some() && instruction.first() == FRAME_POINTER {
            self.is_above_frame_pointer = is_in_register && instruction.second() == STACK_POINTER;
        }
        instruction.strips_signature() || (is_in_register && instruction.computes_from(LINK))
    }
}

fn switches_stack(instruction: Instruction) -> bool {
    instruction.addend().is_some()
        && instruction.first() == STACK_POINTER
        && !matches!(instruction.second(), STACK_POINTER | FRAME_POINTER)
}
