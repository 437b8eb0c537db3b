//! A plan's code in the making, and what refers to places in it.

use rustc_hash::FxHashMap;
use vtop_abi::plan::{Fixup, FixupKind, Imports, Origin};
use vtop_abi::wrapper::Preamble;

use super::Patches;
use super::memory::Memory;

/// The 32-bit field of a moved branch, whose destination may yet turn out to be a stub.
#[derive(Clone, Copy)]
pub struct Branch {
    pub from: u64,
    pub to: u64,
    pub field: u32,
}

pub struct Assembly {
    span_start: u64,
    pub code: Vec<u8>,
    pub fixups: Vec<Fixup>,
    pub origins: Vec<Origin>,
    pub branches: Vec<Branch>,
    /// The address of each displaced instruction and where it is now, in order.
    pub moved: Vec<(u64, u32)>,
    /// By a moved branch's address, its destination in the code.
    pub redirected: FxHashMap<u64, u32>,
}

impl Assembly {
    pub fn new(memory: &Memory) -> Self {
        Self {
            span_start: memory.span.start,
            code: vec![0; size_of::<Imports>()],
            fixups: Vec::new(),
            origins: Vec::new(),
            branches: Vec::new(),
            moved: Vec::new(),
            redirected: FxHashMap::default(),
        }
    }

    pub fn here(&self) -> u32 {
        self.code.len() as u32
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.code.extend_from_slice(bytes);
    }

    pub fn set_word(&mut self, at: u32, word: u32) {
        self.code[at as usize..][..size_of::<u32>()].copy_from_slice(&word.to_le_bytes());
    }

    pub fn fixed_up(&mut self, kind: FixupKind, value: u32) {
        self.fixups.push(Fixup { at: self.here(), kind: kind as u32 });
        self.put(&value.to_le_bytes());
    }

    /// What follows stands for the instruction at `address`.
    pub fn origin(&mut self, address: u64, pushed_bytes: u32) {
        let span_offset = (address - self.span_start) as u32;
        let is_new =
            |last: &Origin| (last.span_offset, last.pushed_bytes) != (span_offset, pushed_bytes);
        if self.origins.last().is_none_or(is_new) {
            self.origins.push(Origin { at: self.here(), span_offset, pushed_bytes });
        }
    }

    /// Appends data. `make` is told where, and also returns the arguments of [`Self::set_peer`].
    pub fn add_records(&mut self, make: impl FnOnce(u32) -> (Vec<u8>, Vec<(u32, u32)>)) {
        let start = self.code.len().next_multiple_of(size_of::<u64>());
        let (bytes, peers) = make(start as u32);
        if !bytes.is_empty() {
            self.code.resize(start, 0);
            self.put(&bytes);
        }
        peers.into_iter().for_each(|(original, record)| self.set_peer(original, record));
    }

    /// `original` is the offset of a wrapped function's displaced instructions.
    pub fn set_peer(&mut self, original: u32, peer: u32) {
        let preamble = original - size_of::<Preamble>() as u32;
        self.set_word(preamble, peer.wrapping_sub(preamble));
    }

    /// Completes `patches`. `encode` gives the value of a branch's field from its place and its
    /// destination.
    pub fn finish(mut self, mut patches: Patches, encode: impl Fn(u64, u64) -> u32) -> Patches {
        for branch in std::mem::take(&mut self.branches) {
            let to = self.redirected.get(&branch.from).map(|&offset| offset.into());
            if to.is_none() {
                self.fixups.push(Fixup { at: branch.field, kind: FixupKind::Module as u32 });
            }
            self.set_word(branch.field, encode(branch.field.into(), to.unwrap_or(branch.to)));
        }
        patches.edits.sort_unstable_by_key(|edit| edit.address);
        patches.islands.sort_unstable_by_key(|island| island.address);
        Patches { code: self.code, fixups: self.fixups, origins: self.origins, ..patches }
    }
}
