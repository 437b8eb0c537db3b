//! The real screen, driven through a real terminal.

pub mod terminal;

use std::fs;
use std::process::Stdio;

use procfs::process::Process;
use rustix::process::Signal;

use self::terminal::Terminal;
use crate::harness::{Run, Sandbox, compile, wait_for};
use crate::stepped::Stepped;

const STOP_TYPING: &str = "\x1d";

/// `steps.c` under the screen. Its commands are typed into the Output view.
struct Steps {
    terminal: Terminal,
    sandbox: Sandbox,
    pid: u32,
    /// How many commands it has had.
    told: usize,
}

impl Steps {
    fn start() -> Self {
        Self::under("$VTOP -o trace \"$1\"")
    }

    fn under(script: &str) -> Self {
        let sandbox = Sandbox::new();
        let mut terminal = Terminal::run(&sandbox, script, &[&compile("gcc -O2 steps.c")]);
        terminal.see(&["TRACING"]).press("8");
        let pid = wait_for("the program's pid", || answers(&terminal).first().copied());
        terminal.press("1");
        Self { terminal, sandbox, pid, told: 0 }
    }

    /// Returns to the Regions view once the program has answered, with the pid that did.
    fn tell(&mut self, command: &str) -> u32 {
        self.terminal.press(&format!("8i{command}\r")).see(&["TYPING"]);
        self.told += 1;
        let pid = wait_for("an answer", || answers(&self.terminal).get(self.told).copied());
        self.terminal.press(STOP_TYPING).press("1").see(&["REGION"]);
        pid
    }

    fn launcher(&self) -> u32 {
        Process::new(self.pid as i32).unwrap().stat().unwrap().ppid as u32
    }

    fn is_alive(&self) -> bool {
        self.sandbox.processes().any(|process| process.pid as u32 == self.pid)
    }
}

fn attach(sandbox: &Sandbox, pid: u32) -> Terminal {
    Terminal::run(sandbox, "$VTOP --attach $1", &[&pid.to_string()])
}

/// The pids that `steps.c` has printed.
fn answers(terminal: &Terminal) -> Vec<u32> {
    terminal.text().lines().filter_map(|line| line.trim().parse().ok()).collect()
}

#[test]
fn counts_rise_and_space_stops_them_in_the_runtime() {
    let mut steps = Steps::start();
    steps.tell("work 1000");
    steps.terminal.see(&["work", "1,000"]).press(" ").see(&["OFF"]);
    steps.tell("work 500");
    assert_eq!(steps.sandbox.snapshot(steps.pid).calls("work"), 1000);
    steps.terminal.press(" ").see(&["TRACING"]);
    steps.tell("work 234");
    steps.terminal.see(&["work", "1,234"]);
}

#[test]
fn reset_clears_the_screen_but_not_the_trace() {
    let mut steps = Steps::start();
    steps.tell("work 1000");
    steps.terminal.see(&["work", "1,000"]).press("r").see(&["TRACING", "since reset"]);
    steps.tell("work 777");
    steps.terminal.see(&["work", "777"]).press("8iexit 3\r").see(&["EXITED 3"]).see_no("TYPING");
    steps.terminal.press("q").see_status(3).see(&["exited with status 3"]);
    assert_eq!(steps.sandbox.report("trace").calls("work"), 1777);
}

#[test]
fn every_view_shows_the_run() {
    let mut steps = Steps::start();
    steps.tell("spin 300");
    steps.tell("work 1000");
    let terminal = &mut steps.terminal;
    terminal.see(&["work", "1,000"]).press("/spin\r\r").see(&["Every call was"]);
    terminal.see(&["main", "1"]).press("2").see(&["CALL TREE"]).see(&["spin", "1"]);
    terminal.press("v").see(&["Callees hang below"]).press("/\x15\r3=");
    wait_for("main's block", || terminal.text().contains("▏main").then_some(()));
    terminal.press("4").see(&["steps", &steps.pid.to_string()]);
    terminal.press("6").see(&["GPU"]).see_no("THREAD").press("?").see(&["keys of this view"]);
    terminal.resize(40, 10);
    terminal.see(&["40x10;"]);
}

#[test]
fn a_frozen_display_stands_still_while_the_program_is_traced() {
    let mut steps = Stepped::record(&[]);
    let mut terminal = attach(&steps.sandbox, steps.pid);
    steps.step("work 1000");
    terminal.see(&["work", "1,000"]).press("f").see(&["FROZEN"]);
    steps.step("work 234");
    // The status is never frozen, so it tells when the later calls have reached the screen.
    steps.ctl("pause");
    terminal.see(&["OFF"]).see(&["work", "1,000"]).press("f").see(&["work", "1,234"]);
}

