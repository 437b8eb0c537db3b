//! What a thread's calls say about work that it hands to a GPU, and about ranges that overlap them.

use super::ThreadAggregator;
use super::catalog::{Catalog, RegionIndex};
use super::recorder::Recorder;
use crate::profile::RegionStats;
use crate::profile::gpu::Launcher;

impl ThreadAggregator {
    /// For a launch in the calls that are open. `named` is the innermost named region, timed or not.
    pub fn launch(&mut self, catalog: &Catalog, named: Option<RegionIndex>) -> Launcher {
        self.summary.gpu_launches += 1;
        let calls = self.frames.iter().rev().map(|frame| self.steps[frame.step].call);
        let mut in_cuda = calls.take_while(|call| catalog.is_runtime(call.region)).peekable();
        let call = in_cuda.peek().map(|call| call.region);
        let (call, caller) = in_cuda.fold((call, None), |(api, _), outer| {
            // nvcc's stubs are the part of the launch that lies in the program.
            (if catalog.is_cuda_api(outer.region) { Some(outer.region) } else { api }, outer.caller)
        });
        let region = named.or(caller).or_else(|| self.innermost_timed_call());
        Launcher { call: call.map(|it| catalog.id(it)), region: region.map(|it| catalog.id(it)) }
    }

    /// A range that has ended here and may have begun on another thread. Its time is not this
    /// thread's own, so it is in no call tree.
    pub fn add_range(&mut self, catalog: &Catalog, region: RegionIndex, duration_ns: u64) {
        let mut durations = Recorder::default();
        durations.record(duration_ns, 1);
        self.summary.regions.entry(catalog.id(region)).or_default().add(&RegionStats {
            timed_calls: 1,
            total_ns: duration_ns as i64,
            durations: durations.take(),
            ..RegionStats::default()
        });
    }
}
