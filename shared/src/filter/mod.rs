//! What is to be measured: the rules from options and files, and what they say of a region, a thread
//! or a rank. The collector carries them out.

mod options;
mod pattern;
mod scorep;
mod sieve;
#[cfg(test)]
mod tests;
mod vampirtrace;

use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

pub use self::options::{Error, FilterOptions};
pub use self::pattern::Subject;
use self::pattern::{Field, Pattern};
pub use self::sieve::Sieve;

/// Score-P filters what a compiler or a user has instrumented, and so none of these groups.
const RUNTIME_GROUPS: [&str; 4] = ["Runtime", "MPI", "OpenMP", "OMP"];
const MAX_PATTERNS_NAMED: usize = 8;

/// An index into a filter's patterns.
pub type PatternId = u32;
/// The patterns that have matched something.
pub type Matches = FxHashSet<PatternId>;
type Ranks = Vec<RangeInclusive<u32>>;

/// What becomes of a region's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Verdict {
    /// How many of each thread's go on the timeline. Zero excludes the region.
    pub limit: u64,
    /// Calls at other depths are excluded. The outermost call is at 1.
    pub min_depth: u32,
    pub max_depth: u32,
    /// A call that is left out takes the calls below it along.
    pub hides_callees: bool,
}

impl Verdict {
    pub const KEEP: Self =
        Self { limit: u64::MAX, min_depth: 1, max_depth: u32::MAX, hides_callees: false };
    pub const EXCLUDE: Self = Self { limit: 0, ..Self::KEEP };

    pub fn is_excluded(self) -> bool {
        self.limit == 0
    }

    pub fn depends_on_depth(self) -> bool {
        self.min_depth > 1 || self.max_depth < u32::MAX
    }

    pub fn admits_at(self, depth: u32) -> bool {
        !self.is_excluded() && (self.min_depth..=self.max_depth).contains(&depth)
    }

    fn and(self, other: Self) -> Self {
        Self {
            limit: self.limit.min(other.limit),
            min_depth: self.min_depth.max(other.min_depth),
            max_depth: self.max_depth.min(other.max_depth),
            hides_callees: self.hides_callees || other.hides_callees,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Rule {
    /// Without any, it holds for every region.
    patterns: Vec<PatternId>,
    /// `None` holds also for a process without a rank.
    ranks: Option<Ranks>,
    verdict: Verdict,
}

/// Its first rule that matches decides.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct List {
    rules: Vec<Rule>,
    spares_runtimes: bool,
}

/// Decides on the calls at the end of one path from a thread's outermost call, whatever the lists say.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PathRule {
    pub names: Vec<String>,
    pub limit: u64,
    /// It stands for the path in [`Matches`].
    pub pattern: PatternId,
    ranks: Option<Ranks>,
}

/// The threads or ranks that the options name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Choice<T> {
    only: Vec<T>,
    excluded: Vec<T>,
    included: Vec<T>,
}

impl<T> Default for Choice<T> {
    fn default() -> Self {
        Self { only: Vec::new(), excluded: Vec::new(), included: Vec::new() }
    }
}

