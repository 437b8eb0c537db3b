//! The program's own counters.
//!
//! Their figures add up in the thread's area, so no rate of values can lose any. Only the points for
//! the timeline go through the ring, and those are thinned.

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU16, AtomicU32};

use vtop_abi::names::MAX_NAMES;
use vtop_abi::note::{Note, Topic};
use vtop_abi::segment::mode;
use vtop_abi::user::{LEVEL, Misuse, SUM};

use super::text::{Family, Text};
use super::{Role, id, regions, report};
use crate::names::Name;
use crate::thread::Area;
use crate::{arch, clock, names, notes, probe};

/// So many values between two readings are all points. Then an eighth as many are for each doubling.
const ALL_POINTS: u64 = 1024;

/// One more than the index of each counter's entry in an area, by its name.
static ENTRIES: [AtomicU16; MAX_NAMES] = [const { AtomicU16::new(0) }; _];
static USED: AtomicU32 = AtomicU32::new(0);

pub fn define(name: &[u8], unit: &[u8], group: &[u8], is_sum: bool) -> Option<Name> {
    // VampirTrace's word for none.
    let unit = if unit == b"#" { b"" } else { unit };
    let (role, kind) = if is_sum { (Role::Sum, SUM) } else { (Role::Level, LEVEL) };
    let name = names::intern([name, unit, group, kind])?;
    let entry = ENTRIES.get(name.0 as usize)?;
    if entry.load(Relaxed) == 0 {
        let new = (USED.fetch_add(1, Relaxed) + 1).min(u16::MAX.into()) as u16;
        let _ = entry.compare_exchange(0, new, Relaxed, Relaxed);
    }
    Some(role.give(name))
}

pub extern "C" fn define_counter(name: Text, unit: Text, group: Text, is_sum: i32) -> u32 {
    let group = group.or(regions::DEFAULT_GROUP);
    id(name.required().and_then(|name| define(name, unit.bytes(), group, is_sum != 0)))
}

pub extern "C" fn sample(counter: u32, value: f64) {
    match Role::Level.check(counter) {
        Some(name) if value.is_finite() => _ = take_in(name, value, true),
        Some(name) => report(Misuse::NotANumber, Some(name)),
        None => {}
    }
}

pub extern "C" fn add(counter: u32, amount: u64) {
    if let Some(name) = Role::Sum.check(counter) {
        take_in(name, amount as f64, false);
    }
}

/// One end of a message. Unless `pair` is zero, an arrow joins it to the other end that has the same.
pub extern "C" fn message(is_received: i32, bytes: u64, pair: u64) {
    let name: &[u8] = if is_received != 0 { b"Bytes Received" } else { b"Bytes Sent" };
    let counter = Text::of(name).name(Family::Bytes, || define(name, b"bytes", b"Messages", false));
    let Some(counter) = counter else { return };
    if take_in(counter, bytes as f64, true) && pair != 0 {
        notes::write(Topic::MessageFlow, (is_received != 0).into(), &[pair]);
    }
}

/// Returns whether the value has become a point.
#[inline(always)]
fn take_in(name: Name, value: f64, has_points: bool) -> bool {
    let Some((control, area)) = probe::area() else { return false };
    let index = usize::from(ENTRIES[name.0 as usize % MAX_NAMES].load(Relaxed)).wrapping_sub(1);
    let user = area.user();
    let Some(entry) = user.counters.get(index) else { return send(name, value) };
    if entry.name.load(Relaxed) == 0 {
        entry.name.store(name.0, Relaxed);
        // Pairs with the collector's load.
        area.header().counters_used.fetch_max(index as u32 + 1, Release);
    }
    let bank = &entry.banks[user.bank.load(Relaxed) as usize % 2];
    let Some(earlier) = bank.add(value, arch::take_next) else { return send(name, value) };
    let interval = (earlier / (ALL_POINTS / 8) + 1).next_power_of_two();
    let is_due = earlier < ALL_POINTS || earlier & (interval - 1) == 0;
    let is_point = has_points && (is_due || control.mode.0.load(Relaxed) & mode::TIME_ALL != 0);
    if is_point {
        bank.ticks.store(mark(area, name, value).unwrap_or_default(), Relaxed);
    }
    is_point
}

/// Returns the time.
#[inline(never)]
fn mark(area: Area, name: Name, value: f64) -> Option<u64> {
    let note = Note::new(Topic::CounterPoint, name.0.into());
    notes::write_if_there_is_room(area, note, &[value.to_bits()]).or_else(clock::now)
}

/// For a value that has no place in the area.
#[cold]
fn send(name: Name, value: f64) -> bool {
    notes::write(Topic::CounterValue, name.0.into(), &[value.to_bits()]).is_some()
}
