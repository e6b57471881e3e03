//! A lock as one look saw it.

use super::Time;
use super::stack::Stack;
use super::thread::ThreadId;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Lock {
    pub label: Label,
    pub holders: Vec<Holder>,
    /// How many more hold it than can be named.
    pub unknown_holders: u32,
    pub held_for_reading: bool,
    /// Why a holder is unknown, in words.
    pub why_unknown: Option<String>,
    /// Threads that may be an unknown holder, each with the reason to think so.
    pub candidates: Vec<(ThreadId, String)>,
    /// The latest release that the wait probes saw (zero if none yet), if they cover this lock.
    pub last_release: Option<Time>,
    /// A spin lock's word, which only a release can raise.
    pub spin_word: Option<i32>,
}

/// The same for every process that shares the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

impl LockId {
    /// For `Label::id`. Readers and writers of one range of a file want the same lock.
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

/// What a reader is told about a lock.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Label {
    /// Tells apart locks of one name. The first release's reports have none.
    #[serde(default)]
    pub id: Option<String>,
    pub name: String,
    pub kind: LockKind,
    pub place: Place,
    /// In the first process that was seen to use it. None for a file lock.
    pub address: Option<u64>,
    /// The name comes from the workload's profile.
    pub well_known: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LockKind {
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Global,
    /// Or other private memory, such as a thread's stack.
    Heap,
    Shared,
    File,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Exclusive,
    Read,
    Write,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub thread: ThreadId,
    pub access: Access,
    pub presence: Presence,
    pub known: Evidence,
    /// Known only if a probe saw the acquisition.
    pub acquired: Option<Acquisition>,
}

#[derive(Clone, Debug)]
pub struct Acquisition {
    pub at: Time,
    pub stack: Option<Arc<Stack>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Alive,
    /// A file lock belongs to a process, and which of its threads took it is not recorded.
    SomeThread,
    Exited,
    /// The lock was copied by `fork` while this thread of the parent held it.
    InForkParent,
}

/// How a fact is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// By a probe, or from the kernel's own records.
    Observed,
    Memory,
    Inferred,
}

impl Lock {
    pub fn new(label: Label) -> Self {
        Self {
            label,
            holders: Vec::new(),
            unknown_holders: 0,
            held_for_reading: false,
            why_unknown: None,
            candidates: Vec::new(),
            last_release: None,
            spin_word: None,
        }
    }

    pub fn set_unknown(&mut self, holders: u32, why: impl Into<String>) {
        self.unknown_holders = holders;
        self.why_unknown = (holders > 0).then(|| why.into());
    }

    pub fn holder_count(&self) -> usize {
        self.holders.len() + self.unknown_holders as usize
    }
}

impl Holder {
    pub fn alive(thread: ThreadId, access: Access, known: Evidence) -> Self {
        Self { thread, access, presence: Presence::Alive, known, acquired: None }
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.presence, Presence::Exited | Presence::InForkParent)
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
        }
    }
}
