//! One function's counter in one thread.
//!
//! ```text
//!          63            32 31    24 23             0
//! counter | calls granted  | sign   | calls left     |
//! ```
//!
//! A stub decrements the low half and takes the timed path when that turns negative. The timed path
//! grants more untimed calls by raising both halves in one write. So granted less left is the number
//! of calls at every instant, also after `SIGKILL`, and all zeroes is a valid start. The sign byte
//! is no part of the count, which lets the collector force the next call onto the timed path.

#![expect(unsafe_code, reason = "the counter is accessed whole, by halves and by one byte")]

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

pub const SLOT_BYTES: usize = size_of::<Slot>();
const _: () = assert!(SLOT_BYTES == 16);

/// Negative, and still so after a borrow from the calls left.
const FORCE_TIMED: u8 = 0xc0;
const GRANTED: u8 = 1;
const SKIPPED: u8 = 2;

/// The highest thinning level: about one call in two to this power is timed.
pub const MAX_LEVEL: u8 = 15;

/// Only the owning thread writes a slot, but for the sign byte.
#[derive(Default)]
#[repr(C, align(8))]
pub struct Slot {
    countdown: AtomicU32,
    granted: AtomicU32,
    /// The time, in coarse ticks, up to which timing this function is paid for.
    pub paid_until: AtomicU32,
    /// Bits 30 to 45 of a recent count, which the 32-bit counter would lose.
    epoch: AtomicU16,
    pub level: AtomicU8,
    flags: AtomicU8,
}

const EPOCH_SHIFT: u32 = 30;
/// Counts wrap around at this many bits: a day of one call a nanosecond.
pub const COUNT_MASK: u64 = (1 << (EPOCH_SHIFT + u16::BITS)) - 1;

fn calls_left(counter: u64) -> i32 {
    ((counter as i32) << 8) >> 8
}

fn low_calls(counter: u64) -> u32 {
    ((counter >> 32) as u32).wrapping_sub(calls_left(counter) as u32)
}

impl Slot {
    #[inline]
    fn counter(&self) -> &AtomicU64 {
        // SAFETY: the two halves come first and are aligned to 8; see also `force`.
        unsafe { AtomicU64::from_ptr(core::ptr::from_ref(self).cast_mut().cast()) }
    }

    /// The number of calls, within [`COUNT_MASK`].
    #[inline]
    pub fn calls(&self) -> u64 {
        self.widen(low_calls(self.counter().load(Relaxed)))
    }

    #[inline]
    fn widen(&self, low: u32) -> u64 {
        let near = u64::from(self.epoch.load(Relaxed)) << EPOCH_SHIFT;
        let distance = low.wrapping_sub(near as u32) as i32;
        near.wrapping_add_signed(distance.into()) & COUNT_MASK
    }

    /// How many more calls pass untimed, or `None` if the next one takes the timed path anyway.
    pub fn untimed_calls_left(&self) -> Option<u32> {
        let low = self.countdown.load(Relaxed) as i32;
        (low > 0).then_some(low as u32)
    }

    /// The low half alone, because a wider read would have to wait for the stub's write.
    #[inline]
    fn calls_left(&self) -> i32 {
        calls_left(self.countdown.load(Relaxed).into())
    }

    /// Whether this is the function's first call, or it is always timed and has counted so far down
    /// that it needs a [`Self::grant`].
    #[inline]
    pub fn needs_attention(&self) -> bool {
        self.flags.load(Relaxed) & GRANTED == 0 || self.calls_left() < -(1 << 20)
    }

    /// Whether the call that has just been counted came before its countdown ran out.
    #[inline]
    pub fn was_forced(&self) -> bool {
        self.calls_left() >= 0
    }

    /// Whether a call went untimed while tracing was on.
    pub fn has_skipped(&self) -> bool {
        self.flags.load(Relaxed) & SKIPPED != 0
    }

    /// Only after a [`Self::grant`].
    #[inline]
    pub fn mark_skipped(&self) {
        self.flags.store(GRANTED | SKIPPED, Relaxed);
    }

    /// Sends the next call down the timed path. For the collector. The owner's next decrement may
    /// undo it, but nothing can make it change the count.
    pub fn force(&self) {
        // SAFETY: the byte is within the counter. The processor keeps accesses of mixed sizes
        // coherent, and they come from different processes.
        let sign = unsafe { AtomicU8::from_ptr(self.countdown.as_ptr().cast::<u8>().add(3)) };
        sign.store(FORCE_TIMED, SeqCst);
    }

    /// Lets the next `calls` calls pass untimed. The count stays as it is.
    #[inline]
    pub fn grant(&self, calls: u16) {
        let regrant = |counter| {
            let granted = low_calls(counter).wrapping_add(calls.into());
            Some(u64::from(granted) << 32 | u64::from(calls))
        };
        // A loop, because a signal handler may call the same function in between.
        let (Ok(before) | Err(before)) = self.counter().fetch_update(SeqCst, Relaxed, regrant);
        let epoch = self.widen(low_calls(before)) >> EPOCH_SHIFT;
        self.epoch.store(epoch as u16, Relaxed);
        self.flags.store(self.flags.load(Relaxed) | GRANTED, Relaxed);
    }

    /// What a stub decrements.
    #[inline]
    pub fn countdown(&self) -> &AtomicU32 {
        &self.countdown
    }

    /// Counts one call as a stub does, for a thread that had no table when its stub ran.
    pub fn count_call(&self) {
        self.countdown.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(slot: &Slot, times: u32) {
        slot.countdown.fetch_sub(times, Relaxed);
    }

    #[test]
    fn the_count_survives_grants_and_passes_32_bits() {
        let slot = Slot::default();
        slot.count_call();
        let mut expected = 1;
        while expected < 3 << 32 {
            slot.grant(60_000);
            assert_eq!(slot.calls(), expected);
            call(&slot, 60_001);
            expected += 60_001;
            assert_eq!(slot.calls(), expected);
        }
    }

    #[test]
    fn forcing_the_timed_path_leaves_the_count_alone() {
        let slot = Slot::default();
        slot.grant(5);
        call(&slot, 2);
        assert_eq!(slot.untimed_calls_left(), Some(3));
        slot.force();
        for expected in 2..10 {
            assert_eq!((slot.calls(), slot.untimed_calls_left()), (expected, None));
            slot.count_call();
        }
    }
}
