//! One pass over all of a module's code: what each function is like, and all that leads into it.

use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use gimli::{CfaRule, RegisterRule, UnwindContext};
use object::elf::{DT_RELA, DT_RELASZ};

use super::memory::Memory;
use crate::arch;
use crate::module::elf::Elf;
use crate::module::frames::Frames;
use crate::module::functions::{Function, index_at};
use crate::module::symbols::Symbols;

const FUNCTIONS_PER_BATCH: usize = 512;
const REFERENCES_PER_SIGNPOST: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Call,
    Jump,
    ConditionalJump,
    /// An entry of a `switch`'s table.
    Case,
    /// A value that is, or only looks like, an address.
    Address,
    /// The code is read as data.
    Read,
}

/// How far a branch's destination can be moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Fixed,
    Short,
    Long,
}

/// Something that leads to an address in the code.
#[derive(Clone, Copy, Debug)]
pub struct Reference {
    pub to: u64,
    /// The address of the instruction, or of the data.
    pub from: u64,
    /// The index of the function that it comes from, or [`Self::NO_SOURCE`].
    pub source: u32,
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "all have one size there"))]
    pub instruction_bytes: u8,
    pub kind: Kind,
    pub reach: Reach,
    /// It leads to a function's entry, but as a part of a call that is already counted.
    pub continues_call: bool,
}

impl Reference {
    pub const NO_SOURCE: u32 = u32::MAX;

    pub fn fixed(kind: Kind, source: u32, from: u64, to: u64) -> Self {
        let reach = Reach::Fixed;
        Self { to, from, source, instruction_bytes: 0, kind, reach, continues_call: false }
    }

    pub fn is_jump(&self) -> bool {
        matches!(self.kind, Kind::Jump | Kind::ConditionalJump | Kind::Case)
    }
}

/// An unwind rule, which holds up to `until`.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "the code itself tells there"))]
pub struct FrameRule {
    pub until: u64,
    /// The frame's address as a register and an offset, unless an expression gives it.
    pub cfa: Option<(gimli::Register, i64)>,
}

/// What may be a `switch`'s table.
#[derive(Clone, Copy, Debug)]
pub struct Table {
    pub address: u64,
    pub source: u32,
    pub entries: Entries,
}

#[derive(Clone, Copy, Debug)]
pub enum Entries {
    Addresses,
    /// Each is shifted left, and added to `base`.
    Distances {
        base: u64,
        bytes: u8,
        is_signed: bool,
        shift: u8,
    },
}

/// What a function's code and unwind rules show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// Where a jump may be written: past the mark that indirect branches must land on.
    pub site: u64,
    pub decodes: bool,
    /// Its unwind rules, if it has any, start as those of a function that was just called.
    pub starts_as_call: bool,
    /// It starts by using flags or a red zone that a call would not have left it.
    pub expects_state: bool,
    pub starts_with_prologue: bool,
    pub has_handlers: bool,
    pub has_choice: bool,
    pub returns: bool,
    pub reads_return_address: bool,
    /// It loads the stack pointer in a way that compilers do not.
    pub switches_stack: bool,
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "it is empty there"))]
    pub spare: arch::Spare,
}

#[derive(Default)]
pub struct Findings {
    /// A function's jumps within itself are left out, unless they lead to its first bytes.
    pub references: Vec<Reference>,
    pub tables: Vec<Table>,
    /// Addresses of data that code refers to. One of them ends each table.
    pub data: Vec<u64>,
    /// Functions after whose return a caller reads the flags.
    pub flag_results: Vec<u64>,
}

impl Findings {
    /// Keeps the branches from being changed that were found since there were `first`.
    pub fn fix_from(&mut self, first: usize) {
        self.references[first..].iter_mut().for_each(|it| it.reach = Reach::Fixed);
    }
}

pub struct Survey {
    /// For each function.
    pub traits: Vec<Traits>,
    /// By destination.
    pub references: Vec<Reference>,
    /// The destinations of a few of them, which fit the processor's cache as they do not.
    signposts: Vec<u64>,
    pub flag_results: Vec<u64>,
}

