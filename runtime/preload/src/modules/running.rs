//! Patches and restores modules whose code is in use, a few in each stop of the process.
//!
//! The modules with hooks are patched first and restored last, all in one stop. So whenever any
//! other is patched, the runtime hears of every `fork` and `dlclose`.

use core::mem::ManuallyDrop;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, Release};

use vtop_abi::message::kind;
use vtop_abi::segment::{Control, Fault};
use vtop_abi::visit::KnownModule;

use super::{FORMER, Module, add, forget_unloaded, is_new, publish, receive_plan, used};
use crate::link::Link;
use crate::memory::Mapping;
use crate::visit::Places;
use crate::{clock, loader, patch, process};

/// No further module is begun after this many ticks, one to five milliseconds.
const TICKS_PER_STOP: u64 = 5_000_000;

static IS_CATCHING_UP: AtomicBool = AtomicBool::new(false);

pub fn begin_catching_up() {
    IS_CATCHING_UP.store(true, Relaxed);
}

/// Whether a module that looks new may be in use already.
pub fn is_catching_up() -> bool {
    IS_CATCHING_UP.load(Relaxed)
}

/// Returns whether none is left.
///
/// # Safety
/// Every other thread must be stopped, outside the loader.
pub unsafe fn patch_some(
    control: &Control,
    link: &Link,
    known: &[KnownModule],
    places: Places<'_>,
) -> bool {
    let began = clock::now();
    // SAFETY: as the caller promises.
    let loaded = unsafe {
        forget_unloaded(control);
        loader::modules()
    };
    let planned = known.iter().filter_map(|module| {
        Some((loaded.clone().find(|map| map.key() == module.dynamic_address)?, Some(module)))
    });
    let mut has_worked = false;
    for (map, known) in planned.chain(loaded.clone().map(|map| (map, None))) {
        if !is_new(map) {
            continue;
        }
        let can_wait = known.is_some_and(|known| known.has_hooks == 0);
        if has_worked && can_wait && clock::since(began) > TICKS_PER_STOP {
            return false;
        }
        has_worked = true;
        let answer = known.and_then(|known| {
            link.send(kind::KNOWN_PLAN, known.id.into(), 0, &[], None)?;
            let (reply, encoded) = receive_plan(link)?;
            Some((reply, encoded?))
        });
        let is_lost = known.is_some() && answer.is_none();
        let added = add(map, answer, places);
        if is_lost || added.is_none() {
            process::report(Fault::ModuleUnplanned);
        }
        added.inspect(|&index| publish(control, index));
    }
    IS_CATCHING_UP.store(false, Relaxed);
    true
}

/// Returns whether none is left, or `None` if some code cannot be written any more.
///
/// # Safety
/// As above.
pub unsafe fn restore_some(places: Places<'_>) -> Option<bool> {
    let began = clock::now();
    let mut has_worked = false;
    for with_hooks in [false, true] {
        for (_, module) in used().filter(|(_, module)| module.key.load(Relaxed) != 0) {
            // SAFETY: no thread can unload it.
            let plan = unsafe { module.plan.get() }.filter(|_| module.is_patched());
            if plan.is_some_and(|plan| !plan.hooks.is_empty()) != with_hooks {
                continue;
            } else if has_worked && !with_hooks && clock::since(began) > TICKS_PER_STOP {
                return Some(false);
            }
            has_worked = true;
            let (key, bias) = (module.key.load(Relaxed), module.public.bias.load(Relaxed));
            // SAFETY: as the caller promises.
            let is_there =
                unsafe { loader::modules() }.any(|it| (it.key(), it.bias) == (key, bias));
            if let Some(plan) = plan.filter(|_| is_there) {
                patch::revert(&plan, &mut stubs(module), bias, places)?;
            }
            rest(module);
        }
    }
    // The next collector numbers the files anew.
    used().for_each(|(_, module)| module.public.id.store(FORMER, Relaxed));
    Some(true)
}

pub(super) fn stubs(module: &Module) -> ManuallyDrop<Mapping> {
    let (address, bytes) = (module.public.code.load(Relaxed), module.mapped_bytes.load(Relaxed));
    ManuallyDrop::new(Mapping { address: address as _, bytes })
}

/// Its stubs and its plan stay, since a thread may be using them. The stubs serve again.
fn rest(module: &Module) {
    module.resting_key.store(module.key.swap(0, Relaxed), Relaxed);
    if module.public.generation.load(Relaxed) % 2 == 1 {
        module.public.generation.fetch_add(1, Release);
    }
}
