//! The files that a process has mapped, as `/proc` shows them from outside.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::fs::CWD;
use vtop_abi::environment::LIBRARY_NAME;
use vtop_abi::program::open_regular_file;

use crate::files::{Files, ProgramFile};
use crate::run::tasks;

const VDSO: &str = "[vdso]";
const DELETED: &[u8] = b" (deleted)";

pub struct Area {
    pub range: Range<u64>,
    is_code: bool,
    offset: u64,
    inode: u64,
    pub path: PathBuf,
}

impl Area {
    /// Not procfs, which refuses a path that is not UTF-8.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = text()?.split_once('-')?;
        let (is_code, offset, _device) = (text()?.contains('x'), hex(text()?)?, text()?);
        let inode = text()?.parse().ok()?;
        let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
        Some(Self { range: hex(start)?..hex(end)?, is_code, offset, inode, path })
    }

    pub fn file_name(&self) -> &str {
        self.path.file_name().and_then(OsStr::to_str).unwrap_or_default()
    }

    pub fn is_deleted(&self) -> bool {
        self.path.as_os_str().as_bytes().ends_with(DELETED)
    }

    pub fn is_vdso(&self) -> bool {
        self.path == Path::new(VDSO)
    }

    pub fn is_runtime(&self) -> bool {
        self.file_name().contains(LIBRARY_NAME)
    }

    fn key(&self) -> (u64, PathBuf) {
        (self.inode, self.path.clone())
    }
}

pub struct Maps {
    pid: u32,
    /// That of a thread that lives. The process's own shows nothing once `main` has left.
    pub directory: PathBuf,
    areas: Vec<Area>,
}

impl Maps {
    pub fn read(pid: u32) -> io::Result<Self> {
        let directory = PathBuf::from(format!("/proc/{}", tasks::first_living(pid)));
        let text = fs::read(directory.join("maps"))?;
        let areas = text.split(|&byte| byte == b'\n').filter_map(Area::parse).collect();
        Ok(Self { pid, directory, areas })
    }

    pub fn at(&self, address: u64) -> Option<&Area> {
        self.areas.iter().find(|area| area.range.contains(&address))
    }

    /// The first area of each file whose code is mapped.
    pub fn modules(&self) -> impl Iterator<Item = &Area> {
        let files = self.areas.chunk_by(|a, b| (a.inode, &a.path) == (b.inode, &b.path));
        (files.filter(|areas| areas.iter().any(|area| area.is_code)))
            .filter_map(|areas| areas.iter().find(|area| area.offset == 0))
            .filter(|area| area.inode != 0 || area.is_vdso())
    }

    /// The very file that is mapped, also in another root. Only root gets at a deleted library.
    pub fn open(&self, area: &Area) -> Option<File> {
        let open = |path: &Path| {
            let path = CString::new(path.as_os_str().as_bytes()).ok()?;
            open_regular_file(CWD, &path).ok()?.map(File::from)
        };
        let Range { start, end } = area.range;
        let in_root = self.directory.join("root").join(area.path.strip_prefix("/").ok()?);
        let is_same = |file: &File| file.metadata().is_ok_and(|it| it.ino() == area.inode);
        open(&self.directory.join(format!("map_files/{start:x}-{end:x}")))
            .or_else(|| {
                let paths = [&in_root, &area.path, &self.directory.join("exe")];
                paths.into_iter().filter_map(|path| open(path)).find(is_same)
            })
            // An overlay may give a file another number here than there.
            .or_else(|| open(&in_root).filter(|_| !area.is_deleted()))
    }
}

#[derive(Clone)]
pub struct Mapped {
    pub file: Arc<ProgramFile>,
    pub bias: u64,
}

/// The files of a process that have been read, or have been found to be of no use.
#[derive(Default)]
pub struct Known(FxHashMap<(u64, PathBuf), Option<Arc<ProgramFile>>>);

impl Known {
    fn unread<'a>(&self, maps: &'a Maps) -> impl Iterator<Item = &'a Area> {
        maps.modules().filter(|area| !area.is_runtime() && !self.0.contains_key(&area.key()))
    }

    pub fn has_all(&self, maps: &Maps) -> bool {
        self.unread(maps).next().is_none()
    }

    /// Reads those that are new, side by side. Returns the paths of any that cannot be opened.
    pub fn learn(&mut self, maps: &Maps, files: &Files, counts: bool) -> Vec<PathBuf> {
        let (mut opened, mut missing) = (Vec::new(), Vec::new());
        for area in self.unread(maps).collect::<Vec<_>>() {
            self.0.insert(area.key(), None);
            match maps.open(area) {
                None if !area.is_vdso() => missing.push(area.path.clone()),
                file => opened.push((area.key(), file)),
            }
        }
        let rank = opened.first().and_then(|_| crate::rank::from_environment(maps.pid));
        let size = |file: &Option<File>| Some(file.as_ref()?.metadata().ok()?.len());
        opened.sort_by_cached_key(|(_, file)| size(file));
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(opened.len());
        let queue = std::sync::Mutex::new(opened);
        let work = || {
            let largest = std::iter::from_fn(|| queue.lock().ok()?.pop());
            Vec::from_iter(largest.map(|(key, file)| (key, files.load_as(file, rank, counts).ok())))
        };
        std::thread::scope(|scope| {
            let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (1..workers).filter_map(spawn).collect();
            self.0.extend(work());
            self.0.extend(helpers.into_iter().flat_map(|helper| helper.join()).flatten());
        });
        missing
    }

    pub fn mapped<'a>(&self, maps: &'a Maps) -> impl Iterator<Item = (&'a Area, Mapped)> {
        maps.modules().filter_map(|area| {
            let file = self.0.get(&area.key())?.clone()?;
            let first_page = file.module.span().start & !(rustix::param::page_size() as u64 - 1);
            Some((area, Mapped { file, bias: area.range.start.wrapping_sub(first_page) }))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_is_a_file_with_code_whatever_its_name() {
        let text = b"1000-2000 r--p 00000000 08:01 7    /a b/\xff.so (deleted)\n\
            2000-3000 r-xp 00001000 08:01 7    /a b/\xff.so (deleted)\n\
            3000-4000 rwxp 00000000 00:00 0 \n\
            4000-5000 r--p 00000000 08:01 8    /data\n\
            5000-6000 r-xp 00000000 00:00 0    [vdso]\n";
        let areas = text.split(|&byte| byte == b'\n').filter_map(Area::parse).collect();
        let maps = Maps { pid: 1, directory: PathBuf::new(), areas };
        let found = maps.modules().map(|area| (area.range.start, area.is_deleted()));
        assert_eq!(Vec::from_iter(found), [(0x1000, true), (0x5000, false)]);
    }
}
