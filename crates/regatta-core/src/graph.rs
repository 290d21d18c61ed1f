//! Nodes with edges, and which of them may start. It orders everything that Regatta runs.

use std::collections::VecDeque;

pub type NodeId = usize;

#[derive(Debug)]
pub struct Graph<T> {
    nodes: Vec<T>,
    /// For each node, those that must succeed before it starts.
    needs: Vec<Vec<NodeId>>,
}

impl<T> Default for Graph<T> {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            needs: Vec::new(),
        }
    }
}

impl<T> Graph<T> {
    pub fn add(&mut self, node: T) -> NodeId {
        self.nodes.push(node);
        self.needs.push(Vec::new());
        self.nodes.len() - 1
    }

    pub fn require(&mut self, node: NodeId, first: impl IntoIterator<Item = NodeId>) {
        self.needs[node].extend(first);
    }

    pub fn nodes(&self) -> &[T] {
        &self.nodes
    }

    /// Marks `node` and all that it needs, however indirectly.
    pub fn ancestry(&self, node: NodeId) -> Vec<bool> {
        let mut marked = vec![false; self.nodes.len()];
        let mut open = vec![node];
        while let Some(next) = open.pop() {
            if !std::mem::replace(&mut marked[next], true) {
                open.extend(&self.needs[next]);
            }
        }
        marked
    }

    /// Nodes that wait for each other, each for the next and the last for the first.
    pub fn cycle(&self) -> Option<Vec<NodeId>> {
        let mut walk = self.walk();
        while let Some(node) = walk.start_next() {
            walk.succeed(node);
        }
        let mut trail = vec![
            walk.states
                .iter()
                .position(|state| *state != State::Succeeded)?,
        ];
        loop {
            let next = walk.waits_for(*trail.last()?).next()?;
            if let Some(start) = trail.iter().position(|&seen| seen == next) {
                return Some(trail.split_off(start));
            }
            trail.push(next);
        }
    }

    pub fn walk(&self) -> Walk<'_> {
        let mut followers = vec![Vec::new(); self.nodes.len()];
        for (node, needs) in self.needs.iter().enumerate() {
            for &first in needs {
                followers[first].push(node);
            }
        }
        Walk {
            needs: &self.needs,
            followers,
            unmet: self.needs.iter().map(Vec::len).collect(),
            ready: (0..self.nodes.len())
                .filter(|&node| self.needs[node].is_empty())
                .collect(),
            states: vec![State::Waiting; self.nodes.len()],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Waiting,
    Running,
    Succeeded,
    Failed,
    Skipped,
}

/// One pass over a graph.
#[derive(Debug)]
pub struct Walk<'a> {
    needs: &'a [Vec<NodeId>],
    followers: Vec<Vec<NodeId>>,
    unmet: Vec<usize>,
    ready: VecDeque<NodeId>,
    states: Vec<State>,
}

impl Walk<'_> {
    pub fn start_next(&mut self) -> Option<NodeId> {
        let node = self.ready.pop_front()?;
        self.states[node] = State::Running;
        Some(node)
    }

    pub fn succeed(&mut self, node: NodeId) {
        self.states[node] = State::Succeeded;
        for &follower in &self.followers[node] {
            self.unmet[follower] -= 1;
            if self.unmet[follower] == 0 {
                self.ready.push_back(follower);
            }
        }
    }

    /// Returns the nodes that can now never start.
    pub fn fail(&mut self, node: NodeId) -> Vec<NodeId> {
        self.states[node] = State::Failed;
        let mut skipped = Vec::new();
        let mut open = self.followers[node].clone();
        while let Some(follower) = open.pop() {
            if self.states[follower] == State::Waiting {
                self.states[follower] = State::Skipped;
                skipped.push(follower);
                open.extend(&self.followers[follower]);
            }
        }
        skipped.sort_unstable();
        skipped
    }

    /// What keeps `node` from starting.
    fn waits_for(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.needs[node]
            .iter()
            .copied()
            .filter(|&first| self.states[first] != State::Succeeded)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn graph(count: usize, edges: &[(NodeId, NodeId)]) -> Graph<()> {
        let mut graph = Graph::default();
        for _ in 0..count {
            graph.add(());
        }
        for &(node, first) in edges {
            graph.require(node, [first]);
        }
        graph
    }

    #[test]
    fn a_cycle_is_listed_without_the_nodes_that_lead_to_it() {
        assert_eq!(
            graph(4, &[(0, 1), (1, 2), (2, 3), (3, 1)]).cycle(),
            Some(vec![1, 2, 3])
        );
        assert_eq!(graph(3, &[(0, 1), (1, 2), (0, 2)]).cycle(), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_edge_is_respected_and_a_failure_skips_only_its_followers(
            pairs in prop::collection::vec((0..12usize, 0..12usize), 0..30),
            failing in 0..12usize,
        ) {
            let edges: Vec<_> = pairs.into_iter().filter(|(node, first)| node > first).collect();
            let graph = graph(12, &edges);
            let mut walk = graph.walk();
            while let Some(node) = walk.start_next() {
                prop_assert_eq!(walk.waits_for(node).count(), 0);
                if node == failing { drop(walk.fail(node)) } else { walk.succeed(node) }
            }
            for node in (0..12).filter(|&node| node != failing) {
                let expected = if graph.ancestry(node)[failing] { State::Skipped } else { State::Succeeded };
                prop_assert_eq!(walk.states[node], expected);
            }
        }
    }
}
