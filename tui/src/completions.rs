//! Shells' completions, made from the command line's table.

use std::io::{self, Write};

use clap::builder::Resettable;
use clap::{Command, CommandFactory};
use clap_complete::aot::{Bash, Fish, Zsh, generate};

use crate::command_line::CommandLine;
use crate::report::check_printed;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Fish,
    Zsh,
}

pub fn print(shell: Shell) -> anyhow::Result<()> {
    check_printed(io::stdout().write_all(script(shell).as_bytes()))
}

/// The generators know no word that is either a command or a program, so programs are added here.
fn script(shell: Shell) -> String {
    let (mut table, mut bytes) = (table(), Vec::new());
    match shell {
        Shell::Bash => generate(Bash, &mut table, "vtop", &mut bytes),
        Shell::Fish => generate(Fish, &mut table, "vtop", &mut bytes),
        Shell::Zsh => generate(Zsh, &mut table, "vtop", &mut bytes),
    }
    let script = String::from_utf8_lossy(&bytes).into_owned();
    match shell {
        Shell::Bash => script,
        Shell::Fish => script + "complete -c vtop -n __fish_vtop_needs_command --force-files\n",
        Shell::Zsh => {
            let commands = Vec::from_iter(table.get_subcommands().map(Command::get_name)).join("|");
            let (first_word, later_words) = ("'vtop commands' commands \"$@\"", "case $line[1] in");
            script
                .replacen(first_word, &format!("{first_word}\n    _command_names -e"), 1)
                .replacen(later_words, &format!("{later_words}\n(^({commands})) _normal ;;"), 1)
        }
    }
}

/// Without PROG, which zsh would expect before a command, and without the hidden commands.
fn table() -> Command {
    let whole = CommandLine::command();
    Command::new("vtop")
        .version(env!("CARGO_PKG_VERSION"))
        .args(whole.get_arguments().filter(|it| !it.is_positional()).map(without_conflicts))
        .subcommands(whole.get_subcommands().filter(|it| !it.is_hide_set()))
}

fn without_conflicts(option: &clap::Arg) -> clap::Arg {
    option.clone().conflicts_with(Resettable::Reset)
}
