//! The executables and libraries of a run, under the ids that the runtime knows them by.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use procfs::process::{MMPermissions, MMapPath, Process};
use rustc_hash::FxHashMap;
use vtop_abi::environment::LIBRARY_NAME;
use vtop_shared::aggregator::{Catalog, RegionIndex};
use vtop_shared::filter::Filter;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::Region;
use vtop_shared::settings::Settings;

use crate::arch::Unwinder;
use crate::java::Machines;
use crate::locator::Locator;
use crate::module::{self, Module, ModuleError, Modules};

const MAX_ANTICIPATING_THREADS: usize = 4;
const MAX_UNUSED_FILES: usize = 32;
const MAX_UNUSED_PLAN_BYTES: usize = 8 << 20;
/// A file is kept for this long in any case, for a process that the run has yet to hear of.
const GRACE: Duration = Duration::from_secs(2);

pub struct ProgramFile {
    pub id: u32,
    pub module: Arc<Module>,
    /// False for the file of a process that is watched from outside.
    pub counts: bool,
    pub locator: Locator,
    unwinder: OnceLock<Unwinder>,
}

impl ProgramFile {
    /// It works in the file's own addresses, and so serves every process.
    pub fn unwinder(&self) -> &Unwinder {
        self.unwinder.get_or_init(|| Unwinder::of(&self.module))
    }

    pub fn region(&self, catalog: &mut Catalog, index: module::RegionIndex) -> RegionIndex {
        let id = self.module.region_id(index);
        let counts = self.counts;
        let as_seen = move |region: Region| Region { counted: region.counted && counts, ..region };
        catalog.region(id, || {
            let is_runtime = self.module.is_runtime(index);
            // Unpacking libc's debug data would take longer than many a run.
            if !is_runtime && self.module.may_have_lines() {
                let module = Arc::clone(&self.module);
                self.locator.redefine(id, move || module.region_with_source(index).map(as_seen));
            }
            (as_seen(self.module.region(index)), is_runtime)
        })
    }

    pub fn region_at(&self, catalog: &mut Catalog, address: u64) -> Option<RegionIndex> {
        Some(self.region(catalog, self.module.region_at(address)?))
    }
}

pub struct Files {
    modules: Modules,
    pub java: Machines,
    pub locator: Locator,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// Each with the last time at which it was seen in use.
    by_id: FxHashMap<u32, (Arc<ProgramFile>, Instant)>,
    /// By the address of the module, which `by_id` keeps alive, and by whether it counts.
    ids: FxHashMap<(usize, bool), u32>,
    next_id: u32,
}

pub fn path_of(file: &File) -> PathBuf {
    std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))
        .unwrap_or_else(|_| "unnamed".into())
}

/// Those that the loader has mapped into a process, but for the runtime.
fn libraries_of(pid: u32) -> Option<Vec<PathBuf>> {
    let process = Process::new(pid as i32).ok()?;
    let (maps, program) = (process.maps().ok()?, process.exe().ok()?);
    let code = maps.into_iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE));
    let paths = code.filter_map(|map| match map.pathname {
        MMapPath::Path(path) if path != program && !path.ends_with(LIBRARY_NAME) => Some(path),
        _ => None,
    });
    let paths = paths.map(|path| PathBuf::from(format!("/proc/{pid}/root{}", path.display())));
    Some(paths.filter(|path| path.is_file()).collect())
}

impl Files {
    pub fn new(cache_directory: Option<PathBuf>, settings: &Settings, filter: Filter) -> Self {
        let java = Machines::new(&filter);
        let modules = Modules::new(cache_directory, filter, settings.resources);
        Self { modules, java, locator: Locator::start(), table: Mutex::default() }
    }

    /// `None` is the vdso.
    pub fn load(
        &self,
        file: Option<File>,
        rank: Option<u32>,
    ) -> Result<Arc<ProgramFile>, ModuleError> {
        self.load_as(file, rank, true)
    }

