//! Shifts the times of each node by the little that it takes for no message to run backwards.
//!
//! Pings leave the clocks of a job within some microseconds of each other, but a message can be
//! faster than that. Each one bounds the difference between two nodes' shifts. The shifts at the
//! edge of a window meet the bounds of both its sides, so the straight lines between edges do too.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use vtop_shared::events::{Event, EventBlock};
use vtop_shared::ids::HostId;
use vtop_shared::points::{Message, Point};
use vtop_shared::profile::{CommunicatorId, Profile};

/// Its sender, receiver, communicator, tag and sequence.
type MessageKey = (u32, u32, CommunicatorId, u32, u64);

const WINDOW_NS: u64 = 50_000_000;
/// What a message is given to travel, which also covers the slope of the shifts meanwhile.
const MIN_TRAVEL_NS: i64 = 500;
/// A message that is further out than this, plus the errors of the clocks, has the ends of two.
const MAX_MISFIT_NS: u64 = 10_000_000;

type Node = usize;
/// The shortest travel from one node to another.
type Bounds = BTreeMap<(Node, Node), i64>;

/// Finds the bounds, in a first pass over the blocks.
pub struct Survey<'a> {
    profile: &'a Profile,
    nodes: FxHashMap<HostId, Node>,
    nodes_of_rank: FxHashMap<u32, BTreeSet<Node>>,
    max_misfit_ns: u64,
    /// The end that came first.
    unmatched: FxHashMap<MessageKey, (Node, u64, bool)>,
    /// By the number of a window's edge.
    bounds: BTreeMap<u64, Bounds>,
}

impl<'a> Survey<'a> {
    /// `None` unless there are ranks on several nodes.
    pub fn new(profile: &'a Profile) -> Option<Self> {
        let mut names: Vec<&str> = Vec::new();
        let mut nodes = FxHashMap::default();
        for (&id, host) in &profile.hosts {
            let known = names.iter().position(|&name| name == host.name);
            nodes.insert(id, known.unwrap_or(names.len()));
            names.extend(known.is_none().then_some(&*host.name));
        }
        let mut nodes_of_rank = FxHashMap::<_, BTreeSet<_>>::default();
        for (key, process) in &profile.processes {
            if let Some((rank, &node)) = process.rank.zip(nodes.get(&key.host)) {
                nodes_of_rank.entry(rank).or_default().insert(node);
            }
        }
        let errors = profile.hosts.values().map(|host| host.clock_error_ns.unwrap_or(u64::MAX));
        let max_misfit_ns = errors.max()?.saturating_mul(2).saturating_add(MAX_MISFIT_NS);
        let (unmatched, bounds) = Default::default();
        (nodes_of_rank.values().flatten().collect::<BTreeSet<_>>().len() > 1).then_some(Self {
            profile,
            nodes,
            nodes_of_rank,
            max_misfit_ns,
            unmatched,
            bounds,
        })
    }

    pub fn add(&mut self, block: &EventBlock) -> Option<()> {
        let rank = self.profile.processes.get(&block.thread.image)?.rank?;
        let node = *self.nodes.get(&block.thread.image.host)?;
        let times = block.events().filter(|(_, event)| *event == Event::Point);
        for (point, (at_ns, _)) in block.points().zip(times) {
            let (Message { peer, communicator, tag, sequence, .. }, is_sent) = match point {
                Some(Point::Sent(message)) => (message, true),
                Some(Point::Received(message)) => (message, false),
                _ => continue,
            };
            if self.nodes_of_rank.get(&peer).is_none_or(|nodes| nodes.iter().all(|&it| it == node))
            {
                continue;
            }
            let (from, to) = if is_sent { (rank, peer) } else { (peer, rank) };
            let key = (from, to, communicator, tag, sequence);
            match self.unmatched.remove(&key).filter(|other| other.2 != is_sent) {
                Some((other, other_ns, _)) if is_sent => {
                    self.bound((node, at_ns), (other, other_ns))
                }
                Some((other, other_ns, _)) => self.bound((other, other_ns), (node, at_ns)),
                None => drop(self.unmatched.insert(key, (node, at_ns, is_sent))),
            }
        }
        Some(())
    }

    fn bound(&mut self, (from, sent_ns): (Node, u64), (to, received_ns): (Node, u64)) {
        if from == to || sent_ns.saturating_sub(received_ns) > self.max_misfit_ns {
            return;
        }
        let travel_ns = (received_ns.wrapping_sub(sent_ns) as i64).saturating_sub(MIN_TRAVEL_NS);
        let windows = [sent_ns, received_ns].map(|ns| ns / WINDOW_NS);
        for edge in windows.into_iter().flat_map(|window| [window, window + 1]) {
            let least_ns =
                self.bounds.entry(edge).or_default().entry((from, to)).or_insert(travel_ns);
            *least_ns = travel_ns.min(*least_ns);
        }
    }

