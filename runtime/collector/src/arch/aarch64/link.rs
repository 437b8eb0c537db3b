//! Puts a plan together: the stubs, and every edit that leads to them.

use super::encode::with_distance;
use super::entry;
use super::instruction::{BYTES, Instruction};
use super::stubs::{Assembler, jump};
use crate::module::functions::Function;
use crate::plan::memory::Memory;
use crate::plan::survey::{Reach, Survey};
use crate::plan::{Patches, Request, stubs};

/// Carries out each request, in address order, whose function can be patched.
pub fn patch(
    memory: &Memory,
    functions: &[Function],
    survey: &Survey,
    requests: &[Request],
    retarget_calls: bool,
) -> Option<Patches> {
    let entries = entry::choose(memory, functions, survey, requests);
    let (stubs, mut assembly, mut patches) =
        stubs::assemble(memory, functions, requests, &entries, retarget_calls)?;
    let mut edit = |address, word: u32| patches.edit(memory, address, &word.to_le_bytes(), 0);
    let mut out_of_reach = Vec::new();
    for stub in &stubs {
        let entry = stub.entry;
        let unsigning_bytes = entry.unsigning.map_or(0, |_| BYTES);
        edit(entry.door, jump(entry.door, u64::from(stub.start) - unsigning_bytes));
        let branches = survey.references_into(&stub.reached()).iter();
        for branch in branches.filter(|branch| branch.reach != Reach::Fixed) {
            let Some(destination) = stub.destination(branch, &assembly) else { continue };
            let instruction = Instruction::at(memory, branch.from)?;
            let source = entries[branch.source as usize].as_ref();
            let stays = source.is_none_or(|source| source.door != branch.from);
            let is_relayed = stays && branch.reach == Reach::Short && entry.must_change(branch);
            if is_relayed || source.is_some_and(|source| source.displaced.contains(&branch.from)) {
                assembly.redirected.insert(branch.from, destination);
            }
            if is_relayed {
                out_of_reach.push(instruction);
            } else if stays && branch.reach == Reach::Long && branch.to <= entry.door {
                let distance = u64::from(destination).wrapping_sub(branch.from);
                edit(branch.from, with_distance(instruction.word, distance));
            }
        }
    }
    let mut assembler = Assembler::resume(memory, assembly);
    for branch in out_of_reach {
        edit(branch.address, jump(branch.address, assembler.relay(branch).into()));
    }
    Some(assembler.finish().finish(patches, jump))
}
