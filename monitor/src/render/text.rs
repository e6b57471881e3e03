//! A whole report in words.

use super::escape::printable;
use super::ranking_text::tables;
use super::types::{Group, Ranking, Report};
use super::{core_text, finding_text, job_text, stack_text, subjects, words};
use itertools::Itertools;
use monitor_core::outlook::Outlook;
use std::collections::BTreeSet;

const MAX_FINDINGS: usize = 10;
const MAX_GROUPS: usize = 15;
const NOTABLE_WAITERS: f64 = 0.1;

/// `all_threads`: list every thread's whole stack, even when a finding explains the trouble.
pub fn render(report: &Report, all_threads: bool) -> String {
    let mut sections: Vec<Vec<String>> =
        report.findings.iter().take(MAX_FINDINGS).map(finding_text::lines).collect();
    let is_clear = report.findings.is_empty() && report.jobs.is_empty();
    if is_clear {
        sections.push(vec![all_clear(report)]);
    } else if report.findings.len() > MAX_FINDINGS {
        sections.push(vec![format!(
            "{} more findings; --json has them all.",
            report.findings.len() - MAX_FINDINGS
        )]);
    }
    sections.extend(report.core.iter().flat_map(|core| core_text::sections(report, core)));
    sections.extend(job_text::sections(report));
    if let Some(ranking) = &report.contention {
        sections.extend(tables(ranking));
    }
    let has_held_locks = report.core.as_ref().is_some_and(|core| !core.held.is_empty());
    if all_threads || is_clear && report.contention.is_none() && !has_held_locks {
        sections.push(thread_lines(report, all_threads));
    } else if report.contention.is_none() && report.jobs.is_empty() {
        sections.push(other_threads(report));
    }
    sections.push(report.notes.iter().map(|note| format!("Note: {note}")).collect());
    let sections = sections.into_iter().filter(|lines| !lines.is_empty());
    sections
        .map(|lines| lines.iter().map(|line| printable(line) + "\n").collect::<String>())
        .join("\n")
}

/// A ranking by itself, to follow a report that has none.
pub fn render_ranking(ranking: &Ranking) -> String {
    let tables = tables(ranking).into_iter().filter(|lines| !lines.is_empty());
    let lines = tables.flat_map(|lines| [String::new()].into_iter().chain(lines));
    lines.map(|line| printable(&line) + "\n").collect()
}

pub fn all_clear(report: &Report) -> String {
    let unreadable = report.processes.iter().filter(|process| process.unreadable).collect_vec();
    if !unreadable.is_empty() {
        let processes = words::list(unreadable.iter().map(|it| subjects::process(it)), 2);
        return format!("UNKNOWN  {processes}  reading its memory blocks, so no lock can be seen");
    }
    if let Some(headline) = report.core.as_ref().and_then(|core| core_text::headline(report, core))
    {
        return headline;
    }
    let named = report.processes.iter().filter(|process| !process.followed);
    let processes = words::list(named.map(subjects::process), 2);
    let limit = words::seconds(report.long_hold_seconds);
    let detail = if !report.threads.is_empty() && report.threads.iter().all(|group| group.stopped) {
        format!("every thread is {}", report.threads[0].doing)
    } else {
        format!("no thread was found blocked on a lock for {limit}")
    };
    let count = |outlooks: &[Outlook]| {
        let groups = report
            .threads
            .iter()
            .filter(|it| !it.stopped && it.outlook.is_some_and(|it| outlooks.contains(&it)));
        groups.map(|group| group.tids.len()).sum::<usize>()
    };
    let (unknown, closed) =
        (count(&[Outlook::Unknown]), count(&[Outlook::SignalOnly, Outlook::Never]));
    match report.contention.as_ref().map(Ranking::mean_waiters) {
        // That can be why the program is slow, so the locks are not ruled out.
        Some(mean) if mean >= NOTABLE_WAITERS => format!(
            "CONTENTION ONLY  {processes}  {detail}, but on average {mean:.1} threads waited for one"
        ),
        _ if report.core.is_some() => format!(
            "NO FINDING  {processes}  the core proves no hang, but it is one instant of one process, so a hang is not ruled out"
        ),
        _ if unknown > 0 => format!(
            "NO FINDING  {processes}  but the waits of {} were not understood, so a hang is not ruled out",
            words::count(unknown, "thread")
        ),
        _ if closed > 0 => format!(
            "NO FINDING  {processes}  only a signal can end the waits of {}, which is normal if the program is idle",
            words::count(closed, "thread")
        ),
        _ => format!("NO LOCK IS AT FAULT  {processes}  {detail}"),
    }
}

fn other_threads(report: &Report) -> Vec<String> {
    let involved = report.findings.iter().flat_map(|it| it.culprits.iter().chain(&it.victims));
    let held = report
        .core
        .iter()
        .flat_map(|it| &it.held)
        .flat_map(|it| it.holders.iter().chain(&it.waiters));
    let involved: BTreeSet<u32> = involved.chain(held).map(|thread| thread.id.tid).collect();
    let others = |group: &Group| group.tids.iter().filter(|tid| !involved.contains(tid)).count();
    let all: usize = report.threads.iter().map(others).sum();
    let idle: usize = report.threads.iter().filter(|group| group.idle).map(others).sum();
    let line = format!("{}, {idle} idle; --threads lists them.", words::count(all, "other thread"));
    Vec::from_iter((all > 0).then_some(line))
}

fn thread_lines(report: &Report, in_full: bool) -> Vec<String> {
    let (groups, frames) = if in_full { (usize::MAX, 10_000) } else { (MAX_GROUPS, 6) };
    let mut lines = Vec::new();
    for group in report.threads.iter().take(groups) {
        let (shortest, longest) =
            (words::seconds(group.seconds.0), words::seconds(group.seconds.1));
        let age = match group.seconds.1 {
            0.0 => String::new(),
            _ if shortest == longest => format!(", for {longest}"),
            _ => format!(", for {shortest} to {longest}"),
        };
        let process =
            if report.processes.len() > 1 { format!(" in {}", group.pid) } else { String::new() };
        let who = format!("{} ({})", words::list(&group.tids, 3), words::list(&group.names, 2));
        lines.push(format!(
            "  {}{process}: {}{age}",
            words::count(group.tids.len(), "thread"),
            group.doing
        ));
        let stack = group.stack.as_ref().map(|stack| stack_text::line_with_call(stack, frames));
        lines.push(format!("      {who} in {}", stack.unwrap_or("an unknown stack".into())));
        lines.extend(
            group
                .awaits
                .iter()
                .take(if in_full { usize::MAX } else { 2 })
                .map(|it| format!("      needs {it}")),
        );
        lines.extend(match group.outlook.filter(|_| !group.stopped) {
            Some(Outlook::Stopped) => {
                Some("      The chain of waits ends at a stopped process.".into())
            }
            Some(Outlook::Unknown) => Some("      Who can end this wait is unknown.".into()),
            Some(Outlook::SignalOnly | Outlook::Never) if report.findings.is_empty() => {
                Some("      Only a signal can end this wait.".into())
            }
            _ => None,
        });
    }
    let hidden = report.threads.len().saturating_sub(groups);
    lines.extend((hidden > 0).then(|| format!("  {hidden} more groups; --threads lists them.")));
    lines
}
