//! The one symbol that `vtop.h`, the Fortran module and the Rust crate look for.

use core::ffi::c_char;

use vtop_abi::user::Figures;

use super::tasks::{self, Task};
use super::text::Text;
use super::{control, counters, regions, remarks};

/// Programs are compiled against this layout, so it is frozen. More functions need another table.
#[repr(C)]
struct Table {
    define_region: extern "C" fn(Text, Text, Text, i32) -> u32,
    enter: extern "C" fn(u32),
    leave: extern "C" fn(u32),
    begin: extern "C" fn(Text, *const c_char, i32) -> u32,
    end: extern "C" fn(Text),
    task_create: unsafe extern "C" fn(*mut Task, Text, *const Task),
    task_run: extern "C" fn(Option<&mut Task>),
    task_yield: extern "C" fn(Option<&mut Task>),
    task_end: extern "C" fn(Option<&mut Task>),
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
    read: extern "C" fn(Text, Option<&mut Figures>) -> i32,
}

#[unsafe(export_name = "vtop_api_1")]
static TABLE: Table = Table {
    define_region: regions::define_region,
    enter: regions::enter_region,
    leave: regions::leave_region,
    begin: regions::begin,
    end: regions::end,
    task_create: tasks::create,
    task_run: tasks::run,
    task_yield: tasks::r#yield,
    task_end: tasks::end,
    define_counter: counters::define_counter,
    sample: counters::sample,
    add: counters::add,
    message: counters::message,
    marker: remarks::marker,
    name_thread: remarks::name_thread,
    set_tracing: control::set_tracing,
    set_thread_tracing: control::set_thread_tracing,
    is_tracing: control::is_tracing,
    reset: control::reset,
    reset_all: control::reset_all,
    read: control::read,
};
