//! What a client and a collector say to each other. The client asks and the collector answers, so a
//! slow client only gets larger updates.

use serde::{Deserialize, Serialize};

use crate::events::EventBlock;
use crate::filter::Filter;
use crate::ids::RegionId;
use crate::profile::{Ending, Profile, Timing};
use crate::timeline::{Query, Window};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Is this process, or the `vtop` that launched it, part of the run? Answered by `Yes` or `No`.
    HasProcess(u32),
    /// Is this run writing the trace directory with this device and inode? Answered by `Yes` or `No`.
    HasTrace { device: u64, inode: u64 },
    /// What has happened since this client last asked, as of the latest summary. Answered by `Update`.
    Update,
    /// The profile since the last reset, current as of the request. Answered by `Profile`.
    Snapshot,
    /// The profile of the whole run, current as of the request, once it is also on disk. Answered by `Profile`.
    WholeRun,
    /// Answered by `Yes` once it has taken effect.
    Control(Control),
    /// Answered by `Timeline`.
    Timeline(Query),
    /// The program's terminal output from this offset on. Answered by `Output`.
    Output { offset: u64 },
    /// Keys for the program's terminal. Answered by `Yes`, or `No` if the collector does not hold it.
    Input(Vec<u8>),
    /// The size of the program's terminal. Answered like `Input`.
    Resize { columns: u16, rows: u16 },
    /// From the launcher, which as the parent alone learns how the program ended, and the most
    /// bytes that it had resident. Answered by `Yes`.
    ProgramEnded(Ending, Option<u64>),
    /// The same as `Update`, but current as of the request.
    News,
    /// The options that other nodes of the job need. Answered by `Options`.
    Options,
    /// Makes this connection a [`crate::job::Link`] to a collector on the named node. Answered by
    /// `Yes`, or `No` if the run is over.
    Link { node: String },
    /// Answered once the job has all that this collector has finished: by `Yes` if its rank was the
    /// first to start.
    Deliver,
    /// Answered by `Yes` once the whole job has finished, or by `No` after some seconds.
    AwaitEnd,
    /// The blocks of this collector's timeline since the client last asked. The first answer is
    /// empty. Answered by `Blocks`.
    Blocks,
    /// Replaces the run's filter, and adds to its groups. Answered by `Filtered`.
    Filter(Box<Filter>),
    /// Answered by `Yes` for the first in the whole job to ask.
    ClaimSummary,
    /// Answered by `Yes` once a process calls `MPI_Abort`, or by `No` at the end of the run. The
    /// process then waits until this client has left.
    AwaitAbort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    Pause,
    Resume,
    Reset,
    ResetRegion(RegionId),
    SetTiming(RegionId, Timing),
    /// Stops tracing for good and closes the trace.
    Detach,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Response {
    Yes,
    No,
    Update(Update),
    Profile(Profile),
    Timeline(Window),
    /// `offset` is that of the first byte. It is past the one asked for if older output is gone.
    Output {
        offset: u64,
        bytes: Vec<u8>,
    },
    Options(Vec<String>),
    Blocks {
        blocks: Vec<EventBlock>,
        lost_events: u64,
    },
    /// Remarks on the new filter, or why it was refused.
    Filtered(Result<Vec<String>, String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Update {
    /// The profile since the last reset: the first update, and the first after a reset.
    Replace(Profile),
    /// To be merged into what the client has.
    Merge(Profile),
}
