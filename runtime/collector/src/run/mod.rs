//! The thread that follows the program, in rounds: read what has happened, answer, wait.

mod abort;
mod account;
mod attached;
mod board;
mod counters;
mod events;
mod family;
mod gate;
mod image;
mod java;
mod ledger;
mod loops;
mod meter;
mod mpi;
mod mpi_threads;
mod notes;
mod openmp;
pub mod outside;
mod questions;
mod rules;
mod space;
mod stacks;
pub mod tasks;
mod thread;
mod usage;
mod user;
mod wake_ups;
mod watch;

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use vtop_abi::program::Obstacle;
use vtop_shared::filter::Filter;
use vtop_shared::profile::{self, Notice, Profile, Span, TimeBasis};
use vtop_shared::protocol::Request;
use vtop_shared::trace::Failure;

use self::attached::Attached;
pub use self::board::Board;
use self::family::Family;
pub use self::ledger::Ledger;
use self::meter::Meter;
pub use self::space::Space;
use self::watch::Watch;
use crate::clock::{Clock, Origin};
use crate::counting::{Counting, Prepared};
use crate::files::Files;
use crate::inbox::{ClientId, Inbox, Letter, Question};
use crate::perf::{Perf, Target};
use crate::reception::{Arrival, Mode};
use crate::writer::Writer;
use crate::{Job, Start, gpu, job, module, notices};

const CALM_ROUND: Duration = Duration::from_millis(10);
/// While rings fill fast. The largest lasts a thread that does nothing but call for 4 ms.
const BUSY_ROUND: Duration = Duration::from_millis(1);
/// Summaries come sooner at first. That fills the screen early, and leaves a short run less to do
/// at its end, while the user waits.
const SUMMARY_INTERVALS_NS: [u64; 2] = [20_000_000, 250_000_000];
/// How long a child that was about to start is waited for, after all others have ended.
const CHILD_PATIENCE_NS: u64 = 1_000_000_000;
/// Reading `/proc` takes at most one part in this many of the collector's time.
const SURVEY_SHARE: u64 = 20;

pub struct Parts {
    pub origin: Origin,
    pub inbox: Inbox,
    pub files: Arc<Files>,
    pub filter: Filter,
    pub writer: Writer,
    pub mode: Mode,
}

struct Launcher {
    pid: u32,
    pidfd: OwnedFd,
}

pub struct Run {
    ledger: Ledger,
    family: Family,
    board: Board,
    watch: Watch,
    inbox: Inbox,
    questions: VecDeque<Question>,
    notices_at_end: BTreeMap<ClientId, Option<Notice>>,
    abort_watcher: Option<abort::Watcher>,
    mode: Mode,
    perf: Option<Perf>,
    launcher: Option<Launcher>,
    attached: Option<Attached>,
    /// The device and inode of the trace directory.
    trace_file: Option<(u64, u64)>,
    summarized_ns: u64,
    next_survey_ns: u64,
    /// Since the last survey.
    has_lost_records: bool,
    empty_since_ns: Option<u64>,
    is_detached: bool,
}

pub fn open_process(pid: u32) -> io::Result<OwnedFd> {
    let pid = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(pidfd_open(pid, PidfdFlags::empty())?)
}

