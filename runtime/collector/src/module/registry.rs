//! Finds the [`Module`] of a file: in memory, then in the cache on disk, then by analysing it.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use object::ReadCache;
use procfs::process::{MMapPath, Process};
use rustc_hash::FxHashMap;
use rustix::fs::{MemfdFlags, memfd_create};
use vtop_shared::filter::{Filter, Matches};

use super::analysis::Analysis;
use super::cache::Cache;
use super::elf::Elf;
use super::identity::{self, Stamp, Version};
use super::original::Original;
use super::selection::Selection;
use super::tables::Tables;
use super::{Module, ModuleError, symbols};

/// With the key of the filter.
type ModuleKey = (Stamp, Option<u64>);
type Loaded = Result<Arc<Module>, ModuleError>;

/// Every module of a run.
pub struct Modules {
    cache: Option<Arc<Cache>>,
    filter: Filter,
    wraps: bool,
    loaded: Mutex<FxHashMap<ModuleKey, Arc<OnceLock<Loaded>>>>,
    vdso: OnceLock<Option<Arc<Module>>>,
}

impl Modules {
    /// With `wraps`, locks, allocators and I/O get their wrappers.
    pub fn new(cache_dir: Option<PathBuf>, filter: Filter, wraps: bool) -> Self {
        let cache = cache_dir.map(Cache::new).map(Arc::new);
        Self { cache, filter, wraps, loaded: Mutex::default(), vdso: OnceLock::new() }
    }

    /// Callers that bring the same file at once wait for one analysis. A file is several modules if
    /// the filter tells ranks apart.
    pub fn load(&self, file: File, path: &Path, rank: Option<u32>) -> Loaded {
        let stamp = Stamp::of(&file)?;
        let cell = Arc::clone(self.loaded().entry((stamp, self.filter.key(rank))).or_default());
        cell.get_or_init(|| self.read(file, stamp, path, rank, self.cache.as_ref())).clone()
    }

    fn loaded(&self) -> MutexGuard<'_, FxHashMap<ModuleKey, Arc<OnceLock<Loaded>>>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The next caller that brings its file gets a new one.
    pub fn forget(&self, module: &Arc<Module>) {
        let is_it = |loaded: &Loaded| loaded.as_ref().is_ok_and(|it| Arc::ptr_eq(it, module));
        self.loaded().retain(|_, cell| !cell.get().is_some_and(is_it));
    }

    /// Leaves the cache ready for the next run.
    pub fn close(&self) {
        for module in self.loaded().values().filter_map(|cell| cell.get()?.as_ref().ok()) {
            module.original.keep_lines();
        }
        self.cache.iter().for_each(|cache| cache.evict());
    }

    /// The kernel's vdso, which is the same in every 64-bit process.
    pub fn vdso(&self) -> Option<Arc<Module>> {
        let read = || {
            let file = copy_of_vdso()?;
            let stamp = Stamp::of(&file).ok()?;
            self.read(file, stamp, Path::new("[vdso]"), None, None).ok()
        };
        self.vdso.get_or_init(read).clone()
    }

    fn read(
        &self,
        file: File,
        stamp: Stamp,
        path: &Path,
        rank: Option<u32>,
        cache: Option<&Arc<Cache>>,
    ) -> Loaded {
        let file = Arc::new(file);
        let reader = ReadCache::new(&*file);
        let elf = Elf::parse(&reader)?;
        let build_id = elf.build_id().unwrap_or_default().to_vec();
        let identity = match build_id.is_empty() {
            true => identity::hash_content(&file, stamp, cache.map(Arc::as_ref))?,
            false => build_id.clone(),
        };
        let original = Original {
            file: Arc::clone(&file),
            path: path.into(),
            identity,
            version: stamp.version,
            segments: elf.segments.clone(),
            cache: cache.cloned(),
            debug: OnceLock::new(),
        };
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let selection =
            Selection { filter: &self.filter, rank, original: &original, file_name: &file_name };
        let (analysis, dynamic_address) = (self.analyse(&elf, &selection)?, elf.dynamic_address());
        Ok(Arc::new(Module { file_name, build_id, dynamic_address, analysis, original }))
    }

    fn analyse(&self, elf: &Elf, selection: &Selection) -> Result<Analysis, ModuleError> {
        let Original { file, path, identity, version, cache, .. } = selection.original;
        let mut matches = Matches::default();
        let included = self.filter.names_library(&path.to_string_lossy(), &mut matches);
        let is_stripped = elf.section_of_type(object::elf::SHT_SYMTAB).is_none();
        let debug_file = is_stripped.then(|| symbols::find_debug_file(elf, path)).flatten();

        // A build-id survives stripping and editing, and a linker takes any that it is given.
        let debug_version = debug_file.as_ref().map(Version::of).transpose()?;
        let choices = (included, self.wraps, self.filter.key(selection.rank));
        let key = Cache::key((identity, version, debug_version, selection.file_name, choices));
        let store = |tables: &[&[u8]]| {
            if Version::of(file)? != *version {
                return Err(ModuleError::Changed);
            }
            // Without the cache, the next run only starts later.
            let kept = cache.as_ref().and_then(|it| it.put(key, tables).ok().and(it.get(key)));
            Ok(kept.map_or_else(|| Tables::in_memory(tables), Ok)?)
        };
        let tables = match cache.as_ref().and_then(|cache| cache.get(key)) {
            Some(tables) => tables,
            None => Analysis::tabulate(elf, debug_file, selection, included, self.wraps, store)?,
        };
        let mut analysis = Analysis::new(tables).expect("this planner has written them");
        analysis.facts.matches.extend(matches);
        Ok(analysis)
    }
}

fn copy_of_vdso() -> Option<File> {
    let process = Process::myself().ok()?;
    let map = process.maps().ok()?.into_iter().find(|map| map.pathname == MMapPath::Vdso)?;
    let (start, end) = map.address;
    let mut image = vec![0; (end - start) as usize];
    process.mem().ok()?.read_exact_at(&mut image, start).ok()?;
    let mut copy = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
    copy.write_all(&image).ok()?;
    Some(copy)
}
