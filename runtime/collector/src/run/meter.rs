//! Keeps an account for each of the kernel's threads, which outlasts `exec`, and reads the levels.

use procfs::{Current, LoadAverage};
use rustc_hash::FxHashMap;
use vtop_shared::ids::{RegionId, ThreadKey};
use vtop_shared::profile::{Counter, CounterId, Counters, Profile, Thread};

use super::account::{Account, SUMS, Sum};
use super::tasks::Task;
use crate::counting::Counting;
use crate::perf::{Change, Observation};

const RESIDENT: &str = "rss";
const PEAK_RESIDENT: &str = "ru_maxrss";
const LOAD: &str = "load-average";
const OF_SWITCHES: [Sum; 4] = [Sum::Switches, Sum::Migrations, Sum::Voluntary, Sum::Involuntary];

pub struct Meter {
    pub counting: Counting,
    has_perf: bool,
    /// By thread id.
    accounts: FxHashMap<u32, Account>,
    births: u64,
}

impl Meter {
    pub fn new(pid: u32, counting: Counting, has_perf: bool, counters: &mut Counters) -> Self {
        for (_, group, name, unit) in SUMS.iter().filter(|it| has_perf || it.0 != Sum::Migrations) {
            counters.define(Counter::sum(group, name, unit));
        }
        counters.define(Counter::level(Counter::RUSAGE, RESIDENT, Counter::BYTES));
        counters.define(Counter::level(Counter::RUSAGE, PEAK_RESIDENT, Counter::BYTES));
        counters.define(Counter::level(Counter::MACHINE, LOAD, ""));
        let mut meter = Self { counting, has_perf, accounts: FxHashMap::default(), births: 0 };
        meter.add_old_thread(Task { pid, tid: pid });
        meter
    }

    /// For one that was there before the run.
    pub fn add_old_thread(&mut self, task: Task) {
        let mut account = Account::new(self.counting.events.len());
        account.start_from_now(task, self.has_perf);
        account.has_run = true;
        self.accounts.insert(task.tid, account);
    }

    /// To be told before the thread's image is.
    pub fn observe(&mut self, observation: &Observation, next: &mut Profile, is_paused: bool) {
        let &Observation { tid, ref change, .. } = observation;
        if let Change::Born { .. } = change {
            // The kernel may use an id again within one summary.
            self.close(tid, next, is_paused);
            let mut account = Account::new(self.counting.events.len());
            account.overhead_ns = self.counting.thread_cost_ns();
            self.accounts.insert(tid, account);
            self.births += 1;
        }
        let Some(account) = self.accounts.get_mut(&tid) else { return };
        match *change {
            Change::SwitchedIn { cpu } => {
                account.overhead_ns += self.counting.switch_cost_ns();
                if account.cpu.replace(cpu).is_some_and(|before| before != cpu) {
                    account.count(Sum::Migrations);
                }
            }
            Change::Preempted => {
                [Sum::Switches, Sum::Involuntary].into_iter().for_each(|it| account.count(it))
            }
            Change::Blocked => {
                [Sum::Switches, Sum::Voluntary].into_iter().for_each(|it| account.count(it))
            }
            Change::Overflowed { event, .. } => {
                account.overhead_ns += self.counting.events[event].sample_cost_ns;
                account.add_sample(event, self.counting.events[event].events_per_sample);
            }
            Change::Counted { event, reading } => account.add_last_reading(event, reading, 1),
            Change::Ended => account.has_ended = true,
            Change::Sampled(_) | Change::Born { .. } | Change::Renamed(_) | Change::Exec => {}
        }
        account.has_run = true;
    }

    pub fn set_parent(&mut self, tid: u32, parent_tid: u32, created_in: Option<RegionId>) {
        if let Some(account) = self.accounts.get_mut(&tid) {
            account.parent = Some((parent_tid, created_in));
        }
    }

    pub fn note_runtime(&mut self, tid: u32, runtime_ns: u64) {
        if let Some(account) = self.accounts.get_mut(&tid) {
            account.runtime_ns = runtime_ns;
        }
    }

    /// The kernel has dropped records.
    pub fn note_loss(&mut self) {
        self.accounts.values_mut().for_each(|account| account.doubt(&OF_SWITCHES));
    }

    fn account(&mut self, task: Task) -> &mut Account {
        self.accounts.entry(task.tid).or_insert_with(|| {
            let mut account = Account::new(self.counting.events.len());
            if self.has_perf {
                // Its birth was lost, or perf has left it at the `exec` of a privileged program.
                account.start_from_now(task, true);
                account.doubt(&SUMS.map(|it| it.0));
            }
            account
        })
    }

    pub fn read_proc(&mut self, task: Task) {
        let faults = self.counting.events.iter().position(|event| event.id == Sum::Faults.id());
        let has_perf = self.has_perf;
        self.account(task).read_proc(task, has_perf, faults);
    }

    /// Adds the counts to a thread's summary.
    pub fn report(&mut self, key: ThreadKey, thread: &mut Thread, is_paused: bool) {
        let task = Task { pid: thread.pid, tid: thread.tid };
        let account = self.account(task);
        account.key = Some(key);
        // It may have called `exec`, or be left to run on untraced.
        if thread.ended_ns.is_some() && !account.has_ended {
            account.has_ended = task.has_ended();
        }
        if !account.has_ended && (account.has_run || thread.times.busy_ns > 0) {
            self.read_proc(task);
        }
        if let Some(account) = self.accounts.get_mut(&task.tid) {
            account.report(&self.counting.events, thread, is_paused);
        }
    }

    /// Completes a summary that has its threads. `pids` are the processes that live.
    pub fn complete(&mut self, pids: &[u32], next: &mut Profile, is_paused: bool) {
        let ended = self.accounts.iter().filter(|(_, account)| account.has_ended);
        for tid in ended.map(|(&tid, _)| tid).collect::<Vec<_>>() {
            self.close(tid, next, is_paused);
        }
        if !pids.is_empty() && !is_paused {
            self.counting.update_scales();
            read_levels(pids, &mut next.counters);
        }
    }

    fn close(&mut self, tid: u32, next: &mut Profile, is_paused: bool) -> Option<()> {
        let mut account = self.accounts.remove(&tid)?;
        for (index, event) in self.counting.events.iter_mut().enumerate() {
            if account.lacks_last_reading(index)
                && let Some(reading) = event.remainder(self.births)
            {
                account.add_last_reading(index, reading, event.cpus());
            }
        }
        let thread = next.threads.get_mut(&account.key?).filter(|_| !is_paused)?;
        account.close(&self.counting.events, thread, self.has_perf);
        Some(())
    }
}

pub fn add_peak(counters: &mut Counters, bytes: u64) {
    counters.add_reading(CounterId::of(PEAK_RESIDENT), bytes as f64);
}

fn read_levels(pids: &[u32], counters: &mut Counters) {
    let sizes = pids.iter().filter_map(|&pid| {
        let status = Task { pid, tid: pid }.status()?;
        status.vmrss.zip(status.vmhwm)
    });
    if let Some((all_kib, peak_kib)) = sizes.reduce(|a, b| (a.0 + b.0, a.1.max(b.1))) {
        counters.add_reading(CounterId::of(RESIDENT), (all_kib << 10) as f64);
        add_peak(counters, peak_kib << 10);
    }
    if let Ok(load) = LoadAverage::current() {
        counters.add_reading(CounterId::of(LOAD), (f64::from(load.one) * 100.0).round() / 100.0);
    }
}
