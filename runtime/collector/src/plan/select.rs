//! Decides which functions are counted or hooked, and which branches are not calls.

use vtop_abi::hook::Hook;

use super::survey::{Kind, Reference, Survey};
use super::{Action, Request, wrapped};
use crate::module::functions::{Function, index_at};
use crate::module::names;
use crate::module::symbols::Symbols;

/// Functions that return twice, switch stacks, or are entered in their own ways.
#[rustfmt::skip]
const SPECIAL: &[&str] = &[
    "setjmp", "sigsetjmp", "savectx", "vfork", "getcontext", "setcontext", "swapcontext",
    "mcount", "fentry__",
];
/// The same by prefix, with the unwinder and the sanitizers' runtimes.
#[rustfmt::skip]
const SPECIAL_PREFIXES: &[&str] = &[
    "_Unwind_", "uw_", "unw_", "__unw_", "__libunwind_", "_ZN9libunwind",
    "__morestack", "__x86_indirect_thunk", "__x86_return_thunk", "__llvm_retpoline",
    "__interceptor_", "___interceptor_", "__sanitizer_", "__asan_", "__hwasan_", "__lsan_",
    "__msan_", "__tsan_", "__ubsan_",
    // The Fortran module of the user API.
    "__vtop_MOD_", "_QMvtop",
];
const SANITIZER_NAMESPACES: [&str; 8] = [
    "11__sanitizer",
    "14__interception",
    "6__asan",
    "8__hwasan",
    "6__lsan",
    "6__msan",
    "6__tsan",
    "7__ubsan",
];
/// Where these are called, every function reads its return address, only to report it.
const INSTRUMENTATION: [&str; 3] = ["__cyg_profile_func_enter", "__tsan_func_entry", "_mcount"];

/// V8's generated code, whose frames its garbage collector reads.
pub fn is_generated(function: &Function) -> bool {
    let is_v8 =
        |name: &[u8]| name.starts_with(b"Builtins_") || name.starts_with(b"v8_Default_embedded");
    function.symbols.iter().any(|symbol| is_v8(symbol.name))
}

fn is_special(name: &[u8]) -> bool {
    let name = names::plain(name);
    let starts_with =
        |name: &[u8], all: &[&str]| all.iter().any(|it| name.starts_with(it.as_bytes()));
    let bare = &name[name.iter().take_while(|&&byte| byte == b'_').count()..];
    let scope = name.strip_prefix(b"_ZNK").or(name.strip_prefix(b"_ZN")).unwrap_or_default();
    SPECIAL.iter().any(|special| bare == special.as_bytes())
        || starts_with(name, SPECIAL_PREFIXES)
        || starts_with(scope, &SANITIZER_NAMESPACES)
}

/// Sets [`Reference::continues_call`] on loops back to an entry, and on the way from a function
/// into its own rest or clone.
pub fn mark_continuations(functions: &[Function], leaders: &[u32], survey: &mut Survey) {
    for (index, function) in functions.iter().enumerate() {
        let traits = survey.traits[index];
        let entering = survey.indices_into(&(function.range.start..traits.site + 1));
        for reference in &mut survey.references[entering] {
            let source = reference.source as usize;
            if leaders.get(source) != Some(&leaders[index])
                || !(reference.is_jump() || reference.kind == Kind::Call)
            {
                continue;
            }
            let source = functions[source].parent.map_or(source, |parent| parent as usize);
            reference.continues_call = if source == index {
                // No loop runs a prologue again: that is a tail call of the function itself.
                let is_tail_call = reference.kind == Kind::Jump
                    && reference.to == function.range.start
                    && traits.starts_with_prologue;
                reference.is_jump() && !is_tail_call
            } else {
                // A call that nothing can avoid is no recursion, so it is a wrapper's.
                !survey.traits[source].has_choice
                    || (names::is_part(function.name) && !names::is_part(functions[source].name))
            };
        }
    }
}

