//! Has one thread of the process load `libvtop.so`, while the others run.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use object::ReadCache;
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};
use vtop_abi::environment::LIBRARY_NAME;
use vtop_abi::visit::{Door, LATE_MARK};

use super::glibc::{Libc, Loader};
use super::safe_point::{self, SafePoints};
use super::stop::{self, Memory, Returned, Thread};
use super::{Hindrance, PATIENCE, Retries, transfers};
use crate::arch::context;
use crate::maps::{Known, Maps};
use crate::module::elf::Elf;
use crate::run::{open_process, tasks};

/// Room on the stack for a path.
const TEXT_BYTES: u64 = libc::PATH_MAX as u64;

/// This vtop's own.
pub struct Library {
    pub path: PathBuf,
    build_id: Vec<u8>,
    entry: u64,
    pub door: Door,
}

impl Library {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let file = File::open(path)?;
        let reader = ReadCache::new(&file);
        let elf = Elf::parse(&reader)?;
        let door = elf.loaded(elf.entry(), size_of::<Door>() as u64).unwrap_or_default();
        let found = bytemuck::try_pod_read_unaligned(door).ok().zip(elf.build_id());
        let (door, build_id) = found.ok_or_else(|| anyhow::anyhow!("{path:?} is damaged"))?;
        Ok(Self { path: path.into(), build_id: build_id.into(), entry: elf.entry(), door })
    }

    /// The address of its door in a process. The library of another vtop is left alone.
    pub fn find(&self, maps: &Maps, memory: &Memory) -> Option<u64> {
        let is_own = |&start: &u64| {
            let headers: Vec<u8> = memory.read_up_to(start, rustix::param::page_size());
            headers.windows(self.build_id.len()).any(|bytes| bytes == self.build_id)
        };
        let runtimes = maps.modules().filter(|area| area.is_runtime());
        Some(runtimes.map(|area| area.range.start).find(is_own)? + self.entry)
    }

    /// Whether its path leads to it in the process as well.
    pub fn is_in_view(&self, maps: &Maps) -> bool {
        let there =
            maps.directory.join("root").join(self.path.strip_prefix("/").unwrap_or(&self.path));
        let identity = |path| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
        identity(&there) == identity(&self.path)
    }
}

/// Takes a copy of one of the process's descriptors.
pub fn take_descriptor(pid: u32, descriptor: i64) -> Result<OwnedFd, Hindrance> {
    let descriptor = i32::try_from(descriptor).ok().filter(|&it| it >= 0);
    let descriptor = descriptor.ok_or(Hindrance::NoDescriptor)?;
    pidfd_getfd(open_process(pid)?, descriptor, PidfdGetfdFlags::empty())
        .map_err(|cause| Hindrance::OutOfReach(cause.into()))
}

pub fn load(pid: u32, library: &Library, known: &Known) -> Result<(), Hindrance> {
    let maps = Maps::read(pid)?;
    let memory = Memory::open(&maps)?;
    let (loader, libc) = (Loader::of(&maps)?, Libc::of(&maps, &memory)?);
    let safe_points = SafePoints::new(&maps, known, libc.signal_return);
    let (began, mut retries) = (Instant::now(), Retries::new(PATIENCE));
    loop {
        transfers::wait_out(pid)?;
        let (maps, mut tasks) = (Maps::read(pid)?, tasks::list(pid).unwrap_or_default());
        // One that sleeps is not missed.
        tasks.sort_by_cached_key(|task| task.stat().is_none_or(|stat| stat.state != 'S'));
        for task in tasks.into_iter().filter(|_| !loader.is_busy(&memory)) {
            let (patience, allows_callbacks) =
                (retries.stop_patience, began.elapsed() > PATIENCE / 2);
            let loaded = stop::as_tracer(pid, || {
                let stopped = stop::stop(|| vec![task], patience)?.into_iter().flatten().next();
                // It fails if the process has called `exec` since.
                memory.read::<u8>(libc.signal_return)?;
                let is_safe = |Thread { context, .. }: &Thread| {
                    safe_point::has_spare_stack(context, &maps)
                        && safe_points.include(context, &memory, allows_callbacks)
                        && !loader.is_busy(&memory)
                };
                let borrow = |thread| Borrowed { thread, memory: &memory, libc: &libc };
                Ok(stopped.filter(is_safe).map(|thread| borrow(thread).load(library, &maps)))
            })?;
            if let Some(loaded) = loaded {
                return loaded;
            }
        }
        retries.stop_patience = (retries.stop_patience * 2).min(PATIENCE);
        if !retries.wait() {
            return Err(Hindrance::NoSafePoint);
        }
    }
}

