//! What happens when the program enters a hooked function of libc or the loader.
//!
//! Most hooks only observe: they see the arguments, and the function then runs on the program's own
//! frame. The few that need the result wrap the function instead.

use core::ffi::c_int;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use vtop_abi::event::Kind;
use vtop_abi::hook::Hook;
use vtop_abi::note::{Note, Topic};

use crate::arch::{self, Arguments, observer, system};
use crate::link::Link;
use crate::probe::{self, Stall};
use crate::wrappers::{files, heap, waiting};
use crate::{
    backtrace, cuda, descriptors, exec, java, loader, modules, process, sandbox, sites, thread,
    unwind,
};

const CLONE_VM: usize = 0x100;

static ORIGINALS: [AtomicU64; Hook::ALL.len()] = [const { AtomicU64::new(0) }; _];

pub fn entries() -> [u64; Hook::ALL.len()] {
    macro_rules! entries {
        (observed: $($observed:ident),+; $($wrapped:ident => $wrapper:path),+) => {
            |hook| match hook {
                $(Hook::$observed => observer::<{ Hook::$observed as u32 }> as *const () as u64,)+
                $(Hook::$wrapped => $wrapper as *const () as u64,)+
            }
        };
    }
    Hook::ALL.map(entries! {
        observed: LoaderChanged, Exit, Clone, Syscall, Prctl, Longjmp, LongjmpChecked, Dlopen, Dlmopen, Dlsym, Dlvsym, StartMain, Getenv;
        Fork => fork,
        Execve => exec::execve,
        Execveat => exec::execveat,
        Fexecve => exec::fexecve,
        Backtrace => backtrace::backtrace,
        FindObject => unwind::find_object
    })
}

pub fn set_original(hook: u32, address: u64) {
    if let Some(original) = ORIGINALS.get(hook as usize) {
        original.store(address, Relaxed);
    }
}

/// The hooked function as it was.
///
/// # Safety
/// `Function` must be its type, and the hook must be in place.
pub unsafe fn original<Function: Copy>(hook: Hook) -> Function {
    // SAFETY: as the caller promises.
    unsafe { core::mem::transmute_copy(&ORIGINALS[hook as usize].load(Relaxed)) }
}

/// Returns the address to go on at.
pub extern "C" fn observe(call: &mut Arguments) -> u64 {
    let hook = Hook::ALL[call.hook % Hook::ALL.len()];
    let [first, second, third, ..] = call.integers;
    match hook {
        Hook::LoaderChanged => arch::with_vector_registers_saved(loader_changed),
        Hook::Exit => {
            cuda::leaving();
            process::exiting(first);
        }
        // SAFETY: the argument is a C string, which the function is about to read.
        Hook::Getenv if unsafe { cuda::is_injection_variable(first as _) } => {
            return cuda::injection_path as *const () as u64;
        }
        Hook::StartMain => call.integers[5] = crate::plugins::start(call.integers[5]),
        Hook::Clone => {
            cloning(third);
            call.integers[0] = process::watch_clone(first, third);
        }
        Hook::Prctl => sandbox::observe_prctl(first, second, third),
        Hook::Syscall => {
            if let Some(wrapper) = observe_system_call(call) {
                return wrapper;
            }
        }
        Hook::Longjmp | Hook::LongjmpChecked => {
            // SAFETY: the first argument is a `jmp_buf`, which the function is about to read.
            let target = unsafe { arch::jump_target(first as _) };
            probe::jump(target);
            waiting::jump(target);
        }
        // SAFETY: the second argument is a name, which the function is about to read.
        Hook::Dlsym if unsafe { java::is_asked_for(first, second as _) } => {
            return java::find_create as *const () as u64;
        }
        Hook::Dlopen | Hook::Dlmopen | Hook::Dlsym | Hook::Dlvsym => show_real_caller(call),
        Hook::Fork
        | Hook::Getenv
        | Hook::Execve
        | Hook::Execveat
        | Hook::Fexecve
        | Hook::Backtrace
        | Hook::FindObject => {}
    }
    ORIGINALS[hook as usize].load(Relaxed)
}

/// For programs that go round the other hooks with `syscall()`.
fn observe_system_call(call: &Arguments) -> Option<u64> {
    let [number, first, second, third, ..] = call.integers;
    match number {
        system::EXECVE => return Some(exec::system_execve as *const () as u64),
        system::EXECVEAT => return Some(exec::system_execveat as *const () as u64),
        system::EXIT_GROUP => process::exiting(first),
        // The only way out of a strict sandbox.
        system::EXIT if sandbox::is_closed() => process::exiting(first),
        _ if Some(number) == system::FORK => cloning(0),
        system::CLONE => cloning(first),
        // Its flags are behind a pointer that may be bad, and parking is harmless for a thread.
        system::CLONE3 => thread::park(),
        system::PRCTL => sandbox::observe_prctl(first, second, third),
        system::CLOSE => files::forget(first),
        _ if number == system::DUP3 || Some(number) == system::DUP2 => files::forget(second),
        system::CLOSE_RANGE => files::forget_all(),
        system::SECCOMP => sandbox::observe_seccomp(first, second, third),
        _ => {}
    }
    None
}

fn cloning(flags: usize) {
    if flags & CLONE_VM == 0 {
        let recorded = probe::record_with(|now| Note::new(Topic::Fork, 0).at(now));
        arch::thread_local().fork_ticks.set(recorded.map_or(0, |(_, _, ticks)| ticks));
        heap::before_fork();
        thread::park();
        process::expect_children(1);
    }
}

extern "C" fn fork() -> c_int {
    cloning(0);
    // SAFETY: this is the type of `fork`.
    let child = unsafe { original::<extern "C" fn() -> c_int>(Hook::Fork)() };
    if child < 0 {
        process::expect_children(-1);
    } else if child == 0 {
        process::make_sure_of_wipe();
    }
    // A child joins now, before it can lose the means to.
    thread::claim();
    child
}

/// After a tail call these would take the thunk for their caller, and so the runtime's place for
/// that of `$ORIGIN` and `RTLD_NEXT`. The timed call ends here instead.
fn show_real_caller(call: &mut Arguments) {
    if let Some(real) = sites::real_return_address(call.return_address) {
        call.return_address = real;
        probe::record(Kind::Exit, &raw const call.return_address as u64);
    }
}

/// The loader calls the debugger's breakpoint once new modules are mapped, before their constructors.
extern "C" fn loader_changed() {
    if !loader::is_consistent() || sandbox::is_closed() {
        return;
    }
    let area = thread::claim();
    let Some(control) = process::control() else { return };
    let _blocked = thread::SignalsBlocked::new();
    // SAFETY: the loader holds its lock.
    unsafe {
        if modules::forget_unloaded(control) && process::is_following() {
            let _stall = Stall::begin(area);
            descriptors::with_two_spare(|| {
                modules::patch_new(control, Link::connect().as_ref(), c"")
            });
        }
    }
}
