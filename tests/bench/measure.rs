//! One timed run of a program, in one of the ways that the benchmark compares.

use std::fs;
use std::time::Instant;

use procfs::process::Process;
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};

use crate::harness::{Report, Run, Sandbox};

pub const TRACE: &str = "trace";

/// An entry and an exit record.
const UFTRACE_BYTES_PER_CALL: u64 = 32;
pub const XRAY_BYTES_PER_CALL: u64 = 64;
pub const XRAY_FLAGS: [&str; 2] = ["-fxray-instrument", "-fxray-instruction-threshold=1"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Untraced,
    Default,
    Paused,
    CallsOnly,
    All,
    /// On the same binary as the others.
    UftracePatching,
    /// On a binary built with `-pg`.
    UftraceRebuilt,
    Heaptrack,
    /// On a binary built with [`XRAY_FLAGS`].
    Xray,
}

impl Way {
    pub fn name(self) -> &'static str {
        match self {
            Self::Untraced => "untraced",
            Self::Default => "vtop",
            Self::Paused => "vtop --paused",
            Self::CallsOnly => "--resources=off",
            Self::All => "vtop --all",
            Self::UftracePatching => "uftrace -P .",
            Self::UftraceRebuilt => "uftrace, -pg",
            Self::Heaptrack => "heaptrack",
            Self::Xray => "XRay",
        }
    }
}

pub struct Measured {
    pub wall_s: f64,
    /// Of every process, to the kernel's tick.
    pub cpu_s: f64,
    pub trace_bytes: u64,
    pub status: i32,
    pub stdout: String,
}

pub struct Bench {
    pub sandbox: Sandbox,
    pub rounds: usize,
    is_full: bool,
}

impl Bench {
    pub fn new(is_full: bool) -> Self {
        // The collector is detached from the command that starts it. As an orphan it comes to us.
        set_child_subreaper(Some(getpid())).unwrap();
        let rounds = if is_full { 5 } else { 1 };
        println!("Medians of {rounds} or more interleaved rounds, with their range.");
        if !is_full {
            println!("This is a trial at a fiftieth of the size: its figures mean nothing.");
        }
        Self { sandbox: Sandbox::new(), rounds, is_full }
    }

    pub fn size(&self, full: u64) -> u64 {
        if self.is_full { full } else { full.div_ceil(50) }
    }

    /// From the start of the command to the end of the last process that it started.
    pub fn run(&self, way: Way, program: &[&str]) -> Measured {
        let measured = self.try_run(way, program);
        assert_eq!(measured.status, 0, "{} {program:?} failed", way.name());
        measured
    }

    fn try_run(&self, way: Way, program: &[&str]) -> Measured {
        let sandbox = &self.sandbox;
        self.clear();
        let uftrace = |options: &[&str]| {
            sandbox.command(&[&["uftrace", "record", "-d", TRACE], options, program].concat())
        };
        let mut command = match way {
            Way::Untraced => sandbox.command(program),
            Way::Default => sandbox.record(&[], TRACE, program),
            Way::Paused => sandbox.record(&["--paused"], TRACE, program),
            Way::CallsOnly => sandbox.record(&["--resources=off"], TRACE, program),
            Way::All => sandbox.record(&["--all"], TRACE, program),
            Way::UftracePatching => uftrace(&["-P", "."]),
            Way::UftraceRebuilt => uftrace(&[]),
            Way::Heaptrack => {
                sandbox.command(&[&["heaptrack", "-o", &format!("{TRACE}/heap")], program].concat())
            }
            Way::Xray => {
                fs::create_dir(sandbox.path(TRACE)).unwrap();
                let mode = "patch_premain=true xray_mode=xray-basic";
                let mut command = sandbox.command(program);
                command.env("XRAY_OPTIONS", format!("{mode} xray_logfile_base={TRACE}/"));
                command.env("XRAY_BASIC_OPTIONS", "func_duration_threshold_us=0");
                command
            }
        };
        command.env("XDG_CACHE_HOME", sandbox.path("cache"));
        let (cpu_before_s, start) = (children_cpu_s(), Instant::now());
        let finished = command.run();
        reap_orphans();
        Measured {
            wall_s: start.elapsed().as_secs_f64(),
            cpu_s: children_cpu_s() - cpu_before_s,
            trace_bytes: sandbox.size_of(TRACE),
            status: finished.status,
            stdout: finished.stdout,
        }
    }

    /// Removes the last trace, which also spares the next run the writing back of its pages.
    pub fn clear(&self) {
        let _ = fs::remove_dir_all(self.sandbox.path(TRACE));
    }

    pub fn forget_plans(&self) {
        let _ = fs::remove_dir_all(self.sandbox.path("cache"));
    }

    /// Of the last run.
    pub fn report(&self) -> Report {
        self.sandbox.report(TRACE)
    }

    /// The way in which uftrace really traces a program, and the binary for it. `build` takes flags.
    /// The trial leaves vtop's plan for the program in the cache.
    pub fn uftrace(&self, build: impl Fn(&[&str]) -> String, arguments: &[&str]) -> (Way, String) {
        self.run(Way::Default, &[&[build(&[]).as_str()], arguments].concat());
        let calls = self.report().all_calls();
        for (way, flags) in [(Way::UftracePatching, &[][..]), (Way::UftraceRebuilt, &["-pg"])] {
            let binary = build(flags);
            let measured = self.try_run(way, &[&[binary.as_str()], arguments].concat());
            if measured.status == 0 && self.uftrace_calls() > calls / 2 {
                return (way, binary);
            }
        }
        panic!("uftrace records under half of the {calls} calls, patching or not");
    }

    /// The calls in the last run's files of records, which uftrace names `TID.dat`.
    pub fn uftrace_calls(&self) -> u64 {
        let files = fs::read_dir(self.sandbox.path(TRACE)).into_iter().flatten().flatten();
        let records = files.filter(|file| {
            let name = file.file_name().to_string_lossy().into_owned();
            name.strip_suffix(".dat").is_some_and(|tid| tid.parse::<u32>().is_ok())
        });
        records.map(|file| file.metadata().unwrap().len()).sum::<u64>() / UFTRACE_BYTES_PER_CALL
    }
}

pub fn reap_orphans() {
    while wait(WaitOptions::empty()).is_ok() {}
}

fn children_cpu_s() -> f64 {
    let stat = Process::myself().and_then(|myself| myself.stat()).unwrap();
    (stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64
}
