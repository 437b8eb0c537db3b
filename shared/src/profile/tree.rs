//! The call tree of a scope, laid out flat: each node comes before its descendants.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{PathStats, Profile, Row, Scope};
use crate::ids::{PathId, RegionId};

pub struct Node {
    pub path: PathId,
    pub region: RegionId,
    pub parent: Option<usize>,
    pub depth: usize,
    /// The index after its last descendant.
    pub end: usize,
    pub timed_calls: u64,
    pub self_ns: u64,
    pub total_ns: u64,
    pub self_is_estimate: bool,
    pub total_is_estimate: bool,
}

#[derive(Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
    indices: FxHashMap<PathId, usize>,
}

impl Tree {
    pub fn new(profile: &Profile, scope: Scope) -> Self {
        let Drafts { all: mut drafts, mut indices } = Drafts::of(profile, scope);
        let (mut nodes, mut signed_totals) = (Vec::<Node>::with_capacity(drafts.len()), Vec::new());
        let mut pending = Vec::from_iter(drafts[Drafts::ROOT].first_child.map(|it| (it, None)));
        while let Some((at, parent)) = pending.pop() {
            let (draft, index) = (&mut drafts[at], nodes.len());
            draft.node = Some(index);
            signed_totals.push(draft.stats.self_ns);
            nodes.push(Node {
                path: draft.path,
                region: draft.region,
                parent,
                depth: parent.map_or(0, |parent: usize| nodes[parent].depth + 1),
                end: index + 1,
                timed_calls: draft.stats.timed_calls,
                self_ns: draft.stats.self_ns.max(0).unsigned_abs(),
                total_ns: 0,
                self_is_estimate: draft.stats.estimated_ns > 0,
                total_is_estimate: draft.stats.estimated_ns > 0,
            });
            pending.extend(draft.next_sibling.map(|it| (it, parent)));
            pending.extend(draft.first_child.map(|it| (it, Some(index))));
        }
        indices.retain(|_, at| drafts[*at].node.map(|index| *at = index).is_some());
        let mut tree = Self { nodes, indices };
        // Estimates may be negative and cancel in the sum, so only the sum is clamped.
        for index in (0..tree.nodes.len()).rev() {
            let node = &mut tree.nodes[index];
            node.total_ns = signed_totals[index].max(0).unsigned_abs();
            node.self_ns = node.self_ns.min(node.total_ns);
            let (end, is_estimate) = (node.end, node.total_is_estimate);
            if let Some(parent) = node.parent {
                signed_totals[parent] = signed_totals[parent].saturating_add(signed_totals[index]);
                tree.nodes[parent].end = tree.nodes[parent].end.max(end);
                tree.nodes[parent].total_is_estimate |= is_estimate;
            }
        }
        tree
    }

    pub fn index(&self, path: PathId) -> Option<usize> {
        self.indices.get(&path).copied()
    }

    pub fn node(&self, path: PathId) -> Option<&Node> {
        Some(&self.nodes[self.index(path)?])
    }

    /// The children of a node, or the outermost nodes.
    pub fn children(&self, parent: Option<usize>) -> impl Iterator<Item = usize> {
        let Range { start, end } =
            parent.map_or(0..self.nodes.len(), |index| index + 1..self.nodes[index].end);
        let within = move |index: usize| (index < end).then_some(index);
        std::iter::successors(within(start), move |&index| within(self.nodes[index].end))
    }

    pub fn heaviest_first(&self, parent: Option<usize>) -> Vec<usize> {
        let mut children: Vec<_> = self.children(parent).collect();
        children
            .sort_by_key(|&index| (Reverse(self.nodes[index].total_ns), self.nodes[index].path));
        children
    }

