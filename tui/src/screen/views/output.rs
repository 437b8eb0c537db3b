//! The program's terminal, with scrollback.

use ratatui::layout::{Rect, Size};
use ratatui::style::Color;
use ratatui::widgets::Widget;
use tui_term::widget::{Cursor, PseudoTerminal};

use super::{Jump, Scene, View};
use crate::screen::app::Role;
use crate::screen::canvas::{Canvas, take_top};
use crate::screen::emulator::Emulator;
use crate::screen::keys::{Action, Place};
use crate::text;

pub struct Output {
    pub emulator: Emulator,
    /// Output has come since this view was last drawn.
    pub has_news: bool,
}

impl Output {
    pub fn new(size: Size) -> Self {
        Self { emulator: Emulator::new(size), has_news: false }
    }

    fn why_empty(&self, scene: &Scene) -> Option<String> {
        let (model, program) = (scene.model, scene.model.program());
        if self.emulator.offset() > 0 || scene.is_typing {
            return None;
        }
        Some(match (scene.role, model.run().is_none_or(|run| run.has_terminal)) {
            (Role::Replay, false) => {
                format!(
                    "A trace has the output only if the program ran under the screen: vtop {program}"
                )
            }
            (Role::Attached, false) => format!(
                "vtop is attached, so {program} still writes to its own terminal. \
                 Start it under vtop to see that here."
            ),
            (Role::Launched, false) => format!("The input and output of {program} are redirected."),
            _ if scene.is_over() => {
                format!("{program} wrote nothing to its terminal.")
            }
            _ => format!("{program} has written nothing to its terminal yet. Press i to type."),
        })
    }
}

impl View for Output {
    fn place(&self) -> Place {
        Place::Output
    }

    fn draw(&mut self, canvas: &mut Canvas, mut area: Rect, scene: &Scene) {
        self.has_news &= scene.model.is_frozen();
        let (theme, screen) = (canvas.theme, self.emulator.shown());
        let title = match screen.scrollback() {
            0 => String::new(),
            rows => format!("{} back; End returns", text::plural(rows as u64, "row")),
        };
        canvas.rule(take_top(&mut area, 1), &title);
        if let Some(why) = self.why_empty(scene) {
            return canvas.explain(area, &why);
        }
        let cursor = Cursor::default().symbol(" ").style(theme.selected());
        let cursor = cursor.overlay_style(theme.selected()).visibility(scene.is_typing);
        PseudoTerminal::new(screen).cursor(cursor).render(area, canvas.buffer);
        for position in area.positions() {
            let cell = &mut canvas.buffer[position];
            if theme.charset.escape(cell.symbol()) != cell.symbol() {
                cell.set_symbol("?");
            }
            if !theme.has_colour() {
                cell.set_fg(Color::Reset).set_bg(Color::Reset);
            }
        }
    }

    fn act(&mut self, action: Action, _: &Scene) -> Option<Jump> {
        if let Action::Move(step) = action {
            // Rows back count the other way, from the far end.
            let screen = self.emulator.shown();
            let far = usize::from(u16::MAX);
            let index = step.apply(far - screen.scrollback(), screen.size().0.into());
            self.emulator.scroll_back(far.saturating_sub(index));
        }
        None
    }
}