impl<T> Choice<T> {
    fn admits(&self, mut names_it: impl FnMut(&T) -> bool) -> bool {
        let [only, excluded, included] = [&self.only, &self.excluded, &self.included]
            .map(|list| list.iter().filter(|item| names_it(item)).count() > 0);
        included || (!excluded && (only || self.only.is_empty()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Filter {
    patterns: Vec<Pattern>,
    /// A region that one of these matches is not subject to the lists.
    included: Vec<PatternId>,
    /// A call has to pass them all.
    lists: Vec<List>,
    paths: Vec<PathRule>,
    threads: Choice<PatternId>,
    ranks: Choice<RangeInclusive<u32>>,
    /// The first that matches names a region's group.
    groups: Vec<(String, Vec<PatternId>)>,
    /// The patterns that also ask for a huge library to be patched.
    libraries: Vec<PatternId>,
    max_depth: Option<u32>,
    call_limit: Option<u64>,
    pub min_duration_ns: u64,
}

fn holds(ranks: Option<&Ranks>, rank: Option<u32>) -> bool {
    ranks.is_none_or(|ranks| rank.is_some_and(|rank| ranks.iter().any(|it| it.contains(&rank))))
}

/// `3`, or `0-7`.
fn parse_ranks(text: &str) -> Result<RangeInclusive<u32>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match [first, last].map(|number| number.trim().parse::<u32>()) {
        [Ok(first), Ok(last)] if first <= last => Ok(first..=last),
        _ => Err(format!("expected a rank or a range such as 0-3, found '{}'", text.trim())),
    }
}

impl Filter {
    fn add_pattern(&mut self, field: Field, text: &str, origin: &str) -> PatternId {
        self.patterns.push(Pattern { field, text: text.into(), origin: origin.into() });
        self.patterns.len() as PatternId - 1
    }

    fn add_to_group(&mut self, group: &str, patterns: impl IntoIterator<Item = PatternId>) {
        match self.groups.iter_mut().find(|(name, _)| name == group) {
            Some((_, members)) => members.extend(patterns),
            None => self.groups.push((group.into(), patterns.into_iter().collect())),
        }
    }

    /// They come after its own.
    pub fn keep_groups_of(&mut self, earlier: &Self) {
        for (group, members) in &earlier.groups {
            let patterns = members.iter().filter_map(|&id| earlier.patterns.get(id as usize));
            let members =
                patterns.map(|it| self.add_pattern(it.field, &it.text, &it.origin)).collect();
            self.groups.push((group.clone(), members));
        }
    }

    /// Those that name functions to be measured whatever else says.
    pub fn included_functions(&self) -> impl Iterator<Item = &str> {
        let patterns = self.included.iter().filter_map(|&id| self.patterns.get(id as usize));
        patterns.filter(|it| it.field == Field::Function).map(|it| it.text.as_str())
    }

    pub fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.lists.iter().flat_map(|list| &list.rules)
    }

    /// Those of `ids` that `test` accepts are added to `matches`. Returns whether there is one.
    fn any(
        &self,
        ids: &[PatternId],
        matches: &mut Matches,
        test: impl Fn(&Pattern) -> bool,
    ) -> bool {
        let is_match = |id: &&PatternId| self.patterns.get(**id as usize).is_some_and(&test);
        ids.iter().filter(is_match).map(|&id| matches.insert(id)).count() > 0
    }

    /// Whether it can leave out any call or thread.
    pub fn restricts(&self) -> bool {
        let Self { patterns, included, groups, libraries, .. } = self.clone();
        *self != Self { patterns, included, groups, libraries, ..Self::default() }
    }

    /// Whether [`Subject`]s must come with their source.
    pub fn needs_sources(&self) -> bool {
        self.patterns.iter().any(|it| matches!(it.field, Field::Path | Field::File))
    }

    /// Whether it decides on a call by those around it, so that all have to be timed.
    pub fn needs_stacks(&self) -> bool {
        self.counts_excluded_frames() || self.rules().any(|rule| rule.verdict.hides_callees)
    }

    fn counts_excluded_frames(&self) -> bool {
        self.max_depth.is_some()
            || !self.paths.is_empty()
            || self.rules().any(|rule| rule.verdict.depends_on_depth())
    }

    pub fn limits_calls(&self) -> bool {
        self.call_limit.is_some()
            || self.rules().any(|it| (1..u64::MAX).contains(&it.verdict.limit))
    }

    pub fn admits_rank(&self, rank: Option<u32>) -> bool {
        self.ranks.admits(|ranks| rank.is_some_and(|rank| ranks.contains(&rank))) || rank.is_none()
    }

    pub fn admits_thread(&self, name: &str, tid: u32, matches: &mut Matches) -> bool {
        let names_it = |it: &Pattern| it.matches(name) || it.text.parse() == Ok(tid);
        self.threads.admits(|&id| self.any(&[id], matches, names_it))
    }

    /// Whether the library at `path` is to be patched however large it is.
    pub fn names_library(&self, path: &str, matches: &mut Matches) -> bool {
        self.any(&self.libraries, matches, |pattern| match pattern.field {
            Field::Module => pattern.matches_module(path.rsplit('/').next().unwrap_or(path)),
            _ => path.contains(&pattern.text),
        })
    }

    /// `None` if it keeps the one that its source gives it.
    pub fn group(&self, subject: Subject, matches: &mut Matches) -> Option<&str> {
        let test = |it: &Pattern| it.matches_region(subject, &subject.region.group);
        let groups = self.groups.iter().filter(|(_, members)| self.any(members, matches, test));
        // Every pattern is tried, so that none is said to match nothing for coming second.
        groups.reduce(|first, _| first).map(|(name, _)| name.as_str())
    }

    pub fn verdict(&self, rank: Option<u32>, subject: Subject, matches: &mut Matches) -> Verdict {
        let group = self.group(subject, matches).unwrap_or(&subject.region.group);
        let is_runtime = RUNTIME_GROUPS.contains(&subject.region.group.as_str());
        let mut names_it =
            |ids: &[_]| self.any(ids, matches, |it| it.matches_region(subject, group));
        let mut verdict = Verdict::KEEP;
        for list in self.lists.iter().filter(|list| !(list.spares_runtimes && is_runtime)) {
            let rules = (list.rules.iter())
                .filter(|rule| rule.patterns.is_empty() || names_it(&rule.patterns))
                .filter(|rule| holds(rule.ranks.as_ref(), rank));
            verdict = rules.reduce(|first, _| first).map_or(verdict, |it| verdict.and(it.verdict));
        }
        if names_it(&self.included) {
            verdict = Verdict::KEEP;
        }
        verdict.and(Verdict {
            limit: if self.admits_rank(rank) { self.call_limit.unwrap_or(u64::MAX) } else { 0 },
            max_depth: self.max_depth.unwrap_or(u32::MAX),
            ..Verdict::KEEP
        })
    }

    /// Tells by its verdict whether a function can go without its patch.
    pub fn ignores(&self, rank: Option<u32>) -> impl Fn(Verdict) -> bool {
        let (is_off, counts_frames) = (!self.admits_rank(rank), self.counts_excluded_frames());
        move |it| is_off || (it.is_excluded() && !it.hides_callees && !counts_frames)
    }

    /// In the order in which they take precedence.
    pub fn paths(&self, rank: Option<u32>) -> impl Iterator<Item = &PathRule> {
        self.paths.iter().filter(move |path| holds(path.ranks.as_ref(), rank))
    }

    /// The same for two ranks whose functions get the same verdicts. `None` if no function can be
    /// told from another by them, and none is excluded.
    pub fn key(&self, rank: Option<u32>) -> Option<u64> {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        (self, self.admits_rank(rank)).hash(&mut hasher);
        self.rules().for_each(|rule| holds(rule.ranks.as_ref(), rank).hash(&mut hasher));
        let names_regions = self.patterns.iter().any(|pattern| pattern.field != Field::Thread);
        (names_regions || !self.admits_rank(rank)).then(|| hasher.finish())
    }

    /// Names the patterns that are not among `matches`, as the end of a sentence.
    pub fn unmatched(&self, matches: &Matches) -> Option<String> {
        let left = || self.patterns.iter().zip(0..).filter(|(_, id)| !matches.contains(id));
        let named = left().map(|(it, _)| format!("'{}' ({})", it.text, it.origin));
        let mut text = named.take(MAX_PATTERNS_NAMED).collect::<Vec<_>>().join(", ");
        if let Some(more @ 1..) = left().count().checked_sub(MAX_PATTERNS_NAMED) {
            text += &format!(" and {more} more");
        }
        let has_file = left().any(|(it, _)| matches!(it.field, Field::Path | Field::File));
        let hint = if has_file { " Only code built with -g has files." } else { "" };
        (!text.is_empty()).then(|| format!("{text}.{hint}"))
    }
}
