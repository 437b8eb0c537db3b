//! GPUs, and the work in their streams.
//!
//! A stream is a [`Thread`] without times of its own. Its regions are kernels and copies.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Counter, CounterId, Level, Profile, Region, Scope, Thread};
use crate::ids::RegionId;

pub const API_GROUP: &str = "CUDA";
pub const KERNEL_GROUP: &str = "GPU";
pub const MEMORY_GROUP: &str = "GPU memory";

impl Region {
    pub fn waits_for_gpu(&self) -> bool {
        self.group == API_GROUP && self.name.contains("Synchronize")
    }

    /// Whether its time is a device's, and no part of any thread's.
    pub fn is_on_gpu(&self) -> bool {
        self.module.is_empty() && [KERNEL_GROUP, MEMORY_GROUP].contains(&self.group.as_str())
    }
}

/// From the device's UUID, so that all processes agree on it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct DeviceId(pub u64);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpus {
    pub has_driver: bool,
    /// Why some or all of the activity is missing, and what to do about it.
    pub problem: Option<String>,
    /// Each is a kernel or a copy that no count includes.
    pub dropped_records: u64,
    pub devices: BTreeMap<DeviceId, Device>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    /// `gpu0`
    pub label: String,
    pub name: String,
    pub uuid: String,
    /// The time in which any of the run's work was on it.
    pub busy_ns: u64,
    /// The time since its first work for which that is known, without pauses.
    pub observed_ns: u64,
    /// Where that time ends. A kernel is known only once it has ended.
    pub known_until_ns: u64,
    /// How often a host thread or a stream was made to wait for it.
    pub synchronizations: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub device: DeviceId,
    pub id: u32,
    pub work: FxHashMap<RegionId, Work>,
}

/// What a kernel or a copy has beyond a region's figures.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    pub bytes: u64,
    /// How many of its calls were nodes of a CUDA graph.
    pub graph_nodes: u64,
    /// That of the latest launch.
    pub shape: Option<Shape>,
    /// From launch to start, summed over `launches`.
    pub delay_ns: u64,
    pub launches: BTreeMap<Launcher, u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// For each thread.
    pub registers: u32,
    /// For each block, static and dynamic.
    pub shared_bytes: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Launcher {
    /// The CUDA function that the program called.
    pub call: Option<RegionId>,
    /// The innermost named region around that, or else its caller.
    pub region: Option<RegionId>,
}

/// A device's levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// By the traced processes. The others are of the whole device.
    Allocated,
    Utilization,
    MemoryUsed,
    MemoryTotal,
    Power,
    PowerLimit,
    Clock,
    MemoryClock,
    Temperature,
}

impl Reading {
    pub fn counter(self, label: &str) -> Counter {
        let (name, unit) = match self {
            Self::Allocated => ("allocated", Counter::BYTES),
            Self::Utilization => ("utilization", "%"),
            Self::MemoryUsed => ("memory-used", Counter::BYTES),
            Self::MemoryTotal => ("memory-total", Counter::BYTES),
            Self::Power => ("power", "W"),
            Self::PowerLimit => ("power-limit", "W"),
            Self::Clock => ("clock", "MHz"),
            Self::MemoryClock => ("memory-clock", "MHz"),
            Self::Temperature => ("temperature", "C"),
        };
        Device::counter(label, name, unit)
    }
}

impl Gpus {
    pub(super) fn merge(&mut self, later: &Self) {
        self.has_driver |= later.has_driver;
        if later.problem.is_some() {
            self.problem.clone_from(&later.problem);
        }
        self.dropped_records = self.dropped_records.saturating_add(later.dropped_records);
        for (&id, later) in &later.devices {
            let device = self.devices.entry(id).or_default();
            *device = Device {
                busy_ns: device.busy_ns.wrapping_add(later.busy_ns),
                observed_ns: device.observed_ns.wrapping_add(later.observed_ns),
                synchronizations: device.synchronizations.wrapping_add(later.synchronizations),
                ..later.clone()
            };
        }
    }

    pub fn in_order(&self) -> Vec<&Device> {
        let mut all: Vec<_> = self.devices.values().collect();
        all.sort_by_key(|device| (device.label.len(), &device.label));
        all
    }

    pub(super) fn reset(&mut self) {
        self.dropped_records = 0;
        self.devices.values_mut().for_each(Device::reset);
    }
}

impl Device {
    pub fn counter(label: &str, name: &str, unit: &str) -> Counter {
        Counter::level("gpu", &format!("{label}-{name}"), unit)
    }

    pub fn reset(&mut self) {
        (self.busy_ns, self.observed_ns, self.synchronizations) = (0, 0, 0);
    }

    /// `None` before any time has passed.
    pub fn idle_rate(&self) -> Option<f64> {
        let idle_ns = self.observed_ns.saturating_sub(self.busy_ns);
        (self.observed_ns > 0).then(|| idle_ns as f64 / self.observed_ns as f64)
    }

    pub fn level<'a>(&self, profile: &'a Profile, reading: Reading) -> Option<&'a Level> {
        profile.counters.levels.get(&CounterId::of(&reading.counter(&self.label).name))
    }
}

impl Stream {
    pub(super) fn add(&mut self, other: &Self) {
        (self.device, self.id) = (other.device, other.id);
        other.work.iter().for_each(|(&id, work)| self.work.entry(id).or_default().add(work));
    }
}

impl Work {
    fn add(&mut self, later: &Self) {
        self.bytes = self.bytes.wrapping_add(later.bytes);
        self.graph_nodes = self.graph_nodes.wrapping_add(later.graph_nodes);
        self.delay_ns = self.delay_ns.wrapping_add(later.delay_ns);
        self.shape = later.shape.or(self.shape);
        for (&launcher, &count) in &later.launches {
            let sum = self.launches.entry(launcher).or_default();
            *sum = sum.wrapping_add(count);
        }
    }

    pub fn mean_delay_ns(&self) -> Option<u64> {
        self.delay_ns.checked_div(self.launches.values().fold(0, |sum, &it| it.saturating_add(sum)))
    }

    /// The most frequent first.
    pub fn launchers(&self) -> Vec<(Launcher, u64)> {
        let mut all: Vec<_> =
            self.launches.iter().map(|(&launcher, &count)| (launcher, count)).collect();
        all.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        all
    }
}

impl Profile {
    pub fn gpu_work(&self, scope: Scope) -> FxHashMap<RegionId, Work> {
        let mut sum = Stream::default();
        let streams = self.threads_in(scope).filter_map(|(_, thread)| thread.stream.as_ref());
        streams.for_each(|stream| sum.add(stream));
        sum.work
    }

    pub fn is_on_gpu(&self, region: RegionId) -> bool {
        self.regions.get(&region).is_some_and(Region::is_on_gpu)
    }
}

impl Thread {
    pub fn is_stream(&self) -> bool {
        self.stream.is_some()
    }
}
