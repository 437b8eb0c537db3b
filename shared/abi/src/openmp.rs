//! OpenMP's constructs, which are named regions.
//!
//! The library knows only where a construct is. So its name is `["", GROUP, Construct]`, and the
//! collector makes the text, such as `omp barrier solver.c:12`.

use bytemuck::{Pod, Zeroable};

pub const GROUP: &str = "OpenMP";

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident $word:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Kind {
            $($(#[$doc])* $kind,)+
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),+];

            /// How its regions' names start.
            pub fn label(self) -> &'static str {
                match self {
                    $(Self::$kind => concat!("omp ", $word),)+
                }
            }
        }
    };
}

kinds! {
    Parallel "parallel",
    Loop "for",
    Sections "sections",
    Task "task",
    /// A later part of an untied task, which is no new task.
    ResumedTask "resumed-task",
    Barrier "barrier",
    /// The first thread's wait at the end of a parallel region.
    Join "join",
    /// Another thread's, which lasts until its next parallel region.
    Idle "idle",
    Taskwait "taskwait",
    Taskgroup "taskgroup",
    Critical "critical",
    Lock "lock",
    Ordered "ordered",
    Atomic "atomic",
    /// Any wait that only a stack has shown.
    Wait "wait",
}

impl Kind {
    #[inline]
    pub fn from_number(number: u8) -> Option<Self> {
        Self::ALL.get(usize::from(number)).copied()
    }

    pub fn of_region(name: &str, group: &str) -> Option<Self> {
        let starts = |kind: &Self| {
            name.strip_prefix(kind.label()).is_some_and(|it| it.is_empty() || it.starts_with(' '))
        };
        Self::ALL.iter().copied().filter(|_| group == GROUP).find(starts)
    }

    /// The others run the program's code.
    pub fn is_wait(self) -> bool {
        self as u8 >= Self::Barrier as u8
    }
}

/// What a construct's address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Anchor {
    Unknown,
    /// The last byte of the call into the runtime.
    Call,
    /// The function that the compiler has made of the construct's body.
    Body,
    /// A function that ends with a jump into the runtime, and so leaves no return address.
    EndOfFunction,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Construct {
    pub kind: u8,
    pub anchor: u8,
    /// An index into [`crate::segment::Control::modules`].
    pub module: u16,
    /// In the module's file.
    pub address: u32,
}

const _: () = assert!(crate::segment::MAX_MODULES <= 1 << u16::BITS);

impl Construct {
    pub fn fields(&self) -> [&[u8]; 3] {
        [b"", GROUP.as_bytes(), bytemuck::bytes_of(self)]
    }

    /// `None` for any other name.
    pub fn of_name(text: &[u8]) -> Option<Self> {
        let rest = text.strip_prefix(b"\0")?.strip_prefix(GROUP.as_bytes())?.strip_prefix(b"\0")?;
        bytemuck::try_pod_read_unaligned(rest).ok()
    }

    pub fn anchor(self) -> Anchor {
        let known = [Anchor::Call, Anchor::Body, Anchor::EndOfFunction];
        known.into_iter().find(|&it| it as u8 == self.anchor).unwrap_or(Anchor::Unknown)
    }
}
