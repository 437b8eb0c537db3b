//! One lane for each thread, along time. An open lane has a row for its points and one for each
//! call depth.
//!
//! It asks only for the lanes in view, and draws the last answer until the next one comes.

mod camera;
mod lanes;
mod lines;
mod marks;
mod selection;
mod sharing;
mod strip;

use ratatui::layout::Rect;
use vtop_shared::ids::{RegionId, ThreadKey};
use vtop_shared::profile::Span;
use vtop_shared::timeline::{Cell, Lane, Query, Window};

use self::camera::{Camera, Grid};
use self::lanes::{Legend, Sight};
use self::lines::{Layout, Line, Part, Parts};
use self::marks::InView;
use self::selection::Selection;
use self::sharing::Sharing;
use super::{Jump, Scene, View};
use crate::screen::canvas::{Canvas, Pen, ROOMY_ROWS, take_bottom, take_left, take_top};
use crate::screen::keys::{Action, Place};
use crate::screen::list::List;
use crate::screen::theme::{PLAIN, STRONG, Theme};
use crate::text::{self, fraction, or_unmeasured};

const DEPTHS: u8 = 64;
const AXIS_ROWS: u16 = 2;
const BUSY_CELLS: u16 = 5;
/// Events this much older than the present have all arrived.
const SETTLED_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Timeline {
    camera: Camera,
    list: List<Line>,
    layout: Layout,
    sharing: Sharing,
    /// The rows for lines, and whether there are enough for lanes to open by themselves.
    room: (usize, bool),
    in_view: Vec<ThreadKey>,
    answer: Option<(Grid, Window)>,
    /// The last query, and the present when it was made.
    asked: Option<(Query, u64)>,
    is_waiting: bool,
    /// An answer reads only so much of the trace, so the same query is made until nothing improves.
    may_sharpen: bool,
}

impl Timeline {
    /// What to ask, if the last answer is not what the last frame needed.
    pub fn take_query(&mut self, scene: &Scene) -> Option<Query> {
        let (grid, now_ns) = (self.camera.grid(), scene.model.whole().span.end_ns);
        let Grid { start_ns, column_ns, columns } = grid;
        let threads = self.sharing.expand(&self.in_view, DEPTHS, columns);
        let query = Query { start_ns, column_ns, columns, threads };
        let is_known = self.asked.as_ref().is_some_and(|(asked, then_ns)| {
            let is_past = grid.end_ns().saturating_add(SETTLED_NS) < *then_ns;
            let is_blurred = self.may_sharpen && (is_past || scene.model.is_finished());
            *asked == query && (*then_ns == now_ns || is_past) && !is_blurred
        });
        if self.is_waiting || is_known || query.threads.is_empty() {
            return None;
        }
        self.sharing.note_query(&self.in_view);
        (self.asked, self.is_waiting) = (Some((query.clone(), now_ns)), true);
        Some(query)
    }

    pub fn answer(&mut self, query: Query, window: Window) {
        let Query { start_ns, column_ns, columns, .. } = query;
        let (grid, window) = (Grid { start_ns, column_ns, columns }, self.sharing.fold(window));
        let before = self.answer.as_ref().filter(|it| it.0 == grid).map(|it| vagueness(&it.1));
        self.may_sharpen = before.is_none_or(|before| before != vagueness(&window));
        self.answer = Some((grid, window));
        self.is_waiting = false;
    }

    /// The grid that the cells on the screen belong to.
    fn drawn_grid(&self) -> Grid {
        let answered = self.answer.as_ref().map(|&(grid, _)| grid);
        answered.filter(|grid| grid.columns == self.camera.columns).unwrap_or(self.camera.grid())
    }

    fn lane(&self, thread: ThreadKey) -> Option<&Lane> {
        let (_, window) = self.answer.as_ref().filter(|it| it.0.columns == self.camera.columns)?;
        window.lanes.iter().find(|lane| lane.thread == thread)
    }

    fn cursor(&self) -> Option<usize> {
        let grid = self.drawn_grid();
        let last = || (grid.columns > 0).then(|| usize::from(grid.columns) - 1);
        let is_ahead = self.camera.is_following() && self.camera.cursor_ns() >= grid.end_ns();
        if is_ahead { last() } else { grid.column_of(self.camera.cursor_ns()) }
    }

