//! MPI jobs on one node, on every MPI that `scripts/mpis` installs.

mod jobs;
mod points;
mod traffic;

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::harness::{Mpi, Sandbox};

const TRACE: &str = "trace";

/// A sandbox for one job at a time: ranks that spin would starve those of another.
struct Job {
    sandbox: Sandbox,
    mpi: Mpi,
    _turn: MutexGuard<'static, ()>,
}

impl Job {
    fn on(mpi: Mpi) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Self { sandbox: Sandbox::new(), mpi, _turn }
    }

    fn record(&self, options: &[&str], ranks: u32, program: &[&str]) -> Command {
        let words = self.mpi.launch(ranks, program);
        self.sandbox.record(options, TRACE, &Vec::from_iter(words.iter().map(String::as_str)))
    }
}
