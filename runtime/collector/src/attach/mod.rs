//! Brings the runtime into a process that was started without it, and takes its patches out again.
//!
//! ```text
//! plan every file ─▶ load ─────────▶ join ─▶ patch ─▶ … ─▶ restore
//! nothing stops      one thread      every thread, for a few milliseconds at a time
//! ```
//!
//! The library stays loaded, since a thread may yet return through it, and serves the next time.

mod access;
mod borrowed;
mod call;
mod glibc;
mod guest;
mod late;
mod load;
mod namespaces;
mod order;
mod remainder;
mod safe_point;
mod standstill;
mod stop;
mod timeouts;
mod tracee;
mod transfers;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use vtop_abi::message::MAX_TEXT_BYTES;
use vtop_abi::seccomp;
use vtop_abi::visit::{KnownModule, outcome, task};
use vtop_shared::profile::Notice;

pub use self::access::{Denial, Hindrance, examine, yama_remedy};
use self::borrowed::Host;
pub(crate) use self::call::Call;
use self::guest::{Details, Guest, Visit};
use self::load::Library;
pub(crate) use self::tracee::Tracee;
use crate::files::Files;
use crate::maps::{Known, Mapped, Maps};
use crate::notices;
use crate::reception::Reception;
use crate::run::tasks;

/// How long a safe moment is waited for. Leaving patches behind is worse than not making them.
const PATIENCE: Duration = Duration::from_secs(4);
const PATIENCE_FOR_CODE: Duration = Duration::from_secs(20);
/// Stopped threads wait at first this long for one that is slow to stop, as in a read from disk.
const STOP_PATIENCE: Duration = Duration::from_millis(8);
const RETRY_PERIOD: Duration = Duration::from_micros(300);
/// A process that has only just been started may call `exec`, or be loading its libraries.
const STARTS: usize = 4;
const START_PERIOD: Duration = Duration::from_millis(20);

struct Retries {
    deadline: Instant,
    stop_patience: Duration,
}

impl Retries {
    fn new(patience: Duration) -> Self {
        Self { deadline: Instant::now() + patience, stop_patience: STOP_PATIENCE }
    }

    /// Returns whether there is time for another.
    fn wait(&self) -> bool {
        std::thread::sleep(RETRY_PERIOD);
        Instant::now() < self.deadline
    }
}

pub(crate) struct Attachment {
    pid: u32,
    library: Library,
    files: Arc<Files>,
    known: RwLock<Known>,
    guest: Option<Guest>,
    /// Why the process is only watched from outside, if it is.
    pub hindrance: Option<Hindrance>,
    pub notices: Vec<Notice>,
}

impl Attachment {
    /// Does all that takes long, and leaves the process alone.
    pub fn prepare(pid: u32, library: &Path, files: Arc<Files>) -> anyhow::Result<Self> {
        let (hindrance, library) = (examine(pid)?, Library::read(library)?);
        let (known, guest, notices) = Default::default();
        let mut attachment = Self { pid, library, files, known, guest, hindrance, notices };
        attachment.notices = attachment.learn();
        if let (Ok(maps), None) = (Maps::read(pid), &attachment.hindrance) {
            attachment.notices.extend(late::notices(&maps));
        }
        Ok(attachment)
    }

    fn learn(&self) -> Vec<Notice> {
        let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
        let learn = |maps| known.learn(&maps, &self.files, self.hindrance.is_none());
        let cause = "it has been deleted or replaced, and only root can read the old file";
        let missing = Maps::read(self.pid).map(learn).unwrap_or_default();
        missing.iter().map(|path| notices::unusable(path.display(), cause)).collect()
    }

    /// Patches the process, or finds that it must be watched from outside.
    pub fn begin(&mut self, reception: &Reception, command: &[String]) -> Result<(), Denial> {
        let mut starts = 1;
        while self.hindrance.is_none() {
            self.hindrance = match self.join(reception, command) {
                Ok(outcome::DONE) => {
                    self.patch();
                    break;
                }
                Ok(outcome::TAKEN) => return Err(Denial::Taken(self.pid)),
                Err(Hindrance::NoGlibc | Hindrance::Failed(_)) if starts < STARTS => {
                    starts += 1;
                    std::thread::sleep(START_PERIOD);
                    self.learn();
                    examine(self.pid)?
                }
                failure => Some(failure.err().unwrap_or(Hindrance::NoLink)),
            };
        }
        if self.hindrance.is_some() {
            self.guest = None;
        }
        Ok(())
    }

