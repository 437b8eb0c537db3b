//! The collectors of a job, and the nodes that they run on.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Profile;
use crate::ids::HostId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    /// Of its node.
    pub name: String,
    /// How far its times may be from the job's clock. `None` if they follow the wall clock.
    pub clock_error_ns: Option<u64>,
    /// It has fallen silent, or was ended before it closed its part of the trace.
    pub is_lost: bool,
}

impl Profile {
    pub fn node_name(&self, host: HostId) -> Option<&str> {
        Some(&self.hosts.get(&host)?.name)
    }

    pub fn nodes(&self) -> BTreeSet<&str> {
        self.hosts.values().map(|host| host.name.as_str()).collect()
    }

    pub fn lost_nodes(&self) -> BTreeSet<&str> {
        self.hosts.values().filter(|host| host.is_lost).map(|host| host.name.as_str()).collect()
    }
}
