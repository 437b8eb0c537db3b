//! What looks for vtop only as it starts goes on unharmed, and a notice says what is missing.

use super::Subject;
use crate::harness::java::JDKS;
use crate::harness::{Run, Sandbox, compile, lacks_ptrace};

#[test]
fn the_user_api() {
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let program = compile("gcc -O2 -I../../assets/include steps.c marked.c");
    for (program, uses_api) in [(program, true), (compile("gcc -O2 steps.c"), false)] {
        let mut steps = Subject::start(&sandbox, &[&program]);
        let report = steps.record(&sandbox, &uses_api.to_string(), &["work 7"]);
        assert_eq!(report.calls("work"), 7);
        assert_eq!(report.notices.iter().any(|it| it.contains("vtop's API")), uses_api);
        steps.end();
    }
}

#[test]
fn a_java_machine() {
    const ECHO: &str = "class Echo { public static void main(String[] none) throws Exception {
        var lines = new java.io.BufferedReader(new java.io.InputStreamReader(System.in));
        do { System.gc(); System.out.println(ProcessHandle.current().pid()); }
        while (lines.readLine() != null); } }";
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("Echo.java"), ECHO).unwrap();
    sandbox.command(&["javac", "Echo.java"]).succeed();
    for (trace, jdk) in ["old", "current"].into_iter().zip(JDKS) {
        let mut java = Subject::start(&sandbox, &[&format!("{jdk}/java"), "Echo"]);
        let report = java.record(&sandbox, trace, &["", ""]);
        report.assert_notice("Java's methods");
        assert!(report.calls("write") >= 2, "{:?}", report.notices);
        java.program.ask("");
        java.end();
    }
}
