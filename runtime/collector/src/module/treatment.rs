//! Decides whether a module is patched at all.

use std::fs::File;

use object::ReadCache;
use serde::{Deserialize, Serialize};

use super::elf::Elf;
use super::managed::is_managed;
use super::symbols::Symbols;
use crate::arch;

const LIBRARY_FUNCTION_LIMIT: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Treatment {
    Patched,
    /// Part of the system under the program, seen by sampling. Only glibc has hooks.
    Runtime,
    Sampled(Reason),
}

/// Why a module is only sampled. The message reads on from "is only sampled:".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Reason {
    #[error("it is written in Go, whose runtime allows no foreign code on its stacks")]
    Go,
    #[error("it is linked statically, so nothing can be loaded into it")]
    Static,
    #[error("it belongs to a language whose runtime reads the stack, such as OCaml, Haskell or C#")]
    ManagedStack,
    #[error("it verifies a checksum of its own code")]
    ChecksItself,
    #[error("it rewrites its own function entries (-fxray-instrument)")]
    RewritesItself,
    #[error("it has {0} functions; name it with --include to count them")]
    TooManyFunctions(u32),
    #[error("the loader rewrites its code (text relocations); build it with -fPIC")]
    TextRelocations,
    #[error("it has neither unwind data nor symbols to find its functions by")]
    NoUnwindData,
    #[error("it is too large for a jump to reach across")]
    TooLarge,
}

const GLIBC: [&str; 6] = ["libc", "libpthread", "libdl", "librt", "ld", "ld-linux*"];
#[rustfmt::skip]
const RUNTIMES: &[&str] = &[
    "linux-vdso", "[vdso]", "libvtop", "ld-musl*", "libgcc_s", "libunwind*",
    "libjvm", "libjsig", "libj9*",
    "libmpi", "libmpi_*", "libmpich*", "libmpifort", "libmpicxx", "libopen-pal", "libopen-rte",
    "libmca_*", "mca_*", "libpmix", "libucp", "libucs", "libuct", "libucm", "libfabric",
    "libgomp", "libomp", "libomptarget", "libiomp5",
    "libcuda", "libcudart", "libcupti", "libnvidia-*",
    "libasan", "libhwasan", "liblsan", "libtsan", "libubsan", "libclang_rt",
];

/// Whether the library is one of `stems`, in any version. A `*` at a stem's end matches anything.
fn is_one_of(elf: &Elf, file_name: &str, stems: &[&str]) -> bool {
    let name = elf.soname().map_or(file_name.into(), String::from_utf8_lossy);
    let matches = |stem: &&str| match stem.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        // Python wheels put a hash after the name of a library that they bundle.
        None => name.strip_prefix(stem).is_some_and(|rest| {
            let version = rest.split('.').next().unwrap_or_default();
            version.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
                && (version.is_empty() || version.starts_with('-'))
        }),
    };
    !elf.is_executable() && stems.iter().any(matches)
}

pub fn is_glibc(elf: &Elf, file_name: &str) -> bool {
    is_one_of(elf, file_name, &GLIBC)
}

fn has_go_sections(elf: &Elf) -> bool {
    [".go.buildinfo", ".note.go.buildid", ".gopclntab"].iter().any(|it| elf.section(it).is_some())
}

pub fn is_go(file: &File) -> bool {
    Elf::parse(&ReadCache::new(file)).is_ok_and(|elf| has_go_sections(&elf))
}

pub fn decide(
    elf: &Elf,
    symbols: &Symbols,
    functions: usize,
    file_name: &str,
    included: bool,
) -> Treatment {
    const FIPS: [&str; 4] = [
        "BORINGSSL_bcm_text_start",
        "BORINGSSL_integrity_test",
        "FIPS_text_start",
        "wolfCrypt_FIPS_first",
    ];
    // A library of data alone still has the few hundred bytes that start and end it.
    let has_code = elf.code_ranges().iter().any(|code| code.end - code.start > 512);
    let text_end = elf.text_segments().last().map_or(elf.span.start, |text| text.end);
    if is_glibc(elf, file_name) || is_one_of(elf, file_name, RUNTIMES) {
        return Treatment::Runtime;
    }
    Treatment::Sampled(if has_go_sections(elf) {
        Reason::Go
    } else if elf.is_static() {
        Reason::Static
    } else if is_managed(elf, symbols) {
        Reason::ManagedStack
    } else if symbols.mentions(&FIPS) {
        Reason::ChecksItself
    } else if elf.section("xray_instr_map").is_some() {
        Reason::RewritesItself
    } else if elf.has_text_relocations() {
        Reason::TextRelocations
    } else if elf.span.end - elf.span.start > arch::MAX_SPAN_BYTES
        || text_end - elf.span.start > arch::MAX_TEXT_BYTES
    {
        Reason::TooLarge
    } else if functions > LIBRARY_FUNCTION_LIMIT && !included && !elf.is_executable() {
        Reason::TooManyFunctions(functions as u32)
    } else if functions == 0 && has_code {
        Reason::NoUnwindData
    } else {
        return Treatment::Patched;
    })
}
