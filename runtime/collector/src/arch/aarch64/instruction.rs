//! Decodes the few things that patching must know of an instruction.
//!
//! Each is one word, and its top bits give its class. Whatever does not branch and does not refer to
//! its own address can run anywhere, so vector instructions and most others need no decoding.

use std::ops::Range;

use crate::plan::memory::Memory;

pub const BYTES: u64 = 4;

pub const FRAME_POINTER: u8 = 29;
pub const LINK: u8 = 30;
/// As a base, or in an addition of a constant. Elsewhere it stands for zero.
pub const STACK_POINTER: u8 = 31;

pub const NOP: u32 = 0xd503_201f;
/// `paciasp` and `pacibsp`, each with its inverse.
const SIGNING: [(u32, u32); 2] = [(0xd503_233f, 0xd503_23bf), (0xd503_237f, 0xd503_23ff)];
/// `pacm`, `paciasppc` and `pacibsppc`, which put their own address into a signature.
const SIGNING_BY_PLACE: [u32; 3] = [0xd503_24ff, 0xdac1_a3fe, 0xdac1_a7fe];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub word: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Jump(u64),
    Call(u64),
    /// On a condition.
    Branch(u64),
    JumpThrough,
    CallThrough,
    Return,
    Trap,
    /// `adr`
    Address(u64),
    /// `adrp`
    Page(u64),
    /// A load from this address.
    Literal(u64),
    Plain,
    /// Data, or a kind of branch that is newer than this decoder.
    Unknown,
}

/// A load or store of one or two registers, at a constant distance from another.
pub struct Transfer {
    pub is_load: bool,
    /// Only the general ones.
    pub registers: [Option<u8>; 2],
    pub bytes: u8,
    pub base: u8,
    pub offset: i64,
    /// Whether the base gains the offset.
    pub moves_base: bool,
}

pub fn decode(code: &[u8], start: u64) -> impl Iterator<Item = Instruction> {
    let words = code.as_chunks().0.iter().zip((start..).step_by(BYTES as usize));
    words.map(|(&word, address)| Instruction { address, word: u32::from_le_bytes(word) })
}

pub fn instructions<'a>(
    memory: &Memory<'a>,
    range: Range<u64>,
) -> impl Iterator<Item = Instruction> + use<'a> {
    decode(memory.get(range.clone()), range.start)
}

impl Instruction {
    pub fn at(memory: &Memory, address: u64) -> Option<Self> {
        instructions(memory, address..address + BYTES).next()
    }

    pub fn next(self) -> u64 {
        self.address + BYTES
    }

    pub fn is(self, mask: u32, value: u32) -> bool {
        self.word & mask == value
    }

    pub fn bits(self, at: u32, count: u32) -> u32 {
        self.word >> at & ((1 << count) - 1)
    }

    fn signed_bits(self, at: u32, count: u32) -> i64 {
        ((self.word as i32) << (32 - at - count) >> (32 - count)).into()
    }

    /// The register that most instructions write, and that a store reads.
    pub fn first(self) -> u8 {
        self.bits(0, 5) as u8
    }

    /// The first source, or the base of an address.
    pub fn second(self) -> u8 {
        self.bits(5, 5) as u8
    }

    pub fn third(self) -> u8 {
        self.bits(16, 5) as u8
    }

    #[inline]
    pub fn operation(self) -> Operation {
        let target = |at, count| self.address.wrapping_add_signed(self.signed_bits(at, count) * 4);
        let distance = || self.signed_bits(5, 19) * 4 + i64::from(self.bits(29, 2));
        match self.word >> 24 {
            0x14..=0x17 => Operation::Jump(target(0, 26)),
            0x94..=0x97 => Operation::Call(target(0, 26)),
            // The last two conditions always hold.
            0x54 if self.bits(1, 3) == 7 => Operation::Jump(target(5, 19)),
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Operation::Branch(target(5, 19)),
            0x36 | 0x37 | 0xb6 | 0xb7 => Operation::Branch(target(5, 14)),
            0xd6 | 0xd7 => match self.bits(21, 3) {
                0 => Operation::JumpThrough,
                1 => Operation::CallThrough,
                2 => Operation::Return,
                _ => Operation::Unknown,
            },
            // `brk`, `hlt` and `udf`
            0xd4 if matches!(self.bits(21, 3), 1 | 2) => Operation::Trap,
            0x00 if self.bits(16, 8) == 0 => Operation::Trap,
            0xd5 | 0xda if SIGNING_BY_PLACE.contains(&self.word) => Operation::Unknown,
            0xd4 | 0xd5 => Operation::Plain,
            0x10 | 0x30 | 0x50 | 0x70 => {
                Operation::Address(self.address.wrapping_add_signed(distance()))
            }
            0x90 | 0xb0 | 0xd0 | 0xf0 => {
                Operation::Page((self.address & !0xfff).wrapping_add_signed(distance() << 12))
            }
            0x18 | 0x58 | 0x98 | 0xd8 | 0x1c | 0x5c | 0x9c => Operation::Literal(target(5, 19)),
            0xdc => Operation::Unknown,
            _ => match self.bits(25, 4) {
                // SME has the top bit set.
                0b0000 if self.bits(31, 1) == 0 => Operation::Unknown,
                0b0001 | 0b0011 | 0b1010 | 0b1011 => Operation::Unknown,
                _ => Operation::Plain,
            },
        }
    }

