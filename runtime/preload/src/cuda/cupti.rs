//! The few functions of libcupti that the runtime calls, as `<cupti.h>` declares them.

use core::cell::UnsafeCell;
use core::ffi::{c_char, c_void};

use vtop_abi::gpu::State;
use vtop_abi::nvidia::CallbackData;

use crate::libraries::Library;

/// CUDA 12.0, and the last of CUDA 13.
const VERSIONS: core::ops::RangeInclusive<u32> = 18..=139_999;

pub type Request = extern "C" fn(&mut *mut u8, &mut usize, &mut usize);
pub type Complete = extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);
pub type Callback = extern "C" fn(usize, u32, u32, &CallbackData);

macro_rules! functions {
    ($($field:ident = $name:literal ($($argument:ty),*);)+) => {
        /// Each returns a `CUptiResult`.
        pub struct Cupti {
            $(pub $field: extern "C" fn($($argument),*) -> u32,)+
        }

        fn find_all(library: Library) -> Option<Cupti> {
            // SAFETY: the fields have the functions' types.
            Some(Cupti { $($field: unsafe { library.find($name) }?,)+ })
        }
    };
}

functions! {
    version = c"cuptiGetVersion" (&mut u32);
    timestamp = c"cuptiGetTimestamp" (&mut u64);
    subscribe = c"cuptiSubscribe" (&mut usize, Callback, usize);
    unsubscribe = c"cuptiUnsubscribe" (usize);
    callback_name = c"cuptiGetCallbackName" (u32, u32, &mut *const c_char);
    enable_callback = c"cuptiEnableCallback" (u32, usize, u32, u32);
    register_callbacks = c"cuptiActivityRegisterCallbacks" (Request, Complete);
    enable = c"cuptiActivityEnable" (u32);
    disable = c"cuptiActivityDisable" (u32);
    flush_all = c"cuptiActivityFlushAll" (u32);
    next_record = c"cuptiActivityGetNextRecord" (*mut u8, usize, &mut *const u64);
    dropped_records = c"cuptiActivityGetNumDroppedRecords" (*mut c_void, u32, &mut usize);
}

struct Loaded(UnsafeCell<Option<Cupti>>);

// SAFETY: it is written by the one thread that starts tracing, before anything can read it.
unsafe impl Sync for Loaded {}

static LOADED: Loaded = Loaded(UnsafeCell::new(None));

impl Cupti {
    pub fn load(library: Library) -> Result<&'static Self, (State, u32)> {
        let (cupti, mut version) = (find_all(library).ok_or((State::UnknownVersion, 0))?, 0);
        check((cupti.version)(&mut version)).map_err(|error| (State::Refused, error))?;
        if !VERSIONS.contains(&version) {
            return Err((State::UnknownVersion, version));
        }
        // SAFETY: see `Loaded`.
        Ok(unsafe { &mut *LOADED.0.get() }.insert(cupti))
    }

    pub fn get() -> Option<&'static Self> {
        // SAFETY: see `Loaded`.
        unsafe { &*LOADED.0.get() }.as_ref()
    }
}

pub fn check(result: u32) -> Result<(), u32> {
    if result == 0 { Ok(()) } else { Err(result) }
}
