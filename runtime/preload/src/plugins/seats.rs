//! Each thread's counters in the plugins, from its first reading to its end or the process's.

use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use rustix::thread::{Timespec, nanosleep};

use super::interface::{CALLBACK, EVENT, PER_THREAD, POST_MORTEM, SYNCHRONOUS};
use super::loading::{MAX_METRICS, Metric, metrics, tell};
use super::values;
use crate::libraries::Library;
use crate::thread::Area;

const FREE: u8 = 0;
const IDLE: u8 = 1;
/// Some thread is in a plugin on its behalf, or the process has closed it.
const BUSY: u8 = 2;
/// In place of a seat's number: the thread has nothing to read.
const NO_WORK: u32 = u32::MAX;
const NO_KEY: u32 = u32::MAX;
/// How many milliseconds the process waits at exit for a thread that is in a plugin.
const PATIENCE: u32 = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// The main thread's first reading.
    Start,
    AfterEntry,
    Within,
}

struct Seat {
    state: AtomicU8,
    /// In the order of the metrics.
    counters: [Counter; MAX_METRICS],
}

struct Counter {
    /// The plugin's, or negative if this thread does not read the metric.
    id: AtomicI32,
    /// A sum's reading up to which the collector has been told.
    told: AtomicU64,
}

// SAFETY: every field is an atomic integer.
static SEATS: [Seat; 1024] = unsafe { core::mem::zeroed() };
/// The key of `pthread_key_create` whose destructor tells of a thread's end.
static KEY: AtomicU32 = AtomicU32::new(NO_KEY);
/// `pthread_setspecific`, once there is a key.
static SET: AtomicUsize = AtomicUsize::new(0);

pub fn has_work(area: Area) -> bool {
    area.user().own.plugin_seat.load(Relaxed) != NO_WORK
}

pub fn leave_out(area: Area) {
    area.user().own.plugin_seat.store(NO_WORK, Relaxed);
}

pub fn visit(area: Area, moment: Moment) {
    let number = &area.user().own.plugin_seat;
    if number.load(Relaxed) == 0 {
        number.store(take_seat(moment == Moment::Start).unwrap_or(NO_WORK), Relaxed);
    }
    let seat = SEATS.get(number.load(Relaxed) as usize - 1).filter(|seat| seat.lock(IDLE));
    if let Some(seat) = seat {
        seat.read(&[SYNCHRONOUS, EVENT], moment == Moment::AfterEntry);
        seat.state.store(IDLE, Release);
    }
}

/// Returns the seat's number, if it has to be read at calls.
fn take_seat(is_main: bool) -> Option<u32> {
    static HAS_TOLD: AtomicBool = AtomicBool::new(false);
    let is_read = |it: &Metric| {
        (is_main || it.functions.scope == PER_THREAD) && !it.functions.owns_this_thread()
    };
    metrics().find(|metric| is_read(metric))?;
    let Some((number, seat)) = (1..).zip(&SEATS).find(|(_, seat)| seat.lock(FREE)) else {
        if !HAS_TOLD.swap(true, Relaxed) {
            tell(&[b"Plugins are read in only 1,024 threads at a time."]);
        }
        return None;
    };
    for (metric, counter) in metrics().zip(&seat.counters) {
        let id = is_read(metric).then(|| add_counter(metric));
        if id == Some(None) {
            // SAFETY: it is a C string.
            let label = unsafe { CStr::from_ptr(metric.label) }.to_bytes();
            tell(&[b"The metric ", label, b" is not read: its plugin has failed to add it."]);
        }
        counter.id.store(id.flatten().unwrap_or(-1), Relaxed);
    }
    for (metric, counter, id) in seat.counters() {
        metric.functions.enable_counter.inspect(|enable| _ = enable(id));
        let first = metric.functions.get_current_value.filter(|_| metric.is_sum);
        counter.told.store(first.map_or(0, |read| read(id)), Relaxed);
    }
    close_at_threads_end(seat, is_main);
    let has_work = seat.counters().any(|(it, ..)| matches!(it.functions.kind, SYNCHRONOUS | EVENT));
    seat.state.store(IDLE, Release);
    has_work.then_some(number)
}

