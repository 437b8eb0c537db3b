//! Counted functions whose arguments or result the runtime looks at as well.
//!
//! A wrapped function's stub counts and times like any other. In place of the displaced
//! instructions it then runs the wrapper, which calls them:
//!
//! ```text
//! resume:   ...go to Imports::wrappers[n], with `original` and the return slot's address...
//!           Preamble
//! original: ...the displaced instructions...
//! ```
//!
//! Those two come in the first floating-point registers, where no wrapped function takes an argument.
//!
//! Some stubs of locks may go straight to `original`. A lone thread (see
//! [`crate::segment::AreaHeader::is_alone`]) waits for no free mutex of its own process, and releases
//! no waiter. Nor does any thread that unlocks a mutex whose first word is [`LOCKED_WITHOUT_WAITERS`].

/// Where a `pthread_mutex_t` keeps its kind. Static initialisers make that part of the ABI.
pub const MUTEX_KIND_OFFSET: u8 = 16;
pub const PROCESS_SHARED_KIND: u8 = 0x80;
/// A thread makes it 2 before it sleeps. Robust and inheriting mutexes keep their owner there.
pub const LOCKED_WITHOUT_WAITERS: u8 = 1;

/// What is done around a call. The comments give the arguments that matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Wrapper {
    /// `(bytes)`
    Malloc,
    /// `(count, bytes)`
    Calloc,
    /// `(alignment, bytes)`
    Memalign,
    /// `(&block, alignment, bytes)`
    PosixMemalign,
    /// `(block, bytes)`
    Realloc,
    /// `(block)`
    Free,
    /// Gets its memory from another wrapped function, as libstdc++'s `new` does.
    New,
    /// `(mutex)`
    LockMutex,
    TimedLockMutex,
    /// `(rwlock)`
    LockRw,
    TimedLockRw,
    /// `(condition, mutex)`
    WaitCondition,
    /// `(barrier)`
    WaitBarrier,
    /// `(semaphore)`
    WaitSemaphore,
    /// `(lock)`: unlocks, signals or posts it.
    Release,
    /// `(mutex)`
    UnlockMutex,
    /// `(descriptor)`
    Read,
    Write,
    Sync,
    Close,
    /// `(to, from)`
    Sendfile,
    /// `(from, _, to)`
    Splice,
    /// The entry points of GCC's OpenMP runtime. Those of a body take `(function, data)`.
    GompParallel,
    GompParallelLoop,
    GompParallelSections,
    GompTask,
    GompLoop,
    GompSections,
    /// Ends a loop or sections.
    GompEnd,
    GompEndAndWait,
    GompBarrier,
    GompTaskwait,
    GompTaskgroup,
    GompCritical,
    GompLock,
    GompOrdered,
    GompAtomic,
    OmptStartTool,
    /// These keep an argument that OMPT does not hand on.
    OmptNoteFork,
    OmptNoteGompParallel,
    OmptNoteTaskAlloc,
    OmptNoteGompTask,
    OmptNoteTest,
    /// Its peer is a [`crate::mpi::FunctionRecord`].
    Mpi,
    /// The program starts to use CUPTI.
    YieldCupti,
    /// `(_, descriptor)`
    DuplicateOnto,
    CloseMany,
}

impl Wrapper {
    pub const COUNT: usize = Self::CloseMany as usize + 1;
}

/// What a wrapper finds just before the displaced instructions.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Preamble {
    /// The distance from here to a function that the wrapper needs, or zero: glibc's `malloc`, or,
    /// past its counter, a lock's `try` form or what tells another allocator's sizes.
    pub peer: i32,
    /// What the stub hands to the timed path.
    pub slot_offset: u32,
}
