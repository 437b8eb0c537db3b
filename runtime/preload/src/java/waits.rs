//! Waits for monitors, and the pauses of the garbage collector, as named regions.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use vtop_abi::java::{MONITOR_ENTER, MONITOR_WAIT, PAUSE, RUNTIME_GROUP, class_name};
use vtop_abi::names::MAX_NAMES;

use super::interfaces::{Jni, Jvmti, Object};
use super::name_of;
use crate::{named, names};

/// A wait that began before the agent did is seen to end, and must end no other region.
static IS_WAIT: [AtomicBool; MAX_NAMES] = [const { AtomicBool::new(false) }; _];

pub extern "C" fn entering(jvmti: Jvmti, jni: Jni, thread: Object, monitor: Object) {
    begin_on(MONITOR_ENTER, jvmti, jni, thread, monitor);
}

pub extern "C" fn waiting(jvmti: Jvmti, jni: Jni, thread: Object, monitor: Object) {
    begin_on(MONITOR_WAIT, jvmti, jni, thread, monitor);
}

pub extern "C" fn pausing() {
    begin(PAUSE.as_bytes());
}

pub extern "C" fn end() {
    named::end_where(|name| IS_WAIT[name.0 as usize % MAX_NAMES].load(Relaxed));
}

fn begin_on(what: &str, jvmti: Jvmti, jni: Jni, thread: Object, monitor: Object) {
    // A virtual thread frees its carrier while it waits, and goes on in another.
    if !jni.is_virtual(thread)
        && let Some(class) = jvmti.signature(jni.class_of(monitor))
    {
        begin(name_of(what.bytes().chain(class_name(class.internal_name()))).as_bytes());
    }
}

fn begin(name: &[u8]) {
    if let Some(name) = names::intern([name, RUNTIME_GROUP.as_bytes()]) {
        IS_WAIT[name.0 as usize % MAX_NAMES].store(true, Relaxed);
        named::begin(Some(name));
    }
}
