//! The agent in a Java virtual machine. See [`vtop_abi::java`].
//!
//! A launcher looks up `JNI_CreateJavaVM`, and is given a wrapper that joins the new machine through
//! JVMTI. So the machine gets no option and no variable, and has nothing to announce.

mod bytecode;
mod code;
mod counting;
mod hotspot;
mod interfaces;
mod waits;

use core::ffi::{c_char, c_void};
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use rustix::fd::AsFd;
use vtop_abi::hook::Hook;
use vtop_abi::java::{Patterns, about};
use vtop_abi::message::kind;
use vtop_abi::note::Topic;

use self::interfaces::{Event, Jni, Jvmti, Object, Vm};
use crate::libraries::Library;
use crate::link::Link;
use crate::memory::Text;
use crate::probe::Stall;
use crate::thread::Area;
use crate::{hooks, modules, notes, process, user};

/// A longer name is cut.
type Name = Text<1024>;
type Create = extern "C" fn(*mut Vm, *mut Jni, *mut c_void) -> i32;

static CREATE: AtomicPtr<c_void> = AtomicPtr::new(core::ptr::null_mut());
static LIBRARY: AtomicPtr<c_void> = AtomicPtr::new(core::ptr::null_mut());

/// Whether these arguments of `dlsym` are for [`find_create`] to answer.
///
/// # Safety
/// `name` must be a C string.
pub unsafe fn is_asked_for(library: usize, name: *const c_char) -> bool {
    // The two handles that are not a library's depend on who asks.
    // SAFETY: as the caller promises.
    let is_create =
        library.wrapping_add(1) > 1 && unsafe { crate::memory::is_text(name, c"JNI_CreateJavaVM") };
    is_create && process::is_following()
}

pub extern "C" fn find_create(library: *mut c_void, name: *const c_char) -> *mut c_void {
    type Dlsym = extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
    // SAFETY: this is its type, and its hook has led here.
    let found = unsafe { hooks::original::<Dlsym>(Hook::Dlsym) }(library, name);
    // A process can only ever create one machine, so the wrapper stands for the first.
    let first = CREATE.compare_exchange(core::ptr::null_mut(), found, Relaxed, Relaxed);
    if found.is_null() || first.is_err_and(|first| first != found) {
        return found;
    }
    LIBRARY.store(library, Relaxed);
    create as Create as *mut c_void
}

extern "C" fn create(vm: *mut Vm, jni: *mut Jni, arguments: *mut c_void) -> i32 {
    let machine = Library::from_handle(LIBRARY.load(Relaxed));
    let structures = hotspot::Structures::of(machine);
    structures.as_ref().map(hotspot::Structures::keep_frame_pointers);
    // SAFETY: `find_create` has stored it.
    let status = unsafe { core::mem::transmute::<*mut c_void, Create>(CREATE.load(Relaxed)) }(
        vm, jni, arguments,
    );
    if status == 0 {
        // SAFETY: the machine has filled in both.
        let (vm, jni) = unsafe { (*vm, *jni) };
        let _stall = Stall::begin(Area::current());
        waits::prepare(machine);
        join(vm, jni, structures);
    }
    status
}

fn join(vm: Vm, jni: Jni, structures: Option<hotspot::Structures>) -> Option<()> {
    let (patterns, jvmti) = (call_collector()?, vm.jvmti()?);
    let layout = structures.and_then(|it| it.layout()).unwrap_or_default();
    tell(about::LAYOUT, bytemuck::cast_slice(&[layout]));
    let counts = counting::prepare(jni, &patterns).is_some();
    let callbacks = [
        (Event::ThreadStart, name_thread as *const ()),
        // A thread often names itself once it runs.
        (Event::ThreadEnd, name_thread as *const ()),
        (Event::CompiledMethodLoad, code::compiled as *const ()),
        (Event::CompiledMethodUnload, code::unloaded as *const ()),
        (Event::DynamicCodeGenerated, code::generated as *const ()),
        (Event::MonitorWait, waits::waiting as *const ()),
        (Event::MonitorWaited, waits::end as *const ()),
        (Event::MonitorContendedEnter, waits::entering as *const ()),
        (Event::MonitorContendedEntered, waits::end as *const ()),
        (Event::GarbageCollectionStart, waits::pausing as *const ()),
        (Event::GarbageCollectionFinish, waits::end as *const ()),
        (Event::ClassFileLoadHook, counting::loading as *const ()),
    ];
    // SAFETY: each function has the type of its event, or takes fewer arguments.
    unsafe { jvmti.listen(callbacks.get(..callbacks.len() - usize::from(!counts))?) };
    name_thread(jvmti, jni, Object::NULL);
    jvmti.repeat(Event::DynamicCodeGenerated);
    jvmti.repeat(Event::CompiledMethodLoad);
    Some(())
}

/// A process may always open its own memory, also where the collector may not.
fn call_collector() -> Option<Patterns> {
    let (link, memory) = (Link::connect()?, modules::open(c"/proc/self/mem"));
    link.send(kind::JAVA, 0, 0, &[], memory.as_ref().map(AsFd::as_fd))?;
    Some(link.receive()?.0)
}

/// Also while tracing is off, as later samples need it.
fn tell(about: u64, words: &[u64]) -> Option<u64> {
    notes::define(Topic::Java, about, words)
}

fn name_of(bytes: impl Iterator<Item = u8>) -> Name {
    let mut name = Name::new();
    bytes.map_while(|byte| name.push(&[byte])).for_each(drop);
    name
}

extern "C" fn name_thread(jvmti: Jvmti, _: Jni, thread: Object) {
    // The launcher's thread comes back under this name once `main` has returned.
    let name = jvmti.thread_name(thread).filter(|name| name.bytes() != b"DestroyJavaVM");
    name.inspect(|name| user::remarks::give_name(in_utf8(name.bytes()).as_bytes()));
}

/// JVMTI writes a character past U+FFFF as its two surrogates, of three bytes each.
fn in_utf8(mut rest: &[u8]) -> Name {
    let mut name = Name::new();
    loop {
        let pushed = match rest {
            [0xed, a @ 0xa0..=0xaf, b, 0xed, c @ 0xb0..=0xbf, d, after @ ..] => {
                let half = |high: u8, low: u8| u32::from(high & 0xf) << 6 | u32::from(low & 0x3f);
                let code = 0x1_0000 + (half(*a, *b) << 10 | half(*c, *d));
                let tail = |shift: u32| 0x80 | (code >> shift) as u8 & 0x3f;
                rest = after;
                name.push(&[0xf0 | (code >> 18) as u8, tail(12), tail(6), tail(0)])
            }
            [byte, after @ ..] => {
                rest = after;
                name.push(&[*byte])
            }
            [] => None,
        };
        if pushed.is_none() {
            return name;
        }
    }
}
