//! Puts a plan together: the stubs, and every edit that leads to them.

use rustc_hash::FxHashMap;
use vtop_abi::plan::{ALWAYS_TIMED, COUNT_ONLY, Edit, Fixup, FixupKind, HookEntry, Island};
use vtop_abi::wrapper::Wrapper;

use super::entry::{self, Door, Entry, is_displaced};
use super::stubs::{Assembler, Assembly, JMP, JMP_SHORT, STAND_IN_CALL, distance};
use crate::module::functions::Function;
use crate::plan::memory::Memory;
use crate::plan::survey::{Reach, Reference, Survey};
use crate::plan::{Action, Patches, Request, mpi};

/// Carries out each request, in address order, that there is room for.
pub fn patch(
    memory: &Memory,
    functions: &[Function],
    survey: &Survey,
    requests: &[Request],
    retarget_calls: bool,
) -> Option<Patches> {
    let entries = entry::choose(memory, functions, survey, requests);
    let mut patches = Patches::default();
    let mut assembler = Assembler::new(memory);
    let mut stubs = Vec::new();
    let mut parts = Vec::new();
    let mut originals = FxHashMap::default();
    for &Request { function, action } in requests {
        let index = function as usize;
        let Some(entry) = &entries[index] else { continue };
        let (start, resume) = match action {
            Action::Hook(hook) => {
                let (start, original) = assembler.hook(entry, hook)?;
                patches.hooks.push(HookEntry { hook: hook as u32, original });
                (start, original)
            }
            Action::Divert(wrapper) => assembler.diversion(entry, wrapper)?,
            Action::Screen { count_only, part } => {
                let wrapper = part.and_then(|part| part.wrapped).map(|_| Wrapper::Mpi);
                let offsets =
                    assembler.screen(entry, patches.slots.len() as u32, count_only, wrapper)?;
                patches.slots.push(function);
                patches
                    .helpers
                    .extend(part.and_then(|part| part.query).map(|_| (function, function)));
                parts.extend(part.map(|part| (part, offsets.1)));
                offsets
            }
            Action::Count { .. } | Action::Wrap { .. } | Action::Time => {
                let flags = match action {
                    Action::Time => ALWAYS_TIMED,
                    Action::Count { count_only: true } | Action::Wrap { count_only: true, .. } => {
                        COUNT_ONLY
                    }
                    _ => 0,
                };
                let (end, slot) = (functions[index].range.end, patches.slots.len() as u32);
                patches.slots.push(function);
                let scratch = survey.traits[index].scratch;
                assembler.counter(entry, end, slot, flags, scratch, action.wrapper())?
            }
        };
        originals.insert(function, (start, resume, action.wrapper().is_some()));
        // The library takes a call that leads straight to a stub for one of the program's own.
        let is_diverted = matches!(action, Action::Divert(_));
        let takes_calls = entry.door == Door::Callers || (retarget_calls && !is_diverted);
        stubs.push(Stub {
            function_start: functions[index].range.start,
            entry,
            start,
            resume,
            takes_calls,
        });
    }
    if stubs.is_empty() {
        return Some(patches);
    }
    for &Request { function, action } in requests {
        if let Action::Wrap { peer: Some(peer), .. } = action
            && let Some(&(_, own, _)) = originals.get(&function)
            && let Some(&(stub, original, is_wrapped)) = originals.get(&peer)
        {
            assembler.set_peer(own, if is_wrapped { stub } else { original });
            patches.helpers.extend((!is_wrapped).then_some((peer, function)));
        }
    }
    assembler.add_records(|start| mpi::records(start, &parts));
    let assembly = assembler.finish();
    let mut linker = Linker { memory, assembly, patches, moved_branches: FxHashMap::default() };
    for stub in &stubs {
        linker.open_door(stub);
        let displaced = &stub.entry.displaced;
        let reached = stub.function_start..displaced.end.max(displaced.start + 1);
        for reference in survey.references_into(&reached) {
            linker.redirect(stub, reference, is_displaced(&entries, reference));
        }
    }
    Some(linker.finish())
}

struct Stub<'a> {
    function_start: u64,
    entry: &'a Entry,
    start: u32,
    resume: u32,
    /// Whether direct calls go straight to it.
    takes_calls: bool,
}

impl Stub<'_> {
    fn island_of(&self, jump: u64) -> Option<u64> {
        self.entry.islands.iter().find(|island| island.0 == jump).map(|island| island.1)
    }
}

struct Linker<'a> {
    memory: &'a Memory<'a>,
    assembly: Assembly,
    patches: Patches,
    /// By a displaced branch's address, its destination in the plan's code.
    moved_branches: FxHashMap<u64, u32>,
}

impl Linker<'_> {
    fn open_door(&mut self, stub: &Stub) {
        let site = stub.entry.displaced.start;
        if let Some(island) = stub.island_of(site) {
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
        let destination = if branch.to > stub.entry.displaced.start {
            let moved = &self.assembly.moved;
            moved.binary_search_by_key(&branch.to, |it| it.0).ok().map(|index| moved[index].1)
        } else if branch.continues_call {
            Some(stub.resume)
        } else {
            stub.takes_calls.then_some(stub.start)
        };
        let Some(destination) = destination else { return };
        let end = branch.from + u64::from(branch.instruction_bytes);
        match (branch.reach, stub.island_of(branch.from)) {
            (Reach::Fixed, _) => {}
            _ if is_displaced => drop(self.moved_branches.insert(branch.from, destination)),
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
        let (mut original, mut replacement) = ([0; Edit::MAX_BYTES], [0; Edit::MAX_BYTES]);
        original[..bytes.len()].copy_from_slice(&self.memory.from(address)[..bytes.len()]);
        replacement[..bytes.len()].copy_from_slice(bytes);
        let bytes = bytes.len() as u8;
        self.patches.edits.push(Edit { address, original, replacement, bytes, fixup_at });
    }

    fn finish(self) -> Patches {
        let Assembly { mut code, mut fixups, origins, branches, .. } = self.assembly;
        for branch in branches {
            let to = self.moved_branches.get(&branch.from).map(|&offset| offset.into());
            if to.is_none() {
                fixups.push(Fixup { at: branch.field, kind: FixupKind::Module as u32 });
            }
            let value = distance(branch.field.into(), to.unwrap_or(branch.to)).to_le_bytes();
            code[branch.field as usize..][..value.len()].copy_from_slice(&value);
        }
        let mut patches = Patches { code, fixups, origins, ..self.patches };
        patches.edits.sort_unstable_by_key(|edit| edit.address);
        patches.islands.sort_unstable_by_key(|island| island.address);
        patches
    }
}

/// The value of an 8-bit field at `field` that ends its instruction and leads to `to`.
fn short_distance(field: u64, to: u64) -> u8 {
    to.wrapping_sub(field + 1) as u8
}
