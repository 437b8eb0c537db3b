//! Has one thread of the process load `libvtop.so`, while the others run.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use object::ReadCache;
use rustc_hash::FxHashSet;
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};
use vtop_abi::environment::LIBRARY_NAME;
use vtop_abi::visit::{Door, LATE_MARK};

use super::borrowed::{Borrowed, Host};
use super::safe_point::{self, SafePoints};
use super::stop::{Memory, Returned, Thread, as_tracer};
use super::{Hindrance, PATIENCE, Retries, order, standstill, transfers};
use crate::maps::{Known, Maps};
use crate::module::elf::Elf;
use crate::run::open_process;
use crate::run::tasks::{self, Task};

/// A lock of the allocator that is held for this long is taken to be held for good.
const LOCK_PATIENCE: Duration = Duration::from_millis(200);
/// More than a thread's cache holds, so that the lock is needed.
const TRIAL_BYTES: u64 = 2048;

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

pub fn load(host: &Host, library: &Library, known: &Known) -> Result<(), Hindrance> {
    let Host { pid, memory, loader, libc } = host;
    let safe_points = SafePoints::new(&Maps::read(*pid)?, known, libc.signal_return);
    let is_glibcs = safe_points.uses_glibcs_allocator();
    let (began, mut retries) = (Instant::now(), Retries::new(PATIENCE));
    let (mut locked_out, mut was_loader_free) = (FxHashSet::default(), false);
    loop {
        let clearance = transfers::wait_out(host)?;
        let (maps, mut tasks) = (Maps::read(*pid)?, tasks::list(*pid).unwrap_or_default());
        tasks.retain(|task| !locked_out.contains(&task.tid));
        // One that sleeps is not missed, unless a signal is sent to it. Another allocator may have
        // threads of its own, though, and the first is none of them.
        let is_awake = |task: Task| task.stat().is_none_or(|stat| stat.state != 'S');
        tasks.sort_by_cached_key(|&task| (is_awake(task), is_glibcs && order::gets_signals(task)));
        for task in tasks.into_iter().filter(|_| !loader.is_busy(memory)) {
            was_loader_free = true;
            let (patience, allows_callbacks) =
                (retries.stop_patience, began.elapsed() > PATIENCE / 2);
            let loaded = as_tracer(*pid, || {
                let stopped = standstill::bring(host, || vec![task], clearance, patience)?;
                // It fails if the process has called `exec` since.
                memory.read::<u8>(libc.signal_return)?;
                let is_safe = |Thread { context, .. }: &Thread| {
                    let (stack, descriptor) = (context.registers().stack, context.thread_pointer());
                    safe_point::has_spare_stack(stack, descriptor, &maps)
                        && safe_points.include(context, memory, allows_callbacks)
                        && !loader.is_busy(memory)
                };
                let load = |thread| Borrowed { thread, host }.load(library, &maps, is_glibcs);
                Ok(stopped.into_iter().flatten().find(is_safe).map(load))
            })?;
            match loaded {
                Some(Err(Hindrance::Deadlocked)) => drop(locked_out.insert(task.tid)),
                Some(loaded) => return loaded,
                None => {}
            }
            if !locked_out.is_empty() && began.elapsed() > PATIENCE {
                break;
            }
        }
        retries.stop_patience = (retries.stop_patience * 2).min(PATIENCE);
        if !retries.wait() {
            let is_locked = !was_loader_free || !locked_out.is_empty();
            return Err(if is_locked { Hindrance::Deadlocked } else { Hindrance::NoSafePoint });
        }
    }
}

