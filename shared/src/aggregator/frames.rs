//! A thread's open timed calls, and where a stack position lies among them.
//!
//! Positions fall as calls nest, except where a call is on a stack that lies higher, as a signal
//! handler's may. So the frames form a few falling runs, each of which can be searched by halves.

use std::ops::Deref;

use super::steps::StepIndex;
use crate::profile::WaitReason;

/// In words.
pub type Position = u64;

/// A position this close below a frame is on its stack: no two stacks in use are so close.
pub(super) const NEAR_WORDS: u64 = (4 << 10) / 8;
/// A position this far from a frame is taken to be on another stack.
pub(super) const SAME_STACK_WORDS: u64 = (256 << 10) / 8;
/// Deeper calls are ignored.
pub(super) const MAX_DEPTH: usize = 1 << 21;
/// Past this, a higher stack takes the place of the last one.
const MAX_HIGHER_STACKS: usize = 8;
/// A call this long is no sample of the short ones that its function was thinned for.
const OUTLIER_NS: u64 = 100_000;

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub position: Position,
    pub step: StepIndex,
    /// How many calls its duration stands for: none if it was made in the parent process.
    pub weight: u16,
    pub outermost: bool,
    /// It shares the position of the frame that it lies in.
    pub is_named: bool,
    /// What the thread waits for while this is innermost, even if it keeps its CPU.
    pub spins: Option<WaitReason>,
    pub entered_ns: u64,
    /// These two are in the thread's own time.
    pub began: i64,
    pub charged_until: i64,
}

impl Frame {
    #[inline]
    pub fn weight_at(level: u8) -> u16 {
        1 << level.min(15)
    }

    /// Its duration as it is shown, and how many calls that is taken for.
    #[inline]
    pub fn stands_for(&self, duration_ns: i64) -> (u64, u64) {
        let shown_ns = duration_ns.max(0).unsigned_abs();
        (shown_ns, if shown_ns < OUTLIER_NS { self.weight.max(1).into() } else { 1 })
    }

    /// Whether `position` is below this frame, and by less than `words`.
    #[inline]
    pub fn is_above(&self, position: Position, words: u64) -> bool {
        position < self.position && self.position - position < words
    }
}

/// Derefs to the open calls, outermost first.
pub(super) struct Frames {
    /// The first stands for the thread itself, and always stays.
    all: Vec<Frame>,
    /// How many calls are open outside each run but the first.
    higher_stacks: Vec<usize>,
}

impl Frames {
    pub fn new(now: i64) -> Self {
        let root = Frame {
            position: Position::MAX,
            step: StepIndex::ROOT,
            weight: 0,
            outermost: false,
            is_named: false,
            spins: None,
            entered_ns: 0,
            began: now,
            charged_until: now,
        };
        Self { all: vec![root], higher_stacks: Vec::new() }
    }

    /// The innermost open call, or the root.
    #[inline]
    pub fn top(&self) -> &Frame {
        self.all.last().expect("the root stays")
    }

    #[inline]
    pub fn below_top(&self) -> Option<&Frame> {
        self.all.iter().nth_back(1)
    }

    #[inline]
    pub fn depth(&self) -> usize {
        self.all.len() - 1
    }

    pub fn with_root(&mut self) -> impl Iterator<Item = &mut Frame> {
        self.all.iter_mut()
    }

    #[inline]
    pub fn push(&mut self, frame: Frame) {
        if frame.position >= self.top().position && !frame.is_named {
            self.higher_stacks.push(self.depth());
        }
        self.all.push(frame);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Frame> {
        let &[.., ref outer, frame] = &self.all[..] else { return None };
        if frame.position >= outer.position && !frame.is_named {
            self.higher_stacks.pop();
        }
        self.all.pop();
        Some(frame)
    }

    /// How many of the calls can be running with the stack at `position`. A position far above all
    /// of them is on another stack, and leaves them running.
    pub fn depth_at(&self, position: Position) -> usize {
        if self.higher_stacks.is_empty() && position <= self.top().position {
            return self.depth();
        }
        let starts = [0].into_iter().chain(self.higher_stacks.iter().copied());
        let ends = self.higher_stacks.iter().copied().chain([self.depth()]);
        let nearest_in_each_run = starts.zip(ends).filter_map(|(start, end)| {
            let run = &self[start..end];
            let above = run.partition_point(|frame| frame.position >= position);
            let distance = run.get(above.saturating_sub(1))?.position.abs_diff(position);
            (above > 0 || distance < SAME_STACK_WORDS).then_some((distance, start + above))
        });
        match nearest_in_each_run.min() {
            Some((_, depth)) => depth,
            None => self.higher_stacks.get(MAX_HIGHER_STACKS - 1).copied().unwrap_or(self.depth()),
        }
    }
}

impl Deref for Frames {
    type Target = [Frame];

    fn deref(&self) -> &[Frame] {
        &self.all[1..]
    }
}
