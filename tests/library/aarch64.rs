use std::collections::BTreeMap;

use super::Instruction;

pub const RELATIVE: u32 = object::elf::R_AARCH64_RELATIVE;
pub const IMPORTS: &[&str] = &["__pointer_chk_guard", "_r_debug"];
/// What is left of the waiting for the collector after inlining.
pub const WAITING: &str = "wait_for_room";

pub fn decode(code: &[u8], start: u64, _pointers: &BTreeMap<u64, u64>) -> Vec<Instruction> {
    let describe = |(&bytes, address): (&[u8; 4], u64)| {
        let word = u32::from_le_bytes(bytes);
        let is = |mask, value| word & mask == value;
        let distance = i64::from((word as i32) << 6 >> 4);
        // The classes of vector arithmetic and of vector loads and stores, and that of SVE.
        let uses_vectors = is(0x0c00_0000, 0x0c00_0000) || is(0x1e00_0000, 0x0400_0000);
        Instruction {
            address,
            // A compiler leaves a function only by `b` and `bl`.
            target: is(0x7c00_0000, 0x1400_0000).then(|| address.wrapping_add_signed(distance)),
            uses_vectors,
            is_trap: word == 0,
            // `blr`
            is_opaque: is(0xffff_fc1f, 0xd63f_0000),
        }
    };
    code.as_chunks().0.iter().zip((start..).step_by(4)).map(describe).collect()
}
