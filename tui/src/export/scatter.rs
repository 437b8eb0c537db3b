//! Call durations over time, one panel for each region. Calls are counted in a grid of dots, so
//! the picture has the same size for any number of them, and a single outlier still shows.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use vtop_shared::ids::{RegionId, ThreadKey};
use vtop_shared::profile::Span;

use super::Output;
use super::names::{self, xml};
use super::subject::Subject;
use super::svg::{self, LINE};
use super::timeline::{Sink, Step};
use crate::text::Charset;

const LEGEND: &str = "Each dot is a timed call: when it began, and how long it took. Darker dots stand for more calls.";
const DEFAULT_REGIONS: usize = 12;
const COLUMNS: u64 = 240;
const LEVELS_PER_DECADE: f64 = 40.0;
const TIME_TICKS: u64 = 4;
const NAME_CELLS: usize = 40;

const PANELS_ACROSS: usize = 2;
const PLOT_WIDTH: usize = 480;
const PLOT_HEIGHT: usize = 150;
const PLOT_LEFT: usize = 64;
const PANEL_WIDTH: usize = PLOT_LEFT + PLOT_WIDTH + 28;
const PANEL_HEIGHT: usize = PLOT_HEIGHT + 3 * LINE;

/// For each level up to the highest, the calls in each column, if it has any. More calls then take
/// no more memory.
#[derive(Default)]
struct Dots(Vec<Option<Box<[u64; COLUMNS as usize]>>>);

impl Dots {
    fn add(&mut self, column: u64, level: usize) {
        if self.0.len() <= level {
            self.0.resize(level + 1, None);
        }
        self.0[level].get_or_insert_with(|| Box::new([0; _]))[column as usize] += 1;
    }

    /// Each with its column and level, from the left and then from below.
    fn iter(&self) -> impl Iterator<Item = ((u64, u32), u64)> {
        let dots = (0..COLUMNS).flat_map(move |column| {
            let levels = (0..).zip(&self.0);
            levels.filter_map(move |(level, row)| {
                Some(((column, level), row.as_ref()?[column as usize]))
            })
        });
        dots.filter(|&(_, calls)| calls > 0)
    }
}

struct Panels {
    span: Span,
    dots: FxHashMap<RegionId, Dots>,
}

impl Sink for Panels {
    type Lane = ();

    fn open(&mut self, _: ThreadKey) {}

    fn step(&mut self, (): &mut (), at_ns: u64, step: Step) {
        if let Step::Leave { region, duration_ns: Some(duration_ns) } = step
            && let Some(dots) = self.dots.get_mut(&region)
        {
            let since_ns = (at_ns - duration_ns).saturating_sub(self.span.start_ns);
            let column = since_ns.saturating_mul(COLUMNS) / self.span.duration_ns().max(1);
            let level = ((duration_ns as f64).log10() * LEVELS_PER_DECADE) as usize;
            dots.add(column.min(COLUMNS - 1), level);
        }
    }

    fn flush(&mut self, (): &mut ()) -> io::Result<()> {
        Ok(())
    }
}

pub fn write(subject: &mut Subject, out: &mut Output) -> io::Result<()> {
    let timed = subject.rows.iter().filter(|row| row.stats.timed_calls > 0);
    let rows: Vec<_> = timed.take(subject.top.unwrap_or(DEFAULT_REGIONS)).cloned().collect();
    let dots = rows.iter().map(|row| (row.id, Dots::default())).collect();
    let mut panels = Panels { span: subject.span(), dots };
    subject.play(&mut panels)?;

    let width = (PANELS_ACROSS * PANEL_WIDTH).to_string();
    let height = rows.len().div_ceil(PANELS_ACROSS) * PANEL_HEIGHT;
    svg::write_page(out, subject, LEGEND, (&width, height), |out| {
        rows.iter().enumerate().try_for_each(|(index, row)| {
            let x = index % PANELS_ACROSS * PANEL_WIDTH + PLOT_LEFT;
            let y = index / PANELS_ACROSS * PANEL_HEIGHT + LINE;
            let name = xml(&Charset::Utf8.name(subject.profile.region_name(row.id), NAME_CELLS));
            let (dots, calls) = (&panels.dots[&row.id], names::calls(row));
            let drawn: u64 = dots.iter().map(|(_, calls)| calls).sum();
            writeln!(
                out,
                r#"<g class="panel" data-drawn="{drawn}" transform="translate({x} {y})">"#
            )?;
            writeln!(
                out,
                r#"<text y="-6"><tspan font-weight="bold">{name}</tspan> {calls}</text>"#
            )?;
            write_time_axis(out, panels.span)?;
            write_plot(out, dots)?;
            writeln!(out, "</g>")
        })
    })
}

fn write_time_axis(out: &mut dyn Write, span: Span) -> io::Result<()> {
    let tick_ns = span.duration_ns() / TIME_TICKS;
    // Enough digits to tell the ticks apart, however late in the run they are.
    let digits = 10_u32.saturating_sub(tick_ns.max(10).ilog10()) as usize;
    (0..=TIME_TICKS).try_for_each(|tick| {
        let (x, y) = (PLOT_WIDTH as u64 * tick / TIME_TICKS, PLOT_HEIGHT + 17);
        let seconds = (span.start_ns + tick_ns * tick) as f64 / 1e9;
        writeln!(
            out,
            r##"<path d="M{x} 0v{PLOT_HEIGHT}" stroke="#ddd"/><text class="note" x="{x}" y="{y}" text-anchor="middle">{seconds:.digits$}s</text>"##
        )
    })
}

/// The scale of durations is logarithmic, over whole decades.
fn write_plot(out: &mut dyn Write, dots: &Dots) -> io::Result<()> {
    let decades = || dots.iter().map(|((_, level), _)| level / LEVELS_PER_DECADE as u32);
    let (Some(lowest), Some(highest)) = (decades().min(), decades().max()) else { return Ok(()) };
    let y_of = |decade: f64| {
        PLOT_HEIGHT as f64 * (1.0 - (decade - f64::from(lowest)) / f64::from(highest + 1 - lowest))
    };
    for decade in lowest..=highest + 1 {
        let (y, label) = (y_of(decade.into()), names::time(10_u64.saturating_pow(decade), false));
        writeln!(
            out,
            r##"<path d="M0 {y:.1}h{PLOT_WIDTH}" stroke="#ddd"/><text class="note" x="-6" y="{y:.1}" dy="4" text-anchor="end">{label}</text>"##
        )?;
    }
    let most = dots.iter().map(|(_, calls)| calls).fold(2, u64::max);
    writeln!(out, r##"<g fill="#0b4f9e">"##)?;
    for ((column, level), calls) in dots.iter() {
        let x = (column as f64 + 0.5) * PLOT_WIDTH as f64 / COLUMNS as f64;
        let y = y_of((f64::from(level) + 0.5) / LEVELS_PER_DECADE);
        let opacity = 0.45 + 0.55 * (calls as f64).log(most as f64);
        writeln!(out, r#"<circle cx="{x}" cy="{y:.1}" r="1.6" fill-opacity="{opacity:.2}"/>"#)?;
    }
    writeln!(out, "</g>")
}
