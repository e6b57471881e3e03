//! A diagnosis, as it is printed and stored. It carries its own locks and stacks.

use super::batch_facts::BatchFacts;
use super::verdict::Verdict;
use crate::form::{Form, Text, Typed};
use crate::observation::activity::{Activity, ProcessRef};
use crate::observation::crash::Signal;
use crate::observation::ids::{Access, LockId, ThreadId};
use crate::observation::lock::{Clue, Evidence, Label, Presence, WhyUnknown};
use crate::observation::lock_name::LockName;
use crate::observation::process::Process;
use crate::observation::resource::{Futex, Object, Resource, Wakers};
use crate::observation::stack::Stack;
use crate::observation::thread::Work;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::sync::Arc;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "F::Sentences<Verdict>: Serialize + DeserializeOwned")]
pub struct Finding<F: Form = Typed> {
    pub id: String,
    pub kind: Kind,
    #[serde(flatten)]
    pub verdict: F::Sentences<Verdict>,
    /// Some step of the diagnosis is reasoned rather than observed or read.
    pub inferred: bool,
    pub pid: u32,
    pub process: String,
    /// At least how long the oldest wait has lasted.
    pub blocked_seconds: f64,
    pub culprits: Vec<ThreadFacts<F>>,
    pub victims: Vec<ThreadFacts<F>>,
    /// Threads that may hold a lock whose holder is not recorded.
    pub candidates: Vec<Candidate<F>>,
    /// Those at the root first.
    pub locks: Vec<LockFacts<F>>,
    /// For a convoy, the code that the queue waits for.
    pub slow_section: Option<SlowSection<F>>,
    /// For a lock order, each order in the cycle.
    pub orders: Vec<OrderFacts<F>>,
    /// For a crash, the signal and the rest of the process. A hang in a fatal signal's handler has the signal too.
    pub signal: Option<Signal>,
    pub other_threads: Vec<ThreadFacts<F>>,

    #[serde(flatten)]
    pub batch: BatchFacts<F>,
    /// Identifies `locks` from one look to the next.
    #[serde(skip)]
    pub lock_ids: Vec<LockId>,
}

/// The most serious first.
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
#[serde(bound = "")]
pub struct ThreadFacts<F: Form = Typed> {
    #[serde(flatten)]
    pub id: ThreadId,
    pub name: String,
    pub process: String,
    pub doing: Option<F::Phrase<Activity>>,
    /// What it waits for, other than a lock, and who could end that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaits: Vec<F::Phrase<Resource>>,
    #[serde(flatten)]
    pub needs: Needs,
    #[serde(flatten)]
    pub work: Work<F>,
    pub stack: Option<Arc<Stack>>,
    /// Only the locks that someone waits for.
    pub holds: Vec<HoldFacts<F>>,
    pub wants: Option<WantFacts<F>>,
}

/// What a thread's `awaits` name, and the IDs of those who could end them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Needs {
    #[serde(rename = "needs_threads", default, skip_serializing_if = "Vec::is_empty")]
    pub threads: Vec<u32>,
    #[serde(rename = "needs_processes", default, skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<u32>,
    /// The names of the variables that it waits on.
    #[serde(rename = "needs_variables", default, skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<String>,
}

impl Needs {
    const MAX_IDS: usize = 16;

    pub fn of(awaits: &[Resource]) -> Self {
        let threads = awaits.iter().flat_map(|it| match &it.wakers {
            Wakers::Threads { threads, .. } => &threads[..],
            _ => &[],
        });
        let processes =
            awaits.iter().flat_map(Resource::parties).filter_map(|it| match it.process {
                ProcessRef::Named { pid, .. } => Some(pid),
                ProcessRef::Withheld => None,
            });
        let variables =
            awaits.iter().filter_map(|it| match &it.object {
                Object::Futex(Futex {
                    name:
                        LockName::Symbol { symbol: name, .. }
                        | LockName::Python { name: Some(name), .. },
                    ..
                }) => Some(name.clone()),
                _ => None,
            });
        Self {
            variables: variables.take(Self::MAX_IDS).collect(),
            threads: threads.map(|it| it.tid).take(Self::MAX_IDS).collect(),
            processes: processes.take(Self::MAX_IDS).collect(),
        }
    }
}

/// Refers to a lock's label.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct LockRef<F: Form = Typed> {
    #[serde(rename = "lock")]
    pub name: F::Phrase<LockName>,
    #[serde(rename = "lock_id", default)]
    pub id: F::Id<LockId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct HoldFacts<F: Form = Typed> {
    #[serde(flatten)]
    pub lock: LockRef<F>,
    pub access: Access,
    /// At least this long; exactly, if `taken_at` is known and the lock is not Python's.
    pub seconds: f64,
    pub known: Evidence,
    pub presence: Presence,
    pub taken_at: Option<Arc<Stack>>,
    /// The function that took it has returned, and the thread is idle.
    pub leaked: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct WantFacts<F: Form = Typed> {
    #[serde(flatten)]
    pub lock: LockRef<F>,
    pub access: Access,
    pub seconds: f64,
    pub timed: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub polled: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Candidate<F: Form = Typed> {
    #[serde(flatten)]
    pub thread: ThreadFacts<F>,
    pub known: Evidence,
    pub reason: F::Phrase<Clue>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct LockFacts<F: Form = Typed> {
    #[serde(flatten)]
    pub label: Label<F>,
    pub holders: Vec<ThreadId>,
    pub unknown_holders: u32,
    pub why_unknown: Option<F::Phrase<WhyUnknown>>,
    pub waiters: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct SlowSection<F: Form = Typed> {
    pub stack: Arc<Stack>,
    pub doing: Option<F::Phrase<Activity>>,
    #[serde(flatten)]
    pub work: Work<F>,
    /// The holder was found here at this many looks, out of `looks`.
    pub seen: u32,
    pub looks: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct OrderFacts<F: Form = Typed> {
    #[serde(flatten)]
    pub thread: ThreadId,
    pub first: F::Phrase<LockName>,
    pub first_taken_at: Arc<Stack>,
    pub second: F::Phrase<LockName>,
    pub second_taken_at: Arc<Stack>,
}

impl<F: Form> LockRef<F> {
    pub fn to(label: &Label<F>) -> Self {
        Self { name: label.name.clone(), id: label.id.clone() }
    }
}

impl LockRef<Text> {
    pub fn is(&self, label: &Label<Text>) -> bool {
        label.is(&self.id, &self.name)
    }
}

impl LockFacts {
    pub fn new(label: Label) -> Self {
        Self { label, holders: Vec::new(), unknown_holders: 0, why_unknown: None, waiters: 0 }
    }
}

impl<F: Form> Finding<F> {
    /// With nothing in it yet.
    pub fn new(kind: Kind, process: &Process) -> Self {
        Self {
            id: String::new(),
            kind,
            verdict: Default::default(),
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

            lock_ids: Vec::new(),
            batch: BatchFacts::default(),
        }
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
