//! OpenMP on both runtimes: counts, lines, idle time and imbalance.

use crate::harness::{
    Case, Finished, Mpi, Report, Run, Sandbox, Traced, compile, compile_words, lacks_perf,
};

const GCC: &str = "gcc -O2 -g -fopenmp openmp.c";
const CLANG: &str = "clang -O2 -g -fopenmp openmp.c";
/// LLVM's runtime comes first among the libraries, and so gets GCC's calls.
const GCC_ON_LLVM: &str = "gcc -O2 -g -fopenmp openmp.c -l:libomp.so.5";
const TOLERANCE: f64 = 0.03;

/// Threads that spin would slow every other test.
fn case<'a>(program: &[&'a str]) -> Case<'a> {
    Case::new(program).env("OMP_WAIT_POLICY", "passive")
}

/// Also checks the lines `total COUNT KIND`, which are about all constructs of a kind.
#[track_caller]
fn check(program: &[&str]) -> [Traced; 2] {
    let runs = case(program).check();
    for Traced { finished, report, .. } in &runs {
        for stated in finished.stderr.lines().filter_map(|line| line.strip_prefix("total ")) {
            let (count, kind) = stated.split_once(' ').unwrap();
            let of_kind = report.regions.iter().filter(|region| {
                let rest = region.name.strip_prefix(kind);
                rest.is_some_and(|it| it.is_empty() || (it.starts_with(' ') && it != " chunk"))
            });
            let calls: u64 = of_kind.filter_map(|region| region.calls).sum();
            assert_eq!(calls.to_string(), count, "{kind} after {finished}");
        }
    }
    runs
}

fn check_on_each_runtime(scenario: &str) {
    for build in [GCC, CLANG, GCC_ON_LLVM] {
        check(&[&compile(build), scenario]);
    }
}

#[test]
fn loops_barriers_and_locks_are_counted_once_by_line() {
    check_on_each_runtime("constructs");
}

#[test]
fn tasks_are_counted_once_however_they_run() {
    check_on_each_runtime("tasks");
}

#[test]
fn reductions_dependences_and_detached_tasks_get_their_arguments() {
    for build in [GCC, CLANG] {
        check(&[&compile(build), "rarities"]);
    }
}

#[test]
fn regions_nest() {
    check_on_each_runtime("nested");
}

#[test]
fn a_child_of_fork_has_regions_too() {
    check_on_each_runtime("forks");
}

#[test]
fn cpp_and_fortran_are_seen_alike() {
    for build in ["g++", "clang++"] {
        check(&[&compile_words(&[build, "-O2", "-g", "-fopenmp", "openmp.cpp"])]);
    }
    for runtime in ["-lgomp", "-l:libomp.so.5"] {
        check(&[&compile_words(&["gfortran", "-O2", "-g", "-fopenmp", "openmp.f90", runtime])]);
    }
}

#[test]
fn a_runtime_that_is_linked_statically_is_seen_too() {
    check(&[&compile("gcc -O2 -g -fopenmp openmp.c -l:libgomp.a"), "constructs"]);
}

#[test]
fn without_debug_data_a_construct_is_named_after_its_function() {
    let sandbox = Sandbox::new();
    let program = compile("gcc -O2 -fopenmp openmp.c");
    sandbox.record(&[], "trace", &[&program, "nested"]).env("OMP_WAIT_POLICY", "passive").succeed();
    assert_eq!(sandbox.report("trace").calls("omp parallel inner_region._omp_fn.0"), 21);
}

#[test]
fn a_programs_own_tool_keeps_its_events() {
    let tool = compile("clang -O2 -shared -fPIC openmp_tool.c");
    let within = compile("clang -O2 -g -fopenmp openmp.c openmp_tool.c");
    let linked = compile_words(&["clang", "-O2", "-g", "-fopenmp", "openmp.c", &tool]);
    let behind = compile_words(&["clang", "-O2", "-fopenmp", "openmp.c", "-l:libomp.so.5", &tool]);
    for (program, listed) in [(&within, ""), (&linked, ""), (&behind, ""), (&compile(CLANG), &tool)]
    {
        let case = case(&[program, "nested"]).env("OMP_TOOL_LIBRARIES", listed);
        for Traced { finished, report, .. } in case.behaves_the_same(&Sandbox::new()) {
            assert_eq!(finished.stdout, "the tool saw 16 regions\n");
            assert_eq!(report.calls("work"), 21);
            report.assert_notice("OMPT tool");
        }
    }
}

struct Timed {
    sandbox: Sandbox,
    finished: Finished,
    report: Report,
}

impl Timed {
    fn run(build: &str, scenario: &str, policy: &str) -> Self {
        let sandbox = Sandbox::new();
        let mut command = sandbox.record(&[], "trace", &[&compile(build), scenario]);
        let finished = command.env("OMP_WAIT_POLICY", policy).run();
        assert_eq!(finished.status, 0, "{finished}");
        Self { report: sandbox.report("trace"), sandbox, finished }
    }

