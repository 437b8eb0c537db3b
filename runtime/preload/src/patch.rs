//! Applies a plan: maps its stubs within reach of the module, and writes the jumps to them. And
//! takes the jumps out again.

use rustix::mm::{self, Advice, MprotectFlags};
use vtop_abi::plan::{Edit, Imports, Origin, Placement, Plan, Range};
use vtop_abi::segment::{Refusal, slot_offset};

use crate::arch::{self, PAGE_BYTES, STUB_REACH, page_bytes};
use crate::memory::Mapping;
use crate::visit::Places;
use crate::{hooks, loader, wrappers};

const EXECUTABLE: MprotectFlags = MprotectFlags::READ.union(MprotectFlags::EXEC);
/// The lowest address that the kernel lets a process map, by default.
const LOWEST_ADDRESS: u64 = 1 << 16;
/// The stride of the search for room.
const SEARCH_STEP: u64 = 16 << 20;
/// So much code is copied at a time, and edited while it is still in the processor's cache.
const STRETCH_BYTES: u64 = 256 << 10;

/// Returns the mapping of the stubs, which ends with the plan's covered ranges. If it fails, the
/// module is as it was.
pub fn apply(plan: &Plan<'_>, bias: u64, first_slot: u32) -> Result<Mapping, Refusal> {
    if plan.code.is_empty() {
        return keep_covered_only(plan).ok_or(Refusal::NoRoomForStubs);
    }
    if plan.hooks.is_empty() && arch::has_shadow_stack() {
        return Err(Refusal::ShadowStack);
    }
    let [span, reached] = [plan.span, arch::reached(plan)]
        .map(|it| Range { start: bias.wrapping_add(it.start), end: bias.wrapping_add(it.end) });
    let bytes = (plan.code.len() + size_of_val(plan.covered)).next_multiple_of(page_bytes());
    let mut stubs = map_near(span, reached, bytes).ok_or(Refusal::NoRoomForStubs)?;
    populate(stubs.address as u64, stubs.bytes);
    install(plan, &mut stubs, bias, first_slot).map(|()| stubs)
}

/// The same with the stubs of an earlier time, which a stopped thread may still be in.
pub fn apply_again(
    plan: &Plan<'_>,
    stubs: &mut Mapping,
    bias: u64,
    first_slot: u32,
) -> Result<(), Refusal> {
    protect_stubs(stubs, EXECUTABLE | MprotectFlags::WRITE).ok_or(Refusal::CodeNotWritable)?;
    install(plan, stubs, bias, first_slot).inspect_err(|_| {
        bypass_stand_ins(plan, stubs, bias);
    })
}

fn install(
    plan: &Plan<'_>,
    stubs: &mut Mapping,
    bias: u64,
    first_slot: u32,
) -> Result<(), Refusal> {
    let placement = placement(stubs, bias, first_slot);
    fill(stubs.as_mut_slice(), plan, &placement).ok_or(Refusal::CodeDiffers)?;
    let start = placement.code_address;
    arch::publish_code([Range { start, end: start + plan.code.len() as u64 }].into_iter());
    protect_stubs(stubs, EXECUTABLE).ok_or(Refusal::CodeNotWritable)?;
    with_writable_text(plan, bias, || write_edits(plan, &placement))
}

fn placement(stubs: &Mapping, bias: u64, first_slot: u32) -> Placement {
    Placement {
        bias,
        code_address: stubs.address as u64,
        first_slot_offset: slot_offset(first_slot) as u32,
        thread_pointer_offset: arch::thread_local_offset() as i32,
    }
}

fn protect_stubs(stubs: &Mapping, access: MprotectFlags) -> Option<()> {
    // SAFETY: the mapping is the runtime's own.
    unsafe { mm::mprotect(stubs.address, stubs.bytes, access) }.ok()
}

/// The code stays executable throughout, so a system that forbids this refuses before any change.
fn with_writable_text(
    plan: &Plan<'_>,
    bias: u64,
    write: impl FnOnce() -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let written = match protect(plan, bias, EXECUTABLE | MprotectFlags::WRITE) {
        true => {
            let written = write();
            arch::publish_code(plan.edits.iter().map(|edit| {
                let start = bias.wrapping_add(edit.address);
                Range { start, end: start + u64::from(edit.bytes) }
            }));
            written
        }
        false => Err(Refusal::CodeNotWritable),
    };
    protect(plan, bias, EXECUTABLE);
    written
}

