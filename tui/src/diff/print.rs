//! A comparison as a table, CSV or JSON.

use std::io::{self, Write};

use serde::Serialize;

use super::changes::{Change, Comparison, Metric, Presence, Whole};
use crate::report::Format;
use crate::report::sheet::Value::{Count, CountChange, Flag, Name, Time, TimeChange};
use crate::report::sheet::{Field, Sheet, field};
use crate::text::{self, Charset};

const JSON_VERSION: u32 = 1;

#[derive(Serialize)]
struct Json<'a> {
    version: u32,
    regressed: bool,
    old: Whole,
    new: Whole,
    regions: Vec<&'a Change>,
}

pub fn write(
    out: &mut impl Write,
    &Comparison { old, new, ref changes }: &Comparison,
    format: Format,
    top: Option<usize>,
) -> io::Result<()> {
    let sheet = || {
        let mut sheet = Sheet::new(&Change::default(), changes, fields);
        sheet.truncate(top);
        sheet
    };
    match format {
        Format::Json => {
            let regressed = changes.iter().any(|change| !change.exceeds.is_empty());
            let regions = changes.iter().take(top.unwrap_or(usize::MAX)).collect();
            let json = Json { version: JSON_VERSION, regressed, old, new, regions };
            serde_json::to_writer_pretty(&mut *out, &json)?;
            writeln!(out)
        }
        Format::Csv => sheet().write_csv(out),
        Format::Table => {
            let (sheet, charset) = (sheet(), Charset::from_locale());
            for (which, Whole { calls, elapsed_ns, .. }) in [("old", old), ("new", new)] {
                let (calls, elapsed) = (text::full_count(calls), charset.duration(elapsed_ns));
                writeln!(out, "{which}: {calls} calls in {elapsed}")?;
            }
            sheet.write_table(out, charset, usize::MAX)?;
            sheet.write_footer(out, changes.is_empty().then(|| "No region changed.".into()))
        }
    }
}

fn fields(change: &Change) -> Vec<Field> {
    let Change { old, new, .. } = change;
    let remark = match change.presence {
        Presence::Both => "",
        Presence::New => " (new)",
        Presence::Gone => " (gone)",
    };
    let time_change = |metric| change.difference(metric).map(TimeChange);
    let self_estimated = old.self_estimated || new.self_estimated;
    let total_estimated = old.total_estimated || new.total_estimated;
    vec![
        field("name", "REGION", Name { name: change.name.clone(), indent: 0, remark }),
        field("self_change_ns", "SELF", time_change(Metric::SelfTime)).estimate(self_estimated),
        field("old_self_ns", "OLD", old.self_ns.map(Time)).estimate(old.self_estimated),
        field("new_self_ns", "NEW", new.self_ns.map(Time)).estimate(new.self_estimated),
        field("total_change_ns", "TOTAL", time_change(Metric::Total)).estimate(total_estimated),
        field("old_total_ns", "", old.total_ns.map(Time)),
        field("new_total_ns", "", new.total_ns.map(Time)),
        field("calls_change", "CALLS", change.difference(Metric::Calls).map(CountChange)),
        field("old_calls", "OLD", old.calls.map(Count)),
        field("new_calls", "NEW", new.calls.map(Count)),
        field("self_estimated", "", Flag(self_estimated)),
        field("total_estimated", "", Flag(total_estimated)),
        field("regressed", "", Flag(!change.exceeds.is_empty())),
    ]
}
