//! Answers the runtime in each process: see [`vtop_abi::message`].
//!
//! A program waits for these answers, so each connection has a thread and none waits for the run.

mod visitor;

use std::cell::LazyCell;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use rustc_hash::FxHashSet;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Pid, PidfdFlags, geteuid, pidfd_open};
use vtop_abi::message::{
    Birth, MAX_TEXT_BYTES, PlanReply, Request, SegmentReply, TOKEN_BYTES, kind,
};
use vtop_abi::program::Obstacle;
use vtop_abi::segment::{Geometry, MAX_SLOTS, mode};
use vtop_shared::settings::Settings;

use self::visitor::{Message, Visitor};
use crate::asking::Adviser;
use crate::clock::Origin;
use crate::files::{self, Files, ProgramFile};
use crate::inbox::{Letter, Sender};
use crate::module::{self, ModuleError};
use crate::run::outside::{Onset, allows_samples};
use crate::segment::Segment;
use crate::{notices, rank};

/// How long a stranger may stay connected without showing the run's secret.
const PATIENCE: Duration = Duration::from_secs(5);
/// A build makes new ones without end.
const MAX_PROGRAMS: usize = 1024;
/// For a process with a limit on address space, of which each thread's slots take 16 bytes apiece.
const FEW_SLOTS: u32 = 1 << 17;

/// The [`mode`] that a new image starts in. It stays locked until the run has been told of the
/// image, so that none misses a change.
pub type Mode = Arc<Mutex<u32>>;

/// A process has begun a new image.
pub struct Arrival {
    pub at_ns: u64,
    pub pid: u32,
    pub pidfd: OwnedFd,
    pub name: String,
    pub command: Vec<String>,
    pub birth: Option<Birth>,
    /// `None` for a program that is about to run without the runtime.
    pub traced: Option<Traced>,
    /// For such a program, if it can be sampled.
    pub outside: Option<Onset>,
}

pub struct Traced {
    pub serial: u32,
    pub segment: Arc<Segment>,
    /// What the process takes for its id, which differs in a pid namespace.
    pub own_pid: u32,
    /// As its launcher gave it.
    pub rank: Option<u32>,
}

pub struct Reception {
    address: String,
    path: PathBuf,
    desk: Arc<Desk>,
}

struct Desk {
    token: [u8; TOKEN_BYTES],
    origin: Origin,
    adviser: Adviser,
    settings: Settings,
    mode: Mode,
    files: Arc<Files>,
    /// The inodes of those that have started.
    programs: Mutex<FxHashSet<(u64, u64)>>,
    run: Sender,
}

