//! Names OpenMP's constructs, and tells from a stack whether a thread waits in the runtime.

use std::sync::Arc;

use vtop_abi::openmp::{Anchor, Construct, GROUP, Kind};
use vtop_shared::aggregator::{Catalog, RegionIndex, SampleFrame};
use vtop_shared::ids::RegionId;
use vtop_shared::profile::Region;

use crate::files::ProgramFile;
use crate::module::Module;

fn unplaced(kind: Kind) -> (RegionId, Region) {
    let (name, group) = (kind.label().into(), GROUP.into());
    let region = Region { name, group, counted: kind != Kind::Wait, ..Region::default() };
    (RegionId::of_name(kind.label(), GROUP), region)
}

/// It is named after its function at first, and after its line once that has been looked up.
pub fn define(
    catalog: &mut Catalog,
    construct: Construct,
    file: Option<&ProgramFile>,
) -> Option<RegionIndex> {
    let (kind, anchor) = (Kind::from_number(construct.kind)?, construct.anchor());
    let (address, (id, region)) = (u64::from(construct.address), unplaced(kind));
    // For some constructs, the runtime reports a call of its own.
    let place = (file.filter(|_| anchor != Anchor::Unknown))
        .and_then(|file| Some((file, file.module.region_at(address)?)))
        .filter(|&(file, function)| !file.module.is_runtime(function));
    let Some((file, function)) = place else {
        // GCC's runtime also waits for its turn before it takes the next chunk.
        let suffix = if (kind, anchor) == (Kind::Ordered, Anchor::Call) { " chunk" } else { "" };
        let name = region.name + suffix;
        let id = RegionId::of_name(&name, GROUP);
        return Some(catalog.named_region(id, || Region { name, ..region }));
    };

    let Region { name, module, offset, .. } = file.module.region(function);
    let (label, distance) = (kind.label(), address.wrapping_sub(offset));
    let name = match anchor {
        Anchor::Body => format!("{label} {name}"),
        Anchor::EndOfFunction => format!("{label} at the end of {name}"),
        _ => format!("{label} {name}+{distance:#x}"),
    };
    let seed = [file.module.region_id(function).0, id.0].map(u64::to_le_bytes);
    let id = RegionId::of_function(seed.as_flattened(), address);
    let index = catalog.named_region(id, || {
        let region = Region { name, module, offset: address, ..region };
        let (module, first) = (Arc::clone(&file.module), region.clone());
        file.locator.redefine(id, move || with_line(first, &module, label, anchor));
        region
    });
    if anchor == Anchor::Body && kind == Kind::Task {
        let body = file.region(catalog, function);
        catalog.set_body(index, body);
    }
    Some(index)
}

fn with_line(region: Region, module: &Module, label: &str, anchor: Anchor) -> Option<Region> {
    let source = match anchor {
        Anchor::Call => module.source_at(region.offset)?,
        _ => module.source_of_function(region.offset)?,
    };
    let is_exact = anchor != Anchor::EndOfFunction && source.line > 0;
    let name = if is_exact { format!("{label} {source}") } else { region.name };
    Some(Region { name, source: Some(source), ..region })
}

/// Parts of the names of the runtimes' functions that wait.
#[rustfmt::skip]
const WAITS: &[&str] = &[
    "barrier", "parallel_end", "team_end", "loop_end", "sections_end", "reduce", "copyprivate",
    "single_copy", "taskwait", "taskgroup_end", "end_taskgroup", "wait_deps", "doacross_wait",
    "kmpc_critical", "critical_start", "critical_name_start", "kmpc_ordered", "ordered_start",
    "atomic_start", "_set_lock", "_set_nest_lock", "mutex_lock",
];
/// It waits at the end of a region, but not while it is in one of these.
const FORK: (&str, &[&str]) = ("__kmpc_fork_call", &["__kmp_fork_call", "thread_id_reg"]);
/// What is above this is a body, which may have left no frame of its own.
const CALLS_BODY: &str = "__kmp_invoke_microtask";

/// Is shown a stack's frames, innermost first, as far as the program's own code.
#[derive(Default)]
pub struct WaitFinder {
    /// The outermost frame of an OpenMP runtime so far.
    entry: Option<usize>,
    is_nameless: bool,
    is_forking: bool,
    has_passed_wrapper: bool,
    is_waiting: bool,
    is_done: bool,
}

impl WaitFinder {
    pub fn frame(&mut self, index: usize, module: &Module, address: u64) {
        let Some(function) = module.region_at(address).filter(|_| !self.is_done) else { return };
        self.is_done = !module.is_runtime(function);
        let is_from = |stem| module.file_name().starts_with(stem);
        let is_gcc = is_from("libgomp");
        let is_library = is_gcc || ["libomp.", "libomp-", "libiomp"].into_iter().any(is_from);
        if self.is_done || !(is_library || module.api(function) == Some(GROUP)) {
            return;
        }
        let name = module.region(function).name;
        // Only LLVM's runtime sleeps in a wrapped function.
        if name == CALLS_BODY || (is_gcc && self.has_passed_wrapper) {
            self.is_done = true;
            return;
        }
        self.is_forking |= FORK.1.iter().any(|part| name.contains(part));
        self.is_waiting |= WAITS.iter().any(|part| name.contains(part));
        self.is_waiting |= name == FORK.0 && !self.is_forking;
        (self.entry, self.is_nameless) = (Some(index), name.starts_with(module.file_name()));
    }

    /// The wrapped functions that wait end with a jump to one that has no name once it is stripped.
    pub fn wrapper(&mut self) {
        self.has_passed_wrapper = true;
        if self.entry.is_some() && !std::mem::replace(&mut self.is_done, true) {
            self.is_waiting |= self.is_nameless;
        }
    }

    /// Puts one frame in the place of those of a wait. A thread of the runtime that is in none of
    /// the program's code waits for work.
    pub fn mark(self, catalog: &mut Catalog, frames: &mut Vec<SampleFrame>) {
        let is_waiting = self.is_waiting || !self.is_done;
        let Some(entry) = self.entry.filter(|&entry| is_waiting && entry < frames.len()) else {
            return;
        };
        let (id, region) = unplaced(Kind::Wait);
        frames[entry].region = Some(catalog.region(id, || (region, true)));
        let timed: Vec<_> = frames.drain(..entry).filter(|frame| frame.timed.is_some()).collect();
        frames.splice(..0, timed);
    }
}
