//! Named regions, and waits that spin.

use super::*;
use crate::profile::WaitReason;

impl Script {
    /// A named region is a capital letter. `"AB"` is `B` inside an untimed `A`.
    pub(super) fn begin(&mut self, at_ns: u64, names: &str, level: u8) -> &mut Self {
        let call = call(&mut self.shared.catalog, names);
        self.thread.begin_named(&mut self.shared, at_ns, call, level);
        self
    }

    pub(super) fn stop(&mut self, at_ns: u64, name: char) -> &mut Self {
        let region = region(&mut self.shared.catalog, name);
        self.thread.end_named(&mut self.shared, at_ns, region);
        self
    }
}

#[test]
fn a_named_region_is_part_of_the_call_tree() {
    let mut it = Script::new();
    it.enter(0, 900, "a").begin(10, "A", 0).enter(20, 890, "ab").exit(25, 890).begin(30, "B", 0);
    it.stop(32, 'B').stop(40, 'A').exit(50, 900).end(50);
    assert_eq!(it.regions(), [('A', 1, 23, 30), ('B', 1, 2, 2), ('a', 1, 20, 50), ('b', 1, 5, 5)]);
    assert_eq!(it.tree(), "a:20 aA:23 aAB:2 aAb:5");
    assert_eq!(it.calls_between('a', 'A'), (1, 30));
}

#[test]
fn it_may_begin_and_end_deep_in_other_calls() {
    let mut it = Script::new();
    it.enter(0, 900, "a").enter(5, 890, "ab").begin(10, "A", 0).exit(11, 890);
    it.enter(50, 890, "ac").stop(52, 'A').exit(55, 890).exit(60, 900).end(60);
    assert_eq!(it.tree(), "a:10 aA:39 aAc:2 ab:5 abA:1 ac:3");
    assert_eq!([it.durations('A'), it.durations('c')], [[(42, 1)], [(5, 1)]]);
    assert_eq!((it.stats('A').total_ns, it.calls_between('a', 'A')), (42, (1, 42)));
}

#[test]
fn it_outlives_exceptions_and_jumps_and_ends_in_any_order() {
    let mut it = Script::new();
    it.enter(0, 900, "a").enter(0, 890, "ab").begin(10, "A", 0).enter(10, 880, "bc");
    it.begin(20, "B", 0).unwind(30).jump(40, 895).stop(50, 'A').stop(55, 'C').end(70);
    let durations = ['A', 'B', 'a', 'b', 'c'].map(|name| it.durations(name)[0].0);
    assert_eq!(durations, [40, 50, 70, 40, 20]);
}

#[test]
fn a_sample_finds_an_untimed_call_inside_it() {
    let mut it = Script::new();
    it.enter(0, 900, "a").begin(0, "A", 0);
    let catalog = &mut it.shared.catalog;
    let untimed = SampleFrame { region: Some(region(catalog, 'b')), timed: None };
    let stack =
        Stack { frames: vec![SampleFrame::timed(call(catalog, "a")), untimed], cut_at: None };
    it.thread.sample(&mut it.shared, 30, Some(&stack), 30);
    it.end(100);
    assert_eq!(it.tree(), "aA:70 aAb:30");
}

#[test]
fn thinned_instances_are_scaled_up_to_what_their_function_has_left() {
    for (end_ns, ns) in [(1000, 80), (50, 50)] {
        let mut it = Script::new();
        it.enter(0, 900, "a").begin(10, "A", 3).stop(20, 'A').end(end_ns);
        assert_eq!((it.stats('A').self_ns, it.stats('A').total_ns), (ns, ns));
    }
    let mut it = Script::new();
    it.enter(0, 900, "a")
        .begin(10, "A", 3)
        .stop(20, 'A')
        .begin(30, "AB", 3)
        .stop(32, 'B')
        .end(1000);
    assert_eq!((it.stats('A').self_ns, it.stats('B').self_ns), (66, 16));
}

#[test]
fn a_thinned_region_hands_on_no_more_than_it_has_got() {
    let mut it = Script::new();
    it.enter(0, 900, "a").begin(0, "A", 3).stop(10, 'A').begin(10, "AB", 3).stop(18, 'B').end(28);
    assert_eq!(['a', 'A', 'B'].map(|name| it.stats(name).self_ns), [0, 0, 28]);
    assert_eq!(['A', 'B'].map(|name| it.stats(name).total_ns), [28, 28]);
}

#[test]
fn thinned_totals_fit_into_what_they_lie_in() {
    let mut it = Script::new();
    it.enter(0, 900, "a").begin(0, "A", 0).stop(20, 'A').begin(20, "A", 4).stop(30, 'A');
    it.begin(30, "B", 4).stop(40, 'B').enter(40, 890, "ab").exit(80, 890).exit(100, 900).end(900);
    assert_eq!(it.regions()[..3], [('A', 2, 40, 60), ('B', 1, 20, 40), ('a', 1, 0, 100)]);
    assert_eq!(it.calls_between('a', 'A'), (17, 60));

    let mut in_no_call = Script::new();
    in_no_call.begin(0, "A", 4).stop(10, 'A').end(100);
    assert_eq!(in_no_call.regions(), [('A', 1, 100, 100)]);

    let mut in_itself = Script::new();
    in_itself.enter(0, 900, "a").begin(0, "A", 3).stop(10, 'A').begin(10, "AA", 3).stop(15, 'A');
    in_itself.end(100);
    assert_eq!(in_itself.stats('A').total_ns, 85);
}

#[test]
fn the_parts_of_a_task_have_time_and_are_one_call() {
    let mut it = Script::new();
    let task = region(&mut it.shared.catalog, 'A');
    for at_ns in [10, 50] {
        it.begin(at_ns, "A", 0);
        it.thread.end_part(&mut it.shared, at_ns + 5, task);
    }
    it.thread.add_task_duration(task, 10);
    it.end(100);
    assert_eq!(it.regions(), [('A', 1, 10, 10)]);
    assert_eq!(it.durations('A'), [(10, 1)]);
}

#[test]
fn spinning_in_a_known_wait_is_idle_but_not_the_work_done_there() {
    let mut it = Script::new();
    let name = "cudaDeviceSynchronize".into();
    let wait = Region { name, group: "CUDA".into(), counted: true, ..Region::default() };
    it.shared.catalog.region(id('w'), || (wait, true));
    it.enter(0, 900, "a").enter(10, 890, "aw").enter(20, 880, "r").exit(30, 880);
    it.enter(40, 880, "b").exit(45, 880).activity(50, Activity::RUNNABLE);
    it.activity(52, Activity::RUNNING).exit(60, 890).end(100);
    let times = it.sum().times;
    assert_eq!((times.busy_ns, times.runnable_ns, times.idle_ns), (55, 2, 43));
    assert_eq!(it.sum().schedule.idle_by_reason()[WaitReason::Gpu as usize], 43);
}
