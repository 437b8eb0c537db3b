//! What the user API and the counter plugins hand to the collector, and ask of it.
//!
//! The fields of a counter's name are its name, unit, group and [`LEVEL`] or [`SUM`].

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, fence};

use bytemuck::{Contiguous, Pod, Zeroable};

use crate::segment::OpenRegions;

/// The values of any further counters go through the ring one by one.
pub const MAX_COUNTERS: usize = 2048;
pub const LEVEL: &[u8] = b"level";
pub const SUM: &[u8] = b"sum";
/// That of the calls which only the hooks of `-finstrument-functions` show.
pub const INLINED_GROUP: &str = "Inlined";
pub const ANSWER_BYTES: usize = 2048;

/// The end of a thread's area.
#[repr(C)]
pub struct UserArea {
    /// Which of each counter's two banks the thread is to write. The collector swaps them.
    pub bank: AtomicU32,
    pub own: Scratch,
    pub counters: [CounterEntry; MAX_COUNTERS],
}

/// What a thread keeps for itself. The collector does not look at it.
#[repr(C)]
pub struct Scratch {
    pub inlined_depth: AtomicU32,
    pub inlined: [InlinedCall; OpenRegions::ENTRIES],
    /// One more than the index of the thread's state among the plugins', or zero.
    pub plugin_seat: AtomicU32,
    /// The stack positions of the calls at whose entry the plugins were read, by their hash.
    pub read_calls: [AtomicU32; 509],
}

#[repr(C)]
pub struct InlinedCall {
    pub function: AtomicU64,
    pub call_site: AtomicU64,
    pub stack: AtomicU64,
    pub name: AtomicU32,
}

#[repr(C)]
pub struct CounterEntry {
    /// Zero until this thread has used the counter.
    pub name: AtomicU32,
    pub banks: [Bank; 2],
}

/// Some of one thread's values of a counter. It starts afresh once the collector has read it all.
#[derive(Default)]
#[repr(C)]
pub struct Bank {
    /// Twice the number of values ever, and one more while the thread writes.
    state: AtomicU64,
    /// The state that the collector has read.
    taken: AtomicU64,
    /// The state at the fresh start.
    first: AtomicU64,
    /// The fields of [`Values`] after `count`.
    figures: [AtomicU64; 5],
    /// When a recent value came.
    pub ticks: AtomicU64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Values {
    pub count: u64,
    pub min: f64,
    pub max: f64,
    pub sum: f64,
    pub squares: f64,
    pub last: f64,
}

/// What the collector has read of a bank.
#[derive(Clone, Copy, Default)]
pub struct Taken {
    state: u64,
    sum: f64,
    squares: f64,
}

impl Bank {
    #[inline]
    fn figures(&self) -> [f64; 5] {
        self.figures.each_ref().map(|figure| f64::from_bits(figure.load(Relaxed)))
    }

    /// Returns how many values came before this one since the fresh start. `begin` must add one to
    /// the state in a single instruction, and return the old value. It is `None`, and adds nothing,
    /// in a signal handler that has interrupted another.
    #[inline]
    pub fn add(&self, value: f64, begin: impl FnOnce(&AtomicU64) -> u64) -> Option<u64> {
        if self.state.load(Relaxed) % 2 == 1 {
            return None;
        }
        let state = begin(&self.state);
        // Pairs with the fence in `take`.
        fence(Release);
        let [min, max, sum, squares, _] = if self.taken.load(Relaxed) == state {
            self.first.store(state, Relaxed);
            [value, value, 0.0, 0.0, 0.0]
        } else {
            self.figures()
        };
        let (min, max) =
            (if value < min { value } else { min }, if value > max { value } else { max });
        let figures = [min, max, sum + value, squares + value * value, value];
        self.figures.iter().zip(figures).for_each(|(to, it)| to.store(it.to_bits(), Relaxed));
        self.state.store(state.wrapping_add(2), Release);
        Some(state.wrapping_sub(self.first.load(Relaxed)) / 2)
    }

    /// The values since `before`, if there are any and the thread is not writing. With `is_final`
    /// a write will never be finished, and is left out as far as can be.
    pub fn take(&self, before: &mut Taken, is_final: bool) -> Option<Values> {
        let state = self.state.load(Acquire);
        let (first, [min, max, sum, squares, last]) = (self.first.load(Relaxed), self.figures());
        fence(Acquire);
        let is_whole = state.is_multiple_of(2) && self.state.load(Relaxed) == state;
        let count = (state / 2).wrapping_sub(before.state / 2);
        if count == 0 || !(is_whole || is_final) {
            return None;
        }
        let earlier = core::mem::replace(before, Taken { state: state & !1, sum, squares });
        self.taken.store(state, Relaxed);
        Some(if first == earlier.state {
            Values { count, min, max, sum, squares, last }
        } else if count == 1 {
            // It was being added while the banks were swapped.
            Values { count, min: last, max: last, sum: last, squares: last * last, last }
        } else {
            let (sum, squares) = (sum - earlier.sum, squares - earlier.squares);
            Values { count, min, max, sum, squares, last }
        })
    }
}

/// A name that stands for something about other names, so that its slot can count and thin that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Derived {
    /// A stretch for which a task runs. These are timed, and the task's own slot counts its calls.
    Part { task: u16 },
    /// The making of a task. `parent` may be zero.
    Birth { parent: u16, task: u16 },
}

