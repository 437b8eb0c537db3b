//! x86-64. A stub, with its fixups in angle brackets:
//!
//! ```text
//! stub:   push rax
//!         mov  rax, fs:[<ThreadPointerOffset>]        ; the thread's area
//!         dec  dword [rax + <SlotOffset>]
//!         pop  rax
//!         js   timed
//! resume: ...the displaced instructions...
//!         jmp  <Module>
//!
//! timed:  push rax
//!         push rdi
//!         mov  edi, <SlotOffset>                      ; plus COUNT_ONLY where it applies
//!         lea  rax, [rip + resume]
//!         jmp  [rip + Imports::timed_entry]
//! ```
//!
//! A wrapped function goes on like this:
//!
//! ```text
//! resume:   lea  r11, [rip + original]
//!           movq xmm0, r11
//!           movq xmm1, rsp
//!           jmp  [rip + Imports::wrappers[n]]
//!           Preamble
//! original: ...the displaced instructions...
//! ```

pub const ELF_MACHINE: u16 = 62;
pub const AUDIT_ARCH: u32 = 0xc000_003e;
/// A wrapper finds the return address in memory as it is.
pub const WRAPPER_FRAMES: usize = 0;

/// See [`crate::seccomp::USED`].
pub const USED_SYSTEM_CALLS: &[u32] = &[
    0,   // read
    2,   // open
    3,   // close
    5,   // fstat
    9,   // mmap
    10,  // mprotect
    11,  // munmap
    14,  // rt_sigprocmask
    15,  // rt_sigreturn
    17,  // pread64
    21,  // access
    25,  // mremap
    28,  // madvise
    35,  // nanosleep
    39,  // getpid
    41,  // socket
    42,  // connect
    46,  // sendmsg
    47,  // recvmsg
    51,  // getsockname
    52,  // getpeername
    54,  // setsockopt
    55,  // getsockopt
    89,  // readlink
    102, // getuid
    104, // getgid
    107, // geteuid
    108, // getegid
    186, // gettid
    193, // fgetxattr
    228, // clock_gettime
    257, // openat
    262, // newfstatat
    302, // prlimit64
];

/// Adds to the 32 bits that `bytes` starts with, wrapping around.
#[inline]
pub(crate) fn add_to_field(bytes: &mut [u8], addend: u64) -> Option<()> {
    let field = bytes.first_chunk_mut()?;
    *field = u32::from_le_bytes(*field).wrapping_add(addend as u32).to_le_bytes();
    Some(())
}
