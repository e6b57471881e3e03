//! Adds what the uprobes know: readers, and when and where each lock was taken.
//!
//! The lock's memory has the last word. A record that it contradicts is ignored.

use super::awaited_lock::AwaitedLock;
use super::look::Look;
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::ids::{Access, LockId, LockKind, ThreadId};
use monitor_core::observation::lock::{Acquisition, Evidence, Holder, Lock, Presence};
use monitor_core::observation::stack::Stack;
use monitor_core::observation::thread::{Thread, Wait};
use monitor_ebpf::holds::{Hold, Orphan, SlotKey, mode, state};
use monitor_ebpf::tasks::LockKey;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// One thread's record of one lock.
struct Record {
    thread: ThreadId,
    slot: usize,
    hold: Hold,
}

pub fn add_traced(look: &mut Look, wanted: &BTreeMap<LockId, AwaitedLock>) {
    if wanted.is_empty() {
        return;
    }
    let mut records = read_records(look, wanted);
    for (id, want) in wanted {
        let Some(mut lock) = look.seen.locks.remove(id) else { continue };
        let key = LockKey::of_lock(want.waiter.pid, want.address);
        add_holders(look, &mut lock, &key, records.remove(id).unwrap_or_default());
        add_orphan(look, &mut lock, &key);
        look.seen.locks.insert(*id, lock);
    }
}

/// The holds of wanted locks. What a thread is still waiting for dates its wait instead.
fn read_records(
    look: &mut Look,
    wanted: &BTreeMap<LockId, AwaitedLock>,
) -> HashMap<LockId, Vec<Record>> {
    let mut records = HashMap::<_, Vec<_>>::new();
    for id in look.seen.threads.keys().copied().collect_vec() {
        let Some(locks) = look.thread_locks(id) else { continue };
        let (Some(target), Some(thread)) =
            (look.targets.get_mut(&id.pid), look.seen.threads.get_mut(&id))
        else {
            continue;
        };
        let slots = locks.slots.iter().enumerate().take(locks.extent as usize);
        let slots = slots.filter(|(_, hold)| hold.address != 0);
        let slots = slots
            .map(|(slot, hold)| (target.lock_id(look.tools, hold.address), slot, *hold))
            .collect_vec();
        let awaited = slots.iter().find(|(lock, _, hold)| {
            hold.state != state::HELD && thread.lock_wait().is_some_and(|wait| wait.lock == *lock)
        });
        if let (Some((_, _, hold)), Some(Wait::Lock(wait))) = (awaited, &mut thread.wait) {
            wait.asked = (hold.condition == 0).then(|| Time::from_nanos(hold.asked));
        }
        // A call that takes several locks has not reached those after the one it waits for.
        let unreached = awaited.map_or(u64::MAX, |(_, _, hold)| hold.address);
        for (lock, slot, hold) in &slots {
            let is_held = match hold.state {
                state::HELD => true,
                state::ASKED => hold.address < unreached,
                _ => false,
            };
            if is_held && wanted.contains_key(lock) {
                records.entry(*lock).or_default().push(Record {
                    thread: id,
                    slot: *slot,
                    hold: *hold,
                });
            }
        }
        if let Some(state) = target.threads.get_mut(&id.tid) {
            state.acquisitions.retain(|(slot, asked), _| locks.slots[*slot].asked == *asked);
        }
    }
    records
}

fn add_holders(look: &mut Look, lock: &mut Lock, key: &LockKey, mut records: Vec<Record>) {
    for holder in lock.holders.iter_mut().filter(|holder| holder.presence == Presence::Alive) {
        if let Some(record) =
            records.iter().find(|it| it.thread == holder.thread && it.hold.mode != mode::READ)
        {
            holder.acquired = Some(acquisition(look, record));
        }
    }
    let (wanted_mode, access) = match lock.label.kind {
        LockKind::Rwlock if lock.held_for_reading => (mode::READ, Access::Read),
        LockKind::Spinlock => (mode::SPIN, Access::Exclusive),
        _ => return,
    };
    // Someone unlocked it without a record, and may have done so on an earlier holder's behalf.
    let stray = look.tools.kernel.as_ref().and_then(|kernel| kernel.stray_unlocks.get(key));
    records.retain(|it| it.hold.mode == wanted_mode && Some(it.hold.since) > stray);
    // A thread that has asked and is not yet seen to wait may be on its way in, or not.
    let is_certain = |record: &Record| {
        let thread = look.seen.threads.get(&record.thread);
        record.hold.state == state::HELD
            || thread.is_some_and(|it: &Thread| it.asleep_since.is_some())
    };
    if records.len() > lock.unknown_holders as usize {
        records.retain(is_certain);
    }
    if access == Access::Exclusive && records.len() > 1 {
        return;
    }
    let accounted: u32 = records.iter().map(|record| record.hold.depth.saturating_add(1)).sum();
    lock.unknown_holders = lock.unknown_holders.saturating_sub(accounted);
    lock.why_unknown = lock.why_unknown.take().filter(|_| lock.unknown_holders > 0);
    for record in records {
        let acquired = Some(acquisition(look, &record));
        lock.holders
            .push(Holder { acquired, ..Holder::alive(record.thread, access, Evidence::Observed) });
    }
}

