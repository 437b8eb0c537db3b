//! Assembles stubs as [`vtop_abi::arch`] draws them.

use std::mem::offset_of;

use vtop_abi::arch::{STUB_FRAME_BYTES, WrapperFrame};
use vtop_abi::hook::Hook;
use vtop_abi::plan::{COUNT_ONLY, FixupKind, Imports};
use vtop_abi::segment::AreaHeader;
use vtop_abi::slot::SLOT_BYTES;
use vtop_abi::wrapper::{LOCKED_WITHOUT_WAITERS, MUTEX_KIND_OFFSET, PROCESS_SHARED_KIND, Wrapper};

use super::encode::*;
use super::entry::Entry;
use super::has_atomic_add;
use super::instruction::{BYTES, Instruction, Operation, STACK_POINTER, instructions};
use crate::plan::assembly::{Assembly, Branch};
use crate::plan::memory::Memory;

const STUB_ALIGNMENT: u32 = 16;
/// A word of the stub's frame that is free until the timed path begins.
const SPARE_WORD: usize = 16;
const SUBTRACT_ONE_FROM_W17: u32 = 0x5100_0631;

const _: () = assert!(PROCESS_SHARED_KIND == 0x80, "`shortcut` has it in an instruction");

pub struct Assembler<'a> {
    memory: &'a Memory<'a>,
    out: Assembly,
}

impl<'a> Assembler<'a> {
    pub fn new(memory: &'a Memory<'a>) -> Self {
        Self::resume(memory, Assembly::new(memory))
    }

    pub fn resume(memory: &'a Memory<'a>, out: Assembly) -> Self {
        Self { memory, out }
    }

    pub fn finish(self) -> Assembly {
        self.out
    }

    /// Returns the offsets of the stub and of the displaced instructions. The ABI lets the way to a
    /// function of glibc change x16 and x17.
    pub fn hook(&mut self, entry: &Entry, hook: Hook) -> Option<(u32, u32)> {
        let stub = self.start_stub(entry);
        self.jump_through(offset_of!(Imports, hooks) + hook as usize * size_of::<u64>());
        Some((stub, self.body(entry)))
    }

    /// Returns the offsets of the stub and of the displaced instructions.
    pub fn diversion(&mut self, entry: &Entry, wrapper: Wrapper) -> Option<(u32, u32)> {
        let stub = self.start_stub(entry);
        self.detour(wrapper, COUNT_ONLY);
        Some((stub, self.body(entry)))
    }

    /// Returns the offsets of the stub and of the displaced instructions.
    pub fn counter(
        &mut self,
        entry: &Entry,
        slot: u32,
        flags: u32,
        wrapper: Option<Wrapper>,
    ) -> Option<(u32, u32)> {
        let (stub, slot_offset) = (self.start_stub(entry), slot * SLOT_BYTES as u32);
        self.push(entry.displaced.start);
        self.load_area();
        self.out.fixed_up(FixupKind::SlotOffset, add_high(X16, slot_offset));
        self.put(&[add_low(X16, slot_offset)]);
        self.count_down();
        Some((stub, self.rest(entry, IF_W17_IS_NEGATIVE, slot_offset | flags, wrapper)))
    }

    /// Like [`Self::counter`], but every call takes the timed path, which may count it.
    pub fn screen(
        &mut self,
        entry: &Entry,
        slot: u32,
        flags: u32,
        wrapper: Option<Wrapper>,
    ) -> Option<(u32, u32)> {
        let stub = self.start_stub(entry);
        self.push(entry.displaced.start);
        Some((stub, self.rest(entry, B, (slot * SLOT_BYTES as u32) | flags, wrapper)))
    }

    /// A place for a conditional branch whose new destination is out of its reach. Returns its offset.
    pub fn relay(&mut self, branch: Instruction) -> u32 {
        self.align(BYTES as u32);
        let start = self.out.here();
        self.relocate(branch);
        self.go_on_at(branch.next());
        start
    }

