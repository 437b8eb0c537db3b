//! Finds the libcupti that goes with the program's CUDA.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;

use vtop_abi::gpu::{Gpu, MAX_PATH_BYTES};
use vtop_abi::hook::Hook;

use crate::libraries::Library;
use crate::memory::Text;
use crate::{hooks, names};

/// Each CUDA runtime with its CUPTI, the newest first.
const SONAMES: [(&CStr, &CStr); 2] =
    [(c"libcudart.so.13", c"libcupti.so.13"), (c"libcudart.so.12", c"libcupti.so.12")];
/// From the runtime's directory: in CUDA 13's wheels or a toolkit, in CUDA 12's wheels, and in a
/// toolkit's extras as seen from its two library directories.
const NEAR_RUNTIME: [&str; 4] =
    ["/", "/../../cuda_cupti/lib/", "/../extras/CUPTI/lib64/", "/../../../extras/CUPTI/lib64/"];
const IN_TOOLKIT: [&str; 2] = ["/lib64/", "/extras/CUPTI/lib64/"];

pub fn find_cupti(gpu: &Gpu) -> Option<Library> {
    let chosen = gpu.chosen_library.each_ref().map(|byte| byte.load(Relaxed));
    let library = match CStr::from_bytes_until_nul(&chosen).ok().filter(|it| !it.is_empty()) {
        Some(path) => Library::open(path),
        None => search(),
    }?;
    let path = library.path().and_then(|path| names::intern([path.to_bytes()]));
    gpu.library.store(path.map_or(0, |name| name.0), Relaxed);
    Some(library)
}

fn search() -> Option<Library> {
    let near_runtime = |(runtime, cupti)| {
        let path = Library::loaded(runtime)?.path()?.to_bytes();
        open_under(path.get(..path.iter().rposition(|&byte| byte == b'/')?)?, &NEAR_RUNTIME, cupti)
            .or_else(|| Library::open(cupti))
    };
    let in_toolkit = |root: &CStr| {
        SONAMES.into_iter().find_map(|(_, cupti)| open_under(root.to_bytes(), &IN_TOOLKIT, cupti))
    };
    let toolkits = [c"CUDA_HOME", c"CUDA_PATH"].into_iter().filter_map(variable);
    // A second copy beside the program's own would break both.
    (SONAMES.into_iter().find_map(|(_, cupti)| Library::loaded(cupti)))
        .or_else(|| SONAMES.into_iter().find_map(near_runtime))
        .or_else(|| toolkits.chain([c"/usr/local/cuda"]).find_map(in_toolkit))
        .or_else(|| SONAMES.into_iter().find_map(|(_, cupti)| Library::open(cupti)))
}

fn open_under(root: &[u8], directories: &[&str], file: &CStr) -> Option<Library> {
    directories.iter().find_map(|directory| {
        let mut path = Text::<MAX_PATH_BYTES>::new();
        [root, directory.as_bytes(), file.to_bytes()]
            .into_iter()
            .try_for_each(|it| path.push(it))?;
        Library::open(path.as_c_str())
    })
}

fn variable(name: &CStr) -> Option<&'static CStr> {
    type Getenv = Option<extern "C" fn(*const c_char) -> *const c_char>;
    // SAFETY: this is the type of `getenv`, which returns null or a C string.
    unsafe {
        let value = hooks::original::<Getenv>(Hook::Getenv)?(name.as_ptr());
        (!value.is_null()).then(|| CStr::from_ptr(value))
    }
}
