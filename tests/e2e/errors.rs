//! Mistakes get one line that names the cause, and change nothing.

use crate::harness::{Run, Sandbox, compile};
use crate::stepped::Stepped;

#[track_caller]
fn refuses(sandbox: &Sandbox, arguments: &[&str], cause: &[&str]) -> i32 {
    let files_before = sandbox.shell("ls -A").succeed();
    let finished = sandbox.vtop(arguments).run();
    assert!(finished.status != 0 && finished.stdout.is_empty(), "{finished}");
    assert_eq!(finished.stderr.lines().count(), 1, "{finished}");
    assert!(cause.iter().all(|word| finished.stderr.contains(word)), "{cause:?}: {finished}");
    assert_eq!(sandbox.shell("ls -A").succeed(), files_before, "{finished}");
    finished.status
}

#[test]
fn a_missing_program() {
    let sandbox = Sandbox::new();
    assert_eq!(refuses(&sandbox, &["record", "--", "no-such-program"], &["no-such-program"]), 127);
    assert_eq!(refuses(&sandbox, &["./no/such/program"], &["./no/such/program"]), 127);
    refuses(&sandbox, &["record"], &[]);
}

#[test]
fn a_file_that_is_no_program() {
    let sandbox = Sandbox::new();
    refuses(&sandbox, &["record", "--", "/etc/passwd"], &["/etc/passwd", "denied"]);
    assert_eq!(refuses(&sandbox, &["record", "--", "/etc"], &["/etc"]), 126);
}

#[test]
fn a_script_whose_interpreter_is_missing() {
    let sandbox = Sandbox::new();
    sandbox.shell("echo '#!/no/such/shell' > script; chmod +x script").succeed();
    let words = ["./script", "interpreter", "/no/such/shell"];
    assert_eq!(refuses(&sandbox, &["record", "-o", "trace", "./script"], &words), 127);
    assert!(!sandbox.path("trace").exists());
}

#[test]
fn a_bad_option() {
    let sandbox = Sandbox::new();
    refuses(&sandbox, &["--no-such-option", "echo"], &["--no-such-option"]);
    refuses(&sandbox, &["--resources=off", "--mark-allocations=1MiB", "echo"], &["--resources=on"]);
    refuses(&sandbox, &["--mark-allocations", "big", "echo"], &["--mark-allocations", "a size"]);
    refuses(&sandbox, &["record", "--budget", "3", "--", "echo"], &["--budget", "1MiB"]);
    refuses(
        &sandbox,
        &["record", "--sample-rate", "fast", "--", "echo"],
        &["--sample-rate", "fast"],
    );
    refuses(&sandbox, &["report", ".", "--format", "xml"], &["xml"]);
    refuses(&sandbox, &["ctl", "x", "pause"], &["x"]);
    refuses(&sandbox, &["record", "--duration", "1s", "--", "echo"], &["--duration"]);
}

#[test]
fn an_output_directory_that_holds_something() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir taken; echo mine > taken/file").succeed();
    refuses(&sandbox, &["record", "-o", "taken", "--", "echo"], &["taken"]);
    refuses(&sandbox, &["record", "-o", "taken/file", "--", "echo"], &["taken/file"]);
    assert_eq!(sandbox.shell("cat taken/*").succeed(), "mine\n");
}

#[test]
fn an_output_directory_that_another_run_is_writing() {
    let mut steps = Stepped::record(&[]);
    refuses(
        &steps.sandbox,
        &["record", "-o", "trace", "--", &compile("gcc -O2 hello.c")],
        &["trace"],
    );
    steps.step("work 3");
    assert_eq!(steps.report().calls("work"), 3);
}

#[test]
fn an_output_directory_that_cannot_be_made() {
    refuses(&Sandbox::new(), &["record", "-o", "/proc/trace", "--", "echo"], &["/proc/trace"]);
}

#[test]
fn a_pid_without_the_runtime() {
    let steps = Stepped::start(|sandbox, steps| sandbox.command(&[steps]).start());
    let pid = steps.pid.to_string();
    refuses(&steps.sandbox, &["ctl", &pid, "pause"], &[&pid]);
    refuses(&steps.sandbox, &["--attach", &pid], &[&pid]);
    assert_eq!(steps.end().0.status, 0);
}

#[test]
fn a_pid_that_no_process_can_have() {
    refuses(&Sandbox::new(), &["ctl", "99999999", "snapshot"], &["99999999"]);
}

#[test]
fn a_directory_that_is_no_trace() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir photos; touch photos/cat").succeed();
    refuses(&sandbox, &["report", "photos"], &["photos", "trace"]);
    refuses(&sandbox, &["report", "missing"], &["missing"]);
}
