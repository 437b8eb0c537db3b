//! The MPI library of the process: the constants of its ABI, and the questions put to it.
//!
//! A bad argument would run the program's error handler in the name of the wrong function, so the
//! null handles are never asked about.

use core::mem::{MaybeUninit, transmute};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use vtop_abi::mpi::{Abi, LibraryRecord, Query};
use vtop_abi::segment::Fault;

use super::SUCCESS;

pub type Handle = u64;

/// Room for the `MPI_Status` of any ABI.
pub type Status = MaybeUninit<[u64; 4]>;

pub struct Constants {
    handle_bytes: usize,
    pub status_bytes: usize,
    /// Where a status has `MPI_SOURCE`, in `int`s. `MPI_TAG` follows.
    source_at: usize,
    pub status_ignore: usize,
    pub in_place: usize,
    pub any_source: i32,
    pub any_tag: i32,
    pub root: i32,
    cartesian: i32,
    graph: i32,
    thread_multiple: i32,
    /// In the order of [`Predefined`]. Open MPI's are addresses, so these are their Fortran numbers.
    handles: [u32; Predefined::COUNT],
}

#[derive(Clone, Copy)]
pub enum Predefined {
    World,
    OnlySelf,
    NoCommunicator,
    Byte,
    NoDatatype,
    NoOperation,
    NoWindow,
}

impl Predefined {
    const COUNT: usize = Self::NoWindow as usize + 1;
}

/// In the order of [`Abi`].
static CONSTANTS: [Constants; 3] = [
    Constants {
        handle_bytes: 8,
        status_bytes: 24,
        source_at: 0,
        status_ignore: 0,
        in_place: 1,
        any_source: -1,
        any_tag: -1,
        root: -4,
        cartesian: 1,
        graph: 2,
        thread_multiple: 3,
        handles: [0, 1, 2, 1, 0, 14, 0],
    },
    Constants {
        handle_bytes: 4,
        status_bytes: 20,
        source_at: 2,
        status_ignore: 1,
        in_place: usize::MAX,
        any_source: -2,
        any_tag: -1,
        root: -3,
        cartesian: 2,
        graph: 1,
        thread_multiple: 3,
        handles: [
            0x4400_0000,
            0x4400_0001,
            0x0400_0000,
            0x4c00_010d,
            0x0c00_0000,
            0x5800_000e,
            0x2000_0000,
        ],
    },
    Constants {
        handle_bytes: 8,
        status_bytes: 32,
        source_at: 0,
        status_ignore: 0,
        in_place: 1,
        any_source: -1,
        any_tag: -2,
        root: -4,
        cartesian: 211,
        graph: 212,
        thread_multiple: 4096,
        handles: [0x101, 0x102, 0x100, 0x247, 0x200, 0x3d, 0x110],
    },
];

/// The record of the one library that is followed, once `HANDLES` has its handles.
static JOINED: AtomicUsize = AtomicUsize::new(0);
static HANDLES: [AtomicU64; Predefined::COUNT] = [const { AtomicU64::new(0) }; _];

/// The bytes, and whether it was cancelled. MPICH's `mpi.h` begins a status with `count_lo` and
/// `count_hi_and_cancelled`.
#[inline(always)]
fn mpich_head(status: usize) -> (u64, bool) {
    // SAFETY: its callers have a status.
    let [low, high] = unsafe { (status as *const [u32; 2]).read() };
    (u64::from(high >> 1) << 32 | u64::from(low), high & 1 != 0)
}

#[derive(Clone, Copy)]
pub struct Library {
    record: &'static LibraryRecord,
    pub constants: &'static Constants,
}

impl Library {
    /// # Safety
    /// The record must be the planner's, of a library that is being called.
    #[inline(always)]
    pub unsafe fn at(record: *const LibraryRecord) -> Self {
        // SAFETY: as the caller promises.
        let record = unsafe { &*record };
        Self { record, constants: CONSTANTS.get(record.abi as usize).unwrap_or(&CONSTANTS[0]) }
    }

    #[inline(always)]
    fn address(self) -> usize {
        core::ptr::from_ref(self.record) as usize
    }

    #[inline(always)]
    pub fn is_joined(self) -> bool {
        // After a detach and another attach, the shared memory is new.
        JOINED.load(Acquire) == self.address()
            && crate::process::control().is_some_and(|it| it.mpi.rank.load(Relaxed) != 0)
    }

    /// MPI must be initialised. Returns `None` if the process has another library already.
    pub fn join(self) -> Option<()> {
        use Query::{CommFromFortran as Comm, TypeFromFortran as Type};
        if JOINED.load(Acquire) != 0 {
            return (JOINED.load(Acquire) == self.address()).then_some(());
        }
        let converters =
            [Comm, Comm, Comm, Type, Type, Query::OpFromFortran, Query::WindowFromFortran];
        for ((handle, number), convert) in
            HANDLES.iter().zip(self.constants.handles).zip(converters)
        {
            let is_address = self.is_open_mpi();
            let value =
                if is_address { self.call(convert, [number as usize])? } else { number as _ };
            handle.store(value as u64, Relaxed);
        }
        JOINED.store(self.address(), Release);
        Some(())
    }

    #[inline(always)]
    pub fn predefined(self, which: Predefined) -> Handle {
        HANDLES[which as usize].load(Relaxed)
    }

    /// `None` for the null handle of its kind.
    #[inline(always)]
    pub fn unless(self, null: Predefined, handle: Handle) -> Option<Handle> {
        (handle != 0 && handle != self.predefined(null)).then_some(handle)
    }

