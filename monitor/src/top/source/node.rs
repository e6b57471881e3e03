//! The list of this node's daemons and jobs, each with a verdict. It probes no lock.

use super::process_scan::ProcessScan;
use super::{Access, Depth, Source};
use crate::collect::detail::Detail;
use crate::process::{environment, table};
use crate::render::convert::ToText;
use crate::render::types::{Finding, Report};
use crate::session::Session;
use crate::top::picture::{Entry, EntryKind, EntryStatus, Origin, Picture};
use crate::top::subject::Subject;
use anyhow::Result;
use itertools::Itertools;
use monitor_core::observation::job::JobKey;
use monitor_core::report::scope;
use std::collections::BTreeSet;
use std::sync::Arc;

pub struct Node {
    access: Arc<dyn Access>,
    process_scan: ProcessScan,
    /// Those that were offered to the watch, which may have been unable to read them.
    offered: BTreeSet<u32>,
    pending: Vec<u32>,
    session: Option<Session>,
}

impl Node {
    pub fn new(access: Arc<dyn Access>) -> Self {
        let (process_scan, offered, pending) = Default::default();
        Self { access, process_scan, offered, pending, session: None }
    }

    fn entry(&self, subject: Subject, pids: Vec<u32>, findings: &[Finding]) -> Entry {
        let seen = self.session.as_ref().map(|session| &session.engine.snapshot().seen);
        let threads =
            || seen.iter().flat_map(|seen| pids.iter().flat_map(|it| seen.threads_of(*it)));
        let concerns = |it: &&Finding| pids.iter().any(|pid| scope::pids(*it).contains(pid));
        let names = || pids.iter().map(|pid| table::name(*pid));
        let (name, kind) = match &subject {
            Subject::Job(JobKey { id, .. }) => {
                // On a tie, prefer the newest process: the program rather than its launch script.
                let counts = names().counts();
                let program = names().max_by_key(|name| counts.get(name)).unwrap_or_default();
                match id {
                    Some(id) => (format!("job {id} {program}"), EntryKind::Job),
                    None => (program, EntryKind::Run),
                }
            }
            _ => (names().collect(), EntryKind::Daemon),
        };
        let is_unreadable =
            |pid| seen.and_then(|seen| seen.processes.get(pid)).is_some_and(|it| it.unreadable);
        let engine = self.session.as_ref().map(|session| &session.engine);
        let status = if pids.iter().all(|pid| self.pending.contains(pid)) {
            EntryStatus::NotYetSeen
        } else if threads().next().is_none() || pids.iter().any(is_unreadable) {
            EntryStatus::Unreadable
        } else if engine.and_then(|it| it.pending(|pid| pids.contains(&pid))).is_some() {
            EntryStatus::Undecided
        } else {
            EntryStatus::NoFinding
        };
        Entry {
            uid: pids.first().and_then(|pid| table::user(*pid)).unwrap_or_default(),
            threads: threads().count(),
            waiters: threads().filter(|thread| thread.lock_wait().is_some()).count(),
            findings: findings.iter().filter(concerns).cloned().collect(),
            subject,
            name,
            kind,
            pids,
            status,
        }
    }
}

impl Source for Node {
    fn poll(&mut self) -> Result<bool> {
        let has_new = !self.pending.is_empty();
        if has_new && self.session.is_none() {
            self.session = Some(self.access.watch(&[], Depth::Overview)?.0);
        }
        let Some(session) = &mut self.session else { return Ok(false) };
        let is_first = session.engine.snapshot().seen.processes.is_empty();
        self.pending.drain(..).for_each(|pid| session.host.add(pid));
        Ok(!session.step(Detail::Locks)?.is_empty() || has_new && is_first)
    }

    fn picture(&mut self) -> Result<Picture> {
        let subjects = self.process_scan.take();
        let present: BTreeSet<u32> = subjects.values().flatten().copied().collect();
        self.pending.extend(present.difference(&self.offered));
        let mut report = Report::default();
        if let Some(session) = &mut self.session {
            self.offered.difference(&present).for_each(|pid| session.host.remove(*pid));
            report.findings = session.engine.ledger().open().to_text();
            report.notes = session.engine.notes().to_text();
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
            undecided: entries
                .iter()
                .any(|it| matches!(it.status, EntryStatus::NotYetSeen | EntryStatus::Undecided)),
            entries,
            report,
            ..Picture::default()
        })
    }
}
