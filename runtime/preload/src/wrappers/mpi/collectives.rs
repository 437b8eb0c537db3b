//! Collectives: how many bytes a rank puts in and gets out, as its buffers describe them.
//!
//! `MPI_IN_PLACE` counts as the buffer that it stands for. An argument that MPI ignores on this rank
//! may hold anything, and is never looked at.

use vtop_abi::mpi::{Form, Operation};
use vtop_abi::note::Topic;
use vtop_abi::usage::{self, Key};

use super::communicators::{self, Communicator};
use super::requests::{self, Work};
use super::{Call, is_shown, mix};
use crate::notes;
use crate::wrappers::tally;

/// What one rank does in one collective.
#[derive(Clone, Copy)]
pub struct Part {
    function: u16,
    sent_bytes: u64,
    received_bytes: u64,
}

impl Part {
    pub fn count(self) {
        let subject = u64::from(self.function) + 1;
        let key = Key { topic: usage::Topic::Collective, subject, sites: [0; 2] };
        tally::add(key, [1, self.sent_bytes, self.received_bytes, 0]);
    }
}

/// The place of the communicator among the arguments, and whether a root comes just before it.
fn layout(operation: Operation) -> (usize, bool) {
    use Operation::*;
    match operation {
        Barrier => (0, false),
        Broadcast => (4, true),
        Reduce => (6, true),
        Gather | Scatter => (7, true),
        Gatherv | Scatterv => (8, true),
        Allreduce | Scan | Exscan | ReduceScatter | ReduceScatterBlock => (5, false),
        Allgather | Alltoall => (6, false),
        Allgatherv => (7, false),
        Alltoallv | Alltoallw => (8, false),
    }
}

#[inline(never)]
pub fn take_part(call: &Call, operation: Operation, form: Form, is_neighbors: bool) -> Option<i32> {
    let (place, has_root) = layout(operation);
    let root = has_root.then(|| call.int(place - 1));
    let (communicator, world_root, sequence) =
        communicators::with(call.mpi, call.handle(place), |state, it| {
            let world_root = match root {
                Some(root) if root == call.mpi.constants.root => {
                    it.own.world_rank(state, it.rank as _)
                }
                _ => root.and_then(|root| it.peers.world_rank(state, root)),
            };
            let has_point = it.id != 0 && form == Form::Blocking && !is_neighbors;
            let sequence = has_point.then(|| state.next_in(mix(it.id, u64::MAX))).flatten();
            Some((*it, world_root, sequence))
        })?;
    let sequence = sequence.filter(|&sequence| is_shown(sequence, 0));
    if sequence.is_some() {
        call.time();
    }
    call.run_then(|| {
        let degrees = match is_neighbors {
            true => call.mpi.degrees(call.handle(place), communicator.rank)?,
            false => [communicator.peers.size(); 2],
        };
        let [sent_bytes, received_bytes] =
            Buffers { call, communicator, degrees, root }.bytes(operation)?;
        let part = Part { function: call.record.function, sent_bytes, received_bytes };
        if form == Form::Persistent {
            return requests::add(call, (form, place + 2), Work::Collective(part), None);
        }
        part.count();
        let root = world_root.map_or(u64::MAX, u64::from);
        let words = [communicator.id, root, sent_bytes, received_bytes, sequence?];
        notes::write(Topic::Collective, part.function.into(), &words).map(drop)
    })
}

struct Buffers<'a> {
    call: &'a Call,
    communicator: Communicator,
    /// How many ranks this one hears from, and how many it speaks to.
    degrees: [u32; 2],
    root: Option<i32>,
}

