//! The one table of the MPI functions that get the wrapper. All others are only counted.

use self::Form::*;
use self::Operation::*;
use self::Shape::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Blocking,
    /// Its last argument is a new request.
    Immediate,
    /// The same, but nothing happens until `MPI_Start`.
    Persistent,
}

/// What a collective does. Traces store it by its place here, so new ones go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Operation {
    Barrier,
    Broadcast,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
    Alltoallw,
    Allreduce,
    Reduce,
    ReduceScatter,
    Scan,
    Exscan,
    ReduceScatterBlock,
}

impl Operation {
    pub fn name(self) -> &'static str {
        const NAMES: [&str; 17] = [
            "barrier",
            "broadcast",
            "gather",
            "gatherv",
            "scatter",
            "scatterv",
            "allgather",
            "allgatherv",
            "alltoall",
            "alltoallv",
            "alltoallw",
            "allreduce",
            "reduce",
            "reduce_scatter",
            "scan",
            "exscan",
            "reduce_scatter_block",
        ];
        NAMES[self as usize]
    }
}

/// Which of its requests a call completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    One,
    Any,
    All,
    Several,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Put,
    Get,
    Accumulate,
    GetAccumulate,
    FetchAndOp,
    CompareAndSwap,
}

/// What a function does, which also says where its arguments are. Numbers are places among those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Init,
    InitSession,
    EndSession,
    Abort,
    Send(Form),
    SendPartitions,
    Receive(Form),
    Exchange(Form),
    ExchangeInPlace(Form),
    /// Takes a message for a later `MPI_Mrecv`.
    Match {
        has_flag: bool,
    },
    Start,
    StartAll,
    Cancel,
    FreeRequest,
    Complete {
        which: Completion,
        has_flag: bool,
    },
    Collective(Operation, Form),
    Neighbors(Operation, Form),
    Duplicate {
        new: u8,
    },
    /// All of the new communicator's members pass the same first argument.
    Derive {
        new: u8,
    },
    Create {
        new: u8,
    },
    NameCommunicator,
    FreeCommunicator,
    CreateWindow {
        communicator: u8,
        new: u8,
    },
    FreeWindow,
    Transfer(Access),
}

const fn wait(which: Completion) -> Shape {
    Complete { which, has_flag: false }
}

const fn test(which: Completion) -> Shape {
    Complete { which, has_flag: true }
}

macro_rules! functions {
    (
        $($name:literal $shape:expr),+;
        $($blocking:literal $immediate:literal $kind:ident $(($operation:ident))?),+
    ) => {
        &[
            $(($name, $shape),)+
            $(
                ($blocking, $kind($($operation,)? Blocking)),
                ($immediate, $kind($($operation,)? Immediate)),
                (concat!($blocking, "_init"), $kind($($operation,)? Persistent)),
            )+
        ]
    };
}

