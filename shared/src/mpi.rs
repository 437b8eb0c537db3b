//! What the name of an MPI function says about its time.

pub const GROUP: &str = "MPI";

/// No rank leaves one of these before the last has entered it.
#[rustfmt::skip]
const MEETINGS: &[&str] = &[
    "Barrier", "Allreduce", "Allgather", "Allgatherv", "Alltoall", "Alltoallv", "Alltoallw",
    "Reduce_scatter", "Reduce_scatter_block",
];
/// Polling is waiting too.
#[rustfmt::skip]
const OTHER_WAITS: &[&str] = &[
    "Send", "Ssend", "Rsend", "Recv", "Mrecv", "Sendrecv", "Sendrecv_replace",
    "Probe", "Iprobe", "Mprobe", "Improbe", "Parrived", "Buffer_detach",
    "Wait", "Waitany", "Waitall", "Waitsome", "Test", "Testany", "Testall", "Testsome",
    "Bcast", "Gather", "Gatherv", "Scatter", "Scatterv", "Reduce", "Scan", "Exscan",
    "Comm_dup", "Comm_create", "Comm_split", "Comm_split_type", "Cart_create", "Finalize",
    "Win_fence", "Win_start", "Win_complete", "Win_wait", "Win_test", "Win_lock", "Win_lock_all",
    "Win_unlock", "Win_unlock_all",
];
const WAITING_FAMILIES: [&str; 3] = ["Neighbor_", "Win_flush", "Request_get_status"];

fn stem(name: &str) -> &str {
    let name = name.strip_prefix("MPI_").unwrap_or_default();
    name.strip_suffix("_c").unwrap_or(name)
}

pub fn is_meeting(name: &str) -> bool {
    MEETINGS.contains(&stem(name))
}

/// Whether a call returns only once other ranks have done their part.
pub fn waits(name: &str) -> bool {
    let stem = stem(name);
    let is_of_family = WAITING_FAMILIES.iter().any(|family| stem.starts_with(family));
    is_meeting(name) || OTHER_WAITS.contains(&stem) || (is_of_family && !stem.ends_with("_init"))
}
