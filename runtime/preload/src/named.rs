//! Regions that the program begins and ends by name. They are counted and thinned as functions are,
//! but may end in another function than they began in.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicUsize, compiler_fence};

use vtop_abi::names::{MAX_NAMES, NAME_BITS};
use vtop_abi::note::{Nesting, Note, Topic};
use vtop_abi::segment::OpenRegions;

use crate::names::Name;
use crate::thread::{self, Area};
use crate::{arch, calibration, pacing, plugins, probe};

/// An entry of [`OpenRegions`]: the low bits of the ticks at its start, if it is timed, and its name.
#[derive(Clone, Copy)]
struct Open(u64);

impl Open {
    const TIMED: u64 = 1 << NAME_BITS;
    const TICKS_SHIFT: u32 = NAME_BITS + 1;

    fn name(self) -> u32 {
        (self.0 % MAX_NAMES as u64) as u32
    }

    fn is_timed(self) -> bool {
        self.0 & Self::TIMED != 0
    }
}

/// Without a name it begins nothing, but takes the place that its end will free.
#[inline]
pub fn begin(name: Option<Name>) {
    let Some(area) = Area::current() else { return begin_without_area(name) };
    begin_in(area, name);
}

/// A thread that is silenced keeps track of its regions, which may end after that.
#[cold]
#[inline(never)]
fn begin_without_area(name: Option<Name>) {
    match probe::area() {
        Some((_, area)) => begin_in(area, name),
        None => _ = Area::own().map(|area| push(area, name)),
    }
}

/// Returns its depth and its name.
#[inline(always)]
fn push(area: Area, name: Option<Name>) -> (usize, u32) {
    let OpenRegions { depth, entries } = &area.header().regions;
    let (at, name) = (depth.load(Relaxed) as usize, name.map_or(0, |it| it.0 % MAX_NAMES as u32));
    // First, so that a signal handler's regions lie above this one.
    depth.store(at as u32 + 1, Relaxed);
    compiler_fence(SeqCst);
    entries.get(at).inspect(|entry| entry.store(name.into(), Relaxed));
    (at, name)
}

#[inline(always)]
fn begin_in(area: Area, name: Option<Name>) {
    let (at, name) = push(area, name);
    if name != 0 && arch::count_down(area.slot(name).countdown()) {
        time(area, name, at);
    }
}

/// Counts an instance that is on no thread's stack. Returns the name if it is to be timed.
pub fn begin_apart(name: Name) -> Option<Name> {
    let (_, area) = probe::area()?;
    arch::count_down(area.slot(name.0).countdown());
    probe::is_traced(area, name.0).then_some(name)
}

#[inline(never)]
fn time(area: Area, name: u32, at: usize) {
    let entries = &area.header().regions.entries;
    let Some((now, level)) = probe::pick(area, name, at < entries.len()) else { return };
    let outer = entries.get(at.wrapping_sub(1)).map(|entry| Open(entry.load(Relaxed)));
    let untimed_outer = outer.filter(|it| !it.is_timed()).map_or(0, Open::name);
    let nesting = Nesting { name, untimed_outer }.pack().into();
    area.write(Note { level, ..Note::new(Topic::RegionBegin, nesting) }.at(now));
    let open = now << Open::TICKS_SHIFT | Open::TIMED | u64::from(name);
    entries.get(at).inspect(|entry| entry.store(open, Relaxed));
    plugins::read_after_entry();
}

/// Counts one more in a slot that is never timed.
#[inline]
pub fn count(name: Name) {
    if let Some(area) = count_down(name) {
        probe::count_on(area, name.0);
    }
}

/// Counts an instance of a region that cannot be timed.
pub fn count_untimed(name: Name) {
    count_down(name).and_then(|area| probe::pick(area, name.0, false));
}

/// Counts one more of something that has no duration. Returns whether thinning has picked it.
#[inline]
pub fn count_and_pick(name: Name) -> bool {
    count_down(name).and_then(|area| probe::pick(area, name.0, true)).is_some()
}

/// Returns the area if the counter has run out.
#[inline(always)]
fn count_down(name: Name) -> Option<Area> {
    let area = Area::current().or_else(thread::claim)?;
    arch::count_down(area.slot(name.0).countdown()).then_some(area)
}

/// Ends the innermost open region that `is_it` picks. Returns false if there is none.
///
/// Regions that lie too deep to be remembered end in the reverse of their order.
#[inline]
pub fn end_where(is_it: impl Fn(Name) -> bool) -> bool {
    let ended = take_where(is_it);
    if let Some(timed) = ended.filter(|it| it.is_timed()) {
        record_end(timed, Topic::RegionEnd);
    }
    ended.is_some()
}

/// Ends a stretch of a task, which is no call. Returns `None` if it is not open, and otherwise its
/// ticks if it was timed.
#[inline]
pub fn end_part(part: Name) -> Option<Option<u64>> {
    let ended = take_where(|open| open == part)?;
    Some(ended.is_timed().then(|| record_end(ended, Topic::PartEnd)).flatten())
}

