//! MPI: what the planner tells the runtime about a library, and what the runtime tells the collector.
//!
//! One call of the program may pass several of MPI's functions: a Fortran binding calls the C
//! function, and MPI-IO calls collectives. So the stub of an MPI function has no counter. It always
//! takes the timed path, flagged [`crate::plan::SCREENED`], which counts the call if it came from a
//! module of [`Layer::Program`]. Messages are seen by a wrapper on the C functions alone, where
//! Fortran's handles and sentinels have been converted already.

mod functions;

use core::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable};

pub use self::functions::{Access, Completion, FUNCTIONS, Form, Operation, Shape};

/// Stands for a process that is not in this one's `MPI_COMM_WORLD`, as after `MPI_Comm_spawn`.
pub const OUTSIDE: u32 = u32::MAX;

/// What a module is to MPI.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum Layer {
    #[default]
    Program,
    /// Fortran's. Its calls of the C functions carry the program's messages.
    Binding,
    Library,
}

impl Layer {
    #[inline]
    pub fn of(number: u32) -> Self {
        match number {
            1 => Self::Binding,
            2 => Self::Library,
            _ => Self::Program,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Abi {
    OpenMpi,
    Mpich,
    /// That of MPI 5.
    Standard,
}

macro_rules! queries {
    ($($query:ident $name:literal,)+) => {
        /// The functions that the wrapper calls.
        #[derive(Clone, Copy)]
        pub enum Query {
            $($query,)+
        }

        /// In the order of [`Query`].
        pub const QUERIES: &[&str] = &[$($name),+];
    };
}

queries! {
    Initialized "Initialized",
    Finalized "Finalized",
    ThreadLevel "Query_thread",
    CommRank "Comm_rank",
    CommSize "Comm_size",
    TypeSize "Type_size_x",
    GetElements "Get_elements_x",
    TestCancelled "Test_cancelled",
    TestInter "Comm_test_inter",
    CommGroup "Comm_group",
    RemoteGroup "Comm_remote_group",
    WindowGroup "Win_get_group",
    SessionGroup "Group_from_session_pset",
    GroupSize "Group_size",
    GroupRank "Group_rank",
    TranslateRanks "Group_translate_ranks",
    FreeGroup "Group_free",
    Topology "Topo_test",
    Dimensions "Cartdim_get",
    GraphNeighbors "Graph_neighbors_count",
    DistGraphNeighbors "Dist_graph_neighbors_count",
    CommFromFortran "Comm_f2c",
    TypeFromFortran "Type_f2c",
    OpFromFortran "Op_f2c",
    WindowFromFortran "Win_f2c",
    RequestFromFortran "Request_f2c",
}

/// Lies in the plan's code, once for a library.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LibraryRecord {
    /// An [`Abi`].
    pub abi: u32,
    /// The distance from this record to each [`Query`], past its stub, or zero if there is none.
    pub queries: [i32; QUERIES.len()],
}

/// Lies in the plan's code, as the peer of a wrapped function.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FunctionRecord {
    /// Its index in [`FUNCTIONS`].
    pub function: u16,
    /// 1 for the form that ends in `_c`, whose counts have 64 bits.
    pub is_large: u16,
    /// The distance from this record to the [`LibraryRecord`].
    pub library: i32,
}

/// What a process says of itself in shared memory, where neither a pause nor a full ring loses it.
#[repr(C)]
pub struct Membership {
    /// One more than its world rank, or zero.
    pub rank: AtomicU32,
    /// [`Self::ABORTED`] and the error code of its `MPI_Abort`, or zero.
    pub abort: AtomicU64,
    /// While the collector keeps this at 1, that call waits, for at most [`Self::ABORT_PATIENCE_MS`].
    pub holds_abort: AtomicU32,
}

impl Membership {
    pub const ABORTED: u64 = 1 << 32;
    pub const ABORT_PATIENCE_MS: u64 = 5000;
}

/// Consecutive members of a communicator whose world ranks are evenly spaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stride {
    pub first: u32,
    /// It wraps around, and so may lead downwards.
    pub step: u32,
    pub count: u32,
}

impl Stride {
    #[inline]
    pub fn at(self, index: u32) -> u32 {
        self.first.wrapping_add(self.step.wrapping_mul(index))
    }

    /// Returns false if `rank` does not continue it.
    pub fn extend(&mut self, rank: u32) -> bool {
        match self.count {
            0 => self.first = rank,
            1 => self.step = rank.wrapping_sub(self.first),
            count if self.at(count) != rank => return false,
            _ => {}
        }
        self.count += 1;
        true
    }

    pub fn pack(self) -> [u64; 2] {
        [u64::from(self.step) << 32 | u64::from(self.first), self.count.into()]
    }

    pub fn unpack([ranks, count]: [u64; 2]) -> Self {
        Self { first: ranks as u32, step: (ranks >> 32) as u32, count: count as u32 }
    }
}

/// The class of a message's size: 0 for no bytes, and then one for each power of two up to it.
#[inline]
pub fn size_class(bytes: u64) -> u32 {
    u64::BITS - bytes.leading_zeros()
}

/// Whether a message or a collective goes on the timeline. Both ends know all that this depends on.
///
/// The first thousand of a channel do, and then ever fewer bursts of eight, down to one in 1,024.
/// Beside a large message, its point costs nothing.
#[inline]
pub fn is_shown(sequence: u64, bytes: u64) -> bool {
    const LARGE_BYTES: u64 = 64 << 10;
    let halvings = (2 * size_class(sequence >> 10)).min(10);
    (sequence >> 3).trailing_zeros() >= halvings || bytes >= LARGE_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_is_thinned_ever_more_but_never_falls_silent() {
        let shown = |from: u64| (from..from + 2048).filter(|&it| is_shown(it, 8)).count();
        assert!((0..1024).all(|sequence| is_shown(sequence, 0)));
        assert_eq!([shown(2048), shown(1 << 17), shown(1 << 40)], [128, 8, 8]);
        assert!(is_shown((1 << 40) + 9, 1 << 20));
    }

    #[test]
    fn a_stride_goes_either_way_and_ends_where_the_spacing_changes() {
        let mut stride = Stride::default();
        assert_eq!(
            [9, 6, 3, 0, 5].map(|rank| stride.extend(rank)),
            [true, true, true, true, false]
        );
        assert_eq!((Stride::unpack(stride.pack()).at(3), stride.count), (0, 4));
    }
}
