//! The process's tie to the run: its shared memory, and a new one in each child of `fork`.

use core::ffi::c_int;
use core::mem::transmute;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use rustix::fd::BorrowedFd;
use rustix::mm::{self, Advice};
use rustix::process::{Resource, getpid, getrlimit};
use vtop_abi::MAP_ALIGN;
use vtop_abi::message::{Birth, SegmentReply, kind};
use vtop_abi::names::NameTable;
use vtop_abi::segment::{CONTROL_BYTES, Control, Fault, Geometry, life, mode};

use crate::arch::OwnPages;
use crate::link::Link;
use crate::memory::{self, Mapping, READ_WRITE, SetAtStart};
use crate::retired::Retired;
use crate::{
    arch, calibration, clock, descriptors, modules, names, sandbox, sites, thread, wrappers,
};

/// The kernel zeroes this in a child, however it was forked.
#[repr(C)]
struct Identity {
    control: AtomicPtr<Control>,
    /// This process has tried to join the run.
    settled: AtomicBool,
}

static IDENTITY: OwnPages<Identity> = OwnPages(Identity {
    control: AtomicPtr::new(ptr::null_mut()),
    settled: AtomicBool::new(false),
});
/// The same as in [`IDENTITY`], but a child inherits it.
static LAST_CONTROL: AtomicPtr<Control> = AtomicPtr::new(ptr::null_mut());
static RETIRED: Retired = Retired::new();
/// The names of a run that the process has left, whose numbers the program may still hold.
// SAFETY: it holds only atomic integers.
static FORMER_NAMES: NameTable = unsafe { core::mem::zeroed() };
static IMAGE: AtomicU32 = AtomicU32::new(0);
static PID: AtomicU32 = AtomicU32::new(0);
pub static GEOMETRY: SetAtStart<Geometry> = SetAtStart::new(Geometry { slots: 0, ring_events: 0 });

/// The control block is mapped with the start of the first area, from which `thread` reaches on.
const MAPPED_BYTES: usize = CONTROL_BYTES + MAP_ALIGN;

/// `None` in a process that is not traced, and in a child that has not joined yet.
#[inline]
pub fn control() -> Option<&'static Control> {
    // SAFETY: the pointer is null or a mapping that is never removed, and the fields are atomics.
    unsafe { IDENTITY.0.control.load(Relaxed).as_ref() }
}

/// The control block of this process or, before it has joined, of its parent.
pub fn nearest_control() -> Option<&'static Control> {
    // SAFETY: as above.
    unsafe { LAST_CONTROL.load(Relaxed).as_ref() }
}

/// Whether new programs and libraries are to be traced.
pub fn is_following() -> bool {
    !sandbox::is_closed()
        && nearest_control()
            .is_some_and(|control| control.mode.0.load(Relaxed) & mode::DETACHED == 0)
}

pub fn report(fault: Fault) {
    if let Some(control) = nearest_control() {
        control.faults.fetch_or(fault.bit(), Relaxed);
    }
}

/// Tells the collector to look at the control block again.
pub fn announce_change(control: &Control) {
    control.changes.fetch_add(1, Release);
}

/// Keeps the collector from ending before a child has called in, or takes that back.
pub fn expect_children(count: i32) {
    if let Some(control) = control() {
        control.children.fetch_add(count as u32, Relaxed);
    }
}

/// False in a child of `vfork`, which borrows its parent's memory.
pub fn owns_memory() -> bool {
    sandbox::is_closed() || own_pid() == PID.load(Relaxed)
}

/// Records that the image is about to end, or with [`life::RUNNING`] that it did not.
pub fn set_life(state: u32) {
    if let Some(control) = control().filter(|_| owns_memory()) {
        control.life.store(state, Relaxed);
    }
}

pub fn exiting(status: usize) {
    set_life(life::EXITED | status as u32 & 0xff);
}

/// Returns the function that `clone` is to call. When a new process returns from its own, libc ends
/// it past every hook.
pub fn watch_clone(function: usize, flags: usize) -> usize {
    const CLONE_VM_OR_SETTLS: usize = 0x100 | 0x80000;
    extern "C" fn run(argument: usize) -> c_int {
        let function = arch::thread_local().cloned_function.get();
        make_sure_of_wipe();
        thread::claim();
        // SAFETY: this is the type of what `clone` takes, and it is not null.
        let status =
            unsafe { transmute::<usize, extern "C" fn(usize) -> c_int>(function)(argument) };
        exiting(status as usize);
        status
    }
    if function == 0 || flags & CLONE_VM_OR_SETTLS != 0 {
        return function;
    }
    arch::thread_local().cloned_function.set(function);
    run as *const () as usize
}

pub fn own_pid() -> u32 {
    getpid().as_raw_nonzero().get().unsigned_abs()
}