#[inline(always)]
fn take_where(is_it: impl Fn(Name) -> bool) -> Option<Open> {
    const UNKNOWN: Option<Open> = Some(Open(0));
    let Some(area) = Area::current().or_else(|| Some(probe::area_even_if_silenced()?.1)) else {
        return UNKNOWN;
    };
    let OpenRegions { depth, entries } = &area.header().regions;
    let Some(open) = entries.get(..depth.load(Relaxed) as usize) else {
        depth.store(depth.load(Relaxed) - 1, Relaxed);
        return UNKNOWN;
    };
    let at = open.iter().rposition(|entry| is_it(Name(Open(entry.load(Relaxed)).name())))?;
    let ended = Open(open[at].load(Relaxed));
    for pair in open[at..].windows(2) {
        pair[0].store(pair[1].load(Relaxed), Relaxed);
    }
    compiler_fence(SeqCst);
    depth.store(open.len() as u32 - 1, Relaxed);
    Some(ended)
}

/// Ends the innermost region if `is_it` says so. It is shown `None` for one too deep to be remembered.
#[inline]
pub fn end_innermost_if(is_it: impl FnOnce(Option<Name>) -> bool) -> bool {
    let Some(area) = Area::current().or_else(|| Some(probe::area_even_if_silenced()?.1)) else {
        return false;
    };
    let OpenRegions { depth, entries } = &area.header().regions;
    let Some(at) = depth.load(Relaxed).checked_sub(1) else { return false };
    let top = entries.get(at as usize).map(|entry| Open(entry.load(Relaxed)));
    if !is_it(top.map(|open| Name(open.name()))) {
        return false;
    }
    compiler_fence(SeqCst);
    depth.store(at, Relaxed);
    if let Some(timed) = top.filter(|open| open.is_timed()) {
        record_end(timed, Topic::RegionEnd);
    }
    true
}

/// Returns its ticks, without about what timing has added.
#[inline(never)]
fn record_end(ended: Open, topic: Topic) -> Option<u64> {
    plugins::read_within();
    let note = Note::new(topic, ended.name().into());
    let (_, area, now) = probe::record_with(|now| note.at(now))?;
    let began = ended.0 >> Open::TICKS_SHIFT << Open::TICKS_SHIFT;
    let ticks = (now << Open::TICKS_SHIFT).wrapping_sub(began) >> Open::TICKS_SHIFT;
    pacing::refund_if_slow(area, ended.name(), ticks);
    Some(ticks.saturating_sub(calibration::cost_ticks() / 2))
}

/// How many regions this thread has open.
pub fn depth() -> u32 {
    Area::current().map_or(0, |area| area.header().regions.depth.load(Relaxed))
}

/// The innermost open region of this thread, timed or not.
pub fn innermost() -> Option<Name> {
    let OpenRegions { depth, entries } = &Area::current()?.header().regions;
    let open = entries.iter().take(depth.load(Relaxed) as usize);
    open.map(|entry| Open(entry.load(Relaxed)).name()).rfind(|&name| name != 0).map(Name)
}

/// The open regions of a thread that has forked, which the child will end.
pub struct Inherited(Option<&'static OpenRegions>);

/// A parent goes on changing its area, so the child looks at these copies in private memory.
// SAFETY: every field is an atomic integer.
static AT_FORK: [OpenRegions; MAX_FORKING] = unsafe { core::mem::zeroed() };
/// The area that each is a copy from.
static FORKING: [AtomicUsize; MAX_FORKING] = [const { AtomicUsize::new(0) }; _];
static NEXT_COPY: AtomicUsize = AtomicUsize::new(0);
const MAX_FORKING: usize = 64;

fn key(area: Area) -> usize {
    core::ptr::from_ref(area.header()) as usize
}

fn copy_of(area: Area) -> Option<&'static OpenRegions> {
    AT_FORK.get(FORKING.iter().position(|it| it.load(Relaxed) == key(area))?)
}

fn copy(from: &OpenRegions, to: &OpenRegions) {
    let depth = from.depth.load(Relaxed);
    to.depth.store(depth, Relaxed);
    let pairs = from.entries.iter().zip(&to.entries).take(depth as usize);
    pairs.for_each(|(from, to)| to.store(from.load(Relaxed), Relaxed));
}

pub fn before_fork(area: Area) {
    let open = &area.header().regions;
    let new = || {
        let at = NEXT_COPY.fetch_add(1, Relaxed) % MAX_FORKING;
        FORKING[at].store(key(area), Relaxed);
        &AT_FORK[at]
    };
    if let Some(kept) = copy_of(area).or_else(|| (open.depth.load(Relaxed) > 0).then(new)) {
        copy(open, kept);
    }
}

impl From<Area> for Inherited {
    fn from(area: Area) -> Self {
        Self(copy_of(area))
    }
}

impl Inherited {
    pub fn reopen(&self, area: Area) {
        self.0.inspect(|kept| copy(kept, &area.header().regions));
    }
}
