//! A thread as one look saw it.

use super::Time;
use super::lock::{Access, LockId};
use super::stack::Stack;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct Thread {
    pub id: ThreadId,
    pub name: String,
    pub state: State,
    /// Changes whenever the thread may have got further. None if it did during the look.
    pub progress: Option<u64>,
    /// Signals and timeouts wake a thread, so its wait may be older than this.
    pub asleep_since: Option<Time>,
    /// Only for a thread that stayed in this wait throughout the look.
    pub wait: Option<Wait>,
    /// Its stack was taken in a futex wait, which it may have left since.
    pub was_on_futex: bool,
    pub doing: Option<Doing>,
    pub stack: Option<Arc<Stack>>,
    pub work: Work,
    /// Only in a scheduler daemon.
    pub duty: Option<Duty>,
    /// Only for a few of the threads that are blocked on duty.
    pub peer: Option<Peer>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ThreadId {
    pub pid: u32,
    pub tid: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Running,
    Sleeping,
    Uninterruptible,
    /// By a signal or a debugger.
    Stopped,
    Frozen,
    Exited,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Lock(LockWait),
    /// For a thread to end: one that is joined, or a child process's only one.
    End {
        thread: ThreadId,
        timed: bool,
        joins: bool,
    },
    /// For something that nobody owns.
    Idle(IdleWait),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LockWait {
    pub lock: LockId,
    pub access: Access,
    /// It may give up by itself.
    pub timed: bool,
    /// When the lock function was called, if a probe saw that.
    pub asked: Option<Time>,
    /// A writer that only the present readers stand before.
    pub next_writer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdleWait {
    Condition,
    Semaphore,
    Barrier,
    /// The joined thread could not be identified.
    Join,
    /// A futex of no known primitive.
    Futex,
}

/// What a thread is doing, in words that can follow "is".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doing {
    pub words: String,
    /// It waits for new work, rather than for something that it has started.
    pub idle: bool,
}

/// What a daemon's thread is working on, in its workload's terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Work {
    pub activity: Option<String>,
    /// The requesting user's ID. It is never looked up: the directory may be what is down.
    #[serde(rename = "uid")]
    pub user: Option<u32>,
    /// It has no client's request in hand.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub housekeeping: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Duty {
    /// Blocked in a call, in work of this name that the daemon cannot do without.
    Vital(String),
    /// Serving a request, as at most `limit` threads can.
    Request { limit: usize },
    /// Waiting for the process that is to replace the daemon.
    Handover { successor: u32 },
}

/// The process at the other end of the socket that a thread is blocked on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub pid: u32,
    pub name: String,
    /// The daemon depends on it, rather than serving it.
    pub is_service: bool,
    pub stopped_since: Option<Time>,
    /// The thread waits for this client, which in turn waits for the peer.
    pub through: Option<String>,
}

impl Thread {
    pub fn lock_wait(&self) -> Option<&LockWait> {
        match &self.wait {
            Some(Wait::Lock(wait)) => Some(wait),
            _ => None,
        }
    }

    /// Held back by something other than what it waits for.
    pub fn is_suspended(&self) -> bool {
        matches!(self.state, State::Stopped | State::Frozen)
    }

    /// Whether it has provably not got further since `earlier`.
    pub fn is_still(&self, earlier: &Thread) -> bool {
        self.progress.is_some() && self.progress == earlier.progress
    }
}

impl Doing {
    pub fn busy(words: impl Into<String>) -> Self {
        Self { words: words.into(), idle: false }
    }

    pub fn idle(words: impl std::fmt::Display) -> Self {
        Self { words: format!("idle, {words}"), idle: true }
    }
}