    fn join(&mut self, reception: &Reception, command: &[String]) -> Result<u64, Hindrance> {
        let (pid, library) = (self.pid, &self.library);
        let host = Host::of(pid, &Maps::read(pid)?)?;
        let has_seccomp_filter = check_filters(&host)?;
        if Guest::find(pid, library)?.is_none() {
            load::load(&host, library, &self.known.read().unwrap_or_else(PoisonError::into_inner))?;
        }
        let guest = self.guest.insert(Guest::find(pid, library)?.ok_or(Hindrance::Refused)?);
        let maps = Maps::read(pid)?;
        let run = reception.address_for(namespaces::own_uid_there(&maps));
        let mut command: Vec<_> = command.iter().flat_map(|it| it.bytes().chain([0])).collect();
        command.truncate(MAX_TEXT_BYTES);
        let library = library.is_in_view(&maps).then(|| library.path.as_os_str().as_bytes());
        let (run, library, command) = (run.as_bytes(), library.unwrap_or_default(), &*command);
        let details = Details { run, library, command, has_seccomp_filter, modules: &[] };
        let can_reach = AtomicBool::new(namespaces::is_shared(&maps, "net"));
        let join = |visit: &mut Visit<'_>| {
            if !can_reach.swap(true, Relaxed) {
                let descriptor = visit.ask(task::SOCKET, 0)?;
                let socket = load::take_descriptor(pid, descriptor as i64);
                visit.ask(task::CLOSE, descriptor)?;
                reception.listen_on(socket?)?;
            }
            Ok(visit.order(task::JOIN, &details)?)
        };
        guest.visit(PATIENCE, || {}, join)
    }

    fn patch(&mut self) {
        let Some(guest) = &self.guest else { return };
        let patch = |visit: &mut Visit<'_>| {
            let known = self.known.read().unwrap_or_else(PoisonError::into_inner);
            let maps = Maps::read(self.pid)?;
            if !known.has_all(&maps) {
                return Ok(outcome::AGAIN);
            }
            let mut modules = Vec::from_iter(known.mapped(&maps).filter_map(|it| describe(&it.1)));
            modules.sort_by_key(|module| module.has_hooks == 0);
            Ok(visit.order(task::PATCH, &Details { modules: &modules, ..Details::default() })?)
        };
        let cause = match guest.visit(PATIENCE_FOR_CODE, || drop(self.learn()), patch) {
            Ok(outcome::DONE) => return,
            // It has ended, or has called `exec`.
            _ if !guest.is_there() => return,
            failure => failure.err().unwrap_or(Hindrance::NoLink),
        };
        self.notices.push(Notice(format!("Only some of the process is counted: {cause}.")));
    }

    /// Takes the patches out of the first process or of one that it has started since.
    pub fn restore(&self, pid: u32) -> Result<(), Hindrance> {
        let first = self.guest.as_ref().filter(|guest| pid == self.pid && guest.is_there());
        let found = if first.is_none() { Guest::find(pid, &self.library)? } else { None };
        let Some(guest) = first.or(found.as_ref()) else { return Ok(()) };
        let restore = |visit: &mut Visit<'_>| Ok(visit.order(task::RESTORE, &Details::default())?);
        match guest.visit(PATIENCE_FOR_CODE, || {}, restore) {
            Ok(outcome::DONE) => Ok(()),
            _ if !guest.is_there() => Ok(()),
            failure => Err(failure.err().unwrap_or(Hindrance::Sandbox)),
        }
    }
}

fn describe(Mapped { file, bias }: &Mapped) -> Option<KnownModule> {
    Some(KnownModule {
        dynamic_address: bias.wrapping_add(file.module.dynamic_address()?),
        id: file.id,
        has_hooks: file.module.has_hooks().into(),
    })
}

/// Returns whether any thread has a seccomp filter, all of which are harmless then.
fn check_filters(host: &Host) -> Result<bool, Hindrance> {
    const STRICT: u32 = 1;
    let (mut tasks, mut has_filter) = (tasks::list(host.pid).unwrap_or_default(), false);
    let clearance = transfers::wait_out(host)?;
    tasks.retain(|task| !task.has_ended());
    for task in tasks {
        match task.status().and_then(|status| status.seccomp) {
            None | Some(0) => continue,
            Some(STRICT) => return Err(Hindrance::Sandbox),
            Some(_) => has_filter = true,
        }
        let filters = stop::as_tracer(host.pid, || {
            let stopped = standstill::bring(host, || vec![task], clearance, PATIENCE)?;
            Ok(stopped.map(|it| it.first().map_or(Ok(Vec::new()), stop::Thread::filters)))
        })?;
        let filters = filters.ok_or(Hindrance::NeverStill)?.or(Err(Hindrance::UnknownFilter))?;
        let numbers = || seccomp::USED.iter().copied().chain([libc::SYS_memfd_create as u32]);
        if filters.iter().any(|it| numbers().any(|number| seccomp::may_kill(it, number))) {
            return Err(Hindrance::Sandbox);
        }
    }
    Ok(has_filter)
}
