//! A lock as one look saw it.

use super::ids::{Access, LockId, LockKind, ThreadId};
use super::lock_name::LockName;
use super::stack::Stack;
use crate::Time;
use crate::form::{Form, Text, Typed};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lock {
    pub label: Label,
    pub holders: Vec<Holder>,
    /// How many more hold it than can be named.
    pub unknown_holders: u32,
    pub held_for_reading: bool,
    pub why_unknown: Option<WhyUnknown>,
    /// Threads that may be an unknown holder, each with the reason to think so.
    pub candidates: Vec<(ThreadId, Clue)>,
    /// The latest release that the wait probes saw (zero if none yet), if they cover this lock.
    pub last_release: Option<Time>,
    /// A spin lock's word, which only a release can raise.
    pub spin_word: Option<i32>,
}

/// What a reader is told about a lock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Label<F: Form = Typed> {
    /// Tells apart locks of one name.
    #[serde(default)]
    pub id: F::Id<LockId>,
    pub name: F::Phrase<LockName>,
    pub kind: LockKind,
    pub place: Place,
    /// In the first process that was seen to use it. None for a file lock.
    pub address: Option<u64>,
    /// The name comes from the workload's profile.
    pub well_known: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Global,
    /// Or other private memory, such as a thread's stack.
    #[default]
    Heap,
    Shared,
    File,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    pub thread: ThreadId,
    pub access: Access,
    pub presence: Presence,
    pub known: Evidence,
    /// Known only if a probe saw the acquisition.
    pub acquired: Option<Acquisition>,
    /// The Python `with` statement that took it, at an unknown time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub with_block: Option<Arc<Stack>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Acquisition {
    pub at: Time,
    pub stack: Option<Arc<Stack>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    #[default]
    Alive,
    /// A file lock belongs to a process, and which of its threads took it is not recorded.
    SomeThread,
    Exited,
    /// The lock was copied by `fork` while this thread of the parent held it.
    InForkParent,
}

/// How a fact is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// By a probe, or from the kernel's own records.
    Observed,
    Memory,
    #[default]
    Inferred,
}

/// Why a holder cannot be named.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WhyUnknown {
    /// An rwlock counts its readers and does not name them.
    Readers,
    SpinLock,
    Once,
    LibcLock,
    ForeignLock,
    /// The memory names no owner, as after elision or a second init.
    NoOwner,
    /// The memory is not a valid lock.
    Corrupt,
    /// The owner's ID belongs to a process that cannot be read.
    OwnerUnreadable,
    /// Threads in several PID namespaces have the owner's ID.
    OwnerAmbiguous,
    /// No process that is visible from here holds the file lock.
    NotVisible,
    /// The lock is private, and every thread of a process that was forked waits for it.
    CopiedByFork,
    /// It is in shared memory, and was not initialised as process-shared.
    NotProcessShared,
    /// A Python `Lock` records no owner, and not exactly one thread has a `with` block open on it.
    NoWithBlock,
    /// A `multiprocessing` lock is taken, and none of the processes that share it has it.
    HolderProcessGone,
    /// The processes that share a `multiprocessing` lock could not all be read, or disagree.
    SharersUnclear,
    #[default]
    Withheld,
}

/// Why a thread may be the holder of a lock that records none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clue {
    InGuardedCode,
    /// In this function of libc's, which takes the lock.
    InFunction(String),
    /// The lock's address is in its registers or on its stack.
    HasAddress,
    /// It is in a Python function that refers to the lock and calls an `acquire`.
    MayHaveAcquired,
    #[default]
    Withheld,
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

    pub fn set_unknown(&mut self, holders: u32, why: WhyUnknown) {
        self.unknown_holders = holders;
        self.why_unknown = (holders > 0).then_some(why);
    }

    /// Its holder cannot be named, and no longer exists in any process that could release it.
    pub fn is_abandoned(&self) -> bool {
        matches!(self.why_unknown, Some(WhyUnknown::CopiedByFork | WhyUnknown::HolderProcessGone))
    }

    pub fn holder_count(&self) -> usize {
        self.holders.len() + self.unknown_holders as usize
    }
}

impl Holder {
    pub fn alive(thread: ThreadId, access: Access, known: Evidence) -> Self {
        Self { thread, access, presence: Presence::Alive, known, acquired: None, with_block: None }
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.presence, Presence::Exited | Presence::InForkParent)
    }
}

impl Label<Text> {
    /// Reports from the first release have only names to go by.
    pub fn is(&self, id: &Option<String>, name: &str) -> bool {
        id.as_ref().zip(self.id.as_ref()).map_or(self.name == name, |(one, other)| one == other)
    }
}
