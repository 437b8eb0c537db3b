//! The program's own text, made unable to pass for a format's syntax.

use vtop_shared::ids::{HostId, ImageKey, ThreadKey};
use vtop_shared::profile::{Counter, CounterId, NAME_LOST, Profile, Row};

use crate::report::threads;
use crate::text::{self, Charset};

/// Spells out control characters as a table does, so that the text is one line without a NUL.
pub fn plain(text: &str) -> String {
    Charset::Utf8.escape(text).into()
}

/// Also spells out the last character of each of the ASCII `marks`, for a format without escapes.
pub fn without(text: &str, marks: &[&str]) -> String {
    marks.iter().fold(plain(text), |text, mark| {
        let (kept, last) = mark.split_at(mark.len() - 1);
        text.replace(mark, &format!("{kept}\\x{:02x}", last.as_bytes()[0]))
    })
}

/// For the content of an XML element.
pub fn xml(text: &str) -> String {
    let legal = plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    html_escape::encode_text(&legal).into()
}

/// A thread may have events and no figures: it was summed up with others, or the trace is cut.
pub fn thread(profile: &Profile, key: ThreadKey) -> String {
    profile
        .threads
        .get(&key)
        .map_or("unlisted thread".into(), |it| plain(&threads::thread_name(it)))
}

pub fn process(profile: &Profile, image: ImageKey) -> String {
    let Some(process) = profile.processes.get(&image) else { return "unlisted process".into() };
    let rank = process.rank.map(|rank| format!("rank {rank} ")).unwrap_or_default();
    format!("{rank}{} {}", text::program_name(&process.command), process.pid)
}

pub fn host(profile: &Profile, host: HostId) -> &str {
    profile.node_name(host).or(profile.run.as_ref().map(|run| &*run.host_name)).unwrap_or("host")
}

pub fn counter(profile: &Profile, id: CounterId) -> Counter {
    let lost = || Counter::level("", NAME_LOST, "");
    profile.counters.definitions.get(&id).cloned().unwrap_or_else(lost)
}

/// A region's exact count, and how much of it a timeline has.
pub fn calls(row: &Row) -> String {
    let Some(calls) = row.calls else { return "seen only by sampling".into() };
    let count = text::calls(calls);
    match row.stats.timed_calls {
        timed if timed < calls => format!("{count}, {} timed", text::full_count(timed)),
        _ => count,
    }
}

pub fn time(ns: u64, is_estimate: bool) -> String {
    text::estimate(Charset::Utf8.duration(ns), is_estimate)
}

/// The names along a call path, for a walk that visits each path before its children.
#[derive(Default)]
pub struct Lineage(Vec<String>);

impl Lineage {
    pub fn visit(&mut self, depth: usize, name: String) -> &[String] {
        self.0.truncate(depth);
        self.0.push(name);
        &self.0
    }
}
