//! Colours and glyphs. The terminal's own background stays, and colour never carries a meaning alone.

use std::hash::{BuildHasher, BuildHasherDefault};

use ratatui::style::{Color, Modifier, Style};
use rustc_hash::FxHasher;
use vtop_shared::profile::WaitReason;

use crate::findings::Rule;
use crate::text::Charset;

/// Light enough for black text, and neither red nor yellow, which mean loss and caution.
const RICH_REGION_COLOURS: [u8; 16] =
    [74, 79, 110, 114, 116, 117, 140, 146, 147, 150, 152, 153, 176, 180, 182, 108];
const BASIC_REGION_COLOURS: [Color; 5] =
    [Color::Cyan, Color::Green, Color::LightBlue, Color::LightMagenta, Color::Gray];

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().add_modifier(Modifier::BOLD);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colours {
    None,
    Basic,
    Rich,
}

#[derive(Clone, Copy, Debug)]
pub struct Theme {
    pub charset: Charset,
    pub colours: Colours,
}

impl Theme {
    pub fn from_environment() -> Self {
        let variable = |name| std::env::var(name).unwrap_or_default();
        let colours = if !variable("NO_COLOR").is_empty() {
            Colours::None
        } else if variable("TERM").contains("256color") || !variable("COLORTERM").is_empty() {
            Colours::Rich
        } else {
            Colours::Basic
        };
        Self { charset: Charset::from_locale(), colours }
    }

    pub fn has_colour(self) -> bool {
        self.colours != Colours::None
    }

    pub fn glyph(self, utf8: &'static str, ascii: &'static str) -> &'static str {
        self.charset.pick(utf8, ascii)
    }

    pub fn duration(self, ns: u64) -> String {
        self.charset.duration(ns)
    }

    /// For an axis: `10ms`, not `10.0ms`.
    pub fn round_duration(self, ns: u64) -> String {
        let label = self.duration(ns);
        let (number, unit) = label.split_at(label.find(char::is_alphabetic).unwrap_or(label.len()));
        match number.contains('.') {
            true => format!("{}{unit}", number.trim_end_matches('0').trim_end_matches('.')),
            false => label,
        }
    }

    pub fn faint(self) -> Style {
        if self.has_colour() { PLAIN.add_modifier(Modifier::DIM) } else { PLAIN }
    }

    pub fn accent(self) -> Style {
        self.coloured(Color::Cyan)
    }

    pub fn key(self) -> Style {
        self.accent().patch(STRONG)
    }

    pub fn busy(self) -> Style {
        self.coloured(Color::Green)
    }

    pub fn waiting(self) -> Style {
        self.coloured(Color::LightBlue)
    }

    pub fn caution(self) -> Style {
        self.coloured(Color::Yellow)
    }

    pub fn loss(self) -> Style {
        self.coloured(Color::Red).patch(STRONG)
    }

    pub fn finding(self, rule: Rule) -> Style {
        match rule {
            Rule::LostEvents => self.loss(),
            Rule::Overhead => self.caution(),
            _ => PLAIN,
        }
    }

    /// A bar's glyph and style for time spent running.
    pub fn running_bar(self, fraction: f64) -> (&'static str, Style, f64) {
        (self.glyph("■", "#"), self.busy(), fraction)
    }

    pub fn waiting_bar(self, fraction: f64) -> (&'static str, Style, f64) {
        (self.glyph("·", "."), self.waiting(), fraction)
    }

    /// A letter, so that the reasons differ without colour too.
    pub fn reason_bar(self, reason: WaitReason, fraction: f64) -> (&'static str, Style, f64) {
        let (letter, colour) = match reason {
            WaitReason::Lock => ("L", Color::Magenta),
            WaitReason::Condition => ("C", Color::LightMagenta),
            WaitReason::Join => ("J", Color::LightBlue),
            WaitReason::Sleep => ("S", Color::LightBlue),
            WaitReason::Io => ("I", Color::Cyan),
            WaitReason::Poll => ("P", Color::LightCyan),
            WaitReason::Gpu => ("G", Color::LightGreen),
            WaitReason::Mpi => ("M", Color::Gray),
            WaitReason::OpenMp => ("O", Color::LightYellow),
            WaitReason::Other => return self.waiting_bar(fraction),
        };
        (letter, self.coloured(colour), fraction)
    }

    pub fn selected(self) -> Style {
        Style::reset().add_modifier(Modifier::REVERSED).remove_modifier(Modifier::DIM)
    }

    /// A style as a solid label.
    pub fn badge(self, style: Style) -> Style {
        style.add_modifier(Modifier::REVERSED | Modifier::BOLD)
    }

    /// A region's block. Its colour comes from its name, so it is the same in every view and run.
    pub fn region(self, name: &str) -> Style {
        let hash = BuildHasherDefault::<FxHasher>::default().hash_one(name) as usize;
        let background = match self.colours {
            Colours::None => return PLAIN,
            Colours::Basic => BASIC_REGION_COLOURS[hash % BASIC_REGION_COLOURS.len()],
            Colours::Rich => Color::Indexed(RICH_REGION_COLOURS[hash % RICH_REGION_COLOURS.len()]),
        };
        let black = if self.colours == Colours::Rich { Color::Indexed(16) } else { Color::Black };
        PLAIN.fg(black).bg(background)
    }

    /// A region's block while there may be a search, which only matches stand out from.
    pub fn searched(self, name: &str, search: &str, is_match: bool) -> Style {
        match is_match {
            _ if search.is_empty() => self.region(name),
            true => self.region(name).add_modifier(Modifier::BOLD | Modifier::UNDERLINED),
            false => self.faint(),
        }
    }

    /// One cell of a graph, filled from below. Only zero is blank.
    pub fn level(self, fraction: f64) -> &'static str {
        let levels: &[&str] = self.charset.pick(
            &[" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"],
            &[" ", "_", ".", "-", "=", "+", "#"],
        );
        levels[(fraction.clamp(0.0, 1.0) * (levels.len() - 1) as f64).ceil() as usize]
    }

    fn coloured(self, colour: Color) -> Style {
        if self.has_colour() { PLAIN.fg(colour) } else { PLAIN }
    }
}
