//! The `vtop` binary: the command line, the launcher, the screen and the reports.

mod attach;
mod cache;
mod collect;
mod command_line;
mod completions;
mod diff;
mod doctor;
mod export;
mod findings;
mod foreign;
mod headers;
mod inherited;
mod job;
mod launch;
mod man_pages;
mod report;
mod screen;
mod text;

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use vtop_shared::filter::Filter;
use vtop_shared::trace::Trace;

use self::cache::Cache;
use self::command_line::{Action, Command, CommandLine, RunArgs};
use self::launch::CannotRun;
use self::screen::Source;

const FAILURE: u8 = 1;
const BAD_USAGE: u8 = 2;
const REGRESSED: u8 = 3;
/// As for `env` and `timeout`, whose other statuses are those of their program.
const LAUNCH_FAILURE: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

fn main() -> ExitCode {
    let line = match CommandLine::read() {
        Ok(line) => line,
        Err(mistake) => {
            report::say(mistake);
            return BAD_USAGE.into();
        }
    };
    let launches = line.run_args().is_some_and(|args| !args.program.is_empty());
    run(line).unwrap_or_else(|error| status_of_failure(&error, launches)).into()
}

/// Also says what failed.
fn status_of_failure(error: &anyhow::Error, launches: bool) -> u8 {
    report::say(error);
    match error.downcast_ref::<CannotRun>() {
        Some(refusal) if refusal.is_missing() => NOT_FOUND,
        Some(_) => NOT_EXECUTABLE,
        None if launches => LAUNCH_FAILURE,
        None => FAILURE,
    }
}

fn run(line: CommandLine) -> anyhow::Result<u8> {
    let Some(command) = line.command else { return watch(line.run) };
    match command {
        Command::Record { run, duration } => match &run.attach {
            Some(subject) => attach::record(subject, &run, duration)?,
            None => return launch::record(&run.program, run.settings),
        },
        Command::Report(args) => report::run(&args)?,
        Command::Export(args) => export::run(&args)?,
        Command::Diff(args) => return Ok(if diff::run(&args)? { 0 } else { REGRESSED }),
        Command::View { directory } => {
            screen::run(Source::Replay { trace: Trace::open(&directory)? })?;
        }
        Command::Ctl { pid, action: Action::Filter, filter } => {
            let filter = Filter::new(&filter)?;
            let remarks = pid.connect()?.filter(filter)?.map_err(anyhow::Error::msg)?;
            remarks.into_iter().for_each(report::say);
        }
        Command::Ctl { pid, action, .. } => {
            let mut client = pid.connect()?;
            match action.control() {
                Some(control) => client.control(control)?,
                None => report::print_snapshot(&client.snapshot()?)?,
            }
        }
        Command::Doctor => doctor::run()?,
        Command::RuntimePath => print_path(Cache::install()?.library())?,
        Command::IncludePath => print_path(&headers::install(&Cache::install()?)?)?,
        Command::ManPages { directory } => man_pages::write(&directory)?,
        Command::Completions { shell } => completions::print(shell)?,
        Command::JobPart(part) => return job::run(part),
        Command::Collect(args) => collect::run(args)?,
    }
    Ok(0)
}

fn print_path(path: &Path) -> anyhow::Result<()> {
    report::check_printed(io::stdout().write_all(&[path.as_os_str().as_bytes(), b"\n"].concat()))
}

/// `vtop` without a subcommand.
fn watch(args: RunArgs) -> anyhow::Result<u8> {
    if !args.program.is_empty() {
        return launch::watch(&args.program, args.settings);
    }
    match &args.attach {
        Some(subject) => attach::watch(subject, &args)?,
        None => drop(screen::picker::run()?.map(attach::watch_afresh).transpose()?),
    }
    Ok(0)
}
