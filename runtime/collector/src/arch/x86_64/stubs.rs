//! Assembles stubs as [`vtop_abi::arch`] draws them.
//!
//! A stub's hot part starts at a multiple of 32, and is most often no longer. The timed tails of a
//! few stubs in a row follow them, where a short jump still reaches.

use std::mem::offset_of;

use iced_x86::{
    Code, ConditionCode, ConstantOffsets, Encoder, FlowControl, Instruction, Mnemonic, OpKind,
    Register,
};
use vtop_abi::hook::Hook;
use vtop_abi::plan::{COUNT_ONLY, FixupKind, Imports};
use vtop_abi::segment::AreaHeader;
use vtop_abi::slot::SLOT_BYTES;
use vtop_abi::wrapper::{
    LOCKED_WITHOUT_WAITERS, MUTEX_KIND_OFFSET, PROCESS_SHARED_KIND, Preamble, Wrapper,
};

use super::entry::Entry;
use super::start::Scratch;
use super::{decoder, ends_flow, is_call};
use crate::plan::assembly::{Assembly, Branch};
use crate::plan::memory::Memory;

const STUB_ALIGNMENT: usize = 32;
const MAX_COUNTER_BYTES: usize = 19;
/// From the end of a [`shortcut`] to the displaced instructions.
const DETOUR_BYTES: usize = 23 + size_of::<Preamble>();
/// A function that returns within this many more bytes does so from its stub, and saves a jump.
const MAX_COPIED_REST_BYTES: u64 = 16;

const INT3: u8 = 0xcc;
const PUSH_RAX: u8 = 0x50;
const POP_RAX: u8 = 0x58;
pub const JMP: u8 = 0xe9;
pub const JMP_SHORT: u8 = 0xeb;
const JMP_THROUGH: [u8; 2] = [0xff, 0x25];
const LEA_RAX: [u8; 3] = [0x48, 0x8d, 0x05];
/// `call [rsp - 24]`
pub const STAND_IN_CALL: [u8; 4] = [0xff, 0x54, 0x24, 0xe8];

/// A counting stub whose timed tail is still to come.
struct Pending {
    site: u64,
    slot_word: u32,
    /// The end of its `js`, and so where it resumes.
    resume: usize,
    is_short: bool,
}

pub struct Assembler<'a> {
    memory: &'a Memory<'a>,
    out: Assembly,
    pending: Vec<Pending>,
}

impl<'a> Assembler<'a> {
    pub fn new(memory: &'a Memory<'a>) -> Self {
        Self { memory, out: Assembly::new(memory), pending: Vec::new() }
    }

    pub fn finish(mut self) -> Assembly {
        self.timed_tails();
        self.out
    }

    /// Returns the offsets of the stub and of the displaced instructions.
    pub fn hook(&mut self, entry: &Entry, hook: Hook) -> Option<(u32, u32)> {
        self.timed_tails();
        let stub = self.start_stub(entry);
        self.jump_through(offset_of!(Imports, hooks) + hook as usize * size_of::<u64>());
        let resume = self.out.here();
        self.body(entry, entry.displaced.end)?;
        Some((stub, resume))
    }

    /// Returns the offsets of the stub and of the displaced instructions.
    pub fn diversion(&mut self, entry: &Entry, wrapper: Wrapper) -> Option<(u32, u32)> {
        self.timed_tails();
        let stub = self.start_stub(entry);
        self.detour(wrapper, COUNT_ONLY);
        let original = self.out.here();
        self.body(entry, entry.displaced.end)?;
        Some((stub, original))
    }

