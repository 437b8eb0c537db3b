//! The global definitions of an archive. Each thing is defined before its first use.

use std::io;
use std::path::PathBuf;

use vtop_shared::profile::{Profile, Span};

use super::encoding::Chunks;
use super::encoding::Field::{self, Byte, Number, Undefined};
use super::{DEFINITION_CHUNK_BYTES, c_string};
use crate::export::numbering::Numbering;

const CLOCK: u8 = 5;
const STRING: u8 = 10;
const GROUP: u8 = 18;

/// Stands for a field that newer ones have replaced.
pub const OBSOLETE: Field = Byte(0);
pub const NO_FLAGS: Field = Number(0);

#[derive(Clone, Copy)]
pub enum Paradigm {
    User = 1,
    Compiler,
    OpenMp,
    Mpi,
    Cuda,
}

/// What the members of a group are.
#[derive(Clone, Copy)]
pub enum Members {
    Regions = 2,
    /// The location of each world rank.
    Job = 4,
    WorldRanks = 5,
}

pub struct Definitions<'a> {
    pub profile: &'a Profile,
    file: Chunks,
    count: u64,
    groups: u64,
    strings: Numbering<String>,
}

impl<'a> Definitions<'a> {
    pub fn new(profile: &'a Profile, path: PathBuf) -> Self {
        let file = Chunks::new(path, DEFINITION_CHUNK_BYTES);
        Self { profile, file, count: 0, groups: 0, strings: Numbering::default() }
    }

    /// Returns how many there are.
    pub fn finish(self) -> io::Result<u64> {
        self.file.finish().map(|()| self.count)
    }

    pub fn add_clock(&mut self, span: Span) {
        let run = self.profile.run.as_ref();
        let epoch = run.and_then(|run| run.start_unix_ns.checked_add(span.start_ns));
        let (start, length) = (Number(span.start_ns), Number(span.duration_ns()));
        self.put(CLOCK, &[Number(1_000_000_000), start, length, epoch.map_or(Undefined, Number)]);
    }

    pub fn group(&mut self, name: &str, kind: (Members, Paradigm), members: &[Field]) -> Field {
        let id = Number(self.groups);
        self.groups += 1;
        let head = [id, self.string(name), OBSOLETE, Number(members.len() as u64)];
        let tail = [Byte(kind.0 as u8), Byte(kind.1 as u8), NO_FLAGS];
        self.put(GROUP, &[&head, members, &tail].concat());
        id
    }

    pub fn string(&mut self, text: &str) -> Field {
        let (id, is_new) = self.strings.add(text.into());
        if is_new {
            let bytes = c_string(text).into_iter().map(Byte);
            self.put(STRING, &[Number(id)].into_iter().chain(bytes).collect::<Vec<_>>());
        }
        Number(id)
    }

    pub fn put(&mut self, kind: u8, fields: &[Field]) {
        self.file.put_record(kind, fields);
        self.count += 1;
    }
}
