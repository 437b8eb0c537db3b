//! Notes each launch in the ring of the thread that makes it, so that the collector finds it among
//! that thread's calls. CUPTI gives the launch and its work the same correlation id.

use core::ffi::{CStr, c_char, c_int};
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use vtop_abi::gpu::Device;
use vtop_abi::note::Topic;
use vtop_abi::nvidia::{CUPTI_API_ENTER, CUPTI_CB_DOMAIN_DRIVER_API, CallbackData};

use super::cupti::{Cupti, check};
use crate::libraries::{self, Library};
use crate::{named, names, notes};

/// CUDA 13 has some 820.
const MAX_CALLBACKS: u32 = 2048;
/// The CUDA runtime launches through these too.
const LAUNCHES: [&str; 4] = ["cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset"];

static SUBSCRIBER: AtomicUsize = AtomicUsize::new(0);
static HAS_DEVICES: AtomicBool = AtomicBool::new(false);

pub fn subscribe(cupti: &Cupti) -> Result<(), u32> {
    let mut subscriber = 0;
    check((cupti.subscribe)(&mut subscriber, on_call, 0))?;
    SUBSCRIBER.store(subscriber, Relaxed);
    HAS_DEVICES.store(false, Relaxed);
    // By name, which also finds the ways to launch that later versions add.
    for id in 1..MAX_CALLBACKS {
        let mut name = ptr::null();
        if (cupti.callback_name)(CUPTI_CB_DOMAIN_DRIVER_API, id, &mut name) == 0 && !name.is_null()
        {
            // SAFETY: CUPTI returns a static string.
            let name = unsafe { CStr::from_ptr(name) }.to_bytes();
            if LAUNCHES.iter().any(|prefix| name.starts_with(prefix.as_bytes())) {
                (cupti.enable_callback)(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
            }
        }
    }
    Ok(())
}

pub fn unsubscribe(cupti: &Cupti) {
    (cupti.unsubscribe)(SUBSCRIBER.load(Relaxed));
}

extern "C" fn on_call(_: usize, _domain: u32, _id: u32, call: &CallbackData) {
    if call.site == CUPTI_API_ENTER {
        let region = named::innermost().map(|name| u64::from(name.0));
        notes::write(Topic::GpuLaunch, call.correlation.into(), region.as_slice());
        // The driver cannot be asked while it is starting.
        if !HAS_DEVICES.load(Relaxed) && !HAS_DEVICES.swap(true, Relaxed) {
            libraries::as_own_work(describe_devices);
        }
    }
}

type GetDevice = extern "C" fn(&mut c_int, c_int) -> u32;

fn driver() -> Option<(Library, GetDevice)> {
    let driver = Library::loaded(c"libcuda.so.1")?;
    // SAFETY: this is its type in <cuda.h>.
    Some((driver, unsafe { driver.find(c"cuDeviceGet") }?))
}

pub fn is_driver_running() -> bool {
    driver().is_some_and(|(_, get)| get(&mut 0, 0) == 0)
}

fn describe_devices() -> Option<()> {
    let (driver, get) = driver()?;
    // SAFETY: these are their types in <cuda.h>.
    let (get_name, get_uuid) = unsafe {
        (
            driver.find::<extern "C" fn(*mut c_char, c_int, c_int) -> u32>(c"cuDeviceGetName")?,
            driver.find::<extern "C" fn(&mut [u8; 16], c_int) -> u32>(c"cuDeviceGetUuid_v2")?,
        )
    };
    for (ordinal, Device { uuid, name }) in (0..).zip(&super::shared()?.devices) {
        let (mut device, mut own_uuid, mut own_name) = (0, [0; 16], [0_u8; 128]);
        check(get(&mut device, ordinal)).ok()?;
        check(get_uuid(&mut own_uuid, device)).ok()?;
        check(get_name(own_name.as_mut_ptr().cast(), own_name.len() as c_int, device)).ok()?;
        uuid.iter().zip(own_uuid).for_each(|(to, byte)| to.store(byte, Relaxed));
        name.store(
            names::intern([CStr::from_bytes_until_nul(&own_name).ok()?.to_bytes()])?.0,
            Release,
        );
    }
    Some(())
}
