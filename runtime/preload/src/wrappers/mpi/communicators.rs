//! Communicators: their members' world ranks, and an id that all members find without talking.
//!
//! The id is a hash of the parent's id, of the members, and of how many such communicators came
//! before. Creation is collective, so every member counts the same.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

use vtop_abi::mpi::{OUTSIDE, Query, Stride};
use vtop_abi::note::Topic;
use vtop_abi::segment::Fault;

use super::library::{Handle, Library, Predefined};
use super::state::{self, State};
use super::storage::with_scratch;
use super::{Call, ignored, mix};
use crate::{libraries, names, notes, process};

/// Ids repeat after so many alike, so that a program that makes one in every step needs no more room.
const MAX_ALIKE: u64 = 256;
/// What stands for the parent of those that have none.
const PREDEFINED: u64 = 1;
const CREATED: u64 = 2;

#[derive(Clone, Copy)]
pub struct Group {
    /// Only its count is of use if the ranks are listed.
    stride: Stride,
    /// In [`State::listed_ranks`].
    listed_at: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Communicator {
    /// Zero if its creation was not seen. The ranks then agree on no numbers, so it has no points.
    pub id: u64,
    pub own: Group,
    /// The other side of an intercommunicator, or else `own`.
    pub peers: Group,
    pub rank: u32,
    pub is_inter: bool,
}

impl Group {
    #[inline]
    pub fn size(&self) -> u32 {
        self.stride.count
    }

    /// `None` for `MPI_PROC_NULL` and all else that is no member.
    #[inline]
    pub fn world_rank(&self, state: &State, rank: i32) -> Option<u32> {
        let rank = u32::try_from(rank).ok().filter(|&rank| rank < self.size())?;
        match self.listed_at {
            None => Some(self.stride.at(rank)),
            Some(start) => state.listed_ranks.get(start as usize + rank as usize).copied(),
        }
    }

    fn world_ranks(self, state: &State) -> impl Iterator<Item = u32> {
        (0..self.size() as i32).filter_map(move |rank| self.world_rank(state, rank))
    }

    fn of(state: &mut State, ranks: &[u32]) -> Option<Self> {
        let mut stride = Stride::default();
        if ranks.iter().all(|&rank| stride.extend(rank)) {
            return Some(Self { stride, listed_at: None });
        }
        let hash = hash(ranks.iter().copied());
        let start = state.listed_at.get(hash).copied().or_else(|| {
            let start = u32::try_from(state.listed_ranks.len()).ok()?;
            ranks.iter().try_for_each(|&rank| state.listed_ranks.push(rank))?;
            state.listed_at.set(hash, start);
            Some(start)
        })?;
        Some(Self {
            stride: Stride { count: ranks.len() as u32, ..stride },
            listed_at: Some(start),
        })
    }
}

fn hash(ranks: impl Iterator<Item = u32>) -> u64 {
    ranks.fold(0, |hash, rank| mix(hash, rank.into()))
}

impl Communicator {
    pub fn within(own: Group, rank: u32) -> Self {
        Self { id: 0, own, peers: own, rank, is_inter: false }
    }

    /// Both sides of an intercommunicator put its groups in the same order.
    fn members(self, state: &State) -> impl Iterator<Item = u32> {
        let mut groups = [self.own, self.peers];
        if self.peers.world_rank(state, 0) < self.own.world_rank(state, 0) {
            groups.reverse();
        }
        let groups = groups.into_iter().take(1 + usize::from(self.is_inter));
        groups.flat_map(|group| group.world_ranks(state))
    }

    /// Tells the collector the members, and the name unless it is empty.
    fn announce(self, state: &State, name: &[u8]) {
        const HEAD_WORDS: usize = 3;
        let name = if name.is_empty() { None } else { names::intern([name]) };
        let size = self.own.size() + if self.is_inter { self.peers.size() } else { 0 };
        let (mut members, mut done) = (self.members(state).peekable(), 0);
        while members.peek().is_some() {
            let mut words = [0; HEAD_WORDS + 2 * 30];
            let (head, strides) = words.split_at_mut(HEAD_WORDS);
            head.copy_from_slice(&[self.id, size.into(), done]);
            for packed in strides.as_chunks_mut().0 {
                let mut stride = Stride::default();
                while members.next_if(|&rank| stride.extend(rank)).is_some() {}
                *packed = stride.pack();
                done += u64::from(stride.count);
            }
            notes::define(Topic::Communicator, name.map_or(0, |name| name.0.into()), &words);
        }
    }

