//! What a profile says about the run and its processes, apart from figures.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::usage::Heap;
use crate::ids::{ImageKey, RegionId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub command: Vec<String>,
    pub host_name: String,
    /// The process that the run began with.
    pub pid: u32,
    /// The clock anchor: the wall clock at the run's time 0.
    pub start_unix_ns: u64,
    /// `None` with `--no-trace`.
    pub trace_directory: Option<String>,
    /// `--all`.
    pub times_every_call: bool,
    /// Unless `--resources=off`.
    pub measures_resources: bool,
    pub basis: TimeBasis,
    pub paused: bool,
    /// The regions that are not timed adaptively.
    pub timing: BTreeMap<RegionId, Timing>,
    /// Whether the collector holds the program's terminal, and so has its output.
    pub has_terminal: bool,
    /// How the first process ended. Others may live on.
    pub ending: Option<Ending>,
    /// Every process has ended, and this is the last summary.
    pub finished: bool,
}

/// Where the time of calls that were not timed comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimeBasis {
    #[default]
    Samples,
    /// Without perf, each timed call stands for the untimed ones around it.
    ScaledCalls,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Timing {
    #[default]
    Adaptive,
    /// Every call is timed.
    Full,
    /// Counted but never timed: its time goes to its caller.
    Muted,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub parent: Option<ImageKey>,
    pub command: Vec<String>,
    pub ending: Option<Ending>,
    /// `None` until it has used one.
    pub heap: Option<Heap>,
    /// Its place in `MPI_COMM_WORLD`.
    pub rank: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(u8),
    /// It called `exec`.
    Replaced,
    /// A signal ended it. Only its parent learns which.
    Killed(Option<u8>),
    /// It ran without the runtime, which alone can tell.
    Unseen,
}

impl Ending {
    pub fn closed_its_trace(self) -> bool {
        !matches!(self, Self::Killed(_))
    }
}

/// One line on something that vtop could not do, and why. It may hold the program's own text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Notice(pub String);