    pub fn finish(self) -> Shifts {
        let mut shifts = vec![0; self.nodes.values().max().map_or(0, |last| last + 1)];
        // Backwards first, so that a node begins with the shift that its first messages need.
        self.bounds.values().rev().for_each(|bounds| _ = meet(bounds, &mut shifts));
        let (mut edges, mut are_enough) = (Vec::new(), true);
        for (edge, bounds) in &self.bounds {
            are_enough &= meet(bounds, &mut shifts);
            edges.push((edge.saturating_mul(WINDOW_NS), shifts.clone()));
        }
        Shifts { nodes: self.nodes, edges, are_enough }
    }
}

/// Delays receivers until every bound is met. Changes nothing if they contradict each other.
fn meet(bounds: &Bounds, shifts: &mut Vec<i64>) -> bool {
    let mut tried = shifts.clone();
    for _ in 0..=tried.len() {
        let mut is_met = true;
        for (&(from, to), &travel_ns) in bounds {
            let least_ns = tried[from].saturating_sub(travel_ns);
            is_met &= tried[to] >= least_ns;
            tried[to] = tried[to].max(least_ns);
        }
        if is_met {
            // The root's clock is the job's.
            *shifts = tried.iter().map(|shift| shift.saturating_sub(tried[0])).collect();
            return true;
        }
    }
    false
}

pub struct Shifts {
    nodes: FxHashMap<HostId, Node>,
    /// A time, and each node's shift then.
    edges: Vec<(u64, Vec<i64>)>,
    pub are_enough: bool,
}

impl Shifts {
    pub fn apply(&self, block: &mut EventBlock) {
        if let Some(&node) = self.nodes.get(&block.thread.image.host) {
            block.retime(|at_ns| at_ns.saturating_add_signed(self.at(node, at_ns).unwrap_or(0)));
        }
    }

    fn at(&self, node: Node, at_ns: u64) -> Option<i64> {
        let next = self.edges.partition_point(|edge| edge.0 <= at_ns);
        let (from_ns, from) = self.edges.get(next.saturating_sub(1))?;
        let (to_ns, to) = self.edges.get(next).or(self.edges.last())?;
        let share = at_ns.saturating_sub(*from_ns) as f64 / (to_ns - from_ns).max(1) as f64;
        Some(from[node].saturating_add((to[node].saturating_sub(from[node]) as f64 * share) as i64))
    }
}

#[cfg(test)]
mod tests {
    use vtop_shared::ids::{ImageKey, ThreadKey};
    use vtop_shared::profile::{Host, Process};

    use super::*;

    const MESSAGES: u64 = 30_000;

    /// Three nodes pass messages of 2 µs around, on clocks that stray by up to 60 µs.
    fn ring() -> (Profile, Vec<EventBlock>) {
        let (mut profile, mut blocks) = (Profile::default(), Vec::new());
        for rank in 0..3 {
            let image = ImageKey { host: HostId(rank), serial: 1 };
            let host =
                Host { name: rank.to_string(), clock_error_ns: Some(60_000), is_lost: false };
            profile.hosts.insert(image.host, host);
            profile.processes.insert(image, Process { rank: Some(rank), ..Process::default() });
            blocks
                .push(EventBlock { thread: ThreadKey { image, serial: 0 }, ..Default::default() });
        }
        let read = |rank: u32, ns: u64| {
            ns + (f64::from(rank) * 15e3 * (1.0 + (ns as f64 / 4e9).cos())) as u64
        };
        for sequence in 0..MESSAGES {
            let (from, sent_ns) = (sequence as u32 % 3, sequence * 300_000);
            let (to, message) =
                ((from + 1) % 3, |peer| Message { peer, sequence, ..Message::default() });
            blocks[from as usize].push_point(read(from, sent_ns), Point::Sent(message(to)));
            blocks[to as usize]
                .push_point(read(to, sent_ns + 2000), Point::Received(message(from)));
        }
        (profile, blocks)
    }

    fn backwards(blocks: &[EventBlock]) -> usize {
        let mut travels_ns = vec![0; MESSAGES as usize];
        for (point, (at_ns, _)) in blocks.iter().flat_map(|it| it.points().zip(it.events())) {
            match point.unwrap() {
                Point::Sent(it) => travels_ns[it.sequence as usize] -= at_ns as i64,
                Point::Received(it) => travels_ns[it.sequence as usize] += at_ns as i64,
                other => panic!("{other:?}"),
            }
        }
        travels_ns.into_iter().filter(|&travel_ns| travel_ns <= 0).count()
    }

    #[test]
    fn messages_that_are_faster_than_the_clocks_agree_end_up_in_order() {
        let (profile, mut blocks) = ring();
        assert_eq!(backwards(&blocks), MESSAGES as usize / 3);
        let mut survey = Survey::new(&profile).unwrap();
        blocks.iter().for_each(|block| survey.add(block).unwrap());
        let (shifts, roots) = (survey.finish(), blocks[0].clone());
        blocks.iter_mut().for_each(|block| shifts.apply(block));
        assert!(shifts.are_enough && blocks[0] == roots);
        assert_eq!(backwards(&blocks), 0);
    }
}
