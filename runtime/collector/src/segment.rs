//! The collector's view of an image's shared memory. The layout is in [`vtop_abi::segment`].

#![expect(unsafe_code, reason = "shared memory is read through types that hold only atomics")]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use vtop_abi::MAP_ALIGN;
use vtop_abi::event::Ring;
use vtop_abi::segment::{
    AreaHeader, CONTROL_BYTES, Control, Geometry, MAX_THREADS, area, slot_offset,
};
use vtop_abi::slot::Slot;
use vtop_abi::usage::{MAX_TALLIES, Tally};
use vtop_abi::user::UserArea;

pub struct Segment {
    file: OwnedFd,
    control: MmapRaw,
    geometry: Geometry,
}

impl Segment {
    pub fn create(geometry: Geometry) -> io::Result<Self> {
        let file = fs::memfd_create("vtop", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, (geometry.area_offset(MAX_THREADS) + MAP_ALIGN) as u64)?;
        // A shorter file would make a read raise SIGBUS.
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let control = MmapOptions::new().len(CONTROL_BYTES).map_raw(file.as_raw_fd())?;
        Ok(Self { file, control, geometry })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn control(&self) -> &Control {
        // SAFETY: the mapping is large enough, and any bytes are valid atomics.
        unsafe { &*self.control.as_ptr().cast() }
    }

    pub fn area(&self, index: usize) -> io::Result<Area> {
        let mapping = (MmapOptions::new().len(self.geometry.area_bytes()))
            .offset(self.geometry.area_offset(index) as u64)
            .map_raw(self.file.as_raw_fd())?;
        Ok(Area { mapping, geometry: self.geometry, index })
    }

    /// Clears the area of a thread that has ended, for the next one.
    pub fn free(&self, area: Area) {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let (offset, bytes) = (self.geometry.area_offset(area.index), self.geometry.area_bytes());
        let cleared = fs::fallocate(&self.file, punch, offset as u64, bytes as u64);
        let state = if cleared.is_ok() { area::FREE } else { area::CLAIMED };
        // Pairs with the runtime's claim.
        self.control().areas[area.index].store(state, Release);
    }
}

/// One thread's counters and events.
pub struct Area {
    mapping: MmapRaw,
    geometry: Geometry,
    pub index: usize,
}

impl Area {
    pub fn header(&self) -> &AreaHeader {
        // SAFETY: as for `Segment::control`.
        unsafe { &*self.mapping.as_ptr().cast() }
    }

    /// Reading a slot outside the used pages would allocate its page.
    pub fn slots(&self) -> &[Slot] {
        // SAFETY: as above, and the geometry that gave the mapping its size has this many.
        unsafe { self.slice(slot_offset(0), self.geometry.slots) }
    }

    pub fn ring(&self) -> Ring<'_> {
        let events =
            self.geometry.ring_events >> u32::from(self.geometry.has_half_ring(self.index));
        // SAFETY: as above.
        Ring(unsafe { self.slice(self.geometry.ring_offset(), events) })
    }

    pub fn used_tallies(&self) -> &[Tally] {
        let used = self.header().tallies.used.load(Relaxed).min(MAX_TALLIES as u64);
        // SAFETY: as above.
        unsafe { self.slice(self.geometry.tallies_offset(), used as u32) }
    }

    /// Reading it allocates its pages.
    pub fn user(&self) -> &UserArea {
        // SAFETY: as above.
        unsafe { &self.slice(self.geometry.user_offset(), 1)[0] }
    }

    unsafe fn slice<Atomics>(&self, offset: usize, count: u32) -> &[Atomics] {
        // SAFETY: the caller keeps within the mapping.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr().add(offset).cast(), count as _) }
    }
}
