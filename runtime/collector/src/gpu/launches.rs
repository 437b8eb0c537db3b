//! A process's latest launches, kept until their work is reported.

use vtop_shared::profile::gpu::Launcher;

/// Correlation ids count up, so a launch gives way to the one this many ids later.
const REMEMBERED: usize = 1 << 17;
/// Keeps the ids of these flows apart from those of other sources.
const FLOW_BIT: u64 = 1 << 32;

#[derive(Clone, Copy)]
struct Launch {
    correlation: u32,
    at_ns: u64,
    launcher: Launcher,
    has_work: bool,
}

#[derive(Default)]
pub struct Launches {
    by_correlation: Vec<Option<Launch>>,
    /// The time of the latest launch whose work is known.
    latest_with_work_ns: u64,
}

impl Launches {
    /// Returns the id of its flow.
    pub fn add(&mut self, correlation: u32, at_ns: u64, launcher: Launcher) -> u64 {
        let index = correlation as usize % REMEMBERED;
        self.by_correlation.resize(self.by_correlation.len().max(index + 1), None);
        self.by_correlation[index] = Some(Launch { correlation, at_ns, launcher, has_work: false });
        FLOW_BIT | u64::from(correlation)
    }

    /// The launch and its time, and for the first of its work the id of its flow.
    pub(super) fn find(&mut self, correlation: u32) -> Option<((Launcher, u64), Option<u64>)> {
        let launch = self.by_correlation.get_mut(correlation as usize % REMEMBERED)?;
        let launch = launch.as_mut().filter(|launch| launch.correlation == correlation)?;
        self.latest_with_work_ns = self.latest_with_work_ns.max(launch.at_ns);
        let is_first = !std::mem::replace(&mut launch.has_work, true);
        Some((
            (launch.launcher, launch.at_ns),
            is_first.then_some(FLOW_BIT | u64::from(correlation)),
        ))
    }

    /// How many are ahead of the reported work.
    pub(super) fn count_ahead(&self) -> u64 {
        let all = self.by_correlation.iter().flatten();
        all.filter(|launch| launch.at_ns > self.latest_with_work_ns).count() as u64
    }
}
