//! Regions that the program names.

use core::ffi::c_char;

use vtop_abi::user::Misuse;

use super::text::{Family, Text};
use super::{Role, id, report, title};
use crate::names::Name;
use crate::{named, names};

pub const DEFAULT_GROUP: &[u8] = b"User";

/// Where a region stands in the source. That of its first definition is kept.
#[derive(Clone, Copy)]
pub struct Place {
    pub file: Text,
    pub line: i32,
}

impl Place {
    pub const UNKNOWN: Self = Self { file: Text::NONE, line: 0 };
}

pub fn define(name: Text, group: &[u8], Place { file, line }: Place) -> Option<Name> {
    let source = (line > 0).then(|| (file.bytes(), line.unsigned_abs()));
    Some(Role::Region.give(names::intern_region(name.required()?, group, source)?))
}

/// Without a name it begins nothing, but takes the place that [`leave_innermost`] will free.
#[inline(always)]
pub fn enter(name: Option<Name>) {
    named::begin(name);
}

#[inline(always)]
fn leave(name: Option<Name>) {
    if name.is_some_and(|name| !named::end_where(|open| open == name)) {
        report(Misuse::NotOpen, name);
    }
}

/// Those of other sources stay open.
#[inline(always)]
pub fn leave_innermost(subject: impl FnOnce() -> Option<Name>) {
    if !named::end_where(|open| Role::Region.is_had_by(open) || open.0 == 0) {
        report(Misuse::NotOpen, subject());
    }
}

pub extern "C" fn define_region(name: Text, group: Text, file: Text, line: i32) -> u32 {
    id(define(name, group.or(DEFAULT_GROUP), Place { file, line }))
}

pub extern "C" fn enter_region(region: u32) {
    if let Some(name) = Role::Region.check(region) {
        enter(Some(name));
    }
}

pub extern "C" fn leave_region(region: u32) {
    leave(Role::Region.check(region));
}

pub extern "C" fn begin(name: Text, file: *const c_char, line: i32) -> u32 {
    let place = Place { file: Text::c(file), line };
    let name = name.name(Family::Region, move || define(name, DEFAULT_GROUP, place));
    if name.is_some() {
        enter(name);
    }
    id(name)
}

pub extern "C" fn end(name: Text) {
    let name = name.name(Family::Region, move || define(name, DEFAULT_GROUP, Place::UNKNOWN));
    if let Some(name) = name.filter(|&name| !named::end_where(|open| open == name)) {
        end_in_any_group(name);
    }
}

#[cold]
#[inline(never)]
fn end_in_any_group(name: Name) {
    if !named::end_where(|open| Role::Region.is_had_by(open) && title(open) == title(name)) {
        report(Misuse::NotOpen, Some(name));
    }
}
