//! The wrapper of MPI's C functions. See [`vtop_abi::mpi`].
//!
//! Messages and bytes go to tallies once a call has succeeded, so they are exact. Some messages also
//! become notes for the timeline. Nothing here communicates, so ranks that are not traced notice
//! nothing.

mod callers;
mod collectives;
mod communicators;
mod ignored;
mod library;
mod messages;
mod requests;
mod state;
mod storage;
mod windows;

use core::mem::transmute;
use core::sync::atomic::Ordering::Relaxed;

use rustix::thread::{Timespec, nanosleep};
use vtop_abi::mpi::{self, FUNCTIONS, FunctionRecord, Layer, Membership, Shape};
use vtop_abi::segment::mode;

pub use self::callers::{CountedCall, forget_layers, screen};
use self::library::{Handle, Library};
use super::Wrapped;
use crate::{probe, process, sandbox};

const SUCCESS: i32 = 0;

/// Without the names, which would have to be relocated in every process.
static SHAPES: [Shape; FUNCTIONS.len()] = {
    let (mut shapes, mut index) = ([Shape::Init; _], 0);
    while index < shapes.len() {
        shapes[index] = FUNCTIONS[index].1;
        index += 1;
    }
    shapes
};

/// A call of the program, with as many arguments as any function has. Those that its own function
/// lacks are whatever lies on the caller's stack.
struct Call {
    arguments: [usize; 13],
    wrapped: Wrapped,
    mpi: Library,
    record: FunctionRecord,
    layer: Layer,
}

#[rustfmt::skip]
pub extern "C" fn wrapper(
    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize,
    j: usize, k: usize, l: usize, m: usize, wrapped: Wrapped,
) -> i32 {
    super::realign_stack();
    // SAFETY: the planner has made both records, and led the preamble to the first.
    let (record, mpi) = unsafe {
        let preamble = wrapped.preamble();
        let record = preamble.byte_offset(preamble.read().peer as isize).cast::<FunctionRecord>();
        (*record, Library::at(record.byte_offset((*record).library as isize).cast()))
    };
    let layer = callers::layer(wrapped.return_slot());
    let mut call = Call { arguments: [a, b, c, d, e, f, g, h, i, j, k, l, m], wrapped, mpi, record, layer };
    call.follow().unwrap_or_else(|| call.run())
}

impl Call {
    /// Makes the call and returns its result, or returns `None` without having made it.
    #[inline(always)]
    fn follow(&mut self) -> Option<i32> {
        let shape = *SHAPES.get(usize::from(self.record.function))?;
        let is_followed = self.layer != Layer::Library && process::control().is_some();
        match shape {
            // A callback of the program that ends in one of these looks like the library itself.
            Shape::FreeCommunicator => communicators::free(self),
            Shape::FreeWindow => windows::free(self),
            _ if !is_followed => None,
            Shape::Init => communicators::init(self),
            Shape::InitSession => communicators::init_session(self),
            Shape::Abort => self.abort(),
            _ if !self.mpi.is_joined() && communicators::join_late(self.mpi).is_none() => None,
            Shape::EndSession => communicators::end_session(self),
            Shape::Send(form) => messages::send(self, form),
            Shape::SendPartitions => messages::send_partitions(self),
            Shape::Receive(form) => messages::receive(self, form),
            Shape::Exchange(form) => messages::exchange(self, form, 8),
            Shape::ExchangeInPlace(form) => messages::exchange(self, form, 5),
            Shape::Match { has_flag } => messages::match_one(self, has_flag),
            Shape::Start => requests::start(self, 1, self.arguments[0]),
            Shape::StartAll => requests::start(self, self.int(0), self.arguments[1]),
            Shape::Cancel => requests::cancel(self),
            Shape::FreeRequest => requests::free(self),
            Shape::Complete { which, has_flag } => requests::complete(self, which, has_flag),
            Shape::Collective(operation, form) => {
                collectives::take_part(self, operation, form, false)
            }
            Shape::Neighbors(operation, form) => {
                collectives::take_part(self, operation, form, true)
            }
            Shape::Duplicate { new } => communicators::duplicate(self, new.into()),
            Shape::Derive { new } => communicators::create(self, new.into(), true),
            Shape::Create { new } => communicators::create(self, new.into(), false),
            Shape::NameCommunicator => communicators::name(self),
            Shape::CreateWindow { communicator, new } => {
                windows::create(self, communicator.into(), new.into())
            }
            Shape::Transfer(access) => windows::transfer(self, access),
        }
    }

