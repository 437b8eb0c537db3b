//! The modules that the runtime has seen, kept in step with the loader's list.
//!
//! Changes are made under the loader's lock. The timed path reads the table at any time.

mod kept;
pub mod running;

use core::ffi::CStr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, fence};

use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{self, Mode, OFlags};
use rustix::mm::ProtFlags;
use vtop_abi::message::{PlanReply, kind};
use vtop_abi::mpi::Layer;
use vtop_abi::plan::{Plan, Range};
use vtop_abi::segment::{Control, FIRST_FUNCTION_SLOT, Fault, MAX_MODULES, ModuleEntry, Refusal};

use self::kept::KeptPlan;
use crate::link::Link;
use crate::loader::{self, LinkMap};
use crate::memory::Mapping;
use crate::patch;
use crate::process::{self, GEOMETRY};
use crate::unwind::Place;
use crate::visit::Places;

struct Module {
    public: ModuleEntry,
    /// [`LinkMap::key`], or zero once it is unloaded.
    key: AtomicU64,
    /// The key instead, once its code has been restored.
    resting_key: AtomicU64,
    /// [`PlanReply::fingerprint`].
    fingerprint: AtomicU64,
    has_stubs: AtomicBool,
    start: AtomicU64,
    end: AtomicU64,
    /// The mapping at `public.code`: the stubs, and at its end the covered ranges.
    mapped_bytes: AtomicUsize,
    covered: AtomicUsize,
    mpi_layer: AtomicU32,
    plan: KeptPlan,
}

impl Module {
    fn is_patched(&self) -> bool {
        self.has_stubs.load(Relaxed) && self.public.refusal.load(Relaxed) == 0
    }

    /// `None` unless the module was loaded throughout: another thread may be reusing the entry.
    fn read<T>(&self, fields: impl FnOnce() -> Option<T>) -> Option<T> {
        let generation = self.public.generation.load(Acquire);
        let found = fields()?;
        fence(Acquire);
        (generation % 2 == 1 && self.public.generation.load(Relaxed) == generation).then_some(found)
    }
}

// SAFETY: every field is an atomic integer.
static MODULES: [Module; MAX_MODULES] = unsafe { core::mem::zeroed() };
static USED: AtomicUsize = AtomicUsize::new(0);
static NEXT_SLOT: AtomicU32 = AtomicU32::new(FIRST_FUNCTION_SLOT);
/// The id of a module that has no plan.
const UNPLANNED: u32 = u32::MAX;
/// That of a module of an earlier run.
const FORMER: u32 = u32::MAX - 1;

fn used() -> impl Iterator<Item = (usize, &'static Module)> + Clone {
    MODULES.iter().take(USED.load(Acquire)).enumerate()
}

/// The entry of the module whose unwind data covers a call that returns to `address`, and the
/// address in its file.
pub fn find_covering(address: u64) -> Option<(u32, u32)> {
    used().find_map(|(index, module)| {
        let (in_file, end, count) = module.read(|| {
            let within = (module.start.load(Relaxed)..=module.end.load(Relaxed)).contains(&address);
            let in_file = address.wrapping_sub(module.public.bias.load(Relaxed));
            let end = module.public.code.load(Relaxed) as usize + module.mapped_bytes.load(Relaxed);
            within.then(|| (in_file, end, module.covered.load(Relaxed)))
        })?;
        // SAFETY: this thread will return into the module, so it and its mapping stay loaded.
        let covered =
            unsafe { core::slice::from_raw_parts((end as *const Range).sub(count), count) };
        let range = covered.get(covered.partition_point(|range| range.end < in_file))?;
        (range.start < in_file).then_some((index as u32, in_file as u32))
    })
}

pub fn mpi_layer(address: u64) -> Layer {
    let layer = |module: &Module| {
        let span = module.start.load(Relaxed)..module.end.load(Relaxed);
        span.contains(&address).then(|| Layer::of(module.mpi_layer.load(Relaxed)))
    };
    used().find_map(|(_, module)| module.read(|| layer(module))).unwrap_or_default()
}

/// Where in its module's own code a thread stands that was interrupted at `address`, if that is in
/// one of the stubs.
pub fn find_stub(address: u64) -> Option<Place> {
    used().find_map(|(_, module)| {
        let offset = module.read(|| {
            let offset = address.wrapping_sub(module.public.code.load(Relaxed));
            (offset < module.mapped_bytes.load(Relaxed) as u64).then_some(offset)
        })?;
        // SAFETY: a module that a thread stands in stays loaded.
        let origin = *unsafe { module.plan.get() }?.origins.of_stub(offset as u32)?;
        let address = module.start.load(Relaxed) + u64::from(origin.span_offset);
        Some(Place { address, pushed_bytes: origin.pushed_bytes as u8 })
    })
}

