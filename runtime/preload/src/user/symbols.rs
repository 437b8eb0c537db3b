//! The names of functions that the program gives by their address. The collector is asked once.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::Zeroable;
use vtop_abi::segment::Fault;
use vtop_abi::user::{Code, Verb};

use super::asking::{ask, text_of};
use crate::names::Name;
use crate::{modules, process};

const MAX_PROBES: usize = 64;
const NAME_MASK: u64 = 0xffff;

/// A hash table with open addressing. An entry is the high bits of a key's hash, and a name or zero.
static KNOWN: [AtomicU64; 1 << 17] = [const { AtomicU64::new(0) }; _];

/// `define` gets the name of `function`, or `None` if it is unknown or if `unless_in` lies within it.
/// What it returns is kept for these two addresses.
#[inline]
pub fn name(
    function: u64,
    unless_in: u64,
    define: impl FnOnce(Option<&[u8]>) -> Option<Name>,
) -> Option<Name> {
    let mix = |word: u64| (word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let key = mix(mix(function) ^ unless_in) & !NAME_MASK | (NAME_MASK + 1);
    for entry in (0..MAX_PROBES).map(|probe| &KNOWN[((key >> 47) as usize + probe) % KNOWN.len()]) {
        match entry.load(Acquire) {
            0 => return learn(entry, key, [function.wrapping_add(1), unless_in], define),
            known if known & !NAME_MASK == key => {
                return Some(Name((known & NAME_MASK) as u32)).filter(|name| name.0 != 0);
            }
            _ => {}
        }
    }
    process::report(Fault::NamesFull);
    None
}

/// Each address is one past a byte of its function.
#[cold]
#[inline(never)]
fn learn(
    entry: &AtomicU64,
    key: u64,
    addresses: [u64; 2],
    define: impl FnOnce(Option<&[u8]>) -> Option<Name>,
) -> Option<Name> {
    let places = addresses.map(|address| locate(address).unwrap_or(Code::zeroed()));
    let is_lost = addresses.iter().zip(places).any(|(&given, it)| given != 0 && it.address == 0);
    let answer =
        if is_lost { None } else { ask(Verb::NameFunction, 0, bytemuck::bytes_of(&places)) };
    let name = define(answer.as_ref().map(|answer| text_of(answer).to_bytes()));
    // Pairs with the load above. A thread that loses the entry to another key asks again.
    let _ = entry.compare_exchange(0, key | u64::from(super::id(name)), Release, Relaxed);
    name
}

fn locate(address: u64) -> Option<Code> {
    let (entry, after) = modules::find_covering(address)?;
    let module = process::nearest_control()?.modules.get(entry as usize)?.id.load(Relaxed);
    Some(Code { module, address: after - 1 })
}
