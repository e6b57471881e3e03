//! What a futex wait means, and who owns the lock. Pure: a call, memory and a stack go in.
//!
//! The call's arguments alone are ambiguous (a barrier in its second round looks like a mutex),
//! so the function that made the call decides, and the memory must agree before it is believed.

pub mod callers;
pub mod ending;
pub mod held;
pub mod mutex;
pub mod runtimes;
pub mod rwlock;
pub mod suspects;
#[cfg(test)]
mod tests;

use crate::observation::activity::IdleWait;
use crate::observation::ids::Access;
use crate::observation::libc::Libc;
use crate::observation::lock_name::{ForeignLock, LibcLock};
use crate::observation::stack::Stack;
use callers::Caller;
use monitor_ebpf::events::FutexMemory;
use monitor_ebpf::futex;

/// No thread ID reaches this: the kernel's `PID_MAX_LIMIT`.
const TID_LIMIT: u32 = 1 << 22;

/// Where glibc's thread descriptor keeps the thread's ID, from 2.17 to 2.43.
pub const DESCRIPTOR_TID: u64 = if cfg!(target_arch = "aarch64") { 208 } else { 720 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FutexCall {
    pub address: u64,
    pub op: u32,
    pub value: u32,
    pub timed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Meaning {
    Mutex {
        owner: Owner,
    },
    /// A priority-inheriting mutex that the kernel refused, after which glibc sleeps for ever on
    /// a dummy word.
    RefusedMutex,
    Rwlock(rwlock::Wait),
    Once,
    /// `owner` points to the holder's thread descriptor.
    Stdio {
        owner: u64,
    },
    Libc(LibcLock),
    Foreign(ForeignLock),
    /// With the joined thread's ID, where the call gives it.
    Join(Option<u32>),
    Idle(IdleWait),
}

/// What a lock's memory says about its exclusive owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// By its ID in its own PID namespace.
    Thread(u32),
    /// Free, just being taken or released, or elided.
    Unrecorded,
    Corrupt,
}

pub fn classify(call: &FutexCall, memory: &FutexMemory, stack: &Stack, libc: Libc) -> Meaning {
    let Libc::Glibc { minor } = libc else {
        return callers::foreign(stack)
            .or(musl(call, memory))
            .unwrap_or(Meaning::Idle(IdleWait::Futex));
    };
    if !callers::is_glibc_call(stack) {
        return runtimes::libgomp(call, memory, stack).unwrap_or_else(|| foreign(stack));
    }
    let mutex = mutex::owner(call, memory);
    let bare_lock = call.op == futex::PRIVATE && call.value == 2;
    match callers::glibc(stack) {
        Some(Caller::Mutex) if call.value == 0 && !mutex::inherits_priority(call) => {
            if call.timed {
                Meaning::Idle(IdleWait::Futex)
            } else {
                Meaning::RefusedMutex
            }
        }
        Some(Caller::Mutex) => Meaning::Mutex { owner: mutex.unwrap_or(Owner::Corrupt) },
        // A condition wait ends by retaking its mutex, which it never does with a timeout.
        Some(Caller::Condition) => match mutex {
            Some(owner) if futex::command(call.op) != futex::WAIT_BITSET && !call.timed => {
                Meaning::Mutex { owner }
            }
            _ => Meaning::Idle(IdleWait::Condition),
        },
        Some(Caller::Rwlock(access)) => rwlock::decode(call, memory, access, minor)
            .map_or(Meaning::Libc(LibcLock::Rwlock), Meaning::Rwlock),
        Some(Caller::Once) if !bare_lock => Meaning::Once,
        Some(Caller::Join) if !bare_lock => Meaning::Join(joined(call)),
        Some(Caller::Idle(wait)) => Meaning::Idle(wait),
        Some(Caller::Internal(what)) if bare_lock => Meaning::Libc(what),
        _ => by_shape(call, memory, stack, minor),
    }
}

/// For a wait inside glibc whose caller has no name.
fn by_shape(call: &FutexCall, memory: &FutexMemory, stack: &Stack, minor: Option<u32>) -> Meaning {
    let bare_lock = call.op == futex::PRIVATE && call.value == 2;
    // A barrier is the other wait with these arguments, and a shared glibc always names it.
    let barriers_are_named = minor.is_some() || stack.frames[0].function.is_some();
    if let Some(owner @ Owner::Thread(_)) = mutex::owner(call, memory) {
        Meaning::Mutex { owner }
    } else if let Some(wait) = rwlock::recognise(call, memory) {
        Meaning::Rwlock(wait)
    } else if bare_lock && let Some(owner) = stdio_owner(memory) {
        Meaning::Stdio { owner }
    } else if bare_lock && barriers_are_named {
        Meaning::Libc(LibcLock::Other)
    } else if call.op == futex::PRIVATE && call.value & 3 == 1 && barriers_are_named {
        Meaning::Once
    } else if call.op & futex::PRIVATE == 0 && call.value > 2 && memory.from[0] == call.value {
        joined(call).map_or(Meaning::Idle(IdleWait::Futex), |tid| Meaning::Join(Some(tid)))
    } else {
        Meaning::Idle(IdleWait::Futex)
    }
}

fn foreign(stack: &Stack) -> Meaning {
    callers::foreign(stack).unwrap_or(Meaning::Idle(IdleWait::Futex))
}

/// musl has no unwind tables, so its waits have no caller. Its mutexes and rwlocks set the top
/// bit of a word that is followed by a count of waiters; a normal mutex's word is EBUSY, no thread ID.
fn musl(call: &FutexCall, memory: &FutexMemory) -> Option<Meaning> {
    const NORMAL_MUTEX: u32 = futex::WAITERS | 16;
    let is_lock = futex::command(call.op) == futex::WAIT
        && memory.from[0] == call.value
        && (1..TID_LIMIT).contains(&memory.from[1])
        && (1..TID_LIMIT).contains(&(call.value ^ futex::WAITERS));
    is_lock.then_some(Meaning::Foreign(if call.value == NORMAL_MUTEX {
        ForeignLock::MuslMutex
    } else {
        ForeignLock::Musl
    }))
}

/// Up to glibc 2.42 a join waits on the thread's ID; after that, on a state of 1 or 2.
fn joined(call: &FutexCall) -> Option<u32> {
    Some(call.value).filter(|tid| (3..TID_LIMIT).contains(tid))
}

/// A stdio lock is a word, a recursion count and a pointer to a thread descriptor.
fn stdio_owner(memory: &FutexMemory) -> Option<u64> {
    let [_, count, low, high, ..] = memory.from;
    let owner = u64::from(high) << 32 | u64::from(low);
    (count < 1 << 16 && (1 << 16..1 << 56).contains(&owner) && owner % 16 == 0).then_some(owner)
}

fn thread_or_unrecorded(tid: u32) -> Owner {
    match tid {
        0 => Owner::Unrecorded,
        1..TID_LIMIT => Owner::Thread(tid),
        _ => Owner::Corrupt,
    }
}

impl Meaning {
    /// Where the lock starts, given the futex word that was waited on. None if it is no lock.
    pub fn lock_address(&self, word: u64) -> Option<u64> {
        match self {
            Meaning::Rwlock(wait) => Some(word.wrapping_sub(wait.word_offset)),
            Meaning::Join(_) | Meaning::Idle(_) | Meaning::RefusedMutex => None,
            _ => Some(word),
        }
    }

    pub fn access(&self) -> Access {
        match self {
            Meaning::Rwlock(wait) => wait.access,
            _ => Access::Exclusive,
        }
    }
}
