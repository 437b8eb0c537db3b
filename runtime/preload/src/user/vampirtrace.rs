//! VampirTrace's user API for C and C++. `vt_user.h` declares it.

use core::ffi::{c_char, c_int};

use vtop_abi::user::{Misuse, Verb};

use super::asking::ask;
use super::regions::{self, Place};
use super::text::{Family, Text};
use super::{Role, control, counters, id, remarks, report, report_unsupported};
use crate::{names, plugins};

const REGION_GROUP: &[u8] = b"Application";
/// For the group or communicator named "User".
const DEFAULT_ID: u32 = u32::MAX;

#[inline(always)]
pub fn start(name: Text, file: Text, line: c_int) {
    let define = move || regions::define(name, REGION_GROUP, Place { file, line });
    regions::enter(name.name(Family::Vampirtrace, define));
}

#[inline(always)]
pub fn end(name: Text) {
    regions::leave_innermost(move || names::intern([name.bytes()]));
}

pub fn define(name: Text, group: Text, file: Text, line: c_int) -> u32 {
    id(regions::define(name, group.or(REGION_GROUP), Place { file, line }))
}

pub fn define_label(name: Text) -> u32 {
    id(name.required().and_then(|name| Some(Role::Label.give(names::intern([name])?))))
}

fn label(label: u32) -> Option<&'static [u8]> {
    match label {
        DEFAULT_ID => Some(regions::DEFAULT_GROUP),
        _ => names::text(Role::Label.check(label)?),
    }
}

/// All types are kept as doubles.
pub fn define_counter(name: Text, unit: Text, kind: c_int, group: u32) -> u32 {
    let group = label(group).unwrap_or(regions::DEFAULT_GROUP);
    let counter =
        name.required().and_then(|name| counters::define(name, unit.bytes(), group, false));
    if !matches!(kind, 1..=4 | 11..=13) {
        report(Misuse::UnknownType, counter);
    }
    id(counter)
}

pub fn define_marker(name: Text, kind: c_int) -> u32 {
    let kinds: [&[u8]; 3] = [b"error", b"warning", b"hint"];
    let known = kinds.get((kind as usize).wrapping_sub(1)).copied();
    let marker = name.required().and_then(|name| names::intern([name, known.unwrap_or(kinds[2])]));
    if known.is_none() {
        report(Misuse::UnknownType, marker);
    }
    id(marker.map(|marker| Role::Label.give(marker)))
}

pub fn marker(marker: u32, text: Text) {
    let Some(mut fields) = label(marker).map(|it| it.split(|&byte| byte == 0)) else { return };
    let [name, kind] = [(); 2].map(|()| fields.next().unwrap_or_default());
    remarks::mark(&[name, b" (", kind, b"): ", text.bytes()]);
}

fn message(is_received: bool, communicator: u32, tag: u32, bytes: u32) {
    let pair = u64::from(communicator) << 32 | u64::from(tag);
    counters::message(is_received.into(), bytes.into(), pair);
}

#[unsafe(no_mangle)]
extern "C" fn VT_User_start__(name: *const c_char, file: *const c_char, line: c_int) {
    start(Text::c(name), Text::c(file), line);
}

#[unsafe(no_mangle)]
extern "C" fn VT_User_end__(name: *const c_char) {
    end(Text::c(name));
}

#[unsafe(no_mangle)]
extern "C" fn VT_User_def__(
    name: *const c_char,
    group: *const c_char,
    file: *const c_char,
    line: c_int,
) -> u32 {
    define(Text::c(name), Text::c(group), Text::c(file), line)
}

#[unsafe(no_mangle)]
pub extern "C" fn VT_User_start2__(region: u32) {
    regions::enter(Role::Region.check(region));
}

#[unsafe(no_mangle)]
pub extern "C" fn VT_User_end2__(region: u32) {
    regions::leave_innermost(|| Role::Region.check(region));
}

#[unsafe(no_mangle)]
pub extern "C" fn VT_User_trace_on__() {
    control::set_thread_tracing(1);
}

#[unsafe(no_mangle)]
pub extern "C" fn VT_User_trace_off__() {
    control::set_thread_tracing(0);
}

#[unsafe(no_mangle)]
pub extern "C" fn VT_User_is_trace_on__() -> c_int {
    control::is_tracing()
}

#[unsafe(no_mangle)]
pub extern "C" fn VT_User_buffer_flush__() {
    ask(Verb::Flush, 0, &[]);
}

/// The collectors keep their clocks together by themselves.
#[unsafe(no_mangle)]
pub extern "C" fn VT_User_timesync__() {}

#[unsafe(no_mangle)]
pub extern "C" fn VT_User_update_counter__() {
    plugins::read_within();
}

/// Only going back to it is reported.
#[unsafe(no_mangle)]
pub extern "C" fn VT_User_set_rewind_mark__() {}

#[unsafe(no_mangle)]
pub extern "C" fn VT_User_rewind__() {
    report_unsupported("VT_REWIND");
}

#[unsafe(no_mangle)]
extern "C" fn VT_User_count_group_def__(name: *const c_char) -> u32 {
    define_label(Text::c(name))
}

#[unsafe(no_mangle)]
extern "C" fn VT_User_count_def__(
    name: *const c_char,
    unit: *const c_char,
    kind: c_int,
    group: u32,
) -> u32 {
    define_counter(Text::c(name), Text::c(unit), kind, group)
}

#[unsafe(no_mangle)]
extern "C" fn VT_User_count_signed_val__(counter: u32, value: i64) {
    counters::sample(counter, value as f64);
}

#[unsafe(no_mangle)]
extern "C" fn VT_User_count_unsigned_val__(counter: u32, value: u64) {
    counters::sample(counter, value as f64);
}

#[unsafe(no_mangle)]
extern "C" fn VT_User_count_float_val__(counter: u32, value: f32) {
    counters::sample(counter, value.into());
}

#[unsafe(no_mangle)]
extern "C" fn VT_User_count_double_val__(counter: u32, value: f64) {
    counters::sample(counter, value);
}

#[unsafe(no_mangle)]
extern "C" fn VT_User_marker_def__(name: *const c_char, kind: c_int) -> u32 {
    define_marker(Text::c(name), kind)
}

#[unsafe(no_mangle)]
extern "C" fn VT_User_marker__(id: u32, text: *const c_char) {
    marker(id, Text::c(text));
}

#[unsafe(no_mangle)]
extern "C" fn VT_User_comment__(text: *const c_char) {
    remarks::marker(Text::c(text));
}

#[unsafe(no_mangle)]
extern "C" fn VT_User_comment_def__(text: *const c_char) {
    remarks::marker(Text::c(text));
}

#[unsafe(no_mangle)]
extern "C" fn VT_User_msg_comm_def__(name: *const c_char) -> u32 {
    define_label(Text::c(name))
}

#[unsafe(no_mangle)]
pub extern "C" fn VT_User_msg_send__(communicator: u32, tag: u32, bytes: u32) {
    message(false, communicator, tag, bytes);
}

#[unsafe(no_mangle)]
pub extern "C" fn VT_User_msg_recv__(communicator: u32, tag: u32, bytes: u32) {
    message(true, communicator, tag, bytes);
}
