//! Writes notes to this thread's ring. See [`vtop_abi::note`].

use core::sync::atomic::Ordering::Relaxed;

use vtop_abi::note::{MAX_WORDS, Note, Topic};
use vtop_abi::segment::{Control, mode};

use crate::thread::Area;
use crate::{arch, clock, probe, process};

/// Returns the note's ticks, or `None` if tracing is off or the note is lost. A loss is counted.
#[inline]
pub fn write(topic: Topic, value: u64, words: &[u64]) -> Option<u64> {
    let is_paused = probe::area()?.0.mode.0.load(Relaxed) & mode::PAUSED != 0;
    if is_paused { None } else { define(topic, value, words) }
}

/// For what later notes refer to, and so is written also while tracing is off.
#[inline]
pub fn define(topic: Topic, value: u64, words: &[u64]) -> Option<u64> {
    let (control, area) = probe::area()?;
    write_to(control, area, Note::new(topic, value), words)
}

/// Also while tracing is off.
#[inline]
pub fn write_to(control: &Control, area: Area, note: Note, words: &[u64]) -> Option<u64> {
    let words = words.get(..MAX_WORDS).unwrap_or(words);
    probe::has_room(control, area, words.len() as u64).then(|| put(area, note, words))?
}

/// For a note that can be done without, unless every call is timed.
pub fn write_if_there_is_room(area: Area, note: Note, words: &[u64]) -> Option<u64> {
    let control = process::control()?;
    let mode = control.mode.0.load(Relaxed);
    let is_wanted = mode & mode::TIME_ALL != 0 || area.room() > area.ring().0.len() as u64 / 2;
    (is_wanted && mode & mode::PAUSED == 0).then(|| write_to(control, area, note, words))?
}

#[inline]
fn put(area: Area, note: Note, words: &[u64]) -> Option<u64> {
    let now = clock::now()?;
    let first = arch::take(&area.header().head, 1 + words.len() as u64);
    for (position, &word) in (first + 1..).zip(words) {
        area.ring().write(position, Note::new(Topic::Word, 0).at(word));
    }
    area.ring().write(first, Note { words: words.len() as u8, ..note }.at(now));
    Some(now)
}
