//! The runtimes that are seen at their API: those functions are counted, and the rest is sampled.

use rustc_hash::FxHashSet;
use vtop_abi::openmp::GROUP as OPENMP;
use vtop_abi::wrapper::Wrapper;
use vtop_shared::mpi::GROUP as MPI;

use vtop_shared::profile::gpu::API_GROUP as CUDA;

use super::{Action, Request, cuda, mpi, openmp};
use crate::module::functions::Function;
use crate::module::symbols::Symbols;

pub struct Api {
    pub group: &'static str,
    /// A module has the API if it defines this function.
    mark: &'static str,
    /// What a symbol of such a module is to the API.
    role: fn(&[u8]) -> Option<Role>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Counted,
    /// Never thinned.
    Timed,
    #[expect(dead_code, reason = "no API has wrappers yet")]
    Wrapped(Wrapper),
    /// Has a wrapper but no counter, since the wrapper names the region.
    Diverted(Wrapper),
    /// The runtime's insides, where it is linked into a module that is patched.
    Internal,
}

const APIS: &[Api] = &[
    Api { group: CUDA, mark: cuda::RUNTIME_MARK, role: cuda::runtime },
    Api { group: CUDA, mark: cuda::DRIVER_MARK, role: cuda::driver },
    Api { group: CUDA, mark: cuda::CUPTI_MARK, role: cuda::cupti },
    Api { group: MPI, mark: mpi::C_MARK, role: mpi::role },
    Api { group: MPI, mark: mpi::FORTRAN_MARK, role: mpi::role },
    Api { group: MPI, mark: mpi::FORTRAN_2008_MARK, role: mpi::role },
    Api { group: OPENMP, mark: openmp::GCC_MARK, role: openmp::gcc },
    Api { group: OPENMP, mark: openmp::STATIC_GCC_MARK, role: openmp::gcc },
    Api { group: OPENMP, mark: openmp::LLVM_MARK, role: openmp::llvm },
    Api { group: OPENMP, mark: openmp::TOOL_MARK, role: openmp::tool },
];

/// The APIs that one module has, and the addresses of its launch stubs.
pub struct Apis(Vec<(u8, &'static Api)>, FxHashSet<u64>);

/// The number for what nvcc puts between a program and CUDA's API.
const LAUNCH_STUBS: u8 = u8::MAX;

impl Apis {
    pub fn of(symbols: &Symbols) -> Self {
        let defines =
            |name: &str| symbols.list.iter().any(|it| it.is_code() && it.name == name.as_bytes());
        Self(
            (1..).zip(APIS).filter(|(_, api)| defines(api.mark)).collect(),
            cuda::launch_stubs(symbols),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty() && self.1.is_empty()
    }

    /// The number of the function's API, counted from 1, and its role there.
    pub fn role(&self, function: &Function) -> Option<(u8, Role)> {
        if self.1.contains(&function.range.start) {
            return Some((LAUNCH_STUBS, Role::Timed));
        }
        self.0.iter().find_map(|&(number, api)| {
            // A function of the API may have an inner name as well.
            let roles = function.symbols.iter().filter_map(|symbol| (api.role)(symbol.name));
            Some((number, roles.min_by_key(|&role| role == Role::Internal)?))
        })
    }

    /// Drops the requests for a runtime's insides, and gives its API the wrappers. In a module that
    /// `is_runtime`, everything but the API is inside.
    pub fn apply(&self, requests: &mut Vec<Request>, functions: &[Function], is_runtime: bool) {
        requests.retain_mut(|Request { function, action }| {
            match (self.role(&functions[*function as usize]), *action) {
                (Some((_, Role::Wrapped(wrapper))), Action::Count { count_only }) => {
                    *action = Action::Wrap { count_only, wrapper, peer: None };
                    true
                }
                (Some((_, Role::Timed)), Action::Count { count_only: false }) => {
                    *action = Action::Time;
                    true
                }
                (Some((_, Role::Diverted(wrapper))), _) => {
                    *action = Action::Divert(wrapper);
                    true
                }
                (Some((_, role)), _) => role != Role::Internal,
                (None, _) => !is_runtime,
            }
        });
    }
}

/// For a number from [`Apis::role`].
pub fn group(number: u8) -> Option<&'static str> {
    if number == LAUNCH_STUBS {
        return Some(cuda::STUB_GROUP);
    }
    Some(APIS.get(usize::from(number).checked_sub(1)?)?.group)
}
