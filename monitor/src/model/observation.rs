//! The result of one look.

use super::Time;
use super::daemon::DaemonFacts;
use super::job::Membership;
use super::lock::{Lock, LockId};
use super::thread::{Thread, ThreadId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub at: Time,
    pub processes: BTreeMap<u32, Process>,
    pub threads: BTreeMap<ThreadId, Thread>,
    /// The locks that some thread waits for.
    pub locks: BTreeMap<LockId, Lock>,
    /// By pid.
    pub daemons: BTreeMap<u32, DaemonFacts>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    /// Clock ticks after boot, which tell apart the processes that have had one PID.
    pub start_ticks: u64,
    /// The workload profile that it matches.
    pub profile: Option<String>,
    /// Looked at only because it holds something that a watched process wants.
    pub followed: bool,
    /// A scheduler daemon, by its profile and an executable that only root can have put there.
    pub daemon: bool,
    /// Reading its memory blocks, so the lack of a finding means nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unreadable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Membership>,
}

impl Process {
    /// "solver (4117; job 9, rank 3)"
    pub fn words(&self) -> String {
        let job = self.job.as_ref().map(Membership::words).filter(|words| !words.is_empty());
        format!(
            "{} ({}{})",
            self.name,
            self.pid,
            job.map(|it| format!("; {it}")).unwrap_or_default()
        )
    }
}

impl Observation {
    pub fn threads_of(&self, pid: u32) -> impl Iterator<Item = &Thread> {
        let range = ThreadId { pid, tid: 0 }..=ThreadId { pid, tid: u32::MAX };
        self.threads.range(range).map(|(_, thread)| thread)
    }

    pub fn waiters_by_lock(&self) -> BTreeMap<LockId, Vec<ThreadId>> {
        let mut waiters = BTreeMap::<_, Vec<_>>::new();
        for thread in self.threads.values() {
            if let Some(wait) = thread.lock_wait() {
                waiters.entry(wait.lock).or_default().push(thread.id);
            }
        }
        waiters
    }
}
