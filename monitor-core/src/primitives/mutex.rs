//! glibc's `pthread_mutex_t`, of every kind.

use super::{FutexCall, Owner, thread_or_unrecorded};
use monitor_ebpf::events::FutexMemory;
use monitor_ebpf::futex;
use monitor_ebpf::glibc::mutex::*;

const KNOWN_FLAGS: u32 =
    TYPE_MASK | ROBUST | INHERITS_PRIORITY | PROTECTS_PRIORITY | SHARED | ELISION_FLAGS;
/// A priority-protecting mutex keeps its ceiling in the word's bits from here up.
const CEILING_SHIFT: u32 = 19;

/// The holder, and the threads in condition waits. From glibc 2.37 a stdio lock differs from a mutex
/// only in having the upper half of a pointer here, which is at least 0x2a00 on x86_64.
const MAX_USERS: u32 = 0x2a00;

/// The owner, if the call and the memory both fit a mutex.
pub fn owner(call: &FutexCall, memory: &FutexMemory) -> Option<Owner> {
    let words = &memory.from;
    let kind = words[KIND];
    if kind & !KNOWN_FLAGS != 0 || !fits_kind(call, kind) {
        return None;
    }
    if kind & (ROBUST | INHERITS_PRIORITY) != 0 {
        return Some(thread_or_unrecorded(words[LOCK] & futex::TID_MASK));
    }
    let protects = kind & PROTECTS_PRIORITY != 0;
    let state = if protects { words[LOCK] % (1 << CEILING_SHIFT) } else { words[LOCK] };
    let counts = protects || kind & TYPE_MASK == RECURSIVE;
    if state > 2 || words[COUNT] != 0 && !counts || words[USERS] >= MAX_USERS {
        return None;
    }
    let held = state != 0 && words[USERS] != 0;
    Some(if held { thread_or_unrecorded(words[OWNER]) } else { Owner::Unrecorded })
}

/// The owner of a held priority-inheriting mutex, if the memory is one.
pub fn inheriting_owner(words: &[u32; 8]) -> Option<u32> {
    let kind = words[KIND];
    let tid = words[LOCK] & futex::TID_MASK;
    let fits = kind & !KNOWN_FLAGS == 0 && kind & INHERITS_PRIORITY != 0 && words[USERS] != 0;
    (fits && words[OWNER] == tid && thread_or_unrecorded(tid) == Owner::Thread(tid)).then_some(tid)
}

pub fn inherits_priority(call: &FutexCall) -> bool {
    matches!(futex::command(call.op), futex::LOCK_PI | futex::LOCK_PI2)
}

fn fits_kind(call: &FutexCall, kind: u32) -> bool {
    if inherits_priority(call) || kind & INHERITS_PRIORITY != 0 {
        return inherits_priority(call) && kind & INHERITS_PRIORITY != 0;
    }
    let command = futex::command(call.op);
    let waits = command == futex::WAIT || command == futex::WAIT_BITSET && call.timed;
    waits
        && if kind & ROBUST != 0 {
            call.value & futex::WAITERS != 0
        } else if kind & PROTECTS_PRIORITY != 0 {
            call.value % (1 << CEILING_SHIFT) == 2
        } else {
            call.value == 2
        }
}
