//! Chooses, for each function, how its entry leads to its stub and which instructions move there.
//!
//! A jump takes 5 bytes. Where a function cannot give those up, a short jump of 2 leads to an
//! island: a jump in spare bytes nearby, which are padding or bytes that a neighbour gives up.

use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, Register};

use super::start::Scratch;
use super::{MAX_DISPLACED_BYTES, decoder, ends_flow, is_call, is_padding};
use crate::module::functions::{Function, index_at};
use crate::plan::Request;
use crate::plan::memory::Memory;
use crate::plan::survey::{Kind, Reach, Reference, Survey};

pub const JUMP_BYTES: u64 = 5;
pub const SHORT_JUMP_BYTES: u64 = 2;
/// The size of `call [rsp - 24]`, which stands in for a displaced call.
pub const STAND_IN_CALL_BYTES: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Door {
    Jump,
    ShortJump,
    /// The function stays as it is, and every call of it is changed.
    Callers,
}

impl Door {
    fn bytes(self) -> u64 {
        match self {
            Self::Jump => JUMP_BYTES,
            Self::ShortJump => SHORT_JUMP_BYTES,
            Self::Callers => 0,
        }
    }
}

/// What an attempt may do besides moving plain instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Licence {
    Nothing,
    /// Move a whole loop, and change long branches.
    MoveLoop,
    /// Change branches, the short ones by way of islands, and borrow islands from neighbours.
    Redirect,
    /// Also move a call, if a stand-in fits where it ended.
    ReplaceCall,
    /// Also move any call, whose return is then mispredicted.
    MoveCall,
}

/// By rising cost at run time.
const ATTEMPTS: [(Door, Licence); 9] = [
    (Door::Jump, Licence::Nothing),
    (Door::ShortJump, Licence::Nothing),
    (Door::Jump, Licence::MoveLoop),
    (Door::Jump, Licence::ReplaceCall),
    (Door::ShortJump, Licence::Redirect),
    (Door::ShortJump, Licence::ReplaceCall),
    (Door::Jump, Licence::MoveCall),
    (Door::ShortJump, Licence::MoveCall),
    (Door::Callers, Licence::Redirect),
];

#[derive(Clone, Debug)]
pub struct Entry {
    pub door: Door,
    /// The instructions that run in the stub.
    pub displaced: Range<u64>,
    /// Where the last of them, a call, is made from instead.
    pub stand_in_call: Option<u64>,
    /// The address of each short jump that leads to the stub, and that of its island.
    pub islands: Vec<(u64, u64)>,
    /// The end of the bytes in use, if it may give up more for a neighbour's island.
    lends_from: Option<u64>,
    pub function_end: u64,
    pub scratch: Option<Scratch>,
}

impl Entry {
    /// Whether direct calls have no other way to the stub than to be changed.
    pub fn needs_calls(&self) -> bool {
        self.door == Door::Callers
    }
}

struct Chooser<'a> {
    memory: &'a Memory<'a>,
    functions: &'a [Function<'a>],
    survey: &'a Survey,
    /// For each function, what is left of the padding after it.
    padding: Vec<Range<u64>>,
    entries: Vec<Option<Entry>>,
}

/// For each function, its entry, if it was requested and has room.
pub fn choose(
    memory: &Memory,
    functions: &[Function],
    survey: &Survey,
    requests: &[Request],
) -> Vec<Option<Entry>> {
    let padding = (functions.iter().zip(&survey.traits))
        .map(|(function, traits)| {
            let padding =
                function.range.end..function.range.end + u64::from(traits.spare.padding_bytes);
            let first_use = survey.references_into(&padding).first();
            padding.start..first_use.map_or(padding.end, |reference| reference.to)
        })
        .collect();
    let entries = vec![None; functions.len()];
    let mut chooser = Chooser { memory, functions, survey, padding, entries };
    // The plain cases go first: they need their own padding, and they can lend.
    for attempts in [&ATTEMPTS[..1], &ATTEMPTS[1..]] {
        for index in requests.iter().map(|request| request.function as usize) {
            if chooser.entries[index].is_none() {
                let mut attempts = attempts.iter();
                chooser.entries[index] =
                    attempts.find_map(|&(door, licence)| chooser.attempt(index, door, licence));
            }
        }
    }
    chooser.entries
}

