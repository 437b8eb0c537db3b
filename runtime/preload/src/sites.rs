//! Sites: each pair of a function and an address that it returns to gets a thunk, once and for good.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use vtop_abi::segment::{CALIBRATION_SLOT, Control, Fault, MAX_SITES, Site, SiteInfo};

use crate::{arch, modules, process};

/// The thunks read this copy. The one in shared memory is for the collector.
pub static SITES: [Site; MAX_SITES] =
    [const { Site { return_address: AtomicU64::new(0), info: AtomicU64::new(0) } }; _];
/// Site 0 stays unused, to mark an empty bucket.
static NEXT_SITE: AtomicU32 = AtomicU32::new(1);

/// Two hash tables with open addressing. A site goes in the first if it finds a place there quickly,
/// so that a small program touches few pages. The second has room for all.
static FEW: [AtomicU32; 1 << 13] = [const { AtomicU32::new(0) }; _];
static MANY: [AtomicU32; 2 * MAX_SITES] = [const { AtomicU32::new(0) }; _];
const PROBES_IN_FEW: usize = 2;

#[derive(Clone, Copy)]
pub struct Call {
    pub site: u32,
    /// The return address is a thunk's already.
    pub is_tail_call: bool,
}

impl Call {
    /// Returns `None` for a call that must keep its return address.
    #[inline(always)]
    pub fn at(return_slot: &AtomicU64, slot: u32) -> Option<Self> {
        let found = return_slot.load(Relaxed);
        let wrapped = real_return_address(found);
        let return_address = wrapped.unwrap_or(found);
        let hash =
            (return_address ^ u64::from(slot) << 24).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        let first = FEW[hash as usize % FEW.len()].load(Acquire);
        let site = if is_site(first, return_address, slot) {
            first
        } else {
            find_or_add(hash as usize, return_address, slot)?
        };
        Some(Self { site, is_tail_call: wrapped.is_some() })
    }
}

/// Where a thunk's return point returns to. `None` for any other address.
#[inline]
pub fn real_return_address(address: u64) -> Option<u64> {
    Some(SITES.get(arch::thunk_site(address)? as usize)?.return_address.load(Relaxed))
}

#[inline]
fn is_site(site: u32, return_address: u64, slot: u32) -> bool {
    let Site { return_address: address, info } = &SITES[site as usize % MAX_SITES];
    address.load(Relaxed) == return_address && SiteInfo::unpack(info.load(Relaxed)).slot == slot
}

#[inline(never)]
fn find_or_add(hash: usize, return_address: u64, slot: u32) -> Option<u32> {
    let mut added = None;
    for probe in 0..MANY.len() {
        let bucket = match probe {
            ..PROBES_IN_FEW => &FEW[(hash + probe) % FEW.len()],
            _ => &MANY[(hash + probe) % MANY.len()],
        };
        let mut site = bucket.load(Acquire);
        if site == 0 {
            let new = added.or_else(|| add(return_address, slot))?;
            added = Some(new);
            // Pairs with the loads of the buckets.
            site = bucket.compare_exchange(0, new, Release, Acquire).err().unwrap_or(new);
        }
        if is_site(site, return_address, slot) {
            return Some(site);
        }
    }
    None
}

/// A JIT compiler's garbage collector reads return addresses in its own code, and would crash on a
/// thunk. So only code that has unwind data in a loaded file gets one.
#[cold]
fn add(return_address: u64, slot: u32) -> Option<u32> {
    let control = process::control()?;
    let (module, address) = match slot {
        CALIBRATION_SLOT => (0, 0),
        // glibc is patched all the same, for its hooks.
        _ if !arch::can_use_thunks() => return None,
        _ if return_address == arch::openmp::body_return_address() => (0, 0),
        _ => modules::find_covering(return_address)?,
    };
    let next = |site| (site < MAX_SITES as u32).then_some(site + 1);
    let Ok(site) = NEXT_SITE.fetch_update(Relaxed, Relaxed, next) else {
        process::report(Fault::SitesFull);
        return None;
    };
    let info = SiteInfo { slot, module, address }.pack();
    for table in [&SITES, &control.sites] {
        let entry = table.get(site as usize)?;
        entry.return_address.store(return_address, Relaxed);
        entry.info.store(info, Relaxed);
    }
    Some(site)
}

/// Fills the copy in a child's new shared memory.
pub fn publish_all(control: &Control) {
    for (own, shared) in SITES.iter().zip(&control.sites).take(NEXT_SITE.load(Relaxed) as usize) {
        shared.return_address.store(own.return_address.load(Relaxed), Relaxed);
        shared.info.store(own.info.load(Relaxed), Relaxed);
    }
}
