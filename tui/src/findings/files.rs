//! A file that the time goes to.

use vtop_shared::profile::usage::FileUse;

use super::{Facts, Finding, MAX_REGIONS_PER_RULE, MIN_SHARE, NAME_CELLS, Rule};
use crate::text;

impl Facts<'_> {
    /// Waiting on a pipe, a socket or a terminal is waiting for somebody else, and has its own rule.
    pub(super) fn slow_files(&self) -> Vec<Finding> {
        let files = self.profile.files(self.scope).into_iter();
        let is_stored = |path: &str| path.starts_with('/') && !path.starts_with("/dev/");
        let finding = |(path, used): (String, FileUse)| {
            let ways = [
                (used.read_ns, "Reading", used.reads),
                (used.write_ns, "Writing", used.writes),
                (used.sync_ns, "Syncing", used.syncs),
            ];
            let (time_ns, way, calls) = ways.into_iter().max()?;
            let share = Some(self.share(time_ns).min(1.0)).filter(|&share| share >= MIN_SHARE)?;
            let name = text::cut(path.rsplit('/').next()?, NAME_CELLS);
            let (figure, calls) = (text::whole_percent(share), text::plural(calls, "call"));
            let sentence = format!("{way} {name} takes {figure} of the time, in {calls}.");
            Some(Finding { rule: Rule::SlowFile, sentence, region: None, share })
        };
        let stored = files.filter(|(path, _)| is_stored(path));
        stored.take(MAX_REGIONS_PER_RULE).filter_map(finding).collect()
    }
}
