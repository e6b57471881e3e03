//! Incidents in words.

use super::{Head, Incident};
use crate::render::escape::printable;
use crate::render::job_record::{self, Saved};
use crate::render::types::{Moment, Report};
use crate::render::words;
use itertools::Itertools;
use std::cmp::Reverse;

const SECONDS_PER_ROW: u64 = 10;
const LOCKS_PER_ROW: usize = 3;

pub fn list(heads: &[Head]) -> String {
    let line = |it: &Head| {
        printable(&format!("{}  {:<14}  {:<10}  {}", it.id, it.kind, it.target, it.summary)) + "\n"
    };
    heads.iter().map(line).collect()
}

pub fn render(incident: &Incident, all_threads: bool) -> String {
    if incident.head.job.is_some() {
        return of_job(&incident.head, &incident.report, all_threads);
    }
    let heading = heading(&incident.head);
    let safe = |lines: &[String]| lines.iter().map(|line| printable(line) + "\n").collect();
    let report = crate::render::text::render(&incident.report, all_threads);
    [safe(&heading), report, safe(&history(&incident.history))].join("\n")
}

pub fn of_job(head: &Head, report: &Report, all_threads: bool) -> String {
    let heading = String::from_iter(heading(head).iter().map(|line| printable(line) + "\n"));
    match report.processes.is_empty() {
        true => heading,
        false => heading + "\n" + &crate::render::text::render(report, all_threads),
    }
}

/// Where and when it was saved, and why. The lines are not yet safe to print.
pub fn heading(head: &Head) -> Vec<String> {
    let Head { id, target, node, kernel, monitor, opened, cleared, .. } = head;
    if let Some(record) = &head.job {
        return job_record::saved(record, &Saved { node, at: opened, cleared: cleared.as_deref() });
    }
    let end = cleared.as_ref().map_or("not seen to clear".into(), |at| format!("cleared {at}"));
    vec![
        format!("Incident {id}: {target} on {node} (Linux {kernel}, lockmon {monitor})"),
        format!("Opened {opened}, {end}"),
    ]
}

fn history(moments: &[Moment]) -> Vec<String> {
    if moments.is_empty() {
        return vec!["No thread was seen to wait for a lock in the minute before.".into()];
    }
    let row = |[ago, waits, waited, queue, oldest]: [&str; 5], lock: &str| {
        format!("  {ago:>9} {waits:>8} {waited:>8} {queue:>8} {oldest:>8}  {lock}")
    };
    let mut lines = vec!["The minute before".into()];
    lines.push(row(["before", "waits", "waited", "queue", "oldest"], "lock"));
    let periods = moments.iter().into_group_map_by(|it| it.seconds_before / SECONDS_PER_ROW);
    for (period, moments) in periods.into_iter().sorted_by_key(|(period, _)| Reverse(*period)) {
        let locks = moments.into_iter().into_grouping_map_by(|it| (&it.lock, &it.lock_id));
        let locks = locks.fold(Moment::default(), |sum, _, it| Moment {
            waits: sum.waits.saturating_add(it.waits),
            wait_seconds: sum.wait_seconds + it.wait_seconds,
            waiters: sum.waiters.max(it.waiters),
            oldest_wait_seconds: sum.oldest_wait_seconds.max(it.oldest_wait_seconds),
            ..sum
        });
        let weight = |it: &Moment| it.wait_seconds + it.oldest_wait_seconds;
        let locks = locks.into_iter().sorted_by(|a, b| weight(&b.1).total_cmp(&weight(&a.1)));
        let end = period * SECONDS_PER_ROW;
        for ((lock, _), sum) in locks.take(LOCKS_PER_ROW) {
            let cells = [
                format!("{}-{end} s", end.saturating_add(SECONDS_PER_ROW)),
                sum.waits.to_string(),
                words::seconds(sum.wait_seconds),
                sum.waiters.to_string(),
                words::seconds(sum.oldest_wait_seconds),
            ];
            lines.push(row(cells.each_ref().map(String::as_str), lock));
        }
    }
    lines
}