    /// Returns the offsets of the stub and of the displaced instructions.
    pub fn counter(
        &mut self,
        entry: &Entry,
        slot: u32,
        flags: u32,
        wrapper: Option<Wrapper>,
    ) -> Option<(u32, u32)> {
        let body_end = self.end_of_copy(entry);
        let body_bytes = self.measure_body(entry, body_end)?
            + wrapper.map_or(0, |it| shortcut(it).len() + DETOUR_BYTES);
        // A wrapper changes r11 anyway, and may read an argument that its function ignores.
        let scratch = wrapper.map_or(entry.scratch, |_| Some(Scratch(11)));
        let end =
            self.out.code.len().next_multiple_of(STUB_ALIGNMENT) + MAX_COUNTER_BYTES + body_bytes;
        // A tail is shorter than a stub, so if the first one is within reach, all are.
        let is_out_of_reach = |first: &Pending| !first.is_short || end - first.resume > 127;
        let is_short = body_bytes <= 127;
        if !is_short || self.pending.first().is_some_and(is_out_of_reach) {
            self.timed_tails();
        }
        let site = entry.displaced.start;
        let stub = self.start_stub(entry);
        if scratch.is_none() {
            self.out.put(&[PUSH_RAX]);
            self.out.origin(site, 8);
        }
        let Scratch(register) = scratch.unwrap_or(Scratch(0));
        let (high, low) = (register >> 3, register & 7);
        self.out.put(&[0x64, 0x48 | high << 2, 0x8b, 0x04 | low << 3, 0x25]); // mov register, fs:[..]
        self.out.fixed_up(FixupKind::ThreadPointerOffset, 0);
        self.out.put(&[0x41, 0xff, 0x88 | low][usize::from(high == 0)..]); // dec dword [register + ..]
        let slot_offset = slot * SLOT_BYTES as u32;
        self.out.fixed_up(FixupKind::SlotOffset, slot_offset);
        if scratch.is_none() {
            self.out.put(&[POP_RAX]);
            self.out.origin(site, 0);
        }
        self.out.put(if is_short { &[0x78, 0] } else { &[0x0f, 0x88, 0, 0, 0, 0] }); // js
        let resume = self.out.here();
        let slot_word = slot_offset | flags;
        self.pending.push(Pending { site, slot_word, resume: resume as usize, is_short });
        if let Some(wrapper) = wrapper {
            self.detour(wrapper, slot_word);
        }
        let original = self.out.here();
        self.body(entry, body_end)?;
        Some((stub, original))
    }

    /// Like [`Self::counter`], but every call takes the timed path, which may count it.
    pub fn screen(
        &mut self,
        entry: &Entry,
        slot: u32,
        flags: u32,
        wrapper: Option<Wrapper>,
    ) -> Option<(u32, u32)> {
        self.timed_tails();
        let stub = self.start_stub(entry);
        self.out.put(&[JMP, 0, 0, 0, 0]);
        let slot_word = (slot * SLOT_BYTES as u32) | flags;
        let (site, resume) = (entry.displaced.start, self.out.code.len());
        self.pending.push(Pending { site, slot_word, resume, is_short: false });
        if let Some(wrapper) = wrapper {
            self.detour(wrapper, slot_word);
        }
        let original = self.out.here();
        self.body(entry, entry.displaced.end)?;
        Some((stub, original))
    }

    /// As [`vtop_abi::arch`] draws it.
    fn detour(&mut self, wrapper: Wrapper, slot_word: u32) {
        self.out.put(&shortcut(wrapper));
        let original = self.out.code.len() + DETOUR_BYTES;
        self.out.put(&[0x4c, 0x8d, 0x1d]); // lea r11, ..
        self.code_field(original);
        self.out.put(&[0x66, 0x49, 0x0f, 0x6e, 0xc3]); // movq xmm0, r11
        self.out.put(&[0x66, 0x48, 0x0f, 0x6e, 0xcc]); // movq xmm1, rsp
        self.jump_through(offset_of!(Imports, wrappers) + wrapper as usize * size_of::<u64>());
        self.out.put(&[0; 4]);
        self.out.fixed_up(FixupKind::SlotOffset, slot_word);
    }

    fn timed_tails(&mut self) {
        for Pending { site, slot_word, resume, is_short } in std::mem::take(&mut self.pending) {
            let distance = (self.out.here() - resume as u32).to_le_bytes();
            let field_bytes = if is_short { 1 } else { 4 };
            self.out.code[resume - field_bytes..resume].copy_from_slice(&distance[..field_bytes]);
            self.out.origin(site, 0);
            self.out.put(&[PUSH_RAX]);
            self.out.origin(site, 8);
            self.out.put(&[0x57]); // push rdi
            self.out.origin(site, 16);
            self.out.put(&[0xbf]); // mov edi, ..
            self.out.fixed_up(FixupKind::SlotOffset, slot_word);
            self.out.put(&LEA_RAX);
            self.code_field(resume);
            self.jump_through(offset_of!(Imports, timed_entry));
        }
    }

