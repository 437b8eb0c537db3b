//! Calls into libc and other libraries, for the sources that cannot do without: never from a probe.
//!
//! Nothing is imported, so a program without those sources pays nothing. The way in is the loader's
//! own `dlopen` and `dlsym`, which are hooked anyway.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr;

use vtop_abi::hook::Hook;
use vtop_abi::note::{Note, Topic};

use crate::hooks;
use crate::loader::LinkMap;
use crate::probe::{self, Stall};
use crate::thread::{SignalsBlocked, Uncounted};

const RTLD_NOW: c_int = 2;
const RTLD_NOLOAD: c_int = 4;

/// A library that stays loaded.
#[derive(Clone, Copy)]
pub struct Library(*mut c_void);

impl Library {
    /// All that the program's own symbols are looked up in.
    pub const GLOBAL: Self = Self(ptr::null_mut());
    /// The same, from the library after this one on.
    pub const NEXT: Self = Self(ptr::without_provenance_mut(usize::MAX));

    pub fn from_handle(handle: *mut c_void) -> Self {
        Self(handle)
    }

    pub fn open(path: &CStr) -> Option<Self> {
        Self::open_with(path, RTLD_NOW)
    }

    /// The error is the loader's message, which lasts until it is next called.
    pub fn open_or_explain(path: &CStr) -> Result<Self, &'static CStr> {
        // SAFETY: this is its type.
        let dlerror = unsafe { Self::GLOBAL.find::<extern "C" fn() -> *const c_char>(c"dlerror") };
        let library = Self::call_dlopen(path, RTLD_NOW).filter(|library| !library.is_null());
        library.map(Self).ok_or_else(|| {
            let message = dlerror.map(|dlerror| dlerror()).filter(|message| !message.is_null());
            // SAFETY: it is a C string.
            message.map_or(c"it cannot be loaded", |message| unsafe { CStr::from_ptr(message) })
        })
    }

    /// Only one that is loaded already.
    pub fn loaded(path: &CStr) -> Option<Self> {
        Self::open_with(path, RTLD_NOW | RTLD_NOLOAD)
    }

    fn open_with(path: &CStr, flags: c_int) -> Option<Self> {
        Some(Self(clear_error_if_null(Self::call_dlopen(path, flags)?)?))
    }

    fn call_dlopen(path: &CStr, flags: c_int) -> Option<*mut c_void> {
        type Dlopen = Option<extern "C" fn(*const c_char, c_int) -> *mut c_void>;
        // SAFETY: this is its type, and it is null unless hooked.
        let dlopen = unsafe { hooks::original::<Dlopen>(Hook::Dlopen) }?;
        Some(dlopen(path.as_ptr(), flags))
    }

    /// # Safety
    /// `Pointer` must be the type of the symbol's address.
    pub unsafe fn find<Pointer: Copy>(self, name: &CStr) -> Option<Pointer> {
        let address = clear_error_if_null(self.look_up(name)?)?;
        // SAFETY: as the caller promises.
        Some(unsafe { core::mem::transmute_copy(&address) })
    }

    /// The file that it was loaded from.
    pub fn path(self) -> Option<&'static CStr> {
        // SAFETY: glibc's handle is the library's entry in the loader's list, as `dlinfo` confirms.
        Some(unsafe { self.0.cast::<LinkMap>().as_ref() }?.name())
    }

    fn look_up(self, name: &CStr) -> Option<*mut c_void> {
        type Dlsym = Option<extern "C" fn(*mut c_void, *const c_char) -> *mut c_void>;
        // SAFETY: as for `dlopen`.
        Some(unsafe { hooks::original::<Dlsym>(Hook::Dlsym) }?(self.0, name.as_ptr()))
    }
}

/// The program must not find vtop's failure in `dlerror`.
fn clear_error_if_null(result: *mut c_void) -> Option<*mut c_void> {
    if !result.is_null() {
        return Some(result);
    }
    // Looking anything up clears it.
    Library::GLOBAL.look_up(c"dlerror");
    None
}

/// Runs `work` as vtop's own: its time and calls are not the program's, and nor are the threads
/// that it starts.
pub fn as_own_work<T>(work: impl FnOnce() -> T) -> T {
    let _stall = Stall::begin(probe::area().map(|(_, area)| area));
    let _uncounted = Uncounted::begin();
    work()
}

/// Leaves this thread out of the profile for good.
pub fn disown_thread() {
    probe::record_with(|now| Note::new(Topic::OwnThread, 0).at(now));
    core::mem::forget(Uncounted::begin());
}

/// Starts a detached thread that takes no signals and is not part of the profile.
pub fn spawn(body: fn()) -> Option<()> {
    type Start = extern "C" fn(*const ()) -> usize;
    extern "C" fn start(body: *const ()) -> usize {
        disown_thread();
        let _ = rustix::thread::set_name(c"vtop");
        // SAFETY: it is the argument of `spawn`.
        (unsafe { core::mem::transmute::<*const (), fn()>(body) })();
        0
    }
    as_own_work(|| {
        // SAFETY: these are their types in <pthread.h>.
        let (create, detach) = unsafe {
            type Create = extern "C" fn(&mut usize, usize, Start, *const ()) -> c_int;
            let create = Library::GLOBAL.find::<Create>(c"pthread_create")?;
            (create, Library::GLOBAL.find::<extern "C" fn(usize) -> c_int>(c"pthread_detach")?)
        };
        let (_blocked, mut thread) = (SignalsBlocked::new(), 0);
        (create(&mut thread, 0, start, body as *const ()) == 0 && detach(thread) == 0).then_some(())
    })
}
