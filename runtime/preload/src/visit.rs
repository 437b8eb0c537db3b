//! Joins a run late and leaves it again, at the bidding of a collector that has stopped every
//! thread while none held the loader's lock. See [`vtop_abi::visit`].

use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use rustix::fd::IntoRawFd;
use vtop_abi::segment::mode;
use vtop_abi::visit::{KnownModule, List, Orders, STACK_BYTES, outcome, state, task};

use crate::arch::{PAGE_BYTES, system};
use crate::exec::LIBRARY;
use crate::link::{self, Link, RUN};
use crate::memory::{Mapping, Text};
use crate::modules::running;
use crate::probe::Stall;
use crate::{calibration, descriptors, loader, process, sandbox, thread, wrappers};

pub static STATE: AtomicU32 = AtomicU32::new(state::IDLE);
pub static STACK: [AtomicU8; STACK_BYTES] = [const { AtomicU8::new(0) }; _];

static ROOM: AtomicU64 = AtomicU64::new(0);
static ROOM_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The saved instruction pointers that the threads will go on at.
pub type Places<'a> = &'a [&'a Cell<u64>];

/// # Safety
/// Only for the collector to call, with the argument that the task takes.
pub unsafe extern "C" fn work(task: u64, argument: u64) -> u64 {
    match task {
        task::ROOM => return room(argument as usize).unwrap_or(0),
        task::SOCKET => return link::socket().map_or(-1, IntoRawFd::into_raw_fd) as u64,
        task::CLOSE => {
            // SAFETY: the descriptor is that socket.
            return unsafe { system::call(system::CLOSE, [argument as _, 0, 0, 0]) } as _;
        }
        _ => {}
    }
    if STATE.compare_exchange(state::ARMED, state::WORKING, SeqCst, SeqCst).is_err() {
        return outcome::FAILED;
    }
    // SAFETY: as the caller promises, and no other thread runs until the state changes.
    let outcome = unsafe {
        let orders = &*(argument as *const Orders);
        match task {
            task::JOIN => join(orders),
            task::PATCH => patch(orders),
            _ => Some(restore(orders)),
        }
    };
    STATE.store(state::IDLE, SeqCst);
    outcome.unwrap_or(outcome::FAILED)
}

fn room(bytes: usize) -> Option<u64> {
    if bytes > ROOM_BYTES.load(Relaxed) {
        let larger = Mapping::anonymous((2 * bytes).next_multiple_of(PAGE_BYTES))?;
        let bytes = ROOM_BYTES.swap(larger.bytes, Relaxed);
        let address = ROOM.swap(larger.leak() as u64, Relaxed) as _;
        if bytes > 0 {
            drop(Mapping { address, bytes });
        }
    }
    Some(ROOM.load(Relaxed))
}

unsafe fn items<'a, T>(list: List) -> &'a [T] {
    // SAFETY: the collector has written that many, aligned, in the room.
    unsafe { core::slice::from_raw_parts(list.address as _, list.length as usize) }
}

unsafe fn join(orders: &Orders) -> Option<u64> {
    // SAFETY: these are the types of the lists.
    let (places, thread_pointers, [run, library, command]): (Places<'_>, &[u64], [&[u8]; 3]) = unsafe {
        let texts = [orders.run, orders.library, orders.command].map(|text| items(text));
        (items(orders.places), items(orders.thread_pointers), texts)
    };
    if sandbox::is_closed() {
        return None;
    } else if process::is_following() && Link::connect().is_some() {
        return Some(outcome::TAKEN);
    }
    // An earlier collector may have died. What it left must be gone, and no thread be using it.
    // SAFETY: as the caller promises.
    if unsafe { restore(orders) } != outcome::DONE
        || (places.iter().take(orders.threads as usize))
            .any(|place| loader::own_code().contains(&place.get()))
    {
        return Some(outcome::AGAIN);
    }
    // SAFETY: these are the process's threads, and none of them is in the runtime.
    unsafe {
        thread_pointers.iter().for_each(|&pointer| thread::disown(pointer));
        RUN.set(|text| replace(text, run))?;
        LIBRARY.set(|text| replace(text, library))?;
    }
    sandbox::learn_late(orders.has_seccomp_filter != 0);
    wrappers::forget_blocks();
    crate::cuda::expect_running_driver();
    running::begin_catching_up();
    descriptors::with_two_spare(|| process::start(&Link::connect()?, None, command))??;
    let (control, area) = (process::control()?, thread::claim()?);
    process::bring_names(control);
    // Blocks from before would be taken off a sum that never had them.
    control.heap.0.is_unsized.store(1, Relaxed);
    let _stall = Stall::begin(Some(area));
    calibration::measure(control, area);
    Some(outcome::DONE)
}

fn replace<const N: usize>(text: &mut Text<N>, new: &[u8]) -> Option<()> {
    *text = Text::new();
    text.push(new)
}

unsafe fn patch(orders: &Orders) -> Option<u64> {
    let control = process::control().filter(|_| process::is_following())?;
    // SAFETY: these are the types of the lists, and the loader stands still.
    let is_done = descriptors::with_two_spare(|| unsafe {
        let (known, places): (&[KnownModule], _) = (items(orders.modules), items(orders.places));
        Some(running::patch_some(control, &Link::connect()?, known, places))
    })??;
    Some(if is_done { outcome::DONE } else { outcome::AGAIN })
}

unsafe fn restore(orders: &Orders) -> u64 {
    if sandbox::is_closed() {
        return outcome::FAILED;
    }
    if let Some(control) = process::control() {
        control.mode.0.fetch_or(mode::PAUSED | mode::DETACHED, Relaxed);
    }
    // SAFETY: as above.
    match unsafe { running::restore_some(items(orders.places)) } {
        Some(true) => process::leave(),
        Some(false) => return outcome::AGAIN,
        None => return outcome::FAILED,
    }
    outcome::DONE
}
