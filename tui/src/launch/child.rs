//! The program's process. It is held before `exec` until the collector is ready, so that sampling
//! covers it from its first instruction.

#![expect(unsafe_code, reason = "`Command` cannot return before the `exec`")]

use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int, c_void};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};

use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};
use vtop_abi::environment::with_runtime;
use vtop_abi::message::RunAddress;
use vtop_abi::program::launchers::{LEAVE, leaves_node};
use vtop_shared::profile::Ending;

use super::pty;
use crate::{cache, inherited};

pub const FORWARDED: [c_int; 6] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];

/// The child's pid, or 0 from the moment that another process could get it.
static LIVE_PID: AtomicI32 = AtomicI32::new(0);
/// A launcher of ranks, which signals all the processes of each.
static SIGNALS_ALL: AtomicI32 = AtomicI32::new(-1);
static CTRL_C: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub struct Child(Pid);

/// Dropping it ends the child.
pub struct Held {
    pub child: Child,
    /// Takes the run's address to the child. It brings back the pid of a child that has a terminal,
    /// and the negated `errno` of a failure.
    line: UnixStream,
}

impl Held {
    /// The process must have one thread. Without a `library`, the program runs unchanged.
    pub fn fork(
        path: &CStr,
        command: &[OsString],
        library: Option<&CString>,
        terminal: Option<OwnedFd>,
    ) -> io::Result<Self> {
        let (mut line, mut childs_line) = UnixStream::pair()?;
        let has_keeper = terminal.is_some();
        // SAFETY: there is no other thread, so the child may do anything.
        let mut pid = unsafe { libc::fork() };
        if pid < 0 {
            return Err(io::Error::last_os_error());
        } else if pid == 0 {
            drop(line);
            let Err(error) = become_program(&mut childs_line, path, command, library, terminal);
            if let Some(errno) = error.raw_os_error() {
                let _ = childs_line.write_all(&(-errno).to_ne_bytes());
            }
            // SAFETY: it runs none of the parent's exit handlers.
            unsafe { libc::_exit(1) }
        }
        drop(childs_line);
        if has_keeper {
            pid = read_number(&mut line)?;
        }
        let child =
            Pid::from_raw(pid.max(0)).map(Child).ok_or(io::Error::from_raw_os_error(-pid))?;
        LIVE_PID.store(pid, Relaxed);
        // An ignored SIGCHLD would make the kernel discard the exit status.
        // SAFETY: the default action runs no code.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        Ok(Self { child, line })
    }

    /// Returns once the `exec` has happened or failed.
    pub fn release(mut self, run_address: &str) -> io::Result<Child> {
        let failure = (self.line.write_all(run_address.as_bytes()))
            .and_then(|()| self.line.shutdown(Shutdown::Write))
            .and_then(|()| read_number(&mut self.line));
        match failure.map(|number| -number) {
            // The file itself was there a moment ago.
            Ok(libc::ENOENT) => {
                Err(io::Error::new(io::ErrorKind::NotFound, "its interpreter is missing"))
            }
            Ok(errno) => Err(io::Error::from_raw_os_error(errno)),
            Err(_) => Ok(self.child),
        }
    }
}

fn read_number(line: &mut UnixStream) -> io::Result<c_int> {
    let mut bytes = [0; _];
    line.read_exact(&mut bytes).map(|()| c_int::from_ne_bytes(bytes))
}

/// Returns in a new process, which is the foreground job on `slave` and still the launcher's child.
fn enter_terminal(line: &mut UnixStream, slave: &OwnedFd) -> io::Result<()> {
    pty::lead_session(slave)?;
    let flags = libc::CLONE_PARENT | libc::SIGCHLD;
    // SAFETY: without a new stack this is a `fork`, and there is no other thread.
    match unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) } {
        ..0 => Err(io::Error::last_os_error()),
        0 => {
            pty::take_foreground(slave)?;
            line.write_all(&process::getpid().as_raw_nonzero().get().to_ne_bytes())
        }
        // SAFETY: it runs none of the launcher's exit handlers.
        _ => unsafe { libc::_exit(pty::keep_session(slave).is_err().into()) },
    }
}

fn become_program(
    line: &mut UnixStream,
    path: &CStr,
    command: &[OsString],
    library: Option<&CString>,
    terminal: Option<OwnedFd>,
) -> io::Result<Infallible> {
    terminal.map(|slave| enter_terminal(line, &slave)).transpose()?;
    let mut run = Vec::new();
    if line.read_to_end(&mut run)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let leaves = leaves_node(path.to_bytes(), command[1..].iter().map(|word| word.as_bytes()));
    if let Some(run) = RunAddress::parse(&run).filter(|_| leaves) {
        let own = [b"vtop", LEAVE[0].to_bytes(), LEAVE[1].to_bytes(), run.path, path.to_bytes()];
        let own = own.map(|word| OsStr::from_bytes(word).to_owned());
        let binary = cache::own_binary().map_err(io::Error::other)?;
        let binary = CString::new(binary.as_os_str().as_bytes())?;
        return Err(exec(&binary, &[&own, command].concat(), None));
    }
    Err(exec(path, command, library.map(|library| (library, &run[..]))))
}

