//! The commands and their arguments. The options of a run are in [`Settings`].

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use clap::error::{ContextKind, ContextValue};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, ValueHint};
use vtop_shared::filter::FilterOptions;
use vtop_shared::protocol::Control;
use vtop_shared::settings::Settings;

use crate::attach::Subject;
use crate::collect::CollectArgs;
use crate::completions::Shell;
use crate::diff::DiffArgs;
use crate::export::ExportArgs;
use crate::foreign;
use crate::job::JobPart;
use crate::job::options;
use crate::job::remote::Target;
use crate::report::ReportArgs;

const USAGE: &str = "vtop [OPTIONS] [--] PROG [ARGS]...    Run PROG under the live screen
       vtop --attach [HOST:]PID|NAME         Watch a running process
       vtop                                  Pick a process
       vtop COMMAND";

#[derive(Debug, clap::Parser)]
#[command(version, about, override_usage = USAGE, args_conflicts_with_subcommands = true)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Option<Command>,

    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Debug, clap::Args)]
pub struct RunArgs {
    /// Join a running process
    #[arg(long, value_name = "[HOST:]PID|NAME", conflicts_with = "program")]
    pub attach: Option<Subject>,

    /// The options that came as flags. A variable may well be exported for other runs.
    #[arg(skip)]
    pub given: Vec<String>,

    #[command(flatten)]
    pub settings: Settings,