impl Borrowed<'_> {
    /// The thread keeps its `errno`, and `dlerror` its message.
    fn load(
        mut self,
        library: &Library,
        maps: &Maps,
        tries_allocator: bool,
    ) -> Result<(), Hindrance> {
        let Host { memory, libc, .. } = self.host;
        let at = |offset| self.thread.context.thread_pointer().wrapping_add(offset);
        let (errno_at, message_at) = (at(libc.errno_offset), libc.message_offset.map(at));
        let errno: i32 = memory.read(errno_at)?;
        let message = message_at.map(|at| memory.read::<u64>(at)).transpose()?;
        let set_message = |it: u64| message_at.map(|at| memory.write(at, &it.to_ne_bytes()));
        set_message(0).transpose()?;
        let tried = if tries_allocator { self.try_allocator() } else { Ok(()) };
        let loaded = tried.and_then(|()| self.load_file(library, maps));
        if self.thread.is_abandoned() {
            return Err(Hindrance::Stuck(self.thread.task.tid));
        }
        message.and_then(set_message).transpose()?;
        memory.write(errno_at, &errno.to_ne_bytes())?;
        loaded
    }

    /// `dlopen` cannot be taken back once it waits for the allocator, since it holds the loader's
    /// lock by then. These two calls wait with nothing in hand.
    fn try_allocator(&mut self) -> Result<(), Hindrance> {
        let Host { memory, libc, .. } = self.host;
        let block_at = self.put(&[0; size_of::<u64>()])?;
        self.aim_at_function(
            libc.posix_memalign,
            [block_at, size_of::<u64>() as u64, TRIAL_BYTES],
        )?;
        self.run_unless_locked_out()?;
        self.aim_at_function(libc.free, [memory.read(block_at)?, 0, 0])?;
        self.run_unless_locked_out().map(drop)
    }

    fn run_unless_locked_out(&mut self) -> Result<Returned, Hindrance> {
        match self.run_for(LOCK_PATIENCE)? {
            Some(returned) => Ok(returned),
            None if self.thread.is_locked_out() => Err(Hindrance::Deadlocked),
            None => self.run(),
        }
    }

    fn run(&mut self) -> Result<Returned, Hindrance> {
        self.run_for(PATIENCE)?.ok_or_else(|| {
            self.thread.abandon();
            Hindrance::Stuck(self.thread.task.tid)
        })
    }

    fn load_file(&mut self, library: &Library, maps: &Maps) -> Result<(), Hindrance> {
        let directory = library.path.parent().unwrap_or(&library.path).as_os_str().as_bytes();
        let path = [directory, LATE_MARK.as_bytes(), LIBRARY_NAME.as_bytes()].concat();
        match library.is_in_view(maps) && self.can_read(&path)? {
            true => self.dlopen(&path, library),
            false => self.load_copy(library),
        }
    }

    /// For a container, or another user. It leaves no file behind.
    fn load_copy(&mut self, library: &Library) -> Result<(), Hindrance> {
        let name = self.put_text(LIBRARY_NAME.as_bytes())?;
        let descriptor =
            self.system_call(libc::SYS_memfd_create, [name, libc::MFD_CLOEXEC.into(), 0])?;
        let loaded = take_descriptor(self.host.pid, descriptor).and_then(|copy| {
            File::from(copy).write_all(&fs::read(&library.path)?)?;
            let path = format!("/proc/thread-self/fd{LATE_MARK}{descriptor}").into_bytes();
            match self.can_read(&path)? {
                true => self.dlopen(&path, library),
                false => Err(Hindrance::NoProc),
            }
        });
        if descriptor >= 0 && !self.thread.is_abandoned() {
            self.system_call(libc::SYS_close, [descriptor as u64, 0, 0])?;
        }
        loaded
    }

    fn can_read(&mut self, path: &[u8]) -> Result<bool, Hindrance> {
        let path = self.put_text(path)?;
        let arguments = [libc::AT_FDCWD as u64, path, libc::O_CLOEXEC as u64];
        let descriptor = self.system_call(libc::SYS_openat, arguments)?;
        Ok(descriptor >= 0 && self.system_call(libc::SYS_close, [descriptor as u64, 0, 0])? == 0)
    }

    fn dlopen(&mut self, path: &[u8], library: &Library) -> Result<(), Hindrance> {
        let Host { pid, memory, libc, .. } = self.host;
        let (path, (dlopen, flags)) = (self.put_text(path)?, libc.dlopen);
        self.aim_at_function(dlopen, [path, flags, 0])?;
        self.run()?;
        if library.find(&Maps::read(*pid)?, memory).is_some() {
            return Ok(());
        }
        // The second call frees the message.
        for dlerror in [libc.dlerror; 2].into_iter().flatten() {
            self.aim_at_function(dlerror, [0; 3])?;
            self.run()?;
        }
        Err(Hindrance::Refused)
    }

    fn put_text(&self, text: &[u8]) -> io::Result<u64> {
        self.put(&[text, b"\0"].concat())
    }

    fn system_call(&mut self, number: i64, [a, b, c]: [u64; 3]) -> Result<i64, Hindrance> {
        self.aim_at_system_call(number, [a, b, c, 0, 0, 0])?;
        Ok(self.run()?.last_system_result)
    }
}