    /// From the counter at x16, into w17.
    fn count_down(&mut self) {
        if has_atomic_add() {
            // mov w17, #-1; ldadd w17, w17, [x16]
            return self.put(&[0x1280_0011, 0xb831_0211, SUBTRACT_ONE_FROM_W17]);
        }
        self.put(&[
            store_on_stack(X15, SPARE_WORD),
            0x885f_7e11, // ldxr w17, [x16]
            SUBTRACT_ONE_FROM_W17,
            0x880f_7e11, // stxr w15, w17, [x16]
            0x35ff_ffaf, // cbnz w15, the ldxr
            load(X15, STACK_POINTER, SPARE_WORD),
        ]);
    }

    /// All from the branch to the timed tail on. Returns the offset of the displaced instructions.
    fn rest(
        &mut self,
        entry: &Entry,
        to_tail: u32,
        slot_word: u32,
        wrapper: Option<Wrapper>,
    ) -> u32 {
        let (site, branch) = (entry.displaced.start, self.out.here());
        self.put(&[to_tail]);
        let landing = self.out.here();
        self.pop(site);
        wrapper.inspect(|&wrapper| self.detour(wrapper, slot_word));
        let original = self.body(entry);
        self.lead_here(branch);
        self.out.origin(site, STUB_FRAME_BYTES);
        let takes_record = self.out.here();
        self.put(&[BRK]);
        self.jump_through(offset_of!(Imports, timed_entry));
        let record = self.out.here();
        self.out.set_word(takes_record, adr(X17, record - takes_record));
        self.out.fixed_up(FixupKind::SlotOffset, slot_word);
        self.put(&[landing.wrapping_sub(record)]);
        original
    }

    /// As [`vtop_abi::wrapper`] draws it, but for the registers.
    fn detour(&mut self, wrapper: Wrapper, slot_word: u32) {
        let shortcut = self.shortcut(wrapper);
        let takes_original = self.out.here();
        self.put(&[BRK, 0x9e67_0200]); // fmov d0, x16
        let import = offset_of!(Imports, wrappers) + wrapper as usize * size_of::<u64>();
        match WrapperFrame::of(wrapper) {
            Some(frame) => {
                self.put(&[adrp(X17, self.out.here().into(), 0), load(X17, X17, import)]);
                let frames = offset_of!(Imports, wrapper_frames);
                self.jump_through(frames + frame as usize * size_of::<u64>());
            }
            None => self.jump_through(import),
        }
        self.put(&[0]);
        self.out.fixed_up(FixupKind::SlotOffset, slot_word);
        self.out.set_word(takes_original, adr(X16, self.out.here() - takes_original));
        shortcut.inspect(|&branch| self.lead_here(branch));
    }

    /// What lets a call of a lock skip the detour. Returns the offset of the branch that does.
    fn shortcut(&mut self, wrapper: Wrapper) -> Option<u32> {
        let lock_word = load_32(X17, 0, 0);
        match wrapper {
            Wrapper::UnlockMutex => {
                let compare = 0x7100_023f | u32::from(LOCKED_WITHOUT_WAITERS) << 10; // cmp w17, ..
                self.put(&[lock_word, compare, B_EQ]);
                return Some(self.out.here() - BYTES as u32);
            }
            Wrapper::LockMutex => self.put(&[
                load_32(X16, 0, MUTEX_KIND_OFFSET.into()),
                0x1219_0210, // and w16, w16, #PROCESS_SHARED_KIND
                lock_word,
                0x2a10_0231, // orr w17, w17, w16
            ]),
            Wrapper::Release => self.put(&[0x5280_0011]), // mov w17, #0
            _ => return None,
        }
        self.load_area();
        // cmp w17, w16
        self.put(&[load_32(X16, X16, offset_of!(AreaHeader, is_alone)), 0x6b10_023f, B_LO]);
        Some(self.out.here() - BYTES as u32)
    }

    /// Returns where direct calls enter. The door enters at the [`Entry::unsigning`] before it, if any.
    fn start_stub(&mut self, entry: &Entry) -> u32 {
        self.align(STUB_ALIGNMENT);
        if let Some(unsigning) = entry.unsigning {
            self.out.origin(entry.door, 0);
            self.put(&[unsigning]);
        }
        self.out.origin(entry.displaced.start, 0);
        self.out.here()
    }

