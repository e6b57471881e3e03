//! What a sleeping thread waits for, if that is no lock, and who could wake it.

use super::activity::{Activity, IdleWait, Mount, ProcessRef, PythonWait};
use super::ids::{LockId, ThreadId};
use super::lock_name::LockName;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Resource {
    pub object: Object,
    pub wakers: Wakers,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Object {
    /// `path` is a FIFO's.
    Pipe {
        fd: i32,
        inode: u64,
        direction: Direction,
        path: Option<String>,
    },
    Socket(Socket),
    /// `kernel_may_write`: the process uses something, such as AIO, that signals eventfds.
    EventFd {
        fd: i32,
        kernel_may_write: bool,
    },
    /// The kernel waits for a userfaultfd's event to be read, or its fault to be resolved.
    UserFault,
    Child,
    Futex(Futex),
    /// A network or FUSE filesystem. `reads`: the call may be a wait for data that is yet to come.
    Mount {
        mount: Mount,
        reads: bool,
    },
    /// Anything else. The thread's `Activity` says what.
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Read,
    /// The thread sleeps, so the buffer is full.
    Write,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Socket {
    pub fd: i32,
    pub direction: Direction,
    /// The other end's address or path.
    pub address: Option<String>,
    /// What has become of the data that this end has sent.
    pub sent: Sent,
    /// The inode of the listener that the other end came from, if this end is the client.
    pub connected_to: Option<u64>,
    /// The inode of the listener that this end came from, and that listener's unread requests.
    pub accepted_from: Option<(u64, Option<Backlog>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sent {
    /// Or the other end cannot be seen.
    Read,
    Unread,
    /// The connection is still in the listener's queue.
    Unaccepted,
}

/// A condition, semaphore, barrier or future.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Futex {
    pub kind: IdleWait,
    pub id: LockId,
    pub name: LockName,
    /// How many threads a barrier needs.
    pub size: Option<u32>,
    /// It is in a file that another process could still open.
    pub is_named: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wakers {
    /// A timer, a terminal, a device, a listening socket or another machine.
    Outside,
    /// Any thread of any of these. `is_complete`: no process was hidden from the search.
    Processes { parties: Vec<Party>, is_complete: bool },
    /// Any of these threads. `is_acting`: one of them runs, or waits for a timer.
    Threads { threads: Vec<ThreadId>, is_acting: bool },
    #[default]
    Unknown,
}

/// A process that could end a wait.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Party {
    pub process: ProcessRef,
    /// What one of its threads is doing that shows that it can act. Without one, the process is
    /// followed, and its threads decide.
    pub acting: Option<Activity>,
    /// That thread, unless it is the only one.
    pub acting_thread: Option<u32>,
    /// It catches some signal that others can send.
    pub has_handler: bool,
    /// It was forked, and has not called exec.
    pub is_fork: bool,
    /// A child of it was killed by a signal, and has not been collected.
    pub has_killed_child: bool,
}

impl Resource {
    pub fn outside(object: Object) -> Self {
        Self { object, wakers: Wakers::Outside }
    }

    pub fn parties(&self) -> &[Party] {
        match &self.wakers {
            Wakers::Processes { parties, .. } => parties,
            Wakers::Outside | Wakers::Threads { .. } | Wakers::Unknown => &[],
        }
    }

    /// Whether the wait could end without any thread's help: through a signal handler, the kernel, or a
    /// process that opens the object later. `is_interruptible`: the waiter's own process has a handler.
    pub fn may_end_unaided(&self, is_interruptible: bool) -> bool {
        let has_handler = is_interruptible || self.parties().iter().any(|party| party.has_handler);
        match &self.object {
            object if object.holds_up_work() => false,
            Object::Pipe { path, .. } => has_handler || path.is_some(),
            Object::Socket(_) => has_handler,
            Object::EventFd { kernel_may_write, .. } => has_handler || *kernel_may_write,
            Object::Futex(it) => {
                it.is_named
                    || match it.kind {
                        IdleWait::Python(PythonWait::OtherThreads) => false,
                        IdleWait::Semaphore | IdleWait::Python(_) => has_handler,
                        _ => false,
                    }
            }
            Object::UserFault | Object::Child | Object::Mount { .. } | Object::Other => false,
        }
    }
}

impl Wakers {
    /// Something outside, or a process that is plainly not blocked, could end the wait.
    pub fn can_act(&self) -> bool {
        match self {
            Self::Processes { parties, .. } => parties.iter().any(|party| party.acting.is_some()),
            Self::Threads { is_acting, .. } => *is_acting,
            Self::Outside => true,
            Self::Unknown => false,
        }
    }
}

impl Object {
    /// Whether the wait shows work that has begun and cannot go on. An idle thread's does not.
    pub fn holds_up_work(&self) -> bool {
        match self {
            Self::Pipe { .. } | Self::Socket(_) | Self::EventFd { .. } | Self::Other => {
                self.has_unread_data()
            }
            Self::Futex(it) => {
                it.kind == IdleWait::Barrier
                    || self.python_wait().is_some_and(PythonWait::holds_up_work)
            }
            Self::UserFault | Self::Child | Self::Mount { .. } => true,
        }
    }

    pub fn python_wait(&self) -> Option<PythonWait> {
        match self {
            Self::Futex(Futex { kind: IdleWait::Python(wait), .. }) => Some(*wait),
            _ => None,
        }
    }

    /// The waiter has sent something that the other side has not taken.
    pub fn has_unread_data(&self) -> bool {
        match self {
            Self::Pipe { direction, .. } => *direction == Direction::Write,
            Self::Socket(it) => it.direction == Direction::Write || it.sent != Sent::Read,
            Self::EventFd { .. }
            | Self::UserFault
            | Self::Child
            | Self::Futex(_)
            | Self::Mount { .. }
            | Self::Other => false,
        }
    }
}

impl Socket {
    /// The unread requests of the listener that this end came from.
    pub fn backlog(&self) -> Option<Backlog> {
        self.accepted_from?.1
    }
}

impl Party {
    pub fn pid(&self) -> Option<u32> {
        match self.process {
            ProcessRef::Named { pid, .. } => Some(pid),
            ProcessRef::Withheld => None,
        }
    }
}

/// Requests that have reached a server's port, and that it has not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Backlog {
    pub requests: usize,
    pub oldest: Duration,
}
