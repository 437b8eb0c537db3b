//! Joins a process that is under way: its run if it has one, and otherwise a new one.

mod name;
mod stretch;

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use vtop_collector::{Job, Part, Start};
use vtop_shared::client::Client;
use vtop_shared::protocol::{Control, Update};
use vtop_shared::settings::Settings;

pub use self::name::Subject;
use crate::cache::{self, Cache};
use crate::command_line::RunArgs;
use crate::job::options;
use crate::job::remote::Target;
use crate::screen::{self, Source};
use crate::{collect, inherited, report};

const UPDATE_PERIOD: Duration = Duration::from_millis(100);
/// How long another vtop that is attaching to the same process is waited for.
const TURN_PATIENCE: Duration = Duration::from_secs(30);
const TURN_PERIOD: Duration = Duration::from_millis(10);
/// All that still applies to recording a run that is under way.
const RECORDING_OPTIONS: [&str; 3] = ["output", "no-trace", "budget"];
pub const ENDING_SIGNALS: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];

enum Joined {
    Old(Client),
    /// With the collector's socket.
    New(Client, PathBuf),
}

pub fn watch(subject: &Subject, args: &RunArgs) -> anyhow::Result<()> {
    let pid = match subject.find()? {
        Target { host: None, pid } => pid,
        remote => {
            refuse_options(args, &[], "a process on another host")?;
            return screen::run(Source::Attached { client: remote.connect()? }).map(drop);
        }
    };
    if screen::output_size().is_err() {
        vtop_collector::attach::examine(pid)?;
        bail!("there is no terminal to show process {pid} on: use `vtop record --attach {pid}`");
    }
    match join(pid, args, &[])? {
        Joined::Old(client) => screen::run(Source::Attached { client }).map(drop),
        Joined::New(mut client, socket) => {
            screen::run(Source::Attached { client: Client::connect(&socket)? })?;
            // The collector detaches once this and any other viewers have left.
            client.whole_run().iter().for_each(report::print_summary);
            Ok(())
        }
    }
}

/// After the picker, whose threads and handlers a collector must not inherit.
pub fn watch_afresh(pid: u32) -> anyhow::Result<()> {
    let mut command = Command::new(cache::own_binary()?);
    let error =
        command.args(std::env::args_os().skip(1)).args(["--attach", &pid.to_string()]).exec();
    Err(error).context("cannot start vtop again")
}

/// Records until `duration` is over, a signal comes or the run ends.
pub fn record(subject: &Subject, args: &RunArgs, duration: Option<Duration>) -> anyhow::Result<()> {
    let Target { host, pid } = subject.find()?;
    if let Some(host) = host {
        bail!(
            "a recording is made where its process is: run `vtop record --attach {pid}` on {host}"
        )
    }
    let mut client = match join(pid, args, &RECORDING_OPTIONS)? {
        Joined::Old(client) => return stretch::record(client, pid, duration, &args.settings),
        Joined::New(client, _) => client,
    };
    let lost = "the collector was lost, so the trace ends early";
    let limit = Limit::begin(duration)?;
    while limit.wait() {
        let (Update::Replace(news) | Update::Merge(news)) = client.update().context(lost)?;
        if news.run.is_some_and(|run| run.finished) {
            break;
        }
    }
    client.control(Control::Detach).context(lost)?;
    report::print_summary(&client.whole_run().context(lost)?);
    Ok(())
}

/// `allowed` are the options that may be given for a process that is in a run already.
fn join(pid: u32, args: &RunArgs, allowed: &[&str]) -> anyhow::Result<Joined> {
    let _turn = take_turn(pid);
    // Attaching meets any error again, and knows its remedy.
    if let Ok(client) = Client::for_process(pid) {
        refuse_options(args, allowed, &format!("process {pid}, which is in a run already"))?;
        return Ok(Joined::Old(client));
    }
    vtop_collector::attach::examine(pid)?;
    let has_plugins = args.given.iter().any(|option| option == "plugins");
    ensure!(!has_plugins, "--plugins needs a program for vtop to start");
    let cache = Cache::install()?;
    let job = Job {
        settings: Settings { plugins: Vec::new(), ..args.settings.clone() },
        program_pid: pid,
        command: collect::command_of(pid),
        start: Start::Attached { starter_pid: std::process::id(), library: cache.library().into() },
        cache_directory: Some(cache.plans()),
    };
    inherited::close_descriptors();
    // The threads that searched for a run are ending, and `fork` would copy a lock that one holds.
    while procfs::process::Process::myself()?.stat()?.num_threads > 1 {
        std::thread::sleep(Duration::from_micros(100));
    }
    let socket = collect::spawn(job, Part { options: options::own(), ..Part::default() })?.socket;
    Ok(Joined::New(Client::connect(&socket).context("cannot reach the collector")?, socket))
}

fn refuse_options(args: &RunArgs, allowed: &[&str], what: &str) -> anyhow::Result<()> {
    match args.given.iter().find(|option| !allowed.contains(&option.as_str())) {
        Some(option) => bail!("--{option} cannot be set for {what}"),
        None => Ok(()),
    }
}

/// Of two that attach at once, the second is to find the first one's run.
fn take_turn(pid: u32) -> Option<File> {
    let (directory, began) = (File::open(format!("/proc/{pid}")).ok()?, Instant::now());
    while matches!(directory.try_lock(), Err(std::fs::TryLockError::WouldBlock))
        && began.elapsed() < TURN_PATIENCE
    {
        std::thread::sleep(TURN_PERIOD);
    }
    Some(directory)
}

/// The end of a recording.
struct Limit {
    end: Option<Instant>,
    is_told_to_stop: Arc<AtomicBool>,
}

impl Limit {
    fn begin(duration: Option<Duration>) -> std::io::Result<Self> {
        let is_told_to_stop = Arc::<AtomicBool>::default();
        for signal in ENDING_SIGNALS {
            signal_hook::flag::register(signal, Arc::clone(&is_told_to_stop))?;
        }
        Ok(Self { end: duration.and_then(|it| Instant::now().checked_add(it)), is_told_to_stop })
    }

    /// Sleeps until the next update is due. Returns false once the recording is to end.
    fn wait(&self) -> bool {
        let left =
            || self.end.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
        std::thread::sleep(left().min(UPDATE_PERIOD));
        !left().is_zero() && !self.is_told_to_stop.load(Ordering::Relaxed)
    }
}
