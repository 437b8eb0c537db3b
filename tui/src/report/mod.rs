//! A profile in print: `vtop report`, the JSON of `vtop ctl snapshot`, and the summary at exit.

pub mod counters;
pub mod gpu;
mod json;
mod loops;
pub mod mpi;
mod openmp;
mod regions;
pub mod sheet;
pub mod source;
mod summary;
pub mod threads;
pub mod usage;
pub mod views;

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use vtop_shared::profile::{Profile, Scope};

use self::source::{Source, TimeRange};
use self::views::{By, Sort};
use crate::text::Charset;

#[derive(Debug, clap::Args)]
pub struct ReportArgs {
    /// The trace
    #[arg(value_name = "DIR")]
    directory: PathBuf,

    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// What each row stands for, in a table or CSV
    #[arg(long, value_enum, default_value_t)]
    by: By,

    /// The order of the rows: the largest first, or names from A to Z
    #[arg(long, value_enum)]
    sort: Option<Sort>,

    /// Print only the first N rows
    #[arg(long, value_name = "N")]
    top: Option<usize>,

    #[command(flatten)]
    range: TimeRange,

    /// Check every block for damage, however large the trace is
    #[arg(long)]
    verify: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

pub fn run(args: &ReportArgs) -> anyhow::Result<()> {
    ensure!(
        args.format != Format::Json || args.by == By::Region,
        "--by is for tables and CSV: JSON always has the regions, their callers, threads and modules"
    );
    let mut source = Source::open(&args.directory, args.range)?;
    source.verify(args.verify);
    let (trace, doubts) = (&source.trace, source.remarks());
    let mut out = BufWriter::new(io::stdout().lock());
    let printed = print(
        &mut out,
        args,
        trace.profile(),
        trace.is_complete(),
        &doubts,
        Charset::from_locale(),
    )?;
    doubts.iter().for_each(say);
    check_printed(printed.and_then(|()| out.flush()))
}

pub fn print_snapshot(profile: &Profile) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let printed = json::write_json(&mut out, profile, profile.is_complete());
    check_printed(printed.and_then(|()| out.flush()))
}

/// On stderr, which may be gone: the exit status is the program's all the same.
pub fn print_summary(profile: &Profile) {
    let mut out = BufWriter::new(io::stderr().lock());
    let _ = summary::write_summary(&mut out, profile).and_then(|()| out.flush());
}

/// One line on stderr. That nobody can read it is no reason to fail.
pub fn say(message: impl Display) {
    let line = format!("vtop: {}\n", Charset::from_locale().escape(&format!("{message:#}")));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// A reader that has seen enough, such as `head`, is no fault.
pub fn check_printed(printed: io::Result<()>) -> anyhow::Result<()> {
    match printed {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("cannot write to stdout"),
    }
}

/// The outer error is about the options, and the inner one about `out`.
fn print(
    out: &mut impl Write,
    args: &ReportArgs,
    profile: &Profile,
    complete: bool,
    doubts: &[String],
    charset: Charset,
) -> anyhow::Result<io::Result<()>> {
    if args.format == Format::Json {
        // It has `lost_events` to speak for itself, so its rows are not marked.
        let rows = profile.rows(Scope::All);
        let order: Vec<_> = match args.sort {
            Some(_) => views::sheet(profile, &rows, args.by, args.sort)?.sources().collect(),
            None => (0..rows.len()).collect(),
        };
        let top = args.top.unwrap_or(usize::MAX);
        let rows = order.into_iter().take(top).map(|index| &rows[index]);
        return Ok(json::write_rows(out, profile, rows, top, complete, doubts));
    }
    let rows = profile.marked_rows();
    let mut sheet = views::sheet(profile, &rows, args.by, args.sort)?;
    let why_empty = views::why_empty(args.by).filter(|_| sheet.sources().next().is_none());
    sheet.truncate(args.top);
    if args.format == Format::Csv {
        return Ok(sheet.write_csv(out));
    }
    Ok(summary::write_heading(out, profile, &rows, charset).and_then(|()| {
        if args.by == By::Heap {
            writeln!(out, "{}", usage::heap_totals(profile, Scope::All))?;
        }
        sheet.write_table(out, charset, usize::MAX)?;
        let no_hardware =
            profile.counters.no_hardware.as_deref().filter(|_| args.by == By::Counter);
        sheet.write_footer(out, no_hardware.or(why_empty).map(|why| charset.escape(why).into()))
    }))
}

#[cfg(test)]
mod tests;
