//! The user API, and the entry points of other tools, which are thin layers over it.
//!
//! Every argument may be wrong. A call that makes no sense is reported once and then ignored.

mod apex;
pub mod asking;
mod control;
pub mod counters;
pub mod inlined;
mod regions;
pub mod remarks;
mod symbols;
mod table;
mod tasks;
mod text;
mod vampirtrace;
mod vampirtrace_fortran;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU32};

use vtop_abi::names::{MAX_NAMES, NAME_BITS};
use vtop_abi::note::{Note, Topic};
use vtop_abi::user::Misuse;

use crate::names::{self, Name};
use crate::probe;

/// What a name has been defined as. The program's ids are the numbers of names.
#[derive(Clone, Copy)]
#[repr(u8)]
enum Role {
    Region = 1,
    Task = 2,
    Level = 4,
    Sum = 8,
    /// Only a text, such as a group's name.
    Label = 16,
    Reported = 32,
}

static ROLES: [AtomicU8; MAX_NAMES] = [const { AtomicU8::new(0) }; _];

impl Role {
    fn give(self, name: Name) -> Name {
        if let Some(roles) = ROLES.get(name.0 as usize).filter(|_| !self.is_had_by(name)) {
            roles.fetch_or(self as u8, Relaxed);
        }
        name
    }

    #[inline]
    fn is_had_by(self, name: Name) -> bool {
        ROLES.get(name.0 as usize).is_some_and(|roles| roles.load(Relaxed) & self as u8 != 0)
    }

    /// Zero is what a definition gives when it fails, and the cause of that has been reported.
    #[inline]
    fn check(self, id: u32) -> Option<Name> {
        let is_right = self.is_had_by(Name(id));
        if !is_right && id != 0 {
            report(Misuse::UnknownId, None);
        }
        is_right.then_some(Name(id))
    }
}

#[inline]
fn id(name: Option<Name>) -> u32 {
    name.map_or(0, |name| name.0)
}

/// A name without its group and its place.
fn title(name: Name) -> Option<&'static [u8]> {
    names::text(name)?.split(|&byte| byte == 0).next()
}

/// Only the first of each kind in a process.
#[cold]
fn report(misuse: Misuse, subject: Option<Name>) {
    static REPORTED: AtomicU32 = AtomicU32::new(0);
    let bit = 1 << misuse as u8;
    if REPORTED.load(Relaxed) & bit == 0 && REPORTED.fetch_or(bit, Relaxed) & bit == 0 {
        write_misuse(misuse, subject);
    }
}

fn report_unsupported(function: &str) {
    let name = names::intern([function.as_bytes()]);
    if let Some(name) = name.filter(|&name| !Role::Reported.is_had_by(name)) {
        write_misuse(Misuse::Unsupported, Some(Role::Reported.give(name)));
    }
}

fn write_misuse(misuse: Misuse, subject: Option<Name>) {
    let value = (misuse as u64) << NAME_BITS | u64::from(id(subject));
    probe::record_with(|now| Note::new(Topic::Misuse, value).at(now));
}
