//! The dynamic loader, and what else is preloaded or linked in.

use std::fs;
use std::path::Path;

use crate::harness::{Case, compile, compile_words, lacks_processor};

fn library(name: &str) -> String {
    compile(&format!("gcc -O2 -shared -fPIC -DNAME={name} -Wl,-soname,lib{name}.so plugin.c"))
}

/// `loading.c`, with its libraries in `lib/` beside it.
fn loading() -> String {
    let runpath = "-Wl,--enable-new-dtags,-rpath,$ORIGIN/lib";
    let program = compile_words(&["gcc", "-O2", "loading.c", &library("one"), runpath]);
    let directory = Path::new(&program).with_file_name("lib");
    fs::create_dir_all(&directory).unwrap();
    for name in ["one", "two", "six"] {
        // It is there already for all but the first test.
        let _ = fs::hard_link(library(name), directory.join(format!("lib{name}.so")));
    }
    program
}

scenarios!(loading() =>
    constructors_and_destructors_are_counted,
    dlopen_by_origin_and_runpath,
    dlopen_as_a_tail_call,
    rtld_next,
    rtld_deepbind,
    another_library_takes_the_address,
    threads_load_at_once,
    a_child_uses_and_loads_libraries,
);

#[test]
fn old_versions_of_symbols() {
    // glibc for aarch64 is younger than they are.
    if !lacks_processor("x86_64") {
        Case::new(&[&loading(), "old_versions_of_symbols"]).check();
    }
}

#[test]
fn a_preload_that_a_script_sets_comes_first() {
    let script = format!("LD_PRELOAD={} $0 prints_who_answers", library("six"));
    Case::new(&["sh", "-c", &script, &loading()]).check();
}

#[test]
fn the_users_own_preload_is_kept_by_the_launcher() {
    Case::new(&[&loading(), "prints_who_answers"]).env("LD_PRELOAD", &library("six")).check();
}

fn with_allocator(library: &str) {
    let program = compile("gcc -O2 processes.c");
    for traced in
        Case::new(&[&program, "fork_with_threads_running"]).env("LD_PRELOAD", library).check()
    {
        assert!(traced.report.modules.iter().any(|module| module.path.contains(library)));
    }
}

#[test]
fn jemalloc() {
    with_allocator("libjemalloc.so.2");
}

#[test]
fn tcmalloc() {
    with_allocator("libtcmalloc_minimal.so.4");
}

/// Sanitizers of this age need the address layout of older kernels.
fn is_sanitized(program: &str) {
    Case::new(&[program, "several_in_one_function"])
        .under(&["setarch", "--addr-no-randomize"])
        .check();
}

builds!(is_sanitized =>
    gcc_address_sanitizer: "gcc -O1 -fsanitize=address,undefined threads.c",
    gcc_thread_sanitizer: "gcc -O1 -fsanitize=thread threads.c",
    clang_address_sanitizer: "clang -O1 -fsanitize=address threads.c",
    clang_memory_sanitizer: "clang -O1 -fsanitize=memory threads.c",
);
