//! The GPU view, on a scripted run with two devices.

use vtop_shared::ids::ThreadKey;
use vtop_shared::profile::gpu::*;
use vtop_shared::profile::{Region, RegionStats, Thread};

use super::*;

fn with_gpus(width: u16, height: u16) -> Screen {
    let mut news = second(11);
    for (number, busy_ms) in [(0, 3800), (1, 9500)] {
        let device = Device {
            label: format!("gpu{number}"),
            name: "NVIDIA H100 80GB HBM3".into(),
            busy_ns: busy_ms * 1_000_000,
            observed_ns: 10_000_000_000,
            known_until_ns: news.span.end_ns - number * 5_000_000_000,
            synchronizations: 400,
            ..Device::default()
        };
        news.gpus.devices.insert(DeviceId(number), device);
    }
    let gib = f64::from(1 << 30);
    for (reading, value) in [
        (Reading::Allocated, 2.0 * gib),
        (Reading::Utilization, 41.0),
        (Reading::MemoryUsed, 3.0 * gib),
        (Reading::MemoryTotal, 80.0 * gib),
        (Reading::Power, 312.0),
        (Reading::PowerLimit, 700.0),
        (Reading::Clock, 1980.0),
    ] {
        let counter = news.counters.define(reading.counter("gpu0"));
        news.counters.add_reading(counter, value);
    }
    let (mut thread, mut stream) =
        (Thread { name: "gpu0 s7".into(), ..Thread::default() }, Stream::default());
    let shape = Shape { grid: [4096, 2, 1], block: [256, 1, 1], registers: 40, shared_bytes: 1536 };
    for (name, group, calls, ms) in
        [("flux_kernel(float*)", KERNEL_GROUP, 4000, 3000), ("memcpy HtoD", MEMORY_GROUP, 40, 800)]
    {
        let region =
            Region { name: name.into(), group: group.into(), counted: true, ..Region::default() };
        news.regions.insert(id(name), region);
        let total_ns = ms * 1_000_000;
        let stats = RegionStats {
            calls,
            timed_calls: calls,
            self_ns: total_ns,
            total_ns,
            ..Default::default()
        };
        thread.regions.insert(id(name), stats);
        let is_kernel = group == KERNEL_GROUP;
        let work = Work {
            bytes: if is_kernel { 0 } else { 40 << 30 },
            graph_nodes: u64::from(is_kernel),
            shape: is_kernel.then_some(shape),
            delay_ns: calls * 12_000,
            launches: [(Launcher { call: None, region: Some(id("pack_halo")) }, calls)].into(),
        };
        stream.work.insert(id(name), work);
    }
    news.threads
        .insert(ThreadKey { serial: 99, ..MAIN }, Thread { stream: Some(stream), ..thread });
    news.threads.entry(MAIN).or_default().gpu_launches = 4040;
    let mut screen = Screen::new(MONOCHROME_ASCII, width, height);
    screen.update(Update::Merge(news));
    screen
}

#[test]
fn gpu_view() {
    let frames = [(60, 16, "6"), (80, 24, "6j"), (200, 60, "6")];
    let frames = frames.map(|(width, height, keys)| tour(with_gpus(width, height), &[keys]));
    insta::assert_snapshot!(frames.join("\n\n\n"));
}

#[test]
fn a_stream_is_no_thread_and_its_kernels_are_marked() {
    let mut screen = with_gpus(100, 30);
    screen.line("G flux_kernel");
    assert!(!screen.press("4").text().contains("gpu0 s7"));
    screen
        .press("!")
        .line("gpu0 is idle 62%, waiting for the host, which spends most in stencil_sweep.");
}

#[test]
fn an_empty_gpu_view_says_why() {
    let mut screen = usual();
    screen.press("6").line("No GPU driver is visible.");
    let mut news = second(11);
    news.gpus.has_driver = true;
    screen.update(Update::Merge(news.clone()));
    screen.line("solver has not used the GPU yet");
    news.gpus.problem = Some("libcupti was not found.".into());
    screen.update(Update::Merge(news));
    screen.line("libcupti was not found.");
}
