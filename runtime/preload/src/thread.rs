//! A thread's area in shared memory: claimed at its first call, and freed by the collector.
//!
//! Every thread starts with its stubs pointing at [`UNCLAIMED`], whose counters are all run out, so
//! its first call takes the timed path and claims an area there. Nothing has to hook thread creation
//! or exit, and calls from TLS destructors count like any other.

use core::cell::Cell;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

use vtop_abi::MAP_ALIGN;
use vtop_abi::event::{Event, Ring};
use vtop_abi::segment::{
    AreaHeader, CONTROL_BYTES, Control, Fault, MAX_SLOTS, MAX_THREADS, area, slot_offset,
};
use vtop_abi::slot::Slot;
use vtop_abi::usage::{MAX_TALLIES, Tally, ThreadHeap};
use vtop_abi::user::UserArea;

use crate::arch::{self, system};
use crate::memory::{self, Mapping};
use crate::process::{self, GEOMETRY};
use crate::retired::Retired;
use crate::{clock, named, pacing, sandbox};

#[repr(C)]
pub struct ThreadLocal {
    /// What the stubs count in: `own`, [`UNCLAIMED`] or [`sink`]. It must come first.
    counting_in: AtomicPtr<u8>,
    own: Cell<Option<Area>>,
    /// The [`Silence`]s for which it counts in [`sink`] although it has an area.
    silences: Cell<u8>,
    /// When this thread last set out to fork.
    pub fork_ticks: Cell<u64>,
    /// What its latest child by `clone` is to run.
    pub cloned_function: Cell<usize>,
    /// Memory for `exec`, kept because a child of `vfork` cannot give it back.
    pub scratch: Cell<Option<Mapping>>,
    pub mpi_call: crate::wrappers::mpi::CountedCall,
    pub openmp: crate::wrappers::openmp::ompt::Noted,
}

#[repr(C, align(4096))]
pub struct Unclaimed([AtomicU32; slot_offset(MAX_SLOTS as u32) / 4]);

pub static UNCLAIMED: Unclaimed = Unclaimed([const { AtomicU32::new(0) }; _]);

/// Where this process has mapped each area.
static MAPPED: [AtomicPtr<u8>; MAX_THREADS] = [const { AtomicPtr::new(ptr::null_mut()) }; _];
static RETIRED: [Retired; MAX_THREADS] = [const { Retired::new() }; _];
static MAPPED_END: AtomicUsize = AtomicUsize::new(0);

fn unclaimed() -> *mut u8 {
    ptr::from_ref(&UNCLAIMED).cast_mut().cast()
}

/// For threads that cannot be counted: the unused half of each slot of [`UNCLAIMED`], where the
/// counters can stay high without hiding the first call of another thread.
fn sink() -> *mut u8 {
    unclaimed().wrapping_add(size_of::<Slot>() / 2)
}

/// Where this thread counts its allocations. Without an area, nobody reads that.
#[inline(always)]
pub fn heap() -> &'static ThreadHeap {
    let base = arch::thread_local().counting_in.load(Relaxed);
    // SAFETY: whatever stubs count in has room for a header, stays mapped, and holds only atomics.
    unsafe { &*base.add(core::mem::offset_of!(AreaHeader, heap)).cast() }
}

#[derive(Clone, Copy)]
pub struct Area(NonNull<u8>);

impl Area {
    /// The area that this thread's stubs count in, if it has one.
    #[inline]
    pub fn current() -> Option<Self> {
        let local = arch::thread_local();
        local.own.get().filter(|own| own.0.as_ptr() == local.counting_in.load(Relaxed))
    }

    /// Also while the thread is silenced.
    #[inline]
    pub fn own() -> Option<Self> {
        let local = arch::thread_local();
        Self::current().or(local.own.get().filter(|_| local.counting_in.load(Relaxed) == sink()))
    }