impl Survey {
    pub fn of(
        elf: &Elf,
        memory: &Memory,
        frames: &Frames,
        symbols: &Symbols,
        functions: &[Function],
    ) -> Self {
        let mut traits = vec![Traits::default(); functions.len()];
        let mut findings = scan_in_parallel(memory, frames, functions, &mut traits);
        scan_gaps(memory, functions, &mut findings);
        fix_branches_in_data(functions, &mut findings.references);
        find_cases(memory, functions, &mut findings);
        find_pointers(elf, memory, symbols, &mut findings.references);
        // A stable sort, because it merges the runs that the threads have sorted.
        findings.references.sort_by_key(|reference| (reference.to, reference.from));
        let Findings { references, flag_results, .. } = findings;
        let signposts = references.iter().step_by(REFERENCES_PER_SIGNPOST).map(|it| it.to);
        Self { traits, signposts: signposts.collect(), references, flag_results }
    }

    /// How many references lead to lower addresses.
    fn count_below(&self, address: u64) -> usize {
        let signpost = self.signposts.partition_point(|&to| to < address).saturating_sub(1);
        let first = signpost * REFERENCES_PER_SIGNPOST;
        first + self.references[first..].iter().take_while(|it| it.to < address).count()
    }

    pub fn indices_into(&self, range: &Range<u64>) -> Range<usize> {
        self.count_below(range.start)..self.count_below(range.end.max(range.start))
    }

    pub fn references_into(&self, range: &Range<u64>) -> &[Reference] {
        &self.references[self.indices_into(range)]
    }
}

fn scan_in_parallel(
    memory: &Memory,
    frames: &Frames,
    functions: &[Function],
    traits: &mut [Traits],
) -> Findings {
    let batches = Mutex::new(traits.chunks_mut(FUNCTIONS_PER_BATCH).enumerate());
    let next_batch = || batches.lock().ok()?.next();
    let work = || {
        let mut scanner = arch::Scanner::new(memory);
        let (mut context, mut rules) = (UnwindContext::new(), Vec::new());
        let mut findings = Findings::default();
        while let Some((batch, all_traits)) = next_batch() {
            for (traits, index) in all_traits.iter_mut().zip(batch * FUNCTIONS_PER_BATCH..) {
                let Function { range, frame, .. } = &functions[index];
                rules.clear();
                let start = frame.map_or(Some((true, false)), |frame| {
                    read_rules(frames, frame, &mut context, &mut rules)
                });
                let next = functions.get(index + 1).map(|next| next.range.start);
                *traits = scanner.scan(index as u32, range.clone(), &rules, next, &mut findings);
                (traits.starts_as_call, traits.has_handlers) = start.unwrap_or_default();
            }
        }
        findings.references.sort_unstable_by_key(|reference| (reference.to, reference.from));
        findings
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = cores.min(functions.len() / (2 * FUNCTIONS_PER_BATCH));
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
        let others: Vec<_> = (1..threads).filter_map(spawn).collect();
        let mut all = work();
        for other in others {
            let found = other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            all.references.extend(found.references);
            all.tables.extend(found.tables);
            all.data.extend(found.data);
            all.flag_results.extend(found.flag_results);
        }
        all
    })
}

/// Returns whether the rules start as a call's, and whether there are exception handlers.
fn read_rules(
    frames: &Frames,
    frame: u32,
    context: &mut UnwindContext<usize>,
    rules: &mut Vec<FrameRule>,
) -> Option<(bool, bool)> {
    let description = frames.description(frame)?;
    let mut rows = description.rows(&frames.section, &frames.bases, context).ok()?;
    let mut starts_as_call = None;
    while let Ok(Some(row)) = rows.next_row() {
        if row.start_address() == row.end_address() {
            continue;
        }
        starts_as_call.get_or_insert_with(|| {
            let saved = row.registers().filter(|(_, rule)| *rule != RegisterRule::SameValue);
            *row.cfa() == arch::FRAME_AT_ENTRY && saved.eq(&arch::SAVED_AT_ENTRY)
        });
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Some((register, offset)),
            CfaRule::Expression(_) => None,
        };
        rules.push(FrameRule { until: row.end_address(), cfa });
    }
    Some((starts_as_call? && !description.is_signal_trampoline(), description.lsda().is_some()))
}