/// Images are numbered here and by the run, which has those without the runtime.
pub fn next_image_serial() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl Reception {
    pub fn open(
        path: PathBuf,
        settings: &Settings,
        origin: Origin,
        files: Arc<Files>,
        run: Sender,
    ) -> io::Result<Self> {
        let mut random = [0; TOKEN_BYTES / 2];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let secret = hex::encode(random);
        let mode = (u32::from(settings.all) * mode::TIME_ALL)
            | (u32::from(settings.paused) * mode::PAUSED);
        let mode = Arc::new(Mutex::new(mode));
        let desk = Arc::new(Desk {
            token: secret.as_bytes().try_into().expect("a byte is two digits"),
            origin,
            settings: settings.clone(),
            adviser: Adviser::new(settings, Arc::clone(&files), run.clone()),
            mode,
            files,
            programs: Mutex::default(),
            run,
        });
        let mut reception = Self { address: String::new(), path, desk };
        reception.address = reception.address_for(geteuid().as_raw());
        reception.listen_on(socket()?)?;
        reception.listen_at(socket()?, &SocketAddrUnix::new(&reception.path)?)?;
        Ok(reception)
    }

    /// By name, in the network namespace that the socket was made in.
    pub fn listen_on(&self, socket: OwnedFd) -> io::Result<()> {
        let name = self.path.as_os_str().as_bytes();
        self.listen_at(socket, &SocketAddrUnix::new_abstract_name(name)?)
    }

    fn listen_at(&self, socket: OwnedFd, address: &SocketAddrUnix) -> io::Result<()> {
        net::bind(&socket, address)?;
        net::listen(&socket, libc::SOMAXCONN)?;
        let desk = Arc::clone(&self.desk);
        thread::Builder::new().spawn(move || accept(&socket, &desk)).map(drop)
    }

    /// For a process that knows this one's user by `uid`.
    pub fn address_for(&self, uid: u32) -> String {
        format!("{}:{uid}:{}", self.desk.token.escape_ascii(), self.path.display())
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn mode(&self) -> Mode {
        Arc::clone(&self.desk.mode)
    }
}

impl Drop for Reception {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

fn accept(listener: &OwnedFd, desk: &Arc<Desk>) {
    loop {
        let desk = Arc::clone(desk);
        let served = (net::accept_with(listener, SocketFlags::CLOEXEC).map_err(io::Error::from))
            .and_then(|socket| thread::Builder::new().spawn(move || desk.serve(&Visitor(socket))));
        if served.is_err() {
            // Out of descriptors or threads, until some process ends.
            thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Desk {
    /// Hanging up is how the runtime learns of an error. It then goes on untraced.
    fn serve(&self, visitor: &Visitor) -> io::Result<()> {
        visitor.set_patience(Some(PATIENCE))?;
        // Until the runtime has listed them, nothing else shows that they are in use.
        let mut planned = Vec::new();
        let pid = visitor.pid()?.as_raw_nonzero().get().unsigned_abs();
        let rank = LazyCell::new(|| rank::from_environment(pid));
        while let Some(message) = visitor.receive()?.filter(|it| self.admits(&it.request)) {
            match message.request.kind {
                kind::STARTED => {
                    // A debugger may stop the program between this and its requests for plans.
                    visitor.set_patience(None)?;
                    self.welcome(visitor, &message, *rank)?;
                    if message.file.is_some_and(|program| self.is_first_start(&program)) {
                        self.files.anticipate_libraries(pid, *rank);
                    }
                }
                kind::FORKED => self.welcome(visitor, &message, *rank)?,
                kind::PLAN => planned.push(self.plan(visitor, message, *rank)?),
                kind::KNOWN_PLAN => match self.files.get(message.request.value as u32) {
                    Some(file) => visitor.give_plan(&file)?,
                    None => visitor.reply(PlanReply::default(), None)?,
                },
                kind::ASK => {
                    let Request { value: verb, detail, .. } = message.request;
                    let pid = visitor.pid()?.as_raw_nonzero().get();
                    visitor.reply(self.adviser.answer(pid, verb, detail, &message.text), None)?;
                }
                kind::JAVA => {
                    if let Some(memory) = message.file {
                        self.files.java.keep_memory(pid, memory);
                    }
                    visitor.reply(self.files.java.patterns, None)?;
                }
                kind::UNTRACED => {
                    self.note_untraced(visitor.pid()?, &message)?;
                    visitor.reply(0u32, None)?;
                }
                _ => break,
            }
        }
        Ok(())
    }

    fn is_first_start(&self, program: &File) -> bool {
        let mut programs = self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        if programs.len() == MAX_PROGRAMS {
            programs.clear();
        }
        inode(program.metadata()).is_some_and(|it| programs.insert(it))
    }

    fn admits(&self, request: &Request) -> bool {
        // Takes the same time wherever the first difference is.
        let difference = request.token.iter().zip(self.token).fold(0, |sum, (a, b)| sum | (a ^ b));
        difference == 0 && request.version == vtop_abi::VERSION
    }

    fn arrival(&self, pid: Pid, command: Vec<String>) -> io::Result<Arrival> {
        let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
        let pid = pid.as_raw_nonzero().get().unsigned_abs();
        let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        let name = String::from_utf8_lossy(name.trim_ascii_end()).into_owned();
        let at_ns = self.origin.now_ns();
        Ok(Arrival { at_ns, pid, pidfd, name, command, birth: None, traced: None, outside: None })
    }

    fn welcome(&self, visitor: &Visitor, message: &Message, rank: Option<u32>) -> io::Result<()> {
        let Message { request, text, file } = message;
        let birth: Option<Birth> = (request.kind == kind::FORKED)
            .then(|| bytemuck::try_pod_read_unaligned(text).ok())
            .flatten();
        let pid = visitor.pid()?;
        let command = match birth {
            Some(_) => arguments(&command_line(pid).unwrap_or_default()),
            None => arguments(text),
        };
        let mut arrival = Arrival { birth, ..self.arrival(pid, command)? };
        let has_room =
            birth.map_or(request.detail == u64::MAX, |it| it.geometry.slots != FEW_SLOTS);
        let slots = if has_room { MAX_SLOTS as u32 } else { FEW_SLOTS };
        let ring_events = match self.settings.all {
            true => Geometry::FULL_RING_EVENTS,
            false => Geometry::ADAPTIVE_RING_EVENTS,
        };
        let geometry = Geometry { slots, ring_events };
        let no_memory = |error: &io::Error| {
            let cause = format!("there is no shared memory for it: {error}");
            self.run.post(Letter::Notice(notices::unusable(&arrival.name, cause)));
        };
        let segment = if file.as_ref().is_some_and(is_this_program) {
            let cause = "it traces programs in a run of its own";
            self.run.post(Letter::Notice(notices::unusable(&arrival.name, cause)));
            None
        } else {
            Segment::create(geometry).inspect_err(no_memory).ok().map(Arc::new)
        };

        let image = next_image_serial();
        let mode = self.mode.lock().unwrap_or_else(PoisonError::into_inner);
        let segment = segment.filter(|_| *mode & mode::DETACHED == 0);
        arrival.traced = segment.clone().map(|segment| {
            segment.control().mode.0.store(*mode, Relaxed);
            let has_plugins = self.adviser.plugins.are_wanted() && birth.is_none();
            segment.control().has_plugins.store(has_plugins.into(), Relaxed);
            let marked_from = self.settings.mark_allocations.unwrap_or(u64::MAX);
            segment.control().heap.0.marked_from.store(marked_from, Relaxed);
            crate::gpu::prepare(&segment.control().gpu, &self.settings);
            Traced { serial: image, segment, own_pid: request.value as u32, rank }
        });
        self.run.post(Letter::Arrival(arrival.into()));
        drop(mode);
        let counter_is_stable = self.origin.counter_is_stable.into();
        let reply = SegmentReply { image, geometry, counter_is_stable };
        visitor.reply(reply, segment.as_deref().map(Segment::file))
    }

    fn plan(
        &self,
        visitor: &Visitor,
        Message { request, file, .. }: Message,
        rank: Option<u32>,
    ) -> io::Result<Option<Arc<ProgramFile>>> {
        let path = file.as_ref().map(files::path_of);
        let loaded = self.files.load(file, rank).and_then(|file| {
            // Another file may have taken the name since the loader opened it.
            let is_same = file.module.dynamic_address() == Some(request.value);
            is_same.then_some(file).ok_or(ModuleError::Changed)
        });
        match loaded {
            Ok(file) => visitor.give_plan(&file).map(|()| Some(file)),
            Err(error) => {
                if let Some(path) = path {
                    self.run.post(Letter::Notice(notices::unusable(path.display(), error)));
                }
                visitor.reply(PlanReply::default(), None).map(|()| None)
            }
        }
    }

    fn note_untraced(&self, pid: Pid, message: &Message) -> io::Result<()> {
        let Some(&obstacle) = Obstacle::ALL.get(message.request.detail as usize) else {
            return Ok(());
        };
        let program = String::from_utf8_lossy(&message.text).into_owned();
        let is_go = message.file.as_ref().is_some_and(module::is_go);
        self.run.post(Letter::Notice(notices::untraced(&program, obstacle, is_go)));
        let outside = allows_samples(obstacle).then_some(Onset::AtExec);
        let mut arrival = Arrival { outside, ..self.arrival(pid, vec![program])? };
        // Until the `exec`, the process has its parent's name. `fexecve` gives no path.
        if !message.text.is_empty() {
            arrival.name = name_after_exec(&message.text);
        }
        self.run.post(Letter::Arrival(arrival.into()));
        Ok(())
    }
}

fn name_after_exec(path: &[u8]) -> String {
    const KERNELS_NAME_BYTES: usize = 15;
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    String::from_utf8_lossy(&name[..name.len().min(KERNELS_NAME_BYTES)]).into_owned()
}

fn arguments(text: &[u8]) -> Vec<String> {
    let terminated =
        text.split_inclusive(|&byte| byte == 0).filter_map(|it| it.strip_suffix(b"\0"));
    terminated.map(|argument| String::from_utf8_lossy(argument).into_owned()).collect()
}

fn command_line(pid: Pid) -> io::Result<Vec<u8>> {
    let (file, mut text) = (File::open(format!("/proc/{pid}/cmdline"))?, Vec::new());
    file.take(MAX_TEXT_BYTES as u64).read_to_end(&mut text)?;
    Ok(text)
}

fn inode(metadata: io::Result<fs::Metadata>) -> Option<(u64, u64)> {
    metadata.map(|it| (it.dev(), it.ino())).ok()
}

fn is_this_program(file: &File) -> bool {
    inode(file.metadata()).is_some_and(|it| Some(it) == inode(fs::metadata("/proc/self/exe")))
}