    #[inline]
    pub fn header(self) -> &'static AreaHeader {
        // SAFETY: an area starts with its header, stays mapped, and holds only atomics.
        unsafe { self.0.cast().as_ref() }
    }

    /// `slot` wraps around rather than leave the area.
    #[inline]
    pub fn slot(self, slot: u32) -> &'static Slot {
        let slot = slot & GEOMETRY.get().slots.wrapping_sub(1);
        // SAFETY: as above, and the geometry has this many slots.
        unsafe { self.0.add(slot_offset(slot)).cast().as_ref() }
    }

    #[inline]
    pub fn ring(self) -> Ring<'static> {
        let geometry = GEOMETRY.get();
        // SAFETY: as above.
        Ring(unsafe {
            let cells = self.0.add(geometry.ring_offset()).cast().as_ptr();
            core::slice::from_raw_parts(cells, self.ring_events() as usize)
        })
    }

    #[inline]
    fn ring_events(self) -> u32 {
        GEOMETRY.get().ring_events.wrapping_shr(self.header().has_half_ring.load(Relaxed))
    }

    pub fn tallies(self) -> &'static [Tally; MAX_TALLIES] {
        // SAFETY: as above.
        unsafe { self.0.add(GEOMETRY.get().tallies_offset()).cast().as_ref() }
    }

    #[inline]
    pub fn user(self) -> &'static UserArea {
        // SAFETY: as above.
        unsafe { self.0.add(GEOMETRY.get().user_offset()).cast().as_ref() }
    }

    /// How many more events fit in the ring.
    #[inline]
    pub fn room(self) -> u64 {
        let header = self.header();
        // Pairs with the collector's store after it has read the events. It comes first, because a
        // signal handler's events could take the tail past a head that was read before them.
        let tail = header.tail.0.load(Acquire);
        let unread = header.head.load(Relaxed).wrapping_sub(tail);
        u64::from(self.ring_events()).saturating_sub(unread)
    }

    #[inline]
    pub fn write(self, event: Event) {
        /// The collector's processor has the ring's memory, and a store that waits for it holds up
        /// all that follow. So the memory is asked for this many events ahead.
        const AHEAD: usize = 48;
        let (ring, position) = (self.ring(), arch::take_next(&self.header().head));
        let later = (position as usize).wrapping_add(AHEAD) & ring.0.len().wrapping_sub(1);
        arch::prefetch_for_writing(ring.0.as_ptr().wrapping_add(later));
        ring.write(position, event);
    }
}

/// Makes this thread's next call look at which process it is in. For just before a fork, after
/// which the child must not count in its parent's memory.
pub fn park() {
    Area::own().inspect(|&area| named::before_fork(area));
    arch::thread_local().counting_in.store(unclaimed(), Relaxed);
}

/// A reason for a thread's calls to go uncounted for a while.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Silence {
    /// The program has asked for it.
    Off = 1,
    Plugin = 2,
}

/// Returns whether it held before.
pub fn silence(reason: Silence, holds: bool) -> bool {
    let (silences, bit) = (&arch::thread_local().silences, reason as u8);
    let before = silences.replace(if holds { silences.get() | bit } else { silences.get() & !bit });
    claim();
    before & bit != 0
}

/// Gets this thread an area, or its own back after [`park`].
#[cold]
pub fn claim() -> Option<Area> {
    let local = arch::thread_local();
    match local.own.get() {
        Some(own) if process::control().is_some() => {
            let base = if local.silences.get() == 0 { own.0.as_ptr() } else { sink() };
            local.counting_in.store(base, Relaxed)
        }
        _ if process::is_settled() && local.counting_in.load(Relaxed) == sink() => {}
        _ => arch::with_vector_registers_saved(claim_or_give_up),
    }
    Area::current()
}

/// Counts a call as a stub does. Returns whether it is to take the timed path.
#[inline]
pub fn count_call(slot: u32) -> bool {
    let base = arch::thread_local().counting_in.load(Relaxed);
    // SAFETY: whatever stubs count in has the slot of every stub.
    arch::count_down(unsafe { &*base.add(slot_offset(slot)).cast() })
}

