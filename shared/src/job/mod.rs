//! What the collectors of one job say to each other.
//!
//! They form a tree. Each is linked to its parent by a local socket, or by the standard streams of
//! ssh or srun. Summaries and files go up, controls go down, and the root's clock is the job's.

mod course;
mod link;
mod pings;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::course::Course;
pub use self::link::{Link, Ticket};
pub use self::pings::{Estimate, Ping, Pings};
use crate::ids::HostId;
use crate::protocol::{Request, Response};
use crate::trace::FileChange;

/// From a child to its parent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Up {
    /// For the child or one of its descendants. Answered by `Welcome`.
    Join { ranks: Option<Ranks>, is_own: bool },
    /// Answered by `Time`, at once. A parent that has none of these for a while has lost its child.
    Time,
    /// A client's request that concerns the whole job. Answered by `Response`.
    Forward { client: u64, request: Request },
    /// That client has left.
    Forget { client: u64 },
    /// The child has finished. Answered by `Done` once it can be killed without loss.
    Deliver,
}

/// From a parent to its child.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Down {
    /// Answered by a `Response` with the update of the child and its descendants. `budget` is each
    /// collector's share of the job's.
    News { is_fresh: bool, budget: Option<u64> },
    /// A control, a filter or a timeline, for the child and its descendants. Answered by `Response`.
    Ask(Request),
    /// Answered by `Files`, which is empty once the parent has all that it cannot see itself.
    Files,
    /// The parent will ask nothing more. Answered by `Done`.
    Release { has_files: bool },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "most replies are of the large one")]
pub enum Reply {
    Done,
    Welcome(Welcome),
    /// `course` also serves a child whose `clock` is the same.
    Time {
        now_ns: u64,
        clock: u64,
        course: Course,
        error_ns: Option<u64>,
    },
    Response(Response),
    Files(Vec<FileChange>),
}

/// How many programs the launcher starts, one of which the joining collector follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranks {
    pub on_node: u32,
    pub in_job: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    pub host: HostId,
    /// The parent's trace directory, and the text that shows a child's to be the same one.
    pub directory: Option<(PathBuf, String)>,
    pub is_paused: bool,
    /// No other rank has joined before.
    pub is_first: bool,
}
