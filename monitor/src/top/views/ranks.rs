//! The ranks of each MPI run, grouped by stack.

use crate::render::job_text::calls::Calls;
use crate::render::types::{Job, Rank};
use crate::render::{job_text, subjects, words};
use crate::top::link::Link;
use crate::top::picture::Picture;
use crate::top::sheet::{Cell, Column, Row, Sheet};
use crate::top::text::Tone;
use itertools::Itertools;
use monitor_core::mpi::groups;
use monitor_core::report::job::{RankState, Step};

const COLUMNS: [Column; 6] = [
    Column::text("RANKS"),
    Column::figure("COUNT"),
    Column::text("RUN"),
    Column::word("STATE"),
    Column::figure("QUIET"),
    Column::text("IN"),
];

/// Each run, with its outliers if it hangs. A hung run is shown as its finding has it.
pub fn jobs(picture: &Picture) -> Vec<(&Job, Option<&[u32]>)> {
    let hung = picture.report.findings.iter().filter_map(|finding| {
        Some((finding.batch.mpi.as_ref()?, finding.batch.outliers.as_deref()))
    });
    let others = picture.report.jobs.iter().map(|job| (job, None));
    hung.chain(others).unique_by(|(job, _)| &job.key).collect()
}

pub fn sheet(picture: &Picture) -> Sheet {
    let jobs = jobs(picture);
    let rows = jobs.iter().flat_map(|(job, outliers)| {
        let is_outlier = |rank: &Rank| outliers.is_some_and(|it| it.contains(&rank.rank));
        let groups = groups::alike(job).into_iter().map(|group| (is_outlier(group[0]), group));
        let groups = groups.sorted_by_key(|(is_outlier, _)| !is_outlier);
        let (calls, names_run) = (Calls::of(job), jobs.len() > 1);
        groups.map(move |(is_outlier, group)| row(job, &calls, &group, is_outlier, names_run))
    });
    Sheet {
        caption: match jobs[..] {
            [(job, None)] => job_text::lines(job).swap_remove(0),
            [(job, _)] => subjects::run(job),
            [] => String::new(),
            _ => words::count(jobs.len(), "MPI run"),
        },
        columns: COLUMNS.into(),
        rows: rows.collect(),
        empty: "None of these processes is an MPI rank. Name a job, or a launcher with --tree."
            .into(),
        is_tree: false,
    }
}

fn row(job: &Job, calls: &Calls, group: &[&Rank], is_outlier: bool, names_run: bool) -> Row {
    let first = group[0];
    let ranks = groups::ranges(group.iter().map(|rank| rank.rank), 3);
    let quiet = group.iter().map(|rank| rank.quiet_seconds).reduce(f64::min);
    let path = first.threads.first().map(|thread| {
        let call = calls.phrase(group, thread);
        let callers = thread.path.iter().skip(call.iter().len()).map(step);
        call.into_iter().chain(callers).join(" < ")
    });
    let cells = vec![
        match is_outlier {
            true => Cell::text(Tone::Bad, format!("{ranks} OUTLIER")),
            false => Cell::text(Tone::Plain, ranks),
        },
        Cell::count(group.len()),
        Cell::text(Tone::Plain, job.key.run.as_deref().filter(|_| names_run).unwrap_or_default()),
        Cell::text(Tone::Plain, state(first.state)),
        Cell::seconds(quiet.filter(|seconds| *seconds > 0.0)),
        Cell::text(Tone::Plain, path.unwrap_or("an unknown stack".into())),
    ];
    let key = format!("{:?} {}", job.key, first.rank);
    Row { key, link: Link::Rank(job.key.clone(), first.rank), cells }
}

fn step(step: &Step) -> String {
    let source = step.source.as_ref().map(|source| format!(" ({source})"));
    format!("{}{}", step.function, source.unwrap_or_default())
}

pub fn state(state: RankState) -> &'static str {
    match state {
        RankState::Progressing => "progressing",
        RankState::Waiting => "waiting",
        RankState::Polling => "polling",
        RankState::Computing => "computing",
        RankState::Sleeping => "sleeping",
        RankState::Blocked => "blocked",
        RankState::Stopped => "stopped",
        RankState::Frozen => "frozen",
        RankState::Debugged => "debugged",
        RankState::Unknown => "unknown",
    }
}
