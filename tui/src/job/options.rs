//! This vtop's options, as words that give another the same [`Settings`].

use std::path::Path;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, CommandFactory, FromArgMatches};
use vtop_shared::settings::Settings;

use crate::command_line::CommandLine;
use crate::foreign::Variables;

fn table() -> Command {
    Settings::augment_args(Command::new("vtop").no_binary_name(true))
}

/// Those from variables too, which a launcher need not pass on.
pub fn own() -> Vec<String> {
    let Ok(matches) = CommandLine::command().try_get_matches() else { return Vec::new() };
    let translation = Variables::read().translate();
    translation.and_then(|it| it.complete(given(&matches))).unwrap_or_else(|_| given(&matches))
}

/// Without those that other tools' variables stand for.
pub fn given(matches: &ArgMatches) -> Vec<String> {
    words(matches.subcommand().map_or(matches, |(_, matches)| matches))
}

fn words(matches: &ArgMatches) -> Vec<String> {
    let is_given = |option: &&Arg| {
        let id = option.get_id();
        id != "output"
            && matches.try_contains_id(id.as_str()).is_ok()
            && matches.value_source(id.as_str()).is_some_and(|it| it != ValueSource::DefaultValue)
    };
    let mut words = Vec::new();
    for option in table().get_arguments().filter(is_given) {
        let (id, long) = (option.get_id().as_str(), option.get_long().unwrap_or_default());
        if !option.get_action().takes_values() {
            words.extend(matches.get_flag(id).then(|| format!("--{long}")));
            continue;
        }
        let names_file = option.get_value_names().is_some_and(|names| names == ["FILE"]);
        for value in matches.get_raw(id).into_iter().flatten().map(Path::new) {
            // Another node starts in another directory.
            let absolute = names_file.then(|| std::path::absolute(value).ok()).flatten();
            words.push(format!("--{long}={}", absolute.as_deref().unwrap_or(value).display()));
        }
    }
    words
}

pub fn parse(words: &[String]) -> anyhow::Result<Settings> {
    Ok(Settings::from_arg_matches(&table().try_get_matches_from(words)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_settings_but_the_output_arrive() {
        let line = "--all --resources=off --include a,b --budget 2MiB --counters cycles -o trace";
        let matches = table().get_matches_from(line.split(' '));
        let given = Settings::from_arg_matches(&matches).unwrap();
        assert_eq!(parse(&words(&matches)).unwrap(), Settings { output: None, ..given });
    }
}
