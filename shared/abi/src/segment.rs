//! The shared memory of one process image. The collector creates it and the runtime maps it.
//!
//! ```text
//! | Control | area 0 | area 1 | ...          one area per thread, mapped when it is claimed
//! area:  | AreaHeader, padded | Slot.. | Cell.. | Tally.. | UserArea |
//! ```
//!
//! The file is sparse, and reading a page allocates it, so the collector reads only what is marked
//! as used. The program can overwrite any of it: neither side takes an address or a length from here.

use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable};

use crate::MAP_ALIGN;
use crate::event::{Cell, SITE_BITS};
use crate::gpu::Gpu;
use crate::mpi::Membership;
use crate::names::{MAX_NAMES, NameTable};
use crate::slot::SLOT_BYTES;
use crate::usage::{FileTable, MAX_TALLIES, ProcessHeap, Tally, TallyIndex, ThreadHeap};
use crate::user::UserArea;

pub const MAX_THREADS: usize = 1 << 15;
pub const MAX_MODULES: usize = 1 << 12;
pub const MAX_SITES: usize = 1 << SITE_BITS;
pub const MAX_SLOTS: usize = 1 << SLOT_BITS;
const SLOT_BITS: u32 = 20;

/// Slot 0 belongs to the empty function that the probe is calibrated on.
pub const CALIBRATION_SLOT: u32 = 0;
/// The slots before it count the regions that have a name of that number.
pub const FIRST_FUNCTION_SLOT: u32 = MAX_NAMES as u32;
pub const AREA_HEADER_BYTES: usize = 4096;
pub const SLOTS_PER_PAGE: usize = 4096 / SLOT_BYTES;
pub const CONTROL_BYTES: usize = size_of::<Control>().next_multiple_of(MAP_ALIGN);
/// A thunk's size, and so the stride of the sites that the thunks read.
pub const THUNK_BYTES: usize = size_of::<Site>();

const _: () = assert!(size_of::<AreaHeader>() <= AREA_HEADER_BYTES && THUNK_BYTES == 16);

/// The bits of [`Control::mode`].
pub mod mode {
    pub const PAUSED: u32 = 1;
    pub const TIME_ALL: u32 = 2;
    /// Some slot's entry in [`super::Control::timing`] is set.
    pub const OVERRIDES: u32 = 4;
    /// The run is over: children are left alone. Comes with `PAUSED`.
    pub const DETACHED: u32 = 8;
    /// Set by the runtime at start-up: time every call, whatever the other bits say.
    pub const CALIBRATING: u32 = 16;
}

/// The values of [`Control::timing`]. Zero is adaptive.
pub mod timing {
    pub const FULL: u8 = 1;
    pub const MUTED: u8 = 2;
}

/// The values of [`Control::life`]. Zero is running.
pub mod life {
    pub const RUNNING: u32 = 0;
    pub const REPLACING: u32 = 1;
    /// The exit status is in the low byte.
    pub const EXITED: u32 = 0x100;
}

/// The values of [`Control::areas`].
pub mod area {
    pub const FREE: u8 = 0;
    pub const CLAIMED: u8 = 1;
    /// Its header is filled in. Only the collector sets it free again, once the thread is gone.
    pub const LIVE: u8 = 2;
}

/// Something the runtime had to leave undone. Each is a bit in [`Control::faults`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Fault {
    ThreadUncounted,
    ChildUntraced,
    ModuleUnplanned,
    SitesFull,
    Sandboxed,
    ClockForbidden,
    HeapSamplesFull,
    NamesFull,
    OpenMpToolTaken,
    MpiJoinedLate,
    MpiChannelsFull,
    MpiRequestsFull,
    MpiIncomplete,
}

impl Fault {
    pub const ALL: [Self; 13] = [
        Self::ThreadUncounted,
        Self::ChildUntraced,
        Self::ModuleUnplanned,
        Self::SitesFull,
        Self::Sandboxed,
        Self::ClockForbidden,
        Self::HeapSamplesFull,
        Self::NamesFull,
        Self::OpenMpToolTaken,
        Self::MpiJoinedLate,
        Self::MpiChannelsFull,
        Self::MpiRequestsFull,
        Self::MpiIncomplete,
    ];

    pub const fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// Why a module that has a plan is not patched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Refusal {
    TooManyFunctions = 1,
    NoRoomForStubs,
    CodeDiffers,
    CodeNotWritable,
    ShadowStack,
}

impl Refusal {
    pub const ALL: [Self; 5] = [
        Self::TooManyFunctions,
        Self::NoRoomForStubs,
        Self::CodeDiffers,
        Self::CodeNotWritable,
        Self::ShadowStack,
    ];
}

/// Keeps what one side writes often off the cache lines that the other side reads often.
#[repr(C, align(128))]
pub struct OwnLine<T>(pub T);

#[repr(C)]
pub struct Control {
    pub mode: OwnLine<AtomicU32>,
    /// Rises for as long as the collector runs.
    pub heartbeat: OwnLine<AtomicU32>,
    pub life: AtomicU32,
    pub faults: AtomicU32,
    /// Children that are expected to call in.
    pub children: AtomicU32,
    /// Rises after each change to `areas`, `modules` or the fields up to them, with release order.
    pub changes: AtomicU32,
    pub areas_used: AtomicU32,
    pub modules_used: AtomicU32,
    /// Not zero if the run has counter plugins, unless this is a child of `fork`.
    pub has_plugins: AtomicU32,
    /// What timing adds between a call's two events, and outside them, in sixteenths of a tick.
    pub inner_cost: AtomicU32,
    pub outer_cost: AtomicU32,
    /// The runtime's own code, and the thunks within it.
    pub runtime_start: AtomicU64,
    pub runtime_end: AtomicU64,
    pub thunks: AtomicU64,
    pub heap: OwnLine<ProcessHeap>,
    pub mpi: Membership,
    pub areas: [AtomicU8; MAX_THREADS],
    pub modules: [ModuleEntry; MAX_MODULES],
    pub sites: [Site; MAX_SITES],
    pub timing: [AtomicU8; MAX_SLOTS],
    pub files: FileTable,
    pub names: NameTable,
    pub gpu: Gpu,
}

