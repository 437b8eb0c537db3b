//! Carries out the filter in one thread: on its events, its samples, its timeline and its summary.
//!
//! The gate keeps its own stack of the timed calls, because the aggregator never hears of those that
//! are excluded. There a tail call lies within its caller, as it does in the source.

use rustc_hash::{FxHashMap, FxHashSet};
use vtop_abi::event::{Event, Kind, WAITS};
use vtop_abi::note::{Nesting, Note, Topic};
use vtop_shared::aggregator::{
    Aggregator, Catalog, Coverage, Position, RegionIndex, Stack, ThreadAggregator,
};
use vtop_shared::filter::{PatternId, Sieve};
use vtop_shared::ids::RegionId;

use super::ledger::Ledger;
use super::rules::Judge;
use super::space::Space;

/// A position this far from a call is taken to be on another stack.
const SAME_STACK_WORDS: u64 = (256 << 10) / 8;
/// A longer chain of tail calls is a loop, and gets no deeper.
const MAX_TAIL_CALLS: usize = 64;
const MAX_DEPTH: usize = 1 << 21;

#[derive(Clone, Copy)]
struct Open {
    /// `None` for a named region.
    position: Option<Position>,
    region: RegionIndex,
    is_shown: bool,
    hides_callees: bool,
    /// A path rule that begins with the calls up to this one, by its place among those rules.
    path: Option<usize>,
}

#[derive(Default)]
pub struct Gate {
    /// `None` before the first event under a filter.
    open: Option<Vec<Open>>,
    calls_by_path: FxHashMap<PatternId, u64>,
    hidden_tasks: FxHashSet<RegionIndex>,
    sieve: Option<Sieve>,
    was_shown: bool,
}

impl Gate {
    /// Whether the aggregator is to hear of the event. Only for an image that has a judge.
    pub fn admits(
        &mut self,
        event: Event,
        space: &mut Space,
        thread: &mut ThreadAggregator,
        catalog: &mut Catalog,
    ) -> bool {
        // A forked child, or a thread that was there before the filter, has calls open already.
        let open = self.open.get_or_insert_with(|| {
            let shown = |(position, region)| Open {
                position,
                region,
                is_shown: true,
                hides_callees: false,
                path: None,
            };
            thread.open_regions().map(shown).collect()
        });
        let position = event.position().0;
        let is_left =
            |from: Position| move |it: Position| it < from && from - it < SAME_STACK_WORDS;
        let entered = match event.kind() {
            Kind::Enter if event.site() == WAITS => None,
            kind @ (Kind::Enter | Kind::TailEnter) => {
                leave(open, is_left(position + u64::from(kind == Kind::Enter)));
                if open
                    .iter()
                    .rev()
                    .nth(MAX_TAIL_CALLS)
                    .is_some_and(|it| it.position == Some(position))
                {
                    open.remove(open.len() - 2);
                }
                space.call(catalog, event.site()).map(|call| (Some(position), call.region))
            }
            Kind::Exit => return end(open, Some(position)),
            Kind::Unwind => {
                let innermost = open.iter().rev().find_map(|it| it.position);
                return end(open, innermost);
            }
            Kind::Jump => {
                leave(open, is_left(position));
                None
            }
            Kind::Note => match Note::of(event) {
                Some(Note { topic: Topic::RegionBegin, value, .. }) => {
                    let name = Nesting::unpack(value as u32).name;
                    let part = space.derived(name).and_then(|_| space.named_region(catalog, name));
                    if let Some(task) = part {
                        return self.enter_part(task, space, thread, catalog).unwrap_or(true);
                    }
                    space.named_region(catalog, name).map(|it| (None, it))
                }
                Some(Note { topic: Topic::TaskDone, value, .. }) => {
                    let task = space.named_region(catalog, value as u32);
                    let is_shown = !task.is_some_and(|task| self.hidden_tasks.contains(&task));
                    if is_shown && space.judge.as_ref().is_some_and(|it| it.rules.has_stacks) {
                        task.inspect(|&task| thread.count(catalog, task, 1, false));
                    }
                    return is_shown;
                }
                Some(Note { topic: Topic::RegionEnd | Topic::PartEnd, value, .. }) => {
                    let region = space.named_region(catalog, value as u32);
                    let at = open.iter().rposition(|it| Some(it.region) == region);
                    return at.is_none_or(|at| open.remove(at).is_shown);
                }
                _ => None,
            },
            _ => None,
        };
        entered.is_none_or(|call| self.enter(call, 1, space, thread, catalog).unwrap_or(true))
    }

