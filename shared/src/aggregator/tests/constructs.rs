//! OpenMP's constructs: `P` is a parallel region, `B` a barrier, `I` a worker's wait and `T` a task.

use super::*;

fn script() -> Script {
    let mut it = Script::new();
    let define = |name: &str, counted| Region {
        name: format!("omp {name}"),
        group: "OpenMP".into(),
        counted,
        ..Region::default()
    };
    for (letter, name) in [('P', "parallel"), ('B', "barrier"), ('I', "idle"), ('T', "task")] {
        it.shared.catalog.named_region(id(letter), || define(name, true));
    }
    it.shared
        .catalog
        .region(RegionId::of_name("omp wait", "OpenMP"), || (define("wait", false), true));
    it
}

/// Of a thread in `a`, and within that in an untimed `b` or in a wait.
fn sample(it: &mut Script, at_ns: u64, period_ns: u64, is_waiting: bool) {
    let catalog = &mut it.shared.catalog;
    let wait = catalog.region(RegionId::of_name("omp wait", "OpenMP"), || unreachable!());
    let region = Some(if is_waiting { wait } else { region(catalog, 'b') });
    let frames = vec![SampleFrame::timed(call(catalog, "a")), SampleFrame { region, timed: None }];
    it.thread.sample(&mut it.shared, at_ns, Some(&Stack { frames, cut_at: None }), period_ns);
}

#[test]
fn work_leaves_out_waits_but_not_the_tasks_in_them() {
    let mut it = script();
    it.begin(0, "P", 0).begin(10, "B", 0).begin(20, "T", 0).stop(25, 'T').stop(40, 'B');
    it.summarize(45);
    assert_eq!(it.stats('P').work_ns, 20);
    it.stop(50, 'P').begin(50, "I", 0).begin(60, "T", 0).stop(67, 'T').end(100);
    assert_eq!((it.stats('P').work_ns, it.stats('P').work_is_estimate), (32, false));
    assert_eq!((it.sum().times.busy_ns, it.sum().times.idle_ns), (32, 68));
}

#[test]
fn a_sample_makes_a_thinned_wait_idle_and_scaling_names_it() {
    let mut it = script();
    it.enter(0, 900, "a").begin(0, "P", 0).begin(10, "B", 2).stop(20, 'B');
    sample(&mut it, 90, 40, true);
    it.stop(100, 'P').end(100);
    assert_eq!(it.sum().times.idle_ns, 10 + 40);
    assert_eq!((it.stats('B').self_ns, it.stats('B').total_ns), (40, 40));
    assert_eq!((it.stats('P').work_ns, it.stats('P').work_is_estimate), (60, true));
}

#[test]
fn a_sample_makes_a_thinned_task_in_a_timed_wait_busy() {
    let mut it = script();
    it.enter(0, 900, "a").begin(0, "P", 0).begin(0, "B", 0);
    sample(&mut it, 30, 30, false);
    sample(&mut it, 60, 30, true);
    it.stop(100, 'B').stop(100, 'P').end(100);
    assert_eq!((it.sum().times.busy_ns, it.sum().times.idle_ns), (30, 70));
    assert_eq!((it.stats('P').work_ns, it.stats('B').self_ns), (30, 70));
}
