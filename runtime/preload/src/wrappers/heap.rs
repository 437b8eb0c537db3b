//! Counts every allocation, and samples some to find out which code holds the heap.
//!
//! One wrapped function may call another, as `realloc` may call `malloc`. The innermost counts: the
//! outer one sees that the count has moved, and leaves it. So a call that never returns spoils nothing.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI64, AtomicU64};

use vtop_abi::note;
use vtop_abi::segment::{Control, Fault};
use vtop_abi::usage::{Key, ThreadHeap, Topic};

use super::blocks::{self, Sample};
use super::{Wrapped, realign_stack, tally};
use crate::thread::{self, Area};
use crate::{notes, pacing, process};

/// A thread adds to the process's live bytes in steps of this size, which bounds the peak's error.
const STEP_BYTES: i64 = 64 << 10;
/// Samples are about this fraction of a thread's bytes so far apart, so a small program gets all.
const SAMPLE_SHIFT: u32 = 8;
const MAX_SAMPLE_GAP: u64 = 512 << 10;

/// The live bytes when a thread last set out to fork.
static LIVE_AT_FORK: AtomicI64 = AtomicI64::new(0);

pub fn before_fork() {
    if let Some(control) = process::control() {
        let live = control.heap.0.live.load(Relaxed);
        LIVE_AT_FORK.store(live.wrapping_add(thread::heap().held.load(Relaxed)), Relaxed);
    }
}

/// A forked child starts with its parent's heap.
pub fn inherit(control: &Control) {
    control.heap.0.live.store(LIVE_AT_FORK.load(Relaxed), Relaxed);
}

pub extern "C" fn malloc<const GLIBC: bool>(
    bytes: usize,
    b: usize,
    c: usize,
    call: Wrapped,
) -> usize {
    allocate::<GLIBC>(call, bytes, !GLIBC, || call.original()(bytes, b, c))
}

pub extern "C" fn calloc<const GLIBC: bool>(count: usize, bytes: usize, call: Wrapped) -> usize {
    allocate::<GLIBC>(call, count.wrapping_mul(bytes), true, || call.original()(count, bytes, 0))
}

pub extern "C" fn memalign<const GLIBC: bool>(a: usize, bytes: usize, call: Wrapped) -> usize {
    allocate::<GLIBC>(call, bytes, true, || call.original()(a, bytes, 0))
}

pub extern "C" fn posix_memalign<const GLIBC: bool>(
    block: *mut usize,
    alignment: usize,
    bytes: usize,
    call: Wrapped,
) -> usize {
    let mut error = 0;
    allocate::<GLIBC>(call, bytes, true, || {
        error = call.original()(block as usize, alignment, bytes);
        // SAFETY: the function has just written there.
        if error as i32 == 0 { unsafe { block.read() } } else { 0 }
    });
    error
}

pub extern "C" fn realloc<const GLIBC: bool>(
    old: usize,
    bytes: usize,
    c: usize,
    call: Wrapped,
) -> usize {
    #[inline(never)]
    fn resize<const GLIBC: bool>(old: usize, bytes: usize, c: usize, call: Wrapped) -> usize {
        realign_stack();
        allocate::<GLIBC>(call, bytes, true, || {
            let is_freed = |new| new != 0 || bytes == 0;
            release::<GLIBC>(call, old, || call.original()(old, bytes, c), is_freed)
        })
    }
    match call.peer() {
        // As glibc would, but with the program's own return address.
        Some(malloc) if GLIBC && old == 0 => malloc(bytes, 0, 0),
        _ => resize::<GLIBC>(old, bytes, c, call),
    }
}

pub extern "C" fn free<const GLIBC: bool>(
    block: usize,
    b: usize,
    c: usize,
    call: Wrapped,
) -> usize {
    /// Apart, so that the usual way needs no frame.
    #[inline(never)]
    extern "C" fn slowly<const GLIBC: bool>(
        block: usize,
        b: usize,
        c: usize,
        call: Wrapped,
    ) -> usize {
        realign_stack();
        release::<GLIBC>(call, block, || call.original()(block, b, c), |_| true)
    }
    if !GLIBC {
        return slowly::<GLIBC>(block, b, c, call);
    }
    if block != 0 {
        let heap = thread::heap();
        let held = heap.held.load(Relaxed).wrapping_sub(usable_bytes::<GLIBC>(call, block));
        if held < -STEP_BYTES || blocks::may_hold(block) {
            return slowly::<GLIBC>(block, b, c, call);
        }
        heap.held.store(held, Relaxed);
        raise(&heap.frees, 1);
    }
    call.original()(block, b, c)
}

pub extern "C" fn new(a: usize, b: usize, c: usize, call: Wrapped) -> usize {
    name_caller(thread::heap(), call);
    call.original()(a, b, c)
}

#[inline(always)]
fn name_caller(heap: &ThreadHeap, call: Wrapped) {
    if heap.outer_caller.load(Relaxed) == 0 {
        heap.outer_caller.store(call.return_slot().load(Relaxed), Relaxed);
    }
}

/// No allocator can be entered again by a signal handler, so this need not be one instruction.
#[inline(always)]
fn raise(sum: &AtomicU64, amount: u64) {
    sum.store(sum.load(Relaxed).wrapping_add(amount), Relaxed);
}

