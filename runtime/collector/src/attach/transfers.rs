//! Finds threads that must not be stopped. A blocked system call that has moved a part of its data
//! returns short at a stop, and a program that does not check loses the rest.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Hindrance, PATIENCE, Retries};
use crate::run::tasks::{self, Task};

/// A thread wakes to move each part, and `/proc` does not tell which call a running thread is in.
/// For this long it is taken to be in the last one seen.
const DOUBT: Duration = Duration::from_millis(250);

/// Returns once no thread of the process is in such a call.
pub fn wait_out(pid: u32) -> Result<(), Hindrance> {
    let (retries, mut last_seen) = (Retries::new(PATIENCE), FxHashMap::default());
    loop {
        let mut is_clear = true;
        for task in tasks::list(pid).unwrap_or_default() {
            match is_under_way(task) {
                Some(true) => drop(last_seen.insert(task.tid, Instant::now())),
                Some(false) => drop(last_seen.remove(&task.tid)),
                None => {}
            }
            is_clear &= last_seen.get(&task.tid).is_none_or(|at| at.elapsed() > DOUBT);
        }
        if is_clear {
            return Ok(());
        } else if !retries.wait() {
            return Err(Hindrance::MidTransfer);
        }
    }
}

/// `None` for a thread that is running, or gone.
pub fn is_under_way(task: Task) -> Option<bool> {
    let line = fs::read_to_string(path(task, "syscall")).ok()?;
    let mut words = line.split_whitespace();
    let number: i64 = words.next()?.parse().ok()?;
    let [descriptor, second, third, fourth] = [(); 4]
        .map(|()| words.next().and_then(|it| u64::from_str_radix(it.get(2..)?, 16).ok()))
        .map(Option::unwrap_or_default);
    let has = |flags: u64, flag: i32| flags as i32 & flag != 0;
    let may_be_cut = match number {
        libc::SYS_write => !is_written_whole(task, descriptor, Some(third)),
        libc::SYS_writev | libc::SYS_pwritev2 => {
            !is_written_whole(task, descriptor, total_bytes(task, second, third))
        }
        libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => true,
        libc::SYS_sendfile | libc::SYS_splice => true,
        libc::SYS_recvfrom => has(fourth, libc::MSG_WAITALL),
        libc::SYS_recvmsg => has(third, libc::MSG_WAITALL),
        libc::SYS_recvmmsg => has(fourth, libc::MSG_WAITALL) || !has(fourth, libc::MSG_WAITFORONE),
        _ => false,
    };
    // One that a signal has stopped still shows the call that it has left.
    Some(may_be_cut && task.stat()?.state != 'T')
}

fn path(Task { pid, tid }: Task, file: &str) -> String {
    format!("/proc/{pid}/task/{tid}/{file}")
}

/// Only a fatal signal ends a write to a disk, and a pipe takes a small one all at once.
fn is_written_whole(task: Task, descriptor: u64, bytes: Option<u64>) -> bool {
    let is_small = bytes.is_some_and(|bytes| bytes <= libc::PIPE_BUF as u64);
    fs::metadata(path(task, &format!("fd/{}", descriptor as u32)))
        .map(|it| it.file_type())
        .is_ok_and(|kind| kind.is_file() || kind.is_block_device() || (kind.is_fifo() && is_small))
}

/// Of the `count` values of `struct iovec` at `address`.
fn total_bytes(task: Task, address: u64, count: u64) -> Option<u64> {
    let mut parts = vec![[0u64; 2]; count.min(libc::UIO_MAXIOV as u64) as usize];
    let memory = File::open(path(task, "mem")).ok()?;
    memory.read_exact_at(bytemuck::cast_slice_mut(&mut parts), address).ok()?;
    parts.iter().try_fold(0u64, |sum, [_, bytes]| sum.checked_add(*bytes))
}
