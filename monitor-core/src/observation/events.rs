//! What the probes have recorded.

use super::crash::Crash;
use super::distribution::Distribution;
use super::ids::LockId;
use super::lock::Label;
use super::orders::{Nesting, OrderExample};
use super::stack::Stack;
use super::thread::Work;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

/// Since the look before.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Events {
    pub counters: Vec<LockCounters>,
    pub samples: Vec<(Site, Weight)>,
    pub orders: Vec<(Nesting, OrderExample)>,
    pub crashes: Vec<Crash>,
}

/// What the probes have cost and lost since they were attached.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProbeTotals {
    pub uprobes: Coverage,
    pub waits: WaitCoverage,
    pub lost_events: u64,
    pub lost_waits: u64,
    pub lost_holds: u64,
}

/// What the uprobes have cost, and how often and how long the budget detached them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Coverage {
    pub cost: Duration,
    pub gaps: u32,
    pub detached: Duration,
}

/// What the wait probes have cost under a budget, and for how long it detached them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct WaitCoverage {
    pub cost: Duration,
    pub detached: Duration,
}

/// The counts for one lock: all so far, or what has been added since the last reading.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockCounters {
    pub lock: LockId,
    pub pid: u32,
    pub label: Label,
    pub waits: Distribution,
    /// Some of `waits` was scaled up from samples.
    #[serde(default)]
    pub estimated: bool,
    pub holds: Distribution,
    pub deepest_queue: u32,
    /// The thread that held it when the latest wait began, by its ID in its own PID namespace.
    pub last_owner: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    pub role: Role,
    pub lock: LockId,
    pub stack: Arc<Stack>,
    pub work: Work,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Where a thread waited.
    Waiter,
    /// Where a thread let go of a lock that others were waiting for.
    Releaser,
    /// Where a thread took a lock.
    Holder,
}

/// Estimated from samples, without bias.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Weight {
    pub time: Duration,
    pub events: f64,
    pub samples: u64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, more: Weight) {
        self.time = self.time.saturating_add(more.time);
        self.events += more.events;
        self.samples = self.samples.saturating_add(more.samples);
    }
}

impl std::ops::Add for Coverage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cost: self.cost + other.cost,
            gaps: self.gaps + other.gaps,
            detached: self.detached + other.detached,
        }
    }
}
