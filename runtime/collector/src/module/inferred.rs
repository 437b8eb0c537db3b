//! What the code tells about functions that symbols do not: whose pieces they are, and some names.

use super::functions::{Function, best_alias, index_at};
use super::names;
use super::symbols::Kind as SymbolKind;
use crate::plan::survey::{Kind, Reference, Survey};

/// Sets [`Function::parent`].
pub fn find_parents(functions: &mut [Function], frames: usize, survey: &Survey) {
    let mut function_of_frame = vec![None; frames];
    for (function, index) in functions.iter().zip(0..) {
        if let Some(frame) = function.frame {
            function_of_frame[frame as usize] = Some(index);
        }
    }
    for index in 0..functions.len() {
        // A compiler writes a cold piece's unwind data right after its function's.
        let frame_before = functions[index].frame.and_then(|frame| frame.checked_sub(1));
        let previous = frame_before.and_then(|frame| function_of_frame[frame as usize]);
        functions[index].parent = parent(functions, survey, index as u32, previous);
    }
}

fn parent(
    functions: &[Function],
    survey: &Survey,
    index: u32,
    previous: Option<u32>,
) -> Option<u32> {
    let (piece, traits) = (&functions[index as usize], &survey.traits[index as usize]);
    if !piece.name.is_empty() && !names::is_cold(piece.name) {
        return None;
    }
    let references = survey.references_into(&piece.range);
    let is_foreign = |it: &&Reference| it.source != index && it.source != Reference::NO_SOURCE;
    let jumps = || references.iter().filter(is_foreign).filter(|it| it.is_jump());
    let first_jumper = || jumps().find(|jump| jump.kind != Kind::Case).map(|jump| jump.source);
    if !piece.name.is_empty() {
        let has_name = |previous: &u32| {
            let mut aliases = functions[*previous as usize].symbols.iter();
            aliases.any(|alias| names::whole(alias.name) == names::whole(piece.name))
        };
        return previous.filter(has_name).or_else(first_jumper);
    }
    if references.iter().any(|reference| reference.kind == Kind::Call) {
        return None;
    }
    let is_apart = previous.is_some_and(|previous| previous + 1 != index);
    let comes_from_previous = jumps().any(|jump| Some(jump.source) == previous);
    if !traits.starts_as_call {
        let is_handler = is_apart && traits.has_handlers;
        return previous.filter(|_| comes_from_previous || is_handler).or_else(first_jumper);
    }
    // Its function has no frame yet, so it looks like a function that is only tail-called.
    let is_taken = |it: &Reference| it.kind == Kind::Address && it.to == piece.range.start;
    let is_branched_to = jumps().any(|jump| jump.kind != Kind::Jump);
    previous.filter(|&previous| {
        // Unlike a function, a cold piece is not aligned.
        let follows_directly = functions[previous as usize].range.end == piece.range.start;
        comes_from_previous
            && (is_apart || follows_directly)
            && jumps().all(|jump| jump.source == previous || jump.kind == Kind::Case)
            && (is_branched_to || (is_apart && !references.iter().any(is_taken)))
    })
}

/// Names `main` after its place in `_start`, and an ifunc's implementations after the ifunc.
pub fn name_unnamed(functions: &mut [Function], entry_point: Option<u64>, survey: &Survey) {
    let start = entry_point.and_then(|address| index_at(functions, address));
    let mut main = None;
    for index in 0..functions.len() {
        let Function { range, name: [], .. } = &functions[index] else { continue };
        let entering = survey.references_into(&(range.start..range.start + 1));
        let entering = || entering.iter().filter(|it| it.source != Reference::NO_SOURCE);
        let taken = entering().filter(|it| it.kind == Kind::Address);
        // `main` is the last address that `_start` loads, or jumps to. Older ones load two more.
        let by_start =
            entering().filter(|it| it.kind != Kind::Call && Some(it.source as usize) == start);
        main = main.max(by_start.map(|it| (it.from, index)).max());
        let ifuncs = taken.flat_map(|it| functions[it.source as usize].symbols);
        if let Some(ifunc) = best_alias(ifuncs.filter(|it| it.kind == SymbolKind::Resolver)) {
            functions[index].name = ifunc.name;
        }
    }
    if let Some((_, main)) = main
        && functions.iter().all(|function| function.name != b"main")
    {
        functions[main].name = b"main";
    }
}
