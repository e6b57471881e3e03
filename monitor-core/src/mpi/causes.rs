//! Why a run hangs: where the waits of its ranks end.

use super::mismatches::Pairs;
use super::waits::{RankGraph, Role};
use crate::form::Form;
use crate::report::job::{HangCause, HangKind, Job};
use itertools::Itertools;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use std::collections::{HashMap, HashSet, VecDeque};

/// At most one of each kind, for a run in which every rank has stalled.
pub fn find<F: Form>(job: &Job<F>) -> Vec<HangCause> {
    let pairs = Pairs::of(job);
    let graph = RankGraph::of(job, &pairs);
    let ends = [
        (Role::Gone, HangKind::PeerGone),
        (Role::Stuck, HangKind::PeerStuck),
        (Role::Finalized, HangKind::PeerFinalized),
    ];
    let ends = ends.into_iter().filter_map(|(role, kind)| waits_ending_at(&graph, role, kind));
    let mismatches = blocking_mismatches(&graph, &pairs);
    let mut causes = Vec::from_iter(ends.chain(cycles(&graph, &mismatches)));
    causes.extend(mismatches);
    let by_kind = causes.into_iter().into_group_map_by(|cause| cause.kind).into_values();
    by_kind.filter_map(combined).sorted_by_key(|cause| cause.kind).collect()
}

/// A send may be meant for a later receive, if another rank could yet end the present one.
fn blocking_mismatches(graph: &RankGraph, pairs: &Pairs) -> Vec<HangCause> {
    let could_act = graph.could_act(&[Role::Unknown, Role::Stuck, Role::Gone]);
    let free = HashSet::<u32>::from_iter(
        graph.nodes.iter().zip(could_act).filter_map(|(node, can)| node.rank.filter(|_| can)),
    );
    let needs_proof = |kind| matches!(kind, HangKind::TagMismatch | HangKind::CommunicatorMismatch);
    let blocks =
        |it: &&HangCause| !needs_proof(it.kind) || !it.peers.iter().any(|rank| free.contains(rank));
    pairs.mismatches.iter().filter(blocks).cloned().collect()
}

/// The first is the example.
fn combined(causes: Vec<HangCause>) -> Option<HangCause> {
    let ranks = causes.iter().flat_map(|it| &it.ranks).copied().sorted().dedup().collect();
    let peers = causes.iter().flat_map(|it| &it.peers).copied().sorted().dedup().collect();
    Some(HangCause { ranks, peers, ..causes.into_iter().next()? })
}

/// The ranks that wait, directly or not, for a rank in this role.
fn waits_ending_at(graph: &RankGraph, role: Role, kind: HangKind) -> Option<HangCause> {
    let nodes = &graph.nodes;
    // A receive from any source is not held up by one sender, as long as another may yet act.
    let could_act = graph.could_act(match role {
        Role::Stuck => &[Role::Unknown],
        _ => &[Role::Unknown, Role::Stuck],
    });
    // Nor do the ranks that have finished explain it, if one that has not is stuck in turn.
    let has_way_out =
        |node: usize| could_act[node] || role == Role::Finalized && has_live_choice(graph, node);
    let is_held_up = Vec::from_iter((0..nodes.len()).map(|node| !has_way_out(node)));
    let waiters = graph.waiters();
    let mut pending = VecDeque::from_iter((0..nodes.len()).filter(|it| nodes[*it].role == role));
    let mut towards = vec![None; nodes.len()];
    let (mut ranks, mut peers, mut farthest) = (Vec::new(), Vec::new(), None);
    while let Some(node) = pending.pop_front() {
        let mut is_awaited = false;
        for &waiter in waiters[node].iter().filter(|it| is_held_up[**it]) {
            is_awaited = true;
            if towards[waiter].is_none() {
                towards[waiter] = Some(node);
                pending.push_back(waiter);
            }
        }
        match nodes[node].rank {
            Some(rank) if nodes[node].role == role => peers.extend(is_awaited.then_some(rank)),
            Some(rank) => {
                ranks.push(rank);
                farthest = Some(node);
            }
            None => {}
        }
    }
    let chain = std::iter::successors(Some(farthest?), |node| towards[*node]);
    let uncertain = chain.clone().any(|node| nodes[node].is_uncertain);
    let chain = chain.filter_map(|node| nodes[node].rank).collect();
    Some(HangCause { kind, ranks, peers, chain, uncertain, sent_tag: None, expected_tag: None })
}

