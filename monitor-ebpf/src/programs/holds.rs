//! Keeps each thread's table of held locks, from probes at the start of calls alone.
//!
//! A return probe would truncate a blocked thread's stack trace and break thread cancellation, so a
//! call's outcome is read from the lock's memory at the thread's next call.

use crate::access::{copy, now, opaque, user};
use crate::maps::{
    HOLD_STACKS, HOLD_TIMES, INSTANCES, ORPHANS, STRAY_UNLOCKS, THREAD_LOCKS, Table, emit, lose,
};
use crate::sampling;
use crate::task::{Ids, Task};
use monitor_ebpf::events::{Header, Sample, kind};
use monitor_ebpf::futex::TID_MASK;
use monitor_ebpf::glibc::{CONDITION_SIZE, LOCK_FUTEX_SPAN, mutex, rwlock};
use monitor_ebpf::holds::{Hold, Instance, SLOTS, SlotKey, ThreadLocks, mode, state};
use monitor_ebpf::settings::Loss;
use monitor_ebpf::tasks::{LockKey, Wait};

/// The index that means "no slot".
pub const NONE: u64 = SLOTS as u64;

/// A thread at one probed call.
pub struct Caller {
    pub ids: Ids,
    pub now: u64,
    pub locks: &'static mut ThreadLocks,
}

/// The slot at `index`. `opaque` stops the verifier from checking each index separately.
#[inline(always)]
pub fn slot(locks: &mut ThreadLocks, index: u64) -> Option<&mut Hold> {
    locks.slots.get_mut(opaque(index) as usize)
}

/// The indexes that may be in use.
#[inline(always)]
pub fn in_use(locks: &ThreadLocks) -> impl Iterator<Item = usize> + use<> {
    let extent = &raw const locks.extent;
    // SAFETY: the pointer is into a map value, which outlives the program's run.
    (0..SLOTS).take_while(move |index| *index < unsafe { extent.read_volatile() } as usize)
}

/// Resolves the thread's previous call: forgets locks that it failed to take or no longer owns.
#[inline(never)]
pub fn settle(locks: &mut ThreadLocks) {
    for index in in_use(locks) {
        let hold = &mut locks.slots[index];
        if hold.address != 0 && !is_held(hold, locks.inner_tid) {
            hold.address = 0;
        }
        hold.state = state::HELD;
    }
}

#[inline(always)]
pub fn is_held(hold: &Hold, inner_tid: u32) -> bool {
    match hold.mode {
        mode::MUTEX => {
            let words: [u32; 3] = user(hold.address);
            // A robust mutex in recovery names its owner only in the futex word.
            let in_recovery = words[mutex::OWNER] > TID_MASK;
            words[if in_recovery { mutex::LOCK } else { mutex::OWNER }] & TID_MASK == inner_tid
        }
        mode::WRITE => user::<u32>(hold.address + rwlock::WRITER as u64 * 4) == inner_tid,
        _ => hold.state != state::TRIED,
    }
}

/// The slot that holds `address`, or with 0 the first free one.
#[inline(never)]
pub fn find(locks: &mut ThreadLocks, address: u64) -> u64 {
    for index in in_use(locks) {
        if locks.slots[index].address == address {
            return index as u64;
        }
    }
    if address == 0 { locks.extent.into() } else { NONE }
}

/// Records a call that asks for a lock, and returns its slot if it is a new hold.
#[inline(never)]
pub fn acquire(caller: &mut Caller, address: u64, mode: u8, state: u8) -> u64 {
    let held = find(caller.locks, address);
    if let Some(hold) = slot(caller.locks, held) {
        // The first acquisition stays the one on record. Only readers need counting: a
        // recursive mutex counts for itself, and any other re-entry fails or never returns.
        hold.depth += u32::from(hold.mode == mode::READ && mode == mode::READ);
        return NONE;
    }
    let index = find(caller.locks, 0);
    let stack = HOLD_STACKS.entry(&SlotKey { tid: caller.ids.tid, slot: index as u32 });
    let (Some(stack), Some(hold)) = (stack, slot(caller.locks, index)) else {
        lose(Loss::Hold);
        return NONE;
    };
    Task::current().capture(stack);
    let instance = INSTANCES.find(&LockKey::of_lock(caller.ids.pid, address));
    hold.instance = instance.map_or(Instance { born: 0, site: 0 }, |instance| *instance);
    (hold.asked, hold.since) = (caller.now, caller.now);
    (hold.condition, hold.depth) = (0, 0);
    (hold.mode, hold.state) = (mode, state);
    hold.address = address;
    caller.locks.extent = caller.locks.extent.max(index as u32 + 1);
    index
}