/// By name, without `MPI_` before it and `_c` after it.
pub const FUNCTIONS: &[(&str, Shape)] = functions![
    "Init" Init,
    "Init_thread" Init,
    "Session_init" InitSession,
    "Session_finalize" EndSession,
    "Abort" Abort,

    "Psend_init" SendPartitions,
    "Sendrecv" Exchange(Blocking),
    "Isendrecv" Exchange(Immediate),
    "Sendrecv_replace" ExchangeInPlace(Blocking),
    "Isendrecv_replace" ExchangeInPlace(Immediate),
    "Mprobe" Match { has_flag: false },
    "Improbe" Match { has_flag: true },

    "Start" Start,
    "Startall" StartAll,
    "Cancel" Cancel,
    "Request_free" FreeRequest,
    "Wait" wait(Completion::One),
    "Waitany" wait(Completion::Any),
    "Waitall" wait(Completion::All),
    "Waitsome" wait(Completion::Several),
    "Test" test(Completion::One),
    "Testany" test(Completion::Any),
    "Testall" test(Completion::All),
    "Testsome" wait(Completion::Several),

    "Comm_dup" Duplicate { new: 1 },
    "Comm_idup" Duplicate { new: 1 },
    "Comm_dup_with_info" Duplicate { new: 2 },
    "Comm_idup_with_info" Duplicate { new: 2 },
    "Comm_create" Derive { new: 2 },
    "Comm_create_group" Derive { new: 3 },
    "Comm_split" Derive { new: 3 },
    "Comm_split_type" Derive { new: 4 },
    "Cart_create" Derive { new: 5 },
    "Cart_sub" Derive { new: 2 },
    "Graph_create" Derive { new: 5 },
    "Dist_graph_create" Derive { new: 8 },
    "Dist_graph_create_adjacent" Derive { new: 9 },
    "Intercomm_merge" Derive { new: 2 },
    "Intercomm_create" Create { new: 5 },
    "Comm_create_from_group" Create { new: 4 },
    "Intercomm_create_from_groups" Create { new: 7 },
    "Comm_accept" Create { new: 4 },
    "Comm_connect" Create { new: 4 },
    "Comm_set_name" NameCommunicator,
    "Comm_free" FreeCommunicator,
    "Comm_disconnect" FreeCommunicator,

    "Win_create" CreateWindow { communicator: 4, new: 5 },
    "Win_allocate" CreateWindow { communicator: 3, new: 5 },
    "Win_allocate_shared" CreateWindow { communicator: 3, new: 5 },
    "Win_create_dynamic" CreateWindow { communicator: 1, new: 2 },
    "Win_free" FreeWindow,
    "Put" Transfer(Access::Put),
    "Rput" Transfer(Access::Put),
    "Get" Transfer(Access::Get),
    "Rget" Transfer(Access::Get),
    "Accumulate" Transfer(Access::Accumulate),
    "Raccumulate" Transfer(Access::Accumulate),
    "Get_accumulate" Transfer(Access::GetAccumulate),
    "Rget_accumulate" Transfer(Access::GetAccumulate),
    "Fetch_and_op" Transfer(Access::FetchAndOp),
    "Compare_and_swap" Transfer(Access::CompareAndSwap);

    "Send" "Isend" Send,
    "Bsend" "Ibsend" Send,
    "Rsend" "Irsend" Send,
    "Ssend" "Issend" Send,
    "Recv" "Irecv" Receive,

    "Barrier" "Ibarrier" Collective(Barrier),
    "Bcast" "Ibcast" Collective(Broadcast),
    "Gather" "Igather" Collective(Gather),
    "Gatherv" "Igatherv" Collective(Gatherv),
    "Scatter" "Iscatter" Collective(Scatter),
    "Scatterv" "Iscatterv" Collective(Scatterv),
    "Allgather" "Iallgather" Collective(Allgather),
    "Allgatherv" "Iallgatherv" Collective(Allgatherv),
    "Alltoall" "Ialltoall" Collective(Alltoall),
    "Alltoallv" "Ialltoallv" Collective(Alltoallv),
    "Alltoallw" "Ialltoallw" Collective(Alltoallw),
    "Allreduce" "Iallreduce" Collective(Allreduce),
    "Reduce" "Ireduce" Collective(Reduce),
    "Reduce_scatter" "Ireduce_scatter" Collective(ReduceScatter),
    "Reduce_scatter_block" "Ireduce_scatter_block" Collective(ReduceScatterBlock),
    "Scan" "Iscan" Collective(Scan),
    "Exscan" "Iexscan" Collective(Exscan),
    "Neighbor_allgather" "Ineighbor_allgather" Neighbors(Allgather),
    "Neighbor_allgatherv" "Ineighbor_allgatherv" Neighbors(Allgatherv),
    "Neighbor_alltoall" "Ineighbor_alltoall" Neighbors(Alltoall),
    "Neighbor_alltoallv" "Ineighbor_alltoallv" Neighbors(Alltoallv),
    "Neighbor_alltoallw" "Ineighbor_alltoallw" Neighbors(Alltoallw)
];
