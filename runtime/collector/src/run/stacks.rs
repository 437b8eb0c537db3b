//! Turns a copy of a stack into regions, seeing through the stubs and thunks on it.

use std::cell::Cell;
use std::sync::Arc;

use framehop::FrameAddress;
use vtop_abi::event::StackPosition;
use vtop_shared::aggregator::{Catalog, Coverage, SampleFrame, Stack};
use vtop_shared::profile::{Profile, Thread};

use super::loops::{Loops, Spot};
use super::mpi;
use super::openmp::WaitFinder;
use super::space::{Place, Space};
use crate::arch::{UnwindCache, Unwinder};
use crate::perf::StackCopy;

const MAX_FRAMES: usize = 512;

#[derive(Default)]
pub struct Walker {
    cache: UnwindCache,
    by_frame_pointers: Unwinder,
    /// Those of the latest stack that are in the program's own code.
    spots: Vec<Spot>,
    loops: Loops,
}

impl Walker {
    /// Gives `weight_ns` to the loops of the stack that was walked last.
    pub fn charge_loops(&mut self, weight_ns: u64, thread: &mut Thread, next: &mut Profile) {
        self.loops.charge(&self.spots, weight_ns, thread, next);
    }

    /// `None` if the thread was in vtop's own code.
    pub fn walk(
        &mut self,
        space: &mut Space,
        catalog: &mut Catalog,
        copy: &StackCopy,
    ) -> Option<Stack> {
        self.spots.clear();
        let is_cut = Cell::new(false);
        let read_stack = |address| {
            let word = copy.word_at(address);
            is_cut.set(word.is_none());
            word
        };
        let mut registers = copy.registers;
        let mut frames: Vec<SampleFrame> = Vec::new();
        let (mut is_whole, mut helped) = (false, None);
        let mut wait = WaitFinder::default();
        let mut is_in_mpi = false;
        while frames.len() < MAX_FRAMES {
            let interrupted = frames.is_empty();
            let found = match space.place(registers.instruction) {
                Place::Thunk { site } => {
                    let callee = frames.last_mut()?;
                    if callee.timed.is_some() {
                        break;
                    }
                    callee.timed = space.call(catalog, site);
                    if callee.timed.is_none() {
                        break;
                    }
                    registers.instruction = space.return_address(site);
                    continue;
                }
                Place::Runtime if interrupted => return None,
                // A wrapper, which shows as no frame.
                Place::Runtime => {
                    wait.wrapper();
                    if let Some((frame, region)) = frames.last_mut().zip(helped.take()) {
                        // What helps no other function answers a question of vtop's.
                        (frame.region != Some(region)).then_some(())?;
                        frame.region = Some(region);
                    }
                    let address = FrameAddress::InstructionPointer(registers.instruction);
                    let unwinder = &self.by_frame_pointers;
                    match unwinder.caller(address, registers, &mut self.cache, read_stack) {
                        Some(caller) if caller.stack > registers.stack => registers = caller,
                        _ => break,
                    }
                    continue;
                }
                Place::File(loaded, address) if interrupted => {
                    let address = loaded.file.module.interrupted_at(address);
                    Some((&loaded.file, FrameAddress::InstructionPointer(address)))
                }
                Place::File(loaded, address) => {
                    FrameAddress::from_return_address(address).map(|it| (&loaded.file, it))
                }
                Place::Stub(loaded, offset) => {
                    loaded.file.module.stub_origin(offset).map(|origin| {
                        registers.stack = registers.stack.wrapping_add(origin.pushed_bytes.into());
                        (&loaded.file, FrameAddress::InstructionPointer(origin.address))
                    })
                }
                Place::Unknown => {
                    let address = registers.instruction.wrapping_sub((!interrupted).into());
                    let jvm = space.jvm.as_mut();
                    let methods =
                        jvm.map(|it| it.methods_at(catalog, address, registers.frame, copy));
                    frames.extend(
                        methods
                            .into_iter()
                            .flatten()
                            .map(|it| SampleFrame { region: Some(it), timed: None }),
                    );
                    None
                }
            };
            let region =
                found.and_then(|(file, at)| file.region_at(catalog, at.address_for_lookup()));
            helped = found.and_then(|(file, at)| {
                Some(file.region(catalog, file.module.helped_at(at.address_for_lookup())?))
            });
            if let Some((file, at)) = found {
                wait.frame(frames.len(), &file.module, at.address_for_lookup());
                if region.is_some_and(|region| !catalog.is_runtime(region)) {
                    self.spots.push((Arc::clone(file), at.address_for_lookup()));
                }
            }
            mpi::hide_inner_call(&mut frames, &mut is_in_mpi, found.map(|it| &*it.0.module));
            frames.push(SampleFrame { region, timed: None });
            let unknown = FrameAddress::InstructionPointer(registers.instruction);
            let (unwinder, address) = found
                .map_or((&self.by_frame_pointers, unknown), |(file, at)| (file.unwinder(), at));
            match unwinder.caller(address, registers, &mut self.cache, read_stack) {
                Some(caller) => registers = caller,
                None => {
                    is_whole = !is_cut.get();
                    break;
                }
            }
        }
        wait.mark(catalog, &mut frames);
        // Timed calls know nothing of the code that starts a thread, and would get another root.
        let is_uncounted = |region| catalog.coverage(region) != Coverage::Counted;
        if frames.len() > 1 && is_whole {
            frames.pop_if(|it| it.timed.is_none() && it.region.is_some_and(is_uncounted));
        }
        frames.reverse();
        // Above a stack that is whole, no timed call is open.
        Some(Stack { frames, cut_at: Some(StackPosition::of(registers.stack).0) })
    }
}
