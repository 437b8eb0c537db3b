//! Adds to this thread's tallies. A signal handler may enter anywhere.

use core::sync::atomic::Ordering::{Relaxed, Release};

use vtop_abi::usage::{Key, MAX_TALLIES, SUMS, Tally, Topic};

use crate::arch;
use crate::thread::Area;

/// The rest is kept for one tally of each topic, which takes all that finds no room.
const MAX_OWN_TALLIES: usize = MAX_TALLIES - 4 * Topic::ALL.len();
/// A program may make new locks without end, which must leave room for the heap and for files.
const MAX_LOCK_TALLIES: usize = MAX_TALLIES / 4;

pub fn add(key: Key, amounts: [u64; SUMS]) {
    let Some(area) = Area::current() else { return };
    let rest = Key { subject: 0, sites: [0; 2], ..key };
    let limit = if key.topic.is_lock() { MAX_LOCK_TALLIES } else { MAX_OWN_TALLIES };
    let tally = find(area, key, limit).or_else(|| find(area, rest, MAX_TALLIES));
    for (sum, amount) in tally.iter().flat_map(|tally| &tally.sums).zip(amounts) {
        arch::add(sum, amount);
    }
}

fn find(area: Area, key: Key, limit: usize) -> Option<&'static Tally> {
    let (index, tallies, tag) = (&area.header().tallies, area.tallies(), key.tag());
    let hash = (key.subject ^ tag.rotate_left(17)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56;
    let chain = &index.chains[hash as usize];
    let linked = |link: u16| tallies.get(usize::from(link).wrapping_sub(1));
    core::iter::successors(linked(chain.load(Relaxed)), |tally| linked(tally.next.load(Relaxed)))
        .find(|tally| tally.tag.load(Relaxed) == tag && tally.subject.load(Relaxed) == key.subject)
        .or_else(|| {
            let has_room = index.used.load(Relaxed) < limit as u64;
            let new = has_room.then(|| arch::take_next(&index.used) as usize)?;
            let tally = tallies.get(new)?;
            tally.subject.store(key.subject, Relaxed);
            tally.next.store(chain.load(Relaxed), Relaxed);
            // Pairs with the collector's load of the tag.
            tally.tag.store(tag, Release);
            chain.store(new as u16 + 1, Release);
            Some(tally)
        })
}
