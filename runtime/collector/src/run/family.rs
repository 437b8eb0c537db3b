//! The processes of a run, and the one line of time on which everything happens to them.
//!
//! Facts come from the reception, from perf and from shared memory, each in its own order. A round
//! gathers them, sorts them, and applies those up to its time. A thread's events are read up to each
//! fact that concerns it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use vtop_abi::message::Birth;
use vtop_shared::ids::ImageKey;
use vtop_shared::profile::{Ending, Process, WaitReason};

use super::image::{Claim, Image};
use super::ledger::Ledger;
use super::tasks::Task;
use super::wake_ups::WakeUps;
use super::watch::{self, Watch};
use crate::perf::{Change, Observation, StackCopy};
use crate::reception::{Arrival, next_image_serial};

/// A thread that has been blocked for this long has its stack looked at.
const LONG_WAIT_NS: u64 = 2_000_000;
const MAX_LOOKS_PER_ROUND: usize = 32;

type Serial = u32;

enum Fact {
    Began {
        image: Serial,
        pidfd: OwnedFd,
        birth: Option<Birth>,
    },
    Claimed(Serial, Claim),
    Observed(Observation),
    FoundBlocked(Task, Option<StackCopy>, WaitReason),
    /// The scheduler's sum of a thread's waits for a CPU.
    Delayed(Task, u64),
    /// A thread has ended, and it is not known when.
    Vanished(Serial, u32),
    Died {
        pid: u32,
    },
}

/// A process that lives.
struct Member {
    pidfd: OwnedFd,
    /// `None` within `exec`.
    image: Option<Serial>,
    /// `None` before its first image, which finds out whether it has a parent in the run.
    parent: Option<Option<ImageKey>>,
    /// An image without the runtime, which begins if the `exec` that announced it succeeds.
    announced: Option<Image>,
}

#[derive(Default)]
pub struct Family {
    members: FxHashMap<u32, Member>,
    images: FxHashMap<Serial, Image>,
    facts: Vec<(u64, Fact)>,
    wake_ups: WakeUps,
    /// Of the images that have ended, less the children that have called in.
    expected_children: u32,
    /// The latest image of the first process, once that has ended.
    pub first_process: Option<(ImageKey, Process)>,
    pub sample_period_ns: u64,
}

impl Family {
    pub fn images(&mut self) -> impl Iterator<Item = &mut Image> {
        self.images.values_mut()
    }

    pub fn has(&self, pid: u32) -> bool {
        self.members.contains_key(&pid)
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.images.is_empty()
    }

    /// Once it is empty: whether a child is on its way.
    pub fn expects_children(&self) -> bool {
        self.expected_children as i32 > 0
    }

    /// For the first process, before it has called in.
    pub fn add_first(&mut self, watch: &Watch, pid: u32, pidfd: OwnedFd) {
        watch.add_process(pidfd.as_fd(), pid);
        self.members.insert(pid, Member { pidfd, image: None, parent: None, announced: None });
    }

    pub fn arrive(
        &mut self,
        Arrival { at_ns, pid, pidfd, name, command, birth, traced, outside }: Arrival,
    ) {
        let serial = traced.as_ref().map_or_else(next_image_serial, |traced| traced.serial);
        let key = ImageKey { host: crate::job::host(), serial };
        let process = Process { pid, command, ..Process::default() };
        let mut image = Image::new(key, process, name, traced);
        outside.inspect(|&onset| image.watch_from_outside(onset));
        self.images.insert(serial, image);
        self.facts.push((at_ns, Fact::Began { image: serial, pidfd, birth }));
    }

    pub fn observe(&mut self, observation: Observation) {
        self.facts.push((observation.at_ns, Fact::Observed(observation)));
    }

    pub fn note_death(&mut self, at_ns: u64, pid: u32) {
        self.facts.push((at_ns, Fact::Died { pid }));
    }

    /// Applies everything up to the ledger's time. Returns the largest share of a ring that was read.
    pub fn advance(&mut self, ledger: &mut Ledger, watch: &Watch) -> f32 {
        for (&serial, image) in &mut self.images {
            image.control().map(|control| control.heartbeat.0.fetch_add(1, Relaxed));
            image.refresh(ledger, |it| self.facts.push((it.at_ns, Fact::Claimed(serial, it))));
        }
        self.facts.sort_by_key(|&(at_ns, _)| at_ns);
        let due = self.facts.partition_point(|&(at_ns, _)| at_ns <= ledger.now_ns);
        let later = self.facts.split_off(due);
        for (at_ns, fact) in std::mem::replace(&mut self.facts, later) {
            self.apply(ledger, watch, at_ns, fact);
        }
        let shares = self.images.values_mut().map(|image| image.advance(ledger, ledger.now_ns));
        shares.fold(0.0, f32::max)
    }

