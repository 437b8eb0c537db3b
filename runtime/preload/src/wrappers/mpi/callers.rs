//! Tells the program's calls of MPI from MPI's own, by the module that they return to.
//!
//! [`screen`] is on the timed path, with all the limits of [`crate::probe`].

use core::cell::Cell;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use vtop_abi::mpi::Layer;
use vtop_abi::segment::slot_at;

use crate::{arch, modules, probe, sites, thread};

const PAGE_SHIFT: u32 = arch::PAGE_BYTES.trailing_zeros();
const LAYER_BITS: u32 = 2;

/// The number of a page of code and its layer, by a hash of that number.
static LAYERS: [AtomicU64; 256] = [const { AtomicU64::new(0) }; _];

/// A thread's latest call of MPI from the program.
pub struct CountedCall {
    slot_offset: Cell<u32>,
    return_slot: Cell<usize>,
    /// The low half, which keeps the compiler from storing it through a vector register.
    return_address: Cell<u32>,
}

/// Does what the stub of another function would. Returns whether the call takes the timed path.
#[inline(never)]
pub fn screen(slot_offset: u32, return_slot: &AtomicU64) -> bool {
    if layer(return_slot) != Layer::Program {
        return false;
    }
    let latest = &arch::thread_local().mpi_call;
    latest.slot_offset.set(slot_offset);
    latest.return_slot.set(return_slot.as_ptr() as usize);
    latest.return_address.set(return_address(return_slot) as u32);
    thread::count_call(slot_at(slot_offset))
}

#[inline(always)]
fn return_address(return_slot: &AtomicU64) -> u64 {
    let found = return_slot.load(Relaxed);
    sites::real_return_address(found).unwrap_or(found)
}

#[inline(always)]
pub fn layer(return_slot: &AtomicU64) -> Layer {
    let address = return_address(return_slot);
    let page = address >> PAGE_SHIFT;
    let entry = &LAYERS[(page ^ page >> 8) as usize % LAYERS.len()];
    let known = entry.load(Relaxed);
    if known >> LAYER_BITS == page {
        return Layer::of(known as u32 & ((1 << LAYER_BITS) - 1));
    }
    // A wrapped function that ends in a jump to another returns to the wrapper.
    let layer = if is_runtime(address) { Layer::Library } else { modules::mpi_layer(address) };
    entry.store(page << LAYER_BITS | layer as u64, Relaxed);
    layer
}

fn is_runtime(address: u64) -> bool {
    crate::process::control().is_some_and(|control| {
        (control.runtime_start.load(Relaxed)..control.runtime_end.load(Relaxed)).contains(&address)
    })
}

/// For when a module has come or gone.
pub fn forget_layers() {
    // Reading leaves the page untouched in a program without MPI.
    LAYERS
        .iter()
        .filter(|entry| entry.load(Relaxed) != 0)
        .for_each(|entry| entry.store(0, Relaxed));
}

/// Times the call of the Fortran binding that has made the call at `inner`.
pub fn time_binding(inner: &AtomicU64) -> Option<()> {
    const MAX_BINDING_STACK_BYTES: usize = 16 << 10;
    let latest = &arch::thread_local().mpi_call;
    let outer = arch::HAS_RETURN_SLOTS.then(|| latest.return_slot.get())?;
    // If the binding has no stub, the latest call is over, and its place is in other use.
    outer.checked_sub(inner.as_ptr() as usize).filter(|&up| up < MAX_BINDING_STACK_BYTES)?;
    // SAFETY: it was on a stack of this thread, and lies just above the present frame.
    let outer = unsafe { AtomicU64::from_ptr(outer as _) };
    (return_address(outer) as u32 == latest.return_address.get()).then_some(())?;
    probe::time_wait(latest.slot_offset.get(), outer)
}
