//! How a job's threads fared for CPUs over a span of time.

use super::ids::ThreadId;
use super::job::Membership;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::time::Duration;

pub type CpuSet = BTreeSet<usize>;

/// One job's processes on this node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CpuUse {
    pub span: Duration,
    pub threads: Vec<ThreadUse>,
    /// For each CPU of the machine, the share of the span that it idled.
    pub idle: Vec<(usize, f64)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThreadUse {
    pub id: ThreadId,
    pub member: Membership,
    /// Shares of the span: on a CPU, and runnable without one.
    pub ran: f64,
    pub waited: f64,
    pub affinity: CpuSet,
    /// What its cgroup allows, which the affinity cannot exceed.
    pub cpuset: Option<CpuSet>,
    /// The tightest quota above it, if that throttled anything during the span.
    pub quota: Option<Quota>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub cgroup: String,
    pub cpus: f64,
    /// Periods in which it has run out, so far.
    pub throttled: u64,
}
