//! VampirTrace's filter files and group files.
//!
//! ```text
//! filter   name;name -- LIMIT [S:[MIN-]MAX] [R] [G] [C]
//!          @ RANK[-RANK],... [-- OFF]
//! group    group = name;name
//! ```

use super::options::{Error, Lines};
use super::pattern::Field;
use super::{Filter, List, PathRule, PatternId, Ranks, Rule, Verdict, parse_ranks};

const MAX_PATH_NAMES: usize = 128;

/// Without comments and empty lines.
fn statements(lines: &Lines) -> impl Iterator<Item = (String, &str)> {
    let code = lines.iter().map(|(at, line)| (at, line.split('#').next().unwrap_or("").trim()));
    code.filter(|(_, line)| !line.is_empty())
}

fn split_names(text: &str) -> Result<Vec<&str>, String> {
    let names: Vec<_> = text.split(';').map(str::trim).filter(|name| !name.is_empty()).collect();
    if names.is_empty() { Err("it names no function".into()) } else { Ok(names) }
}

fn add_patterns(filter: &mut Filter, field: Field, names: &[&str], at: &str) -> Vec<PatternId> {
    names.iter().map(|name| filter.add_pattern(field, name, at)).collect()
}

pub fn read_groups(filter: &mut Filter, lines: &Lines) -> Result<(), Error> {
    for (at, line) in statements(lines) {
        let Some((group, names)) = line.split_once('=').filter(|it| !it.0.trim().is_empty()) else {
            return Err(Error::at(&at, "expected GROUP = NAME;NAME"));
        };
        let names = split_names(names).map_err(|mistake| Error::at(&at, mistake))?;
        let patterns = add_patterns(filter, Field::Name, &names, &at);
        filter.add_to_group(group.trim(), patterns);
    }
    Ok(())
}

pub fn read_filter(filter: &mut Filter, lines: &Lines) -> Result<(), Error> {
    if statements(lines).next().is_none() {
        return Err(Error::at(&lines.name, "it has no rule"));
    }
    let mut reader = Reader { filter, list: List::default(), ranks: None };
    for (at, line) in statements(lines) {
        let read = match line.strip_prefix('@') {
            Some(ranks) => reader.read_ranks(ranks),
            None => reader.read_rule(line, &at),
        };
        read.map_err(|mistake| Error::at(&at, mistake))?;
    }
    reader.filter.add_list(reader.list);
    Ok(())
}

struct Reader<'a> {
    filter: &'a mut Filter,
    list: List,
    /// Those that the next rule is for.
    ranks: Option<Ranks>,
}

impl Reader<'_> {
    fn read_ranks(&mut self, text: &str) -> Result<(), String> {
        let (ranks, switch) =
            text.split_once("--").map_or((text, None), |it| (it.0, Some(it.1.trim())));
        let ranks = ranks.split([',', ';']).map(parse_ranks).collect::<Result<Ranks, _>>()?;
        self.ranks = match switch {
            None => Some(ranks),
            Some(switch) if switch.eq_ignore_ascii_case("OFF") => {
                self.filter.ranks.excluded.extend(ranks);
                // For a process without a rank, the file ends at the first section for ranks.
                self.ranks.as_ref().map(|_| vec![0..=u32::MAX])
            }
            Some(other) => return Err(format!("expected OFF after the ranks, found '{other}'")),
        };
        Ok(())
    }

    fn read_rule(&mut self, line: &str, at: &str) -> Result<(), String> {
        let (names, rest) = line.split_once("--").ok_or("expected NAME;NAME -- LIMIT")?;
        let (names, mut words) = (split_names(names)?, rest.split_whitespace());
        let limit = match words.next().unwrap_or_default() {
            "-1" => u64::MAX,
            word => word.parse().map_err(|_| {
                format!("expected a call limit (-1 for all calls, 0 for none), found '{word}'")
            })?,
        };
        let mut verdict = Verdict { limit, ..Verdict::KEEP };
        let (mut field, mut is_path, mut has_depths) = (Field::Name, false, false);
        for word in words {
            match word.to_ascii_uppercase().as_str() {
                "R" => verdict.hides_callees = true,
                "G" => field = Field::Group,
                "C" => is_path = true,
                flag => {
                    let unknown = || format!("expected S:MIN-MAX, R, G or C, found '{word}'");
                    (verdict.min_depth, verdict.max_depth) =
                        flag.strip_prefix("S:").and_then(parse_depths).ok_or_else(unknown)?;
                    has_depths = true;
                }
            }
        }
        let ranks = self.ranks.clone();
        if !is_path {
            let patterns = add_patterns(self.filter, field, &names, at);
            self.list.rules.push(Rule { patterns, ranks, verdict });
        } else if field == Field::Group || has_depths {
            return Err("a call path (C) takes neither G nor S:".into());
        } else if names.len() > MAX_PATH_NAMES {
            return Err(format!("a call path has at most {MAX_PATH_NAMES} names"));
        } else {
            let pattern = self.filter.add_pattern(Field::Name, &names.join(";"), at);
            let names = names.into_iter().map(Into::into).collect();
            self.filter.paths.push(PathRule { names, limit, pattern, ranks });
        }
        Ok(())
    }
}

fn parse_depths(text: &str) -> Option<(u32, u32)> {
    let (min, max) = text.split_once('-').unwrap_or(("1", text));
    Some((min.parse().ok()?, max.parse().ok()?)).filter(|&(min, max)| (1..=max).contains(&min))
}
