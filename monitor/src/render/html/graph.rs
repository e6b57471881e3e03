//! Draws a small directed graph from top to bottom, as SVG.

use itertools::Itertools;
use maud::{Markup, html};
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{DfsEvent, depth_first_search};
use rust_sugiyama::configure::Config;
use std::collections::HashSet;

pub const MAX_NODES: usize = 64;
const WIDTH: f64 = 236.0;
const HEIGHT: f64 = 46.0;
const GAP_ACROSS: f64 = 28.0;
const GAP_DOWN: f64 = 34.0;
/// Room for the edges that go round the side.
const MARGIN: f64 = 70.0;
/// Of a label that fits in a node.
const MAX_CHARACTERS: usize = 30;

pub struct Node {
    pub title: String,
    pub detail: String,
    /// CSS classes.
    pub class: String,
    /// The ID of the element that tells more.
    pub target: Option<String>,
    /// It is something that is waited for, and no thread or rank.
    pub is_round: bool,
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// From the waiting node to the one that it waits for.
    pub edges: Vec<(usize, usize)>,
}

impl Graph {
    /// None if there is no room for it.
    pub fn add(&mut self, node: Node) -> Option<usize> {
        (self.nodes.len() < MAX_NODES).then(|| self.nodes.push(node))?;
        Some(self.nodes.len() - 1)
    }

    /// The edges of a cycle stand out.
    pub fn draw(&self, description: &str) -> Markup {
        let mut graph = DiGraphMap::<usize, ()>::from_edges(&self.edges);
        (0..self.nodes.len()).for_each(|node| _ = graph.add_node(node));
        let components = petgraph::algo::kosaraju_scc(&graph);
        let in_cycle =
            |from, to| components.iter().any(|all| all.contains(&from) && all.contains(&to));
        let cells = cells(&graph);
        let columns = cells.iter().map(|it| it.0 + 1.0).fold(1.0, f64::max);
        let rows = cells.iter().map(|it| it.1 + 1.0).fold(1.0, f64::max);
        let places = cells
            .iter()
            .map(|(x, y)| (MARGIN + x * (WIDTH + GAP_ACROSS), 12.0 + y * (HEIGHT + GAP_DOWN)))
            .collect_vec();
        let (width, height) = (
            2.0 * MARGIN + columns * (WIDTH + GAP_ACROSS) - GAP_ACROSS,
            24.0 + rows * (HEIGHT + GAP_DOWN) - GAP_DOWN,
        );
        html! {
            div.graph {
                svg viewBox={ "0 0 " (width) " " (height) } style={ "max-width:" (width) "px;min-width:" (width / 2.0) "px" } role="group" aria-label=(description) {
                    @for (from, to, _) in graph.all_edges() {
                        @let (line, head) = arrow(places[from], places[to], width);
                        g.edge.cycle[in_cycle(from, to)] { path d=(line) {} polygon points=(head) {} }
                    }
                    @for (node, place) in self.nodes.iter().zip(&places) { (draw_node(node, *place)) }
                }
            }
        }
    }
}

/// Each node's column and row. Each cycle is broken at the edge that leads back up.
fn cells(graph: &DiGraphMap<usize, ()>) -> Vec<(f64, f64)> {
    let mut back = HashSet::new();
    let starts = graph.nodes().sorted_by_key(|it| {
        (graph.neighbors_directed(*it, petgraph::Incoming).next().is_some(), *it)
    });
    depth_first_search(graph, starts, |event| {
        if let DfsEvent::BackEdge(from, to) = event {
            back.insert((from, to));
        }
    });
    let edges = graph.all_edges().map(|(from, to, _)| (from, to)).filter(|it| !back.contains(it));
    let edges = edges.map(|(from, to)| (from as u32, to as u32)).collect_vec();
    let vertices = (0..graph.node_count() as u32).map(|id| (id, (0.5, 0.5))).collect_vec();
    let config = Config { vertex_spacing: 0.5, dummy_vertices: false, ..Config::default() };
    // The crate logs each of its steps.
    let quiet = tracing::subscriber::NoSubscriber::default();
    let parts = tracing::subscriber::with_default(quiet, || {
        rust_sugiyama::from_vertices_and_edges(&vertices, &edges, &config)
    });
    let (mut cells, mut left) = (vec![(0.0, 0.0); vertices.len()], 0.0);
    for (nodes, ..) in parts {
        let least = nodes.iter().map(|it| it.1.0).fold(f64::MAX, f64::min);
        let levels =
            nodes.iter().map(|it| it.1.1.abs()).sorted_by(f64::total_cmp).dedup().collect_vec();
        for (node, (x, y)) in &nodes {
            cells[*node] = (left + x - least, levels.partition_point(|it| *it < y.abs()) as f64);
        }
        left = nodes.iter().map(|(node, _)| cells[*node].0 + 1.0).fold(left, f64::max);
    }
    cells
}

