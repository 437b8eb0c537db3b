//! Where each instruction of a function leads.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

use super::{is_call, is_padding};
use crate::module::loops::{Flow, Step};

const CALL_BYTES: usize = 5;

/// `None` if the code cannot be decoded.
pub fn steps(code: &[u8], start: u64) -> Option<Vec<Step>> {
    let step = |instruction: Instruction| {
        let target = instruction.near_branch_target();
        let flow = match instruction.flow_control() {
            _ if instruction.is_invalid() => return None,
            _ if is_padding(&instruction) => Flow::Padding,
            FlowControl::Call => Flow::Call(target),
            FlowControl::ConditionalBranch => Flow::Branch(target),
            FlowControl::UnconditionalBranch => Flow::Jump(target),
            FlowControl::IndirectBranch => Flow::Switch,
            FlowControl::Return | FlowControl::Exception => Flow::End,
            _ => Flow::Next,
        };
        Some(Step { address: instruction.ip(), flow })
    };
    Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter().map(step).collect()
}

/// What `code`, which ends at `end`, calls as the last thing that it does. Other last bytes may look
/// like a call too, of an address that nothing calls.
pub fn final_callee(code: &[u8], end: u64) -> Option<u64> {
    let last = code.last_chunk::<CALL_BYTES>()?;
    let instruction =
        Decoder::with_ip(64, last, end - CALL_BYTES as u64, DecoderOptions::NONE).decode();
    (is_call(&instruction) && instruction.is_call_near()).then(|| instruction.near_branch_target())
}
