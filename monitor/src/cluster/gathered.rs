//! One report from what the nodes have answered.

use super::answer::NodeView;
use super::errand::Standing;
use crate::render::types::Report;
use crate::render::verdict::wording;
use crate::render::words;
use anyhow::{Result, bail};
use itertools::Itertools;
use monitor_core::merge;
use monitor_core::observation::job::JobKey;
use std::collections::{BTreeSet, HashMap, HashSet};

/// Distinct causes of silence that are spelt out.
const MAX_CAUSES: usize = 8;
/// Each costs a list of the ranks that are gone, however short the owner's claim of it was.
const MAX_BROKEN_RUNS: usize = 16;

#[derive(Default)]
pub struct Gathered {
    reports: Vec<Report>,
    process_tables: HashSet<String>,
    /// For each node without a report, what each launcher said.
    failures: HashMap<String, Vec<String>>,
    came_through_owner: bool,
    /// Those of which the owner says that ranks are gone.
    broken_runs: BTreeSet<JobKey>,
    pub standing: Standing,
}

impl Gathered {
    /// `owner` is the user who could have altered the answer, if it passed through their hands.
    pub fn add(&mut self, node: &str, view: NodeView, owner: Option<u32>) {
        self.failures.remove(node);
        self.standing = self.standing.max(view.standing);
        if view.process_table.is_some_and(|table| !self.process_tables.insert(table)) {
            return;
        }
        // Only these fields are taken, and every fact is filed under the node that was asked.
        let Report {
            version, mut findings, mut processes, long_hold_seconds, mut jobs, notes, ..
        } = view.report;
        if let Some(owner) = owner {
            self.came_through_owner = true;
            jobs.retain(|job| job.key.uid == owner);
            for job in jobs.iter_mut().filter(|job| job.gone > 0) {
                if self.broken_runs.len() < MAX_BROKEN_RUNS {
                    self.broken_runs.insert(job.key.clone());
                } else if !self.broken_runs.contains(&job.key) {
                    job.gone = 0;
                }
            }
            processes.iter_mut().for_each(|process| process.daemon = false);
        }
        findings.iter_mut().for_each(|finding| finding.batch.node = Some(node.into()));
        jobs.iter_mut().flat_map(|job| &mut job.ranks).for_each(|rank| rank.node = node.into());
        let known = Report { node: Some(node.into()), ..Report::default() };
        self.reports.push(Report {
            version,
            findings,
            processes,
            long_hold_seconds,
            jobs,
            notes,
            ..known
        });
    }

    pub fn add_failure(&mut self, node: &str, cause: String) {
        self.failures.entry(node.into()).or_default().push(cause);
    }

    /// `is_whole`: the scheduler says that the job has no other nodes.
    pub fn finish(self, subject: &str, nodes: &[String], is_whole: bool) -> Result<Report> {
        let silent = nodes.iter().filter(|node| self.failures.contains_key(*node));
        let cause = |node: &String| self.failures[node].join("; and then ");
        let by_cause = silent.clone().into_group_map_by(|node| cause(node));
        let causes = silent.clone().map(cause).unique().take(MAX_CAUSES);
        let notes = causes
            .map(|cause| format!("{} gave no report: {cause}", words::list(&by_cause[&cause], 4)))
            .collect_vec();
        if self.reports.is_empty() {
            bail!("no node answered about {subject}. {}", notes.join(". "));
        }
        let mut report = match silent.cloned().collect_vec() {
            silent if silent.is_empty() && is_whole => {
                merge::merge_all_nodes(self.reports, wording)
            }
            silent => merge::merge(self.reports, silent, wording),
        };
        report.notes.extend(notes);
        if report.processes.is_empty() {
            let notes = report.notes.iter().map(|note| format!(" {note}")).join("");
            bail!("no process of {subject} was seen; check the ID and the nodes.{notes}");
        }
        if self.came_through_owner {
            report.notes.push(
                "This report came through a step that ran as the job's owner, who could have \
                 altered any of it. With --launcher ssh, root looks for itself."
                    .into(),
            );
        }
        Ok(report)
    }
}

#[test]
fn the_owner_cannot_speak_for_another_user_node_or_daemon() {
    use crate::render::types::{Job, Rank};
    use monitor_core::observation::process::Process;
    let job = |uid| Job {
        key: JobKey { uid, ..JobKey::default() },
        ranks: vec![Rank { node: "controller".into(), ..Rank::default() }],
        ..Job::default()
    };
    let report = Report {
        jobs: vec![job(0), job(1001)],
        processes: vec![Process { daemon: true, ..Process::default() }],
        silent_nodes: vec!["n9".into()],
        ..Report::default()
    };
    let mut gathered = Gathered::default();
    gathered.add("n1", NodeView { report, ..NodeView::default() }, Some(1001));
    let report = gathered.finish("job 7", &["n1".into()], true).unwrap();
    let jobs = report.jobs.iter().map(|job| (job.key.uid, &*job.ranks[0].node)).collect_vec();
    assert_eq!(jobs, [(1001, "n1")]);
    assert!(!report.processes[0].daemon && report.silent_nodes.is_empty());
    assert!(report.notes.concat().contains("could have altered"));
}

#[test]
fn the_owner_cannot_claim_lost_ranks_for_any_number_of_runs() {
    let job = |run: u32| {
        let key = JobKey { run: Some(run.to_string()), uid: 7, ..JobKey::default() };
        crate::render::types::Job { key, gone: 60_000, ..Default::default() }
    };
    let mut gathered = Gathered::default();
    for node in 0..3 {
        let report =
            Report { jobs: (node * 100..node * 100 + 100).map(job).collect(), ..Report::default() };
        gathered.add(
            "n",
            NodeView { process_table: None, report, standing: Standing::default() },
            Some(7),
        );
    }
    assert_eq!(
        gathered.reports.iter().flat_map(|it| &it.jobs).filter(|it| it.gone > 0).count(),
        MAX_BROKEN_RUNS
    );
}
