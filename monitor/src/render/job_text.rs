//! Jobs in words: ranks folded into groups, and the verdict on them.

pub mod calls;

use self::calls::Calls;
use super::types::{Finding, Job, Rank, RankThread, Report};
use super::{stack_text, subjects, words};
use itertools::Itertools;
use monitor_core::mpi::groups;
use monitor_core::report::finding::Kind;
use monitor_core::report::job::{JobStatus, RankState, Step};
use std::cmp::Reverse;

const MAX_GROUPS: usize = 8;
const MAX_THREADS: usize = 4;
const MAX_STEPS: usize = 6;
/// How many of the ranks that the causes name get a row of their own, where not every rank can.
const MAX_NAMED: usize = 4;
/// A longer call does not widen the column.
const MAX_CALL_WIDTH: usize = 48;

/// The evidence of an `mpi_hang` or a `cpu_confinement`.
pub fn evidence(finding: &Finding) -> Vec<String> {
    let mut lines = match &finding.batch.mpi {
        Some(job) => rank_lines(job, finding.batch.outliers.as_deref().unwrap_or_default()),
        None => starved_lines(finding),
    };
    lines.extend(finding.verdict.explanation.iter().map(|sentence| format!("  {sentence}")));
    lines
}

/// A section for each job that no finding speaks of, and one for the nodes that were not heard.
pub fn sections(report: &Report) -> Vec<Vec<String>> {
    let jobs = not_hung(report).take(MAX_GROUPS).map(lines);
    jobs.chain(silent_nodes(report).map(|line| vec![line])).collect()
}

pub fn not_hung(report: &Report) -> impl Iterator<Item = &Job> {
    let hung = report.findings.iter().filter(|it| it.kind == Kind::MpiHang);
    let hung = hung.filter_map(|it| Some(&it.batch.mpi.as_ref()?.key)).collect_vec();
    report.jobs.iter().filter(move |job| !hung.contains(&&job.key))
}

pub fn silent_nodes(report: &Report) -> Option<String> {
    let nodes = (!report.silent_nodes.is_empty()).then(|| words::list(&report.silent_nodes, 8))?;
    Some(format!("PARTIAL  {nodes} did not answer; what runs there is unknown"))
}

/// A job that is not known to hang.
pub fn lines(job: &Job) -> Vec<String> {
    let (headline, reason) = status(job);
    let computing = if let JobStatus::Computing(ranks) = job.status() { ranks } else { Vec::new() };
    [vec![headline], rank_lines(job, &computing), vec![format!("  {reason}")]].concat()
}

/// The headline and the reason for it.
pub fn status(job: &Job) -> (String, String) {
    let say = |ranks: &[u32], what: &str| format!("{} {what}", subjects::ranks_are(ranks));
    let waits = job.ranks.iter().any(|rank| rank.state.waits_in_mpi());
    let awaited = if waits { ", and being waited for" } else { "" };
    let status = job.status();
    let (verdict, reason) = match &status {
        JobStatus::Debugged(ranks) => ("NO MPI HANG", say(ranks, "under a debugger")),
        JobStatus::Suspended => ("NO MPI HANG", "The job is suspended".into()),
        JobStatus::Computing(ranks) => {
            ("NO MPI HANG", say(ranks, &format!("computing outside MPI{awaited}")))
        }
        JobStatus::Progressing => {
            ("NO MPI HANG", "MPI calls are completing, or moving data".into())
        }
        JobStatus::Sleeping(ranks) => {
            ("NO MPI HANG", say(ranks, &format!("outside MPI, mostly asleep{awaited}")))
        }
        JobStatus::NoneWaiting => ("NO MPI HANG", "No rank seen is waiting in MPI".into()),
        JobStatus::StalledInPart => {
            let stall = words::seconds(job.stall_seconds);
            (
                "MPI UNDECIDED",
                format!("No rank seen completed a call in {stall}; the rest may be at work"),
            )
        }
        JobStatus::RanksUnknown | JobStatus::NotYetStalled => {
            ("MPI UNDECIDED", "Whether calls complete is unknown".into())
        }
    };
    let partial = if job.partial { " (partial)" } else { "" };
    (format!("{verdict}{partial}  {}", subjects::run(job)), format!("{reason}."))
}

