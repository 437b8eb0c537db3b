//! vtop's user API. The first call looks for vtop in the process. Without it, each later call is one
//! branch.
//!
//! ```
//! let queue = vtop_api::Level::new("queue", "jobs", "Scheduler");
//! let _region = vtop_api::scope("solve");
//! queue.sample(3.0);
//! ```
//!
//! The functions are inlined even in a debug build, so that they are no regions themselves.

#![expect(unsafe_code, reason = "it calls into libvtop.so")]

use std::ffi::{c_char, c_void};
use std::marker::PhantomData;
use std::panic::Location;
use std::pin::Pin;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::task::{Context, Poll};

#[derive(Clone, Copy)]
#[repr(C)]
struct Text<'a>(*const u8, usize, PhantomData<&'a str>);

#[inline(always)]
fn text(string: &str) -> Text<'_> {
    Text(string.as_ptr(), string.len(), PhantomData)
}

/// `struct vtop_api` of `vtop.h`.
#[repr(C)]
struct Api {
    define_region: extern "C" fn(Text, Text, Text, u32) -> u32,
    enter: extern "C" fn(u32),
    leave: extern "C" fn(u32),
    begin: extern "C" fn(Text, *const c_char, u32) -> u32,
    end: extern "C" fn(Text),
    task_create: extern "C" fn(&mut Task, Text, Option<&Task>),
    task_run: extern "C" fn(&mut Task),
    task_yield: extern "C" fn(&mut Task),
    task_end: extern "C" fn(&mut Task),
    define_counter: extern "C" fn(Text, Text, Text, i32) -> u32,
    sample: extern "C" fn(u32, f64),
    add: extern "C" fn(u32, u64),
    message: extern "C" fn(i32, u64, u64),
    marker: extern "C" fn(Text),
    name_thread: extern "C" fn(Text),
    set_tracing: extern "C" fn(i32),
    set_thread_tracing: extern "C" fn(i32),
    is_tracing: extern "C" fn() -> i32,
    reset: extern "C" fn(Text),
    reset_all: extern "C" fn(),
    read: extern "C" fn(Text, &mut Profile) -> i32,
}

const UNKNOWN: *mut Api = ptr::dangling_mut();
/// Null if there is no vtop.
static API: AtomicPtr<Api> = AtomicPtr::new(UNKNOWN);

#[inline(always)]
fn api() -> Option<&'static Api> {
    let known = API.load(Relaxed);
    if known.is_null() {
        return None;
    }
    // SAFETY: it is null or the table of a library that is never unloaded.
    unsafe { if known == UNKNOWN { look_for_vtop() } else { known }.as_ref() }
}

#[cold]
fn look_for_vtop() -> *mut Api {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    let found = {
        unsafe extern "C" {
            fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
        }
        // SAFETY: a null library is the global scope.
        unsafe { dlsym(ptr::null_mut(), c"vtop_api_1".as_ptr()) }
    };
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    let found = ptr::null_mut::<c_void>();
    API.store(found.cast(), Relaxed);
    found.cast()
}

/// Calls a function of the table, or gives the default.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        match api() {
            Some(api) => (api.$function)($($argument),*),
            None => Default::default(),
        }
    };
}

/// A region that ends when this is dropped, in the thread that began it.
#[must_use = "the region ends at once"]
pub struct Scope(u32, PhantomData<*const ()>);

impl Drop for Scope {
    #[inline(always)]
    fn drop(&mut self) {
        call!(leave(self.0))
    }
}

#[inline(always)]
pub fn scope(name: &str) -> Scope {
    Scope(call!(begin(text(name), ptr::null(), 0)), PhantomData)
}

/// A region with a group and a place in the source.
#[derive(Clone, Copy, Debug)]
pub struct Region(u32);

impl Region {
    #[inline(always)]
    #[track_caller]
    pub fn new(name: &str, group: &str) -> Self {
        let place = Location::caller();
        Self(call!(define_region(text(name), text(group), text(place.file()), place.line())))
    }

    #[inline(always)]
    pub fn enter(self) -> Scope {
        let () = call!(enter(self.0));
        Scope(self.0, PhantomData)
    }
}

/// Work that yields and goes on in any thread, and is one call.
#[derive(Debug)]
#[repr(C)]
pub struct Task([u64; 3]);

