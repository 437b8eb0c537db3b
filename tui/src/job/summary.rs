//! Which rank prints the job's summary. As a rule it is the first to start.
//!
//! When one rank fails, Hydra and Slurm kill the others without warning, and at `MPI_Abort` that one
//! too. So there the rank that fails prints it, before its launcher learns of the failure.

use std::os::fd::{BorrowedFd, IntoRawFd};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use vtop_abi::mpi::Membership;
use vtop_shared::client::{Client, Error};
use vtop_shared::profile::Ending;
use vtop_shared::protocol::Request;

use super::variable;
use crate::report;

const PATIENCE: Duration = Duration::from_millis(Membership::ABORT_PATIENCE_MS);
const LOOK_PERIOD: Duration = Duration::from_millis(2);

/// Open MPI's launcher sends SIGTERM first.
fn kills_without_warning() -> bool {
    variable("OMPI_COMM_WORLD_SIZE").is_none()
}

/// Hydra learns of a rank's death when its socket closes, so this process keeps a copy to its end.
#[expect(unsafe_code, reason = "the descriptor is inherited, and only a variable names it")]
pub fn keep_hydra_waiting() {
    if let Some(socket @ 0..) = variable("PMI_FD").and_then(|it| it.parse().ok()) {
        // SAFETY: it is only duplicated, which fails if it is not open.
        let _ = unsafe { BorrowedFd::borrow_raw(socket) }
            .try_clone_to_owned()
            .map(|it| it.into_raw_fd());
    }
}

/// For a rank that has ended. At most one in a job gets true.
pub fn claim(client: &mut Client, ending: Ending, is_first: bool) -> bool {
    let has_failed = ending != Ending::Exited(0);
    (is_first || has_failed && kills_without_warning())
        && (!has_failed || client.set_patience(PATIENCE).is_ok())
        && client.agrees(&Request::ClaimSummary).unwrap_or(is_first)
}

pub fn print_at_abort(socket: PathBuf) {
    if kills_without_warning() {
        // Without the thread, an abort only lacks its summary.
        let _ = thread::Builder::new().spawn(move || await_abort(Client::connect(&socket)?));
    }
}

/// The rank goes on when the client leaves.
fn await_abort(mut client: Client) -> Result<(), Error> {
    client.set_patience(Duration::from_secs(u32::MAX.into()))?;
    if !client.agrees(&Request::AwaitAbort)? {
        return Ok(());
    }
    if !client.agrees(&Request::ClaimSummary)? {
        // Another rank is at it, and will end the job.
        thread::sleep(PATIENCE);
        return Ok(());
    }
    report::print_summary(&client.whole_run()?);
    // The launcher drops what it has not yet read from the pipe.
    let (start, unread) = (Instant::now(), || rustix::io::ioctl_fionread(std::io::stderr()));
    while start.elapsed() < PATIENCE && unread().is_ok_and(|bytes| bytes > 0) {
        thread::sleep(LOOK_PERIOD);
    }
    Ok(())
}
