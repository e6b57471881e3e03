//! What a thread is doing.

use super::lock_name::LockName;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Running,
    /// Runnable, but mostly waiting for a CPU.
    WaitingForCpu {
        percent_on_cpu: u8,
    },
    Frozen,
    Stopped,
    Debugged {
        debugger: ProcessRef,
    },
    WaitingForLock(LockName),
    Spinning(LockName),
    /// The wait began too late in the look for its lock to be identified.
    WaitingForUnknownLock,
    Joining {
        tid: u32,
    },
    OnFutex(IdleWait),
    /// `first` is named by its command line. It is none if no child was found.
    WaitingForChild {
        first: Option<ProcessRef>,
        others: usize,
    },
    AtPath {
        operation: PathOperation,
        file: FilePath,
    },
    OnDescriptor {
        operation: DescriptorOperation,
        descriptor: Descriptor,
    },
    Polling(Vec<Descriptor>),
    WaitingForConnection,
    WaitingForEvents,
    WaitingForSignal,
    /// On a timer.
    Sleeping,
    PageFault,
    /// In a system call that is not decoded. `function` is the one that made it.
    InSystemCall {
        number: i64,
        function: Option<String>,
    },
    /// In no known system call.
    Asleep,
    /// `channel` is the kernel function that it sleeps in.
    Uninterruptible {
        channel: Option<String>,
        call: Box<Activity>,
    },
    /// It moved each time that it was read.
    #[default]
    Unknown,
    /// The reader may not see it.
    Withheld,
}

/// A process other than the one that is being described.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessRef {
    Named {
        pid: u32,
        name: String,
    },
    /// It is another user's.
    #[default]
    Withheld,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IdleWait {
    Condition,
    Semaphore,
    Barrier,
    /// libgomp's, where a thread of the pool has no work of the program's on its stack.
    OpenMpPool,
    /// A C++ future.
    Future,
    /// The joined thread could not be identified.
    Join,
    /// A futex of no known primitive.
    Futex,
    Python(PythonWait),
}

/// What a Python thread waits for, where that is no lock's release and no join.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PythonWait {
    Event,
    Condition,
    Semaphore,
    /// A semaphore, at the start of a `with` block.
    Permit,
    Barrier,
    QueueItem,
    QueueRoom,
    /// For every item of a queue to be marked as done.
    QueueDone,
    Future,
    /// A future that a thread pool of the same process is to complete.
    Task,
    /// From a `multiprocessing.Pool`.
    PoolResult,
    /// The interpreter is exiting, and waits for them to end.
    OtherThreads,
    /// A lock that the caller never releases itself, and that has no known holder.
    Signal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PathOperation {
    Open,
    LookUp,
    Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DescriptorOperation {
    Read,
    Write,
    Sync,
    Close,
    Lock,
    Connect,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Descriptor {
    File(FilePath),
    /// The other processes that have it open, if they were searched for.
    Pipe {
        users: Vec<DescriptorUser>,
    },
    /// The remote address and the processes at the other end, if they were searched for.
    Socket {
        address: Option<String>,
        peers: Vec<DescriptorUser>,
    },
    /// It could not be read.
    Number(i32),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DescriptorUser {
    pub process: ProcessRef,
    pub stopped: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FilePath {
    pub path: String,
    pub mount: Option<Mount>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mount {
    pub path: String,
    pub filesystem: String,
    /// "major:minor", which is the same for all mounts of one filesystem.
    #[serde(default)]
    pub device: String,
    /// For a network filesystem.
    pub server: Option<String>,
}

impl Activity {
    /// It waits for new work, rather than for something that it has started.
    pub fn is_idle(&self) -> bool {
        matches!(
            self,
            Self::Joining { .. }
                | Self::OnFutex(
                    IdleWait::Condition
                        | IdleWait::Semaphore
                        | IdleWait::Join
                        | IdleWait::OpenMpPool
                )
                | Self::WaitingForConnection
                | Self::WaitingForEvents
                | Self::WaitingForSignal
        ) || matches!(self, Self::OnFutex(IdleWait::Python(wait)) if wait.is_idle())
    }

    /// Of two samples at one place in the code, the one with more detail explains more.
    pub fn detail(&self) -> usize {
        match self {
            Self::Unknown | Self::Withheld | Self::Running | Self::Asleep => 0,
            // A child that is just starting or ending has only a short name, and no command line.
            Self::WaitingForChild { first: Some(ProcessRef::Named { name, .. }), .. } => {
                3 + name.len()
            }
            Self::AtPath { .. }
            | Self::OnDescriptor { .. }
            | Self::Polling(_)
            | Self::WaitingForChild { .. } => 2,
            Self::Uninterruptible { call, .. } => call.detail().max(1),
            _ => 1,
        }
    }
}

impl PythonWait {
    pub fn is_idle(self) -> bool {
        use PythonWait::*;
        matches!(self, Event | Condition | Semaphore | QueueItem | OtherThreads)
    }

    /// It shows work that has begun, which no signal handler is meant to finish.
    pub fn holds_up_work(self) -> bool {
        use PythonWait::*;
        matches!(self, Permit | Barrier | QueueRoom | QueueDone | Task | PoolResult)
    }
}

impl Mount {
    pub fn is_fuse(&self) -> bool {
        matches!(self.filesystem.split('.').next(), Some("fuse" | "fuseblk"))
    }

    /// Whether a call on it waits for a server, on this machine or another.
    pub fn has_server(&self) -> bool {
        const TYPES: &str =
            "nfs nfs4 lustre gpfs beegfs ceph cifs smb3 9p afs panfs pvfs2 wekafs dvs virtiofs";
        self.is_fuse() || TYPES.split(' ').any(|it| it == self.filesystem)
    }
}
