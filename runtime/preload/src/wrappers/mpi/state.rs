//! What the threads of a rank share, behind one lock. MPI is never called while that is held.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, compiler_fence};

use vtop_abi::segment::Fault;

use super::communicators::Communicator;
use super::library::Handle;
use super::requests::Request;
use super::storage::{Map, Vector};
use crate::{arch, process, sandbox};

pub struct State {
    /// By their handles.
    pub communicators: Map<Dated<Communicator>>,
    pub windows: Map<Dated<Communicator>>,
    pub requests: Map<Dated<Request>>,
    /// The next number of each channel, of a communicator's collectives, and so on.
    sequences: Map<u64>,
    /// The world ranks of the groups that are no stride, and by their hash where each starts.
    pub listed_ranks: Vector<u32>,
    pub listed_at: Map<u32>,
    /// How many receives are pending that get their number only when they complete.
    pub unnumbered_receives: u32,
    /// The incoming channels that may have had a message which took no number.
    pub out_of_step: Map<()>,
    /// A request that is not in `requests` may be persistent and active.
    pub has_unknown_starts: bool,
    /// One that is open, for a program without `MPI_COMM_WORLD`.
    pub session: Option<Handle>,
    /// The last thread to take the lock while several could, and how often that has changed.
    latest_caller: usize,
    caller_changes: u32,
}

/// As soon as MPI has freed a handle, another thread may get it. So a call that frees one notes the
/// [`date`] beforehand, and afterwards leaves what is younger alone.
#[derive(Clone, Copy)]
pub struct Dated<T> {
    pub date: u64,
    pub value: T,
}

struct Shared(UnsafeCell<State>);

// SAFETY: only the thread in `OWNER` uses it.
unsafe impl Sync for Shared {}

static STATE: Shared = Shared(UnsafeCell::new(State {
    communicators: Map::new(),
    windows: Map::new(),
    requests: Map::new(),
    sequences: Map::new(),
    listed_ranks: Vector::new(),
    listed_at: Map::new(),
    unnumbered_receives: 0,
    out_of_step: Map::new(),
    has_unknown_starts: false,
    session: None,
    latest_caller: 0,
    caller_changes: 0,
}));
static OWNER: AtomicUsize = AtomicUsize::new(0);
static IS_CONCURRENT: AtomicBool = AtomicBool::new(true);
static DATE: AtomicU64 = AtomicU64::new(0);

/// Below `MPI_THREAD_MULTIPLE`, the program itself keeps its threads' calls apart.
pub fn expect_concurrency(is_concurrent: bool) {
    IS_CONCURRENT.store(is_concurrent, Relaxed);
}

/// Returns `None` at once in a signal handler whose thread holds the lock.
#[inline(always)]
pub fn with<T>(work: impl FnOnce(&mut State) -> Option<T>) -> Option<T> {
    let thread = core::ptr::from_ref(arch::thread_local()) as usize;
    // An atomic exchange waits for MPI's stores to memory that another rank is reading, which
    // delays the answer to every message.
    if !IS_CONCURRENT.load(Relaxed) && OWNER.load(Relaxed) == 0 {
        OWNER.store(thread, Relaxed);
        compiler_fence(core::sync::atomic::Ordering::SeqCst);
    } else {
        lock(thread)?;
    }
    // SAFETY: this thread has the lock.
    let result = work(unsafe { &mut *STATE.0.get() });
    OWNER.store(0, Release);
    result
}

#[inline(never)]
fn lock(thread: usize) -> Option<()> {
    if OWNER.compare_exchange(0, thread, Acquire, Relaxed).is_err() {
        wait_for_lock(thread)?;
    }
    // SAFETY: this thread has the lock.
    let state = unsafe { &mut *STATE.0.get() };
    let has_changed = core::mem::replace(&mut state.latest_caller, thread) != thread;
    state.caller_changes = state.caller_changes.saturating_add(has_changed.into());
    Some(())
}

#[cold]
fn wait_for_lock(thread: usize) -> Option<()> {
    let mut spins = 0_u32;
    while OWNER.load(Relaxed) != 0 || OWNER.compare_exchange(0, thread, Acquire, Relaxed).is_err() {
        (OWNER.load(Relaxed) != thread).then_some(())?;
        spins = spins.saturating_add(1);
        if spins < 100 || sandbox::is_closed() {
            core::hint::spin_loop();
        } else {
            rustix::thread::sched_yield();
        }
    }
    Some(())
}

#[inline(always)]
pub fn date() -> u64 {
    DATE.load(Relaxed)
}

/// Under the lock.
#[inline]
pub fn dated<T>(value: T) -> Dated<T> {
    let date = date() + 1;
    DATE.store(date, Relaxed);
    Dated { date, value }
}

impl<T: Copy> Map<Dated<T>> {
    /// The place of what `handle` stood for at `date`.
    #[inline]
    pub fn as_of(&self, handle: Handle, date: u64) -> Option<usize> {
        let older = self.places(handle).filter(|(_, it)| it.date <= date);
        Some(older.max_by_key(|(_, it)| it.date)?.0)
    }

    pub fn forget(&mut self, handle: Handle, date: u64) -> Option<T> {
        Some(self.remove(self.as_of(handle, date)?)?.value)
    }
}

impl State {
    /// No other thread can have begun a message during this one's call.
    pub fn has_one_caller(&self) -> bool {
        !IS_CONCURRENT.load(Relaxed) || self.caller_changes <= 1
    }

    /// While vtop was detached, any of them may have been given to something else.
    pub fn forget_handles(&mut self) {
        self.communicators.clear();
        self.windows.clear();
        self.requests.clear();
        (self.unnumbered_receives, self.session) = (0, None);
        self.has_unknown_starts = true;
    }

    #[inline]
    pub fn next_in(&mut self, sequence: u64) -> Option<u64> {
        let Some(next) = self.sequences.get_or_add(sequence, 0) else {
            process::report(Fault::MpiChannelsFull);
            return None;
        };
        Some(core::mem::replace(next, next.wrapping_add(1)))
    }

    pub fn step_back(&mut self, sequence: u64) {
        if let Some(next) = self.sequences.get_or_add(sequence, 0) {
            *next = next.saturating_sub(1);
        }
    }
}