    /// An open heading has no cells.
    fn lane_of(&self, line: Line) -> Option<&Lane> {
        let is_open = || self.layout.groups.get(&line.thread.image).is_none_or(|it| it.is_open);
        self.lane(line.thread).filter(|_| line.part != Part::Heading || !is_open())
    }

    fn selection(&self, scene: &Scene) -> Option<Selection<'_>> {
        let line = *self.list.selected()?;
        Some(Selection::new(self.lane_of(line)?, line.part, self.cursor()?, scene))
    }

    /// The column of the next call that matches the search, or without one, of the next point.
    fn next_column(&self, is_forward: bool, scene: &Scene) -> Option<u16> {
        let (line, cursor) = (*self.list.selected()?, self.cursor()? as u16);
        let lane = self.lane_of(line)?;
        let mut stops: Vec<_> = lane.marks.iter().map(|mark| mark.column).collect();
        if !scene.search.is_empty() {
            let starts_a_match = |row: &Vec<Cell>, column: usize| {
                (column == 0 || row[column - 1] != row[column])
                    && lanes::region_of(row[column]).is_some_and(|region| scene.matches(region))
            };
            let is_stop = |&it: &u16| lane.depths.iter().any(|row| starts_a_match(row, it.into()));
            stops = (0..lane.states.len() as u16).filter(is_stop).collect();
        }
        match is_forward {
            true => stops.into_iter().find(|&column| column > cursor),
            false => stops.into_iter().rfind(|&column| column < cursor),
        }
    }

    fn draw_label(&self, pen: &mut Pen, line: Line, theme: Theme, scene: &Scene) {
        let (model, Line { thread, part }) = (scene.model, line);
        let group = self.layout.groups.get(&thread.image);
        let is_process = part == Part::Heading || group.is_some_and(|group| group.threads == 1);
        let is_open = match part {
            Part::Heading => group.is_some_and(|group| group.is_open),
            Part::Own => {
                self.lane(thread).is_none_or(|it| Parts::of(it) == self.layout.listed(thread))
            }
            Part::Points | Part::Depth(_) => return,
        };
        let mark = if is_open { theme.glyph("▾", "-") } else { theme.glyph("▸", "+") };
        pen.gap(usize::from(group.is_some() && !is_process)).put(mark, theme.accent()).gap(1);
        let (name, style) = match is_process {
            true => (model.process_name(thread.image), STRONG),
            false => (model.thread_name(thread), PLAIN),
        };
        if let Some(threads) = self.sharing.threads(thread).filter(|_| !is_process) {
            pen.left(&text::plural(threads as u64, "thread"), pen.room().saturating_sub(1), PLAIN);
            return;
        }
        // A number that is cut would be a wrong one.
        let is_too_long = text::width(&theme.charset.escape(&name)) >= pen.room();
        let short = name.rsplit_once(' ').filter(|(name, _)| is_too_long && *name != "rank");
        pen.left(short.map_or(&name, |(name, _)| name), pen.room().saturating_sub(1), style);
    }

    fn draw_cells(
        &self,
        canvas: &mut Canvas,
        mut row: Rect,
        line: Line,
        scene: &Scene,
        legend: &mut Legend,
    ) {
        let Some(lane) = self.lane_of(line) else { return };
        let (theme, cells) = (canvas.theme, take_left(&mut row, self.camera.columns));
        if line.part == Part::Points {
            return marks::draw_row(canvas, cells, &lane.marks, legend);
        }
        let sight = |column| lanes::sight(lane, line.part, column, scene);
        let sights: Vec<Sight> = (0..self.camera.columns.into()).map(sight).collect();
        lanes::draw_row(&mut canvas.pen(cells), &sights, theme, scene, legend);
        if matches!(line.part, Part::Own | Part::Heading) {
            let busy = or_unmeasured(lane.busy, |busy| text::whole_percent(busy.into()));
            canvas.pen(row).right(&busy, BUSY_CELLS.into(), PLAIN);
            if !self.layout.listed(line.thread).has_points {
                marks::draw_markers(canvas, cells, &lane.marks, legend);
            }
        }
    }

    /// Returns the lines in view, each with the area of its cells.
    fn draw_lines(
        &mut self,
        canvas: &mut Canvas,
        area: Rect,
        label_cells: u16,
        scene: &Scene,
        legend: &mut Legend,
    ) -> Vec<(Line, Rect)> {
        let (mut list, mut drawn) = (std::mem::take(&mut self.list), Vec::new());
        list.draw(canvas, area, |canvas, mut row, &line| {
            let theme = canvas.theme;
            self.draw_label(
                &mut canvas.pen(take_left(&mut row, label_cells - 1)),
                line,
                theme,
                scene,
            );
            self.draw_cells(canvas, row, line, scene, legend);
            drawn.push((line, take_left(&mut row, self.camera.columns)));
            label_cells - 2
        });
        self.list = list;
        for (row, &(line, cells)) in (self.list.top()..).zip(&drawn) {
            for (cell, column) in cells.columns().zip(0..) {
                canvas.on_click(cell, Action::Point { row, column });
                if self.list.selected() == Some(&line) && self.cursor() == Some(column.into()) {
                    canvas.highlight(cell);
                }
            }
        }
        self.in_view = drawn.iter().map(|(line, _)| line.thread).collect();
        self.in_view.dedup();
        drawn
    }

    /// Also shows where the other ends of the selected point are.
    fn draw_selection(
        &self,
        canvas: &mut Canvas,
        area: Rect,
        drawn: &[(Line, Rect)],
        scene: &Scene,
    ) {
        let (Some(selection), Some((grid, window))) = (self.selection(scene), &self.answer) else {
            return;
        };
        let (profile, column_ns, theme) = (scene.model.whole(), grid.column_ns, canvas.theme);
        let in_view = InView { profile, window, column_ns, theme };
        let present_ns = if scene.model.is_finished() { u64::MAX } else { self.camera.now_ns };
        selection.draw(canvas, area, &in_view, present_ns, scene);
        let partners = selection.mark().map(|mark| in_view.partners(selection.lane.thread, mark));
        for (thread, mark) in partners.unwrap_or_default() {
            let has_it = |line: Line| line.thread == thread && !matches!(line.part, Part::Depth(_));
            if let Some((_, cells)) = drawn.iter().rfind(|&&(line, _)| has_it(line)) {
                canvas.highlight(Rect { x: cells.x + mark.column, width: 1, ..*cells });
            }
        }
    }

    fn draw_whole_run(&self, canvas: &mut Canvas, mut area: Rect, label_cells: u16, scene: &Scene) {
        let (theme, grid) = (canvas.theme, self.drawn_grid());
        canvas.pen(take_left(&mut area, label_cells)).gap(1).put("whole run", theme.faint());
        let cells = usize::from(grid.columns);
        let cell_of =
            |at_ns| (fraction(at_ns, self.camera.now_ns).min(1.0) * cells as f64) as usize;
        let start = cell_of(grid.start_ns).min(cells.saturating_sub(1));
        let shown = cell_of(grid.end_ns()).saturating_sub(start).max(1);
        strip::draw(
            &mut canvas.pen(area),
            theme,
            &scene.model.figures,
            cells,
            start..start + shown,
        );
    }
}

