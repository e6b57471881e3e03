//! What identifies a thread or a lock.

use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ThreadId {
    pub pid: u32,
    pub tid: u32,
}

/// The same for every process that shares the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LockId {
    Private {
        pid: u32,
        address: u64,
    },
    Shared {
        device: u64,
        inode: u64,
        offset: u64,
    },
    /// One request on a file: what conflicts with it depends on all of these.
    File {
        device: u64,
        inode: u64,
        kind: LockKind,
        range: (u64, u64),
        access: Access,
    },
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum LockKind {
    #[default]
    Mutex,
    Rwlock,
    Spinlock,
    Once,
    Stdio,
    /// One of libc's own, which record no owner.
    Libc,
    /// Another runtime's.
    Foreign,
    Flock,
    Fcntl,
    /// Python's global interpreter lock.
    Gil,
    PythonLock,
    PythonRlock,
    /// The lock of a buffered file in Python.
    PythonFile,
    /// Of one Python module.
    ImportLock,
    /// A `Lock` or `RLock` of Python's `multiprocessing`.
    ProcessLock,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    #[default]
    Exclusive,
    Read,
    Write,
}

impl LockId {
    /// The ID as a report gives it. Readers and writers of one range of a file want the same lock.
    pub fn key(&self) -> String {
        match self {
            Self::Private { pid, address } => format!("{pid}.{address:x}"),
            Self::Shared { device, inode, offset } => format!("i{device:x}.{inode:x}.{offset:x}"),
            Self::File { device, inode, kind, range: (first, last), .. } => {
                let call = if *kind == LockKind::Flock { "l" } else { "f" };
                format!("{call}{device:x}.{inode:x}.{first:x}.{last:x}")
            }
        }
    }
}

impl Access {
    pub fn excludes(self, other: Access) -> bool {
        self != Access::Read || other != Access::Read
    }
}

impl LockKind {
    /// As JSON spells it.
    pub fn word(self) -> &'static str {
        match self {
            LockKind::Mutex => "mutex",
            LockKind::Rwlock => "rwlock",
            LockKind::Spinlock => "spinlock",
            LockKind::Once => "once",
            LockKind::Stdio => "stdio",
            LockKind::Libc => "libc",
            LockKind::Foreign => "foreign",
            LockKind::Flock => "flock",
            LockKind::Fcntl => "fcntl",
            LockKind::Gil => "gil",
            LockKind::PythonLock => "python_lock",
            LockKind::PythonRlock => "python_rlock",
            LockKind::PythonFile => "python_file",
            LockKind::ImportLock => "import_lock",
            LockKind::ProcessLock => "process_lock",
        }
    }

    /// No probe sees such a lock, so its contention is estimated from looks.
    pub fn is_python(self) -> bool {
        use LockKind::*;
        matches!(self, Gil | PythonLock | PythonRlock | PythonFile | ImportLock | ProcessLock)
    }
}

/// No lock has this ID.
impl Default for LockId {
    fn default() -> Self {
        Self::Private { pid: 0, address: 0 }
    }
}
