//! TAU's profiles: a file `profile.PROCESS.0.THREAD` for each thread, with regions, call paths and
//! counters.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use rustc_hash::FxHashMap;
use vtop_shared::ids::{PathId, RegionId, ThreadKey};
use vtop_shared::profile::{Level, Profile, Row, Scope, Thread, Tree};

use super::names::{self, Lineage};
use super::subject::{Subject, progress};
use crate::report::threads::process_name;

const ROOT: &str = ".TAU application";
/// What ends a name, or means something within it, to ParaProf or Hatchet.
const MARKS: [&str; 5] = ["\"", "=>", "[{", "[@", " C "];
/// Hatchet needs the same threads in every process and the same paths in every file. They are
/// filled in with zeros, unless that would take more rows than this.
const MAX_FILLED_ROWS: usize = 1 << 20;

pub fn owns(entry: &str) -> bool {
    let numbers = entry.strip_prefix("profile.").map(|it| it.split('.').map(str::parse::<u32>));
    numbers.is_some_and(|numbers| numbers.map(|it| it.is_ok()).eq([true; 3]))
}

pub fn write(subject: &mut Subject, directory: &Path) -> io::Result<()> {
    let profile = &*subject.profile;
    let mut keys: Vec<_> = profile.threads.keys().copied().collect();
    keys.sort_by_key(|key| profile.order_of(key.image));
    let processes: Vec<_> = keys.chunk_by(|a, b| a.image == b.image).collect();
    let widest = processes.iter().map(|threads| threads.len()).max().unwrap_or(0);
    let tree = Tree::new(profile, Scope::All);
    let is_filled = processes.len() * widest * tree.nodes.len().max(100) <= MAX_FILLED_ROWS;
    let files = Files {
        profile,
        labels: labels(profile),
        common_tree: is_filled.then_some(tree),
        title: subject.title(),
        notes: subject.notes(),
        first: keys.first().copied(),
    };
    let mut next_node = 0;
    for threads in progress(processes.len() as u64).wrap_iter(processes.iter()) {
        let node = profile.rank_of(threads[0].image).map_or(0, u64::from).max(next_node);
        next_node = node + 1;
        for number in 0..if is_filled { widest } else { threads.len() } {
            subject.interrupt.check()?;
            let path = directory.join(format!("profile.{node}.0.{number}"));
            super::write_file(&path, |out| files.write(out, threads.get(number).copied()))?;
        }
    }
    Ok(())
}

/// Readers tell regions apart by name alone. A source line after it makes Hatchet fail.
fn labels(profile: &Profile) -> FxHashMap<RegionId, String> {
    let mut uses = FxHashMap::<&str, usize>::default();
    profile.regions.values().for_each(|region| *uses.entry(&region.name).or_default() += 1);
    let labels = profile.regions.iter().map(|(&id, region)| match uses[&*region.name] {
        1 => (id, region.name.clone()),
        _ => (id, format!("{} ({}+{:#x})", region.name, region.module, region.offset)),
    });
    labels.map(|(id, label)| (id, names::without(&label, &MARKS))).collect()
}

#[derive(Clone, Copy, Default)]
struct Figures {
    calls: u64,
    child_calls: u64,
    self_ns: u64,
    total_ns: u64,
    is_estimate: bool,
    /// There are, or may be, more calls than `calls`.
    is_uncounted: bool,
}

struct Files<'a> {
    profile: &'a Profile,
    labels: FxHashMap<RegionId, String>,
    /// The paths that every file lists, if they all list the same.
    common_tree: Option<Tree>,
    title: String,
    notes: Vec<String>,
    /// Its file has the levels, which are of the whole run.
    first: Option<ThreadKey>,
}

