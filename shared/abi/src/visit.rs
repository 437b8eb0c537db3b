//! How the collector has the runtime do something in a process whose threads it has stopped.
//!
//! One thread is sent to [`Door::work`] and the others to [`Door::wait`], each with a signal frame
//! that leads back to where it was. Normally only the first runs, and the collector puts all of
//! them back. If the collector dies, they all run: the work is then done whole or not at all, the
//! others wait for it, and each returns through its frame.

use bytemuck::{Pod, Zeroable};

/// In the name that the library is loaded under, this keeps it from starting a run by itself.
pub const LATE_MARK: &str = "/.//./";
pub const STACK_BYTES: usize = 96 << 10;

/// At the library's entry point. Each field is a distance from there.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Door {
    /// A function of a [`task`] and its argument.
    pub work: i32,
    /// Goes on into `leave` once nothing is being changed. It uses no stack.
    pub wait: i32,
    /// Returns through the signal frame at the stack pointer.
    pub leave: i32,
    /// The end of the code that starts at `wait`.
    pub end: i32,
    /// A 32-bit [`state`].
    pub state: i32,
    /// The lowest of [`STACK_BYTES`] for the working thread.
    pub stack: i32,
}

pub mod state {
    pub const IDLE: u32 = 0;
    /// Set by the collector. A waiting thread that runs before the work has begun calls it off.
    pub const ARMED: u32 = 1;
    pub const WORKING: u32 = 2;
}

pub mod task {
    /// Takes a size, and returns the address of that much memory, or zero.
    pub const ROOM: u64 = 1;
    /// Returns a socket of the process's network namespace, or a negative number.
    pub const SOCKET: u64 = 2;
    /// Takes a descriptor.
    pub const CLOSE: u64 = 3;
    /// These take the address of [`super::Orders`], and return an [`super::outcome`].
    pub const JOIN: u64 = 4;
    pub const PATCH: u64 = 5;
    pub const RESTORE: u64 = 6;
}

pub mod outcome {
    pub const DONE: u64 = 0;
    /// There is more to do, once the threads have run for a while.
    pub const AGAIN: u64 = 1;
    pub const FAILED: u64 = 2;
    /// The process belongs to a collector that is still there.
    pub const TAKEN: u64 = 3;
}

/// An array in the process.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct List {
    pub address: u64,
    pub length: u64,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Orders {
    /// The address of each saved instruction pointer that a thread will go on at. Each thread's own
    /// comes first, and then those that signal handlers return to.
    pub places: List,
    pub threads: u64,
    pub thread_pointers: List,
    /// Of [`KnownModule`]s, those with hooks first.
    pub modules: List,
    /// Texts: a [`crate::message::RunAddress`], the library's path for children, and the arguments.
    pub run: List,
    pub library: List,
    pub command: List,
    pub has_seccomp_filter: u64,
}

/// A file that is mapped in the process, and that the collector has a plan for.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct KnownModule {
    /// Where its dynamic section is in memory.
    pub dynamic_address: u64,
    /// As in [`crate::message::PlanReply`].
    pub id: u32,
    pub has_hooks: u32,
}
