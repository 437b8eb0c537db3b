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
    /// All that is busy, and the gaps in which no work can have been running that is not known yet.
    observed: Busy,
    /// From its first work up to the end of the last such gap.
    settled: Option<Span>,
    allocated_bytes: u64,
    /// Since the last summary.
    most_allocated_bytes: u64,
}

impl Device {
    fn observe(&mut self, pauses: &[Span], span: Span) {
        for part in traced_parts(pauses, span) {
            self.summary.observed_ns += self.observed.add(part);
        }
        self.summary.known_until_ns = self.summary.known_until_ns.max(span.end_ns);
    }
}

fn traced_parts(pauses: &[Span], span: Span) -> impl Iterator<Item = Span> {
    let later = &pauses[pauses.partition_point(|pause| pause.end_ns <= span.start_ns)..];
    let within = &later[..later.partition_point(|pause| pause.start_ns < span.end_ns)];
    let starts = [span.start_ns].into_iter().chain(within.iter().map(|pause| pause.end_ns));
    let ends = within.iter().map(|pause| pause.start_ns).chain([span.end_ns]);
    starts.zip(ends).map(|(start_ns, end_ns)| Span { start_ns, end_ns })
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
            let (busy, observed, settled, allocated_bytes, most_allocated_bytes) =
                Default::default();
            self.all.insert(
                id,
                Device { summary, busy, observed, settled, allocated_bytes, most_allocated_bytes },
            );
        }
        id
    }

    fn device(&mut self, id: DeviceId) -> &mut Device {
        self.all.get_mut(&id).expect("an id comes from `find_or_add`")
    }

    fn add_work(&mut self, id: DeviceId, span: Span) {
        let device = self.all.get_mut(&id).expect("an id comes from `find_or_add`");
        for part in traced_parts(&self.pauses, span) {
            device.summary.busy_ns += device.busy.add(part);
        }
        let settled = device.settled.get_or_insert(Span { end_ns: span.start_ns, ..span });
        // Work that is reported late may be the first after all.
        let end_ns = if span.start_ns < settled.start_ns {
            span.end_ns.max(settled.start_ns)
        } else {
            span.end_ns
        };
        settled.start_ns = settled.start_ns.min(span.start_ns);
        device.observe(&self.pauses, Span { end_ns, ..span });
    }

    /// A process has handed over all that it launched before then.
    fn observe_until(&mut self, id: DeviceId, end_ns: u64) {
        if let Some(device) = self.all.get_mut(&id)
            && let Some(settled) = device.settled.as_mut().filter(|it| it.end_ns < end_ns)
        {
            let start_ns = std::mem::replace(&mut settled.end_ns, end_ns);
            device.observe(&self.pauses, Span { start_ns, end_ns });
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_idle_only_once_nothing_can_be_running_in_it_and_pauses_are_left_out() {
        let span = |start_ns, end_ns| Span { start_ns, end_ns };
        let (busy, observed, settled, allocated_bytes, most_allocated_bytes, summary) =
            Default::default();
        let device =
            Device { summary, busy, observed, settled, allocated_bytes, most_allocated_bytes };
        let (id, pauses) = (DeviceId(1), vec![span(60, 80)]);
        let mut devices =
            Devices { all: [(id, device)].into(), pauses, monitor: Monitor::new(Vec::new()) };
        let figures = |it: &Devices| (it.all[&id].summary.busy_ns, it.all[&id].summary.observed_ns);
        devices.add_work(id, span(20, 21));
        devices.add_work(id, span(40, 41));
        devices.observe_until(id, 10);
        assert_eq!(figures(&devices), (2, 2));
        devices.add_work(id, span(10, 70));
        devices.observe_until(id, 100);
        assert_eq!(figures(&devices), (50, 70));
    }
}
