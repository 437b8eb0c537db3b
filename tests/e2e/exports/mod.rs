//! `vtop export`: each format is read back by another project's program, and compared with `report`.

mod destination;
mod gpu;
mod pictures;
mod points;
mod profiles;
mod scripted;
mod timelines;

use std::process::Command;

use serde::de::DeserializeOwned;

use crate::harness::{Report, Run, Sandbox, compile};

const READERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/readers");
/// `scripts/readers` makes it.
const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/readers/bin/python");

/// A function's name with the syntax of every format in it, and how exports spell it.
const AWKWARD: &str = "=a\"b,c\n<i>&amp;\\N;=>]]>é";
const AWKWARD_SHOWN: &str = "=a\"b,c\\x0a<i>&amp;\\N;=>]]>é";
const THREAD: &str = "<t> #\"&";

/// Enough for several chunks of OTF2 and several blocks of the trace.
const STEPS: u64 = 30_000;
/// Enough that most calls go untimed.
const MANY_STEPS: u64 = 5_000_000;

/// A run of `exported.c`, in the directory `trace`.
struct Recorded {
    sandbox: Sandbox,
    report: Report,
}

impl Recorded {
    fn new(options: &[&str], steps: u64) -> Self {
        Self::of(options, &[&steps.to_string(), THREAD, "300"])
    }

    fn of(options: &[&str], arguments: &[&str]) -> Self {
        let (sandbox, built) = (Sandbox::new(), compile("gcc -O2 exported.c"));
        let rename = format!("awkward={AWKWARD}");
        sandbox.command(&["objcopy", "--redefine-sym", &rename, &built, "app"]).succeed();
        sandbox.record(options, "trace", &[&["./app"], arguments].concat()).succeed();
        let report = sandbox.report("trace");
        Self { sandbox, report }
    }

    fn fully_timed() -> Self {
        Self::new(&["--all"], STEPS)
    }

    fn thinned() -> Self {
        let run = Self::new(&[], MANY_STEPS);
        assert!(run.report.region("step").estimated);
        run
    }

    /// `options` are split at spaces.
    fn export_command(&self, format: &str, options: &str) -> Command {
        let line = format!("export trace --format {format} {options}");
        self.sandbox.vtop(&line.split_whitespace().collect::<Vec<_>>())
    }

    /// Writes `out`, and returns what vtop said about it.
    #[track_caller]
    fn export(&self, format: &str, options: &str) -> String {
        let finished = self.export_command(format, &format!("-o out {options}")).run();
        assert!(finished.status == 0 && finished.stdout.is_empty(), "{finished}");
        finished.stderr
    }

    #[track_caller]
    fn read<T: DeserializeOwned>(&self, reader: &[&str]) -> T {
        serde_json::from_str(&self.sandbox.command(reader).succeed()).unwrap()
    }

    #[track_caller]
    fn read_with_python<T: DeserializeOwned>(&self, script: &str, path: &str) -> T {
        self.read(&[PYTHON, &format!("{READERS}/{script}"), path])
    }

    fn text(&self, file: &str) -> String {
        std::fs::read_to_string(self.sandbox.path(file)).unwrap()
    }
}
