//! The timed path: what a call does when its counter has run out, and again when it returns.
//!
//! A signal handler may enter anywhere, and the code may use no vector register. Apart from a
//! thread's first call, and `--all` waiting for the collector, it makes no system call.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use rustix::thread::{Timespec, nanosleep};
use vtop_abi::event::{Event, Kind, WAITS};
use vtop_abi::plan::{ALWAYS_TIMED, COUNT_ONLY, SCREENED};
use vtop_abi::segment::{Control, SLOTS_PER_PAGE, mode, slot_at, slot_offset, timing};
use vtop_abi::slot::Slot;

use crate::thread::{self, Area};
use crate::wrappers::mpi;
use crate::{arch, clock, pacing, plugins, process, sandbox, sites};

/// What [`on_enter`] returns for a call that goes on without a thunk.
const NO_THUNK: u64 = 0;
/// Ring cells kept for events that cannot wait: stalls, and those of signal handlers.
const RESERVE: u64 = 64;
/// Adaptive timing stops at this much room, so that the calls still open can record their exits.
const ADAPTIVE_RESERVE: u64 = 4096;
const WAIT_STEP: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000 };
/// A collector that is silent for this many steps, two seconds or more, is taken for dead.
const PATIENCE: u32 = 20_000;

/// The heartbeat at which the collector was last taken for dead.
static SILENT_AT: AtomicU32 = AtomicU32::new(u32::MAX);

/// Returns the thunk to call the function from, or [`NO_THUNK`].
pub extern "C" fn on_enter(slot_offset: u32, return_slot: &AtomicU64) -> u64 {
    if slot_offset & SCREENED != 0 && !mpi::screen(slot_offset, return_slot) {
        return NO_THUNK;
    }
    let index = slot_at(slot_offset);
    let Some((control, area)) = own_area().or_else(|| count_in_new_area(index)) else {
        return NO_THUNK;
    };
    let slot = area.slot(index);
    if slot.needs_attention() {
        attend(area, index);
    }
    let mode = control.mode.0.load(Relaxed);
    let thunk = match slot_offset & (COUNT_ONLY | ALWAYS_TIMED) {
        0 if mode == mode::TIME_ALL || mode >= mode::CALIBRATING => {
            time_in_full(control, area, index, return_slot)
        }
        0 if mode == 0 => time_adaptively(area, index, return_slot),
        _ => time_as_told(control, area, slot_offset, return_slot),
    };
    if plugins::are_running() && thunk.is_some_and(|thunk| thunk != NO_THUNK) {
        plugins::entered(area, index, return_slot.as_ptr() as u64);
    }
    thunk.unwrap_or_else(|| {
        slot.mark_skipped();
        NO_THUNK
    })
}

pub extern "C" fn on_exit(return_slot: &AtomicU64) {
    let position = return_slot.as_ptr() as u64;
    if plugins::are_running() {
        plugins::leaving(position);
    }
    if let Some((control, area, now)) = record(Kind::Exit, position)
        && control.mode.0.load(Relaxed) & (mode::TIME_ALL | mode::CALIBRATING) == 0
    {
        pacing::leave(area, position, now);
    }
}

/// The thunks' personality routine: the unwinder calls it for each timed call that it leaves.
pub extern "C" fn on_unwind(_version: c_int, actions: c_int) -> c_int {
    const UA_CLEANUP_PHASE: c_int = 2;
    const URC_CONTINUE_UNWIND: c_int = 8;
    if actions & UA_CLEANUP_PHASE != 0 {
        record(Kind::Unwind, 0);
    }
    URC_CONTINUE_UNWIND
}

/// For `longjmp`. An interpreter may jump millions of times a second, mostly over untimed calls.
pub fn jump(target: u64) {
    let leaves_nothing = own_area().is_some_and(|(control, area)| {
        !pacing::jump(&area.header().pacing, target)
            && control.mode.0.load(Relaxed) & (mode::TIME_ALL | mode::OVERRIDES) == 0
    });
    if !leaves_nothing {
        record(Kind::Jump, target);
    }
}

