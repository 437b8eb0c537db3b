//! VampirTrace's user API for Fortran. `vt_user.inc` declares it.
//!
//! Arguments come by reference, and the length of each string follows at the end. Compilers differ
//! on its size, so only the low half is read.

use core::ffi::{c_char, c_int};

use super::text::Text;
use super::vampirtrace as c;
use super::{counters, remarks};

type Chars = *const c_char;

/// Exports each routine under every name that a compiler may give it.
macro_rules! routines {
    ($($lower:ident $($upper:ident)|+ ($($argument:ident: $type:ty),*) $body:block)+) => {$(
        #[inline(never)]
        #[allow(clippy::too_many_arguments, reason = "they are VampirTrace's")]
        fn $lower($($argument: $type),*) $body

        routines!(@export $lower, $lower "__", ($($argument: $type),*));
        routines!(@export $lower, $lower "___", ($($argument: $type),*));
        routines!(@export $lower, $lower "____", ($($argument: $type),*));
        routines!(@upper $lower, $($upper)+, ($($argument: $type),*));
    )+};
    (@upper $routine:ident, $($name:ident)+, $arguments:tt) => {
        $(routines!(@export $routine, $name "__", $arguments);)+
    };
    (@export $routine:ident, $name:ident $end:literal, ($($argument:ident: $type:ty),*)) => {
        const _: () = {
            #[unsafe(export_name = concat!(stringify!($name), $end))]
            extern "C" fn export($($argument: $type),*) {
                $routine($($argument),*);
            }
        };
    };
}

routines! {
    vt_user_start VT_USER_START (name: Chars, file: Chars, line: &c_int, of_name: u32, of_file: u32) {
        c::start(Text::fortran(name, of_name), Text::fortran(file, of_file), *line);
    }
    vt_user_end VT_USER_END (name: Chars, of_name: u32) {
        c::end(Text::fortran(name, of_name));
    }
    vt_user_def VT_USER_DEF (
        name: Chars, group: Chars, file: Chars, line: &c_int, id: &mut u32,
        of_name: u32, of_group: u32, of_file: u32
    ) {
        let (name, group) = (Text::fortran(name, of_name), Text::fortran(group, of_group));
        *id = c::define(name, group, Text::fortran(file, of_file), *line);
    }
    vt_user_start2 VT_USER_START2 (region: &u32) { c::VT_User_start2__(*region); }
    vt_user_end2 VT_USER_END2 (region: &u32) { c::VT_User_end2__(*region); }

    vt_user_trace_on VT_USER_TRACE_ON () { c::VT_User_trace_on__(); }
    vt_user_trace_off VT_USER_TRACE_OFF () { c::VT_User_trace_off__(); }
    vt_user_is_trace_on VT_USER_IS_TRACE_ON (is_on: &mut c_int) {
        *is_on = c::VT_User_is_trace_on__();
    }
    vt_user_buffer_flush VT_USER_BUFFER_FLUSH () { c::VT_User_buffer_flush__(); }
    vt_user_timesync VT_USER_TIMESYNC () { c::VT_User_timesync__(); }
    vt_user_update_counter VT_USER_UPDATE_COUNTER () { c::VT_User_update_counter__(); }
    vt_user_set_rewind_mark VT_USER_SET_REWIND_MARK () { c::VT_User_set_rewind_mark__(); }
    vt_user_rewind VT_USER_REWIND () { c::VT_User_rewind__(); }

    vt_user_count_group_def VT_USER_COUNT_GROUP_DEF (name: Chars, id: &mut u32, of_name: u32) {
        *id = c::define_label(Text::fortran(name, of_name));
    }
    vt_user_count_def VT_USER_COUNT_DEF (
        name: Chars, unit: Chars, kind: &c_int, group: &u32, id: &mut u32, of_name: u32, of_unit: u32
    ) {
        let (name, unit) = (Text::fortran(name, of_name), Text::fortran(unit, of_unit));
        *id = c::define_counter(name, unit, *kind, *group);
    }
    vt_user_count_integer_val VT_USER_COUNT_INTEGER_VAL (counter: &u32, value: &i32) {
        counters::sample(*counter, (*value).into());
    }
    vt_user_count_integer8_val VT_USER_COUNT_INTEGER8_VAL (counter: &u32, value: &i64) {
        counters::sample(*counter, *value as f64);
    }
    // VampirTrace has these two only in the second spelling.
    vt_user_count_real_val VT_USER_COUNT_REAL_VAL | VT_USER_COUNT_real_VAL (counter: &u32, value: &f32) {
        counters::sample(*counter, (*value).into());
    }
    vt_user_count_double_val VT_USER_COUNT_DOUBLE_VAL | VT_USER_COUNT_double_VAL (counter: &u32, value: &f64) {
        counters::sample(*counter, *value);
    }

    vt_user_marker_def VT_USER_MARKER_DEF (name: Chars, kind: &c_int, id: &mut u32, of_name: u32) {
        *id = c::define_marker(Text::fortran(name, of_name), *kind);
    }
    vt_user_marker VT_USER_MARKER (marker: &u32, text: Chars, of_text: u32) {
        c::marker(*marker, Text::fortran(text, of_text));
    }
    vt_user_comment VT_USER_COMMENT (text: Chars, of_text: u32) {
        remarks::marker(Text::fortran(text, of_text));
    }
    vt_user_comment_def VT_USER_COMMENT_DEF (text: Chars, of_text: u32) {
        remarks::marker(Text::fortran(text, of_text));
    }

    vt_user_msg_comm_def VT_USER_MSG_COMM_DEF (name: Chars, id: &mut u32, of_name: u32) {
        *id = c::define_label(Text::fortran(name, of_name));
    }
    vt_user_msg_send VT_USER_MSG_SEND (communicator: &u32, tag: &u32, bytes: &u32) {
        c::VT_User_msg_send__(*communicator, *tag, *bytes);
    }
    vt_user_msg_recv VT_USER_MSG_RECV (communicator: &u32, tag: &u32, bytes: &u32) {
        c::VT_User_msg_recv__(*communicator, *tag, *bytes);
    }
}
