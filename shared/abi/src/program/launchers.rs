//! Recognises the commands with which a parallel job leaves this node. vtop runs those itself, to
//! go along.

/// vtop's hidden subcommand, and its word for this.
pub const LEAVE: [&core::ffi::CStr; 2] = [c"job-part", c"leave"];

/// The daemons of Open MPI 4, Open MPI 5 and MPICH, each with an option that only a launcher gives it.
pub const DAEMONS: [(&str, &str); 3] =
    [("orted", "ess_base_vpid"), ("prted", "ess_base_vpid"), ("hydra_pmi_proxy", "--control-port")];

pub fn is_srun(path: &[u8]) -> bool {
    file_name(path) == b"srun"
}

/// `arguments` are those after the program's name.
pub fn leaves_node<'a>(path: &[u8], arguments: impl Iterator<Item = &'a [u8]> + Clone) -> bool {
    let has = |part: &str| {
        let part = part.as_bytes();
        arguments.clone().any(|word| word.windows(part.len()).any(|found| found == part))
    };
    let is_daemon = DAEMONS.iter().any(|(name, _)| file_name(path) == name.as_bytes());
    is_srun(path) || (!is_daemon && DAEMONS.iter().any(|(name, option)| has(option) && has(name)))
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_start_of_a_daemon_elsewhere_and_srun_leave_the_node() {
        let leaves = |line: &str| {
            let mut words = line.split(' ').map(str::as_bytes);
            leaves_node(words.next().unwrap(), words)
        };
        assert!(leaves("/usr/bin/ssh -x n1 orted -mca ess_base_vpid 1"));
        assert!(leaves("/usr/bin/ssh n1 \"/usr/bin/hydra_pmi_proxy\" --control-port n0:5"));
        assert!(leaves("/usr/bin/srun ./solver"));
        assert!(!leaves("/usr/bin/hydra_pmi_proxy --control-port n0:5"));
        assert!(!leaves("/usr/bin/ssh n1 pgrep orted") && !leaves("/usr/bin/notsrun"));
    }
}