fn rank_lines(job: &Job, outliers: &[u32]) -> Vec<String> {
    let examples = job.causes.iter().flat_map(|it| it.chain.iter().take(2)).take(MAX_NAMED);
    let examples = examples.copied().collect_vec();
    let mut groups = groups::by_peers(job, &examples, MAX_GROUPS);
    // The largest group, the ranks that a cause names and the outliers are the last to be left out.
    let largest = groups.iter().map(Vec::len).position_max().map(|index| groups[index][0].rank);
    groups.sort_by_key(|group| {
        let rank = group[0].rank;
        (Some(rank) != largest, !examples.contains(&rank), outliers.binary_search(&rank).is_err())
    });
    let hidden = groups.split_off(groups.len().min(MAX_GROUPS));
    groups.sort_by_key(|group| group[0].rank);
    let margins = groups.iter().map(|group| {
        let node = group.iter().map(|rank| rank.node.as_str()).all_equal_value().unwrap_or("");
        (subjects::ranks(&group.iter().map(|rank| rank.rank).collect_vec()), node)
    });
    let margins = margins.collect_vec();
    let ranks_width = margins.iter().map(|it| it.0.len()).max().unwrap_or(0);
    let node_width = margins.iter().map(|it| it.1.len().min(64)).max().unwrap_or(0);
    let calls = Calls::of(job);
    let rows = groups.iter().map(|group| rows(group, &calls)).collect_vec();
    let widths = rows.iter().flatten().filter_map(|row| row.call.as_ref()).map(String::len);
    let call_width = widths.filter(|width| *width <= MAX_CALL_WIDTH).max().unwrap_or(0);
    let mut lines = Vec::new();
    for (rows, (ranks, node)) in rows.into_iter().zip(margins) {
        let mut margin = format!("{ranks:ranks_width$}  {node:node_width$}");
        let blank = " ".repeat(margin.len());
        for Row { call, rest } in rows {
            let call = call.map(|call| format!("{call:call_width$} ")).unwrap_or_default();
            let margin = std::mem::replace(&mut margin, blank.clone());
            lines.push(format!("  {margin}  {call}{rest}").trim_end().into());
        }
    }
    let ranks = hidden.iter().map(Vec::len).sum();
    if ranks > 0 {
        let (ranks, groups) =
            (words::count(ranks, "more rank"), words::count(hidden.len(), "group"));
        lines.push(format!("  {ranks} in {groups}; --json has them all."));
    }
    lines
}

struct Row {
    /// A call and what it waits for. These line up in a column.
    call: Option<String>,
    rest: String,
}

/// Where a group's threads are, a line for each place.
pub fn places(group: &[&Rank], calls: &Calls) -> Vec<String> {
    rows(group, calls).into_iter().map(|row| row.call.unwrap_or_default() + &row.rest).collect()
}

fn rows(group: &[&Rank], calls: &Calls) -> Vec<Row> {
    let rank = group[0];
    let state = match rank.state {
        RankState::Waiting | RankState::Progressing => "",
        RankState::Polling => "polling: ",
        RankState::Computing => "computing: ",
        RankState::Sleeping => "outside MPI: ",
        RankState::Blocked => "blocked: ",
        RankState::Stopped => "stopped: ",
        RankState::Frozen => "frozen: ",
        RankState::Debugged => "under a debugger: ",
        RankState::Unknown => "state unknown: ",
    };
    let plain = |rest: String| Row { call: None, rest };
    let threads = rank.threads.iter().unique_by(|thread| &thread.path).take(MAX_THREADS);
    let mut rows = Vec::from_iter(threads.map(|thread| match calls.phrase(group, thread) {
        Some(call) => {
            let callers = path(thread, 1);
            let arrow = if thread.path.len() > 1 { "  < " } else { "" };
            Row { call: Some(format!("{state}{call}")), rest: format!("{arrow}{callers}") }
        }
        None => plain(format!("{state}{}", path(thread, 0))),
    }));
    if rows.is_empty() {
        rows.push(plain(format!("{state}an unknown stack")));
    }
    let lock = group.iter().find_map(|rank| Some((rank.rank, rank.library_lock.as_ref()?)));
    rows.extend(lock.map(|(rank, lock)| plain(format!("In rank {rank}, {lock}."))));
    if lock.is_none() && rank.threads.iter().filter(|thread| thread.call.is_some()).count() > 1 {
        rows.push(plain(
            "No look found a thread blocked on the library's lock; its holder is unknown.".into(),
        ));
    }
    rows
}

pub fn steps(path: &[Step], skipped: usize) -> String {
    let steps = path.iter().take(MAX_STEPS).skip(skipped).map(|step| {
        let source = step.source.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
        let file = step.preloaded.as_ref().map(|it| format!(" [{it}]")).unwrap_or_default();
        format!("{}{source}{file}", step.function)
    });
    steps.chain((path.len() > MAX_STEPS).then(|| "...".into())).join(" < ")
}

fn path(thread: &RankThread, skipped: usize) -> String {
    let path = steps(&thread.path, skipped);
    match &thread.doing {
        Some(doing) => format!("{path}; thread {} is {doing}", thread.tid),
        None => path,
    }
}

fn starved_lines(finding: &Finding) -> Vec<String> {
    let places = finding.culprits.iter().into_group_map_by(|thread| {
        let stack = thread.stack.as_ref().map(|stack| stack_text::line(stack, 3));
        stack.map(|line| format!(" in {line}")).unwrap_or_default()
    });
    let places = places.into_iter().sorted_by_key(|(_, it)| (Reverse(it.len()), it[0].id));
    let lines = places.take(MAX_THREADS).map(|(place, threads)| {
        format!("  Starved: {}{place}", words::list(threads.iter().map(|it| it.id.tid), 4))
    });
    lines.collect()
}
