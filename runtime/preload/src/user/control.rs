//! Turning tracing off and on, and resetting and reading the profile.

use core::sync::atomic::Ordering::Relaxed;

use vtop_abi::note::{Note, Topic};
use vtop_abi::segment::mode;
use vtop_abi::user::{Figures, Verb};

use super::asking::ask;
use super::text::Text;
use crate::probe;
use crate::thread::{self, Silence};

/// For the whole run.
pub extern "C" fn set_tracing(is_on: i32) {
    ask(if is_on != 0 { Verb::Resume } else { Verb::Pause }, 0, &[]);
}

pub extern "C" fn set_thread_tracing(is_on: i32) {
    let is_off = is_on == 0;
    if probe::area_even_if_silenced().is_some() && thread::silence(Silence::Off, is_off) != is_off {
        probe::record_with(|now| Note::new(Topic::ThreadOff, is_off.into()).at(now));
    }
}

pub extern "C" fn is_tracing() -> i32 {
    probe::area()
        .is_some_and(|(control, _)| control.mode.0.load(Relaxed) & mode::PAUSED == 0)
        .into()
}

pub extern "C" fn reset(name: Text) {
    name.required().and_then(|name| ask(Verb::Reset, 0, name));
}

pub extern "C" fn reset_all() {
    ask(Verb::Reset, 0, &[]);
}

pub extern "C" fn read(name: Text, figures: Option<&mut Figures>) -> i32 {
    let answer = name.required().and_then(|name| ask(Verb::Read, 0, name));
    answer.zip(figures).map(|(answer, figures)| *figures = answer.figures).is_some().into()
}
