//! What is known of a lock that a name can be made from.

use super::ids::LockKind;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LockName {
    /// From the workload's profile.
    Profile(String),
    /// In a global variable.
    Symbol {
        symbol: String,
        offset: u64,
    },
    /// In the dynamic loader's own data.
    Loader {
        offset: u64,
        #[serde(default)]
        lock: Option<LoaderLock>,
    },
    /// In a module's data, where no symbol covers it.
    InModule {
        kind: LockKind,
        module: String,
        offset: u64,
    },
    /// On the heap, or in other private memory.
    Address {
        kind: LockKind,
        address: u64,
    },
    /// `file` is none for anonymous memory. The path is as process `seen_by` has it mapped.
    SharedMemory {
        kind: LockKind,
        offset: u64,
        file: Option<String>,
        seen_by: u32,
    },
    /// The lock of `stdin`, `stdout` or `stderr`.
    Stream(String),
    /// With its address, unless it is a global.
    Libc {
        lock: LibcLock,
        address: Option<u64>,
    },
    Foreign {
        lock: ForeignLock,
        name: Box<LockName>,
    },
    /// The first and last byte of `range` are locked. The path is as process `seen_by` opened it.
    File {
        kind: LockKind,
        path: String,
        range: (u64, u64),
        seen_by: u32,
    },
    /// A Python object. `name` is a variable or attribute of process `seen_by`, or the module of an import lock.
    Python {
        kind: LockKind,
        name: Option<String>,
        address: u64,
        seen_by: u32,
    },
    /// The name comes from another user's process.
    #[default]
    Withheld,
}

/// One of libc's ownerless locks, by what it protects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LibcLock {
    MallocArena,
    Tzset,
    Syslog,
    Environment,
    Random,
    /// An rwlock whose memory fits no known layout, or the inner lock of an old one.
    Rwlock,
    Other,
}

/// The dynamic loader's recursive mutexes, in the order in which they lie in `_rtld_global`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LoaderLock {
    Load,
    LoadWrite,
    LoadTls,
}

/// A lock that is not glibc's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ForeignLock {
    RustMutex,
    RustRwlock,
    CppStaticInitialiser,
    OpenMp,
    /// Taken through a pthread function of an unknown C library.
    Mutex,
    Rwlock,
    MuslMutex,
    /// Any other of musl's locks.
    Musl,
}
