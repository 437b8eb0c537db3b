//! The clock that events are stamped with. Its ticks are between a fifth of a nanosecond and one.

use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::arch::{self, system};

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Source {
    /// For `--all`. The processor runs the program's instructions beside the reading, so up to
    /// 20 ns of a call go unseen.
    Counter,
    /// Exact, and half as slow again.
    OrderedCounter,
    /// For machines whose counter is unstable. The vdso would not be faster there.
    SystemCall,
    /// The program has made reading the time fatal.
    Forbidden,
}

static SOURCE: AtomicU8 = AtomicU8::new(Source::Counter as u8);

/// A source is never given up for a better one.
pub fn restrict(source: Source) {
    SOURCE.fetch_max(source as u8, Relaxed);
}

pub fn needs_system_calls() -> bool {
    SOURCE.load(Relaxed) == Source::SystemCall as u8
}

#[inline]
pub fn now() -> Option<u64> {
    match SOURCE.load(Relaxed) {
        source if source == Source::Counter as u8 => Some(arch::counter()),
        source if source == Source::OrderedCounter as u8 => Some(arch::ordered_counter()),
        _ => ask_kernel(),
    }
}

/// The ticks since a reading, or zero without a clock.
#[inline]
pub fn since(began: Option<u64>) -> u64 {
    began.zip(now()).map_or(0, |(began, now)| now.saturating_sub(began))
}

#[cold]
fn ask_kernel() -> Option<u64> {
    const CLOCK_MONOTONIC_RAW: usize = 4;
    if !needs_system_calls() {
        return None;
    }
    let mut time = core::mem::MaybeUninit::<[u64; 2]>::uninit();
    let arguments = [CLOCK_MONOTONIC_RAW, time.as_mut_ptr() as usize, 0, 0];
    // SAFETY: `time` has the layout of a `timespec`, and is read only if the kernel has filled it in.
    let [seconds, nanoseconds] = unsafe {
        let result = arch::with_system_calls(|| system::call(system::CLOCK_GETTIME, arguments));
        (result == 0).then(|| time.assume_init())?
    };
    Some(seconds * 1_000_000_000 + nanoseconds)
}
