//! One-sided communication, which is counted at its origin.

use vtop_abi::mpi::{Access, OUTSIDE, Query};
use vtop_abi::note::Topic;
use vtop_abi::usage::{self, Key};

use super::communicators::{self, Communicator};
use super::library::{Handle, Library, Predefined};
use super::{Call, is_shown, mix, state};
use crate::notes;
use crate::wrappers::tally;

pub fn create(call: &Call, communicator: usize, new: usize) -> Option<i32> {
    call.run_then(|| {
        let communicator = communicators::find(call.mpi, call.handle(communicator))?;
        let window = call.handle_behind(new)?;
        state::with(|state| state.windows.set(window, state::dated(communicator)))
    })
}

pub fn free(call: &Call) -> Option<i32> {
    let (window, date) = (call.handle_behind(0)?, state::date());
    call.run_then(|| state::with(|state| state.windows.forget(window, date)).map(drop))
}

/// For one that was made before vtop attached.
#[cold]
fn learn(mpi: Library, window: Handle) -> Option<()> {
    let window = mpi.unless(Predefined::NoWindow, window)?;
    let (group, rank) = communicators::group(mpi, Query::WindowGroup, window)?;
    state::with(|state| state.windows.set(window, state::dated(Communicator::within(group, rank))))
}

#[inline(never)]
pub fn transfer(call: &Call, access: Access) -> Option<i32> {
    let (target, window) = match access {
        Access::Put | Access::Get => (3, 7),
        Access::Accumulate => (3, 8),
        Access::GetAccumulate => (6, 11),
        Access::FetchAndOp => (3, 6),
        Access::CompareAndSwap => (4, 6),
    };
    call.run_then(|| {
        let changes = || call.handle(window - 1) != call.mpi.predefined(Predefined::NoOperation);
        let one = |datatype| call.mpi.bytes(1, call.handle(datatype));
        let [written, read] = match access {
            Access::Put | Access::Accumulate => [call.bytes(1)?, 0],
            Access::Get => [0, call.bytes(5)?],
            Access::GetAccumulate => [if changes() { call.bytes(1)? } else { 0 }, call.bytes(8)?],
            Access::FetchAndOp => one(2).map(|bytes| [bytes * u64::from(changes()), bytes])?,
            Access::CompareAndSwap => [one(3)?; 2],
        };
        let (window, target) = (call.handle(window), call.int(target));
        let find = || {
            state::with(|state| {
                let Communicator { id, peers, .. } = state.windows.get(window)?.value;
                let sequence = (id != 0).then(|| state.next_in(mix(id, u64::MAX - 1))).flatten();
                Some((id, peers.world_rank(state, target), sequence))
            })
        };
        let (id, target, sequence) =
            find().or_else(|| learn(call.mpi, window).and_then(|()| find()))?;
        let key =
            Key { topic: usage::Topic::Transfer, subject: u64::from(target?) + 1, sites: [0; 2] };
        tally::add(key, [1, written, read, 0]);
        let bytes = written.max(read);
        (target != Some(OUTSIDE) && is_shown(sequence?, bytes)).then_some(())?;
        notes::write(Topic::Transfer, target?.into(), &[id, access as u64, bytes]).map(drop)
    })
}
