//! For tests: follows every path through a patched module.

use rustc_hash::FxHashSet;
use vtop_abi::plan::Imports;

use super::encode::{IF_W17_IS_NEGATIVE, with_distance};
use super::instruction::{Instruction, Operation, decode};
use crate::arch::verify::Patched;

impl Patched<'_> {
    fn instruction(image: &[u8], address: u64) -> Option<Instruction> {
        decode(image.get(address as usize..)?, address).next()
    }

    /// The instructions that run from `entry`, short of following calls or leaving its region.
    fn reachable(&self, image: &[u8], entry: u64) -> Vec<Instruction> {
        let region = self.module.region_at(entry);
        let (mut work, mut seen, mut found) = (vec![entry], FxHashSet::default(), Vec::new());
        while let Some(address) = work.pop() {
            let is_own = |_: &_| self.module.region_at(self.origin(address).address) == region;
            let Some(instruction) = Self::instruction(image, address).filter(is_own) else {
                continue;
            };
            if seen.insert(address) {
                let operation = instruction.operation();
                work.extend(operation.target().filter(|_| !operation.is_call()));
                work.extend((!operation.ends_flow()).then(|| instruction.next()));
                found.push(instruction);
            }
        }
        found
    }

    /// How many counters can be reached from `entry` without a call.
    pub fn counters_from(&self, entry: u64) -> usize {
        let is_counter = |it: &&Instruction| {
            it.address >= self.code_address && with_distance(it.word, 0) == IF_W17_IS_NEGATIVE
        };
        self.reachable(&self.image, entry).iter().filter(is_counter).count()
    }

    /// Panics if a path from `entry` leads where none did, an edit is more than a branch to the same
    /// place's stub, or a stub misstates what it pushed.
    pub fn check(&self, entry: u64) {
        let before: FxHashSet<_> =
            self.reachable(&self.original, entry).iter().map(|it| it.address).collect();
        for instruction in self.reachable(&self.image, entry) {
            let (address, operation) = (instruction.address, instruction.operation());
            let here = self.origin(address);
            assert!(before.contains(&here.address), "{address:#x} runs, from {entry:#x}");
            if address < self.code_address {
                self.check_edit(instruction);
                continue;
            }
            assert!(address >= self.code_address + size_of::<Imports>() as u64);
            assert!(operation != Operation::Unknown && !operation.is_call());
            let next = (!operation.ends_flow()).then(|| instruction.next());
            for after in next.into_iter().chain(operation.target()).map(|it| self.origin(it)) {
                let pushed = match here.address == after.address
                    && here.pushed_bytes != after.pushed_bytes
                {
                    true => i64::from(here.pushed_bytes) + instruction.stack_growth(),
                    false => here.pushed_bytes.into(),
                };
                assert_eq!(pushed, after.pushed_bytes.into(), "in the stub of {entry:#x}");
            }
        }
    }

    fn check_edit(&self, instruction: Instruction) {
        let was = Self::instruction(&self.original, instruction.address).unwrap();
        if was != instruction {
            assert!(instruction.is_long_branch());
            let to = self.origin(instruction.operation().target().unwrap()).address;
            // A stub stands for what follows a `bti`.
            let is_same = |target| to == target || to == target + 4;
            assert!(to == was.address || was.operation().target().is_some_and(is_same), "{was:x?}");
        }
    }
}