    /// A stretch of a task is no call. The task is one when it is done, if its last part was shown.
    fn enter_part(
        &mut self,
        task: RegionIndex,
        space: &mut Space,
        thread: &mut ThreadAggregator,
        catalog: &Catalog,
    ) -> Option<bool> {
        let is_shown = self.enter((None, task), 0, space, thread, catalog)?;
        let _ =
            if is_shown { self.hidden_tasks.remove(&task) } else { self.hidden_tasks.insert(task) };
        Some(is_shown)
    }

    fn enter(
        &mut self,
        (position, region): (Option<Position>, RegionIndex),
        calls: u64,
        space: &mut Space,
        thread: &mut ThreadAggregator,
        catalog: &Catalog,
    ) -> Option<bool> {
        let verdict = space.verdict(catalog, region);
        let (judge, open) = (space.judge.as_ref()?, self.open.as_mut()?);
        let is_shown = verdict.admits_at(open.len() as u32 + 1);
        let hides_callees = !is_shown && verdict.hides_callees;
        let mut call = Open { position, region, is_shown, hides_callees, path: None };
        if open.last().is_some_and(|outer| outer.hides_callees) {
            (call.is_shown, call.hides_callees) = (false, true);
        } else if open.last().is_none_or(|outer| outer.path.is_some()) {
            follow_paths(
                &mut call,
                open,
                &catalog.definition(region).name,
                judge,
                &mut self.calls_by_path,
            );
        }
        if open.len() < MAX_DEPTH {
            open.push(call);
        }
        if !call.is_shown {
            thread.pay_for_excluded_call();
        } else if judge.rules.has_stacks {
            thread.count(catalog, region, calls, false);
        }
        Some(call.is_shown)
    }

    /// After the verdicts have changed.
    pub fn review(
        &mut self,
        space: &mut Space,
        thread: &mut ThreadAggregator,
        shared: &mut Aggregator,
        at_ns: u64,
    ) {
        let mut excluded: Vec<_> = thread.open_regions().map(|(_, region)| region).collect();
        excluded.retain(|&region| space.verdict(&shared.catalog, region).is_excluded());
        thread.abandon(shared, at_ns, &excluded);
        self.calls_by_path.clear();
        for call in self.open.iter_mut().flatten() {
            call.is_shown &= !excluded.contains(&call.region);
            call.path = None;
        }
    }

    /// Takes the excluded frames out of a sample.
    pub fn trim(&self, stack: &mut Stack, space: &mut Space, catalog: &Catalog) {
        let Some(judge) = &space.judge else { return };
        let open = self.open.as_deref().unwrap_or_default();
        let has_stacks = judge.rules.has_stacks;
        if has_stacks {
            // The events have told of every call, and so of all but code that has no counters.
            let inside =
                stack.frames.iter().rposition(|frame| frame.timed.is_some()).map_or(0, |it| it + 1);
            let is_closed = |it: &Open| it.hides_callees || catalog.is_runtime(it.region);
            stack.frames.drain(
                ..if open.last().is_some_and(is_closed) { stack.frames.len() } else { inside },
            );
            stack
                .frames
                .retain(|it| it.region.is_some_and(|it| catalog.coverage(it) != Coverage::Counted));
            let in_runtime = stack
                .frames
                .iter()
                .position(|it| it.region.is_some_and(|it| catalog.is_runtime(it)));
            stack.frames.truncate(in_runtime.map_or(usize::MAX, |entry| entry + 1));
            stack.cut_at = Some(0);
        }
        let mut is_in_excluded_runtime = false;
        for (frame, depth) in stack.frames.iter_mut().zip(open.len() as u32 + 1..) {
            let mut is_excluded = |region| match space.verdict(catalog, region) {
                verdict if has_stacks => !verdict.admits_at(depth),
                verdict => verdict.is_excluded(),
            };
            frame.timed.take_if(|call| is_excluded(call.region));
            // The insides of an excluded function of libc would take its place.
            let is_runtime = frame.region.is_none_or(|region| catalog.is_runtime(region));
            let is_inside = is_in_excluded_runtime && is_runtime;
            let taken = frame.region.take_if(|&mut region| is_inside || is_excluded(region));
            is_in_excluded_runtime = is_inside || (is_runtime && taken.is_some());
        }
    }

