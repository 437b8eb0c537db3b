//! Untimed calls, seen by samples or scaled up from timed ones.

use super::*;

impl Script {
    /// Outermost first. A capital is a timed call from the frame before, and `?` is unknown code.
    fn stack(&mut self, names: &str) -> Stack {
        let (catalog, lower) = (&mut self.shared.catalog, names.to_lowercase());
        let frames = names.char_indices().map(|(index, name)| SampleFrame {
            region: (name != '?').then(|| region(catalog, name.to_ascii_lowercase())),
            timed: (name.is_uppercase())
                .then(|| call(catalog, &lower[index.saturating_sub(1)..=index])),
        });
        Stack { frames: frames.collect(), cut_at: None }
    }

    fn sample(&mut self, at_ns: u64, names: &str) -> &mut Self {
        let stack = self.stack(names);
        self.sample_of(at_ns, &stack)
    }

    fn sample_of(&mut self, at_ns: u64, stack: &Stack) -> &mut Self {
        self.thread.sample(&mut self.shared, at_ns, Some(stack), 100);
        self
    }

    fn block(&mut self, at_ns: u64, names: &str) -> &mut Self {
        let stack = self.activity(at_ns, Activity::BLOCKED).stack(names);
        self.thread.found_blocked(&mut self.shared, at_ns + 1, &stack);
        self
    }
}

#[test]
fn a_sample_of_timed_calls_changes_nothing() {
    let mut it = Script::new();
    it.enter(0, 900, "a").enter(90, 890, "ab").sample(100, "AB?").exit(110, 890).end(200);
    assert_eq!(it.regions(), [('a', 1, 180, 200), ('b', 1, 20, 20)]);
    let estimates = |name| (it.stats(name).self_estimated_ns, it.stats(name).total_estimated_ns);
    assert_eq!([estimates('a'), estimates('b')], [(0, 0); 2]);
}

#[test]
fn samples_move_time_to_thinned_functions() {
    let mut it = Script::new();
    it.enter(0, 900, "a").enter_thinned(10, 890, "ab", 3).exit(15, 890);
    it.sample(100, "Ab").sample(200, "Abbc").sample(300, "A").end(300);
    assert_eq!(it.regions(), [('a', 1, 95, 300), ('b', 1, 105, 205), ('c', 0, 100, 100)]);
    assert_eq!(it.tree(), "a:95 ab:105 abc:100");
    assert_eq!((it.calls_between('a', 'b'), it.durations('b')), ((8, 40), &[(5, 8)][..]));
    assert_eq!((it.stats('a').total_estimated_ns, it.stats('b').total_estimated_ns), (0, 200));
    assert_eq!(it.timeline(), "0:a 10:b~ 15:. 300:.");
}

#[test]
fn only_samples_give_a_path_to_a_call_from_an_untimed_caller() {
    let mut it = Script::new();
    it.enter(0, 900, "a").enter(50, 880, "bc").sample(100, "AbC").exit(150, 880).end(200);
    assert_eq!(it.regions(), [('a', 1, 100, 200), ('b', 0, 0, 100), ('c', 1, 100, 100)]);
    assert_eq!(it.tree(), "a:100 abc:100");
}

#[test]
fn a_runtime_is_seen_only_where_the_program_calls_it() {
    let mut it = Script::new();
    it.enter(0, 900, "a").sample(100, "Axrs").end(150);
    assert_eq!(it.regions(), [('a', 1, 50, 150), ('r', 0, 100, 100), ('x', 0, 0, 100)]);
    assert_eq!(it.tree(), "a:50 axr:100");
    assert_eq!(it.calls_between('x', 'r'), (0, 100));
}

#[test]
fn a_counted_function_inside_a_runtime_has_its_calls_and_its_time_on_one_path() {
    let mut it = Script::new();
    it.enter(0, 900, "a").enter(10, 880, "rn").block(20, "ArN").activity(70, Activity::RUNNING);
    it.exit(80, 880).sample(100, "Arn").end(200);
    assert_eq!(it.tree(), "a:80 an:120");
    assert_eq!(it.sum().paths[&PathId::ROOT.child(id('a')).child(id('n'))].timed_calls, 1);
    assert_eq!(it.regions(), [('a', 1, 80, 200), ('n', 1, 120, 120), ('r', 0, 0, 100)]);
}

#[test]
fn a_runtime_gets_no_more_time_than_its_timed_caller_took() {
    let mut it = Script::new();
    it.enter(0, 900, "a").enter(93, 890, "ab").sample(100, "ABr").exit(102, 890).end(200);
    assert_eq!(it.regions(), [('a', 1, 191, 200), ('b', 1, 2, 9), ('r', 0, 7, 7)]);
}