/// For a wrapper: times a call that is about to wait, whether or not its counter had picked it.
pub fn time_wait(slot_offset: u32, return_slot: &AtomicU64) -> Option<()> {
    let (control, area) = own_area()?;
    let (index, position) = (slot_at(slot_offset), return_slot.as_ptr() as u64);
    let mode = control.mode.0.load(Relaxed);
    if mode & (mode::PAUSED | mode::TIME_ALL) != 0
        || is_muted(slot_offset, told(control, mode, index))
        || area.room() <= ADAPTIVE_RESERVE
    {
        return None;
    }
    let (call, now) = (sites::Call::at(return_slot, index)?, clock::now()?);
    let thunk = arch::thunk_return_point(call.site);
    if return_slot.load(Relaxed) == thunk {
        area.write(Event::new(Kind::Enter, now, position, WAITS, 0));
    } else {
        pacing::enter(&area.header().pacing, position, index, now);
        begin(area, call, return_slot, now, 0);
        // The call has been made, so only its return can go through the thunk.
        return_slot.store(thunk, Relaxed);
    }
    Some(())
}

/// Writes an event that ends something, and so is recorded even while tracing is off.
#[inline(always)]
pub fn record(kind: Kind, stack_pointer: u64) -> Option<(&'static Control, Area, u64)> {
    record_with(|now| Event::new(kind, now, stack_pointer, 0, 0))
}

#[inline(always)]
pub fn record_with(event: impl FnOnce(u64) -> Event) -> Option<(&'static Control, Area, u64)> {
    let now = clock::now()?;
    let (control, area) = area_even_if_silenced()?;
    if area.room() > RESERVE || wait_for_room(control, area) {
        area.write(event(now));
    } else {
        area.header().lost_events.fetch_add(1, Relaxed);
    }
    Some((control, area, now))
}

/// Whether a note of so many words can be written. If not, it is counted as lost.
#[inline]
pub fn has_room(control: &Control, area: Area, words: u64) -> bool {
    let has_room = area.room() > ADAPTIVE_RESERVE / 2 + words || wait_for_room(control, area);
    if !has_room {
        area.header().lost_events.fetch_add(1, Relaxed);
    }
    has_room
}

/// Waits for the collector as `--all` does, if the ring is nearly full.
pub fn insist_on_room(control: &Control, area: Area) {
    if area.room() < ADAPTIVE_RESERVE && control.mode.0.load(Relaxed) & mode::DETACHED == 0 {
        await_collector(control, area);
    }
}

/// For a slot that only counts, whose counter has run out.
#[cold]
pub fn count_on(area: Area, index: u32) {
    attend(area, index);
    area.slot(index).grant(u16::MAX);
}

/// The timed path of a named region, whose counter has run out. Returns the time and the level if
/// this instance is to be timed.
#[inline]
pub fn pick(area: Area, index: u32, can_be_timed: bool) -> Option<(u64, u8)> {
    let (control, slot) = (process::control()?, area.slot(index));
    if slot.needs_attention() {
        attend(area, index);
    }
    let flags = if can_be_timed { 0 } else { COUNT_ONLY };
    let picked = match choose(control, area, slot_offset(index) as u32 | flags) {
        Choice::Paused => return None,
        Choice::Muted => pass_untimed(slot).and(None),
        Choice::Full => has_room(control, area, 1).then(clock::now).flatten().zip(Some(0)),
        Choice::Adaptive => clock::now()
            .map(|now| (now, pacing::charge(&area.header().pacing, slot, now)))
            .filter(|_| area.room() > ADAPTIVE_RESERVE),
    };
    if picked.is_none() {
        slot.mark_skipped();
    }
    picked
}

/// The same for a region that is never thinned.
pub fn is_traced(area: Area, index: u32) -> bool {
    if area.slot(index).needs_attention() {
        attend(area, index);
    }
    let choice =
        process::control().map(|it| choose(it, area, slot_offset(index) as u32 | ALWAYS_TIMED));
    matches!(choice, Some(Choice::Full))
}

