//! The user API, the entry points and variables of VampirTrace and APEX, and counter plugins.

mod foreign;
mod native;
mod plugins;

use serde_json::{Value, json};

use crate::harness::{Case, Mode, Report, Run, Sandbox, Traced, compile_words};

/// Builds with vtop's headers. Naming one makes a change to it a reason to build again.
fn build(line: &str, more: &[&str]) -> String {
    let headers = ["-I../../assets/include", "-pthread"];
    compile_words(&[&line.split_whitespace().collect::<Vec<_>>(), &headers[..], more].concat())
}

fn path_from(command: &str) -> String {
    Sandbox::new().vtop(&[command]).succeed().trim_end().into()
}

#[track_caller]
fn entry<'a>(report: &'a Report, list: &str, name: &str, group: &str) -> &'a Value {
    let mut all = report.json[list].as_array().unwrap().iter();
    let found = all.find(|it| it["name"] == name && it["group"] == group);
    found.unwrap_or_else(|| panic!("no {name} of {group} among the {list}; {:?}", report.notices))
}

/// Its samples, minimum, mean, maximum and last value.
#[track_caller]
fn figures(report: &Report, name: &str, group: &str) -> [f64; 5] {
    let counter = entry(report, "counters", name, group);
    ["samples", "min", "mean", "max", "last"].map(|field| counter[field].as_f64().unwrap())
}

/// The notices that hold `word`.
fn notices<'a>(report: &'a Report, word: &str) -> Vec<&'a str> {
    report.notices.iter().map(String::as_str).filter(|notice| notice.contains(word)).collect()
}

/// Perfetto's format has its texts as they are.
fn timeline(sandbox: &Sandbox, trace: &str) -> String {
    sandbox.vtop(&["export", trace, "--format", "perfetto", "--force", "-o", "timeline"]).succeed();
    String::from_utf8_lossy(&std::fs::read(sandbox.path("timeline")).unwrap()).into()
}

/// What the programs in each language have in common.
#[track_caller]
fn assert_solved(report: &Report) {
    assert_eq!(entry(report, "regions", "solve", "Solver")["calls"], 1000);
    assert_eq!(report.calls("step"), 1000);
    assert_eq!(report.region("step").callers[0].name, "solve");
    assert_eq!(figures(report, "residual", "Solver"), [1000.0, 1.0, 500.5, 1000.0, 1000.0]);
    let bytes = ["Bytes Sent", "Bytes Received"].map(|name| figures(report, name, "Messages")[4]);
    assert_eq!(bytes, [8.0, 16.0]);
    assert_eq!(notices(report, "user API"), [""; 0]);
}
