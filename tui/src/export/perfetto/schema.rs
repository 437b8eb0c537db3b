//! The messages and fields of Perfetto's `TracePacket` that vtop writes.

use prost::Message;

/// A trace is its packets, each as field 1 of a message that never ends.
pub const PACKET_KEY: u8 = 1 << 3 | 2;

pub const STATE_CLEARED: u32 = 1;

pub const BOOT_CLOCK: u32 = 6;
/// The first clock that a sequence may define for itself.
pub const SEQUENCE_CLOCK: u32 = 64;

pub const SLICE_BEGIN: u32 = 1;
pub const SLICE_END: u32 = 2;
pub const INSTANT: u32 = 3;
pub const COUNTER: u32 = 4;

#[derive(Message)]
pub struct Packet {
    #[prost(message, optional, tag = "6")]
    pub clocks: Option<Clocks>,
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub sequence: u32,
    #[prost(message, optional, tag = "11")]
    pub event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    pub interned: Option<InternedData>,
    #[prost(uint32, tag = "13")]
    pub sequence_flags: u32,
    #[prost(message, optional, tag = "59")]
    pub defaults: Option<Defaults>,
    #[prost(message, optional, tag = "60")]
    pub track: Option<Track>,
}

impl Packet {
    pub fn put(self, out: &mut Vec<u8>) {
        out.push(PACKET_KEY);
        out.extend(self.encode_length_delimited_to_vec());
    }
}

/// The readings of several clocks at one moment.
#[derive(Message)]
pub struct Clocks {
    #[prost(message, repeated, tag = "1")]
    pub clocks: Vec<Clock>,
}

#[derive(Message)]
pub struct Clock {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint64, optional, tag = "2")]
    pub timestamp: Option<u64>,
    #[prost(bool, tag = "3")]
    pub is_incremental: bool,
}

/// For the later packets of a sequence.
#[derive(Message)]
pub struct Defaults {
    /// Only its track counts.
    #[prost(message, optional, tag = "11")]
    pub event: Option<TrackEvent>,
    #[prost(uint32, tag = "58")]
    pub clock: u32,
}

/// An id of 0 is left out.
#[derive(Message)]
pub struct TrackEvent {
    #[prost(uint64, tag = "3")]
    pub category_id: u64,
    #[prost(message, repeated, tag = "4")]
    pub annotations: Vec<Annotation>,
    #[prost(uint32, tag = "9")]
    pub kind: u32,
    #[prost(uint64, tag = "10")]
    pub name_id: u64,
    #[prost(uint64, tag = "11")]
    pub track: u64,
    #[prost(string, tag = "23")]
    pub name: String,
    #[prost(double, optional, tag = "44")]
    pub value: Option<f64>,
    #[prost(fixed64, optional, tag = "47")]
    pub flow_start: Option<u64>,
    #[prost(fixed64, optional, tag = "48")]
    pub flow_end: Option<u64>,
}

#[derive(Message)]
pub struct Annotation {
    #[prost(string, tag = "10")]
    pub name: String,
    #[prost(oneof = "Value", tags = "2, 3, 5, 6")]
    pub value: Option<Value>,
}

#[derive(prost::Oneof)]
pub enum Value {
    #[prost(bool, tag = "2")]
    Flag(bool),
    #[prost(uint64, tag = "3")]
    Number(u64),
    #[prost(double, tag = "5")]
    Real(f64),
    #[prost(string, tag = "6")]
    Text(String),
}

#[derive(Message)]
pub struct InternedData {
    #[prost(message, repeated, tag = "1")]
    pub categories: Vec<Interned>,
    #[prost(message, optional, tag = "2")]
    pub name: Option<Interned>,
}

#[derive(Message)]
pub struct Interned {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub text: String,
}

#[derive(Message)]
pub struct Track {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, optional, tag = "3")]
    pub process: Option<Process>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<Thread>,
    #[prost(uint64, tag = "5")]
    pub parent: u64,
    #[prost(message, optional, tag = "8")]
    pub counter: Option<Counter>,
}

#[derive(Message)]
pub struct Counter {
    #[prost(string, tag = "6")]
    pub unit: String,
}

#[derive(Message)]
pub struct Process {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(string, repeated, tag = "2")]
    pub command: Vec<String>,
    #[prost(string, tag = "6")]
    pub name: String,
}

#[derive(Message)]
pub struct Thread {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(string, tag = "5")]
    pub name: String,
}