    /// The upper half of a register with an `int` in it may hold anything.
    #[inline(always)]
    pub fn handle(self, register: usize) -> Handle {
        if self.constants.handle_bytes == 4 { (register as u32).into() } else { register as u64 }
    }

    /// # Safety
    /// `array` must hold a handle at `index`.
    #[inline(always)]
    pub unsafe fn handle_at(self, array: usize, index: usize) -> Handle {
        // SAFETY: as the caller promises.
        unsafe {
            match self.constants.handle_bytes {
                4 => (array as *const u32).add(index).read_unaligned().into(),
                _ => (array as *const u64).add(index).read_unaligned(),
            }
        }
    }

    #[inline(always)]
    pub fn call<const N: usize>(self, query: Query, given: [usize; N]) -> Option<usize> {
        type Function = extern "C" fn(usize, usize, usize, usize, usize) -> usize;
        if !self.has(query) {
            crate::process::report(Fault::MpiIncomplete);
            return None;
        }
        let address = self.address().wrapping_add_signed(self.record.queries[query as usize] as _);
        let [a, b, c, d, e] = core::array::from_fn(|at| given.get(at).copied().unwrap_or_default());
        // SAFETY: the planner has found this function, which takes integers and pointers.
        Some((unsafe { transmute::<usize, Function>(address) })(a, b, c, d, e))
    }

    #[inline(always)]
    pub fn tell<const N: usize>(self, query: Query, given: [usize; N]) -> Option<()> {
        (self.call(query, given)? as i32 == SUCCESS).then_some(())
    }

    /// For a function that writes its answer to its last argument. An `int` fills the low half.
    #[inline(always)]
    pub fn ask<const N: usize>(self, query: Query, given: [u64; N]) -> Option<u64> {
        let mut answer = 0_u64;
        let last = &raw mut answer as usize;
        let all: [usize; 3] = core::array::from_fn(|at| given.get(at).map_or(last, |&it| it as _));
        self.tell(query, all).map(|()| answer)
    }

    #[inline(always)]
    pub fn is_open_mpi(self) -> bool {
        self.record.abi == Abi::OpenMpi as u32
    }

    #[inline(always)]
    fn is_mpich(self) -> bool {
        self.record.abi == Abi::Mpich as u32
    }

    /// An old MPI lacks some, and so does a program that has MPI linked in.
    #[inline(always)]
    pub fn has(self, query: Query) -> bool {
        self.record.queries[query as usize] != 0
    }

    /// Whether several threads may be in MPI at once.
    pub fn is_concurrent(self) -> bool {
        let level =
            self.has(Query::ThreadLevel).then(|| self.ask(Query::ThreadLevel, [])).flatten();
        level.is_none_or(|level| level as i32 >= self.constants.thread_multiple)
    }

    pub fn is_running(self) -> bool {
        self.ask(Query::Initialized, []) > Some(0)
            && (!self.has(Query::Finalized) || self.ask(Query::Finalized, []) == Some(0))
    }

    #[inline(always)]
    pub fn bytes(self, count: i64, datatype: Handle) -> Option<u64> {
        match u64::try_from(count).ok()? {
            0 => Some(0),
            count => {
                let datatype = self.unless(Predefined::NoDatatype, datatype)?;
                count.checked_mul(self.ask(Query::TypeSize, [datatype])?)
            }
        }
    }

    /// # Safety
    /// `status` must have been filled in by MPI.
    #[inline(always)]
    pub unsafe fn source_and_tag(self, status: usize) -> [i32; 2] {
        // SAFETY: as the caller promises.
        unsafe { (status as *const i32).add(self.constants.source_at).cast::<[i32; 2]>().read() }
    }

    /// `status` must have been filled in by MPI. This delays the answer to every message.
    #[inline(always)]
    pub fn received_bytes(self, status: usize) -> Option<u64> {
        if self.is_open_mpi() {
            // SAFETY: its `mpi.h` ends a status with the bytes, after four `int`s.
            return Some(unsafe { (status as *const u64).add(2).read_unaligned() });
        } else if self.is_mpich() {
            return Some(mpich_head(status).0);
        }
        self.ask(Query::GetElements, [status as u64, self.predefined(Predefined::Byte)])
    }

    /// `status` must have been filled in by MPI.
    pub fn was_cancelled(self, status: usize) -> Option<bool> {
        if self.is_mpich() {
            return Some(mpich_head(status).1);
        }
        Some(self.ask(Query::TestCancelled, [status as u64])? != 0)
    }

    /// How many neighbours send to `rank` in the communicator's topology, and how many it sends to.
    pub fn degrees(self, communicator: Handle, rank: u32) -> Option<[u32; 2]> {
        let topology = self.ask(Query::Topology, [communicator])? as i32;
        if topology == self.constants.cartesian {
            return Some([2 * self.ask(Query::Dimensions, [communicator])? as u32; 2]);
        } else if topology == self.constants.graph {
            return Some([self.ask(Query::GraphNeighbors, [communicator, rank.into()])? as u32; 2]);
        }
        let mut answers = [0_u32; 3];
        let [sources, destinations, is_weighted] =
            answers.each_mut().map(|it| it as *mut _ as usize);
        self.tell(
            Query::DistGraphNeighbors,
            [communicator as _, sources, destinations, is_weighted],
        )?;
        Some([answers[0], answers[1]])
    }
}
