//! A process in other namespaces, of another user, or under a filter.

use procfs::process::Process;

use super::{Recording, Subject};
use crate::harness::{AS_NOBODY, Run, Sandbox, VTOP, compile, lacks_root};

/// A root with nothing but libc, the program and `/proc`, and read-only at that.
const OWN_ROOT: &str =
    "for file in $(ldd steps | grep -o '/[^ ]*'); do install -D $file root$file; done
    cp steps root; mkdir root/proc; mount --bind root root; mount -t proc proc root/proc
    mount -o remount,bind,ro root; exec chroot root /steps";

fn open_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy(&compile("gcc -O2 steps.c"), "steps");
    sandbox.shell("chmod 777 .").succeed();
    sandbox
}

/// `vtop` is the start of the command that attaches.
fn is_counted(sandbox: &Sandbox, launcher: &[&str], vtop: &[&str]) {
    let mut steps = Subject::start(sandbox, launcher);
    let first = Process::new(steps.program.pid() as i32).unwrap().task_main_thread().unwrap();
    let pid = first.children().unwrap().pop().unwrap_or(steps.program.pid()).to_string();
    for trace in ["first", "second"] {
        let words = [vtop, &["record", "--attach", &pid, "-o", trace]].concat();
        let recording = Recording::of(sandbox, sandbox.command(&words).start(), trace);
        ["work 500", "fork", "work 20", "exit"]
            .iter()
            .for_each(|line| drop(steps.program.ask(line)));
        let report = recording.end();
        assert_eq!(report.calls("work"), 520, "{:?}", report.notices);
    }
    steps.end();
}

#[test]
fn a_container_with_its_own_root_pids_and_network() {
    if !lacks_root() {
        let launcher = ["unshare", "--mount", "--pid", "--net", "--fork", "sh", "-ec", OWN_ROOT];
        is_counted(&open_sandbox(), &launcher, &[VTOP]);
    }
}

#[test]
fn a_container_without_root() {
    if lacks_root() {
        return;
    }
    let unshare = ["unshare", "--map-root-user", "--mount", "--pid", "--net", "--fork"];
    let launcher = [&AS_NOBODY[..], &unshare, &["sh", "-ec", OWN_ROOT]].concat();
    is_counted(&open_sandbox(), &launcher, &[VTOP]);
    let sandbox = open_sandbox();
    let vtop = sandbox.copy(VTOP, "vtop");
    is_counted(
        &sandbox,
        &launcher,
        &[&AS_NOBODY[..], &["env", "-u", "XDG_CACHE_HOME", &vtop]].concat(),
    );
}

#[test]
fn another_users_process() {
    if !lacks_root() {
        is_counted(&open_sandbox(), &[&AS_NOBODY[..], &["./steps"]].concat(), &[VTOP]);
    }
}

#[test]
fn a_seccomp_filter_that_allows_what_vtop_does() {
    if !lacks_root() {
        is_counted(
            &open_sandbox(),
            &[&compile("gcc -O2 under_seccomp.c"), "reboot", "./steps"],
            &[VTOP],
        );
    }
}
