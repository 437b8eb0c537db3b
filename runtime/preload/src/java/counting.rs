//! Counts the calls of chosen methods: as its class is loaded, each gets a first instruction that
//! calls in here with the number of its name.

use core::ffi::{CStr, c_char, c_int};

use vtop_abi::java::{GROUP, Patterns, about, class_name, method_name};

use super::interfaces::{Jni, Jvmti, Object};
use super::{bytecode, name_of, tell};
use crate::libraries::Library;
use crate::memory::{Mapping, SetAtStart};
use crate::probe::Stall;
use crate::thread::Area;
use crate::{named, names};

/// Every class loader hands `java.*` on to the boot loader. The package is in none of the JDK's
/// modules, whose native methods cannot be bound without a warning.
pub const CLASS: &[u8] = b"java/vtop/Calls";
pub const METHOD: [&CStr; 2] = [c"count", c"(I)V"];

type Fnmatch = extern "C" fn(*const c_char, *const c_char, c_int) -> c_int;

/// Set before the event is turned on.
static CHOICE: SetAtStart<(Patterns, Option<Fnmatch>)> = SetAtStart::new((Patterns([0; _]), None));

fn patterns() -> impl Iterator<Item = &'static CStr> {
    let texts = CHOICE.get().0.0.split_inclusive(|&byte| byte == 0);
    texts.map_while(|text| CStr::from_bytes_with_nul(text).ok().filter(|it| !it.is_empty()))
}

/// `None` if nothing is to be counted, or can be.
pub fn prepare(jni: Jni, chosen: &Patterns) -> Option<()> {
    // SAFETY: this is its type in <fnmatch.h>, and only the event reads the choice.
    unsafe { CHOICE.set(|choice| *choice = (*chosen, Library::GLOBAL.find(c"fnmatch"))) };
    patterns().next()?;
    let mut room = [0; 128];
    // SAFETY: the function takes one integer.
    unsafe { jni.define(bytecode::counter_class(&mut room)?, METHOD, count as *const ()) }
}

extern "C" fn count(_: Jni, _: Object, name: i32) {
    named::count_untimed(names::Name(name as u32));
}

/// Whether a pattern can match a method of the class, going by the pattern's plain beginning.
fn may_match(class: &[u8]) -> bool {
    patterns().any(|pattern| {
        let plain = pattern.to_bytes().iter().take_while(|byte| !b"*?[\\".contains(byte));
        plain.zip(class_name(class)).all(|(&own, other)| own == other)
    })
}

pub extern "C" fn loading(
    jvmti: Jvmti,
    _: Jni,
    _: Object,
    loader: Object,
    name: *const c_char,
    _: Object,
    bytes: i32,
    data: *const u8,
    new_bytes: &mut i32,
    new_data: &mut *mut u8,
) {
    // SAFETY: the machine passes null or a C string, and that many bytes.
    let (name, class) = unsafe {
        (
            name.as_ref().map(|name| CStr::from_ptr(name)),
            core::slice::from_raw_parts(data, bytes as usize),
        )
    };
    // The compilers replace methods of the JDK's core with code of their own, which would not count.
    if loader == Object::NULL || name.is_some_and(|name| !may_match(name.to_bytes())) {
        return;
    }
    let _stall = Stall::begin(Area::current());
    if let Some(mut room) = Mapping::anonymous(bytecode::room_for(class))
        && let Some(new) = bytecode::add_counters(class, room.as_mut_slice(), number_if_chosen)
        && let Some(copy) = jvmti.copy(new)
    {
        (*new_data, *new_bytes) = (copy, new.len() as i32);
    }
}

fn number_if_chosen(class: &[u8], method: &[u8]) -> Option<u16> {
    let (name, fnmatch) = (name_of(method_name(class, method)), CHOICE.get().1?);
    patterns().find(|pattern| fnmatch(pattern.as_ptr(), name.as_c_str().as_ptr(), 0) == 0)?;
    let number = names::intern([name.as_bytes(), GROUP.as_bytes()])?.0;
    tell(about::COUNTED, &[number.into()]);
    Some(number as u16)
}
