//! The call tree as a table. It opens along the hottest paths until the user takes over.

use ratatui::layout::Rect;
use rustc_hash::FxHashSet;
use vtop_shared::ids::{PathId, RegionId};
use vtop_shared::profile::{Node, Tree};

use super::{Jump, Scene, Seen, View};
use crate::screen::canvas::{Canvas, take_top};
use crate::screen::keys::{Action, Place};
use crate::screen::list::List;
use crate::screen::table::{Column, Table};
use crate::screen::theme::{PLAIN, STRONG};
use crate::screen::wording;
use crate::text::{self, fraction};

const COLUMNS: &[Column] = &[
    Column::new("TOTAL", 8, 0),
    Column::new("TOTAL%", 7, 0),
    Column::new("SELF", 8, 66),
    Column::new("CALLS", 9, 0),
];
const LEAST_NAME_CELLS: usize = 18;
/// Each kind of thread has a root of its own, and the heaviest one may do nothing but wait.
const OPEN_ROOTS: usize = 3;

#[derive(Default)]
pub struct CallTree {
    list: List<PathId>,
    open: FxHashSet<PathId>,
    is_steered: bool,
    seen: Seen,
}

impl CallTree {
    fn lay_out(&mut self, scene: &Scene) {
        let tree = scene.tree();
        if !self.is_steered {
            let hottest = |&parent: &usize| tree.heaviest_first(Some(parent)).first().copied();
            let roots = tree.heaviest_first(None).into_iter().take(OPEN_ROOTS);
            let paths = roots.flat_map(|root| std::iter::successors(Some(root), hottest));
            self.open = paths.map(|index| tree.nodes[index].path).collect();
        }
        let leads_to_match = (!scene.search.is_empty()).then(|| paths_to_matches(tree, scene));
        let (mut rows, mut pending) = (Vec::new(), vec![None]);
        while let Some(parent) = pending.pop() {
            let path = parent.map(|index: usize| tree.nodes[index].path);
            rows.extend(path);
            let mut children = match (&leads_to_match, path) {
                (None, Some(path)) if !self.open.contains(&path) => continue,
                _ => tree.heaviest_first(parent),
            };
            children.retain(|&index| leads_to_match.as_ref().is_none_or(|leads| leads[index]));
            pending.extend(children.into_iter().rev().map(Some));
        }
        self.list.replace(rows);
    }

    fn selected<'a>(&self, scene: &'a Scene) -> Option<&'a Node> {
        scene.tree().node(*self.list.selected()?)
    }
}

impl View for CallTree {
    fn place(&self) -> Place {
        Place::Tree
    }

    fn refresh(&mut self, scene: &Scene) {
        if self.seen.has_new_figures(scene) | self.seen.has_new_search(scene) {
            self.lay_out(scene);
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let (theme, tree, model) = (canvas.theme, scene.tree(), scene.model);
        let whole_ns = model.figures.thread_time_ns();
        let mut panel = canvas.panel(area);
        canvas.rule(panel.title, &wording::extent(scene));
        let table = Table::new(COLUMNS, area.width);
        table.headings(canvas, take_top(&mut panel.body, 1), ["CALL TREE", "SHARE"], None);
        // Deep trees are shifted left, so that what is in view keeps its names.
        let in_view = self.list.scroll(panel.body.height).iter().filter_map(|&it| tree.node(it));
        let deepest = in_view.map(|node| node.depth).max().unwrap_or(0);
        let shift = deepest.saturating_sub(table.name_cells.saturating_sub(LEAST_NAME_CELLS));
        self.list.draw(canvas, panel.body, |canvas, area, &path| {
            let Some(index) = tree.index(path) else { return 0 };
            let node = &tree.nodes[index];
            let mark = match () {
                () if node.end == index + 1 => " ",
                () if self.open.contains(&path) || !scene.search.is_empty() => {
                    theme.glyph("▾", "-")
                }
                () => theme.glyph("▸", "+"),
            };
            let has_losses = model.shown().lost_events > 0;
            let (total_mark, self_mark) =
                (node.total_is_estimate || has_losses, node.self_is_estimate || has_losses);
            let cells = [
                text::estimate(theme.duration(node.total_ns), total_mark),
                text::estimate(text::share(node.total_ns, whole_ns), total_mark),
                text::estimate(theme.duration(node.self_ns), self_mark),
                calls(index, scene),
            ];
            let indent = node.depth.saturating_sub(shift);
            let is_match = !scene.search.is_empty() && scene.matches(node.region);
            let style = if is_match { theme.key() } else { PLAIN };
            let mut pen = canvas.pen(area);
            pen.gap(indent).put(mark, theme.accent()).gap(1);
            pen.name(model.name(node.region), table.name_cells.saturating_sub(indent + 2), style);
            table.figures(&mut pen, &cells, &[theme.running_bar(fraction(node.total_ns, whole_ns))])
        });
        canvas.rule(panel.position, &self.list.position());
        match self.list.selected().and_then(|&path| tree.index(path)) {
            Some(index) => {
                let names = tree.lineage(index).map(|index| model.name(tree.nodes[index].region));
                canvas.pen(panel.selection).chain(names);
            }
            None => canvas.explain(panel.body, &wording::no_regions(scene)),
        }
        let marks =
            [("~", STRONG, "estimate"), ("+", STRONG, "at least"), ("-", STRONG, "unmeasured")];
        canvas.legend(panel.legend, &marks);
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Jump> {
        self.is_steered = true;
        self.list.act(action);
        self.list.seek(action, |&path| {
            scene.tree().node(path).is_some_and(|it| scene.matches(it.region))
        });
        let (tree, node) = (scene.tree(), self.selected(scene)?);
        let has_children = tree.children(tree.index(node.path)).next().is_some();
        match action {
            Action::Open => return Some(Jump::Region(node.region)),
            Action::Right => drop(self.open.insert(node.path)),
            Action::Left if has_children && self.open.remove(&node.path) => {}
            Action::Left => self.list.select(&tree.nodes[node.parent?].path),
            _ => return None,
        }
        self.lay_out(scene);
        None
    }

    fn region(&self, scene: &Scene) -> Option<RegionId> {
        Some(self.selected(scene)?.region)
    }
}

/// For each node, whether it or a descendant matches the search.
fn paths_to_matches(tree: &Tree, scene: &Scene) -> Vec<bool> {
    let mut leads: Vec<_> = tree.nodes.iter().map(|node| scene.matches(node.region)).collect();
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        if let Some(parent) = node.parent {
            leads[parent] |= leads[index];
        }
    }
    leads
}

/// A path's calls are all known only if every call along it was timed.
fn calls(index: usize, scene: &Scene) -> String {
    let (tree, figures) = (scene.tree(), &scene.model.figures);
    let row = |index: usize| figures.row(tree.nodes[index].region);
    let timed_calls = tree.nodes[index].timed_calls;
    let may_be_more = scene.model.shown().lost_events > 0
        || tree.lineage(index).filter_map(row).any(|row| row.estimated);
    if row(index).is_some_and(|row| row.calls.is_none()) || may_be_more && timed_calls == 0 {
        return text::NOT_MEASURED.into();
    }
    text::at_least(text::count(timed_calls), may_be_more)
}