#[test]
fn an_untimed_tail_call_takes_its_time_from_the_timed_call() {
    let mut it = Script::new();
    let mut stack = it.enter(0, 900, "a").enter(20, 890, "ab").stack("AB");
    stack.frames[1].region = Some(region(&mut it.shared.catalog, 'c'));
    it.sample_of(100, &stack).exit(150, 890).end(150);
    assert_eq!(it.regions(), [('a', 1, 20, 150), ('b', 1, 30, 30), ('c', 0, 100, 100)]);
    assert_eq!(it.tree(), "a:20 ab:30 ac:100");
}

#[test]
fn a_cut_stack_is_completed_from_the_open_calls() {
    let mut it = Script::new();
    let stack = it.enter(0, 900, "a").enter(0, 890, "ab").stack("x");
    let seen = it.sample_of(100, &Stack { cut_at: Some(885), ..stack }).summarize(120).last_seen;
    assert_eq!(seen, Some(LastSeen { at_ns: 100, stack: "abx".chars().map(id).collect() }));
    assert_eq!(it.tree(), "ab:20 abx:100");
}

#[test]
fn a_stack_that_is_cut_inside_a_timed_call_shows_it_once() {
    for (names, seen) in [("ns", "an"), ("nbb", "anbb"), ("b", "anb")] {
        let mut it = Script::new();
        it.enter(0, 900, "a").enter(10, 890, "an").activity(20, Activity::BLOCKED);
        let stack = Stack { cut_at: Some(885), ..it.stack(names) };
        it.thread.found_blocked(&mut it.shared, 30, &stack);
        let last_seen = it.summarize(100).last_seen.unwrap();
        assert_eq!(last_seen.stack, seen.chars().map(id).collect::<Vec<_>>());
        assert_eq!(it.stats('n').total_estimated_ns, 0);
    }
}

#[test]
fn a_sample_stands_for_limited_cpu_time_and_none_that_is_idle_or_vtops() {
    let mut it = Script::new();
    it.enter(0, 900, "a").sample(500, "Ab");
    it.thread.sample(&mut it.shared, 550, None, 100);
    it.activity(560, Activity::BLOCKED).activity(700, Activity::RUNNABLE);
    it.activity(900, Activity::RUNNING).sample(910, "Ac");
    it.pause(920, true).sample(950, "Ad").end(1000);
    assert_eq!(it.tree(), "a:600 ab:100 ac:220");
}

#[test]
fn waits_go_to_where_the_thread_was_last_found_in_the_same_timed_call() {
    let mut it = Script::new();
    it.enter(0, 900, "a").block(10, "Abr").summarize(30);
    it.activity(50, Activity::RUNNING).activity(60, Activity::BLOCKED);
    it.activity(65, Activity::RUNNING).enter(70, 890, "ac").activity(80, Activity::BLOCKED);
    it.end(100);
    assert_eq!(it.tree(), "a:25 abr:45 ac:30");
    assert_eq!(['a', 'c', 'r'].map(|name| it.stats(name).waiting_ns), [0, 20, 45]);
}

#[test]
fn a_wait_in_unknown_code_stays_with_the_timed_call() {
    let mut it = Script::new();
    it.enter(0, 900, "a").block(10, "?").end(50);
    assert_eq!(it.stats('a').waiting_ns, 40);
}

#[test]
fn without_samples_a_timed_call_stands_for_the_untimed_unless_it_is_long() {
    let mut it = Script::new();
    it.shared.basis = TimeBasis::ScaledCalls;
    it.enter(0, 900, "a").enter_thinned(10, 890, "ab", 2).enter(12, 880, "bc").exit(12, 880);
    it.exit(20, 890).enter_thinned(100, 890, "ab", 2).exit(200_100, 890).end(200_100);
    assert_eq!(it.regions()[..2], [('a', 1, 60, 200_100), ('b', 2, 200_040, 200_040)]);
    assert_eq!(it.tree(), "a:60 ab:200040");
    assert_eq!(it.calls_between('a', 'b'), (8, 200_040));
}

#[test]
fn a_scaled_total_stays_within_the_threads_time() {
    let mut it = Script::new();
    it.shared.basis = TimeBasis::ScaledCalls;
    it.enter(0, 900, "a").enter_thinned(10, 890, "ab", 4).exit(20, 890).end(100);
    assert_eq!(it.stats('b').total_ns, 100);
}
