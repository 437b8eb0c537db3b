//! Score-P's filter files: blocks of `INCLUDE` and `EXCLUDE` rules for files and for names.

use super::options::{Error, Lines};
use super::pattern::Field;
use super::{Filter, List, Rule, Verdict};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Block {
    Files,
    Regions,
}

const BLOCKS: [(Block, &str); 2] =
    [(Block::Files, "SCOREP_FILE_NAMES"), (Block::Regions, "SCOREP_REGION_NAMES")];

/// Each keeps its backslashes, which the pattern needs too. `None` if one ends the line.
fn words(line: &str) -> Option<Vec<String>> {
    let (mut words, mut letters) = (vec![String::new()], line.chars());
    while let Some(letter) = letters.next().filter(|&letter| letter != '#') {
        match letter {
            '\\' => words.last_mut()?.extend([letter, letters.next()?]),
            _ if letter.is_whitespace() => words.push(String::new()),
            _ => words.last_mut()?.push(letter),
        }
    }
    words.retain(|word| !word.is_empty());
    Some(words)
}

pub fn is_its_file(lines: &Lines) -> bool {
    let mut starts = lines.iter().map(|(_, line)| line.trim_start());
    starts
        .find(|line| !line.is_empty() && !line.starts_with('#'))
        .is_some_and(|it| it.starts_with("SCOREP_"))
}

pub fn read(filter: &mut Filter, lines: &Lines) -> Result<(), Error> {
    let mut reader = Reader::default();
    for (at, line) in lines.iter() {
        for word in words(line).ok_or_else(|| Error::at(&at, "a backslash ends the line"))? {
            reader.read(filter, &word, &at).map_err(|mistake| Error::at(&at, mistake))?;
        }
    }
    for mut rules in reader.rules {
        // Here the last match wins.
        rules.reverse();
        filter.add_list(List { rules, spares_runtimes: true });
    }
    Ok(())
}

#[derive(Default)]
struct Reader {
    /// For each kind of block.
    rules: [Vec<Rule>; 2],
    block: Option<Block>,
    verdict: Option<Verdict>,
    is_mangled: bool,
}

impl Reader {
    fn read(&mut self, filter: &mut Filter, word: &str, at: &str) -> Result<(), String> {
        let edge = |suffix| {
            BLOCKS.iter().find(|it| word.strip_suffix(suffix) == Some(it.1)).map(|it| it.0)
        };
        let Some(block) = self.block else {
            let [(_, files), (_, regions)] = BLOCKS;
            let mistake = || format!("expected {files}_BEGIN or {regions}_BEGIN, found '{word}'");
            (self.block, self.verdict) = (Some(edge("_BEGIN").ok_or_else(mistake)?), None);
            return Ok(());
        };
        match (word, self.verdict) {
            _ if edge("_END") == Some(block) => self.block = None,
            _ if edge("_BEGIN").or(edge("_END")).is_some() => {
                return Err(format!("expected {}_END before {word}", BLOCKS[block as usize].1));
            }
            ("INCLUDE", _) => (self.verdict, self.is_mangled) = (Some(Verdict::KEEP), false),
            ("EXCLUDE", _) => (self.verdict, self.is_mangled) = (Some(Verdict::EXCLUDE), false),
            (_, None) => return Err(format!("expected INCLUDE or EXCLUDE, found '{word}'")),
            ("MANGLED" | "DEMANGLED", _) if block == Block::Files => {
                return Err(format!("{word} is for the names of regions, not of files"));
            }
            ("MANGLED" | "DEMANGLED", _) => self.is_mangled = word == "MANGLED",
            (_, Some(verdict)) => {
                let field = match block {
                    Block::Files => Field::Path,
                    Block::Regions if self.is_mangled => Field::Mangled,
                    Block::Regions => Field::Name,
                };
                let patterns = vec![filter.add_pattern(field, word, at)];
                self.rules[block as usize].push(Rule { patterns, ranks: None, verdict });
            }
        }
        Ok(())
    }
}