    /// Each path before its children, the heaviest first, and whether it has more calls than it knows.
    pub fn walk<'a>(&'a self, rows: &[Row]) -> impl Iterator<Item = (&'a Node, bool)> + use<'a> {
        let thinned: FxHashSet<_> =
            rows.iter().filter(|row| row.estimated).map(|row| row.id).collect();
        let children = |parent, is_partial| {
            self.heaviest_first(parent).into_iter().rev().map(move |index| (index, is_partial))
        };
        let mut pending: Vec<_> = children(None, false).collect();
        std::iter::from_fn(move || {
            let (index, is_under_partial) = pending.pop()?;
            let node = &self.nodes[index];
            // A path's calls are all known only if every call along it was timed.
            let is_partial = is_under_partial || thinned.contains(&node.region);
            pending.extend(children(Some(index), is_partial));
            Some((node, is_partial))
        })
    }

    /// The node and its ancestors, innermost first.
    pub fn lineage(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |&index| self.nodes[index].parent)
    }
}

/// The paths that have figures, and their ancestors, linked to their parents.
struct Drafts {
    all: Vec<Draft>,
    indices: FxHashMap<PathId, usize>,
}

struct Draft {
    path: PathId,
    region: RegionId,
    stats: PathStats,
    first_child: Option<usize>,
    next_sibling: Option<usize>,
    /// Stays `None` for a path of a damaged trace that does not lead to the root.
    node: Option<usize>,
}

impl Drafts {
    const ROOT: usize = 0;

    fn of(profile: &Profile, scope: Scope) -> Self {
        let threads = || profile.threads_in(scope).map(|(_, thread)| &thread.paths);
        let expected = threads().map(FxHashMap::len).sum::<usize>().min(profile.paths.len()) + 1;
        let indices = FxHashMap::with_capacity_and_hasher(expected, Default::default());
        let mut drafts = Self { all: Vec::with_capacity(expected), indices };
        drafts.find_or_add(PathId::ROOT);
        for (&path, stats) in threads().flatten() {
            let at = drafts.find_or_add(path);
            drafts.all[at].stats.add(stats);
        }
        // Linking adds the ancestors at the end, where it then comes to them.
        let mut at = Self::ROOT + 1;
        while let Some(draft) = drafts.all.get(at) {
            if let Some(path) = profile.paths.get(&draft.path) {
                let parent = drafts.find_or_add(path.parent);
                drafts.all[at].region = path.region;
                drafts.all[at].next_sibling = drafts.all[parent].first_child.replace(at);
            }
            at += 1;
        }
        drafts
    }

    fn find_or_add(&mut self, path: PathId) -> usize {
        *self.indices.entry(path).or_insert_with(|| {
            let (stats, first_child, next_sibling, node) = Default::default();
            self.all.push(Draft {
                path,
                region: RegionId(0),
                stats,
                first_child,
                next_sibling,
                node,
            });
            self.all.len() - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Path, Thread};

    #[test]
    fn ancestors_without_figures_are_added_and_paths_without_a_way_to_the_root_left_out() {
        let (mut profile, mut thread) = (Profile::default(), Thread::default());
        for (id, parent) in [(1, 0), (2, 1), (3, 2), (4, 1), (5, 6), (6, 5), (7, 99), (8, 0)] {
            profile.paths.insert(PathId(id), Path { parent: PathId(parent), region: RegionId(id) });
        }
        for id in [0, 3, 4, 5, 7, 9] {
            thread
                .paths
                .insert(PathId(id), PathStats { self_ns: id as i64, ..PathStats::default() });
        }
        profile.threads.insert(Default::default(), thread);
        let tree = Tree::new(&profile, Scope::All);
        let walked: Vec<_> =
            tree.walk(&[]).map(|(it, _)| (it.region.0, it.depth, it.total_ns)).collect();
        assert_eq!(walked, [(1, 0, 7), (4, 1, 4), (2, 1, 3), (3, 2, 3)]);
        let found = (0..10).filter_map(|id| Some((id, tree.node(PathId(id))?.path.0)));
        assert!(found.eq([1, 2, 3, 4].map(|id| (id, id))));
    }
}
