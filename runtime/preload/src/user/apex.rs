//! The C API of APEX 2.7. `apex.h` declares it.
//!
//! A timer is a task whose parts nothing links, so it is counted when it stops.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32};

use vtop_abi::names::MAX_NAMES;
use vtop_abi::user::{Answer, Figures, Verb};

use super::asking::{ask, text_of};
use super::regions::{self, Place};
use super::text::{Family, Text};
use super::{Role, control, counters, id, remarks, report_unsupported, symbols, tasks, title};
use crate::libraries::{Library, as_own_work};
use crate::memory::Mapping;
use crate::names::Name;
use crate::{named, names, process};

const GROUP: &[u8] = b"APEX";
const FUNCTION_ADDRESS: c_int = 0;
const FIRST_CUSTOM_EVENT: c_int = 15;
/// In a handle, above the timer's name: its stop is a call.
const IS_CALL: usize = 1 << 16;

/// `apex_profile`.
#[repr(C)]
struct Profile {
    calls: f64,
    stops: f64,
    accumulated: f64,
    inclusive_accumulated: f64,
    sum_squares: f64,
    minimum: f64,
    maximum: f64,
    is_counter: c_int,
    papi_metrics_and_heap: [f64; 12],
    times_reset: c_int,
    num_threads: usize,
    throttled: bool,
}

const _: () = assert!(size_of::<Profile>() == 184);

static IS_STARTED: AtomicBool = AtomicBool::new(false);
static IS_FINALIZED: AtomicBool = AtomicBool::new(false);
/// How many timers of each name have yielded and not gone on.
static YIELDED: [AtomicU32; MAX_NAMES] = [const { AtomicU32::new(0) }; _];
/// By the name alone. Entry 0 has the resets of everything.
static RESETS: [AtomicI32; MAX_NAMES] = [const { AtomicI32::new(0) }; _];
/// A mapping with one for each name, or null.
static PROFILES: AtomicPtr<Profile> = AtomicPtr::new(ptr::null_mut());

#[inline(always)]
fn timer(kind: c_int, identity: *const c_void) -> Option<Name> {
    if kind == FUNCTION_ADDRESS && !identity.is_null() {
        return timer_at(identity as u64);
    }
    let name = Text::c(identity.cast());
    name.name(Family::ApexTimer, move || tasks::define(name, GROUP))
}

#[inline(never)]
fn timer_at(address: u64) -> Option<Name> {
    symbols::name(address, 0, |symbol| {
        let mut number = *b"0x000000000000";
        for (shift, digit) in (0..48).step_by(4).zip(number.iter_mut().rev()) {
            *digit = b"0123456789abcdef"[(address >> shift) as usize % 16];
        }
        tasks::define(Text::of(symbol.unwrap_or(&number)), GROUP)
    })
}

fn name_of<'a>(kind: c_int, identity: *const c_void) -> Option<&'a [u8]> {
    match kind {
        FUNCTION_ADDRESS => title(timer(kind, identity)?),
        _ => Text::c(identity.cast()).required(),
    }
}

fn yielded(timer: Name) -> &'static AtomicU32 {
    &YIELDED[timer.0 as usize % MAX_NAMES]
}

/// To resume a timer that has not yielded is no call.
#[inline(always)]
fn begin(kind: c_int, identity: *const c_void, is_start: bool) -> usize {
    let timer = if IS_FINALIZED.load(Relaxed) { None } else { timer(kind, identity) };
    let Some(timer) = timer else { return 0 };
    let goes_on = yielded(timer).fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1)).is_ok();
    tasks::begin_part(timer);
    timer.0 as usize | if is_start || goes_on { IS_CALL } else { 0 }
}

#[inline(always)]
fn timer_of(handle: usize) -> Option<Name> {
    Role::Task.check(u32::try_from(handle & !IS_CALL).unwrap_or(u32::MAX))
}

fn main_timer() -> u32 {
    id(regions::define(Text::of(b"APEX MAIN"), GROUP, Place::UNKNOWN))
}

