//! Splits a thread's idle time by what it waited for.
//!
//! A source can look at only some waits. The others are taken to have the reason that was last seen
//! in the same timed call.

use rustc_hash::FxHashMap;
use vtop_abi::openmp::Kind;

use super::ThreadAggregator;
use super::catalog::{Catalog, RegionIndex};
use super::steps::StepIndex;
use crate::mpi;
use crate::profile::{Region, WaitReason};

#[derive(Default)]
pub(super) struct Reasons {
    last_seen: FxHashMap<StepIndex, WaitReason>,
    /// Since the last summary.
    pub idle_ns: FxHashMap<(StepIndex, Option<RegionIndex>, Option<WaitReason>), u64>,
    /// Time that was taken for idle, and is yet to be moved.
    wake_up_ns: u64,
}

/// What a function of libc waits for. The kernel sees the first three alike, as a futex.
pub(super) fn reason_of(region: &Region) -> Option<WaitReason> {
    const PREFIXES: [(WaitReason, &[&str]); 6] = [
        (WaitReason::Lock, &["pthread_mutex_", "pthread_rwlock_", "pthread_barrier_", "sem_"]),
        (WaitReason::Condition, &["pthread_cond_", "cnd_"]),
        (WaitReason::Join, &["pthread_join", "pthread_timedjoin", "pthread_clockjoin", "wait"]),
        (WaitReason::Sleep, &["sleep", "usleep", "nanosleep", "clock_nanosleep"]),
        (WaitReason::Io, &["read", "write", "pread", "pwrite", "recv", "send", "fsync"]),
        (WaitReason::Poll, &["poll", "ppoll", "select", "pselect", "epoll_"]),
    ];
    if !["libc.so", "libc-", "libpthread"].iter().any(|it| region.module.starts_with(it)) {
        return None;
    }
    let name = region.name.trim_start_matches('_');
    Some(PREFIXES.iter().find(|(_, all)| all.iter().any(|it| name.starts_with(it)))?.0)
}

/// The regions that are waits from start to end, though they may keep the CPU busy.
pub(super) fn spins_for(region: &Region) -> Option<WaitReason> {
    let name = region.name.as_str();
    match region.group.as_str() {
        vtop_abi::java::RUNTIME_GROUP => super::java::wait_reason(region),
        _ if region.waits_for_gpu() => Some(WaitReason::Gpu),
        mpi::GROUP => mpi::waits(name).then_some(WaitReason::Mpi),
        group => Kind::of_region(name, group)?.is_wait().then_some(WaitReason::OpenMp),
    }
}

impl ThreadAggregator {
    /// What the blocked thread is found to wait for.
    pub fn found_reason(&mut self, reason: WaitReason) {
        self.reasons.last_seen.insert(self.frames.top().step, reason);
    }

    /// Of the time that it was said to be blocked, the thread spent this much waiting for a CPU.
    pub fn add_wake_up_delay(&mut self, delay_ns: u64) {
        if self.clock.is_running() {
            self.reasons.wake_up_ns += delay_ns;
        }
    }

    pub(super) fn charge_reason(&mut self, idle_ns: u64) {
        let step = self.frames.top().step;
        let reason = self.clock.spinning.or_else(|| self.reasons.last_seen.get(&step).copied());
        let key = (step, self.waiting_region(), reason);
        *self.reasons.idle_ns.entry(key).or_default() += idle_ns;
    }

    /// Only the sum of the wake-up delays is known, so every wait gives up the same share.
    pub(super) fn settle_reasons(&mut self, catalog: &Catalog) {
        let (Reasons { last_seen, idle_ns, wake_up_ns }, thread) =
            (&mut self.reasons, &mut self.summary);
        let all_ns = thread.times.idle_ns;
        let delay_ns = all_ns.min(*wake_up_ns);
        *wake_up_ns -= delay_ns;
        let delay_in = |ns: u64| {
            (u128::from(ns) * u128::from(delay_ns) / u128::from(all_ns.max(1))).min(ns.into())
                as u64
        };
        for ((step, region, reason), ns) in idle_ns.drain() {
            let seen = reason.or_else(|| last_seen.get(&step).copied()).unwrap_or_default();
            let named = region.and_then(|region| catalog.wait_reason(region));
            let is_vague = matches!(seen, WaitReason::Lock | WaitReason::Other);
            let reason = named.filter(|_| is_vague).unwrap_or(seen);
            thread.schedule.add_wait(region.map(|it| catalog.id(it)), reason, ns - delay_in(ns));
            thread.times.idle_ns -= delay_in(ns);
            thread.times.runnable_ns += delay_in(ns);
        }
        if delay_ns > 0 {
            thread.regions.values_mut().for_each(|it| it.waiting_ns -= delay_in(it.waiting_ns));
        }
    }
}
