//! A process from one `fork` or `exec` to the next `exec` or its end, and its threads.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use rustc_hash::{FxHashMap, FxHashSet};
use vtop_abi::hook::Hook;
use vtop_abi::segment::{Control, Fault, MAX_THREADS, area, life, mode, timing};
use vtop_shared::aggregator::{Activity, ProbeCost, ThreadAggregator};
use vtop_shared::events::ThreadState;
use vtop_shared::ids::{ImageKey, RegionId, ThreadKey};
use vtop_shared::profile::{Ending, Process, TimeBasis, Timing, WaitReason};

use super::account::Sum;
use super::ledger::Ledger;
use super::mpi;
use super::outside::{Onset, Outside};
use super::space::{Loaded, Space};
use super::tasks::{self, Task};
use super::thread::Thread;
use super::usage;
use crate::gpu;
use crate::module::{Reason, Treatment};
use crate::notices;
use crate::perf::{Change, Observation, StackCopy};
use crate::reception::Traced;
use crate::segment::Area;

/// The runtime gives costs in this many parts of a tick.
const COST_FRACTIONS: f64 = 16.0;

/// Marks a thread's id within its pid namespace, where the id outside cannot be learnt.
const UNMATCHED: u32 = 1 << 31;

pub struct Image {
    pub key: ImageKey,
    pub process: Process,
    /// `None` without the runtime, unless it is watched from outside.
    space: Option<Space>,
    outside: Option<Outside>,
    /// What the process takes for its id.
    own_pid: u32,
    launched_rank: Option<u32>,
    threads: FxHashMap<u32, Thread>,
    next_thread: u32,
    name: String,
    seen_changes: u32,
    /// The areas that have been found live, and not been freed.
    known_areas: FxHashSet<usize>,
    /// Those of threads that have ended. They are freed a round later, if the image is still there.
    left_areas: Vec<Area>,
    cost: ProbeCost,
    gpu: gpu::Activity,
}

/// A thread has taken an area.
pub struct Claim {
    pub at_ns: u64,
    area: Area,
}

impl Image {
    pub fn new(key: ImageKey, process: Process, name: String, traced: Option<Traced>) -> Self {
        Self {
            key,
            own_pid: traced.as_ref().map_or(process.pid, |traced| traced.own_pid),
            launched_rank: traced.as_ref().and_then(|traced| traced.rank),
            process,
            space: traced.map(|traced| Space::new(traced.segment)),
            outside: None,
            threads: FxHashMap::default(),
            next_thread: 0,
            name,
            seen_changes: 0,
            known_areas: FxHashSet::default(),
            left_areas: Vec::new(),
            cost: ProbeCost::default(),
            gpu: gpu::Activity::default(),
        }
    }

    pub fn watch_from_outside(&mut self, onset: Onset) {
        (self.outside, self.space) = Outside::new(onset).unzip();
    }

    /// That of an image with the runtime.
    fn inner_space(&self) -> Option<&Space> {
        self.space.as_ref().filter(|_| self.outside.is_none())
    }

    pub fn control(&self) -> Option<&Control> {
        self.inner_space().map(Space::control)
    }

    /// The kernel stops perf at the `exec` of a privileged program.
    pub fn has_perf(&self, ledger: &Ledger) -> bool {
        ledger.run.basis == TimeBasis::Samples && self.space.is_some()
    }

    /// Takes in what the runtime has announced, and hands new areas to `on_claim`.
    pub fn refresh(&mut self, ledger: &mut Ledger, mut on_claim: impl FnMut(Claim)) {
        let Some(space) = &mut self.space else { return };
        let segment = space.segment.clone();
        for area in self.left_areas.drain(..) {
            self.known_areas.remove(&area.index);
            segment.free(area);
        }
        if space.follow(&ledger.rules, self.process.rank.or(self.launched_rank)) {
            self.threads.values_mut().for_each(|thread| thread.review(space, ledger));
        }
        let control = segment.control();
        if let Some(outside) = &mut self.outside {
            outside.look(self.process.pid, control, ledger);
        }
        let changes = control.changes.load(Acquire);
        if std::mem::replace(&mut self.seen_changes, changes) == changes {
            return;
        }
        space.refresh(&ledger.files.clone(), |control, loaded| {
            ledger.describe(loaded);
            if !ledger.run.timing.is_empty() {
                set_timing(control, loaded.slots(), |region| {
                    ledger.run.timing.get(&region).copied()
                });
            }
        });
        let [inner_ns, outer_ns] = [&control.inner_cost, &control.outer_cost].map(|cost| {
            f64::from(cost.load(Relaxed)) / COST_FRACTIONS * ledger.clock.ns_per_tick()
        });
        self.cost = ProbeCost::from_ns(inner_ns, outer_ns);
        self.threads.values_mut().for_each(|thread| thread.aggregator.set_probe_cost(self.cost));

        for index in 0..(control.areas_used.load(Relaxed) as usize).min(MAX_THREADS) {
            if control.areas[index].load(Acquire) == area::LIVE && self.known_areas.insert(index) {
                match segment.area(index) {
                    Ok(area) => {
                        let at_ns = ledger.clock.ns(area.header().claimed_ticks.load(Relaxed));
                        on_claim(Claim { at_ns: at_ns.min(ledger.clock.origin.now_ns()), area });
                    }
                    Err(_) => ledger.tell(notices::fault(&self.name, Fault::ThreadUncounted)),
                }
            }
        }
    }