/// What lies between functions may be code too. Its branches are respected, and never changed.
fn scan_gaps(memory: &Memory, functions: &[Function], findings: &mut Findings) {
    let mut scanner = arch::Scanner::new(memory);
    let mut functions = functions.iter().map(|function| function.range.clone()).peekable();
    for code in &memory.code {
        let mut start = code.start;
        while start < code.end {
            let next = functions.next_if(|next| next.start < code.end);
            let next = next.unwrap_or(code.end..code.end);
            scanner.scan_gap(start..next.start, findings);
            start = next.end;
        }
    }
}

/// Data inside a function may decode as branches. So nothing is changed from the first place in it
/// that code reads or takes the address of.
fn fix_branches_in_data(functions: &[Function], references: &mut [Reference]) {
    let mut data_from = vec![u64::MAX; functions.len()];
    for reference in references.iter().filter(|it| it.source != Reference::NO_SOURCE) {
        let own = &functions[reference.source as usize].range;
        let (holder, data) = match reference.kind {
            Kind::Address | Kind::Read => (index_at(functions, reference.to), reference.to),
            // Such a call leaves the address of the data that follows it.
            Kind::Call if own.start < reference.to && reference.to < own.end => {
                (Some(reference.source as usize), reference.from + 1)
            }
            _ => continue,
        };
        if let Some(holder) = holder.filter(|&holder| functions[holder].range.start < data) {
            data_from[holder] = data_from[holder].min(data);
        }
    }
    for reference in references {
        if data_from.get(reference.source as usize).is_some_and(|&data| data <= reference.from) {
            reference.reach = Reach::Fixed;
        }
    }
}

fn find_cases(memory: &Memory, functions: &[Function], findings: &mut Findings) {
    findings.data.sort_unstable();
    findings.tables.sort_unstable_by_key(|table| (table.address, table.source));
    findings.tables.dedup_by_key(|table| (table.address, table.source));
    let mut cases = Vec::new();
    for &Table { address, source, entries } in &findings.tables {
        let next = findings.data.get(findings.data.partition_point(|&data| data <= address));
        let bytes = memory.get(address..next.copied().unwrap_or(u64::MAX));
        let is_code = |case: &u64| memory.is_code(*case);
        cases.clear();
        let own = &functions[source as usize].range;
        match entries {
            Entries::Addresses => cases.extend(words(bytes).take_while(is_code)),
            Entries::Distances { base, bytes: width, is_signed, shift } => {
                let case = |entry| base.wrapping_add(number(entry, is_signed) << shift);
                // Whatever follows a table of short entries would lead to some code.
                let is_case = |case: &u64| is_code(case) && (width >= 4 || own.contains(case));
                cases.extend(bytes.chunks_exact(width.into()).map(case).take_while(is_case));
            }
        }
        // A table with no case inside the function holds functions, or is no table.
        let is_switch = cases.iter().any(|&case| own.start < case && case < own.end);
        let kind = if is_switch { Kind::Case } else { Kind::Address };
        cases.sort_unstable();
        cases.dedup();
        findings
            .references
            .extend(cases.iter().map(|&to| Reference::fixed(kind, source, address, to)));
    }
}

/// A pointer to code is an exported symbol, a word of the data or, where the loader writes it, a
/// word of a relocation.
fn find_pointers(elf: &Elf, memory: &Memory, symbols: &Symbols, references: &mut Vec<Reference>) {
    let data = (memory.segments.iter())
        .filter(|(segment, _)| segment.is_writable() || memory.has_fixed_address)
        .map(|(segment, _)| memory.from(segment.range.start.next_multiple_of(8)));
    let relocations = elf.dynamic_table(DT_RELA, DT_RELASZ);
    let bounds = memory.code.first().zip(memory.code.last());
    let bounds = bounds.map_or(0..0, |(first, last)| first.start..last.end);
    let exported = symbols.list.iter().filter(|it| it.is_exported).map(|it| it.address);
    let pointers = data
        .chain(relocations)
        .flat_map(words)
        .chain(exported)
        .filter(|word| bounds.contains(word));
    references
        .extend(pointers.map(|to| Reference::fixed(Kind::Address, Reference::NO_SOURCE, 0, to)));
}

fn number(bytes: &[u8], is_signed: bool) -> u64 {
    let is_negative = is_signed && bytes.last().is_some_and(|&last| last >= 0x80);
    let above = if is_negative { u64::MAX } else { 0 };
    bytes.iter().rev().fold(above, |number, &byte| number << 8 | u64::from(byte))
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}
