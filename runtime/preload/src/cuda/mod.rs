//! GPU activity, through CUPTI. See [`vtop_abi::gpu`].
//!
//! The driver and NVTX each load the tool that a variable names. The hook on `getenv` names this
//! library when the variable is not set, so the program's environment stays as it is.

mod buffers;
mod cupti;
mod devices;
mod flusher;
mod launches;
mod nvtx;
mod search;

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use vtop_abi::gpu::{Gpu, State, kind};
use vtop_abi::hook::Hook;
use vtop_abi::nvidia::CUPTI_ERROR_OUT_OF_MEMORY;

use self::cupti::{Cupti, check};
use self::flusher::Order;
use crate::exec::LIBRARY;
use crate::libraries::{self, Library};
use crate::memory::is_text;
use crate::wrappers::Wrapped;
use crate::{arch, hooks, process, thread};

const DRIVER_VARIABLE: &CStr = c"CUDA_INJECTION64_PATH";
const NVTX_VARIABLE: &CStr = c"NVTX_INJECTION64_PATH";

static IS_LATE: AtomicBool = AtomicBool::new(false);

fn shared() -> Option<&'static Gpu> {
    Some(&process::control()?.gpu)
}

fn change_state(gpu: &Gpu, from: State, to: State) -> bool {
    gpu.state.compare_exchange(from as u32, to as u32, AcqRel, Acquire).is_ok()
}

/// For the hook on `getenv`.
///
/// # Safety
/// `name` must be a C string.
pub unsafe fn is_injection_variable(name: *const c_char) -> bool {
    // SAFETY: as the caller promises.
    unsafe { is_text(name, DRIVER_VARIABLE) || is_text(name, NVTX_VARIABLE) }
}

/// Takes the place of `getenv` for those two.
pub extern "C" fn injection_path(name: *const c_char) -> *const c_char {
    // SAFETY: this is the type of `getenv`, and the hook has read all of `name`.
    let (given, is_driver) = unsafe {
        let getenv = hooks::original::<extern "C" fn(*const c_char) -> *const c_char>(Hook::Getenv);
        (getenv(name), CStr::from_ptr(name) == DRIVER_VARIABLE)
    };
    let Some(gpu) = thread::claim().and(shared()).filter(|_| process::is_following()) else {
        return given;
    };
    if given.is_null() && gpu.state.load(Relaxed) != State::Forbidden as u32 {
        return LIBRARY.get().as_c_str().as_ptr();
    }
    if is_driver {
        change_state(gpu, State::Unused, State::OtherTool);
    }
    given
}

/// The driver calls it from `cuInit`.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    libraries::as_own_work(start);
    1
}

/// After a late join. The driver may have started, and then will not ask for a tool again.
pub fn expect_running_driver() {
    IS_LATE.store(true, Relaxed);
}

/// For the timed path of a launch or a wait, which is a safe place to start a thread.
#[inline]
pub fn start_if_late() {
    extern "C" fn spawn() {
        if IS_LATE.swap(false, Relaxed) {
            libraries::spawn(|| {
                if devices::is_driver_running() {
                    flusher::await_end();
                    start();
                }
            });
        }
    }
    if IS_LATE.load(Relaxed) {
        arch::with_vector_registers_saved(spawn);
    }
}

fn start() -> Option<()> {
    let gpu = shared().filter(|gpu| change_state(gpu, State::Unused, State::Starting))?;
    let (state, detail) = trace(gpu).err().unwrap_or((State::Tracing, 0));
    gpu.detail.store(detail, Relaxed);
    gpu.state.store(state as u32, Release);
    Some(())
}

fn trace(gpu: &Gpu) -> Result<(), (State, u32)> {
    let cupti = Cupti::load(search::find_cupti(gpu).ok_or((State::NoLibrary, 0))?)?;
    let refused = |error| (State::Refused, error);
    // While another subscriber has CUPTI, any further call would disturb it.
    launches::subscribe(cupti).map_err(refused)?;
    check((cupti.register_callbacks)(buffers::request, buffers::complete))
        .and_then(|()| check((cupti.enable)(kind::CONCURRENT_KERNEL)))
        .and_then(|()| flusher::spawn().ok_or(CUPTI_ERROR_OUT_OF_MEMORY))
        .inspect_err(|_| stop(cupti))
        .map_err(refused)?;
    // A device may lack any of the others.
    for &kind in &kind::TRACED[1..] {
        (cupti.enable)(kind);
    }
    type AtExit = extern "C" fn(extern "C" fn(), usize, usize) -> c_int;
    // SAFETY: this is its type. The handler may ignore its argument.
    if let Some(at_exit) = unsafe { Library::GLOBAL.find::<AtExit>(c"__cxa_atexit") } {
        at_exit(finish, 0, 0);
    }
    Ok(())
}

fn stop(cupti: &Cupti) {
    for kind in kind::TRACED.into_iter().chain([kind::DRIVER]) {
        (cupti.disable)(kind);
    }
    launches::unsubscribe(cupti);
}

/// For `exit`, which is about to take CUPTI apart.
extern "C" fn finish() {
    libraries::as_own_work(|| flusher::give(Order::Finish));
}

/// For `_exit` and `exec`, which run no handlers. The second may yet fail.
pub fn leaving() {
    if flusher::tracing().is_some() && process::owns_memory() {
        flusher::give(Order::Hurry);
    }
}

/// Wraps the calls with which a program starts to use CUPTI, which serves one client at a time.
pub extern "C" fn yield_cupti(a: usize, b: usize, c: usize, d: usize, call: Wrapped) -> usize {
    if let Some(gpu) = shared().filter(|_| !thread::is_uncounted())
        && !change_state(gpu, State::Unused, State::Yielded)
    {
        libraries::as_own_work(|| flusher::give(Order::Yield));
    }
    call.run([a, b, c, d, 0, 0])
}
