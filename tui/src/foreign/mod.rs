//! The variables of VampirTrace and APEX, as vtop's options. A flag or a `VTOP_*` variable wins.

mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use vtop_shared::perf_events::PerfEvent;
use vtop_shared::profile::Notice;
use vtop_shared::settings::Settings;

use self::table::{Meaning, meaning};
use crate::job::options;

const APEX_FILE: &str = "apex.conf";
const MAX_APEX_FILE_BYTES: u64 = 1 << 20;
const LEAST_BUDGET: u64 = 1 << 20;

/// The variables that are set and not empty.
pub struct Variables(BTreeMap<String, String>);

#[derive(Default)]
pub struct Translation {
    /// Each option's long name and its value, which is empty for a switch, after its variable.
    options: Vec<(String, &'static str, String)>,
    notices: Vec<Notice>,
}

impl Variables {
    pub fn read() -> Self {
        let size = std::fs::metadata(APEX_FILE).ok().filter(|it| it.is_file()).map(|it| it.len());
        let file = size
            .filter(|&it| it <= MAX_APEX_FILE_BYTES)
            .and_then(|_| std::fs::read(APEX_FILE).ok());
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.to_string_lossy().into()))
        });
        Self::new(&file.unwrap_or_default(), variables)
    }

    /// The words of `apex_file` fill in for what is not set.
    fn new(apex_file: &[u8], variables: impl Iterator<Item = (String, String)>) -> Self {
        let text = String::from_utf8_lossy(apex_file);
        let lines = text.trim_start_matches('\u{feff}').lines();
        let words =
            lines.flat_map(|line| line.split_whitespace().take_while(|it| !it.starts_with('#')));
        let pairs =
            words.filter(|word| word.starts_with("APEX_")).filter_map(|it| it.split_once('='));
        let all = pairs.map(|(name, value)| (name.into(), value.into())).chain(variables);
        Self(all.filter(|(_, value)| !value.is_empty()).collect())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Each tool has its own idea of that.
    fn is_true(&self, name: &str) -> bool {
        let value = self.get(name).unwrap_or_default().trim();
        if name.starts_with("APEX_") {
            value.trim_start_matches(['+', '-', '0']).starts_with(|it: char| it.is_ascii_digit())
        } else {
            ["yes", "true", "1"].iter().any(|it| it.eq_ignore_ascii_case(value))
        }
    }

    /// With its first `$NAME` or `${NAME}` expanded.
    fn path(&self, name: &str) -> Option<String> {
        let value = self.get(name)?;
        let Some((before, rest)) = value.split_once('$') else { return Some(value.into()) };
        let is_letter = |it: char| it.is_ascii_alphanumeric() || it == '_';
        let (inner, after) = (rest.strip_prefix('{').and_then(|it| it.split_once('}')))
            .unwrap_or_else(|| rest.split_at(rest.find(|it| !is_letter(it)).unwrap_or(rest.len())));
        Some(self.get(inner).map_or(value.into(), |found| format!("{before}{found}{after}")))
    }

    fn number(&self, name: &str) -> anyhow::Result<Option<u64>> {
        let parse = |text: &str| {
            let digits = text.trim_end_matches(['K', 'M', 'G', 'k', 'm', 'g']);
            let unit = text[digits.len()..].to_ascii_uppercase();
            let power = ["", "K", "M", "G"].iter().position(|&it| it == unit)?;
            digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
        };
        let number = |text: &str| {
            parse(text.trim()).with_context(|| format!("{name}: expected a number, found '{text}'"))
        };
        self.get(name).map(number).transpose()
    }

    pub fn translate(&self) -> anyhow::Result<Translation> {
        let (mut translation, mut idle) = (Translation::default(), Vec::new());
        for (name, value) in &self.0 {
            let mut set =
                |long, value: &str| translation.options.push((name.clone(), long, value.into()));
            match meaning(name) {
                None | Some(Meaning::Accounted) => {}
                Some(Meaning::File(long)) => set(long, &self.path(name).unwrap_or_default()),
                Some(Meaning::Text(long)) => set(long, value),
                Some(Meaning::Limit(long)) => {
                    self.number(name)?
                        .filter(|&it| it > 0)
                        .inspect(|it| set(long, &it.to_string()));
                }
                Some(Meaning::Switch { when, long, value }) if self.is_true(name) == when => {
                    set(long, value)
                }
                Some(Meaning::Switch { .. }) => {}
                Some(Meaning::Mode) => {
                    if !value.split(':').any(|mode| mode.trim().eq_ignore_ascii_case("TRACE")) {
                        set("budget", &LEAST_BUDGET.to_string());
                    }
                }
                Some(Meaning::Gpu) => {
                    if value.split(',').any(|class| class.trim().eq_ignore_ascii_case("no")) {
                        set("gpu", "off");
                    }
                }
                Some(Meaning::Flushes) => {
                    let buffer = self.number("VT_BUFFER_SIZE")?.unwrap_or(32 << 20);
                    if let Some(flushes @ 1..) = self.number(name)? {
                        set(
                            "budget",
                            &buffer.saturating_mul(flushes).max(LEAST_BUDGET).to_string(),
                        );
                    }
                }
                Some(Meaning::Buffer) if self.get("VT_MAX_FLUSHES").is_some() => {}
                Some(Meaning::Metrics) => self.add_metrics(name, value, &mut translation),
                Some(Meaning::Always(is_on)) if self.is_true(name) == is_on => {}
                Some(Meaning::Command(_)) if !self.is_true(name) => {}
                Some(Meaning::Command(command)) => {
                    translation
                        .notices
                        .push(Notice(format!("In place of {name}, run `vtop {command}`.")));
                }
                Some(Meaning::None | Meaning::Always(_) | Meaning::Buffer) => {
                    idle.push(name.as_str())
                }
            }
        }
        if !idle.is_empty() {
            let verb = if idle.len() == 1 { "has" } else { "have" };
            let line = format!("{} {verb} no effect under vtop.", idle.join(", "));
            translation.notices.push(Notice(line));
        }
        Ok(translation)
    }

    fn add_metrics(&self, name: &str, list: &str, translation: &mut Translation) {
        let separators =
            if name == "VT_METRICS" { self.get("VT_METRICS_SEP").unwrap_or(":") } else { " \t" };
        for metric in list.split(|it| separators.contains(it)).filter(|it| !it.is_empty()) {
            let metric = metric.trim().trim_start_matches('!');
            match PerfEvent::parse(metric) {
                Ok(_) => translation.options.push((name.into(), "counters", metric.into())),
                Err(why) => translation
                    .notices
                    .push(Notice(format!("{metric} of {name} is not counted: {why}."))),
            }
        }
    }

    /// vtop overwrites nothing, so repeated runs are always numbered.
    fn output(&self, program: &Path) -> Option<PathBuf> {
        let directory = self.path("VT_PFORM_GDIR").or_else(|| self.path("APEX_OUTPUT_FILE_PATH"));
        let number =
            self.get("VT_FILE_UNIQUE").and_then(|it| it.parse::<u32>().ok()).filter(|&it| it > 0);
        let prefix = self.path("VT_FILE_PREFIX");
        if (&directory, number, &prefix) == (&None, None, &None) {
            return None;
        }
        let mut name = prefix.unwrap_or_else(|| {
            format!("vtop-{}", program.file_name().unwrap_or_default().display())
        });
        name.extend(number.map(|number| format!("_{number}")));
        let names = [name.clone()].into_iter().chain((2..).map(|it| format!("{name}.{it}")));
        let directory = PathBuf::from(directory.unwrap_or_default());
        names.map(|name| directory.join(name)).find(|path| path.symlink_metadata().is_err())
    }
}

