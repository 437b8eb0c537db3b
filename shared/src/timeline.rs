//! Timeline windows: what each thread did in each column of a stretch of time.

use serde::{Deserialize, Serialize};

use crate::events::ThreadState;
use crate::ids::{RegionId, ThreadKey};
use crate::points::Point;
use crate::profile::Span;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Query {
    pub start_ns: u64,
    pub column_ns: u64,
    pub columns: u16,
    /// How many call depths to return for each thread, from the outermost.
    pub threads: Vec<(ThreadKey, u8)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// In the order of [`Query::threads`].
    pub lanes: Vec<Lane>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    pub thread: ThreadKey,
    /// For each column, the state that fills most of it, but a loss always shows. `None` where the
    /// thread did not exist or the detail is gone.
    pub states: Vec<Option<ThreadState>>,
    /// The share of the window in which the thread ran, of the part that is known.
    pub busy: Option<f32>,
    /// For each depth that has a call in the window, the columns.
    pub depths: Vec<Vec<Cell>>,
    /// One for each column that has points, in order.
    pub marks: Vec<Mark>,
}

/// The points in one column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub column: u16,
    pub at_ns: u64,
    /// The first of the kind that tells most: markers, then traffic, then flows, then samples.
    pub point: Point,
    /// The innermost call that is open at `at_ns`, and its start.
    pub call: Option<(RegionId, u64)>,
    pub others: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cell {
    #[default]
    Empty,
    /// One call fills most of the column. `span` ends at the present if the call is still open.
    Call { region: RegionId, span: Span },
    /// Several short calls, mostly of `region`. If `thinned`, there were more than were timed.
    Many { region: RegionId, thinned: bool },
}