/// Marks the time for which it lives as vtop's own.
pub struct Stall(Option<Area>);

impl Stall {
    #[inline]
    pub fn begin(area: Option<Area>) -> Self {
        let stall = Self(area.filter(|area| area.room() > RESERVE / 2));
        stall.mark(Kind::StallBegin);
        stall
    }

    #[inline]
    fn mark(&self, kind: Kind) {
        // A signal handler may have forked since, and left the child without that area.
        if let (Some(_), Some((_, area)), Some(now)) = (self.0, own_area(), clock::now()) {
            area.write(Event::new(kind, now, 0, 0, 0));
        }
    }
}

impl Drop for Stall {
    #[inline]
    fn drop(&mut self) {
        self.mark(Kind::StallEnd);
    }
}

/// This thread's area, which is claimed if it has none yet.
#[inline(always)]
pub fn area() -> Option<(&'static Control, Area)> {
    own_area().or_else(claim_area)
}

#[inline(always)]
pub fn area_even_if_silenced() -> Option<(&'static Control, Area)> {
    area().or_else(|| Some((process::control()?, Area::own()?)))
}

#[inline(always)]
fn own_area() -> Option<(&'static Control, Area)> {
    Some((process::control()?, Area::current()?))
}

#[cold]
fn claim_area() -> Option<(&'static Control, Area)> {
    thread::claim()?;
    own_area()
}

#[cold]
fn count_in_new_area(index: u32) -> Option<(&'static Control, Area)> {
    let claimed = claim_area();
    thread::discard_count(index);
    claimed.inspect(|(_, area)| area.slot(index).count_call())
}

/// For a function's first call in a thread, and every millionth of one that is always timed.
#[cold]
fn attend(area: Area, index: u32) {
    let page = index as usize / SLOTS_PER_PAGE;
    if let Some(word) = area.header().used_pages.get(page / 64) {
        word.fetch_or(1 << (page % 64), Relaxed);
    }
    area.slot(index).grant(0);
}

#[inline(always)]
fn time_in_full(control: &Control, area: Area, index: u32, return_slot: &AtomicU64) -> Option<u64> {
    let call = sites::Call::at(return_slot, index)?;
    if area.room() <= RESERVE && !wait_for_room(control, area) {
        area.header().lost_events.fetch_add(2, Relaxed);
        return None;
    }
    Some(begin(area, call, return_slot, clock::now()?, 0))
}

#[inline(always)]
fn time_adaptively(area: Area, index: u32, return_slot: &AtomicU64) -> Option<u64> {
    let slot = area.slot(index);
    // Before the clock, as the first call from a site is slow.
    let call = sites::Call::at(return_slot, index);
    let Some(now) = clock::now() else { return pass_untimed(slot) };
    let account = &area.header().pacing;
    // A call that cannot be timed is charged all the same, or it would come here every time.
    let level = pacing::charge(account, slot, now);
    let call = call.filter(|_| area.room() > ADAPTIVE_RESERVE)?;
    pacing::enter(account, return_slot.as_ptr() as u64, index, now);
    Some(begin(area, call, return_slot, now, level))
}

#[inline(never)]
fn time_as_told(
    control: &Control,
    area: Area,
    slot_offset: u32,
    return_slot: &AtomicU64,
) -> Option<u64> {
    if slot_offset & ALWAYS_TIMED != 0 {
        crate::cuda::start_if_late();
    }
    let index = slot_at(slot_offset);
    match choose(control, area, slot_offset) {
        Choice::Paused => Some(NO_THUNK),
        Choice::Muted => pass_untimed(area.slot(index)),
        Choice::Full => time_in_full(control, area, index, return_slot),
        Choice::Adaptive => time_adaptively(area, index, return_slot),
    }
}

enum Choice {
    Paused,
    Muted,
    Full,
    Adaptive,
}