    fn start_stub(&mut self, entry: &Entry) -> u32 {
        self.out.code.resize(self.out.code.len().next_multiple_of(STUB_ALIGNMENT), INT3);
        self.out.origin(entry.displaced.start, 0);
        self.out.here()
    }

    /// The size of [`Self::body`], which only assembling it tells.
    fn measure_body(&mut self, entry: &Entry, end: u64) -> Option<usize> {
        let Assembly { code, fixups, origins, branches, moved, .. } = &self.out;
        let before = [code.len(), fixups.len(), origins.len(), branches.len(), moved.len()];
        self.body(entry, end)?;
        let Assembly { code, fixups, origins, branches, moved, .. } = &mut self.out;
        let bytes = code.drain(before[0]..).len();
        fixups.truncate(before[1]);
        origins.truncate(before[2]);
        branches.truncate(before[3]);
        moved.truncate(before[4]);
        Some(bytes)
    }

    /// The function's instructions up to `end`, and the way back.
    fn body(&mut self, entry: &Entry, end: u64) -> Option<()> {
        let mut decoder = decoder(self.memory, entry.displaced.start..end);
        let mut goes_on = true;
        while decoder.can_decode() {
            let instruction = decoder.decode();
            let offsets = decoder.get_constant_offsets(&instruction);
            if entry.displaced.contains(&instruction.ip()) {
                self.out.moved.push((instruction.ip(), self.out.here()));
            }
            self.out.origin(instruction.ip(), 0);
            if is_call(&instruction) {
                return self.call(&instruction, entry.stand_in_call);
            } else if instruction.op0_kind() == OpKind::NearBranch64 {
                self.branch(&instruction);
            } else if instruction.mnemonic() != Mnemonic::Nop {
                let bytes = self.memory.get(instruction.ip()..instruction.next_ip());
                self.copy(&instruction, bytes, &offsets);
            }
            goes_on = !ends_flow(&instruction);
        }
        if goes_on {
            self.out.origin(end, 0);
            self.out.put(&[JMP]);
            self.module_field(end);
        }
        Some(())
    }