    /// Reads the stacks of threads that have been blocked for a while, for the next round.
    pub fn look_at_waits(&mut self, ledger: &mut Ledger) {
        let before_ns = ledger.now_ns.saturating_sub(LONG_WAIT_NS);
        let waits = self.images.values_mut().flat_map(|image| image.take_long_waits(before_ns));
        for task in waits.take(MAX_LOOKS_PER_ROUND) {
            let at_ns = ledger.clock.origin.now_ns();
            if let Some((reason, copy)) = task.blocked_stack() {
                self.facts.push((at_ns, Fact::FoundBlocked(task, copy, reason)));
            }
        }
        for task in self.wake_ups.take_due(ledger.now_ns) {
            if let Some(sums) = task.schedule() {
                let at_ns = ledger.clock.origin.now_ns();
                ledger.meter.note_runtime(task.tid, sums.sum_exec_runtime);
                self.facts.push((at_ns, Fact::Delayed(task, sums.run_delay)));
            }
        }
    }

    /// Looks at the images that perf does not follow, or with `all` at every one.
    pub fn survey(&mut self, ledger: &mut Ledger, all: bool) {
        for serial in self.members.values().filter_map(|member| member.image) {
            if let Some(image) =
                self.images.get_mut(&serial).filter(|it| all || !it.has_perf(ledger))
            {
                let gone = image.survey(ledger);
                // Their last events may be later than this round.
                let at_ns = ledger.clock.origin.now_ns();
                self.facts.extend(gone.iter().map(|&tid| (at_ns, Fact::Vanished(serial, tid))));
            }
        }
    }

    fn image_of(&mut self, pid: u32) -> Option<&mut Image> {
        self.images.get_mut(&self.members.get(&pid)?.image?)
    }

    fn apply(&mut self, ledger: &mut Ledger, watch: &Watch, at_ns: u64, fact: Fact) -> Option<()> {
        if let Fact::Observed(observation) = &fact {
            self.wake_ups.observe(observation);
            ledger.meter.observe(observation, &mut ledger.next, ledger.run.paused);
            self.note_parent(ledger, observation);
        }
        match fact {
            Fact::Began { image, pidfd, birth } => {
                let pid = self.images.get(&image)?.process.pid;
                self.admit(ledger, watch, at_ns, (pid, pidfd), birth.is_some());
                self.begin(ledger, at_ns, image, birth)?;
            }
            Fact::Claimed(image, claim) => self.images.get_mut(&image)?.adopt(ledger, claim),
            Fact::Observed(Observation { pid, change: Change::Exec, .. }) => {
                self.replace(ledger, at_ns, pid)?;
            }
            Fact::Observed(observation) => {
                let period_ns = self.sample_period_ns;
                self.image_of(observation.pid)?.observe(ledger, observation, period_ns);
            }
            Fact::FoundBlocked(Task { pid, tid }, copy, reason) => {
                self.image_of(pid)?.explain_wait(ledger, tid, at_ns, (copy.as_ref(), reason));
            }
            Fact::Delayed(Task { pid, tid }, sum_ns) => {
                let delay_ns = self.wake_ups.new_delay_ns(tid, at_ns, sum_ns)?;
                let image = self.image_of(pid).filter(|image| image.has_perf(ledger))?;
                image.thread_at(ledger, tid, at_ns)?.add_wake_up_delay(delay_ns);
            }
            Fact::Vanished(image, tid) => {
                self.images.get_mut(&image)?.end_thread(ledger, tid, None);
            }
            // The id may have gone to a new process since.
            Fact::Died { pid } if watch::has_died(self.pidfd(pid)?) => {
                self.bury(ledger, at_ns, pid)
            }
            Fact::Died { .. } => {}
        }
        Some(())
    }

    fn note_parent(
        &mut self,
        ledger: &mut Ledger,
        &Observation { at_ns, tid, ref change, .. }: &Observation,
    ) {
        let &Change::Born { creator, creator_pid } = change else { return };
        let parent = self.image_of(creator_pid).and_then(|it| it.thread_at(ledger, creator, at_ns));
        let call = parent.and_then(|parent| parent.innermost_timed_call());
        ledger.meter.set_parent(tid, creator, call.map(|it| ledger.aggregator.catalog.id(it)));
    }

