//! The screen, through a real terminal: how soon it answers, and what it costs.

use std::thread::sleep;
use std::time::{Duration, Instant};

use procfs::process::Process;

use crate::figures::{Figure, at_most};
use crate::harness::{VTOP, compile};
use crate::measure::{Bench, TRACE, Way, reap_orphans};
use crate::terminal::Terminal;

const FRAME_MS: f64 = 1000.0 / 60.0;
const PATIENCE: Duration = Duration::from_secs(60);

/// Each key, and what only its answer shows.
const KEYS: [(&str, &str); 22] = [
    (">", "▾SELF%"),
    (">", "▾TOTAL"),
    (">", "▾CALLS"),
    ("<<<<", "▴REGION"),
    (">", "▾SELF "),
    ("\x1b[F", "-100,0"),
    ("\x1b[H", "─ 1-"),
    ("/m", "/m"),
    ("e", "/me"),
    ("\x15\r", "Space trace off  r reset"),
    ("\r", "callers"),
    ("2", "CALL TREE"),
    ("v", "Callees hang"),
    ("v", "CALL TREE"),
    ("3", "a cell"),
    ("4", "THREAD"),
    ("p", "show the figures of"),
    ("5", "COUNTER"),
    ("f", "FROZEN"),
    ("f", "f freeze"),
    ("?", "keys of this view"),
    ("1", "REGION"),
];

/// The milliseconds from the keys until the screen's text passes `test`.
fn answer_ms(terminal: &mut Terminal, keys: &str, test: impl Fn(&str) -> bool) -> f64 {
    let start = Instant::now();
    terminal.press(keys);
    while !test(&terminal.text()) {
        assert!(start.elapsed() < PATIENCE, "{keys:?} got no answer");
        sleep(Duration::from_micros(200));
    }
    start.elapsed().as_secs_f64() * 1e3
}

fn screen_process(bench: &Bench) -> Process {
    let is_screen = |words: Vec<String>| words[0] == VTOP && words[1] != "collect";
    bench.sandbox.processes().find(|it| it.cmdline().is_ok_and(is_screen)).unwrap()
}

fn percent_of_a_core(bench: &Bench) -> f64 {
    let screen = screen_process(bench);
    let cpu_ns = || -> u64 {
        screen.tasks().unwrap().flatten().map(|it| it.schedstat().unwrap().sum_exec_runtime).sum()
    };
    let (before_ns, start) = (cpu_ns(), Instant::now());
    sleep(Duration::from_millis(bench.size(6000)));
    100.0 * (cpu_ns() - before_ns) as f64 / start.elapsed().as_nanos() as f64
}

fn close(mut terminal: Terminal, keys: &str) {
    answer_ms(&mut terminal, keys, |text| text.contains("[status"));
    drop(terminal);
    reap_orphans();
}

fn watch(bench: &Bench, program: &[&str]) -> Terminal {
    bench.clear();
    let script = format!("XDG_CACHE_HOME=$PWD/cache $VTOP -o {TRACE} \"$@\"");
    Terminal::run(&bench.sandbox, &script, program)
}

pub fn live(bench: &Bench) {
    let mut terminal = watch(bench, &[&compile("gcc -O2 -pthread bench/crowd.c"), "1000"]);
    answer_ms(&mut terminal, "", |text| {
        text.contains("1,000 threads") && text.contains(" of 100,0")
    });
    let mut all_ms = vec![Vec::new(); KEYS.len()];
    for _ in 0..bench.rounds {
        for ((keys, answer), ms) in KEYS.iter().zip(&mut all_ms) {
            sleep(Duration::from_millis(70));
            ms.push(answer_ms(&mut terminal, keys, |text| text.contains(answer)));
        }
    }
    for ((keys, answer), ms) in KEYS.iter().zip(&all_ms) {
        println!("{:<10} {answer:<26} {} ms", format!("{keys:?}"), Figure::from_iter(ms.clone()));
    }
    let slowest = all_ms.iter().map(|ms| Figure::from_iter(ms.clone()).median).fold(0.0, f64::max);
    at_most("100,000 regions, 1,000 threads: ms for the slowest key", slowest, FRAME_MS.floor());
    println!("The screen then takes {:.1}% of a core.", percent_of_a_core(bench));
    close(terminal, "qy");

    let calls = compile("gcc -O2 bench/calls.c");
    let mut terminal = watch(bench, &[&calls, "indirect", &i64::MAX.to_string()]);
    for (keys, view) in [("1", "REGION"), ("3", "a cell")] {
        answer_ms(&mut terminal, keys, |text| text.contains(view));
        at_most(
            &format!("view {keys} of a busy program: % of a core"),
            percent_of_a_core(bench),
            2.0,
        );
    }
    close(terminal, "qy");

    let count = bench.size(500_000_000).to_string();
    let program = [calls.as_str(), "indirect", &count];
    let slowdown = |_| {
        bench.run(Way::Default, &program);
        let recorded_ns = bench.report().region("main").total_ns;
        let mut terminal = watch(bench, &program);
        terminal.see(&["EXITED 0"]);
        close(terminal, "q");
        bench.report().region("main").total_ns as f64 / recorded_ns as f64
    };
    let slowdown: Figure = (0..bench.rounds).map(slowdown).collect();
    println!("A program takes {slowdown} times as long under the screen as under record.");
}

pub fn replay(bench: &Bench) {
    let program = compile("gcc -O2 bench/calls.c");
    let [small, large] = [1_000_000, 1_000_000_000].map(|calls| {
        let calls = bench.size(calls);
        bench.run(Way::All, &[&program, "recursive", &calls.to_string()]);
        assert!(bench.report().region("tree").timed_calls >= calls);
        let open = || {
            let mut terminal = Terminal::run(&bench.sandbox, "read go; $VTOP view $1", &[TRACE]);
            sleep(Duration::from_millis(50));
            (answer_ms(&mut terminal, "\r", |text| text.contains(" tree ")), terminal)
        };
        let time = |_| {
            let (ms, terminal) = open();
            close(terminal, "q");
            ms
        };
        let opening: Figure = (0..bench.rounds).map(time).collect();
        let (_, mut terminal) = open();
        let zooming = zoom_to_a_call(&mut terminal);
        let peak_mb = screen_process(bench).status().unwrap().vmhwm.unwrap() as f64 * 1024.0 / 1e6;
        close(terminal, "q");
        println!(
            "{calls:>10} calls: {opening} ms to open, {zooming} ms a zoom step, {peak_mb:.0} MB"
        );
        (opening.median, peak_mb)
    });
    at_most("a thousand times the calls: times as long to open", large.0 / small.0, 3.0);
    at_most("MB resident after zooming from the whole run to a call", large.1, 300.0);
    bench.clear();
}

/// The scale on the screen changes once the trace has been read for it.
fn zoom_to_a_call(terminal: &mut Terminal) -> Figure {
    let scale = |text: &str| Some(text.lines().find(|it| it.contains("a cell"))?[..16].to_owned());
    let mut steps_ms = vec![answer_ms(terminal, "3", |text| text.contains("▏main"))];
    terminal.press("H");
    while let Some(before) = scale(&terminal.text()).filter(|it| !it.starts_with(" 1ns")) {
        steps_ms.push(answer_ms(terminal, "+", |text| scale(text).is_some_and(|it| it != before)));
    }
    steps_ms.into_iter().collect()
}
