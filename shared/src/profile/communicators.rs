//! The groups of ranks that messages and collectives belong to.

use serde::{Deserialize, Serialize};

/// The same on all of a communicator's ranks.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct CommunicatorId(pub u64);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Communicator {
    pub name: String,
    /// The world rank of each member, in its own order. An intercommunicator lists both groups.
    pub ranks: Vec<u32>,
}