/// Sends each thread that stands on a displaced instruction to that instruction in its stub.
pub fn move_into_stubs(plan: &Plan<'_>, code_address: u64, bias: u64, places: Places<'_>) {
    for place in places {
        let offset = place.get().wrapping_sub(bias).wrapping_sub(plan.span.start);
        let is_same = |it: &&Origin| u64::from(it.span_offset) == offset && it.pushed_bytes == 0;
        if offset < plan.span.end - plan.span.start
            && let Some(origin) = plan.origins.stubs.iter().find(is_same)
        {
            place.set(code_address + u64::from(origin.at));
        }
    }
}

/// Puts the module's own bytes back. A thread in a stub finds its way out by itself.
pub fn revert(plan: &Plan<'_>, stubs: &mut Mapping, bias: u64, places: Places<'_>) -> Option<()> {
    let placement = placement(stubs, bias, 0);
    let restore = || {
        bypass_stand_ins(plan, stubs, bias).ok_or(Refusal::CodeNotWritable)?;
        // What something else has written over since is left to that.
        take_back(plan.edits, &placement);
        Ok(())
    };
    with_writable_text(plan, bias, restore).ok()?;
    for place in places {
        let address = place.get().wrapping_sub(bias);
        if let Some(stands_for) = plan.origins.of_island(address) {
            let stand_in = arch::stand_ins(plan).find(|it| it.address == address);
            place.set(bias.wrapping_add(stand_in.map_or(stands_for, |it| it.call)));
        }
    }
    Some(())
}

fn bypass_stand_ins(plan: &Plan<'_>, stubs: &mut Mapping, bias: u64) -> Option<()> {
    protect_stubs(stubs, EXECUTABLE | MprotectFlags::WRITE)?;
    let bypassed = arch::stand_ins(plan).try_for_each(|it| it.bypass(stubs.as_mut_slice(), bias));
    protect_stubs(stubs, EXECUTABLE).and(bypassed)
}

/// For a module that is not patched, but whose calls into others are to be timed.
pub fn keep_covered_only(plan: &Plan<'_>) -> Option<Mapping> {
    let mut mapping =
        Mapping::anonymous(size_of_val(plan.covered).max(1).next_multiple_of(page_bytes()))?;
    copy_covered(mapping.as_mut_slice(), plan)?;
    Some(mapping)
}

fn copy_covered(mapping: &mut [u8], plan: &Plan<'_>) -> Option<()> {
    let start = mapping.len().checked_sub(size_of_val(plan.covered))?;
    copy_to_start(mapping.get_mut(start..)?, bytemuck::cast_slice(plan.covered))
}

fn copy_to_start(to: &mut [u8], bytes: &[u8]) -> Option<()> {
    to.get_mut(..bytes.len()).map(|to| to.copy_from_slice(bytes))
}

fn fill(stubs: &mut [u8], plan: &Plan<'_>, placement: &Placement) -> Option<()> {
    let is_glibc = !plan.hooks.is_empty();
    let imports = Imports {
        timed_entry: arch::timed_entry as *const () as u64,
        hooks: hooks::entries(),
        wrappers: if is_glibc { wrappers::entries::<true>() } else { wrappers::entries::<false>() },
        wrapper_frames: arch::wrapper_frames(),
    };
    copy_to_start(stubs, plan.code)?;
    copy_to_start(stubs, bytemuck::bytes_of(&imports))?;
    copy_covered(stubs, plan)?;
    placement.link_code(stubs, plan.fixups)
}

/// Just below the module if possible. Above it, an executable's heap is left the most room to grow,
/// and so is the stack above the libraries.
fn map_near(span: Range, reached: Range, bytes: usize) -> Option<Mapping> {
    let lowest = reached.end.saturating_sub(STUB_REACH).max(LOWEST_ADDRESS);
    let highest = (reached.start + STUB_REACH).saturating_sub(bytes as u64);
    let steps = |room: u64| (0..=room / SEARCH_STEP).map(|step| step * SEARCH_STEP);
    let below = span.start.saturating_sub(bytes as u64);
    let after = span.end.next_multiple_of(vtop_abi::MAP_ALIGN as u64);
    let is_among_libraries = span.start.abs_diff(loader::own_code().start) < 2 * STUB_REACH;
    let above = |distance| if is_among_libraries { after + distance } else { highest - distance };
    (steps(below.saturating_sub(lowest)).map(|distance| below - distance))
        .chain(steps(highest.saturating_sub(after)).map(above))
        .filter_map(|hint| Mapping::anonymous_near(hint & !(page_bytes() as u64 - 1), bytes))
        .find(|mapping| (lowest..=highest).contains(&(mapping.address as u64)))
}

