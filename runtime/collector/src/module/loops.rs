//! Finds the loops of a function in its machine code.
//!
//! A loop is a set of blocks that can all reach each other. Without the ways back to its entries,
//! what still forms such sets are its inner loops. A jump backwards alone says nothing: compilers
//! put rare blocks at the end, and jump back from there.

use std::ops::Range;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;

/// Deeper loops count as the one around them.
const MAX_DEPTH: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    Padding,
    Call(u64),
    Branch(u64),
    Jump(u64),
    /// Through a register or a table.
    Switch,
    End,
}

#[derive(Clone, Copy)]
pub struct Step {
    pub address: u64,
    pub flow: Flow,
}

pub struct Loop {
    /// The address at which it is entered.
    pub header: u64,
    /// An index into [`Nest::loops`].
    pub outer: Option<usize>,
    /// The addresses of its instructions, in order, with those of inner loops and without padding.
    pub instructions: Vec<u64>,
}

#[derive(Default)]
pub struct Nest {
    pub loops: Vec<Loop>,
    /// The start of each block, in order, and its innermost loop.
    blocks: Vec<(u64, Option<usize>)>,
}

struct Graph {
    /// Indices of steps.
    blocks: Vec<Range<usize>>,
    /// A last node stands between the switches and their cases.
    successors: Vec<Vec<usize>>,
    predecessors: Vec<Vec<usize>>,
}

impl Graph {
    fn of(steps: &[Step], returns: impl Fn(u64) -> bool) -> Self {
        let index_of = |address| steps.binary_search_by_key(&address, |step| step.address).ok();
        let ways = |index: usize| {
            let next = Some(index + 1).filter(|&next| next < steps.len());
            match steps[index].flow {
                Flow::Call(callee) if !returns(callee) => [None, None],
                Flow::Next | Flow::Padding | Flow::Call(_) => [next, None],
                Flow::Branch(target) => [next, index_of(target)],
                Flow::Jump(target) => [None, index_of(target)],
                Flow::Switch | Flow::End => [None, None],
            }
        };
        let mut starts = vec![0, steps.len()];
        for index in (0..steps.len()).filter(|&index| ways(index) != [Some(index + 1), None]) {
            starts.extend(ways(index)[1].into_iter().chain([index + 1]));
        }
        starts.sort_unstable();
        starts.dedup();
        let blocks: Vec<_> = starts.windows(2).map(|pair| pair[0]..pair[1]).collect();

        let cases = blocks.len();
        let successors_of = |block: &Range<usize>| match steps[block.end - 1].flow {
            Flow::Switch => vec![cases],
            _ => ways(block.end - 1)
                .into_iter()
                .flatten()
                .filter_map(|it| starts.binary_search(&it).ok())
                .collect(),
        };
        let mut successors: Vec<_> = blocks.iter().map(successors_of).collect();
        let is_padding =
            |block: usize| steps[blocks[block].clone()].iter().all(|it| it.flow == Flow::Padding);
        // Padding after a jump is never run, and so leads nowhere.
        let is_dead =
            |block: usize| is_padding(block) && ways(blocks[block].start - 1)[0].is_none();
        (1..cases).filter(|&block| is_dead(block)).for_each(|block| successors[block].clear());
        // The tables are not read. Their cases are the blocks that nothing else leads to.
        let mut is_reached = vec![false; cases + 1];
        successors.iter().flatten().for_each(|&block| is_reached[block] = true);
        let is_case =
            |&block: &usize| is_reached[cases] && !is_reached[block] && !is_padding(block);
        successors.push((1..cases).filter(is_case).collect());

        let mut predecessors = vec![Vec::new(); cases + 1];
        for (from, targets) in successors.iter().enumerate() {
            targets.iter().for_each(|&to| predecessors[to].push(from));
        }
        Self { blocks, successors, predecessors }
    }

    /// The sets of `nodes`, which are in order, whose members lie on a cycle together.
    fn cycles(&self, nodes: &[usize], entries: &[usize]) -> Vec<Vec<usize>> {
        let mut graph = DiGraph::<(), ()>::with_capacity(nodes.len(), 2 * nodes.len());
        let indices: Vec<_> = nodes.iter().map(|_| graph.add_node(())).collect();
        for (&from, &index) in nodes.iter().zip(&indices) {
            let inner =
                self.successors[from].iter().filter(|to| entries.binary_search(to).is_err());
            for to in inner.filter_map(|to| nodes.binary_search(to).ok()) {
                graph.add_edge(index, indices[to], ());
            }
        }
        let mut sets: Vec<Vec<_>> = (kosaraju_scc(&graph).iter())
            .filter(|set| set.len() > 1 || graph.contains_edge(set[0], set[0]))
            .map(|set| set.iter().map(|member| nodes[member.index()]).collect())
            .collect();
        sets.iter_mut().for_each(|set| set.sort_unstable());
        sets
    }
}

impl Nest {
    /// `returns` says whether a call of an address comes back.
    pub fn of(steps: &[Step], returns: impl Fn(u64) -> bool) -> Self {
        let graph = Graph::of(steps, returns);
        let blocks = graph.blocks.iter().map(|block| (steps[block.start].address, None)).collect();
        let mut nest = Self { loops: Vec::new(), blocks };
        let all: Vec<_> = (0..graph.successors.len()).collect();
        let mut work = vec![(graph.cycles(&all, &[]), None, 1)];
        while let Some((sets, outer, depth)) = work.pop() {
            for nodes in sets {
                let is_outside = |from: &usize| nodes.binary_search(from).is_err();
                let is_entry =
                    |&node: &usize| node == 0 || graph.predecessors[node].iter().any(is_outside);
                let entries: Vec<_> = nodes.iter().copied().filter(is_entry).collect();
                let entries = if entries.is_empty() { nodes[..1].to_vec() } else { entries };
                let index = nest.loops.len();
                let own = nodes.iter().filter_map(|&node| graph.blocks.get(node));
                let own = own
                    .flat_map(|block| &steps[block.clone()])
                    .filter(|it| it.flow != Flow::Padding);
                let header = nest.blocks.get(entries[0]).unwrap_or(&nest.blocks[nodes[0]]).0;
                nest.loops.push(Loop {
                    header,
                    outer,
                    instructions: own.map(|it| it.address).collect(),
                });
                for &node in nodes.iter().filter(|&&node| node < graph.blocks.len()) {
                    nest.blocks[node].1 = Some(index);
                }
                if depth < MAX_DEPTH {
                    work.push((graph.cycles(&nodes, &entries), Some(index), depth + 1));
                }
            }
        }
        nest
    }

    /// The loops around an address in the function, innermost first.
    pub fn around(&self, address: u64) -> impl Iterator<Item = usize> {
        let block = self.blocks[..self.blocks.partition_point(|block| block.0 <= address)].last();
        std::iter::successors(block.and_then(|block| block.1), |&inner| self.loops[inner].outer)
    }
}
