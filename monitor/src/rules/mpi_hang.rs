//! No rank of an MPI run gets anywhere.

use super::finding::{BatchFacts, Finding, Kind};
use super::words;
use crate::jobs::{groups, standard};
use crate::model::job::{Job, JobKey, Rank, RankState};
use crate::model::observation::Process;
use itertools::Itertools;

/// The same in every build, so that nodes agree on it.
fn id(JobKey { id, run, uid }: &JobKey) -> String {
    let digest = |text: &Option<String>| crc32fast::hash(text.as_deref().unwrap_or("").as_bytes());
    format!("mpi-{uid:x}-{:08x}{:08x}", digest(id), digest(run))
}

/// Needs evidence from every rank.
pub fn evaluate(job: &Job) -> Option<Finding> {
    let first = job.ranks.iter().find(|rank| rank.state.waits_in_mpi())?;
    if job.lacks_ranks() || !job.ranks.iter().all(|rank| job.has_stalled(rank)) {
        return None;
    }
    let quiet = job.ranks.iter().map(|rank| rank.quiet_seconds).reduce(f64::min)?;
    let outliers = groups::outliers(job);
    let process = Process { pid: first.pid, name: first.process.clone(), ..Process::default() };
    Some(Finding {
        id: id(&job.key),
        summary: format!("{}: no MPI call has completed in {}", title(job), words::seconds(quiet)),
        inferred: job.ranks.iter().any(|rank| rank.inferred),
        blocked_seconds: quiet,
        advice: advice(job, &outliers).into(),
        batch: BatchFacts {
            explanation: explanation(job, &outliers),
            outliers: Some(outliers),
            mpi: Some(job.clone()),
            ..BatchFacts::default()
        },
        ..Finding::new(Kind::MpiHang, &process)
    })
}

/// "job 4711, 4 ranks on 2 nodes"
pub fn title(job: &Job) -> String {
    let name = match (&job.key.id, job.ranks.first()) {
        (Some(id), _) => format!("job {id}"),
        (None, first) => first.map(|rank| rank.process.clone()).unwrap_or_default(),
    };
    let ranks = match job.size {
        Some(size) if job.lacks_ranks() => format!("{} of {size} ranks", job.ranks.len()),
        size => words::count(size.map_or(job.ranks.len(), |size| size as usize), "rank"),
    };
    let nodes = job.ranks.iter().map(|rank| &rank.node).unique().count();
    format!("{name}, {ranks} on {}", words::count(nodes, "node"))
}

fn explanation(job: &Job, outliers: &[u32]) -> Vec<String> {
    const MOST_CAUSES: usize = 4;
    let (odd, rest): (Vec<&Rank>, Vec<&Rank>) =
        job.ranks.iter().partition(|rank| outliers.binary_search(&rank.rank).is_ok());
    let mut sentences = Vec::new();
    let gone = groups::gone(job);
    if !gone.is_empty() {
        sentences.push(format!("{} no longer running.", subject(&gone)));
    }
    let causes = odd.iter().filter(|rank| rank.state.is_stuck()).take(MOST_CAUSES);
    sentences.extend(causes.map(|rank| {
        let cause = rank.cause.as_deref().unwrap_or("blocked outside MPI");
        format!("Rank {} (pid {} on {}) is {cause}.", rank.rank, rank.pid, rank.node)
    }));
    if sentences.is_empty() {
        sentences.push(difference(job, &odd, &rest));
    }
    sentences.extend(guests(job).take(2).map(|file| {
        format!("The wait is in code of {file}, which was preloaded, not in the program's own.")
    }));
    if job.ranks.iter().any(|rank| rank.state == RankState::Polling) {
        let doubt = "Inferred: every poll failed and samples show no other work, but a loop that \
                     polls can give up by itself.";
        sentences.push(doubt.into());
    }
    sentences
}

/// The preloaded libraries that do more in a stack than wrap an MPI call.
fn guests(job: &Job) -> impl Iterator<Item = &String> {
    let steps = job.ranks.iter().flat_map(|rank| &rank.threads).flat_map(|thread| &thread.path);
    let own = steps.filter(|step| !step.function.starts_with("MPI_"));
    own.filter_map(|step| step.preloaded.as_ref()).unique()
}

fn difference(job: &Job, odd: &[&Rank], rest: &[&Rank]) -> String {
    let calls = |ranks: &[&Rank]| {
        let threads = ranks.iter().flat_map(|rank| &rank.threads);
        threads.filter_map(|thread| thread.call.clone()).unique().collect_vec()
    };
    let (odd_calls, usual_calls) = (calls(odd), calls(rest));
    let who = subject(&odd.iter().map(|rank| rank.rank).collect_vec());
    let is_lone_collective =
        |call: &String| standard::is_collective(call) && !usual_calls.contains(call);
    let usual = words::list(&usual_calls, 3);
    if odd.is_empty() && groups::alike(job).len() == 1 {
        format!(
            "All {} ranks are there and wait alike, in {usual}: none is an outlier.",
            rest.len()
        )
    } else if odd.is_empty() {
        format!("The ranks wait in {usual}, and none stands out from the rest.")
    } else if odd_calls.iter().all(is_lone_collective) {
        format!("{who} in a collective that the others have not entered.")
    } else if odd_calls == usual_calls {
        format!("{who} in {usual} like the others, but called from elsewhere.")
    } else {
        format!("{who} in {}, while the others are in {usual}.", words::list(odd_calls, 3))
    }
}

/// "Rank 0 is" or "Ranks 1-3 are"
pub fn subject(ranks: &[u32]) -> String {
    let name = groups::name(ranks);
    let name = name.strip_prefix('r').map_or(name.clone(), |rest| format!("R{rest}"));
    format!("{name} {}", if ranks.len() == 1 { "is" } else { "are" })
}

fn advice(job: &Job, outliers: &[u32]) -> &'static str {
    let any = |state| job.ranks.iter().any(|rank| rank.state == state);
    if job.gone > 0 {
        "look in the job's output for why the missing ranks ended, then cancel the job."
    } else if any(RankState::Stopped) {
        "continue the stopped rank with `kill -CONT`, and the job should go on."
    } else if any(RankState::Blocked) {
        "the others wait for the blocked rank; start with what blocks it."
    } else if guests(job).next().is_some() {
        "run the job without the preloaded library, and send this report to its authors."
    } else if outliers.is_empty() {
        "check that each of these calls has a partner with the same peer, tag and communicator."
    } else {
        "find the branch that sent the outliers another way; keep this report, then cancel the job."
    }
}

#[test]
fn an_id_is_fixed_by_the_job_alone() {
    // The check value of CRC-32.
    let key = JobKey { id: Some("123456789".into()), run: None, uid: 1000 };
    assert_eq!(id(&key), "mpi-3e8-cbf4392600000000");
}
