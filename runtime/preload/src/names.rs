//! Gives each text that the program supplies a number, once and for good. See [`vtop_abi::names`].

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32};

use vtop_abi::names::{MAX_FIELD_BYTES, MAX_NAMES, NameTable, SOURCE_MARK, TEXT_BYTES};
use vtop_abi::segment::Fault;

use crate::{process, spawn, thread};

/// Never zero, and the same in every child of `fork`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Name(pub u32);

/// A hash table with open addressing.
static BUCKETS: [AtomicU16; 2 * MAX_NAMES] = [const { AtomicU16::new(0) }; _];
static NEXT_NAME: AtomicU32 = AtomicU32::new(1);
/// The first byte stays unused, so that no place is zero.
static NEXT_BYTE: AtomicU32 = AtomicU32::new(1);

/// `None` in a process that is not traced, and once the table is full.
#[inline]
pub fn intern<const N: usize>(fields: [&[u8]; N]) -> Option<Name> {
    find_or_add(fields, &[])
}

/// The file and line are kept if the region is new.
pub fn intern_region(name: &[u8], group: &[u8], source: Option<(&[u8], u32)>) -> Option<Name> {
    let Some((file, line)) = source.filter(|(file, _)| (1..MAX_FIELD_BYTES).contains(&file.len()))
    else {
        return intern([name, group]);
    };
    find_or_add([name, group], &[&[SOURCE_MARK], file, &spawn::decimal(line)[..10]])
}

/// All of its fields.
pub fn text(name: Name) -> Option<&'static [u8]> {
    process::nearest_control()?.names.get(name.0).map(as_bytes)
}

#[inline]
fn as_bytes(text: &[AtomicU8]) -> &[u8] {
    // SAFETY: a name is not written again once it has a place.
    unsafe { core::slice::from_raw_parts(text.as_ptr().cast::<u8>(), text.len()) }
}

#[inline]
fn find_or_add<const N: usize>(fields: [&[u8]; N], details: &[&[u8]]) -> Option<Name> {
    let fields = fields.map(|field| field.get(..MAX_FIELD_BYTES).unwrap_or(field));
    let table = &process::control().or_else(|| thread::claim().and(process::control()))?.names;
    let hash = fields.iter().fold(0, |hash, field| mix(hash, field)) >> 40;
    let mut added = None;
    for probe in 0..BUCKETS.len() {
        let bucket = &BUCKETS[(hash as usize + probe) % BUCKETS.len()];
        let mut name = bucket.load(Acquire);
        if name == 0 {
            let new = added.or_else(|| add(table, &fields, details))?;
            added = Some(new);
            // Pairs with the load above.
            name = bucket.compare_exchange(0, new, Release, Acquire).err().unwrap_or(new);
        }
        if table.get(name.into()).is_some_and(|text| holds(text, &fields)) {
            return Some(Name(name.into()));
        }
    }
    None
}

#[inline]
fn mix(hash: u64, field: &[u8]) -> u64 {
    let (words, rest) = field.as_chunks();
    let rest = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    (words.iter().map(|&word| u64::from_le_bytes(word)).chain([rest]))
        .fold(hash, |hash, word| (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

#[inline]
fn holds(text: &[AtomicU8], fields: &[&[u8]]) -> bool {
    let mut text = as_bytes(text);
    for (index, field) in fields.iter().enumerate() {
        let rest = if index == 0 { Some(text) } else { text.strip_prefix(b"\0") };
        let Some(rest) = rest.and_then(|rest| rest.strip_prefix(*field)) else { return false };
        text = rest;
    }
    matches!(text, [] | [0, SOURCE_MARK, 0, ..])
}

#[cold]
fn add(table: &NameTable, fields: &[&[u8]], details: &[&[u8]]) -> Option<u16> {
    let fields = || fields.iter().chain(details);
    let bytes = fields().map(|field| field.len() as u32 + 1).sum::<u32>().saturating_sub(1);
    let take = |next: &AtomicU32, count: u32, end: usize| {
        let fits = |first: u32| first.checked_add(count).filter(|&after| after as usize <= end);
        let first = next.fetch_update(Relaxed, Relaxed, fits);
        first.inspect_err(|_| process::report(Fault::NamesFull)).ok()
    };
    let (name, start) = (take(&NEXT_NAME, 1, MAX_NAMES)?, take(&NEXT_BYTE, bytes, TEXT_BYTES)?);
    let joined = fields().flat_map(|field| field.iter().chain(b"\0")).take(bytes as usize);
    table
        .text
        .get(start as usize..)?
        .iter()
        .zip(joined)
        .for_each(|(to, &byte)| to.store(byte, Relaxed));
    table.places.get(name as usize)?.store(u64::from(bytes) << 32 | u64::from(start), Release);
    Some(name as u16)
}

/// Fills the table in a child's new shared memory.
pub fn inherit(parent: &NameTable, own: &NameTable) {
    for (from, to) in
        parent.places.iter().zip(&own.places).take(NEXT_NAME.load(Relaxed) as _).skip(1)
    {
        to.store(from.load(Relaxed), Relaxed);
    }
    for (from, to) in parent.text.iter().zip(&own.text).take(NEXT_BYTE.load(Relaxed) as _).skip(1) {
        to.store(from.load(Relaxed), Relaxed);
    }
}