/// Whether a wait for any of several ranks has one left that has not ended, and is not in that
/// very wait.
fn has_live_choice(graph: &RankGraph, choice: usize) -> bool {
    let nodes = &graph.nodes;
    let is_live = |node: &usize| match nodes[*node].role {
        Role::Finalized | Role::Gone => false,
        _ if nodes[*node].needs.is_empty() => true,
        _ => nodes[*node].needs.iter().any(|thread| nodes[*thread].needs != [choice]),
    };
    let node = &nodes[choice];
    node.role == Role::NeedsAny
        && node.rank.is_none()
        && node.needs.len() > 1
        && node.needs.iter().any(is_live)
}

/// The sets of ranks that wait only for each other, whatever the others do.
fn cycles(graph: &RankGraph, mismatches: &[HangCause]) -> Vec<HangCause> {
    let nodes = &graph.nodes;
    let could_act = graph.could_act(&[Role::Unknown, Role::Stuck]);
    let is_blocked = |node: &usize| !could_act[*node] && !nodes[*node].needs.is_empty();
    let needs = |node: usize| nodes[node].needs.iter().copied().filter(is_blocked);
    let edges =
        (0..nodes.len()).filter(is_blocked).flat_map(|it| needs(it).map(move |to| (it, to)));
    // Unlike petgraph's other search, this one does not recurse.
    let components = kosaraju_scc(&DiGraph::<(), (), usize>::from_edges(edges));
    let explained = mismatches.iter().filter(|it| it.kind != HangKind::OtherTagArrived);
    let explained = HashSet::<u32>::from_iter(explained.flat_map(|it| it.ranks.clone()));
    let cycles = components.into_iter().filter(|it| it.len() > 1).filter_map(|component| {
        let members = HashSet::<usize>::from_iter(component.iter().map(|it| it.index()));
        let ranks = members.iter().filter_map(|it| nodes[*it].rank).sorted().collect_vec();
        // Where a member has a choice that leads out of the cycle, the cause lies that way.
        let is_closed = |node: &usize| match nodes[*node].role {
            Role::NeedsAll => true,
            _ => needs(*node).all(|it| members.contains(&it)),
        };
        if !members.iter().all(is_closed) || ranks.iter().any(|it| explained.contains(it)) {
            return None;
        }
        let chain = shortest_cycle(graph, &members)?;
        let uncertain = chain.iter().any(|node| nodes[*node].is_uncertain);
        let chain = chain.into_iter().filter_map(|node| nodes[node].rank).collect();
        let kind = HangKind::Cycle;
        Some(HangCause {
            kind,
            ranks,
            peers: Vec::new(),
            chain,
            uncertain,
            sent_tag: None,
            expected_tag: None,
        })
    });
    cycles.sorted_by_key(|cycle| cycle.ranks.first().copied()).collect()
}

/// Through the lowest rank, and through another one too: a receive from any source is not shown
/// as waiting for its own rank. None if a lone rank waits for itself only in that way.
fn shortest_cycle(graph: &RankGraph, members: &HashSet<usize>) -> Option<Vec<usize>> {
    let nodes = &graph.nodes;
    let first = *members.iter().min()?;
    let mut pending = VecDeque::from([(first, false)]);
    let mut came_from = HashMap::new();
    while let Some(step @ (node, has_left)) = pending.pop_front() {
        for &next in nodes[node].needs.iter().filter(|it| members.contains(it)) {
            let names_itself = nodes[first].needs.contains(&node) && members.len() == 2;
            if next == first && (has_left || names_itself) {
                let back = std::iter::successors(Some(step), |it| came_from.get(it).copied());
                return Some(back.map(|it| it.0).collect_vec().into_iter().rev().collect());
            }
            let next = (next, has_left || nodes[next].rank.is_some());
            if next.0 != first && !came_from.contains_key(&next) {
                came_from.insert(next, step);
                pending.push_back(next);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests;
