//! What the ranks of an MPI job send to each other. All of it is exact, and counted at one end.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::usage::Sum;
use super::{Profile, Scope};

/// No job is larger. It bounds the work that a damaged trace can cause.
pub const MAX_RANKS: u32 = 1 << 24;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub count: u64,
    pub sent_bytes: u64,
    /// By the same rank: what a collective gives it, or a one-sided access reads.
    pub received_bytes: u64,
}

impl Sum for Volume {
    fn add(&mut self, other: &Self) {
        self.count = self.count.wrapping_add(other.count);
        self.sent_bytes = self.sent_bytes.wrapping_add(other.sent_bytes);
        self.received_bytes = self.received_bytes.wrapping_add(other.received_bytes);
    }
}

impl Volume {
    pub fn times(self, factor: u64) -> Self {
        Self {
            count: self.count.wrapping_mul(factor),
            sent_bytes: self.sent_bytes.wrapping_mul(factor),
            received_bytes: self.received_bytes.wrapping_mul(factor),
        }
    }

    /// Not so where a reset came between a send and its cancellation.
    fn is_positive(&self) -> bool {
        self.count as i64 > 0 && self.sent_bytes as i64 >= 0
    }
}

/// A volume for each pair of world ranks.
///
/// A row keeps only the receivers at which the volume changes, and by how much. So a stencil takes a
/// few entries for each rank, and so does sending the same to everybody.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Matrix {
    pub steps: BTreeMap<u32, BTreeMap<u32, Volume>>,
}

impl Matrix {
    pub fn add_between(&mut self, from: u32, to: u32, volume: Volume) {
        self.add_steps(from, [(to, volume), (to.saturating_add(1), volume.times(u64::MAX))]);
    }

    fn add_steps(&mut self, from: u32, steps: impl IntoIterator<Item = (u32, Volume)>) {
        let row = self.steps.entry(from).or_default();
        for (to, step) in steps {
            let sum = row.entry(to).or_default();
            sum.add(&step);
            if *sum == Volume::default() {
                row.remove(&to);
            }
        }
        if row.is_empty() {
            self.steps.remove(&from);
        }
    }

    /// A sender, receivers, and what it has sent to each of them. In order, and without the empty.
    pub fn runs(&self) -> impl Iterator<Item = (u32, Range<u32>, Volume)> {
        self.steps.range(..MAX_RANKS).flat_map(|(&from, row)| {
            let (steps, mut level) = (row.range(..=MAX_RANKS), Volume::default());
            steps.clone().zip(steps.skip(1)).filter_map(move |((&first, step), (&end, _))| {
                level.add(step);
                level.is_positive().then_some((from, first..end, level))
            })
        })
    }

    pub fn pairs(&self) -> impl Iterator<Item = (u32, u32, Volume)> {
        self.runs().flat_map(|(from, to, volume)| to.map(move |to| (from, to, volume)))
    }

    /// One more than the highest rank in it.
    pub fn size(&self) -> u32 {
        self.runs().map(|(from, to, _)| to.end.max(from + 1)).max().unwrap_or(0)
    }

    /// The sums of `bins` by `bins` squares of `width` ranks each, row by row.
    pub fn binned(&self, bins: usize, width: u32) -> Vec<Volume> {
        let mut cells = vec![Volume::default(); bins * bins];
        for (from, to, volume) in self.runs() {
            let Some(row) = cells.chunks_mut(bins.max(1)).nth((from / width) as usize) else {
                break;
            };
            for (cell, bin) in
                row.iter_mut().zip(0..=(to.end - 1) / width).skip((to.start / width) as _)
            {
                let ranks = to.end.min((bin + 1) * width) - to.start.max(bin * width);
                cell.add(&volume.times(ranks.into()));
            }
        }
        cells
    }
}

impl Sum for Matrix {
    fn add(&mut self, other: &Self) {
        for (&from, row) in &other.steps {
            self.add_steps(from, row.iter().map(|(&to, &step)| (to, step)));
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Point to point, at the sender.
    pub messages: Matrix,
    /// The same messages by the class of their size: see [`size_range`].
    pub sizes: BTreeMap<u8, Volume>,
    /// One-sided accesses, from the origin to the target.
    pub transfers: Matrix,
    /// By the name of the function. Each rank's part counts.
    pub collectives: BTreeMap<String, Volume>,
    /// Messages and accesses that are in neither matrix, as their other end has no world rank.
    pub unplaced: Volume,
}

/// The least and the most bytes of a class: none, or from a power of two to just below the next.
pub fn size_range(class: u8) -> (u64, u64) {
    let most = u64::MAX.checked_shr(64_u32.saturating_sub(class.into())).unwrap_or(0);
    (most - most / 2, most)
}

impl Sum for Traffic {
    fn add(&mut self, other: &Self) {
        self.messages.add(&other.messages);
        self.transfers.add(&other.transfers);
        self.unplaced.add(&other.unplaced);
        super::usage::add_all(&mut self.sizes, &other.sizes);
        super::usage::add_all(&mut self.collectives, &other.collectives);
    }
}

impl Profile {
    pub fn traffic(&self, scope: Scope) -> Traffic {
        let mut sum = Traffic::default();
        self.threads_in(scope).for_each(|(_, thread)| sum.add(&thread.usage.traffic));
        sum.sizes.retain(|_, volume| volume.is_positive());
        sum
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn volume(count: u64, sent_bytes: u64) -> Volume {
        Volume { count, sent_bytes, received_bytes: 0 }
    }

    proptest! {
        #[test]
        fn a_matrix_agrees_with_a_plain_table_however_it_is_merged(
            messages in proptest::collection::vec((0..7_u32, 0..7_u32, 0..3_u64), 0..60),
            part in 1..9_usize,
        ) {
            let (mut table, mut whole, mut merged) = (BTreeMap::<_, Volume>::new(), Matrix::default(), Matrix::default());
            for part in messages.chunks(part).rev() {
                let mut matrix = Matrix::default();
                for &(from, to, bytes) in part {
                    table.entry((from, to)).or_default().add(&volume(1, bytes));
                    matrix.add_between(from, to, volume(1, bytes));
                    whole.add_between(from, to, volume(1, bytes));
                }
                merged.add(&matrix);
            }
            prop_assert_eq!(&merged, &whole);
            prop_assert!(merged.pairs().map(|(from, to, it)| ((from, to), it)).eq(table.clone()));
            let mut cells = vec![Volume::default(); 9];
            table.iter().for_each(|((from, to), it)| cells[(from / 3 * 3 + to / 3) as usize].add(it));
            prop_assert_eq!(merged.binned(3, 3), cells);
        }
    }

    #[test]
    fn sending_alike_to_all_others_takes_four_entries() {
        let mut matrix = Matrix::default();
        (0..4096).filter(|&to| to != 77).for_each(|to| matrix.add_between(77, to, volume(2, 16)));
        assert_eq!((matrix.steps[&77].len(), matrix.size()), (4, 4096));
        assert_eq!(matrix.binned(1, 4096), [volume(2 * 4095, 16 * 4095)]);
    }

    #[test]
    fn classes_of_size_leave_no_gap() {
        assert_eq!([0, 1, 2, 11].map(size_range), [(0, 0), (1, 1), (2, 3), (1024, 2047)]);
        assert_eq!(size_range(u8::MAX), (1 << 63, u64::MAX));
    }
}
