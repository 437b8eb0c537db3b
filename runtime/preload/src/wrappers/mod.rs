//! What runs around the calls of the allocator, of locks and of I/O. See [`vtop_abi::wrapper`].
//!
//! By then the stub has counted the call and decided whether to time it. A wrapper is an ordinary C
//! function. It holds nothing that needs dropping, as a cancellation or an exception may pass
//! through it, and keeps a frame pointer, by which the collector unwinds it.

mod blocks;
pub mod files;
pub mod heap;
mod io;
mod locks;
pub mod mpi;
pub mod openmp;
mod tally;
pub mod waiting;

use core::mem::{MaybeUninit, transmute};
use core::sync::atomic::AtomicU64;

use vtop_abi::openmp::Kind;
use vtop_abi::segment::slot_at;
use vtop_abi::usage::Topic;
use vtop_abi::wrapper::{Preamble, Wrapper};

pub use self::blocks::{forget_blocks, forget_in_children};
use self::openmp::{gomp, ompt};
use crate::arch::openmp::note_argument;
use crate::sites;

/// Any wrapped function. Registers that it takes no argument in are handed on all the same.
type Function = extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
/// The same for one of up to three arguments.
type Short = extern "C" fn(usize, usize, usize) -> usize;

/// The call that is being wrapped. It comes in floating-point registers, which leaves all of the
/// function's own arguments in place.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Wrapped {
    original: f64,
    return_slot: f64,
}

impl Wrapped {
    #[inline(always)]
    pub fn run(self, [a, b, c, d, e, f]: [usize; 6]) -> usize {
        // SAFETY: the stub passes its displaced instructions, and these are their arguments.
        (unsafe { transmute::<u64, Function>(self.original.to_bits()) })(a, b, c, d, e, f)
    }

    #[inline(always)]
    fn original(self) -> Short {
        // SAFETY: as above.
        unsafe { transmute(self.original.to_bits()) }
    }

    #[inline(always)]
    fn preamble(self) -> *const Preamble {
        (self.original.to_bits() as *const Preamble).wrapping_sub(1)
    }

    /// See [`Preamble::peer`].
    #[inline(always)]
    fn peer(self) -> Option<Short> {
        // SAFETY: the planner has written the preamble, and every peer has this type.
        unsafe {
            let distance = self.preamble().read().peer as isize;
            (distance != 0).then(|| transmute(self.preamble().byte_offset(distance)))
        }
    }

    fn slot_offset(self) -> u32 {
        // SAFETY: as above.
        unsafe { self.preamble().read().slot_offset }
    }

    #[inline(always)]
    fn return_slot(&self) -> &AtomicU64 {
        // SAFETY: the stub passes its stack pointer, and the call has not returned.
        unsafe { &*(self.return_slot.to_bits() as *const AtomicU64) }
    }

    /// The site of this function with `return_address`, or zero if that is in no known code.
    fn site_at(self, return_address: &AtomicU64) -> u32 {
        sites::Call::at(return_address, slot_at(self.slot_offset())).map_or(0, |call| call.site)
    }

    fn site(self) -> u32 {
        self.site_at(self.return_slot())
    }
}

/// glibc's allocator has wrappers of its own, which read a block's size from its header.
pub fn entries<const GLIBC: bool>() -> [u64; Wrapper::COUNT] {
    macro_rules! entries {
        ($($wrapper:ident => $function:expr),+) => {{
            let address = |wrapper| match wrapper {
                $(Wrapper::$wrapper => $function as *const () as u64),+
            };
            let mut entries = [0; _];
            $(entries[Wrapper::$wrapper as usize] = address(Wrapper::$wrapper);)+
            entries
        }};
    }
    entries! {
        Malloc => heap::malloc::<GLIBC>,
        Calloc => heap::calloc::<GLIBC>,
        Memalign => heap::memalign::<GLIBC>,
        PosixMemalign => heap::posix_memalign::<GLIBC>,
        Realloc => heap::realloc::<GLIBC>,
        Free => heap::free::<GLIBC>,
        New => heap::new,
        LockMutex => locks::lock_mutex,
        TimedLockMutex => locks::timed_lock::<{ Topic::Mutex as u8 }>,
        LockRw => locks::lock_rw,
        TimedLockRw => locks::timed_lock::<{ Topic::RwLock as u8 }>,
        WaitCondition => locks::wait_condition,
        WaitBarrier => locks::wait_barrier,
        WaitSemaphore => locks::wait_semaphore,
        Release => locks::release,
        UnlockMutex => locks::release,
        Read => io::transfer::<{ Topic::Read as u8 }>,
        Write => io::transfer::<{ Topic::Write as u8 }>,
        Sync => io::transfer::<{ Topic::Sync as u8 }>,
        Close => io::close::<0>,
        Sendfile => io::copy::<1, 0>,
        Splice => io::copy::<0, 2>,
        GompParallel => gomp::parallel::<{ Kind::Parallel as u8 }>,
        GompParallelLoop => gomp::parallel::<{ Kind::Loop as u8 }>,
        GompParallelSections => gomp::parallel::<{ Kind::Sections as u8 }>,
        GompTask => gomp::task,
        GompLoop => gomp::begin_worksharing::<{ Kind::Loop as u8 }>,
        GompSections => gomp::begin_worksharing::<{ Kind::Sections as u8 }>,
        GompEnd => gomp::end_worksharing::<false>,
        GompEndAndWait => gomp::end_worksharing::<true>,
        GompBarrier => gomp::wait::<{ Kind::Barrier as u8 }>,
        GompTaskwait => gomp::wait::<{ Kind::Taskwait as u8 }>,
        GompTaskgroup => gomp::wait::<{ Kind::Taskgroup as u8 }>,
        GompCritical => gomp::wait::<{ Kind::Critical as u8 }>,
        GompLock => gomp::wait::<{ Kind::Lock as u8 }>,
        GompOrdered => gomp::wait::<{ Kind::Ordered as u8 }>,
        GompAtomic => gomp::wait::<{ Kind::Atomic as u8 }>,
        OmptStartTool => ompt::start_tool,
        OmptNoteFork => note_argument::<2, { ompt::PARALLEL_BODY }>,
        OmptNoteGompParallel => note_argument::<0, { ompt::PARALLEL_BODY }>,
        OmptNoteTaskAlloc => note_argument::<5, { ompt::TASK_BODY }>,
        OmptNoteGompTask => note_argument::<0, { ompt::TASK_BODY }>,
        OmptNoteTest => note_argument::<0, { ompt::TESTED_LOCK }>,
        Mpi => mpi::wrapper,
        YieldCupti => crate::cuda::yield_cupti,
        DuplicateOnto => io::close::<1>,
        CloseMany => io::close_many
    }
}

/// For a function that may keep vectors on the stack. Hand-written and generated code calls libc with
/// a misaligned stack and gets away with it, so a wrapper must too.
#[inline(always)]
fn realign_stack() {
    #[repr(align(32))]
    struct Aligned(MaybeUninit<u8>);
    core::hint::black_box(&mut Aligned(MaybeUninit::uninit()).0);
}

/// An enum cannot be a generic parameter.
const fn topic(number: u8) -> Topic {
    Topic::ALL[number as usize - 1]
}
