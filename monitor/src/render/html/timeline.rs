//! Waiting over time, by lock.

use crate::render::types::{Moment, Ranking};
use crate::render::{ranking_text, words};
use itertools::Itertools;
use maud::{Markup, html};

const MAX_LOCKS: usize = 8;
const MAX_STEPS: usize = 240;
const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 160.0;

/// A lock's name, and the seconds waited for it in each step.
type Series = (String, Vec<f64>);

pub fn of_ranking(ranking: &Ranking) -> Markup {
    let locks = ranking.locks.iter().filter(|it| !it.wait_timeline.is_empty());
    let series = locks.map(|it| (it.label.name.clone(), it.wait_timeline.clone())).collect();
    let ends = ["start".into(), format!("after {}", words::seconds(ranking.recorded_seconds))];
    html! {
        (chart(series, ranking.timeline_step_seconds, ends))
        section { @for lines in ranking_text::tables(ranking) {
            @if let Some((title, rows)) = lines.split_first() {
                h2 { (title) } @if !rows.is_empty() { pre.card { (rows.join("\n")) } }
            }
        } }
    }
}

pub fn of_history(moments: &[Moment]) -> Markup {
    let steps = moments
        .iter()
        .map(|it| it.seconds_before as usize)
        .max()
        .map_or(0, |it| it.min(MAX_STEPS - 1) + 1);
    let locks = moments
        .iter()
        .into_group_map_by(|it| (&it.lock, &it.lock_id))
        .into_iter()
        .sorted_by_key(|it| it.0);
    let series = locks.map(|((name, _), moments)| {
        let mut waited = vec![0.0; steps];
        for it in moments.iter().filter(|it| (it.seconds_before as usize) < steps) {
            // A wait that has not ended shows only in the length of the queue.
            waited[steps - 1 - it.seconds_before as usize] +=
                it.wait_seconds.max(it.waiters as f64);
        }
        (name.clone(), waited)
    });
    chart(series.collect(), 1.0, [format!("{steps} s before"), "the finding".into()])
}

fn chart(mut series: Vec<Series>, step: f64, [start, end]: [String; 2]) -> Markup {
    series.sort_by(|one, other| other.1.iter().sum::<f64>().total_cmp(&one.1.iter().sum()));
    series.truncate(MAX_LOCKS);
    let steps = series.iter().map(|it| it.1.len().min(MAX_STEPS)).max().unwrap_or(0);
    let waiters =
        |lock: usize, at: usize| series[lock].1.get(at).map_or(0.0, |seconds| seconds / step);
    let below = |lock: usize, at: usize| (0..lock).map(|it| waiters(it, at)).sum::<f64>();
    let peak = (0..steps).map(|at| below(series.len(), at)).fold(0.0, f64::max);
    let width = WIDTH / steps as f64;
    html! {
        @if peak > 0.0 && peak.is_finite() {
            section {
                h2 { "Waiting over time" }
                p.quiet {
                    "How many threads waited for each lock, on average over " (words::seconds(step)) ". The top is " (format!("{peak:.2}")) " threads."
                }
                svg.chart viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label="Waiting threads over time" {
                    @for (lock, at) in (0..series.len()).cartesian_product(0..steps).filter(|(lock, at)| waiters(*lock, *at) > 0.0) {
                        @let height = HEIGHT * waiters(lock, at) / peak;
                        rect class={ "g g" (lock) } x=(format!("{:.1}", at as f64 * width)) y=(format!("{:.1}", HEIGHT * (1.0 - below(lock, at) / peak) - height))
                            width=(format!("{:.1}", width * 0.9)) height=(format!("{height:.1}")) {
                                title { (series[lock].0) ": " (format!("{:.2}", waiters(lock, at))) }
                            }
                    }
                }
                p.axis.quiet { span { (start) } span { (end) } }
                ul.legend {
                    @for (index, (name, _)) in series.iter().enumerate() {
                        li { span class={ "swatch g g" (index) } {} " " (name) }
                    }
                }
            }
        }
    }
}
