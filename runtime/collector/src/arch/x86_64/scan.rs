//! Decodes a function from end to end, for its [`Traits`] and for what it refers to.

use std::ops::Range;

use gimli::X86_64;
use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register,
};

use super::{MAX_DISPLACED_BYTES, decoder, ends_flow, is_call, is_padding, start};
use crate::plan::memory::Memory;
use crate::plan::survey::{Entries, Findings, FrameRule, Kind, Reach, Reference, Table, Traits};

const FUNCTION_ALIGNMENT: u64 = 16;

/// What a patch may use of a function.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spare {
    /// How many bytes after its end are never run.
    pub padding_bytes: u8,
    pub scratch: Option<start::Scratch>,
}

pub struct Scanner<'a> {
    memory: &'a Memory<'a>,
    info: InstructionInfoFactory,
}

impl<'a> Scanner<'a> {
    pub fn new(memory: &'a Memory<'a>) -> Self {
        Self { memory, info: InstructionInfoFactory::new() }
    }

    /// `rules` is empty for a function without unwind data.
    pub fn scan(
        &mut self,
        source: u32,
        range: Range<u64>,
        mut rules: &[FrameRule],
        next_function: Option<u64>,
        findings: &mut Findings,
    ) -> Traits {
        let mut traits = Traits { site: range.start, decodes: true, ..Traits::default() };
        let (first_reference, first_table) = (findings.references.len(), findings.tables.len());
        let mut pushed = rules.is_empty().then_some(0);
        let (mut jumps_indirectly, mut last_callee) = (false, None);
        let mut decoder = decoder(self.memory, range.clone());
        let mut instruction = Instruction::default();
        while decoder.can_decode() {
            decoder.decode_out(&mut instruction);
            let instruction = &instruction;
            if instruction.ip() == range.start && instruction.code() == Code::Endbr64 {
                traits.site = instruction.next_ip();
                traits.starts_with_prologue = true;
            } else if instruction.ip() == traits.site {
                traits.starts_with_prologue |= stack_growth(instruction) > 0;
                let is_on_top = rules.first().is_none_or(|rule| rule.cfa == Some((X86_64::RSP, 8)));
                traits.reads_return_address |= is_on_top && instruction.mnemonic() == Mnemonic::Pop;
            }
            if let Some(callee) = last_callee.take()
                && start::flags_tested(instruction) != 0
            {
                findings.flag_results.push(callee);
            }
            match instruction.flow_control() {
                FlowControl::Next => {}
                FlowControl::Return => traits.returns = true,
                FlowControl::ConditionalBranch => traits.has_choice = true,
                FlowControl::IndirectBranch => jumps_indirectly = true,
                FlowControl::Call => last_callee = Some(instruction.near_branch_target()),
                _ => traits.decodes &= !instruction.is_invalid(),
            }
            if matches!(instruction.memory_base(), Register::RSP | Register::RBP) {
                while rules.first().is_some_and(|rule| rule.until <= instruction.ip()) {
                    rules = &rules[1..];
                }
                traits.reads_return_address |= uses_return_address(instruction, rules, pushed);
            }
            if let Some(pushed) = &mut pushed {
                *pushed += stack_growth(instruction);
                traits.switches_stack |= switches_stack(instruction);
            }
            self.note_references(instruction, source, &range, findings);
        }
        if traits.decodes && (ends_flow(&instruction) || is_call(&instruction)) {
            traits.spare.padding_bytes = self.padding_bytes(range.end, next_function);
        }
        traits.has_choice |= jumps_indirectly;
        if !jumps_indirectly {
            findings.tables.truncate(first_table);
        }
        if !traits.decodes {
            findings.fix_from(first_reference);
        }
        traits.expects_state = start::expects_state(self.memory, range.clone(), &mut self.info);
        traits.spare.scratch = start::scratch(self.memory, traits.site, &mut self.info);
        traits
    }

    /// The padding after a function that does not run past its end, given where the next one starts.
    fn padding_bytes(&self, end: u64, next: Option<u64>) -> u8 {
        let limit = next.unwrap_or(u64::MAX).min(end + u64::from(u8::MAX));
        let padding = decoder(self.memory, end..limit).into_iter().take_while(is_padding);
        let mut padding_end = padding.last().map_or(end, |last| last.next_ip());
        if Some(padding_end) != next {
            // Unknown code follows, and may itself start with a `nop`.
            padding_end = padding_end.min(end.next_multiple_of(FUNCTION_ALIGNMENT));
        }
        (padding_end - end) as u8
    }

    pub fn scan_gap(&mut self, range: Range<u64>, findings: &mut Findings) {
        let (first_reference, first_table) = (findings.references.len(), findings.tables.len());
        for instruction in decoder(self.memory, range.clone()) {
            self.note_references(&instruction, Reference::NO_SOURCE, &range, findings);
        }
        findings.tables.truncate(first_table);
        findings.fix_from(first_reference);
    }

