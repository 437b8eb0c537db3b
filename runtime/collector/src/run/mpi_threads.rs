//! Tells the threads that only serve MPI from the program's: those of a launcher, and those that MPI
//! starts in a rank. They wait all the time, and would drown the ranks' figures.

use vtop_abi::program::launchers::DAEMONS;
use vtop_shared::aggregator::{Catalog, RegionIndex, Stack};
use vtop_shared::ids::RegionId;
use vtop_shared::mpi::GROUP;

/// As the kernel names their processes.
const LAUNCHERS: [&str; 6] = ["mpirun", "mpiexec", "orterun", "prterun", "prte", "srun"];
/// What may follow after a dot. With anything else, as in `mpirun.sh`, it is a user's program.
const FLAVORS: [&str; 3] = ["openmpi", "mpich", "hydra"];
const INITS: [&str; 3] = ["MPI_Init", "MPI_Init_thread", "MPI_Session_init"];
/// How the libraries begin that start threads for MPI.
#[rustfmt::skip]
const STARTERS: &[&str] = &[
    "libmpi.", "libmpi_", "libmpich", "libopen-pal", "libopen-rte", "libmca_", "mca_", "libpmix",
    "libucp", "libucs", "libuct", "libfabric",
];
/// The same for those that such threads also use, and whose functions are counted.
const SUPPORTS: &[&str] = &["libevent", "libhwloc", "libibverbs", "librdmacm", "libnl-"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Unknown,
    Launcher,
    /// MPI has started it, and has run nothing of the program's.
    Helper,
    Program,
}

fn is_in(libraries: &[&str], catalog: &Catalog, region: RegionIndex) -> bool {
    let module = &catalog.definition(region).module;
    // An executable's name may begin the same way.
    module.contains(".so") && libraries.iter().any(|start| module.starts_with(start))
}

impl Role {
    pub fn of_process(name: &str) -> Self {
        let stem =
            name.split_once('.').filter(|it| FLAVORS.contains(&it.1)).map_or(name, |it| it.0);
        let mut names = LAUNCHERS.into_iter().chain(DAEMONS.map(|(daemon, _)| daemon));
        if names.any(|it| it == stem) { Self::Launcher } else { Self::Unknown }
    }

    /// Births are seen only with perf and while tracing is on, and not every stack can be walked.
    pub fn see_birth(&mut self, created_in: Option<RegionId>) {
        let is_init = |id| INITS.iter().any(|name| RegionId::of_name(name, GROUP) == id);
        if *self == Self::Unknown && created_in.is_some_and(is_init) {
            *self = Self::Helper;
        }
    }

    pub fn see_stack(&mut self, catalog: &Catalog, stack: &Stack) {
        if let (Self::Unknown, [first, second, ..]) = (*self, &stack.frames[..])
            && first.region.is_some_and(|it| is_in(&["libc.", "libpthread"], catalog, it))
            && second.region.is_some_and(|it| is_in(STARTERS, catalog, it))
        {
            *self = Self::Helper;
        }
    }

    /// A callback's calls must not go missing from the program's counts.
    pub fn see_call(&mut self, catalog: &Catalog, region: RegionIndex) {
        let is_programs = || {
            let is_support = catalog.is_runtime(region)
                || [STARTERS, SUPPORTS].iter().any(|it| is_in(it, catalog, region));
            !is_support || catalog.definition(region).group == GROUP
        };
        if matches!(self, Self::Unknown | Self::Helper) && is_programs() {
            *self = Self::Program;
        }
    }

    pub fn serves_mpi(self, is_in_rank: bool) -> bool {
        self == if is_in_rank { Self::Helper } else { Self::Launcher }
    }
}
