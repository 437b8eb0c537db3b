//! All that depends on the processor.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use vtop_abi::segment::{MAX_SITES, THUNK_BYTES};

#[cfg(target_arch = "aarch64")]
pub use self::aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use self::x86_64::*;

#[inline]
pub fn thunk_entry(site: u32) -> u64 {
    thunks() + u64::from(site) * THUNK_BYTES as u64
}

#[inline]
pub fn thunk_return_point(site: u32) -> u64 {
    thunk_entry(site) + RETURN_POINT
}

/// The site whose thunk holds `address`.
#[inline]
pub fn thunk_site(address: u64) -> Option<u32> {
    let site = address.wrapping_sub(thunks()) / THUNK_BYTES as u64;
    (site < MAX_SITES as u64).then_some(site as u32)
}
