//! What vtop may do with a process, found out without touching it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;

use object::ReadCache;
use vtop_abi::program::Obstacle;

use super::stop::Memory;
use crate::maps::Maps;
use crate::module::elf::Elf;
use crate::run::tasks::{self, Task};
use crate::{module, notices};

const YAMA: &str = "/proc/sys/kernel/yama/ptrace_scope";

/// Why a process cannot be attached to at all.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("there is no process {0}")]
    NoProcess(u32),
    #[error("process {0} has ended, and waits for its parent to notice")]
    Zombie(u32),
    #[error("{tid} is a thread: attach to its process, {pid}")]
    Thread { tid: u32, pid: u32 },
    #[error("process {0} is part of the kernel: use perf for that")]
    Kernel(u32),
    #[error("process {0} is this vtop")]
    Itself(u32),
    #[error("/proc belongs to another pid namespace: mount this one's, or run vtop outside")]
    OtherProc,
    #[error("process {pid} belongs to user {uid}: run vtop as that user or as root")]
    OtherUser { pid: u32, uid: u32 },
    #[error(
        "no permission to look into process {0}: run vtop as root, in a container with CAP_SYS_PTRACE"
    )]
    Protected(u32),
    #[error("Yama forbids attaching to process {pid}: {remedy}")]
    Yama { pid: u32, remedy: String },
    #[error("process {pid} is being debugged by {name} ({tracer}): detach that first")]
    Debugged { pid: u32, tracer: u32, name: String },
    #[error("process {0} is traced by another user's vtop: run vtop as root to join that run")]
    Taken(u32),
}