impl Run {
    pub fn new(
        job: &Job,
        directory: Option<&Path>,
        has_terminal: bool,
        Parts { origin, inbox, files, filter, writer, mode }: Parts,
    ) -> anyhow::Result<Self> {
        let (pid, rate) = (job.program_pid, job.settings.sample_rate);
        let launcher_pid = match job.start {
            Start::Launched { launcher_pid, .. } => Some(launcher_pid),
            Start::Preloaded | Start::Attached { .. } => None,
        };
        let first_thread = if launcher_pid.is_some() { pid } else { tasks::first_living(pid) };
        let target = Target { pid: first_thread, from_exec: launcher_pid.is_some(), origin };
        let prepared = Prepared::new(target, rate > 0);
        let perf = (rate > 0).then(|| Perf::open(target, rate));
        let notice = perf.as_ref().and_then(|perf| perf.as_ref().err()).map(notices::no_perf);
        let perf = perf.unwrap_or_else(|| Err(io::Error::other("--sample-rate 0 does without it")));
        let mut first = Profile::default();
        let counting =
            Counting::open(prepared, perf.as_ref().err(), &job.settings.counters, &mut first);
        first.notices.extend(notice.into_iter().chain(job.settings.notices.iter().cloned()));
        first.notices.extend(filter.needs_stacks().then(notices::filter_times_all));
        let perf = perf.ok();

        let watch = Watch::new()?;
        let sources = perf.iter().flat_map(Perf::descriptors).chain(counting.descriptors());
        sources.chain([inbox.bell()]).try_for_each(|source| watch.add(source))?;
        let meter = Meter::new(pid, counting, perf.is_some(), &mut first.counters);
        let mut family = Family::default();
        family.sample_period_ns = perf.as_ref().map_or(0, |perf| perf.period_ns);
        let pidfd = open_process(pid)
            .context("cannot watch the program: it has ended, or Linux is older than 5.3")?;
        family.add_first(&watch, pid, pidfd);
        let launcher =
            launcher_pid.and_then(|pid| Some(Launcher { pid, pidfd: open_process(pid).ok()? }));

        let description = profile::Run {
            command: job.command.clone(),
            host_name: job::describe_host().name,
            pid,
            start_unix_ns: job::time::unix_ns().saturating_sub(origin.now_ns()),
            trace_directory: directory.map(|path| path.to_string_lossy().into_owned()),
            times_every_call: job.settings.all,
            measures_resources: job.settings.resources,
            basis: if perf.is_some() { TimeBasis::Samples } else { TimeBasis::ScaledCalls },
            paused: job.settings.paused,
            has_terminal,
            ..profile::Run::default()
        };
        let mut run = Self {
            ledger: Ledger::new(
                Clock::new(origin),
                description,
                files,
                filter,
                writer,
                meter,
                gpu::Devices::new(&job.settings),
            ),
            family,
            board: Board::default(),
            watch,
            inbox,
            questions: VecDeque::new(),
            notices_at_end: BTreeMap::new(),
            abort_watcher: None,
            mode,
            next_survey_ns: 0,
            has_lost_records: false,
            perf,
            launcher,
            attached: None,
            trace_file: directory.map(fs::metadata).transpose()?.map(|it| (it.dev(), it.ino())),
            summarized_ns: 0,
            empty_since_ns: None,
            is_detached: false,
        };
        run.ledger.next = first;
        run.ledger.next.gpus.has_driver = gpu::has_driver();
        if run.perf.is_none() && !tasks::are_visible() {
            run.ledger.tell(notices::no_idle_time());
        }
        if let Start::Launched { obstacle: Some(obstacle), path, .. } = &job.start {
            run.begin_untraced(job, path, *obstacle)?;
        }
        if let Start::Attached { .. } = job.start {
            // The time that attaching took is no part of the run.
            run.summarized_ns = origin.now_ns();
        }
        // So that the trace says what it is, even if the collector is killed before the next.
        run.summarize();
        Ok(run)
    }

    fn begin_untraced(&mut self, job: &Job, path: &Path, obstacle: Obstacle) -> io::Result<()> {
        let program = job.command.first().map_or("", String::as_str);
        let is_go = fs::File::open(path).is_ok_and(|file| module::is_go(&file));
        self.ledger.tell(notices::untraced(program, obstacle, is_go));
        self.family.arrive(Arrival {
            at_ns: self.ledger.clock.origin.now_ns(),
            pid: job.program_pid,
            pidfd: open_process(job.program_pid)?,
            name: program.rsplit('/').next().unwrap_or_default().into(),
            command: job.command.clone(),
            birth: None,
            traced: None,
            outside: outside::allows_samples(obstacle).then_some(outside::Onset::AtExec),
        });
        Ok(())
    }

