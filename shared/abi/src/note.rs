//! What a source tells the collector through a thread's ring, in order with that thread's calls.
//!
//! A note is an [`Event`] of [`Kind::Note`] with a topic and a small value. Up to [`MAX_WORDS`]
//! words follow it, each in the ticks of a cell of its own. They are written before the note is.
//!
//! ```text
//!          63         27 26     17 16     9 8     5
//! word 1  | value       | words   | topic  | level |
//! ```

use crate::event::{Event, Kind, StackPosition};
use crate::names::NAME_BITS;

pub const MAX_WORDS: usize = 255;
const TOPIC_BITS: u32 = 8;

macro_rules! topics {
    ($($(#[$doc:meta])* $topic:ident,)+) => {
        /// What a note is about, and so what its value and its words mean.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Topic {
            $($(#[$doc])* $topic,)+
        }

        const TOPICS: &[Topic] = &[$(Topic::$topic),+];
    };
}

topics! {
    /// A child is about to inherit the open calls. It names them by this note's ticks.
    Fork,
    /// A word of the note before.
    Word,
    /// This thread works for vtop.
    OwnThread,
    /// A timed instance of a named region. The value is a [`Nesting`].
    RegionBegin,
    /// The value is the region's name.
    RegionEnd,
    /// A range that is on no thread's stack. The value is its name, and the word its ticks.
    RangeEnd,
    /// The value is CUPTI's correlation id, and a word the name of the innermost named region.
    GpuLaunch,
    /// Ends a [`crate::user::Derived::Part`], whose name is the value.
    PartEnd,
    /// The value is a task's name, and the word the ticks of all its parts.
    TaskDone,
    /// For these two, the word is an id, and the value is not zero at the end of the arrow.
    TaskFlow,
    MessageFlow,
    /// The value is a counter's name, and the word a double that its bank has too.
    CounterPoint,
    /// The same for one that no bank has. A second word has its ticks. The level is 1 if it was read
    /// just after an entry.
    CounterValue,
    /// For these two, the words are a text.
    Marker,
    ThreadName,
    /// The value is 1 if the program turns this thread's tracing off, and 0 if on.
    ThreadOff,
    /// The value is a [`crate::user::Misuse`], above the name that it concerns.
    Misuse,
    /// The value is its name, or zero. The words are its id, its size, how many members came in
    /// earlier notes, and packed [`crate::mpi::Stride`]s.
    Communicator,
    /// For these two, the value is the peer's world rank. The words are the communicator's id, the
    /// tag, the bytes and the sequence number.
    Sent,
    Received,
    /// The value is the function's place in [`crate::mpi::FUNCTIONS`]. The words are the
    /// communicator's id, the root, the bytes sent and received, and the sequence number.
    Collective,
    /// The value is the target. The words are the communicator's id, the access and the bytes.
    Transfer,
    /// One that is to be marked. The value is its site, and the word its bytes.
    Allocation,
    /// The value is one of [`crate::java::about`].
    Java,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Note {
    pub topic: Topic,
    /// Only the low 37 bits are kept.
    pub value: u64,
    pub words: u8,
    /// As [`Event::level`].
    pub level: u8,
}

impl Note {
    pub const fn new(topic: Topic, value: u64) -> Self {
        Self { topic, value, words: 0, level: 0 }
    }

    #[inline]
    pub fn at(self, ticks: u64) -> Event {
        let site = u32::from(self.words) << TOPIC_BITS | self.topic as u32;
        Event::new(Kind::Note, ticks, self.value << 3, site, self.level)
    }

    /// For an event of [`Kind::Note`].
    pub fn of(event: Event) -> Option<Self> {
        let (StackPosition(value), site) = (event.position(), event.site());
        let topic = *TOPICS.get(usize::from(site as u8))?;
        Some(Self { topic, value, words: (site >> TOPIC_BITS) as u8, level: event.level() })
    }
}

/// A named region, and the one around it if that is not being timed, or else zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nesting {
    pub name: u32,
    pub untimed_outer: u32,
}

impl Nesting {
    #[inline]
    pub fn pack(self) -> u32 {
        self.untimed_outer << NAME_BITS | self.name
    }

    pub fn unpack(packed: u32) -> Self {
        let field = |index: u32| packed >> (index * NAME_BITS) & ((1 << NAME_BITS) - 1);
        Self { name: field(0), untimed_outer: field(1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_survives_at_its_largest() {
        let nesting = Nesting { name: (1 << NAME_BITS) - 1, untimed_outer: 1 << (NAME_BITS - 1) };
        assert_eq!(Nesting::unpack(nesting.pack()), nesting);
        for &topic in TOPICS {
            let note = Note { topic, value: (1 << 37) - 1, words: MAX_WORDS as u8, level: 15 };
            assert_eq!((note.at(7).kind(), Note::of(note.at(7))), (Kind::Note, Some(note)));
        }
    }
}