fn add_counter(metric: &'static Metric) -> Option<i32> {
    let id = Some(metric.functions.add_counter?(metric.label)).filter(|&id| id >= 0)?;
    let connect =
        metric.functions.set_callback_function.filter(|_| metric.functions.kind == CALLBACK);
    let token = core::ptr::from_ref(metric).cast();
    connect.is_none_or(|connect| connect(token, id, values::callback) == 0).then_some(id)
}

/// The main thread's counters stand for the process, and so outlast it.
fn close_at_threads_end(seat: &'static Seat, is_main: bool) -> Option<()> {
    type Destructor = extern "C" fn(&'static Seat);
    extern "C" fn close(seat: &'static Seat) {
        if super::are_wanted() && seat.lock(IDLE) {
            Area::own().inspect(|&area| leave_out(area));
            super::as_plugin(|| seat.close(false));
            seat.state.store(FREE, Release);
        }
    }
    type Set = extern "C" fn(u32, *const c_void) -> c_int;
    // SAFETY: these are their types in <pthread.h>.
    unsafe {
        if is_main {
            type Create = extern "C" fn(&mut u32, Destructor) -> c_int;
            let mut key = NO_KEY;
            (Library::GLOBAL.find::<Create>(c"pthread_key_create")?(&mut key, close) == 0)
                .then_some(())?;
            KEY.store(key, Relaxed);
            SET.store(Library::GLOBAL.find::<Set>(c"pthread_setspecific")? as usize, Release);
        } else {
            let set = core::mem::transmute::<usize, Option<Set>>(SET.load(Acquire))?;
            set(KEY.load(Relaxed), core::ptr::from_ref(seat).cast());
        }
    }
    Some(())
}

/// At exit. Returns false if some thread is stuck in a plugin.
pub fn close_all() -> bool {
    let mut patience = PATIENCE;
    for seat in &SEATS {
        while !seat.lock(FREE) && patience > 0 {
            if seat.lock(IDLE) {
                seat.close(true);
                break;
            }
            let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: 1_000_000 });
            patience -= 1;
        }
    }
    patience > 0
}

impl Seat {
    fn lock(&self, expected: u8) -> bool {
        self.state.load(Relaxed) == expected
            && self.state.compare_exchange(expected, BUSY, Acquire, Relaxed).is_ok()
    }

    fn counters(&self) -> impl Iterator<Item = (&'static Metric, &Counter, i32)> {
        let all = metrics().zip(&self.counters).map(|(it, own)| (it, own, own.id.load(Relaxed)));
        all.filter(|&(.., id)| id >= 0)
    }

    fn read(&self, kinds: &[i32], is_after_entry: bool) {
        for (metric, counter, id) in
            self.counters().filter(|it| kinds.contains(&it.0.functions.kind))
        {
            match metric.functions.kind {
                SYNCHRONOUS => values::read_current(metric, id, &counter.told, is_after_entry),
                _ => values::read_all(metric, id),
            }
        }
    }

    /// In the order that VampirTrace has.
    fn close(&self, is_exit: bool) {
        let disable = || {
            for (metric, _, id) in self.counters() {
                metric.functions.disable_counter.inspect(|disable| _ = disable(id));
            }
        };
        // Another thread's synchronous counters would give this one's values.
        let is_own = !is_exit || self.is_this_threads();
        self.read(if is_own { &[SYNCHRONOUS, EVENT] } else { &[EVENT] }, false);
        if !is_exit {
            disable();
        }
        self.read(&[POST_MORTEM], false);
        if is_exit {
            disable();
        }
    }

    fn is_this_threads(&self) -> bool {
        let number = Area::own().map_or(0, |area| area.user().own.plugin_seat.load(Relaxed));
        SEATS.get((number as usize).wrapping_sub(1)).is_some_and(|own| core::ptr::eq(own, self))
    }
}
