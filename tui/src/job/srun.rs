//! Puts vtop before the tasks of an `srun`, and finds the nodes that Slurm gives them.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};

use super::carrier::Carrier;
use super::leave::Caller;
use super::{node_name, variable};
use crate::launch;

/// The long options whose value, if any, can only follow `=`. All others take the next word.
const FLAGS: [&str; 38] = [
    "bcast",
    "compress",
    "consolidate-segments",
    "contiguous",
    "disable-status",
    "exact",
    "exclusive",
    "external-launcher",
    "get-user-env",
    "help",
    "hold",
    "immediate",
    "interactive",
    "kill-on-bad-exit",
    "label",
    "multi-prog",
    "nice",
    "no-allocate",
    "no-kill",
    "oom-kill-step",
    "overcommit",
    "overlap",
    "oversubscribe",
    "preserve-env",
    "propagate",
    "pty",
    "quiet",
    "quit-on-interrupt",
    "reboot",
    "spread-job",
    "test-only",
    "unbuffered",
    "usage",
    "use-min-nodes",
    "verbose",
    "version",
    "wait-for-children",
    "x11",
];
/// Whole names of options with a value, which also begin one of the above.
const NOT_ABBREVIATIONS: [&str; 1] = ["wait"];
const SHORT_WITH_VALUE: &str = "AbBcCdDeGiJLmMnNopqrStTwWx";
/// Their value, if any, is in the same word.
const SHORT_WITH_ATTACHED_VALUE: &str = "IkK";
/// With these, the command is not simply a program on each node.
const NOT_WRAPPED: [&str; 3] = ["--bcast", "--multi-prog", "--no-allocate"];
/// A job may wait in the queue for days.
const LOOK_PERIODS: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(4)];

/// Where the program is among the words of an `srun`.
fn find_program(command: &[OsString]) -> Option<usize> {
    let mut at = 1;
    loop {
        let word = command.get(at)?.to_string_lossy();
        let takes_next = match (word.strip_prefix("--"), word.strip_prefix('-')) {
            (Some(""), _) => return (at + 1 < command.len()).then_some(at + 1),
            (Some(long), _) => {
                let is_flag = FLAGS.iter().any(|flag| flag.starts_with(long));
                !long.contains('=') && (!is_flag || NOT_ABBREVIATIONS.contains(&long))
            }
            (None, Some(letters)) => {
                let ends_flags =
                    |it| [SHORT_WITH_VALUE, SHORT_WITH_ATTACHED_VALUE].concat().contains(it);
                let last = &letters[letters.find(ends_flags).unwrap_or(0)..];
                last.len() == 1 && SHORT_WITH_VALUE.contains(last)
            }
            (None, None) => return Some(at),
        };
        at += 1 + usize::from(takes_next);
    }
}

/// `None` if it starts nothing.
pub fn wrap(command: &[OsString], wrapper: Vec<String>) -> anyhow::Result<Option<Vec<OsString>>> {
    let Some(at) = find_program(command) else { return Ok(None) };
    let (options, program) = (&command[1..at], &command[at]);
    let is_given =
        |name: &&str| options.iter().any(|word| word.to_string_lossy().starts_with(name));
    let advice = "put `vtop record` before the program instead";
    if let Some(name) = NOT_WRAPPED.into_iter().find(is_given) {
        bail!("it has {name}: {advice}");
    }
    ensure!(!command.iter().any(|word| word == ":"), "it has several parts: {advice}");
    // Slurm also looks in the current directory. A word that is no program may be an option's value.
    let here = Path::new(".").join(program).into_os_string();
    let found = [program, &here].into_iter().find(|name| launch::is_program(name));
    let found = found.with_context(|| format!("{program:?} is no program here: {advice}"))?;
    let mut name = OsString::from("--job-name=");
    name.push(Path::new(program).file_name().unwrap_or(program));
    let mut words = vec![command[0].clone()];
    words.extend(variable("SLURM_JOB_NAME").is_none().then_some(name));
    words.extend(options.iter().cloned().chain(wrapper.into_iter().map(Into::into)));
    words.extend([found].into_iter().chain(&command[at + 1..]).cloned());
    Ok(Some(words))
}

/// Waits for the step of the `srun` with this `pid`.
pub fn call_nodes(srun: &Path, pid: u32, caller: &Caller) -> anyhow::Result<()> {
    let ask = |tool: &str, arguments: &[&str]| {
        let printed = Command::new(srun.with_file_name(tool)).args(arguments).output();
        printed.map(|printed| String::from_utf8_lossy(&printed.stdout).into_owned())
    };
    let own_node = node_name();
    let is_ours = |origin: &str| {
        origin.rsplit_once(':').is_some_and(|(node, its_pid)| {
            its_pid.parse() == Ok(pid) && node.split('.').next() == own_node.split('.').next()
        })
    };
    let scope = variable("SLURM_JOB_ID").map_or("--me".into(), |job| format!("--jobs={job}"));
    let (start, mut others) = (Instant::now(), Vec::new());
    while Path::new(&format!("/proc/{pid}")).exists() {
        let steps = ask("squeue", &[&scope, "--steps", "--noheader", "--Format=StepId:64"])?;
        for step in steps.split_whitespace().rev() {
            if others.iter().any(|other| other == step) {
                continue;
            }
            let description = ask("scontrol", &["show", "step", step])?;
            let field = |name| description.split_whitespace().find_map(|it| it.strip_prefix(name));
            if let Some(nodes) =
                field("NodeList=").filter(|_| field("SrunHost:Pid=").is_some_and(is_ours))
            {
                let job = step.split('.').next().unwrap_or(step);
                return ask("scontrol", &["show", "hostnames", nodes])?.lines().try_for_each(
                    |node| {
                        caller.call(&Carrier::Slurm { job: job.into(), node: node.into() }, node)
                    },
                );
            }
            others.push(step.to_owned());
        }
        std::thread::sleep((start.elapsed() / 4).clamp(LOOK_PERIODS[0], LOOK_PERIODS[1]));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_is_told_from_the_values_of_options() {
        for options in [
            "-n 4",
            "-n4 -lN 2",
            "--ntasks 4 --exclusive",
            "--ntasks=4 --unbuf",
            "-K -I5 -v --",
            "--wait 5 --kill-on-bad-exit",
            "-w n -Jn",
            "--input none",
        ] {
            let words: Vec<_> =
                format!("srun {options} app -n 2").split(' ').map(OsString::from).collect();
            assert_eq!(find_program(&words), Some(words.len() - 3), "{options}");
        }
        assert_eq!(find_program(&["srun".into(), "--help".into()]), None);
    }
}
