//! What the GPUs' figures show. Shares are of a device's time.

use vtop_shared::profile::gpu::Device;
use vtop_shared::profile::{Profile, Row, Scope};

use super::{Finding, MIN_TRACED_NS, Rule, short_name};
use crate::text;

const STARVED_FROM: f64 = 0.25;

/// The most idle device if the host starves it, and the largest kernel or copy.
pub fn findings(profile: &Profile, rows: &[Row]) -> Vec<Finding> {
    let devices = || profile.gpus.devices.values().filter(|it| it.observed_ns >= MIN_TRACED_NS / 2);
    let idlest = devices()
        .filter_map(|device| Some((device, device.idle_rate()?)))
        .max_by(|a, b| a.1.total_cmp(&b.1));
    let starved = idlest.filter(|&(_, idle)| idle >= STARVED_FROM).map(|it| starved(profile, it));
    let observed_ns: f64 = devices().map(|device| device.observed_ns as f64).sum();
    let largest =
        rows.iter().find(|row| observed_ns > 0.0 && profile.is_on_gpu(row.id)).and_then(|row| {
            // Streams run side by side, so the sum of their times says more than the device's own.
            let on_gpu = rows.iter().filter(|row| profile.is_on_gpu(row.id));
            let share = row.total_ns as f64 / on_gpu.map(|row| row.total_ns as f64).sum::<f64>();
            let name = short_name(profile, row.id);
            let figure = text::estimate(text::whole_percent(share), row.estimated);
            let sentence = format!("{name} takes {figure} of the GPU's busy time.");
            (share >= super::MIN_SHARE).then_some(Finding {
                rule: Rule::GpuWork,
                sentence,
                region: Some(row.id),
                share,
            })
        });
    starved.into_iter().chain(largest).collect()
}

fn starved(profile: &Profile, (device, share): (&Device, f64)) -> Finding {
    let feeder = profile.host_threads_in(Scope::All).max_by_key(|(_, thread)| thread.gpu_launches);
    let rows = feeder
        .filter(|(_, it)| it.gpu_launches > 0)
        .map(|(key, _)| profile.rows(Scope::Thread(key)));
    let waits_for_gpu =
        |row: &Row| profile.regions.get(&row.id).is_some_and(|it| it.waits_for_gpu());
    let region = rows.iter().flatten().find(|row| !waits_for_gpu(row)).map(|row| row.id);
    let doing = region.map_or(String::new(), |region| {
        format!(", which spends most in {}", short_name(profile, region))
    });
    let sentence = format!(
        "{} is idle {}, waiting for the host{doing}.",
        device.label,
        text::whole_percent(share)
    );
    Finding { rule: Rule::StarvedGpu, sentence, region, share }
}
