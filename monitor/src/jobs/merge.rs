//! One report from those of a job's nodes. Reports may overlap, or repeat each other.

use crate::model::job::Job;
use crate::model::observation::Process;
use crate::report::{self, Report};
use crate::rules::finding::{Finding, Kind};
use crate::rules::mpi_hang;
use itertools::Itertools;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

/// The verdict on each MPI run is made anew, from all its ranks. Other findings are kept.
pub fn merge(reports: Vec<Report>, silent_nodes: Vec<String>) -> Report {
    judge(Report { silent_nodes, ..combine(reports) })
}

/// For the reports of all the nodes that a job has. Where the launcher tells each rank only how
/// many its node has, as PALS does, those counts add up to the size of the run.
pub fn merge_all_nodes(reports: Vec<Report>) -> Report {
    let mut merged = combine(reports);
    let members = merged.processes.iter().filter_map(|process| process.job.as_ref());
    let last_ranks = members.filter_map(|it| Some((it.key(), it.rank?))).into_grouping_map().max();
    for job in &mut merged.jobs {
        // A higher rank is on a node whose ranks have yet to load MPI.
        let covers_all = |sum: &u32| last_ranks.get(&job.key).is_some_and(|last| last < sum);
        job.size = job.size.or(job.local_size.filter(covers_all));
    }
    judge(merged)
}

/// Whether these are views of the same job from different nodes, or of different ranks.
pub fn belong_together(reports: &[Report]) -> bool {
    let keys = reports.iter().flat_map(|report| &report.jobs).map(|job| &job.key);
    keys.duplicates().next().is_some()
}

fn combine(reports: Vec<Report>) -> Report {
    let mut merged = Report { version: report::VERSION, ..Report::default() };
    let (mut parts, mut processes) = (BTreeMap::<_, Vec<Job>>::new(), HashSet::new());
    for report in reports {
        report.jobs.into_iter().for_each(|it| parts.entry(it.key.clone()).or_default().push(it));
        let kept = report.findings.into_iter().filter(|finding| finding.kind != Kind::MpiHang);
        merged.findings.extend(kept.map(|mut finding| {
            finding.batch.node = finding.batch.node.or(report.node.clone());
            finding
        }));
        merged.long_hold_seconds = merged.long_hold_seconds.max(report.long_hold_seconds);
        let is_new = |it: &Process| {
            let rank = it.job.as_ref().map(|member| member.rank);
            processes.insert((report.node.clone(), it.pid, it.start_ticks, rank))
        };
        merged.processes.extend(report.processes.into_iter().filter(is_new));
        merged.notes.extend(report.notes);
    }
    let identity =
        |finding: &Finding| (finding.batch.node.clone(), finding.kind, finding.id.clone());
    merged.findings = merged.findings.into_iter().unique_by(identity).collect();
    merged.notes = merged.notes.into_iter().unique().collect();
    merged.jobs = parts.into_values().filter_map(combine_parts).collect();
    merged
}

fn combine_parts(mut parts: Vec<Job>) -> Option<Job> {
    let mut job = Job {
        key: parts.first()?.key.clone(),
        size: parts.iter().filter_map(|part| part.size).max(),
        // The verdict claims no more than the least patient node has shown.
        stall_seconds: parts.iter().map(|part| part.stall_seconds).reduce(f64::min)?,
        local_size: Some(0),
        ..Job::default()
    };
    // Each part has the counts of its whole nodes, so only one part may count for a node.
    parts.sort_by_key(|part| Reverse((part.gone, part.local_size)));
    let mut counted = HashSet::new();
    for part in parts {
        let nodes: HashSet<String> = part.ranks.iter().map(|rank| rank.node.clone()).collect();
        if nodes.is_disjoint(&counted) {
            job.gone = job.gone.saturating_add(part.gone);
            job.local_size =
                job.local_size.zip(part.local_size).and_then(|(a, b)| a.checked_add(b));
            counted.extend(nodes);
        }
        job.ranks.extend(part.ranks);
    }
    // Of two reports on one rank, the one that shows less of a stall counts.
    job.ranks.sort_by(|a, b| a.rank.cmp(&b.rank).then(a.quiet_seconds.total_cmp(&b.quiet_seconds)));
    job.ranks.dedup_by_key(|rank| rank.rank);
    Some(job)
}

fn judge(mut merged: Report) -> Report {
    for job in &mut merged.jobs {
        job.partial = job.lacks_ranks();
        merged.findings.extend(mpi_hang::evaluate(job));
    }
    merged.findings.sort_by_key(Finding::rank);
    merged
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::job::{Membership, Rank, RankState};
    use std::ops::Range;

    fn node(name: &str, ranks: Range<u32>, job: Job) -> Report {
        let rank =
            |rank| Rank { rank, node: name.into(), state: RankState::Waiting, ..Rank::default() };
        let process = |rank| Process {
            pid: rank,
            job: Some(Membership { rank: Some(rank), ..Membership::default() }),
            ..Process::default()
        };
        Report {
            node: Some(name.into()),
            findings: vec![Finding::new(Kind::CpuConfinement, &Process::default())],
            processes: ranks.clone().map(process).collect(),
            jobs: vec![Job { ranks: ranks.map(rank).collect(), ..job }],
            ..Report::default()
        }
    }

    fn hangs(report: &Report) -> bool {
        report.findings.iter().any(|finding| finding.kind == Kind::MpiHang)
    }

    #[test]
    fn a_node_that_reports_in_overlapping_parts_counts_once() {
        let job = |gone| Job { size: Some(200), gone, ..Job::default() };
        let parts = [("n1", 0..64, 1), ("n1", 60..99, 1), ("n1", 0..64, 1), ("n2", 100..200, 0)];
        let report =
            merge(parts.map(|(name, ranks, gone)| node(name, ranks, job(gone))).into(), vec![]);
        assert_eq!((report.processes.len(), report.findings.len()), (199, 3));
        assert_eq!((report.jobs[0].ranks.len(), report.jobs[0].gone), (199, 1));
        assert!(hangs(&report));
    }

    #[test]
    fn local_sizes_give_the_size_only_if_no_rank_can_be_elsewhere() {
        let job = || Job { local_size: Some(2), ..Job::default() };
        let both = || vec![node("n1", 0..2, job()), node("n2", 2..4, job())];
        assert!(hangs(&merge_all_nodes(both())));
        assert!(!hangs(&merge(both(), Vec::new())));
        let mut still_loading = both();
        still_loading[1].jobs.clear();
        assert!(!hangs(&merge_all_nodes(still_loading)));
    }
}
