//! What the run's filter makes of a module's functions before they are patched.

use vtop_shared::filter::{Filter, Matches, Subject};

use super::Treatment;
use super::analysis::Region;
use super::original::Original;

pub struct Selection<'a> {
    pub filter: &'a Filter,
    pub rank: Option<u32>,
    pub original: &'a Original,
    pub file_name: &'a str,
}

impl Selection<'_> {
    /// Marks the regions that go without a patch, and returns the patterns that match any.
    pub fn mark(&self, regions: &mut [Region], names: &[u8], treatment: Treatment) -> Vec<u32> {
        let is_runtime = treatment == Treatment::Runtime;
        let Self { filter, rank, original, file_name } = *self;
        let mut matches = Matches::default();
        let needs_sources = filter.needs_sources() && !is_runtime;
        let ignores = filter.ignores(rank);
        for region in regions.iter_mut().take(filter.key(rank).map_or(0, |_| usize::MAX)) {
            let mut described = region.describe(names, file_name, is_runtime);
            if needs_sources {
                described.source = original.source_of_function(region.address);
            }
            let subject = Subject { region: &described, symbol: &region.symbol(names) };
            if ignores(filter.verdict(rank, subject, &mut matches))
                && treatment == Treatment::Patched
            {
                region.coverage = Region::IGNORED;
            }
        }
        matches.into_iter().collect()
    }
}
