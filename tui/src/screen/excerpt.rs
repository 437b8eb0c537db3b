//! The lines of a source file from a region's first on.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};
use vtop_shared::profile::Source;

/// A signature may start above the line that the compiler names.
const LINES_BEFORE: u32 = 2;
const LINES: usize = 100;
const MAX_BYTES: u64 = 64 << 20;
const MAX_LINE_CHARACTERS: usize = 500;
const TAB_CELLS: usize = 4;

pub struct Excerpt {
    pub first_line: u32,
    pub lines: Vec<String>,
    modified: SystemTime,
}

impl Excerpt {
    pub fn read(source: &Source) -> io::Result<Self> {
        let file = open_plain(source.file.as_ref())?;
        let modified = file.metadata()?.modified()?;
        let first_line = source.line.saturating_sub(LINES_BEFORE).max(1);
        let lines = BufReader::new(file.take(MAX_BYTES)).split(b'\n');
        let lines = lines.skip(first_line as usize - 1).take(LINES).map(|line| Ok(spell(&line?)));
        Ok(Self { first_line, lines: lines.collect::<io::Result<_>>()?, modified })
    }

    pub fn has_changed_since(&self, unix_ns: u64) -> bool {
        unix_ns > 0 && self.modified > SystemTime::UNIX_EPOCH + Duration::from_nanos(unix_ns)
    }
}

/// The path comes from a program or a trace, and a FIFO or a device would hang the reader.
pub fn open_plain(path: &std::path::Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// Bytes that are not UTF-8 are spelled out, and tabs become spaces.
fn spell(line: &[u8]) -> String {
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let mut spelled = String::new();
    for chunk in line[..line.len().min(4 * MAX_LINE_CHARACTERS)].utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\t' => spelled += &" ".repeat(TAB_CELLS - spelled.chars().count() % TAB_CELLS),
                _ => spelled.push(character),
            }
        }
        spelled.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    spelled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_line_ending_tab_and_byte_reads_as_text() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"\xef\xbb\xbfint\r\nf(\t) {\r\n\t\xff\n}").unwrap();
        let at = |line| Excerpt::read(&Source { file: file.path().to_str().unwrap().into(), line });
        assert_eq!(at(2).unwrap().lines, ["int", "f(  ) {", r"    \xff", "}"]);
        assert_eq!((at(6).unwrap().first_line, at(6).unwrap().lines), (4, vec!["}".into()]));
        assert!(Excerpt::read(&Source { file: "/dev/zero".into(), line: 1 }).is_err());
    }
}
