//! What the screen knows of the run: the live profile, and the part of it that is shown.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use vtop_shared::ids::{RegionId, ThreadKey};
use vtop_shared::profile::{Profile, Run, Scope, Timing};
use vtop_shared::protocol::{Control, Update};

use super::figures::Figures;
use super::history::History;
use super::link::ResidentBytes;
use crate::text;

const ENDED_THREADS_KEPT: usize = 512;
/// Reading a history takes a pass over the trace, so it waits until that has grown by one part in this many.
const HISTORY_GROWTH: u64 = 16;
const RECENT_NS: u64 = 5_000_000_000;

#[derive(Default)]
pub struct Model {
    live: Profile,
    /// The updates of the last few seconds, oldest first.
    recent: VecDeque<Profile>,
    resident_bytes: ResidentBytes,
    /// Shown in place of `live`: a frozen copy, or the sum of `recent`.
    held: Option<Profile>,
    is_frozen: bool,
    is_recent_only: bool,
    scope: Scope,
    /// When this screen reset a region alone.
    region_resets: FxHashMap<RegionId, u64>,
    /// How much of a replayed run its history was last asked for.
    history_end_ns: u64,
    /// Of what is shown.
    pub figures: Figures,
    /// Changes whenever `figures` does.
    pub version: u64,
}

impl Model {
    pub fn update(&mut self, update: Update, resident_bytes: ResidentBytes) {
        self.resident_bytes = resident_bytes;
        match update {
            Update::Replace(profile) => {
                if profile.span.start_ns != self.live.span.start_ns {
                    self.region_resets.clear();
                }
                self.live = profile;
                self.recent.clear();
            }
            Update::Merge(news) if news == Profile::default() => return,
            Update::Merge(news) => {
                self.live.merge(&news);
                if news.span.duration_ns() > 0 {
                    self.recent.push_back(news);
                }
                let since_ns = self.live.span.end_ns.saturating_sub(RECENT_NS);
                self.recent.retain(|news| news.span.end_ns > since_ns);
            }
        }
        self.live.fold_ended(ENDED_THREADS_KEPT);
        if !self.is_frozen {
            self.show_latest();
        }
    }

    pub fn freeze(&mut self, is_frozen: bool) {
        self.is_frozen = is_frozen;
        if is_frozen {
            self.held.get_or_insert_with(|| self.live.clone());
        } else {
            self.show_latest();
        }
    }

    /// The display must not be frozen.
    pub fn toggle_window(&mut self) {
        self.is_recent_only = !self.is_recent_only;
        self.show_latest();
    }

    pub fn set_scope(&mut self, scope: Scope) {
        self.scope = scope;
        self.figures = Figures::default();
        self.history_end_ns = 0;
        self.sum_up();
    }

    /// For a replay: the scope to ask for the history of, at first and as the trace grows.
    pub fn take_need_for_history(&mut self) -> Option<Scope> {
        let end_ns = self.live.span.end_ns;
        (end_ns - end_ns / HISTORY_GROWTH > self.history_end_ns).then(|| {
            self.history_end_ns = end_ns;
            self.scope
        })
    }

    pub fn set_history(&mut self, history: &History) {
        if history.scope == self.scope {
            self.figures.set_whole_history(history);
        }
    }

    /// Notes what the collector has confirmed, ahead of the update that says so.
    pub fn confirm(&mut self, control: Control) {
        let Some(run) = &mut self.live.run else { return };
        match control {
            Control::Pause | Control::Resume => run.paused = control == Control::Pause,
            Control::SetTiming(region, timing) => drop(run.timing.insert(region, timing)),
            Control::ResetRegion(region) => {
                self.region_resets.insert(region, self.live.span.end_ns);
            }
            Control::Reset | Control::Detach => {}
        }
    }

    /// Never frozen.
    pub fn live(&self) -> &Profile {
        &self.live
    }

    pub fn shown(&self) -> &Profile {
        self.held.as_ref().unwrap_or(&self.live)
    }

    /// Never frozen.
    pub fn run(&self) -> Option<&Run> {
        self.live.run.as_ref()
    }

    pub fn scope(&self) -> Scope {
        self.scope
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
        self.shown().region_name(region)
    }

    pub fn program(&self) -> &str {
        text::program_name(self.run().map_or(&[], |run| &run.command))
    }

    pub fn live_pids(&self) -> Vec<u32> {
        let alive = self.live.processes.values().filter(|process| process.ending.is_none());
        alive.map(|process| process.pid).collect()
    }

    pub fn thread_name(&self, key: ThreadKey) -> String {
        match self.shown().threads.get(&key) {
            Some(thread) if key.is_folded() => text::plural(thread.folded, "ended thread"),
            Some(thread) => format!("{} {}", thread.name, thread.tid),
            None => "an ended thread".into(),
        }
    }

    pub fn scope_name(&self, scope: Scope) -> String {
        match scope {
            Scope::All => "all threads".into(),
            Scope::Thread(key) if key.is_folded() => self.thread_name(key),
            Scope::Thread(key) => format!("thread {}", self.thread_name(key)),
            Scope::Process(key) => match self.shown().processes.get(&key) {
                Some(process) => {
                    format!("process {} {}", text::program_name(&process.command), process.pid)
                }
                None => "an ended process".into(),
            },
        }
    }

    pub fn is_recent_only(&self) -> bool {
        self.is_recent_only
    }

    fn show_latest(&mut self) {
        self.held = self.is_recent_only.then(|| {
            let mut window = self.live.clone();
            window.reset();
            self.recent.iter().for_each(|news| window.merge(news));
            window.run.clone_from(&self.live.run);
            window
        });
        self.sum_up();
    }

    fn sum_up(&mut self) {
        let shown = self.held.as_ref().unwrap_or(&self.live);
        self.figures.update(shown, self.scope, &self.recent, &self.resident_bytes);
        self.version += 1;
    }
}
