//! For tests: follows every path through a patched module.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};
use rustc_hash::FxHashSet;
use vtop_abi::plan::Imports;

use super::ends_flow;
use crate::arch::verify::Patched;

impl Patched<'_> {
    fn instruction(image: &[u8], address: u64) -> Instruction {
        Decoder::with_ip(64, &image[address as usize..], address, DecoderOptions::NONE).decode()
    }

    /// The instructions that run from `entry`, short of following calls or leaving its region.
    fn reachable(&self, image: &[u8], entry: u64) -> Vec<Instruction> {
        let region = self.module.region_at(entry);
        let (mut work, mut seen, mut found) = (vec![entry], FxHashSet::default(), Vec::new());
        while let Some(address) = work.pop() {
            let is_known = address < image.len() as u64;
            let is_original = image.len() == self.original.len();
            let place = || if is_original { address } else { self.origin(address).address };
            let is_own = || self.module.region_at(place()) == region;
            if !(is_known && is_own() && seen.insert(address)) {
                continue;
            }
            let instruction = Self::instruction(image, address);
            let is_call = instruction.flow_control() == FlowControl::Call;
            let is_in_stub = instruction.near_branch_target() == instruction.next_ip() + 1
                && address >= self.code_address;
            if instruction.op0_kind() == OpKind::NearBranch64 && (!is_call || is_in_stub) {
                work.push(instruction.near_branch_target());
            }
            if !(ends_flow(&instruction) || (is_call && is_in_stub)) {
                work.push(instruction.next_ip());
            }
            found.push(instruction);
        }
        found
    }

    /// How many counters can be reached from `entry` without a call.
    pub fn counters_from(&self, entry: u64) -> usize {
        let is_counter =
            |it: &&Instruction| it.ip() >= self.code_address && it.mnemonic() == Mnemonic::Js;
        self.reachable(&self.image, entry).iter().filter(is_counter).count()
    }

    /// Panics if a path from `entry` runs into half an edit, or a stub misstates what it pushed.
    pub fn check(&self, entry: u64) {
        let before: FxHashSet<_> =
            self.reachable(&self.original, entry).iter().map(Instruction::ip).collect();
        for instruction in self.reachable(&self.image, entry) {
            let (address, next) = (instruction.ip(), instruction.next_ip());
            if address < self.code_address {
                let was = Self::instruction(&self.original, address);
                let is_same = was.code() == instruction.code() && before.contains(&address);
                let bytes = address as usize..next as usize;
                let is_branch = instruction.op0_kind() == OpKind::NearBranch64;
                assert!(
                    (is_same && (is_branch || self.image[bytes.clone()] == self.original[bytes]))
                        || instruction.is_jmp_short_or_near()
                        || self.module.interrupted_at(address) != address,
                    "half an edit runs at {address:#x}, from {entry:#x}"
                );
                continue;
            }
            assert!(address >= self.code_address + size_of::<Imports>() as u64);
            assert!(!instruction.is_invalid() || before.contains(&self.origin(address).address));
            if ends_flow(&instruction) || next == self.image.len() as u64 {
                continue;
            }
            let (here, after) = (self.origin(address), self.origin(next));
            if here.address == after.address {
                let pushed = i32::from(here.pushed_bytes) - instruction.stack_pointer_increment();
                assert_eq!(pushed, after.pushed_bytes.into(), "in the stub of {entry:#x}");
            } else {
                assert_eq!((here.pushed_bytes, after.pushed_bytes), (0, 0));
            }
        }
    }
}
