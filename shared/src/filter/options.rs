//! The options that make a [`Filter`], and the reading of the files that they name.

use std::fs::File;
use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::pattern::Field;
use super::{Choice, Filter, List, PatternId, Rule, Verdict, parse_ranks, scorep, vampirtrace};

const MAX_FILE_BYTES: u64 = 16 << 20;
const FIELDS: [(&str, Field); 5] = [
    ("function", Field::Function),
    ("file", Field::File),
    ("module", Field::Module),
    ("group", Field::Group),
    ("thread", Field::Thread),
];

#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
pub struct FilterOptions {
    /// Leave out these functions, or file:, module:, group:, thread: or rank: PATTERN
    #[arg(long, env = "VTOP_EXCLUDE", value_name = "PATTERN", value_delimiter = ',', value_parser = check_target)]
    pub exclude: Vec<String>,

    /// Leave out everything else
    #[arg(long, env = "VTOP_ONLY", value_name = "PATTERN", value_delimiter = ',', value_parser = check_target)]
    pub only: Vec<String>,

    /// Measure these whatever else says, and a library too large to be patched unasked, by part of its name
    #[arg(long, env = "VTOP_INCLUDE", value_name = "PATTERN", value_delimiter = ',', value_parser = check_target)]
    pub include: Vec<String>,

    /// Follow a filter file of VampirTrace or Score-P
    #[arg(long, env = "VTOP_FILTER", value_name = "FILE")]
    pub filter: Vec<PathBuf>,

    /// Leave out calls more than N deep; this times every call
    #[arg(long, env = "VTOP_MAX_DEPTH", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_depth: Option<u32>,

    /// Put only a thread's first N calls of each function on the timeline
    #[arg(long, env = "VTOP_CALL_LIMIT", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub call_limit: Option<u64>,

    /// Keep shorter calls off the timeline, such as 10us
    #[arg(long, env = "VTOP_MIN_DURATION", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub min_duration: Option<Duration>,

    /// Put these functions, or file: or module: PATTERN, in the group NAME
    #[arg(long, env = "VTOP_GROUP", value_name = "NAME=PATTERN", value_delimiter = ',')]
    pub group: Vec<String>,

    /// Follow a group file of VampirTrace
    #[arg(long, env = "VTOP_GROUPS", value_name = "FILE")]
    pub groups: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    /// `origin` is an option, or a file and line.
    #[error("{origin}: {mistake}")]
    Mistake { origin: String, mistake: String },
}

impl Error {
    pub(super) fn at(origin: &str, mistake: impl Into<String>) -> Self {
        Self::Mistake { origin: origin.into(), mistake: mistake.into() }
    }
}

enum Target<'a> {
    Pattern(Field, &'a str),
    Ranks(RangeInclusive<u32>),
}

/// A prefix is told from a C++ namespace of the same name by its single colon.
fn parse_target(text: &str) -> Result<Target<'_>, String> {
    let (prefix, rest) =
        text.split_once(':').filter(|it| !it.1.starts_with(':')).unwrap_or(("", ""));
    match FIELDS.iter().find(|(name, _)| *name == prefix) {
        Some(_) if rest.is_empty() => Err(format!("expected a pattern after '{prefix}:'")),
        Some(&(_, field)) => Ok(Target::Pattern(field, rest)),
        None if prefix == "rank" => parse_ranks(rest).map(Target::Ranks),
        None => Ok(Target::Pattern(Field::Function, text)),
    }
}

fn check_target(text: &str) -> Result<String, String> {
    parse_target(text).map(|_| text.into())
}

/// The lines of a text file, each with its place as `file:line`.
pub(super) struct Lines {
    pub name: String,
    text: String,
}

impl Lines {
    pub fn new(name: String, bytes: &[u8]) -> Self {
        let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
        Self { name, text }
    }

    fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        match read {
            Ok(_) if bytes.len() as u64 > MAX_FILE_BYTES => {
                Err(Error::at(&path.display().to_string(), "it is larger than 16 MiB"))
            }
            Ok(_) => Self::new(path.display().to_string(), &bytes).checked(),
            Err(cause) => Err(Error::Unreadable { path: path.into(), cause }),
        }
    }

    /// An invisible character would make a pattern miss for no reason that shows.
    fn checked(self) -> Result<Self, Error> {
        let is_invisible = |letter: char| letter.is_control() && !letter.is_whitespace();
        let found = self.iter().find(|(_, line)| line.contains(is_invisible)).map(|(at, _)| at);
        found.map_or(Ok(self), |at| Err(Error::at(&at, "it has a control character")))
    }

    pub fn iter(&self) -> impl Iterator<Item = (String, &str)> {
        (1..).map(|number| format!("{}:{number}", self.name)).zip(self.text.lines())
    }
}

impl Filter {
    pub fn new(options: &FilterOptions) -> Result<Self, Error> {
        let mut filter = Self {
            max_depth: options.max_depth,
            call_limit: options.call_limit,
            min_duration_ns: options.min_duration.map_or(0, |it| it.as_nanos() as u64),
            ..Self::default()
        };
        let [only, excluded, included] = [
            filter.add_targets("--only", &options.only)?,
            filter.add_targets("--exclude", &options.exclude)?,
            filter.add_targets("--include", &options.include)?,
        ];
        let field = |id: PatternId| filter.patterns[id as usize].field;
        let modules = only.regions.iter().filter(|&&id| field(id) == Field::Module);
        let libraries = (included.regions.iter())
            .filter(|&&id| matches!(field(id), Field::Module | Field::Function));
        filter.libraries = modules.chain(libraries).copied().collect();

        let rule = |patterns, verdict| Rule { patterns, ranks: None, verdict };
        let mut rules = Vec::new();
        if !excluded.regions.is_empty() {
            rules.push(rule(excluded.regions, Verdict::EXCLUDE));
        }
        if !only.regions.is_empty() {
            rules.extend([rule(only.regions, Verdict::KEEP), rule(Vec::new(), Verdict::EXCLUDE)]);
        }
        filter.add_list(List { rules, spares_runtimes: false });
        filter.included = included.regions;
        filter.threads =
            Choice { only: only.threads, excluded: excluded.threads, included: included.threads };
        filter.ranks =
            Choice { only: only.ranks, excluded: excluded.ranks, included: included.ranks };

        filter.add_groups(&options.group)?;
        for path in &options.groups {
            vampirtrace::read_groups(&mut filter, &Lines::read(path)?)?;
        }
        for path in &options.filter {
            filter.add_file(&Lines::read(path)?)?;
        }
        Ok(filter)
    }

    pub(super) fn add_file(&mut self, lines: &Lines) -> Result<(), Error> {
        if scorep::is_its_file(lines) {
            scorep::read(self, lines)
        } else {
            vampirtrace::read_filter(self, lines)
        }
    }

    pub(super) fn add_list(&mut self, list: List) {
        if !list.rules.is_empty() {
            self.lists.push(list);
        }
    }

    fn add_targets(&mut self, option: &str, texts: &[String]) -> Result<Targets, Error> {
        let mut targets = Targets::default();
        for text in texts.iter().filter(|text| !text.is_empty()) {
            match parse_target(text).map_err(|mistake| Error::at(option, mistake))? {
                Target::Ranks(ranks) => targets.ranks.push(ranks),
                Target::Pattern(field @ Field::Thread, text) => {
                    targets.threads.push(self.add_pattern(field, text, option));
                }
                Target::Pattern(field, text) => {
                    targets.regions.push(self.add_pattern(field, text, option))
                }
            }
        }
        Ok(targets)
    }

    /// After `NAME=PATTERN`, further patterns may go without the name.
    fn add_groups(&mut self, texts: &[String]) -> Result<(), Error> {
        let mut group = "";
        for text in texts.iter().filter(|text| !text.is_empty()) {
            let member;
            (group, member) = text.split_once('=').unwrap_or((group, text));
            let Targets { regions, .. } = self.add_targets("--group", &[member.into()])?;
            if group.is_empty() || regions.is_empty() {
                return Err(Error::at("--group", format!("expected NAME=PATTERN, found '{text}'")));
            }
            self.add_to_group(group, regions);
        }
        Ok(())
    }
}

#[derive(Default)]
struct Targets {
    regions: Vec<PatternId>,
    threads: Vec<PatternId>,
    ranks: Vec<RangeInclusive<u32>>,
}
