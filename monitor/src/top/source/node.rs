//! The list of this node's daemons and jobs, each with a verdict. It probes no lock.

use super::census::Census;
use super::{Access, Depth, Source, Subject};
use crate::model::job::JobKey;
use crate::observe::Detail;
use crate::process::{environment, table};
use crate::report::{Report, scope};
use crate::rules::finding::Finding;
use crate::top::picture::{Entry, Origin, Picture};
use crate::watch::Watch;
use anyhow::Result;
use itertools::Itertools;
use std::collections::BTreeSet;
use std::sync::Arc;

pub struct Node {
    access: Arc<dyn Access>,
    census: Census,
    /// Those that were offered to the watch, which may have been unable to read them.
    offered: BTreeSet<u32>,
    pending: Vec<u32>,
    watch: Option<Watch>,
}

impl Node {
    pub fn new(access: Arc<dyn Access>) -> Self {
        let (census, offered, pending) = Default::default();
        Self { access, census, offered, pending, watch: None }
    }

    fn entry(&self, subject: Subject, pids: Vec<u32>, findings: &[Finding]) -> Entry {
        let seen = self.watch.as_ref().map(|watch| &watch.snapshot.seen);
        let threads =
            || seen.iter().flat_map(|seen| pids.iter().flat_map(|it| seen.threads_of(*it)));
        let concerns = |it: &&Finding| pids.iter().any(|pid| scope::pids(it).contains(pid));
        let names = || pids.iter().map(|pid| table::name(*pid));
        let (name, kind) = match &subject {
            Subject::Job(JobKey { id, .. }) => {
                // Of equally many, the youngest: the program rather than its script.
                let counts = names().counts();
                let program = names().max_by_key(|name| counts.get(name)).unwrap_or_default();
                match id {
                    Some(id) => (format!("job {id} {program}"), "job"),
                    None => (program, "MPI run"),
                }
            }
            _ => (names().collect(), "daemon"),
        };
        let has_run = |watch: &&Watch| {
            watch.jobs.iter().flat_map(|job| &job.ranks).any(|rank| pids.contains(&rank.pid))
        };
        let is_unreadable =
            |pid| seen.and_then(|seen| seen.processes.get(pid)).is_some_and(|it| it.unreadable);
        let verdict = match self.watch.as_ref().filter(has_run) {
            _ if pids.iter().all(|pid| self.pending.contains(pid)) => "looking",
            _ if threads().next().is_none() || pids.iter().any(is_unreadable) => "cannot be read",
            Some(watch) if watch.has_undecided_job() => "no finding yet",
            _ => "no finding",
        };
        Entry {
            uid: pids.first().and_then(|pid| environment::uid(*pid)).unwrap_or_default(),
            threads: threads().count(),
            waiters: threads().filter(|thread| thread.lock_wait().is_some()).count(),
            findings: findings.iter().filter(concerns).cloned().collect(),
            subject,
            name,
            kind,
            pids,
            verdict,
        }
    }
}

impl Source for Node {
    fn tend(&mut self) -> Result<bool> {
        let has_new = !self.pending.is_empty();
        if has_new && self.watch.is_none() {
            self.watch = Some(self.access.watch(&[], Depth::Survey)?.0);
        }
        let Some(watch) = &mut self.watch else { return Ok(false) };
        let is_first = watch.snapshot.seen.processes.is_empty();
        self.pending.drain(..).for_each(|pid| watch.observer.add(pid));
        Ok(!watch.look(Detail::Locks)?.is_empty() || has_new && is_first)
    }

    fn picture(&mut self) -> Result<Picture> {
        let subjects = self.census.take();
        let present: BTreeSet<u32> = subjects.values().flatten().copied().collect();
        self.pending.extend(present.difference(&self.offered));
        let mut report = Report::default();
        if let Some(watch) = &mut self.watch {
            self.offered.difference(&present).for_each(|pid| watch.observer.remove(*pid));
            (report.findings, report.notes) = (watch.ledger.open(), watch.notes());
        }
        self.offered = present;
        if !rustix::process::geteuid().is_root() {
            report.notes.push("Only your own processes are listed; root sees them all.".into());
        }
        let entries = subjects.into_iter().map(|(it, pids)| self.entry(it, pids, &report.findings));
        let entries = entries.collect_vec();
        Ok(Picture {
            title: environment::node_name(),
            origin: Origin::Node,
            undecided: entries.iter().any(|it| matches!(it.verdict, "looking" | "no finding yet")),
            entries,
            report,
            ..Picture::default()
        })
    }
}