    fn worked_ns(&self) -> Vec<f64> {
        let stated = self.finished.stderr.lines().filter_map(|line| line.strip_prefix("worked "));
        stated.map(|ns| ns.parse().unwrap()).collect()
    }

    /// What is not the program's own work is idle, or a wait for a CPU.
    #[track_caller]
    fn assert_idle_rate(&self) {
        let threads = self.report.json["threads"].as_array().unwrap();
        let sum = |key: &str| threads.iter().map(|it| it[key].as_f64().unwrap()).sum::<f64>();
        let lifetime_ns = sum("busy_ns") + sum("idle_ns") + sum("runnable_ns");
        let most = 1.0 - self.worked_ns().iter().sum::<f64>() / lifetime_ns;
        let least = most - sum("runnable_ns") / lifetime_ns;
        let idle = self.report.json["idle_rate"].as_f64().unwrap();
        let command = &self.finished.command;
        println!("idle {idle:.3}, expected {least:.3} to {most:.3}: {command}");
        assert!((least - TOLERANCE..=most + TOLERANCE).contains(&idle));
    }

    /// Against the first two threads' own clocks.
    #[track_caller]
    fn assert_work(&self) {
        let (region, worked_ns) = (&self.report.json["parallel_regions"][0], self.worked_ns());
        let ratio = region["max_ns"].as_f64().unwrap() / region["mean_ns"].as_f64().unwrap();
        let expected = 2.0 * worked_ns[0].max(worked_ns[1]) / (worked_ns[0] + worked_ns[1]);
        println!("max/mean {ratio:.3}, expected {expected:.3}: {}", self.finished.command);
        assert!((ratio - expected).abs() < 0.08, "{region}");
    }
}

#[test]
fn waiting_is_idle_and_no_work_whether_it_spins_or_sleeps() {
    for build in [GCC, CLANG].into_iter().filter(|_| !lacks_perf()) {
        for policy in ["active", "passive"] {
            let timed = Timed::run(build, "coarse", policy);
            timed.assert_idle_rate();
            timed.assert_work();
            let table = timed.sandbox.vtop(&["report", "trace", "--by", "parallel"]).succeed();
            assert!(table.contains("omp parallel openmp.c:157"), "{table}");
        }
    }
}

#[test]
fn a_thread_that_runs_short_tasks_at_a_barrier_is_busy() {
    for build in [GCC, CLANG].into_iter().filter(|_| !lacks_perf()) {
        let Timed { report, .. } = Timed::run(build, "producer", "passive");
        let worker = &report.threads[1];
        // It does run out of tasks while the producer waits for a CPU.
        let starved_ns = report.json["threads"][0]["runnable_ns"].as_u64().unwrap();
        assert!(worker.busy_ns + starved_ns > worker.idle_ns, "{worker:?} {starved_ns}");
    }
}

/// Threads that spin for each other take ages unless each has a CPU to itself.
#[test]
#[ignore = "needs two free CPUs: scripts/test --full"]
fn waits_that_are_too_many_to_time_are_idle_too() {
    for build in [GCC, CLANG].into_iter().filter(|_| !lacks_perf()) {
        for scenario in ["fine", "producer"] {
            let timed = Timed::run(build, scenario, "active");
            timed.assert_idle_rate();
            timed.assert_work();
        }
    }
}

#[test]
fn a_failed_test_of_a_lock_is_no_wait() {
    for build in [GCC, CLANG] {
        for Traced { report, .. } in case(&[&compile(build), "tested_lock"]).check() {
            let thread = &report.json["threads"][0];
            assert!(thread["blocked_ns"]["openmp"].as_u64().unwrap_or(0) < 100_000_000, "{thread}");
        }
    }
}

#[test]
fn each_rank_of_a_hybrid_job_has_its_own_imbalance() {
    for (mpi, runtime) in [(Mpi::OpenMpi4, "-lgomp"), (Mpi::Mpich4, "-l:libomp.so.5")] {
        let program = mpi.compile(&format!("-O2 -g -fopenmp mpi/hybrid.c {runtime}"));
        let (sandbox, words) = (Sandbox::new(), mpi.launch(2, &[&program]));
        let mut job = sandbox.record(&[], "trace", &Vec::from_iter(words.iter().map(|it| &**it)));
        job.env("OMP_WAIT_POLICY", "passive").succeed();
        let report = sandbox.report("trace");
        assert_eq!(report.calls("omp parallel hybrid.c:14"), 40);
        assert_eq!(report.calls("MPI_Allreduce"), 20);
        let [uneven, even] = [0, 1].map(|row| &report.json["parallel_regions"][row]);
        assert_eq!(uneven["pid"], report.json["mpi"]["ranks"][1]["pid"], "{uneven} {even}");
        assert_eq!(even["pid"], report.json["mpi"]["ranks"][0]["pid"]);
    }
}