    /// The displaced instructions, and the way back. Returns their offset.
    fn body(&mut self, entry: &Entry) -> u32 {
        let (start, mut goes_on) = (self.out.here(), true);
        for instruction in instructions(self.memory, entry.displaced.clone()) {
            self.out.moved.push((instruction.address, self.out.here()));
            self.relocate(instruction);
            goes_on = !instruction.operation().ends_flow();
        }
        if goes_on {
            self.go_on_at(entry.displaced.end);
        }
        start
    }

    /// Until its last word has run, each of these can start again from the original.
    fn relocate(&mut self, instruction: Instruction) {
        let Instruction { address: from, word } = instruction;
        self.out.origin(from, 0);
        match instruction.operation() {
            Operation::Jump(to) => self.branch(from, to),
            Operation::Branch(to) => {
                self.put(&[with_distance(inverted(word), 2 * BYTES)]);
                self.branch(from, to);
            }
            Operation::Page(page) => self.load_page(instruction.first(), page),
            // With register 31, which discards the result, there is nothing to do.
            Operation::Address(_) if instruction.first() == STACK_POINTER => {}
            Operation::Address(address) => self.load_address(instruction.first(), address),
            Operation::Literal(address) => self.load_literal(instruction, address),
            _ => self.put(&[word]),
        }
    }

    fn load_literal(&mut self, literal: Instruction, address: u64) {
        let is_vector = literal.bits(26, 1) == 1;
        let base = if is_vector { X16 } else { literal.first() };
        let Some(load) = load_like(literal, base).filter(|_| base != STACK_POINTER) else { return };
        if is_vector {
            self.push(literal.address);
        }
        self.load_address(base, address);
        self.put(&[load]);
        if is_vector {
            self.pop(literal.address);
        }
    }

    fn load_page(&mut self, register: u8, address: u64) {
        self.out.fixed_up(FixupKind::Module, adrp(register, self.out.here().into(), address));
    }

    fn load_address(&mut self, register: u8, address: u64) {
        self.load_page(register, address);
        self.put(&[add_low(register, address as u32)]);
    }

    /// Into x16.
    fn load_area(&mut self) {
        self.put(&[0xd53b_d050]); // mrs x16, tpidr_el0
        self.out.fixed_up(FixupKind::ThreadPointerOffset, add_high(X16, 0));
        self.put(&[load(X16, X16, 0)]);
    }

    fn push(&mut self, address: u64) {
        self.put(&[PUSH]);
        self.out.origin(address, STUB_FRAME_BYTES);
    }

    fn pop(&mut self, address: u64) {
        self.put(&[POP]);
        self.out.origin(address, 0);
    }

    fn branch(&mut self, from: u64, to: u64) {
        self.out.branches.push(Branch { from, to, field: self.out.here() });
        self.put(&[B]);
    }

    fn go_on_at(&mut self, address: u64) {
        self.out.origin(address, 0);
        self.out.fixed_up(FixupKind::Module, jump(self.out.here().into(), address));
    }

    /// The code starts at a page.
    fn jump_through(&mut self, import: usize) {
        self.put(&[adrp(X16, self.out.here().into(), 0), load(X16, X16, import), BR_X16]);
    }

    fn lead_here(&mut self, branch: u32) {
        let word =
            bytemuck::pod_read_unaligned(&self.out.code[branch as usize..][..BYTES as usize]);
        self.out.set_word(branch, with_distance(word, (self.out.here() - branch).into()));
    }

    /// With `udf`.
    fn align(&mut self, bytes: u32) {
        self.out.code.resize(self.out.here().next_multiple_of(bytes) as usize, 0);
    }

    fn put(&mut self, words: &[u32]) {
        words.iter().for_each(|word| self.out.put(&word.to_le_bytes()));
    }
}

pub fn jump(from: u64, to: u64) -> u32 {
    with_distance(B, to.wrapping_sub(from))
}
