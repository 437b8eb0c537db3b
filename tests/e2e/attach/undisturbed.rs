//! What a stop, or the loading of the library, could change in a process. The program checks it.

use std::fs;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use procfs::process::Process;

use super::Subject;
use crate::harness::{Sandbox, compile, lacks_ptrace, wait_for};

const PROGRAM: &str = "gcc -O2 -pthread undisturbed.c";

pub fn keeps_dlerrors_message(program: &str) {
    for scenario in ["pending_message", "fetched_message"] {
        let sandbox = Sandbox::new();
        let mut subject = Subject::start(&sandbox, &[program, scenario]);
        assert_eq!(subject.record(&sandbox, "trace", &["", ""]).calls("work"), 1);
        subject.end();
    }
}

#[test]
fn dlerror_keeps_its_message() {
    if !lacks_ptrace() {
        keeps_dlerrors_message(&compile(PROGRAM));
    }
}

/// The lock is held until the first line.
fn is_watched_until_unlocked(line: &str, scenario: &str, reason: &str) {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut subject = Subject::start(&sandbox, &[&compile(line), scenario]);
    let process = Process::new(subject.pid as i32).unwrap();
    wait_for("the first thread", || (process.stat().unwrap().state == 'S').then_some(()));
    let report = subject.record(&sandbox, "locked", &[]);
    report.assert_notice("from outside");
    report.assert_notice(reason);
    subject.program.ask("");
    assert_eq!(subject.record(&sandbox, "free", &["", ""]).calls("work"), 2);
    subject.end();
}

#[test]
fn a_deadlock_in_the_allocator() {
    is_watched_until_unlocked(PROGRAM, "locked_allocator", "deadlock");
}

#[test]
fn a_deadlock_in_the_loader() {
    is_watched_until_unlocked(PROGRAM, "locked_loader", "deadlock");
}

#[test]
fn a_deadlock_in_the_programs_own_allocator() {
    let line = format!("{PROGRAM} -DOWN_ALLOCATOR");
    is_watched_until_unlocked(&line, "locked_own_allocator", "is stuck");
}

/// The timeouts of the calls that the program's eight waiting threads are in, by the call.
fn timeouts(pid: u32) -> Option<Vec<(i64, Duration)>> {
    let process = Process::new(pid as i32).unwrap();
    let timeout = |tid| {
        let line = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).ok()?;
        let words = Vec::from_iter(line.split_whitespace());
        let argument = |at: usize| u64::from_str_radix(&words[at + 1][2..], 16).unwrap();
        match words[0].parse().ok()? {
            call @ libc::SYS_epoll_pwait => Some((call, Duration::from_millis(argument(3)))),
            call @ libc::SYS_rt_sigtimedwait => {
                let mut time = [[0; 8]; 2];
                process.mem().unwrap().read_exact_at(time.as_flattened_mut(), argument(2)).unwrap();
                let [seconds, ns] = time.map(u64::from_ne_bytes);
                Some((call, Duration::new(seconds, ns as u32)))
            }
            _ => None,
        }
    };
    let found = Vec::from_iter(process.tasks().unwrap().flatten().filter_map(|it| timeout(it.tid)));
    (found.len() == 8).then_some(found)
}

#[test]
fn a_timeout_does_not_start_over() {
    const WHOLE: Duration = Duration::from_secs(1000);
    const WAITED: Duration = Duration::from_secs(2);
    if lacks_ptrace() {
        return;
    } else if !fs::exists("/proc/self/sched").unwrap() {
        return println!("SKIPPED: the kernel does not tell when a thread last ran");
    }
    let (sandbox, program, began) = (Sandbox::new(), compile(PROGRAM), Instant::now());
    let mut subject = Subject::start(&sandbox, &[&program, "timeouts"]);
    wait_for("the waits", || timeouts(subject.pid));
    std::thread::sleep(WAITED);
    subject.record(&sandbox, "trace", &[""]);
    let left = wait_for("the waits", || timeouts(subject.pid));
    assert!(left.iter().all(|&(_, left)| left + began.elapsed() >= WHOLE), "{left:?}");
    // A busy machine may move a thread as it goes to sleep, and the scheduler then forgets when.
    let is_kept = |call| left.iter().any(|it| it.0 == call && it.1 < WHOLE - WAITED / 4);
    assert!(is_kept(libc::SYS_epoll_pwait), "{left:?}");
    assert!(is_kept(libc::SYS_rt_sigtimedwait) || !cfg!(target_arch = "x86_64"), "{left:?}");
    subject.end();
}