#[test]
fn an_attached_screen_leaves_the_program_alone() {
    let mut steps = Stepped::record(&[]);
    let mut terminal = attach(&steps.sandbox, steps.pid);
    terminal.see(&["TRACING"]).press("8").see(&["its own terminal."]).press("q").see_status(0);

    let mut terminal = attach(&steps.sandbox, steps.pid);
    terminal.see(&["TRACING"]);
    let attaches =
        |it: &Process| it.cmdline().is_ok_and(|words| words.contains(&"--attach".into()));
    let screen = steps.sandbox.processes().find(attaches).unwrap();
    steps.sandbox.signal(screen.pid as u32, Signal::TERM);
    terminal.see_status(0);
    steps.step("work 5");
    assert_eq!(steps.snapshot().calls("work"), 5);
}

#[test]
fn the_picker_attaches_to_a_traced_process() {
    let sandbox = Sandbox::new();
    let program = sandbox.path("steps").into_os_string().into_string().unwrap();
    fs::copy(compile("gcc -O2 steps.c"), &program).unwrap();
    let mut steps = sandbox.record(&[], "trace", &[&program]).start();
    let pid = steps.ask("work 1000");
    let mut terminal = Terminal::run(&sandbox, "$VTOP", &[]);
    terminal.see(&["ATTACH"]).press(&format!("/{pid} {program}\r")).see(&["1-1 of 1"]);
    terminal.see(&[&pid, "yes, traced"]).press("\r").see(&["TRACING"]).press("q").see_status(0);
}

#[test]
fn quitting_with_y_kills_the_program() {
    let mut steps = Steps::start();
    steps.terminal.press("q").see(&[&format!("Kill steps ({})?", steps.pid)]).press("y");
    steps.terminal.see_status(128 + libc::SIGTERM);
    assert!(!steps.is_alive());
}

#[test]
fn a_program_that_is_left_running_can_be_typed_into_again() {
    let mut steps = Steps::start();
    steps.terminal.press("qn").see_status(0);
    steps.terminal = attach(&steps.sandbox, steps.pid);
    steps.terminal.see(&["OFF"]).press(" ").see(&["TRACING"]);
    steps.tell("work 321");
    steps.terminal.see(&["work", "321"]);
}

#[test]
fn sigterm_goes_on_to_the_program_and_the_terminal_comes_back() {
    let mut steps = Steps::start();
    steps.sandbox.signal(steps.launcher(), Signal::TERM);
    steps.terminal.see_status(128 + libc::SIGTERM);
    assert!(!steps.is_alive());
}

#[test]
fn a_fatal_signal_gives_the_terminal_back_and_spares_the_program() {
    let mut steps = Steps::under("ulimit -c 0; $VTOP -o trace \"$1\"");
    steps.sandbox.signal(steps.launcher(), Signal::SEGV);
    steps.terminal.see_status(128 + libc::SIGSEGV);
    assert!(steps.is_alive());
}

#[test]
fn ctrl_z_gives_the_terminal_back_until_vtop_is_continued() {
    let mut steps = Steps::under("$VTOP -o trace \"$1\"; echo suspended; read line; fg");
    steps.terminal.press("\x1a").see(&["suspended"]).assert_given_back();
    steps.terminal.press("\r").see(&["TRACING"]);
    steps.tell("work 1000");
    steps.terminal.see(&["work", "1,000"]);
}

#[test]
fn a_closed_terminal_hangs_up_the_program() {
    let sandbox = Sandbox::new();
    // `script` holds the only master of the terminal that vtop is on.
    let line = format!("exec {} -o trace {}", crate::harness::VTOP, compile("gcc -O2 steps.c"));
    let mut command = sandbox.command(&["script", "-qc", &line, "screen.log", "--flush"]);
    let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let log = || {
        String::from_utf8_lossy(&fs::read(sandbox.path("screen.log")).unwrap_or_default())
            .into_owned()
    };
    wait_for("the screen", || log().contains("TRACING").then_some(()));
    holder.kill().unwrap();
    holder.wait().unwrap();
    wait_for("everything to end", || sandbox.processes().next().is_none().then_some(()));
}

#[test]
fn the_program_and_its_trace_go_on_when_the_screen_is_killed() {
    let mut steps = Steps::start();
    steps.tell("work 1000");
    steps.sandbox.signal(steps.launcher(), Signal::KILL);
    steps.terminal = attach(&steps.sandbox, steps.pid);
    steps.terminal.see(&["TRACING"]);
    steps.tell("work 234");
    steps.terminal.press("8iexit\r").see(&["EXITED 0"]).see_no("TYPING").press("q").see_status(0);
    assert_eq!(steps.sandbox.report("trace").calls("work"), 1234);
}

