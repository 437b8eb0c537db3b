//! The program's strings, and a quick way from one that it has passed before to its name.

use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Release};

use vtop_abi::names::MAX_FIELD_BYTES;
use vtop_abi::user::Misuse;

use crate::names::Name;
use crate::{arch, process};

/// `vtop_text` of `vtop.h`. It is null, or valid for the call that it is passed to.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Text {
    start: *const u8,
    length: usize,
}

/// Those that turn the same string into different names.
#[derive(Clone, Copy)]
pub enum Family {
    Region,
    Task,
    Vampirtrace,
    ApexTimer,
    ApexCounter,
    Bytes,
}

const WORD: usize = size_of::<u64>();

/// A name, and in the high half the length of its first field, by a hash of a string's address. The
/// bytes are compared each time, since a buffer may be reused.
static RECENT: [[AtomicU32; 1024]; Family::Bytes as usize + 1] =
    [const { [const { AtomicU32::new(0) }; _] }; _];

impl Text {
    pub const NONE: Self = Self { start: core::ptr::null(), length: 0 };
    /// In place of a length.
    const TERMINATED: usize = usize::MAX;

    pub fn of(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr(), length: bytes.len() }
    }

    #[inline]
    pub fn c(string: *const c_char) -> Self {
        Self { start: string.cast(), length: Self::TERMINATED }
    }

    /// Without the blanks that pad it.
    #[inline]
    pub fn fortran(start: *const c_char, length: u32) -> Self {
        let padded = Self { start: start.cast(), length: length as usize };
        Self { length: padded.whole().trim_ascii_end().len(), ..padded }
    }

    #[inline]
    fn whole<'a>(self) -> &'a [u8] {
        // SAFETY: the program passes a string of this length, or one with a terminator.
        unsafe {
            match self.length {
                _ if self.start.is_null() => &[],
                Self::TERMINATED => CStr::from_ptr(self.start.cast()).to_bytes(),
                length => core::slice::from_raw_parts(self.start, length),
            }
        }
    }

    /// Empty for null.
    pub fn bytes<'a>(self) -> &'a [u8] {
        self.whole().split(|&byte| byte == 0).next().unwrap_or_default()
    }

    pub fn or(self, default: &[u8]) -> &[u8] {
        Some(self.bytes()).filter(|bytes| !bytes.is_empty()).unwrap_or(default)
    }

    /// For a text that must not be null or empty.
    pub fn required<'a>(self) -> Option<&'a [u8]> {
        let bytes = Some(self.bytes()).filter(|bytes| !bytes.is_empty());
        if bytes.is_none() {
            super::report(Misuse::NoName, None);
        }
        bytes
    }

    /// `define` must give a name of several fields, of which this text is the first.
    #[inline(always)]
    pub fn name(self, family: Family, define: impl FnOnce() -> Option<Name>) -> Option<Name> {
        let hash = (self.start as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54;
        let entry = &RECENT[family as usize][hash as usize];
        // Pairs with the store in `learn`.
        let recent = entry.load(Acquire);
        let name = Name(recent & 0xffff);
        if self.is(name, recent as usize >> 16) { Some(name) } else { self.learn(entry, define) }
    }

    #[cold]
    #[inline(never)]
    fn learn(self, entry: &AtomicU32, define: impl FnOnce() -> Option<Name>) -> Option<Name> {
        let (name, length) = (define()?, self.bytes().len());
        if length < MAX_FIELD_BYTES {
            entry.store((length as u32) << 16 | name.0, Release);
        }
        Some(name)
    }

    /// Whether it is the first field of `name`, which has `length` bytes. It may be wrongly false.
    #[inline(always)]
    fn is(self, name: Name, length: usize) -> bool {
        let Some(known) = process::control().and_then(|it| it.names.get(name.0)) else {
            return false;
        };
        let compared = if self.length == Self::TERMINATED { length + 1 } else { self.length };
        let stays_on_page =
            self.start as usize % arch::PAGE_BYTES + length + WORD <= arch::PAGE_BYTES;
        if self.start.is_null()
            || !stays_on_page
            || compared.wrapping_sub(length) > usize::from(self.length == Self::TERMINATED)
        {
            return false;
        }
        // SAFETY: these reads may pass the end of a string, but not that of its page. The table of
        // names is followed by more shared memory.
        let difference = |at: usize| unsafe {
            let [given, known] =
                [self.start, known.as_ptr().cast()].map(|it| it.add(at).cast::<u64>());
            u64::from_le(given.read_unaligned() ^ known.read_unaligned())
        };
        let mut at = 0;
        while at + WORD < compared {
            if difference(at) != 0 {
                return false;
            }
            at += WORD;
        }
        difference(at).trailing_zeros() as usize / 8 >= compared - at
    }
}
