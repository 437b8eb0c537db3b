//! An executable or library: its functions, their names, and the plan that patches them.
//!
//! A [`Module`] owns all its data but the source lines. The file is read, never mapped, so it may be
//! rebuilt, truncated or deleted while a run goes on. Every address is one of the file, without the
//! load bias.

mod analysis;
mod cache;
pub(crate) mod elf;
pub(crate) mod frames;
pub(crate) mod functions;
mod identity;
mod inferred;
mod lines;
pub(crate) mod loops;
mod managed;
pub(crate) mod names;
mod original;
mod paged;
mod regions;
mod registry;
mod selection;
pub(crate) mod symbols;
mod tables;
#[cfg(test)]
mod tests;
mod treatment;
mod variables;

use std::borrow::Cow;
use std::ops;
use std::os::fd::{AsFd, BorrowedFd};

use vtop_abi::hook::Hook;
use vtop_abi::mpi::Layer;
use vtop_abi::plan::{Plan, Range};
use vtop_shared::filter::PatternId;
use vtop_shared::ids::RegionId;
use vtop_shared::mpi::GROUP as MPI;
use vtop_shared::profile;

use self::analysis::Analysis;
pub use self::frames::{UnwindData, UnwindSections};
use self::original::Original;
pub use self::registry::Modules;
pub use self::treatment::{Reason, Treatment, is_go};
use crate::arch;
use crate::plan::{apis, mpi};

/// A region of one module, from 0 up to [`Module::regions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RegionIndex(pub u32);

/// How to unwind from a stub: pop `pushed_bytes`, then go on as if interrupted at `address`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StubOrigin {
    pub address: u64,
    pub pushed_bytes: u8,
}

/// Why a file cannot be a [`Module`]. The message reads on from the file's path and a colon.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ModuleError {
    #[error("cannot be read: {0}")]
    Unreadable(String),
    #[error("not a 64-bit ELF executable or library for this processor")]
    Foreign,
    #[error("damaged ELF file: {0}")]
    Damaged(String),
    #[error("changed while it was being read")]
    Changed,
}

impl From<std::io::Error> for ModuleError {
    fn from(error: std::io::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<object::Error> for ModuleError {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

pub struct Module {
    file_name: String,
    build_id: Vec<u8>,
    dynamic_address: Option<u64>,
    analysis: Analysis,
    original: Original,
}

impl Module {
    /// An encoded [`Plan`], aligned to 8.
    pub fn plan(&self) -> &[u8] {
        &self.analysis.plan
    }

    /// It starts with the plan and cannot be written through, as every process maps the same one.
    pub fn plan_file(&self) -> BorrowedFd<'_> {
        self.analysis.tables.file.as_fd()
    }

    /// The same in every run that makes the same of the same file.
    pub fn fingerprint(&self) -> u64 {
        self.analysis.tables.checksum
    }

    fn parsed_plan(&self) -> Plan<'_> {
        Plan::parse(self.plan()).expect("a plan is stored as it was encoded")
    }

    pub fn file_name(&self) -> &str {
        &self.file_name
    }

    pub fn span(&self) -> Range {
        self.parsed_plan().span
    }

    /// The address of the dynamic section.
    pub fn dynamic_address(&self) -> Option<u64> {
        self.dynamic_address
    }

    pub fn hooks(&self, hook: Hook) -> bool {
        self.parsed_plan().hooks.iter().any(|entry| entry.hook == hook as u32)
    }

    pub fn has_hooks(&self) -> bool {
        !self.parsed_plan().hooks.is_empty()
    }

    pub fn code_bytes(&self) -> u32 {
        self.parsed_plan().code.len() as u32
    }

    pub fn slots(&self) -> u32 {
        self.analysis.slot_regions.len() as u32
    }

    /// The region that `slot`, which is below [`Self::slots`], counts for. Clones share one.
    pub fn slot_region(&self, slot: u32) -> RegionIndex {
        RegionIndex(self.analysis.slot_regions[slot as usize])
    }

    pub fn region_at(&self, address: u64) -> Option<RegionIndex> {
        Some(self.piece_at(address)?.0)
    }

    /// With the stretch of the region's code that holds `address`.
    pub fn piece_at(&self, address: u64) -> Option<(RegionIndex, ops::Range<u64>)> {
        let pieces = &self.analysis.pieces;
        let piece = pieces[..pieces.partition_point(|piece| piece.start <= address)].last()?;
        let range = piece.start..piece.start + u64::from(piece.bytes);
        range.contains(&address).then_some((RegionIndex(piece.region), range))
    }

    /// A huge piece would hold up whoever asks, and gets none.
    pub fn loops_in(&self, piece: ops::Range<u64>) -> loops::Nest {
        const MAX_BYTES: u64 = 256 << 10;
        let code =
            (piece.end - piece.start <= MAX_BYTES).then(|| self.original.code(piece.clone()));
        let steps = code.flatten().and_then(|code| arch::steps(&code, piece.start));
        let returns = |callee| self.analysis.facts.dead_ends.binary_search(&callee).is_err();
        steps.map(|steps| loops::Nest::of(&steps, returns)).unwrap_or_default()
    }

    /// It is as slow as [`Self::source_at`].
    pub fn source_of_loop(&self, instructions: &[u64]) -> Option<(profile::Source, u32)> {
        self.original.source_of_loop(instructions)
    }

    /// The region that the code at `address` works for when a wrapper has called it, if not its own.
    pub fn helped_at(&self, address: u64) -> Option<RegionIndex> {
        let helpers = Some(&self.analysis.facts.helpers).filter(|helpers| !helpers.is_empty())?;
        let RegionIndex(region) = self.region_at(address)?;
        helpers.iter().find(|it| it.0 == region).map(|it| RegionIndex(it.1))
    }

    pub fn regions(&self) -> u32 {
        self.analysis.regions.len() as u32
    }

    pub fn mpi_layer(&self) -> Layer {
        self.parsed_plan().mpi_layer
    }

    pub fn has_unknown_mpi(&self) -> bool {
        self.analysis.facts.has_unknown_mpi
    }

    /// A counted function of MPI is one region with its Fortran bindings, under its C name.
    fn mpi_name(&self, index: RegionIndex) -> Option<String> {
        let region = &self.analysis.regions[index.0 as usize];
        (region.coverage == analysis::Region::COUNTED && self.api(index) == Some(MPI))
            .then_some(())?;
        mpi::c_name(analysis::name_in(&self.analysis.names, region.name_at, region.name_bytes))
    }

    pub fn region_id(&self, index: RegionIndex) -> RegionId {
        if let Some(name) = self.mpi_name(index) {
            return RegionId::of_name(&name, MPI);
        }
        RegionId::of_function(
            &self.original.identity,
            self.analysis.regions[index.0 as usize].address,
        )
    }

    pub fn region(&self, index: RegionIndex) -> profile::Region {
        let is_runtime = self.treatment() == Treatment::Runtime;
        let Analysis { regions, names, .. } = &self.analysis;
        let region = regions[index.0 as usize].describe(names, &self.file_name, is_runtime);
        profile::Region { name: self.mpi_name(index).unwrap_or(region.name), ..region }
    }

    /// Empty if it has none.
    pub fn symbol(&self, index: RegionIndex) -> Cow<'_, str> {
        self.analysis.regions[index.0 as usize].symbol(&self.analysis.names)
    }

