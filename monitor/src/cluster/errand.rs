//! What a daemon that gathers a job tells the daemons of the job's nodes, and what they reply.
//!
//! Several nodes may see the same trouble. This exchange, which travels with the launcher's step,
//! leaves one of them to report it.

use monitor_core::job_record::Topic;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Errand {
    pub job: u32,
    /// The job's owner. The answer holds only what they may see.
    pub uid: u32,
    pub gid: u32,
    /// None for a look that will be reported to nobody.
    pub offer: Option<Offer>,
}

/// The gatherer offers to report what it finds on this topic.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub topic: Topic,
    pub turn: Turn,
}

/// Of two daemons that gather at once, the one with the lesser turn reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Turn {
    /// The lowest rank that is in trouble on its node.
    pub rank: u32,
    /// Drawn by lot.
    pub tie: u64,
}

/// A node's reply to an offer. Of several, the greatest counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    #[default]
    Accepted,
    /// It is gathering too, and goes first.
    Gathering,
    /// It has reported this, and the trouble goes on.
    Reported,
}
