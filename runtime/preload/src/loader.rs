//! The loader's list of modules, read the way a debugger reads it (`<link.h>`).

use core::ffi::{CStr, c_char, c_int};
use core::ops::Range;

const DT_NULL: u64 = 0;
const DT_DEBUG: u64 = 21;
const RT_CONSISTENT: c_int = 0;

#[repr(C)]
struct DebugState {
    version: c_int,
    first: *const LinkMap,
    breakpoint: usize,
    state: c_int,
}

#[repr(C)]
pub struct LinkMap {
    pub bias: u64,
    name: *const c_char,
    dynamic: *const [u64; 2],
    next: *const LinkMap,
}

unsafe extern "C" {
    static mut _r_debug: DebugState;
    /// Defined by the linker, for this library.
    static __ehdr_start: u8;
    static _DYNAMIC: u8;
}

impl LinkMap {
    /// Empty for the executable.
    pub fn name(&self) -> &CStr {
        // SAFETY: the loader keeps the name for as long as the entry.
        unsafe { self.name.as_ref().map_or(c"", |name| CStr::from_ptr(name)) }
    }

    /// # Safety
    /// The present name must be longer, writable, and not in use.
    pub unsafe fn rename(&self, name: &[u8]) {
        for (offset, &byte) in name.iter().chain(b"\0").enumerate() {
            // SAFETY: as the caller promises.
            unsafe { self.name.cast_mut().cast::<u8>().add(offset).write(byte) };
        }
    }

    /// The address of its dynamic section, which no two loaded modules share.
    pub fn key(&self) -> u64 {
        self.dynamic as u64
    }

    pub fn is_runtime(&self) -> bool {
        self.dynamic.cast() == &raw const _DYNAMIC
    }
}

/// The library's headers and code. Its data, with the dynamic section, comes after them.
pub fn own_code() -> Range<u64> {
    (&raw const __ehdr_start) as u64..(&raw const _DYNAMIC) as u64
}

/// The loader's own record. An executable that names `_r_debug` has a stale copy under that name.
fn state() -> *const DebugState {
    let by_name = &raw const _r_debug;
    // SAFETY: the first module is the executable, whose dynamic section ends with `DT_NULL`.
    let by_tag = unsafe {
        (*by_name).first.as_ref().and_then(|executable| {
            (0..)
                .map(|index| *executable.dynamic.add(index))
                .take_while(|&[tag, _]| tag != DT_NULL)
                .find(|&[tag, value]| tag == DT_DEBUG && value != 0)
        })
    };
    by_tag.map_or(by_name, |[_, address]| address as _)
}

/// False while the loader is adding or removing modules.
pub fn is_consistent() -> bool {
    // SAFETY: the record is static.
    unsafe { (*state()).state == RT_CONSISTENT }
}

/// The modules of the default namespace, the executable first.
///
/// # Safety
/// The loader's lock must be held, as it is in a constructor and in its call to the debugger.
pub unsafe fn modules<'a>() -> impl Iterator<Item = &'a LinkMap> + Clone {
    // SAFETY: as the caller promises.
    unsafe { core::iter::successors((*state()).first.as_ref(), |module| module.next.as_ref()) }
}
