//! Something that could not be seen, or was lost.

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A `cause` is a message from the kernel or a library. It is shown, and never interpreted.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    NoBpf {
        cause: String,
    },
    /// A kernel feature is missing, and a weaker one is used.
    Fallback {
        missing: KernelFeature,
        cause: String,
    },
    /// A process could not be added to the watch.
    CannotWatch {
        cause: String,
    },
    /// Reading its memory blocks in the kernel.
    Unreadable {
        pid: u32,
    },
    CannotSample {
        cause: String,
    },
    /// From the symbol reader, about a file that it could not use.
    Symbols {
        cause: String,
    },
    CannotUseUprobes {
        cause: String,
    },
    CannotProbe {
        pid: u32,
        cause: String,
    },
    CannotProbeRank {
        cause: String,
    },
    CannotSeeLockRetries {
        cause: String,
    },
    NoPthreadFunctions {
        pid: u32,
    },
    /// Its stacks have only native frames, and its Python locks are not seen.
    UnreadablePython {
        pid: u32,
        why: UnreadablePython,
    },
    /// `mismatch`: a layout is known for this version, and the code does not fit it.
    NoRequestLayout {
        process: String,
        version: u32,
        mismatch: bool,
    },
    CoreCutShort {
        bytes: u64,
    },
    /// Programs and libraries that a core names.
    CoreFiles {
        trouble: FileTrouble,
        paths: Vec<String>,
    },
    /// The process was killed to get the core.
    CoreOnRequest {
        signal: String,
        sender: Option<u32>,
    },
    /// A core was searched for held locks. `limit`: only so many bytes of it.
    CoreLockSearch {
        limit: Option<u64>,
    },
    TooManyProcesses {
        limit: u32,
    },
    TooManyProbed {
        limit: usize,
    },
    HolderChainTooLong {
        limit: usize,
    },
    TooManyCrashThreads {
        pid: u32,
        limit: u32,
    },
    TooManyNotes {
        limit: usize,
    },
    /// The uprobes were detached, to keep within the budget or because the monitor was held up.
    BudgetGaps {
        gaps: u32,
        detached: Duration,
    },
    /// A thread waited for a lock with a timeout while waits were sampled, so releases went unseen.
    TimedWaitUnproven,
    /// Some threads were asleep when first seen, since an unknown time.
    UndatedSleeps,
    Dropped {
        what: Dropped,
        count: u64,
    },
    #[default]
    Withheld,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnreadablePython {
    /// Older or newer than those that are known.
    Release,
    FreeThreaded,
    /// Its memory does not fit its release.
    Layout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileTrouble {
    Missing,
    OtherBuild,
    /// The core has no build ID for it, so the file is used unchecked.
    Unchecked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KernelFeature {
    FutexTracepoints,
    TaskIterator,
    Uprobes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dropped {
    Events,
    Waits,
    Holds,
    RankingRows,
    LockOrders,
    ClearedFindings,
}
