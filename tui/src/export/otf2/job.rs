//! An MPI job: its ranks, its communicators, and the events between ranks.
//!
//! A trace names a peer by its world rank, and OTF2 by its rank in the communicator.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use vtop_shared::ids::{ImageKey, ThreadKey};
use vtop_shared::points::{Access, Collective, Message, Transfer};
use vtop_shared::profile::{CommunicatorId, Profile};

use super::MAX_MEMBERS;
use super::definitions::{Definitions, Members, NO_FLAGS, Paradigm};
use super::encoding::Field::{self, Byte, Number, Undefined};
use super::locations::{Location, Locations, Owner};
use crate::export::numbering::Numbering;

pub const SEND: u8 = 14;
pub const RECEIVE: u8 = 18;
const COLLECTIVE_BEGIN: u8 = 22;
const COLLECTIVE_END: u8 = 23;
const PUT: u8 = 46;
const GET: u8 = 47;
const ATOMIC: u8 = 48;

const COMMUNICATOR: u8 = 22;
const WINDOW: u8 = 24;
const ACCUMULATE: Field = Byte(0);

pub struct Job<'a> {
    profile: &'a Profile,
    /// The first thread of each world rank. Of two jobs in one run, the first has the rank.
    ranks: Vec<Option<ThreadKey>>,
    communicators: Numbering<CommunicatorId>,
    /// By the number of a communicator and a world rank.
    members: FxHashMap<(u64, u32), u64>,
    /// One for each communicator with one-sided transfers, by its number.
    windows: Numbering<u64>,
    /// How many events OTF2 has no place for.
    pub strays: u64,
}

impl<'a> Job<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let mut traced = BTreeMap::new();
        for (&key, _) in profile.threads.iter().filter(|(_, thread)| !thread.is_stream()) {
            if let Some(rank) = profile.rank_of(key.image) {
                traced.entry(rank).or_insert(key);
            }
        }
        let members = profile.communicators.values().flat_map(|it| &it.ranks);
        let last = members.chain(traced.keys()).filter(|&&it| (it as usize) < MAX_MEMBERS).max();
        let ranks = (0..last.map_or(0, |last| last + 1)).map(|it| traced.get(&it).copied());
        let (communicators, members, windows) = Default::default();
        Self { profile, ranks: ranks.collect(), communicators, members, windows, strays: 0 }
    }

    /// In order of rank, so that each process gets its rank as its number.
    pub fn owners(&self) -> impl Iterator<Item = Owner> {
        (self.ranks.iter().zip(0..))
            .map(|(it, rank)| it.map_or(Owner::Untraced(rank), Owner::Thread))
    }

    pub fn add_message(&mut self, to: &mut Location, at_ns: u64, kind: u8, message: &Message) {
        let Message { peer, communicator, tag, bytes, .. } = *message;
        if let Some((communicator, peer)) = self.place(to, communicator, Some(peer)) {
            let fields = [peer, Number(communicator), Number(tag.into()), Number(bytes)];
            to.file.put_long_event(at_ns, kind, &fields);
        }
    }

    /// It begins with the latest event that is not held, which is the entry to its call.
    pub fn add_collective(&mut self, to: &mut Location, at_ns: u64, it: &Collective) {
        if let Some((communicator, root)) = self.place(to, it.communicator, it.root) {
            // OTF2 numbers the operations in the same order.
            let (operation, communicator) = (Byte(it.operation as u8), Number(communicator));
            let (sent, received) = (Number(it.sent_bytes), Number(it.received_bytes));
            to.file.put_long_event(to.file.latest_ns().unwrap_or(at_ns), COLLECTIVE_BEGIN, &[]);
            to.release();
            let fields = [operation, communicator, root, sent, received];
            to.file.put_long_event(at_ns, COLLECTIVE_END, &fields);
        }
    }

    pub fn add_transfer(&mut self, to: &mut Location, at_ns: u64, it: &Transfer) {
        let Some((communicator, target)) = self.place(to, it.communicator, Some(it.target)) else {
            return;
        };
        let (window, bytes) = (Number(self.windows.add(communicator).0), Number(it.bytes));
        let (kind, fields) = match it.access {
            Access::Put => (PUT, vec![window, target, bytes, Undefined]),
            Access::Get => (GET, vec![window, target, bytes, Undefined]),
            Access::Accumulate => {
                (ATOMIC, vec![window, target, ACCUMULATE, bytes, Number(0), Undefined])
            }
        };
        to.file.put_long_event(at_ns, kind, &fields);
    }

    pub fn define(&self, definitions: &mut Definitions, locations: &mut Locations) {
        if self.ranks.is_empty() {
            return;
        }
        let all: Vec<_> = self.owners().map(|owner| Number(locations.id(owner))).collect();
        definitions.group("MPI ranks", (Members::Job, Paradigm::Mpi), &all);
        let mut names = Vec::new();
        for (number, id) in self.communicators.iter() {
            let communicator = &self.profile.communicators[id];
            let ranks: Vec<_> = communicator.ranks.iter().map(|&it| Number(it.into())).collect();
            let name = definitions.string(&communicator.name);
            let group = definitions.group("", (Members::WorldRanks, Paradigm::Mpi), &ranks);
            definitions.put(COMMUNICATOR, &[Number(number), name, group, Undefined, NO_FLAGS]);
            names.push(name);
        }
        for (number, &communicator) in self.windows.iter() {
            let name = names[communicator as usize];
            definitions.put(WINDOW, &[Number(number), name, Number(communicator), NO_FLAGS]);
        }
    }

    /// The number of a communicator, and the rank in it of the world rank `peer`.
    fn place(
        &mut self,
        of: &Location,
        id: CommunicatorId,
        peer: Option<u32>,
    ) -> Option<(u64, Field)> {
        let mut find = || {
            let Owner::Thread(thread) = of.owner else { return None };
            let (own, number) = (self.world_rank(thread.image)?, self.number(id)?);
            let member = |rank| self.members.get(&(number, rank)).copied().map(Number);
            member(own)?;
            Some((number, peer.map_or(Some(Undefined), member)?))
        };
        let found = find();
        self.strays += u64::from(found.is_none());
        found
    }

    fn world_rank(&self, image: ImageKey) -> Option<u32> {
        let rank = self.profile.rank_of(image)?;
        ((*self.ranks.get(rank as usize)?)?.image == image).then_some(rank)
    }

    fn number(&mut self, id: CommunicatorId) -> Option<u64> {
        if let Some(number) = self.communicators.get(&id) {
            return Some(number);
        }
        let (ranks, size) = (&self.profile.communicators.get(&id)?.ranks, self.ranks.len());
        (ranks.len() <= size && ranks.iter().all(|&rank| (rank as usize) < size)).then(|| {
            let (number, _) = self.communicators.add(id);
            self.members.extend(ranks.iter().zip(0..).map(|(&rank, own)| ((number, rank), own)));
            number
        })
    }
}
