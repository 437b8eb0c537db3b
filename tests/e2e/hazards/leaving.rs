//! Functions that are left without a return: exceptions, panics, long jumps and cancellation.

use crate::harness::{Case, compile};

/// Frames that were left open would show as the callers of a later call.
fn closes_its_frames(program: &[&str], [later_call, caller]: [&str; 2]) {
    let [_, all] = Case::new(program).check();
    assert_eq!(all.report.callers(later_call), [(caller, 1)]);
}

builds!(|program| closes_its_frames(&[program], ["afterwards", "main"]) =>
    exceptions_gcc_o0: "g++ -O0 exceptions.cpp",
    exceptions_gcc_o2: "g++ -O2 exceptions.cpp",
    exceptions_gcc_o3_lto: "g++ -O3 -flto exceptions.cpp",
    exceptions_with_a_static_libgcc: "g++ -O2 -static-libgcc -static-libstdc++ exceptions.cpp",
    exceptions_clang_o2: "clang++ -O2 exceptions.cpp",
);

builds!(|program| closes_its_frames(&[program], ["panics::afterwards", "panics::main"]) =>
    panics_unoptimised: "rustc -Copt-level=0 panics.rs",
    panics_optimised: "rustc -Copt-level=3 panics.rs",
);

#[test]
fn exceptions_with_other_unwinders() {
    // LLVM's, which goes with libc++, and the one that profilers and allocators link.
    for unwinder in ["libunwind.so.1", "libunwind.so.8"] {
        let program = compile(&format!("g++ -O2 exceptions.cpp -l:{unwinder}"));
        closes_its_frames(&[&program], ["afterwards", "main"]);
    }
}

#[test]
fn exceptions_with_a_static_libgcc_stripped() {
    let program = compile("g++ -O2 -s -rdynamic -static-libgcc -static-libstdc++ exceptions.cpp");
    Case::new(&[&program]).check();
}

#[test]
fn a_handler_throws_from_a_displaced_instruction() {
    closes_its_frames(
        &[&compile("g++ -O2 -fnon-call-exceptions faults.cpp")],
        ["afterwards", "main"],
    );
}

#[test]
fn a_personality_routine_finds_its_frame_by_address() {
    Case::new(&[&compile("gcc -O2 personality.c $ARCH/personality.s")]).check();
}

#[test]
fn long_jumps() {
    for flags in ["-O0", "-O2", "-O2 -D_FORTIFY_SOURCE=2"] {
        let program = compile(&format!("gcc {flags} leaving.c"));
        for scenario in ["long_jumps", "long_jumps_out_of_a_handler"] {
            closes_its_frames(&[&program, scenario], ["afterwards", "main"]);
        }
    }
}

scenarios!(compile("gcc -O2 leaving.c") =>
    threads_exit,
    blocked_threads_are_cancelled,
    running_threads_are_cancelled,
    endless_tail_calls,
);

/// Cleanup handlers are then landing pads, which run only if the unwinder reaches them.
mod with_unwinding_cleanups {
    scenarios!(super::compile("gcc -O2 -fexceptions leaving.c") =>
        threads_exit,
        blocked_threads_are_cancelled,
        running_threads_are_cancelled,
    );
}
