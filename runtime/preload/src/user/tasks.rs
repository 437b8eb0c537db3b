//! Tasks: regions that yield, and go on in any thread.
//!
//! A task's own slot counts it once. Each stretch for which it runs is a [`Derived::Part`], which is
//! thinned and timed as a region is. The task has a duration if all of its parts were timed.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU16, AtomicU64};

use vtop_abi::names::MAX_NAMES;
use vtop_abi::note::Topic;
use vtop_abi::user::{Derived, Misuse};

use super::text::{Family, Text};
use super::{Role, id, report};
use crate::names::Name;
use crate::{named, names, notes};

const GROUP: &[u8] = b"Task";

/// `vtop_task` of `vtop.h`. The program owns it, so it may hold anything.
#[repr(C)]
pub struct Task {
    name: u32,
    state: u32,
    /// Joins its making to its start on the timeline, unless it is zero.
    flow: u64,
    /// The ticks of its parts so far, or [`UNTIMED`].
    ticks: u64,
}

const NEW: u32 = 1;
const RUNNING: u32 = 2;
const YIELDED: u32 = 3;
const ENDED: u32 = 4;
const UNTIMED: u64 = u64::MAX;

/// By the task's name.
static PARTS: [AtomicU16; MAX_NAMES] = [const { AtomicU16::new(0) }; _];
static NEXT_FLOW: AtomicU64 = AtomicU64::new(1);

pub fn define(name: Text, group: &[u8]) -> Option<Name> {
    let task = names::intern([name.required()?, group])?;
    let part = names::intern([&Derived::Part { task: task.0 as u16 }.encode()])?;
    PARTS.get(task.0 as usize)?.store(part.0 as u16, Release);
    Some(Role::Task.give(task))
}

#[inline]
fn part(task: Name) -> Name {
    Name(PARTS[task.0 as usize % MAX_NAMES].load(Acquire).into())
}

/// Without a `parent`, it is the region or task that the thread is in. Returns whether this one is
/// to be shown on the timeline.
pub fn count_birth(parent: Option<Name>, task: Name) -> bool {
    let parent = id(parent.or_else(named::innermost)) as u16;
    let birth = Derived::Birth { parent, task: task.0 as u16 };
    names::intern([&birth.encode()]).is_some_and(named::count_and_pick)
}

#[inline(always)]
pub fn begin_part(task: Name) {
    named::begin(Some(part(task)));
}

/// Returns its ticks, if it was timed.
#[inline(always)]
pub fn end_part(task: Name) -> Option<u64> {
    let ticks = named::end_part(part(task));
    if ticks.is_none() {
        report(Misuse::NotOpen, Some(task));
    }
    ticks?
}

#[inline(never)]
pub fn record_duration(task: Name, ticks: u64) {
    notes::write(Topic::TaskDone, task.0.into(), &[ticks]);
}

impl Task {
    /// Moves on to `next` if its state is one of `expected`.
    fn step(
        task: Option<&mut Self>,
        expected: [u32; 2],
        next: u32,
    ) -> Option<(&mut Self, Name, u32)> {
        let Some(task) = task else { return Text::NONE.required().and(None) };
        let name = Role::Task.check(task.name)?;
        if !expected.contains(&task.state) {
            report(Misuse::TaskState, Some(name));
            return None;
        }
        let before = core::mem::replace(&mut task.state, next);
        Some((task, name, before))
    }

    fn end_part(&mut self, name: Name) {
        self.ticks = end_part(name).map_or(UNTIMED, |ticks| self.ticks.saturating_add(ticks));
    }
}

pub unsafe extern "C" fn create(task: *mut Task, name: Text, parent: *const Task) {
    // SAFETY: each is null or a task, and the parent is read first, as they may be the same.
    let (parent, task) = unsafe { (parent.as_ref().map(|parent| parent.name), task.as_mut()) };
    let Some(task) = task else { return report(Misuse::NoName, None) };
    let name = name.name(Family::Task, move || define(name, GROUP));
    *task = Task { name: id(name), state: NEW, flow: 0, ticks: 0 };
    if name.is_some_and(|name| count_birth(parent.and_then(|it| Role::Task.check(it)), name)) {
        let flow = NEXT_FLOW.fetch_add(1, Relaxed);
        task.flow = notes::write(Topic::TaskFlow, 0, &[flow]).map_or(0, |_| flow);
    }
}

pub extern "C" fn run(task: Option<&mut Task>) {
    let Some((task, name, before)) = Task::step(task, [NEW, YIELDED], RUNNING) else { return };
    if before == NEW {
        named::count(name);
    }
    begin_part(name);
    if before == NEW && task.flow != 0 {
        notes::write(Topic::TaskFlow, 1, &[task.flow]);
    }
}

pub extern "C" fn r#yield(task: Option<&mut Task>) {
    if let Some((task, name, _)) = Task::step(task, [RUNNING; 2], YIELDED) {
        task.end_part(name);
    }
}

/// One that has yielded ends as it is.
pub extern "C" fn end(task: Option<&mut Task>) {
    let Some((task, name, before)) = Task::step(task, [RUNNING, YIELDED], ENDED) else { return };
    if before == RUNNING {
        task.end_part(name);
    }
    if task.ticks != UNTIMED {
        record_duration(name, task.ticks);
    }
}
