//! Which rows the timeline has: processes, their threads, and the parts of each open lane.

use rustc_hash::FxHashMap;
use vtop_shared::ids::{ImageKey, ThreadKey};
use vtop_shared::profile::Profile;
use vtop_shared::timeline::Lane;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Line {
    pub thread: ThreadKey,
    pub part: Part,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// Of the thread's process. While that is folded, it shows its first thread.
    Heading,
    /// The thread's state, or while it runs, its innermost call.
    Own,
    Points,
    Depth(u8),
}

/// What an open lane has below its own row.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Parts {
    pub has_points: bool,
    depths: u8,
}

impl Parts {
    pub fn of(lane: &Lane) -> Self {
        Self { has_points: !lane.marks.is_empty(), depths: lane.depths.len() as u8 }
    }

    fn count(self) -> usize {
        usize::from(self.has_points) + usize::from(self.depths)
    }

    fn first(self, count: usize) -> Self {
        let has_points = self.has_points && count > 0;
        Self { has_points, depths: (count - usize::from(has_points)).min(self.depths.into()) as u8 }
    }
}

#[derive(Clone, Copy)]
pub struct Group {
    pub threads: usize,
    pub is_open: bool,
}

#[derive(Default)]
pub struct Layout {
    /// What the user has opened or folded.
    lanes: FxHashMap<ThreadKey, bool>,
    processes: FxHashMap<ImageKey, bool>,
    /// As last laid out. There are no groups where there is only one process.
    pub groups: FxHashMap<ImageKey, Group>,
    listed: FxHashMap<ThreadKey, Parts>,
}

impl Layout {
    pub fn listed(&self, thread: ThreadKey) -> Parts {
        self.listed.get(&thread).copied().unwrap_or_default()
    }

    /// Opens a lane in full, or folds it if it is.
    pub fn toggle_lane(&mut self, thread: ThreadKey, all: Parts) {
        self.lanes.insert(thread, self.listed(thread) != all);
    }

    pub fn toggle_process(&mut self, image: ImageKey) {
        self.processes.insert(image, self.groups.get(&image).is_some_and(|it| !it.is_open));
    }

    /// `known` has the parts of the lanes in view. Those that the user has left alone share out
    /// what is left of `rows`, if `opens_lanes`.
    pub fn lay_out(
        &mut self,
        (profile, mut threads): (&Profile, Vec<ThreadKey>),
        (rows, opens_lanes): (usize, bool),
        known: &FxHashMap<ThreadKey, Parts>,
    ) -> Vec<Line> {
        threads.sort_by_cached_key(|key| profile.order_of(key.image));
        let mut lines = self.group(profile, &threads, rows);
        let lanes = || lines.iter().filter(|line| line.part == Part::Own).map(|line| line.thread);
        // A lane that has scrolled out of view keeps its height.
        let opened = lanes().filter(|thread| self.lanes.get(thread) == Some(&true));
        let mut listed: FxHashMap<_, _> =
            opened.map(|it| (it, known.get(&it).copied().unwrap_or(self.listed(it)))).collect();
        let used = lines.len() + listed.values().map(|parts| parts.count()).sum::<usize>();
        let mut spare = if opens_lanes { rows.saturating_sub(used) } else { 0 };
        let usual = lanes().filter(|thread| !self.lanes.contains_key(thread));
        let mut usual: Vec<_> = usual.filter_map(|it| Some((it, *known.get(&it)?))).collect();
        usual.sort_by_key(|(_, parts)| parts.count());
        for (left, &(thread, parts)) in (1..=usual.len()).rev().zip(&usual) {
            let parts = parts.first(spare / left);
            spare -= parts.count();
            listed.insert(thread, parts);
        }
        self.listed = listed;
        lines = lines.into_iter().flat_map(|line| self.with_parts(line)).collect();
        lines
    }

    /// A process of one thread needs no heading. Ranks start folded unless all their threads fit,
    /// and their launcher does in any case.
    fn group(&mut self, profile: &Profile, threads: &[ThreadKey], rows: usize) -> Vec<Line> {
        let processes: Vec<_> = threads.chunk_by(|a, b| a.image == b.image).collect();
        let is_rank = |threads: &[ThreadKey]| profile.rank_of(threads[0].image).is_some();
        let rows_of =
            |own: &&[ThreadKey]| if is_rank(own) && own.len() > 1 { own.len() + 1 } else { 1 };
        let all_fit = processes.iter().map(rows_of).sum::<usize>() <= rows;
        let has_ranks = processes.iter().any(|own| is_rank(own));
        self.groups.clear();
        let mut lines = Vec::new();
        for own in &processes {
            let image = own[0].image;
            let mut is_open = true;
            if processes.len() > 1 {
                let usual = !has_ranks || all_fit && is_rank(own);
                is_open = own.len() == 1 || self.processes.get(&image).copied().unwrap_or(usual);
                self.groups.insert(image, Group { threads: own.len(), is_open });
                lines.extend(
                    (own.len() > 1).then_some(Line { thread: own[0], part: Part::Heading }),
                );
            }
            lines.extend(
                own.iter().filter(|_| is_open).map(|&thread| Line { thread, part: Part::Own }),
            );
        }
        lines
    }

    fn with_parts(&self, line: Line) -> impl Iterator<Item = Line> {
        let parts =
            if line.part == Part::Own { self.listed(line.thread) } else { Parts::default() };
        let depths = (0..parts.depths).map(Part::Depth);
        let all =
            [line.part].into_iter().chain(parts.has_points.then_some(Part::Points)).chain(depths);
        all.map(move |part| Line { part, ..line })
    }
}
