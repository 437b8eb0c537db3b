//! Fingerprints the planner's source, so that no build uses the cached plans of another.

use std::hash::{DefaultHasher, Hasher};
use std::path::Path;
use std::{fs, io};

const SOURCES: [&str; 9] = [
    "src/arch",
    "src/module",
    "src/plan",
    "../../shared/abi/src/arch",
    "../../shared/abi/src/hook.rs",
    "../../shared/abi/src/plan.rs",
    "../../shared/abi/src/segment.rs",
    "../../shared/abi/src/wrapper.rs",
    "../../shared/src/filter",
];

fn hash(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        hasher.write(&fs::read(path)?);
        return Ok(());
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    paths.iter().try_for_each(|path| hash(path, hasher))
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
        hash(Path::new(source), &mut hasher)?;
    }
    println!("cargo::rustc-env=VTOP_PLANNER_FINGERPRINT={:x}", hasher.finish());
    Ok(())
}
