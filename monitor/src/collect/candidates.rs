//! For a lock that records no holder, the threads whose stacks point to it.

use super::awaited_lock::{AwaitedLock, Primitive};
use super::detail::Detail;
use super::look::Look;
use super::stacks;
use super::thread_state::StackSample;
use anyhow::Result;
use itertools::Itertools;
use monitor_core::observation::ids::{Access, LockId, LockKind, ThreadId};
use monitor_core::observation::lock::{Clue, Evidence, Holder, WhyUnknown};
use monitor_core::observation::lock_name::{ForeignLock, LibcLock};
use monitor_core::observation::thread::State;
use monitor_core::primitives::{Meaning, suspects};
use std::collections::BTreeMap;

const MAX_CANDIDATES: usize = 256;

enum Sign {
    /// Strong enough to name the holder, as inferred.
    Holds,
    Suggests(Clue),
}

pub fn find_candidates(look: &mut Look, wanted: &BTreeMap<LockId, AwaitedLock>) -> Result<()> {
    let waiters = look.seen.waiters_by_lock();
    for (id, want) in wanted {
        let Some(waiters) = waiters.get(id) else { continue };
        // A wait that is over by the next look is not worth every thread's stack.
        let lasts = |id: &ThreadId| {
            look.state(*id)
                .is_some_and(|state| state.slept_through || state.runnable_since.is_some())
        };
        let is_unknown = look.seen.locks.get(id).is_some_and(|lock| lock.unknown_holders > 0);
        if !is_unknown || look.detail != Detail::AllThreads && !waiters.iter().any(lasts) {
            continue;
        }
        let threads = look.seen.threads_of(want.waiter.pid).map(|thread| thread.id).collect_vec();
        stacks::capture(look, threads.clone())?;
        let Some(waiter) = look.sample(want.waiter) else { continue };
        let clues = threads.into_iter().filter_map(|thread| {
            let waits = waiters.binary_search(&thread).is_ok();
            let waits_in_libc = look.seen.threads[&thread]
                .lock_wait()
                .and_then(|it| look.seen.locks.get(&it.lock))
                .is_some_and(|it| it.label.kind == LockKind::Libc);
            Some((thread, clue(want, &waiter, &*look.sample(thread)?, waits, waits_in_libc)?))
        });
        let (strong, weak): (Vec<_>, Vec<_>) =
            clues.partition(|(_, clue)| matches!(clue, Sign::Holds));
        // `fork` resets malloc's locks, and no others that lack an owner.
        let survives_fork = match want.kind {
            Primitive::Futex(Meaning::Foreign(lock)) => lock == ForeignLock::CppStaticInitialiser,
            Primitive::Futex(Meaning::Libc(lock)) => {
                !matches!(lock, LibcLock::MallocArena | LibcLock::Rwlock)
            }
            _ => false,
        };
        let all_wait = look.seen.threads_of(want.waiter.pid).count() == waiters.len();
        let Some(lock) = look.seen.locks.get_mut(id) else { continue };
        if survives_fork
            && all_wait
            && strong.is_empty()
            && weak.is_empty()
            && look.targets.get(&want.waiter.pid).is_some_and(|it| it.memory().is_fork())
        {
            lock.why_unknown = Some(WhyUnknown::CopiedByFork);
        }
        if let [(thread, _)] = strong[..] {
            lock.holders.push(Holder::alive(thread, Access::Exclusive, Evidence::Inferred));
            (lock.unknown_holders, lock.why_unknown) = (0, None);
            continue;
        }
        let reasons = strong.into_iter().chain(weak).map(|(thread, clue)| match clue {
            Sign::Holds => (thread, Clue::InGuardedCode),
            Sign::Suggests(reason) => (thread, reason),
        });
        let is_new =
            |(thread, _): &(ThreadId, Clue)| lock.holders.iter().all(|it| it.thread != *thread);
        lock.candidates = reasons.filter(is_new).take(MAX_CANDIDATES).collect();
    }
    Ok(())
}

/// `waits`: the thread is one of the lock's waiters, so only its outer frames count. The same holds
/// for one that `waits_in_libc`, for any of libc's own locks.
fn clue(
    want: &AwaitedLock,
    waiter: &StackSample,
    thread: &StackSample,
    waits: bool,
    waits_in_libc: bool,
) -> Option<Sign> {
    let own_wait = if waits || waits_in_libc { suspects::frames_of_wait(&thread.stack) } else { 0 };
    let mentioned = || suspects::frames_mentioning(want.address, &thread.capture, &thread.unwound);
    match want.kind {
        // The function that runs an initialiser keeps the control's address in its frame.
        Primitive::Futex(Meaning::Once) => {
            let locking = suspects::locking_frame(&waiter.stack)?;
            let runs = |index: usize| {
                index >= own_wait.max(1) && thread.stack.frames[index].is_same_function(locking)
            };
            mentioned().any(runs).then_some(Sign::Holds)
        }
        Primitive::Futex(Meaning::Libc(_)) => {
            let index = suspects::frame_in_section(&waiter.stack, &thread.stack, own_wait)?;
            let frames = &thread.stack.frames;
            // It may itself only have been waiting to get in, when it was interrupted.
            let was_waiting = frames[own_wait..index]
                .iter()
                .rev()
                .take_while(|it| it.glibc && !it.signal)
                .any(suspects::is_futex_internal);
            // One that is running may only be passing through, or be under the lock of another arena.
            let is_inside = !was_waiting && thread.reading.state != State::Running;
            Some(if is_inside {
                Sign::Holds
            } else {
                Sign::Suggests(Clue::InFunction(frames[index].name()))
            })
        }
        Primitive::Futex(Meaning::Foreign(ForeignLock::CppStaticInitialiser))
            if suspects::initialises_static(&waiter.stack, &thread.stack, waits) =>
        {
            Some(Sign::Holds)
        }
        _ if waits => None,
        _ => suspects::mentions(want.address, &thread.capture)
            .then_some(Sign::Suggests(Clue::HasAddress)),
    }
}