impl Buffers<'_> {
    /// Those sent and those received.
    fn bytes(&self, operation: Operation) -> Option<[u64; 2]> {
        let Self { call, communicator: Communicator { rank, is_inter, own, .. }, root, .. } = *self;
        let [sources, destinations] = self.degrees;
        let is_root = root == Some(if is_inter { call.mpi.constants.root } else { rank as i32 });
        // The root's side of an intercommunicator adds nothing, and gets nothing.
        let is_member = root.is_some_and(|root| root >= 0);
        let in_place = |place| call.pointer(place) == call.mpi.constants.in_place;
        let only = |applies: bool, bytes: &dyn Fn() -> Option<u64>| {
            if applies { bytes() } else { Some(0) }
        };
        let times = |place, ranks: u32| call.bytes(place)?.checked_mul(ranks.into());
        let all = |counts, datatype, ranks| self.sum(counts, datatype, 0..ranks);
        let mine = |counts, datatype| self.sum(counts, datatype, rank..rank + 1);
        let (sent, received) = match operation {
            Operation::Barrier => return Some([0; 2]),
            Operation::Broadcast => {
                (only(is_root, &|| call.bytes(1)), only(is_member && !is_root, &|| call.bytes(1)))
            }
            Operation::Reduce => {
                (only(is_member, &|| call.bytes(2)), only(is_root, &|| call.bytes(2)))
            }
            Operation::Allreduce | Operation::Scan => return call.bytes(2).map(|bytes| [bytes; 2]),
            Operation::Exscan => (call.bytes(2), only(rank > 0, &|| call.bytes(2))),
            Operation::ReduceScatter => (all(2, 3, own.size()), mine(2, 3)),
            Operation::ReduceScatterBlock => (times(2, own.size()), call.bytes(2)),
            Operation::Gather => (
                only(is_member, &|| call.bytes(if in_place(0) { 4 } else { 1 })),
                only(is_root, &|| times(4, sources)),
            ),
            Operation::Gatherv => (
                only(is_member, &|| if in_place(0) { mine(4, 6) } else { call.bytes(1) }),
                only(is_root, &|| all(4, 6, sources)),
            ),
            Operation::Scatter => (
                only(is_root, &|| times(1, destinations)),
                only(is_member, &|| call.bytes(if in_place(3) { 1 } else { 4 })),
            ),
            Operation::Scatterv => (
                only(is_root, &|| all(1, 3, destinations)),
                only(is_member, &|| if in_place(4) { mine(1, 3) } else { call.bytes(5) }),
            ),
            Operation::Allgather => {
                (call.bytes(if in_place(0) { 4 } else { 1 }), times(4, sources))
            }
            Operation::Allgatherv => {
                (if in_place(0) { mine(4, 6) } else { call.bytes(1) }, all(4, 6, sources))
            }
            Operation::Alltoall => {
                (times(if in_place(0) { 4 } else { 1 }, destinations), times(4, sources))
            }
            Operation::Alltoallv => {
                let received = all(5, 7, sources);
                (if in_place(0) { received } else { all(1, 3, destinations) }, received)
            }
            Operation::Alltoallw => {
                let received = self.sum_by_type(5, sources);
                (if in_place(0) { received } else { self.sum_by_type(1, destinations) }, received)
            }
        };
        Some([sent?, received?])
    }

    fn count_at(&self, place: usize, index: u32) -> i64 {
        let (array, index) = (self.call.pointer(place), index as usize);
        // SAFETY: MPI has just read the same.
        unsafe {
            match self.call.record.is_large {
                0 => (array as *const i32).add(index).read().into(),
                _ => (array as *const i64).add(index).read(),
            }
        }
    }

    /// Of some of the counts at one place, with the datatype at another.
    fn sum(&self, counts: usize, datatype: usize, ranks: core::ops::Range<u32>) -> Option<u64> {
        let count = ranks.map(|rank| self.count_at(counts, rank)).fold(0, i64::wrapping_add);
        self.call.mpi.bytes(count, self.call.handle(datatype))
    }

    /// The displacements and then the datatypes follow the counts.
    fn sum_by_type(&self, counts: usize, ranks: u32) -> Option<u64> {
        let (mpi, datatypes) = (self.call.mpi, self.call.pointer(counts + 2));
        (0..ranks).try_fold(0_u64, |sum, rank| {
            // SAFETY: as for the counts.
            let datatype = unsafe { mpi.handle_at(datatypes, rank as usize) };
            sum.checked_add(mpi.bytes(self.count_at(counts, rank), datatype)?)
        })
    }
}
