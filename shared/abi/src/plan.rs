//! A patch plan as the runtime reads it: position-independent stubs, and the edits that lead to them.
//!
//! ```text
//! | Header | code | Fixup.. | Edit.. | Range.. (covered) | Range.. (text) | HookEntry.. |
//! | Island.. | Origin.. |
//! ```
//!
//! The runtime maps the code within reach of the module, fills in the [`Imports`] at its start,
//! applies the fixups, checks every edit's original bytes and only then writes the edits. A module
//! address here is one of the ELF file (`p_vaddr`), without the load bias.
//!
//! [`crate::arch`] draws a stub. That of a hook only jumps to one of [`Imports::hooks`], and its
//! [`HookEntry`] says where the displaced instructions are.

use bytemuck::{Pod, Zeroable};

use crate::arch::{WRAPPER_FRAMES, add_to_field};
use crate::hook::Hook;
use crate::mpi::Layer;
use crate::wrapper::Wrapper;

/// Set in the slot offset that a stub hands to the timed path, for a function that reads its own
/// return address and so must never see a thunk there.
pub const COUNT_ONLY: u32 = 1;
/// Set there by a stub that has no counter, and leaves the counting to [`crate::mpi`].
pub const SCREENED: u32 = 2;
/// Set there for a function that is never thinned.
pub const ALWAYS_TIMED: u32 = 4;

/// The absolute addresses at the start of the code.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Imports {
    pub timed_entry: u64,
    pub hooks: [u64; Hook::ALL.len()],
    pub wrappers: [u64; Wrapper::COUNT],
    pub wrapper_frames: [u64; WRAPPER_FRAMES],
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// All of the module's segments.
    pub span: Range,
    /// A multiple of 8.
    pub code_bytes: u32,
    pub fixups: u32,
    pub edits: u32,
    pub covered: u32,
    pub text: u32,
    pub hooks: u32,
    pub islands: u32,
    pub origins: u32,
    /// A [`Layer`].
    pub mpi_layer: u32,
    pub text_guard: u32,
}

/// Module addresses from `start` up to, but without, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Range {
    pub start: u64,
    pub end: u64,
}

/// What the runtime adds to a field of the code: 32 bits, or the operand of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum FixupKind {
    /// The load bias less the code's address. The field is encoded as if both were zero.
    Module,
    /// The offset of the module's first slot in a thread's area. The field holds the function's
    /// index times [`crate::slot::SLOT_BYTES`].
    SlotOffset,
    /// The offset of the area pointer from the thread pointer. The field holds zero.
    ThreadPointerOffset,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Fixup {
    /// Offset of the field in the code.
    pub at: u32,
    /// A [`FixupKind`].
    pub kind: u32,
}

/// A few bytes of the module's code to replace.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Edit {
    pub address: u64,
    pub original: [u8; Edit::MAX_BYTES],
    pub replacement: [u8; Edit::MAX_BYTES],
    pub bytes: u8,
    /// Offset in `replacement` of a field that gains the code's address less the load bias,
    /// or [`Edit::NO_FIXUP`].
    pub fixup_at: u8,
}

impl Edit {
    pub const MAX_BYTES: usize = 7;
    pub const NO_FIXUP: u8 = u8::MAX;
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct HookEntry {
    /// A [`Hook`].
    pub hook: u32,
    /// Offset in the code at which the function runs as if it were not hooked.
    pub original: u32,
}

/// From `at` up to the next origin, the plan's code stands for one instruction of the module.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Origin {
    pub at: u32,
    /// The instruction's distance from the start of the module.
    pub span_offset: u32,
    pub pushed_bytes: u32,
}

/// A jump or call that the plan writes where the module's unwind rules do not describe it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Island {
    pub address: u64,
    pub stands_for: u64,
}

/// What an unwinder needs to see through the patches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origins<'a> {
    /// In address order.
    pub islands: &'a [Island],
    /// In the order of the code.
    pub stubs: &'a [Origin],
}

impl Origins<'_> {
    pub fn of_stub(&self, code_offset: u32) -> Option<&Origin> {
        self.stubs.get(self.stubs.partition_point(|it| it.at <= code_offset).checked_sub(1)?)
    }

    pub fn of_island(&self, address: u64) -> Option<u64> {
        let index = self.islands.binary_search_by_key(&address, |island| island.address).ok()?;
        Some(self.islands.get(index)?.stands_for)
    }
}

