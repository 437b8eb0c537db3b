//! Watches an image that has no runtime. The collector keeps its list of modules for it, so that
//! its samples get their names like any other's.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use vtop_abi::program::Obstacle;
use vtop_abi::segment::{Control, Geometry};

use super::ledger::Ledger;
use super::space::Space;
use crate::maps::{Area, Known, Maps};
use crate::segment::Segment;

/// A young process gets looked at in every round, since most libraries are loaded early.
const AGES_PER_LOOK: u64 = 4;
const LONGEST_GAP_NS: u64 = 500_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Onset {
    Now,
    AtExec,
}

/// The kernel stops perf at the `exec` of a program that is privileged or cannot be read.
pub fn allows_samples(obstacle: Obstacle) -> bool {
    !matches!(obstacle, Obstacle::Privileged | Obstacle::Unreadable | Obstacle::OtherProcessor)
}

pub struct Outside {
    onset: Onset,
    known: Known,
    /// The id of the file in each entry of [`Control::modules`].
    entries: Vec<u32>,
    first_look_ns: Option<u64>,
    next_look_ns: u64,
}

impl Outside {
    pub fn new(onset: Onset) -> Option<(Self, Space)> {
        let segment = Segment::create(Geometry { slots: 1, ring_events: 1 }).ok()?;
        let (known, entries, first_look_ns, next_look_ns) = Default::default();
        Some((
            Self { onset, known, entries, first_look_ns, next_look_ns },
            Space::new(Arc::new(segment)),
        ))
    }

    pub fn look(&mut self, pid: u32, control: &Control, ledger: &Ledger) {
        let Some(maps) =
            (self.next_look_ns <= ledger.now_ns).then(|| Maps::read(pid).ok()).flatten()
        else {
            return;
        };
        if maps.modules().next().is_none() || (self.onset == Onset::AtExec && is_before_exec(&maps))
        {
            return;
        }
        let age_ns = ledger.now_ns - *self.first_look_ns.get_or_insert(ledger.now_ns);
        self.next_look_ns = ledger.now_ns + (age_ns / AGES_PER_LOOK).min(LONGEST_GAP_NS);
        self.known.learn(&maps, &ledger.files, false);
        let mapped: Vec<_> = self.known.mapped(&maps).map(|(_, mapped)| mapped).collect();
        for id in mapped.iter().map(|it| it.file.id) {
            if !self.entries.contains(&id) {
                self.entries.push(id);
            }
        }
        for (&id, entry) in self.entries.iter().zip(&control.modules) {
            let bias = mapped.iter().find(|it| it.file.id == id).map(|it| it.bias);
            entry.id.store(id, Relaxed);
            entry.bias.store(bias.unwrap_or(0), Relaxed);
            // No address is in its stubs.
            entry.code.store(u64::MAX, Relaxed);
            entry.generation.store(if bias.is_some() { 1 } else { 2 }, Relaxed);
        }
        control.modules_used.store(self.entries.len() as u32, Relaxed);
        control.changes.fetch_add(1, Release);
    }
}

/// Until then it is a copy of the launcher, or a process with the runtime.
fn is_before_exec(maps: &Maps) -> bool {
    maps.modules().any(Area::is_runtime)
        || fs::read_link(maps.directory.join("exe")).ok() == fs::read_link("/proc/self/exe").ok()
}