    /// Past the displaced instructions if a few more, which cannot fault, reach a `ret`.
    fn end_of_copy(&self, entry: &Entry) -> u64 {
        let end = entry.displaced.end;
        let last = decoder(self.memory, entry.displaced.clone()).into_iter().last();
        if last.is_none_or(|last| ends_flow(&last)) {
            return end;
        }
        let is_plain = |it: &Instruction| {
            let is_known_place = matches!(it.memory_base(), Register::RIP | Register::RSP);
            let uses_memory = it.op_kinds().any(|kind| kind == OpKind::Memory);
            it.flow_control() == FlowControl::Next
                && !it.is_string_instruction()
                && !matches!(it.mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
                && (!uses_memory || is_known_place || it.mnemonic() == Mnemonic::Lea)
                && it.memory_base() != Register::EIP
        };
        let rest = decoder(self.memory, end..entry.function_end.min(end + MAX_COPIED_REST_BYTES));
        let stop = rest.into_iter().find(|instruction| !is_plain(instruction));
        stop.filter(|stop| stop.code() == Code::Retnq).map_or(end, |ret| ret.next_ip())
    }

    fn copy(&mut self, instruction: &Instruction, bytes: &[u8], offsets: &ConstantOffsets) {
        if !instruction.is_ip_rel_memory_operand() {
            return self.out.put(bytes);
        }
        let (before, rest) = bytes.split_at(offsets.displacement_offset());
        let after = &rest[size_of::<u32>()..];
        self.out.put(before);
        self.module_field(instruction.ip_rel_memory_address().wrapping_sub(after.len() as u64));
        self.out.put(after);
    }

    fn branch(&mut self, branch: &Instruction) {
        if branch.is_jcc_short_or_near() {
            let condition = branch.condition_code() as u8 - ConditionCode::o as u8;
            self.out.put(&[0x0f, 0x80 | condition]);
        } else if branch.is_jmp_short_or_near() {
            self.out.put(&[JMP]);
        } else {
            // `loop` and `jrcxz` have no long form: they hop to a jump that is otherwise skipped.
            self.out.put(self.memory.get(branch.ip()..branch.next_ip() - 1));
            self.out.put(&[2, JMP_SHORT, 5, JMP]);
        }
        self.branch_field(branch);
    }

    /// Calls so that the callee finds the original return address, which alone has unwind data.
    /// The destination waits in the red zone, where code that is about to call keeps nothing.
    fn call(&mut self, call: &Instruction, stand_in: Option<u64>) -> Option<()> {
        let address = call.ip();
        self.out.put(&[PUSH_RAX]);
        self.out.origin(address, 8);
        if call.is_call_near() {
            self.out.put(&LEA_RAX);
            self.branch_field(call);
        } else {
            self.load_destination(call)?;
        }
        self.out.put(&[0x48, 0x89, 0x44, 0x24, 0xf0, POP_RAX]); // mov [rsp - 16], rax
        self.out.origin(address, 0);
        if let Some(stand_in) = stand_in {
            self.out.put(&[JMP]);
            self.module_field(stand_in);
            return Some(());
        }
        // A real call, which keeps the return predictor balanced, and then its slot is overwritten.
        self.out.put(&[0xe8, 1, 0, 0, 0]);
        self.out.origin(address, 8);
        self.out.put(&[INT3, PUSH_RAX]);
        self.out.origin(address, 16);
        self.out.put(&LEA_RAX);
        self.module_field(call.next_ip());
        self.out.put(&[0x48, 0x89, 0x44, 0x24, 0x08, POP_RAX]); // mov [rsp + 8], rax
        self.out.origin(address, 8);
        self.out.put(&[0xff, 0x64, 0x24, 0xf0]); // jmp [rsp - 16]
        Some(())
    }

    /// `mov rax,` and the operand of an indirect call, after a push.
    fn load_destination(&mut self, call: &Instruction) -> Option<()> {
        let mut load = *call;
        load.set_code(Code::Mov_r64_rm64);
        load.set_op1_kind(call.op0_kind());
        load.set_op1_register(call.op0_register());
        load.set_op0_kind(OpKind::Register);
        load.set_op0_register(Register::RAX);
        if call.memory_base() == Register::RSP {
            load.set_memory_displacement64(call.memory_displacement64() + 8);
            load.set_memory_displ_size(1);
        }
        let mut encoder = Encoder::new(64);
        encoder.encode(&load, call.ip()).ok()?;
        let offsets = encoder.get_constant_offsets();
        self.copy(&load, &encoder.take_buffer(), &offsets);
        Some(())
    }

    fn module_field(&mut self, address: u64) {
        self.out.fixed_up(FixupKind::Module, distance(self.out.here().into(), address));
    }

    fn code_field(&mut self, offset: usize) {
        self.out.put(&distance(self.out.here().into(), offset as u64).to_le_bytes());
    }

    fn branch_field(&mut self, branch: &Instruction) {
        let (from, to) = (branch.ip(), branch.near_branch64());
        self.out.branches.push(Branch { from, to, field: self.out.here() });
        self.out.put(&[0; 4]);
    }

    fn jump_through(&mut self, import: usize) {
        self.out.put(&JMP_THROUGH);
        self.code_field(import);
    }
}

/// What lets a call of a lock skip the detour, with the thread's area in r11.
fn shortcut(wrapper: Wrapper) -> Vec<u8> {
    let kind: &[u8] = match wrapper {
        #[rustfmt::skip]
        Wrapper::LockMutex => &[
            0x44, 0x8b, 0x57, MUTEX_KIND_OFFSET, // mov r10d, [rdi + ..]
            0x41, 0x81, 0xe2, PROCESS_SHARED_KIND, 0, 0, 0, // and r10d, ..
            0x44, 0x0b, 0x17, // or r10d, [rdi]
        ],
        // cmp dword [rdi], ..; je original
        Wrapper::UnlockMutex => {
            return vec![0x83, 0x3f, LOCKED_WITHOUT_WAITERS, 0x74, DETOUR_BYTES as u8];
        }
        Wrapper::Release => &[0x45, 0x31, 0xd2], // xor r10d, r10d
        _ => return Vec::new(),
    };
    let is_alone = (offset_of!(AreaHeader, is_alone) as u32).to_le_bytes();
    // cmp r10d, [r11 + ..]; jb original
    [kind, &[0x45, 0x3b, 0x93], &is_alone, &[0x72, DETOUR_BYTES as u8]].concat()
}

/// The value of a 32-bit field at `field` that ends its instruction and leads to `to`.
pub fn distance(field: u64, to: u64) -> u32 {
    to.wrapping_sub(field + 4) as u32
}