/// The same for an island.
pub fn find_island(address: u64) -> Option<Place> {
    let (module, bias) = used().find_map(|(_, module)| {
        let span = || module.start.load(Relaxed)..module.end.load(Relaxed);
        module
            .read(|| span().contains(&address).then(|| (module, module.public.bias.load(Relaxed))))
    })?;
    // SAFETY: as above.
    let in_file = unsafe { module.plan.get() }?.origins.of_island(address.wrapping_sub(bias))?;
    Some(Place { address: bias.wrapping_add(in_file), pushed_bytes: 0 })
}

/// Forgets the modules that are gone. Returns whether there are new ones.
///
/// # Safety
/// The loader's lock must be held.
pub unsafe fn forget_unloaded(control: &Control) -> bool {
    // SAFETY: as the caller promises.
    let loaded = unsafe { loader::modules() };
    for (index, module) in used() {
        let key = module.key.load(Relaxed) | module.resting_key.load(Relaxed);
        if key != 0 && !loaded.clone().any(|map| map.key() == key) {
            forget(module);
            publish(control, index);
        }
    }
    !running::is_catching_up() && loaded.clone().any(is_new)
}

/// Patches the modules that are new. Their code must not have run, or be running.
///
/// # Safety
/// The loader's lock must be held.
pub unsafe fn patch_new(control: &Control, link: Option<&Link>, executable: &CStr) {
    link.inspect(|link| link.wait_for_plans());
    // SAFETY: as the caller promises.
    for map in unsafe { loader::modules() }.filter(|map| is_new(map)) {
        let path = if map.name().is_empty() { executable } else { map.name() };
        let answer = link.and_then(|link| ask_for_plan(link, map, path));
        if answer.is_none() {
            process::report(Fault::ModuleUnplanned);
        }
        match add(map, answer.and_then(|(reply, encoded)| Some((reply, encoded?))), &[]) {
            Some(index) => publish(control, index),
            None => process::report(Fault::ModuleUnplanned),
        }
    }
}

fn is_new(map: &LinkMap) -> bool {
    !map.is_runtime() && !used().any(|(_, module)| module.key.load(Relaxed) == map.key())
}

pub fn open(path: &CStr) -> Option<OwnedFd> {
    fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()
}

/// The runtime opens the file, because only it sees the name as the loader did.
fn ask_for_plan(link: &Link, map: &LinkMap, path: &CStr) -> Option<(PlanReply, Option<Mapping>)> {
    let file = if path.to_bytes().starts_with(b"linux-vdso") { None } else { Some(open(path)?) };
    let dynamic = map.key().wrapping_sub(map.bias);
    link.send(kind::PLAN, dynamic, 0, &[], file.as_ref().map(AsFd::as_fd))?;
    // Frees a descriptor for the answer, in a process that has few.
    drop(file);
    receive_plan(link)
}

fn receive_plan(link: &Link) -> Option<(PlanReply, Option<Mapping>)> {
    match link.receive::<PlanReply>()? {
        (reply, None) => Some((reply, None)),
        (reply, Some(plan)) => {
            Some((reply, Some(Mapping::shared(plan, reply.plan_bytes as usize, ProtFlags::READ)?)))
        }
    }
}

