//! The user's editor, on a line of source.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use vtop_shared::profile::Source;

use super::excerpt::open_plain;

pub fn command(source: &Source) -> anyhow::Result<Command> {
    // A path that starts with a dot or a slash cannot pass for an option or an editor's command.
    let path = Path::new(".").join(&source.file);
    open_plain(&path).with_context(|| format!("Cannot open {}", source.file))?;
    let chosen = ["VISUAL", "EDITOR"].iter().filter_map(|name| std::env::var(name).ok());
    let line = chosen.into_iter().find(|line| !line.trim().is_empty()).unwrap_or("vi".into());
    let words = shell_words::split(&line).with_context(|| format!("Cannot run {line}"))?;
    ensure!(!words.is_empty(), "Set EDITOR to the editor that you use");
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).arg(format!("+{}", source.line.max(1))).arg(path);
    Ok(command)
}
