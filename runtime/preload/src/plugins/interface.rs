//! VampirTrace's interface of a counter plugin, as `vt_plugin_cntr.h` declares it.

use core::ffi::{c_char, c_void};

pub const SYNCHRONOUS: i32 = 0;
pub const EVENT: i32 = 1;
pub const POST_MORTEM: i32 = 2;
pub const CALLBACK: i32 = 3;

pub const PER_THREAD: i32 = 0;
pub const PER_PROCESS: i32 = 1;
pub const PER_HOST: i32 = 2;
pub const ONCE: i32 = 3;

pub const CALLBACK_OK: i32 = 0;
pub const CALLBACK_BUFFER_FULL: i32 = 1;
pub const CALLBACK_TRACE_OFF: i32 = 2;

pub type Callback = extern "C" fn(*const c_void, TimedValue) -> i32;

#[repr(C)]
pub struct Info {
    version: u32,
    pub functions: Functions,
    reserved: [u64; 100],
}

const _: () = assert!(size_of::<Info>() == 904);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Functions {
    pub init: Option<extern "C" fn() -> i32>,
    pub get_event_info: Option<extern "C" fn(*mut c_char) -> *const MetricInfo>,
    pub add_counter: Option<extern "C" fn(*mut c_char) -> i32>,
    pub enable_counter: Option<extern "C" fn(i32) -> i32>,
    pub disable_counter: Option<extern "C" fn(i32) -> i32>,
    pub is_thread_registered: Option<extern "C" fn() -> i32>,
    pub scope: i32,
    pub kind: i32,
    pub get_current_value: Option<extern "C" fn(i32) -> u64>,
    pub set_clock: Option<extern "C" fn(extern "C" fn() -> u64)>,
    pub get_all_values: Option<extern "C" fn(i32, &mut *const TimedValue) -> u64>,
    pub set_callback_function: Option<extern "C" fn(*const c_void, i32, Callback) -> i32>,
    pub finalize: Option<extern "C" fn()>,
}

impl Functions {
    /// What makes it unusable, if anything does.
    pub fn flaw(&self) -> Option<&'static str> {
        let (has_values, lack) = match self.kind {
            SYNCHRONOUS => (self.get_current_value.is_some(), "it has no get_current_value"),
            EVENT | POST_MORTEM => (self.get_all_values.is_some(), "it has no get_all_values"),
            CALLBACK => (self.set_callback_function.is_some(), "it has no set_callback_function"),
            _ => (false, "its synch is none of the four kinds"),
        };
        let checks = [
            (self.init.is_some(), "it has no init"),
            (self.get_event_info.is_some(), "it has no get_event_info"),
            (self.add_counter.is_some(), "it has no add_counter"),
            ((PER_THREAD..=ONCE).contains(&self.scope), "its run_per is none of the four scopes"),
            (has_values, lack),
            (
                self.kind == SYNCHRONOUS || self.set_clock.is_some(),
                "it has no set_pform_wtime_function",
            ),
        ];
        checks.into_iter().find_map(|(is_right, flaw)| (!is_right).then_some(flaw))
    }

    pub fn owns_this_thread(&self) -> bool {
        self.is_thread_registered.is_some_and(|is_registered| is_registered() != 0)
    }
}

#[repr(C)]
pub struct MetricInfo {
    pub name: *mut c_char,
    pub unit: *const c_char,
    pub properties: Properties,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Properties(u32);

impl Properties {
    const ACCUMULATED: u32 = 1;
    const SIGNED: u32 = 64;
    const FLOAT: u32 = 256;
    const DOUBLE: u32 = 512;

    /// Whether it is a whole number that only rises.
    pub fn is_count(self) -> bool {
        self.0 & (Self::ACCUMULATED | Self::FLOAT | Self::DOUBLE) == Self::ACCUMULATED
    }

    pub fn value(self, bits: u64) -> f64 {
        match () {
            () if self.0 & Self::DOUBLE != 0 => f64::from_bits(bits),
            () if self.0 & Self::FLOAT != 0 => f32::from_bits(bits as u32).into(),
            () if self.0 & Self::SIGNED != 0 => bits as i64 as f64,
            () => bits as f64,
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct TimedValue {
    pub ticks: u64,
    pub bits: u64,
}
