//! Which thread, if any, the owner in a lock's memory is.

use super::awaited_lock::{AwaitedLock, Primitive};
use super::look::Look;
use crate::process::address_space::AddressSpace;
use crate::process::memory::Memory;
use crate::process::table;
use itertools::Itertools;
use monitor_core::observation::ids::{Access, LockId, ThreadId};
use monitor_core::observation::lock::{Evidence, Holder, Presence, WhyUnknown};
use monitor_core::primitives::rwlock::Held;
use monitor_core::primitives::{DESCRIPTOR_TID, Meaning, Owner};
use monitor_ebpf::futex;
use std::collections::BTreeMap;
use std::time::Duration;

/// A forked copy of a lock is traced back through this many generations.
const GENERATIONS: usize = 4;
/// Covers the error in the dates of a sleep and of a thread's start.
const DATING_ERROR: Duration = Duration::from_millis(50);
/// The size of glibc's thread descriptor, rounded up; it is aligned to 64 bytes.
const DESCRIPTOR_BYTES: u64 = 2560;

pub fn find_owners(look: &mut Look, wanted: &BTreeMap<LockId, AwaitedLock>) {
    let waiters = look.seen.waiters_by_lock();
    for (id, want) in wanted {
        let waiters = waiters.get(id).map_or(&[][..], Vec::as_slice);
        let outcome = find_owner(look, *id, want, waiters);
        let word =
            || look.targets.get(&want.waiter.pid)?.memory().read(want.address, 4).try_into().ok();
        let spin_word = matches!(want.kind, Primitive::Spin).then(word).flatten();
        let Some(lock) = look.seen.locks.get_mut(id) else { continue };
        lock.spin_word = spin_word.map(i32::from_ne_bytes);
        match (outcome, &want.kind) {
            (Ok(holder), _) => lock.holders.push(holder),
            (Err(why), Primitive::Futex(Meaning::Rwlock(wait)))
                if let Held::Reading(readers) = wait.held =>
            {
                lock.held_for_reading = true;
                lock.set_unknown(readers, why);
            }
            (Err(why), _) => lock.set_unknown(1, why),
        }
    }
}

/// The holder, or why it is unknown.
fn find_owner(
    look: &Look,
    id: LockId,
    want: &AwaitedLock,
    waiters: &[ThreadId],
) -> Result<Holder, WhyUnknown> {
    let pid = want.waiter.pid;
    let (owner, access, known) = match &want.kind {
        Primitive::Spin => return Err(WhyUnknown::SpinLock),
        Primitive::RefusedMutex(tid) => {
            (Owner::Thread(*tid), Access::Exclusive, Evidence::Inferred)
        }
        Primitive::Futex(Meaning::Mutex { owner }) => (*owner, Access::Exclusive, Evidence::Memory),
        Primitive::Futex(Meaning::Rwlock(wait)) => match wait.held {
            Held::Writing(owner) => (owner, Access::Write, Evidence::Memory),
            Held::Reading(_) => {
                return Err(WhyUnknown::Readers);
            }
        },
        Primitive::Futex(Meaning::Stdio { owner }) => {
            let memory = look.targets.get(&pid).map(|target| target.memory());
            let tid = memory.and_then(|memory| tid_of_descriptor(memory, *owner));
            (tid.map_or(Owner::Corrupt, Owner::Thread), Access::Exclusive, Evidence::Memory)
        }
        Primitive::Futex(Meaning::Once) => {
            return Err(WhyUnknown::Once);
        }
        Primitive::Futex(Meaning::Foreign(_)) => {
            return Err(WhyUnknown::ForeignLock);
        }
        Primitive::Futex(_) => return Err(WhyUnknown::LibcLock),
    };
    let tid = match owner {
        Owner::Thread(tid) => tid,
        Owner::Unrecorded => {
            let call = look.reading(want.waiter).and_then(|it| it.syscall?.futex_wait());
            let is_private = call.is_some_and(|call| call.op & futex::PRIVATE != 0);
            return Err(match id {
                LockId::Shared { .. } if is_private => WhyUnknown::NotProcessShared,
                _ => WhyUnknown::NoOwner,
            });
        }
        Owner::Corrupt => {
            return Err(WhyUnknown::Corrupt);
        }
    };
    let holder = |thread, presence| Ok(Holder { presence, ..Holder::alive(thread, access, known) });
    let memory = look.targets.get(&pid).ok_or(WhyUnknown::OwnerUnreadable)?.memory();
    let alive = match id {
        LockId::Shared { .. } if memory.core().is_some() => {
            Some(look.thread_known_as(pid, tid).ok_or(WhyUnknown::OwnerUnreadable)?)
        }
        LockId::Shared { .. } => sharer_known_as(look, id, tid)?,
        _ => look.thread_known_as(pid, tid),
    };
    match alive {
        Some(thread)
            if access == Access::Exclusive && is_younger_than_hold(look, thread, waiters) =>
        {
            Ok(Holder {
                presence: Presence::Exited,
                ..Holder::alive(thread, access, Evidence::Inferred)
            })
        }
        Some(thread) => holder(thread, Presence::Alive),
        None => {
            match ancestor_thread(memory.pid, tid).filter(|_| matches!(id, LockId::Private { .. }))
            {
                Some(thread) => holder(thread, Presence::InForkParent),
                // Which process a dead owner of a shared lock was in is not recorded.
                None if matches!(id, LockId::Shared { .. }) => {
                    holder(ThreadId { pid: tid, tid }, Presence::Exited)
                }
                None => holder(ThreadId { pid, tid }, Presence::Exited),
            }
        }
    }
}

