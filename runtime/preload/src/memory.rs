//! Memory without a heap: mappings, and values that are set once at start-up.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char, c_void};

use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};
use vtop_abi::MAP_ALIGN;

pub const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// A mapping that is removed when it is dropped.
pub struct Mapping {
    pub address: *mut c_void,
    pub bytes: usize,
}

impl Mapping {
    pub fn anonymous(bytes: usize) -> Option<Self> {
        Self::anonymous_near(0, bytes)
    }

    /// The kernel takes `hint` if there is room, and otherwise picks a place.
    pub fn anonymous_near(hint: u64, bytes: usize) -> Option<Self> {
        // SAFETY: without `MAP_FIXED` nothing is replaced.
        let address = unsafe { mm::mmap_anonymous(hint as _, bytes, READ_WRITE, PRIVATE) }.ok()?;
        Some(Self { address, bytes })
    }

    pub fn shared(file: impl rustix::fd::AsFd, bytes: usize, access: ProtFlags) -> Option<Self> {
        // SAFETY: as above.
        let address = unsafe { mm::mmap(0 as _, bytes, access, MapFlags::SHARED, file, 0) }.ok()?;
        Some(Self { address, bytes })
    }

    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: the mapping is readable and lives as long as `self`.
        unsafe { core::slice::from_raw_parts(self.address.cast(), self.bytes) }
    }

    /// Only for anonymous mappings.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is writable, private, and lives as long as `self`.
        unsafe { core::slice::from_raw_parts_mut(self.address.cast(), self.bytes) }
    }

    pub fn leak(self) -> *mut c_void {
        core::mem::ManuallyDrop::new(self).address
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `self` owns the range.
        let _ = unsafe { mm::munmap(self.address, self.bytes) };
    }
}

/// Puts private zeroes in the place of a mapping, so that a late write to it does no harm.
///
/// # Safety
/// The range must be the runtime's own.
pub unsafe fn blank(address: *mut c_void, bytes: usize) {
    // SAFETY: as the caller promises.
    let _ = unsafe { mm::mmap_anonymous(address, bytes, READ_WRITE, PRIVATE | MapFlags::FIXED) };
}

/// Makes a second mapping of a shared file, from the offset of an existing one and of any length.
///
/// # Safety
/// [`MAP_ALIGN`] bytes of the file must be mapped at `address`, and serve no other purpose.
pub unsafe fn map_again(address: *mut c_void, bytes: usize) -> Option<*mut c_void> {
    let moving = MremapFlags::MAYMOVE;
    // SAFETY: both ways leave the old mapping as it is.
    unsafe {
        mm::mremap(address, 0, bytes, moving).ok().or_else(|| {
            // qemu-user refuses a length of zero.
            let keeping = moving | MremapFlags::DONTUNMAP;
            let address = mm::mremap(address, MAP_ALIGN, MAP_ALIGN, keeping).ok()?;
            let start = Mapping { address, bytes: MAP_ALIGN };
            let whole = mm::mremap(address, MAP_ALIGN, bytes, moving).ok()?;
            start.leak();
            Some(whole)
        })
    }
}

/// A C string of fewer than `N` bytes.
pub struct Text<const N: usize> {
    length: usize,
    bytes: [u8; N],
}

impl<const N: usize> Text<N> {
    pub const fn new() -> Self {
        Self { length: 0, bytes: [0; N] }
    }

    /// Returns `None`, and changes nothing, if `more` does not fit.
    pub fn push(&mut self, more: &[u8]) -> Option<()> {
        let (_terminator, room) = self.bytes.split_last_mut()?;
        room.get_mut(self.length..)?.get_mut(..more.len())?.copy_from_slice(more);
        self.length += more.len();
        Some(())
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    pub fn as_mut_ptr(&mut self) -> *mut c_char {
        self.bytes.as_mut_ptr().cast()
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }
}

/// A value that the constructor sets, before the program has a second thread.
pub struct SetAtStart<T>(UnsafeCell<T>);

// SAFETY: it is only read once there can be other threads.
unsafe impl<T: Sync> Sync for SetAtStart<T> {}

impl<T> SetAtStart<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// # Safety
    /// Only for the constructor, or while the process is stopped, and no reference from
    /// [`Self::get`] is alive.
    pub unsafe fn set<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: as the caller promises.
        change(unsafe { &mut *self.0.get() })
    }

    #[inline]
    pub fn get(&self) -> &T {
        // SAFETY: see `set`.
        unsafe { &*self.0.get() }
    }
}

/// The strings of an array like `argv`.
///
/// # Safety
/// `array` must be null, or a null-terminated array of C strings that outlive the iterator.
pub unsafe fn strings<'a>(array: *const *const c_char) -> impl Iterator<Item = &'a [u8]> + Clone {
    (0..).map_while(move |index| {
        // SAFETY: as the caller promises.
        unsafe {
            let string = *array.wrapping_add(index).as_ref()?;
            (!string.is_null()).then(|| CStr::from_ptr(string).to_bytes())
        }
    })
}

/// Compares byte by byte, for a hook, which may use no vector register.
///
/// # Safety
/// `text` must be a C string.
pub unsafe fn is_text(text: *const c_char, expected: &CStr) -> bool {
    let mut bytes = expected.to_bytes_with_nul().iter().enumerate();
    // SAFETY: the comparison stops at the first difference, so at the terminator at the latest.
    bytes.all(|(at, &byte)| unsafe { text.cast::<u8>().add(at).read_volatile() } == byte)
}
