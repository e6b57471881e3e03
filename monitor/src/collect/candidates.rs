//! For a lock that records no holder, the threads whose stacks point to it.

use super::awaited_lock::{AwaitedLock, Primitive};
use super::look::{Detail, Look};
use super::stacks;
use super::thread_state::StackSample;
use anyhow::Result;
use itertools::Itertools;
use monitor_core::observation::ids::{Access, LockId, ThreadId};
use monitor_core::observation::lock::{Clue, Evidence, Holder};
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
            Some((thread, clue(want, &waiter, &*look.sample(thread)?, waits)?))
        });
        let (strong, weak): (Vec<_>, Vec<_>) =
            clues.partition(|(_, clue)| matches!(clue, Sign::Holds));
        let Some(lock) = look.seen.locks.get_mut(id) else { continue };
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

/// `waits`: the thread is one of the lock's waiters, so only its outer frames count.
fn clue(
    want: &AwaitedLock,
    waiter: &StackSample,
    thread: &StackSample,
    waits: bool,
) -> Option<Sign> {
    let own_wait = if waits { suspects::frames_of_wait(&thread.stack) } else { 0 };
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
            // It was interrupted there, unless it was itself only waiting to get in.
            let interrupted = frames[..index].iter().any(|frame| frame.signal)
                && !frames[own_wait..index].iter().any(suspects::is_futex_internal);
            let inside = Clue::InFunction(frames[index].name());
            Some(if waits && interrupted { Sign::Holds } else { Sign::Suggests(inside) })
        }
        _ if waits => None,
        _ => suspects::mentions(want.address, &thread.capture)
            .then_some(Sign::Suggests(Clue::HasAddress)),
    }
}
