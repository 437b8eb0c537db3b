//! What passes between the reception and the run when a Java machine starts.

use std::fs::File;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;
use vtop_abi::java::Patterns;
use vtop_shared::filter::Filter;

pub struct Machines {
    /// As many whole ones as fit. The rest are reported as matching nothing.
    pub patterns: Patterns,
    /// The memory of each process whose agent the run has yet to hear from.
    memories: Mutex<FxHashMap<u32, File>>,
}

impl Machines {
    pub fn new(filter: &Filter) -> Self {
        let mut patterns = Patterns([0; _]);
        let mut room = &mut patterns.0[..];
        for text in filter.included_functions() {
            if let Some(place) = room.split_off_mut(..text.len() + 1) {
                place[..text.len()].copy_from_slice(text.as_bytes());
            }
        }
        Self { patterns, memories: Mutex::default() }
    }

    pub fn keep_memory(&self, pid: u32, memory: File) {
        self.memories.lock().unwrap_or_else(PoisonError::into_inner).insert(pid, memory);
    }

    pub fn take_memory(&self, pid: u32) -> Option<File> {
        self.memories.lock().unwrap_or_else(PoisonError::into_inner).remove(&pid)
    }
}
