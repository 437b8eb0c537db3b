//! `vtop doctor`: what works on this machine, what does not, and the remedy.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use rustix::fs::Access;
use vtop_collector::machine::{self, Sampling, how_to_allow_perf};

use crate::cache::{self, Cache};
use crate::report;
use crate::text::Charset;

const CELLS: usize = 80;

/// Each has its sentences: what was found, what follows, and what to do.
enum Health {
    Works(String),
    Limited(String),
    Broken(String),
}
use Health::{Broken, Limited, Works};

pub fn run() -> anyhow::Result<()> {
    let checks = [
        ("runtime", runtime()),
        ("sockets", sockets()),
        ("tracing", tracing()),
        ("attaching", attaching()),
        ("traces", traces()),
        ("sampling", sampling()),
        ("counters", counters()),
        ("clock", clock()),
    ];
    let mut text = String::new();
    for (subject, health) in &checks {
        let (verdict, sentences) = match health {
            Works(sentences) => ("ok", sentences),
            Limited(sentences) => ("limited", sentences),
            Broken(sentences) => ("BROKEN", sentences),
        };
        let head = format!("{subject:10}{verdict:9}");
        let indent = " ".repeat(head.len());
        let options = textwrap::Options::new(CELLS)
            .initial_indent(&head)
            .subsequent_indent(&indent)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        text += &(textwrap::fill(&Charset::from_locale().escape(sentences), options) + "\n");
    }
    report::check_printed(io::stdout().write_all(text.as_bytes()))?;
    let is_broken = checks.iter().any(|(_, health)| matches!(health, Broken(_)));
    anyhow::ensure!(!is_broken, "programs cannot be traced here until that is mended");
    Ok(())
}

fn runtime() -> Health {
    match Cache::install() {
        Ok(cache) => Works(cache.library().display().to_string()),
        Err(error) => Broken(format!("{error:#}")),
    }
}

fn sockets() -> Health {
    match vtop_shared::socket::directory() {
        Ok(directory) => Works(directory.display().to_string()),
        Err(error) => Broken(format!("{error}. Remove it, or make /tmp writable.")),
    }
}

/// Traces the shell, which is the one program that is sure to be here.
fn tracing() -> Health {
    let trial = cache::own_binary().and_then(|vtop| {
        let mut command = Command::new(vtop);
        command.args(["record", "--no-trace", "--", "/bin/sh", "-c", ":"]);
        Ok(command.env_remove("VTOP_PAUSED").stdin(Stdio::null()).output()?)
    });
    let summary = match trial {
        Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
        Err(error) => format!("{error:#}"),
    };
    let calls = summary.lines().find_map(|line| Some(line.split_once(" calls   ")?.0));
    match calls.filter(|&calls| calls != "0") {
        Some(calls) => Works(format!("A trial run counted {calls} calls.")),
        None => Broken(format!("A trial run counted nothing: {}", summary.replace('\n', " "))),
    }
}

/// Attaches to a shell that waits for its input.
fn attaching() -> Health {
    if let Some(remedy) = vtop_collector::attach::yama_remedy() {
        return Limited(format!("Yama forbids it: {remedy}."));
    }
    let trial = cache::own_binary().and_then(|vtop| {
        let mut shell =
            Command::new("/bin/sh").args(["-c", "read x"]).stdin(Stdio::piped()).spawn()?;
        let mut command = Command::new(vtop);
        command.args([
            "record",
            "--no-trace",
            "--duration=1ms",
            "--attach",
            &shell.id().to_string(),
        ]);
        let output = command.stdin(Stdio::null()).output();
        shell.wait()?;
        Ok(output?)
    });
    let fault = match trial {
        Ok(output) => (String::from_utf8_lossy(&output.stderr).lines())
            .find(|line| !output.status.success() || line.contains("are not counted"))
            .map(|line| line.trim_start_matches("vtop: ").into()),
        Err(error) => Some(format!("{error:#}")),
    };
    fault.map_or_else(|| Works("A running process was patched and restored.".into()), Limited)
}

fn traces() -> Health {
    match rustix::fs::access(".", Access::WRITE_OK) {
        Ok(()) => Works("The current directory is writable.".into()),
        Err(error) => Limited(format!(
            "The current directory is not writable: {error}. Use -o DIR or --no-trace."
        )),
    }
}

fn sampling() -> Health {
    match machine::sampling() {
        Ok(Sampling::WithKernel) => Works("perf samples stacks, in the kernel too.".into()),
        Ok(Sampling::UserOnly) => Limited(format!(
            "perf samples stacks, but not during system calls. {}",
            how_to_allow_perf(1)
        )),
        Err(error) => Limited(format!(
            "perf is not available: {error}. Counts stay exact, but the times of frequent calls \
             are scaled from those that were timed. {}",
            how_to_allow_perf(2)
        )),
    }
}

fn counters() -> Health {
    match machine::hardware_counters() {
        Ok(()) => Works("The processor's hardware counters can be read.".into()),
        Err(error) => Limited(format!(
            "{} Counts and times do not need them.",
            machine::why_no_counters(&error)
        )),
    }
}

fn clock() -> Health {
    if machine::counter_is_stable() {
        Works("The processor's time stamp counter is stable.".into())
    } else {
        Limited(
            "The kernel does not trust the processor's time stamp counter, so timing a call costs \
             more. `dmesg | grep clocksource` says why."
                .into(),
        )
    }
}