/// The parts of an encoded plan.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plan<'a> {
    pub span: Range,
    /// Empty if nothing is patched. Otherwise it starts with room for the [`Imports`].
    pub code: &'a [u8],
    pub fixups: &'a [Fixup],
    pub edits: &'a [Edit],
    /// Code that has unwind data, in address order. Only a return address in here gets a thunk.
    pub covered: &'a [Range],
    /// The readable and executable segments, in address order. Every edit lies in their pages.
    pub text: &'a [Range],
    /// What the loader adds to their protection, where the processor has it.
    pub text_guard: u32,
    pub hooks: &'a [HookEntry],
    pub origins: Origins<'a>,
    pub mpi_layer: Layer,
}

impl<'a> Plan<'a> {
    /// Returns `None` if `bytes` is cut short or not aligned to 8.
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        fn take<'a, T: Pod>(bytes: &mut &'a [u8], count: u32) -> Option<&'a [T]> {
            let (taken, rest) = bytes.split_at_checked(count as usize * size_of::<T>())?;
            *bytes = rest;
            bytemuck::try_cast_slice(taken).ok()
        }
        let header: &Header = take(&mut bytes, 1)?.first()?;
        Some(Self {
            span: header.span,
            mpi_layer: Layer::of(header.mpi_layer),
            text_guard: header.text_guard,
            code: take(&mut bytes, header.code_bytes)?,
            fixups: take(&mut bytes, header.fixups)?,
            edits: take(&mut bytes, header.edits)?,
            covered: take(&mut bytes, header.covered)?,
            text: take(&mut bytes, header.text)?,
            hooks: take(&mut bytes, header.hooks)?,
            origins: Origins {
                islands: take(&mut bytes, header.islands)?,
                stubs: take(&mut bytes, header.origins)?,
            },
        })
    }

    /// Hands the encoding to `write`, piece by piece.
    pub fn encode(&self, mut write: impl FnMut(&[u8])) {
        let code_bytes = self.code.len().next_multiple_of(8);
        write(bytemuck::bytes_of(&Header {
            span: self.span,
            mpi_layer: self.mpi_layer as u32,
            text_guard: self.text_guard,
            code_bytes: code_bytes as u32,
            fixups: self.fixups.len() as u32,
            edits: self.edits.len() as u32,
            covered: self.covered.len() as u32,
            text: self.text.len() as u32,
            hooks: self.hooks.len() as u32,
            islands: self.origins.islands.len() as u32,
            origins: self.origins.stubs.len() as u32,
        }));
        write(self.code);
        write(&[0; 8][..code_bytes - self.code.len()]);
        write(bytemuck::cast_slice(self.fixups));
        write(bytemuck::cast_slice(self.edits));
        write(bytemuck::cast_slice(self.covered));
        write(bytemuck::cast_slice(self.text));
        write(bytemuck::cast_slice(self.hooks));
        write(bytemuck::cast_slice(self.origins.islands));
        write(bytemuck::cast_slice(self.origins.stubs));
    }
}

/// Where a plan is applied: all that its fixups depend on.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub bias: u64,
    pub code_address: u64,
    pub first_slot_offset: u32,
    pub thread_pointer_offset: i32,
}

impl Placement {
    /// Applies `fixups` to a copy of the plan's code.
    pub fn link_code(&self, code: &mut [u8], fixups: &[Fixup]) -> Option<()> {
        const MODULE: u32 = FixupKind::Module as u32;
        const SLOT_OFFSET: u32 = FixupKind::SlotOffset as u32;
        fixups.iter().try_for_each(|fixup| {
            let addend = match fixup.kind {
                MODULE => self.bias.wrapping_sub(self.code_address),
                SLOT_OFFSET => self.first_slot_offset.into(),
                _ => self.thread_pointer_offset as u64,
            };
            add_to_field(code.get_mut(fixup.at as usize..)?, addend)
        })
    }

    /// The bytes that `edit` writes; the first `edit.bytes` count.
    pub fn link_edit(&self, edit: &Edit) -> [u8; Edit::MAX_BYTES] {
        let mut bytes = edit.replacement;
        // `NO_FIXUP` is out of range, and changes nothing.
        let addend = self.code_address.wrapping_sub(self.bias);
        bytes.get_mut(edit.fixup_at.into()..).and_then(|field| add_to_field(field, addend));
        bytes
    }
}