/// `runtime` is the library, and the address of its run.
pub fn exec(path: &CStr, command: &[OsString], runtime: Option<(&CString, &[u8])>) -> io::Error {
    let mut variables = Vec::new();
    let mut add = |pieces: &[&[u8]]| variables.push(terminated(pieces));
    match runtime {
        Some((library, run)) => {
            with_runtime(inherited::environment(), library.as_bytes(), run, add)
        }
        None => inherited::environment().for_each(|variable| add(&[variable])),
    }
    let words: Vec<_> = command.iter().map(|word| terminated(&[word.as_bytes()])).collect();
    let (argv, envp) = (pointers(&words), pointers(&variables));
    inherited::restore();
    // SAFETY: both are arrays of C strings up to a null.
    unsafe { libc::execvpe(path.as_ptr(), argv.as_ptr(), envp.as_ptr()) };
    io::Error::last_os_error()
}

fn terminated(pieces: &[&[u8]]) -> Vec<u8> {
    pieces.iter().copied().flatten().copied().chain([0]).collect()
}

fn pointers(strings: &[Vec<u8>]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr().cast()).chain([ptr::null()]).collect()
}

impl Child {
    pub fn pid(self) -> u32 {
        self.0.as_raw_nonzero().get().unsigned_abs()
    }

    /// Also returns the most bytes that it, or a child that it waited for, had resident.
    pub fn wait(self) -> (Ending, Option<u64>) {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let _ = retry_on_intr(|| process::waitid(WaitId::Pid(self.0), peek));
        LIVE_PID.store(0, Relaxed);
        // SAFETY: all zeros are a valid `rusage`.
        let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
        // SAFETY: it writes only to those two.
        if unsafe { libc::wait4(self.pid() as i32, &mut status, 0, &mut usage) } < 0 {
            return (Ending::Unseen, None);
        }
        let status = ExitStatus::from_raw(status);
        let ending = match status.code() {
            Some(status) => Ending::Exited(status as u8),
            None => Ending::Killed(status.signal().map(|signal| signal as u8)),
        };
        (ending, Some(usage.ru_maxrss.unsigned_abs() << 10))
    }

    /// For a child that leads a group, as one with a terminal of its own does.
    pub fn signal_group(self, signal: Signal) {
        if LIVE_PID.load(Relaxed) != 0 {
            let _ = process::kill_process_group(self.0, signal);
        }
    }

    /// From now on, the signals that would end vtop are the program's to act on.
    pub fn forward_signals(self, is_rank: bool) {
        SIGNALS_ALL.store(if is_rank { Pid::as_raw(process::getppid()) } else { -1 }, Relaxed);
        // SAFETY: all zeros are a valid `sigaction`, with an empty mask.
        let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
        action.sa_sigaction = forward as extern "C" fn(_, _, _) as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        for signal in FORWARDED {
            // SAFETY: the handler only reads an atomic and makes system calls.
            unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
        }
    }
}

/// A shell goes on with its script after Ctrl-C, unless the command died of it.
pub fn share_interruption(ending: Ending) {
    if CTRL_C.load(Relaxed) && ending == Ending::Killed(Some(libc::SIGINT as u8)) {
        let _ = signal_hook::low_level::emulate_default_handler(libc::SIGINT);
    }
}

/// For a vtop that stands where a launcher expects the program itself.
pub fn share_death(ending: Ending) {
    if let Ending::Killed(Some(signal)) = ending {
        // The program has written the core that matters.
        let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
        let _ = signal_hook::low_level::emulate_default_handler(signal.into());
    }
}

extern "C" fn forward(signal: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    let pid = LIVE_PID.load(Relaxed);
    CTRL_C.fetch_or(signal == libc::SIGINT && info.si_code == libc::SI_KERNEL, Relaxed);
    // A terminal signals the whole job, except that its hangup goes to the session's leader alone.
    let has_it_already = if info.si_code == libc::SI_KERNEL {
        signal != libc::SIGHUP || process::getsid(None) != Ok(process::getpid())
    } else {
        // SAFETY: a signal from a process has its sender's pid.
        [pid, SIGNALS_ALL.load(Relaxed)].contains(&unsafe { info.si_pid() })
    };
    if let (Some(pid), Some(signal)) = (Pid::from_raw(pid), Signal::from_named_raw(signal))
        && !has_it_already
    {
        let _ = process::kill_process(pid, signal);
    }
}
