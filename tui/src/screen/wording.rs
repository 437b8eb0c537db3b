//! Figures with their marks, and the phrases that more than one part of the screen uses.

use vtop_shared::profile::{Row, Scope, Timing};

use super::app::Role;
use super::digest::Period;
use super::theme::Theme;
use super::views::Scene;
use crate::text::{self, or_unmeasured};

/// A region's times as they are shown.
pub struct Times {
    pub own: String,
    pub share: String,
    pub total: String,
    pub mean: String,
    pub min: String,
    pub p50: String,
    pub p99: String,
    pub max: String,
}

impl Times {
    pub fn of(row: &Row, scene: &Scene, theme: Theme) -> Self {
        let is_timed = scene.model.timing(row.id) != Timing::Muted;
        let has_losses = scene.model.shown().lost_events > 0;
        let time = |ns: Option<u64>, is_estimate| {
            text::estimate(
                or_unmeasured(ns.filter(|_| is_timed), |ns| theme.duration(ns)),
                is_estimate,
            )
        };
        // After a loss, a callee's time may have gone to its caller.
        let self_is_estimate = row.self_is_estimate || has_losses;
        let durations = &row.stats.durations;
        let is_partial = row.estimated || has_losses;
        let whole_ns = if is_timed && !scene.model.shown().is_on_gpu(row.id) {
            scene.model.figures.thread_time_ns()
        } else {
            0
        };
        Self {
            own: time(Some(row.self_ns), self_is_estimate),
            share: text::estimate(text::share(row.self_ns, whole_ns), self_is_estimate),
            total: text::at_least(time(Some(row.total_ns), row.total_is_estimate), has_losses),
            mean: time(row.mean_ns(), row.total_is_estimate || has_losses),
            min: time(durations.min_ns(), is_partial),
            p50: time(durations.percentile_ns(0.5), is_partial),
            p99: time(durations.percentile_ns(0.99), is_partial),
            max: text::at_least(time(durations.max_ns(), false), is_partial),
        }
    }
}

/// The time that the figures cover.
pub fn window(scene: &Scene) -> String {
    let span = scene.model.shown().span;
    match scene.model.period() {
        Period::Recent => "last 5 s".into(),
        Period::Range(_) => {
            let [start, end] = [span.start_ns, span.end_ns].map(|ns| ns as f64 / 1e9);
            format!("{start:.2}s to {end:.2}s")
        }
        Period::SinceReset if scene.role != Role::Replay && span.start_ns > 0 => {
            "since reset".into()
        }
        Period::SinceReset => "whole run".into(),
    }
}

/// `all threads, since reset`.
pub fn extent(scene: &Scene) -> String {
    format!("{}, {}", scene.model.scope_name(scene.model.scope()), window(scene))
}

/// Why a view of regions is empty, and what to do next.
pub fn no_regions(scene: &Scene) -> String {
    let model = scene.model;
    let times = model.figures.overview.times;
    if model.run().is_none() {
        "Waiting for the first figures.".into()
    } else if !model.figures.rows.is_empty() && !scene.search.is_empty() {
        format!("No region matches \"{}\". Esc clears the search.", scene.search)
    } else if model.range().is_some() {
        "No calls in the marked range. Press w to leave it.".into()
    } else if model.is_paused() && !scene.is_over() {
        "Tracing is off: press Space.".into()
    } else if model.scope() != Scope::All {
        format!("No calls in {}. Press p to pick another scope.", model.scope_name(model.scope()))
    } else if let Some(notice) = model.live().notices.first() {
        format!("No calls were seen. {}", notice.0)
    } else if scene.is_over() {
        "No calls were seen.".into()
    } else if times.idle_rate().is_some_and(|idle| idle > 0.99) {
        let since = if model.shown().span.start_ns > 0 { "since the reset" } else { "yet" };
        format!("No calls {since}: every thread is waiting. Press 4 to see why.")
    } else {
        "No calls yet.".into()
    }
}
