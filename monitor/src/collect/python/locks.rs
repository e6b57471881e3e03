//! The waits of Python threads that sleep on a semaphore, and the holders of the locks among them.

use super::shared_locks::{self, Claim};
use crate::collect::look::Look;
use crate::collect::owners;
use crate::collect::thread_state::StackSample;
use crate::process::memory::Memory;
use crate::process::python::holders::Holders;
use crate::process::python::waits::{Awaited, Blocked, LockUse};
use crate::process::table;
use itertools::Itertools;
use monitor_core::observation::activity::{IdleWait, PythonWait};
use monitor_core::observation::ids::{Access, LockId, LockKind, ThreadId};
use monitor_core::observation::lock::{
    Clue, Evidence, Holder, Label, Lock, Place, Presence, WhyUnknown,
};
use monitor_core::observation::thread::{LockWait, Wait};
use monitor_core::primitives::{FutexCall, suspects};
use std::collections::HashMap;
use std::sync::Arc;

/// A method's object is among this many words at the top of the C stack, if a frame lacks it.
const NATIVE_WORDS: usize = 96;

/// What one reading of a process found. Threads are named by their IDs in its PID namespace.
#[derive(Default)]
struct Waits {
    blocked: HashMap<u32, Blocked>,
    /// By the lock's object. None if the search could not be completed.
    holders: Option<HashMap<u64, Holders>>,
}

pub fn decode(look: &mut Look, pid: u32, sleepers: &[(ThreadId, FutexCall, Arc<StackSample>)]) {
    let waits = read(look, pid, sleepers).unwrap_or_default();
    let mut claims = HashMap::new();
    let mut unowned = Vec::new();
    for (id, call, sample) in sleepers {
        let not_understood = Wait::Idle(IdleWait::Futex);
        let wait = match waits.blocked.get(&sample.reading.inner_tid).cloned() {
            None => not_understood,
            Some(Blocked::Join(tid)) => match look.thread_known_as(pid, tid) {
                Some(thread) => Wait::End { thread, timed: call.timed, joins: true },
                None => Wait::Idle(IdleWait::Join),
            },
            Some(Blocked::Idle(awaited)) => idle(look, *id, awaited, true),
            Some(Blocked::Lock(used)) => {
                let lock = match used.kind {
                    LockKind::ProcessLock => shared(look, pid, call.address, &used, &mut claims),
                    _ => private(
                        look,
                        pid,
                        &used,
                        waits.holders.as_ref().and_then(|it| it.get(&used.object)),
                    ),
                };
                let Some(lock) = lock else { continue };
                let name = used.name.map(|it| it.text);
                let others_hold =
                    lock.holders.iter().any(|it| it.thread != *id || it.with_block.is_some());
                match used.of_queue {
                    // Its holder may be killed during this sleep, so the answer is not kept.
                    Some(queue) if !lock.holders.is_empty() => idle(look, *id, queue, false),
                    Some(_) if !lock.is_abandoned() => not_understood,
                    None if !used.excludes && !others_hold => idle(
                        look,
                        *id,
                        Awaited { kind: PythonWait::Signal, object: used.object, name },
                        true,
                    ),
                    _ => {
                        let wait = LockWait { timed: call.timed, ..LockWait::plain(lock.label.id) };
                        unowned.extend(
                            (lock.why_unknown == Some(WhyUnknown::NoWithBlock))
                                .then_some(wait.lock),
                        );
                        look.seen.locks.entry(wait.lock).or_insert(lock);
                        Wait::Lock(wait)
                    }
                }
            }
        };
        look.set_wait(*id, wait);
    }
    unowned.into_iter().unique().for_each(|lock| explain_unowned(look, pid, lock));
}

fn read(
    look: &Look,
    pid: u32,
    sleepers: &[(ThreadId, FutexCall, Arc<StackSample>)],
) -> Option<Waits> {
    let sleep = |(_, call, sample): &(_, FutexCall, Arc<StackSample>)| {
        let saved = suspects::words(&sample.capture).map(|it| it.1).take(NATIVE_WORDS);
        let native = sample.capture.registers.general.into_iter().flatten().chain(saved);
        (sample.reading.inner_tid, (call.address, native.collect_vec()))
    };
    let sleeps: HashMap<_, _> = sleepers.iter().map(sleep).collect();
    look.targets.get(&pid)?.read_python(move |reader, runtime| {
        let threads = runtime.threads(reader, |tid| sleeps.contains_key(&tid))?;
        let blocked = threads.iter().filter_map(|thread| {
            let (semaphore, native) = &sleeps[&thread.tid];
            Some((thread.tid, reader.blocked(thread, *semaphore, native)?))
        });
        let blocked: HashMap<_, _> = blocked.collect();
        let locks = blocked.values().filter_map(|it| match it {
            Blocked::Lock(lock) if lock.kind != LockKind::ProcessLock => Some(lock),
            _ => None,
        });
        let locks = locks.unique_by(|lock| lock.object).collect_vec();
        let holders =
            locks.first().and_then(|_| runtime.threads(reader, |_| true)).map(|threads| {
                let blocks = reader.all_blocks(&threads);
                locks.iter().map(|lock| (lock.object, reader.holders(lock, &blocks))).collect()
            });
        (!reader.is_exhausted()).then_some(Waits { blocked, holders })
    })
}

