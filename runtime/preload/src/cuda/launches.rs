//! Notes each launch in the ring of the thread that makes it, so that the collector finds it among
//! that thread's calls. CUPTI gives the launch and its work the same correlation id.

use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use vtop_abi::note::Topic;
use vtop_abi::nvidia::{CUPTI_API_ENTER, CUPTI_CB_DOMAIN_DRIVER_API, CallbackData};

use super::cupti::{Cupti, check};
use super::flusher::{self, Order};
use crate::{named, notes};

/// CUDA 13 has some 820.
const MAX_CALLBACKS: u32 = 2048;
/// The CUDA runtime launches through these too.
const LAUNCHES: [&str; 4] = ["cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset"];
/// A context takes what has not been flushed with it.
const ENDINGS: [&str; 2] = ["cuCtxDestroy", "cuDevicePrimaryCtxReset"];

static SUBSCRIBER: AtomicUsize = AtomicUsize::new(0);
static IS_ENDING: [AtomicBool; MAX_CALLBACKS as usize] = [const { AtomicBool::new(false) }; _];
/// CUPTI promises ids only while it records the API's calls, which costs each of them time.
pub static LACKS_IDS: AtomicBool = AtomicBool::new(false);

pub fn subscribe(cupti: &Cupti) -> Result<(), u32> {
    let mut subscriber = 0;
    check((cupti.subscribe)(&mut subscriber, on_call, 0))?;
    SUBSCRIBER.store(subscriber, Relaxed);
    // By name, which also finds the ways to launch that later versions add.
    for id in 1..MAX_CALLBACKS {
        let mut name = ptr::null();
        if (cupti.callback_name)(CUPTI_CB_DOMAIN_DRIVER_API, id, &mut name) == 0 && !name.is_null()
        {
            // SAFETY: CUPTI returns a static string.
            let name = unsafe { CStr::from_ptr(name) }.to_bytes();
            let is_among = |all: &[&str]| all.iter().any(|it| name.starts_with(it.as_bytes()));
            if is_among(&LAUNCHES) || is_among(&ENDINGS) {
                IS_ENDING[id as usize].store(is_among(&ENDINGS), Relaxed);
                (cupti.enable_callback)(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
            }
        }
    }
    Ok(())
}

pub fn unsubscribe(cupti: &Cupti) {
    (cupti.unsubscribe)(SUBSCRIBER.load(Relaxed));
}

extern "C" fn on_call(_: usize, _domain: u32, id: u32, call: &CallbackData) {
    if call.site != CUPTI_API_ENTER {
        return;
    }
    if IS_ENDING.get(id as usize).is_some_and(|it| it.load(Relaxed)) {
        flusher::give(Order::Hurry);
    } else if call.correlation == 0 {
        LACKS_IDS.store(true, Relaxed);
    } else {
        let region = named::innermost().map(|name| u64::from(name.0));
        notes::write(Topic::GpuLaunch, call.correlation.into(), region.as_slice());
    }
}
