//! GPUs: [`Activity`] reads what one process has run on them, and [`Devices`] keeps what all
//! processes share.

mod activity;
mod busy;
#[cfg(test)]
mod headers;
mod launches;
mod metrics;
mod monitor;
mod problems;
mod records;

use std::collections::BTreeMap;
use std::path::Path;

use vtop_shared::profile::gpu::{self, DeviceId, Reading};
use vtop_shared::profile::{Counter, Profile, Span};
use vtop_shared::settings::Settings;
use xxhash_rust::xxh3::xxh3_64;

pub use self::activity::{Activity, Flush, prepare};
use self::busy::Busy;
pub use self::launches::Launches;
use self::monitor::{Monitor, Subject};

/// NVIDIA's own driver, and the one of Windows' subsystem for Linux.
const DRIVER_FILES: [&str; 2] = ["/dev/nvidiactl", "/dev/dxg"];

pub fn has_driver() -> bool {
    DRIVER_FILES.iter().any(|file| Path::new(file).exists())
}

struct Device {
    /// With the figures since the last summary.
    summary: gpu::Device,
    busy: Busy,
    /// The time that is in `observed_ns` so far, once there has been work.
    observed: Option<Span>,
    allocated_bytes: u64,
    /// Since the last summary.
    most_allocated_bytes: u64,
}

pub struct Devices {
    all: BTreeMap<DeviceId, Device>,
    /// The last one ends at the end of time while it lasts.
    pauses: Vec<Span>,
    monitor: Monitor,
}

impl Devices {
    pub fn new(settings: &Settings) -> Self {
        let monitor = Monitor::new(settings.gpu_metrics.clone());
        let mut devices = Self { all: BTreeMap::new(), pauses: Vec::new(), monitor };
        devices.set_paused(0, settings.paused);
        devices
    }

    pub fn set_paused(&mut self, at_ns: u64, paused: bool) {
        if paused {
            self.pauses.push(Span { start_ns: at_ns, end_ns: u64::MAX });
        } else if let Some(pause) = self.pauses.last_mut() {
            pause.end_ns = pause.end_ns.min(at_ns);
        }
    }

    fn is_paused_at(&self, at_ns: u64) -> bool {
        let before = self.pauses.partition_point(|pause| pause.start_ns <= at_ns);
        self.pauses[..before].last().is_some_and(|pause| at_ns < pause.end_ns)
    }

    /// A device goes by its CUDA ordinal, unless another process has given that to another device.
    fn find_or_add(
        &mut self,
        uuid: [u8; 16],
        name: String,
        ordinal: u32,
        cupti: Option<String>,
    ) -> DeviceId {
        let id = DeviceId(xxh3_64(&uuid));
        if !self.all.contains_key(&id) {
            let is_free = |label: &String| self.all.values().all(|it| it.summary.label != *label);
            let label =
                (ordinal..).map(|number| format!("gpu{number}")).find(is_free).unwrap_or_default();
            let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&uuid[group]));
            let summary = gpu::Device {
                label,
                name,
                uuid: format!("GPU-{}", groups.join("-")),
                ..Default::default()
            };
            self.monitor.watch(Subject {
                label: summary.label.clone(),
                uuid,
                uuid_text: summary.uuid.clone(),
                cupti,
            });
            let (busy, observed, allocated_bytes, most_allocated_bytes) = Default::default();
            self.all.insert(
                id,
                Device { summary, busy, observed, allocated_bytes, most_allocated_bytes },
            );
        }
        id
    }

    fn device(&mut self, id: DeviceId) -> &mut Device {
        self.all.get_mut(&id).expect("an id comes from `find_or_add`")
    }

    fn add_work(&mut self, id: DeviceId, span: Span) {
        let device = self.device(id);
        device.summary.busy_ns += device.busy.add(span);
        device.observed.get_or_insert(Span { end_ns: span.start_ns, ..span });
        self.observe(id, span);
    }

    /// Widens the time for which it is known what the device did.
    fn observe(&mut self, id: DeviceId, span: Span) {
        let Some(Device { observed: Some(known), summary, .. }) = self.all.get_mut(&id) else {
            return;
        };
        let earlier = Span { start_ns: span.start_ns, end_ns: known.start_ns };
        let later = Span { start_ns: known.end_ns, end_ns: span.end_ns };
        for new in [earlier, later].into_iter().filter(|new| new.duration_ns() > 0) {
            let pauses = self.pauses.iter().rev().take_while(|pause| pause.end_ns > new.start_ns);
            let overlap = |pause: &Span| {
                pause.end_ns.min(new.end_ns).saturating_sub(pause.start_ns.max(new.start_ns))
            };
            summary.observed_ns += new.duration_ns() - pauses.map(overlap).sum::<u64>();
        }
        *known = Span {
            start_ns: known.start_ns.min(span.start_ns),
            end_ns: known.end_ns.max(span.end_ns),
        };
        summary.known_until_ns = known.end_ns;
    }

    fn change_allocated(&mut self, id: DeviceId, change: impl FnOnce(u64) -> u64) {
        let device = self.device(id);
        device.allocated_bytes = change(device.allocated_bytes);
        device.most_allocated_bytes = device.most_allocated_bytes.max(device.allocated_bytes);
    }

    /// What arrives in a pause from the time before it waits for the next summary outside one.
    pub fn summarize(&mut self, next: &mut Profile, is_paused: bool, is_last: bool) {
        let mut readings = self.monitor.take_readings(&mut next.notices);
        for (&id, device) in self.all.iter_mut().filter(|_| !is_paused || is_last) {
            next.gpus.devices.insert(id, device.summary.clone());
            device.summary.reset();
            let (most, now) = (device.most_allocated_bytes, device.allocated_bytes);
            let levels = (most > now).then_some(most).into_iter().chain([now]);
            readings.extend(
                levels.map(|it| (Reading::Allocated.counter(&device.summary.label), it as f64)),
            );
            device.most_allocated_bytes = now;
        }
        for (counter, value) in readings.into_iter().filter(|_: &(Counter, f64)| !is_paused) {
            let id = next.counters.define(counter);
            next.counters.add_reading(id, value);
        }
    }
}