/// For a call whose stub counted in something other than the thread's own area.
pub fn discard_count(slot: u32) {
    let counting_in = arch::thread_local().counting_in.load(Relaxed);
    let counter = |base: *mut u8| {
        let offset = base as usize - unclaimed() as usize + slot_offset(slot);
        UNCLAIMED.0.get(offset / 4)
    };
    let (base, value) = if counting_in == sink() { (sink(), i32::MAX) } else { (unclaimed(), 0) };
    if let Some(counter) = counter(base) {
        counter.store(value as u32, Relaxed);
    }
}

extern "C" fn claim_or_give_up() {
    let local = arch::thread_local();
    let _blocked = SignalsBlocked::new();
    let mut regions = None;
    if !process::is_settled() {
        regions = local.own.get().map(named::Inherited::from);
        process::settle();
        local.own.set(None);
        local.silences.set(0);
    } else if local.own.get().is_some() || !process::owns_memory() {
        // A signal handler came first, or this is a child of `vfork` on a thread without an area.
        return;
    }
    let claimed = process::control().filter(|_| !sandbox::is_closed()).and_then(claim_free_area);
    if claimed.is_none() {
        process::report(Fault::ThreadUncounted);
    }
    if let Some((regions, area)) = regions.as_ref().zip(claimed) {
        regions.reopen(area);
    }
    local.own.set(claimed);
    local.counting_in.store(claimed.map_or(sink(), |area| area.0.as_ptr()), Relaxed);
}

fn claim_free_area(control: &Control) -> Option<Area> {
    let (index, state) = control.areas.iter().enumerate().find(|(_, state)| {
        // Pairs with the collector's store after it has cleared the area.
        state.load(Relaxed) == area::FREE
            && state.compare_exchange(area::FREE, area::CLAIMED, Acquire, Relaxed).is_ok()
    })?;
    let Some(claimed) = map_area(control, index) else {
        state.store(area::FREE, Relaxed);
        return None;
    };
    let header = claimed.header();
    let tid = rustix::thread::gettid().as_raw_nonzero().get().unsigned_abs();
    let now = clock::now().unwrap_or_default();
    header.has_half_ring.store(GEOMETRY.get().has_half_ring(index).into(), Relaxed);
    header.tid.0.store(tid, Relaxed);
    header.claimed_ticks.store(now, Relaxed);
    pacing::begin(&header.pacing, now, tid, index == 0);
    // In this order, so that of two threads that claim at once, one sees the other.
    header.is_alone.store((index == 0).into(), SeqCst);
    if MAPPED_END.load(SeqCst) > 1
        && let Some(first) = NonNull::new(MAPPED[0].load(Relaxed))
    {
        Area(first).header().is_alone.store(0, Relaxed);
    }
    control.areas_used.fetch_max(index as u32 + 1, Relaxed);
    state.store(area::LIVE, Release);
    process::announce_change(control);
    Some(claimed)
}

/// Maps an area without a descriptor.
fn map_area(control: &Control, index: usize) -> Option<Area> {
    let (entry, earlier) = MAPPED.get(..=index)?.split_last()?;
    if let Some(mapped) = NonNull::new(entry.load(Relaxed)) {
        return Some(Area(mapped));
    }
    let area_bytes = GEOMETRY.get().area_bytes();
    let first = ptr::from_ref(control).cast::<u8>().cast_mut().wrapping_add(CONTROL_BYTES);
    // Every mapping reaches a little into the next area.
    let (start, skipped) = (earlier.iter().rev().enumerate())
        .map(|(between, entry)| (entry.load(Relaxed), between))
        .find(|(mapped, _)| !mapped.is_null())
        .map_or((first, index), |(mapped, between)| (mapped.wrapping_add(area_bytes), between));
    let skipped_bytes = skipped * area_bytes;
    let bytes = skipped_bytes + area_bytes + MAP_ALIGN;
    // SAFETY: this is the part that reaches into the next area.
    let address = unsafe { memory::map_again(start.cast(), bytes) }?;
    if skipped > 0 {
        drop(Mapping { address, bytes: skipped_bytes });
    }
    let address = address.wrapping_byte_add(skipped_bytes);
    let fresh = Mapping { address, bytes: bytes - skipped_bytes };
    let mapped = NonNull::new(RETIRED.get(index)?.reuse(fresh).leak().cast::<u8>())?;
    entry.store(mapped.as_ptr(), Relaxed);
    MAPPED_END.fetch_max(index + 1, Relaxed);
    Some(Area(mapped))
}

