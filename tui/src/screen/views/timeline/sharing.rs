//! Lets a crowd of short threads reuse lanes: one that has ended leaves its lane to the next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use vtop_shared::ids::ThreadKey;
use vtop_shared::profile::Thread;
use vtop_shared::timeline::{Cell, Lane, Window};

use super::camera::Grid;

/// Up to this many threads in view keep a lane each.
const CROWD: usize = 64;
/// What a query may ask for of shared lanes. Their deeper calls give way.
const MAX_CELLS: usize = 1 << 19;

struct Shared {
    threads: usize,
    /// Those that reach a column that the ones before them do not.
    drawn: Vec<ThreadKey>,
    last_column: u64,
}

#[derive(Default)]
pub struct Sharing {
    /// By their first thread.
    lanes: FxHashMap<ThreadKey, Shared>,
    /// How many threads the last query had for each lane.
    asked: Vec<usize>,
}

impl Sharing {
    /// Returns the first thread of each lane. Only the ended threads of one process share.
    pub fn share(&mut self, mut threads: Vec<(ThreadKey, &Thread)>, grid: Grid) -> Vec<ThreadKey> {
        self.lanes.clear();
        if threads.len() <= CROWD {
            return threads.into_iter().map(|(key, _)| key).collect();
        }
        threads.sort_by_key(|(key, thread)| (key.image, thread.started_ns));
        let mut firsts = Vec::new();
        for process in threads.chunk_by(|a, b| a.0.image == b.0.image) {
            let mut by_end = BinaryHeap::<(Reverse<u64>, ThreadKey)>::new();
            for &(key, thread) in process {
                let Some(ended_ns) = thread.ended_ns.filter(|_| thread.tid != thread.pid) else {
                    firsts.push(key);
                    continue;
                };
                let is_free = by_end.peek().is_some_and(|(end, _)| end.0 <= thread.started_ns);
                let first = is_free.then(|| by_end.pop()).flatten().map_or(key, |(_, first)| first);
                firsts.extend((first == key).then_some(key));
                by_end.push((Reverse(ended_ns), first));
                self.add(first, key, ended_ns / grid.column_ns.max(1));
            }
        }
        self.lanes.retain(|_, lane| lane.threads > 1);
        firsts
    }

    fn add(&mut self, first: ThreadKey, thread: ThreadKey, last_column: u64) {
        let new = || Shared { threads: 0, drawn: vec![first], last_column };
        let lane = self.lanes.entry(first).or_insert_with(new);
        lane.threads += 1;
        if std::mem::replace(&mut lane.last_column, last_column) < last_column {
            lane.drawn.push(thread);
        }
    }

    /// How many threads the lane has, if several.
    pub fn threads(&self, lane: ThreadKey) -> Option<usize> {
        Some(self.lanes.get(&lane)?.threads)
    }

    /// The threads to ask for, with their depths.
    pub fn expand(&self, lanes: &[ThreadKey], depths: u8, columns: u16) -> Vec<(ThreadKey, u8)> {
        let shared = lanes.iter().filter_map(|lane| self.lanes.get(lane));
        let row_cells = shared.map(|it| it.drawn.len()).sum::<usize>() * usize::from(columns);
        let shared_depths = (MAX_CELLS / row_cells.max(1)).saturating_sub(1).min(depths.into());
        let of_lane = |&lane: &ThreadKey| match self.lanes.get(&lane) {
            Some(shared) => shared.drawn.iter().map(|&it| (it, shared_depths as u8)).collect(),
            None => vec![(lane, depths)],
        };
        lanes.iter().flat_map(of_lane).collect()
    }

    /// Notes that the expansion of `lanes` has been asked for.
    pub fn note_query(&mut self, lanes: &[ThreadKey]) {
        let size = |lane| self.lanes.get(lane).map_or(1, |shared| shared.drawn.len());
        self.asked = lanes.iter().map(size).collect();
    }

    /// Turns the answer to that query into one for its lanes.
    pub fn fold(&self, window: Window) -> Window {
        let mut threads = window.lanes.into_iter();
        let lanes =
            self.asked.iter().filter_map(|&size| threads.by_ref().take(size).reduce(overlay));
        Window { lanes: lanes.collect() }
    }
}

/// The later thread gets the columns that are still free.
fn overlay(mut lane: Lane, later: Lane) -> Lane {
    let columns = lane.states.len();
    lane.depths.resize(lane.depths.len().max(later.depths.len()), vec![Cell::Empty; columns]);
    for (column, (state, new)) in lane.states.iter_mut().zip(later.states).enumerate() {
        if state.is_none() && new.is_some() {
            *state = new;
            let cells = lane.depths.iter_mut().zip(&later.depths);
            for (to, from) in
                cells.filter_map(|(to, from)| to.get_mut(column).zip(from.get(column)))
            {
                *to = *from;
            }
        }
    }
    let last = lane.marks.last().map(|mark| mark.column);
    lane.marks.extend(later.marks.into_iter().filter(|mark| Some(mark.column) > last));
    // Not all of its threads need be drawn.
    Lane { busy: None, ..lane }
}

#[cfg(test)]
mod tests {
    use vtop_shared::events::ThreadState;

    use super::*;

    #[test]
    fn a_thousand_threads_that_run_two_at_a_time_take_two_lanes() {
        let key = |serial| ThreadKey { serial, ..ThreadKey::default() };
        let life = |serial: u32| {
            let started_ns = u64::from(serial) * 10;
            let ended_ns = (serial > 0).then_some(started_ns + 15);
            Thread { pid: 0, tid: serial, started_ns, ended_ns, ..Thread::default() }
        };
        let lives = Vec::from_iter((0..=1000).map(life));
        let threads = |count| (0..).map(key).zip(&lives).take(count).collect();
        let (grid, mut sharing) =
            (Grid { start_ns: 0, column_ns: 1000, columns: 11 }, Sharing::default());
        assert_eq!(sharing.share(threads(CROWD), grid).len(), CROWD);
        let lanes = sharing.share(threads(1001), grid);
        assert_eq!(lanes, [0, 1, 2].map(key));
        assert_eq!([0, 1, 2].map(|it| sharing.threads(key(it))), [None, Some(500), Some(500)]);

        let asked = sharing.expand(&lanes, 8, grid.columns);
        assert_eq!(asked.len(), 1 + 2 * 11);
        sharing.note_query(&lanes);
        let lane = |(thread, _): (ThreadKey, u8)| {
            let own = lives[thread.serial as usize].ended_ns.map(|ns| ns / 1000);
            let states = (0..11).map(|it| (own == Some(it)).then_some(ThreadState::Running));
            Lane { thread, states: states.collect(), ..Lane::default() }
        };
        let window = sharing.fold(Window { lanes: asked.into_iter().map(lane).collect() });
        assert!(window.lanes.iter().map(|lane| lane.thread).eq(lanes));
        assert!(
            window.lanes[1..].iter().all(|lane| lane.states == [Some(ThreadState::Running); 11])
        );
    }
}
