//! What all the images of a run write to: the aggregator, and the summary that is being filled.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use vtop_shared::aggregator::{Aggregator, OpenCalls, ThreadAggregator};
use vtop_shared::filter::Filter;
use vtop_shared::profile::{Notice, Profile, Run};

use super::meter::Meter;
use super::mpi::Communicators;
use super::rules::Rules;
use super::space::Loaded;
use super::stacks::Walker;
use super::user::Book;
use crate::clock::Clock;
use crate::files::Files;
use crate::gpu;
use crate::module::Treatment;
use crate::notices;
use crate::writer::Writer;

/// A child that has not called in by then never will.
const FORK_PATIENCE_NS: u64 = 10_000_000_000;

pub struct Ledger {
    pub clock: Clock,
    /// The time up to which the present round reads.
    pub now_ns: u64,
    pub run: Run,
    pub aggregator: Aggregator,
    pub walker: Walker,
    pub meter: Meter,
    pub gpus: gpu::Devices,
    pub book: Book,
    pub communicators: Communicators,
    pub files: Arc<Files>,
    pub rules: Arc<Rules>,
    /// Those that the run began with, and that its modules are patched by.
    pub first_rules: Arc<Rules>,
    pub writer: Writer,
    /// The next summary.
    pub next: Profile,
    /// The calls that were open at each fork, and its time, by the parent's image and its ticks.
    forks: FxHashMap<(u64, u64), (OpenCalls, u64)>,
    described_files: FxHashSet<u32>,
}

impl Ledger {
    pub fn new(
        clock: Clock,
        run: Run,
        files: Arc<Files>,
        filter: Filter,
        writer: Writer,
        meter: Meter,
        gpus: gpu::Devices,
    ) -> Self {
        let (mut aggregator, walker, next, forks, described_files): (Aggregator, _, _, _, _) =
            Default::default();
        aggregator.basis = run.basis;
        let (now_ns, rules) = (0, Rules::new(filter));
        Self {
            clock,
            now_ns,
            run,
            aggregator,
            walker,
            meter,
            gpus,
            book: Book::default(),
            communicators: Communicators::default(),
            files,
            first_rules: Arc::clone(&rules),
            rules,
            writer,
            next,
            forks,
            described_files,
        }
    }

    pub fn tell(&mut self, notice: Notice) {
        self.next.notices.insert(notice);
    }

    pub fn lose(&mut self, events: u64) {
        self.next.lost_events = self.next.lost_events.saturating_add(events);
    }

    pub fn write_blocks(&mut self) {
        self.aggregator.blocks.drain(..).for_each(|block| self.writer.add_block(block));
    }

    pub fn describe(&mut self, loaded: &Loaded) {
        let module = &loaded.file.module;
        if self.described_files.insert(loaded.file.id) {
            let mut description = module.describe();
            description.patched *= u32::from(loaded.file.counts);
            self.next.modules.insert(description);
            if module.has_unknown_mpi() {
                self.tell(notices::unknown_mpi(module.file_name()));
            }
            self.first_rules.matches().extend(module.matches());
            if let (Treatment::Sampled(reason), true) = (module.treatment(), loaded.file.counts) {
                self.tell(notices::only_sampled(module.file_name(), reason));
            }
        }
        if let Some(refusal) = loaded.refusal {
            self.tell(notices::refused(module.file_name(), refusal));
        }
    }

    #[cold]
    pub fn note_fork(&mut self, parent: &ThreadAggregator, ticks: u64, at_ns: u64) {
        self.forks.insert((parent.key().image.serial.into(), ticks), (parent.open_calls(), at_ns));
    }

    pub fn take_fork(&mut self, parent_image: u64, ticks: u64) -> Option<OpenCalls> {
        Some(self.forks.remove(&(parent_image, ticks))?.0)
    }

    pub fn forget_old_forks(&mut self) {
        self.forks.retain(|_, (_, at_ns)| *at_ns + FORK_PATIENCE_NS > self.now_ns);
    }
}
