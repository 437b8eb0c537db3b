//! Waits for monitors, and the pauses of the garbage collector, as named regions.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use vtop_abi::java::{MONITOR_ENTER, MONITOR_WAIT, PAUSE, RUNTIME_GROUP, class_name};
use vtop_abi::names::MAX_NAMES;

use super::interfaces::{Jni, Jvmti, Object};
use super::name_of;
use crate::libraries::Library;
use crate::memory::SetAtStart;
use crate::{named, names};

/// `Thread.holdsLock`, which does not look at its class.
type HoldsLock = extern "C" fn(Jni, Object, Object) -> u8;

static HOLDS_LOCK: SetAtStart<Option<HoldsLock>> = SetAtStart::new(None);
/// A wait that began before the agent did is seen to end, and must end no other region.
static IS_WAIT: [AtomicBool; MAX_NAMES] = [const { AtomicBool::new(false) }; _];

pub fn prepare(machine: Library) {
    // SAFETY: this is its type in <jvm.h>, and the event that reads it is not on yet.
    unsafe { HOLDS_LOCK.set(|holds| *holds = machine.find(c"JVM_HoldsLock")) };
}

pub extern "C" fn entering(jvmti: Jvmti, jni: Jni, thread: Object, monitor: Object) {
    if stays_on_thread(jni, thread) {
        begin_on(MONITOR_ENTER, jvmti, jni, monitor);
    }
}

/// JDK 17 also announces a wait that it then refuses with an exception, and never ends that one.
pub extern "C" fn waiting(jvmti: Jvmti, jni: Jni, thread: Object, monitor: Object, millis: i64) {
    let is_held = || HOLDS_LOCK.get().is_none_or(|holds| holds(jni, Object::NULL, monitor) != 0);
    if millis >= 0 && stays_on_thread(jni, thread) && is_held() {
        begin_on(MONITOR_WAIT, jvmti, jni, monitor);
    }
}

pub extern "C" fn pausing() {
    begin(PAUSE.as_bytes());
}

pub extern "C" fn end() {
    named::end_where(|name| IS_WAIT[name.0 as usize % MAX_NAMES].load(Relaxed));
}

/// A virtual thread frees its carrier while it waits, and goes on in another.
fn stays_on_thread(jni: Jni, thread: Object) -> bool {
    !jni.is_virtual(thread)
}

fn begin_on(what: &str, jvmti: Jvmti, jni: Jni, monitor: Object) {
    if let Some(class) = jvmti.signature(jni.class_of(monitor)) {
        begin(name_of(what.bytes().chain(class_name(class.internal_name()))).as_bytes());
    }
}

fn begin(name: &[u8]) {
    if let Some(name) = names::intern([name, RUNTIME_GROUP.as_bytes()]) {
        IS_WAIT[name.0 as usize % MAX_NAMES].store(true, Relaxed);
        named::begin(Some(name));
    }
}
