//! What the functions of CUDA's libraries, and those that nvcc generates, are to vtop.

use rustc_hash::FxHashSet;
use vtop_abi::wrapper::Wrapper;

use super::apis::Role;
use crate::module::symbols::Symbols;

pub const STUB_GROUP: &str = "CUDA stub";
pub const RUNTIME_MARK: &str = "cudaGetLastError";
pub const DRIVER_MARK: &str = "cuDriverGetVersion";
pub const CUPTI_MARK: &str = "cuptiGetVersion";
const STUB_PREFIX: &str = "__device_stub_";

/// For `prefix` and then a capital letter. Launches are always timed, to give their work its caller,
/// and so are waits. Each takes a microsecond or more anyway.
fn api(name: &str, prefix: &str) -> Option<Role> {
    let rest = name
        .strip_prefix(prefix)
        .filter(|it| it.starts_with(|it: char| it.is_ascii_uppercase()))?;
    let launches =
        ["Launch", "GraphLaunch", "Memcpy", "Memset"].iter().any(|it| rest.starts_with(it));
    Some(if launches || rest.contains("Synchronize") { Role::Timed } else { Role::Counted })
}

pub fn runtime(name: &[u8]) -> Option<Role> {
    const INTERNAL: [&str; 5] =
        ["libcudart_static_", "__cuda", "_ZN6cudart", "_ZNK6cudart", "_ZZN6cudart"];
    let name = str::from_utf8(name).ok()?;
    let is_internal = INTERNAL.iter().any(|it| name.starts_with(it));
    let launch = || name.starts_with("__cudaLaunch").then_some(Role::Timed);
    api(name, "cuda").or_else(launch).or(is_internal.then_some(Role::Internal))
}

pub fn driver(name: &[u8]) -> Option<Role> {
    api(str::from_utf8(name).ok()?, "cu")
}

/// The calls with which a client starts to use it.
pub fn cupti(name: &[u8]) -> Option<Role> {
    const STARTS: [&str; 5] = [
        "cuptiSubscribe",
        "cuptiActivityRegister",
        "cuptiActivityEnable",
        "cuptiActivitySetAttribute",
        "cuptiSetThreadIdType",
    ];
    STARTS
        .iter()
        .any(|it| name.starts_with(it.as_bytes()))
        .then_some(Role::Diverted(Wrapper::YieldCupti))
}

/// The addresses of the functions that `kernel<<<..>>>()` leads through. The name of each stub holds
/// the symbol of the kernel, which on the host is a function that calls the stub.
pub fn launch_stubs(symbols: &Symbols) -> FxHashSet<u64> {
    if !symbols.mentions(&["__cudaPopCallConfiguration"]) {
        return FxHashSet::default();
    }
    let named =
        || symbols.list.iter().filter_map(|it| Some((str::from_utf8(it.name).ok()?, it.address)));
    let kernels: FxHashSet<_> = named().filter_map(|(name, _)| kernel_of(name)).collect();
    let stubs = named().filter(|(name, _)| name.contains(STUB_PREFIX) || kernels.contains(name));
    stubs.map(|(_, address)| address).collect()
}

fn kernel_of(stub: &str) -> Option<&str> {
    let (before, rest) = stub.split_once(STUB_PREFIX)?;
    let length: usize = before.trim_start_matches(|it: char| !it.is_ascii_digit()).parse().ok()?;
    rest.get(..length.checked_sub(STUB_PREFIX.len())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stub_names_its_kernel() {
        assert_eq!(kernel_of("_Z24__device_stub__Z4axpyfPffPf"), Some("_Z4axpyfPf"));
        assert_eq!(kernel_of("_ZL28__device_stub__Z3setIiEvPT_iPii"), Some("_Z3setIiEvPT_i"));
        assert_eq!(kernel_of("_Z99__device_stub__Z1f"), None);
    }
}
