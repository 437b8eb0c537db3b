//! The summary at exit, whose heading a report's table has too.

use std::io::{self, Write};
use std::path::Path;

use textwrap::{Options, WordSplitter};
use vtop_shared::profile::{Ending, Profile, Row, Scope, Thread};

use super::regions::{Sum, View};
use super::sheet::{Sheet, Value, field};
use crate::findings::findings;
use crate::text::{self, Charset};

const CELLS: usize = 80;
const MAX_FINDINGS: usize = 3;
const MAX_REGIONS: usize = 10;
const MAX_THREADS: usize = 8;
const NAME_CELLS: usize = 40;
/// The threads of a killed process are seen to end within this time of each other.
const SAME_END_NS: u64 = 10_000_000;

pub fn write_summary(out: &mut impl Write, profile: &Profile) -> io::Result<()> {
    write_summary_in(out, profile, Charset::from_locale())
}

enum Line<'a> {
    Region(&'a Row),
    Others(Sum),
}

pub(super) fn write_summary_in(
    out: &mut impl Write,
    profile: &Profile,
    charset: Charset,
) -> io::Result<()> {
    let rows = profile.marked_rows();
    write_heading(out, profile, &rows, charset)?;
    let (shown, rest) = rows.split_at(rows.len().min(MAX_REGIONS));
    let mut others = Sum::default();
    rest.iter().filter(|row| !profile.is_on_gpu(row.id)).for_each(|row| others.add(row));
    let lines =
        shown.iter().map(Line::Region).chain((others.regions > 0).then_some(Line::Others(others)));
    let (view, blank) = (View::new(profile), Row::blank());
    let sheet = Sheet::new(Line::Region(&blank), lines, |line| match line {
        Line::Region(row) => view.brief_region(row),
        Line::Others(sum) => {
            let text = |text| field("", "", Value::Text(text));
            let mut fields = vec![text(text::plural(sum.regions, "other region"))];
            fields.extend(view.self_time(Some(sum.self_ns), sum.is_estimate));
            fields.extend([text(String::new()), text(String::new())]);
            fields
        }
    });
    sheet.write_table(out, charset, CELLS)?;
    let directory = profile.run.as_ref().and_then(|run| run.trace_directory.as_ref());
    let hint = directory.map(|path| {
        format!("More: vtop report {}", charset.escape(&shell_words::quote(from_here(path))))
    });
    sheet.write_footer(out, hint)
}

/// The short way to name a path below the current directory.
fn from_here(path: &str) -> &str {
    let here = std::env::current_dir().ok();
    let below = here.and_then(|here| Path::new(path).strip_prefix(here).ok()?.to_str());
    below.filter(|below| !below.is_empty() && !below.starts_with('-')).unwrap_or(path)
}

/// How the run ended, its headline figures, and every sentence there is to say about it.
pub(super) fn write_heading(
    out: &mut impl Write,
    profile: &Profile,
    rows: &[Row],
    charset: Charset,
) -> io::Result<()> {
    writeln!(out, "{}\n{}", outcome(profile, charset), overview(profile))?;
    let found = findings(profile, rows).into_iter().take(MAX_FINDINGS);
    let sentences = (lost_nodes(profile).into_iter())
        .chain(found.map(|finding| finding.sentence))
        .chain(profile.notices.iter().map(|notice| notice.0.clone()))
        .chain(rows.is_empty().then(|| why_empty(profile)).flatten().map(String::from))
        .chain(last_places(profile, charset));
    let options = Options::new(CELLS)
        .subsequent_indent("    ")
        .break_words(false)
        .word_splitter(WordSplitter::NoHyphenation);
    for sentence in sentences {
        writeln!(out, "{}", textwrap::fill(&charset.escape(&sentence), &options))?;
    }
    Ok(())
}

fn lost_nodes(profile: &Profile) -> Option<String> {
    let nodes = Vec::from_iter(profile.lost_nodes());
    let names = text::cut(&nodes.join(", "), CELLS).to_string();
    let count = text::plural(nodes.len() as u64, "node");
    (!nodes.is_empty()).then(|| format!("Lost {count}, whose figures end early: {names}."))
}

