//! A thread as one look saw it.

use super::activity::{Activity, IdleWait, ProcessRef, PythonWait};
use super::ids::{Access, LockId, ThreadId};
use super::resource::{Futex, Object, Resource};
use super::stack::Stack;
use crate::Time;
use crate::form::{Form, Typed};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub id: ThreadId,
    pub name: String,
    pub state: State,
    /// Changes whenever the thread may have got further. None if it did during the look.
    pub progress: Option<u64>,
    /// Signals and timeouts wake a thread, so its wait may be older than this.
    pub asleep_since: Option<Time>,
    /// The sleep has no timeout, and its start could not be read. It may be past the threshold already.
    pub is_undated: bool,
    /// Only for a thread that stayed in this wait throughout the look.
    pub wait: Option<Wait>,
    /// Its stack was taken in a futex wait, which it may have left since.
    pub was_on_futex: bool,
    /// Any one of these would wake it. Only for a sleep past the threshold that is no wait for a lock or a join.
    pub resources: Vec<Resource>,
    /// Its process catches a signal that could interrupt the wait. Only known if no waker can plainly act.
    pub has_handler: bool,
    pub ending: Option<Ending>,
    pub doing: Option<Activity>,
    pub stack: Option<Arc<Stack>>,
    pub work: Work,
    /// Only in a scheduler daemon.
    pub daemon_work: Option<DaemonWork>,
    /// Only for a few of a daemon's threads that are blocked in their work.
    pub peer: Option<Peer>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockWait {
    pub lock: LockId,
    pub access: Access,
    /// It may give up by itself.
    pub timed: bool,
    /// When the lock function was called, if a probe saw that.
    pub asked: Option<Time>,
    /// A writer that only the present readers stand before.
    pub next_writer: bool,
    /// The thread retries a call that does not block. That is a finding only in a cycle.
    #[serde(default)]
    pub polled: bool,
}

/// Why a thread's stack shows that its process should be about to end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It is inside `exit`. The counts are of bytes read and written so far.
    Exit { thread_io: u64, process_io: u64 },
    /// It is in the handler of the signal of this name.
    FatalSignal(String),
}

/// What a daemon's thread is working on, in its workload's terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Work<F: Form = Typed> {
    pub activity: Option<F::Phrase<Task>>,
    /// The requesting user's ID. It is never looked up: the directory may be what is down.
    #[serde(rename = "uid")]
    pub user: Option<u32>,
    /// It has no client's request in hand.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub housekeeping: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// By the workload's profile.
    Named(String),
    /// A request of a type that the profile lacks. Its sender chose the number.
    UnknownRequest(u32),
    #[default]
    Withheld,
}

/// What a scheduler daemon needs a thread for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DaemonWork {
    /// Blocked in a call, in work of this name that the daemon cannot do without.
    Vital(String),
    /// Serving a request, as at most `limit` threads can.
    Request { limit: usize },
    /// Waiting for the process that is to replace the daemon.
    Handover { successor: u32 },
}

/// The process at the other end of the socket that a thread is blocked on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub pid: u32,
    pub name: String,
    /// The daemon depends on it, rather than serving it.
    pub is_service: bool,
    pub stopped_since: Option<Time>,
    /// The thread waits for this client, which in turn waits for the peer.
    pub through: Option<ProcessRef>,
}

impl LockWait {
    /// For exclusive use, with no timeout.
    pub fn plain(lock: LockId) -> Self {
        Self {
            lock,
            access: Access::Exclusive,
            timed: false,
            asked: None,
            next_writer: false,
            polled: false,
        }
    }
}

impl State {
    pub fn is_suspended(self) -> bool {
        matches!(self, Self::Stopped | Self::Frozen)
    }
}

impl Thread {
    pub fn lock_wait(&self) -> Option<&LockWait> {
        match &self.wait {
            Some(Wait::Lock(wait)) => Some(wait),
            _ => None,
        }
    }

    /// The barrier that it waits at.
    pub fn barrier(&self) -> Option<&Futex> {
        match &self.resources.first()?.object {
            Object::Futex(futex) if futex.size.is_some() => Some(futex),
            _ => None,
        }
    }

    /// What it waits for in Python, once that has been resolved.
    pub fn python_wait(&self) -> Option<PythonWait> {
        self.resources.first()?.object.python_wait()
    }

    /// Held back by something other than what it waits for.
    pub fn is_suspended(&self) -> bool {
        self.state.is_suspended()
    }

    /// Whether it has provably not got further since `earlier`.
    pub fn is_still(&self, earlier: &Thread) -> bool {
        self.progress.is_some() && self.progress == earlier.progress
    }
}

impl Peer {
    pub fn reference(&self) -> ProcessRef {
        ProcessRef::Named { pid: self.pid, name: self.name.clone() }
    }
}
