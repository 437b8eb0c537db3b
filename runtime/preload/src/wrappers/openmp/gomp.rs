//! The wrappers of GCC's runtime, which has no interface for tools.
//!
//! It gets each body as a function of one argument. In its place it is handed an entry that stands
//! for that function alone, so the argument, which the runtime copies and writes to, stays as it is.

use core::mem::transmute;
use core::sync::atomic::Ordering::Relaxed;

use vtop_abi::openmp::Kind;
use vtop_abi::segment::Fault;

use super::places::{Key, name_at};
use super::{begin_idle, end, end_idle, end_if_innermost, end_leftovers, end_parallel};
use super::{innermost, is_worksharing};
use crate::arch::openmp::{body_entry, body_return_address, call_body};
use crate::wrappers::Wrapped;
use crate::{arch, loader, named, process};

/// As many arguments as `GOMP_taskloop` has. For a function with fewer, the rest are words of its
/// caller's frame, and handing them on does no harm.
#[rustfmt::skip]
type Long = extern "C" fn(
    usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize,
) -> usize;

/// An enum cannot be a generic parameter.
const fn kind(number: u8) -> Kind {
    Kind::ALL[number as usize]
}

#[inline(always)]
fn long(call: Wrapped) -> Long {
    // SAFETY: the original takes no other arguments.
    unsafe { transmute::<super::super::Short, Long>(call.original()) }
}

/// `None` if a wrapped function has jumped to another, and the construct has begun already.
#[inline(always)]
fn called_at(kind: Kind, call: Wrapped) -> Option<Key> {
    let address = call.return_slot().load(Relaxed);
    let is_inner = loader::own_code().contains(&address)
        && address != body_return_address()
        && arch::thunk_site(address).is_none();
    (!is_inner).then(|| Key::returning_to(kind, address as usize))
}

/// What the runtime is to call in place of the body.
#[inline]
fn entry_for(body: Key) -> Option<usize> {
    let entry = body.place().map(body_entry);
    if entry.is_none() {
        process::report(Fault::NamesFull);
    }
    entry
}

/// `KIND` is that of the loop or the sections that the region is combined with, if any.
#[rustfmt::skip]
pub extern "C" fn parallel<const KIND: u8>(
    body: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize,
    j: usize, k: usize, call: Wrapped,
) -> usize {
    let key = Key::of_body(const { kind(KIND) }, body);
    let Some(entry) = called_at(Kind::Parallel, call).and_then(|_| entry_for(key)) else {
        return long(call)(body, b, c, d, e, f, g, h, i, j, k);
    };
    named::begin(key.with(Kind::Parallel).name());
    let result = long(call)(entry, b, c, d, e, f, g, h, i, j, k);
    end_if_innermost(|kind| kind == Kind::Join);
    end_parallel();
    result
}

#[rustfmt::skip]
pub extern "C" fn task(
    body: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize,
    j: usize, k: usize, call: Wrapped,
) -> usize {
    let entry = entry_for(Key::of_body(Kind::Task, body));
    long(call)(entry.unwrap_or(body), b, c, d, e, f, g, h, i, j, k)
}

pub extern "C" fn run_body(data: usize, place: u32) {
    let key = Key::at(place as usize);
    // SAFETY: the runtime was to make this call.
    let run = || unsafe { call_body(data, key.address()) };
    if key.kind() == Some(Kind::Task) {
        named::begin(name_at(place as usize));
        run();
        return end(|kind| kind == Kind::Task);
    }
    // The thread that meets the construct has begun the region already.
    let is_worker = named::depth() == 0 || innermost() == Some(Kind::Idle);
    if is_worker {
        end_idle();
        named::begin(key.with(Kind::Parallel).name());
    }
    if key.kind() != Some(Kind::Parallel) {
        named::begin(key.name());
    }
    run();
    if is_worker {
        begin_idle();
    } else {
        end_leftovers();
        named::begin(key.with(Kind::Join).name());
    }
}

#[rustfmt::skip]
pub extern "C" fn begin_worksharing<const KIND: u8>(
    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize,
    j: usize, k: usize, call: Wrapped,
) -> usize {
    if let Some(key) = called_at(const { kind(KIND) }, call) {
        named::begin(key.name());
    }
    long(call)(a, b, c, d, e, f, g, h, i, j, k)
}

pub extern "C" fn end_worksharing<const WAITS: bool>(call: Wrapped) -> usize {
    end_if_innermost(is_worksharing);
    if WAITS { wait::<{ Kind::Barrier as u8 }>(0, call) } else { call.original()(0, 0, 0) }
}

#[inline]
pub extern "C" fn wait<const KIND: u8>(argument: usize, call: Wrapped) -> usize {
    let kind = const { kind(KIND) };
    let Some(key) = called_at(kind, call) else { return call.original()(argument, 0, 0) };
    named::begin(key.name());
    let result = call.original()(argument, 0, 0);
    end(|open| open == kind);
    result
}