/// Joins the run as a new image. Only for the constructor, or while the process is stopped.
pub fn start(link: &Link, executable: Option<BorrowedFd<'_>>, command: &[u8]) -> Option<()> {
    let identity = ptr::from_ref(&IDENTITY).cast_mut().cast();
    // SAFETY: the page holds nothing else, and all zeroes is a valid `Identity`.
    unsafe { mm::madvise(identity, size_of_val(&IDENTITY), Advice::LinuxWipeOnFork) }.ok()?;
    wrappers::forget_in_children();
    arch::prepare_counter();
    let address_space = getrlimit(Resource::As).current.unwrap_or(u64::MAX);
    link.send(kind::STARTED, own_pid().into(), address_space, command, executable)?;
    let (reply, segment) = receive_segment(link)?;
    // SAFETY: no other thread runs.
    unsafe { GEOMETRY.set(|geometry| *geometry = reply.geometry) };
    if reply.counter_is_stable == 0 {
        clock::restrict(clock::Source::SystemCall);
    }
    adopt(reply, segment);
    if control()?.mode.0.load(Relaxed) & mode::TIME_ALL == 0 {
        clock::restrict(clock::Source::OrderedCounter);
    }
    Some(())
}

/// Gives up the shared memory, once the code has been restored.
pub fn leave() {
    IDENTITY.0.settled.store(true, Relaxed);
    IDENTITY.0.control.store(ptr::null_mut(), Relaxed);
    if let Some(control) = nearest_control() {
        names::inherit(&control.names, &FORMER_NAMES);
        let address = LAST_CONTROL.swap(ptr::null_mut(), Relaxed).cast();
        RETIRED.keep(Mapping { address, bytes: MAPPED_BYTES });
    }
    thread::retire_areas();
}

pub fn bring_names(control: &Control) {
    names::inherit(&FORMER_NAMES, &control.names);
}

/// In a child of `fork` that has not done so yet: leaves the parent's memory and gets its own.
/// Signals must be blocked.
pub fn settle() {
    if IDENTITY.0.settled.swap(true, Relaxed) {
        return;
    }
    let joined = is_following().then(|| descriptors::with_two_spare(ask_as_child)?).flatten();
    if joined.is_none() {
        report(Fault::ChildUntraced);
    }
    if let Some((parent, (_, segment))) = nearest_control().zip(joined.as_ref()) {
        // SAFETY: as in `adopt`.
        names::inherit(&parent.names, unsafe { &(*segment.address.cast::<Control>()).names });
    }
    let parent = LAST_CONTROL.swap(ptr::null_mut(), Relaxed);
    if !parent.is_null() && !sandbox::is_closed() {
        thread::forget_areas();
        // SAFETY: the runtime made this mapping.
        unsafe { memory::blank(parent.cast(), MAPPED_BYTES) };
    }
    if let Some((reply, segment)) = joined {
        adopt(reply, segment);
    }
}

/// For a child that has just been forked. qemu-user agrees to zero its [`Identity`], and does not.
pub fn make_sure_of_wipe() {
    if is_settled() && !owns_memory() {
        IDENTITY.0.control.store(ptr::null_mut(), Relaxed);
        IDENTITY.0.settled.store(false, Relaxed);
        wrappers::forget_blocks();
    }
}

pub fn is_settled() -> bool {
    IDENTITY.0.settled.load(Relaxed)
}

fn ask_as_child() -> Option<(SegmentReply, Mapping)> {
    let link = Link::connect()?;
    let birth = Birth {
        fork_ticks: arch::thread_local().fork_ticks.get(),
        parent_image: IMAGE.load(Relaxed).into(),
        geometry: *GEOMETRY.get(),
    };
    link.send(kind::FORKED, own_pid().into(), 0, bytemuck::bytes_of(&birth), None)?;
    receive_segment(&link)
}

fn receive_segment(link: &Link) -> Option<(SegmentReply, Mapping)> {
    let (reply, file) = link.receive::<SegmentReply>()?;
    let segment = RETIRED.reuse(Mapping::shared(file?, MAPPED_BYTES, READ_WRITE)?);
    // SAFETY: only keeps the mapping, and those made from it, out of core dumps.
    let _ = unsafe { mm::madvise(segment.address, segment.bytes, Advice::LinuxDontDump) };
    Some((reply, segment))
}

fn adopt(reply: SegmentReply, segment: Mapping) {
    let address = segment.leak().cast::<Control>();
    // SAFETY: the mapping is large enough, is never removed, and holds only atomics.
    let control = unsafe { &*address };
    let runtime = crate::loader::own_code();
    control.runtime_start.store(runtime.start, Relaxed);
    control.runtime_end.store(runtime.end, Relaxed);
    control.thunks.store(arch::thunks(), Relaxed);
    calibration::publish(control);
    modules::publish_all(control);
    sites::publish_all(control);
    wrappers::heap::inherit(control);
    IMAGE.store(reply.image, Relaxed);
    PID.store(own_pid(), Relaxed);
    LAST_CONTROL.store(address, Relaxed);
    IDENTITY.0.settled.store(true, Relaxed);
    IDENTITY.0.control.store(address, Relaxed);
    announce_change(control);
}
