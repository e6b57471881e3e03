//! One report from several, which may overlap or repeat each other.

use crate::form::Form;
use crate::report::finding::{Finding, Kind};
use crate::report::job::Job;
use crate::report::verdict::Verdict;
use crate::report::{Report, VERSION};
use crate::rules::mpi_hang;
use itertools::Itertools;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

/// Puts a verdict into a report's form.
pub type Word<F> = fn(&Verdict, &Finding<F>) -> <F as Form>::Sentences<Verdict>;

/// Keeps every finding as it is. For the answers of one daemon's groups.
pub fn combine<F: Form>(reports: Vec<Report<F>>) -> Report<F> {
    let node = reports.iter().map(|report| report.node.clone()).all_equal_value().ok().flatten();
    let mut merged = Report { version: VERSION, node, ..Report::default() };
    let (mut parts, mut known) = (BTreeMap::<_, Vec<Job<F>>>::new(), HashSet::new());
    for mut report in reports {
        report.processes.retain(|it| {
            let rank = it.job.as_ref().map(|member| member.rank);
            known.insert((report.node.clone(), it.pid, it.start_ticks, rank))
        });
        let new: HashSet<u32> = report.processes.iter().map(|process| process.pid).collect();
        merged.threads.extend(report.threads.into_iter().filter(|it| new.contains(&it.pid)));
        merged.processes.extend(report.processes);
        merged.findings.extend(report.findings);
        merged.notes.extend(report.notes);
        if let Some(core) = report.core {
            let all = merged.core.get_or_insert_default();
            all.held.extend(core.held);
            all.ranks.extend(core.ranks);
        }
        merged.long_hold_seconds = merged.long_hold_seconds.max(report.long_hold_seconds);
        report
            .contention
            .into_iter()
            .for_each(|it| merged.contention.get_or_insert_default().extend(it));
        report.jobs.into_iter().for_each(|it| parts.entry(it.key.clone()).or_default().push(it));
    }
    let findings =
        merged.findings.into_iter().unique_by(|it| (it.batch.node.clone(), it.kind, it.id.clone()));
    merged.findings = findings.sorted_by_key(Finding::rank).collect();
    merged.notes = merged.notes.into_iter().unique().collect();
    merged.jobs = parts.into_values().filter_map(combine_parts).collect();
    merged
}

/// For a job's nodes. The verdict on each MPI run is made anew, from all its ranks.
pub fn merge<F: Form>(
    reports: Vec<Report<F>>,
    silent_nodes: Vec<String>,
    word: Word<F>,
) -> Report<F> {
    add_hangs(Report { silent_nodes, ..combine_nodes(reports) }, word)
}

/// For the reports of all the nodes that a job has. Where the launcher tells each rank only how
/// many its node has, as PALS does, those counts add up to the size of the run.
pub fn merge_all_nodes<F: Form>(reports: Vec<Report<F>>, word: Word<F>) -> Report<F> {
    let mut merged = combine_nodes(reports);
    let members = merged.processes.iter().filter_map(|process| process.job.as_ref());
    let last_ranks = members.filter_map(|it| Some((it.key(), it.rank?))).into_grouping_map().max();
    for job in &mut merged.jobs {
        // A higher rank is on a node whose ranks have yet to load MPI.
        let covers_all = |sum: &u32| last_ranks.get(&job.key).is_some_and(|last| last < sum);
        job.size = job.size.or(job.local_size.filter(covers_all));
        job.partial = job.lacks_ranks();
    }
    add_hangs(merged, word)
}

/// Whether these are views of the same job from different nodes, or of different ranks.
pub fn belong_together<F: Form>(reports: &[Report<F>]) -> bool {
    let keys = reports.iter().flat_map(|report| &report.jobs).map(|job| &job.key);
    keys.duplicates().next().is_some()
}

/// Thread groups and rankings do not say which node they are from, so they are left out.
fn combine_nodes<F: Form>(mut reports: Vec<Report<F>>) -> Report<F> {
    for report in &mut reports {
        (report.threads, report.contention) = (Vec::new(), None);
        report.findings.retain(|finding| finding.kind != Kind::MpiHang);
        for finding in &mut report.findings {
            finding.batch.node = finding.batch.node.take().or(report.node.clone());
        }
    }
    Report { node: None, ..combine(reports) }
}

fn combine_parts<F: Form>(mut parts: Vec<Job<F>>) -> Option<Job<F>> {
    let mut job = Job {
        key: parts.first()?.key.clone(),
        size: parts.iter().filter_map(|part| part.size).max(),
        // The verdict claims no more than the node with the shortest stall has shown.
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
    Some(Job { partial: job.lacks_ranks(), ..job })
}

fn add_hangs<F: Form>(mut merged: Report<F>, word: Word<F>) -> Report<F> {
    for (finding, verdict) in merged.jobs.iter().filter_map(mpi_hang::evaluate) {
        merged.findings.push(Finding { verdict: word(&verdict, &finding), ..finding });
    }
    merged.findings.sort_by_key(Finding::rank);
    merged
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observation::job::Membership;
    use crate::observation::process::Process;
    use crate::report::job::{Rank, RankState};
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

    fn word(verdict: &Verdict, _: &Finding) -> Verdict {
        verdict.clone()
    }

    fn hangs(report: &Report) -> bool {
        report.findings.iter().any(|finding| finding.kind == Kind::MpiHang)
    }

    #[test]
    fn a_node_that_reports_in_overlapping_parts_counts_once() {
        let job = |gone| Job { size: Some(200), gone, ..Job::default() };
        let parts = [("n1", 0..64, 1), ("n1", 60..99, 1), ("n1", 0..64, 1), ("n2", 100..200, 0)];
        let report = merge(
            parts.map(|(name, ranks, gone)| node(name, ranks, job(gone))).into(),
            vec![],
            word,
        );
        assert_eq!((report.processes.len(), report.findings.len()), (199, 3));
        assert_eq!((report.jobs[0].ranks.len(), report.jobs[0].gone), (199, 1));
        assert!(hangs(&report));
    }

    #[test]
    fn local_sizes_give_the_size_only_if_no_rank_can_be_elsewhere() {
        let job = || Job { local_size: Some(2), ..Job::default() };
        let both = || vec![node("n1", 0..2, job()), node("n2", 2..4, job())];
        assert!(hangs(&merge_all_nodes(both(), word)));
        assert!(!hangs(&merge(both(), Vec::new(), word)));
        let mut still_loading = both();
        still_loading[1].jobs.clear();
        assert!(!hangs(&merge_all_nodes(still_loading, word)));
    }
}
