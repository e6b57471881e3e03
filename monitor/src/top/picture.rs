//! Everything that the views show, whether it comes from probes, a daemon or a file.

use crate::probes::Level;
use crate::render::types::{Finding, Label, LockRow, Report, ThreadFacts};
use crate::top::subject::Subject;
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::lock::Presence;
use monitor_core::report::finding::Kind;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default)]
pub struct Picture {
    pub title: String,
    pub origin: Origin,
    /// Why no newer picture has come.
    pub halt: Option<Halt>,
    /// Looking for longer could still turn what is under way into a finding.
    pub undecided: bool,
    pub report: Report,
    pub tables: Tables,
    /// Only in the list of this node.
    pub entries: Vec<Entry>,
}

#[derive(Clone, Default)]
pub enum Origin {
    #[default]
    Starting,
    Probes(Cost),
    Daemon,
    /// What the file is, in words.
    Saved(String),
    Node,
}

/// Shares are of one core, since the picture before.
#[derive(Clone, Copy)]
pub struct Cost {
    pub level: Level,
    pub uprobe_share: f64,
    pub own_share: f64,
    pub lost: u64,
    /// How often the budget switched the uprobes off.
    pub gaps: u32,
}

#[derive(Clone)]
pub enum Halt {
    Exited,
    Trouble(String),
}

/// What a picture adds to a report.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tables {
    /// In order of ID.
    pub threads: Vec<ThreadView>,
    pub locks: Vec<LockView>,
    pub cleared: Vec<Finding>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ThreadView {
    pub facts: ThreadFacts,
    pub state: String,
    pub idle: bool,
    /// At least how long it has waited or slept.
    pub seconds: Option<f64>,
    /// The thread whose end it waits for.
    pub awaits: Option<ThreadId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LockView {
    /// The same from one picture to the next.
    pub key: String,
    pub pid: u32,
    pub label: Label,
    /// Each with this hold alone. Known only while some thread waits for the lock.
    pub holders: Vec<ThreadFacts>,
    pub unknown_holders: u32,
    pub why_unknown: Option<String>,
    pub candidates: Vec<(ThreadId, String)>,
    pub waiters: Vec<ThreadId>,
    pub figures: Option<LockRow>,
    pub waits_per_second: Option<f64>,
    /// The mean number of waiters in each period, the oldest first.
    pub trend: Vec<f64>,
}

/// A daemon or a job on this node.
#[derive(Clone)]
pub struct Entry {
    pub subject: Subject,
    pub name: String,
    pub kind: EntryKind,
    pub uid: u32,
    pub pids: Vec<u32>,
    pub threads: usize,
    pub waiters: usize,
    pub findings: Vec<Finding>,
    /// What to say if there is no finding.
    pub status: EntryStatus,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    Daemon,
    Job,
    /// An MPI run outside any batch job.
    Run,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryStatus {
    NotYetSeen,
    Unreadable,
    Undecided,
    NoFinding,
}

impl Picture {
    pub fn thread(&self, id: ThreadId) -> Option<&ThreadView> {
        let threads = &self.tables.threads;
        threads.get(threads.binary_search_by_key(&id, |it| it.facts.id).ok()?)
    }

    pub fn lock(&self, key: &str) -> Option<&LockView> {
        self.tables.locks.iter().find(|lock| lock.key == key)
    }

    /// The threads of a lock order have done no harm yet.
    pub fn culprits(&self) -> impl Iterator<Item = (ThreadId, Kind)> {
        let findings = self.report.findings.iter().filter(|it| it.kind != Kind::LockOrder);
        findings.flat_map(|it| it.culprits.iter().map(|culprit| (culprit.id, it.kind)))
    }

    pub fn is_culprit(&self, id: ThreadId) -> bool {
        self.culprits().any(|(culprit, _)| culprit == id)
    }

    pub fn has_several_processes(&self) -> bool {
        self.report.processes.len() > 1
    }
}

impl LockView {
    pub fn new(key: String, pid: u32, label: Label) -> Self {
        Self {
            key,
            pid,
            label,
            holders: Vec::new(),
            unknown_holders: 0,
            why_unknown: None,
            candidates: Vec::new(),
            waiters: Vec::new(),
            figures: None,
            waits_per_second: None,
            trend: Vec::new(),
        }
    }
}

/// The holder's ID may be another thread's by now.
pub fn is_gone(holder: &ThreadFacts) -> bool {
    holder.holds.iter().any(|it| matches!(it.presence, Presence::Exited | Presence::InForkParent))
}
