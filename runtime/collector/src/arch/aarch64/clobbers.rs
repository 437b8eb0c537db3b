//! Whether a compiler could have known which registers a function leaves alone.

use rustc_hash::FxHashSet;

use super::instruction::{Operation, instructions};
use crate::module::functions::{Function, index_at};
use crate::plan::memory::Memory;

/// Whether the function, or one that it leads to, calls through a pointer or the PLT. Its callers
/// must then expect it to change all that the ABI allows.
pub fn calls_out(memory: &Memory, functions: &[Function], function: usize) -> bool {
    let (mut work, mut seen) = (vec![function], FxHashSet::from_iter([function]));
    while let Some(function) = work.pop() {
        for instruction in instructions(memory, functions[function].range.clone()) {
            let operation = instruction.operation();
            match operation.target().map(|target| index_at(functions, target)) {
                Some(Some(callee)) => work.extend(seen.insert(callee).then_some(callee)),
                Some(None) => return true,
                None if operation == Operation::CallThrough => return true,
                None => {}
            }
        }
    }
    false
}