    /// A thread that is not known yet starts at `at_ns`.
    pub fn thread(&mut self, ledger: &Ledger, tid: u32, at_ns: u64) -> &mut Thread {
        self.threads.entry(tid).or_insert_with(|| {
            let key = ThreadKey { image: self.key, serial: self.next_thread };
            self.next_thread += 1;
            let (pid, paused) = (self.process.pid, ledger.run.paused);
            let mut aggregator = ThreadAggregator::new(key, pid, tid, at_ns, paused);
            aggregator.summary.name.clone_from(&self.name);
            aggregator.set_probe_cost(self.cost);
            Thread::new(aggregator)
        })
    }

    pub fn adopt(&mut self, ledger: &mut Ledger, Claim { at_ns, area }: Claim) {
        let own_tid = area.header().tid.0.load(Relaxed) & !UNMATCHED;
        let matched = self.outer_tid(own_tid);
        let tid = matched.unwrap_or(own_tid | UNMATCHED);
        // The kernel has used the id again, and nothing has told of the end of its last thread.
        if self.threads.get(&tid).is_some_and(|thread| thread.area.is_some()) {
            self.end_thread(ledger, tid, None);
        }
        let thread = self.thread(ledger, tid, at_ns);
        thread.aggregator.summary.tid = tid & !UNMATCHED;
        thread.area = Some(area);
        if matched.is_none() && tasks::are_visible() {
            self.end_thread(ledger, tid, None);
        }
    }

    /// The id here of a thread that may be in a pid namespace. If `/proc` is visible, `None` means
    /// that it has ended.
    fn outer_tid(&self, own_tid: u32) -> Option<u32> {
        let pid = self.process.pid;
        if pid == self.own_pid {
            return Some(own_tid);
        } else if own_tid == self.own_pid {
            return Some(pid);
        }
        let known = || self.threads.iter().filter(|(_, thread)| thread.area.is_none());
        // Twice, because a listing may skip a thread while others end.
        let listed = (0..2).filter_map(|_| tasks::list(pid)).flatten();
        let is_free = |task: &Task| self.threads.get(&task.tid).is_none_or(|it| it.area.is_none());
        let mut candidates =
            known().map(|(&tid, _)| Task { pid, tid }).chain(listed.filter(is_free));
        let living = candidates.find(|task| task.inner_tid() == Some(own_tid)).map(|task| task.tid);
        // It was running when it made its first call.
        let is_away = |thread: &Thread| thread.aggregator.state() != ThreadState::Running;
        let ended =
            known().filter(|&(&tid, _)| tasks::are_visible() && Task { pid, tid }.has_ended());
        living.or_else(|| Some(*ended.min_by_key(|(_, thread)| is_away(thread))?.0))
    }

    pub fn observe(&mut self, ledger: &mut Ledger, observation: Observation, period_ns: u64) {
        let Observation { at_ns, tid, change, .. } = observation;
        if !self.has_perf(ledger) {
            return;
        }
        if let Change::Born { creator, .. } = change {
            let creator = self.threads.get(&creator).map(|it| &it.aggregator);
            let inherited = creator.map(|it| (it.summary.name.clone(), it.works_for_vtop()));
            let thread = self.thread(ledger, tid, at_ns);
            thread.switch(at_ns, Activity::RUNNABLE);
            if let Some(inherited) = inherited {
                (thread.aggregator.summary.name, thread.aggregator.is_vtops) = inherited;
            }
            return;
        }
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        thread.advance(self.space.as_mut(), ledger, at_ns);
        match change {
            Change::Sampled(copy) => {
                if let Some(space) = &mut self.space {
                    thread.sample(space, ledger, (at_ns, period_ns), &copy);
                }
            }
            Change::Overflowed { event, stack } => {
                if let Some(space) = &mut self.space {
                    thread.sample_counter(space, ledger, (at_ns, event), &stack);
                }
            }
            Change::SwitchedIn { .. } => {
                thread.aggregator.count_switch(&ledger.aggregator.catalog, Sum::Switches.id());
                thread.switch_in(at_ns);
            }
            Change::Preempted => thread.switch(at_ns, Activity::RUNNABLE),
            Change::Blocked => thread.switch(at_ns, Activity::BLOCKED),
            Change::Renamed(name) => thread.aggregator.summary.name = name,
            Change::Ended => self.end_thread(ledger, tid, Some(at_ns)),
            Change::Born { .. } | Change::Exec | Change::Counted { .. } => {}
        }
    }

