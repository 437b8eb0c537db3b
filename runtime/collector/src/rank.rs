//! The rank that a launcher has given a process, which is known before MPI has started.

/// Slurm's comes last, as its batch script has one too, which `mpirun` hands on to every rank.
const VARIABLES: [&str; 6] = [
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",
    "SLURM_PROCID",
];

pub fn from_environment(pid: u32) -> Option<u32> {
    let environment = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
    let value = |name: &str| {
        let mut entries = environment.split(|&byte| byte == 0);
        entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    };
    str::from_utf8(VARIABLES.into_iter().find_map(value)?).ok()?.parse().ok()
}
