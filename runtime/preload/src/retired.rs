//! The addresses of shared memory that a run has left. A thread that was held up may still write
//! there, so they stay mapped, and the next run's memory takes their place.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use rustix::mm::{self, MremapFlags};

use crate::memory::{self, Mapping};

pub struct Retired {
    address: AtomicPtr<c_void>,
    bytes: AtomicUsize,
}

impl Retired {
    pub const fn new() -> Self {
        Self { address: AtomicPtr::new(ptr::null_mut()), bytes: AtomicUsize::new(0) }
    }

    pub fn keep(&self, mapping: Mapping) {
        // SAFETY: it is the runtime's own.
        unsafe { memory::blank(mapping.address, mapping.bytes) };
        self.bytes.store(mapping.bytes, Relaxed);
        self.address.store(mapping.leak(), Relaxed);
    }

    /// Moves `fresh` to the kept place, if there is one of its size.
    pub fn reuse(&self, fresh: Mapping) -> Mapping {
        let bytes = fresh.bytes;
        if self.bytes.load(Relaxed) != bytes {
            return fresh;
        }
        self.bytes.store(0, Relaxed);
        let kept = self.address.load(Relaxed);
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
