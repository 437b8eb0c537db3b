//! The few functions of JNI and JVMTI that the agent calls, by their places in <jni.h> and <jvmti.h>.

use core::ffi::{CStr, c_char, c_void};
use core::ptr;

const JVMTI_VERSION_1_2: i32 = 0x3001_0200;
const JNI_VERSION_21: i32 = 0x0015_0000;
/// Events for compiled code, for monitors and for garbage collection.
const CAPABILITIES: u128 = 1 << 27 | 1 << 28 | 1 << 31;
const FIRST_EVENT: usize = 50;

#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Event {
    ThreadStart = 52,
    ThreadEnd = 53,
    ClassFileLoadHook = 54,
    CompiledMethodLoad = 68,
    CompiledMethodUnload = 69,
    DynamicCodeGenerated = 70,
    MonitorWait = 73,
    MonitorWaited = 74,
    MonitorContendedEnter = 75,
    MonitorContendedEntered = 76,
    GarbageCollectionStart = 81,
    GarbageCollectionFinish = 82,
}

/// Each of the interfaces points to a pointer to its table of functions.
type Interface = *const *const *const c_void;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Vm(Interface);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Jni(Interface);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Jvmti(Interface);

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Object(usize);

impl Object {
    pub const NULL: Self = Self(0);
}

pub type MethodId = u64;

/// Calls the function at `index` with the interface and the arguments.
macro_rules! call {
    ($interface:expr, $index:expr, ($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let function: extern "C" fn(Interface, $($type),*) -> $result =
            // SAFETY: the machine has made the interface, and its header has this type here.
            unsafe { core::mem::transmute(*(*$interface.0).add($index)) };
        function($interface.0, $($argument),*)
    }};
}

/// The header of JVMTI counts its functions from 1. Gives `None` for an error.
macro_rules! ask {
    ($jvmti:expr, $number:literal, $($argument:expr => $type:ty),*) => {
        (call!($jvmti, $number - 1, ($($argument => $type),*) -> i32) == 0).then_some(())
    };
}

impl Vm {
    pub fn jvmti(self) -> Option<Jvmti> {
        let mut jvmti = Jvmti(ptr::null());
        let status = call!(self, 6, (&mut jvmti => &mut Jvmti, JVMTI_VERSION_1_2 => i32) -> i32);
        (status == 0).then_some(jvmti)
    }
}

impl Jni {
    pub fn class_of(self, object: Object) -> Object {
        call!(self, 31, (object => Object) -> Object)
    }

    pub fn is_virtual(self, thread: Object) -> bool {
        call!(self, 4, () -> i32) >= JNI_VERSION_21
            && call!(self, 234, (thread => Object) -> u8) != 0
    }

    /// Gives the boot loader a class, and that class's one native method.
    ///
    /// # Safety
    /// `function` must fit the method's signature.
    pub unsafe fn define(
        self,
        class: &[u8],
        [name, signature]: [&CStr; 2],
        function: *const (),
    ) -> Option<()> {
        let class = call!(self, 5, (0 => usize, Object::NULL => Object, class.as_ptr() => *const u8, class.len() as i32 => i32) -> Object);
        let method = [name.as_ptr().cast(), signature.as_ptr().cast(), function];
        let is_bound = class != Object::NULL
            && call!(self, 215, (class => Object, &method => &[*const (); 3], 1 => i32) -> i32)
                == 0;
        // The program must not get vtop's exception.
        call!(self, 17, () -> ());
        is_bound.then_some(())
    }
}

/// A C string that JVMTI has allocated.
pub struct Owned(Jvmti, *mut c_char);

impl Owned {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: it is null or a C string, until it is dropped.
        if self.1.is_null() { &[] } else { unsafe { CStr::from_ptr(self.1) }.to_bytes() }
    }

    /// For a class's signature: what lies between its `L` and `;`.
    pub fn internal_name(&self) -> &[u8] {
        let inner = self.bytes().strip_prefix(b"L").and_then(|it| it.strip_suffix(b";"));
        inner.unwrap_or(self.bytes())
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.free(self.1.cast());
    }
}

impl Jvmti {
    /// A machine that lacks one of the events still sends the others.
    ///
    /// # Safety
    /// Each function must fit its event.
    pub unsafe fn listen(self, callbacks: &[(Event, *const ())]) {
        let mut table = [ptr::null(); Event::GarbageCollectionFinish as usize + 1 - FIRST_EVENT];
        for &(event, function) in callbacks {
            if let Some(entry) = table.get_mut(event as usize - FIRST_EVENT) {
                *entry = function;
            }
        }
        ask!(self, 142, &CAPABILITIES => &u128);
        ask!(self, 122, table.as_ptr() => *const *const (), size_of_val(&table) as i32 => i32);
        // Last first, so that no wait is seen to begin whose end is missed.
        for &(event, _) in callbacks.iter().rev() {
            // SAFETY: as in `call`, for the one function that takes any number of arguments.
            let set_mode: extern "C" fn(Interface, i32, Event, Object, ...) -> i32 =
                unsafe { core::mem::transmute(*(*self.0).add(2 - 1)) };
            set_mode(self.0, 1, event, Object::NULL);
        }
    }

    /// Has the events for the code that is there already sent again.
    pub fn repeat(self, event: Event) {
        ask!(self, 123, event => Event);
    }

    /// `thread` is null for this one.
    pub fn thread_name(self, thread: Object) -> Option<Owned> {
        let mut info = [ptr::null_mut(); 4];
        ask!(self, 9, thread => Object, &mut info => &mut [*mut c_char; 4])?;
        Some(Owned(self, info[0]))
    }

    pub fn signature(self, class: Object) -> Option<Owned> {
        let mut signature = Owned(self, ptr::null_mut());
        ask!(self, 48, class => Object, &mut signature.1 => &mut *mut c_char, 0 => usize)?;
        Some(signature)
    }

    /// The signature of its class, and its own name.
    pub fn describe(self, method: MethodId) -> Option<[Owned; 2]> {
        let (mut name, mut class) = (Owned(self, ptr::null_mut()), Object::NULL);
        ask!(self, 64, method => MethodId, &mut name.1 => &mut *mut c_char, 0 => usize, 0 => usize)?;
        ask!(self, 65, method => MethodId, &mut class => &mut Object)?;
        Some([self.signature(class)?, name])
    }

    /// A copy that the machine may free.
    pub fn copy(self, bytes: &[u8]) -> Option<*mut u8> {
        let mut copy = ptr::null_mut();
        ask!(self, 46, bytes.len() as i64 => i64, &mut copy => &mut *mut u8)?;
        // SAFETY: it has just been allocated with this length.
        unsafe { copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Some(copy)
    }

    fn free(self, memory: *mut u8) {
        ask!(self, 47, memory => *mut u8);
    }
}
