//! Which stretch of time the timeline shows, and where its cursor is.

use vtop_shared::profile::Span;

/// A short run fills the view until it outgrows this scale.
const USUAL_COLUMN_NS: u64 = 50_000_000;

/// Columns that start at a multiple of their width, so that panning does not redraw them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub start_ns: u64,
    pub column_ns: u64,
    pub columns: u16,
}

impl Grid {
    pub fn width_ns(self) -> u64 {
        self.column_ns.saturating_mul(self.columns.into())
    }

    pub fn end_ns(self) -> u64 {
        self.start_ns.saturating_add(self.width_ns())
    }

    pub fn span_of(self, column: usize) -> Span {
        let start_ns = self.start_ns.saturating_add(self.column_ns.saturating_mul(column as u64));
        Span { start_ns, end_ns: start_ns.saturating_add(self.column_ns) }
    }

    pub fn column_of(self, at_ns: u64) -> Option<usize> {
        let column = at_ns.checked_sub(self.start_ns)? / self.column_ns;
        (column < self.columns.into()).then_some(column as usize)
    }
}

#[derive(Clone, Copy, Default)]
enum Zoom {
    #[default]
    Usual,
    WholeRun,
    ColumnNs(u64),
}

#[derive(Clone, Copy)]
struct Anchor {
    cursor_ns: u64,
    /// The cursor's column.
    column: u16,
}

#[derive(Default)]
pub struct Camera {
    zoom: Zoom,
    /// `None` while the view follows the present.
    anchor: Option<Anchor>,
    pub columns: u16,
    pub now_ns: u64,
    /// There is no present to follow, so the whole run is the usual view.
    pub is_over: bool,
}

impl Camera {
    pub fn is_following(&self) -> bool {
        self.anchor.is_none()
    }

    pub fn cursor_ns(&self) -> u64 {
        self.anchor.map_or(self.last_ns(), |anchor| anchor.cursor_ns)
    }

    pub fn grid(&self) -> Grid {
        let fits = |step: &u64| self.last_ns() / step < self.columns.into();
        let whole_run = || steps().find(fits);
        let column_ns = match self.zoom {
            Zoom::ColumnNs(column_ns) => column_ns,
            Zoom::Usual if !self.is_over => whole_run().unwrap_or(1).min(USUAL_COLUMN_NS),
            Zoom::WholeRun if !self.is_over => whole_run().unwrap_or(1),
            Zoom::Usual | Zoom::WholeRun => fine_steps().find(fits).unwrap_or(1),
        };
        let last = self.columns.saturating_sub(1);
        let column = self.anchor.map_or(last, |anchor| anchor.column.min(last));
        let start_ns = (self.cursor_ns() / column_ns).saturating_sub(column.into()) * column_ns;
        Grid { start_ns, column_ns, columns: self.columns }
    }

    pub fn zoom_in(&mut self) {
        let now = self.grid().column_ns;
        self.zoom = Zoom::ColumnNs(steps().take_while(|&step| step < now).last().unwrap_or(now));
    }

    /// Stops once the whole run is in view.
    pub fn zoom_out(&mut self) {
        let grid = self.grid();
        if grid.width_ns() <= self.last_ns() {
            let wider = steps().find(|&step| step > grid.column_ns);
            self.zoom = Zoom::ColumnNs(wider.unwrap_or(grid.column_ns));
        }
    }

    pub fn show_whole_run(&mut self) {
        (self.zoom, self.anchor) = (Zoom::WholeRun, None);
    }

    pub fn follow(&mut self) {
        self.anchor = None;
    }

    /// Centres a call, as large as it fits.
    pub fn fit(&mut self, call: Span) {
        let room = u64::from(self.columns.saturating_sub(4)).max(1);
        let column_ns = steps().find(|&step| call.duration_ns() / step < room);
        self.zoom = column_ns.map_or(Zoom::WholeRun, Zoom::ColumnNs);
        let cursor_ns = call.start_ns.midpoint(call.end_ns).min(self.last_ns());
        self.anchor = Some(Anchor { cursor_ns, column: self.columns / 2 });
    }

    /// Moves the cursor, and the view with it at the edges.
    pub fn step(&mut self, columns: i32) {
        let grid = self.grid();
        let cursor_ns = self.moved(self.cursor_ns(), columns);
        let column = cursor_ns.saturating_sub(grid.start_ns) / grid.column_ns;
        self.hold(cursor_ns, column.min(self.columns.saturating_sub(1).into()) as u16);
    }

    /// Moves the view, and the cursor with it.
    pub fn pan(&mut self, columns: i32) {
        let column = self.grid().column_of(self.cursor_ns()).unwrap_or(0);
        self.hold(self.moved(self.cursor_ns(), columns), column as u16);
    }

    pub fn point_at(&mut self, column: u16) {
        let now = self.grid().column_of(self.cursor_ns()).unwrap_or(0);
        self.step(i32::from(column) - now as i32);
    }

    fn hold(&mut self, cursor_ns: u64, column: u16) {
        self.zoom = Zoom::ColumnNs(self.grid().column_ns);
        self.anchor = Some(Anchor { cursor_ns, column });
    }

    /// The middle of another column, within the run.
    fn moved(&self, at_ns: u64, columns: i32) -> u64 {
        let column_ns = self.grid().column_ns;
        let column = (at_ns / column_ns).saturating_add_signed(columns.into());
        column.saturating_mul(column_ns).saturating_add(column_ns / 2).min(self.last_ns())
    }

    fn last_ns(&self) -> u64 {
        self.now_ns.saturating_sub(1)
    }
}

/// 1, 2, 5, 10, 20 and so on.
fn steps() -> impl Iterator<Item = u64> {
    (0..19).flat_map(|power| [1, 2, 5].map(|step| step * 10_u64.pow(power)))
}

/// For a run that grows no longer, so that it fills the view.
fn fine_steps() -> impl Iterator<Item = u64> {
    (0..17).flat_map(|power| {
        [10, 12, 15, 20, 25, 30, 40, 50, 60, 80].map(|step| step * 10_u64.pow(power))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn camera(now_ns: u64) -> Camera {
        Camera { columns: 60, now_ns, ..Camera::default() }
    }

    #[test]
    fn a_short_run_fills_the_view_and_a_long_one_scrolls() {
        assert_eq!(camera(100 * MS).grid(), Grid { start_ns: 0, column_ns: 2 * MS, columns: 60 });
        assert_eq!(camera(10_000 * MS).grid().end_ns(), 10_000 * MS);
        assert_eq!(camera(10_000 * MS).grid().column_ns, USUAL_COLUMN_NS);
    }

    #[test]
    fn zooming_keeps_the_cursor_in_its_column() {
        let mut camera = camera(10_000 * MS);
        camera.point_at(20);
        let cursor_ns = camera.cursor_ns();
        camera.now_ns *= 2;
        for column_ms in [20, 10, 5, 2, 1] {
            camera.zoom_in();
            assert_eq!(camera.grid().column_ns, column_ms * MS);
            assert_eq!(camera.grid().column_of(cursor_ns), Some(20));
        }
    }

    #[test]
    fn a_fitted_call_is_in_view_from_end_to_end() {
        let mut camera = camera(10_000 * MS);
        let call = Span { start_ns: 8_024 * MS + 17, end_ns: 8_024 * MS + 5_500 };
        camera.fit(call);
        let grid = camera.grid();
        assert_eq!(grid.column_ns, 100);
        assert!(grid.start_ns <= call.start_ns && call.end_ns <= grid.end_ns());
    }
}