impl Translation {
    /// Adds to `words` the options that they lack. Those that make a list are added in any case.
    pub fn complete(&self, mut words: Vec<String>) -> anyhow::Result<Vec<String>> {
        let name_of = |word: &str| word.split('=').next().map(String::from);
        let (given, mut added): (Vec<_>, Vec<_>) =
            (words.iter().map(|it| name_of(it)).collect(), Vec::new());
        for (variable, long, value) in &self.options {
            let value = match meaning(variable) {
                // Another node starts in another directory.
                Some(Meaning::File(_)) => std::path::absolute(value)?.display().to_string(),
                _ => value.clone(),
            };
            let word =
                if value.is_empty() { format!("--{long}") } else { format!("--{long}={value}") };
            let is_list = ["exclude", "counters"].contains(long);
            let is_taken = given.contains(&name_of(&word)) || (!is_list && added.contains(long));
            if *long == "exclude" || !is_taken {
                options::parse(std::slice::from_ref(&word))
                    .map_err(|error| blame(variable, &error))?;
                words.push(word);
                added.push(long);
            }
        }
        Ok(words)
    }
}

fn blame(variable: &str, error: &anyhow::Error) -> anyhow::Error {
    let message = error.to_string();
    let first_line = message.lines().next().unwrap_or_default();
    anyhow!("{variable}: {}", first_line.trim_start_matches("error: "))
}

/// `words` are the options that gave `settings`.
pub fn adopt(settings: &mut Settings, words: Vec<String>, program: &Path) -> anyhow::Result<()> {
    let variables = Variables::read();
    let translation = variables.translate()?;
    let output = settings.output.take().or_else(|| variables.output(program));
    if !translation.options.is_empty() {
        *settings = options::parse(&translation.complete(words)?)?;
    }
    (settings.output, settings.notices) = (output, translation.notices);
    Ok(())
}
