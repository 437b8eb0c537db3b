//! The collector: one process per run, which does all the work that need not be done in the program.
//!
//! ```text
//! runtimes ─▶ reception ─┐                ┌─▶ writer ─▶ trace
//! perf, shared memory ───┼─▶ run (one thread)
//! clients ◀─▶ server ◀───┘
//! ```
//!
//! The reception hands out shared memory and patch plans. The run puts what it reads in the order of
//! time and feeds the aggregator. Only the run holds state, and the other threads send it letters.

mod arch;
mod asking;
pub mod attach;
mod clock;
mod counting;
mod files;
mod gpu;
mod heap;
mod inbox;
mod java;
mod job;
mod locator;
pub mod machine;
mod maps;
pub mod module;
mod notices;
mod perf;
mod plan;
mod rank;
mod reception;
mod run;
mod segment;
mod server;
mod taps;
mod terminal;
mod writer;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use vtop_abi::program::Obstacle;
use vtop_shared::filter::Filter;
use vtop_shared::settings::Settings;
use vtop_shared::socket::{self, Listener};
use vtop_shared::trace;

use self::attach::Attachment;
use self::clock::Origin;
use self::files::Files;
use self::job::{Hub, Place};
pub use self::job::{Part, node_name};
use self::reception::Reception;
use self::run::Run;
use self::server::{Server, Sources};
use self::terminal::Terminal;
use self::writer::Writer;

pub struct Job {
    pub settings: Settings,
    pub program_pid: u32,
    pub command: Vec<String>,
    pub start: Start,
    /// Where patch plans are kept between runs.
    pub cache_directory: Option<PathBuf>,
}

pub enum Start {
    /// The program's process waits to call `exec` until the collector has started.
    Launched {
        launcher_pid: u32,
        /// The program's file.
        path: PathBuf,
        /// Why the program is run without the runtime, if it is.
        obstacle: Option<Obstacle>,
        /// The master side of the program's terminal.
        terminal: Option<OwnedFd>,
    },
    /// The program waits in the runtime's constructor.
    Preloaded,
    /// The program is under way. `starter_pid` is the `vtop` that will watch it.
    Attached { starter_pid: u32, library: PathBuf },
}

pub struct Collector {
    run: Run,
    reception: Reception,
    server: Server,
    files: Arc<Files>,
}

impl Collector {
    /// Once this returns, the trace exists and the program may go on.
    pub fn start(mut job: Job, part: Part) -> anyhow::Result<Self> {
        let mut origin = Origin::now();
        raise_limits();
        heap::tune();
        let (sender, inbox) = inbox::new()?;
        let filter = Filter::new(&job.settings.filter)?;
        let files = Arc::new(Files::new(job.cache_directory.take(), &job.settings, filter.clone()));
        if let Start::Launched { obstacle: None, path, .. } = &job.start {
            let (files, path, pid) = (Arc::clone(&files), path.clone(), job.program_pid);
            std::thread::Builder::new()
                .spawn(move || files.anticipate(&path, rank::from_environment(pid)))?;
        }
        let (mut attachment, stays_paused) = (None, job.settings.paused);
        if let Start::Attached { library, .. } = &job.start {
            attachment = Some(Attachment::prepare(job.program_pid, library, Arc::clone(&files))?);
            (origin, job.settings.paused) = (Origin::now(), true);
        }
        let listener = Listener::bind()?;
        let place = Place::take(&mut job, part, origin)?;
        let directory = place.directory();
        let budget = (!job.settings.all).then_some(job.settings.budget);
        job.settings.all |= filter.needs_stacks();
        let writer = Writer::start(directory.as_deref(), budget)?;
        let master = match &mut job.start {
            Start::Launched { terminal, .. } => terminal.take(),
            Start::Preloaded | Start::Attached { .. } => None,
        };
        let terminal =
            master.map(|master| Terminal::hold(master, directory.as_deref())).transpose()?;
        let has_terminal = terminal.is_some();
        let sources = Sources { run: sender.clone(), writer: writer.clone(), terminal, origin };
        let server = Server::open(listener, Hub::start(sources, place, &job.settings)?)?;
        let path = socket::for_runtime(server.path());
        let reception = Reception::open(path, &job.settings, origin, Arc::clone(&files), sender)
            .context("cannot listen for the program")?;
        let parts = run::Parts {
            origin,
            inbox,
            files: Arc::clone(&files),
            filter,
            writer,
            mode: reception.mode(),
        };
        attachment.as_mut().map(|it| it.begin(&reception, &job.command)).transpose()?;
        let mut run = Run::new(&job, directory.as_deref(), has_terminal, parts)
            .inspect_err(|_| drop(attachment.as_ref().map(|it| it.restore(job.program_pid))))?;
        if let (Some(attachment), Start::Attached { starter_pid, .. }) = (attachment, &job.start) {
            run.take_over(attachment, *starter_pid, stays_paused)?;
        }
        Ok(Self { run, reception, server, files })
    }

    /// What the runtime needs in its environment to find this run.
    pub fn run_address(&self) -> &str {
        self.reception.address()
    }

    pub fn socket_path(&self) -> &Path {
        self.server.path()
    }

    /// Returns when every process has ended and every client has left.
    pub fn run(self) {
        self.run.follow();
        self.files.close();
    }
}

/// How the name of a trace begins by default.
pub fn trace_name(command: &[String]) -> String {
    let program = command.first().and_then(|program| Path::new(program).file_name());
    let is_plain = |letter: &char| letter.is_alphanumeric() || "._+-".contains(*letter);
    let name = program.unwrap_or_default().to_string_lossy();
    "vtop-".chars().chain(name.chars().filter(is_plain).take(40)).collect()
}

fn create_trace_directory(job: &Job) -> anyhow::Result<Option<PathBuf>> {
    if job.settings.no_trace {
        return Ok(None);
    }
    let path = job.settings.output.clone().unwrap_or_else(|| {
        // Process ids repeat, in a container at every run.
        let first = format!("{}-{}", trace_name(&job.command), job.program_pid);
        let mut names = [first.clone()].into_iter().chain((2..).map(|it| format!("{first}.{it}")));
        names.find(|name| std::fs::symlink_metadata(name).is_err()).unwrap_or_default().into()
    });
    trace::create_directory(&path)?;
    Ok(Some(std::path::absolute(path)?))
}

/// The collector holds two descriptors for each process, and its shared memory is a huge sparse file.
#[expect(unsafe_code, reason = "only libc sets what a signal does")]
fn raise_limits() {
    for resource in [Resource::Nofile, Resource::Fsize, Resource::As, Resource::Memlock] {
        let Rlimit { maximum, .. } = getrlimit(resource);
        let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
    // SAFETY: no handler is installed. A write past the limit then fails like any other.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}
