//! The loops of the functions, summed over threads. A loop's time is also its function's.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Profile, Scope};
use crate::ids::RegionId;

pub const LOOP_GROUP: &str = "Loop";
/// Only a damaged trace has deeper ones.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoopRow {
    pub id: RegionId,
    /// The function or the loop that it lies in.
    pub outer: RegionId,
    /// 1 directly in its function.
    pub depth: usize,
    /// From samples of the running thread, with all that it calls.
    pub total_ns: u64,
}

/// For each function or loop, the loops directly in it.
pub struct Loops<'a> {
    profile: &'a Profile,
    inner: FxHashMap<RegionId, BTreeMap<RegionId, u64>>,
}

impl Profile {
    pub fn loops(&self, scope: Scope) -> Loops<'_> {
        let mut inner = FxHashMap::<_, BTreeMap<_, u64>>::default();
        for (&(outer, id), &ns) in self.threads_in(scope).flat_map(|(_, thread)| &thread.loops) {
            let sum_ns = inner.entry(outer).or_default().entry(id).or_default();
            *sum_ns = sum_ns.saturating_add(ns);
        }
        Loops { profile: self, inner }
    }
}

impl Loops<'_> {
    /// Each before those in it, the longest first. None is longer than `total_ns`, which is the
    /// function's and may be measured.
    pub fn of(&mut self, function: RegionId, total_ns: u64) -> Vec<LoopRow> {
        let mut rows = Vec::new();
        self.add(
            &[function],
            LoopRow { id: function, outer: function, depth: 0, total_ns },
            &mut rows,
        );
        rows
    }

    /// A compiler makes several loops of one, as for vectors and their rest. They share a name.
    fn add(&mut self, copies: &[RegionId], outer: LoopRow, rows: &mut Vec<LoopRow>) {
        let mut by_name = BTreeMap::<&str, (Vec<RegionId>, u64)>::new();
        for (id, ns) in copies.iter().filter_map(|copy| self.inner.remove(copy)).flatten() {
            let (copies, sum_ns) = by_name.entry(self.profile.region_name(id)).or_default();
            copies.push(id);
            *sum_ns = sum_ns.saturating_add(ns);
        }
        let mut loops: Vec<_> = by_name.into_values().filter(|_| outer.depth < MAX_DEPTH).collect();
        loops.sort_by_key(|&(_, ns)| Reverse(ns));
        for (copies, ns) in loops {
            let total_ns = ns.min(outer.total_ns);
            let row = LoopRow { id: copies[0], outer: outer.id, depth: outer.depth + 1, total_ns };
            rows.push(row);
            self.add(&copies, row, rows);
        }
    }
}
