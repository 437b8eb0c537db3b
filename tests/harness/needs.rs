//! What a test may lack and can't install. It then says that it is skipped.

use std::io::Write;

use super::{Run, Sandbox, is_emulated, processor, protects_branches};

/// Runs the command that follows as another user.
pub const AS_NOBODY: [&str; 4] = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

pub fn lacks_root() -> bool {
    skip_unless(rustix::process::geteuid().is_root(), "root")
}

pub fn lacks_cpu_flag(flag: &str) -> bool {
    let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let has_it = match is_emulated() {
        true => ["bti", "paca", "sve", "sse2", "avx"].contains(&flag),
        false => processors.split_whitespace().any(|word| word == flag),
    };
    skip_unless(has_it, &format!("a processor with {flag}"))
}

pub fn lacks_processor(name: &str) -> bool {
    skip_unless(processor() == name, name)
}

pub fn lacks_branch_protection() -> bool {
    skip_unless(protects_branches(), "aarch64 and VTOP_TEST_BRANCH_PROTECTION")
}

pub fn lacks_perf() -> bool {
    skip_unless(doctor_says("perf samples stacks"), "perf")
}

pub fn lacks_pmu() -> bool {
    skip_unless(doctor_says("counters  ok"), "hardware counters")
}

/// Yama lets only root look at the system calls of a process that is not its descendant.
pub fn lacks_ptrace() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let is_open = matches!(scope.trim(), "" | "0") || rustix::process::geteuid().is_root();
    skip_unless(is_open, "ptrace_scope 0 or root")
}

fn doctor_says(words: &str) -> bool {
    Sandbox::new().vtop(&["doctor"]).run().stdout.contains(words)
}

fn skip_unless(is_there: bool, what: &str) -> bool {
    if !is_there {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        // Not `eprintln!`, which the test runner hides when a test passes.
        let _ = writeln!(std::io::stderr(), "SKIPPED {test}: it needs {what}");
    }
    !is_there
}