/// Every release of a mutex wakes a waiter. If none has run since before the thread
/// started, that thread cannot have taken it, and merely has the ID of the one that did.
fn is_younger_than_hold(look: &Look, thread: ThreadId, waiters: &[ThreadId]) -> bool {
    let Some(started) = look.reading(thread).map(|reading| reading.started) else {
        return false;
    };
    let slept_before = |waiter: &ThreadId| {
        let since = look.state(*waiter).and_then(|state| state.asleep_since);
        since.is_some_and(|since| since + DATING_ERROR < started)
    };
    !waiters.is_empty() && waiters.iter().all(slept_before)
}

/// The live thread with this ID whose process maps the lock.
fn sharer_known_as(
    look: &Look,
    lock: LockId,
    inner_tid: u32,
) -> Result<Option<ThreadId>, WhyUnknown> {
    let watched = look.targets.iter().filter(|(_, target)| maps(&target.space, lock));
    let mut sharers =
        watched.filter_map(|(pid, _)| look.thread_known_as(*pid, inner_tid)).collect_vec();
    if sharers.is_empty() {
        for thread in table::threads_known_as(inner_tid) {
            match AddressSpace::read(Memory { pid: thread.pid, tid: thread.tid }) {
                Ok(space) => sharers.extend(maps(&space, lock).then_some(thread)),
                Err(_) => {
                    return Err(WhyUnknown::OwnerUnreadable);
                }
            }
        }
    }
    sharers.into_iter().at_most_one().map_err(|_| WhyUnknown::OwnerAmbiguous)
}

fn maps(space: &AddressSpace, lock: LockId) -> bool {
    let LockId::Shared { device, inode, offset } = lock else { return false };
    space.mappings.iter().any(|it| {
        it.shared
            && (it.device, it.inode) == (device, inode)
            && offset.wrapping_sub(it.offset) < it.end - it.start
    })
}

/// The thread with this ID in a process that `pid` was forked from.
pub fn ancestor_thread(pid: u32, inner_tid: u32) -> Option<ThreadId> {
    let born = table::stat(pid)?.starttime;
    let program = table::executable(pid);
    let parent = |pid: &u32| table::stat(*pid).map(|stat| stat.ppid as u32);
    let ancestors = std::iter::successors(parent(&pid), parent).take(GENERATIONS);
    ancestors.take_while(|ancestor| table::executable(*ancestor) == program).find_map(|pid| {
        let mut tids = table::tids(pid).into_iter().sorted_by_key(|tid| *tid != inner_tid);
        let tid = tids.find(|tid| table::inner_id(*tid) == Some(inner_tid))?;
        (table::stat(tid)?.starttime <= born).then_some(ThreadId { pid, tid })
    })
}

/// The ID in a thread descriptor, which starts with a pointer to itself; 0 once the thread has exited.
pub fn tid_of_descriptor(memory: Memory, descriptor: u64) -> Option<u32> {
    let bytes = memory.read(descriptor, DESCRIPTOR_TID as usize + 4);
    let tid = i32::from_ne_bytes(bytes.get(DESCRIPTOR_TID as usize..)?.try_into().ok()?);
    bytes.starts_with(&descriptor.to_ne_bytes()).then_some(tid.max(0) as u32)
}

/// The thread descriptor that an address lies in.
pub fn descriptor_around(memory: Memory, address: u64) -> Option<u64> {
    let start = address.checked_sub(DESCRIPTOR_BYTES)? & !63;
    let bytes = memory.read(start, DESCRIPTOR_BYTES as usize);
    let places = (start..).step_by(64).zip(bytes.chunks(64));
    places
        .filter(|(place, line)| line.starts_with(&place.to_ne_bytes()))
        .map(|(place, _)| place)
        .last()
}
