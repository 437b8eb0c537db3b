//! The call graph and the task graph in Graphviz's language, pruned to the regions with the most total time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use vtop_shared::ids::RegionId;
use vtop_shared::profile::{CallerStats, Profile, Row, Scope, Tree};

use super::Output;
use super::names;
use super::subject::Subject;
use crate::text::{self, Charset};

const DEFAULT_REGIONS: usize = 40;
/// Besides the heaviest edge into each region, only the heaviest so many for each are drawn.
const EDGES_PER_REGION: usize = 2;
const NAME_CELLS: usize = 48;
/// Graphviz refuses a string of over 16 KiB.
const TOOLTIP_CELLS: usize = 1000;
const NOTE_CELLS: usize = 100;

struct Edge {
    caller: RegionId,
    callee: RegionId,
    /// No calls means that only samples have seen it.
    stats: CallerStats,
    /// It leads through regions that are left out.
    is_indirect: bool,
}

pub fn write(subject: &mut Subject, out: &mut Output) -> io::Result<()> {
    let profile = &subject.profile;
    let mut rows: Vec<_> = subject.rows.iter().collect();
    let births = profile.births();
    let in_task_graph: BTreeSet<_> =
        births.keys().flat_map(|&(task, parent)| [task, parent]).collect();
    rows.sort_by_key(|row| Reverse((in_task_graph.contains(&row.id), row.total_ns)));
    rows.truncate(subject.top.unwrap_or(DEFAULT_REGIONS));
    let kept: BTreeMap<_, _> = rows.iter().map(|&row| (row.id, row)).collect();
    let mut edges = direct_edges(profile, &kept);
    let hidden_edges = prune(&mut edges, EDGES_PER_REGION * rows.len());
    edges.extend(bridges(profile, &kept, &edges));

    let pruned =
        [(subject.rows.len() - rows.len(), "lighter region"), (hidden_edges, "lighter edge")]
            .into_iter()
            .filter(|&(count, _)| count > 0)
            .map(|(count, noun)| format!("{} left out", text::plural(count as u64, noun)));
    let title = text::cut(&names::plain(&subject.title()), NOTE_CELLS);
    let notes = subject.notes();
    let wrapped = notes.iter().flat_map(|it| textwrap::wrap(it, NOTE_CELLS)).map(String::from);
    let caption: Vec<_> = [title].into_iter().chain(pruned).chain(wrapped).collect();
    writeln!(out, "digraph vtop {{")?;
    writeln!(out, "  graph [fontname=Helvetica, labelloc=t, label={}];", quote(&caption))?;
    writeln!(out, "  node [fontname=Helvetica, shape=box, style=\"filled,rounded\"];")?;
    writeln!(out, "  edge [fontname=Helvetica, fontsize=11, color=gray40];")?;
    let whole_ns = profile.overview(Scope::All).times.thread_time_ns();
    for row in rows {
        write_node(out, profile.region_name(row.id), row, whole_ns)?;
    }
    for edge in &edges {
        write_edge(out, edge, kept[&edge.callee], whole_ns)?;
    }
    for (&(task, parent), &count) in &births {
        if kept.contains_key(&task) && kept.contains_key(&parent) {
            let label = quote(&[text::plural(count, "task")]);
            let style = "style=bold, color=royalblue, fontcolor=royalblue";
            writeln!(out, "  r{:x} -> r{:x} [label={label}, {style}];", parent.0, task.0)?;
        }
    }
    writeln!(out, "}}")
}

fn direct_edges(profile: &Profile, kept: &BTreeMap<RegionId, &Row>) -> Vec<Edge> {
    let edges = profile.callers_by_callee().into_iter().flat_map(|(callee, callers)| {
        callers.into_iter().map(move |(caller, stats)| Edge {
            caller,
            callee,
            stats,
            is_indirect: false,
        })
    });
    let is_kept = |edge: &Edge| kept.contains_key(&edge.caller) && kept.contains_key(&edge.callee);
    let mut edges: Vec<_> = edges.filter(is_kept).collect();
    edges.sort_by_key(|edge| edge.callee);
    edges
}

