//! The thread's clock: pauses, stalls, the probe's cost and time off the CPU.

use super::*;
use crate::profile::ThreadTimes;

#[test]
fn nothing_in_a_pause_is_counted() {
    let mut it = Script::new();
    it.enter(0, 900, "a").enter(10, 890, "ab").pause(20, true).exit(30, 890).summarize(35);
    it.enter(40, 890, "ac").pause(60, false).exit(65, 890).end(70);
    assert_eq!(it.regions(), [('a', 1, 20, 30), ('b', 1, 10, 10)]);
    assert_eq!(it.sum().times, ThreadTimes { busy_ns: 30, ..ThreadTimes::default() });
    assert_eq!(it.timeline(), "0:a 10:b 20:Paused 30:. 60:Running 70:.");
}

#[test]
fn a_thread_may_start_in_a_pause() {
    let mut it = Script::new();
    it.thread = ThreadAggregator::new(it.thread.key(), 1, 1, 100, true);
    it.pause(150, false).enter(160, 900, "a").end(200);
    assert_eq!(it.tree(), "-:10 a:40");
    assert_eq!(it.shared.blocks[0].state, ThreadState::Paused);
}

#[test]
fn a_pause_that_is_told_late_starts_at_the_last_event() {
    let mut it = Script::new();
    it.enter(0, 900, "a").enter(30, 890, "ab").pause(20, true).pause(50, false).end(60);
    assert_eq!(it.tree(), "a:30 ab:10");
}

#[test]
fn stalls_nest_and_are_overhead_unless_paused() {
    let mut it = Script::new();
    it.enter(0, 900, "a").stall(10, true).stall(15, true).stall(20, false).pause(30, true);
    it.stall(40, false).pause(50, false).stall(55, false).end(60);
    assert_eq!(it.regions(), [('a', 1, 20, 20)]);
    assert_eq!((it.sum().times.busy_ns, it.sum().times.overhead_ns), (20, 20));
    assert_eq!(it.timeline(), "0:a 10:Stalled 30:Paused 50:Running 60:.");
}

#[test]
fn an_exit_that_waited_for_room_keeps_its_duration() {
    let mut it = Script::new();
    it.enter(0, 900, "a").enter(10, 890, "ab").stall(30, true).stall(1000, false);
    it.exit(30, 890).end(1010);
    assert_eq!(it.regions(), [('a', 1, 20, 40), ('b', 1, 20, 20)]);
}

#[test]
fn a_jump_out_of_a_stall_ends_it() {
    let mut it = Script::new();
    it.enter(0, 900, "a").stall(10, true).jump(50, 895).enter(55, 890, "ab").end(60);
    assert_eq!(it.tree(), "a:15 ab:5");
}

#[test]
fn the_cost_of_timing_belongs_to_no_region() {
    let mut it = Script::new();
    it.thread.set_probe_cost(ProbeCost::from_ns(2.0, 3.5));
    it.enter(0, 900, "a").enter(10, 890, "ab").exit(20, 890).summarize(25);
    it.enter(30, 890, "ab").exit(40, 890).end(50);
    assert_eq!(it.regions(), [('a', 1, 21, 37), ('b', 2, 16, 16)]);
    assert_eq!(it.durations('b'), [(8, 2)]);
    assert_eq!((it.sum().times.timing_ns, it.sum().times.overhead_ns), (13, 13));
}

#[test]
fn a_call_shorter_than_the_cost_of_timing_takes_no_time() {
    let mut it = Script::new();
    it.thread.set_probe_cost(ProbeCost::from_ns(10.0, 0.0));
    it.enter(0, 900, "a").exit(7, 900).end(20);
    assert_eq!((it.stats('a').self_ns, it.durations('a')), (-3, &[(0, 1)][..]));
}

#[test]
fn a_time_near_the_cost_of_timing_is_an_estimate() {
    let mut it = Script::new();
    it.thread.set_probe_cost(ProbeCost::from_ns(2.0, 2.0));
    it.enter(0, 900, "a").enter(50, 890, "ab").exit(71, 890).exit(100, 900).end(100);
    let estimates = |name| (it.stats(name).self_estimated_ns, it.stats(name).total_estimated_ns);
    assert_eq!([estimates('a'), estimates('b')], [(0, 0), (1, 1)]);
}

#[test]
fn blocked_time_is_idle_and_waiting_for_a_cpu_is_not() {
    let mut it = Script::new();
    it.enter(0, 900, "a").enter(10, 890, "ab").activity(20, Activity::BLOCKED).summarize(30);
    it.activity(50, Activity::RUNNABLE).activity(55, Activity::RUNNING).exit(60, 890).end(70);
    let times = ThreadTimes { busy_ns: 35, runnable_ns: 5, idle_ns: 30, ..ThreadTimes::default() };
    assert_eq!(it.sum().times, times);
    assert_eq!(it.regions(), [('a', 1, 20, 70), ('b', 1, 50, 50)]);
    assert_eq!((it.stats('a').waiting_ns, it.stats('b').waiting_ns), (0, 30));
    assert_eq!(it.timeline(), "0:a 10:b 20:Blocked 50:Runnable 55:Running 60:. 70:.");
}

#[test]
fn a_corrected_activity_applies_since_the_last_change() {
    let mut it = Script::new();
    it.thread.correct_activity(100, Activity::RUNNING);
    it.thread.correct_activity(200, Activity { busy: 0.25, runnable: 0.125 });
    it.end(200);
    let times = it.sum().times;
    assert_eq!((times.busy_ns, times.runnable_ns, times.idle_ns), (125, 12, 63));
    assert_eq!(it.timeline(), "100:Blocked");
}
