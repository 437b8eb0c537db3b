//! Asks the driver which devices there are.

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::Ordering::{Relaxed, Release};

use vtop_abi::gpu::{Device, Gpu};

use super::cupti::check;
use crate::libraries::Library;
use crate::names;

type GetDevice = extern "C" fn(&mut c_int, c_int) -> u32;

fn driver() -> Option<(Library, GetDevice)> {
    let driver = Library::loaded(c"libcuda.so.1")?;
    // SAFETY: this is its type in <cuda.h>.
    Some((driver, unsafe { driver.find(c"cuDeviceGet") }?))
}

pub fn is_driver_running() -> bool {
    driver().is_some_and(|(_, get)| get(&mut 0, 0) == 0)
}

/// CUPTI's callbacks may not call the driver, so this is for a thread of vtop's.
pub fn describe(gpu: &Gpu) -> Option<()> {
    let (driver, get) = driver().filter(|_| is_driver_running())?;
    // SAFETY: these are their types in <cuda.h>.
    let (get_name, get_uuid) = unsafe {
        (
            driver.find::<extern "C" fn(*mut c_char, c_int, c_int) -> u32>(c"cuDeviceGetName")?,
            driver.find::<extern "C" fn(&mut [u8; 16], c_int) -> u32>(c"cuDeviceGetUuid_v2")?,
        )
    };
    for (ordinal, Device { uuid, name }) in (0..).zip(&gpu.devices) {
        let (mut device, mut own_uuid, mut own_name) = (0, [0; 16], [0_u8; 128]);
        if get(&mut device, ordinal) != 0 {
            break;
        }
        check(get_uuid(&mut own_uuid, device)).ok()?;
        check(get_name(own_name.as_mut_ptr().cast(), own_name.len() as c_int, device)).ok()?;
        uuid.iter().zip(own_uuid).for_each(|(to, byte)| to.store(byte, Relaxed));
        name.store(
            names::intern([CStr::from_bytes_until_nul(&own_name).ok()?.to_bytes()])?.0,
            Relaxed,
        );
    }
    gpu.has_devices.store(1, Release);
    Some(())
}
