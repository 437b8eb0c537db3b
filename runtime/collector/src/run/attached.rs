//! A run that began with a process under way. It lasts for as long as somebody watches it.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use procfs::Current;
use procfs::process::Process;
use rustc_hash::FxHashSet;
use vtop_abi::segment::Fault;
use vtop_shared::profile::Notice;
use vtop_shared::protocol::Control;

use super::outside::{Onset, allows_samples};
use super::{Run, open_process, tasks, watch};
use crate::attach::{Attachment, Hindrance};
use crate::maps::Maps;
use crate::notices;
use crate::perf::Change;
use crate::reception::Arrival;

/// A process that starts threads all the time would have new ones at every look.
const MAX_LOOKS_FOR_THREADS: usize = 8;

pub struct Attached {
    attachment: Attachment,
    /// The `vtop` that asked for it.
    starter: Option<OwnedFd>,
}

impl Attached {
    /// Its starter may have yet to connect, also when the process has ended at once.
    pub(super) fn is_awaited(&self) -> bool {
        self.starter.as_ref().is_some_and(|starter| !watch::has_died(starter.as_fd()))
    }
}

impl Run {
    /// The run has been paused so far, so that no figure is of a process that is patched in part.
    pub fn take_over(
        &mut self,
        mut attachment: Attachment,
        starter_pid: u32,
        stays_paused: bool,
    ) -> std::io::Result<()> {
        let (pid, command) = (self.ledger.run.pid, self.ledger.run.command.clone());
        let name = tasks::Task { pid, tid: pid }.stat().map(|stat| stat.comm).unwrap_or_default();
        attachment.notices.drain(..).for_each(|notice| self.ledger.tell(notice));
        if let Some(hindrance) = &attachment.hindrance {
            let (notice, is_sampled) = match *hindrance {
                Hindrance::Program(it) => (notices::untraced(&name, it, false), allows_samples(it)),
                _ => (notices::from_outside(&name, hindrance), true),
            };
            self.ledger.tell(notice);
            let (at_ns, pidfd) = (self.ledger.clock.origin.now_ns(), open_process(pid)?);
            let (birth, traced, outside) = (None, None, is_sampled.then_some(Onset::Now));
            self.family.arrive(Arrival {
                at_ns,
                pid,
                pidfd,
                name,
                command,
                birth,
                traced,
                outside,
            });
        }
        self.attached = Some(Attached { attachment, starter: open_process(starter_pid).ok() });
        self.follow_old_threads(pid);
        // Nothing else tells what those threads are doing.
        self.catch_up();
        self.family.survey(&mut self.ledger, true);
        if !stays_paused {
            self.control(Control::Resume);
        }
        Ok(())
    }

    /// A thread that is started meanwhile inherits perf's events, or is found by the next look.
    fn follow_old_threads(&mut self, pid: u32) {
        let mut followed: FxHashSet<_> = self.perf.iter().map(|perf| perf.first_thread()).collect();
        let mut seen = FxHashSet::default();
        for _ in 0..MAX_LOOKS_FOR_THREADS {
            let mut found = tasks::list(pid).unwrap_or_default();
            found.retain(|task| seen.insert(task.tid));
            let Some(perf) = self.perf.as_mut().filter(|_| !found.is_empty()) else {
                return found.into_iter().for_each(|task| self.ledger.meter.add_old_thread(task));
            };
            let mut born = FxHashSet::default();
            perf.read(|observation| {
                born.extend(
                    matches!(observation.change, Change::Born { .. }).then_some(observation.tid),
                );
                self.family.observe(observation);
            });
            for task in found.into_iter().filter(|task| !born.contains(&task.tid)) {
                let counting = &mut self.ledger.meter.counting;
                if followed.insert(task.tid)
                    && let Err(error) = perf.add_thread(task.tid).and(counting.add_thread(task.tid))
                    && !task.has_ended()
                {
                    let notice = format!("Some threads have no samples or idle time: {error}.");
                    self.ledger.tell(Notice(notice));
                }
                self.ledger.meter.add_old_thread(task);
            }
            seen.extend(born);
        }
    }

    pub(super) fn detach_if_unwatched(&mut self) {
        if !self.board.has_clients() && self.attached.as_ref().is_some_and(|it| !it.is_awaited()) {
            self.control(Control::Detach);
        }
    }

    /// The processes with patches, each with whether it would survive having them taken out.
    pub(super) fn patched_processes(&mut self) -> Vec<(u32, bool)> {
        let images = self.family.images().filter_map(|image| {
            let faults = image.control()?.faults.load(Relaxed);
            Some((image.process.pid, faults & Fault::Sandboxed.bit() == 0))
        });
        images.collect()
    }

    /// `since` is from [`boot_ticks`], before new children were turned away.
    pub(super) fn restore(&mut self, mut processes: Vec<(u32, bool)>, since: u64) {
        let Some(Attached { attachment, .. }) = self.attached.take() else { return };
        let mut seen: FxHashSet<_> = processes.iter().map(|&(pid, _)| pid).collect();
        while let Some((pid, is_open)) = processes.pop() {
            let restored = if is_open { attachment.restore(pid) } else { Err(Hindrance::Sandbox) };
            // Those have inherited the patches, without joining the run.
            let late = children_since(pid, since).filter(|&child| seen.insert(child));
            processes.extend(late.map(|child| (child, is_open)));
            // One that is ending has no memory any more.
            let lives = || Maps::read(pid).is_ok_and(|maps| maps.modules().next().is_some());
            if let Some(cause) = restored.err().filter(|_| lives()) {
                let notice = format!("Process {pid} keeps its patches, turned off: {cause}.");
                self.ledger.tell(Notice(notice));
            }
        }
    }
}

/// The time in the unit of a process's start.
pub(super) fn boot_ticks() -> u64 {
    let uptime = procfs::Uptime::current().map_or(f64::MAX, |it| it.uptime);
    // Both are rounded.
    ((uptime * procfs::ticks_per_second() as f64) as u64).saturating_sub(1)
}

fn children_since(pid: u32, since: u64) -> impl Iterator<Item = u32> {
    let tasks = Process::new(pid as i32).and_then(|process| process.tasks()).into_iter().flatten();
    let children = tasks.flatten().flat_map(|task| task.children()).flatten();
    let started = |pid| tasks::Task { pid, tid: pid }.stat().map(|stat| stat.starttime);
    children.filter(move |&child| started(child) >= Some(since))
}