/// What changes in a window as more of it is read, but not as its open calls grow longer.
fn vagueness(window: &Window) -> Vec<(usize, Option<f32>)> {
    let is_vague = |cell: &&Cell| matches!(cell, Cell::Many { thinned: true, .. });
    let of = |lane: &Lane| (lane.depths.iter().flatten().filter(is_vague).count(), lane.busy);
    window.lanes.iter().map(of).collect()
}

impl View for Timeline {
    fn place(&self) -> Place {
        Place::Timeline
    }

    fn refresh(&mut self, scene: &Scene) {
        let profile = scene.model.whole();
        // A run closes a little after its last thread, and there is nothing to see in between.
        let threads = profile.threads.iter().filter(|(key, _)| !key.is_folded());
        let ends_ns = threads.map(|(_, thread)| thread.ended_ns.unwrap_or(profile.span.end_ns));
        self.camera.now_ns = ends_ns.max().unwrap_or(profile.span.end_ns);
        self.camera.is_over = scene.model.is_finished();
        let grid = self.camera.grid();
        let threads = profile.threads_in(scene.model.scope()).filter(|(key, thread)| {
            !key.is_folded()
                && thread.started_ns < grid.end_ns()
                && thread.ended_ns.is_none_or(|ended_ns| ended_ns >= grid.start_ns)
        });
        let threads = self.sharing.share(threads.collect(), grid);
        let lanes = self.answer.iter().flat_map(|(_, window)| &window.lanes);
        let known = lanes.map(|lane| (lane.thread, Parts::of(lane))).collect();
        self.list.replace(self.layout.lay_out((profile, threads), self.room, &known));
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let (theme, is_roomy) = (canvas.theme, canvas.has_rows(ROOMY_ROWS));
        let mut panel = canvas.panel(area);
        if panel.selection.is_empty() {
            panel.selection = take_bottom(&mut panel.body, 1);
        } else if is_roomy {
            panel.selection = panel.selection.union(panel.position);
            panel.position = take_bottom(&mut panel.body, 1);
        }
        let label_cells = (area.width / 5).clamp(15, 27);
        let columns = area.width - label_cells - BUSY_CELLS;
        let room = ((panel.body.height - AXIS_ROWS).into(), is_roomy);
        if (columns, room) != (self.camera.columns, self.room) {
            (self.camera.columns, self.room) = (columns, room);
            self.refresh(scene);
        }

        let grid = self.drawn_grid();
        let behind = match self.camera.now_ns.saturating_sub(grid.end_ns()) {
            behind_ns @ 1.. if !self.camera.is_following() => {
                format!(", {} before the latest", theme.duration(behind_ns))
            }
            _ => String::new(),
        };
        let scope = scene.model.scope_name(scene.model.scope());
        canvas.rule(
            panel.title,
            &format!("{scope}, {} in view{behind}", theme.duration(grid.width_ns())),
        );
        let mut labels = canvas.pen(take_top(&mut panel.body, 1));
        labels.at_end(" BUSY", STRONG);
        let scale = format!(" {} a cell", theme.round_duration(grid.column_ns));
        lanes::draw_labels(labels.left(&scale, label_cells.into(), theme.faint()), grid, theme);
        let mut ticks = canvas.pen(take_top(&mut panel.body, 1));
        lanes::draw_ticks(
            ticks.gap(label_cells.into()),
            grid,
            self.cursor(),
            scene.model.range(),
            theme,
        );

        let mut legend = Legend::default();
        let drawn = self.draw_lines(canvas, panel.body, label_cells, scene, &mut legend);
        if self.list.items().is_empty() {
            canvas.explain(
                panel.body,
                "No thread of this scope was alive at this time. Press = to see the whole run.",
            );
        }
        self.draw_whole_run(canvas, panel.position, label_cells, scene);
        self.draw_selection(canvas, panel.selection, &drawn, scene);
        canvas.legend(panel.legend, &legend.0);
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Jump> {
        match action {
            Action::ZoomIn => self.camera.zoom_in(),
            Action::ZoomOut => self.camera.zoom_out(),
            Action::WholeRun => self.camera.show_whole_run(),
            Action::Live => self.camera.follow(),
            Action::Left => self.camera.step(-1),
            Action::Right => self.camera.step(1),
            Action::Pan(columns) => self.camera.pan(columns),
            Action::Point { row, column } => {
                self.list.act(Action::Select(row));
                self.camera.point_at(column);
            }
            Action::Next | Action::Previous => {
                self.camera.point_at(self.next_column(action == Action::Next, scene)?);
            }
            Action::RangeStart | Action::RangeEnd => {
                let here = self.drawn_grid().span_of(self.cursor()?);
                let Span { start_ns, end_ns } = scene.model.range().unwrap_or_default();
                return Some(Jump::Range(match action {
                    Action::RangeStart if end_ns > here.start_ns => Span { end_ns, ..here },
                    Action::RangeStart => {
                        Span { end_ns: self.camera.now_ns.max(here.end_ns), ..here }
                    }
                    _ => {
                        Span { start_ns: if start_ns < here.end_ns { start_ns } else { 0 }, ..here }
                    }
                }));
            }
            Action::Fit => {
                if let Some(Cell::Call { span, .. }) = self.selection(scene)?.cell {
                    self.camera.fit(span);
                }
            }
            Action::Open => match *self.list.selected()? {
                Line { thread, part: Part::Heading } => self.layout.toggle_process(thread.image),
                Line { thread, part: Part::Own } => {
                    self.layout.toggle_lane(thread, Parts::of(self.lane(thread)?));
                }
                _ => return self.region(scene).map(Jump::Region),
            },
            _ => self.list.act(action),
        }
        None
    }

    fn region(&self, scene: &Scene) -> Option<RegionId> {
        self.selection(scene)?.region()
    }
}