fn idle(look: &mut Look, id: ThreadId, awaited: Awaited, is_final: bool) -> Wait {
    let wait = IdleWait::Python(awaited.kind);
    if let Some(state) = look.targets.get_mut(&id.pid).and_then(|it| it.threads.get_mut(&id.tid)) {
        (state.idle, state.awaited) = (is_final.then_some(wait), Some(awaited));
    }
    Wait::Idle(wait)
}

fn private(look: &Look, pid: u32, used: &LockUse, found: Option<&Holders>) -> Option<Lock> {
    let memory = look.targets.get(&pid)?.memory();
    let names = [used.name.as_ref(), found.and_then(|it| it.name.as_ref())];
    let name =
        names[0].filter(|it| !it.is_local).or(names[1]).or(names[0]).map(|it| it.text.clone());
    let mut lock = Lock::new(look.targets.get(&pid)?.python_label(used.kind, used.object, name));
    let holder = |found: &Holders, tid: u32, known| {
        let block = found.in_block.iter().find(|it| it.0 == tid).map(|it| Arc::new(it.1.clone()));
        Some(Holder {
            with_block: block,
            ..Holder::alive(look.thread_known_as(pid, tid)?, Access::Exclusive, known)
        })
    };
    let outcome = match (found, used.owner) {
        (None, _) => Err(WhyUnknown::OwnerUnreadable),
        (Some(found), Some(ident)) => Ok(found
            .recorded
            .and_then(|tid| holder(found, tid, Evidence::Memory))
            .unwrap_or_else(|| lost_owner(pid, memory, ident))),
        (Some(_), None) if used.kind != LockKind::PythonLock => Err(WhyUnknown::NoOwner),
        (Some(found), None) => match &found.in_block[..] {
            [(tid, _)] => holder(found, *tid, Evidence::Inferred).ok_or(WhyUnknown::NoWithBlock),
            [] if found.is_inherited => Err(WhyUnknown::CopiedByFork),
            in_block => {
                let in_block = in_block.iter().map(|it| (it.0, Clue::InGuardedCode));
                let all = in_block
                    .chain(found.may_have_acquired.iter().map(|it| (*it, Clue::MayHaveAcquired)));
                lock.candidates = all
                    .filter_map(|(tid, clue)| Some((look.thread_known_as(pid, tid)?, clue)))
                    .collect();
                Err(WhyUnknown::NoWithBlock)
            }
        },
    };
    match outcome {
        Ok(holder) => lock.holders.push(holder),
        Err(why) => lock.set_unknown(1, why),
    }
    Some(lock)
}

/// The owner is no thread of this process. After a fork, its descriptor is at the same address in the parent.
fn lost_owner(pid: u32, memory: Memory, ident: u64) -> Holder {
    let in_parent = || {
        let parent = table::stat(memory.pid).filter(|_| memory.is_fork())?.ppid as u32;
        owners::ancestor_thread(
            memory.pid,
            owners::tid_of_descriptor(Memory { pid: parent, tid: parent }, ident)?,
        )
    };
    let (thread, presence) = in_parent()
        .map_or((ThreadId { pid, tid: 0 }, Presence::Exited), |it| (it, Presence::InForkParent));
    Holder { presence, ..Holder::alive(thread, Access::Exclusive, Evidence::Memory) }
}

fn shared(
    look: &mut Look,
    pid: u32,
    semaphore: u64,
    used: &LockUse,
    claims: &mut HashMap<LockId, Claim>,
) -> Option<Lock> {
    let target = look.targets.get_mut(&pid)?;
    let id = target.lock_id(look.tools, semaphore);
    let mut lock = Lock::new(Label {
        id,
        place: Place::Shared,
        ..target.python_label(used.kind, semaphore, used.name.clone().map(|it| it.text))
    });
    match claims
        .entry(id)
        .or_insert_with(|| shared_locks::claim(look, pid, id, used.object))
        .clone()
    {
        Ok(holder) => lock.holders.push(holder),
        Err(why) => lock.set_unknown(1, why),
    }
    Some(lock)
}

/// Once all waits are known: a waiter is no candidate, and a forked process with no candidate and
/// no busy thread must have inherited the lock.
fn explain_unowned(look: &mut Look, pid: u32, id: LockId) {
    let waits = |thread: &ThreadId| {
        look.seen.threads.get(thread).and_then(|it| it.lock_wait()).is_some_and(|it| it.lock == id)
    };
    let is_quiet = look
        .seen
        .threads_of(pid)
        .all(|it| waits(&it.id) || matches!(it.wait, Some(Wait::Idle(_) | Wait::End { .. })));
    let Some(lock) = look.seen.locks.get_mut(&id) else { return };
    lock.candidates.retain(|(thread, clue)| !waits(thread) || *clue == Clue::InGuardedCode);
    if lock.candidates.is_empty()
        && is_quiet
        && look.targets.get(&pid).is_some_and(|it| it.memory().is_fork())
    {
        lock.why_unknown = Some(WhyUnknown::CopiedByFork);
    }
}