/// Whether the instruction that `reference` comes from runs in a stub.
pub fn is_displaced(entries: &[Option<Entry>], reference: &Reference) -> bool {
    let source = entries.get(reference.source as usize).and_then(Option::as_ref);
    source.is_some_and(|source| source.displaced.contains(&reference.from))
}

impl Chooser<'_> {
    fn attempt(&mut self, index: usize, door: Door, licence: Licence) -> Option<Entry> {
        let site = self.survey.traits[index].site;
        let door_end = site + door.bytes();
        let range = &self.functions[index].range;
        let padding = &self.padding[index];
        if door_end > range.end && (padding.start != range.end || door_end > padding.end) {
            return None;
        }
        // A pointer to the function might have been missed, so this is only for want of room.
        if door == Door::Callers && range.end - site >= JUMP_BYTES {
            return None;
        }
        let mut until = door_end;
        let (moved, outside) = loop {
            let moved = self.decode_movable(index, until)?;
            let outside = self.branches_from_outside(index, &moved, door)?;
            let short = outside.iter().filter(|branch| branch.reach == Reach::Short);
            match short.map(|branch| branch.from).max() {
                Some(from) if licence == Licence::MoveLoop && from >= until => until = from + 1,
                Some(_) if licence == Licence::MoveLoop => return None,
                _ => break (moved, outside),
            }
        };
        let end = moved.last().map_or(site, Instruction::next_ip);
        let has_call = moved.last().is_some_and(is_call);
        let stand_in_call =
            (has_call && door_end + STAND_IN_CALL_BYTES <= end).then(|| end - STAND_IN_CALL_BYTES);
        let needed = match stand_in_call {
            _ if has_call && door_end > end => return None,
            Some(_) => Licence::ReplaceCall,
            None if has_call => Licence::MoveCall,
            None if outside.is_empty() => Licence::Nothing,
            None => Licence::MoveLoop,
        };
        if needed > licence {
            return None;
        }
        let padding = &mut self.padding[index];
        padding.start = padding.start.max(door_end);
        let short = outside.iter().filter(|branch| branch.reach == Reach::Short);
        let islands = (short.map(|branch| (branch.from, branch.instruction_bytes.into())))
            .chain((door == Door::ShortJump).then_some((site, SHORT_JUMP_BYTES)))
            .map(|(from, bytes)| Some((from, self.take_island(from + bytes, licence)?)))
            .collect::<Option<_>>()?;
        let lends_from = (door == Door::Jump && licence == Licence::Nothing).then_some(door_end);
        let (displaced, scratch) = (site..end, self.survey.traits[index].spare.scratch);
        let function_end = self.functions[index].range.end;
        Some(Entry { door, displaced, stand_in_call, islands, lends_from, function_end, scratch })
    }

    /// The instructions from the site that start before `until`, if they can all run elsewhere.
    fn decode_movable(&self, index: usize, until: u64) -> Option<Vec<Instruction>> {
        let range = &self.functions[index].range;
        let site = self.survey.traits[index].site;
        let mut decoder = decoder(self.memory, site..range.end);
        let mut moved: Vec<Instruction> = Vec::new();
        let mut is_reached = true;
        while decoder.ip() < until.min(range.end) {
            let instruction = decoder.decode();
            let is_movable = !instruction.is_invalid()
                && instruction.next_ip() <= range.start + MAX_DISPLACED_BYTES
                && instruction.mnemonic() != Mnemonic::Xbegin
                && instruction.memory_base() != Register::EIP
                && (!is_call(&instruction) || is_movable_call(&instruction));
            // Code that no known branch leads to is reached in some way that cannot be changed.
            is_reached = is_reached
                || !self
                    .survey
                    .references_into(&(instruction.ip()..instruction.ip() + 1))
                    .is_empty();
            let follows_call = moved.last().is_some_and(is_call);
            if !is_movable || follows_call || !(is_reached || is_padding(&instruction)) {
                return None;
            }
            is_reached &= !ends_flow(&instruction);
            moved.push(instruction);
        }
        Some(moved)
    }

    /// The branches that must be changed if `moved` moves, or `None` if one of them cannot be.
    fn branches_from_outside(
        &self,
        index: usize,
        moved: &[Instruction],
        door: Door,
    ) -> Option<Vec<Reference>> {
        let start = self.functions[index].range.start;
        let site = self.survey.traits[index].site;
        let end = moved.last().map_or(site, Instruction::next_ip);
        let mut outside = Vec::new();
        for reference in self.survey.references_into(&(start..end.max(site + 1))) {
            let is_entry = reference.to <= site;
            let is_instruction = is_entry || moved.iter().any(|it| it.ip() == reference.to);
            let must_change = match reference.kind {
                Kind::Read => return None,
                // A number that points into the middle of an instruction is no address of code.
                Kind::Address | Kind::Case if !is_instruction => false,
                _ if !is_instruction => return None,
                _ if is_entry => reference.continues_call != (door == Door::Callers),
                _ => true,
            };
            if must_change && reference.reach == Reach::Fixed {
                return None;
            }
            let moves =
                (site..end).contains(&reference.from) || is_displaced(&self.entries, reference);
            if must_change && !moves {
                outside.push(*reference);
            }
        }
        Some(outside)
    }

    /// Room for a jump that a short jump ending at `from` reaches.
    fn take_island(&mut self, from: u64, licence: Licence) -> Option<u64> {
        let reach = from.saturating_sub(128)..from + 128;
        let first =
            self.functions.partition_point(|it| it.range.end < reach.start).saturating_sub(1);
        let count =
            self.functions[first..].iter().take_while(|it| it.range.start < reach.end).count();
        let nearby = first..first + count;
        let from_padding = self.padding[nearby.clone()].iter_mut().find_map(|padding| {
            let last = padding.end.checked_sub(JUMP_BYTES).filter(|&last| last >= padding.start)?;
            if reach.contains(&last) {
                padding.end = last;
                return Some(last);
            }
            let first = Some(padding.start).filter(|first| reach.contains(first))?;
            padding.start += JUMP_BYTES;
            Some(first)
        });
        if from_padding.is_some() || licence < Licence::Redirect {
            return from_padding;
        }
        nearby.into_iter().find_map(|index| self.borrow(index, &reach))
    }

    /// Has the function at `index` displace more, to make room for an island.
    fn borrow(&mut self, index: usize, reach: &Range<u64>) -> Option<u64> {
        let island = self.entries[index].as_ref()?.lends_from.filter(|at| reach.contains(at))?;
        let until = island + JUMP_BYTES;
        index_at(self.functions, until - 1).filter(|&holder| holder == index)?;
        let moved = self.decode_movable(index, until)?;
        let last = moved.last().filter(|last| !is_call(last))?;
        self.branches_from_outside(index, &moved, Door::Jump).filter(Vec::is_empty)?;
        let entry = self.entries[index].as_mut()?;
        entry.displaced.end = last.next_ip();
        entry.lends_from = Some(until);
        Some(island)
    }
}

/// A stub loads the destination after a push, which must not overwrite it.
fn is_movable_call(call: &Instruction) -> bool {
    let is_in_frame =
        call.memory_index() == Register::None && call.memory_displacement64() < i32::MAX as u64 - 8;
    let survives_push = match call.memory_base() {
        Register::RSP => is_in_frame,
        base => base != Register::ESP && call.op0_register() != Register::RSP,
    };
    call.is_call_near() || (call.is_call_near_indirect() && survives_push)
}