impl Files<'_> {
    /// Without a thread, the file only fills in for one.
    fn write(&self, out: &mut dyn Write, key: Option<ThreadKey>) -> io::Result<()> {
        let (blank, scope) = (Thread::default(), key.map(Scope::Thread));
        let thread = key.map_or(&blank, |key| &self.profile.threads[&key]);
        let rows = scope.map(|scope| self.profile.rows(scope)).unwrap_or_default();
        let tree = scope.map(|scope| Tree::new(self.profile, scope)).unwrap_or_default();
        let listed = self.common_tree.as_ref().unwrap_or(&tree);

        writeln!(out, "{} templated_functions_MULTI_TIME", 1 + rows.len() + listed.nodes.len())?;
        self.write_metadata(out, key, thread)?;
        write_root(out, thread, &tree, key.is_some())?;
        let mut child_calls = BTreeMap::<_, u64>::new();
        for (&(caller, _), stats) in &thread.callers {
            let sum = child_calls.entry(caller).or_default();
            *sum = sum.saturating_add(stats.calls);
        }
        for row in &rows {
            let figures = region_figures(row, child_calls.remove(&row.id).unwrap_or(0));
            self.write_row(out, self.label(row.id), row.id, figures, "")?;
        }
        let (figures, mut lineage) = (path_figures(&tree, &rows), Lineage::default());
        for node in &listed.nodes {
            let path = lineage.visit(node.depth, self.label(node.region).into()).join(" => ");
            let figures = figures.get(&node.path).copied().unwrap_or_default();
            self.write_row(
                out,
                &format!("{ROOT} => {path}"),
                node.region,
                figures,
                "|TAU_CALLPATH",
            )?;
        }
        writeln!(out, "0 aggregates")?;
        self.write_counters(out, thread, key == self.first)
    }

    /// As user events. A sum is one event of that size.
    fn write_counters(
        &self,
        out: &mut dyn Write,
        thread: &Thread,
        has_levels: bool,
    ) -> io::Result<()> {
        let sums = thread.counters.totals.iter().map(|(&id, count)| {
            (
                id,
                Level::of(count.amount() as f64),
                if count.is_estimate() { " (estimate)" } else { "" },
            )
        });
        let levels = self.profile.counters.levels.iter().filter(|_| has_levels);
        let events: Vec<_> = sums.chain(levels.map(|(&id, &level)| (id, level, ""))).collect();
        writeln!(out, "{} userevents\n# eventname numevents max min mean sumsqr", events.len())?;
        events.into_iter().try_for_each(|(id, level, remark)| {
            let counter = names::counter(self.profile, id);
            let unit =
                if counter.unit.is_empty() { "".into() } else { format!(" ({})", counter.unit) };
            let name = names::without(&format!("{}{unit}{remark}", counter.name), &MARKS);
            let (Level { samples, max, min, .. }, mean) = (level, level.mean());
            writeln!(out, r#""{name}" {samples} {max} {min} {mean} {}"#, level.sum_of_squares())
        })
    }

    fn label(&self, region: RegionId) -> &str {
        self.labels.get(&region).map_or(self.profile.region_name(region), String::as_str)
    }

    fn write_metadata(
        &self,
        out: &mut dyn Write,
        key: Option<ThreadKey>,
        thread: &Thread,
    ) -> io::Result<()> {
        // Hatchet takes the first value for the metric.
        let mut attributes = vec![("Metric Name", "TIME".to_owned()), ("Run", self.title.clone())];
        if let Some(run) = &self.profile.run {
            let host = key.map(|key| key.image.host).unwrap_or_default();
            attributes.push(("Hostname", names::host(self.profile, host).into()));
            attributes.push(("Starting Timestamp", (run.start_unix_ns / 1000).to_string()));
        }
        if let Some(key) = key {
            attributes.extend([
                ("Command Line", process_name(self.profile, key.image)),
                ("Thread Name", names::thread(self.profile, key)),
                ("pid", thread.pid.to_string()),
                ("tid", thread.tid.to_string()),
            ]);
            attributes
                .extend(self.profile.rank_of(key.image).map(|it| ("MPI Rank", it.to_string())));
        }
        attributes.extend((!self.notes.is_empty()).then(|| ("Notes", self.notes.join("; "))));
        write!(out, "# Name Calls Subrs Excl Incl ProfileCalls # <metadata>")?;
        for (name, value) in attributes {
            let value = names::xml(&value).replace('#', "&#35;");
            write!(out, "<attribute><name>{name}</name><value>{value}</value></attribute>")?;
        }
        writeln!(out, "</metadata>")
    }

    fn write_row(
        &self,
        out: &mut dyn Write,
        name: &str,
        region: RegionId,
        figures: Figures,
        more_groups: &str,
    ) -> io::Result<()> {
        let group = self.profile.regions.get(&region).map_or("TAU_DEFAULT", |it| &it.group);
        let group = names::without(group, &["\"", "=>", "|", " "]);
        let estimated = if figures.is_estimate { "|VTOP_ESTIMATED" } else { "" };
        let uncounted = if figures.is_uncounted { "|VTOP_UNCOUNTED" } else { "" };
        // ParaProf skips a row without calls, and its time with it.
        let has_no_calls = figures.calls == 0 && figures.total_ns > 0;
        let (calls, child_calls) = (figures.calls.max(has_no_calls.into()), figures.child_calls);
        let placeholder = if has_no_calls { "|VTOP_NO_CALLS" } else { "" };
        let [own, total] = [figures.self_ns, figures.total_ns].map(|ns| ns as f64 / 1e3);
        let groups = format!("{group}{more_groups}{estimated}{uncounted}{placeholder}");
        writeln!(out, r#""{name}" {calls} {child_calls} {own} {total} 0 GROUP="{groups}""#)
    }
}

/// Hatchet reads only whole numbers here.
fn write_root(out: &mut dyn Write, thread: &Thread, tree: &Tree, exists: bool) -> io::Result<()> {
    let outermost = tree.children(None).map(|index| tree.nodes[index].total_ns);
    let within_ns = outermost.fold(0, u64::saturating_add);
    let total_ns = thread.times.thread_time_ns().max(within_ns);
    let [own, total] = [total_ns - within_ns, total_ns].map(|ns| ns.div_ceil(1000));
    let (calls, child_calls) = (thread.folded.max(exists.into()), child_calls(tree, None));
    writeln!(out, r#""{ROOT}" {calls} {child_calls} {own} {total} 0 GROUP="TAU_DEFAULT""#)
}

fn child_calls(tree: &Tree, parent: Option<usize>) -> u64 {
    tree.children(parent).map(|index| tree.nodes[index].timed_calls).fold(0, u64::saturating_add)
}

fn region_figures(row: &Row, child_calls: u64) -> Figures {
    Figures {
        calls: row.stats.calls,
        child_calls,
        self_ns: row.self_ns,
        total_ns: row.total_ns,
        is_estimate: row.self_is_estimate || row.total_is_estimate,
        is_uncounted: row.calls.is_none(),
    }
}

fn path_figures(tree: &Tree, rows: &[Row]) -> FxHashMap<PathId, Figures> {
    let figures = tree.walk(rows).map(|(node, is_uncounted)| {
        let figures = Figures {
            calls: node.timed_calls,
            child_calls: child_calls(tree, tree.index(node.path)),
            self_ns: node.self_ns,
            total_ns: node.total_ns,
            is_estimate: node.total_is_estimate,
            is_uncounted,
        };
        (node.path, figures)
    });
    figures.collect()
}
