//! A directory and an environment for one test, and the processes that were started in it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use procfs::process::{Process, all_processes};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Report, Run, VTOP, command_line, is_emulated, processor, wait_for};

/// Every process of a sandbox inherits this variable, which tells them from all others.
const MARK: &str = "TEST_SANDBOX";

/// Debian's programs before any others. `scripts/packages` unpacks servers under `target/`.
const PATH: &str = concat!(
    "/usr/bin:/bin:/usr/sbin:/sbin:",
    env!("CARGO_MANIFEST_DIR"),
    "/target/servers:/usr/local/bin"
);

pub struct Sandbox {
    directory: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { directory: TempDir::with_prefix("vtop-test-").unwrap() }
    }

    pub fn root(&self) -> &Path {
        self.directory.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Copies a file in, making the directories of `name`, and returns the copy's path.
    pub fn copy(&self, from: &str, name: &str) -> String {
        // A descriptor of ours that is open for writing could leak into another test's child, and
        // running the copy would then fail with ETXTBSY.
        self.command(&["install", "-D", from, name]).succeed();
        self.path(name).into_os_string().into_string().unwrap()
    }

    pub fn shell(&self, script: &str) -> Command {
        self.command(&["sh", "-ec", script])
    }

    /// The variables of every command. The tests share a plan cache, apart from the user's.
    pub fn environment(&self) -> Vec<(&'static str, PathBuf)> {
        let mut variables = vec![
            (MARK, self.root().into()),
            ("HOME", self.root().into()),
            ("PATH", PATH.into()),
            ("LANG", "C.UTF-8".into()),
            ("XDG_CACHE_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")),
        ];
        if is_emulated() {
            // The cross compiler's `nm` and `strip`.
            variables.push(("PATH", format!("/usr/{}-linux-gnu/bin:{PATH}", processor()).into()));
        }
        if is_emulated() && processor() == "aarch64" {
            // Arm's own cipher for pointers is very slow in software, and so are long vectors.
            variables.push(("QEMU_CPU", "max,pauth-impdef=on,sve-default-vector-length=32".into()));
        }
        variables
    }

    /// A program and its arguments, to run in the sandbox with only [`Self::environment`].
    pub fn command(&self, words: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(self.root()).env_clear().envs(self.environment());
        command
    }

    pub fn vtop(&self, arguments: &[&str]) -> Command {
        self.command(&[&[VTOP], arguments].concat())
    }

    /// `vtop record OPTIONS -o TRACE -- PROGRAM`.
    pub fn record(&self, options: &[&str], trace: &str, program: &[&str]) -> Command {
        self.vtop(&[&["record"], options, &["-o", trace, "--"], program].concat())
    }

    /// The report of a trace, once its collector has ended.
    #[track_caller]
    pub fn report(&self, trace: &str) -> Report {
        self.wait_for_collectors();
        Report::parse(&self.vtop(&["report", trace, "--format", "json"]).succeed())
    }

    #[track_caller]
    pub fn ctl(&self, pid: u32, action: &str) -> String {
        self.vtop(&["ctl", &pid.to_string(), action]).succeed()
    }

    #[track_caller]
    pub fn snapshot(&self, pid: u32) -> Report {
        Report::parse(&self.ctl(pid, "snapshot"))
    }

    /// The bytes in the files of a trace.
    pub fn size_of(&self, trace: &str) -> u64 {
        fn size(path: &Path) -> u64 {
            match std::fs::read_dir(path) {
                Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
                Err(_) => path.metadata().map_or(0, |file| file.len()),
            }
        }
        size(&self.path(trace))
    }

    /// The resident bytes of a traced process and of its collector, once that has caught up.
    pub fn memory(&self, pid: u32) -> [u64; 2] {
        self.ctl(pid, "snapshot");
        [Process::new(pid as i32).unwrap(), self.collector()]
            .map(|process| process.status().unwrap().vmrss.unwrap() * 1024)
    }

    /// The live processes that were started here, directly or not.
    pub fn processes(&self) -> impl Iterator<Item = Process> {
        all_processes().unwrap().flatten().filter(|process| {
            let mark = process.environ().ok().and_then(|mut all| all.remove(OsStr::new(MARK)));
            mark.is_some_and(|mark| mark == self.root())
        })
    }

    pub fn collectors(&self) -> impl Iterator<Item = Process> {
        self.processes().filter(|it| command_line(it).get(1).is_some_and(|word| word == "collect"))
    }

    #[track_caller]
    pub fn collector(&self) -> Process {
        wait_for("a collector", || self.collectors().next())
    }

    #[track_caller]
    pub fn wait_for_collectors(&self) {
        wait_for("the collector to end", || self.collectors().next().is_none().then_some(()));
    }

    /// Sends a signal to a process of this sandbox. One that has ended is left alone.
    pub fn signal(&self, pid: u32, signal: Signal) {
        if let Some(process) = self.processes().find(|process| process.pid as u32 == pid) {
            send(&process, signal);
        }
    }
}

fn send(process: &Process, signal: Signal) {
    let _ = kill_process(Pid::from_raw(process.pid).unwrap(), signal);
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.processes().for_each(|process| send(&process, Signal::KILL));
    }
}