    /// A known thread's aggregator, brought up to `at_ns`.
    pub fn thread_at(
        &mut self,
        ledger: &mut Ledger,
        tid: u32,
        at_ns: u64,
    ) -> Option<&mut ThreadAggregator> {
        let thread = self.threads.get_mut(&tid)?;
        thread.advance(self.space.as_mut(), ledger, at_ns);
        Some(&mut thread.aggregator)
    }

    /// The threads that have been blocked since `before_ns`, each once for each wait.
    pub fn take_long_waits(&mut self, before_ns: u64) -> impl Iterator<Item = Task> {
        let (pid, is_traced) = (self.process.pid, self.space.is_some());
        self.threads.iter_mut().filter(move |_| is_traced).filter_map(move |(&tid, thread)| {
            thread.unexplained_wait_ns.take_if(|since_ns| *since_ns <= before_ns)?;
            Some(Task { pid, tid })
        })
    }

    pub fn explain_wait(
        &mut self,
        ledger: &mut Ledger,
        tid: u32,
        at_ns: u64,
        (copy, reason): (Option<&StackCopy>, WaitReason),
    ) {
        if let (Some(thread), Some(space)) = (self.threads.get_mut(&tid), &mut self.space) {
            thread.advance(Some(space), ledger, at_ns);
            if thread.aggregator.is_blocked() {
                thread.aggregator.found_reason(reason);
            }
            copy.inspect(|copy| thread.explain_wait(space, ledger, at_ns, copy));
        }
    }

    /// Finds out from `/proc` what perf has not told: which threads there are, and what they do.
    /// Returns those that are gone.
    pub fn survey(&mut self, ledger: &mut Ledger) -> FxHashSet<u32> {
        let tasks = tasks::list(self.process.pid).unwrap_or_default();
        let mut gone: FxHashSet<_> = self.threads.keys().copied().collect();
        let now_ns = ledger.now_ns;
        for task in tasks {
            let Some(stat) = task.stat_if_alive() else { continue };
            gone.remove(&task.tid);
            let has_perf = self.has_perf(ledger);
            let thread = self.thread(ledger, task.tid, now_ns);
            thread.aggregator.summary.name = stat.comm;
            if has_perf {
                let is_running = stat.state == 'R';
                thread
                    .switch(now_ns, if is_running { Activity::RUNNING } else { Activity::BLOCKED });
            } else if let Some(sums) = task.schedule()
                && thread.follow_schedule(now_ns, &sums)
            {
                ledger.meter.read_proc(task);
            }
        }
        gone.retain(|&tid| tid & UNMATCHED == 0 && Task { pid: self.process.pid, tid }.has_ended());
        gone
    }

    pub fn end_thread(&mut self, ledger: &mut Ledger, tid: u32, at_ns: Option<u64>) {
        let Some(thread) = self.threads.remove(&tid) else { return };
        self.left_areas.extend(thread.end(self.space.as_mut(), ledger, at_ns));
    }

    /// Returns the largest share of a ring that was read.
    pub fn advance(&mut self, ledger: &mut Ledger, until_ns: u64) -> f32 {
        let shares =
            self.threads.values_mut().map(|it| it.advance(self.space.as_mut(), ledger, until_ns));
        shares.fold(0.0, f32::max).max(self.read_gpu(ledger, until_ns))
    }

    fn read_gpu(&mut self, ledger: &mut Ledger, until_ns: u64) -> f32 {
        let pid = self.process.pid;
        self.space.as_mut().map_or(0.0, |space| self.gpu.read(space, ledger, pid, until_ns))
    }

    fn summarize_gpu(&mut self, ledger: &mut Ledger, ended_ns: Option<u64>) {
        let Some(space) = &self.space else { return };
        self.gpu.summarize(space, ledger, (&self.name, ended_ns), || {
            self.next_thread += 1;
            ThreadKey { image: self.key, serial: self.next_thread - 1 }
        });
    }

