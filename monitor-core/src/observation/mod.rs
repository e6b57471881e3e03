//! The engine's input: plain data, and all that a capture holds.
//!
//! The serialised form of these types is the capture format. A new field needs a default, and
//! nothing may be renamed or removed, so that older captures still open.

pub mod activity;
pub mod cpus;
pub mod crash;
pub mod daemon;
pub mod distribution;
pub mod events;
pub mod ids;
pub mod job;
pub mod libc;
pub mod lock;
pub mod lock_name;
pub mod names;
pub mod note;
pub mod orders;
pub mod process;
pub mod ranks;
pub mod resource;
pub mod stack;
pub mod thread;

use crate::Time;
use cpus::CpuUse;
use daemon::DaemonFacts;
use events::{Events, ProbeTotals};
use ids::{LockId, ThreadId};
use lock::Lock;
use note::Note;
use process::Process;
use ranks::RunSample;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use thread::Thread;

/// One look at the watched processes, with what the probes recorded since the look before.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Observation {
    pub at: Time,
    pub node: String,
    /// BPF has just been loaded, so the earlier looks are coarser and are to be forgotten.
    pub starts_over: bool,
    /// It is of a core file: one instant, which proves no duration.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_core: bool,
    pub processes: BTreeMap<u32, Process>,
    /// A capture lists the threads and the locks separately.
    #[serde(skip)]
    pub threads: BTreeMap<ThreadId, Thread>,
    /// The locks that some thread waits for.
    #[serde(skip)]
    pub locks: BTreeMap<LockId, Lock>,
    /// By pid.
    pub daemons: BTreeMap<u32, DaemonFacts>,
    pub runs: Vec<RunSample>,
    /// For each job that may be short of CPUs, the latest complete measurement.
    pub cpus: Vec<CpuUse>,
    /// The processes whose first such measurement is under way.
    pub measuring_cpus: Vec<u32>,
    pub events: Events,
    pub probes: ProbeTotals,
    /// What could not be seen in this look.
    pub notes: Vec<Note>,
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
