//! What the agent in a Java virtual machine tells the collector.
//!
//! The collector walks Java's stacks itself, by their frame pointers. It is told where compiled code
//! lies and what was inlined into it. An interpreted frame holds the address of its method, whose
//! name the collector reads from the program's memory.

use bytemuck::{Pod, Zeroable};

/// That of methods.
pub const GROUP: &str = "Java";
/// That of waits for monitors, and of pauses.
pub const RUNTIME_GROUP: &str = "JVM";
pub const MONITOR_ENTER: &str = "monitor enter ";
pub const MONITOR_WAIT: &str = "monitor wait ";
pub const PAUSE: &str = "GC pause";
/// The method that counts calls, which is no frame of the program's.
pub const COUNTER: &str = "java.vtop.Calls.count";

/// The value of a note on [`crate::note::Topic::Java`], which says what its words are.
pub mod about {
    /// A [`super::Layout`].
    pub const LAYOUT: u64 = 0;
    /// Its start and end.
    pub const INTERPRETER: u64 = 1;
    /// A method's id, and its name up to a zero byte.
    pub const METHOD: u64 = 2;
    /// The start and end of compiled code, and the id of its method.
    pub const CODE: u64 = 3;
    /// The start of that code, then some of its stretches in order: each a [`super::Stretch`] and
    /// the ids that it adds.
    pub const STRETCHES: u64 = 4;
    /// The start of code that is gone, and the id of its method.
    pub const UNLOADED: u64 = 5;
    /// The number of the name of a method whose calls are counted.
    pub const COUNTED: u64 = 6;
}

/// Code with one stack of inlined methods, outermost first, as a change to the one before.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stretch {
    pub end_offset: u32,
    pub kept: u16,
    pub added: u16,
}

/// Offsets in HotSpot's own structures, on the way from a method to its name.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub method_body: u64,
    pub body_pool: u64,
    pub body_name_index: u64,
    pub pool_class: u64,
    pub pool_entries: u64,
    pub class_pool: u64,
    pub class_name: u64,
    pub symbol_length: u64,
    pub symbol_text: u64,
}

/// The patterns for the methods to count, each with a zero byte after it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Patterns(pub [u8; 8192]);

/// A class as the source names it. Lambdas lose their address, which differs from run to run.
pub fn class_name(internal: &[u8]) -> impl Iterator<Item = u8> {
    let address = internal.windows(3).position(|it| matches!(it, b".0x" | b"+0x" | b"/0x"));
    let name = internal.iter().take(address.unwrap_or(usize::MAX));
    name.map(|&byte| if byte == b'/' { b'.' } else { byte })
}

/// Overloads share it.
pub fn method_name(class: &[u8], method: &[u8]) -> impl Iterator<Item = u8> {
    class_name(class).chain([b'.']).chain(method.iter().copied())
}
