//! A diagnosis, as it is printed and stored. It carries its own locks and stacks.

pub use super::batch_facts::{BatchFacts, Confinement, Limit};
use crate::model::crash::Signal;
use crate::model::lock::{Access, Evidence, Label, LockId, Presence};
use crate::model::observation::Process;
use crate::model::stack::Stack;
use crate::model::thread::{ThreadId, Work};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub id: String,
    pub kind: Kind,
    pub summary: String,
    /// Some step of the diagnosis is reasoned rather than observed or read.
    pub inferred: bool,
    pub pid: u32,
    pub process: String,
    /// At least how long the oldest wait has lasted.
    pub blocked_seconds: f64,
    pub culprits: Vec<ThreadFacts>,
    pub victims: Vec<ThreadFacts>,
    /// Threads that may hold a lock whose holder is not recorded.
    pub candidates: Vec<Candidate>,
    /// Those at the root first.
    pub locks: Vec<LockFacts>,
    /// For a convoy, the code that the queue waits for.
    pub slow_section: Option<SlowSection>,
    /// For a lock order, each order in the cycle.
    pub orders: Vec<OrderFacts>,
    /// For a crash, the signal and the rest of the process.
    pub signal: Option<Signal>,
    pub other_threads: Vec<ThreadFacts>,
    pub advice: String,
    #[serde(flatten)]
    pub batch: BatchFacts,
    /// Identifies `locks` from one look to the next.
    #[serde(skip)]
    pub lock_ids: Vec<LockId>,
}

/// In order of gravity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Crash,
    Deadlock,
    AbandonedLock,
    MpiHang,
    CpuConfinement,
    LongHold,
    Stalled,
    Convoy,
    Starvation,
    StuckWait,
    LockOrder,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThreadFacts {
    #[serde(flatten)]
    pub id: ThreadId,
    pub name: String,
    pub process: String,
    pub doing: Option<String>,
    #[serde(flatten)]
    pub work: Work,
    pub stack: Option<Arc<Stack>>,
    /// Only the locks that someone waits for.
    pub holds: Vec<HoldFacts>,
    pub wants: Option<WantFacts>,
}

/// Refers to a lock's label.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockRef {
    #[serde(rename = "lock")]
    pub name: String,
    #[serde(rename = "lock_id", default)]
    pub id: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HoldFacts {
    #[serde(flatten)]
    pub lock: LockRef,
    pub access: Access,
    /// At least this long; exactly, if `taken_at` is known.
    pub seconds: f64,
    pub known: Evidence,
    pub presence: Presence,
    pub taken_at: Option<Arc<Stack>>,
    /// The function that took it has returned, and the thread is idle.
    pub leaked: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WantFacts {
    #[serde(flatten)]
    pub lock: LockRef,
    pub access: Access,
    pub seconds: f64,
    pub timed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    #[serde(flatten)]
    pub thread: ThreadFacts,
    pub known: Evidence,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockFacts {
    #[serde(flatten)]
    pub label: Label,
    pub holders: Vec<ThreadId>,
    pub unknown_holders: u32,
    pub why_unknown: Option<String>,
    pub waiters: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlowSection {
    pub stack: Arc<Stack>,
    pub doing: Option<String>,
    #[serde(flatten)]
    pub work: Work,
    /// The holder was found here at this many looks, out of `looks`.
    pub seen: u32,
    pub looks: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OrderFacts {
    #[serde(flatten)]
    pub thread: ThreadId,
    pub first: String,
    pub first_taken_at: Arc<Stack>,
    pub second: String,
    pub second_taken_at: Arc<Stack>,
}

impl LockRef {
    pub fn to(label: &Label) -> Self {
        Self { name: label.name.clone(), id: label.id.clone() }
    }

    pub fn is(&self, label: &Label) -> bool {
        self.id == label.id && (self.id.is_some() || self.name == label.name)
    }
}

impl LockFacts {
    pub fn new(label: Label) -> Self {
        Self { label, holders: Vec::new(), unknown_holders: 0, why_unknown: None, waiters: 0 }
    }
}

impl Finding {
    /// With nothing in it yet.
    pub fn new(kind: Kind, process: &Process) -> Self {
        Self {
            id: String::new(),
            kind,
            summary: String::new(),
            inferred: false,
            pid: process.pid,
            process: process.name.clone(),
            blocked_seconds: 0.0,
            culprits: Vec::new(),
            victims: Vec::new(),
            candidates: Vec::new(),
            locks: Vec::new(),
            slow_section: None,
            orders: Vec::new(),
            signal: None,
            other_threads: Vec::new(),
            advice: String::new(),
            lock_ids: Vec::new(),
            batch: BatchFacts::default(),
        }
    }

    /// The name of each of `locks`, numbered where different locks have the same.
    pub fn lock_names(&self) -> Vec<String> {
        let labels = || self.locks.iter().map(|lock| &lock.label);
        let (mut counts, mut numbers) = (HashMap::<_, usize>::new(), HashMap::new());
        for label in labels() {
            numbers.entry((&label.name, &label.id)).or_insert_with(|| {
                *counts.entry(&label.name).and_modify(|count| *count += 1).or_insert(1)
            });
        }
        let name = |label: &Label| match counts[&label.name] {
            1 => label.name.clone(),
            _ => format!("{} #{}", label.name, numbers[&(&label.name, &label.id)]),
        };
        labels().map(name).collect()
    }

    /// Sorts the worst first.
    pub fn rank(&self) -> (Kind, Reverse<usize>) {
        (self.kind, Reverse(self.victims.len()))
    }
}

impl Kind {
    pub const ALL: [Kind; 11] = [
        Kind::Crash,
        Kind::Deadlock,
        Kind::AbandonedLock,
        Kind::MpiHang,
        Kind::CpuConfinement,
        Kind::LongHold,
        Kind::Stalled,
        Kind::Convoy,
        Kind::Starvation,
        Kind::StuckWait,
        Kind::LockOrder,
    ];

    /// As JSON and metrics spell it.
    pub fn word(self) -> &'static str {
        match self {
            Kind::Deadlock => "deadlock",
            Kind::AbandonedLock => "abandoned_lock",
            Kind::MpiHang => "mpi_hang",
            Kind::CpuConfinement => "cpu_confinement",
            Kind::LongHold => "long_hold",
            Kind::Stalled => "stalled",
            Kind::Crash => "crash",
            Kind::Convoy => "convoy",
            Kind::Starvation => "starvation",
            Kind::StuckWait => "stuck_wait",
            Kind::LockOrder => "lock_order",
        }
    }
}
