//! Decides which processes of a run load the counter plugins.

use std::ffi::OsStr;
use std::sync::{Mutex, PoisonError};

use procfs::process::{Process, Stat};
use rustc_hash::FxHashMap;

use crate::rank;

/// They only start the program, which a plugin for one process should be left to.
#[rustfmt::skip]
const LAUNCHERS: &[&str] = &[
    "sh", "dash", "bash", "zsh", "ksh", "tcsh", "env", "time", "timeout", "nice", "nohup", "taskset",
    "numactl", "setpriv", "stdbuf", "make", "ssh", "srun", "orterun", "orted", "prterun", "prte",
    "prted", "mpirun", "mpiexec", "mpiexec.hydra", "hydra_pmi_proxy",
];
const SYSTEM_DIRECTORIES: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];
/// A plugin may start a helper, which would load the plugin, which would start a helper.
const MAX_NESTING: usize = 4;
const LOCAL_RANKS: [&str; 3] = ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"];

/// A process's id and the time of its start.
type Identity = (i32, u64);

pub struct Plugins {
    metrics: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    admitted: Vec<Identity>,
    /// By the plugin's name.
    elected: FxHashMap<String, Identity>,
}

fn stat(pid: i32) -> Option<Stat> {
    Process::new(pid).and_then(|process| process.stat()).ok().filter(|stat| stat.state != 'Z')
}

fn lives((pid, started): Identity) -> bool {
    stat(pid).is_some_and(|stat| stat.starttime == started)
}

fn identity(pid: i32) -> Identity {
    (pid, stat(pid).map_or(0, |stat| stat.starttime))
}

impl Plugins {
    pub fn new(metrics: &[String]) -> Self {
        Self { metrics: metrics.join(":"), state: Mutex::default() }
    }

    pub fn are_wanted(&self) -> bool {
        !self.metrics.is_empty()
    }

    /// Returns the metrics, if this process is to read them.
    pub fn admit(&self, pid: i32) -> Option<&str> {
        let program = Process::new(pid).and_then(|process| process.exe()).unwrap_or_default();
        if LAUNCHERS.iter().any(|&name| program.file_name() == Some(name.as_ref())) {
            return None;
        }
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.admitted.retain(|&it| it.0 != pid && lives(it));
        let line = std::iter::successors(stat(pid), |child| stat(child.ppid));
        let nesting = line.filter(|it| state.admitted.contains(&(it.pid, it.starttime))).count();
        let is_tool = SYSTEM_DIRECTORIES.iter().any(|it| program.starts_with(it));
        (nesting < if is_tool { 1 } else { MAX_NESTING }).then(|| {
            state.admitted.push(identity(pid));
            self.metrics.as_str()
        })
    }

    /// The first process to ask has the plugin for as long as it lives, if it is rank 0 or no rank.
    pub fn elect(&self, pid: i32, plugin: &str, is_for_job: bool) -> bool {
        let variables = || Process::new(pid).and_then(|it| it.environ()).unwrap_or_default();
        let local_rank = || {
            let variables = variables();
            LOCAL_RANKS.iter().find_map(|it| variables.get(OsStr::new(it)))?.to_str()?.parse().ok()
        };
        let rank =
            if is_for_job { rank::from_environment(pid.unsigned_abs()) } else { local_rank() };
        if rank.is_some_and(|rank| rank > 0) {
            return false;
        }
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let is_free = state.elected.get(plugin).is_none_or(|&it| it.0 == pid || !lives(it));
        if is_free {
            state.elected.insert(plugin.into(), identity(pid));
        }
        is_free
    }
}
