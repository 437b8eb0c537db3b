//! Makes a module's patch plan: [`survey`] reads the code, [`select`] says what to patch, and the
//! processor's back end says how.

pub mod apis;
pub mod assembly;
mod cuda;
pub mod memory;
pub mod mpi;
mod openmp;
pub mod select;
pub mod stubs;
pub mod survey;
mod wrapped;

use vtop_abi::hook::Hook;
use vtop_abi::plan::{Edit, Fixup, HookEntry, Island, Origin, Origins, Plan, Range};
use vtop_abi::wrapper::Wrapper;

use self::apis::Apis;
use self::memory::Memory;
use self::mpi::Mpi;
use self::survey::Survey;
use crate::arch;
use crate::module::elf::{Elf, encloses};
use crate::module::frames::Frames;
use crate::module::functions::Function;
use crate::module::symbols::Symbols;

/// Whether direct calls and tail calls go straight to a stub, which saves them a jump.
pub const RETARGET_CALLS: bool = true;

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Count {
        count_only: bool,
    },
    /// Counts too. `peer` is the index of a function: see [`vtop_abi::wrapper::Preamble`].
    Wrap {
        count_only: bool,
        wrapper: Wrapper,
        peer: Option<u32>,
    },
    /// Counts, and times every call.
    Time,
    /// Wraps without counting.
    Divert(Wrapper),
    /// Counts only the calls from outside MPI. A C function of a known ABI has a `part`.
    Screen {
        count_only: bool,
        part: Option<mpi::Part>,
    },
    Hook(Hook),
}

impl Action {
    pub fn wrapper(self) -> Option<Wrapper> {
        if let Self::Wrap { wrapper, .. } = self { Some(wrapper) } else { None }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub function: u32,
    pub action: Action,
}

#[derive(Default)]
pub struct Patches {
    pub code: Vec<u8>,
    pub fixups: Vec<Fixup>,
    pub edits: Vec<Edit>,
    pub hooks: Vec<HookEntry>,
    /// For each slot, the index of its function.
    pub slots: Vec<u32>,
    /// Each function that a wrapper calls past its counter, and the function that it does so for.
    pub helpers: Vec<(u32, u32)>,
    /// The functions that should have had a slot.
    pub missed: Vec<u32>,
    /// In the order of the code.
    pub origins: Vec<Origin>,
    /// In address order.
    pub islands: Vec<Island>,
}

impl Patches {
    /// `fixup_at` is as in [`Edit`].
    pub fn edit(&mut self, memory: &Memory, address: u64, bytes: &[u8], fixup_at: u8) {
        // Without a call to `memcpy`, the cache misses of one edit after another overlap.
        let padded = |bytes: &[u8]| std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
        let [original, replacement] = [&memory.from(address)[..bytes.len()], bytes].map(padded);
        let bytes = bytes.len() as u8;
        self.edits.push(Edit { address, original, replacement, bytes, fixup_at });
    }
}

pub fn count(
    memory: &Memory,
    functions: &[Function],
    symbols: &Symbols,
    survey: &Survey,
    entry_point: u64,
    (wraps, mpi): (bool, Mpi),
    is_ignored: impl Fn(u32) -> bool,
) -> Patches {
    let mut requests = select::counters(functions, symbols, survey, entry_point);
    Apis::of(symbols).apply(&mut requests, functions, false);
    mpi.screen(&mut requests, functions, survey);
    if wraps {
        wrapped::wrap_allocator(&mut requests, memory, functions, symbols, survey);
    }
    requests.retain(|it| !(matches!(it.action, Action::Count { .. }) && is_ignored(it.function)));
    let mut patches =
        arch::patch(memory, functions, survey, &requests, RETARGET_CALLS).unwrap_or_default();
    patches.missed = (0..functions.len() as u32)
        .filter(|index| patches.slots.binary_search(index).is_err() && !is_ignored(*index))
        .filter(|&index| select::needs_counter(&functions[index as usize], survey))
        .collect();
    patches
}

/// For a runtime other than glibc.
pub fn count_api(
    memory: &Memory,
    functions: &[Function],
    symbols: &Symbols,
    survey: &Survey,
    mpi: Mpi,
) -> Patches {
    let mut requests = select::counters(functions, symbols, survey, 0);
    Apis::of(symbols).apply(&mut requests, functions, true);
    mpi.screen(&mut requests, functions, survey);
    arch::patch(memory, functions, survey, &requests, false).unwrap_or_default()
}

pub fn hook(
    memory: &Memory,
    functions: &[Function],
    symbols: &Symbols,
    survey: &mut Survey,
    wraps: bool,
) -> Patches {
    wrapped::pass_over_inner_frees(functions, symbols, survey);
    let requests = select::hooks(functions, symbols, survey, wraps);
    // Changing the calls would make every process copy most of glibc's pages.
    arch::patch(memory, functions, survey, &requests, false).unwrap_or_default()
}

/// The code whose calls may return through a thunk: what has unwind data, and what is counted
/// without, where an unwinder would stop anyway. Above a thunk, libgcc's `_Unwind_GetCFA` is a few
/// bytes off, so code that depends on it is left out.
pub fn covered(
    elf: &Elf,
    frames: &Frames,
    functions: &[Function],
    patches: &Patches,
) -> Vec<Range> {
    let generated: Vec<_> = functions.iter().filter(|it| select::is_generated(it)).collect();
    let is_generated = |start| generated.binary_search_by_key(&start, |it| it.range.start).is_ok();
    let counted = patches.slots.iter().map(|&index| &functions[index as usize]);
    let described = frames.list.iter().filter(|frame| !frame.is_known_by_address);
    let mut ranges: Vec<_> = (described.map(|frame| &frame.range))
        .chain(counted.filter(|it| it.frame.is_none()).map(|it| &it.range))
        .filter(|range| elf.text_segments().any(|text| encloses(&text, range)))
        .filter(|range| !is_generated(range.start))
        .map(|range| Range { start: range.start, end: range.end })
        .collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        if touches {
            earlier.end = earlier.end.max(later.end);
        }
        touches
    });
    ranges
}

pub fn encode(elf: &Elf, patches: &Patches, covered: &[Range], mpi: Mpi) -> Vec<u8> {
    let convert = |range: std::ops::Range<u64>| Range { start: range.start, end: range.end };
    let Patches { code, fixups, edits, hooks, islands, origins, .. } = patches;
    let text = &elf.text_segments().map(convert).collect::<Vec<_>>();
    let (span, origins) = (convert(elf.span.clone()), Origins { islands, stubs: origins });
    let (text_guard, mpi_layer) = (arch::text_guard(elf), mpi.layer);
    let plan =
        Plan { span, code, fixups, edits, covered, text, text_guard, hooks, origins, mpi_layer };
    let mut length = 0;
    plan.encode(|piece| length += piece.len());
    let mut bytes = Vec::with_capacity(length);
    plan.encode(|piece| bytes.extend_from_slice(piece));
    bytes
}
