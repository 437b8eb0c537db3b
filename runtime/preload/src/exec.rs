//! Follows `exec` by putting the runtime's variables back into the new environment.
//!
//! `posix_spawn`, `system` and the whole `exec` family end in the functions that are wrapped here,
//! often in a child of `vfork`: on a small stack, and in its parent's memory.

mod leaving;

use core::ffi::{CStr, c_char, c_int, c_long};
use core::mem::MaybeUninit;

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::CWD;
use vtop_abi::environment::with_runtime;
use vtop_abi::hook::Hook;
use vtop_abi::message::kind;
use vtop_abi::program::{self, Obstacle, Verdict};
use vtop_abi::segment::life;

use crate::arch::{self, system};
use crate::hooks::original;
use crate::link::{Link, RUN};
use crate::memory::{self, Mapping, SetAtStart, Text};
use crate::process;

type Path = *const c_char;
type Strings = *const *const c_char;

/// The absolute path of this library.
pub static LIBRARY: SetAtStart<Text<4096>> = SetAtStart::new(Text::new());

const WORDS_ON_STACK: usize = 384;

pub unsafe extern "C" fn execve(path: Path, argv: Strings, envp: Strings) -> c_int {
    // SAFETY: the arguments and the type are those of `execve`.
    unsafe {
        let execve: extern "C" fn(Path, Strings, Strings) -> c_int = original(Hook::Execve);
        leaving::divert(path, argv, &|path, argv| _ = execve(path, argv, envp));
        follow(CWD, path, envp, &|envp| execve(path, argv, envp).into()) as c_int
    }
}

pub unsafe extern "C" fn execveat(
    at: c_int,
    path: Path,
    argv: Strings,
    envp: Strings,
    flags: c_int,
) -> c_int {
    // SAFETY: the arguments and the type are those of `execveat`.
    unsafe {
        let execveat: extern "C" fn(c_int, Path, Strings, Strings, c_int) -> c_int =
            original(Hook::Execveat);
        follow(borrow(at), path, envp, &|envp| execveat(at, path, argv, envp, flags).into())
            as c_int
    }
}

pub unsafe extern "C" fn fexecve(file: c_int, argv: Strings, envp: Strings) -> c_int {
    // SAFETY: the arguments and the type are those of `fexecve`, which refuses a null environment.
    unsafe {
        let fexecve: extern "C" fn(c_int, Strings, Strings) -> c_int = original(Hook::Fexecve);
        let path = if envp.is_null() { core::ptr::null() } else { c"".as_ptr() };
        follow(borrow(file), path, envp, &|envp| fexecve(file, argv, envp).into()) as c_int
    }
}

type SystemCall = unsafe extern "C" fn(usize, ...) -> c_long;

pub unsafe extern "C" fn system_execve(
    _: usize,
    path: Path,
    argv: Strings,
    envp: Strings,
) -> c_long {
    // SAFETY: the arguments are those of `syscall(SYS_execve, ...)`.
    unsafe {
        let call: SystemCall = original(Hook::Syscall);
        follow(CWD, path, envp, &|envp| call(system::EXECVE, path, argv, envp))
    }
}

pub unsafe extern "C" fn system_execveat(
    _: usize,
    at: c_int,
    path: Path,
    argv: Strings,
    envp: Strings,
    flags: c_int,
) -> c_long {
    // SAFETY: the arguments are those of `syscall(SYS_execveat, ...)`.
    unsafe {
        let call: SystemCall = original(Hook::Syscall);
        follow(borrow(at), path, envp, &|envp| call(system::EXECVEAT, at, path, argv, envp, flags))
    }
}

fn borrow(descriptor: c_int) -> BorrowedFd<'static> {
    // SAFETY: it is only read from, and a closed descriptor just makes that fail.
    if descriptor < 0 { CWD } else { unsafe { BorrowedFd::borrow_raw(descriptor) } }
}

/// Calls `exec` with the environment that the program at `path` should get.
unsafe fn follow(
    directory: BorrowedFd<'_>,
    path: Path,
    envp: Strings,
    exec: &dyn Fn(Strings) -> c_long,
) -> c_long {
    // SAFETY: `exec` takes a C string.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) });
    let verdict = (path.filter(|_| process::is_following()))
        .map(|path| (path, program::inspect(directory, path, LIBRARY.get().as_c_str())));
    let mut on_stack = MaybeUninit::<[usize; WORDS_ON_STACK]>::uninit();
    let traced_envp = match verdict {
        // SAFETY: `exec` takes an array of C strings.
        Some((_, Verdict::Traceable)) => unsafe { add_runtime(envp, &mut on_stack) },
        Some((path, Verdict::Untraceable(obstacle))) => {
            tell_untraced(directory, path, obstacle);
            None
        }
        _ => None,
    };
    let children = i32::from(traced_envp.is_some() && !process::owns_memory());
    process::expect_children(children);
    crate::cuda::leaving();
    process::set_life(life::REPLACING);
    let failure = exec(traced_envp.unwrap_or(envp));
    process::set_life(life::RUNNING);
    process::expect_children(-children);
    failure
}

fn tell_untraced(directory: BorrowedFd<'_>, path: &CStr, obstacle: Obstacle) -> Option<()> {
    let file = program::open_regular_file(directory, path).ok().flatten();
    let file = file.as_ref().map(AsFd::as_fd);
    let link = Link::connect()?;
    link.send(kind::UNTRACED, 0, obstacle as u64, path.to_bytes(), file)?;
    link.receive::<u32>().map(drop)
}

/// Builds the new environment in `on_stack` if it fits. Unchanged variables are not copied.
unsafe fn add_runtime(
    envp: Strings,
    on_stack: &mut MaybeUninit<[usize; WORDS_ON_STACK]>,
) -> Option<Strings> {
    // SAFETY: as for `follow`.
    let given = unsafe { memory::strings(envp) };
    let (library, run) = (LIBRARY.get().as_bytes(), RUN.get().as_bytes());
    let (mut pointers, mut text_bytes) = (1, 0);
    with_runtime(given.clone(), library, run, |pieces| {
        pointers += 1;
        if pieces.len() > 1 {
            text_bytes += pieces.iter().map(|piece| piece.len()).sum::<usize>() + 1;
        }
    });
    let bytes = pointers * size_of::<Path>() + text_bytes;
    let array: *mut Path =
        if bytes <= size_of_val(on_stack) { on_stack.as_mut_ptr().cast() } else { scratch(bytes)? };
    // SAFETY: the buffer has room for the pointers and the text that were just counted.
    unsafe {
        let (mut pointer, mut text) = (array, array.add(pointers).cast::<u8>());
        with_runtime(given, library, run, |pieces| {
            if let [unchanged] = pieces {
                pointer.write(unchanged.as_ptr().cast());
            } else {
                pointer.write(text.cast());
                for &byte in pieces.iter().copied().flatten().chain(b"\0") {
                    text.write(byte);
                    text = text.add(1);
                }
            }
            pointer = pointer.add(1);
        });
        pointer.write(core::ptr::null());
    }
    Some(array)
}

fn scratch(bytes: usize) -> Option<*mut Path> {
    let kept = &arch::thread_local().scratch;
    let mapping =
        kept.take().filter(|kept| kept.bytes >= bytes).or_else(|| Mapping::anonymous(bytes))?;
    let address = mapping.address.cast();
    kept.set(Some(mapping));
    Some(address)
}