    pub fn follow(mut self) {
        let mut patience = Duration::ZERO;
        while !self.ledger.run.finished || self.is_needed() {
            let busiest = self.round(patience);
            while let Some(Question { client, request, answer }) = self.questions.pop_front() {
                // The client may have left.
                let _ = answer.send(self.answer(client, request));
            }
            self.detach_if_unwatched();
            self.finish_if_over();
            let [shortest_ns, longest_ns] = SUMMARY_INTERVALS_NS;
            let interval_ns = self.summarized_ns.clamp(shortest_ns, longest_ns);
            let is_due = self.ledger.now_ns - self.summarized_ns >= interval_ns;
            if is_due && self.empty_since_ns.is_none() {
                self.summarize();
            }
            self.family.look_at_waits(&mut self.ledger);
            patience = match busiest {
                0.25.. => Duration::ZERO,
                _ if self.ledger.run.times_every_call => BUSY_ROUND,
                0.01.. if !self.ledger.run.timing.is_empty() => BUSY_ROUND,
                _ => CALM_ROUND,
            };
        }
        // The process is about to end, which frees it all faster.
        std::mem::forget(self);
    }

    /// After the last summary. A detached program still writes to its terminal, which only a
    /// launcher can take over.
    fn is_needed(&self) -> bool {
        self.board.has_clients()
            || self.attached.as_ref().is_some_and(Attached::is_awaited)
            || (self.ledger.run.has_terminal && !self.family.is_empty() && !self.launcher_lives())
    }

    /// Returns the largest share of a ring that was read.
    fn round(&mut self, patience: Duration) -> f32 {
        let dead = self.watch.wait(patience);
        // Whatever happened before this moment is found by the reads that follow.
        let now_ns = self.ledger.clock.correct();
        self.ledger.now_ns = now_ns;
        dead.into_iter().for_each(|pid| self.family.note_death(now_ns, pid));
        let lost = self.perf.as_mut().map_or(0, |perf| perf.read(|it| self.family.observe(it)));
        self.ledger.lose(lost);
        self.has_lost_records |= lost > 0;
        if lost > 0 {
            self.ledger.meter.note_loss();
        }
        self.ledger.meter.counting.read(|it| self.family.observe(it));
        while let Some(letter) = self.inbox.take() {
            match letter {
                Letter::Arrival(arrival) if !self.is_detached => self.family.arrive(*arrival),
                Letter::Arrival(_) => {}
                // No summary is left to carry it, but clients still ask.
                Letter::Notice(notice) if self.ledger.run.finished => {
                    self.board.add(&Profile { notices: [notice].into(), ..Profile::default() });
                }
                Letter::Notice(notice) => self.ledger.tell(notice),
                Letter::NoticeAtEnd(client, it) => drop(self.notices_at_end.insert(client, it)),
                Letter::ResetCounter(counter) => self.board.reset_counter(counter),
                Letter::Joined(client) => self.board.join(client),
                Letter::Left(client) => {
                    self.board.leave(client);
                    if let Some(watcher) = self.abort_watcher.take_if(|it| it.client == client) {
                        watcher.let_go(&mut self.family);
                    }
                }
                Letter::Question(Question { client, request: Request::AwaitAbort, answer }) => {
                    self.abort_watcher = Some(abort::Watcher::new(client, answer));
                }
                Letter::Question(question) => self.questions.push_back(question),
            }
        }
        let busiest = self.family.advance(&mut self.ledger, &self.watch);
        if let Some(watcher) = &mut self.abort_watcher {
            watcher.look(&mut self.family, self.ledger.run.finished);
        }
        if self.next_survey_ns <= now_ns {
            self.survey();
        }
        busiest
    }

    fn survey(&mut self) {
        let origin = self.ledger.clock.origin;
        let before_ns = origin.now_ns();
        self.family.survey(&mut self.ledger, std::mem::take(&mut self.has_lost_records));
        let rest_ns = (origin.now_ns() - before_ns) * SURVEY_SHARE;
        let rest_ns = rest_ns.max(CALM_ROUND.as_nanos() as u64 / 2);
        self.next_survey_ns = before_ns + rest_ns;
    }

