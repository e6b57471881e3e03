//! Spreads "can act" through a graph in which each node needs some number of its successors.

use petgraph::Direction::Incoming;
use petgraph::graphmap::{DiGraphMap, NodeTrait};
use std::collections::HashMap;

/// `seeds` are tried in order. Each node gets the first at which `needed` of its successors are
/// reached; one that needs none gets the first seed. Nodes that are never reached are left out.
pub fn solve<N: NodeTrait, E>(
    graph: &DiGraphMap<N, E>,
    needed: impl Fn(N) -> usize,
    seeds: &[N],
) -> HashMap<N, N> {
    let mut missing: HashMap<N, usize> = graph.nodes().map(|node| (node, needed(node))).collect();
    let mut ready = Vec::from_iter(missing.iter().filter(|it| *it.1 == 0).map(|it| *it.0));
    let mut reached = HashMap::new();
    for seed in seeds {
        ready.push(*seed);
        while let Some(node) = ready.pop() {
            reached.insert(node, *seed);
            for waiter in graph.neighbors_directed(node, Incoming) {
                if let Some(count @ 1..) = missing.get_mut(&waiter) {
                    *count -= 1;
                    ready.extend((*count == 0).then_some(waiter));
                }
            }
        }
    }
    reached
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn it_agrees_with_repeated_passes(
            edges in prop::collection::vec((2..10usize, 0..10usize), 0..24),
            needed in prop::collection::vec(1..3usize, 10),
        ) {
            let graph = DiGraphMap::<usize, ()>::from_edges(edges);
            let mut expected = HashMap::new();
            for seed in [0, 1] {
                expected.insert(seed, seed);
                for node in (0..10).flat_map(|_| graph.nodes()) {
                    if graph.neighbors(node).filter(|it| expected.contains_key(it)).count() >= needed[node] {
                        expected.entry(node).or_insert(seed);
                    }
                }
            }
            prop_assert_eq!(solve(&graph, |node| needed[node], &[0, 1]), expected);
        }
    }
}
