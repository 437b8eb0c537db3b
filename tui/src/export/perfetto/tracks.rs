//! The tracks, each described when it is first used.

use rustc_hash::FxHashMap;
use vtop_shared::ids::{HostId, ImageKey, ThreadKey};
use vtop_shared::profile::{CounterId, Profile};

use super::schema::{self, Track};
use super::sequence;
use crate::export::names::{self, plain};
use crate::export::numbering::Numbering;
use crate::text;

/// Linux has no pid as high as this.
const FIRST_SPARE_PID: u32 = 1 << 22;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Process(ImageKey),
    Calls(ThreadKey),
    States(ThreadKey),
    ThreadCounter(ThreadKey, CounterId),
    Host(HostId),
    HostCounter(HostId, CounterId),
    Facts,
}

pub struct Tracks<'a> {
    profile: &'a Profile,
    owners: Numbering<Owner>,
    /// The host that was first to use each pid or tid.
    holders: FxHashMap<u32, HostId>,
    renumbered: Numbering<(HostId, u32)>,
}

impl<'a> Tracks<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let (owners, holders, renumbered) = Default::default();
        Self { profile, owners, holders, renumbered }
    }

    pub fn id(&mut self, out: &mut Vec<u8>, owner: Owner) -> u64 {
        let (number, is_new) = self.owners.add(owner);
        let id = number + 1;
        if is_new {
            let track = Track { id, ..self.describe(out, owner) };
            sequence::put_track(out, track);
        }
        id
    }

    fn describe(&mut self, out: &mut Vec<u8>, owner: Owner) -> Track {
        let profile = self.profile;
        let named = |name: &str, parent| Track { name: plain(name), parent, ..Track::default() };
        let of_counter = |id, parent| {
            let counter = names::counter(profile, id);
            let unit = schema::Counter { unit: plain(&counter.unit) };
            Track { counter: Some(unit), ..named(&counter.name, parent) }
        };
        match owner {
            Owner::Process(image) => match profile.processes.get(&image) {
                Some(process) => {
                    let rank = process.rank.map(|rank| format!("rank {rank} ")).unwrap_or_default();
                    let process = schema::Process {
                        pid: self.pid(image.host, process.pid),
                        command: process.command.iter().map(|word| plain(word)).collect(),
                        name: rank + &plain(text::program_name(&process.command)),
                    };
                    Track { process: Some(process), ..Track::default() }
                }
                None => named(&names::process(profile, image), 0),
            },
            Owner::Calls(key) => {
                let parent = self.id(out, Owner::Process(key.image));
                let name = names::thread(profile, key);
                match profile.threads.get(&key).filter(|thread| !thread.is_stream()) {
                    Some(thread) => {
                        let [pid, tid] =
                            [thread.pid, thread.tid].map(|it| self.pid(key.image.host, it));
                        Track {
                            thread: Some(schema::Thread { pid, tid, name }),
                            ..Track::default()
                        }
                    }
                    None => named(&name, parent),
                }
            }
            Owner::States(key) => named("state", self.id(out, Owner::Calls(key))),
            Owner::ThreadCounter(key, id) => of_counter(id, self.id(out, Owner::Calls(key))),
            Owner::Host(host) => named(names::host(profile, host), 0),
            Owner::HostCounter(host, id) => of_counter(id, self.id(out, Owner::Host(host))),
            Owner::Facts => named("vtop", 0),
        }
    }

    /// Perfetto would take two hosts' processes of the same number for one.
    fn pid(&mut self, host: HostId, pid: u32) -> u32 {
        match *self.holders.entry(pid).or_insert(host) == host {
            true => pid,
            false => FIRST_SPARE_PID + self.renumbered.add((host, pid)).0 as u32,
        }
    }
}