/// A hold that the kernel side kept when its thread exited, or when the process was forked.
fn add_orphan(look: &mut Look, lock: &mut Lock, key: &LockKey) {
    let Some(kernel) = &look.tools.kernel else { return };
    let started = look.targets.get(&key.pid).and_then(|target| target.started);
    let is_ours = |orphan: &Orphan| Some(Time::from_nanos(orphan.left)) >= started;
    let Some(orphan) = kernel.orphans.get(key).filter(is_ours) else { return };
    let forked = orphan.pid != key.pid;
    let named_by_memory = |holder: &Holder| {
        let reading =
            look.reading(holder.thread).filter(|_| holder.presence != Presence::InForkParent);
        let inner_tid = reading.map_or(holder.thread.tid, |reading| reading.inner_tid);
        // A living thread with the same ID is the holder only if it has a record of its own.
        let superseded = holder.acquired.is_some()
            || holder.presence == Presence::Alive
                && (forked || kernel.epoch(key.pid) != Some(orphan.epoch));
        (inner_tid == orphan.inner_tid || holder.thread.tid == orphan.tid) && !superseded
    };
    let (access, replaced) = match orphan.hold.mode {
        mode::MUTEX | mode::WRITE => match lock.holders.iter().position(named_by_memory) {
            Some(index) => (lock.holders.remove(index).access, true),
            None => return,
        },
        mode::READ if lock.held_for_reading => (Access::Read, false),
        mode::SPIN if lock.label.kind == LockKind::Spinlock => (Access::Exclusive, false),
        _ => return,
    };
    if !replaced {
        if lock.unknown_holders == 0 || !forked && kernel.epoch(key.pid) != Some(orphan.epoch) {
            return;
        }
        lock.unknown_holders -= 1;
    }
    let stack =
        look.targets.get(&key.pid).and_then(|it| it.unwind_raw(look.tools, &[&orphan.stack]).pop());
    lock.holders.push(Holder {
        thread: ThreadId { pid: orphan.pid, tid: orphan.tid },
        access,
        presence: if forked { Presence::InForkParent } else { Presence::Exited },
        known: Evidence::Observed,
        acquired: Some(Acquisition { at: Time::from_nanos(orphan.hold.since), stack }),
        with_block: None,
    });
}

fn acquisition(look: &mut Look, record: &Record) -> Acquisition {
    Acquisition { at: Time::from_nanos(record.hold.since), stack: acquiring_stack(look, record) }
}

fn acquiring_stack(look: &mut Look, record: &Record) -> Option<Arc<Stack>> {
    let (id, key) = (record.thread, (record.slot, record.hold.asked));
    if let Some(stack) = look.state(id)?.acquisitions.get(&key) {
        return Some(stack.clone());
    }
    let raw = look
        .tools
        .kernel
        .as_ref()?
        .hold_stacks
        .get(&SlotKey { tid: id.tid, slot: record.slot as u32 })?;
    // The slot may have been taken for another lock while its stack was being read.
    let again = look.thread_locks(id)?.slots[record.slot];
    if (again.address, again.asked) != (record.hold.address, record.hold.asked) {
        return None;
    }
    let target = look.targets.get_mut(&id.pid)?;
    let stack = target.unwind_raw(look.tools, &[&raw]).pop()?;
    target.threads.get_mut(&id.tid)?.acquisitions.insert(key, stack.clone());
    Some(stack)
}
