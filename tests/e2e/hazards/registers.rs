//! A probe leaves every register as it found it.

use super::runs_the_same;
use crate::harness::{Case, compile, lacks_cpu_flag, lacks_processor};

builds!(runs_the_same =>
    gcc_o0: "gcc -O0 -DVECTOR_BYTES=16 conventions.c",
    gcc_ipa_ra: "gcc -O2 -fipa-ra -DVECTOR_BYTES=16 conventions.c",
    clang_o2: "clang -O2 -DVECTOR_BYTES=16 conventions.c",
);

fn keeps_vectors_of(bytes: &str, flag: &str) {
    if !lacks_processor("x86_64") && !lacks_cpu_flag(flag) {
        let every_register = compile("gcc -O2 x86_64/every_register.c x86_64/every_register.s");
        Case::new(&[&every_register, bytes]).check();
        runs_the_same(&compile(&format!("gcc -O3 -m{flag} -DVECTOR_BYTES={bytes} conventions.c")));
    }
}

#[test]
fn with_sse() {
    keeps_vectors_of("16", "sse2");
}

#[test]
fn with_avx() {
    keeps_vectors_of("32", "avx");
}

#[test]
fn with_avx512() {
    keeps_vectors_of("64", "avx512f");
}

fn keeps_every_register_of_aarch64(vectors: &str) {
    let program = compile("gcc -O2 aarch64/every_register.c aarch64/every_register.s");
    Case::new(&[&program, vectors]).check();
}

#[test]
fn with_neon() {
    if !lacks_processor("aarch64") {
        keeps_every_register_of_aarch64("neon");
    }
}

#[test]
fn with_sve() {
    if !lacks_processor("aarch64") && !lacks_cpu_flag("sve") {
        keeps_every_register_of_aarch64("sve");
    }
}
