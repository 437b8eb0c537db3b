//! Where a thread came from, where it runs, and what it waits for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Profile, Scope};
use crate::ids::RegionId;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum WaitReason {
    Lock,
    Condition,
    /// For a thread or a process to end.
    Join,
    Sleep,
    Io,
    Poll,
    Gpu,
    Mpi,
    /// At a barrier, for a lock or a task, or for the next parallel region.
    OpenMp,
    /// Also a wait whose reason was not seen.
    #[default]
    Other,
}

impl WaitReason {
    pub const ALL: [Self; 10] = [
        Self::Lock,
        Self::Condition,
        Self::Join,
        Self::Sleep,
        Self::Io,
        Self::Poll,
        Self::Gpu,
        Self::Mpi,
        Self::OpenMp,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        ["lock", "condition", "join", "sleep", "io", "poll", "gpu", "mpi", "openmp", "other"]
            [self as usize]
    }
}

/// Idle nanoseconds by the region that waited, if there was one, and the reason. The split is an
/// estimate, since not every wait is looked at.
pub type Waits = BTreeMap<(Option<RegionId>, WaitReason), u64>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    /// The thread that created it, which may be of another process.
    pub parent_tid: Option<u32>,
    /// The parent's innermost timed call at that moment.
    pub created_in: Option<RegionId>,
    /// The CPU that it last ran on.
    pub cpu: Option<u32>,
    pub waits: Waits,
}

impl Schedule {
    pub fn add_wait(&mut self, region: Option<RegionId>, reason: WaitReason, idle_ns: u64) {
        let sum_ns = self.waits.entry((region, reason)).or_default();
        *sum_ns = sum_ns.wrapping_add(idle_ns);
    }

    /// In the order of [`WaitReason::ALL`].
    pub fn idle_by_reason(&self) -> [u64; WaitReason::ALL.len()] {
        let mut sums = WaitReason::ALL.map(|_| 0_u64);
        for (&(_, reason), &idle_ns) in &self.waits {
            sums[reason as usize] = sums[reason as usize].saturating_add(idle_ns);
        }
        sums
    }

    pub(super) fn update(&mut self, later: &Self) {
        self.parent_tid = later.parent_tid.or(self.parent_tid);
        self.created_in = later.created_in.or(self.created_in);
        self.cpu = later.cpu.or(self.cpu);
    }

    pub(super) fn add_waits(&mut self, other: &Self) {
        other.waits.iter().for_each(|(&(region, reason), &ns)| self.add_wait(region, reason, ns));
    }
}

impl Profile {
    pub fn waits(&self, scope: Scope) -> Waits {
        let mut sum = Schedule::default();
        self.threads_in(scope).for_each(|(_, thread)| sum.add_waits(&thread.schedule));
        sum.waits
    }
}
