//! Finds the [`Module`] of a file: in memory, then in the cache on disk, then by analysing it.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use object::ReadCache;
use procfs::process::{MMapPath, Process};
use rustc_hash::FxHashMap;
use rustix::fs::{MemfdFlags, memfd_create};
use vtop_shared::filter::{Filter, Matches};
use xxhash_rust::xxh3::Xxh3;

use super::analysis::Analysis;
use super::cache::Cache;
use super::elf::Elf;
use super::lines::Original;
use super::selection::Selection;
use super::{Module, ModuleError, frames, symbols};

/// Tells one state of a file's content from another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Version {
    bytes: u64,
    modified: (i64, i64),
}

impl From<&Metadata> for Version {
    fn from(metadata: &Metadata) -> Self {
        Self { bytes: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }
}

/// Device, inode and time of the last change: an inode's number is reused, and a modification time
/// can be set.
type FileKey = (u64, u64, (i64, i64), Version);
/// With the key of the filter.
type ModuleKey = (FileKey, Option<u64>);
type Loaded = Result<Arc<Module>, ModuleError>;

/// Every module of a run.
pub struct Modules {
    cache: Option<Cache>,
    filter: Filter,
    wraps: bool,
    loaded: Mutex<FxHashMap<ModuleKey, Arc<OnceLock<Loaded>>>>,
    vdso: OnceLock<Option<Arc<Module>>>,
}

impl Modules {
    /// With `wraps`, locks, allocators and I/O get their wrappers.
    pub fn new(cache_dir: Option<PathBuf>, filter: Filter, wraps: bool) -> Self {
        let cache = cache_dir.map(Cache::new);
        Self { cache, filter, wraps, loaded: Mutex::default(), vdso: OnceLock::new() }
    }

    /// Callers that bring the same file at once wait for one analysis. A file is several modules if
    /// the filter tells ranks apart.
    pub fn load(&self, file: File, path: &Path, rank: Option<u32>) -> Loaded {
        let metadata = file.metadata()?;
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        let key = (metadata.dev(), metadata.ino(), changed, Version::from(&metadata));
        let key = (key, self.filter.key(rank));
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let cell = Arc::clone(loaded.entry(key).or_default());
        drop(loaded);
        cell.get_or_init(|| self.read(&file, path, rank, self.cache.as_ref())).clone()
    }

    /// The next caller that brings its file gets a new one.
    pub fn forget(&self, module: &Arc<Module>) {
        let is_it = |loaded: &Loaded| loaded.as_ref().is_ok_and(|it| Arc::ptr_eq(it, module));
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        loaded.retain(|_, cell| !cell.get().is_some_and(is_it));
    }

    /// The kernel's vdso, which is the same in every 64-bit process.
    pub fn vdso(&self) -> Option<Arc<Module>> {
        let read = || self.read(&copy_of_vdso()?, Path::new("[vdso]"), None, None).ok();
        self.vdso.get_or_init(read).clone()
    }

    fn read(&self, file: &File, path: &Path, rank: Option<u32>, cache: Option<&Cache>) -> Loaded {
        let version = Version::from(&file.metadata()?);
        let reader = ReadCache::new(file);
        let elf = Elf::parse(&reader)?;
        let build_id = elf.build_id().unwrap_or_default().to_vec();
        let identity = if build_id.is_empty() { hash_content(file)? } else { build_id.clone() };
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut matches = Matches::default();
        let included = self.filter.names_library(&path.to_string_lossy(), &mut matches);
        let original = Original::new(file.try_clone()?, path, version, elf.segments.clone());
        let unwind = frames::unwind_sections(&elf);
        let is_stripped = elf.section_of_type(object::elf::SHT_SYMTAB).is_none();
        let debug_file = is_stripped.then(|| symbols::find_debug_file(&elf, path)).flatten();

        // A build-id survives stripping and editing, and a linker takes any that it is given.
        let debug_metadata = debug_file.as_ref().map(File::metadata).transpose()?;
        let debug_version = debug_metadata.as_ref().map(Version::from);
        let choices = (included, self.wraps, self.filter.key(rank));
        let key = Cache::key((&identity, version, debug_version, &file_name, choices));
        let mut analysis = match cache.and_then(|cache| cache.get(key)) {
            Some(analysis) => analysis,
            None => {
                let selection = Selection {
                    filter: &self.filter,
                    rank,
                    original: &original,
                    file_name: &file_name,
                };
                let analysis =
                    Analysis::of(&elf, &unwind, debug_file, &selection, included, self.wraps)?;
                if Version::from(&file.metadata()?) != version {
                    return Err(ModuleError::Changed);
                }
                // Without the cache, the next run only starts later.
                let _ = cache.map(|cache| cache.put(key, &analysis));
                analysis
            }
        };
        analysis.matches.extend(matches);
        let (path, dynamic_address) = (path.to_owned(), elf.dynamic_address());
        Ok(Arc::new(Module {
            path,
            file_name,
            build_id,
            identity,
            dynamic_address,
            unwind,
            analysis,
            variables: OnceLock::new(),
            original,
        }))
    }
}

/// Hands the whole of `file` to `take`, piece by piece.
pub(super) fn read_through(mut file: &File, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    file.rewind()?;
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(()),
            bytes => take(&buffer[..bytes]),
        }
    }
}

fn hash_content(file: &File) -> io::Result<Vec<u8>> {
    let mut hasher = Xxh3::new();
    read_through(file, |bytes| hasher.update(bytes))?;
    Ok(hasher.digest128().to_le_bytes().to_vec())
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
