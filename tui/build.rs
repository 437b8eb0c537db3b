//! Builds `libvtop.so`, which the binary embeds. Cargo has no stable way to depend on such an
//! artifact, so this runs it a second time.

use std::hash::{DefaultHasher, Hasher};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// The collector unwinds the wrappers by their frame pointers.
const FLAGS: [&str; 3] = ["-Cno-vectorize-loops", "-Cno-vectorize-slp", "-Cforce-frame-pointers"];
/// The outlined atomics would ask libc which instructions they may use.
const AARCH64_FLAGS: [&str; 1] = ["-Ctarget-feature=-outline-atomics"];

fn main() {
    for input in ["runtime/preload", "shared/abi"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let variable = |name| env::var(name).expect("cargo sets this for build scripts");
    let target = variable("TARGET");
    let own_flags = if target.starts_with("aarch64") { &AARCH64_FLAGS[..] } else { &[] };
    let target_directory = Path::new(&variable("OUT_DIR")).join("preload");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--package", "vtop-preload", "--profile", "preload", "--target", &target])
        .arg("--target-dir")
        .arg(&target_directory)
        // The timed path saves no vector registers, so the user's own flags must not reach it.
        .env("CARGO_ENCODED_RUSTFLAGS", [&FLAGS, own_flags].concat().join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo can be run again");
    assert!(status.success(), "building libvtop.so failed");
    let library = target_directory.join(target).join("preload/libvtop.so");
    println!("cargo::rustc-env=VTOP_LIBRARY={}", library.display());
    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(library).expect("it has just been built"));
    println!("cargo::rustc-env=VTOP_LIBRARY_HASH={:016x}", hasher.finish());
}