fn outcome(profile: &Profile, charset: Charset) -> String {
    let run = profile.run.as_ref();
    let verb = match run.and_then(|run| run.ending) {
        Some(Ending::Exited(status)) => format!("exited with status {status} after"),
        Some(Ending::Killed(signal)) => format!("was killed by {} after", signal_name(signal)),
        Some(Ending::Replaced | Ending::Unseen) => "ended after".into(),
        None => "was traced for".into(),
    };
    let mut size = text::plural(profile.overview(Scope::All).threads, "thread");
    let processes = profile.processes.values().filter(|it| it.ending != Some(Ending::Replaced));
    if let count @ 2.. = processes.count() as u64 {
        // Once threads are folded, their processes are no longer listed.
        let is_partial = profile.threads.keys().any(|key| key.is_folded());
        let count = text::at_least(text::count(count), is_partial);
        size = format!("{count} processes, {size}");
    }
    if let nodes @ 2.. = profile.nodes().len() {
        size = format!("{nodes} nodes, {size}");
    }
    let rest = format!("{verb} {} ({size})", charset.duration(profile.span.duration_ns()));
    let command = text::command(run);
    let room = CELLS.saturating_sub("vtop:  ".len() + text::width(&rest));
    format!("vtop: {} {rest}", text::cut(&charset.escape(&command), room))
}

fn signal_name(signal: Option<u8>) -> String {
    signal.map_or("a signal".into(), |signal| text::signal(signal.into()))
}

fn overview(profile: &Profile) -> String {
    let overview = profile.overview(Scope::All);
    let percent = |share| text::or_unmeasured(share, |share| text::percent(share) + "%");
    format!(
        "{}   idle {}   overhead {}   lost {}",
        text::calls(overview.calls),
        percent(overview.times.idle_rate()),
        text::estimate(percent(overview.overhead()), true),
        text::full_count(profile.lost_events),
    )
}

/// `None` if a notice gives the reason.
fn why_empty(profile: &Profile) -> Option<&'static str> {
    let is_paused = profile.run.as_ref().is_some_and(|run| run.paused);
    Some(if profile.run.is_none() {
        "No calls: the trace ends before its first summary."
    } else if is_paused || (!profile.pauses.is_empty() && profile.traced_ns() == 0) {
        "No calls: tracing was off. `vtop ctl PID resume` turns it on."
    } else if profile.modules.iter().any(|module| module.patched > 0) {
        "No calls: none of the counted functions ran while tracing was on."
    } else if !profile.notices.is_empty() {
        return None;
    } else if profile.modules.is_empty() {
        "No calls: the runtime never started in the program. `vtop doctor` may say why."
    } else {
        "No calls: none of the program's functions could be patched."
    })
}

/// Where the threads were that a signal ended.
fn last_places(profile: &Profile, charset: Charset) -> Vec<String> {
    let end_ns = |thread: &Thread| thread.ended_ns.unwrap_or(profile.span.end_ns);
    let (mut lines, mut threads) = (Vec::new(), 0);
    for (&image, process) in &profile.processes {
        let Some(Ending::Killed(signal)) = process.ending else { continue };
        let own = || profile.host_threads_in(Scope::Process(image)).map(|(_, thread)| thread);
        let Some(death_ns) = own().map(end_ns).max() else { continue };
        let mut killed: Vec<_> = own().filter(|it| death_ns - end_ns(it) <= SAME_END_NS).collect();
        killed.sort_by_key(|it| std::cmp::Reverse(it.last_seen.as_ref().map(|seen| seen.at_ns)));
        let room = MAX_THREADS.saturating_sub(threads);
        threads += killed.len();
        if room > 0 {
            let (name, pid) = (text::program_name(&process.command), process.pid);
            lines.push(format!("When {} killed {name} (pid {pid}):", signal_name(signal)));
            lines.extend(
                killed.iter().take(room).map(|it| last_place(profile, it, death_ns, charset)),
            );
        }
    }
    if threads > MAX_THREADS {
        let more = text::plural((threads - MAX_THREADS) as u64, "more thread");
        lines.push(format!("  and {more}: `--format json` has them all."));
    }
    lines
}

fn last_place(profile: &Profile, thread: &Thread, death_ns: u64, charset: Charset) -> String {
    let subject = format!("  thread {} ({})", thread.tid, thread.name);
    let Some(seen) = &thread.last_seen else { return format!("{subject} was never seen") };
    let names = seen.stack.iter().map(|&id| charset.name(profile.region_name(id), NAME_CELLS));
    let place = match names.collect::<Vec<_>>().join(" > ") {
        path if path.is_empty() => "outside every region".into(),
        path => format!("in {path}"),
    };
    let before = charset.duration(death_ns.saturating_sub(seen.at_ns));
    format!("{subject} was last seen {before} before the end, {place}")
}
