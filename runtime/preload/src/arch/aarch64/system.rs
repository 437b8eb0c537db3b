//! System calls that `rustix` does not offer without a C library, and the numbers of those that the
//! runtime watches or makes. [`vtop_abi::seccomp::USED`] lists all that it makes.

use core::arch::asm;
use core::ffi::CStr;

pub const GETCWD: usize = 17;
pub const DUP3: usize = 24;
pub const CLOSE: usize = 57;
pub const EXIT: usize = 93;
pub const EXIT_GROUP: usize = 94;
pub const NANOSLEEP: usize = 101;
pub const CLOCK_GETTIME: usize = 113;
pub const RT_SIGPROCMASK: usize = 135;
pub const RT_SIGRETURN: usize = 139;
pub const PRCTL: usize = 167;
pub const GETSOCKNAME: usize = 204;
pub const GETPEERNAME: usize = 205;
pub const CLONE: usize = 220;
pub const EXECVE: usize = 221;
pub const WAIT4: usize = 260;
pub const SECCOMP: usize = 277;
pub const EXECVEAT: usize = 281;
pub const CLONE3: usize = 435;
pub const CLOSE_RANGE: usize = 436;
/// Only older processors have these.
pub const FORK: Option<usize> = None;
pub const DUP2: Option<usize> = None;

/// Returns the result, or the negated error number.
///
/// # Safety
/// The arguments must be valid for the call.
#[inline]
pub unsafe fn call(number: usize, [a, b, c, d]: [usize; 4]) -> isize {
    // SAFETY: as the caller promises.
    unsafe { call_with_five(number, [a, b, c, d, 0]) }
}

#[inline]
unsafe fn call_with_five(number: usize, arguments: [usize; 5]) -> isize {
    let result;
    // SAFETY: as the caller promises.
    unsafe {
        asm!(
            "svc #0",
            in("x8") number,
            inlateout("x0") arguments[0] => result,
            in("x1") arguments[1],
            in("x2") arguments[2],
            in("x3") arguments[3],
            in("x4") arguments[4],
            options(nostack),
        );
    }
    result
}

/// Returns the length, or the negated error number.
pub fn read_link(link: &CStr, target: &mut [u8]) -> isize {
    const READLINKAT: usize = 78;
    const AT_FDCWD: usize = -100isize as usize;
    let (link, buffer) = (link.as_ptr() as usize, target.as_mut_ptr() as usize);
    // SAFETY: the buffer has the length that is passed.
    unsafe { call(READLINKAT, [AT_FDCWD, link, buffer, target.len()]) }
}

/// `rustix` has no answer where the peer is outside this pid namespace, and so has no pid.
pub fn peer_uid(socket: i32) -> Option<u32> {
    const GETSOCKOPT: usize = 209;
    const SOL_SOCKET: usize = 1;
    const SO_PEERCRED: usize = 17;
    let mut credentials = [0u32; 3];
    let mut bytes = size_of_val(&credentials) as u32;
    let (buffer, length) = (&raw mut credentials as usize, &raw mut bytes as usize);
    let arguments = [socket as usize, SOL_SOCKET, SO_PEERCRED, buffer, length];
    // SAFETY: the buffer has the length that is passed.
    let result = unsafe { call_with_five(GETSOCKOPT, arguments) };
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
            "svc #0",
            "cbnz x0, 2f",
            "mov x0, x9",
            "bl {run}",
            "mov x8, #{exit}",
            "mov x0, #0",
            "svc #0",
            "2:",
            run = sym run,
            exit = const EXIT,
            in("x8") CLONE,
            in("x0") FLAGS,
            in("x1") 0usize,
            in("x9") &raw mut work,
            clobber_abi("C"),
        );
    }
}
