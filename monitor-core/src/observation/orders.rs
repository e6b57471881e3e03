//! The orders in which threads have nested locks.

use super::ids::{Access, LockId, ThreadId};
use super::lock::Label;
use super::process::Process;
use super::stack::Stack;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A thread asked for `second`, in a way that can block, while it held `first` and `others`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Nesting {
    pub first: Use,
    pub second: Use,
    pub others: Vec<Use>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Use {
    pub lock: Instance,
    pub access: Access,
}

/// One life of a lock, from its init to its destroy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Instance {
    pub id: LockId,
    /// Differs between the locks that have lived at one address, as far as the probes can tell.
    pub life: u64,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Global,
    /// The locks initialised by one call site form a class.
    Initialised {
        pid: u32,
        site: u64,
    },
    /// No init was seen, so the memory may have been reused unnoticed.
    Unseen,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OrderExample {
    pub process: Process,
    pub thread: ThreadId,
    pub labels: [Label; 2],
    /// Where the first and the second lock were taken.
    pub stacks: [Arc<Stack>; 2],
}