#[inline(always)]
fn usable_bytes<const GLIBC: bool>(call: Wrapped, block: usize) -> i64 {
    const IS_MAPPED: i64 = 2;
    if GLIBC {
        // SAFETY: glibc keeps a block's size in the word before it, and reads it as well.
        let header = unsafe { (block as *const i64).sub(1).read() };
        (header & !7) - 8 - (header & IS_MAPPED) * 4
    } else {
        // Twice, as tcmalloc's is a method that has no use for its object.
        call.peer().map_or(0, |usable_size| usable_size(block, block, 0) as i64)
    }
}

#[inline(always)]
fn allocate<const GLIBC: bool>(
    call: Wrapped,
    bytes: usize,
    may_nest: bool,
    run: impl FnOnce() -> usize,
) -> usize {
    let heap = thread::heap();
    let before = heap.allocations.load(Relaxed);
    if may_nest {
        name_caller(heap, call);
    }
    let block = run();
    if block != 0 && heap.allocations.load(Relaxed) == before {
        heap.allocations.store(before.wrapping_add(1), Relaxed);
        raise(&heap.bytes, bytes as u64);
        let held = heap.held.load(Relaxed).wrapping_add(usable_bytes::<GLIBC>(call, block));
        heap.held.store(held, Relaxed);
        heap.most_held.store(heap.most_held.load(Relaxed).max(held), Relaxed);
        let left = heap.bytes_to_sample.load(Relaxed).wrapping_sub(bytes as i64);
        heap.bytes_to_sample.store(left, Relaxed);
        if held > STEP_BYTES || left < 0 || bytes as u64 >= heap.marked_from.load(Relaxed) {
            look_closer(call, block, bytes as u64, GLIBC || call.peer().is_some());
        }
    }
    heap.outer_caller.store(0, Relaxed);
    block
}

/// Makes a call that frees `block` if `is_freed` says so of its result.
#[inline(always)]
fn release<const GLIBC: bool>(
    call: Wrapped,
    block: usize,
    run: impl FnOnce() -> usize,
    is_freed: impl FnOnce(usize) -> bool,
) -> usize {
    if block == 0 {
        return run();
    }
    let heap = thread::heap();
    let (before, bytes) = (heap.frees.load(Relaxed), usable_bytes::<GLIBC>(call, block));
    // Now, as another thread may get the same address before the call returns.
    let sample = if blocks::may_hold(block) { blocks::remove(block) } else { None };
    let result = run();
    if !is_freed(result) {
        sample.map(|sample| blocks::insert(block, sample));
        return result;
    }
    if let Some(Sample { site, bytes }) = sample {
        tally::add(at_site(site), [0, 0, bytes.wrapping_neg(), 0]);
    }
    if heap.frees.load(Relaxed) == before {
        heap.frees.store(before.wrapping_add(1), Relaxed);
        heap.held.store(heap.held.load(Relaxed).wrapping_sub(bytes), Relaxed);
        publish_if_due(heap);
    }
    result
}

fn at_site(site: u32) -> Key {
    Key { topic: Topic::Heap, subject: 0, sites: [site, 0] }
}

#[inline]
fn publish_if_due(heap: &ThreadHeap) {
    if heap.held.load(Relaxed).unsigned_abs() > STEP_BYTES.unsigned_abs()
        && let Some(control) = process::control()
    {
        control.heap.0.take_over(heap);
    }
}

#[cold]
#[inline(never)]
fn look_closer(call: Wrapped, block: usize, bytes: u64, is_sized: bool) {
    realign_stack();
    let heap = thread::heap();
    let (Some(area), Some(control)) = (Area::current(), process::control()) else {
        heap.held.store(0, Relaxed);
        heap.marked_from.store(u64::MAX, Relaxed);
        return heap.bytes_to_sample.store(MAX_SAMPLE_GAP as i64, Relaxed);
    };
    if !is_sized {
        control.heap.0.is_unsized.store(1, Relaxed);
    }
    publish_if_due(heap);
    let marked_from = control.heap.0.marked_from.load(Relaxed);
    heap.marked_from.store(marked_from, Relaxed);
    let site = match heap.outer_caller.load(Relaxed) {
        0 => call.site(),
        outer => call.site_at(&AtomicU64::new(outer)),
    };
    if bytes >= marked_from {
        notes::write(note::Topic::Allocation, site.into(), &[bytes]);
    }
    let weight = take_weight(area, bytes);
    if weight == 0 {
        return;
    }
    let is_kept = blocks::insert(block, Sample { site, bytes: weight });
    if !is_kept {
        process::report(Fault::HeapSamplesFull);
    }
    let count = (weight + bytes / 2).checked_div(bytes).unwrap_or(1);
    tally::add(at_site(site), [count, weight, if is_kept { weight } else { 0 }, 0]);
}

/// How many bytes the block that was just allocated stands for. Marks fall at random distances in
/// the stream of bytes, and a block gets the distance after each of its own. One too large to be
/// missed stays out of the stream, and stands for itself.
fn take_weight(area: Area, bytes: u64) -> u64 {
    let (heap, pacing) = (&area.header().heap, &area.header().pacing);
    let gap = (heap.bytes.load(Relaxed) >> SAMPLE_SHIFT).clamp(2, MAX_SAMPLE_GAP);
    let (mut left, mut weight) = (heap.bytes_to_sample.load(Relaxed), 0);
    if bytes >= gap {
        (left, weight) = (left.wrapping_add_unsigned(bytes), bytes);
    }
    while left < 0 {
        let distance = gap - ((u64::from(pacing::random(pacing)) * gap) >> 33);
        (left, weight) = (left.wrapping_add_unsigned(distance), weight + distance);
    }
    heap.bytes_to_sample.store(left, Relaxed);
    weight
}