    fn pidfd(&self, pid: u32) -> Option<BorrowedFd<'_>> {
        Some(self.members.get(&pid)?.pidfd.as_fd())
    }

    fn admit(
        &mut self,
        ledger: &mut Ledger,
        watch: &Watch,
        at_ns: u64,
        (pid, pidfd): (u32, OwnedFd),
        is_forked: bool,
    ) {
        if is_forked {
            self.bury(ledger, at_ns, pid);
        }
        watch.add_process(pidfd.as_fd(), pid);
        match self.members.get_mut(&pid) {
            Some(member) => member.pidfd = pidfd,
            None => {
                self.members
                    .insert(pid, Member { pidfd, image: None, parent: None, announced: None });
            }
        }
    }

    fn begin(
        &mut self,
        ledger: &mut Ledger,
        at_ns: u64,
        serial: Serial,
        birth: Option<Birth>,
    ) -> Option<()> {
        let mut image = self.images.remove(&serial)?;
        let pid = image.process.pid;
        let is_traced = image.control().is_some();
        if !is_traced && self.members.get(&pid)?.image.is_some() {
            self.members.get_mut(&pid)?.announced = Some(image);
            return Some(());
        }
        self.end_image(ledger, at_ns, pid, Some(Ending::Replaced));
        let parent = self.members.get(&pid)?.parent;
        if is_traced && parent.is_none() && pid != ledger.run.pid {
            self.expected_children = self.expected_children.wrapping_sub(1);
        }
        image.process.parent = parent.unwrap_or_else(|| {
            let parent = Task { pid, tid: pid }.stat_if_alive()?.ppid.unsigned_abs();
            Some(self.image_of(parent)?.key)
        });
        image.thread(ledger, pid, at_ns);
        if let Some(Birth { parent_image, fork_ticks, .. }) = birth {
            let serial = parent_image as Serial;
            image.process.parent = Some(ImageKey { serial, ..image.key });
            if let Some(parent) = self.images.get_mut(&serial) {
                parent.advance(ledger, at_ns);
            }
            if let Some(open_calls) = ledger.take_fork(parent_image, fork_ticks) {
                let thread = &mut image.thread(ledger, pid, at_ns).aggregator;
                thread.inherit(&mut ledger.aggregator, at_ns, &open_calls);
            }
        }
        ledger.next.processes.insert(image.key, image.process.clone());
        let member = self.members.get_mut(&pid)?;
        member.parent = Some(image.process.parent);
        (member.image, member.announced) = (Some(serial), None);
        self.images.insert(serial, image);
        Some(())
    }

    /// The kernel tells of an `exec`.
    fn replace(&mut self, ledger: &mut Ledger, at_ns: u64, pid: u32) -> Option<()> {
        // An image without the runtime is begun just before its `exec`.
        self.image_of(pid)?.control()?;
        self.end_image(ledger, at_ns, pid, Some(Ending::Replaced));
        let image = self.members.get_mut(&pid)?.announced.take()?;
        let serial = image.key.serial;
        self.images.insert(serial, image);
        self.begin(ledger, at_ns, serial, None)
    }

    fn bury(&mut self, ledger: &mut Ledger, at_ns: u64, pid: u32) {
        self.end_image(ledger, at_ns, pid, None);
        self.members.remove(&pid);
    }

    fn end_image(&mut self, ledger: &mut Ledger, at_ns: u64, pid: u32, ending: Option<Ending>) {
        let Some(member) = self.members.get_mut(&pid) else { return };
        let Some(image) = member.image.take().and_then(|it| self.images.remove(&it)) else {
            return;
        };
        let children = image.control().map_or(0, |control| control.children.load(Relaxed));
        self.expected_children = self.expected_children.wrapping_add(children);
        let (key, ending) = (image.key, ending.unwrap_or_else(|| image.ending()));
        let process = image.end(ledger, at_ns, ending);
        if pid == ledger.run.pid && ledger.run.ending.is_none() {
            self.first_process = Some((key, process));
        }
    }

    /// Ends every image, though its process goes on.
    pub fn detach(&mut self, ledger: &mut Ledger) {
        for pid in self.members.keys().copied().collect::<Vec<_>>() {
            self.end_image(ledger, ledger.now_ns, pid, Some(Ending::Unseen));
        }
        self.images.clear();
        self.facts.clear();
    }
}
