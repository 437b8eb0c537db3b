//! What takes a tool only as it starts. MPI's wrappers tell what they lack themselves.

use std::fs::File;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ReadCache};
use vtop_shared::profile::Notice;

use crate::maps::Maps;

const RUNTIMES: [(&[&str], &str); 3] = [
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
    (
        &["libjvm.so"],
        "Java's methods, monitors and pauses are not shown, only native code: vtop joins a machine \
         as it starts. Run it as `vtop java ...`.",
    ),
];

/// `vtop.h` imports it, and Fortran and Rust look it up by this text.
const API_SYMBOL: &[u8] = b"vtop_api_1";
const API: &str = "The program uses vtop's API, which looks for vtop only once. Unless it was \
                   started under vtop, its own regions, tasks and counters are not shown.";
/// Constant data beyond this is not searched.
const MAX_SECTION_BYTES: u64 = 16 << 20;

pub fn notices(maps: &Maps) -> impl Iterator<Item = Notice> {
    let is_loaded = |start: &&str| maps.modules().any(|area| area.file_name().starts_with(start));
    let loaded = RUNTIMES.into_iter().filter(move |(names, _)| names.iter().any(is_loaded));
    let texts = loaded.map(|(_, text)| text).chain(uses_api(maps).then_some(API));
    texts.map(|text| Notice(text.into()))
}

fn uses_api(maps: &Maps) -> bool {
    let libraries = maps.modules().filter(|area| !area.is_runtime());
    let executable = File::open(maps.directory.join("exe"));
    libraries.filter_map(|area| maps.open(area)).any(|file| names_api(&file, ".dynstr"))
        || executable.is_ok_and(|file| names_api(&file, ".rodata"))
}

fn names_api(file: &File, section: &str) -> bool {
    let reader = ReadCache::new(file);
    let elf = ElfFile64::<LittleEndian, _>::parse(&reader).ok();
    let section = elf.as_ref().and_then(|elf| elf.section_by_name(section));
    let data = section.filter(|it| it.size() <= MAX_SECTION_BYTES).and_then(|it| it.data().ok());
    data.is_some_and(|data| data.windows(API_SYMBOL.len()).any(|bytes| bytes == API_SYMBOL))
}