/// When the process leaves a run.
pub fn retire_areas() {
    let bytes = GEOMETRY.get().area_bytes() + MAP_ALIGN;
    for (entry, retired) in MAPPED.iter().zip(&RETIRED).take(MAPPED_END.swap(0, Relaxed)) {
        if let Some(mapped) = NonNull::new(entry.swap(ptr::null_mut(), Relaxed)) {
            retired.keep(Mapping { address: mapped.as_ptr().cast(), bytes });
        }
    }
}

/// Makes a thread claim a new area at its next call.
///
/// # Safety
/// It must be stopped outside the runtime, and have this thread pointer.
pub unsafe fn disown(thread_pointer: u64) {
    let address = thread_pointer.wrapping_add_signed(arch::thread_local_offset() as i64);
    // SAFETY: as the caller promises.
    let local = unsafe { &*(address as *const ThreadLocal) };
    local.own.set(None);
    local.counting_in.store(unclaimed(), Relaxed);
}

/// In a child of `fork`: removes the parent's areas.
pub fn forget_areas() {
    let own = arch::thread_local().own.get().map(|own| own.0.as_ptr());
    let bytes = GEOMETRY.get().area_bytes() + MAP_ALIGN;
    for entry in MAPPED.iter().take(MAPPED_END.swap(0, Relaxed)) {
        match entry.swap(ptr::null_mut(), Relaxed) {
            // SAFETY: the runtime made this mapping. A signal handler that forks may have
            // interrupted a write to it, so it has to stay.
            mapped if Some(mapped) == own => unsafe { memory::blank(mapped.cast(), bytes) },
            mapped if mapped.is_null() => {}
            mapped => drop(Mapping { address: mapped.cast(), bytes }),
        }
    }
}

/// This thread's calls go uncounted while it lives.
pub struct Uncounted(Option<Area>, *mut u8);

impl Uncounted {
    pub fn begin() -> Self {
        let local = arch::thread_local();
        let counting_in = local.counting_in.swap(sink(), Relaxed);
        Self(local.own.take(), counting_in)
    }
}

pub fn is_uncounted() -> bool {
    arch::thread_local().counting_in.load(Relaxed) == sink()
}

impl Drop for Uncounted {
    fn drop(&mut self) {
        let local = arch::thread_local();
        local.own.set(self.0);
        local.counting_in.store(self.1, Relaxed);
    }
}

/// Holds back this thread's signals while it lives, unless a sandbox forbids even that.
pub struct SignalsBlocked(Option<u64>);

impl SignalsBlocked {
    #[inline]
    pub fn new() -> Self {
        /// SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV and SIGSYS would kill if they were blocked.
        const FAULTS: u64 = (1 << 4 | 1 << 5 | 1 << 7 | 1 << 8 | 1 << 11 | 1 << 31) >> 1;
        Self((!sandbox::is_closed()).then(|| change_signal_mask(SIG_BLOCK, !FAULTS)))
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        self.0.map(|mask| change_signal_mask(SIG_SETMASK, mask));
    }
}

const SIG_BLOCK: usize = 0;
const SIG_SETMASK: usize = 2;

fn change_signal_mask(how: usize, mask: u64) -> u64 {
    let mut old = 0;
    let arguments = [how, &raw const mask as usize, &raw mut old as usize, size_of::<u64>()];
    // SAFETY: both sets have the size that is passed.
    unsafe { system::call(system::RT_SIGPROCMASK, arguments) };
    old
}
