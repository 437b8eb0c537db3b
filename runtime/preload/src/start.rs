//! Start-up: joins the run and patches the program before any of its code has run.

use core::ffi::{CStr, c_char, c_int};

use rustix::fd::AsFd;
use vtop_abi::environment::LIBRARY_NAME;
use vtop_abi::message::MAX_TEXT_BYTES;
use vtop_abi::visit::LATE_MARK;

use crate::arch::system;
use crate::exec::LIBRARY;
use crate::link::{Link, RUN};
use crate::memory::{self, Text};
use crate::probe::Stall;
use crate::{calibration, environment, loader, modules, process, spawn, thread};

/// # Safety
/// Only for the loader to call.
pub unsafe extern "C" fn constructor(_: c_int, argv: *const *const c_char, envp: *mut *mut c_char) {
    // SAFETY: the loader holds its lock, and passes the program's own arrays. Unless it is late,
    // there is one thread.
    unsafe {
        if !is_late() && !is_second_copy() {
            start(argv, envp);
        }
    }
}

/// A program may be linked with another build than the one that is preloaded. The first then does
/// all the work, and its symbols are the ones that the program finds.
unsafe fn is_second_copy() -> bool {
    // SAFETY: as the caller promises.
    unsafe { loader::modules() }.take_while(|map| !map.is_runtime()).any(|map| {
        map.name().to_bytes().rsplit(|&byte| byte == b'/').next() == Some(LIBRARY_NAME.as_bytes())
    })
}

/// Whether a collector has had the library loaded, and will tell it what to do.
unsafe fn is_late() -> bool {
    // SAFETY: as the caller promises.
    let Some(own) = unsafe { loader::modules() }.find(|map| map.is_runtime()) else { return false };
    let name = own.name().to_bytes();
    let is_late = name.windows(LATE_MARK.len()).any(|part| part == LATE_MARK.as_bytes());
    // A debugger would take the name of a descriptor for one of its own, and might hang on it.
    if is_late && name.starts_with(b"/proc/") && name.len() > LIBRARY_NAME.len() {
        // SAFETY: the loader has made this copy of the name on the heap.
        unsafe { own.rename(LIBRARY_NAME.as_bytes()) };
    }
    is_late
}

unsafe fn start(argv: *const *const c_char, envp: *mut *mut c_char) -> Option<()> {
    let mut printed = [0; 512];
    // SAFETY: this is the constructor, so the loader's list stands still too.
    let (command, program) = unsafe {
        let given = environment::remove_own_variables(envp);
        LIBRARY
            .set(|path| absolute(loader::modules().find(|map| map.is_runtime())?.name(), path))?;
        let run = given.or_else(|| spawn::collector(envp.cast(), &mut printed))?;
        RUN.set(|text| text.push(run))?;
        (
            command_line(memory::strings(argv)),
            (*argv).as_ref().map_or(c"", |name| CStr::from_ptr(name)),
        )
    };
    // Without /proc, the first argument is the best guess. The collector checks it.
    let (path, executable) = [c"/proc/self/exe", program]
        .into_iter()
        .find_map(|path| Some((path, modules::open(path)?)))
        .unzip();
    let link = Link::connect()?;
    process::start(&link, executable.as_ref().map(AsFd::as_fd), command.as_bytes())?;
    drop(executable);

    let area = thread::claim()?;
    let control = process::control()?;
    let _stall = Stall::begin(Some(area));
    // SAFETY: as above.
    unsafe { modules::patch_new(control, Some(&link), path.unwrap_or_default()) };
    calibration::measure(control, area);
    Some(())
}

fn absolute<const N: usize>(path: &CStr, text: &mut Text<N>) -> Option<()> {
    if !path.to_bytes().starts_with(b"/") {
        let mut directory = [0u8; N];
        // SAFETY: the buffer has the length that is passed.
        unsafe { system::call(system::GETCWD, [directory.as_mut_ptr() as usize, N, 0, 0]) };
        text.push(CStr::from_bytes_until_nul(&directory).ok()?.to_bytes())?;
        text.push(b"/")?;
    }
    text.push(path.to_bytes())
}

/// As many whole arguments as fit, each with its terminator.
fn command_line<'a>(mut arguments: impl Iterator<Item = &'a [u8]>) -> Text<MAX_TEXT_BYTES> {
    let mut text = Text::new();
    arguments.try_for_each(|argument| text.push(argument).and_then(|()| text.push(b"\0")));
    text
}