impl Task {
    /// Without a `parent`, it is the region or task that the thread is in.
    #[inline(always)]
    pub fn new(name: &str, parent: Option<&Self>) -> Self {
        let mut task = Self([0; 3]);
        let () = call!(task_create(&mut task, text(name), parent));
        task
    }

    /// Starts it, or goes on with it.
    #[inline(always)]
    pub fn run(&mut self) {
        call!(task_run(self))
    }

    #[inline(always)]
    pub fn yield_now(&mut self) {
        call!(task_yield(self))
    }

    #[inline(always)]
    pub fn end(&mut self) {
        call!(task_end(self))
    }

    /// Makes each poll of `future` a stretch of this task.
    #[inline(always)]
    pub fn follow<F: Future>(self, future: F) -> Followed<F> {
        Followed { task: self, future }
    }
}

/// See [`Task::follow`].
pub struct Followed<F> {
    task: Task,
    future: F,
}

impl<F: Future> Future for Followed<F> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        /// Ends the stretch also if the future panics.
        struct Running<'a>(&'a mut Task, bool);
        impl Drop for Running<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                if self.1 { self.0.yield_now() } else { self.0.end() }
            }
        }
        // SAFETY: the future is not moved, here or anywhere else.
        let (task, future) = unsafe {
            let Self { task, future } = self.get_unchecked_mut();
            (task, Pin::new_unchecked(future))
        };
        task.run();
        let mut running = Running(task, false);
        let poll = future.poll(context);
        running.1 = poll.is_pending();
        poll
    }
}

/// A value that is sampled, such as the length of a queue.
#[derive(Clone, Copy, Debug)]
pub struct Level(u32);

impl Level {
    /// `unit` and `group` may be empty.
    #[inline(always)]
    pub fn new(name: &str, unit: &str, group: &str) -> Self {
        Self(call!(define_counter(text(name), text(unit), text(group), 0)))
    }

    #[inline(always)]
    pub fn sample(self, value: f64) {
        call!(sample(self.0, value))
    }
}

/// A count that each thread adds to.
#[derive(Clone, Copy, Debug)]
pub struct Sum(u32);

impl Sum {
    /// `unit` and `group` may be empty.
    #[inline(always)]
    pub fn new(name: &str, unit: &str, group: &str) -> Self {
        Self(call!(define_counter(text(name), text(unit), text(group), 1)))
    }

    #[inline(always)]
    pub fn increase(self, amount: u64) {
        call!(add(self.0, amount))
    }
}

/// Unless `id` is zero, an arrow joins this to the [`received`] that has the same one.
#[inline(always)]
pub fn sent(bytes: u64, id: u64) {
    call!(message(0, bytes, id))
}

#[inline(always)]
pub fn received(bytes: u64, id: u64) {
    call!(message(1, bytes, id))
}

#[inline(always)]
pub fn marker(note: &str) {
    call!(marker(text(note)))
}

#[inline(always)]
pub fn name_thread(name: &str) {
    call!(name_thread(text(name)))
}

/// For the whole run.
#[inline(always)]
pub fn set_tracing(is_on: bool) {
    call!(set_tracing(is_on as i32))
}

#[inline(always)]
pub fn set_thread_tracing(is_on: bool) {
    call!(set_thread_tracing(is_on as i32))
}

#[inline(always)]
pub fn is_tracing() -> bool {
    let answer: i32 = call!(is_tracing());
    answer != 0
}

/// Starts the live figures of a region, task, function or counter afresh.
#[inline(always)]
pub fn reset(name: &str) {
    call!(reset(text(name)))
}

#[inline(always)]
pub fn reset_all() {
    call!(reset_all())
}

/// Times are in nanoseconds. For a level, `calls` counts its samples and `own` is the last one.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Profile {
    pub calls: u64,
    pub total: f64,
    pub own: f64,
    pub min: f64,
    pub max: f64,
    pub sum_of_squares: f64,
    is_counter: u32,
    is_estimate: u32,
}

impl Profile {
    pub fn is_counter(&self) -> bool {
        self.is_counter != 0
    }

    pub fn is_estimate(&self) -> bool {
        self.is_estimate != 0
    }
}

/// `None` if there is no vtop, or no such name.
#[inline(always)]
pub fn read(name: &str) -> Option<Profile> {
    let mut profile = Profile::default();
    let found: i32 = call!(read(text(name), &mut profile));
    (found != 0).then_some(profile)
}
