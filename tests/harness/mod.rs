//! What the end-to-end tests and the benchmark share: compiling programs, running them with and
//! without vtop, and reading reports. It knows vtop only by its command line and its JSON.

mod callgrind;
mod compare;
mod compile;
mod counts;
pub mod java;
mod mpi;
mod needs;
mod process;
mod processor;
mod report;
mod sandbox;
mod usage;

pub use callgrind::Callgrind;
pub use compare::{Case, Mode, Traced};
pub use compile::{compile, compile_words, source};
pub use mpi::Mpi;
pub use needs::{
    AS_NOBODY, lacks_branch_protection, lacks_cpu_flag, lacks_perf, lacks_pmu, lacks_processor,
    lacks_ptrace, lacks_root,
};
pub use process::{Finished, Run, Running, wait_for};
pub use processor::{command_line, is_emulated, processor, protects_branches};
pub use report::Report;
pub use sandbox::Sandbox;
pub use usage::Usage;

pub const VTOP: &str = env!("CARGO_BIN_EXE_vtop");
