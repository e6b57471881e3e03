//! A job's ranks as a grid, coloured by group, and which group waits for which.

use super::graph::{Graph, Node};
use crate::render::job_text::calls::Calls;
use crate::render::job_text::{self};
use crate::render::types::{Job, Rank};
use crate::render::{subjects, words};
use itertools::Itertools;
use maud::{Markup, html};
use monitor_core::mpi::groups;
use monitor_core::mpi::waits::Collectives;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

/// The style sheet has so many colours. Further groups share a grey one.
const COLOURS: usize = 8;
const MAX_GROUPS: usize = 24;
const MAX_CELLS: usize = 1 << 15;
/// Up to so many ranks, each cell has room for its number.
const MAX_NUMBERED: usize = 512;

pub fn section(id: &str, job: &Job, outliers: &[u32]) -> Markup {
    let named = job
        .causes
        .iter()
        .flat_map(|it| it.chain.iter().take(2))
        .copied()
        .take(COLOURS)
        .collect_vec();
    let mut groups = groups::by_peers(job, &named, COLOURS);
    groups.sort_by_key(|all| (!named.contains(&all[0].rank), Reverse(all.len()), all[0].rank));
    let hidden: usize = groups.split_off(groups.len().min(MAX_GROUPS)).iter().map(Vec::len).sum();
    groups.sort_by_key(|all| all[0].rank);
    let group_of: HashMap<_, _> = groups
        .iter()
        .enumerate()
        .flat_map(|(index, all)| all.iter().map(move |it| (it.rank, index)))
        .collect();
    let (calls, gone) = (Calls::of(job), groups::gone(job));
    let rows = groups.iter().map(|group| job_text::places(group, &calls)).collect_vec();
    let graph = waits(id, job, &groups, &rows, &group_of, &gone);
    let cells = job
        .ranks
        .iter()
        .map(|it| (it.rank, Some(&it.node)))
        .merge(gone.iter().map(|it| (*it, None)));
    let is_numbered = job.ranks.len() <= MAX_NUMBERED;
    html! {
        h2 { "The ranks" }
        p.quiet {
            "Ranks of one colour are in the same place." @if !outliers.is_empty() {
                " An outline marks those that differ from the rest, or hold them up."
            }
        }
        div.grid.numbered[is_numbered] role="img" aria-label="The ranks by group, as the list below has them" {
            @for (rank, node) in cells.take(MAX_CELLS) {
                @let group = group_of.get(&rank);
                a class={ (colour(group.copied())) @if outliers.binary_search(&rank).is_ok() { " outlier" } }
                    href=[group.map(|it| format!("#{id}-g{it}"))] tabindex="-1"
                    title={ "rank " (rank) @match node { Some(node) => { " on " (node) }, None => ", gone" } } {
                        @if is_numbered { (rank) }
                    }
            }
        }
        @if !graph.edges.is_empty() {
            h2 { "Who waits for whom" }
            p.quiet { "An arrow leads to the ranks that must act first. Red arrows form a cycle." }
            (graph.draw("Which ranks wait for which"))
        }
        @for (index, (group, rows)) in groups.iter().zip(&rows).enumerate() {
            details.card id={ (id) "-g" (index) } open[index < COLOURS] {
                summary {
                    span class={ "swatch " (colour(Some(index))) } {}
                    " " strong { (name(group)) }
                    " " span.quiet { "on " (words::list(group.iter().map(|it| &it.node).unique(), 4)) }
                }
                ul.stack {
                    @for row in rows { li { (row) } }
                    @if let Some(cause) = &group[0].cause {
                        li { "Rank " (group[0].rank) " is " (cause) "." }
                    }
                }
            }
        }
        @if hidden > 0 {
            p.quiet { (words::count(hidden, "more rank")) " in smaller groups; --json has them all." }
        }
    }
}

fn colour(group: Option<usize>) -> String {
    group.filter(|it| *it < COLOURS).map_or("g".into(), |it| format!("g g{it}"))
}

fn name(group: &[&Rank]) -> String {
    subjects::ranks(&group.iter().map(|rank| rank.rank).collect_vec())
}

fn waits(
    id: &str,
    job: &Job,
    groups: &[Vec<&Rank>],
    rows: &[Vec<String>],
    group_of: &HashMap<u32, usize>,
    gone: &[u32],
) -> Graph {
    let (mut graph, collectives) = (Graph::default(), Collectives::of(job));
    for (index, (group, rows)) in groups.iter().zip(rows).enumerate() {
        let detail = rows
            .first()
            .and_then(|row| row.split(" <").next()?.split(", which").next())
            .unwrap_or_default()
            .trim()
            .into();
        graph.add(Node {
            title: name(group),
            detail,
            class: colour(Some(index)),
            target: Some(format!("{id}-g{index}")),
            is_round: false,
        });
    }
    let exited = (!gone.is_empty()).then(|| {
        graph.add(Node {
            title: subjects::ranks(gone),
            detail: "gone".into(),
            class: "culprit".into(),
            target: None,
            is_round: false,
        })
    });
    let node_of = |rank: u32| {
        group_of
            .get(&rank)
            .copied()
            .or_else(|| gone.binary_search(&rank).ok().and(exited.flatten()))
    };
    let mut edges = BTreeSet::new();
    for (index, group) in groups.iter().enumerate() {
        let threads = || group.iter().flat_map(|rank| &rank.threads);
        let peers = threads().flat_map(|it| &it.transfers).filter_map(|it| it.peer?.number());
        let calls = threads()
            .filter(|it| it.transfers.is_empty())
            .filter_map(|it| it.call.as_ref().zip(it.communicator.as_ref()));
        let absent = calls
            .dedup()
            .take(MAX_GROUPS)
            .filter_map(|(call, communicator)| collectives.absent(call, communicator))
            .flatten();
        edges.extend(peers.chain(absent).filter_map(node_of).map(|to| (index, to)));
    }
    Graph { edges: edges.into_iter().collect(), ..graph }
}