    pub fn flush_gpu(&self) -> Option<gpu::Flush> {
        gpu::Flush::ask(&self.space.as_ref()?.segment)
    }

    pub fn summarize(&mut self, ledger: &mut Ledger) {
        self.report_faults(ledger);
        self.note_rank(ledger);
        for thread in self.threads.values_mut() {
            thread.summarize(self.space.as_mut(), ledger, ledger.now_ns);
        }
        self.summarize_gpu(ledger, None);
        self.note_heap(ledger);
    }

    fn note_heap(&mut self, ledger: &mut Ledger) {
        let areas = self.threads.values().filter_map(|thread| thread.area.as_ref());
        let heap = self.space.as_ref().and_then(|space| usage::heap(space, areas));
        if heap != self.process.heap {
            self.process.heap = heap;
            ledger.next.processes.insert(self.key, self.process.clone());
        }
    }

    fn note_rank(&mut self, ledger: &mut Ledger) {
        let Some(membership) = self.control().map(|control| &control.mpi) else { return };
        ledger.next.notices.extend(mpi::abort(membership));
        let rank = mpi::rank(membership);
        if std::mem::replace(&mut self.process.rank, rank) != rank {
            ledger.next.processes.insert(self.key, self.process.clone());
        }
    }

    fn report_faults(&self, ledger: &mut Ledger) {
        let faults = self.control().map_or(0, |control| control.faults.load(Relaxed));
        for fault in Fault::ALL.into_iter().filter(|fault| faults & fault.bit() != 0) {
            ledger.tell(notices::fault(&self.name, fault));
        }
    }

    /// Changes the bits of the mode that are the collector's.
    pub fn set_mode(&self, new: u32) {
        const OWN: u32 = !mode::CALIBRATING;
        let Some(control) = self.control() else { return };
        control.mode.0.fetch_or(new, SeqCst);
        control.mode.0.fetch_and(new | !OWN, SeqCst);
        if new & mode::PAUSED == 0 {
            self.threads.values().for_each(Thread::force_counters);
        }
    }

    pub fn set_paused(&mut self, at_ns: u64, paused: bool) {
        self.threads.values_mut().for_each(|thread| thread.aggregator.set_paused(at_ns, paused));
    }

    pub fn set_timing(&self, region: RegionId, timing: Timing) {
        let Some(space) = &self.space else { return };
        let slots = space.loaded().flat_map(Loaded::slots).chain(space.named_slots());
        set_timing(space.control(), slots, |it| (it == region).then_some(timing));
    }

    /// How it ended, given that its process is gone.
    pub fn ending(&self) -> Ending {
        // Go leaves by its own system call.
        let is_go = |it: &Loaded| it.file.module.treatment() == Treatment::Sampled(Reason::Go);
        let Some(space) = self.inner_space() else { return Ending::Unseen };
        let is_hooked = |it: &Loaded| it.refusal.is_none() && it.file.module.hooks(Hook::Exit);
        let has_started = space.control().outer_cost.load(Relaxed) > 0;
        let lacks_hooks = has_started && !space.loaded().any(is_hooked);
        match space.control().life.load(Relaxed) {
            life::REPLACING => Ending::Replaced,
            life if life & life::EXITED != 0 => Ending::Exited(life as u8),
            _ if lacks_hooks || space.loaded().any(is_go) => Ending::Unseen,
            _ => Ending::Killed(None),
        }
    }

    /// Its areas are left as they are, since its threads may live on after a detach.
    pub fn end(mut self, ledger: &mut Ledger, at_ns: u64, ending: Ending) -> Process {
        self.report_faults(ledger);
        self.note_rank(ledger);
        for (_, thread) in self.threads.drain() {
            thread.end(self.space.as_mut(), ledger, Some(at_ns));
        }
        self.read_gpu(ledger, u64::MAX);
        self.summarize_gpu(ledger, Some(at_ns));
        self.note_heap(ledger);
        ledger.aggregator.end_image(self.key);
        self.process.ending = Some(ending);
        ledger.next.processes.insert(self.key, self.process.clone());
        self.process
    }
}

fn set_timing(
    control: &Control,
    slots: impl Iterator<Item = (u32, RegionId)>,
    told: impl Fn(RegionId) -> Option<Timing>,
) {
    for (slot, region) in slots {
        if let (Some(told), Some(entry)) = (told(region), control.timing.get(slot as usize)) {
            let value = match told {
                Timing::Adaptive => 0,
                Timing::Full => timing::FULL,
                Timing::Muted => timing::MUTED,
            };
            entry.store(value, Relaxed);
        }
    }
}