/// The line and the head of an arrow between two nodes, by their top left corners.
fn arrow((x, y): (f64, f64), (to_x, to_y): (f64, f64), width: f64) -> (String, String) {
    let rows = (to_y - y) / (HEIGHT + GAP_DOWN);
    if (0.5..1.5).contains(&rows) {
        let (start, x, end) = (
            (x + WIDTH / 2.0, y + HEIGHT),
            to_x + WIDTH / 2.0 + ((x - to_x) / 8.0).clamp(-80.0, 80.0),
            to_y - 8.0,
        );
        let middle = (start.1 + end) / 2.0;
        let line = format!("M{},{} C{0},{middle} {x},{middle} {x},{end}", start.0, start.1);
        return (line, format!("{},{end} {},{end} {x},{to_y}", x - 5.0, x + 5.0));
    }
    // Any other would cross the nodes in between, so it goes round the nearer side, or to the right if it leads up.
    let centre = (x + to_x + WIDTH) / 2.0 - width / 2.0;
    let side = if centre.abs() < 1.0 { -rows.signum() } else { centre.signum() };
    let side = if rows == 0.0 { 1.0 } else { side };
    let edge = |left: f64| left + WIDTH / 2.0 + side * WIDTH / 2.0;
    let (from, tip, out) =
        (edge(x), edge(to_x), side * (side * edge(x)).max(side * edge(to_x)) + side * MARGIN);
    let (start, level, end) = (y + HEIGHT / 2.0 + 8.0, to_y + HEIGHT / 2.0 - 8.0, tip + side * 8.0);
    let line = format!("M{from},{start} C{out},{start} {out},{level} {end},{level}");
    (line, format!("{end},{} {end},{} {tip},{level}", level - 5.0, level + 5.0))
}

fn draw_node(node: &Node, (x, y): (f64, f64)) -> Markup {
    let shape = html! {
        title { (node.title) "\n" (node.detail) }
        rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx=(if node.is_round { HEIGHT / 2.0 } else { 5.0 }) {}
        text.name x=(x + WIDTH / 2.0) y=(y + 20.0) { (cut(&node.title)) }
        text.detail x=(x + WIDTH / 2.0) y=(y + 36.0) { (cut(&node.detail)) }
    };
    html! {
        @match &node.target {
            Some(target) => a class={ "node " (node.class) } href={ "#" (target) } { (shape) },
            None => g class={ "node " (node.class) } { (shape) },
        }
    }
}

fn cut(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some(_) => text.chars().take(MAX_CHARACTERS - 1).chain(['…']).collect(),
        None => text.into(),
    }
}

#[test]
fn fuzz_graph_layout_never_puts_two_nodes_in_one_place() {
    let make = |random: &mut crate::fuzz::Random| {
        let nodes = 1 + random.below(24);
        (
            nodes,
            Vec::from_iter(
                (0..random.below(2 * nodes)).map(|_| (random.below(nodes), random.below(nodes))),
            ),
        )
    };
    crate::fuzz::run(200, make, |(nodes, edges)| {
        let mut graph = DiGraphMap::<usize, ()>::from_edges(edges);
        (0..*nodes).for_each(|node| _ = graph.add_node(node));
        let cells = cells(&graph);
        assert!(
            cells.iter().array_combinations().all(|[a, b]| a.1 != b.1 || (a.0 - b.0).abs() > 0.99),
            "{cells:?}"
        );
        petgraph::algo::is_cyclic_directed(&graph)
    });
}