#[unsafe(no_mangle)]
extern "C" fn apex_init(thread_name: *const c_char, _rank: u64, _size: u64) -> c_int {
    let is_repeated = IS_STARTED.swap(true, Relaxed);
    if !is_repeated {
        apex_register_thread(thread_name);
        regions::enter_region(main_timer());
    }
    is_repeated.into()
}

#[unsafe(no_mangle)]
extern "C" fn apex_finalize() {
    if !IS_FINALIZED.swap(true, Relaxed) && IS_STARTED.load(Relaxed) {
        let main = Name(main_timer());
        named::end_where(|open| open == main);
    }
}

/// Profiles stay readable.
#[unsafe(no_mangle)]
extern "C" fn apex_cleanup() {}

#[unsafe(no_mangle)]
extern "C" fn apex_dump(resets: bool) -> *const c_char {
    let answer = ask(Verb::Describe, 0, &[]);
    if resets {
        apex_reset(FUNCTION_ADDRESS, ptr::null());
    }
    type Strdup = extern "C" fn(*const c_char) -> *const c_char;
    // SAFETY: this is its type.
    let strdup = as_own_work(|| unsafe { Library::GLOBAL.find::<Strdup>(c"strdup") });
    strdup.map_or(ptr::null(), |strdup| strdup(answer.as_ref().map_or(c"", text_of).as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn apex_start(kind: c_int, identity: *const c_void) -> usize {
    begin(kind, identity, true)
}

#[unsafe(no_mangle)]
extern "C" fn apex_resume(kind: c_int, identity: *const c_void) -> usize {
    begin(kind, identity, false)
}

#[unsafe(no_mangle)]
extern "C" fn apex_stop(handle: usize) {
    let Some(timer) = timer_of(handle) else { return };
    let ticks = tasks::end_part(timer);
    if handle & IS_CALL != 0 {
        named::count(timer);
        ticks.inspect(|&ticks| tasks::record_duration(timer, ticks));
    }
}

#[unsafe(no_mangle)]
extern "C" fn apex_yield(handle: usize) {
    if let Some(timer) = timer_of(handle) {
        tasks::end_part(timer);
        yielded(timer).fetch_add((handle & IS_CALL != 0).into(), Relaxed);
    }
}

#[unsafe(no_mangle)]
extern "C" fn apex_reset(kind: c_int, identity: *const c_void) {
    if kind == FUNCTION_ADDRESS && identity.is_null() {
        control::reset_all();
        RESETS[0].fetch_add(1, Relaxed);
    } else if let Some(name) = name_of(kind, identity) {
        control::reset(Text::of(name));
        names::intern([name]).map(|it| RESETS[it.0 as usize % MAX_NAMES].fetch_add(1, Relaxed));
    }
}

#[unsafe(no_mangle)]
extern "C" fn apex_sample_value(name: *const c_char, value: f64) {
    let name = Text::c(name);
    let define = move || counters::define(name.required()?, b"", GROUP, false);
    counters::sample(id(name.name(Family::ApexCounter, define)), value);
}

#[unsafe(no_mangle)]
extern "C" fn apex_get_profile(kind: c_int, identity: *const c_void) -> *const Profile {
    name_of(kind, identity).and_then(refresh_profile).unwrap_or(ptr::null())
}

fn refresh_profile(name: &[u8]) -> Option<*const Profile> {
    let idle = |pick: fn(f64, f64) -> f64| {
        let answer = ask(Verb::ReadIdle, 0, &[])?;
        let total = pick(answer.figures.total, answer.figures.own);
        Some(Answer { figures: Figures { calls: 1, total, ..Figures::default() }, ..answer })
    };
    let Answer { figures, threads, .. } = match name {
        b"APEX Idle" => idle(|idle, _| idle),
        b"APEX Non-Idle" => idle(|_, busy| busy),
        b"APEX Idle Rate" => idle(|idle, busy| idle / (idle + busy).max(1.0)),
        _ => ask(Verb::Read, 0, name),
    }?;
    let index = names::intern([name])?.0 as usize % MAX_NAMES;
    let (calls, resets) = (figures.calls as f64, [0, index].map(|at| RESETS[at].load(Relaxed)));
    let profile = Profile {
        calls,
        stops: calls,
        accumulated: figures.total,
        inclusive_accumulated: figures.total,
        sum_squares: figures.squares,
        minimum: if figures.calls == 0 { f64::MAX } else { figures.min },
        maximum: figures.max,
        is_counter: figures.is_counter as c_int,
        papi_metrics_and_heap: [0.0; _],
        times_reset: resets[0].wrapping_add(resets[1]),
        num_threads: threads as usize,
        throttled: false,
    };
    let place = profiles()?.wrapping_add(index);
    // SAFETY: the mapping has room for every name.
    unsafe { place.write(profile) };
    Some(place)
}

fn profiles() -> Option<*mut Profile> {
    if PROFILES.load(Acquire).is_null() {
        let new = Mapping::anonymous(MAX_NAMES * size_of::<Profile>())?;
        if PROFILES.compare_exchange(ptr::null_mut(), new.address.cast(), AcqRel, Acquire).is_ok() {
            new.leak();
        }
    }
    Some(PROFILES.load(Acquire))
}

#[unsafe(no_mangle)]
extern "C" fn apex_register_thread(name: *const c_char) {
    if !Text::c(name).bytes().is_empty() {
        remarks::name_thread(Text::c(name));
    }
}

/// The collector sees a thread end.
#[unsafe(no_mangle)]
extern "C" fn apex_exit_thread() {}

/// A thread's state is measured.
#[unsafe(no_mangle)]
extern "C" fn apex_set_state(_state: c_int) {}

#[unsafe(no_mangle)]
extern "C" fn apex_send(_tag: u64, bytes: u64, _target: u64) {
    counters::message(0, bytes, 0);
}

#[unsafe(no_mangle)]
extern "C" fn apex_recv(_tag: u64, bytes: u64, _rank: u64, _thread: u64) {
    counters::message(1, bytes, 0);
}

#[unsafe(no_mangle)]
extern "C" fn apex_new_task(kind: c_int, identity: *const c_void, _id: u64) {
    timer(kind, identity).map(|task| tasks::count_birth(None, task));
}

#[unsafe(no_mangle)]
extern "C" fn apex_version() -> *const c_char {
    const VERSION: &[u8] = concat!("vtop ", env!("CARGO_PKG_VERSION"), "\0").as_bytes();
    CStr::from_bytes_until_nul(VERSION).unwrap_or_default().as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn apex_hardware_concurrency() -> u64 {
    let allowed = process::is_following().then(|| rustix::thread::sched_getaffinity(None).ok());
    allowed.flatten().map_or(1, |processors| processors.count().into())
}

#[unsafe(no_mangle)]
extern "C" fn apex_print_options() {
    report_unsupported("apex_print_options");
}

#[unsafe(no_mangle)]
extern "C" fn apex_register_custom_event(_name: *const c_char) -> c_int {
    static NEXT: AtomicI32 = AtomicI32::new(FIRST_CUSTOM_EVENT);
    NEXT.fetch_add(1, Relaxed)
}

/// Only policies hear of it.
#[unsafe(no_mangle)]
extern "C" fn apex_custom_event(_event: c_int, _data: *mut c_void) {}

#[unsafe(no_mangle)]
extern "C" fn apex_register_policy(_event: c_int, _policy: *const c_void) -> *mut c_void {
    report_unsupported("apex_register_policy");
    ptr::null_mut()
}

#[unsafe(no_mangle)]
extern "C" fn apex_register_periodic_policy(_period: u64, _policy: *const c_void) -> *mut c_void {
    report_unsupported("apex_register_periodic_policy");
    ptr::null_mut()
}

#[unsafe(no_mangle)]
extern "C" fn apex_deregister_policy(_policy: *mut c_void) {}