impl Derived {
    /// No UTF-8 text holds these bytes.
    const PART: u8 = 0xff;
    const BIRTH: u8 = 0xfe;

    /// One field, without a zero byte.
    #[inline]
    pub fn encode(self) -> [u8; 8] {
        let (mark, parent, task) = match self {
            Self::Part { task } => (Self::PART, 0, task),
            Self::Birth { parent, task } => (Self::BIRTH, parent, task),
        };
        let both = u64::from(parent) << 16 | u64::from(task);
        core::array::from_fn(|at| if at == 0 { mark } else { (both >> (7 * at - 7)) as u8 | 0x80 })
    }

    pub fn decode([mark, digits @ ..]: [u8; 8]) -> Option<Self> {
        let both = digits.iter().rfold(0u64, |sum, digit| sum << 7 | u64::from(digit & 0x7f));
        match mark {
            Self::PART => Some(Self::Part { task: both as u16 }),
            Self::BIRTH => Some(Self::Birth { parent: (both >> 16) as u16, task: both as u16 }),
            _ => None,
        }
    }
}

/// A call that the API has ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
#[repr(u64)]
pub enum Misuse {
    NoName,
    NotOpen,
    UnknownId,
    TaskState,
    NotANumber,
    UnknownType,
    /// The subject is the name of a function of VampirTrace or APEX.
    Unsupported,
}

/// What a [`crate::message::kind::ASK`] wants. It is answered by an [`Answer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
#[repr(u64)]
pub enum Verb {
    Pause,
    Resume,
    /// The regions and counters with the name in the text, or all if there is none.
    Reset,
    /// Puts the trace so far on disk.
    Flush,
    /// The figures of the name in the text.
    Read,
    /// The process's idle time as `total`, and the rest of its threads' time as `own`.
    ReadIdle,
    /// The process's heaviest regions, as text.
    Describe,
    /// The text is two [`Code`]s. Answered with the name of the function at the first, unless
    /// the second lies in the same.
    NameFunction,
    /// The metrics that this process is to read, with a colon between each two.
    Plugins,
    /// Whether this process is the one to run the plugin in the text. `detail` is not zero if
    /// there is to be one for the whole job, and not one for each host.
    Elect,
    /// The text is a notice.
    Tell,
}

/// An address in a module's file.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Code {
    /// From [`crate::message::PlanReply`].
    pub module: u32,
    pub address: u32,
}

/// `vtop_profile` of `vtop.h`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Figures {
    pub calls: u64,
    pub total: f64,
    pub own: f64,
    pub min: f64,
    pub max: f64,
    pub squares: f64,
    pub is_counter: u32,
    pub is_estimate: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Answer {
    pub figures: Figures,
    pub is_yes: u32,
    /// How many threads the figures are from.
    pub threads: u32,
    /// It ends with a zero.
    pub text: [u8; ANSWER_BYTES],
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;

    fn add(bank: &Bank, value: f64) -> Option<u64> {
        bank.add(value, |state| state.fetch_add(1, Relaxed))
    }

    #[test]
    fn a_bank_starts_afresh_after_each_reading() {
        let (bank, mut taken) = (Bank::default(), Taken::default());
        assert_eq!([-5.0, 9.0, 2.0].map(|value| add(&bank, value)), [0, 1, 2].map(Some));
        let all = Values { count: 3, min: -5.0, max: 9.0, sum: 6.0, squares: 110.0, last: 2.0 };
        assert_eq!([(); 2].map(|()| bank.take(&mut taken, false)), [Some(all), None]);
        assert_eq!([4.0, 3.0].map(|value| add(&bank, value)), [0, 1].map(Some));
        let later = Values { count: 2, min: 3.0, max: 4.0, sum: 7.0, squares: 25.0, last: 3.0 };
        assert_eq!(bank.take(&mut taken, false), Some(later));
    }

    #[test]
    fn a_handler_leaves_an_interrupted_write_alone() {
        let bank = Bank::default();
        bank.add(1.0, |state| {
            let before = state.fetch_add(1, Relaxed);
            assert_eq!((add(&bank, 2.0), bank.take(&mut Taken::default(), false)), (None, None));
            before
        });
        assert_eq!(bank.take(&mut Taken::default(), false).unwrap().sum, 1.0);
    }

    #[test]
    fn a_reader_at_any_pace_finds_every_value_once() {
        const COUNT: u32 = 1_000_000;
        let (banks, active) = (<[Bank; 2]>::default(), AtomicUsize::new(0));
        let (mut taken, mut count, mut sum) = ([Taken::default(); 2], 0, 0.0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                (1..=COUNT).all(|it| add(&banks[active.load(Relaxed)], it.into()).is_some())
            });
            while count < COUNT.into() {
                let full = active.fetch_xor(1, Relaxed);
                let values = banks[full].take(&mut taken[full], false).unwrap_or_default();
                (count, sum) = (count + values.count, sum + values.sum);
            }
        });
        assert_eq!((count, sum), (COUNT.into(), 500_000_500_000.0));
    }

    #[test]
    fn a_derived_name_survives_and_has_one_field() {
        for name in [Derived::Part { task: 0x7fff }, Derived::Birth { parent: 0x7f80, task: 128 }] {
            assert_eq!(Derived::decode(name.encode()), Some(name));
            assert!(!name.encode().contains(&0));
        }
        assert_eq!(Derived::decode(*b"solve it"), None);
    }
}
