//! Starts a collector, for a program that was given the library by a plain `LD_PRELOAD`.

use core::ffi::{CStr, c_char};
use core::ptr;

use rustix::fd::AsRawFd;
use rustix::io::{read, retry_on_intr};
use rustix::pipe::{PipeFlags, pipe_with};

use crate::arch::system;
use crate::exec::LIBRARY;
use crate::memory::Text;
use crate::process;

const STDOUT: usize = 1;
const SIGCHLD: usize = 17;
const WAIT_FOR_ANY_KIND: usize = 0x4000_0000;
const INTERRUPTED: isize = -4;
const INVALID: isize = -22;

/// Returns the run's address, which is the first line that the collector prints. If it cannot start,
/// it says why on stderr. It reads the `VTOP_*` variables itself.
///
/// # Safety
/// `envp` must be a null-terminated array of C strings, and the process must have one thread.
pub unsafe fn collector(envp: *const *const c_char, line: &mut [u8]) -> Option<&[u8]> {
    let mut beside_library = Text::<4096>::new();
    let library = LIBRARY.get().as_bytes();
    beside_library.push(library.get(..=library.iter().rposition(|&byte| byte == b'/')?)?)?;
    beside_library.push(b"vtop")?;
    let pid = decimal(process::own_pid());
    let (output, input) = pipe_with(PipeFlags::CLOEXEC).ok()?;

    let exec = |path: &CStr, arguments: &[*const c_char]| {
        let arguments = [path.as_ptr() as usize, arguments.as_ptr() as usize, envp as usize, 0];
        // SAFETY: both arrays end with a null pointer.
        unsafe { system::call(system::EXECVE, arguments) };
    };
    // SAFETY: the children only make system calls. The first sends no signal when it ends, and the
    // second is an orphan at once, so the program learns of neither.
    unsafe {
        let child = match system::call(system::CLONE, [0; 4]) {
            // qemu-user insists on the signal.
            INVALID => system::call(system::CLONE, [SIGCHLD, 0, 0, 0]),
            child => child,
        };
        if child == 0 {
            if system::call(system::CLONE, [SIGCHLD, 0, 0, 0]) == 0 {
                system::call(system::DUP3, [input.as_raw_fd() as usize, STDOUT, 0, 0]);
                let words = [c"env", c"vtop", c"collect", c"--preloaded"].map(CStr::as_ptr);
                let argv =
                    [words[0], words[1], words[2], words[3], pid.as_ptr().cast(), ptr::null()];
                exec(beside_library.as_c_str(), &argv[1..]);
                exec(c"/usr/bin/env", &argv);
            }
            system::call(system::EXIT_GROUP, [0; 4]);
        }
        let wait = [usize::try_from(child).ok()?, 0, WAIT_FOR_ANY_KIND, 0];
        while system::call(system::WAIT4, wait) == INTERRUPTED {}
    }
    drop(input);
    // It is printed in one write, far below the size that a pipe keeps together.
    let bytes = retry_on_intr(|| read(&output, &mut *line)).ok()?;
    line.get(..bytes)?.split(|&byte| byte == b'\n').next().filter(|line| !line.is_empty())
}

/// With leading zeroes and a terminator.
pub fn decimal(mut number: u32) -> [u8; 11] {
    let mut text = [0; 11];
    for digit in text.iter_mut().rev().skip(1) {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
    text
}
