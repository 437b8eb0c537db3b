//! Code shapes, from every compiler and optimisation level and by hand.

use super::runs_the_same;
use crate::harness::{
    Callgrind, Case, Run, Sandbox, Traced, compile, compile_words, is_emulated,
    lacks_branch_protection, lacks_cpu_flag, lacks_processor, processor, protects_branches,
};

fn agrees_with_callgrind(program: &str) {
    // Valgrind runs neither under an emulator nor with BTI.
    if is_emulated() || protects_branches() {
        return runs_the_same(program);
    }
    let sandbox = Sandbox::new();
    let callgrind = Callgrind::run(&sandbox, &[program]);
    assert!(callgrind.functions() > 20);
    for Traced { report, mode, .. } in Case::new(&[program]).check_in(&sandbox) {
        // Callgrind picks one name for the aliases, and counts the resolver that the loader calls.
        let mut differences = callgrind.differences(&report);
        differences.retain(|line| {
            !line.starts_with("alias")
                && !line.starts_with("choose:")
                && !line.starts_with("indirect:")
        });
        assert_eq!(differences, [""; 0], "{mode:?}");
    }
}

builds!(agrees_with_callgrind =>
    gcc_o0: "gcc -O0 shapes.c",
    gcc_o1: "gcc -O1 shapes.c",
    gcc_o2: "gcc -O2 shapes.c",
    gcc_o3: "gcc -O3 shapes.c",
    clang_o0: "clang -O0 shapes.c",
    clang_o2: "clang -O2 shapes.c",
);

builds!(runs_the_same =>
    gcc_lto: "gcc -O3 -flto shapes.c",
    gcc_not_pie: "gcc -O2 -fno-pie -no-pie shapes.c",
    gcc_no_plt_and_code_beside_data: "gcc -O2 -fno-plt -Wl,-z,noseparate-code shapes.c",
    clang_o1: "clang -O1 shapes.c",
    clang_o3: "clang -O3 shapes.c",
    clang_lto_with_lld: "clang -O2 -flto -fuse-ld=lld shapes.c",
    clang_not_pie: "clang -O2 -fno-pie -no-pie shapes.c",
    gfortran_o0: "gfortran -O0 stencil.f90",
    gfortran_o3: "gfortran -O3 -fno-inline stencil.f90",
    by_hand: "gcc -O2 entries.c $ARCH/entries.s",
    by_hand_not_pie: "gcc -O2 -no-pie entries.c $ARCH/entries.s",
);

#[test]
fn with_landing_pads() {
    let is_arm = processor() == "aarch64";
    let flag = if is_arm { "-mbranch-protection=standard" } else { "-fcf-protection=full" };
    for compiler in ["gcc", "clang"] {
        runs_the_same(&compile(&format!("{compiler} -O2 {flag} shapes.c")));
    }
}

#[test]
fn patched_code_stays_guarded_and_signs_its_return_addresses() {
    if !lacks_branch_protection() && !lacks_cpu_flag("bti") {
        for run in Case::new(&[&compile("gcc -O2 aarch64/guarded.c")]).check() {
            assert_eq!(run.finished.stdout, "guarded\nsigned\n");
        }
    }
}

#[test]
fn an_emulated_processor_without_atomic_additions() {
    if !lacks_processor("aarch64") {
        let program = compile("gcc -O2 threads.c");
        Case::new(&[&program, "several_in_one_function"]).env("QEMU_CPU", "cortex-a72").check();
    }
}

#[test]
fn a_code_segment_that_ends_at_a_page_boundary() {
    let library = compile("gcc -shared -nostdlib $ARCH/page_end.s");
    runs_the_same(&compile_words(&["gcc", "-O2", "page_end.c", &library]));
}

#[test]
fn a_hardware_shadow_stack() {
    if !lacks_cpu_flag("user_shstk") {
        runs_the_same(&compile("gcc -O2 -fcf-protection=full x86_64/shadow_stack.c"));
    }
}

#[test]
fn a_stripped_function_is_named_by_its_offset() {
    let (sandbox, program) = (Sandbox::new(), compile("gcc -O2 shapes.c"));
    let symbols = sandbox.command(&["nm", &program]).succeed();
    let by_offset = |name: &str| {
        // `_start` gives this one away.
        if name == "main" {
            return name.to_owned();
        }
        let is_it = |line: &&str| {
            let symbol = line.rsplit(' ').next().unwrap();
            symbol.split('.').next() == Some(name) && !symbol.ends_with(".cold")
        };
        let address = symbols.lines().find(is_it).and_then(|line| line.split(' ').next()).unwrap();
        format!("bare+0x{}", address.trim_start_matches('0'))
    };
    sandbox.command(&["strip", "-o", "bare", &program]).succeed();
    for Traced { mode, finished, report } in Case::new(&["./bare"]).behaves_the_same(&sandbox) {
        finished.assert_counts_as(&report, mode, by_offset);
    }
}

#[test]
fn a_stripped_function_is_named_by_its_dynamic_symbol() {
    runs_the_same(&compile("gcc -O2 -s -rdynamic backtrace.c"));
}

#[test]
fn a_stripped_function_is_named_through_a_debuglink() {
    let sandbox = Sandbox::new();
    sandbox.copy(&compile("gcc -O1 -g shapes.c"), "shapes");
    let split = "objcopy --only-keep-debug shapes shapes.debug
                 objcopy --strip-all --add-gnu-debuglink=shapes.debug shapes";
    sandbox.shell(split).succeed();
    Case::new(&["./shapes"]).check_in(&sandbox);
}

#[test]
fn a_program_rebuilt_in_place_gets_a_new_plan() {
    let sandbox = Sandbox::new();
    for level in ["-O1", "-O2"] {
        sandbox.copy(&compile(&format!("gcc {level} -Wl,--build-id=none shapes.c")), "shapes");
        Case::new(&["./shapes"]).check_in(&sandbox);
        sandbox.shell("rm -r trace-*").succeed();
    }
}

#[test]
fn the_report_says_how_many_functions_are_patched() {
    let program = compile("gcc -O2 shapes.c");
    for Traced { report, .. } in Case::new(&[&program]).check() {
        let module = report.module(&program);
        assert!((22..=module.functions).contains(&module.patched), "{module:?}");
    }
}
