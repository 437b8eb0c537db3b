//! Finds the calls that really wait for a lock, times them, and notes who let them go on.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use vtop_abi::event::SITE_BITS;
use vtop_abi::usage::{Key, Topic};
use vtop_abi::wrapper::MUTEX_KIND_OFFSET;

use super::{Wrapped, realign_stack, tally, topic, waiting};
use crate::probe;

/// Robust, or with a priority protocol: trying such a mutex first is not the same as locking it.
const SPECIAL_KINDS: u32 = 0x70;
/// A call that could not be tried first has waited if it took this many ticks, a few microseconds.
const SHORTEST_WAIT: u64 = 1 << 13;
const ANY_WAIT: u64 = 0;
/// The thread holds the lock itself, and is told so at once.
const EDEADLK: i32 = rustix::io::Errno::DEADLK.raw_os_error();

/// Where waiters learn who released their lock. Locks share these by a hash of their address.
struct Queue {
    waiters: AtomicU32,
    /// The address of the lock, shifted to make room for the site that released it.
    released: AtomicU64,
}

static QUEUES: [Queue; 256] =
    [const { Queue { waiters: AtomicU32::new(0), released: AtomicU64::new(0) } }; _];

#[inline(always)]
fn queue(lock: usize) -> &'static Queue {
    &QUEUES[(lock >> 3 ^ lock >> 11) % QUEUES.len()]
}

/// # Safety
/// The wrapped function must be about to read the same word.
#[inline(always)]
unsafe fn peek(address: usize) -> u32 {
    // SAFETY: as the caller promises.
    unsafe { AtomicU32::from_ptr(address as _) }.load(Relaxed)
}

pub extern "C" fn lock_mutex(mutex: usize, call: Wrapped) -> usize {
    // SAFETY: locking starts with a look at the kind.
    let kind = unsafe { peek(mutex + usize::from(MUTEX_KIND_OFFSET)) };
    match kind & SPECIAL_KINDS {
        0 => try_first(Topic::Mutex, mutex, call),
        _ => measure(Topic::Mutex, [mutex, 0, 0, 0], call, SHORTEST_WAIT),
    }
}

pub extern "C" fn lock_rw(lock: usize, call: Wrapped) -> usize {
    try_first(Topic::RwLock, lock, call)
}

#[inline(always)]
fn try_first(topic: Topic, lock: usize, call: Wrapped) -> usize {
    match call.peer().map(|try_lock| try_lock(lock, 0, 0) as i32) {
        Some(0) => 0,
        Some(_) => wait(topic, [lock, 0, 0, 0], call),
        None => measure(topic, [lock, 0, 0, 0], call, SHORTEST_WAIT),
    }
}

/// Trying it first would skip the checks on its time limit.
pub extern "C" fn timed_lock<const TOPIC: u8>(
    a: usize,
    b: usize,
    c: usize,
    call: Wrapped,
) -> usize {
    measure(const { topic(TOPIC) }, [a, b, c, 0], call, SHORTEST_WAIT)
}

pub extern "C" fn wait_condition(
    a: usize,
    mutex: usize,
    c: usize,
    d: usize,
    call: Wrapped,
) -> usize {
    note_release(mutex, call);
    wait(Topic::Condition, [a, mutex, c, d], call)
}

pub extern "C" fn wait_barrier(barrier: usize, call: Wrapped) -> usize {
    // The last thread to come releases the others.
    record_release(barrier, call);
    wait(Topic::Barrier, [barrier, 0, 0, 0], call)
}

/// Trying it first would set `errno`, and skip a point of cancellation.
pub extern "C" fn wait_semaphore(semaphore: usize, b: usize, c: usize, call: Wrapped) -> usize {
    // SAFETY: a semaphore starts with its value.
    match unsafe { peek(semaphore) } {
        0 => wait(Topic::Semaphore, [semaphore, b, c, 0], call),
        _ => call.original()(semaphore, b, c),
    }
}

pub extern "C" fn release(lock: usize, b: usize, c: usize, call: Wrapped) -> usize {
    #[inline(never)]
    extern "C" fn to_waiters(lock: usize, call: Wrapped) -> usize {
        record_release(lock, call);
        call.original()(lock, 0, 0)
    }
    if has_waiters(lock) { to_waiters(lock, call) } else { call.original()(lock, b, c) }
}

#[inline(always)]
fn has_waiters(lock: usize) -> bool {
    queue(lock).waiters.load(Relaxed) > 0
}

fn note_release(lock: usize, call: Wrapped) {
    if has_waiters(lock) {
        record_release(lock, call);
    }
}

/// The lock itself orders this before the waiter's load.
fn record_release(lock: usize, call: Wrapped) {
    queue(lock).released.store((lock as u64) << SITE_BITS | u64::from(call.site()), Relaxed);
}

/// For a call that is known to wait. It is timed, however its function is thinned.
#[inline(always)]
fn wait(topic: Topic, arguments: [usize; 4], call: Wrapped) -> usize {
    measure(topic, arguments, call, ANY_WAIT)
}

/// Makes the call, and adds it to the lock's waits if it takes `min_ticks`.
#[inline(never)]
fn measure(topic: Topic, [lock, b, c, d]: [usize; 4], call: Wrapped, min_ticks: u64) -> usize {
    realign_stack();
    let queue = queue(lock);
    // A release that comes too soon to be noted must not pass for an earlier one.
    if topic != Topic::Barrier && !has_waiters(lock) {
        queue.released.store(0, Relaxed);
    }
    // A cancelled wait stays counted, which only makes releases a little slower.
    queue.waiters.fetch_add(1, Relaxed);
    if min_ticks == ANY_WAIT {
        probe::time_wait(call.slot_offset(), call.return_slot());
    }
    let waiter = call.site();
    let key = |holder| Key { topic, subject: lock as u64, sites: [waiter, holder] };
    let (result, waited) = waiting::time(key(0), call, [lock, b, c, d, 0, 0]);
    let site = queue.released.load(Relaxed) ^ (lock as u64) << SITE_BITS;
    queue.waiters.fetch_sub(1, Relaxed);
    if (waited.ticks >= min_ticks && result as i32 != EDEADLK) || waited.taken_ticks > 0 {
        let was_released = result as i32 == 0 || topic == Topic::Barrier;
        let holder = if was_released && site >> SITE_BITS == 0 { site as u32 } else { 0 };
        let calls = waited.calls();
        tally::add(key(holder), [calls, waited.ticks, 1 - calls, waited.taken_ticks]);
    }
    result
}
