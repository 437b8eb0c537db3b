//! Where each instruction of a function leads.

use super::instruction::{BYTES, Instruction, NOP, Operation, decode};
use crate::module::loops::{Flow, Step};

/// `None` if the code cannot be decoded.
pub fn steps(code: &[u8], start: u64) -> Option<Vec<Step>> {
    let step = |instruction: Instruction| {
        let flow = match instruction.operation() {
            Operation::Unknown => return None,
            Operation::Call(target) => Flow::Call(target),
            Operation::Branch(target) => Flow::Branch(target),
            Operation::Jump(target) => Flow::Jump(target),
            Operation::JumpThrough => Flow::Switch,
            Operation::Return | Operation::Trap => Flow::End,
            _ if instruction.word == NOP => Flow::Padding,
            _ => Flow::Next,
        };
        Some(Step { address: instruction.address, flow })
    };
    decode(code, start).map(step).collect()
}

/// What `code`, which ends at `end`, calls as the last thing that it does.
pub fn final_callee(code: &[u8], end: u64) -> Option<u64> {
    let last = code.last_chunk::<{ BYTES as usize }>()?;
    match decode(last, end - BYTES).next()?.operation() {
        Operation::Call(callee) => Some(callee),
        _ => None,
    }
}
