//! Reads what MPI's wrapper has counted and noted. See [`vtop_abi::mpi`].

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use vtop_abi::mpi::{self, FUNCTIONS, Layer, Membership, Shape, Stride};
use vtop_abi::note::Topic;
use vtop_abi::usage::{self, Key};
use vtop_shared::aggregator::SampleFrame;
use vtop_shared::points::{Access, Collective, Message, Point, Transfer};
use vtop_shared::profile::usage::Sum;
use vtop_shared::profile::{
    Communicator, CommunicatorId, MAX_RANKS, Notice, Profile, Traffic, Volume,
};

use super::notes::Received;
use super::space::Space;
use crate::module::Module;

pub fn rank(membership: &Membership) -> Option<u32> {
    membership.rank.load(Relaxed).checked_sub(1).filter(|&rank| rank < MAX_RANKS)
}

pub fn abort(membership: &Membership) -> Option<Notice> {
    let code = Some(membership.abort.load(Relaxed)).filter(|it| it & Membership::ABORTED != 0)?;
    Some(Notice(format!("Rank {} called MPI_Abort with code {}.", rank(membership)?, code as i32)))
}

/// Adds what a tally has grown by.
pub fn add(
    key: Key,
    [count, sent_bytes, received_bytes, _]: [u64; usage::SUMS],
    space: &Space,
    to: &mut Traffic,
) {
    let (volume, subject) =
        (Volume { count, sent_bytes, received_bytes }, key.subject.checked_sub(1));
    let matrix = match key.topic {
        usage::Topic::Message => &mut to.messages,
        usage::Topic::Transfer => &mut to.transfers,
        usage::Topic::MessageSize => {
            if let Some(class) = subject.and_then(|class| class.try_into().ok()) {
                to.sizes.entry(class).or_default().add(&volume);
            }
            return;
        }
        _ => {
            let function = subject.and_then(|function| FUNCTIONS.get(function as usize));
            let name = function.map_or("(other collectives)".into(), |it| format!("MPI_{}", it.0));
            return to.collectives.entry(name).or_default().add(&volume);
        }
    };
    match (rank(&space.control().mpi), subject.filter(|&peer| peer < MAX_RANKS.into())) {
        (Some(rank), Some(peer)) => matrix.add_between(rank, peer as u32, volume),
        _ => to.unplaced.add(&volume),
    }
}

pub fn point(received: &Received<'_>) -> Option<Point> {
    let (mut words, value) = (received.words(), received.note.value);
    let communicator = CommunicatorId(words.next()?);
    let mut next = || words.next();
    Some(match received.note.topic {
        Topic::Collective => {
            let Shape::Collective(operation, _) = FUNCTIONS.get(value as usize)?.1 else {
                return None;
            };
            Point::Collective(Collective {
                operation,
                communicator,
                root: u32::try_from(next()?).ok().filter(|&root| root != mpi::OUTSIDE),
                sent_bytes: next()?,
                received_bytes: next()?,
                sequence: next()?,
            })
        }
        Topic::Transfer => {
            let access = match next()? {
                it if it == mpi::Access::Put as u64 => Access::Put,
                it if it == mpi::Access::Get as u64 => Access::Get,
                _ => Access::Accumulate,
            };
            Point::Transfer(Transfer { access, target: value as u32, communicator, bytes: next()? })
        }
        topic => {
            let (peer, tag) = (value as u32, next()? as u32);
            let message = Message { peer, communicator, tag, bytes: next()?, sequence: next()? };
            if topic == Topic::Sent { Point::Sent(message) } else { Point::Received(message) }
        }
    })
}

/// For each frame of a stack, from the innermost on and before it joins `frames`. A function that
/// MPI has called itself was not counted, and its time is that of the program's call.
pub fn hide_inner_call(frames: &mut [SampleFrame], is_in_mpi: &mut bool, next: Option<&Module>) {
    let is_next_in_mpi = next.is_some_and(|module| module.mpi_layer() != Layer::Program);
    if std::mem::replace(is_in_mpi, is_next_in_mpi)
        && is_next_in_mpi
        && let Some(callee) = frames.last_mut()
    {
        callee.region = None;
    }
}

/// Puts communicators together from their notes. Every member sends the same ones.
#[derive(Default)]
pub struct Communicators {
    begun: FxHashMap<CommunicatorId, Vec<u32>>,
    /// The name of each that a summary has defined, if the program gave it one.
    defined: FxHashMap<CommunicatorId, Option<String>>,
}

impl Communicators {
    pub fn read(
        &mut self,
        received: &Received<'_>,
        space: &Space,
        next: &mut Profile,
    ) -> Option<()> {
        let words: Vec<_> = received.words().collect();
        let (&[id, size, start], strides) = words.split_first_chunk()?;
        let (id, name) =
            (CommunicatorId(id), space.name(received.note.value as u32).map(|[it]| it));
        let is_known = self.defined.get(&id).is_some_and(|known| name.is_none() || *known == name);
        let size = (!is_known && size <= MAX_RANKS.into()).then_some(size as usize)?;
        let ranks = self.begun.entry(id).or_default();
        let strides = strides.as_chunks().0.iter().map(|&packed| Stride::unpack(packed));
        let listed = strides.flat_map(|it| (0..it.count).map(move |index| it.at(index))).take(size);
        let known = ranks.len().checked_sub(start as usize)?;
        ranks.extend(listed.skip(known));
        if ranks.len() >= size {
            let ranks = self.begun.remove(&id)?;
            let shown = name.clone().unwrap_or_else(|| format!("communicator {:08x}", id.0 as u32));
            next.communicators.insert(id, Communicator { name: shown, ranks });
            self.defined.insert(id, name);
        }
        Some(())
    }
}