#[test]
fn the_last_figures_stay_when_the_collector_is_killed() {
    let mut steps = Stepped::record(&[]);
    let mut terminal = attach(&steps.sandbox, steps.pid);
    steps.step("work 1000");
    terminal.see(&["work", "1,000"]);
    steps.sandbox.signal(steps.sandbox.collector().pid as u32, Signal::KILL);
    terminal.see(&["NO COLLECTOR"]).see(&["work", "1,000"]).press("q").see_status(0);
}

#[test]
fn a_launched_program_gets_the_real_terminal_when_the_collector_is_killed() {
    let mut steps = Steps::start();
    steps.sandbox.signal(steps.sandbox.collector().pid as u32, Signal::KILL);
    steps.terminal.see(&["untraced"]).press("work 5\r").see(&[&steps.pid.to_string()]);
    steps.terminal.press("exit 3\r").see_status(3);
}

#[test]
fn a_detached_program_gets_the_real_terminal() {
    let mut steps = Steps::start();
    steps.sandbox.vtop(&["ctl", &steps.pid.to_string(), "detach"]).succeed();
    steps.terminal.see(&["untraced"]);
    steps.terminal.press("exit 3\r").see_status(3);
}

#[test]
fn children_outlive_the_program() {
    let sandbox = Sandbox::new();
    let script = "(until [ -e go ]; do sleep 0.01; done; touch seen) &";
    let mut terminal = Terminal::run(&sandbox, "$VTOP sh -c \"$1\"", &[script]);
    terminal.see(&["EXITED 0"]);
    fs::write(sandbox.path("go"), "").unwrap();
    wait_for("the child", || sandbox.path("seen").exists().then_some(()));
}

#[test]
fn a_program_may_close_its_terminal_and_open_it_again() {
    let sandbox = Sandbox::new();
    let script = "exec <&- >&- 2>&-; sleep 0.2; seq 50000 > /dev/tty";
    let mut terminal = Terminal::run(&sandbox, "$VTOP sh -c \"$1\"", &[script]);
    terminal.see(&["EXITED 0"]).press("8").see(&["50000"]);
}

#[test]
fn ctrl_c_ends_a_script_that_records() {
    let sandbox = Sandbox::new();
    let script = "for i in 1 2; do $0 record -o $i sh -c 'echo ready; exec sleep 99'; done";
    let outer = "trap : INT; bash -c \"$1\" $VTOP";
    let mut terminal = Terminal::run(&sandbox, outer, &[script]);
    terminal.see(&["ready"]).press("\x03").see_status(130);
    assert!(!sandbox.path("2").exists());
}

#[test]
fn the_programs_last_words_outlast_the_screen() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::run(&sandbox, "$VTOP cat no-such-file", &[]);
    terminal.see(&["EXITED 1"]).see(&["Output*"]).press("q").see_status(1);
    terminal.see(&["cat: no-such-file: No such file or directory"]);
}

#[test]
fn redirected_streams_are_the_programs_own() {
    let sandbox = Sandbox::new();
    let bytes: Vec<u8> = (0..=255).collect();
    fs::write(sandbox.path("in"), &bytes).unwrap();
    let mut terminal = Terminal::run(&sandbox, "$VTOP cat <in >out", &[]);
    terminal.see(&["EXITED 0"]).press("q").see_status(0);
    assert_eq!(fs::read(sandbox.path("out")).unwrap(), bytes);
}

#[test]
fn the_scope_narrows_to_one_process() {
    let mut steps = Steps::start();
    steps.tell("work 1000");
    let child = steps.tell("fork").to_string();
    steps.tell("work 234");
    steps.terminal.see(&["work", "1,234"]).press("p").see(&["process steps", &child]);
    steps.terminal.press("jj\r").see(&["vtop", "process steps", &child]).see(&["work", "234"]);
}

#[test]
fn escape_sequences_in_names_stay_text() {
    let sandbox = Sandbox::new();
    let name = "./a\x1b[2Jb";
    fs::copy(compile("gcc -O2 steps.c"), sandbox.path(name)).unwrap();
    let mut terminal = Terminal::run(&sandbox, "$VTOP -o trace \"$1\"", &[name]);
    terminal.see(&["vtop", r"a\x1b[2Jb"]).press("4").see(&[">", r"a\x1b[2Jb"]);
}

