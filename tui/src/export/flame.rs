//! A flame graph in one SVG file. It is whole without its script, which adds zooming and search.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use vtop_shared::profile::{Node, Profile, Scope, Tree};

use super::Output;
use super::names::{self, xml};
use super::subject::Subject;
use super::svg::{self, LINE, MARGIN};
use crate::text::{self, Charset};

const LEGEND: &str = "Width is wall time over all threads, and ~ marks an estimate. \
    Click a frame to zoom in, and the top one to zoom out.";
/// Frames narrower than one such part of the whole are left out, so that a browser stays quick.
const FINEST_PARTS: f64 = 20_000.0;
const LABEL_CELLS: usize = 100;
const SEARCH_HEIGHT: usize = 32;

const STYLE: &str = ".frame { cursor: pointer } .frame rect { stroke: white } \
    .frame:hover rect { stroke: #222 } .match rect { fill: #8ec5ff } .above { opacity: 0.55 } \
    .hidden { display: none }";

struct Frame<'a> {
    node: &'a Node,
    /// Its start and its width, as fractions of the picture.
    place: [f64; 2],
}

pub fn write(subject: &mut Subject, out: &mut Output) -> io::Result<()> {
    let (profile, tree) = (&subject.profile, Tree::new(&subject.profile, Scope::All));
    let outermost = || tree.children(None).map(|index| &tree.nodes[index]);
    let whole_ns = outermost().map(|node| node.total_ns).fold(0, u64::saturating_add);
    let frames = lay_out(profile, &tree);
    let levels = frames.iter().map(|frame| frame.node.depth + 2).max().unwrap_or(1);
    let rows: FxHashMap<_, _> = subject.rows.iter().map(|row| (row.id, row)).collect();

    svg::write_page(out, subject, LEGEND, ("100%", SEARCH_HEIGHT + levels * LINE), |out| {
        write_search(out)?;
        writeln!(out, r#"<svg x="1%" y="{SEARCH_HEIGHT}" width="98%">"#)?;
        let total = names::time(whole_ns, outermost().any(|node| node.total_is_estimate));
        write_frame(out, "all", &format!("total {total}"), 0, [0.0, 1.0], 50)?;
        for Frame { node, place } in frames {
            let calls = rows.get(&node.region).map(|row| names::calls(row)).unwrap_or_default();
            let figures = format!(
                "total {} ({}%), self {}\nOn all paths: {calls}",
                names::time(node.total_ns, node.total_is_estimate),
                text::share(node.total_ns, whole_ns),
                names::time(node.self_ns, node.self_is_estimate),
            );
            let name = profile.region_name(node.region);
            write_frame(out, name, &figures, node.depth + 1, place, node.region.0 % 50)?;
        }
        writeln!(out, "</svg><script><![CDATA[\n{}]]></script>", include_str!("flame.js"))
    })
}

/// Each frame comes before those below it. Siblings are in order of name.
fn lay_out<'a>(profile: &Profile, tree: &'a Tree) -> Vec<Frame<'a>> {
    // Estimates can make children outweigh their parent, which then grows to hold them.
    let mut widths_ns = vec![0.0; tree.nodes.len()];
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        let children_ns: f64 = tree.children(Some(index)).map(|child| widths_ns[child]).sum();
        widths_ns[index] = children_ns.max(node.total_ns as f64);
    }
    let whole_ns: f64 = tree.children(None).map(|index| widths_ns[index]).sum();
    let (mut frames, mut pending) = (Vec::new(), vec![(None, 0.0)]);
    while let Some((parent, mut start_ns)) = pending.pop() {
        let mut children: Vec<_> = tree.children(parent).collect();
        children.sort_by_key(|&index| profile.region_name(tree.nodes[index].region));
        for index in children {
            if widths_ns[index] > whole_ns / FINEST_PARTS {
                let place = [start_ns, widths_ns[index]].map(|ns| ns / whole_ns);
                frames.push(Frame { node: &tree.nodes[index], place });
                pending.push((Some(index), start_ns));
            }
            start_ns += widths_ns[index];
        }
    }
    frames
}

fn write_search(out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        r#"<style>{STYLE}</style>
<foreignObject x="{MARGIN}" width="260" height="{SEARCH_HEIGHT}">
<input xmlns="http://www.w3.org/1999/xhtml" type="search" placeholder="Search" style="width: 240px"/>
</foreignObject><text id="matched" x="280" y="15"/>"#
    )
}

/// An inner `svg` clips its label, whatever the width of the window.
fn write_frame(
    out: &mut dyn Write,
    name: &str,
    figures: &str,
    level: usize,
    place: [f64; 2],
    hue: u64,
) -> io::Result<()> {
    let ([x, width], y) = (place.map(|fraction| 100.0 * fraction), level * LINE);
    let (label, name) = (xml(&Charset::Utf8.name(name, LABEL_CELLS)), xml(name));
    let figures = figures.lines().map(xml).collect::<Vec<_>>().join("\n");
    writeln!(
        out,
        r#"<svg class="frame" x="{x:.6}%" y="{y}" width="{width:.6}%" height="{LINE}"><title>{name}
{figures}</title><rect width="100%" height="100%" fill="hsl({hue},85%,70%)"/><text x="3" y="13">{label}</text></svg>"#
    )
}

#[cfg(test)]
mod tests {
    use vtop_shared::ids::{PathId, RegionId, ThreadKey};
    use vtop_shared::profile::{Path, PathStats, Region, Thread};

    use super::*;

    #[test]
    fn frames_keep_their_proportions_under_a_parent_that_they_outweigh() {
        let (mut profile, mut thread) = (Profile::default(), Thread::default());
        let main = PathId::ROOT.child(RegionId(0));
        let paths = [("main", PathId::ROOT, -100), ("z", main, 300), ("a", main, 100)];
        for (region, (name, parent, self_ns)) in (0..).map(RegionId).zip(paths) {
            profile.regions.insert(region, Region { name: name.into(), ..Region::default() });
            profile.paths.insert(parent.child(region), Path { parent, region });
            thread
                .paths
                .insert(parent.child(region), PathStats { self_ns, ..PathStats::default() });
        }
        profile.threads.insert(ThreadKey::default(), thread);
        let tree = Tree::new(&profile, Scope::All);
        let places: Vec<_> = lay_out(&profile, &tree).iter().map(|frame| frame.place).collect();
        assert_eq!(places, [[0.0, 1.0], [0.0, 0.25], [0.25, 0.75]]);
    }
}
