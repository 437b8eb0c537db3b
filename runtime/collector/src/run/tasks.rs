//! What `/proc` says about a thread. Every reader gives `None` for one that is gone.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;

use procfs::FromRead;
use procfs::process::{Io, Schedstat, Stat, Status};
use vtop_shared::profile::WaitReason;

use crate::arch::{self, Registers};
use crate::perf::{STACK_BYTES, StackCopy};

#[derive(Clone, Copy)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

/// Whether `/proc` goes by the same ids as this process. In a pid namespace it may not.
pub fn are_visible() -> bool {
    static IS_OWN: LazyLock<bool> = LazyLock::new(|| {
        fs::read_link("/proc/self")
            .is_ok_and(|link| link == Path::new(&std::process::id().to_string()))
    });
    *IS_OWN
}

fn directory(pid: u32) -> Option<String> {
    are_visible().then(|| format!("/proc/{pid}/task"))
}

/// `None` if `/proc` does not show the process.
pub fn list(pid: u32) -> Option<Vec<Task>> {
    let entries = fs::read_dir(directory(pid)?).ok()?;
    let tids = entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Some(tids.map(|tid| Task { pid, tid }).collect())
}

/// The process's own id, unless its first thread has left before the others.
pub fn first_living(pid: u32) -> u32 {
    let lives = |task: &Task| task.stat_if_alive().is_some();
    let other = || list(pid)?.into_iter().find(lives);
    Some(Task { pid, tid: pid }).filter(lives).or_else(other).map_or(pid, |task| task.tid)
}

impl Task {
    fn path(self, file: &str) -> Option<String> {
        Some(format!("{}/{}/{file}", directory(self.pid)?, self.tid))
    }

    /// A thread's name may be any bytes.
    fn read<T: FromRead>(self, file: &str) -> Option<T> {
        T::from_read(String::from_utf8_lossy(&fs::read(self.path(file)?).ok()?).as_bytes()).ok()
    }

    pub fn stat(self) -> Option<Stat> {
        self.read("stat")
    }

    pub fn status(self) -> Option<Status> {
        self.read("status")
    }

    pub fn io(self) -> Option<Io> {
        self.read("io")
    }

    pub fn stat_if_alive(self) -> Option<Stat> {
        self.stat().filter(|stat| !"ZX".contains(stat.state))
    }

    /// Only on proof, since its counters are cleared afterwards.
    #[expect(unsafe_code, reason = "only libc has `tgkill`")]
    pub fn has_ended(self) -> bool {
        // SAFETY: signal 0 is not sent.
        let is_found = || unsafe { libc::tgkill(self.pid as i32, self.tid as i32, 0) } == 0;
        // In this order, as a thread that has ended may vanish between the two.
        self.stat().is_some_and(|stat| "ZX".contains(stat.state))
            || (!is_found() && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH))
    }

    pub fn schedule(self) -> Option<Schedstat> {
        self.read("schedstat")
    }

    /// Its id in its own pid namespace.
    pub fn inner_tid(self) -> Option<u32> {
        Some(self.status()?.nspid?.last()?.unsigned_abs())
    }

    /// Also `None` if it is running, or if the system lets only debuggers look. There is no
    /// stack if it has moved on meanwhile.
    pub fn blocked_stack(self) -> Option<(WaitReason, Option<StackCopy>)> {
        let state = || fs::read_to_string(self.path("syscall")?).ok();
        let before = state()?;
        let mut words = before.split_whitespace().rev();
        let mut address = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let registers = Registers::at(address()?, address()?);
        let mut bytes = vec![0; STACK_BYTES];
        let copied =
            File::open(self.path("mem")?).ok()?.read_at(&mut bytes, registers.stack).ok()?;
        bytes.truncate(copied);
        let reason = self.wait_reason(&before).unwrap_or_default();
        Some((reason, (state()? == before).then_some(StackCopy { registers, bytes })))
    }

    /// `call` is the number of a system call and its arguments.
    fn wait_reason(self, call: &str) -> Option<WaitReason> {
        let mut words = call.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let mut arguments = words.filter_map(|it| u64::from_str_radix(it.get(2..)?, 16).ok());
        let (operation, expected) = (arguments.nth(1)? as i32, arguments.next()? as u32);
        // glibc joins a thread by waiting for the kernel to clear its id, in a futex that is shared.
        let is_join = number == libc::SYS_futex
            && operation & libc::FUTEX_PRIVATE_FLAG == 0
            && fs::exists(Self { tid: expected, ..self }.path("")?).is_ok_and(|exists| exists);
        Some(if is_join { WaitReason::Join } else { arch::wait_reason(number) })
    }
}