fn pages(range: Range, bias: u64) -> (u64, usize) {
    let start = bias.wrapping_add(range.start) & !(page_bytes() as u64 - 1);
    (
        start,
        (bias.wrapping_add(range.end).wrapping_sub(start) as usize).next_multiple_of(page_bytes()),
    )
}

fn protect(plan: &Plan<'_>, bias: u64, access: MprotectFlags) -> bool {
    let guard = MprotectFlags::from_bits_retain(plan.text_guard);
    plan.text.iter().all(|&range| {
        let (start, bytes) = pages(range, bias);
        // SAFETY: these are the module's code segments, which stay readable and executable.
        let allows = |access| unsafe { mm::mprotect(start as _, bytes, access) }.is_ok();
        allows(access | guard) || (!guard.is_empty() && allows(access))
    })
}

/// Takes the page faults of a range in one go.
fn populate(start: u64, bytes: usize) {
    // SAFETY: the contents stay as they are.
    let _ = unsafe { mm::madvise(start as _, bytes, Advice::LinuxPopulateWrite) };
}

/// The word in memory that holds the bytes of an edit, and lies in the same pages.
struct Window {
    place: *mut u64,
    shift: u32,
    mask: u64,
}

impl Window {
    fn of(edit: &Edit, bias: u64) -> Self {
        const BYTES: usize = size_of::<u64>();
        let (start, bytes) =
            (bias.wrapping_add(edit.address) as usize, edit.bytes as usize % BYTES);
        let before = if start % PAGE_BYTES > PAGE_BYTES - BYTES { BYTES - bytes } else { 0 };
        let shift = before as u32 * u8::BITS;
        let mask = !(u64::MAX << (bytes as u32 * u8::BITS)) << shift;
        Self { place: start.wrapping_sub(before) as *mut u64, shift, mask }
    }

    fn spread(&self, [a, b, c, d, e, f, g]: [u8; Edit::MAX_BYTES]) -> u64 {
        u64::from_le_bytes([a, b, c, d, e, f, g, 0]) << self.shift & self.mask
    }

    /// Only within [`with_writable_text`], like the next.
    fn read(&self) -> u64 {
        // SAFETY: every edit lies in the pages that `protect` has just found mapped.
        unsafe { self.place.read_unaligned() }
    }

    fn holds(&self, bytes: [u8; Edit::MAX_BYTES]) -> bool {
        self.read() & self.mask == self.spread(bytes)
    }

    /// Returns false, and writes nothing, unless it holds `old`.
    fn replace(&self, old: [u8; Edit::MAX_BYTES], new: [u8; Edit::MAX_BYTES]) -> bool {
        let holds = self.holds(old);
        if holds {
            // SAFETY: as above, and no thread is running this code.
            unsafe { self.place.write_unaligned(self.read() & !self.mask | self.spread(new)) };
        }
        holds
    }
}

fn take_back(edits: &[Edit], placement: &Placement) {
    for edit in edits {
        Window::of(edit, placement.bias).replace(placement.link_edit(edit), edit.original);
    }
}

/// Edits, with the code that they span, in which every page has one.
fn stretches(mut edits: &[Edit]) -> impl Iterator<Item = (&[Edit], Range)> {
    core::iter::from_fn(move || {
        let start = edits.first()?.address;
        let mut end = start;
        let is_next = |edit: &&Edit| {
            let is_near = edit.address <= (end + PAGE_BYTES as u64).min(start + STRETCH_BYTES);
            end = if is_near { edit.address + u64::from(edit.bytes) } else { end };
            is_near
        };
        let count = edits.iter().take_while(is_next).count();
        Some((edits.split_off(..count)?, Range { start, end }))
    })
}

fn write_edits(plan: &Plan<'_>, placement: &Placement) -> Result<(), Refusal> {
    let window = |edit: &Edit| Window::of(edit, placement.bias);
    // Unlike an edit, this cannot be taken back.
    if !plan.hooks.is_empty() && !plan.edits.iter().all(|it| window(it).holds(it.original)) {
        return Err(Refusal::CodeDiffers);
    }
    for entry in plan.hooks {
        hooks::set_original(entry.hook, placement.code_address + u64::from(entry.original));
    }
    let mut written = 0;
    for (edits, range) in stretches(plan.edits) {
        let (start, bytes) = pages(range, placement.bias);
        populate(start, bytes);
        for edit in edits {
            if !window(edit).replace(edit.original, placement.link_edit(edit)) {
                take_back(plan.edits.get(..written).unwrap_or_default(), placement);
                return Err(Refusal::CodeDiffers);
            }
            written += 1;
        }
    }
    Ok(())
}