    /// Whether it is `b` or `bl`, the only ones that reach a stub.
    pub fn is_long_branch(self) -> bool {
        self.is(0x7c00_0000, 0x1400_0000)
    }

    /// `bti`, in any form.
    pub fn is_landing_mark(self) -> bool {
        self.is(0xffff_ff3f, 0xd503_241f)
    }

    /// If this signs the return address, the instruction that undoes it.
    pub fn unsigning(self) -> Option<u32> {
        SIGNING.iter().find(|pair| pair.0 == self.word).map(|pair| pair.1)
    }

    /// `xpaclri` or `xpaci`, with which a compiler follows a look at a return address.
    pub fn strips_signature(self) -> bool {
        self.word == 0xd503_20ff || self.is(0xffff_ffe0, 0xdac1_43e0)
    }

    /// For `add` or `sub` of 64 bits with a constant, what it adds.
    pub fn addend(self) -> Option<i64> {
        let amount = i64::from(self.bits(10, 12)) << (12 * self.bits(22, 1));
        let sign = if self.bits(30, 1) == 0 { 1 } else { -1 };
        self.is(0xbf80_0000, 0x9100_0000).then_some(sign * amount)
    }

    pub fn transfer(self) -> Option<Transfer> {
        let (is_vector, size) = (self.bits(26, 1) == 1, self.bits(30, 2));
        let general = |register| (!is_vector).then_some(register);
        let base = self.second();
        if self.is(0x3a00_0000, 0x2800_0000) {
            let bytes = if is_vector { 4 << size } else { 4 << (size >> 1) };
            return Some(Transfer {
                is_load: self.bits(22, 1) == 1,
                registers: [self.first(), self.bits(10, 5) as u8].map(general),
                bytes,
                base,
                offset: self.signed_bits(15, 7) * i64::from(bytes),
                moves_base: self.bits(23, 1) == 1,
            });
        }
        let bytes = if is_vector && self.bits(23, 1) == 1 { 16 } else { 1 << size };
        let is_scaled = self.is(0x3b00_0000, 0x3900_0000);
        (is_scaled || self.is(0x3b20_0000, 0x3800_0000)).then(|| Transfer {
            is_load: self.bits(22, if is_vector { 1 } else { 2 }) != 0,
            registers: [general(self.first()), None],
            bytes,
            base,
            offset: match is_scaled {
                true => i64::from(self.bits(10, 12)) * i64::from(bytes),
                false => self.signed_bits(12, 9),
            },
            moves_base: !is_scaled && self.bits(10, 1) == 1,
        })
    }

    pub fn stack_growth(self) -> i64 {
        let by_transfer = || self.transfer().filter(|it| it.moves_base).map(|it| it.offset);
        let by_addition = self.addend().filter(|_| self.first() == STACK_POINTER);
        let change = by_addition.or_else(by_transfer);
        -change.filter(|_| self.second() == STACK_POINTER).unwrap_or(0)
    }

    fn computes_with_constant(self) -> bool {
        self.is(0x1c00_0000, 0x1000_0000)
    }

    fn computes_with_registers(self) -> bool {
        self.is(0x0e00_0000, 0x0a00_0000)
    }

    /// Whether arithmetic on whole numbers takes `register` as one of its first two operands.
    pub fn computes_from(self, register: u8) -> bool {
        // All but `adr`, `adrp` and the moves of a constant.
        let has_source = self.computes_with_constant() && !matches!(self.bits(23, 3), 0 | 1 | 5);
        // The other classes may keep something else in the place of the third.
        let has_third = self.is(0x1e00_0000, 0x0a00_0000);
        ((has_source || self.computes_with_registers()) && self.second() == register)
            || (has_third && self.third() == register)
    }

    /// The general registers that arithmetic or an ordinary load replaces.
    pub fn results(self) -> [Option<u8>; 2] {
        // Signing changes a pointer, but it stays the same one.
        let is_signing = self.is(0xffff_0000, 0xdac1_0000);
        let computes = self.computes_with_constant() || self.computes_with_registers();
        let is_other_load = self.is(0x3f00_0000, 0x1800_0000) || self.indexed_load().is_some();
        match self.transfer() {
            Some(transfer) if transfer.is_load => transfer.registers,
            _ => [((computes && !is_signing) || is_other_load).then_some(self.first()), None],
        }
    }

    /// For a load of a general register from a base and an index, its bytes.
    pub fn indexed_load(self) -> Option<u8> {
        (self.is(0x3f20_0c00, 0x3820_0800) && self.bits(22, 2) != 0).then(|| 1 << self.bits(30, 2))
    }
}

impl Transfer {
    pub fn has(&self, register: u8) -> bool {
        self.registers.contains(&Some(register))
    }
}

impl Operation {
    /// Whether the next instruction is run only if something else leads to it.
    pub fn ends_flow(self) -> bool {
        matches!(self, Self::Jump(_) | Self::JumpThrough | Self::Return | Self::Trap)
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call(_) | Self::CallThrough)
    }

    pub fn target(self) -> Option<u64> {
        match self {
            Self::Jump(to) | Self::Call(to) | Self::Branch(to) => Some(to),
            _ => None,
        }
    }
}
