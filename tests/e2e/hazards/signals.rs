//! The program's signals, and those of its terminal.

use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::{Case, Mode, Run, Sandbox, compile, wait_for};
use crate::stepped::Stepped;

const SIGNALS: &str = "gcc -O2 signals.c";

scenarios!(compile(SIGNALS) =>
    handlers_interrupt_probes_and_malloc,
    its_own_profiling_timer,
    its_own_fault_handler,
    a_signal_that_every_thread_blocks,
    no_call_is_interrupted,
    prints_its_dispositions,
);

scenarios!(compile("gcc -O2 interrupted.c") =>
    a_handler_reenters_at_any_instruction,
    a_handler_unwinds_from_any_instruction,
);

#[test]
fn ignored_and_blocked_signals_are_inherited() {
    Case::new(&[&compile(SIGNALS), "prints_its_dispositions"])
        .under(&["env", "--ignore-signal=HUP,INT,QUIT,PIPE", "--block-signal=USR1,TERM"])
        .check();
}

#[test]
fn an_ignored_sigchld_does_not_hide_the_exit_status() {
    Case::new(&["grep", "SigIgn", "/proc/self/status", "/no/such/file"])
        .under(&["env", "--ignore-signal=CHLD"])
        .status(2)
        .behaves_the_same(&Sandbox::new());
}

/// As a terminal does.
fn signal_group(leader: u32, signal: Signal) {
    kill_process_group(Pid::from_raw(leader as i32).unwrap(), signal).unwrap();
}

#[test]
fn ctrl_c_ends_the_program_and_not_the_trace() {
    for mode in Mode::BOTH {
        let mut steps = Stepped::record(mode.options());
        steps.step("work 5000");
        signal_group(steps.launcher(), Signal::INT);
        let (finished, sandbox) = steps.end();
        assert_eq!(finished.status, 130, "{finished}");
        assert_eq!(sandbox.report("trace").calls("work"), 5000);
    }
}

#[test]
fn a_program_that_handles_ctrl_c_or_a_hangup_is_traced_to_its_end() {
    for (mode, signal) in
        [(Mode::Default, Signal::INT), (Mode::All, Signal::QUIT), (Mode::Default, Signal::HUP)]
    {
        let sandbox = Sandbox::new();
        let program = [&compile(SIGNALS), "waits_for_a_signal"];
        let mut running = sandbox.record(mode.options(), "trace", &program).start();
        running.line();
        signal_group(running.pid(), signal);
        let finished = running.finish();
        assert_eq!(finished.status, 0, "{finished}");
        finished.assert_counts(&sandbox.report("trace"), mode);
    }
}

#[test]
fn ctrl_z_stops_the_job_and_it_goes_on_afterwards() {
    for mode in Mode::BOTH {
        let mut steps = Stepped::record(mode.options());
        steps.step("work 5000");
        signal_group(steps.launcher(), Signal::TSTP);
        for pid in [steps.pid, steps.launcher()] {
            let process = procfs::process::Process::new(pid as i32).unwrap();
            wait_for("the job to stop", || (process.stat().unwrap().state == 'T').then_some(()));
        }
        assert_eq!(steps.snapshot().calls("work"), 5000);
        signal_group(steps.launcher(), Signal::CONT);
        steps.step("work 5000");
        assert_eq!(steps.report().calls("work"), 10_000);
    }
}
