//! A flame graph of blame, with the locks at the top and the innermost functions at the bottom.

use crate::render::types::Ranking;
use crate::render::{stack_text, words};
use itertools::Itertools;
use maud::{Markup, html};

const MAX_DEPTH: usize = 40;
/// Of the whole. A narrower frame could not be seen.
const MIN_SHARE: f64 = 0.004;

/// The rest of a path, outermost first, and its seconds.
type Path<'a> = (&'a [String], f64);

pub fn section(ranking: &Ranking) -> Markup {
    let paths = ranking.blame.iter().map(|row| {
        let functions =
            stack_text::significant(&row.stack).into_iter().rev().map(|frame| frame.name());
        ([row.lock.clone()].into_iter().chain(functions).take(MAX_DEPTH).collect_vec(), row.seconds)
    });
    let paths = paths.collect_vec();
    let paths = paths.iter().map(|(path, seconds)| (&path[..], *seconds)).collect_vec();
    let total = seconds(&paths);
    html! {
        @if total > 0.0 && total.is_finite() {
            section {
                h2 { "Who caused the waiting" }
                p.quiet {
                    "Each lock, and below it the calls of the threads that held it. A wider bar made others wait longer. Estimated from samples."
                }
                div.flame { (level(&paths, total, true)) }
            }
        }
    }
}

fn seconds(paths: &[Path]) -> f64 {
    paths.iter().map(|it| it.1).sum()
}

fn level(paths: &[Path], total: f64, is_top: bool) -> Markup {
    let parts = paths
        .iter()
        .filter_map(|(path, time)| path.split_first().map(|(name, rest)| (name, (rest, *time))));
    let parts =
        parts.into_group_map().into_iter().filter(|(_, below)| seconds(below) >= total * MIN_SHARE);
    html! {
        div.level {
            @for (name, below) in parts.sorted_by(|a, b| seconds(&b.1).total_cmp(&seconds(&a.1)).then(a.0.cmp(b.0))) {
                @let (time, percent) = (seconds(&below), 100.0 * seconds(&below) / total);
                div style=(format!("width:{:.2}%", 100.0 * time / seconds(paths))) {
                    div.bar.lock[is_top] title=(format!("{name}: {}, {percent:.0}%", words::seconds(time))) {
                        (name) " " span { (format!("{percent:.0}%")) }
                    }
                    (level(&below, total, false))
                }
            }
        }
    }
}
