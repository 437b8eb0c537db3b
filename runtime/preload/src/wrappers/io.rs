//! Counts and times reads and writes by file. stdio comes through the same functions.

use vtop_abi::usage::{Key, Topic};

use super::{Wrapped, files, tally, topic, waiting};

fn key(topic: Topic, descriptor: usize) -> Key {
    Key { topic, subject: files::number(descriptor).into(), sites: [0; 2] }
}

fn bytes(result: usize) -> u64 {
    (result as isize).max(0) as u64
}

#[inline(always)]
fn measure(key: Key, call: Wrapped, arguments: [usize; 6]) -> usize {
    let (result, waited) = waiting::time(key, call, arguments);
    let bytes = if key.topic == Topic::Sync { 0 } else { bytes(result) };
    tally::add(key, [waited.calls(), waited.ticks, bytes, 0]);
    result
}

pub extern "C" fn transfer<const TOPIC: u8>(
    descriptor: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    call: Wrapped,
) -> usize {
    measure(key(const { topic(TOPIC) }, descriptor), call, [descriptor, b, c, d, e, f])
}

/// `FROM` and `TO` say which arguments are the descriptors. The time goes to the one written.
pub extern "C" fn copy<const FROM: usize, const TO: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    call: Wrapped,
) -> usize {
    let arguments = [a, b, c, d, e, f];
    let from = key(Topic::Read, arguments[FROM]);
    let result = measure(key(Topic::Write, arguments[TO]), call, arguments);
    tally::add(from, [1, 0, bytes(result), 0]);
    result
}

/// Before the call, as another thread may get the descriptor during it, and after, as another may
/// still have used the old file.
pub extern "C" fn close<const AT: usize>(a: usize, b: usize, c: usize, call: Wrapped) -> usize {
    files::forget([a, b][AT]);
    let result = call.original()(a, b, c);
    files::forget([a, b][AT]);
    result
}

pub extern "C" fn close_many(a: usize, b: usize, c: usize, call: Wrapped) -> usize {
    let result = call.original()(a, b, c);
    files::forget_all();
    result
}
