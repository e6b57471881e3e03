//! The part of a report that concerns some processes.

use super::Report;
use super::finding::Finding;
use crate::form::Form;
use std::collections::BTreeSet;

/// Every process that a finding says something about.
pub fn pids<F: Form>(finding: &Finding<F>) -> BTreeSet<u32> {
    let candidates = finding.candidates.iter().map(|candidate| &candidate.thread);
    let threads = finding.culprits.iter().chain(&finding.victims).chain(candidates);
    let threads = threads.chain(&finding.other_threads);
    let holders = finding.locks.iter().flat_map(|lock| &lock.holders).copied();
    let witnesses = finding.orders.iter().map(|order| order.thread);
    let ids = threads.map(|thread| thread.id).chain(holders).chain(witnesses);
    let ranks = finding.batch.mpi.iter().flat_map(|job| &job.ranks).map(|rank| rank.pid);
    ids.map(|id| id.pid).chain(ranks).chain([finding.pid]).collect()
}

/// Leaves out the other processes and their threads.
pub fn restrict<F: Form>(mut report: Report<F>, pids: &BTreeSet<u32>) -> Report<F> {
    report.processes.retain(|process| pids.contains(&process.pid));
    report.threads.retain(|group| pids.contains(&group.pid));
    for job in &mut report.jobs {
        job.ranks.retain(|rank| pids.contains(&rank.pid));
        job.partial = job.lacks_ranks();
    }
    report.jobs.retain(|job| !job.ranks.is_empty());
    report
}
