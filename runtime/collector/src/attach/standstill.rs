//! Brings threads to a stop that their program does not notice.

use std::cmp::Reverse;
use std::io;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::borrowed::Host;
use super::call::Call;
use super::order::{self, Rank};
use super::remainder::{self, Remainder};
use super::stop::{self, STRAGGLER_PATIENCE, Thread};
use super::timeouts::{self, Sleep, Timeout};
use super::transfers::Clearance;
use crate::run::tasks::Task;

const POLL_PERIOD: Duration = Duration::from_micros(20);

/// Stops the threads that `list` gives, until it gives no new one. They come in the order in which
/// to let them go. `None` if that takes too long, or if a transfer is in the way.
pub fn bring(
    host: &Host,
    list: impl Fn() -> Vec<Task>,
    clearance: Clearance,
    patience: Duration,
) -> io::Result<Option<Vec<Thread>>> {
    // A thread that is nearly always in a transfer can only be had at the end of one.
    let mut mended = None;
    for _ in 0..2 {
        let (sleeps, calls, seen, awaited, idle, stopped, cut) = Default::default();
        let mut it = Standstill {
            host,
            clearance,
            patience,
            sleeps,
            calls,
            seen,
            awaited,
            idle,
            stopped,
            cut,
        };
        it.seen.extend(mended.as_ref().map(|thread: &Thread| thread.task.tid));
        it.stopped.extend(mended.take());
        let outcome = it.stop_all(&list);
        if matches!(outcome, Ok(true)) && it.cut.is_empty() {
            return Ok(Some(it.take_in_order()));
        }
        it.let_go();
        mended = remainder::mend(it.cut, host);
        if !outcome? {
            break;
        }
    }
    Ok(None)
}

struct Standstill<'a> {
    host: &'a Host,
    clearance: Clearance,
    patience: Duration,
    sleeps: FxHashMap<u32, Sleep>,
    /// Those that threads slept in just before they were asked to stop.
    calls: FxHashMap<u32, Call>,
    seen: FxHashSet<u32>,
    awaited: Vec<Task>,
    idle: Vec<Thread>,
    stopped: Vec<Thread>,
    cut: Vec<(Thread, Remainder)>,
}

impl Standstill<'_> {
    fn stop_all(&mut self, list: impl Fn() -> Vec<Task>) -> io::Result<bool> {
        let mut tasks = self.new_among(list());
        let idle = order::take_idle(&mut tasks);
        self.sleeps = timeouts::find_sleeps(&[&idle[..], &tasks].concat());
        let held = std::mem::take(&mut self.stopped);
        let outcome = self.stop(idle);
        self.idle = std::mem::replace(&mut self.stopped, held);
        if !outcome? {
            return Ok(false);
        }
        self.idle.iter_mut().for_each(|thread| thread.prepare(&self.host.memory));
        loop {
            tasks.sort_by_cached_key(|&task| Rank::of(task, Call::of(task).as_ref()));
            if !self.stop(tasks)? {
                return Ok(false);
            }
            tasks = self.new_among(list());
            if tasks.is_empty() {
                return Ok(true);
            }
        }
    }

    fn new_among(&mut self, mut tasks: Vec<Task>) -> Vec<Task> {
        tasks.retain(|task| self.seen.insert(task.tid));
        tasks
    }

    fn stop(&mut self, tasks: Vec<Task>) -> io::Result<bool> {
        for task in tasks {
            match Call::of(task) {
                Some(call) if !self.clearance.covers(task, &call, self.host) => return Ok(false),
                Some(call) => drop(self.calls.insert(task.tid, call)),
                // It has woken since.
                None => drop(self.sleeps.remove(&task.tid)),
            }
            match stop::ask_to_stop(task.tid) {
                Ok(()) => self.awaited.push(task),
                Err(error) if stop::is_gone(&error) || task.has_ended() => {}
                Err(error) => return Err(error),
            }
        }
        let began = Instant::now();
        while !self.collect() {
            // One that only waits for a processor comes soon, and to leave it traced alone is worse.
            let is_runnable = |task: &Task| task.stat().is_none_or(|stat| stat.state != 'D');
            let overdue = began.elapsed().checked_sub(self.patience);
            if overdue
                .is_some_and(|it| it > STRAGGLER_PATIENCE || !self.awaited.iter().all(is_runnable))
            {
                return Ok(false);
            }
            std::thread::sleep(POLL_PERIOD);
        }
        Ok(true)
    }

    /// Takes in those that have stopped, and returns whether that is all of them.
    fn collect(&mut self) -> bool {
        for task in std::mem::take(&mut self.awaited) {
            match stop::has_stopped(task.tid, libc::WNOHANG) {
                Ok(Some(by_signal)) => self.take_in(task, by_signal),
                // The end of the first thread is not told while others live.
                Ok(None) if task.tid == task.pid && task.has_ended() => {}
                Err(error) if stop::is_gone(&error) => {}
                _ => self.awaited.push(task),
            }
        }
        self.awaited.is_empty()
    }

    fn take_in(&mut self, task: Task, by_signal: bool) {
        let before = self.calls.remove(&task.tid);
        let Ok(mut thread) = Thread::new(task, by_signal, before) else { return };
        // What a signal has cut short is no doing of vtop's.
        if let Some(rest) = Remainder::of(&thread, self.host).filter(|_| !by_signal) {
            return self.cut.push((thread, rest));
        }
        let sleep = self.sleeps.remove(&task.tid);
        thread.timeout = Timeout::of(task, &thread.context, sleep, self.host);
        self.stopped.push(thread);
    }

    fn take_in_order(&mut self) -> Vec<Thread> {
        let rank = |it: &Thread| Rank::of(it.task, Call::left_in(&it.context).as_ref());
        self.stopped.sort_by_cached_key(|thread| Reverse(rank(thread)));
        self.stopped.drain(..).chain(self.idle.drain(..)).collect()
    }

    /// Also those that have yet to stop, but not those that are cut.
    fn let_go(&mut self) {
        let deadline = Instant::now() + STRAGGLER_PATIENCE;
        loop {
            drop(self.take_in_order());
            if self.awaited.is_empty() || Instant::now() > deadline {
                return;
            } else if !self.collect() {
                std::thread::sleep(POLL_PERIOD);
            }
        }
    }
}
