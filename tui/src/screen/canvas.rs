//! What views draw with. All text is escaped and clipped here, so no view can forget to.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Widget, Wrap};
use vtop_shared::profile::Source;

use super::keys::{Action, Binding};
use super::theme::{PLAIN, STRONG, Theme};
use crate::text;

/// The terminal heights from which there is room for each extra.
const RULES_FROM_ROWS: u16 = 19;
const SELECTION_FROM_ROWS: u16 = 21;
pub const ROOMY_ROWS: u16 = 24;
const CHAIN_NAME_CELLS: usize = 32;

/// What a click on each part of the last frame does.
#[derive(Default)]
pub struct Targets(Vec<(Rect, Action)>);

impl Targets {
    pub fn at(&self, position: Position) -> Option<Action> {
        self.0.iter().rev().find(|(area, _)| area.contains(position)).map(|&(_, action)| action)
    }
}

pub struct Canvas<'a> {
    pub buffer: &'a mut Buffer,
    pub theme: Theme,
    pub targets: Targets,
    /// The source that a view has room for.
    pub wanted_excerpt: Option<Source>,
}

/// The parts of a view. One that the terminal has no room for is empty, and takes no text.
pub struct Panel {
    pub title: Rect,
    pub body: Rect,
    pub position: Rect,
    pub selection: Rect,
    pub legend: Rect,
}

/// Cuts `rows` off the top of an area.
pub fn take_top(area: &mut Rect, rows: u16) -> Rect {
    let top = Rect { height: rows.min(area.height), ..*area };
    *area = Rect { y: area.y + top.height, height: area.height - top.height, ..*area };
    top
}

pub fn take_bottom(area: &mut Rect, rows: u16) -> Rect {
    let height = rows.min(area.height);
    area.height -= height;
    Rect { y: area.bottom(), height, ..*area }
}

pub fn take_left(area: &mut Rect, cells: u16) -> Rect {
    let left = Rect { width: cells.min(area.width), ..*area };
    *area = Rect { x: area.x + left.width, width: area.width - left.width, ..*area };
    left
}

impl<'a> Canvas<'a> {
    pub fn new(buffer: &'a mut Buffer, theme: Theme) -> Self {
        Self { buffer, theme, targets: Targets::default(), wanted_excerpt: None }
    }

    pub fn has_rows(&self, rows: u16) -> bool {
        self.buffer.area.height >= rows
    }

    pub fn panel(&self, mut area: Rect) -> Panel {
        let rows = |from| u16::from(self.has_rows(from));
        Panel {
            title: take_top(&mut area, rows(RULES_FROM_ROWS)),
            legend: take_bottom(&mut area, rows(ROOMY_ROWS)),
            selection: take_bottom(&mut area, rows(SELECTION_FROM_ROWS)),
            position: take_bottom(&mut area, rows(RULES_FROM_ROWS)),
            body: area,
        }
    }

    /// Writes along the first row of `area`.
    pub fn pen(&mut self, area: Rect) -> Pen<'_> {
        let rest = if area.is_empty() { Rect::ZERO } else { Rect { height: 1, ..area } };
        Pen { buffer: self.buffer, theme: self.theme, targets: &mut self.targets, rest }
    }

    pub fn rule(&mut self, area: Rect, title: &str) {
        let (line, faint) = (self.theme.glyph("─", "-"), self.theme.faint());
        let mut pen = self.pen(area);
        pen.repeat(line, 2, faint);
        if !title.is_empty() {
            pen.gap(1).cut(title, PLAIN).gap(1);
        }
        pen.repeat(line, pen.room(), faint);
    }

    /// As many whole entries as fit.
    pub fn legend(&mut self, area: Rect, entries: &[(&str, Style, &str)]) {
        let faint = self.theme.faint();
        let mut pen = self.pen(area);
        for &(mark, style, meaning) in entries {
            if text::width(mark) + 1 + meaning.len() <= pen.room() {
                pen.put(mark, style).gap(1).put(meaning, faint).gap(2);
            }
        }
    }

    /// Wraps text into the top of `area`, and takes the rows that it used off it.
    pub fn paragraph(&mut self, area: &mut Rect, words: &str, style: Style) {
        let line = Line::styled(self.theme.charset.escape(words), style);
        Paragraph::new(line).wrap(Wrap { trim: true }).render(*area, self.buffer);
        let is_used = |row: &Rect| row.positions().any(|at| self.buffer[at].symbol() != " ");
        let rows = area.rows().take_while(is_used).count();
        take_top(area, rows as u16);
    }

    /// Says why a view has nothing to show.
    pub fn explain(&mut self, mut area: Rect, why: &str) {
        take_top(&mut area, 1);
        take_left(&mut area, 3);
        area.width = area.width.saturating_sub(3).min(90);
        self.paragraph(&mut area, why, PLAIN);
    }

    pub fn highlight(&mut self, area: Rect) {
        self.buffer.set_style(area, self.theme.selected());
    }

    pub fn on_click(&mut self, area: Rect, action: Action) {
        self.targets.0.push((area, action));
    }
}

pub struct Pen<'a> {
    buffer: &'a mut Buffer,
    theme: Theme,
    targets: &'a mut Targets,
    /// The cells that are left.
    pub rest: Rect,
}

