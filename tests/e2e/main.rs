//! vtop as its users meet it: the binary, run on real programs. See docs/testing.md.

#[path = "../harness/mod.rs"]
mod harness;

mod api;
mod attach;
mod cluster;
mod commands;
mod comparing;
mod control;
mod counters;
mod errors;
mod exports;
mod filters;
mod gpu;
mod hazards;
mod java;
mod long_runs;
mod loops;
mod manual;
mod mpi;
mod openmp;
mod privacy;
mod real_programs;
mod screen;
mod stepped;
mod times;
mod uninstrumented;
mod usage;
