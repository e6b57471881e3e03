//! Threads, as the task iterator and the wait probes see them.

use crate::registers::SavedRegisters;

shared! {
    /// One thread of a watched process, written by the task iterator.
    pub struct TaskRecord {
        pub pid: u32,
        pub tid: u32,
        /// The ID in the thread's own PID namespace, which is what a lock records.
        pub inner_tid: u32,
        pub state: u32,
        pub on_cpu: u32,
        pub cpu: u32,
        pub name: [u8; 16],
        pub started: u64,
        pub sleeps: u64,
        pub preemptions: u64,
        /// By the scheduler's clock of `cpu`.
        pub last_ran: u64,
        pub cpu_time: u64,
        /// When the wait probes saw its present futex wait begin; else 0.
        pub waiting_since: u64,
        pub registers: SavedRegisters,
    }

    /// A futex wait in progress.
    pub struct Wait {
        pub lock: LockKey,
        pub since: u64,
        pub tid: u32,
        /// The owner that the lock's memory named when the wait began; 0 if none.
        pub owner: u32,
        /// `Timing::created` of the entry that this wait must still be added to; else 0.
        pub open: u64,
    }

    /// A thread's run of failed tries for one `flock` or `fcntl` lock.
    pub struct FailedTries {
        pub request: FileRequest,
        pub first: u64,
        pub previous: u64,
        pub last: u64,
        pub pid: u32,
        pub fd: i32,
    }

    #[derive(PartialEq)]
    pub struct FileRequest {
        pub inode: u64,
        /// As the kernel encodes it: the major number is above the 20 bits of the minor.
        pub device: u32,
        /// The system call's number, and its operation or command.
        pub call: u16,
        pub command: u16,
        /// The first three words of `fcntl`'s `struct flock`, without their padding; zero for `flock`.
        pub kinds: u64,
        pub start: u64,
        pub length: u64,
    }

    /// A lock, or one of its futex words, in one process.
    #[derive(Debug, PartialEq, Eq, Hash)]
    pub struct LockKey {
        pub address: u64,
        pub pid: u32,
        /// The futex operation, which keeps apart different users of a reused address; 0 for holds.
        pub op: u32,
    }
}

impl LockKey {
    pub const fn of_lock(pid: u32, address: u64) -> Self {
        Self { address, pid, op: 0 }
    }
}
