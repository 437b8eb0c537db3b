//! What the runtime asks of the collector, in packets over a connection that it closes at once.
//!
//! The collector listens at a path and under the same name in the abstract namespace. The first
//! survives a new network namespace, the second `chroot` and `setuid`. As anyone can reach an
//! abstract socket, every request carries the run's secret and the runtime checks who answers.

use bytemuck::{Pod, Zeroable};

use crate::segment::Geometry;

pub const TOKEN_BYTES: usize = 32;
/// The longest text that may follow a request.
pub const MAX_TEXT_BYTES: usize = 1024;

/// How to reach a run: `TOKEN:UID:PATH`, the value of [`crate::environment::RUN_VARIABLE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunAddress<'a> {
    pub token: &'a [u8; TOKEN_BYTES],
    pub uid: u32,
    pub path: &'a [u8],
}

impl<'a> RunAddress<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let mut parts = text.splitn(3, |&byte| byte == b':');
        Some(Self {
            token: parts.next()?.try_into().ok()?,
            uid: str::from_utf8(parts.next()?).ok()?.parse().ok()?,
            path: parts.next()?,
        })
    }
}

/// The values of [`Request::kind`].
pub mod kind {
    /// A new image, with its executable's descriptor, and its arguments as the text. `value` is the
    /// process's own id, and `detail` its limit on address space. Answered by a [`super::SegmentReply`].
    pub const STARTED: u32 = 1;
    /// The same from a forked child, without a descriptor, and with a [`super::Birth`] as the text.
    pub const FORKED: u32 = 2;
    /// A module's descriptor, or none for the vdso. `value` is the address in the file of its
    /// dynamic section. Answered by a [`super::PlanReply`].
    pub const PLAN: u32 = 3;
    /// The program in the text is about to run without the runtime. It comes with the program's
    /// descriptor, and `detail` is the [`crate::program::Obstacle`]. A zero answers it, so that the
    /// run cannot end before it has heard.
    pub const UNTRACED: u32 = 4;
    /// `value` is a [`crate::user::Verb`]. Answered by a [`crate::user::Answer`].
    pub const ASK: u32 = 32;
    /// As [`PLAN`], for the [`crate::visit::KnownModule`] whose id is `value`.
    pub const KNOWN_PLAN: u32 = 16;
    /// A Java machine has started. It comes with a descriptor of the process's memory, and is
    /// answered by [`crate::java::Patterns`].
    pub const JAVA: u32 = 17;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Request {
    pub version: u32,
    pub kind: u32,
    pub token: [u8; TOKEN_BYTES],
    pub value: u64,
    pub detail: u64,
}

/// What a forked child takes over from its parent.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Birth {
    /// The ticks of the parent's [`crate::note::Topic::Fork`].
    pub fork_ticks: u64,
    pub parent_image: u64,
    pub geometry: Geometry,
}

/// Comes with the segment's descriptor. Without one, the process is not to be traced.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SegmentReply {
    pub image: u32,
    pub geometry: Geometry,
    /// Zero if the processor's counter is unstable, and ticks are to be `CLOCK_MONOTONIC_RAW`.
    pub counter_is_stable: u32,
}

/// Comes with a descriptor of the plan. Without one, the module is to be left alone.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct PlanReply {
    /// The same for the same file throughout a run.
    pub module: u32,
    pub slots: u32,
    pub plan_bytes: u64,
    /// The same for the same plan, also in another run.
    pub fingerprint: u64,
}