    fn register(mut self, handle: Handle, parent: u64, name: &[u8]) -> Option<Self> {
        state::with(|state| {
            // Where no member is known, different communicators would look alike.
            let has_members = self.own.world_rank(state, self.rank as i32) != Some(OUTSIDE);
            let kind = (parent != 0 && has_members).then(|| mix(parent, hash(self.members(state))));
            let id = kind.and_then(|kind| Some(mix(kind, state.next_in(kind)? % MAX_ALIKE)));
            self.id = id.unwrap_or(0);
            if self.id != 0 {
                self.announce(state, name);
            }
            state.communicators.set(handle, state::dated(self));
            Some(self)
        })
    }
}

/// Hands a communicator to `work`, under the lock.
#[inline(always)]
pub fn with<T>(
    mpi: Library,
    handle: Handle,
    work: impl Fn(&mut State, &Communicator) -> Option<T>,
) -> Option<T> {
    loop {
        let found = state::with(|state| {
            let known = state.communicators.get(handle).map(|it| it.value);
            Some(known.map(|communicator| work(state, &communicator)))
        })?;
        match found {
            Some(result) => return result,
            None => learn(mpi, handle)?,
        }
    }
}

pub fn find(mpi: Library, handle: Handle) -> Option<Communicator> {
    with(mpi, handle, |_, communicator| Some(*communicator))
}

#[cold]
fn learn(mpi: Library, handle: Handle) -> Option<()> {
    let is_self = handle == mpi.predefined(Predefined::OnlySelf);
    let has_seen_init = state::with(|state| {
        Some(state.communicators.get(mpi.predefined(Predefined::World))?.value.id)
    });
    let parent = has_seen_init.filter(|_| is_self).unwrap_or(0);
    describe(mpi, handle)?.register(handle, parent, b"MPI_COMM_SELF")?;
    state::with(|state| state.communicators.get(handle).map(drop))
}

fn describe(mpi: Library, handle: Handle) -> Option<Communicator> {
    let handle = mpi.unless(Predefined::NoCommunicator, handle)?;
    let is_inter = mpi.ask(Query::TestInter, [handle])? != 0;
    if !can_translate(mpi) {
        return describe_alone(mpi, handle).filter(|_| !is_inter);
    }
    let (own, rank) = group(mpi, Query::CommGroup, handle)?;
    let peers = if is_inter { group(mpi, Query::RemoteGroup, handle)?.0 } else { own };
    Some(Communicator { id: 0, own, peers, rank, is_inter })
}

fn can_translate(mpi: Library) -> bool {
    use Query::*;
    [CommGroup, GroupSize, GroupRank, TranslateRanks, FreeGroup].into_iter().all(|it| mpi.has(it))
}

/// Without MPI's groups, the members are known only of the world and of a communicator of one.
fn describe_alone(mpi: Library, handle: Handle) -> Option<Communicator> {
    let count = mpi.ask(Query::CommSize, [handle])? as u32;
    let world = mpi.predefined(Predefined::World);
    let (first, step) = match count {
        _ if handle == world => (0, 1),
        1 if mpi.ask(Query::TestInter, [handle])? == 0 => {
            (mpi.ask(Query::CommRank, [world])? as u32, 0)
        }
        _ => {
            process::report(Fault::MpiIncomplete);
            (OUTSIDE, 0)
        }
    };
    let group = Group { stride: Stride { first, step, count }, listed_at: None };
    Some(Communicator::within(group, mpi.ask(Query::CommRank, [handle])? as u32))
}

/// The group that `query` finds for `owner`, and this process's rank in it.
pub fn group(mpi: Library, query: Query, owner: Handle) -> Option<(Group, u32)> {
    with_world(mpi, |world| {
        with_group(mpi, mpi.ask(query, [owner])?, |group| {
            let size = mpi.ask(Query::GroupSize, [group])? as usize;
            with_scratch(size, |scratch| {
                let (ranks, translated) = bytemuck::try_cast_slice_mut::<_, u32>(scratch)
                    .ok()?
                    .split_at_mut_checked(size)?;
                ranks.iter_mut().zip(0..).for_each(|(entry, rank)| *entry = rank);
                let [from, to] =
                    [ranks.as_mut_ptr(), translated.as_mut_ptr()].map(|it| it as usize);
                mpi.tell(Query::TranslateRanks, [group as _, size, from, world as _, to])?;
                translated.iter_mut().filter(|it| (**it as i32) < 0).for_each(|it| *it = OUTSIDE);
                let rank = mpi.ask(Query::GroupRank, [group])? as u32;
                Some((state::with(|state| Group::of(state, translated))?, rank))
            })
        })
    })
}

fn with_group<T>(
    mpi: Library,
    mut group: Handle,
    work: impl FnOnce(Handle) -> Option<T>,
) -> Option<T> {
    let result = work(group);
    mpi.tell(Query::FreeGroup, [&raw mut group as usize]);
    result
}

/// The group is not kept, as MPI may complain of a leak at its end.
fn with_world<T>(mpi: Library, work: impl FnOnce(Handle) -> Option<T>) -> Option<T> {
    libraries::as_own_work(|| {
        let world = if mpi.is_running() {
            mpi.ask(Query::CommGroup, [mpi.predefined(Predefined::World)])
        } else {
            let session = state::with(|state| state.session)?;
            mpi.ask(Query::SessionGroup, [session, c"mpi://WORLD".as_ptr() as u64])
        };
        with_group(mpi, world?, work)
    })
}

/// Learns the rank, and returns what `MPI_COMM_WORLD` is or would be.
fn join(mpi: Library) -> Option<Communicator> {
    mpi.join()?;
    let both = |queries: [Query; 2], world| {
        Some([mpi.ask(queries[0], [world])? as u32, mpi.ask(queries[1], [world])? as u32])
    };
    let [count, rank] = match mpi.is_running() {
        true => both([Query::CommSize, Query::CommRank], mpi.predefined(Predefined::World)),
        false => with_world(mpi, |world| both([Query::GroupSize, Query::GroupRank], world)),
    }?;
    ignored::prepare(mpi);
    process::control()?.mpi.rank.store(rank + 1, Relaxed);
    let stride = Stride { first: 0, step: 1, count };
    Some(Communicator::within(Group { stride, listed_at: None }, rank))
}

/// For a process that was attached to.
#[cold]
pub fn join_late(mpi: Library) -> Option<()> {
    mpi.is_running().then(|| mpi.join())??;
    process::report(Fault::MpiJoinedLate);
    state::with(|state| {
        state.forget_handles();
        Some(())
    });
    join(mpi).map(drop)
}

pub fn init(call: &Call) -> Option<i32> {
    call.run_then(|| {
        let has_session = call.mpi.is_joined();
        let world = join(call.mpi)?;
        state::expect_concurrency(has_session || call.mpi.is_concurrent());
        world
            .register(call.mpi.predefined(Predefined::World), PREDEFINED, b"MPI_COMM_WORLD")
            .map(drop)
    })
}

pub fn init_session(call: &Call) -> Option<i32> {
    state::expect_concurrency(true);
    call.run_then(|| {
        let session = call.handle_behind(2)?;
        state::with(|state| state.session.replace(session));
        join(call.mpi).map(drop)
    })
}

pub fn end_session(call: &Call) -> Option<i32> {
    let session = call.handle_behind(0)?;
    state::with(|state| state.session.take_if(|open| *open == session));
    None
}

/// It has its parent's members, which is as well: that of `MPI_Comm_idup` cannot be asked yet.
pub fn duplicate(call: &Call, new: usize) -> Option<i32> {
    call.run_then(|| {
        let parent = find(call.mpi, call.handle(0))?;
        parent.register(call.handle_behind(new)?, parent.id, b"").map(drop)
    })
}

pub fn create(call: &Call, new: usize, has_parent: bool) -> Option<i32> {
    call.run_then(|| {
        let parent = if has_parent { find(call.mpi, call.handle(0))?.id } else { CREATED };
        let handle = call.handle_behind(new)?;
        describe(call.mpi, handle)?.register(handle, parent, b"").map(drop)
    })
}

pub fn name(call: &Call) -> Option<i32> {
    call.run_then(|| {
        // SAFETY: MPI has just read this string.
        let name = unsafe { CStr::from_ptr(call.pointer(1) as _) }.to_bytes();
        with(call.mpi, call.handle(0), |state, it| (it.id != 0).then(|| it.announce(state, name)))
    })
}

pub fn free(call: &Call) -> Option<i32> {
    let (handle, date) = (call.handle_behind(0)?, state::date());
    call.run_then(|| state::with(|state| state.communicators.forget(handle, date)).map(drop))
}
