//! A module's plan after it has been applied, for unwinding from its stubs and for taking it back.

use core::ffi::c_void;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use rustix::mm::{self, Advice};
use vtop_abi::plan::Plan;

use crate::memory::Mapping;

/// Its pages are not resident unless they are needed.
pub struct KeptPlan {
    address: AtomicPtr<c_void>,
    bytes: AtomicUsize,
}

impl KeptPlan {
    pub fn keep(&self, encoded: Mapping) {
        // SAFETY: the mapping is of a file, which keeps the contents.
        let _ = unsafe { mm::madvise(encoded.address, encoded.bytes, Advice::LinuxDontNeed) };
        self.bytes.store(encoded.bytes, Relaxed);
        self.address.store(encoded.leak(), Relaxed);
    }

    /// # Safety
    /// [`Self::release`] must not be called while the result is in use.
    pub unsafe fn get(&self) -> Option<Plan<'_>> {
        let address = core::ptr::NonNull::new(self.address.load(Relaxed))?.cast::<u8>();
        // SAFETY: this is the mapping that was kept.
        Plan::parse(unsafe {
            core::slice::from_raw_parts(address.as_ptr(), self.bytes.load(Relaxed))
        })
    }

    pub fn release(&self) {
        let address = self.address.swap(core::ptr::null_mut(), Relaxed);
        if !address.is_null() {
            drop(Mapping { address, bytes: self.bytes.load(Relaxed) });
        }
    }
}