/// Learns whether a read or spin lock's try form succeeded.
pub fn conclude(locks: &mut ThreadLocks, succeeded: bool) {
    let index = find(locks, locks.tried);
    if let Some(hold) = slot(locks, index) {
        if hold.state == state::TRIED {
            hold.state = state::HELD;
            hold.address = if succeeded { hold.address } else { 0 };
        } else if !succeeded && hold.mode == mode::READ {
            hold.depth = hold.depth.saturating_sub(1);
        }
    }
}

#[inline(never)]
pub fn release(caller: &mut Caller, address: u64) {
    let lock = LockKey::of_lock(caller.ids.pid, address);
    let index = find(caller.locks, address);
    let Some(hold) = slot(caller.locks, index) else {
        // Taken before the probes were attached, or by another thread, whose record is now wrong.
        let _ = STRAY_UNLOCKS.insert(lock, caller.now, 0);
        let _ = ORPHANS.remove(lock);
        return;
    };
    if hold.depth > 0 {
        hold.depth -= 1;
        return;
    }
    if hold.mode == mode::MUTEX {
        let words: [u32; 5] = user(address);
        if words[mutex::KIND] & mutex::TYPE_MASK == mutex::RECURSIVE && words[mutex::COUNT] > 1 {
            return;
        }
    }
    hold.address = 0;
    let Some(timing) = HOLD_TIMES.entry(&lock) else { return lose(Loss::Hold) };
    if timing.created == 0 {
        timing.created = caller.now;
    }
    // A spinning thread never sleeps, so only the previous release shows when it got the lock.
    let exclusive_since = if hold.mode == mode::READ { 0 } else { timing.last_release };
    let duration = caller.now.saturating_sub(hold.since.max(exclusive_since));
    timing.last_release = caller.now;
    timing.mode = hold.mode.into();
    sampling::count(timing, duration, 1);
    if index + 1 == caller.locks.extent.into() {
        caller.locks.extent -= 1;
    }
    sample(caller, &lock, index, duration);
}

#[inline(never)]
fn sample(caller: &Caller, lock: &LockKey, index: u64, duration: u64) {
    let weight = sampling::weigh(kind::HOLD, duration, caller.now);
    if weight == 0 {
        return;
    }
    let Ids { pid, tid } = caller.ids;
    let Some(stack) = HOLD_STACKS.find(&SlotKey { tid, slot: index as u32 }) else { return };
    emit(|sample: &mut Sample| {
        sample.header = Header { kind: kind::HOLD, pid, tid, parent: 0 };
        sample.lock = *lock;
        sample.duration = duration;
        sample.weight = weight;
        sample.request = caller.locks.request;
        Task::current().name(&mut sample.thread_name);
        copy(&mut sample.stack, stack);
    });
}

/// A wait has ended: if it was for a lock just asked for, that hold begins no earlier than now.
#[inline(never)]
pub fn date_from_wait(wait: &Wait) {
    let Some(locks) = THREAD_LOCKS.find(&wait.tid) else { return };
    let word = wait.lock.address;
    for index in in_use(locks) {
        let hold = &mut locks.slots[index];
        if hold.address != 0
            && hold.state != state::HELD
            && (word.wrapping_sub(hold.address) < LOCK_FUTEX_SPAN
                || word.wrapping_sub(hold.condition) < CONDITION_SIZE)
        {
            let first = hold.address;
            return date_from(locks, first);
        }
    }
}

/// One call can ask for several locks of an array, which it takes in the order of their addresses.
#[inline(never)]
fn date_from(locks: &mut ThreadLocks, first: u64) {
    let now = now();
    for index in in_use(locks) {
        let hold = &mut locks.slots[index];
        if hold.state != state::HELD && hold.address >= first {
            hold.since = now;
        }
    }
}
