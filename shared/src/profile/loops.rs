//! The loops of the functions, summed over threads. A loop's time is also its function's.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Profile, Scope};
use crate::ids::RegionId;

pub const LOOP_GROUP: &str = "Loop";
/// Only a damaged trace has deeper ones.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoopRow {
    pub id: RegionId,
    /// Unlike that of its region, it is none of those around it.
    pub name: String,
    /// The name of the function or the loop that it lies in.
    pub outer: String,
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

impl<'a> Loops<'a> {
    /// Each before those in it, the longest first. None is longer than `total_ns`, which is the
    /// function's and may be measured.
    pub fn of(&mut self, function: RegionId, total_ns: u64) -> Vec<LoopRow> {
        let mut rows = Vec::new();
        self.add(&[function], (self.profile.region_name(function), total_ns), &[], &mut rows);
        rows
    }

    /// A compiler makes several loops of one, as for vectors and their rest. They share a name.
    /// `around` has the names of the regions of the loops that these lie in.
    fn add(
        &mut self,
        copies: &[RegionId],
        (outer, outer_ns): (&str, u64),
        around: &[&'a str],
        rows: &mut Vec<LoopRow>,
    ) {
        let mut by_name = BTreeMap::<&str, (Vec<RegionId>, u64)>::new();
        for (id, ns) in copies.iter().filter_map(|copy| self.inner.remove(copy)).flatten() {
            let (copies, sum_ns) = by_name.entry(self.profile.region_name(id)).or_default();
            copies.push(id);
            *sum_ns = sum_ns.saturating_add(ns);
        }
        let mut loops: Vec<_> = by_name.into_iter().filter(|_| around.len() < MAX_DEPTH).collect();
        loops.sort_by_key(|&(_, (_, ns))| Reverse(ns));
        for (lines, (copies, ns)) in loops {
            let name = match around.iter().filter(|&&it| it == lines).count() {
                0 => lines.into(),
                before => format!("{lines} #{}", before + 1),
            };
            let (depth, total_ns) = (around.len() + 1, ns.min(outer_ns));
            rows.push(LoopRow {
                id: copies[0],
                name: name.clone(),
                outer: outer.into(),
                depth,
                total_ns,
            });
            self.add(&copies, (&name, total_ns), &[around, &[lines]].concat(), rows);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Region, Thread};

    #[test]
    fn loops_within_each_other_on_the_same_lines_are_numbered_and_copies_share_a_row() {
        let (mut profile, mut thread) = (Profile::default(), Thread::default());
        for (id, name) in (0..).zip(["f", "a.c:3", "a.c:3", "a.c:3", "a.c:3"]) {
            profile.regions.insert(RegionId(id), Region { name: name.into(), ..Region::default() });
        }
        for (outer, inner, ns) in [(0, 1, 90), (1, 2, 50), (1, 3, 30), (3, 4, 20)] {
            thread.loops.insert((RegionId(outer), RegionId(inner)), ns);
        }
        profile.threads.insert(Default::default(), thread);
        let rows = profile.loops(Scope::All).of(RegionId(0), 100);
        let rows: Vec<_> = rows.iter().map(|it| (&*it.outer, &*it.name, it.total_ns)).collect();
        assert_eq!(
            rows,
            [("f", "a.c:3", 90), ("a.c:3", "a.c:3 #2", 80), ("a.c:3 #2", "a.c:3 #3", 20)]
        );
    }
}
