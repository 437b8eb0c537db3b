//! Puts a plan together: the stubs, and every edit that leads to them.

use vtop_abi::plan::{Edit, Island};

use super::entry::{self, Door, Entry, is_displaced};
use super::stubs::{JMP, JMP_SHORT, STAND_IN_CALL, distance};
use crate::module::functions::Function;
use crate::plan::assembly::Assembly;
use crate::plan::memory::Memory;
use crate::plan::stubs::{self, Stub};
use crate::plan::survey::{Reach, Reference, Survey};
use crate::plan::{Patches, Request};

/// Carries out each request, in address order, that there is room for.
pub fn patch(
    memory: &Memory,
    functions: &[Function],
    survey: &Survey,
    requests: &[Request],
    retarget_calls: bool,
) -> Option<Patches> {
    let entries = entry::choose(memory, functions, survey, requests);
    let (stubs, assembly, patches) =
        stubs::assemble(memory, functions, requests, &entries, retarget_calls)?;
    let mut linker = Linker { memory, assembly, patches };
    for stub in &stubs {
        linker.open_door(stub);
        for reference in survey.references_into(&stub.reached()) {
            linker.redirect(stub, reference, is_displaced(&entries, reference));
        }
    }
    Some(linker.assembly.finish(linker.patches, distance))
}

fn island_of(entry: &Entry, jump: u64) -> Option<u64> {
    entry.islands.iter().find(|island| island.0 == jump).map(|island| island.1)
}

struct Linker<'a> {
    memory: &'a Memory<'a>,
    assembly: Assembly,
    patches: Patches,
}

impl Linker<'_> {
    fn open_door(&mut self, stub: &Stub) {
        let site = stub.entry.displaced.start;
        if let Some(island) = island_of(stub.entry, site) {
            self.edit(site, &[JMP_SHORT, short_distance(site + 1, island)], Edit::NO_FIXUP);
            self.island(island, site, stub.start);
        } else if stub.entry.door == Door::Jump {
            self.jump(site, stub.start);
        }
        if let Some(address) = stub.entry.stand_in_call {
            self.edit(address, &STAND_IN_CALL, Edit::NO_FIXUP);
            self.patches.islands.push(Island { address, stands_for: stub.entry.displaced.end - 1 });
        }
    }

    fn redirect(&mut self, stub: &Stub, branch: &Reference, is_displaced: bool) {
        let Some(destination) = stub.destination(branch, &self.assembly) else { return };
        let end = branch.from + u64::from(branch.instruction_bytes);
        match (branch.reach, island_of(stub.entry, branch.from)) {
            (Reach::Fixed, _) => {}
            _ if is_displaced => drop(self.assembly.redirected.insert(branch.from, destination)),
            (Reach::Long, _) => {
                self.edit(end - 4, &distance(end - 4, destination.into()).to_le_bytes(), 0)
            }
            (Reach::Short, Some(island)) => {
                self.edit(end - 1, &[short_distance(end - 1, island)], Edit::NO_FIXUP);
                self.island(island, branch.to, destination);
            }
            (Reach::Short, None) => {}
        }
    }

    fn island(&mut self, address: u64, stands_for: u64, destination: u32) {
        self.patches.islands.push(Island { address, stands_for });
        self.jump(address, destination);
    }

    fn jump(&mut self, address: u64, destination: u32) {
        let [a, b, c, d] = distance(address + 1, destination.into()).to_le_bytes();
        self.edit(address, &[JMP, a, b, c, d], 1);
    }

    fn edit(&mut self, address: u64, bytes: &[u8], fixup_at: u8) {
        self.patches.edit(self.memory, address, bytes, fixup_at);
    }
}

/// The value of an 8-bit field at `field` that ends its instruction and leads to `to`.
fn short_distance(field: u64, to: u64) -> u8 {
    to.wrapping_sub(field + 1) as u8
}
