//! Samples of MPI ranks.

mod transfers;

pub use self::transfers::{
    Arrival, Awaited, Communicator, Direction, MAX_TRANSFERS, Selector, Transfer,
};
use super::job::JobKey;
use super::lock_name::LockName;
use crate::Time;
use serde::{Deserialize, Serialize};

/// One MPI run's ranks on this node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunSample {
    pub key: JobKey,
    pub size: Option<u32>,
    pub local_size: Option<u32>,
    /// How many ranks that were started on this node no longer exist.
    pub gone: u32,
    /// The oldest process first. Empty if the plan did not ask for a sample in this look.
    pub ranks: Vec<RankSample>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankSample {
    pub pid: u32,
    pub rank: u32,
    pub process: String,
    /// The file names of its preloaded libraries.
    pub preloaded: Vec<String>,
    pub threads: Vec<ThreadSample>,
    pub debugged: bool,
    /// Bytes read and written so far.
    pub io_bytes: u64,
    /// CPU time that its descendants have used so far, in any unit.
    pub children_work: u64,
    pub probes: ProbeCounts,
    pub library_lock: Option<LibraryLock>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ThreadSample {
    pub tid: u32,
    pub position: Position,
    /// Where a blocking call will return to, and the stack pointer then.
    pub returns_to: Option<(u64, u64)>,
    /// A digest of the registers. A loop that only waits comes back to the same ones.
    pub registers: u64,
    /// It is at the instruction that marks a spin loop.
    pub pausing: bool,
    /// What its blocking call waits for, once two readings have agreed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaited: Option<Awaited>,
    /// The host has yet to finish reading that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unread: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    /// In a call that may wait.
    Blocking {
        call: String,
        /// The index of the frame that it will return to.
        caller: usize,
        /// The call is running the program's code, or a preloaded library's.
        hosting: bool,
    },
    /// In a call that returns at once.
    Polling(String),
    Outside,
    /// A thread of the MPI library's own, or a spare one of OpenMP's.
    Background,
    /// Too little of the stack could be read.
    Unclear,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ProbeCounts {
    /// Since when all that were wanted have been in place.
    pub armed_at: Option<Time>,
    pub advanced: bool,
    pub failed: bool,
    pub polls: u64,
    /// An index into `POLLS`.
    pub last_poll: usize,
}

/// Who holds a lock of the MPI library's.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LibraryLock {
    pub lock: LockName,
    pub tid: u32,
    /// The MPI call that the holder is in.
    pub call: Option<String>,
}