#[test]
fn the_programs_terminal_answers_queries_and_follows_the_size() {
    let sandbox = Sandbox::new();
    let program = r#"stty -echo; printf 'ab\033[6n'; read -rdR at; echo " at ${at#*[}"
                     trap 'stty size' WINCH; stty size; while :; do sleep 0.1; done"#;
    let mut terminal = Terminal::run(&sandbox, "$VTOP bash -c \"$1\"", &[program]);
    terminal.see(&["TRACING"]).press("8").see(&["ab at 1;3"]).see(&["25 100"]).resize(90, 20);
    terminal.see(&["15 90"]);
}

#[test]
fn no_color_and_the_c_locale_give_plain_ascii() {
    let mut steps = Steps::under("NO_COLOR=1 LC_ALL=C $VTOP -o trace \"$1\"");
    steps.tell("work 1000");
    let screen = steps.terminal.see(&["work", "1,000"]).screen();
    assert!(screen.contents().is_ascii());
    assert!(screen.cell(1, 3).unwrap().inverse(), "the active tab stands out");
    let mut cells = (0..30).flat_map(|row| (0..100).map(move |column| (row, column)));
    assert!(
        cells
            .all(|(row, column)| screen.cell(row, column).unwrap().fgcolor()
                == vt100::Color::Default)
    );
}

#[test]
fn a_trace_replays_in_the_same_views() {
    let sandbox = Sandbox::new();
    let mut steps = sandbox.record(&[], "trace", &[&compile("gcc -O2 steps.c")]).start();
    steps.send("work 1000\nspin 50");
    steps.finish();
    sandbox.wait_for_collectors();
    let mut terminal = Terminal::run(&sandbox, "$VTOP view trace", &[]);
    terminal.see(&["REPLAY"]).see(&["work", "1,000"]).press("3=");
    wait_for("main's block", || terminal.text().contains("▏main").then_some(()));
    terminal.press("q").see_status(0);
}

#[test]
fn a_replay_has_the_programs_output() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::run(&sandbox, "$VTOP -o trace echo last words", &[]);
    terminal.see(&["EXITED 0"]).press("q").see_status(0);
    let mut terminal = Terminal::run(&sandbox, "$VTOP view trace", &[]);
    terminal.see(&["REPLAY"]).press("8").see_no("REGION");
    wait_for("the output", || {
        terminal.text().lines().any(|it| it.trim() == "last words").then_some(())
    });
}

#[test]
fn the_editor_gets_the_terminal_its_keys_and_its_ctrl_c() {
    let sandbox = Sandbox::new();
    fs::write(
        sandbox.path("my editor"),
        r#"echo "editing $1 ${2##*/}"; read it; echo "got $it"; read it"#,
    )
    .unwrap();
    let script = r#"EDITOR="sh 'my editor'" $VTOP -o trace "$1""#;
    let mut terminal = Terminal::run(&sandbox, script, &[&compile("gcc -O2 -g steps.c")]);
    let source =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/steps.c")).unwrap();
    let line = source.lines().position(|line| line.starts_with("int main(")).unwrap() + 1;
    terminal
        .see(&["TRACING"])
        .press("/main\r")
        .see(&["main", &format!("steps.c:{line}")])
        .see(&["1-1 of"]);
    terminal.press("\r").see(&[&line.to_string(), "int"]).press("e");
    terminal.see(&[&format!("editing +{line} steps.c")]).assert_given_back();
    terminal.press("q1\r").see(&["got q1"]).press("\x03").see(&["TRACING"]);
    terminal.press("8iexit 3\r").see(&["EXITED 3"]);
}

#[test]
fn a_range_of_a_live_run_has_only_its_own_calls() {
    let mut steps = Steps::start();
    steps.tell("work 1000");
    steps.terminal.see(&["work", "1,000"]);
    steps.tell("spin 600");
    steps.terminal.see(&["spin", "1"]).press("3").see(&["BUSY"]).press("[").see(&["RANGE"]);
    steps.terminal.press("1").see(&["REGION"]).see_no("1,000").press("w").see(&["work", "1,000"]);
}

#[test]
fn locks_files_and_the_heap_are_on_the_screen() {
    let sandbox = Sandbox::new();
    let program = compile("gcc -O2 -pthread -fexceptions locks.c");
    sandbox.record(&[], "trace", &[&program, "waits"]).run();
    sandbox.wait_for_collectors();
    let mut terminal = Terminal::run(&sandbox, "$VTOP view trace", &[]);
    terminal.see(&["REPLAY"]).press("4").see(&["mutex", "lock_mutex for unlock_mutex"]);
    terminal
        .press("5")
        .see(&["HISTORY"])
        .see(&["files:"])
        .press(&"j".repeat(40))
        .see(&["heap-bytes"]);
    terminal.press("q").see_status(0);
}
