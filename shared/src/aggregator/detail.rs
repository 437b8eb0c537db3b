//! Builds a thread's event blocks.

use super::ThreadAggregator;
use crate::events::{EventBlock, ThreadState};
use crate::ids::{RegionId, ThreadKey};
use crate::points::Point;
use crate::profile::Span;

const FULL_BYTES: usize = 256 << 10;

/// A region's index in the regions of the block that is being built.
#[derive(Clone, Copy, Default)]
pub(super) struct LocalIndex {
    block: u32,
    index: u32,
}

pub(super) struct Detail {
    pub block: EventBlock,
    /// Counts from 1, so that a new [`LocalIndex`] belongs to no block.
    number: u32,
}

impl Detail {
    pub fn new(thread: ThreadKey, start_ns: u64, state: ThreadState) -> Self {
        let span = Span { start_ns, end_ns: start_ns };
        Self { block: EventBlock { thread, span, state, ..EventBlock::default() }, number: 1 }
    }

    #[inline]
    pub fn enter(&mut self, at_ns: u64, region: RegionId, local: &mut LocalIndex, thinned: bool) {
        if local.block != self.number {
            *local = LocalIndex { block: self.number, index: self.block.regions.len() as u32 };
            self.block.regions.push(region);
        }
        self.block.push_enter(at_ns, local.index, thinned);
    }

    pub fn is_full(&self) -> bool {
        self.block.bytes() >= FULL_BYTES
    }

    /// See [`EventBlock::close`].
    pub fn next_block(
        &mut self,
        at_ns: u64,
        state: ThreadState,
        depth: u32,
        open: Vec<(RegionId, u64)>,
    ) -> EventBlock {
        self.number += 1;
        self.block.close(at_ns, state, depth, open)
    }
}

impl ThreadAggregator {
    /// Puts a point on the timeline, inside the calls that are open, unless tracing is off. One that
    /// is older than the thread's latest event gets that event's time.
    pub fn add_point(&mut self, at_ns: u64, point: Point) {
        if self.state() != ThreadState::Paused {
            self.detail.block.push_point(at_ns, point);
        }
    }
}