    fn note_references(
        &self,
        instruction: &Instruction,
        source: u32,
        own: &Range<u64>,
        findings: &mut Findings,
    ) {
        let reference = |kind, to| Reference::fixed(kind, source, instruction.ip(), to);
        if instruction.op0_kind() == OpKind::NearBranch64 {
            let to = instruction.near_branch64();
            if is_call(instruction) || !(own.start + MAX_DISPLACED_BYTES..own.end).contains(&to) {
                let (kind, reach) = classify_branch(instruction);
                let instruction_bytes = instruction.len() as u8;
                findings.references.push(Reference {
                    reach,
                    instruction_bytes,
                    ..reference(kind, to)
                });
            }
            return;
        }
        let is_relative = instruction.is_ip_rel_memory_operand();
        let is_absolute = self.memory.has_fixed_address
            && instruction.memory_base() == Register::None
            && instruction.memory_index() != Register::None;
        if is_relative || is_absolute {
            let address = instruction.memory_displacement64();
            let is_lea = instruction.mnemonic() == Mnemonic::Lea;
            if self.memory.is_code(address) {
                let kind = if is_lea { Kind::Address } else { Kind::Read };
                findings.references.push(reference(kind, address));
            } else if is_lea || is_absolute {
                findings.data.push(address);
            }
            if is_lea || is_absolute {
                let entries = match is_relative {
                    true => {
                        Entries::Distances { base: address, bytes: 4, is_signed: true, shift: 0 }
                    }
                    false => Entries::Addresses,
                };
                findings.tables.push(Table { address, source, entries });
            }
        }
        if self.memory.has_fixed_address
            && let Some(value) = wide_immediate(instruction)
            && self.memory.is_code(value)
        {
            findings.references.push(reference(Kind::Address, value));
        }
    }
}

fn classify_branch(instruction: &Instruction) -> (Kind, Reach) {
    match instruction.code() {
        Code::Call_rel32_64 => (Kind::Call, Reach::Long),
        Code::Jmp_rel32_64 => (Kind::Jump, Reach::Long),
        Code::Jmp_rel8_64 => (Kind::Jump, Reach::Short),
        code if code.is_jcc_near() => (Kind::ConditionalJump, Reach::Long),
        _ if instruction.mnemonic() == Mnemonic::Xbegin => (Kind::ConditionalJump, Reach::Fixed),
        _ => (Kind::ConditionalJump, Reach::Short),
    }
}

fn wide_immediate(instruction: &Instruction) -> Option<u64> {
    let last = instruction.op_count().checked_sub(1)?;
    let kind = instruction.op_kind(last);
    let is_wide =
        matches!(kind, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64);
    is_wide.then(|| instruction.immediate(last))
}

fn stack_growth(instruction: &Instruction) -> i64 {
    let amount = || instruction.try_immediate(1).unwrap_or(0) as i64;
    match (instruction.mnemonic(), instruction.op0_register()) {
        (Mnemonic::Push, _) => 8,
        (Mnemonic::Pop, _) => -8,
        (Mnemonic::Sub, Register::RSP) => amount(),
        (Mnemonic::Add, Register::RSP) => -amount(),
        _ => 0,
    }
}

/// Without unwind rules, `pushed` is the frame's size if the code so far ran straight through.
fn uses_return_address(access: &Instruction, rules: &[FrameRule], pushed: Option<i64>) -> bool {
    // A locked access to the top of the stack is a memory fence.
    if access.memory_index() != Register::None
        || access.has_lock_prefix()
        || matches!(access.mnemonic(), Mnemonic::Lea | Mnemonic::Nop)
    {
        return false;
    }
    let is_stack_based = access.memory_base() == Register::RSP;
    let register = if is_stack_based { X86_64::RSP } else { X86_64::RBP };
    let cfa = match (rules.first().and_then(|rule| rule.cfa), pushed) {
        (Some(cfa), _) => cfa,
        (None, Some(pushed)) if is_stack_based => (X86_64::RSP, pushed + 8),
        // A frame that realigns the stack has a copy of the return address in the usual place.
        (None, _) => (X86_64::RBP, 16),
    };
    cfa == (register, access.memory_displacement64() as i64 + 8)
}

fn switches_stack(instruction: &Instruction) -> bool {
    let is_stack_pointer = |register| register == Register::RSP;
    match instruction.mnemonic() {
        Mnemonic::Mov => {
            is_stack_pointer(instruction.op0_register())
                && instruction.op1_register() != Register::RBP
        }
        Mnemonic::Pop | Mnemonic::Xchg => {
            is_stack_pointer(instruction.op0_register())
                || is_stack_pointer(instruction.op1_register())
        }
        _ => false,
    }
}
