//! The stretch of a run that a reader was asked for.

use crate::profile::{Profile, Span};

#[derive(Clone, Copy)]
pub struct Range(pub Span);

impl Range {
    /// An instant counts as lying at its start.
    pub fn touches(self, span: Span) -> bool {
        span.start_ns < self.0.end_ns
            && (span.end_ns > self.0.start_ns || span.start_ns >= self.0.start_ns)
    }

    /// Whether `span` lies partly in the range and partly outside.
    pub fn splits(self, span: Span) -> bool {
        self.touches(span) && (span.start_ns < self.0.start_ns || span.end_ns > self.0.end_ns)
    }

    /// Adds what the range needs of a summary: all of it, or the definitions of an earlier one.
    pub fn add(self, summary: Profile, sum: &mut Profile) {
        if self.touches(summary.span) {
            sum.absorb(summary);
        } else if summary.span.start_ns < self.0.start_ns {
            let ended = summary.processes.iter().filter(|(_, it)| it.ending.is_some());
            let ended: Vec<_> = ended.map(|(&key, _)| key).collect();
            let Profile { span, pauses, lost_events, threads, .. } = Profile::default();
            sum.absorb(Profile { span, pauses, lost_events, threads, ..summary });
            ended.iter().for_each(|key| drop(sum.processes.remove(key)));
        }
        if let Some(run) = sum.run.as_mut().filter(|_| self.0.start_ns > 0) {
            // The profile's span is not how long the program took to end.
            run.ending = None;
        }
    }
}
