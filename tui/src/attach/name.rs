//! What `--attach` names.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, bail};
use procfs::process::{Process, all_processes};

use crate::job::remote::Target;

const LISTED_PIDS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Process(Target),
    Name(String),
}

impl FromStr for Subject {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            Ok(target) => Ok(Self::Process(target)),
            Err(_) if text.is_empty() => Err("expected PID, HOST:PID or a name"),
            Err(_) => Ok(Self::Name(text.into())),
        }
    }
}

impl Subject {
    pub fn find(&self) -> anyhow::Result<Target> {
        let name = match self {
            Self::Process(target) => return Ok(target.clone()),
            Self::Name(name) => name,
        };
        let processes = all_processes().context("cannot list processes")?.flatten();
        let pids = processes.filter(|it| is_named(it, name)).map(|it| it.pid.unsigned_abs());
        match pids.filter(|&pid| pid != std::process::id()).collect::<Vec<_>>()[..] {
            [] => bail!("no process is named {name:?}: plain `vtop` lists them"),
            [pid] => Ok(Target { host: None, pid }),
            ref pids => {
                let listed = Vec::from_iter(pids.iter().take(LISTED_PIDS).map(u32::to_string));
                let more = if pids.len() > LISTED_PIDS { ", ..." } else { "" };
                let (count, listed) = (pids.len(), listed.join(", "));
                bail!("{count} processes are named {name:?}: give one pid of {listed}{more}")
            }
        }
    }
}

/// The kernel keeps 15 bytes of a name, and a server may rewrite its arguments, so any of three do.
fn is_named(process: &Process, name: &str) -> bool {
    let Ok(stat) = process.stat() else { return false };
    let is_it = |path: &Path| path == Path::new(name) || path.file_name() == Some(name.as_ref());
    let has_ended = stat.state == 'Z' && stat.num_threads == 1;
    !has_ended
        && (stat.comm == name
            || process.cmdline().is_ok_and(|it| it.first().is_some_and(|it| is_it(it.as_ref())))
            || process.exe().is_ok_and(|path| is_it(&path)))
}
