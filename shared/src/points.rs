//! Things that happen at one instant of a thread's timeline.
//!
//! A point is stored as postcard behind its length, so the order of variants and fields is frozen.
//! New variants go at the end: a reader skips a point that it does not know.

use serde::{Deserialize, Serialize};
pub use vtop_abi::mpi::Operation;

use crate::profile::{CommunicatorId, CounterId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Point {
    /// Text past [`Point::MAX_TEXT_BYTES`] is cut.
    Marker {
        text: String,
        value: Option<f64>,
    },
    Sent(Message),
    Received(Message),
    /// The end of this rank's part. It began with the innermost open call.
    Collective(Collective),
    Transfer(Transfer),
    /// A reading of a counter that the profile defines. It adds nothing to the profile's figures.
    Sample {
        counter: CounterId,
        value: f64,
    },
    /// The innermost open call causes the one in which the flow of the same id ends. An id is
    /// unique within its process.
    FlowStart(u64),
    FlowEnd(u64),
}

impl Point {
    pub const MAX_TEXT_BYTES: usize = 1024;
}

/// One end of a point-to-point message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// The world rank at the other end.
    pub peer: u32,
    pub communicator: CommunicatorId,
    pub tag: u32,
    pub bytes: u64,
    /// The same at both ends, and different for each message of one sender, receiver, communicator
    /// and tag.
    pub sequence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collective {
    pub operation: Operation,
    pub communicator: CommunicatorId,
    /// A world rank.
    pub root: Option<u32>,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// The same on all ranks, and different for each collective of one communicator.
    pub sequence: u64,
}

/// A one-sided access, at its origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    pub access: Access,
    /// A world rank.
    pub target: u32,
    /// The one that the window was made on.
    pub communicator: CommunicatorId,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Put,
    Get,
    Accumulate,
}

impl Access {
    pub fn name(self) -> &'static str {
        ["put", "get", "accumulate"][self as usize]
    }
}
