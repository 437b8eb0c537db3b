//! Java's waits for monitors. They are named regions, but lie in methods that only samples show.

use vtop_abi::java::{GROUP, MONITOR_ENTER, MONITOR_WAIT, RUNTIME_GROUP};

use super::catalog::Catalog;
use super::samples::SampleFrame;
use crate::profile::{Region, WaitReason};

/// For a region of the machine's group.
pub(super) fn wait_reason(region: &Region) -> Option<WaitReason> {
    let reasons = [(MONITOR_ENTER, WaitReason::Lock), (MONITOR_WAIT, WaitReason::Condition)];
    let found = reasons.into_iter().find(|(start, _)| region.name.starts_with(start));
    Some(found?.1)
}

/// Moves a wait or a pause from its place after the last timed call to the end of the stack, and
/// gives it the time of the machine's insides.
pub(super) fn sink_wait(catalog: &Catalog, frames: &mut Vec<SampleFrame>) {
    let is_in = |frame: &SampleFrame, group| {
        frame.region.is_some_and(|it| catalog.definition(it).group == group)
    };
    let Some(at) = frames.iter().position(|it| it.timed.is_some() && is_in(it, RUNTIME_GROUP))
    else {
        return;
    };
    let end = frames.iter().rposition(|it| is_in(it, GROUP)).map_or(at, |last| last.max(at));
    frames[at..=end].rotate_left(1);
    let inside = frames.split_off(end + 1);
    frames.extend(
        inside
            .into_iter()
            .filter(|it| it.timed.is_some())
            .map(|it| SampleFrame { region: None, ..it }),
    );
}