    /// Goes over the thread's new blocks, and its summary if there is one, before they are written.
    pub fn sift(&mut self, space: &Space, thread: &ThreadAggregator, ledger: &mut Ledger) {
        let (key, threads) = (thread.key(), &mut ledger.next.threads);
        let Some(judge @ Judge { rules, .. }) = &space.judge else {
            self.was_shown = true;
            return;
        };
        let Aggregator { blocks, catalog, .. } = &mut ledger.aggregator;
        if blocks.is_empty() && !threads.contains_key(&key) {
            return;
        }
        let (name, tid) = (&thread.summary.name, thread.summary.tid);
        let is_shown = rules.filter.admits_thread(name, tid, &mut rules.matches())
            && rules.filter.admits_rank(judge.rank);
        self.was_shown |= is_shown;
        if !is_shown {
            blocks.retain(|block| block.thread != key);
            self.sieve = None;
            match threads.get_mut(&key) {
                // What has been shown has to be seen to end.
                Some(summary) if self.was_shown => summary.reset(),
                _ => drop(threads.remove(&key)),
            }
        } else if judge.thins_timeline || self.sieve.is_some() {
            let name =
                |id: RegionId| catalog.find(id).map(|it| catalog.definition(it).name.clone());
            for block in blocks.iter_mut().filter(|block| block.thread == key) {
                let sieve = self.sieve.get_or_insert_with(|| Sieve::new(block));
                let verdict = |id| judge.timeline_verdict(id);
                *block = sieve.pass(block, rules.filter.min_duration_ns, verdict, |id| {
                    name(id).unwrap_or_default()
                });
            }
            blocks.retain(|block| !block.codes.is_empty() || block.span.duration_ns() > 0);
        }
    }
}

/// Drops the innermost calls for as long as their positions are `is_left`. Named regions stay.
fn leave(open: &mut Vec<Open>, is_left: impl Fn(Position) -> bool) {
    while let Some(at) = open.iter().rposition(|it| it.position.is_some())
        && open[at].position.is_some_and(&is_left)
    {
        open.remove(at);
    }
}

/// Ends the calls at `position`, and those within. Returns false if all of the former were excluded.
fn end(open: &mut Vec<Open>, position: Option<Position>) -> bool {
    let is_there = |it: &Open| it.position.is_some() && it.position == position;
    let Some(last) = open.iter().rposition(is_there) else { return true };
    let outer = open[..last].iter().rposition(|it| it.position.is_some() && !is_there(it));
    let ended = open.extract_if(outer.map_or(0, |it| it + 1).., |it| it.position.is_some());
    ended.filter(|it| is_there(it) && it.is_shown).count() > 0
}

/// Lets the first rule for the whole path of `call` decide on it.
fn follow_paths(
    call: &mut Open,
    open: &[Open],
    name: &str,
    Judge { rules, rank, .. }: &Judge,
    calls_by_path: &mut FxHashMap<PatternId, u64>,
) {
    let paths = || rules.filter.paths(*rank);
    let so_far = open.last().and_then(|outer| paths().nth(outer.path?)?.names.get(..open.len()));
    let goes_on = |names: &[String]| {
        names.get(..open.len()) == Some(so_far.unwrap_or_default())
            && names.get(open.len()).is_some_and(|next| next == name)
    };
    call.path = paths().position(|rule| goes_on(&rule.names));
    if let Some(rule) =
        paths().find(|rule| rule.names.len() == open.len() + 1 && goes_on(&rule.names))
    {
        let calls = calls_by_path.entry(rule.pattern).or_insert_with(|| {
            rules.matches().insert(rule.pattern);
            0
        });
        *calls += 1;
        (call.is_shown, call.hides_callees) = (*calls <= rule.limit, *calls > rule.limit);
    }
}
