//! A place in the program's source code.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The path as it was when the program was built.
    pub file: String,
    /// From 1, or 0 if only the file is known.
    pub line: u32,
}

impl Source {
    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }
}

/// As `solver.c:12`.
impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            0 => out.write_str(self.file_name()),
            line => write!(out, "{}:{line}", self.file_name()),
        }
    }
}
