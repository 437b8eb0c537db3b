//! Finds threads that must not be stopped. A blocked system call that has moved a part of its data
//! returns short at a stop, and a program that does not check loses the rest. That can be
//! [mended](super::remainder), but only as fast as the other end goes.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::borrowed::Host;
use super::call::Call;
use super::{Hindrance, PATIENCE, Retries, remainder, safe_point};
use crate::maps::Maps;
use crate::run::tasks::{self, Task};

/// A thread wakes to move each part, and `/proc` does not tell which call a running thread is in.
/// For this long it is taken to be in the last one seen.
const DOUBT: Duration = Duration::from_millis(250);
/// A thread that has woken this often within its transfers has another end that keeps going.
const WAKE_UPS_OF_A_FLOW: u64 = 3;

/// Leave to stop the threads of a process.
#[derive(Clone, Copy)]
pub struct Clearance {
    /// A thread that goes from one transfer to the next, as in a pipeline, and may be stopped in one.
    flowing: Option<u32>,
}

impl Clearance {
    /// For just before the stop of a thread that sleeps in `call`.
    pub fn covers(self, task: Task, call: &Call, host: &Host) -> bool {
        !is_under_way(task, call, host)
            || (self.flowing == Some(task.tid) && remainder::can_follow(task, call, host))
    }
}

/// Returns once no thread of the process is stuck in such a call.
pub fn wait_out(host: &Host) -> Result<Clearance, Hindrance> {
    let (retries, mut last_seen) = (Retries::new(PATIENCE), FxHashMap::default());
    let mut first_wake_ups = None;
    loop {
        let (mut is_clear, mut flowing) = (true, None);
        for task in tasks::list(host.pid).unwrap_or_default() {
            match Call::of(task) {
                Some(call) if !is_under_way(task, &call, host) => drop(last_seen.remove(&task.tid)),
                Some(call) if flows(task, &call, host, &mut first_wake_ups) => {
                    last_seen.remove(&task.tid);
                    flowing = Some(task.tid);
                }
                Some(_) => drop(last_seen.insert(task.tid, Instant::now())),
                None => {}
            }
            is_clear &= last_seen.get(&task.tid).is_none_or(|at| at.elapsed() > DOUBT);
        }
        if is_clear {
            return Ok(Clearance { flowing });
        } else if !retries.wait() {
            return Err(Hindrance::MidTransfer);
        }
    }
}

/// Only the first thread can be seen to have stack to spare without a stop.
fn flows(task: Task, call: &Call, host: &Host, first_wake_ups: &mut Option<u64>) -> bool {
    let has_room = |maps| safe_point::has_spare_stack(call.stack, 0, &maps);
    let mut keeps_waking = || {
        let wake_ups = task.status()?.voluntary_ctxt_switches?;
        Some(wake_ups >= *first_wake_ups.get_or_insert(wake_ups) + WAKE_UPS_OF_A_FLOW)
    };
    task.tid == task.pid
        && keeps_waking() == Some(true)
        && remainder::can_follow(task, call, host)
        && Maps::read(task.pid).is_ok_and(has_room)
}

fn is_under_way(task: Task, call: &Call, host: &Host) -> bool {
    let [_, second, third, fourth, ..] = call.arguments;
    let has = |flags: u64, flag: i32| flags as i32 & flag != 0;
    let may_be_cut = match call.number {
        libc::SYS_write => !is_written_whole(task, call, third),
        libc::SYS_writev | libc::SYS_pwritev2 => {
            let parts = remainder::parts_at(&host.memory, second, third);
            let bytes = parts.iter().fold(0u64, |sum, [_, bytes]| sum.saturating_add(*bytes));
            !is_written_whole(task, call, bytes)
        }
        libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => true,
        libc::SYS_sendfile | libc::SYS_splice => true,
        libc::SYS_recvfrom => has(fourth, libc::MSG_WAITALL),
        libc::SYS_recvmsg => has(third, libc::MSG_WAITALL),
        libc::SYS_recvmmsg => has(fourth, libc::MSG_WAITALL) || !has(fourth, libc::MSG_WAITFORONE),
        _ => false,
    };
    // One that a signal has stopped still shows the call that it has left.
    may_be_cut && task.stat().is_some_and(|stat| !"Tt".contains(stat.state))
}

/// Only a fatal signal ends a write to a disk, and a pipe takes a small one all at once.
fn is_written_whole(task: Task, call: &Call, bytes: u64) -> bool {
    let is_small = bytes <= libc::PIPE_BUF as u64;
    (fs::metadata(call.file(task)).map(|it| it.file_type()))
        .is_ok_and(|kind| kind.is_file() || kind.is_block_device() || (kind.is_fifo() && is_small))
}