    /// The program to run, and its arguments
    #[arg(value_name = "PROG", trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub program: Vec<OsString>,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Trace a program without the screen, and print a summary on stderr
    Record {
        #[command(flatten)]
        run: RunArgs,

        /// With --attach, stop after this long, such as 300ms [default: at Ctrl-C]
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, conflicts_with = "program")]
        duration: Option<Duration>,
    },
    /// Print the profile of a trace
    Report(ReportArgs),
    /// Write a trace in another tool's format
    Export(ExportArgs),
    /// Print what changed between two traces
    Diff(DiffArgs),
    /// Show a trace on the screen
    View {
        /// The trace
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Control the run that a process belongs to
    Ctl {
        /// Any process of the run, or the vtop that started it
        #[arg(value_name = "[HOST:]PID")]
        pid: Target,
        action: Action,

        #[command(flatten)]
        filter: FilterOptions,
    },
    /// Say what works on this machine, what does not, and the remedy
    Doctor,
    /// Print the path of libvtop.so, for LD_PRELOAD or linking
    RuntimePath,
    /// Print the directory of vtop.h, vtop.f90 and the headers for VampirTrace and APEX
    IncludePath,
    /// Write the man pages
    ManPages {
        /// Where to, such as ~/.local/share/man/man1
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Print the completions for a shell
    Completions {
        /// The shell
        shell: Shell,
    },
    #[command(hide = true)]
    Collect(CollectArgs),
    #[command(hide = true, subcommand)]
    JobPart(JobPart),
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Action {
    /// Turn tracing off
    Pause,
    /// Turn tracing on
    Resume,
    /// Start the live figures afresh; the trace keeps everything
    Reset,
    /// Print the figures since the last reset, as JSON
    Snapshot,
    /// Stop tracing for good and close the trace
    Detach,
    /// Replace the filter with the one that the options give, and add their groups
    Filter,
}

impl Action {
    /// `None` for those that are requests of their own.
    pub fn control(self) -> Option<Control> {
        match self {
            Self::Pause => Some(Control::Pause),
            Self::Resume => Some(Control::Resume),
            Self::Reset => Some(Control::Reset),
            Self::Snapshot | Self::Filter => None,
            Self::Detach => Some(Control::Detach),
        }
    }
}

impl CommandLine {
    /// A request for help or the version is answered here, and ends the process.
    pub fn read() -> anyhow::Result<Self> {
        let matches = Self::command().try_get_matches().map_err(|error| {
            if error.use_stderr() { anyhow!(in_one_line(&error)) } else { error.exit() }
        })?;
        let mut line = Self::from_arg_matches(&matches)?;
        match (&mut line.command, matches.subcommand()) {
            (None, _) => line.run.given = given_options(&matches),
            (Some(Command::Record { run, .. }), Some((_, matches))) if run.program.is_empty() => {
                ensure!(run.attach.is_some(), "record needs a program to run, or --attach PID");
                run.given = given_options(matches);
            }
            (Some(Command::Ctl { action, .. }), Some((_, matches))) => {
                let is_flag = |id: &clap::Id| {
                    matches.value_source(id.as_str()) == Some(ValueSource::CommandLine)
                };
                let options = FilterOptions::augment_args(clap::Command::new("ctl"));
                let has_options = options.get_arguments().any(|it| is_flag(it.get_id()));
                ensure!(
                    matches!(action, Action::Filter) || !has_options,
                    "only the action 'filter' takes options"
                );
            }
            _ => {}
        }
        if let Some(RunArgs { settings, .. }) = line.run_args() {
            let sees_heap = settings.resources || settings.mark_allocations.is_none();
            ensure!(sees_heap, "--mark-allocations needs --resources=on");
        }
        if let Some((settings, program)) = line.new_run() {
            foreign::adopt(settings, options::given(&matches), &program)?;
        }
        Ok(line)
    }

    /// The settings and the program, if this is to begin a run.
    fn new_run(&mut self) -> Option<(&mut Settings, PathBuf)> {
        let run = match &mut self.command {
            None => &mut self.run,
            Some(Command::Record { run, .. }) => run,
            Some(Command::Collect(args)) => return args.preloaded_run(),
            Some(_) => return None,
        };
        Some((&mut run.settings, run.program.first()?.into()))
    }

    pub fn run_args(&self) -> Option<&RunArgs> {
        match &self.command {
            None => Some(&self.run),
            Some(Command::Record { run, .. }) => Some(run),
            Some(_) => None,
        }
    }
}

fn given_options(matches: &ArgMatches) -> Vec<String> {
    let command = CommandLine::command();
    let options = command.get_arguments().filter(|it| it.get_env().is_some());
    let source = |option: &clap::Arg| matches.value_source(option.get_id().as_str());
    let given = options.filter(|option| source(option) == Some(ValueSource::CommandLine));
    given.filter_map(|option| Some(option.get_long()?.into())).collect()
}

/// clap's first paragraph, without the usage that follows it.
fn in_one_line(error: &clap::Error) -> String {
    let message = error.to_string();
    let lines = message.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
    let mut line = lines.map(str::trim).collect::<Vec<_>>().join(" ");
    if let Some((flag, variable)) = flag_and_variable(error) {
        line = line.replace(flag, &variable);
    }
    if let Some(ContextValue::String(similar)) = error.get(ContextKind::SuggestedArg) {
        line += &format!(": did you mean '{similar}'?");
    }
    line
}

/// clap blames the flag even where the bad value came from its variable.
fn flag_and_variable(error: &clap::Error) -> Option<(&str, String)> {
    let ContextValue::String(flag) = error.get(ContextKind::InvalidArg)? else { return None };
    let long = flag.split(' ').next()?.strip_prefix("--")?;
    let command = CommandLine::command();
    let variable = command.get_arguments().find(|it| it.get_long() == Some(long))?.get_env()?;
    let value = error.get(ContextKind::InvalidValue)?.to_string();
    (std::env::var(variable).ok()? == value).then(|| (&**flag, variable.display().to_string()))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn program(words: &str) -> Vec<OsString> {
        CommandLine::parse_from(words.split(' ')).run_args().unwrap().program.clone()
    }

    #[test]
    fn everything_from_the_program_on_is_the_programs() {
        assert_eq!(program("vtop --all ls --all -- report"), ["ls", "--all", "--", "report"]);
        assert_eq!(program("vtop echo report"), ["echo", "report"]);
        assert_eq!(program("vtop -- report -h"), ["report", "-h"]);
        assert_eq!(program("vtop record -o trace ls -o"), ["ls", "-o"]);
    }
}
