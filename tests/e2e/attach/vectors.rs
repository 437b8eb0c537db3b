//! Registers that only some processors have, in a thread that is using them when it is stopped.

use super::Subject;
use super::cycles::{cycle, kill_often};
use crate::harness::{Sandbox, compile, lacks_cpu_flag, lacks_ptrace};

#[test]
fn those_of_sve_outlast_attaching_and_a_killed_collector() {
    if lacks_ptrace() || lacks_cpu_flag("sve") {
        return;
    }
    let sandbox = Sandbox::new();
    let mut subject = Subject::start(&sandbox, &[&compile("gcc -O2 aarch64/keeps_vectors.c")]);
    cycle(&sandbox, subject.pid);
    kill_often(&sandbox, &mut subject, 12);
    assert!(subject.record(&sandbox, "trace", &["", ""]).calls("work") > 0);
    subject.end();
}
