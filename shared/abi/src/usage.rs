//! What the wrappers count in shared memory: waits for locks, the heap, and I/O.
//!
//! All of it is sums that the collector reads at its own pace, so no rate of calls can lose any.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI64, AtomicU8, AtomicU16, AtomicU32, AtomicU64};

pub const MAX_TALLIES: usize = 1 << 13;
pub const SUMS: usize = 4;
pub const MAX_FILES: usize = 1 << 11;
pub const NAME_BYTES: usize = 512;
/// A name that starts with this byte goes on with a `sockaddr`.
pub const SOCKET_MARK: u8 = 0;

/// What a tally is about, and so what its subject and its sums mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Topic {
    /// For these five, the lock's address; waits and ticks, and the same for what the collector has
    /// taken from an [`OpenWait`], before the holder was known.
    Mutex = 1,
    RwLock,
    Condition,
    Barrier,
    Semaphore,
    /// No subject; sampled blocks, their bytes, and those bytes less the ones freed.
    Heap,
    /// For these three, the file's number; calls, ticks and bytes.
    Read,
    Write,
    Sync,
    /// The subjects of MPI's are one more than a receiver's world rank, a class of sizes, a place in
    /// [`crate::mpi::FUNCTIONS`] and a target's world rank; a count, bytes sent and bytes received.
    Message,
    MessageSize,
    Collective,
    Transfer,
}

impl Topic {
    pub const ALL: [Self; 13] = [
        Self::Mutex,
        Self::RwLock,
        Self::Condition,
        Self::Barrier,
        Self::Semaphore,
        Self::Heap,
        Self::Read,
        Self::Write,
        Self::Sync,
        Self::Message,
        Self::MessageSize,
        Self::Collective,
        Self::Transfer,
    ];

    pub fn is_lock(self) -> bool {
        (self as u8) < Self::Heap as u8
    }
}

/// Zero stands for a subject or site that is unknown, or that there was no room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub topic: Topic,
    pub subject: u64,
    /// Where the call was made, and where the lock was released.
    pub sites: [u32; 2],
}

impl Key {
    /// All but the subject. Never zero.
    #[inline]
    pub fn tag(self) -> u64 {
        self.topic as u64 | u64::from(self.sites[0]) << 8 | u64::from(self.sites[1]) << 32
    }

    pub fn from_words(tag: u64, subject: u64) -> Option<Self> {
        let topic = Topic::ALL.into_iter().find(|&topic| topic as u8 == tag as u8)?;
        Some(Self { topic, subject, sites: [tag as u32 >> 8, (tag >> 32) as u32] })
    }
}

/// Only the owning thread writes it. Several may have one key.
#[repr(C)]
pub struct Tally {
    /// [`Key::tag`]. Written after the subject, with release order.
    pub tag: AtomicU64,
    pub subject: AtomicU64,
    pub sums: [AtomicU64; SUMS],
    /// One more than the index of the next in its chain, or zero.
    pub next: AtomicU16,
}

#[repr(C)]
pub struct TallyIndex {
    pub used: AtomicU64,
    /// As [`Tally::next`], by a hash of the key.
    pub chains: [AtomicU16; 256],
    pub open_wait: OpenWait,
}

/// The lock or file that a thread is waiting for, so that a wait shows before it ends.
///
/// The collector takes the time so far by moving `since` forward, and the thread swaps it out at the
/// end and adds up the rest. So each tick is counted once, and in the summary that it belongs to.
#[repr(C)]
pub struct OpenWait {
    /// In ticks. Written last, with release order.
    pub since: AtomicU64,
    /// Of its [`Key`].
    pub tag: AtomicU64,
    pub subject: AtomicU64,
    /// Where the call's return address stands.
    pub position: AtomicU64,
}

impl OpenWait {
    pub const NONE: u64 = 0;
    /// The other fields are being written.
    pub const BEGINNING: u64 = 1;
}

/// One thread's use of the heap.
#[repr(C)]
pub struct ThreadHeap {
    pub allocations: AtomicU64,
    pub frees: AtomicU64,
    /// As requested.
    pub bytes: AtomicU64,
    /// Its change to the live bytes that [`ProcessHeap`] lacks, and the highest that has been.
    pub held: AtomicI64,
    pub most_held: AtomicI64,
    /// The rest is for sampling, and the collector does not look at it.
    pub bytes_to_sample: AtomicI64,
    /// The return address of a wrapped call that is about to allocate through another, or zero.
    pub outer_caller: AtomicU64,
    /// A copy of [`ProcessHeap::marked_from`], made at its first allocation.
    pub marked_from: AtomicU64,
}

/// In usable bytes, as only those are known when a block is freed.
#[repr(C)]
pub struct ProcessHeap {
    pub live: AtomicI64,
    pub peak: AtomicI64,
    /// Set once a block's size could not be found, which makes both meaningless.
    pub is_unsized: AtomicU32,
    /// From the collector: an allocation of this many bytes or more gets a marker.
    pub marked_from: AtomicU64,
}

impl ProcessHeap {
    /// For the thread itself, or for the collector once it has ended.
    pub fn take_over(&self, thread: &ThreadHeap) {
        let (held, most_held) = (thread.held.swap(0, Relaxed), thread.most_held.swap(0, Relaxed));
        let before = self.live.fetch_add(held, Relaxed);
        self.peak.fetch_max(before.wrapping_add(most_held), Relaxed);
    }
}

/// The files that a process has read or written, numbered from 1.
#[repr(C)]
pub struct FileTable {
    pub used: AtomicU32,
    /// No descriptor from this one on has a number.
    pub descriptors_end: AtomicU32,
    /// Numbers by a hash of the name, with open addressing.
    pub by_name: [AtomicU16; 2 * MAX_FILES],
    /// One more than each descriptor's number, or zero if it has to be looked up.
    pub descriptors: [AtomicU16; 1 << 20],
    pub names: [Name; MAX_FILES],
}

/// Written once, before the first tally that has its number.
#[repr(C)]
pub struct Name {
    pub length: AtomicU16,
    pub bytes: [AtomicU8; NAME_BYTES],
}

impl Name {
    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        self.bytes.iter().take(self.length.load(Relaxed).into()).map(|byte| byte.load(Relaxed))
    }
}
