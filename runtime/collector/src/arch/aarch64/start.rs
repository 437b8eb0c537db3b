//! What a function's first instructions need of the state that they are entered with.

use std::ops::Range;

use super::instruction::{LINK, instructions};
use crate::plan::memory::Memory;

/// How many instructions are looked at.
const LOOK_AHEAD: usize = 24;

/// Whether the code starts by giving up a frame or a return address that it has not saved. It is then
/// the rest of another function, such as an epilogue that several share.
pub fn expects_state(memory: &Memory, range: Range<u64>) -> bool {
    let mut pushed = 0;
    for instruction in instructions(memory, range).take(LOOK_AHEAD) {
        let operation = instruction.operation();
        pushed += instruction.stack_growth();
        let is_stored = instruction.transfer().is_some_and(|it| !it.is_load && it.has(LINK));
        if is_stored || instruction.computes_from(LINK) || operation.ends_flow() {
            break;
        } else if pushed < 0 || operation.is_call() || instruction.results().contains(&Some(LINK)) {
            return true;
        }
    }
    false
}
