//! The records in a thread's ring.
//!
//! ```text
//! word 0  | ticks                                                    |
//!          63                 27 26        9 8     5 4    3 2       0
//! word 1  | stack pointer / 8   | site      | level | lap  | kind    |
//! ```
//!
//! A writer reserves a position, then stores word 0, then word 1. The lap tells the reader whether
//! word 1 is from this pass over the ring, so the reader never writes to it.

use core::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

pub const SITE_BITS: u32 = 18;
/// In a [`Kind::Enter`], in place of a site: the call that has just been entered turns out to wait.
/// All such calls are timed, so it stands for no others.
pub const WAITS: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    Enter,
    Exit,
    /// An entry by a jump from a timed call, which ends there.
    TailEnter,
    /// An exception or a cancellation passes the innermost timed call.
    Unwind,
    /// `longjmp` leaves every call below the stack pointer.
    Jump,
    /// The thread starts to wait or work for vtop: that time is not the program's.
    StallBegin,
    StallEnd,
    /// See [`crate::note`].
    Note,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub ticks: u64,
    word: u64,
}

/// Where a return address stands on a stack, in words. Only its low bits are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StackPosition(pub u64);

impl StackPosition {
    #[inline]
    pub fn of(address: u64) -> Self {
        Self(address >> 3 & u64::MAX >> 27)
    }
}

impl Event {
    #[inline]
    pub fn new(kind: Kind, ticks: u64, stack_pointer: u64, site: u32, level: u8) -> Self {
        let word = stack_pointer >> 3 << 27 | u64::from(site) << 9 | u64::from(level) << 5;
        Self { ticks, word: word | kind as u64 }
    }

    #[inline]
    pub fn kind(self) -> Kind {
        match self.word & 7 {
            0 => Kind::Enter,
            1 => Kind::Exit,
            2 => Kind::TailEnter,
            3 => Kind::Unwind,
            4 => Kind::Jump,
            5 => Kind::StallBegin,
            6 => Kind::StallEnd,
            _ => Kind::Note,
        }
    }

    #[inline]
    pub fn position(self) -> StackPosition {
        StackPosition(self.word >> 27)
    }

    #[inline]
    pub fn site(self) -> u32 {
        (self.word >> 9) as u32 & ((1 << SITE_BITS) - 1)
    }

    /// This call stands for about two to the power of this many calls.
    #[inline]
    pub fn level(self) -> u8 {
        (self.word >> 5) as u8 & 15
    }
}

#[derive(Default)]
#[repr(C)]
pub struct Cell([AtomicU64; 2]);

/// A thread's events. The length is a power of two.
#[derive(Clone, Copy)]
pub struct Ring<'a>(pub &'a [Cell]);

impl Ring<'_> {
    const LAP_BITS: u64 = 3 << 3;

    #[inline]
    fn locate(&self, position: u64) -> Option<(&Cell, u64)> {
        let cell = self.0.get(position as usize & self.0.len().wrapping_sub(1))?;
        // Laps start at 1, so that untouched memory holds no event.
        let lap = (position >> self.0.len().trailing_zeros()) + 1;
        Some((cell, lap << 3 & Self::LAP_BITS))
    }

    #[inline]
    pub fn write(&self, position: u64, event: Event) {
        if let Some((Cell([ticks, word]), lap)) = self.locate(position) {
            ticks.store(event.ticks, Relaxed);
            // Pairs with the load in `read`.
            word.store(event.word | lap, Release);
        }
    }

    /// Returns `None` if nothing has been written at `position` yet.
    #[inline]
    pub fn read(&self, position: u64) -> Option<Event> {
        let (Cell([ticks, word]), lap) = self.locate(position)?;
        let word = word.load(Acquire);
        (word & Self::LAP_BITS == lap)
            .then(|| Event { ticks: ticks.load(Relaxed), word: word & !Self::LAP_BITS })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_sees_only_the_events_of_its_lap() {
        let cells: [Cell; 4] = Default::default();
        let ring = Ring(&cells);
        for position in 0..40 {
            assert_eq!(ring.read(position), None);
            let site = (1 << SITE_BITS) - 1;
            ring.write(position, Event::new(Kind::TailEnter, position, 0x7ffd_1234_5678, site, 15));
            let event = ring.read(position).unwrap();
            assert_eq!((event.kind(), event.ticks), (Kind::TailEnter, position));
            assert_eq!((event.site(), event.level()), (site, 15));
            assert_eq!(event.position(), StackPosition::of(0x7ffd_1234_5678));
        }
    }
}