/// Ties each region that has no caller left to the nearest one above its heaviest path.
fn bridges(profile: &Profile, kept: &BTreeMap<RegionId, &Row>, edges: &[Edge]) -> Vec<Edge> {
    let mut reached: BTreeSet<_> =
        edges.iter().filter(|edge| edge.caller != edge.callee).map(|edge| edge.callee).collect();
    let tree = Tree::new(profile, Scope::All);
    let mut nodes: Vec<_> = tree.nodes.iter().filter(|it| kept.contains_key(&it.region)).collect();
    nodes.sort_by_key(|node| Reverse(node.total_ns));
    let bridges = nodes.into_iter().filter(|node| reached.insert(node.region)).filter_map(|node| {
        let mut above =
            tree.lineage(node.parent?).map(|index| tree.nodes[index].region).enumerate();
        let (skipped, caller) = above.find(|(_, region)| kept.contains_key(region))?;
        let stats = CallerStats { calls: 0, total_ns: node.total_ns };
        Some(Edge { caller, callee: node.region, stats, is_indirect: skipped > 0 })
    });
    bridges.collect()
}

/// Returns how many edges went.
fn prune(edges: &mut Vec<Edge>, heaviest: usize) -> usize {
    edges.sort_by_key(|edge| Reverse(edge.stats.total_ns));
    let (before, mut rank, mut reached) = (edges.len(), 0, BTreeSet::new());
    edges.retain(|edge| {
        rank += 1;
        (edge.caller != edge.callee && reached.insert(edge.callee)) || rank <= heaviest
    });
    before - edges.len()
}

fn write_node(out: &mut dyn Write, name: &str, row: &Row, whole_ns: u64) -> io::Result<()> {
    let time = |what, ns, is_estimate| {
        format!("{what} {} ({}%)", names::time(ns, is_estimate), text::share(ns, whole_ns))
    };
    let label = quote(&[
        Charset::Utf8.name(name, NAME_CELLS),
        time("total", row.total_ns, row.total_is_estimate),
        time("self", row.self_ns, row.self_is_estimate),
        names::calls(row),
    ]);
    let tooltip = quote(&[Charset::Utf8.name(name, TOOLTIP_CELLS)]);
    let saturation = 0.04 + 0.7 * fraction(row.self_ns, whole_ns).sqrt();
    let style = format!("tooltip={tooltip}, fillcolor=\"0.06 {saturation:.2} 1\"");
    writeln!(out, "  r{:x} [label={label}, {style}];", row.id.0)
}

fn write_edge(out: &mut dyn Write, edge: &Edge, callee: &Row, whole_ns: u64) -> io::Result<()> {
    let is_estimate = callee.has_scaled_callers() || edge.stats.calls == 0;
    let calls = callee.limit(edge.stats).calls;
    let calls = (calls > 0).then(|| text::estimate(text::full_count(calls), is_estimate) + "×");
    // Recursive calls lie within each other, so the sum of their times means nothing.
    let total_ns = (edge.caller != edge.callee).then_some(edge.stats.total_ns.min(callee.total_ns));
    let time = total_ns.map(|ns| names::time(ns, is_estimate));
    let style = match (edge.is_indirect, &calls) {
        (true, _) => "dotted",
        (false, None) => "dashed",
        (false, Some(_)) => "solid",
    };
    let label = quote(&calls.into_iter().chain(time).collect::<Vec<_>>());
    let width = 1.0 + 4.0 * fraction(total_ns.unwrap_or(0), whole_ns);
    let (caller, callee) = (edge.caller.0, edge.callee.0);
    writeln!(
        out,
        "  r{caller:x} -> r{callee:x} [label={label}, style={style}, penwidth={width:.1}];"
    )
}

fn fraction(part_ns: u64, whole_ns: u64) -> f64 {
    text::fraction(part_ns, whole_ns).min(1.0)
}

/// One string for the lines. Graphviz expands entities as well as escapes.
fn quote(lines: &[String]) -> String {
    let escape =
        |line: &String| line.replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;");
    format!("\"{}\"", lines.iter().map(escape).collect::<Vec<_>>().join(r"\n"))
}