/// A loaded file. One that is loaded again gets its old entry, and so its old slots.
#[repr(C)]
pub struct ModuleEntry {
    /// Odd while it is loaded. Raised last, with release order.
    pub generation: AtomicU32,
    /// From [`crate::message::PlanReply`].
    pub id: AtomicU32,
    pub first_slot: AtomicU32,
    /// A [`Refusal`], or zero.
    pub refusal: AtomicU32,
    pub bias: AtomicU64,
    /// Where its stubs are.
    pub code: AtomicU64,
}

/// A function, and a place that it returns to. Written once, before the first event that names it.
#[repr(C)]
pub struct Site {
    /// The thunk reads this.
    pub return_address: AtomicU64,
    /// A packed [`SiteInfo`].
    pub info: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SiteInfo {
    pub slot: u32,
    /// The entry of the module that the return address is in, and the address in that module's file.
    pub module: u32,
    pub address: u32,
}

impl SiteInfo {
    #[inline]
    pub fn pack(self) -> u64 {
        u64::from(self.address) << 32 | u64::from(self.module << SLOT_BITS | self.slot)
    }

    #[inline]
    pub fn unpack(packed: u64) -> Self {
        let low = packed as u32;
        Self {
            slot: low & (MAX_SLOTS as u32 - 1),
            module: low >> SLOT_BITS,
            address: (packed >> 32) as u32,
        }
    }
}

#[repr(C)]
pub struct AreaHeader {
    /// The next position in the ring to read. The collector writes it.
    pub tail: OwnLine<AtomicU64>,
    /// The next position to write.
    pub head: AtomicU64,
    /// The runtime's copy of [`Geometry::has_half_ring`], as 0 or 1.
    pub has_half_ring: AtomicU32,
    pub heap: ThreadHeap,
    pub pacing: Pacing,
    pub tallies: TallyIndex,
    pub regions: OpenRegions,
    /// The rest is rarely written.
    pub tid: OwnLine<AtomicU32>,
    pub claimed_ticks: AtomicU64,
    /// 1 until a second thread has made a counted call. The stubs of locks read it.
    pub is_alone: AtomicU32,
    pub lost_events: AtomicU64,
    /// No entry of [`UserArea::counters`] from this one on is in use.
    pub counters_used: AtomicU32,
    /// A bit for each page of slots that has counted a call.
    pub used_pages: [AtomicU64; MAX_SLOTS / SLOTS_PER_PAGE / 64],
}

/// What a thread needs to decide which calls to time. The collector does not look at it.
#[repr(C)]
pub struct Pacing {
    pub paid_until: AtomicU64,
    pub random: AtomicU32,
    pub price: AtomicU32,
    /// No timed call is open below this address on the present stack.
    pub innermost: AtomicU64,
    /// Timed calls that may still be open, by their stack position.
    pub open: [OpenCall; 61],
}

#[repr(C)]
pub struct OpenCall {
    pub entered: AtomicU64,
    pub position: AtomicU32,
    pub slot: AtomicU32,
}

/// The named regions that a thread is in, outermost first. The collector does not look at it.
#[repr(C)]
pub struct OpenRegions {
    /// It goes on counting where there are no more entries.
    pub depth: AtomicU32,
    pub entries: [AtomicU64; Self::ENTRIES],
}

impl OpenRegions {
    pub const ENTRIES: usize = 128;
}

/// The sizes of an image's areas.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Geometry {
    pub slots: u32,
    /// A power of two.
    pub ring_events: u32,
}

impl Geometry {
    pub const ADAPTIVE_RING_EVENTS: u32 = 1 << 15;
    /// Where every call is timed.
    pub const FULL_RING_EVENTS: u32 = 1 << 18;

    /// Whether the area at `index` uses only half of its ring. The rings of many threads would
    /// otherwise be the most of what vtop adds to a program's memory.
    pub const fn has_half_ring(self, index: usize) -> bool {
        index >= 4 && self.ring_events == Self::ADAPTIVE_RING_EVENTS
    }

    pub const fn ring_offset(self) -> usize {
        slot_offset(self.slots)
    }

    pub const fn tallies_offset(self) -> usize {
        self.ring_offset() + self.ring_events as usize * size_of::<Cell>()
    }

    pub const fn user_offset(self) -> usize {
        self.tallies_offset() + MAX_TALLIES * size_of::<Tally>()
    }

    pub const fn area_bytes(self) -> usize {
        (self.user_offset() + size_of::<UserArea>()).next_multiple_of(MAP_ALIGN)
    }

    pub const fn area_offset(self, index: usize) -> usize {
        CONTROL_BYTES + index * self.area_bytes()
    }
}

pub const fn slot_offset(slot: u32) -> usize {
    AREA_HEADER_BYTES + slot as usize * SLOT_BYTES
}

pub const fn slot_at(offset: u32) -> u32 {
    offset.wrapping_sub(AREA_HEADER_BYTES as u32) / SLOT_BYTES as u32
}
