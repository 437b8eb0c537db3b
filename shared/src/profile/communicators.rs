//! The groups of ranks that messages and collectives belong to.

use serde::{Deserialize, Serialize};

use super::Profile;
use crate::ids::ImageKey;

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

impl Profile {
    pub fn rank_of(&self, image: ImageKey) -> Option<u32> {
        self.processes.get(&image)?.rank
    }

    /// Sorts ranks in their order, ahead of all other processes.
    pub fn order_of(&self, image: ImageKey) -> (u32, ImageKey) {
        (self.rank_of(image).unwrap_or(u32::MAX), image)
    }
}
