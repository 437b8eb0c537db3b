//! The runtimes that take a tool only as they start. MPI's wrappers tell what they lack themselves.

use vtop_shared::profile::Notice;

use crate::maps::Maps;

const RUNTIMES: [(&[&str], &str); 2] = [
    (
        &["libomp.", "libomp-", "libiomp5"],
        "libomp takes a tool only as it starts, so unless that is yet to come, OpenMP's constructs \
         are not shown. Samples still find its waits.",
    ),
    (
        &["libcuda.so"],
        "CUDA may have started before vtop. Its kernels and copies then show from the next launch on, \
         without the memory allocated so far, and NVTX ranges only in modules that have had none yet.",
    ),
];

pub fn notices(maps: &Maps) -> impl Iterator<Item = Notice> {
    let is_loaded = |start: &&str| maps.modules().any(|area| area.file_name().starts_with(start));
    let loaded = RUNTIMES.into_iter().filter(move |(names, _)| names.iter().any(is_loaded));
    loaded.map(|(_, text)| Notice(text.into()))
}
