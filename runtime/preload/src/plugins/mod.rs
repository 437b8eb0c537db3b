//! Counter plugins with VampirTrace's interface.
//!
//! They are loaded just before the executable's constructors, and finished just before the
//! libraries' destructors. In between they are read only at timed calls of the executable's own
//! functions and of named regions, where libc holds no lock. A child of `fork` has none of their
//! threads, and so does without them.

mod interface;
mod loading;
mod seats;
mod values;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use vtop_abi::segment::FIRST_FUNCTION_SLOT;

use self::seats::Moment;
use crate::probe::{self, Stall};
use crate::thread::{self, Area, Silence};
use crate::{arch, clock, pacing, process};

static IS_RUNNING: AtomicBool = AtomicBool::new(false);
/// The executable is the first module, and has the slots before this one.
static END_OF_OWN_SLOTS: AtomicU32 = AtomicU32::new(0);
/// The loader's function that runs the destructors.
static DESTRUCTORS: AtomicUsize = AtomicUsize::new(0);

/// Only for a process that was told to, and not for its children.
fn are_wanted() -> bool {
    process::control().is_some_and(|control| control.has_plugins.load(Relaxed) != 0)
}

#[inline(always)]
pub fn are_running() -> bool {
    IS_RUNNING.load(Acquire)
}

/// For `__libc_start_main`. Returns the function that it is to call at exit in place of `destructors`.
pub fn start(destructors: usize) -> usize {
    extern "C" fn load() {
        if as_plugin(loading::load_all) == Some(true) {
            let second = process::control().map(|it| it.modules[1].first_slot.load(Relaxed));
            END_OF_OWN_SLOTS.store(second.unwrap_or(0), Relaxed);
            // Pairs with the load above.
            IS_RUNNING.store(true, Release);
            visit(Moment::Start);
        }
    }
    extern "C" fn finish() {
        if are_wanted() && IS_RUNNING.swap(false, Relaxed) {
            as_plugin(|| seats::close_all().then(loading::finalize_all));
        }
        // SAFETY: it is null or the loader's function.
        let destructors: Option<extern "C" fn()> =
            unsafe { core::mem::transmute(DESTRUCTORS.load(Relaxed)) };
        destructors.inspect(|run| run());
    }
    if are_wanted() {
        arch::with_vector_registers_saved(load);
    }
    DESTRUCTORS.store(destructors, Relaxed);
    if are_running() { finish as *const () as usize } else { destructors }
}

fn mark_of(area: Area, position: u64) -> &'static AtomicU32 {
    let marks = &area.user().own.read_calls;
    &marks[position as usize % marks.len()]
}

/// For the timed path, once it has recorded a call's entry.
#[cold]
pub fn entered(area: Area, slot: u32, position: u64) {
    if (FIRST_FUNCTION_SLOT..END_OF_OWN_SLOTS.load(Relaxed)).contains(&slot) {
        mark_of(area, position).store(position as u32 | 1, Relaxed);
        read_after_entry();
    }
}

/// For the timed path, before it records a call's exit.
#[cold]
pub fn leaving(position: u64) {
    let mark = Area::current().map(|area| mark_of(area, position));
    if let Some(mark) = mark.filter(|mark| mark.load(Relaxed) == position as u32 | 1) {
        mark.store(0, Relaxed);
        read_within();
    }
}

#[inline]
pub fn read_after_entry() {
    extern "C" fn read() {
        visit(Moment::AfterEntry);
    }
    if are_running() {
        arch::with_vector_registers_saved(read);
    }
}

#[inline]
pub fn read_within() {
    extern "C" fn read() {
        visit(Moment::Within);
    }
    if are_running() {
        arch::with_vector_registers_saved(read);
    }
}

fn visit(moment: Moment) {
    let Some(area) = Area::current().filter(|&area| are_wanted() && seats::has_work(area)) else {
        return;
    };
    let began = clock::now();
    arch::with_wide_registers_saved(|| _ = as_plugin(|| seats::visit(area, moment)));
    pacing::charge_ticks(&area.header().pacing, clock::since(began));
}

/// Runs a plugin's code on vtop's time, and leaves `errno` as it was. `None` if the thread is in
/// one already.
fn as_plugin<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _stall = Stall::begin(probe::area().map(|(_, area)| area));
    if thread::silence(Silence::Plugin, true) {
        return None;
    }
    let result = loading::keeping_errno(work);
    thread::silence(Silence::Plugin, false);
    Some(result)
}
