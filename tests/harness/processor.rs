//! The processor that the tests are for. `scripts/cross` makes it the other one, under qemu-user.

use std::env::{self, consts::ARCH};
use std::sync::LazyLock;

use procfs::process::Process;

/// Also the name of its directory in `tests/programs`.
pub fn processor() -> &'static str {
    static CHOSEN: LazyLock<String> =
        LazyLock::new(|| env::var("VTOP_TEST_PROCESSOR").unwrap_or(ARCH.into()));
    &CHOSEN
}

pub fn is_emulated() -> bool {
    processor() != ARCH
}

/// Whether every program for aarch64 is built with BTI and signed return addresses.
pub fn protects_branches() -> bool {
    processor() == "aarch64" && env::var_os("VTOP_TEST_BRANCH_PROTECTION").is_some()
}

/// As the process itself sees it. Empty for one that has ended.
pub fn command_line(process: &Process) -> Vec<String> {
    let mut words = process.cmdline().unwrap_or_default();
    // binfmt_misc puts the emulator and the program's path first.
    if words.first().is_some_and(|first| first.contains("/qemu-binfmt/")) {
        words.drain(..words.len().min(2));
    }
    words
}

/// A compiler's command line, made one for the processor. `$ARCH` in it is the processor's name.
pub(super) fn retarget(words: &[&str]) -> Vec<String> {
    let name = processor();
    let mut words = Vec::from_iter(words.iter().map(|word| word.replace("$ARCH", name)));
    let (mut compiler, mut flags) = (words.remove(0), String::new());
    let is_like_gcc = !["rustc", "go"].contains(&&*compiler);
    if is_like_gcc {
        flags += &format!(" -I{name}");
    }
    // A static glibc needs its own start files.
    if is_like_gcc && protects_branches() && !words.contains(&"-static".into()) {
        flags += " -mbranch-protection=standard -nostartfiles";
        if words.iter().any(|word| word.ends_with(".s")) {
            flags += " -Wa,--defsym,PROTECTED=1";
        }
        if !words.contains(&"-shared".into()) {
            flags += " aarch64/start.s";
        }
    }
    match &*compiler {
        _ if !is_emulated() => {}
        "rustc" => {
            flags += &format!(" --target={name}-unknown-linux-gnu -Clinker={name}-linux-gnu-gcc");
        }
        "clang" | "clang++" => flags += &format!(" --target={name}-linux-gnu"),
        _ => compiler = format!("{name}-linux-gnu-{compiler}"),
    }
    [vec![compiler], words, flags.split_whitespace().map(String::from).collect()].concat()
}
