//! The central check: a program does the same under vtop as alone, and its counts are exact.

use super::counts::is_statement;
use super::{Finished, Report, Run, Sandbox, VTOP};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Default,
    All,
}

impl Mode {
    pub const BOTH: [Self; 2] = [Self::Default, Self::All];

    pub fn options(self) -> &'static [&'static str] {
        match self {
            Self::Default => &[],
            Self::All => &["--all"],
        }
    }

    /// A name for the trace directory.
    pub fn trace(self) -> &'static str {
        match self {
            Self::Default => "trace-default",
            Self::All => "trace-all",
        }
    }
}

pub struct Traced {
    pub mode: Mode,
    pub finished: Finished,
    pub report: Report,
}

#[derive(Default)]
pub struct Case<'a> {
    program: Vec<&'a str>,
    launcher: Vec<&'a str>,
    environment: Vec<(&'a str, &'a str)>,
    options: Vec<&'a str>,
    vtop: Option<&'a str>,
    status: i32,
    is_cut_short: bool,
}

impl<'a> Case<'a> {
    pub fn new(program: &[&'a str]) -> Self {
        Self { program: program.to_vec(), ..Self::default() }
    }

    /// A command that sets the scene, such as `prlimit`, then runs vtop or the bare program.
    pub fn under(self, launcher: &[&'a str]) -> Self {
        Self { launcher: launcher.to_vec(), ..self }
    }

    pub fn env(mut self, name: &'a str, value: &'a str) -> Self {
        self.environment.push((name, value));
        self
    }

    pub fn options(self, options: &[&'a str]) -> Self {
        Self { options: options.to_vec(), ..self }
    }

    /// Another copy of the binary.
    pub fn vtop(self, path: &'a str) -> Self {
        Self { vtop: Some(path), ..self }
    }

    pub fn status(self, status: i32) -> Self {
        Self { status, ..self }
    }

    /// Some process dies without closing its trace.
    pub fn cut_short(self) -> Self {
        Self { is_cut_short: true, ..self }
    }

    /// Checks behaviour and the counts that the program states, by default and with `--all`.
    #[track_caller]
    pub fn check(&self) -> [Traced; 2] {
        self.check_in(&Sandbox::new())
    }

    #[track_caller]
    pub fn check_in(&self, sandbox: &Sandbox) -> [Traced; 2] {
        let runs = self.behaves_the_same(sandbox);
        for Traced { mode, finished, report } in &runs {
            finished.assert_counts(report, *mode);
            assert_eq!(report.lost_events, 0, "events were lost by {finished}");
            assert_eq!(report.complete, !self.is_cut_short, "`complete` after {finished}");
        }
        runs
    }

    /// Checks output and exit status alone.
    #[track_caller]
    pub fn behaves_the_same(&self, sandbox: &Sandbox) -> [Traced; 2] {
        let run = |vtop: &[&str]| {
            let words = [&self.launcher, vtop, &self.program].concat();
            sandbox.command(&words).envs(self.environment.iter().copied()).run()
        };
        let alone = run(&[]);
        assert_eq!(alone.status, self.status, "the program fails even without vtop: {alone}");
        Mode::BOTH.map(|mode| {
            let finished = run(&[
                &[self.vtop.unwrap_or(VTOP), "record"],
                mode.options(),
                &self.options,
                &["-o", mode.trace(), "--"],
            ]
            .concat());
            finished.assert_same_as(&alone);
            Traced { mode, finished, report: sandbox.report(mode.trace()) }
        })
    }
}

impl Finished {
    /// Stderr may have vtop's lines besides, and counts that differ from run to run.
    #[track_caller]
    pub fn assert_same_as(&self, alone: &Self) {
        let mut lines = self.stderr.lines();
        let mut own_lines = alone.stderr.lines().filter(|line| !is_statement(line));
        let has_stderr = own_lines.all(|line| lines.any(|traced| traced == line));
        let same = self.status == alone.status && self.stdout == alone.stdout && has_stderr;
        assert!(same, "vtop changed what the program does.\nAlone, {alone}\nTraced, {self}");
    }
}
