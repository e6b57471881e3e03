//! What a group publishes after each look.

use super::notice::Notice;
use monitor_core::report::job::Job;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

/// The state of a group after its latest look.
#[derive(Clone, Default)]
pub struct View {
    pub state: ProbeState,
    pub looked_at: Option<SystemTime>,
    pub pids: BTreeSet<u32>,
    /// How many processes each target has.
    pub targets: BTreeMap<String, usize>,
    /// The targets of which a process of the administrator's cannot be read.
    pub unreadable: BTreeSet<String>,
    /// By target and lock label.
    pub queues: BTreeMap<(String, String), Queue>,
    /// The oldest first.
    pub open: Vec<Notice>,
    pub runs: Vec<Job>,
    /// The processes that seem to be in a batch job, by pid.
    pub tasks: BTreeMap<u32, Task>,
}

#[derive(Clone, Copy)]
pub struct Task {
    pub start_ticks: u64,
    pub uid: u32,
    pub rank: Option<u32>,
}

#[derive(Clone, Copy, Default)]
pub struct Queue {
    pub waiters: usize,
    pub oldest_wait: Duration,
    pub oldest_hold: Duration,
}

/// From good to bad.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProbeState {
    Attached,
    #[default]
    Starting,
    /// The kernel refused the probes, so there are only looks.
    Degraded,
    Failed,
}

impl ProbeState {
    pub const WORDS: [(Self, &str); 4] = [
        (Self::Attached, "attached"),
        (Self::Starting, "starting"),
        (Self::Degraded, "degraded"),
        (Self::Failed, "failed"),
    ];
}