    #[rustfmt::skip]
    #[inline(always)]
    fn run(&self) -> i32 {
        type Function = extern "C" fn(
            usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize,
        ) -> i32;
        let [a, b, c, d, e, f, g, h, i, j, k, l, m] = self.arguments;
        // SAFETY: the stub passes its displaced instructions, and these are their arguments.
        let original = unsafe { transmute::<u64, Function>(self.wrapped.original.to_bits()) };
        original(a, b, c, d, e, f, g, h, i, j, k, l, m)
    }

    /// Makes the call, and goes on with `then` if it succeeds.
    #[inline(always)]
    fn run_then(&self, then: impl FnOnce() -> Option<()>) -> Option<i32> {
        let result = self.run();
        if result == SUCCESS {
            then();
        }
        Some(result)
    }

    fn abort(&self) -> Option<i32> {
        let code = u64::from(self.int(1) as u32);
        let membership = &process::control()?.mpi;
        membership.abort.store(Membership::ABORTED | code, Relaxed);
        let is_held = |_: &u64| membership.holds_abort.load(Relaxed) != 0 && !sandbox::is_closed();
        for _ in (0..Membership::ABORT_PATIENCE_MS / 10).take_while(is_held) {
            let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: 10_000_000 });
        }
        None
    }

    /// Times the call if it was not picked for that, so that its point lies within it.
    fn time(&self) {
        match self.layer {
            Layer::Program => {
                probe::time_wait(self.wrapped.slot_offset(), self.wrapped.return_slot())
            }
            _ => callers::time_binding(self.wrapped.return_slot()),
        };
    }

    #[inline(always)]
    fn pointer(&self, place: usize) -> usize {
        self.arguments.get(place).copied().unwrap_or_default()
    }

    #[inline(always)]
    fn int(&self, place: usize) -> i32 {
        self.pointer(place) as i32
    }

    #[inline(always)]
    fn count(&self, place: usize) -> i64 {
        if self.record.is_large == 0 { self.int(place).into() } else { self.pointer(place) as i64 }
    }

    #[inline(always)]
    fn handle(&self, place: usize) -> Handle {
        self.mpi.handle(self.pointer(place))
    }

    /// The handle that an argument points to, if it is not null.
    #[inline(always)]
    fn handle_behind(&self, place: usize) -> Option<Handle> {
        let address = Some(self.pointer(place)).filter(|&address| address != 0)?;
        // SAFETY: MPI reads or writes the same handle.
        Some(unsafe { self.mpi.handle_at(address, 0) })
    }

    /// Of the count at `place` and the datatype after it.
    #[inline(always)]
    fn bytes(&self, place: usize) -> Option<u64> {
        self.mpi.bytes(self.count(place), self.handle(place + 1))
    }
}

#[inline]
fn is_shown(sequence: u64, bytes: u64) -> bool {
    mpi::is_shown(sequence, bytes)
        || process::control().is_some_and(|it| it.mode.0.load(Relaxed) & mode::TIME_ALL != 0)
}

/// Mixes one more number into a key.
#[inline]
fn mix(key: u64, number: u64) -> u64 {
    let product =
        u128::from(key ^ 0x243f_6a88_85a3_08d3) * u128::from(number ^ 0x9e37_79b9_7f4a_7c15);
    (product >> 64) as u64 ^ product as u64
}
