//! Which locks each thread holds, as the uprobes record it.

use crate::registers::RawStack;

/// Locks that one thread can be known to hold at once.
pub const SLOTS: usize = 16;
/// Arrays of locks that one program's own lock functions can cover, and locks in each.
pub const LOCK_SETS: usize = 4;
pub const LOCKS_IN_SET: usize = 8;

/// How a lock is held.
pub mod mode {
    pub const MUTEX: u8 = 0;
    pub const READ: u8 = 1;
    pub const WRITE: u8 = 2;
    pub const SPIN: u8 = 3;
}

/// What a probed function does.
pub mod action {
    pub const LOCK: u8 = 0;
    /// A try, timed or clock form: it may fail, and cannot deadlock.
    pub const TRY: u8 = 1;
    /// The return from a `TRY` whose outcome the lock's memory does not show.
    pub const RESULT: u8 = 2;
    pub const UNLOCK: u8 = 3;
    pub const CONDITION_WAIT: u8 = 4;
    pub const INIT: u8 = 5;
    pub const DESTROY: u8 = 6;
    pub const LOCK_SET: u8 = 7;
    pub const UNLOCK_SET: u8 = 8;
    pub const BEGIN_REQUEST: u8 = 9;
}

/// How far an acquisition has come.
pub mod state {
    /// The thread has made another probed call since, so the acquisition is over.
    pub const HELD: u8 = 0;
    /// The thread's latest call: it holds the lock unless it is still waiting for it.
    pub const ASKED: u8 = 1;
    /// Awaits its `RESULT`.
    pub const TRIED: u8 = 2;
}

shared! {
    /// The attach cookie: tells the uprobe program what the probed function does.
    pub struct Cookie {
        pub action: u8,
        /// A `mode`, or the index of a lock set.
        pub detail: u8,
        /// How far the stack pointer has moved since the function's entry.
        pub stack_bytes: u16,
        /// What one hit costs the target, in nanoseconds.
        pub cost: u32,
    }

    /// Present while a process has uprobes.
    pub struct Tracing {
        /// Identifies this period of unbroken tracing; records from other epochs are stale. 0 while
        /// only some of the probes are attached.
        pub epoch: u64,
        /// Nanoseconds that the probes have cost since this entry was made.
        pub cost: u64,
        /// The processes that it has forked, each with a copy of its breakpoints.
        pub forks: u64,
        /// The thread that the probes are attached through; they stop firing when it exits.
        pub anchor: u32,
        pub request_type_offset: u16,
        pub request_user_offset: u16,
        pub sets: [LockSet; LOCK_SETS],
    }

    /// An array of rwlocks that one call takes, given one level for each: none, read or write.
    pub struct LockSet {
        pub address: u64,
        pub count: u32,
        /// The levels are behind the first argument, rather than on the stack.
        pub by_pointer: u32,
    }

    pub struct ThreadLocks {
        pub epoch: u64,
        pub inner_tid: u32,
        /// One past the last slot in use.
        pub extent: u32,
        /// The lock of the latest try form.
        pub tried: u64,
        pub request: Request,
        pub slots: [Hold; SLOTS],
    }

    /// The request that a thread is serving; a `kind` of 0 means none.
    pub struct Request {
        pub kind: u32,
        pub user: u32,
    }

    pub struct Hold {
        /// 0 in a free slot.
        pub address: u64,
        /// The condition variable whose wait ends by retaking this mutex.
        pub condition: u64,
        pub asked: u64,
        /// `asked`, or the end of the latest wait for the lock.
        pub since: u64,
        pub instance: Instance,
        /// Read locks taken again by their holder.
        pub depth: u32,
        pub mode: u8,
        pub state: u8,
        pub unused: u16,
    }

    /// Distinguishes locks that reuse one address. Zero if no init call was seen.
    pub struct Instance {
        pub born: u64,
        /// The return address of the init call.
        pub site: u64,
    }

    pub struct SlotKey {
        pub tid: u32,
        pub slot: u32,
    }

    /// A hold whose thread has exited, or exists only in the parent of a fork.
    pub struct Orphan {
        pub epoch: u64,
        /// When the hold was orphaned. A process that started later has only reused the PID.
        pub left: u64,
        pub hold: Hold,
        pub pid: u32,
        pub tid: u32,
        pub inner_tid: u32,
        pub unused: u32,
        pub stack: RawStack,
    }
}
