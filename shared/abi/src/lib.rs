//! What `libvtop.so` and the collector agree on: shared memory, patch plans and their messages.
//!
//! It has no heap and no `std`, because it is loaded into other people's programs. Both sides come
//! from one build, so none of this is a stored format.

#![cfg_attr(not(test), no_std)]

pub mod arch;
pub mod environment;
pub mod event;
pub mod gpu;
pub mod hook;
pub mod java;
pub mod message;
pub mod mpi;
pub mod names;
pub mod note;
pub mod nvidia;
pub mod openmp;
pub mod plan;
pub mod program;
pub mod seccomp;
pub mod segment;
pub mod slot;
pub mod usage;
pub mod user;
pub mod visit;
pub mod wrapper;

/// Raised with every change to this crate's layouts. The two sides refuse each other if it differs.
pub const VERSION: u32 = 4;

/// The granularity of the offsets in shared memory: the largest page size of any supported machine.
pub const MAP_ALIGN: usize = 64 * 1024;
