//! Tells the collector of the code that the machine makes.

use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::thread::{Timespec, nanosleep};
use vtop_abi::java::{Stretch, about, method_name};
use vtop_abi::note::MAX_WORDS;

use super::interfaces::{Jvmti, MethodId};
use super::{name_of, tell};
use crate::probe;

const INLINE_RECORD: i32 = 2;
/// Methods that are inlined deeper count as the one around them.
const MAX_INLINED: usize = 64;
/// With less room in its ring, the thread that reports code gives the collector time to read.
const ROOM_WANTED: u64 = 8192;
const MAX_WAIT_MS: usize = 50;

/// The methods whose names have been told. One that has lost its place is told again.
static TOLD: [AtomicU64; 1 << 15] = [const { AtomicU64::new(0) }; _];

/// As in <jvmticmlr.h>.
#[repr(C)]
pub struct Record {
    kind: i32,
    versions: [i32; 2],
    next: Option<&'static Record>,
}

#[repr(C)]
struct InlineRecord {
    header: Record,
    count: i32,
    places: *const Place,
}

/// The methods, innermost first, that the instructions before `end` belong to.
#[repr(C)]
struct Place {
    end: u64,
    depth: i32,
    methods: *const MethodId,
    bytecode_indices: *const i32,
}

/// # Safety
/// Unless `count` is below 1, it must be that of an array at `first`.
unsafe fn array<'a, T>(first: *const T, count: i32) -> &'a [T] {
    // SAFETY: as the caller promises.
    if count < 1 { &[] } else { unsafe { core::slice::from_raw_parts(first, count as usize) } }
}

impl Place {
    fn stack(&self) -> &[MethodId] {
        // SAFETY: the machine has filled in the record.
        let all = unsafe { array(self.methods, self.depth) };
        all.get(all.len().saturating_sub(MAX_INLINED)..).unwrap_or_default()
    }
}

pub extern "C" fn generated(_: Jvmti, name: *const c_char, start: u64, bytes: i32) {
    // SAFETY: the machine passes a C string.
    if unsafe { CStr::from_ptr(name) } == c"Interpreter" {
        tell(about::INTERPRETER, &[start, start + bytes as u64]);
    }
}

pub extern "C" fn unloaded(_: Jvmti, method: MethodId, start: u64) {
    tell_patiently(about::UNLOADED, &[start, method]);
}

pub extern "C" fn compiled(
    jvmti: Jvmti,
    method: MethodId,
    bytes: i32,
    start: u64,
    _: i32,
    _: usize,
    records: Option<&'static Record>,
) {
    introduce(jvmti, method);
    tell_patiently(about::CODE, &[start, start + bytes as u64, method]);
    if let Some(record) =
        core::iter::successors(records, |it| it.next).find(|it| it.kind == INLINE_RECORD)
    {
        // SAFETY: a record of this kind has these fields, for as long as the event lasts.
        let places = unsafe {
            let record = &*core::ptr::from_ref(record).cast::<InlineRecord>();
            array(record.places, record.count)
        };
        if places.iter().any(|place| place.depth > 1) {
            tell_stretches(jvmti, start, places);
        }
    }
}

fn tell_stretches(jvmti: Jvmti, start: u64, places: &[Place]) -> Option<()> {
    let (mut words, mut used, mut before) = ([start; MAX_WORDS], 1, &[][..]);
    for last in places.chunk_by(|a, b| a.stack() == b.stack()).filter_map(<[_]>::last) {
        let outermost_first = || last.stack().iter().rev().copied();
        let kept =
            outermost_first().zip(before.iter().rev()).take_while(|(new, old)| new == *old).count();
        let added = last.stack().len() - kept;
        if used + 1 + added > MAX_WORDS {
            tell_patiently(about::STRETCHES, words.get(..used)?)?;
            used = 1;
        }
        let end_offset = last.end.wrapping_sub(start) as u32;
        let stretch =
            bytemuck::cast(Stretch { end_offset, kept: kept as u16, added: added as u16 });
        let methods = outermost_first().skip(kept).inspect(|&method| introduce(jvmti, method));
        used += words
            .get_mut(used..)?
            .iter_mut()
            .zip([stretch].into_iter().chain(methods))
            .map(|(to, word)| *to = word)
            .count();
        before = last.stack();
    }
    tell_patiently(about::STRETCHES, words.get(..used)?)
}

fn introduce(jvmti: Jvmti, method: MethodId) {
    let told = &TOLD[(method.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % TOLD.len()];
    if told.load(Relaxed) == method {
        return;
    }
    let Some([class, name]) = jvmti.describe(method) else { return };
    let name = name_of(method_name(class.internal_name(), name.bytes()));
    let mut words = [0; MAX_WORDS];
    words[0] = method;
    let text = bytemuck::cast_slice_mut::<_, u8>(&mut words[1..]);
    text.iter_mut().zip(name.as_bytes()).for_each(|(to, &byte)| *to = byte);
    let used = words.get(..1 + name.as_bytes().len().div_ceil(size_of::<u64>()));
    if used.and_then(|words| tell_patiently(about::METHOD, words)).is_some() {
        told.store(method, Relaxed);
    }
}

/// No thread of the program waits for these events. Once a wait has been in vain, none follows
/// until the collector has read again.
fn tell_patiently(about: u64, words: &[u64]) -> Option<()> {
    let (_, area) = probe::area()?;
    let is_getting_full =
        || (ROOM_WANTED - MAX_WORDS as u64 - 1..ROOM_WANTED).contains(&area.room());
    for _ in (0..MAX_WAIT_MS).take_while(|_| is_getting_full()) {
        let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: 1_000_000 });
    }
    tell(about, words).map(drop)
}
