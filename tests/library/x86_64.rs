use std::collections::BTreeMap;

use iced_x86::CpuidFeature::{FPU, FPU287, FPU387, FXSR, XSAVE};
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Register};

use super::Instruction;

pub const RELATIVE: u32 = object::elf::R_X86_64_RELATIVE;
pub const IMPORTS: &[&str] = &["_r_debug"];
/// What is left of the waiting for the collector after inlining.
pub const WAITING: &str = "await_collector";

pub fn decode(code: &[u8], address: u64, pointers: &BTreeMap<u64, u64>) -> Vec<Instruction> {
    let mut factory = InstructionInfoFactory::new();
    let describe = |it: iced_x86::Instruction| {
        let target = match it.flow_control() {
            FlowControl::IndirectCall | FlowControl::IndirectBranch => {
                let pointer = pointers.get(&it.ip_rel_memory_address());
                pointer.copied().filter(|_| it.is_ip_rel_memory_operand())
            }
            _ => Some(it.near_branch_target()).filter(|&target| target != 0),
        };
        let is_other = |it: Register| !(it.is_gpr() || it.is_segment_register() || it.is_ip());
        let is_other_unit = |feature: &_| matches!(feature, FPU | FPU287 | FPU387 | FXSR | XSAVE);
        Instruction {
            address: it.ip(),
            target,
            uses_vectors: factory
                .info(&it)
                .used_registers()
                .iter()
                .any(|it| is_other(it.register()))
                || it.cpuid_features().iter().any(is_other_unit),
            is_trap: it.code() == Code::Ud2,
            is_opaque: it.is_invalid()
                || (it.flow_control() == FlowControl::IndirectCall && target.is_none()),
        }
    };
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().map(describe).collect()
}