/// Whether calls may arrive at the function that are not already counted for its region.
pub fn needs_counter(function: &Function, survey: &Survey) -> bool {
    let start = function.range.start;
    let is_counted = |reference: &Reference| reference.continues_call;
    let is_cold = function.parent.is_some() || names::is_cold(function.name);
    let is_only_continued = || survey.references_into(&(start..start + 1)).iter().all(is_counted);
    !(is_cold || (names::is_part(function.name) && is_only_continued()))
}

pub fn counters(
    functions: &[Function],
    symbols: &Symbols,
    survey: &Survey,
    entry_point: u64,
) -> Vec<Request> {
    let strays = find_strays(functions, survey);
    let count_only = find_count_only(functions, symbols, survey);
    let is_safe = |index: usize, function: &Function| {
        let traits = &survey.traits[index];
        let is_described = function.frame.is_some();
        let is_called = || {
            let entering = survey.references_into(&(function.range.start..traits.site + 1));
            entering.iter().any(|it| it.kind == Kind::Call)
                || !entering.iter().any(Reference::is_jump)
        };
        let is_known_function = is_described && !function.name.is_empty();
        traits.decodes
            && traits.starts_as_call
            && !traits.expects_state
            && function.range.start != entry_point
            && !is_generated(function)
            && !function.symbols.iter().any(|symbol| is_special(symbol.name))
            && (is_described || !traits.switches_stack)
            && (is_known_function || !strays[index] || (is_described && is_called()))
    };
    (functions.iter().enumerate())
        .filter(|&(index, function)| needs_counter(function, survey) && is_safe(index, function))
        .map(|(index, _)| Request {
            function: index as u32,
            action: Action::Count { count_only: count_only[index] },
        })
        .collect()
}

/// For each function, whether it jumps into the middle of another, as a piece of that one would.
fn find_strays(functions: &[Function], survey: &Survey) -> Vec<bool> {
    let mut strays = vec![false; functions.len()];
    for (index, function) in functions.iter().enumerate().filter(|(_, it)| it.parent.is_none()) {
        let middle = survey.traits[index].site + 1..function.range.end;
        for jump in survey.references_into(&middle) {
            let is_direct = matches!(jump.kind, Kind::Jump | Kind::ConditionalJump);
            if let Some(stray) = strays.get_mut(jump.source as usize) {
                *stray |= is_direct && jump.source as usize != index;
            }
        }
    }
    strays
}

/// For each function, whether a thunk in place of its return address would show.
fn find_count_only(functions: &[Function], symbols: &Symbols, survey: &Survey) -> Vec<bool> {
    let mut work: Vec<_> = (survey.flag_results.iter())
        .filter_map(|&callee| index_at(functions, callee))
        .filter(|&callee| survey.traits[callee].returns)
        .collect();
    if !symbols.mentions(&INSTRUMENTATION) {
        work.extend(
            (0..functions.len()).filter(|&index| survey.traits[index].reads_return_address),
        );
    }
    let mut count_only = vec![false; functions.len()];
    while let Some(index) = work.pop() {
        if !std::mem::replace(&mut count_only[index], true) {
            // A function that jumps here hands on its own return address.
            let jumps = survey.references_into(&functions[index].range).iter();
            let jumps = jumps.filter(|it| it.is_jump() && it.source != Reference::NO_SOURCE);
            work.extend(jumps.map(|jump| jump.source as usize));
        }
    }
    count_only
}

pub fn hooks(
    functions: &[Function],
    symbols: &Symbols,
    survey: &Survey,
    wraps: bool,
) -> Vec<Request> {
    let request = |hook: Hook| {
        let address = hook.symbols().iter().find_map(|name| symbols.exported_function(name))?;
        let index = index_at(functions, address)?;
        (functions[index].range.start == address && survey.traits[index].decodes)
            .then_some(Request { function: index as u32, action: Action::Hook(hook) })
    };
    let mut requests: Vec<_> = Hook::ALL.into_iter().filter_map(request).collect();
    if wraps {
        let count_only = find_count_only(functions, symbols, survey);
        let counted = wrapped::in_glibc(functions, symbols, &count_only);
        requests.extend(counted.filter(|it| survey.traits[it.function as usize].decodes));
    }
    requests.sort_by_key(|request| request.function);
    requests.dedup_by_key(|request| request.function);
    requests
}
