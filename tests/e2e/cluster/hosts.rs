//! Three hosts made of namespaces, by `tests/cluster/start`.

use std::process::Command;

use crate::harness::{Report, Run, Running, Sandbox, VTOP, lacks_root};

const START: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/start");

pub struct Cluster {
    _hosts: Running,
    pub sandbox: Sandbox,
    /// The first process of `head`.
    head_pid: String,
}

impl Cluster {
    /// `None` if the test has to be skipped.
    pub fn start(services: &str) -> Option<Self> {
        let sandbox = (!lacks_root()).then(Sandbox::new)?;
        let mut hosts = sandbox.command(&[START, services]).start();
        assert_eq!(hosts.line(), "ready");
        let children = format!("/proc/{0}/task/{0}/children", hosts.pid());
        let head_pid = std::fs::read_to_string(children).unwrap().trim().into();
        Some(Self { _hosts: hosts, sandbox, head_pid })
    }

    /// The start of a command line that runs the rest on `head`.
    pub fn enter(&self) -> String {
        let variables = "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1";
        let (root, pid) = (self.sandbox.root().display(), &self.head_pid);
        format!(
            "nsenter --target={pid} --net --uts --mount --ipc --pid --wdns={root} env {variables} \
             TMPDIR={root}/local SLURM_CONF={root}/slurm.conf"
        )
    }

    /// A line for the shell of `head`, with `$VTOP`.
    pub fn shell(&self, line: &str) -> Command {
        let mut command = self.sandbox.shell(&format!("exec {} sh -ec \"$0\"", self.enter()));
        command.arg(line).env("VTOP", VTOP);
        command
    }

    #[track_caller]
    pub fn report(&self, trace: &str) -> Report {
        self.sandbox.wait_for_collectors();
        Report::parse(&self.shell(&format!("$VTOP report {trace} --format json")).succeed())
    }

    /// One process of this program on `node`, as `NODE:PID`.
    #[track_caller]
    pub fn process(&self, node: &str, program: &str) -> String {
        format!("{node}:{}", self.shell(&format!("ssh {node} pidof -s {program}")).succeed().trim())
    }

    #[track_caller]
    pub fn ctl(&self, process: &str, action: &str) -> String {
        self.shell(&format!("$VTOP ctl {process} {action}")).succeed()
    }
}
