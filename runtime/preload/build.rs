//! The link options of `libvtop.so`.

fn main() {
    // Its constructor runs before any other, and it never calls the loader lazily.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,initfirst,-z,now,-z,nodelete");
    println!("cargo::rustc-cdylib-link-arg=-nostartfiles");
    // It writes to the page of its headers, so that must hold no code.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,separate-code");
    // By these a collector knows it in a running process, and finds the way in.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--build-id,-e,vtop_door");
}
