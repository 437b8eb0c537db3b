//! What an export is made from, and what it has to say about itself.

use std::io;
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use vtop_shared::ids::HostId;
use vtop_shared::profile::{Profile, Row, Span};

use super::causality::{Shifts, Survey};
use super::interrupt::Interrupt;
use super::readings::{Reading, Readings};
use super::timeline::{Player, Sink};
use crate::report::source::Source;
use crate::text::{self, Charset};

pub struct Subject {
    /// Shared, so that a sink can look up names while the trace is being read.
    pub profile: Arc<Profile>,
    /// By falling self time.
    pub rows: Vec<Row>,
    pub top: Option<usize>,
    pub interrupt: Interrupt,
    /// What the format itself has left out.
    pub format_notes: Vec<String>,
    source: Source,
    readings: Readings,
    /// How many calls the timeline had, once it has been played.
    played_calls: Option<u64>,
}

impl Subject {
    pub fn new(source: Source, top: Option<usize>) -> Self {
        let profile = source.trace.shared_profile();
        let rows = profile.marked_rows();
        Self {
            profile,
            rows,
            top,
            interrupt: Interrupt::default(),
            format_notes: Vec::new(),
            source,
            readings: Readings::default(),
            played_calls: None,
        }
    }

    /// The command of the run.
    pub fn title(&self) -> String {
        text::command(self.profile.run.as_ref())
    }

    /// The time that the timeline may have events in.
    pub fn span(&self) -> Span {
        let Span { start_ns, end_ns } = self.source.range.span();
        Span {
            start_ns: start_ns.max(self.profile.span.start_ns),
            end_ns: end_ns.min(self.profile.span.end_ns),
        }
    }

    /// Gives the sink every event in the time range.
    pub fn play(&mut self, sink: &mut impl Sink) -> io::Result<()> {
        let progress = progress(self.sum(|row| row.stats.timed_calls));
        let mut player = Player::new(sink, self.source.range.span());
        let shifts = self.find_shifts()?;
        for mut block in self.source.trace.blocks() {
            self.interrupt.check()?;
            shifts.iter().for_each(|shifts| shifts.apply(&mut block));
            player.play(&block)?;
            progress.set_position(player.calls);
        }
        self.played_calls = Some(player.calls);
        self.readings.sampled = std::mem::take(&mut player.sampled);
        player.finish()
    }

    /// `None` if no message can cross between nodes.
    fn find_shifts(&mut self) -> io::Result<Option<Shifts>> {
        let Some(mut survey) = Survey::new(&self.profile) else { return Ok(None) };
        for block in self.source.trace.blocks() {
            self.interrupt.check()?;
            survey.add(&block);
        }
        let shifts = survey.finish();
        let doubt = "the nodes' clocks disagree too much, so some messages may run backwards";
        self.format_notes.extend((!shifts.are_enough).then(|| doubt.into()));
        Ok(Some(shifts))
    }

    /// Hands over the readings of each summary that ends in the time range. To follow `play`.
    pub fn read_counters(
        &mut self,
        mut take: impl FnMut(HostId, &[Reading]) -> io::Result<()>,
    ) -> io::Result<()> {
        let (end_ns, mut taken) = (self.span().end_ns, Ok(()));
        self.source.trace.summaries(|host, summary| {
            let readings = self.readings.of(summary);
            if taken.is_ok() && summary.span.end_ns <= end_ns && !readings.is_empty() {
                taken = self.interrupt.check().and_then(|()| take(host, &readings));
            }
        });
        taken
    }

    /// Sentences on what the export lacks. Playing the timeline may add to them.
    pub fn notes(&self) -> Vec<String> {
        let timed = self.sum(|row| row.stats.timed_calls);
        let (calls, lost) = (self.sum(|row| row.stats.calls), self.profile.lost_events);
        let [timed_text, calls_text] = [timed, calls].map(text::full_count);
        let thinned = (timed < calls).then(|| {
            let effect = match self.played_calls {
                Some(_) => "the others are counted but not shown",
                None => "times are partly estimates",
            };
            let had_all = self.profile.run.as_ref().is_some_and(|run| run.times_every_call);
            let remedy = if had_all { "" } else { "; --all times every call" };
            format!("{timed_text} of {calls_text} calls were timed, so {effect}{remedy}")
        });
        let missing = self.played_calls.filter(|&played| played < timed).map(|played| {
            let played = text::full_count(played);
            format!(
                "the timeline has events for {played} of the {timed_text} timed calls that the \
                 counts cover"
            )
        });
        let lost = (lost > 0)
            .then(|| format!("{} lost, so times may be off", text::plural(lost, "event")));
        let notices = self.profile.notices.iter().map(|notice| notice.0.clone());
        let notes = [thinned, missing, lost].into_iter().flatten().chain(self.source.remarks());
        notes
            .chain(self.format_notes.clone())
            .chain(notices)
            .map(|note| Charset::Utf8.escape(&note).into())
            .collect()
    }

    fn sum(&self, figure: fn(&Row) -> u64) -> u64 {
        self.rows.iter().map(figure).fold(0, u64::saturating_add)
    }
}

/// A bar on stderr, if that is a terminal.
pub fn progress(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("exporting [{wide_bar}] {percent}%, {eta} left");
    let style = style.expect("the template is sound").progress_chars("=> ");
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}
