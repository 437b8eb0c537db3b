//! Texts that the program supplies while it runs: the names of regions, kernels or counters.
//!
//! A name is a few fields with a NUL between each two. Its number is also the slot that counts it,
//! if it names a region. The fields of a region are its name and its group, and may go on
//! with [`SOURCE_MARK`], a file and a line, which are no part of its identity.

use core::sync::atomic::Ordering::Acquire;
use core::sync::atomic::{AtomicU8, AtomicU64};

pub const NAME_BITS: u32 = 15;
/// Number 0 is no name.
pub const MAX_NAMES: usize = 1 << NAME_BITS;
pub const TEXT_BYTES: usize = 8 << 20;
/// A longer field is cut.
pub const MAX_FIELD_BYTES: usize = 16 << 10;
pub const SOURCE_MARK: u8 = 1;

#[repr(C)]
pub struct NameTable {
    /// Where each name starts in `text`, and in the high half its length. Written last, with
    /// release order.
    pub places: [AtomicU64; MAX_NAMES],
    pub text: [AtomicU8; TEXT_BYTES],
}

impl NameTable {
    /// `None` if there is no such name.
    #[inline]
    pub fn get(&self, name: u32) -> Option<&[AtomicU8]> {
        let place = self.places.get(name as usize)?.load(Acquire);
        let text = self.text.get(place as u32 as usize..)?.get(..(place >> 32) as usize)?;
        (place != 0).then_some(text)
    }
}
