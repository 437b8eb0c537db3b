//! Times a call that may block, and lets the collector see it meanwhile. See [`OpenWait`].

use core::sync::atomic::Ordering::{Relaxed, Release};

use vtop_abi::usage::{Key, OpenWait};

use super::Wrapped;
use crate::clock;
use crate::thread::Area;

/// How long a call took, in ticks.
#[derive(Clone, Copy)]
pub struct Waited {
    /// What is left for the thread to add up.
    pub ticks: u64,
    /// What the collector has taken. If there is any, it has also counted the call.
    pub taken_ticks: u64,
}

impl Waited {
    pub fn calls(self) -> u64 {
        (self.taken_ticks == 0).into()
    }
}

#[inline(always)]
pub fn time(key: Key, call: Wrapped, arguments: [usize; 6]) -> (usize, Waited) {
    let Some(began) = clock::now() else {
        return (call.run(arguments), Waited { ticks: 0, taken_ticks: 0 });
    };
    // A signal handler's call leaves the one that it has interrupted on show.
    let open = open_wait().filter(|open| open.since.load(Relaxed) == OpenWait::NONE);
    if let Some(open) = open {
        open.since.store(OpenWait::BEGINNING, Relaxed);
        open.tag.store(key.tag(), Release);
        open.subject.store(key.subject, Release);
        open.position.store(call.return_slot().as_ptr() as u64, Release);
        // Pairs with the collector's load.
        open.since.store(began, Release);
    }
    let result = call.run(arguments);
    let since = open.map_or(began, |open| open.since.swap(OpenWait::NONE, Relaxed).max(began));
    (result, Waited { ticks: clock::since(Some(since)), taken_ticks: since - began })
}

/// For `longjmp`, by which a signal handler may leave a call that waits.
pub fn jump(target: u64) {
    if let Some(open) = open_wait().filter(|open| open.position.load(Relaxed) < target) {
        open.since.store(OpenWait::NONE, Relaxed);
    }
}

#[inline(always)]
fn open_wait() -> Option<&'static OpenWait> {
    Some(&Area::current()?.header().tallies.open_wait)
}
