//! Reads the devices that the program uses, from outside it: through NVML, and on request their
//! hardware metrics. Both can take long, so each device gets a thread.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use vtop_shared::profile::gpu::{Device, Reading};
use vtop_shared::profile::{Counter, Notice};

use super::metrics::Sampler;
use super::problems;

const PERIOD: Duration = Duration::from_millis(250);

pub struct Subject {
    pub label: String,
    pub uuid: [u8; 16],
    /// As NVML writes it.
    pub uuid_text: String,
    /// The path of the program's libcupti.
    pub cupti: Option<String>,
}

type News = Result<(Counter, f64), Notice>;

pub struct Monitor {
    metrics: Vec<String>,
    news: (Sender<News>, Receiver<News>),
}

impl Monitor {
    pub fn new(metrics: Vec<String>) -> Self {
        Self { metrics, news: mpsc::channel() }
    }

    pub fn watch(&self, subject: Subject) {
        let (metrics, news) = (self.metrics.clone(), self.news.0.clone());
        let _ = std::thread::Builder::new().spawn(move || watch(&subject, &metrics, &news));
    }

    pub fn take_readings(&self, notices: &mut BTreeSet<Notice>) -> Vec<(Counter, f64)> {
        self.news
            .1
            .try_iter()
            .filter_map(|news| news.map_err(|it| notices.insert(it)).ok())
            .collect()
    }
}

fn watch(subject: &Subject, metrics: &[String], news: &Sender<News>) {
    let label = &subject.label;
    let tell = |what: &str, cause: String| {
        drop(news.send(Err(problems::no_gpu_readings(label, what, cause))))
    };
    let nvml = Nvml::init();
    let device = match &nvml {
        Ok(nvml) => nvml.device_by_uuid(&*subject.uuid_text).map_err(|error| error.to_string()),
        Err(error) => Err(error.to_string()),
    };
    let device = device
        .map_err(|cause| tell("utilisation, power or clocks", format!("NVML says \"{cause}\"")))
        .ok();
    let read_status = || {
        for (reading, value) in device.iter().flat_map(status) {
            value.inspect(|&value| drop(news.send(Ok((reading.counter(label), value)))));
        }
    };
    read_status();
    let no_metrics = |error: anyhow::Error| tell("hardware metrics", error.to_string());
    let start = || Sampler::start(subject, metrics).map_err(no_metrics).ok();
    let mut sampler = (!metrics.is_empty()).then(start).flatten();
    while device.is_some() || sampler.is_some() {
        std::thread::sleep(PERIOD);
        read_status();
        match sampler.as_mut().map(Sampler::read) {
            Some(Ok(values)) => {
                for (name, value) in metrics.iter().zip(values) {
                    let unit = if name.contains("pct") { "%" } else { "" };
                    let _ = news.send(Ok((Device::counter(label, name, unit), value)));
                }
            }
            Some(Err(error)) => {
                no_metrics(error);
                sampler = None;
            }
            None => {}
        }
    }
}

/// A device need not support any of them.
fn status(device: &nvml_wrapper::Device<'_>) -> [(Reading, Option<f64>); 8] {
    let memory = device.memory_info().ok();
    let watts = |milliwatts: u32| f64::from(milliwatts) / 1000.0;
    [
        (Reading::Utilization, device.utilization_rates().ok().map(|it| it.gpu.into())),
        (Reading::MemoryUsed, memory.as_ref().map(|it| it.used as f64)),
        (Reading::MemoryTotal, memory.as_ref().map(|it| it.total as f64)),
        (Reading::Power, device.power_usage().ok().map(watts)),
        (Reading::PowerLimit, device.enforced_power_limit().ok().map(watts)),
        (Reading::Clock, device.clock_info(Clock::SM).ok().map(f64::from)),
        (Reading::MemoryClock, device.clock_info(Clock::Memory).ok().map(f64::from)),
        (Reading::Temperature, device.temperature(TemperatureSensor::Gpu).ok().map(f64::from)),
    ]
}
