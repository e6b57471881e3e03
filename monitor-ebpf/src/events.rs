//! The infrequent events sent through the ring buffer. Each starts with a `Header`.

use crate::holds::{Hold, Request, ThreadLocks};
use crate::registers::RawStack;
use crate::tasks::LockKey;

pub mod kind {
    /// A `Sample` from the start of the first wait on a futex.
    pub const INTRODUCTION: u32 = 0;
    /// A `Sample` of a waiter, weighted by its wait.
    pub const WAIT: u32 = 1;
    /// A `Sample` of a releaser, weighted by the time that others waited during its hold.
    pub const RELEASE: u32 = 2;
    /// A `Sample` of an acquisition, weighted by the length of the hold.
    pub const HOLD: u32 = 3;
    /// An `Order`.
    pub const ORDER: u32 = 4;
    /// A bare `Header`: `pid` was forked by `parent`.
    pub const FORK: u32 = 5;
    /// The `CrashRecord` of a thread that receives a fatal signal.
    pub const CRASH: u32 = 6;
    /// The `CrashRecord` of another thread of the crashing process.
    pub const KILLED: u32 = 7;
    /// A `CrashRecord` with only one `hold` of the thread just reported, and its `stack`.
    pub const LAST_HOLD: u32 = 8;
    /// The kinds below this one are sampled, each under its own rate cap.
    pub const SAMPLED: u32 = FORK;
}

shared! {
    pub struct Header {
        pub kind: u32,
        pub pid: u32,
        pub tid: u32,
        pub parent: u32,
    }

    pub struct Sample {
        pub header: Header,
        pub lock: LockKey,
        /// This event's own duration.
        pub duration: u64,
        /// The time that this sample represents: `duration` divided by its sampling probability.
        pub weight: u64,
        pub request: Request,
        pub thread_name: [u8; 16],
        /// The memory at the futex word, which may be gone by the time that user space looks.
        pub memory: FutexMemory,
        pub stack: RawStack,
    }

    /// The words around a futex word, enough for any lock that it could be part of.
    #[derive(Debug, Default, PartialEq, Eq)]
    pub struct FutexMemory {
        pub before: [u32; 4],
        pub from: [u32; 8],
    }

    pub struct CrashRecord {
        pub header: Header,
        pub at: u64,
        pub signal: u32,
        pub code: i32,
        /// The faulting address, or the PID of the signal's sender in the low 32 bits.
        pub source: u64,
        /// The process's ID in its own PID namespace, to compare the sender with.
        pub inner_pid: u32,
        /// The uprobes were on.
        pub traced: u32,
        pub request: Request,
        pub thread_name: [u8; 16],
        pub hold: Hold,
        pub stack: RawStack,
    }

    /// A thread asked for the lock in slot `second` while it held the one in slot `first`.
    pub struct Order {
        pub header: Header,
        pub first: u32,
        pub second: u32,
        pub locks: ThreadLocks,
        pub first_stack: RawStack,
        pub second_stack: RawStack,
    }
}
