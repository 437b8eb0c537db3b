//! Turns the work in one GPU stream into summaries and detail.
//!
//! Work is reported when it has ended, in no order, and the nodes of a graph may overlap. Figures do
//! not mind. On the timeline, what does not fit after the stream's last work goes on a further lane.

use rustc_hash::FxHashMap;

use super::Aggregator;
use super::detail::{Detail, LocalIndex};
use super::recorder::Recorder;
use crate::events::ThreadState;
use crate::ids::{RegionId, ThreadKey};
use crate::points::Point;
use crate::profile::gpu::{Launcher, Shape};
use crate::profile::{Profile, Span, Thread};

const MAX_LANES: usize = 8;
/// A kernel may be seen to start this long before the one that it follows ends.
const MAX_SKEW_NS: u64 = 2000;

/// A kernel or a copy.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub region: RegionId,
    /// `None` if it had not ended when its process did.
    pub span: Option<Span>,
    pub bytes: u64,
    pub shape: Option<Shape>,
    pub is_graph_node: bool,
    /// With the time of the launch.
    pub launch: Option<(Launcher, u64)>,
    pub flow: Option<u64>,
}

struct Lane {
    /// Who it is.
    thread: Thread,
    key: ThreadKey,
    detail: Detail,
    indices: FxHashMap<RegionId, LocalIndex>,
}

pub struct StreamAggregator {
    /// The figures since the last summary, which go with the first lane.
    summary: Thread,
    durations: FxHashMap<RegionId, Recorder>,
    undrawn: Vec<(Span, RegionId, Option<u64>)>,
    lanes: Vec<Lane>,
}

impl StreamAggregator {
    /// `identity` must have a stream.
    pub fn new(identity: Thread) -> Self {
        Self {
            summary: identity,
            durations: FxHashMap::default(),
            undrawn: Vec::new(),
            lanes: Vec::new(),
        }
    }

    pub fn add(&mut self, operation: Operation) {
        let Operation { region, span, bytes, shape, is_graph_node, launch, flow } = operation;
        let stats = self.summary.regions.entry(region).or_default();
        let work = self.summary.stream.get_or_insert_default().work.entry(region).or_default();
        stats.calls += 1;
        work.bytes = work.bytes.wrapping_add(bytes);
        work.graph_nodes += u64::from(is_graph_node);
        work.shape = shape;
        let Some(span) = span else { return stats.thinned = true };
        stats.timed_calls += 1;
        stats.total_ns = stats.total_ns.wrapping_add_unsigned(span.duration_ns());
        stats.self_ns = stats.total_ns;
        self.durations.entry(region).or_default().record(span.duration_ns(), 1);
        if let Some((launcher, at_ns)) = launch {
            work.delay_ns = work.delay_ns.wrapping_add(span.start_ns.saturating_sub(at_ns));
            *work.launches.entry(launcher).or_default() += 1;
        }
        // Work cannot start before its launch, so that much is the error of the two clocks.
        let early_ns = launch.map_or(0, |(_, at_ns)| at_ns.saturating_sub(span.start_ns));
        let [start_ns, end_ns] = [span.start_ns, span.end_ns].map(|ns| ns.saturating_add(early_ns));
        self.undrawn.push((Span { start_ns, end_ns }, region, flow));
    }

    /// Moves all figures into `profile`. With `ended_ns` it is the last time.
    pub fn summarize(
        &mut self,
        shared: &mut Aggregator,
        ended_ns: Option<u64>,
        mut new_key: impl FnMut() -> ThreadKey,
        profile: &mut Profile,
    ) {
        if self.summary.regions.is_empty() && ended_ns.is_none() {
            return;
        }
        let mut undrawn = std::mem::take(&mut self.undrawn);
        undrawn.sort_unstable_by_key(|(span, ..)| span.start_ns);
        if self.lanes.is_empty() {
            self.add_lane(
                new_key(),
                undrawn.first().map_or(profile.span.end_ns, |it| it.0.start_ns),
            );
        }
        for (span, region, flow) in undrawn {
            let fits = |lane: &Lane| lane.end_ns() <= span.end_ns.min(span.start_ns + MAX_SKEW_NS);
            if !self.lanes.iter().any(fits) && self.lanes.len() < MAX_LANES {
                self.add_lane(new_key(), span.start_ns);
            }
            match self.lanes.iter_mut().find(|lane| fits(lane)) {
                Some(lane) => lane.draw(shared, span, region, flow),
                None => profile.lost_events += 1,
            }
        }
        for (region, mut durations) in self.durations.drain() {
            self.summary.regions.entry(region).or_default().durations = durations.take();
        }
        let mut figures = Some(self.summary.take_figures());
        for lane in &mut self.lanes {
            lane.close_block(shared);
            let ended_ns = ended_ns.map(|ns| ns.max(lane.end_ns()));
            let thread = figures.take().unwrap_or_else(|| lane.thread.clone());
            profile.threads.insert(
                lane.key,
                Thread { started_ns: lane.thread.started_ns, ended_ns, ..thread },
            );
        }
    }

    fn add_lane(&mut self, key: ThreadKey, started_ns: u64) {
        let mut thread = Thread { started_ns, ..self.summary.identity() };
        if !self.lanes.is_empty() {
            thread.name += &format!("+{}", self.lanes.len());
        }
        let detail = Detail::new(key, started_ns, ThreadState::Blocked);
        self.lanes.push(Lane { thread, key, detail, indices: FxHashMap::default() });
    }
}

impl Lane {
    fn end_ns(&self) -> u64 {
        self.detail.block.span.end_ns
    }

    fn draw(&mut self, shared: &mut Aggregator, span: Span, region: RegionId, flow: Option<u64>) {
        self.detail.block.push_state(span.start_ns, ThreadState::Running);
        self.detail.enter(span.start_ns, region, self.indices.entry(region).or_default(), false);
        if let Some(flow) = flow {
            self.detail.block.push_point(span.start_ns, Point::FlowEnd(flow));
        }
        self.detail.block.push_exit(span.end_ns);
        self.detail.block.push_state(span.end_ns, ThreadState::Blocked);
        if self.detail.is_full() {
            self.close_block(shared);
        }
    }

    /// At its last work, since more may yet be reported for the time after that.
    fn close_block(&mut self, shared: &mut Aggregator) {
        if !self.detail.block.codes.is_empty() {
            shared.blocks.push(self.detail.next_block(0, ThreadState::Blocked, 0, Vec::new()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::Event;

    #[test]
    fn work_that_seems_to_start_before_its_launch_is_drawn_from_there_and_keeps_its_length() {
        let identity = Thread { stream: Some(Default::default()), ..Thread::default() };
        let (mut stream, mut shared) = (StreamAggregator::new(identity), Aggregator::default());
        for (launch_ns, start_ns) in [(5_000, 1_000), (6_000, 20_000)] {
            stream.add(Operation {
                region: RegionId(1),
                span: Some(Span { start_ns, end_ns: start_ns + 300 }),
                bytes: 0,
                shape: None,
                is_graph_node: false,
                launch: Some((Launcher::default(), launch_ns)),
                flow: None,
            });
        }
        stream.summarize(&mut shared, None, ThreadKey::default, &mut Profile::default());
        let calls = shared.blocks[0].events().filter(|(_, it)| !matches!(it, Event::State(_)));
        assert_eq!(Vec::from_iter(calls.map(|(at_ns, _)| at_ns)), [5_000, 5_300, 20_000, 20_300]);
    }
}
