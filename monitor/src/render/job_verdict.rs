//! The wording of the findings about batch jobs.

mod causes;

use super::types::{Finding, Job};
use super::{lock_verdict, locks, subjects, words};
use itertools::Itertools;
use monitor_core::form::Wording;
use monitor_core::mpi::{groups, torch};
use monitor_core::report::batch_facts::Limit;
use monitor_core::report::job::{HangKind, RankState};
use monitor_core::report::verdict::{RankDifference, StarvedHolder};

const MAX_CAUSES: usize = 4;

pub fn mpi_hang(
    finding: &Finding,
    difference: Option<&RankDifference>,
    preloaded: &[String],
) -> Wording {
    let Some(job) = &finding.batch.mpi else { return Wording::default() };
    let outliers = finding.batch.outliers.as_deref().unwrap_or_default();
    let any = |state| job.ranks.iter().any(|rank| rank.state == state);

    // Different collectives make a cycle, but it is plainer to name the one that few have entered.
    let mut threads = job.ranks.iter().flat_map(|rank| &rank.threads);
    let is_lone =
        difference == Some(&RankDifference::LoneCollective) && threads.all(|it| it.peer.is_none());
    let causes =
        job.causes.iter().filter(|it| !is_lone || it.kind != HangKind::Cycle).collect_vec();
    let mut explanation = causes.iter().filter_map(|it| causes::sentence(it)).collect_vec();
    let gone = groups::gone(job);
    if !gone.is_empty() {
        explanation.push(format!("{} no longer running.", subjects::ranks_are(&gone)));
    }
    let stuck = job.ranks.iter().filter(|rank| rank.state.is_stuck()).take(MAX_CAUSES);
    explanation.extend(stuck.map(|rank| {
        let cause = rank.cause.as_deref().unwrap_or("blocked outside MPI");
        format!("Rank {} (pid {} on {}) is {cause}.", rank.rank, rank.pid, rank.node)
    }));
    // How the outliers differ is only a hint, for when the waits could not be followed.
    let difference = difference.filter(|_| is_lone || causes.is_empty());
    explanation.extend(difference.map(|it| rank_difference(it, job, outliers)));
    explanation.extend(preloaded.iter().take(2).map(|file| {
        format!("The wait is in code of {file}, which was preloaded, not in the program's own.")
    }));
    if any(RankState::Polling) {
        let doubt = "Inferred: every poll failed and samples show no other work, but a loop that \
                     polls can give up by itself.";
        explanation.push(doubt.into());
    }

    let advice = if job.gone > 0 {
        "look in the job's output for why the missing ranks ended, then cancel the job."
    } else if any(RankState::Stopped) {
        "continue the stopped rank with `kill -CONT`, and the job should go on."
    } else if any(RankState::Blocked) {
        "the others wait for the blocked rank; start with what blocks it."
    } else if !preloaded.is_empty() {
        "run the job without the preloaded library, and send this report to its authors."
    } else if let Some(advice) = causes.first().and_then(|it| causes::advice(it.kind)) {
        advice
    } else if outliers.is_empty() {
        "check that each of these calls has a partner with the same peer, tag and communicator."
    } else {
        "find the branch that sent the outliers another way; keep this report, then cancel the job."
    };
    let quiet = words::seconds(finding.blocked_seconds);
    let mut calls =
        job.ranks.iter().flat_map(|rank| &rank.threads).filter_map(|it| it.call.as_ref());
    let library =
        if calls.any(|it| it.starts_with(torch::PREFIX)) { "torch.distributed" } else { "MPI" };
    let summary = format!("{}: no {library} call has completed in {quiet}", subjects::run(job));
    Wording { summary, advice: advice.into(), explanation }
}

fn rank_difference(difference: &RankDifference, job: &Job, outliers: &[u32]) -> String {
    let list = |calls: &[String]| words::list(calls.iter().map(|it| subjects::mpi_call(it)), 3);
    let who = subjects::ranks_are(outliers);
    match difference {
        RankDifference::AllAlike { calls } => format!(
            "All {} ranks are there and wait alike, in {}: none is an outlier.",
            job.ranks.len(),
            list(calls)
        ),
        RankDifference::NoOutlier { calls } => {
            format!("The ranks wait in {}, and none stands out from the rest.", list(calls))
        }
        RankDifference::LoneCollective => {
            format!("{who} in a collective that the others have not entered.")
        }
        RankDifference::OtherCaller { calls } => {
            format!("{who} in {} like the others, but called from elsewhere.", list(calls))
        }
        RankDifference::OtherCalls { outliers, rest } => {
            format!("{who} in {}, while the others are in {}.", list(outliers), list(rest))
        }
    }
}

pub fn cpu_confinement(finding: &Finding, ranks: &[u32], holders: &[StarvedHolder]) -> Wording {
    let Some(facts) = &finding.batch.confinement else { return Wording::default() };
    let whose = match finding.culprits.iter().map(|thread| thread.id.pid).unique().count() {
        1 => String::new(),
        _ if !ranks.is_empty() => format!(" of {}", subjects::ranks(ranks)),
        processes => format!(" of {processes} processes"),
    };
    let cpus = format!("{} ({})", words::count(facts.allowed as usize, "CPU"), facts.cpus);
    let (allowed, advice) = match facts.limit {
        Limit::Affinity => (
            format!("their affinity allows {cpus}"),
            "check the launcher's binding options, taskset, and OMP_PLACES or OMP_PROC_BIND.",
        ),
        Limit::Cpuset => (
            format!("their cpuset allows {cpus}"),
            "compare the job's cpuset with what it asked for, and show this to the administrator.",
        ),
        Limit::Quota => (
            format!("their CPU quota allows {:.2}", facts.allowed),
            "the cgroup's CPU quota is below the grant; show this to the administrator.",
        ),
    };
    let granted = match &facts.granted {
        Some(it) => format!("{} CPUs were granted ({}), but {allowed}", it.cpus, it.variable),
        None => format!("{allowed} while other CPUs idle; the grant is unknown"),
    };
    let explain = |it: &StarvedHolder| {
        let locks = words::list(it.locks.iter().map(locks::name), 3);
        let waiting = lock_verdict::threads_waited(it.waiters, it.waited_seconds);
        format!("A starved lock holder: thread {} holds {locks}; {waiting}.", it.tid)
    };
    let (count, percent) =
        (words::count(finding.culprits.len(), "thread"), facts.waiting_share * 100.0);
    Wording {
        summary: format!(
            "{count}{whose} spend {percent:.0}% of their time waiting for a CPU: {granted}"
        ),
        advice: advice.into(),
        explanation: holders.iter().map(explain).collect(),
    }
}
