//! A process as one look saw it.

use super::job::Membership;
use serde::{Deserialize, Serialize};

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
    /// A scheduler daemon, by its profile, and by who runs it or owns its executable.
    pub daemon: bool,
    /// Reading its memory blocks, so the lack of a finding means nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unreadable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Membership>,
}