    pub fn load_as(
        &self,
        file: Option<File>,
        rank: Option<u32>,
        counts: bool,
    ) -> Result<Arc<ProgramFile>, ModuleError> {
        let module = match file {
            Some(file) => {
                let path = path_of(&file);
                self.modules.load(file, &path, rank)?
            }
            None => self.modules.vdso().ok_or(ModuleError::Foreign)?,
        };
        let mut table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (Arc::as_ptr(&module) as usize, counts);
        let Table { by_id, ids, next_id } = &mut *table;
        if let Some((file, used)) = ids.get(&key).and_then(|id| by_id.get_mut(id)) {
            *used = Instant::now();
            return Ok(Arc::clone(file));
        }
        let (id, locator, unwinder) = (*next_id, self.locator.clone(), OnceLock::new());
        let file = Arc::new(ProgramFile { id, module, counts, locator, unwinder });
        *next_id += 1;
        ids.insert(key, id);
        by_id.insert(id, (Arc::clone(&file), Instant::now()));
        Ok(file)
    }

    /// Keeps only the latest of the files that no process uses, as a build makes them without end.
    pub fn forget_unused(&self) {
        let mut table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        let mut unused = Vec::new();
        for (&id, (file, used)) in &mut table.by_id {
            match Arc::strong_count(file) {
                1 => unused.push((used.elapsed(), id, file.module.plan().len())),
                _ => *used = Instant::now(),
            }
        }
        unused.sort_unstable();
        let mut kept_bytes = 0;
        for (kept, (idle, id, bytes)) in unused.into_iter().enumerate() {
            kept_bytes += bytes;
            let is_too_much = kept >= MAX_UNUSED_FILES || kept_bytes > MAX_UNUSED_PLAN_BYTES;
            if is_too_much
                && idle > GRACE
                && let Some((file, _)) = table.by_id.remove(&id)
            {
                table.ids.remove(&(Arc::as_ptr(&file.module) as usize, file.counts));
                self.modules.forget(&file.module);
            }
        }
    }

    /// Loads `program` and the vdso while it is still starting.
    pub fn anticipate(&self, program: &Path, rank: Option<u32>) {
        self.modules.vdso();
        self.load_early(program, rank);
    }

    /// Any error is met again when the process asks.
    fn load_early(&self, path: &Path, rank: Option<u32>) {
        drop(File::open(path).map(|file| self.load(Some(file), rank)));
    }

    /// Has other threads load the libraries of a process, which is about to ask for them in turn.
    pub fn anticipate_libraries(self: &Arc<Self>, pid: u32, rank: Option<u32>) {
        let files = Arc::clone(self);
        let _ = thread::Builder::new().spawn(move || {
            // By address, the process asks for them last to first, so it seldom waits for these.
            let paths = Mutex::new(libraries_of(pid).into_iter().flatten());
            let next = || paths.lock().ok()?.next();
            let work = || std::iter::from_fn(next).for_each(|path| files.load_early(&path, rank));
            let cores = thread::available_parallelism().map_or(1, usize::from);
            thread::scope(|scope| {
                for _ in 1..(cores - 1).min(MAX_ANTICIPATING_THREADS) {
                    let _ = thread::Builder::new().spawn_scoped(scope, work);
                }
                work();
            });
        });
    }

    /// At the end of the run.
    pub fn close(&self) {
        self.modules.close();
    }

    /// Empty for a region that has none.
    pub fn symbol(&self, id: RegionId, region: &Region) -> String {
        self.find_map(|it| Some(it.symbol(it.index_of(id, region)?).into_owned()))
            .unwrap_or_default()
    }

    pub fn has_ignored_functions(&self) -> bool {
        let ignored =
            |it: &Module| (0..it.regions()).find(|&at| it.is_ignored(module::RegionIndex(at)));
        self.find_map(ignored).is_some()
    }

    fn find_map<T>(&self, look: impl Fn(&Module) -> Option<T>) -> Option<T> {
        let table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        table.by_id.values().find_map(|(file, _)| look(&file.module))
    }

    pub fn get(&self, id: u32) -> Option<Arc<ProgramFile>> {
        let table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        Some(Arc::clone(&table.by_id.get(&id)?.0))
    }
}
