//! What CUPTI has recorded in a process, on its way to the collector.
//!
//! The runtime copies the start of each activity record into a ring, with the number of a name in
//! place of a kernel's pointer to it. A [`kind::CLOCK`] record comes before each batch.

use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use bytemuck::Contiguous;

use crate::segment::OwnLine;

/// Every field that the collector reads lies within so many words, from CUDA 12.0 on.
pub const RECORD_WORDS: usize = 20;
pub const KERNEL_NAME_WORD: usize = 13;
/// A kernel's end follows its start.
pub const KERNEL_START_WORD: usize = 2;
pub const RING_RECORDS: usize = 1 << 15;
pub const MAX_DEVICES: usize = 64;
pub const MAX_PATH_BYTES: usize = 1024;

/// The low half of a record's first word: CUPTI's `CUpti_ActivityKind`.
pub mod kind {
    pub const MEMCPY: u32 = 1;
    pub const MEMSET: u32 = 2;
    pub const DRIVER: u32 = 4;
    pub const CONCURRENT_KERNEL: u32 = 10;
    pub const MEMCPY2: u32 = 22;
    pub const SYNCHRONIZATION: u32 = 38;
    pub const MEMORY2: u32 = 49;
    pub const TRACED: [u32; 6] =
        [CONCURRENT_KERNEL, MEMCPY, MEMSET, MEMCPY2, SYNCHRONIZATION, MEMORY2];

    /// vtop's own: CUPTI's time and the runtime's ticks at one moment, in words 1 and 2.
    pub const CLOCK: u32 = 1 << 31;
    /// The same, and all that was launched before the ticks in word 3 has been handed over.
    pub const FLUSHED: u32 = CLOCK + 1;
}

/// The values of [`Gpu::state`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
#[repr(u32)]
pub enum State {
    Unused,
    /// Set by the collector, for `--gpu=off`.
    Forbidden,
    Starting,
    Tracing,
    /// The process is ending or has been left, and has handed over all that it had.
    Finished,
    NoLibrary,
    /// [`Gpu::detail`] is its version.
    UnknownVersion,
    /// [`Gpu::detail`] is CUPTI's error.
    Refused,
    /// The driver loads another tool.
    OtherTool,
    /// The program uses CUPTI itself.
    Yielded,
}

#[repr(C)]
pub struct Gpu {
    pub state: AtomicU32,
    pub detail: AtomicU32,
    /// Futexes. Whoever wants a flush raises the first, and waits for the second to follow.
    pub flushes_asked: AtomicU32,
    pub flushes_done: AtomicU32,
    pub dropped_records: AtomicU64,
    /// The name of libcupti's path.
    pub library: AtomicU32,
    /// Set with release order once `devices` is filled in.
    pub has_devices: AtomicU32,
    /// Both count records. Each side stores its own with release order.
    pub written: OwnLine<AtomicU64>,
    pub read: OwnLine<AtomicU64>,
    /// From `--cupti`, up to a NUL.
    pub chosen_library: [AtomicU8; MAX_PATH_BYTES],
    /// By CUDA's ordinal.
    pub devices: [Device; MAX_DEVICES],
    pub records: [[AtomicU64; RECORD_WORDS]; RING_RECORDS],
}

#[repr(C)]
pub struct Device {
    pub uuid: [AtomicU8; 16],
    pub name: AtomicU32,
}
