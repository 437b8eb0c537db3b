//! Lists to pick from: the findings, and the processes and threads that a scope can be.

use std::collections::BTreeMap;

use ratatui::layout::Rect;
use vtop_shared::profile::Scope;

use super::{Jump, Scene, View};
use crate::screen::canvas::{Canvas, take_bottom, take_top};
use crate::screen::keys::{Action, Place};
use crate::screen::list::List;
use crate::screen::theme::{PLAIN, STRONG};
use crate::text;

/// Room for the whole of the selected sentence.
const SENTENCE_ROWS: u16 = 4;

pub enum Menu {
    /// Indices into the findings, and then into the notices.
    Findings(List<usize>),
    Scopes(List<Scope>),
}

impl Menu {
    pub fn findings() -> Self {
        Self::Findings(List::default())
    }

    /// The scopes of this moment, so that none moves while the user picks. Ranks are first, in
    /// their order, and then live processes.
    pub fn scopes(scene: &Scene) -> Self {
        let profile = scene.model.shown();
        let mut by_process = BTreeMap::<_, Vec<_>>::new();
        for &key in profile.threads.keys() {
            let has_ended = profile.processes.get(&key.image).is_none_or(|it| it.ending.is_some());
            let (rank, image) = profile.order_of(key.image);
            by_process.entry((rank, has_ended, image)).or_default().push(key);
        }
        let has_many = by_process.len() > 1;
        let mut scopes = vec![Scope::All];
        for ((.., image), threads) in by_process {
            let is_listed = has_many && !threads[0].is_folded();
            scopes.extend(is_listed.then_some(Scope::Process(image)));
            if !is_listed || threads.len() > 1 {
                scopes.extend(threads.into_iter().map(Scope::Thread));
            }
        }
        let mut list = List::default();
        list.replace(scopes);
        list.select(&scene.model.scope());
        Self::Scopes(list)
    }
}

impl View for Menu {
    fn place(&self) -> Place {
        Place::Menu
    }

    fn refresh(&mut self, scene: &Scene) {
        if let Self::Findings(list) = self {
            let count = scene.model.figures.findings.len() + scene.model.live().notices.len();
            list.replace((0..count).collect());
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, mut area: Rect, scene: &Scene) {
        let title = take_top(&mut area, 1);
        match self {
            Self::Findings(list) => {
                canvas.rule(title, "findings and notices");
                draw_findings(list, canvas, area, scene);
            }
            Self::Scopes(list) => {
                canvas.rule(title, "show the figures of");
                list.draw(canvas, area, |canvas, row, &scope| {
                    draw_scope(scope, canvas, row, scene)
                });
            }
        }
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Jump> {
        match (self, action) {
            (Self::Findings(list), Action::Open) => {
                return scene
                    .model
                    .figures
                    .findings
                    .get(*list.selected()?)?
                    .region
                    .map(Jump::Region);
            }
            (Self::Scopes(list), Action::Open) => return list.selected().copied().map(Jump::Scope),
            (Self::Findings(list), _) => list.act(action),
            (Self::Scopes(list), _) => list.act(action),
        }
        None
    }
}

fn draw_findings(list: &mut List<usize>, canvas: &mut Canvas, mut area: Rect, scene: &Scene) {
    let (theme, model) = (canvas.theme, scene.model);
    let findings = model.figures.findings.iter().map(|it| (&it.sentence, theme.finding(it.rule)));
    let notices = model.live().notices.iter().map(|notice| (&notice.0, theme.caution()));
    let lines: Vec<_> = findings.chain(notices).collect();
    let Some(&selected) = list.selected() else {
        return canvas.explain(area, "Nothing to report. A finding needs a second of data.");
    };
    if text::width(&theme.charset.escape(lines[selected].0)) + 2 > area.width.into() {
        let mut below = take_bottom(&mut area, SENTENCE_ROWS + 1);
        canvas.rule(take_top(&mut below, 1), "");
        canvas.paragraph(&mut below, lines[selected].0, PLAIN);
    }
    list.draw(canvas, area, |canvas, row, &index| {
        canvas.pen(row).gap(1).cut(lines[index].0, lines[index].1);
        row.width
    });
}

fn draw_scope(scope: Scope, canvas: &mut Canvas, row: Rect, scene: &Scene) -> u16 {
    let (theme, profile) = (canvas.theme, scene.model.shown());
    let overview = profile.overview(scope);
    let (indent, style, has_ended, arguments) = match scope {
        Scope::All => (1, STRONG, false, &[][..]),
        Scope::Process(key) => {
            let process = profile.processes.get(&key);
            let arguments = process.and_then(|it| it.command.get(1..)).unwrap_or_default();
            (1, STRONG, process.is_none_or(|it| it.ending.is_some()), arguments)
        }
        Scope::Thread(key) => {
            (3, PLAIN, profile.threads.get(&key).is_none_or(|it| it.ended_ns.is_some()), &[][..])
        }
    };
    let row = Rect { width: row.width.min(110), ..row };
    let mut pen = canvas.pen(row);
    let (calls, busy) = (text::count(overview.calls), theme.duration(overview.times.busy_ns));
    let state = if has_ended { " ended" } else { "" };
    pen.at_end(&format!("{state} {calls:>7} calls {busy:>7} busy "), theme.faint());
    pen.gap(indent).cut(&scene.model.scope_name(scope), style);
    pen.gap(2).cut(&arguments.join(" "), theme.faint());
    row.width
}
