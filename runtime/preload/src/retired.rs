//! The addresses of shared memory that a run has left. A thread that was held up may still write
//! there, so they stay mapped, and the next run's memory takes their place.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use rustix::mm::{self, MremapFlags};

use crate::memory::{self, Mapping};

/// A run that times every call has larger areas, so there is a place for each size.
pub struct Retired([Place; 2]);

/// It is empty if it has no bytes.
struct Place {
    address: AtomicPtr<c_void>,
    bytes: AtomicUsize,
}

impl Retired {
    pub const fn new() -> Self {
        const fn empty() -> Place {
            Place { address: AtomicPtr::new(ptr::null_mut()), bytes: AtomicUsize::new(0) }
        }
        Self([empty(), empty()])
    }

    fn place_of(&self, bytes: usize) -> Option<&Place> {
        self.0.iter().find(|place| place.bytes.load(Relaxed) == bytes)
    }

    pub fn keep(&self, mapping: Mapping) {
        // SAFETY: it is the runtime's own.
        unsafe { memory::blank(mapping.address, mapping.bytes) };
        let place = self.place_of(0).unwrap_or(&self.0[0]);
        place.bytes.store(mapping.bytes, Relaxed);
        place.address.store(mapping.leak(), Relaxed);
    }

    /// Moves `fresh` to the kept place, if there is one of its size.
    pub fn reuse(&self, fresh: Mapping) -> Mapping {
        let bytes = fresh.bytes;
        let Some(place) = self.place_of(bytes) else { return fresh };
        place.bytes.store(0, Relaxed);
        let kept = place.address.load(Relaxed);
        // SAFETY: both ranges are the runtime's own, and nothing refers to the fresh one yet.
        match unsafe { mm::mremap_fixed(fresh.address, bytes, bytes, MremapFlags::MAYMOVE, kept) } {
            Ok(address) => {
                fresh.leak();
                Mapping { address, bytes }
            }
            Err(_) => fresh,
        }
    }
}
