//! All that is worked out from a file, as flat tables that the cache stores.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::thread;

use bytemuck::{Pod, Zeroable, cast_slice};
use object::ReadCache;
use serde::{Deserialize, Serialize};
use vtop_shared::profile;

use super::elf::Elf;
use super::frames::{Frames, UnwindPlaces, UnwindSections};
use super::functions::{self, Function};
use super::selection::Selection;
use super::symbols::Symbols;
use super::tables::{Table, Tables};
use super::treatment::{self, Reason, Treatment};
use super::variables::{self, Variable};
use super::{ModuleError, inferred, managed, names, regions};
use crate::arch;
use crate::plan::apis::{self, Apis};
use crate::plan::memory::Memory;
use crate::plan::mpi::Mpi;
use crate::plan::survey::Survey;
use crate::plan::{self, select};

/// A module of such a span is read while its functions are found, though it may not be patched.
const EARLY_READ_BYTES: Range<u64> = 1 << 20..256 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Piece {
    pub start: u64,
    pub bytes: u32,
    pub region: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Region {
    pub address: u64,
    /// Where its symbol is in [`Analysis::names`].
    pub name_at: u32,
    pub name_bytes: u16,
    pub coverage: u8,
    /// From [`Apis::role`], or zero.
    pub api: u8,
}

impl Region {
    const SAMPLED: u8 = 0;
    pub const COUNTED: u8 = 1;
    /// The filter excludes it, so it has no patch.
    pub const IGNORED: u8 = 2;

    pub fn symbol<'a>(&self, names: &'a [u8]) -> Cow<'a, str> {
        String::from_utf8_lossy(name_in(names, self.name_at, self.name_bytes))
    }

    pub fn describe(&self, names: &[u8], file_name: &str, is_runtime: bool) -> profile::Region {
        let name = match &*self.symbol(names) {
            "" => format!("{file_name}+{:#x}", self.address),
            symbol => names::demangle(symbol),
        };
        let group = if is_runtime || self.api != 0 { "Runtime" } else { "Application" };
        profile::Region {
            name,
            module: file_name.into(),
            group: apis::group(self.api).unwrap_or(group).into(),
            offset: self.address,
            // Another rank may count what this one ignores.
            counted: self.coverage != Self::SAMPLED,
            source: None,
        }
    }
}

pub struct Analysis {
    /// Their file starts with the plan.
    pub tables: Arc<Tables>,
    pub facts: Facts,
    pub plan: Table<u8>,
    /// In address order, like `variables`.
    pub pieces: Table<Piece>,
    pub regions: Table<Region>,
    pub variables: Table<Variable>,
    pub names: Table<u8>,
    pub slot_regions: Table<u32>,
    pub unwind: UnwindSections,
}

/// All that is no table.
#[derive(Serialize, Deserialize)]
pub struct Facts {
    pub treatment: Treatment,
    pub stripped: bool,
    pub has_unknown_mpi: bool,
    /// [`plan::Patches::helpers`], as regions.
    pub helpers: Vec<(u32, u32)>,
    /// The filter's patterns that match any of the regions.
    pub matches: Vec<u32>,
    /// The addresses that some function calls as the last thing that it does, in order.
    pub dead_ends: Vec<u64>,
}

impl Analysis {
    /// Takes the tables in the order in which [`Self::tabulate`] gives them.
    pub fn new(tables: Arc<Tables>) -> Option<Self> {
        let (facts, unwind): (_, UnwindPlaces) = postcard::from_bytes(&tables.get(1)).ok()?;
        Some(Self {
            plan: tables.get(0),
            facts,
            pieces: tables.get(2),
            regions: tables.get(3),
            variables: tables.get(4),
            names: tables.get(5),
            slot_regions: tables.get(6),
            unwind: unwind.with_data([tables.get(7), tables.get(8)]),
            tables,
        })
    }