    /// Takes in everything up to now. The second round sees the death of a process that the first
    /// has only just heard of.
    fn catch_up(&mut self) {
        self.round(Duration::ZERO);
        self.round(Duration::ZERO);
    }

    fn launcher_lives(&self) -> bool {
        self.launcher.as_ref().is_some_and(|it| !watch::has_died(it.pidfd.as_fd()))
    }

    fn finish_if_over(&mut self) {
        let (run, now_ns) = (&self.ledger.run, self.ledger.now_ns);
        // A launcher will tell how the first process ended.
        if run.ending.is_none() && !self.family.has(run.pid) && !self.launcher_lives() {
            self.end_first_process(None);
        }
        if self.ledger.run.ending.is_none() || !self.family.is_empty() {
            self.empty_since_ns = None;
        } else if !self.family.expects_children()
            || now_ns - *self.empty_since_ns.get_or_insert(now_ns) > CHILD_PATIENCE_NS
        {
            self.finish();
        }
    }

    fn finish(&mut self) {
        if self.ledger.run.finished {
            return;
        }
        if let Ok(mut mode) = self.mode.lock() {
            *mode |= vtop_abi::segment::mode::DETACHED;
        }
        self.ledger.run.finished = true;
        self.ledger.next.notices.extend(self.notices_at_end.values().flatten().cloned());
        let last = self.take_summary();
        // Closing its rings takes the kernel milliseconds.
        let perf = (self.perf.take(), self.ledger.meter.counting.close());
        let _ = std::thread::Builder::new().spawn(|| drop(perf));
        let closed = self.ledger.writer.finish(Arc::clone(&last));
        self.board.add(&last);
        if let Ok(Some(Failure { notice, lost_events })) = closed.recv() {
            self.board.add(&Profile {
                notices: [notice].into(),
                lost_events,
                ..Profile::default()
            });
        }
    }

    fn summarize(&mut self) {
        if !self.ledger.run.finished {
            let summary = self.take_summary();
            self.ledger.writer.add_summary(Arc::clone(&summary));
            self.board.add(&summary);
        }
    }

    fn take_summary(&mut self) -> Arc<Profile> {
        let ledger = &mut self.ledger;
        self.family.images().for_each(|image| image.summarize(ledger));
        let pids: Vec<_> = self.family.images().map(|image| image.process.pid).collect();
        ledger.meter.complete(&pids, &mut ledger.next, ledger.run.paused);
        usage::read_live_bytes(self.family.images().map(|image| &image.process), ledger);
        ledger.gpus.summarize(&mut ledger.next, ledger.run.paused, ledger.run.finished);
        ledger.forget_old_forks();
        ledger.files.forget_unused();
        if let Some(failure) = ledger.writer.take_failure() {
            ledger.tell(failure.notice);
            ledger.lose(failure.lost_events);
        }
        let mut summary = std::mem::take(&mut ledger.next);
        ledger.aggregator.catalog.move_new_definitions(&mut summary);
        if ledger.run.finished {
            ledger.files.locator.wait_briefly();
        }
        ledger.files.locator.move_answers(&mut summary);
        ledger.rules.group(&mut summary, &ledger.files);
        if ledger.run.finished {
            summary.notices.extend(ledger.first_rules.unmatched());
        }
        // Waiting for a child that never comes is no part of the run.
        let end_ns = self.empty_since_ns.unwrap_or(ledger.now_ns).max(self.summarized_ns);
        summary.span = Span { start_ns: self.summarized_ns, end_ns };
        summary.pauses.extend(ledger.run.paused.then_some(summary.span));
        ledger.book.close(summary.span, ledger.run.paused, &mut ledger.aggregator.blocks);
        ledger.write_blocks();
        summary.hosts.insert(job::host(), job::describe_host());
        summary.run = Some(ledger.run.clone());
        self.summarized_ns = end_ns;
        summary.into()
    }
}
