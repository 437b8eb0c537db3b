//! What the screen knows of the run: the latest snapshot, and what is newer than any snapshot.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use vtop_shared::ids::{ImageKey, RegionId, ThreadKey};
use vtop_shared::profile::{Process, Profile, Run, Scope, Source, Span, Timing};
use vtop_shared::protocol::{Control, Update};

use super::digest::{Job, Period, Snapshot};
use super::excerpt::Excerpt;
use super::figures::Figures;
use crate::text;

/// Reading a history takes a pass over the trace, so it waits until that has grown by one part in this many.
const HISTORY_GROWTH: u64 = 16;

#[derive(Default)]
pub struct Model {
    snapshot: Arc<Snapshot>,
    run: Option<Run>,
    is_frozen: bool,
    /// When this screen reset a region alone.
    region_resets: FxHashMap<RegionId, u64>,
    /// How much of a replayed run its history was last asked for.
    history_end_ns: u64,
    /// The last one that was read, or why it could not be.
    excerpt: Option<(Source, Result<Excerpt, String>)>,
    /// Of what is shown.
    pub figures: Arc<Figures>,
    /// Changes whenever `figures` does.
    pub version: u64,
}

impl Model {
    /// Takes what cannot wait until the update has been summed up.
    pub fn preview(&mut self, update: &Update) {
        let (Update::Replace(news) | Update::Merge(news)) = update;
        if matches!(update, Update::Replace(_)) && news.span.start_ns != self.live().span.start_ns {
            self.region_resets.clear();
        }
        if news.run.is_some() {
            self.run.clone_from(&news.run);
        }
    }

    pub fn show(&mut self, snapshot: Arc<Snapshot>) {
        // It was on its way when the display froze.
        if self.is_frozen && !snapshot.is_frozen {
            return;
        }
        if snapshot.scope != self.scope() {
            self.history_end_ns = 0;
        }
        self.version += u64::from(!Arc::ptr_eq(&self.figures, &snapshot.figures));
        (self.figures, self.snapshot) = (Arc::clone(&snapshot.figures), snapshot);
    }

    pub fn freeze(&mut self, is_frozen: bool) -> Job {
        self.is_frozen = is_frozen;
        if is_frozen { Job::Freeze(Arc::clone(&self.snapshot)) } else { Job::Thaw }
    }

    /// For a replay: the scope to ask for the history of, at first and as the trace grows.
    pub fn take_need_for_history(&mut self) -> Option<Scope> {
        let end_ns = self.live().span.end_ns;
        (end_ns - end_ns / HISTORY_GROWTH > self.history_end_ns).then(|| {
            self.history_end_ns = end_ns;
            self.scope()
        })
    }

    /// Notes what the collector has confirmed, ahead of the update that says so.
    pub fn confirm(&mut self, control: Control) {
        let Some(run) = &mut self.run else { return };
        match control {
            Control::Pause | Control::Resume => run.paused = control == Control::Pause,
            Control::SetTiming(region, timing) => drop(run.timing.insert(region, timing)),
            Control::ResetRegion(region) => {
                self.region_resets.insert(region, self.snapshot.live.span.end_ns);
            }
            Control::Reset | Control::Detach => {}
        }
    }

    pub fn keep_excerpt(&mut self, source: Source, excerpt: Result<Excerpt, String>) {
        self.excerpt = Some((source, excerpt));
    }

    /// `None` until it has been read.
    pub fn excerpt(&self, source: &Source) -> Option<&Result<Excerpt, String>> {
        self.excerpt.as_ref().filter(|(of, _)| of == source).map(|(_, excerpt)| excerpt)
    }

    /// Never frozen.
    pub fn live(&self) -> &Profile {
        &self.snapshot.live
    }

    /// All since the reset, whatever the period is.
    pub fn whole(&self) -> &Profile {
        &self.snapshot.whole
    }

    pub fn shown(&self) -> &Profile {
        &self.snapshot.shown
    }

    /// Never frozen.
    pub fn run(&self) -> Option<&Run> {
        self.run.as_ref()
    }

    pub fn scope(&self) -> Scope {
        self.snapshot.scope
    }

    pub fn period(&self) -> Period {
        self.snapshot.period
    }

    pub fn range(&self) -> Option<Span> {
        match self.period() {
            Period::Range(span) => Some(span),
            Period::SinceReset | Period::Recent => None,
        }
    }

    pub fn is_frozen(&self) -> bool {
        self.is_frozen
    }

    pub fn is_paused(&self) -> bool {
        self.run().is_some_and(|run| run.paused)
    }

    pub fn is_finished(&self) -> bool {
        self.run().is_some_and(|run| run.finished)
    }

    /// Whether the first process has ended. Others may live on.
    pub fn has_ended(&self) -> bool {
        self.run().is_some_and(|run| run.finished || run.ending.is_some())
    }

    pub fn timing(&self, region: RegionId) -> Timing {
        self.run().and_then(|run| run.timing.get(&region).copied()).unwrap_or_default()
    }

    pub fn reset_at_ns(&self, region: RegionId) -> Option<u64> {
        self.region_resets.get(&region).copied()
    }

    pub fn name(&self, region: RegionId) -> &str {
        self.live().region_name(region)
    }

    pub fn source(&self, region: RegionId) -> Option<&Source> {
        self.live().regions.get(&region)?.source.as_ref()
    }

    pub fn program(&self) -> &str {
        text::program_name(self.run().map_or(&[], |run| &run.command))
    }

    pub fn live_pids(&self) -> Vec<u32> {
        let alive = self.live().processes.values().filter(|process| process.ending.is_none());
        alive.map(|process| process.pid).collect()
    }

    pub fn thread_name(&self, key: ThreadKey) -> String {
        match self.shown().threads.get(&key).or(self.whole().threads.get(&key)) {
            Some(thread) if thread.is_stream() => thread.name.clone(),
            Some(thread) if key.is_folded() => text::plural(thread.folded, "ended thread"),
            Some(thread) => format!("{} {}", thread.name, thread.tid),
            None => "an ended thread".into(),
        }
    }

    pub fn scope_name(&self, scope: Scope) -> String {
        match scope {
            Scope::All if self.shown().threads.values().any(|thread| thread.serves_mpi) => {
                "all threads but MPI's own".into()
            }
            Scope::All => "all threads".into(),
            Scope::Thread(key) if key.is_folded() => self.thread_name(key),
            Scope::Thread(key) => format!("thread {}", self.thread_name(key)),
            Scope::Process(key) => match self.process(key) {
                Some(Process { rank: None, .. }) => format!("process {}", self.process_name(key)),
                _ => self.process_name(key),
            },
        }
    }

    pub fn process_name(&self, key: ImageKey) -> String {
        match self.process(key) {
            Some(Process { rank: Some(rank), .. }) => format!("rank {rank}"),
            Some(process) => format!("{} {}", text::program_name(&process.command), process.pid),
            None => "an ended process".into(),
        }
    }

    fn process(&self, key: ImageKey) -> Option<&Process> {
        self.whole().processes.get(&key).or(self.shown().processes.get(&key))
    }
}
