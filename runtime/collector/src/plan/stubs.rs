//! Has the processor's assembler make the stub that each request calls for.

use std::ops::Range;

use rustc_hash::FxHashMap;
use vtop_abi::plan::{ALWAYS_TIMED, COUNT_ONLY, HookEntry, SCREENED};
use vtop_abi::wrapper::Wrapper;

use super::assembly::Assembly;
use super::memory::Memory;
use super::survey::Reference;
use super::{Action, Patches, Request, mpi};
use crate::arch::{Assembler, Entry};
use crate::module::functions::Function;

pub struct Stub<'a> {
    function_start: u64,
    pub entry: &'a Entry,
    pub start: u32,
    resume: u32,
    /// Whether direct calls go straight to it.
    takes_calls: bool,
}

impl Stub<'_> {
    /// The addresses that a branch to it may lead to.
    pub fn reached(&self) -> Range<u64> {
        let displaced = &self.entry.displaced;
        self.function_start..displaced.end.max(displaced.start + 1)
    }

    /// Where in the plan's code `branch` may lead instead.
    pub fn destination(&self, branch: &Reference, assembly: &Assembly) -> Option<u32> {
        if branch.to > self.entry.displaced.start {
            let moved = &assembly.moved;
            moved.binary_search_by_key(&branch.to, |it| it.0).ok().map(|index| moved[index].1)
        } else if branch.continues_call {
            Some(self.resume)
        } else {
            self.takes_calls.then_some(self.start)
        }
    }
}

/// For each request that has an entry, in order. The patches still lack the code and the edits.
pub fn assemble<'a>(
    memory: &Memory,
    functions: &[Function],
    requests: &[Request],
    entries: &'a [Option<Entry>],
    retarget_calls: bool,
) -> Option<(Vec<Stub<'a>>, Assembly, Patches)> {
    let mut patches = Patches::default();
    let mut assembler = Assembler::new(memory);
    let mut stubs = Vec::new();
    let mut parts = Vec::new();
    let mut originals = FxHashMap::default();
    for &Request { function, action } in requests {
        let index = function as usize;
        let Some(entry) = &entries[index] else { continue };
        let slot = patches.slots.len() as u32;
        let (start, resume) = match action {
            Action::Hook(hook) => {
                let (start, original) = assembler.hook(entry, hook)?;
                patches.hooks.push(HookEntry { hook: hook as u32, original });
                (start, original)
            }
            Action::Divert(wrapper) => assembler.diversion(entry, wrapper)?,
            Action::Screen { count_only, part } => {
                let wrapper = part.and_then(|part| part.wrapped).map(|_| Wrapper::Mpi);
                let flags = SCREENED | if count_only { COUNT_ONLY } else { 0 };
                let offsets = assembler.screen(entry, slot, flags, wrapper)?;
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
                patches.slots.push(function);
                assembler.counter(entry, slot, flags, action.wrapper())?
            }
        };
        originals.insert(function, (start, resume, action.wrapper().is_some()));
        // The library takes a call that leads straight to a stub for one of the program's own.
        let is_diverted = matches!(action, Action::Divert(_));
        let takes_calls = entry.needs_calls() || (retarget_calls && !is_diverted);
        let function_start = functions[index].range.start;
        stubs.push(Stub { function_start, entry, start, resume, takes_calls });
    }
    let mut assembly = assembler.finish();
    for &Request { function, action } in requests {
        if let Action::Wrap { peer: Some(peer), .. } = action
            && let Some(&(_, own, _)) = originals.get(&function)
            && let Some(&(stub, original, is_wrapped)) = originals.get(&peer)
        {
            assembly.set_peer(own, if is_wrapped { stub } else { original });
            patches.helpers.extend((!is_wrapped).then_some((peer, function)));
        }
    }
    assembly.add_records(|start| mpi::records(start, &parts));
    (!stubs.is_empty()).then_some((stubs, assembly, patches))
}