struct Borrowed<'a> {
    thread: Thread,
    memory: &'a Memory,
    libc: &'a Libc,
}

impl Borrowed<'_> {
    fn load(mut self, library: &Library, maps: &Maps) -> Result<(), Hindrance> {
        let errno_at = self.thread.context.thread_pointer().wrapping_add(self.libc.errno_offset);
        let errno: i32 = self.memory.read(errno_at)?;
        let directory = library.path.parent().unwrap_or(&library.path).as_os_str().as_bytes();
        let path = [directory, LATE_MARK.as_bytes(), LIBRARY_NAME.as_bytes()].concat();
        let loaded = match library.is_in_view(maps) && self.can_read(&path)? {
            true => self.dlopen(&path, library),
            false => self.load_copy(library),
        };
        self.memory.write(errno_at, &errno.to_ne_bytes())?;
        loaded
    }

    /// For a container, or another user. It leaves no file behind.
    fn load_copy(&mut self, library: &Library) -> Result<(), Hindrance> {
        let name = self.put(LIBRARY_NAME.as_bytes())?;
        let descriptor =
            self.system_call(libc::SYS_memfd_create, [name, libc::MFD_CLOEXEC.into(), 0])?;
        let loaded = take_descriptor(self.thread.task.pid, descriptor).and_then(|copy| {
            File::from(copy).write_all(&fs::read(&library.path)?)?;
            let path = format!("/proc/thread-self/fd{LATE_MARK}{descriptor}").into_bytes();
            match self.can_read(&path)? {
                true => self.dlopen(&path, library),
                false => Err(Hindrance::NoProc),
            }
        });
        if descriptor >= 0 {
            self.system_call(libc::SYS_close, [descriptor as u64, 0, 0])?;
        }
        loaded
    }

    fn can_read(&mut self, path: &[u8]) -> io::Result<bool> {
        let path = self.put(path)?;
        let arguments = [libc::AT_FDCWD as u64, path, libc::O_CLOEXEC as u64];
        let descriptor = self.system_call(libc::SYS_openat, arguments)?;
        Ok(descriptor >= 0 && self.system_call(libc::SYS_close, [descriptor as u64, 0, 0])? == 0)
    }

    fn dlopen(&mut self, path: &[u8], library: &Library) -> Result<(), Hindrance> {
        let (path, (dlopen, flags)) = (self.put(path)?, self.libc.dlopen);
        self.run(dlopen, 0, [path, flags, 0])?;
        if library.find(&Maps::read(self.thread.task.pid)?, self.memory).is_some() {
            return Ok(());
        }
        // The program must not find this error.
        self.libc.dlerror.map(|dlerror| self.run(dlerror, 0, [0; 3])).transpose()?;
        Err(Hindrance::Refused)
    }

    /// Where a text goes on the stack. The frame is below it.
    fn text_address(&self) -> u64 {
        self.thread.context.registers().stack - context::RED_ZONE_BYTES - TEXT_BYTES
    }

    fn put(&self, text: &[u8]) -> io::Result<u64> {
        if text.len() as u64 >= TEXT_BYTES {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        self.memory.write(self.text_address(), &[text, b"\0"].concat())?;
        Ok(self.text_address())
    }

    fn system_call(&mut self, number: i64, arguments: [u64; 3]) -> io::Result<i64> {
        Ok(self.run(self.libc.system_call, number, arguments)?.last_system_result)
    }

    fn run(&mut self, function: u64, number: i64, arguments: [u64; 3]) -> io::Result<Returned> {
        let way_out = self.libc.signal_return;
        let bytes = self.thread.frame(self.memory, 0, way_out)?.len() as u64;
        let address = (self.text_address() - bytes) & !(context::FRAME_ALIGN - 1);
        self.memory.write(address, &self.thread.frame(self.memory, address, way_out)?)?;
        let stack = address + context::RETURN_ADDRESS_AT;
        let call = self.thread.context.calling(function, stack, arguments).with_number(number);
        self.thread.divert(call)?;
        self.thread.run(way_out)
    }
}
