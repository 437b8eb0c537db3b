//! The caches, and files that change or are damaged.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tempfile::TempDir;
use vtop_shared::filter::{Filter, FilterOptions};

use super::{Built, load, named, regions};
use crate::module::cache::Cache;
use crate::module::{Module, ModuleError, Modules, Reason, Treatment};

const SOURCE: &str = "
    static int twice(int n) { return 2 * n; }
    int main(int n, char **arguments) {
        switch (n) { case 1: n += 4; case 2: n *= 3; case 3: n--; case 4: n /= 5; case 5: n ^= 9; }
        return twice(n);
    }";

fn build() -> Built {
    Built::new(&[("a.c", SOURCE)], "gcc -Wl,--build-id=0x1234,-z,noseparate-code a.c -o out")
}

fn load_in(modules: &Modules, path: &Path) -> Result<Arc<Module>, ModuleError> {
    modules.load(File::open(path).unwrap(), path, None)
}

fn entries(cache: &TempDir) -> Vec<PathBuf> {
    fs::read_dir(cache).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn threads_share_one_module_which_outlives_its_file() {
    let (built, modules) = (build(), Modules::new(None, Filter::default(), true));
    let [first, second] = std::thread::scope(|scope| {
        let threads = [(); 2].map(|()| scope.spawn(|| load_in(&modules, &built.path()).unwrap()));
        threads.map(|thread| thread.join().unwrap())
    });
    assert!(Arc::ptr_eq(&first, &second));
    built.run(": > out");
    assert!(named(&first, "twice").counted);
    assert_eq!(load_in(&modules, &built.path()).err(), Some(ModuleError::Foreign));
}

#[test]
fn a_cached_plan_is_reused_unless_it_is_damaged_or_stale() {
    let (built, cache) = (build(), TempDir::new().unwrap());
    let load = || {
        load_in(&Modules::new(Some(cache.path().into()), Filter::default(), true), &built.path())
            .unwrap()
    };
    let fresh = load();
    let [entry] = &entries(&cache)[..] else { panic!("not one entry") };
    let inode = fs::metadata(entry).unwrap().ino();
    let cached = load();
    assert_eq!(fs::metadata(entry).unwrap().ino(), inode);
    assert_eq!(cached.describe(), fresh.describe());
    let uncached = super::load(&built.path());
    assert_eq!((cached.plan(), cached.fingerprint()), (uncached.plan(), uncached.fingerprint()));

    let intact = fs::read(entry).unwrap();
    let mut flipped = intact.clone();
    flipped[intact.len() / 2] ^= 1;
    for damaged in [&flipped, &intact[..intact.len() / 2], &[]] {
        fs::remove_file(entry).unwrap();
        fs::write(entry, damaged).unwrap();
        assert_eq!(load().plan(), fresh.plan());
        assert_eq!(fs::read(entry).unwrap(), intact);
    }

    // The build-id stays the same throughout.
    built.run(
        "objcopy --only-keep-debug out kept; cp kept names; strip out
               objcopy --add-gnu-debuglink=names out; rm names",
    );
    assert!(load().describe().stripped);
    built.run("mv kept names");
    assert!(!load().describe().stripped);
}

#[test]
fn a_module_outlives_its_cache_and_nobody_can_write_to_its_plan() {
    let (built, cache) = (build(), TempDir::new().unwrap());
    let modules = Modules::new(Some(cache.path().into()), Filter::default(), true);
    let [cached, uncached] = [load_in(&modules, &built.path()).unwrap(), load(&built.path())];
    cache.close().unwrap();
    for module in [cached, uncached] {
        assert!(named(&module, "twice").counted);
        let (file, mut plan) = (module.plan_file(), vec![0; module.plan().len()]);
        rustix::io::pread(file, &mut plan, 0).unwrap();
        assert_eq!(plan, module.plan());
        assert!(rustix::io::pwrite(file, b"x", 0).is_err());
    }
}

#[test]
fn the_cache_drops_what_was_used_longest_ago() {
    let directory = TempDir::new().unwrap();
    let cache = Cache::new(directory.path().into());
    cache.put(1, &[b"a table"]).unwrap();
    cache.put(2, &[b"a table"]).unwrap();
    for entry in entries(&directory) {
        let yesterday = SystemTime::now() - Duration::from_secs(86_400);
        File::open(entry).unwrap().set_modified(yesterday).unwrap();
    }
    let cache = cache.with_budget(2 * fs::metadata(&entries(&directory)[0]).unwrap().len());
    assert!(cache.get(1).is_some());
    cache.put(3, &[b"a table"]).unwrap();
    assert_eq!([1, 2, 3].map(|key| cache.get(key).is_some()), [true, false, true]);
}

#[test]
fn a_huge_library_is_patched_only_on_request() {
    let source = ".rept 100001\n.cfi_startproc\nmov $1, %eax\nret\n.cfi_endproc\n.endr\n";
    let built = Built::new(&[("a.s", source)], "gcc -shared -nostdlib a.s -o out");
    let sampled = Treatment::Sampled(Reason::TooManyFunctions(100_001));
    assert_eq!(load(&built.path()).treatment(), sampled);
    let options = FilterOptions { include: vec!["out".into()], ..FilterOptions::default() };
    let included =
        load_in(&Modules::new(None, Filter::new(&options).unwrap(), true), &built.path()).unwrap();
    assert_eq!(included.slots(), 100_001);
}

#[test]
fn a_file_without_section_headers_is_still_patched() {
    let built = build();
    let twice = built.address("twice");
    let mut bytes = fs::read(built.path()).unwrap();
    let (header, _) = object::from_bytes_mut::<object::elf::FileHeader64<_>>(&mut bytes).unwrap();
    header.e_shoff.set(object::LittleEndian, 0);
    fs::write(built.path(), bytes).unwrap();
    assert!(named(&load(&built.path()), &format!("out+{twice:#x}")).counted);
}

#[test]
fn a_cut_file_is_refused() {
    let built = build();
    built.run("truncate -s 1000 out");
    let error = load_in(&Modules::new(None, Filter::default(), true), &built.path()).err().unwrap();
    assert_eq!(error.to_string(), "damaged ELF file: a segment lies past the end of the file");
}

#[test]
fn a_damaged_file_gives_an_error_or_a_consistent_module() {
    let built = build();
    let intact = fs::read(built.path()).unwrap();
    let filler = prop_oneof![Just(0), Just(0xff), Just(0x7f), any::<u8>()];
    let damage = prop::collection::vec((any::<Index>(), 1..9usize, filler), 1..24);
    let config = Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 2000,
        ..Config::default()
    };
    let check = |damage: Vec<(Index, usize, u8)>| {
        let mut bytes = intact.clone();
        for (at, length, filler) in damage {
            bytes[at.index(intact.len() - length)..][..length].fill(filler);
        }
        fs::write(built.path(), bytes).unwrap();
        if let Ok(module) = load_in(&Modules::new(None, Filter::default(), true), &built.path()) {
            prop_assert!(regions(&module).all(|region| module.region_at(region.offset).is_some()));
            prop_assert!(
                (0..module.slots()).all(|slot| module.slot_region(slot).0 < module.regions())
            );
        }
        Ok(())
    };
    TestRunner::new(config).run(&damage, check).unwrap();
}
