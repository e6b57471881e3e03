//! A process's last moment.

use super::ids::{Access, ThreadId};
use super::lock::{Evidence, Label};
use super::process::Process;
use super::stack::Stack;
use super::thread::Work;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Crash {
    pub process: Process,
    pub signal: Signal,
    /// The one that took the signal comes first.
    pub threads: Vec<LastThread>,
    /// Whether holds were looked for: by the uprobes, or in a core.
    pub holds_traced: bool,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Signal {
    pub name: String,
    /// The address that faulted.
    pub address: Option<u64>,
    /// Set if another process sent it, to the sender's ID as the target sees it.
    pub sender: Option<u32>,
    /// What glibc printed as it aborted, such as a failed assertion. Only a core has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastThread {
    pub id: ThreadId,
    pub name: String,
    pub stack: Arc<Stack>,
    pub work: Work,
    pub holds: Vec<LastHold>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastHold {
    pub label: Label,
    pub access: Access,
    #[serde(default = "observed")]
    pub known: Evidence,
    /// A core shows neither of these.
    pub held: Duration,
    pub taken_at: Option<Arc<Stack>>,
}

fn observed() -> Evidence {
    Evidence::Observed
}
