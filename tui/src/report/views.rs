//! What `--by` and `--sort` offer, and which sheet each stands for.

use anyhow::ensure;
use clap::ValueEnum;
use vtop_shared::profile::{Profile, Row};

use super::regions::View;
use super::sheet::Sheet;
use super::{counters, gpu, loops, mpi, openmp, threads, usage};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum By {
    #[default]
    Region,
    Thread,
    Process,
    Rank,
    Module,
    Group,
    Tree,
    Callers,
    Loop,
    Counter,
    CounterRegion,
    CounterThread,
    Wait,
    Lock,
    Heap,
    File,
    Message,
    MessageSize,
    Collective,
    Transfer,
    Imbalance,
    Parallel,
    Gpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Sort {
    #[value(name = "self")]
    SelfTime,
    Total,
    Calls,
    Avg,
    P99,
    Max,
    Busy,
    Idle,
    Live,
    Name,
}

impl Sort {
    pub fn key(self) -> &'static str {
        match self {
            Self::SelfTime => "self_ns",
            Self::Total => "total_ns",
            Self::Calls => "calls",
            Self::Avg => "avg_ns",
            Self::P99 => "p99_ns",
            Self::Max => "max_ns",
            Self::Busy => "busy_ns",
            Self::Idle => "idle_ns",
            Self::Live => "live_bytes",
            Self::Name => "name",
        }
    }
}

pub fn sheet(profile: &Profile, rows: &[Row], by: By, sort: Option<Sort>) -> anyhow::Result<Sheet> {
    let view = View::new(profile);
    let is_missing = matches!(by, By::Lock | By::Heap | By::File) && !usage::is_measured(profile);
    ensure!(!is_missing, "--by {} needs a run that was recorded with --resources=on", name_of(by));
    let mut sheet = match by {
        By::Region => Sheet::new(&Row::blank(), rows, |row| view.region(row)),
        By::Thread => threads::sheet(profile),
        By::Process => threads::processes(profile),
        By::Rank => threads::ranks(profile)?,
        By::Module => view.sums(rows, "MODULE", |region| &region.module),
        By::Group => view.sums(rows, "GROUP", |region| &region.group),
        By::Tree => view.tree(rows),
        By::Callers => view.callers(rows),
        By::Loop => loops::sheet(profile, rows),
        By::Counter => counters::totals(profile),
        By::CounterRegion => counters::by_region(profile),
        By::CounterThread => counters::by_thread(profile),
        By::Wait => counters::waits(profile),
        By::Gpu => gpu::sheet(profile, rows),
        By::Lock => usage::locks(profile),
        By::Heap => usage::heap(profile),
        By::File => usage::files(profile),
        By::Message => mpi::messages(profile)?,
        By::MessageSize => mpi::sizes(profile)?,
        By::Collective => mpi::collectives(profile)?,
        By::Transfer => mpi::transfers(profile)?,
        By::Parallel => openmp::sheet(profile),
        By::Imbalance => mpi::imbalances(profile)?,
    };
    if let Some(sort) = sort {
        let (sort_name, by_name) = (name_of(sort), name_of(by));
        let is_sorted = by != By::Tree && sheet.sort(sort.key());
        ensure!(is_sorted, "--by {by_name} cannot be sorted by {sort_name}");
    }
    Ok(sheet)
}

/// What a table without rows says in their place.
pub fn why_empty(by: By) -> Option<&'static str> {
    Some(match by {
        By::Loop => "No sample met a loop.",
        By::Wait => "No thread was idle.",
        By::Lock => "No thread was seen to wait for a lock.",
        By::File => "No file or socket was read or written.",
        By::Gpu => "No work on a GPU was traced.",
        By::Parallel => "No parallel region of OpenMP was traced.",
        _ => return None,
    })
}

pub fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}
