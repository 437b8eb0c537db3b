//! A vtop that a launcher has started as one of its ranks.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Context;
use procfs::process::Process;
use vtop_collector::Part;
use vtop_shared::job::Ranks;
use vtop_shared::settings::Settings;

use super::carrier::Carrier;
use super::hub::{self, Founding, Parent};
use super::{node_name, options, summary, variable};
use crate::{launch, report};

/// vtop's own ssh or srun may be slower than the launcher's.
const HUB_PATIENCE: Duration = Duration::from_secs(15);
/// Nobody is there to type a password.
const SSH_OPTIONS: [&str; 4] = ["-o", "BatchMode=yes", "-o", "ConnectTimeout=10"];

/// What a launcher tells each of its ranks.
struct Launch {
    /// The same for all of them, and for no other job's.
    identity: String,
    ranks: Ranks,
    /// Where the job's first hub is, unless that is here.
    first_node: Option<String>,
}

fn number(name: &str) -> Option<u32> {
    variable(name)?.parse().ok()
}

fn elsewhere(node: &str) -> Option<String> {
    let own = node_name();
    (node.split('.').next() != own.split('.').next()).then(|| node.into())
}

impl Launch {
    fn find() -> Option<Self> {
        let by_mpirun = Self::of_open_mpi().or_else(Self::of_hydra).map(|launch| {
            match variable("SLURM_JOB_NODELIST") {
                Some(nodes) => Self { first_node: elsewhere(&first_of(&nodes)), ..launch },
                None => launch,
            }
        });
        by_mpirun.or_else(Self::of_srun).filter(|launch| launch.ranks.in_job > 1)
    }

    fn of_open_mpi() -> Option<Self> {
        let on_node = number("OMPI_COMM_WORLD_LOCAL_SIZE")?;
        let ranks = Ranks { on_node, in_job: number("OMPI_COMM_WORLD_SIZE")? };
        let namespace = variable("PMIX_NAMESPACE").unwrap_or_default();
        let Some(address) = variable("OMPI_MCA_orte_hnp_uri") else {
            // Version 5 calls a job `prterun-NODE-PID@NUMBER`.
            let node = namespace.split_once('-')?.1.rsplit_once('-')?.0;
            return Some(Self { first_node: elsewhere(node), identity: namespace, ranks });
        };
        let by_name = variable("OMPI_MCA_orte_node_regex").map(|nodes| first_of(&nodes));
        let by_number = || Some(address.split_once("tcp://")?.1.split([',', ':']).next()?.into());
        let is_here = variable("OMPI_MCA_orte_local_daemon_uri").as_ref() == Some(&address);
        let first_node = by_name.or_else(by_number).filter(|_| !is_here);
        Some(Self { identity: namespace + &address, ranks, first_node })
    }

    fn of_hydra() -> Option<Self> {
        let ranks = Ranks { on_node: number("MPI_LOCALNRANKS")?, in_job: number("PMI_SIZE")? };
        let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
        let identity =
            std::iter::successors(parent(&Process::myself().ok()?), parent).find_map(|it| {
                it.cmdline().ok()?.into_iter().skip_while(|word| word != "--control-port").nth(1)
            })?;
        Some(Self { first_node: elsewhere(identity.rsplit_once(':')?.0), identity, ranks })
    }

    fn of_srun() -> Option<Self> {
        // `srun --pty` gives a shell, in which only one task runs anything.
        let in_job =
            number("SLURM_STEP_NUM_TASKS").filter(|_| variable("SLURM_PTY_PORT").is_none())?;
        let parts = ["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_SRUN_COMM_PORT"].map(variable);
        let first_node = first_of(&variable("SLURM_STEP_NODELIST")?);
        Some(Self {
            identity: format!("{parts:?}"),
            ranks: Ranks { on_node: tasks_on_node()?, in_job },
            first_node: (number("SLURM_NODEID")? != 0).then_some(first_node),
        })
    }
}

fn tasks_on_node() -> Option<u32> {
    Some(variable("SLURM_GTIDS")?.split(',').count() as u32)
}

/// The first name of a list like Slurm's `n[08-11],m2`, or like Open MPI's `n[2:8-11],m2@0(5)`.
fn first_of(nodes: &str) -> String {
    let mut name = String::new();
    let mut rest = nodes;
    while let Some(at) = rest.find(['[', ',', '@']) {
        name += &rest[..at];
        let ranges = rest[at..].strip_prefix('[').and_then(|it| it.split_once(']'));
        let Some((ranges, after)) = ranges else { return name };
        let (digits, ranges) = ranges.split_once(':').unwrap_or(("0", ranges));
        let first = ranges.split(['-', ',']).next().unwrap_or_default();
        name += &format!("{first:0>digits$}", digits = digits.parse::<u8>().unwrap_or(0).into());
        rest = after;
    }
    name + rest
}

fn member(link: UnixStream, ranks: Ranks, options: Vec<String>) -> anyhow::Result<Part> {
    let parent = Some([link.try_clone()?.into(), link.into()]);
    Ok(Part { options, parent, ranks: Some(ranks), ..Part::default() })
}

/// The part of a vtop that the user has asked for: one of a job, or a run of its own.
pub fn enlist(command: &[OsString], settings: &Settings) -> anyhow::Result<Part> {
    let options = options::own();
    let Some(Launch { identity, ranks, first_node }) = Launch::find() else {
        return Ok(Part { options, ..Part::default() });
    };
    summary::keep_hydra_waiting();
    // Ranks that are given traces of their own are jobs of their own.
    let mut hasher = DefaultHasher::new();
    (identity, &settings.output).hash(&mut hasher);
    let key = format!("{:016x}", hasher.finish());
    let command: Vec<String> = command.iter().map(|word| word.to_string_lossy().into()).collect();
    let by_default = || format!("{}-{}", vtop_collector::trace_name(&command), &key[..8]).into();
    let output = std::path::absolute(settings.output.clone().unwrap_or_else(by_default))?;
    let parent = match (first_node, variable("SLURM_JOB_ID")) {
        (None, _) => Parent::None,
        (Some(node), Some(job)) => Parent::Callee(Carrier::Slurm { job, node }),
        (Some(node), None) => Parent::Callee(Carrier::ssh(&SSH_OPTIONS, &node)?),
    };
    let founding = Founding { key, options, command, output: Some(output), parent };
    member(founding.join(&node_name())?, ranks, founding.options)
}

/// For a command that vtop has wrapped unasked, and so must run whatever goes wrong.
pub fn run_as_guest(key: &str, command: &[OsString]) -> anyhow::Result<u8> {
    let join = || {
        let joined = hub::meeting_on_node(key)?.join(&node_name(), HUB_PATIENCE);
        let (link, options) = joined.context("the job's vtop has not reached it")?;
        let ranks = Ranks { on_node: tasks_on_node().unwrap_or(1), in_job: u32::MAX };
        launch::as_guest(command, options::parse(&options)?, member(link, ranks, options)?)
    };
    join().or_else(|error| {
        if !error.is::<launch::CannotRun>() {
            report::say(format!("node {} is not traced: {error:#}", node_name()));
        }
        launch::replace_with(&command[0], command)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_node_of_a_list_is_found() {
        let lists =
            ["n1", "n1,n2", "n[08-11,13],m2", "r[1-2]n[3,5]-ib", "n[2:8-11],m@0(5)", "m@0(1)"];
        assert_eq!(lists.map(first_of), ["n1", "n1", "n08", "r1n3-ib", "n08", "m"]);
    }
}
