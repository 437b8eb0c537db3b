//! Chooses, for each function, which instruction becomes the branch to its stub, and which run there.
//!
//! One instruction is enough, and the others stay as they are. So what a stub has beyond that one, a
//! short loop at the entry, is a copy, and other branches may go on leading to the original.

use std::ops::Range;

use super::MAX_DISPLACED_BYTES;
use super::instruction::{BYTES, Instruction, Operation, instructions};
use crate::module::functions::Function;
use crate::plan::Request;
use crate::plan::memory::Memory;
use crate::plan::survey::{Kind, Reach, Reference, Survey};

#[derive(Clone, Debug)]
pub struct Entry {
    /// The instruction that is overwritten.
    pub door: u64,
    /// The instructions that run in the stub.
    pub displaced: Range<u64>,
    /// In guarded code, a first instruction that signs the return address is also what indirect calls
    /// must land on. It then stays, the door comes after it, and this undoes it.
    pub unsigning: Option<u32>,
}

impl Entry {
    /// Whether direct calls have no other way to the stub than to be changed.
    pub fn needs_calls(&self) -> bool {
        false
    }

    /// Whether `reference`, if it were left alone, would go through the door and be counted wrongly.
    pub fn must_change(&self, reference: &Reference) -> bool {
        match reference.to <= self.displaced.start {
            true => reference.continues_call,
            false => reference.to <= self.door,
        }
    }
}

/// For each function, its entry, if it was requested and can have one.
pub fn choose(
    memory: &Memory,
    functions: &[Function],
    survey: &Survey,
    requests: &[Request],
) -> Vec<Option<Entry>> {
    let mut entries = vec![None; functions.len()];
    for index in requests.iter().map(|request| request.function as usize) {
        entries[index] = entry(memory, &functions[index].range, survey.traits[index].site, survey);
    }
    entries
}

fn entry(memory: &Memory, function: &Range<u64>, site: u64, survey: &Survey) -> Option<Entry> {
    let is_landing = memory.text_guard != 0 && site == function.start;
    let unsigning = Instruction::at(memory, site)?.unsigning().filter(|_| is_landing);
    let door = if unsigning.is_some() { site + BYTES } else { site };
    let mut entry = Entry { door, displaced: site..door + BYTES, unsigning };
    if entry.displaced.end > function.end || !instructions(memory, site..door + BYTES).all(can_move)
    {
        return None;
    }
    let entering = survey.references_into(&(function.start..door + BYTES));
    let changed = || entering.iter().filter(|reference| entry.must_change(reference));
    if entering.iter().any(|it| it.kind == Kind::Read)
        || changed().any(|it| it.reach == Reach::Fixed)
    {
        return None;
    }
    let near = door..function.end.min(function.start + MAX_DISPLACED_BYTES);
    let loop_end = changed().map(|it| it.from).filter(|from| near.contains(from)).max();
    // A trap may be the signature of a restartable sequence, which the kernel knows by its address.
    let can_copy = |it: Instruction| can_move(it) && it.operation() != Operation::Trap;
    if let Some(last) =
        loop_end.filter(|last| instructions(memory, site..last + BYTES).all(can_copy))
    {
        entry.displaced.end = last + BYTES;
    }
    Some(entry)
}

/// A call would return into the stub, which has no unwind data.
fn can_move(instruction: Instruction) -> bool {
    let operation = instruction.operation();
    operation != Operation::Unknown && !operation.is_call()
}
