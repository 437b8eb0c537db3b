//! The system tree: hosts, their processes, and whatever in those has a file of events.

use std::io;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
use vtop_shared::ids::{HostId, ImageKey, ThreadKey};
use vtop_shared::profile::Thread;

use super::definitions::Definitions;
use super::encoding::Chunks;
use super::encoding::Field::{self, Byte, Number, Undefined};
use super::{DEFINITION_CHUNK_BYTES, EVENT_CHUNK_BYTES};
use crate::export::names;
use crate::export::numbering::Numbering;

const TREE_NODE: u8 = 12;
const LOCATION_GROUP: u8 = 13;
const LOCATION: u8 = 14;

const ROOT: Field = Number(0);
const PROCESS: Field = Byte(1);
const THREAD: Field = Byte(1);
const ACCELERATOR: Field = Byte(2);
const STREAM: Field = Byte(2);
const METRIC: Field = Byte(3);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Thread(ThreadKey),
    /// A rank that is not in the trace, which readers need all the same.
    Untraced(u32),
    /// Records the readings of a host's counters.
    Counters(HostId),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Group {
    Process(ImageKey),
    /// The GPU streams of a process.
    Streams(ImageKey),
    Untraced(u32),
    Counters(HostId),
}

pub struct Location {
    pub id: u64,
    pub owner: Owner,
    pub file: Chunks,
    /// The entries and exits inside a collective's call. They wait for its end, as only that tells
    /// whether there is a beginning to write before them.
    pub held: Vec<(u64, u8, u64)>,
    /// How many calls are open from the collective's on, while events are held.
    pub held_depth: u32,
}

impl Location {
    pub fn release(&mut self) {
        self.held_depth = 0;
        self.held
            .drain(..)
            .for_each(|(at_ns, kind, region)| self.file.put_event(at_ns, kind, region));
    }
}

/// The tree node of each collector. Those of one machine share theirs.
pub struct Hosts(FxHashMap<HostId, u64>);

impl Hosts {
    pub fn node(&self, host: HostId) -> Field {
        self.0.get(&host).map_or(ROOT, |number| Number(number + 1))
    }
}

/// Viewers list locations by number, and groups are numbered in the same order.
pub struct Locations {
    directory: PathBuf,
    owners: Numbering<Owner>,
    /// How many events each closed one has.
    events: FxHashMap<u64, u64>,
}

impl Locations {
    pub fn new(directory: PathBuf) -> io::Result<Self> {
        std::fs::create_dir(&directory)?;
        Ok(Self { directory, owners: Numbering::default(), events: FxHashMap::default() })
    }

    pub fn count(&self) -> u64 {
        self.events.len() as u64
    }

    pub fn id(&mut self, owner: Owner) -> u64 {
        self.owners.add(owner).0
    }

    pub fn open(&mut self, owner: Owner) -> Location {
        let id = self.id(owner);
        let file = Chunks::new(self.directory.join(format!("{id}.evt")), EVENT_CHUNK_BYTES);
        Location { id, owner, file, held: Vec::new(), held_depth: 0 }
    }

    pub fn close(&mut self, Location { id, file, .. }: Location) -> io::Result<()> {
        self.events.insert(id, file.events);
        file.finish()?;
        // Readers complain if a location has no definitions of its own, be they empty.
        Chunks::new(self.directory.join(format!("{id}.def")), DEFINITION_CHUNK_BYTES).finish()
    }

    /// Gives those without events their files.
    pub fn close_the_rest(&mut self) -> io::Result<()> {
        let unused = self.owners.iter().filter(|(id, _)| !self.events.contains_key(id));
        let unused: Vec<_> = unused.map(|(_, &owner)| owner).collect();
        unused.into_iter().try_for_each(|owner| {
            let location = self.open(owner);
            self.close(location)
        })
    }

    pub fn define(&self, definitions: &mut Definitions) -> Hosts {
        let profile = definitions.profile;
        let machine = definitions.string("machine");
        definitions.put(TREE_NODE, &[ROOT, machine, machine, Undefined]);
        let (mut hosts, mut groups) = (Hosts(FxHashMap::default()), Numbering::default());
        let mut nodes = Numbering::default();
        for (id, &owner) in self.owners.iter() {
            let (host, group, kind, name) = match owner {
                Owner::Thread(key) if profile.threads.get(&key).is_some_and(Thread::is_stream) => (
                    Some(key.image.host),
                    Group::Streams(key.image),
                    STREAM,
                    names::thread(profile, key),
                ),
                Owner::Thread(key) => {
                    let tid = profile.threads.get(&key).map(|thread| format!(" {}", thread.tid));
                    let name = names::thread(profile, key) + &tid.unwrap_or_default();
                    (Some(key.image.host), Group::Process(key.image), THREAD, name)
                }
                Owner::Untraced(rank) => (None, Group::Untraced(rank), THREAD, "not traced".into()),
                Owner::Counters(host) => {
                    (Some(host), Group::Counters(host), METRIC, "counters".into())
                }
            };
            let is_new = |&host: &HostId| {
                let (number, is_new) = nodes.add(names::host(profile, host));
                hosts.0.insert(host, number);
                is_new
            };
            if let Some(host) = host.filter(is_new) {
                let name = definitions.string(names::host(profile, host));
                let class = definitions.string("node");
                definitions.put(TREE_NODE, &[hosts.node(host), name, class, ROOT]);
            }
            let (number, is_new) = groups.add(group);
            if is_new {
                let name = definitions.string(&match group {
                    Group::Process(image) => names::process(profile, image),
                    Group::Streams(image) => format!("GPU of {}", names::process(profile, image)),
                    Group::Untraced(rank) => format!("rank {rank}"),
                    Group::Counters(_) => "vtop".into(),
                });
                let node = host.map_or(ROOT, |host| hosts.node(host));
                let (kind, creator) = match group {
                    Group::Streams(image) => (ACCELERATOR, groups.get(&Group::Process(image))),
                    _ => (PROCESS, None),
                };
                let creator = creator.map_or(Undefined, Number);
                definitions.put(LOCATION_GROUP, &[Number(number), name, kind, node, creator]);
            }
            let (name, events) = (definitions.string(&name), Number(self.events[&id]));
            definitions.put(LOCATION, &[Number(id), name, kind, events, Number(number)]);
        }
        hosts
    }
}
