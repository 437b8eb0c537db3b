//! Keys that mean the same in every process and on every host, so that profiles merge without a lookup.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A function, or anything else that has calls and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RegionId(#[serde(with = "postcard::fixint::le")] pub u64);

impl RegionId {
    /// `module` is the build-id of the file, or what stands in for one.
    pub fn of_function(module: &[u8], offset: u64) -> Self {
        Self(xxh3_64_with_seed(module, offset))
    }

    /// The loop of this function that is entered at `offset`.
    pub fn of_loop(self, offset: u64) -> Self {
        Self(xxh3_64_with_seed(&self.0.to_le_bytes(), offset))
    }

    /// For a region that is no function, and so is the same wherever it has this name and group.
    pub fn of_name(name: &str, group: &str) -> Self {
        Self(xxh3_64_with_seed(name.as_bytes(), xxh3_64_with_seed(group.as_bytes(), 0)))
    }
}

/// A chain of regions from the start of a thread: one node of the call tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PathId(#[serde(with = "postcard::fixint::le")] pub u64);

impl PathId {
    /// The empty chain. It has no definition, and its time is the time outside every region.
    pub const ROOT: Self = Self(0);

    pub fn child(self, region: RegionId) -> Self {
        Self(xxh3_64_with_seed(&region.0.to_le_bytes(), self.0))
    }
}

/// One collector, and so one clock.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct HostId(pub u32);

/// A process from one `fork` or `exec` to the next `exec` or its end.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ImageKey {
    pub host: HostId,
    /// Counts from 1 in order of appearance. Image 0 holds folded threads.
    pub serial: u32,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ThreadKey {
    pub image: ImageKey,
    /// Counts from 0 in order of appearance, because the kernel reuses thread ids.
    pub serial: u32,
}

impl ThreadKey {
    /// Stands for the threads that [`crate::profile::Profile::fold_ended`] has summed up.
    pub fn folded(host: HostId) -> Self {
        Self { image: ImageKey { host, serial: 0 }, serial: 0 }
    }

    pub fn is_folded(self) -> bool {
        self.image.serial == 0
    }
}