    /// `None` unless `region` is one of this module's functions.
    pub fn index_of(&self, id: RegionId, region: &profile::Region) -> Option<RegionIndex> {
        self.region_at(region.offset).filter(|&index| self.region_id(index) == id)
    }

    /// Whether the filter has kept it from being patched.
    pub fn is_ignored(&self, index: RegionIndex) -> bool {
        self.analysis.regions[index.0 as usize].coverage == analysis::Region::IGNORED
    }

    /// Those of the filter that match the module or any of its functions.
    pub fn matches(&self) -> impl Iterator<Item = PatternId> {
        self.analysis.facts.matches.iter().copied()
    }

    /// False once it is known to have no debug data.
    pub fn may_have_lines(&self) -> bool {
        self.original.may_have_lines()
    }

    /// The line that the instruction at `address` was compiled from. For the line of a call, give
    /// its return address less one. It may be slow: see [`crate::locator`].
    pub fn source_at(&self, address: u64) -> Option<profile::Source> {
        self.original.source_at(address)
    }

    /// Where the function that starts at `address` is defined. It may be as slow.
    pub fn source_of_function(&self, address: u64) -> Option<profile::Source> {
        self.original.source_of_function(address)
    }

    /// `None` if there is no debug data for it. It is as slow as [`Self::source_at`].
    pub fn region_with_source(&self, index: RegionIndex) -> Option<profile::Region> {
        let source = self.source_of_function(self.analysis.regions[index.0 as usize].address)?;
        Some(profile::Region { source: Some(source), ..self.region(index) })
    }

    /// The group of the API that the region is part of.
    pub fn api(&self, index: RegionIndex) -> Option<&'static str> {
        apis::group(self.analysis.regions[index.0 as usize].api)
    }

    pub fn is_runtime(&self, index: RegionIndex) -> bool {
        self.treatment() == Treatment::Runtime || self.analysis.regions[index.0 as usize].api != 0
    }

    pub fn treatment(&self) -> Treatment {
        self.analysis.facts.treatment
    }

    pub fn describe(&self) -> profile::Module {
        let counted =
            self.analysis.regions.iter().filter(|it| it.coverage == analysis::Region::COUNTED);
        profile::Module {
            path: self.original.path.to_string_lossy().into_owned(),
            build_id: self.build_id.clone(),
            functions: self.regions(),
            patched: counted.count() as u32,
            stripped: self.analysis.facts.stripped,
        }
    }

    /// Where an instruction of the plan's code stands in the module's own code.
    pub fn stub_origin(&self, code_offset: u32) -> Option<StubOrigin> {
        let plan = self.parsed_plan();
        let origin = plan.origins.of_stub(code_offset)?;
        (code_offset < plan.code.len() as u32).then(|| StubOrigin {
            address: plan.span.start + u64::from(origin.span_offset),
            pushed_bytes: origin.pushed_bytes as u8,
        })
    }

    /// The address that an interrupted instruction of the module stands for. It differs from
    /// `address` only at a jump or call that the plan put into spare bytes.
    pub fn interrupted_at(&self, address: u64) -> u64 {
        self.parsed_plan().origins.of_island(address).unwrap_or(address)
    }

    /// For `framehop::Module::new(name, bias + span.start..bias + span.end, bias + span.start, _)`.
    /// The sections' data is shared, not copied.
    pub fn unwind_sections(&self) -> UnwindSections {
        self.analysis.unwind.clone()
    }
}
