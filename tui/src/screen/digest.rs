//! Sums up the run on a thread of its own, so that no key waits for it, however large the profile.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use vtop_shared::profile::{Profile, Scope, Span};
use vtop_shared::protocol::Update;
use vtop_shared::trace::{LIVE_ENDED_THREADS, Trace};

use super::figures::Figures;
use super::history::History;
use super::inbox::Message;
use super::link::ResidentBytes;
use super::pace::Work;

const RECENT_NS: u64 = 5_000_000_000;

/// The time that the figures cover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Period {
    #[default]
    SinceReset,
    Recent,
    /// As it was marked. The figures are of the summaries that touch it.
    Range(Span),
}

#[derive(Clone, Default)]
pub struct Snapshot {
    pub live: Arc<Profile>,
    /// `live`, or what that was when the display froze.
    pub whole: Arc<Profile>,
    /// The part of `whole` that is in `period`.
    pub shown: Arc<Profile>,
    pub is_frozen: bool,
    pub scope: Scope,
    pub period: Period,
    pub figures: Arc<Figures>,
}

pub enum Job {
    Update(Box<Update>, ResidentBytes),
    /// At what the user has before them, which may be older than the latest.
    Freeze(Arc<Snapshot>),
    Thaw,
    Scope(Scope),
    Period(Period),
    History(History),
}

pub struct Digested {
    pub snapshot: Arc<Snapshot>,
    /// The processor time that it took, if the job was an update.
    pub update_time: Option<Duration>,
    /// Why the job could not be done.
    pub refusal: Option<String>,
}

#[derive(Default)]
pub struct Digest {
    /// Of a replay. A live run says where its trace is.
    directory: Option<PathBuf>,
    now: Snapshot,
    /// The updates of the last few seconds, oldest first.
    recent: VecDeque<Profile>,
    resident_bytes: ResidentBytes,
    history: Option<History>,
    /// The live profile as it was before the last of `recent`. Catching up is cheaper than a copy.
    spare: Option<Arc<Profile>>,
    /// What the screen may still hold, so that it is never the one to free them.
    sent: Vec<Arc<Snapshot>>,
}

impl Digest {
    pub fn new(directory: Option<PathBuf>) -> Self {
        Self { directory, ..Self::default() }
    }

    pub fn start(mut self, inbox: Sender<Message>) -> Sender<Job> {
        let (sender, jobs) = mpsc::channel();
        std::thread::spawn(move || {
            jobs.iter().try_for_each(|job| inbox.send(Message::Digested(self.take(job))).ok())
        });
        sender
    }

    pub fn take(&mut self, job: Job) -> Digested {
        let (start, is_update) = (Work::begin(), matches!(job, Job::Update(..)));
        self.sent.retain(|snapshot| Arc::strong_count(snapshot) > 1);
        let mut refusal = None;
        match job {
            Job::Update(update, resident_bytes) => {
                self.resident_bytes = resident_bytes;
                if self.update(*update) && !self.now.is_frozen {
                    self.show_latest();
                }
            }
            Job::Freeze(seen) => {
                if (seen.scope, seen.period) == (self.now.scope, self.now.period) {
                    self.now =
                        Snapshot { live: Arc::clone(&self.now.live), ..Snapshot::clone(&seen) };
                }
                self.now.is_frozen = true;
            }
            Job::Thaw => {
                self.now.is_frozen = false;
                self.show_latest();
            }
            Job::Scope(scope) => {
                (self.now.scope, self.now.figures) = (scope, Arc::default());
                self.sum_up();
            }
            Job::History(history) => {
                self.history = Some(history);
                self.sum_up();
            }
            Job::Period(period) => refusal = self.set_period(period).err(),
        }
        let snapshot = Arc::new(self.now.clone());
        self.sent.push(Arc::clone(&snapshot));
        Digested { snapshot, update_time: is_update.then(|| start.so_far()), refusal }
    }

    /// Whether there was news.
    fn update(&mut self, update: Update) -> bool {
        match update {
            Update::Replace(mut profile) => {
                profile.fold_ended(LIVE_ENDED_THREADS);
                (self.now.live, self.spare) = (Arc::new(profile), None);
                self.recent.clear();
            }
            Update::Merge(news) if news == Profile::default() => return false,
            Update::Merge(news) => {
                let add = |profile: &mut Profile, news| {
                    profile.merge(news);
                    profile.fold_ended(LIVE_ENDED_THREADS);
                };
                let spare = self.spare.take().and_then(Arc::into_inner).zip(self.recent.back());
                let mut next = match spare {
                    Some((mut spare, missed)) => {
                        add(&mut spare, missed);
                        spare
                    }
                    None => Profile::clone(&self.now.live),
                };
                add(&mut next, &news);
                let since_ns = next.span.end_ns.saturating_sub(RECENT_NS);
                let before = std::mem::replace(&mut self.now.live, Arc::new(next));
                self.recent.retain(|news| news.span.end_ns > since_ns);
                if news.span.duration_ns() > 0 {
                    self.recent.push_back(news);
                    self.spare = Some(before);
                }
            }
        }
        true
    }

    fn show_latest(&mut self) {
        self.now.whole = Arc::clone(&self.now.live);
        if !matches!(self.now.period, Period::Range(_)) {
            self.show_period();
        }
    }

    fn show_period(&mut self) {
        self.now.shown = Arc::clone(&self.now.whole);
        if self.now.period == Period::Recent {
            let window = Arc::make_mut(&mut self.now.shown);
            window.reset();
            self.recent.iter().for_each(|news| window.merge(news));
            window.run.clone_from(&self.now.whole.run);
        }
        self.sum_up();
    }

    fn set_period(&mut self, period: Period) -> Result<(), String> {
        if let Period::Range(span) = period {
            self.now.shown = Arc::new(self.read_range(span)?);
            (self.now.period, self.now.figures) = (period, Arc::default());
            self.sum_up();
        } else {
            self.now.period = period;
            self.show_period();
        }
        Ok(())
    }

    fn read_range(&self, span: Span) -> Result<Profile, String> {
        let run = self.now.live.run.as_ref();
        let directory = (self.directory.clone())
            .or_else(|| run?.trace_directory.as_ref().map(PathBuf::from))
            .ok_or("A range needs the trace, and this run has --no-trace.")?;
        let trace = Trace::open_within(&directory, span).map(|trace| trace.shared_profile());
        let mut profile = Arc::unwrap_or_clone(
            trace.map_err(|error| format!("A range needs the trace: {error}."))?,
        );
        if profile.run.as_ref().map(|it| it.start_unix_ns) != run.map(|it| it.start_unix_ns) {
            return Err("The trace on this machine has nothing of that time.".into());
        }
        // Source lines are looked up later than their regions first appear.
        profile.regions.extend(self.now.live.regions.iter().map(|(&id, it)| (id, it.clone())));
        Ok(profile)
    }

    fn sum_up(&mut self) {
        let Snapshot { shown, scope, period, figures, .. } = &mut self.now;
        let none = VecDeque::new();
        let recent = if matches!(period, Period::Range(_)) { &none } else { &self.recent };
        let mut next = figures.with_history_only();
        next.update(shown, *scope, recent, &self.resident_bytes);
        if let Some(history) = self.history.as_ref().filter(|history| history.scope == *scope) {
            next.set_whole_history(history);
        }
        *figures = Arc::new(next);
    }
}
