//! The messages and collectives on a trace's timeline. No export has their numbers, so this reads
//! the trace itself.

use std::collections::{BTreeMap, BTreeSet};

use vtop_shared::events::Event;
use vtop_shared::points::{Message, Point};
use vtop_shared::profile::{CommunicatorId, Profile};
use vtop_shared::trace::Trace;

use super::{Job, TRACE};

/// The tag and the number of the message that `traffic.c` receives by `MPI_Isendrecv`.
const ISENDRECV: (u32, u64) = (999, 0);

/// A message's sender, receiver, communicator, tag and number.
type Key = (u32, u32, CommunicatorId, u32, u64);

/// Each message's time and bytes at one end.
type Ends = BTreeMap<Key, (u64, u64)>;

#[derive(Default)]
pub struct Points {
    pub sent: Ends,
    pub received: Ends,
    /// The ranks that have each collective.
    collectives: BTreeMap<(CommunicatorId, u64, &'static str), BTreeSet<u32>>,
    pub transfers: usize,
    profile: Profile,
}

fn add(ends: &mut Ends, (from, to): (u32, u32), at_ns: u64, it: Message) {
    let known = ends.insert((from, to, it.communicator, it.tag, it.sequence), (at_ns, it.bytes));
    assert_eq!(known, None, "two messages are numbered like {it:?}");
}

impl Points {
    pub fn read(job: &Job) -> Self {
        let mut trace = Trace::open(&job.sandbox.path(TRACE)).unwrap();
        let mut all = Self { profile: trace.profile().clone(), ..Self::default() };
        for block in trace.blocks() {
            let Some(rank) = all.profile.rank_of(block.thread.image) else { continue };
            let times = block.events().filter(|it| it.1 == Event::Point).map(|it| it.0);
            for (at_ns, point) in times.zip(block.points().flatten()) {
                match point {
                    Point::Sent(it) => add(&mut all.sent, (rank, it.peer), at_ns, it),
                    Point::Received(it) => add(&mut all.received, (it.peer, rank), at_ns, it),
                    Point::Collective(it) => {
                        let key = (it.communicator, it.sequence, it.operation.name());
                        assert!(all.collectives.entry(key).or_default().insert(rank));
                    }
                    Point::Transfer(_) => all.transfers += 1,
                    _ => {}
                }
            }
        }
        all
    }

    pub fn assert_that_ends_agree(&self) {
        let has_arrival = |&(key, _): &(&Key, _)| (key.3, key.4) != ISENDRECV;
        for (key, &(left_ns, bytes)) in self.sent.iter().filter(has_arrival) {
            let arrival = self.received.get(key);
            let agrees =
                arrival.is_some_and(|&(at_ns, arrived)| at_ns >= left_ns && arrived == bytes);
            assert!(agrees, "{key:?} left as {:?} and arrived as {arrival:?}", (left_ns, bytes));
            let members = &self.profile.communicators[&key.2].ranks;
            assert!(members.contains(&key.0) && members.contains(&key.1));
        }
        assert_eq!(self.received.len(), self.sent.iter().filter(has_arrival).count());
        for (key, ranks) in &self.collectives {
            let members = self.profile.communicators[&key.0].ranks.iter().copied().collect();
            assert_eq!(*ranks, members, "{key:?}");
        }
    }

    pub fn ranks_of(&self, name: &str) -> &[u32] {
        &self.profile.communicators.values().find(|it| it.name == name).expect(name).ranks
    }
}
