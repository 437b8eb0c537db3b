//! The tool for LLVM's runtime. The numbers and signatures are those of `<omp-tools.h>`.
//!
//! The runtime takes one tool, from whichever `ompt_start_tool` it finds first. vtop wraps them all
//! and exports none, so it only ever steps in where the program has no tool of its own.

use core::cell::Cell;
use core::ffi::{c_char, c_int, c_void};
use core::ptr;

use vtop_abi::openmp::Kind;
use vtop_abi::segment::Fault;

use super::places::{Key, name_at};
use super::{begin_idle, end, end_idle, end_if_innermost, end_leftovers, end_parallel};
use super::{is_task, is_worksharing};
use crate::libraries::{self, Library};
use crate::wrappers::Wrapped;
use crate::{arch, named, process};

const BEGIN: c_int = 1;

/// What OMPT does not tell, and wrappers note on the way into the runtime. Zero once it is used.
#[repr(C)]
pub struct Noted {
    arguments: [Cell<usize>; 3],
    is_locking: Cell<bool>,
}

/// A body names its construct better than a return address does, which a tail call loses and
/// inlining multiplies.
pub const PARALLEL_BODY: usize = 0;
pub const TASK_BODY: usize = 1;
/// Older runtimes report a test of a lock as a wait, which may never end.
pub const TESTED_LOCK: usize = 2;

#[inline]
fn noted() -> &'static Noted {
    &arch::thread_local().openmp
}

#[inline]
fn by_body(kind: Kind, body: usize, return_address: usize) -> Key {
    match noted().arguments[body].take() {
        0 => Key::returning_to(kind, return_address),
        function => Key::of_body(kind, function),
    }
}

/// The word that the runtime keeps for the tool with each parallel region and task.
#[derive(Clone, Copy)]
#[repr(C)]
struct Data {
    /// The low half of the return address of a parallel region.
    returns_to: u32,
    place: u16,
    state: u16,
}

impl Data {
    const FIRST_THREAD: u16 = 1;
    const WORKER: u16 = 2;
    const NEW_TASK: u16 = 3;
    const RUNNING_TASK: u16 = 4;
    const SUSPENDED_TASK: u16 = 5;

    /// All zeroes, which the tool then ignores, if there is no room for the key.
    #[inline]
    fn new(key: Key, return_address: usize, state: u16) -> Self {
        let Some(place) = key.place() else {
            process::report(Fault::NamesFull);
            return Self { returns_to: 0, place: 0, state: 0 };
        };
        Self { returns_to: return_address as u32, place: place as u16, state }
    }

    #[inline]
    fn key(self) -> Key {
        Key::at(self.place.into())
    }

    #[inline]
    fn begin(self) {
        named::begin(name_at(self.place.into()));
    }
}

type Word<'a> = Option<&'a Cell<Data>>;

#[inline]
fn in_state(word: Word<'_>, state: u16) -> Option<Data> {
    word.map(Cell::get).filter(|data| data.state == state)
}

#[repr(C)]
struct Tool {
    initialize: extern "C" fn(extern "C" fn(*const c_char) -> Option<SetCallback>) -> c_int,
    finalize: extern "C" fn(),
    /// The runtime may write to it.
    data: core::sync::atomic::AtomicU64,
}

type SetCallback = extern "C" fn(c_int, *const ()) -> c_int;

static TOOL: Tool = Tool { initialize, finalize, data: core::sync::atomic::AtomicU64::new(0) };

pub extern "C" fn start_tool(version: usize, runtime: usize, call: Wrapped) -> usize {
    let own = ptr::from_ref(&TOOL) as usize;
    match call.original()(version, runtime, 0) {
        0 if libraries::as_own_work(may_find_another) => 0,
        0 => own,
        found => {
            if found != own {
                process::report(Fault::OpenMpToolTaken);
            }
            found
        }
    }
}

/// The runtime goes on to the libraries that the user has listed, and to ThreadSanitizer's tool.
fn may_find_another() -> bool {
    type Getenv = extern "C" fn(*const c_char) -> Option<&'static c_char>;
    // SAFETY: this is the type of `getenv`, and the other is not used.
    let (getenv, sanitizer) = unsafe {
        let global = Library::GLOBAL;
        (global.find::<Getenv>(c"getenv"), global.find::<*const c_void>(c"__tsan_init"))
    };
    let listed = getenv.and_then(|getenv| getenv(c"OMP_TOOL_LIBRARIES".as_ptr()));
    sanitizer.is_some() || listed.is_some_and(|&first| first != 0)
}

extern "C" fn initialize(look_up: extern "C" fn(*const c_char) -> Option<SetCallback>) -> c_int {
    let Some(set_callback) = look_up(c"ompt_set_callback".as_ptr()) else { return 0 };
    for (event, callback) in [
        (3, parallel_begin as *const ()),
        (4, parallel_end as _),
        (5, task_create as _),
        (6, task_schedule as _),
        (7, implicit_task as _),
        (16, sync_region_wait as _),
        (20, work as _),
        (26, mutex_acquire as _),
        (27, mutex_acquired as _),
        // The owner of a nestable lock has taken it again, or given it back.
        (28, mutex_acquired as _),
    ] {
        set_callback(event, callback);
    }
    1
}

extern "C" fn finalize() {}

extern "C" fn parallel_begin(
    _task: usize,
    _frame: usize,
    region: Word<'_>,
    _threads: u32,
    flags: c_int,
    return_address: usize,
) {
    const LEAGUE: c_int = 0x4000_0000;
    // The runtime makes regions of its own for `teams`, and those have no address.
    if let Some(region) = region.filter(|_| flags & LEAGUE == 0 && return_address != 0) {
        let key = by_body(Kind::Parallel, PARALLEL_BODY, return_address);
        region.set(Data::new(key, return_address, Data::FIRST_THREAD));
        in_state(Some(region), Data::FIRST_THREAD).inspect(|region| region.begin());
    }
}

