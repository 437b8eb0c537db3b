//! NVTX: its ranges are named regions, and its marks are markers. It needs neither a GPU nor CUPTI.
//!
//! The handle of a domain or of a registered string is the number of a name.

use core::ffi::{CStr, c_char, c_int};

use vtop_abi::names::{MAX_NAMES, NAME_BITS};
use vtop_abi::note::Topic;
use vtop_abi::nvidia::*;

use crate::memory::Text;
use crate::names::{self, Name};
use crate::user::remarks;
use crate::{clock, named, notes};

const GROUP: &[u8] = b"NVTX";
const MAX_WIDE_BYTES: usize = 1024;

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Domain(usize);

const DEFAULT: Domain = Domain(0);

/// NVTX has three forms of most calls, for three ways to give a text.
trait Message: Copy {
    fn with_text<T>(self, with: impl FnOnce(&[u8]) -> T) -> T;
}

impl Message for *const c_char {
    fn with_text<T>(self, with: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: NVTX takes a C string or null.
        with(unsafe { self.as_ref().map_or(b"", |text| CStr::from_ptr(text).to_bytes()) })
    }
}

impl Message for *const u32 {
    fn with_text<T>(self, with: impl FnOnce(&[u8]) -> T) -> T {
        let mut text = Text::<MAX_WIDE_BYTES>::new();
        // SAFETY: NVTX takes a string of `wchar_t` or null.
        let units =
            (0..).map_while(|at| unsafe { self.wrapping_add(at).as_ref() }.filter(|it| **it != 0));
        let mut letters =
            units.map(|&unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER));
        letters.try_for_each(|letter| text.push(letter.encode_utf8(&mut [0; 4]).as_bytes()));
        with(text.as_bytes())
    }
}

impl Message for Option<&NvtxAttributes> {
    fn with_text<T>(self, with: impl FnOnce(&[u8]) -> T) -> T {
        match self.map(|it| (it.message_type, it.message)) {
            Some((NVTX_MESSAGE_TYPE_ASCII, text)) => (text as *const c_char).with_text(with),
            Some((NVTX_MESSAGE_TYPE_UNICODE, text)) => (text as *const u32).with_text(with),
            Some((NVTX_MESSAGE_TYPE_REGISTERED, name)) => {
                with(names::text(Name(name as u32)).unwrap_or_default())
            }
            _ => with(b""),
        }
    }
}

impl Domain {
    fn group(self) -> &'static [u8] {
        names::text(Name(self.0 as u32)).unwrap_or(GROUP)
    }

    fn region(self, message: impl Message) -> Option<Name> {
        message.with_text(|text| {
            names::intern([if text.is_empty() { b"(unnamed range)" } else { text }, self.group()])
        })
    }
}

extern "C" fn create_domain(name: impl Message) -> Domain {
    let mut group = Text::<MAX_WIDE_BYTES>::new();
    name.with_text(|name| [GROUP, b" ", name].into_iter().try_for_each(|part| group.push(part)));
    Domain(names::intern([group.as_bytes()]).map_or(0, |name| name.0 as usize))
}

extern "C" fn register_string(_: Domain, text: impl Message) -> usize {
    text.with_text(|text| names::intern([text])).map_or(0, |name| name.0 as usize)
}

extern "C" fn mark_in(_: Domain, message: impl Message) {
    message.with_text(|text| remarks::mark(&[text]));
}

/// Returns what it would without a tool, which is what the program is used to.
extern "C" fn push_in(domain: Domain, message: impl Message) -> c_int {
    named::begin(domain.region(message));
    NVTX_NO_PUSH_POP_TRACKING
}

/// Each domain has a stack of its own.
extern "C" fn pop_in(domain: Domain) -> c_int {
    let is_in_domain =
        |text: &[u8]| text.strip_suffix(domain.group()).is_some_and(|it| it.ends_with(b"\0"));
    named::end_where(|name| names::text(name).is_none_or(is_in_domain));
    NVTX_NO_PUSH_POP_TRACKING
}

/// Such a range may end on another thread, so its id holds all there is to know: its name, and the
/// low bits of its start.
extern "C" fn start_in(domain: Domain, message: impl Message) -> u64 {
    let started = domain.region(message).and_then(named::begin_apart).zip(clock::now());
    started.map_or(0, |(Name(name), now)| now << NAME_BITS | u64::from(name))
}

extern "C" fn end_in(_: Domain, id: u64) {
    if let Some(now) = clock::now().filter(|_| id != 0) {
        let ticks = (now << NAME_BITS).wrapping_sub(id >> NAME_BITS << NAME_BITS) >> NAME_BITS;
        notes::write(Topic::RangeEnd, id % MAX_NAMES as u64, &[ticks]);
    }
}

extern "C" fn mark(message: impl Message) {
    mark_in(DEFAULT, message);
}

extern "C" fn push(message: impl Message) -> c_int {
    push_in(DEFAULT, message)
}

extern "C" fn pop() -> c_int {
    pop_in(DEFAULT)
}

extern "C" fn start(message: impl Message) -> u64 {
    start_in(DEFAULT, message)
}

extern "C" fn end(id: u64) {
    end_in(DEFAULT, id);
}

/// Each module that uses NVTX calls it once.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjectionNvtx2(
    table: extern "C" fn(u32) -> Option<&'static NvtxCallbacks>,
) -> c_int {
    let Some(callbacks) =
        table(NVTX_ETID_CALLBACKS).filter(|it| it.bytes >= size_of::<NvtxCallbacks>())
    else {
        return 0;
    };
    macro_rules! install {
        ($module:expr, $table:ident: $($slot:ident $function:ident($($argument:ty),*) $(-> $result:ty)?),+) => {{
            let (mut slots, mut last) = (core::ptr::null(), 0);
            if (callbacks.function_table)($module, &mut slots, &mut last) != 0 {
                $(if $table::$slot as u32 <= last {
                    let function: extern "C" fn($($argument),*) $(-> $result)? = $function;
                    // SAFETY: the table has a pointer to the slot of each id up to the last.
                    unsafe { slots.add($table::$slot as usize).read().write(function as *const ()) };
                })+
            }
        }};
    }
    type Ex = Option<&'static NvtxAttributes>;
    type A = *const c_char;
    type W = *const u32;
    install!(NVTX_CB_MODULE_CORE, NvtxCore:
        MarkEx mark(Ex), MarkA mark(A), MarkW mark(W),
        RangeStartEx start(Ex) -> u64, RangeStartA start(A) -> u64, RangeStartW start(W) -> u64,
        RangePushEx push(Ex) -> c_int, RangePushA push(A) -> c_int, RangePushW push(W) -> c_int,
        RangeEnd end(u64), RangePop pop() -> c_int
    );
    install!(NVTX_CB_MODULE_CORE2, NvtxCore2:
        DomainMarkEx mark_in(Domain, Ex),
        DomainRangeStartEx start_in(Domain, Ex) -> u64, DomainRangeEnd end_in(Domain, u64),
        DomainRangePushEx push_in(Domain, Ex) -> c_int, DomainRangePop pop_in(Domain) -> c_int,
        DomainRegisterStringA register_string(Domain, A) -> usize,
        DomainRegisterStringW register_string(Domain, W) -> usize,
        DomainCreateA create_domain(A) -> Domain, DomainCreateW create_domain(W) -> Domain
    );
    1
}