    /// Analyses a file, and hands the tables to `store`.
    pub fn tabulate<T>(
        elf: &Elf,
        debug_file: Option<File>,
        selection: &Selection,
        included: bool,
        wraps: bool,
        store: impl FnOnce(&[&[u8]]) -> Result<T, ModuleError>,
    ) -> Result<T, ModuleError> {
        let file_name = selection.file_name;
        let debug_reader = debug_file.as_ref().map(ReadCache::new);
        let debug = debug_reader.as_ref().map(Elf::parse_debug_file).transpose()?;
        let (original, unwind) = (selection.original, UnwindPlaces::of(elf));
        let symbols = OnceCell::new();
        let (early_contents, symbols, frames, mut functions) = thread::scope(|scope| {
            let read = || thread::Builder::new().spawn_scoped(scope, || original.contents()).ok();
            let reader = EARLY_READ_BYTES.contains(&(elf.span.end - elf.span.start)).then(read);
            let symbols = symbols.get_or_init(|| Symbols::read(elf, debug.as_ref()));
            let frames = Frames::parse(elf, &unwind);
            let functions = functions::find(elf, &frames, symbols);
            (reader.and_then(|reader| reader?.join().ok()?), symbols, frames, functions)
        });
        let treatment = treatment::decide(elf, symbols, functions.len(), file_name, included);
        let is_patched = treatment == Treatment::Patched && !functions.is_empty();
        let apis = Apis::of(symbols);
        let own_name = elf.soname().map_or(file_name.into(), String::from_utf8_lossy);
        let mpi = Mpi::of(symbols, &own_name, treatment == Treatment::Runtime);
        let has_api = treatment == Treatment::Runtime && !apis.is_empty();
        let has_patches = is_patched || has_api || treatment::is_glibc(elf, file_name);
        let read = || early_contents.or_else(|| original.contents()).ok_or(ModuleError::Changed);
        let contents = has_patches.then(read).transpose()?;
        let memory = contents.as_ref().map(|contents| Memory::new(elf, contents));
        let mut survey =
            memory.as_ref().map(|it| Survey::of(elf, it, &frames, symbols, &functions));
        if let Some(survey) = &survey {
            let entry_point = elf.is_executable().then(|| elf.entry());
            inferred::name_unnamed(&mut functions, entry_point, survey);
            inferred::find_parents(&mut functions, frames.list.len(), survey);
        }
        let leaders = regions::leaders(&functions);
        let (mut regions, mut names, pieces) = list_regions(&functions, &leaders);
        let region_of = |function: &u32| pieces[*function as usize].region;
        for (function, piece) in functions.iter().zip(&pieces).filter(|_| !apis.is_empty()) {
            regions[piece.region as usize].api |= apis.role(function).map_or(0, |(api, _)| api);
        }
        let matches = selection.mark(&mut regions, &names, treatment);
        let is_ignored = |it: u32| regions[region_of(&it) as usize].coverage == Region::IGNORED;
        let patches = memory.as_ref().zip(survey.as_mut()).map(|(memory, survey)| {
            select::mark_continuations(&functions, &leaders, survey);
            if is_patched {
                plan::count(
                    memory,
                    &functions,
                    symbols,
                    survey,
                    elf.entry(),
                    (wraps, mpi),
                    is_ignored,
                )
            } else if has_api {
                plan::count_api(memory, &functions, symbols, survey, mpi)
            } else {
                plan::hook(memory, &functions, symbols, survey, wraps)
            }
        });
        let patches = patches.unwrap_or_default();

        let slot_regions: Vec<_> = patches.slots.iter().map(region_of).collect();
        let helpers =
            patches.helpers.iter().map(|it| (region_of(&it.0), region_of(&it.1))).collect();
        for &region in &slot_regions {
            regions[region as usize].coverage = Region::COUNTED;
        }
        // A count that lacks the calls of one clone would be wrong.
        for region in patches.missed.iter().map(region_of) {
            regions[region as usize].coverage = Region::SAMPLED;
        }
        let covered = match treatment {
            Treatment::Sampled(Reason::Go | Reason::ManagedStack) => Vec::new(),
            _ if managed::stops_at_thunks(symbols) => Vec::new(),
            _ => plan::covered(elf, &frames, &functions, &patches),
        };
        let variables = variables::tabulate(symbols, &mut names);
        let facts = Facts {
            treatment,
            stripped: symbols.stripped,
            has_unknown_mpi: mpi.is_unknown(),
            helpers,
            matches,
            dead_ends: memory.map(|memory| dead_ends(&memory, &functions)).unwrap_or_default(),
        };
        let [eh_frame, eh_frame_header] = unwind.read(elf);
        store(&[
            &plan::encode(elf, &patches, &covered, mpi),
            &postcard::to_stdvec(&(facts, unwind)).expect("plain values can be encoded"),
            cast_slice(&pieces),
            cast_slice(&regions),
            cast_slice(&variables),
            &names,
            cast_slice(&slot_regions),
            eh_frame,
            eh_frame_header,
        ])
    }
}

/// Returns where in `names` the symbol now is, as the source has it.
pub fn add_name(names: &mut Vec<u8>, symbol: &[u8]) -> (u32, u16) {
    let name = names::plain(symbol);
    let (at, bytes) = (names.len() as u32, name.len().min(u16::MAX.into()) as u16);
    names.extend_from_slice(&name[..bytes.into()]);
    (at, bytes)
}

pub fn name_in(names: &[u8], at: u32, bytes: u16) -> &[u8] {
    &names[at as usize..][..bytes.into()]
}

fn dead_ends(memory: &Memory, functions: &[Function]) -> Vec<u64> {
    let callee = |it: &Function| arch::final_callee(memory.get(it.range.clone()), it.range.end);
    let callees = functions.iter().filter_map(callee).filter(|it| memory.span.contains(it));
    BTreeSet::from_iter(callees).into_iter().collect()
}

fn list_regions(functions: &[Function], leaders: &[u32]) -> (Vec<Region>, Vec<u8>, Vec<Piece>) {
    let (mut regions, mut names) = (Vec::new(), Vec::new());
    let mut region_of_leader = vec![None; functions.len()];
    let piece = |(function, &leader): (&Function, &u32)| {
        let region = *region_of_leader[leader as usize].get_or_insert_with(|| {
            let leader = &functions[leader as usize];
            let (name_at, name_bytes) = add_name(&mut names, leader.name);
            regions.push(Region {
                address: leader.range.start,
                name_at,
                name_bytes,
                coverage: Region::SAMPLED,
                api: 0,
            });
            regions.len() as u32 - 1
        });
        let bytes = (function.range.end - function.range.start) as u32;
        Piece { start: function.range.start, bytes, region }
    };
    let pieces = functions.iter().zip(leaders).map(piece).collect();
    (regions, names, pieces)
}