extern "C" fn parallel_end(region: Word<'_>) {
    in_state(region, Data::FIRST_THREAD).inspect(|_| end_parallel());
}

/// A worker's end is reported only when it is next needed, so its barrier stands for that.
extern "C" fn implicit_task(endpoint: c_int, region: Word<'_>, task: Word<'_>, _: u32, index: u32) {
    let region = in_state(region.filter(|_| endpoint == BEGIN), Data::FIRST_THREAD);
    let Some((region, task)) = region.zip(task) else { return };
    if index == 0 {
        task.set(region);
    } else {
        task.set(Data { state: Data::WORKER, ..region });
        end_idle();
        region.begin();
    }
}

extern "C" fn sync_region_wait(
    kind: c_int,
    endpoint: c_int,
    _region: usize,
    task: Word<'_>,
    return_address: usize,
) {
    const BARRIER_IMPLICIT: c_int = 2;
    const TASKWAIT: c_int = 5;
    const TASKGROUP: c_int = 6;
    const REDUCTION: c_int = 7;
    const BARRIER_IMPLICIT_PARALLEL: c_int = 9;
    let wait = match kind {
        TASKWAIT => Kind::Taskwait,
        TASKGROUP => Kind::Taskgroup,
        REDUCTION => return,
        _ => Kind::Barrier,
    };
    if endpoint != BEGIN {
        end_leftovers();
        end_if_innermost(|open| open == wait || open == Kind::Join);
        return;
    }
    if wait != Kind::Barrier {
        return named::begin(Key::returning_to(wait, return_address).name());
    }
    end_leftovers();
    // Older runtimes give all implicit barriers one kind, and the last one the region's own address.
    let is_last = |address: u32| {
        kind == BARRIER_IMPLICIT_PARALLEL
            || (kind == BARRIER_IMPLICIT && return_address as u32 == address)
    };
    match task.map(Cell::get) {
        Some(Data { state: Data::WORKER, .. }) if is_last(0) => begin_idle(),
        Some(region @ Data { state: Data::FIRST_THREAD, .. }) if is_last(region.returns_to) => {
            named::begin(region.key().with(Kind::Join).name());
        }
        Some(Data { state: 0, .. }) if is_last(0) => {}
        _ => named::begin(Key::returning_to(wait, return_address).name()),
    }
}

extern "C" fn work(
    kind: c_int,
    endpoint: c_int,
    _region: usize,
    _task: usize,
    _count: u64,
    return_address: usize,
) {
    const LOOP: c_int = 1;
    const SECTIONS: c_int = 2;
    const TASKLOOP: c_int = 7;
    const LOOP_STATIC: c_int = 10;
    const LOOP_OTHER: c_int = 13;
    let kind = match kind {
        LOOP | LOOP_STATIC..=LOOP_OTHER => Kind::Loop,
        SECTIONS => Kind::Sections,
        // Its tasks are copies of the one that was noted, made by any thread.
        TASKLOOP => return noted().arguments[TASK_BODY].set(0),
        _ => return,
    };
    if endpoint == BEGIN {
        named::begin(Key::returning_to(kind, return_address).name());
    } else {
        end_if_innermost(is_worksharing);
    }
}

extern "C" fn task_create(
    _parent: usize,
    _frame: usize,
    task: Word<'_>,
    flags: c_int,
    _has_dependences: c_int,
    return_address: usize,
) {
    const EXPLICIT: c_int = 4;
    if let Some(task) = task.filter(|_| flags & EXPLICIT != 0) {
        task.set(Data::new(by_body(Kind::Task, TASK_BODY, return_address), 0, Data::NEW_TASK));
    }
}

extern "C" fn task_schedule(prior: Word<'_>, status: c_int, next: Word<'_>) {
    const COMPLETE: c_int = 1;
    const YIELD: c_int = 2;
    const CANCEL: c_int = 3;
    const DETACH: c_int = 4;
    const SWITCH: c_int = 7;
    let change = |task: Word<'_>, from, to| {
        let data = in_state(task, from)?;
        task?.set(Data { state: to, ..data });
        Some(data)
    };
    if matches!(status, YIELD | SWITCH) {
        if let Some(new) = change(next, Data::NEW_TASK, Data::RUNNING_TASK) {
            return new.begin();
        }
        if let Some(resumed) = change(next, Data::SUSPENDED_TASK, Data::RUNNING_TASK) {
            return named::begin(resumed.key().with(Kind::ResumedTask).name());
        }
    }
    // A switch to a task that is running already: an untied one hands the thread back.
    if matches!(status, COMPLETE | CANCEL | DETACH | SWITCH)
        && change(prior, Data::RUNNING_TASK, Data::SUSPENDED_TASK).is_some()
    {
        end_if_innermost(is_task);
    }
}

extern "C" fn mutex_acquire(kind: c_int, _hint: u32, _how: u32, _lock: u64, return_address: usize) {
    let is_test = noted().arguments[TESTED_LOCK].take() != 0;
    let kind = match kind {
        1 | 3 if !is_test => Kind::Lock,
        5 => Kind::Critical,
        6 => Kind::Atomic,
        7 => Kind::Ordered,
        _ => return,
    };
    noted().is_locking.set(true);
    named::begin(Key::returning_to(kind, return_address).name());
}

extern "C" fn mutex_acquired() {
    if noted().is_locking.take() {
        end(|kind| matches!(kind, Kind::Lock | Kind::Critical | Kind::Atomic | Kind::Ordered));
    }
}
