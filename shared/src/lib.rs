//! The profile model, the one aggregator that fills it, and the ways it is stored and sent.
//!
//! Nothing here knows how events are captured or how a profile is shown.

pub mod aggregator;
pub mod client;
pub mod events;
pub mod filter;
pub mod ids;
pub mod job;
pub mod mpi;
pub mod perf_events;
pub mod points;
pub mod profile;
pub mod protocol;
pub mod settings;
pub mod socket;
pub mod timeline;
pub mod trace;
pub mod wire;

#[cfg(test)]
mod arbitrary;
