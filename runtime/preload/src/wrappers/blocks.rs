//! The sampled blocks that are still allocated, by their address.
//!
//! Every `free` asks here, so the answer takes one word: a byte of hash for each place in a bucket.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::mm::{self, Advice};
use vtop_abi::event::SITE_BITS;

use crate::arch::OwnPages;

const BUCKETS: usize = 1 << 12;
const PLACES: usize = size_of::<u64>();
const EVERY_BYTE: u64 = u64::MAX / 0xff;

#[derive(Clone, Copy)]
pub struct Sample {
    pub site: u32,
    /// What it stands for.
    pub bytes: u64,
}

/// Zero marks a free place.
static TAGS: OwnPages<[AtomicU64; BUCKETS]> = OwnPages([const { AtomicU64::new(0) }; _]);
/// An address and its sample. By place first, so that few blocks touch few pages.
static BLOCKS: [[[AtomicU64; 2]; BUCKETS]; PLACES] =
    [const { [const { [const { AtomicU64::new(0) }; _] }; _] }; _];

/// A child has none of its parent's tallies to take these blocks off.
pub fn forget_in_children() {
    let tags = core::ptr::from_ref(&TAGS).cast_mut().cast();
    // SAFETY: the pages hold nothing else, and all zeroes is an empty table.
    let _ = unsafe { mm::madvise(tags, size_of_val(&TAGS), Advice::LinuxWipeOnFork) };
}

/// Nor has a new run those of the one before.
pub fn forget_blocks() {
    TAGS.0.iter().filter(|tags| tags.load(Relaxed) != 0).for_each(|tags| tags.store(0, Relaxed));
}

/// Neighbours have neighbouring buckets, which keeps them in the cache.
#[inline(always)]
fn locate(block: usize) -> (usize, u64) {
    let tag = (block as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 57 | 0x80;
    ((block >> 7 ^ block >> 19) % BUCKETS, tag)
}

#[inline(always)]
pub fn may_hold(block: usize) -> bool {
    let (bucket, tag) = locate(block);
    let differences = TAGS.0[bucket].load(Relaxed) ^ (tag * EVERY_BYTE);
    differences.wrapping_sub(EVERY_BYTE) & !differences & EVERY_BYTE << 7 != 0
}

fn places(tags: u64, tag: u64) -> impl Iterator<Item = usize> {
    (0..PLACES).filter(move |place| tags >> (8 * place) & 0xff == tag)
}

/// Returns false if there is no room. The program itself orders this before the block's `free`.
pub fn insert(block: usize, Sample { site, bytes }: Sample) -> bool {
    let (bucket, tag) = locate(block);
    let mut place = 0;
    let take_place = |tags| {
        place = places(tags, 0).next()?;
        Some(tags | tag << (8 * place))
    };
    let has_room = TAGS.0[bucket].fetch_update(Acquire, Relaxed, take_place).is_ok();
    if has_room {
        let [address, sample] = &BLOCKS[place % PLACES][bucket];
        address.store(block as u64, Relaxed);
        sample.store(bytes << SITE_BITS | u64::from(site), Relaxed);
    }
    has_room
}

#[cold]
pub fn remove(block: usize) -> Option<Sample> {
    let (bucket, tag) = locate(block);
    let entry = |place: usize| &BLOCKS[place % PLACES][bucket];
    let place = places(TAGS.0[bucket].load(Relaxed), tag)
        .find(|&place| entry(place)[0].load(Relaxed) == block as u64)?;
    let [_, sample] = entry(place).each_ref().map(|word| word.swap(0, Relaxed));
    // Pairs with `insert`, which may take the place at once.
    TAGS.0[bucket].fetch_and(!(0xff << (8 * place)), Release);
    Some(Sample { site: sample as u32 & ((1 << SITE_BITS) - 1), bytes: sample >> SITE_BITS })
}
