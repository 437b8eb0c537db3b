//! System calls that `rustix` does not offer without a C library, and the numbers of those that the
//! runtime watches or makes. [`vtop_abi::seccomp::USED`] lists all that it makes.

use core::arch::asm;
use core::ffi::CStr;

pub const CLOSE: usize = 3;
pub const RT_SIGPROCMASK: usize = 14;
pub const RT_SIGRETURN: usize = 15;
pub const DUP2: Option<usize> = Some(33);
pub const NANOSLEEP: usize = 35;
pub const GETSOCKNAME: usize = 51;
pub const GETPEERNAME: usize = 52;
pub const CLONE: usize = 56;
pub const FORK: Option<usize> = Some(57);
pub const EXECVE: usize = 59;
pub const EXIT: usize = 60;
pub const WAIT4: usize = 61;
pub const GETCWD: usize = 79;
pub const PRCTL: usize = 157;
pub const CLOCK_GETTIME: usize = 228;
pub const EXIT_GROUP: usize = 231;
pub const DUP3: usize = 292;
pub const SECCOMP: usize = 317;
pub const EXECVEAT: usize = 322;
pub const CLONE3: usize = 435;
pub const CLOSE_RANGE: usize = 436;

/// Returns the result, or the negated error number.
///
/// # Safety
/// The arguments must be valid for the call.
#[inline]
pub unsafe fn call(number: usize, arguments: [usize; 4]) -> isize {
    let result;
    // SAFETY: as the caller promises.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arguments[0],
            in("rsi") arguments[1],
            in("rdx") arguments[2],
            in("r10") arguments[3],
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Returns the length, or the negated error number.
pub fn read_link(link: &CStr, target: &mut [u8]) -> isize {
    const READLINK: usize = 89;
    let (link, buffer) = (link.as_ptr() as usize, target.as_mut_ptr() as usize);
    // SAFETY: the buffer has the length that is passed.
    unsafe { call(READLINK, [link, buffer, target.len(), 0]) }
}

/// `rustix` has no answer where the peer is outside this pid namespace, and so has no pid.
pub fn peer_uid(socket: i32) -> Option<u32> {
    const GETSOCKOPT: isize = 55;
    const SOL_SOCKET: usize = 1;
    const SO_PEERCRED: usize = 17;
    let mut credentials = [0u32; 3];
    let mut bytes = size_of_val(&credentials) as u32;
    let result: isize;
    // SAFETY: the buffer has the length that is passed.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") GETSOCKOPT => result,
            in("rdi") socket,
            in("rsi") SOL_SOCKET,
            in("rdx") SO_PEERCRED,
            in("r10") &raw mut credentials,
            in("r8") &raw mut bytes,
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    let [_pid, uid, _gid] = credentials;
    (result == 0).then_some(uid)
}

/// Runs `work` on a thread that has a copy of the table of descriptors, and this thread's stack and
/// TLS. This one sleeps meanwhile. If no thread can be made, `work` is not run.
pub fn on_thread_with_own_descriptors(mut work: &mut dyn FnMut()) {
    /// `CLONE_VM`, `CLONE_FS`, `CLONE_SIGHAND`, `CLONE_VFORK` and `CLONE_THREAD`.
    const FLAGS: usize = 0x100 | 0x200 | 0x800 | 0x4000 | 0x10000;
    extern "C" fn run(work: &mut &mut dyn FnMut()) {
        work();
    }
    // SAFETY: the new thread uses only the stack below this frame, and never leaves the block.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r9",
            "call {run}",
            "mov eax, {exit}",
            "xor edi, edi",
            "syscall",
            "2:",
            run = sym run,
            exit = const EXIT,
            inlateout("rax") CLONE => _,
            in("rdi") FLAGS,
            in("rsi") 0,
            in("r9") &raw mut work,
            clobber_abi("C"),
        );
    }
}