/// `places` are those of the threads that may be in its code.
fn add(map: &LinkMap, planned: Option<(PlanReply, Mapping)>, places: Places<'_>) -> Option<usize> {
    let planned = planned.filter(|(_, encoded)| Plan::parse(encoded.as_slice()).is_some());
    let unplanned = PlanReply { module: UNPLANNED, ..PlanReply::default() };
    let reply = planned.as_ref().map_or(unplanned, |&(reply, _)| reply);
    let (index, module) = find_entry(map, reply)?;
    if !module.has_stubs.load(Relaxed) {
        forget(module);
    }
    module.plan.release();
    module.resting_key.store(0, Relaxed);
    module.fingerprint.store(reply.fingerprint, Relaxed);
    module.public.id.store(reply.module, Relaxed);
    module.key.store(map.key(), Relaxed);
    module.public.bias.store(map.bias, Relaxed);
    let Some((_, encoded)) = planned else { return Some(index) };
    let plan = Plan::parse(encoded.as_slice())?;

    let first_slot = module.public.first_slot.load(Relaxed);
    let (mapping, refusal) = if module.has_stubs.load(Relaxed) {
        let mut stubs = running::stubs(module);
        let refusal = patch::apply_again(&plan, &mut stubs, map.bias, first_slot).err();
        (Some(core::mem::ManuallyDrop::into_inner(stubs)), refusal)
    } else {
        let patched = match first_slot.saturating_add(reply.slots) <= GEOMETRY.get().slots {
            true => patch::apply(&plan, map.bias, first_slot),
            false => Err(Refusal::TooManyFunctions),
        };
        module.has_stubs.store(patched.is_ok() && !plan.code.is_empty(), Relaxed);
        let refusal = patched.as_ref().err().copied();
        (patched.ok().or_else(|| patch::keep_covered_only(&plan)), refusal)
    };
    let refusal = refusal.map_or(0, |refusal| refusal as u32);
    module.public.refusal.store(refusal, Relaxed);
    module.mpi_layer.store(plan.mpi_layer as u32, Relaxed);
    module.start.store(map.bias.wrapping_add(plan.span.start), Relaxed);
    module.end.store(map.bias.wrapping_add(plan.span.end), Relaxed);
    module.covered.store(mapping.as_ref().map_or(0, |_| plan.covered.len()), Relaxed);
    module.mapped_bytes.store(mapping.as_ref().map_or(0, |mapping| mapping.bytes), Relaxed);
    // Without a mapping, any aligned address serves for the empty list of ranges.
    let code = mapping.map_or(align_of::<Range>() as u64, |mapping| mapping.leak() as u64);
    module.public.code.store(code, Relaxed);
    if module.is_patched() {
        patch::move_into_stubs(&plan, code, map.bias, places);
        module.plan.keep(encoded);
    }
    module.public.generation.fetch_add(1, Release);
    crate::wrappers::mpi::forget_layers();
    Some(index)
}

/// The entry that this file had when it was last loaded or patched, or else a new one.
fn find_entry(map: &LinkMap, reply: PlanReply) -> Option<(usize, &'static Module)> {
    let is_same = |module: &Module| match module.public.id.load(Relaxed) {
        FORMER => module.fingerprint.load(Relaxed) == reply.fingerprint,
        id => id == reply.module,
    };
    let with_resting_key = |key| {
        used().find(|(_, it)| {
            (it.key.load(Relaxed), it.resting_key.load(Relaxed)) == (0, key) && is_same(it)
        })
    };
    with_resting_key(map.key()).or_else(|| with_resting_key(0)).or_else(|| {
        let index = USED.load(Relaxed);
        let module = MODULES.get(index)?;
        let first_slot = NEXT_SLOT.load(Relaxed);
        let next_slot = first_slot.saturating_add(reply.slots);
        if next_slot <= GEOMETRY.get().slots {
            NEXT_SLOT.store(next_slot, Relaxed);
        }
        module.public.first_slot.store(first_slot, Relaxed);
        USED.store(index + 1, Release);
        Some((index, module))
    })
}

fn forget(module: &Module) {
    crate::wrappers::mpi::forget_layers();
    crate::wrappers::openmp::forget_names();
    module.key.store(0, Relaxed);
    module.resting_key.store(0, Relaxed);
    module.has_stubs.store(false, Relaxed);
    if module.public.generation.load(Relaxed) % 2 == 1 {
        module.public.generation.fetch_add(1, Release);
    }
    // Pairs with the fence in `Module::read`.
    fence(Release);
    module.plan.release();
    // Only the module's own code led to its stubs.
    let bytes = module.mapped_bytes.swap(0, Relaxed);
    if bytes > 0 {
        drop(Mapping { address: module.public.code.load(Relaxed) as _, bytes });
    }
}

fn publish(control: &Control, index: usize) {
    let (Some(Module { public: own, .. }), Some(shared)) =
        (MODULES.get(index), control.modules.get(index))
    else {
        return;
    };
    shared.id.store(own.id.load(Relaxed), Relaxed);
    shared.first_slot.store(own.first_slot.load(Relaxed), Relaxed);
    shared.refusal.store(own.refusal.load(Relaxed), Relaxed);
    shared.bias.store(own.bias.load(Relaxed), Relaxed);
    shared.code.store(own.code.load(Relaxed), Relaxed);
    shared.generation.store(own.generation.load(Relaxed), Release);
    control.modules_used.fetch_max(index as u32 + 1, Release);
    process::announce_change(control);
}

/// Fills the list in a child's new shared memory.
pub fn publish_all(control: &Control) {
    used().for_each(|(index, _)| publish(control, index));
}
