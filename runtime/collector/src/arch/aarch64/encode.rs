//! The instructions that stubs are made of. Distances are in bytes.

use vtop_abi::arch::{STUB_FRAME_BYTES, with_bits};

use super::instruction::{Instruction, STACK_POINTER};

pub const X15: u8 = 15;
pub const X16: u8 = 16;
pub const X17: u8 = 17;

pub const B: u32 = 0x1400_0000;
pub const B_EQ: u32 = 0x5400_0000;
pub const B_LO: u32 = 0x5400_0003;
pub const BRK: u32 = 0xd420_0000;
pub const BR_X16: u32 = 0xd61f_0200;
/// `stp x16, x17, [sp, #-32]!`
pub const PUSH: u32 = with_bits(0xa980_47f0, 15, 7, (STUB_FRAME_BYTES / 8).wrapping_neg());
/// `ldp x16, x17, [sp], #32`
pub const POP: u32 = with_bits(0xa8c0_47f0, 15, 7, STUB_FRAME_BYTES / 8);
/// `tbnz w17, #31`
pub const IF_W17_IS_NEGATIVE: u32 = 0x37f8_0011;

const fn with_registers(word: u32, first: u8, second: u8) -> u32 {
    word | (second as u32) << 5 | first as u32
}

/// `branch` is any direct one.
pub fn with_distance(branch: u32, distance: u64) -> u32 {
    let instruction = Instruction { address: 0, word: branch };
    let (at, count) = match () {
        () if instruction.is_long_branch() => (0, 26),
        () if instruction.is(0x7e00_0000, 0x3600_0000) => (5, 14),
        () => (5, 19),
    };
    with_bits(branch, at, count, (distance >> 2) as u32)
}

/// The branch that is taken when this conditional one is not.
pub fn inverted(branch: u32) -> u32 {
    branch ^ if branch >> 24 == B_EQ >> 24 { 1 } else { 1 << 24 }
}

pub fn adr(register: u8, distance: u32) -> u32 {
    with_bits(with_bits(0x1000_0000 | u32::from(register), 29, 2, distance), 5, 19, distance >> 2)
}

pub fn adrp(register: u8, from: u64, to: u64) -> u32 {
    adr(register, (to >> 12).wrapping_sub(from >> 12) as u32) | 1 << 31
}

/// Adds bits 0 to 11 of `amount`.
pub fn add_low(register: u8, amount: u32) -> u32 {
    with_bits(with_registers(0x9100_0000, register, register), 10, 12, amount)
}

/// Adds bits 12 to 23.
pub fn add_high(register: u8, amount: u32) -> u32 {
    add_low(register, amount >> 12) | 1 << 22
}

pub fn load(register: u8, base: u8, offset: usize) -> u32 {
    with_bits(with_registers(0xf940_0000, register, base), 10, 12, offset as u32 / 8)
}

pub fn load_32(register: u8, base: u8, offset: usize) -> u32 {
    with_bits(with_registers(0xb940_0000, register, base), 10, 12, offset as u32 / 4)
}

pub fn store_on_stack(register: u8, offset: usize) -> u32 {
    load(register, STACK_POINTER, offset) & !(1 << 22)
}

/// The same load as one of a literal, but from the address in `base`. `None` for a prefetch.
pub fn load_like(literal: Instruction, base: u8) -> Option<u32> {
    let word = match literal.word >> 24 {
        0x18 => 0xb940_0000,
        0x58 => 0xf940_0000,
        0x98 => 0xb980_0000,
        0x1c => 0xbd40_0000,
        0x5c => 0xfd40_0000,
        0x9c => 0x3dc0_0000,
        _ => return None,
    };
    Some(with_registers(word, literal.first(), base))
}