#[inline(always)]
fn choose(control: &Control, area: Area, slot_offset: u32) -> Choice {
    let index = slot_at(slot_offset);
    let mode = control.mode.0.load(Relaxed);
    if mode & mode::PAUSED != 0 {
        area.slot(index).grant(u16::MAX);
        // The collector forces the counters after it has ended a pause. Either it sees this grant,
        // or this sees the pause gone.
        if control.mode.0.load(SeqCst) & mode::PAUSED == 0 {
            area.slot(index).grant(0);
        }
        return Choice::Paused;
    }
    let told = told(control, mode, index);
    if is_muted(slot_offset, told) {
        Choice::Muted
    } else if mode & mode::TIME_ALL != 0
        || slot_offset & ALWAYS_TIMED != 0
        || told == Some(timing::FULL)
    {
        Choice::Full
    } else {
        Choice::Adaptive
    }
}

#[inline]
fn told(control: &Control, mode: u32, index: u32) -> Option<u8> {
    let told = control.timing.get(index as usize).filter(|_| mode & mode::OVERRIDES != 0);
    told.map(|told| told.load(Relaxed))
}

#[inline]
fn is_muted(slot_offset: u32, told: Option<u8>) -> bool {
    slot_offset & COUNT_ONLY != 0 || told == Some(timing::MUTED)
}

#[cold]
fn pass_untimed(slot: &Slot) -> Option<u64> {
    slot.grant(u16::MAX);
    None
}

#[inline(always)]
fn begin(area: Area, call: sites::Call, return_slot: &AtomicU64, now: u64, level: u8) -> u64 {
    let kind = if call.is_tail_call { Kind::TailEnter } else { Kind::Enter };
    area.write(Event::new(kind, now, return_slot.as_ptr() as u64, call.site, level));
    if call.is_tail_call {
        // The frame has a thunk already. Swapping it keeps the stack flat, and tells a sample
        // which function is being timed.
        return_slot.store(arch::thunk_return_point(call.site), Relaxed);
        NO_THUNK
    } else {
        arch::thunk_entry(call.site)
    }
}

/// Under `--all`, sleeps until the collector has made room. Returns false if it will not.
#[cold]
fn wait_for_room(control: &Control, area: Area) -> bool {
    let may_wait =
        control.mode.0.load(Relaxed) & (mode::TIME_ALL | mode::DETACHED) == mode::TIME_ALL;
    may_wait && await_collector(control, area)
}

fn await_collector(control: &Control, area: Area) -> bool {
    if is_collector_dead(control) {
        return false;
    }
    arch::with_system_calls(|| {
        // A handler's calls within the stall would have no time.
        let _blocked = thread::SignalsBlocked::new();
        let _stall = Stall::begin(Some(area));
        wait_for_collector(control, || area.room() >= ADAPTIVE_RESERVE)
    })
}

fn is_collector_dead(control: &Control) -> bool {
    control.heartbeat.0.load(Relaxed) == SILENT_AT.load(Relaxed)
}

/// Sleeps until `is_done`, or until the collector is taken for dead.
pub fn wait_for_collector(control: &Control, is_done: impl Fn() -> bool) -> bool {
    let (mut heartbeat, mut silent_steps) = (control.heartbeat.0.load(Relaxed), 0);
    while !is_done() {
        if silent_steps == PATIENCE || is_collector_dead(control) {
            SILENT_AT.store(heartbeat, Relaxed);
            return false;
        }
        sleep_one_step();
        let latest = control.heartbeat.0.load(Relaxed);
        silent_steps = if latest == heartbeat { silent_steps + 1 } else { 0 };
        heartbeat = latest;
    }
    true
}

fn sleep_one_step() {
    if sandbox::is_closed() {
        // A pause takes tens of nanoseconds.
        (0..WAIT_STEP.tv_nsec / 20).for_each(|_| core::hint::spin_loop());
    } else {
        let _ = nanosleep(&WAIT_STEP);
    }
}
