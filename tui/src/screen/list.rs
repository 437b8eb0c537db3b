//! A scrolling list whose selection follows its item when the order changes.

use ratatui::layout::Rect;

use super::canvas::Canvas;
use super::keys::{Action, Move};
use super::theme::STRONG;
use crate::text;

pub struct List<T> {
    items: Vec<T>,
    index: usize,
    top: usize,
    page: usize,
    /// Until the user picks an item, the selection stays in its place instead.
    is_picked: bool,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { items: Vec::new(), index: 0, top: 0, page: 1, is_picked: false }
    }
}

impl<T: Clone + PartialEq> List<T> {
    pub fn items(&self) -> &[T] {
        &self.items
    }

    pub fn selected(&self) -> Option<&T> {
        self.items.get(self.index)
    }

    /// The index of the first item in view.
    pub fn top(&self) -> usize {
        self.top
    }

    pub fn replace(&mut self, items: Vec<T>) {
        let followed = self.selected().filter(|_| self.is_picked);
        let index = followed.and_then(|old| items.iter().position(|item| item == old));
        self.index = index.unwrap_or(self.index.min(items.len().saturating_sub(1)));
        self.items = items;
    }

    pub fn select(&mut self, item: &T) {
        if let Some(index) = self.items.iter().position(|other| other == item) {
            self.act(Action::Select(index));
        }
    }

    /// Takes the actions that go to the next or the previous match, round the ends.
    pub fn seek(&mut self, action: Action, matches: impl Fn(&T) -> bool) {
        let found = next_match(self.index, self.items.len(), action, |at| matches(&self.items[at]));
        found.into_iter().for_each(|index| self.act(Action::Select(index)));
    }

    /// Goes back to the first place, whatever comes to stand there.
    pub fn rewind(&mut self) {
        (self.index, self.is_picked) = (0, false);
    }

    /// Takes the actions that move the selection, and ignores the others.
    pub fn act(&mut self, action: Action) {
        let index = match action {
            Action::Move(Move::First) => return self.rewind(),
            Action::Move(step) => step.apply(self.index, self.page),
            Action::Select(index) => index,
            _ => return,
        };
        (self.index, self.is_picked) = (index.min(self.items.len().saturating_sub(1)), true);
    }

    /// Scrolls the selection into `rows` rows, and returns the items in them.
    pub fn scroll(&mut self, rows: u16) -> &[T] {
        self.page = usize::from(rows).max(1);
        let top = self.top.clamp((self.index + 1).saturating_sub(self.page), self.index);
        self.top = top.min(self.items.len().saturating_sub(self.page));
        &self.items[self.top..self.items.len().min(self.top + usize::from(rows))]
    }

    /// Draws the visible items after a cell for the selection's mark. `draw` returns how many
    /// cells of the row a selection highlights.
    pub fn draw(
        &mut self,
        canvas: &mut Canvas,
        area: Rect,
        mut draw: impl FnMut(&mut Canvas, Rect, &T) -> u16,
    ) {
        self.scroll(area.height);
        for (row, (index, item)) in area.rows().zip(self.items.iter().enumerate().skip(self.top)) {
            canvas.on_click(row, Action::Select(index));
            let rest = canvas.pen(row).gap(1).rest;
            let width = draw(canvas, rest, item).saturating_add(1).min(row.width);
            if index == self.index {
                canvas.pen(row).put(">", STRONG);
                canvas.highlight(Rect { width, ..row });
            }
        }
    }

    /// Without the focus, it shows no selection, and a click asks for the focus.
    pub fn draw_if(
        &mut self,
        has_focus: bool,
        canvas: &mut Canvas,
        area: Rect,
        mut draw: impl FnMut(&mut Canvas, Rect, &T) -> u16,
    ) {
        if has_focus {
            return self.draw(canvas, area, draw);
        }
        for (row, item) in area.rows().zip(self.scroll(area.height)) {
            canvas.on_click(row, Action::NextPane);
            let rest = canvas.pen(row).gap(1).rest;
            draw(canvas, rest, item);
        }
    }

    /// `1-13 of 214`, as last drawn.
    pub fn position(&self) -> String {
        let count = |index: usize| text::full_count(index as u64);
        match self.items.len() {
            0 => String::new(),
            all => {
                let last = all.min(self.top + self.page);
                format!("{}-{} of {}", count(self.top + 1), count(last), count(all))
            }
        }
    }
}

pub fn next_match(
    from: usize,
    count: usize,
    action: Action,
    matches: impl Fn(usize) -> bool,
) -> Option<usize> {
    let mut others = (1..count).map(|step| (from + step) % count);
    match action {
        Action::Next => others.find(|&index| matches(index)),
        Action::Previous => others.rfind(|&index| matches(index)),
        _ => None,
    }
}
