//! The thread that asks CUPTI for what it has.
//!
//! The program's threads only give it orders, and wait for a limited time. So a process that ends in
//! a signal handler, in the middle of a CUDA call, cannot hang on CUPTI's locks.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use rustix::thread::{Timespec, futex, nanosleep};
use vtop_abi::gpu::{Gpu, State, kind};
use vtop_abi::nvidia::CUPTI_ACTIVITY_FLAG_FLUSH_FORCED;
use vtop_abi::segment::mode;

use super::cupti::Cupti;
use super::{buffers, devices, launches};
use crate::{clock, libraries, process, sandbox};

const PERIOD: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// The value is how many periods its giver waits.
#[derive(Clone, Copy)]
pub enum Order {
    /// Flush now, and go on.
    Hurry = 3,
    Finish = 50,
    Yield = 51,
}

/// The state that the flusher is to end in, if any.
static ENDING: AtomicU32 = AtomicU32::new(0);

static IS_RUNNING: AtomicBool = AtomicBool::new(false);

pub fn tracing() -> Option<&'static Gpu> {
    super::shared().filter(|gpu| gpu.state.load(Acquire) == State::Tracing as u32)
}

pub fn give(order: Order) {
    let Some(gpu) = tracing().filter(|_| !sandbox::is_closed()) else { return };
    match order {
        Order::Hurry => {}
        Order::Finish => ENDING.store(State::Finished as u32, SeqCst),
        Order::Yield => ENDING.store(State::Yielded as u32, SeqCst),
    }
    let ticket = gpu.flushes_asked.fetch_add(1, SeqCst).wrapping_add(1);
    let _ = futex::wake(&gpu.flushes_asked, futex::Flags::empty(), 1);
    for _ in 0..order as u32 {
        let done = gpu.flushes_done.load(Acquire);
        if done.wrapping_sub(ticket) as i32 >= 0 || tracing().is_none() {
            break;
        }
        let _ = futex::wait(&gpu.flushes_done, futex::Flags::empty(), done, Some(&PERIOD));
    }
}

pub fn spawn() -> Option<()> {
    IS_RUNNING.store(true, Relaxed);
    let spawned = libraries::spawn(|| {
        run();
        IS_RUNNING.store(false, Release);
    });
    IS_RUNNING.fetch_and(spawned.is_some(), Relaxed);
    spawned
}

/// That of an earlier run has to give CUPTI up first.
pub fn await_end() {
    while IS_RUNNING.load(Acquire) {
        let _ = nanosleep(&PERIOD);
    }
}

fn run() {
    let Some((cupti, control)) = Cupti::get().zip(process::control()) else { return };
    let (gpu, mut ending) = (&control.gpu, 0);
    while ending == 0 {
        let done = gpu.flushes_done.load(Relaxed);
        let _ = futex::wait(&gpu.flushes_asked, futex::Flags::empty(), done, Some(&PERIOD));
        if gpu.state.load(Acquire) == State::Starting as u32 {
            continue;
        }
        let ticket = gpu.flushes_asked.load(SeqCst);
        ending = ENDING.swap(0, SeqCst);
        // Once the runtime has left a run, this memory is blank, or the next run's.
        let is_own = gpu.state.load(Acquire) == State::Tracing as u32;
        let is_detached = !is_own || control.mode.0.load(Relaxed) & mode::DETACHED != 0;
        if !is_detached && gpu.has_devices.load(Relaxed) == 0 {
            devices::describe(gpu);
        }
        if launches::LACKS_IDS.swap(false, Relaxed) {
            (cupti.enable)(kind::DRIVER);
        }
        if ending == State::Yielded as u32 || is_detached {
            super::stop(cupti);
            ending = ending.max(State::Finished as u32);
        }
        let ticks = clock::now().unwrap_or_default();
        // A forced flush gives up on the kernels that are still running.
        (cupti.flush_all)(if ending == 0 { 0 } else { CUPTI_ACTIVITY_FLAG_FLUSH_FORCED });
        buffers::write_clock(
            cupti,
            control,
            kind::FLUSHED,
            buffers::held_since().map_or(ticks, |it| it.min(ticks)),
        );
        if ending != 0 && is_own {
            gpu.state.store(ending, Release);
        }
        gpu.flushes_done.store(ticket, Release);
        let _ = futex::wake(&gpu.flushes_done, futex::Flags::empty(), i32::MAX as u32);
    }
}