/// Why a process is only watched from outside. The message reads on from "are not counted:".
#[derive(Debug, thiserror::Error)]
pub enum Hindrance {
    #[error("{}", notices::reason(*.0, false))]
    Program(Obstacle),
    #[error("it is written in Go, whose runtime allows no foreign code on its stacks")]
    Go,
    #[error("it has a hardware shadow stack")]
    ShadowStack,
    #[error("its seccomp sandbox could end it for a system call of vtop's")]
    Sandbox,
    #[error("it has a seccomp filter, and only root can check that it lets vtop in")]
    UnknownFilter,
    #[error("it does not use glibc, or not yet")]
    NoGlibc,
    #[error("its glibc is older than 2.28")]
    OldGlibc,
    #[error("its glibc has been replaced on disk, and only root can read the old one")]
    GlibcReplaced,
    #[error("no thread came to a point where it could safely load a library; try again")]
    NoSafePoint,
    #[error("glibc's allocator or loader stays locked, as in a deadlock")]
    Deadlocked,
    #[error("thread {0} is stuck in loading libvtop.so, and will finish that by itself if it can")]
    Stuck(u32),
    #[error("its threads could not all be stopped outside the loader; try again")]
    NeverStill,
    #[error("a thread is blocked in a write or a receive that a stop could cut short")]
    MidTransfer,
    #[error("its loader refuses libvtop.so, for want of memory or static TLS, or by policy")]
    Refused,
    #[error("it has no descriptor to spare")]
    NoDescriptor,
    #[error("it sees neither libvtop.so nor /proc")]
    NoProc,
    #[error("handing it libvtop.so or a socket failed, which needs Linux 5.6: {0}")]
    OutOfReach(io::Error),
    #[error("it could not reach vtop, or had no memory to spare")]
    NoLink,
    #[error("attaching failed: {0}")]
    Failed(#[from] io::Error),
}

/// `Some` for a process that can only be watched from outside, as far as is known by now.
pub fn examine(pid: u32) -> Result<Option<Hindrance>, Denial> {
    if !tasks::are_visible() {
        return Err(Denial::OtherProc);
    }
    let status = Task { pid, tid: pid }.status().ok_or(Denial::NoProcess(pid))?;
    let living = Task { pid, tid: tasks::first_living(pid) };
    let (uid, own_uid) = (status.euid, rustix::process::geteuid().as_raw());
    let denied = |error: io::Error| match error.kind() {
        ErrorKind::PermissionDenied if ![uid, 0].contains(&own_uid) => {
            Denial::OtherUser { pid, uid }
        }
        ErrorKind::PermissionDenied => Denial::Protected(pid),
        _ => Denial::NoProcess(pid),
    };
    if status.tgid.unsigned_abs() != pid {
        return Err(Denial::Thread { tid: pid, pid: status.tgid.unsigned_abs() });
    } else if pid == std::process::id() {
        return Err(Denial::Itself(pid));
    } else if living.has_ended() {
        return Err(Denial::Zombie(pid));
    } else if living.stat().is_some_and(|stat| stat.flags & libc::PF_KTHREAD as u32 != 0) {
        return Err(Denial::Kernel(pid));
    }
    let maps = Maps::read(pid).map_err(denied)?;
    if let Some(hindrance) = hindrance(&maps) {
        return Ok(Some(hindrance));
    }
    if let Some(tracer) = living.status().map(|it| it.tracerpid.unsigned_abs()).filter(|&it| it > 0)
    {
        let name = Task { pid: tracer, tid: tracer }.stat().map(|it| it.comm).unwrap_or_default();
        return Err(Denial::Debugged { pid, tracer, name });
    }
    // That of a process that may not dump core is root's.
    let is_own = fs::metadata(maps.directory.join("mem")).is_ok_and(|it| it.uid() == own_uid);
    Memory::open(&maps).map(|_| None).map_err(|error| match yama_remedy() {
        Some(remedy) if is_own || own_uid == 0 => Denial::Yama { pid, remedy },
        _ => denied(error),
    })
}

fn hindrance(maps: &Maps) -> Option<Hindrance> {
    let Ok(file) = File::open(maps.directory.join("exe")) else {
        return Some(Hindrance::Program(Obstacle::Unreadable));
    };
    let status = fs::read(maps.directory.join("status")).unwrap_or_default();
    let has_shadow_stack = (String::from_utf8_lossy(&status).lines())
        .any(|line| line.starts_with("x86_Thread_features:") && line.contains("shstk"));
    Some(match Elf::parse(&ReadCache::new(&file)).map(|elf| elf.is_static()) {
        Err(_) => Hindrance::Program(Obstacle::OtherProcessor),
        _ if module::is_go(&file) => Hindrance::Go,
        Ok(true) => Hindrance::Program(Obstacle::Static),
        _ if maps.modules().any(|area| is_musl(&area.path.to_string_lossy())) => {
            Hindrance::Program(Obstacle::OtherLibc)
        }
        _ if has_shadow_stack => Hindrance::ShadowStack,
        _ => return None,
    })
}

/// Debian's loader is a link to `libc.so` in a directory of that name.
fn is_musl(path: &str) -> bool {
    path.contains("/ld-musl-") || path.contains("musl/libc.so")
}

/// `None` unless Yama keeps this user from attaching to their own processes.
pub fn yama_remedy() -> Option<String> {
    let scope = fs::read_to_string(YAMA).ok()?.trim().parse().ok()?;
    remedy_for(scope, rustix::process::geteuid().is_root())
}

fn remedy_for(scope: u32, is_root: bool) -> Option<String> {
    let remedy = match scope {
        0 => return None,
        1 | 2 if is_root => return None,
        1 | 2 => "run vtop with sudo, or run `sudo sysctl kernel.yama.ptrace_scope=0`",
        _ => "start the program with `vtop PROG`, as only a reboot lowers that",
    };
    Some(format!("ptrace_scope is {scope}, so {remedy}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_scope_of_yama_stops_root() {
        let stops = |is_root| [0, 1, 2, 3].map(|scope| remedy_for(scope, is_root).is_some());
        assert_eq!(stops(false), [false, true, true, true]);
        assert_eq!(stops(true), [false, false, false, true]);
    }
}
