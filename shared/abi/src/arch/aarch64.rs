//! aarch64. A stub, with its fixups in angle brackets:
//!
//! ```text
//! stub:    stp   x16, x17, [sp, #-32]!
//!          mrs   x16, tpidr_el0
//!          add   x16, x16, <ThreadPointerOffset>      ; and its low half in the next
//!          ldr   x16, [x16, ..]                       ; the thread's area
//!          add   x16, x16, <SlotOffset>               ; likewise
//!          add   x16, x16, ..
//!          mov   w17, #-1
//!          ldadd w17, w17, [x16]                      ; a signal must not come in between
//!          sub   w17, w17, #1
//!          tbnz  w17, #31, timed
//! landing: ldp   x16, x17, [sp], #32
//!          ...the displaced instructions...
//!          b     <Module>
//!
//! timed:   adr   x17, record
//!          adrp  x16, Imports
//!          ldr   x16, [x16, timed_entry]
//!          br    x16
//! record:  .long <SlotOffset>, landing - record       ; plus COUNT_ONLY where it applies
//! ```
//!
//! A wrapper gets the displaced instructions in d0, and from its [`WrapperFrame`] the return slot in d1.

use crate::wrapper::Wrapper;

pub const ELF_MACHINE: u16 = 183;
pub const AUDIT_ARCH: u32 = 0xc000_00b7;
/// What a stub pushes. The upper half is left for the runtime.
pub const STUB_FRAME_BYTES: u32 = 32;
pub const WRAPPER_FRAMES: usize = WrapperFrame::ALL.len();

/// See [`crate::seccomp::USED`].
pub const USED_SYSTEM_CALLS: &[u32] = &[
    10,  // fgetxattr
    48,  // faccessat
    56,  // openat
    57,  // close
    63,  // read
    67,  // pread64
    78,  // readlinkat
    79,  // newfstatat
    80,  // fstat
    101, // nanosleep
    113, // clock_gettime
    135, // rt_sigprocmask
    139, // rt_sigreturn
    172, // getpid
    174, // getuid
    175, // geteuid
    176, // getgid
    177, // getegid
    178, // gettid
    198, // socket
    203, // connect
    204, // getsockname
    205, // getpeername
    208, // setsockopt
    209, // getsockopt
    211, // sendmsg
    212, // recvmsg
    215, // munmap
    216, // mremap
    222, // mmap
    226, // mprotect
    233, // madvise
    261, // prlimit64
];

/// A function of the runtime that stores the return address, and calls the wrapper in x17.
#[derive(Clone, Copy)]
pub enum WrapperFrame {
    Short,
    /// It also hands on five arguments from the stack.
    Long,
}

impl WrapperFrame {
    pub const ALL: [Self; 2] = [Self::Short, Self::Long];

    pub fn of(wrapper: Wrapper) -> Option<Self> {
        use Wrapper::*;
        match wrapper {
            OmptNoteFork | OmptNoteGompParallel | OmptNoteTaskAlloc | OmptNoteGompTask
            | OmptNoteTest => None,
            GompParallel | GompParallelLoop | GompParallelSections | GompTask | GompLoop
            | GompSections | Mpi => Some(Self::Long),
            _ => Some(Self::Short),
        }
    }
}

/// The counter runs at 25 MHz on one machine and at 1 GHz on the next. Shifted by this much, it makes
/// two to four ticks a nanosecond on all.
#[expect(unsafe_code, reason = "reads a system register")]
pub fn counter_shift() -> u32 {
    let hertz: u64;
    // SAFETY: Linux lets every process read it.
    unsafe {
        core::arch::asm!("mrs {}, cntfrq_el0", out(reg) hertz, options(pure, nomem, nostack))
    };
    (hertz as u32).leading_zeros() % u32::BITS
}

/// Adds to the field that `bytes` starts with: a branch, an `adrp`, a plain word, or the 24 bits of an
/// `add` and the `add` or `ldr` after it. Distances wrap around, since their reach has been seen to.
pub(crate) fn add_to_field(bytes: &mut [u8], addend: u64) -> Option<()> {
    const ADD: u32 = 0x91;
    let (words, _) = bytes.as_chunks_mut();
    let (first, rest) = words.split_first_mut()?;
    let word = u32::from_le_bytes(*first);
    let linked = match word >> 24 {
        0x14..=0x17 | 0x94..=0x97 => {
            with_bits(word, 0, 26, word.wrapping_add((addend >> 2) as u32))
        }
        0x90 | 0xb0 | 0xd0 | 0xf0 => {
            let pages = (word >> 5 << 2 | word >> 29 & 3).wrapping_add((addend >> 12) as u32);
            with_bits(with_bits(word, 29, 2, pages), 5, 19, pages >> 2)
        }
        ADD => {
            let second = rest.first_mut()?;
            let low = u32::from_le_bytes(*second);
            let scale = if low >> 24 == ADD { 0 } else { 3 };
            let present = (word >> 10 & 0xfff) << 12 | (low >> 10 & 0xfff) << scale;
            let sum = addend.checked_add(present.into()).filter(|&sum| sum < 1 << 24)? as u32;
            *second = with_bits(low, 10, 12, (sum & 0xfff) >> scale).to_le_bytes();
            with_bits(word, 10, 12, sum >> 12)
        }
        _ => word.wrapping_add(addend as u32),
    };
    *first = linked.to_le_bytes();
    Some(())
}

/// `word` with the low `count` bits of `value` from bit `at` on.
pub const fn with_bits(word: u32, at: u32, count: u32, value: u32) -> u32 {
    let mask = ((1 << count) - 1) << at;
    word & !mask | value << at & mask
}
