//! Figures and names as people read them, the same on the screen, in reports and in the summary.

mod names;
mod numbers;

use std::borrow::Cow;
use std::fmt::Write as _;

use unicode_width::UnicodeWidthChar;
use vtop_shared::profile::Run;

pub use self::names::{cut, pad_left, pad_right, shorten, width};
pub use self::numbers::{
    at_least, bytes, calls, count, estimate, fraction, full_count, or_unmeasured, percent, plural,
    share, whole_percent,
};

/// Stands where nothing was measured. A measured zero is `0`.
pub const NOT_MEASURED: &str = "-";

/// The characters that the terminal can show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    Ascii,
    Utf8,
}

impl Charset {
    pub fn from_locale() -> Self {
        let locale = (["LC_ALL", "LC_CTYPE", "LANG"].iter())
            .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
        Self::of_locale(&locale.unwrap_or_default())
    }

    fn of_locale(locale: &str) -> Self {
        if locale.to_ascii_lowercase().replace('-', "").contains("utf8") {
            Self::Utf8
        } else {
            Self::Ascii
        }
    }

    pub fn pick<T>(self, utf8: T, ascii: T) -> T {
        match self {
            Self::Utf8 => utf8,
            Self::Ascii => ascii,
        }
    }

    /// Three significant digits: `139ns`, `8.86µs`, `16.4s`, `2m05s`.
    pub fn duration(self, ns: u64) -> String {
        numbers::duration(ns, self.pick("µs", "us"))
    }

    /// Makes text from the program safe to show. Whatever could steer the terminal, hide or reorder
    /// text is spelled out, as `\x1b` or `\u{202e}`. Escaping twice changes nothing.
    pub fn escape(self, text: &str) -> Cow<'_, str> {
        if text.chars().all(|character| self.shows(character)) {
            return text.into();
        }
        let mut escaped = String::new();
        for character in text.chars() {
            let _ = match u32::from(character) {
                _ if self.shows(character) => escaped.write_char(character),
                code @ ..0x80 => write!(escaped, "\\x{code:02x}"),
                code => write!(escaped, "\\u{{{code:x}}}"),
            };
        }
        escaped.into()
    }

    /// A region's name, escaped and then shortened to at most `cells`.
    pub fn name(self, name: &str, cells: usize) -> String {
        shorten(&self.escape(name), cells)
    }

    fn shows(self, character: char) -> bool {
        let reorders_or_hides = matches!(
            character,
            '\u{ad}' | '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{206f}' | '\u{feff}'
        );
        character.width().is_some()
            && !reorders_or_hides
            && (self == Self::Utf8 || character.is_ascii())
    }
}

/// The last part of the path of a command's program. It is not escaped.
pub fn program_name(command: &[String]) -> &str {
    command.first().and_then(|path| path.rsplit('/').next()).unwrap_or("the program")
}

/// The whole command of a run. It is not escaped.
pub fn command(run: Option<&Run>) -> String {
    run.map_or("the program".into(), |run| run.command.join(" "))
}

pub fn signal(number: i32) -> String {
    signal_hook::low_level::signal_name(number)
        .map_or_else(|| format!("signal {number}"), Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_utf8_locale_allows_more_than_ascii() {
        for locale in ["en_US.UTF-8", "C.utf8", "de_DE.utf-8@euro"] {
            assert_eq!(Charset::of_locale(locale), Charset::Utf8);
        }
        for locale in ["", "C", "POSIX", "en_US.ISO-8859-1"] {
            assert_eq!(Charset::of_locale(locale), Charset::Ascii);
        }
    }

    #[test]
    fn escape_sequences_and_overrides_are_spelled_out() {
        let name = "é\x1b[2J\n\x7f\u{9b}\u{202e}";
        assert_eq!(Charset::Utf8.escape(name), r"é\x1b[2J\x0a\x7f\u{9b}\u{202e}");
        assert_eq!(Charset::Ascii.escape(name), r"\u{e9}\x1b[2J\x0a\x7f\u{9b}\u{202e}");
    }

    #[test]
    fn no_control_character_survives() {
        let everything: String = ('\0'..'\u{3000}').collect();
        assert!(!Charset::Utf8.escape(&everything).contains(char::is_control));
        assert!(Charset::Ascii.escape(&everything).bytes().all(|byte| matches!(byte, b' '..=b'~')));
    }
}
