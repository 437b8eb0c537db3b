//! A shell pattern, and the part of a region or thread that it is held against.

use std::ffi::CString;

use serde::{Deserialize, Serialize};

use crate::profile::Region;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Field {
    /// The whole name, as the files of other tools mean it.
    Name,
    Mangled,
    /// The name, with or without its parameters.
    Function,
    /// The whole path of the source file.
    Path,
    /// That path, or any number of its last parts.
    File,
    Module,
    Group,
    Thread,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pattern {
    pub field: Field,
    pub text: String,
    /// The option, or the file and line.
    pub origin: String,
}

/// What the patterns see of a region.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub region: &'a Region,
    /// Empty if it has none.
    pub symbol: &'a str,
}

impl Pattern {
    pub fn matches_region(&self, Subject { region, symbol }: Subject, group: &str) -> bool {
        let name = region.name.as_str();
        let path = || region.source.as_ref().map(|source| normalized(&source.file));
        // Other tools leave a Fortran module's procedures under their symbols.
        let is_fortran = || symbol.contains("_MOD_") && self.matches(symbol);
        match self.field {
            Field::Name => self.matches(name) || is_fortran(),
            Field::Mangled => self.matches(if symbol.is_empty() { name } else { symbol }),
            Field::Function => {
                self.matches(name) || without_parameters(name).is_some_and(|it| self.matches(it))
            }
            Field::Path => path().is_some_and(|path| self.matches(&path)),
            Field::File => path().is_some_and(|path| {
                let mut tails = path.match_indices('/').map(|(at, _)| &path[at + 1..]);
                self.matches(&path) || tails.any(|tail| self.matches(tail))
            }),
            Field::Module => self.matches_module(&region.module),
            Field::Group => self.matches(group),
            Field::Thread => false,
        }
    }

    pub fn matches_module(&self, file_name: &str) -> bool {
        self.matches(file_name) || file_name.split_once(".so").is_some_and(|it| self.matches(it.0))
    }

    /// A name also matches itself, so that `operator[]` can be copied from a report.
    pub fn matches(&self, name: &str) -> bool {
        // A generated file has thousands of plain names, each held against every function.
        let mut pairs = self.text.bytes().zip(name.bytes().chain([0]));
        let first_unplain = pairs.find(|&(own, other)| own != other || b"*?[\\".contains(&own));
        self.text == name
            || (first_unplain.is_some_and(|(own, _)| b"*?[\\".contains(&own))
                && fnmatch(&self.text, name))
    }
}

#[expect(unsafe_code, reason = "the other tools' patterns are defined as libc's")]
fn fnmatch(pattern: &str, name: &str) -> bool {
    let (Ok(pattern), Ok(name)) = (CString::new(pattern), CString::new(name)) else { return false };
    // SAFETY: both are C strings, and it keeps neither.
    unsafe { libc::fnmatch(pattern.as_ptr(), name.as_ptr(), 0) == 0 }
}

/// `geo::area` for `geo::area(double) const`.
fn without_parameters(name: &str) -> Option<&str> {
    let mut depth = 0;
    let opening = name[..=name.rfind(')')?].bytes().rposition(|byte| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        depth == 0
    });
    Some(&name[..opening?])
}

/// Without `.`, `..` and doubled slashes, whatever the disk has.
fn normalized(path: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in path.split('/').filter(|part| !["", "."].contains(part)) {
        if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
            parts.push(part);
        }
    }
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, parts.join("/"))
}
