//! Modules built by real compilers, and the system's own.

mod files;
mod lines;
mod loops;
mod naming;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod processor;
mod shapes;
mod system;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use object::{Object, ObjectSymbol};
use tempfile::TempDir;
use vtop_shared::filter::Filter;
use vtop_shared::profile::Region;

use super::{Module, Modules, RegionIndex};
use crate::arch::verify::Patched;

/// A directory in which `out` was built.
struct Built(TempDir);

impl Built {
    /// Runs the shell `script` among `sources`, each a file's name and text.
    fn new(sources: &[(&str, &str)], script: &str) -> Self {
        let built = Self(TempDir::new().unwrap());
        for (name, text) in sources {
            fs::write(built.0.path().join(name), text).unwrap();
        }
        built.run(script);
        built
    }

    fn run(&self, script: &str) {
        let output =
            Command::new("sh").args(["-ec", script]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("out")
    }

    fn load(&self) -> Arc<Module> {
        load_checked(&self.path())
    }

    fn address(&self, symbol: &str) -> u64 {
        let bytes = fs::read(self.path()).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        file.symbol_by_name(symbol).unwrap_or_else(|| panic!("no symbol {symbol}")).address()
    }
}

fn load(path: &Path) -> Arc<Module> {
    Modules::new(None, Filter::default(), true).load(File::open(path).unwrap(), path, None).unwrap()
}

/// Loads a module, and checks the patched code of each function.
fn load_checked(path: &Path) -> Arc<Module> {
    let module = load(path);
    let patched = Patched::new(&module, &fs::read(path).unwrap());
    for region in module.analysis.regions.iter() {
        patched.check(region.address);
    }
    module
}

fn regions(module: &Module) -> impl Iterator<Item = Region> {
    (0..module.regions()).map(|index| module.region(RegionIndex(index)))
}

/// The one region of that name.
fn named(module: &Module, name: &str) -> Region {
    let found: Vec<_> = regions(module).filter(|region| region.name == name).collect();
    assert_eq!(found.len(), 1, "regions named {name}");
    found[0].clone()
}

fn system_library(name: &str) -> PathBuf {
    let output = Command::new("gcc").arg(format!("-print-file-name={name}")).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}
