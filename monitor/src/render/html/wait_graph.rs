//! A finding's threads and what they wait for, as a picture.

use super::graph::{Graph, Node};
use super::threads::{self, Card, Role};
use crate::render::types::{Finding, ThreadFacts};
use crate::render::{locks, words};
use itertools::Itertools;
use maud::{Markup, html};
use monitor_core::observation::lock::Presence;
use std::collections::HashMap;

/// Each may add a node for what it waits for.
const MAX_GROUPS: usize = 24;

pub fn section(finding: &Finding, cards: &[Card]) -> Markup {
    // Victims that wait for the same thing, and hold the same, are one node.
    let key = |card: &&Card| {
        let thread = card.threads[0];
        let held = thread.holds.iter().map(|it| it.lock.id.clone()).collect_vec();
        let wanted = thread
            .wants
            .as_ref()
            .map_or(thread.doing.clone(), |it| it.lock.id.clone().or(Some(it.lock.name.clone())));
        ((card.role == Role::Culprit).then(|| card.id.clone()), held, wanted)
    };
    let shown = cards.iter().filter(|it| matches!(it.role, Role::Culprit | Role::Victim));
    let groups = shown.clone().into_group_map_by(key);
    let groups = shown.map(|card| key(&card)).unique().map(|key| &groups[&key]).collect_vec();
    let mut graph = Graph::default();
    let drawn = groups.iter().take(MAX_GROUPS).filter_map(|cards| {
        let threads = cards.iter().flat_map(|card| card.threads.iter().copied()).collect_vec();
        Some((graph.add(thread_node(cards[0], &threads))?, threads))
    });
    let drawn = drawn.collect_vec();
    add_locks(&mut graph, finding, &drawn);
    add_other_waits(&mut graph, finding, &drawn);
    html! {
        @if !graph.edges.is_empty() {
            h2 { "Who waits for whom" }
            p.quiet {
                "An arrow leads from a thread to what it waits for, and on to the thread that has it. Red marks the cause. "
                "Choose a thread to see its stack."
                @if groups.len() > MAX_GROUPS {
                    " " (words::count(groups.len() - MAX_GROUPS, "more group")) " of threads are only listed below."
                }
            }
            (graph.draw("The wait graph"))
        }
    }
}

fn thread_node(card: &Card, threads: &[&ThreadFacts]) -> Node {
    let first = threads[0];
    let site = |thread: &&ThreadFacts| {
        threads::site(thread.stack.as_deref()).map(|frame| format!("in {}", frame.name()))
    };
    let is_gone = first
        .holds
        .iter()
        .any(|it| matches!(it.presence, Presence::Exited | Presence::InForkParent));
    let detail = match threads.iter().map(site).all_equal_value() {
        _ if is_gone => "no longer exists here".into(),
        Ok(site) => site.unwrap_or_default(),
        Err(_) => "in several places".into(),
    };
    let title = match threads {
        [only] => format!("thread {} {}", only.id.tid, only.name),
        all => words::count(all.len(), "thread"),
    };
    let class = if card.role == Role::Culprit { "culprit" } else { "victim" };
    Node { title, detail, class: class.into(), target: Some(card.id.clone()), is_round: false }
}

fn add_locks(graph: &mut Graph, finding: &Finding, drawn: &[(usize, Vec<&ThreadFacts>)]) {
    for (lock, name) in
        finding.locks.iter().zip(locks::names_in(finding)).take(super::graph::MAX_NODES)
    {
        let with = |test: &dyn Fn(&ThreadFacts) -> bool| {
            drawn.iter().filter(|it| test(it.1[0])).map(|it| it.0).collect_vec()
        };
        let waiters =
            with(&|thread| thread.wants.as_ref().is_some_and(|it| it.lock.is(&lock.label)));
        let holders = with(&|thread| thread.holds.iter().any(|it| it.lock.is(&lock.label)));
        let kind = locks::python_class(lock.label.kind).unwrap_or(lock.label.kind.word());
        let detail = if lock.unknown_holders > 0 { "its holder is unknown" } else { kind }.into();
        let class = if holders.is_empty() { "awaited culprit" } else { "awaited" }.into();
        if let Some(node) = (!waiters.is_empty())
            .then(|| graph.add(Node { title: name, detail, class, target: None, is_round: true }))
            .flatten()
        {
            graph.edges.extend(
                waiters
                    .into_iter()
                    .map(|it| (it, node))
                    .chain(holders.into_iter().map(|it| (node, it))),
            );
        }
    }
}

fn add_other_waits(graph: &mut Graph, finding: &Finding, drawn: &[(usize, Vec<&ThreadFacts>)]) {
    let mut nodes = HashMap::new();
    let others = drawn.iter().filter(|(_, threads)| threads[0].wants.is_none());
    for (from, thread, doing) in
        others.filter_map(|(from, all)| Some((*from, all[0], all[0].doing.as_ref()?)))
    {
        let can_end = |it: &&ThreadFacts| {
            thread.needs.threads.contains(&it.id.tid)
                || thread.needs.processes.contains(&it.id.pid) && it.id != thread.id
        };
        let is_culprit = |node: usize| graph.nodes[node].class == "culprit";
        let wakers =
            drawn.iter().filter(|(node, all)| is_culprit(*node) && all.iter().any(can_end));
        let mut wakers = wakers.map(|it| it.0).collect_vec();
        if wakers.is_empty()
            && finding.culprits.len() == 1
            && thread.needs.processes.contains(&thread.id.pid)
            && is_culprit(from)
        {
            wakers.push(from);
        }
        let (title, detail) = (
            doing.clone(),
            if wakers.is_empty() && is_culprit(from) { "what the holder is doing" } else { "" }
                .into(),
        );
        let node = || Node { title, detail, class: "awaited".into(), target: None, is_round: true };
        if let Some(node) =
            *nodes.entry((doing, wakers.clone())).or_insert_with(|| graph.add(node()))
        {
            graph
                .edges
                .extend([(from, node)].into_iter().chain(wakers.into_iter().map(|it| (node, it))));
        }
    }
}