impl Pen<'_> {
    pub fn room(&self) -> usize {
        self.rest.width.into()
    }

    pub fn put(&mut self, words: &str, style: Style) -> &mut Self {
        if !self.rest.is_empty() {
            let (words, Rect { x, y, .. }) = (self.theme.charset.escape(words), self.rest);
            let (end, _) = self.buffer.set_stringn(x, y, words, self.room(), style);
            take_left(&mut self.rest, end - x);
        }
        self
    }

    /// Like `put`, but shows it if the end is missing.
    pub fn cut(&mut self, words: &str, style: Style) -> &mut Self {
        self.put(&text::cut(&self.theme.charset.escape(words), self.room()), style)
    }

    pub fn gap(&mut self, cells: usize) -> &mut Self {
        take_left(&mut self.rest, cells.try_into().unwrap_or(u16::MAX));
        self
    }

    pub fn repeat(&mut self, glyph: &str, cells: usize, style: Style) -> &mut Self {
        self.put(&glyph.repeat(cells.min(self.room())), style)
    }

    /// Takes exactly `cells`.
    pub fn left(&mut self, words: &str, cells: usize, style: Style) -> &mut Self {
        let words = text::cut(&self.theme.charset.escape(words), cells);
        self.put(&words, style).gap(cells.saturating_sub(text::width(&words)))
    }

    /// A region's name in exactly `cells`.
    pub fn name(&mut self, name: &str, cells: usize, style: Style) -> &mut Self {
        self.left(&self.theme.charset.name(name, cells), cells, style)
    }

    /// A region's name, shortened to what is left.
    pub fn fit(&self, name: &str) -> String {
        self.theme.charset.name(name, self.room())
    }

    /// A figure that ends after `cells`. One that is longer is never cut.
    pub fn right(&mut self, figure: &str, cells: usize, style: Style) -> &mut Self {
        self.gap(cells.saturating_sub(text::width(figure))).put(figure, style)
    }

    /// Writes at the far end, which later text then stays clear of. Returns where.
    pub fn at_end(&mut self, words: &str, style: Style) -> Rect {
        let cells = text::width(&self.theme.charset.escape(words)).min(self.room()) as u16;
        let before = Rect { width: self.rest.width - cells, ..self.rest };
        let area = Rect { x: before.right(), width: cells, ..before };
        self.rest = area;
        self.put(words, style).rest = before;
        area
    }

    /// `outer > inner`, with as many of the innermost names as fit.
    pub fn chain<'n>(&mut self, innermost_first: impl Iterator<Item = &'n str>) -> &mut Self {
        let mut chain = String::new();
        for name in innermost_first {
            let longer = match chain.as_str() {
                "" => self.theme.charset.name(name, self.room().saturating_sub(5)),
                _ => format!("{} > {chain}", self.theme.charset.name(name, CHAIN_NAME_CELLS)),
            };
            if text::width(&longer) + 5 > self.room() {
                chain.insert_str(0, ".. > ");
                break;
            }
            chain = longer;
        }
        self.put(&chain, PLAIN)
    }

    /// A call or a frame: a block of exactly `cells`, with its name if a telling part of that fits.
    pub fn block(&mut self, name: &str, cells: usize, style: Style) -> &mut Self {
        let is_solid = style.bg.is_some();
        let edge = if is_solid { self.theme.glyph("▏", "|") } else { "|" };
        let label = if cells > 3 { self.theme.charset.name(name, cells - 1) } else { "".into() };
        let fill = cells.saturating_sub(1 + text::width(&label));
        self.repeat(edge, cells.min(1), style).put(&label, style);
        self.repeat(if is_solid { " " } else { "=" }, fill, style)
    }

    /// A bar of up to `cells`, in parts that are each a glyph, a style and a fraction of the whole.
    pub fn bar(&mut self, parts: &[(&str, Style, f64)], cells: usize) -> &mut Self {
        let (mut sum, mut drawn) = (0.0, 0);
        for &(glyph, style, fraction) in parts {
            sum += fraction;
            let end = ((sum * cells as f64).round() as usize).clamp(drawn, cells);
            self.repeat(glyph, end - drawn, style);
            drawn = end;
        }
        self.gap(cells - drawn)
    }

    /// A key and what it does, for a footer.
    pub fn hint(&mut self, binding: &Binding, words: &str) -> &mut Self {
        self.clickable(binding.action(), |pen| {
            pen.put(binding.label, pen.theme.key()).gap(1).put(words, PLAIN);
        })
    }

    pub fn search(&mut self, words: &str, is_editing: bool) -> &mut Self {
        let theme = self.theme;
        self.put("/", theme.key()).put(words, theme.caution().patch(STRONG));
        self.put(if is_editing { " " } else { "" }, self.theme.selected()).gap(2)
    }

    /// Makes what `draw` writes clickable.
    pub fn clickable(&mut self, action: Action, draw: impl FnOnce(&mut Self)) -> &mut Self {
        let before = self.rest;
        draw(self);
        self.targets.0.push((Rect { width: before.width - self.rest.width, ..before }, action));
        self
    }
}
