//! Senders by receivers. Ranks share a cell where there are too many, and figures give way to shades.

use std::ops::Range;

use ratatui::layout::Rect;
use vtop_shared::profile::{Matrix, Rank, Traffic, Volume};

use crate::screen::canvas::{Canvas, take_top};
use crate::screen::keys::Action;
use crate::screen::theme::{PLAIN, STRONG, Theme};
use crate::text::{self, fraction};

const LABEL_CELLS: usize = 6;
const WAIT_CELLS: usize = 6;
const FIGURE_CELLS: usize = 8;
const SHADE_CELLS: usize = 2;

#[derive(Clone, Copy, Default, PartialEq)]
enum Measure {
    #[default]
    Bytes,
    Messages,
    OneSided,
}

#[derive(Default)]
pub struct Grid {
    measure: Measure,
    /// The ranks under the cursor: a sender and a receiver.
    cursor: [u32; 2],
    /// As last drawn.
    ranks_per_cell: u32,
    cell_width: usize,
}

pub fn shades(theme: Theme) -> [&'static str; 4] {
    theme.charset.pick(["░", "▒", "▓", "█"], [":", "+", "#", "@"])
}

fn name(ranks: &Range<u32>) -> String {
    match ranks.len() {
        1 => format!("rank {}", ranks.start),
        _ => format!("ranks {}-{}", ranks.start, ranks.end - 1),
    }
}

