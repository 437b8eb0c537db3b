//! The man pages, made from the command line's table: `vtop.1`, and one for each command.

use std::fs;
use std::path::Path;

use anyhow::Context;
use clap::CommandFactory;

use crate::command_line::CommandLine;

const DESCRIPTION: &str = "\
vtop runs an unmodified program and shows it live: every function's exact call count, its time, \
and each thread's timeline and idle rate, while a trace goes to disk. Everything from PROG on \
belongs to the program.

On the screen, Space turns tracing off and on, r resets the figures, ? lists the keys and q quits. \
A time that is marked ~ is an estimate.

The exit status is the program's own, or 128 + N if signal N ended it. It is 2 for a bad option, \
125 if the run cannot be set up, 126 if the program cannot be executed and 127 if it is not found.

The whole manual is the folder docs of the source, which the packages put in share/doc/vtop.";

pub fn write(directory: &Path) -> anyhow::Result<()> {
    let table = CommandLine::command().long_about(DESCRIPTION);
    fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(table, directory))
        .with_context(|| format!("cannot write to {directory:?}"))
}
