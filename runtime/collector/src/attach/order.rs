//! The order in which to stop threads. They are let go the other way round.

use std::fs;
use std::time::{Duration, Instant};

use vtop_shared::profile::WaitReason;

use super::call::{self, Call};
use crate::arch;
use crate::run::tasks::Task;

/// Fewer are not worth a look for idle ones.
const MANY_THREADS: usize = 64;
const LOOK: Duration = Duration::from_millis(10);

/// Linux drops a signal that is ignored, such as `SIGCHLD`, unless the thread that it is sent to is
/// traced. It then wakes another, whose `epoll_wait` fails if that one is not stopped. So the threads
/// that signals are sent to come last, and before them those whose calls would go on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    gets_signals: bool,
    is_robust: bool,
    is_first: bool,
}

impl Rank {
    pub fn of(task: Task, call: Option<&Call>) -> Self {
        let may_fail = |call: &Call| {
            call.number == libc::SYS_rt_sigtimedwait
                || matches!(arch::wait_reason(call.number), WaitReason::Poll | WaitReason::Io)
        };
        let (is_robust, is_first) = (!call.is_some_and(may_fail), task.tid == task.pid);
        Self { gets_signals: gets_signals(task), is_robust, is_first }
    }
}

pub fn gets_signals(task: Task) -> bool {
    task.tid == task.pid || fs::read(call::path(task, "children")).is_ok_and(|it| !it.is_empty())
}

/// Takes out the threads that do not run for a while. Stopping takes some tens of microseconds a
/// thread, so among hundreds these come first, and the others wait for little but the task.
pub fn take_idle(tasks: &mut Vec<Task>) -> Vec<Task> {
    if tasks.len() < MANY_THREADS {
        return Vec::new();
    }
    let progress = |task: &Task| task.schedule().map(|it| (it.sum_exec_runtime, it.pcount));
    let began = Instant::now();
    let mut before = Vec::from_iter(tasks.iter().map(progress)).into_iter();
    std::thread::sleep(LOOK.saturating_sub(began.elapsed()));
    let is_idle = |task: &mut Task| {
        let before = before.next().flatten();
        before.is_some() && before == progress(task) && !gets_signals(*task)
    };
    tasks.extract_if(.., is_idle).collect()
}