impl Grid {
    fn matrix<'a>(&self, traffic: &'a Traffic) -> &'a Matrix {
        if self.measure == Measure::OneSided { &traffic.transfers } else { &traffic.messages }
    }

    pub fn size(&self, traffic: &Traffic, ranks: &[Rank]) -> u32 {
        let known = ranks.last().map_or(1, |rank| rank.number.saturating_add(1));
        self.matrix(traffic).size().max(known.min(vtop_shared::profile::MAX_RANKS))
    }

    pub fn sender(&self) -> u32 {
        self.cursor[0]
    }

    pub fn is_shaded(&self) -> bool {
        self.cell_width < FIGURE_CELLS
    }

    pub fn next_measure(&mut self, traffic: &Traffic) {
        self.measure = match self.measure {
            Measure::Bytes => Measure::Messages,
            Measure::Messages if traffic.transfers != Matrix::default() => Measure::OneSided,
            _ => Measure::Bytes,
        };
    }

    pub fn act(&mut self, action: Action) {
        let ([sender, receiver], step) = (&mut self.cursor, self.ranks_per_cell.max(1));
        match action {
            Action::Left => *receiver = receiver.saturating_sub(step),
            Action::Right => *receiver = receiver.saturating_add(step),
            Action::Move(by) => {
                let row = by.apply((*sender / step) as usize, 4);
                *sender = u32::try_from(row).unwrap_or(u32::MAX).saturating_mul(step);
            }
            Action::Point { row, column } => {
                self.cursor = [row as u32 * step, u32::from(column) * step]
            }
            _ => {}
        }
    }

    fn amount(&self, volume: &Volume) -> u64 {
        match self.measure {
            Measure::Messages => volume.count,
            _ => volume.sent_bytes.saturating_add(volume.received_bytes),
        }
    }

    /// Returns what the cell under the cursor holds, in words.
    pub fn draw(
        &mut self,
        canvas: &mut Canvas,
        mut area: Rect,
        traffic: &Traffic,
        ranks: &[Rank],
        has_focus: bool,
    ) -> String {
        let (theme, size) = (canvas.theme, self.size(traffic, ranks));
        let heading = take_top(&mut area, 1);
        let room = usize::from(area.width).saturating_sub(LABEL_CELLS + WAIT_CELLS + 2);
        let step = size.div_ceil(usize::from(area.height).min(room / SHADE_CELLS).max(1) as u32);
        let bins = size.div_ceil(step) as usize;
        (self.ranks_per_cell, self.cell_width) =
            (step, (room / bins).clamp(SHADE_CELLS, FIGURE_CELLS));
        self.cursor = self.cursor.map(|rank| rank.min(size - 1) / step * step);
        let ranks_of = |bin: usize| bin as u32 * step..size.min((bin as u32 + 1) * step);
        let cells = self.matrix(traffic).binned(bins, step);
        let most = cells.iter().map(|cell| self.amount(cell)).max().unwrap_or(0);

        self.draw_heading(canvas, heading, bins);
        for (row, (bin, cells)) in area.rows().zip(cells.chunks(bins).enumerate()) {
            let mut pen = canvas.pen(row);
            pen.right(&ranks_of(bin).start.to_string(), LABEL_CELLS - 1, STRONG).gap(1);
            let first = pen.rest;
            for cell in cells {
                let amount = self.amount(cell);
                match self.measure {
                    _ if cell.count == 0 => {
                        pen.right(theme.glyph("·", "."), self.cell_width, theme.faint())
                    }
                    _ if self.is_shaded() => {
                        let shade = (fraction(amount, most).sqrt() * 4.0).ceil() as usize;
                        pen.repeat(
                            shades(theme)[shade.clamp(1, 4) - 1],
                            self.cell_width,
                            theme.accent(),
                        )
                    }
                    Measure::Messages => pen.right(&text::count(amount), FIGURE_CELLS, PLAIN),
                    _ => pen.right(&text::bytes(amount), FIGURE_CELLS, PLAIN),
                };
            }
            pen.right(&waiting(ranks, ranks_of(bin)), WAIT_CELLS, theme.waiting());
            for column in 0..bins as u16 {
                let width = self.cell_width as u16;
                let cell = Rect { x: first.x + column * width, width, ..first }.intersection(row);
                canvas.on_click(
                    cell,
                    if has_focus { Action::Point { row: bin, column } } else { Action::NextPane },
                );
                if has_focus && self.cursor == [bin as u32 * step, u32::from(column) * step] {
                    canvas.highlight(cell);
                    if self.is_shaded() {
                        canvas.pen(cell).put("[", theme.selected()).at_end("]", theme.selected());
                    }
                }
            }
        }
        let [from, to] = self.cursor.map(|rank| (rank / step) as usize);
        format!(
            "{} to {}: {}",
            name(&ranks_of(from)),
            name(&ranks_of(to)),
            self.spell(cells[from * bins + to])
        )
    }

    fn draw_heading(&self, canvas: &mut Canvas, row: Rect, bins: usize) {
        let corner = match self.measure {
            Measure::Bytes => "BYTES",
            Measure::Messages => "MSGS",
            Measure::OneSided => "RMA",
        };
        let label = |bin: usize| (bin as u32 * self.ranks_per_cell).to_string();
        // As many numbers as stay apart.
        let every = (label(bins - 1).len() + 1).div_ceil(self.cell_width);
        let key = canvas.theme.key();
        let mut pen = canvas.pen(row);
        pen.left(corner, LABEL_CELLS, key);
        for bin in (0..bins).step_by(every) {
            let cells = self.cell_width * every.min(bins - bin);
            match label(bin) {
                label if every == 1 => pen.right(&label, cells, STRONG),
                label if label.len() <= cells => pen.left(&label, cells, STRONG),
                _ => pen.gap(cells),
            };
        }
        pen.right("WAIT", WAIT_CELLS, STRONG);
    }

    fn spell(&self, Volume { count, sent_bytes, received_bytes }: Volume) -> String {
        if self.measure == Measure::OneSided {
            let (written, read) = (text::bytes(sent_bytes), text::bytes(received_bytes));
            return format!("{}, {written} written, {read} read", text::plural(count, "transfer"));
        }
        let mean = sent_bytes.checked_div(count).map(|it| format!(", mean {}", text::bytes(it)));
        let (messages, bytes) = (text::plural(count, "message"), text::plural(sent_bytes, "byte"));
        format!("{messages}, {bytes}{}", mean.unwrap_or_default())
    }
}

/// The share of their time that some ranks are idle in MPI.
fn waiting(ranks: &[Rank], numbers: Range<u32>) -> String {
    let [start, end] =
        [numbers.start, numbers.end].map(|it| ranks.partition_point(|rank| rank.number < it));
    let sum = |figure: fn(&Rank) -> u64| {
        ranks[start..end].iter().map(figure).fold(0, u64::saturating_add)
    };
    match sum(|rank| rank.wall_ns) {
        0 => text::NOT_MEASURED.into(),
        wall_ns => text::estimate(
            text::whole_percent(fraction(sum(|rank| rank.waiting_ns), wall_ns)),
            true,
        ),
    }
}
