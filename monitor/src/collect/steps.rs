//! The steps of one look at every watched process.
//!
//! The threads are read, then their locks' memory, then the threads again. A wait counts only if
//! its thread did not run in between, so a cycle of such waits existed at one moment.

use super::detail::Detail;
use super::look::Look;
use super::target::Target;
use super::tools::Tools;
use super::{activity, daemon_work, endings, python, resources, screening, stacks, waits};
use crate::process::guarded;
use anyhow::Result;
use itertools::Itertools;
use monitor_core::observation::Observation;
use monitor_core::observation::ids::{LockId, ThreadId};
use monitor_core::observation::lock::Presence;
use monitor_core::observation::note::Note;
use monitor_core::observation::thread::{State, Thread, Wait};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// About as long as it takes to sample a running thread.
const BRIEF_WAIT: Duration = Duration::from_millis(1);

/// Also returns the other processes that the explanation leads into.
pub fn take(
    tools: &mut Tools,
    targets: &mut BTreeMap<u32, Target>,
    detail: Detail,
    resolve_after: Duration,
) -> Result<(Observation, BTreeSet<u32>)> {
    let look = &mut Look::new(tools, targets, detail, resolve_after);
    look.retries = super::file_locks::retries(look.tools);
    look.ending_checks = endings::choose(look.tools, look.targets, detail, resolve_after);
    super::threads::read_first(look)?;
    let read = look
        .targets
        .iter()
        .filter(|(pid, it)| !look.screened.contains(pid) && !it.process.followed);
    let readings = read.flat_map(|(_, target)| target.threads.values()).map(|state| &state.reading);
    look.tools.long_waits.begin(look.tools.kernel.as_ref(), look.seen.at, readings);
    python::contention::sample(look);
    python::gil::find_waits(look);
    let everyone = look.seen.threads.keys().copied().collect_vec();
    let waiters = everyone.iter().copied().filter(|id| waits::may_wait(look, *id)).collect_vec();
    let is_sampled = |id: &ThreadId| look.targets.get(&id.pid).is_some_and(|it| it.sampled);
    let in_full =
        everyone.iter().copied().filter(|id| detail == Detail::AllThreads || is_sampled(id));
    stacks::capture(look, in_full.merge(waiters.iter().copied()).collect_vec())?;
    waits::decode_waits(look, &waiters)?;
    forget_served_waits(look)?;
    follow_holders(look)?;
    daemon_work::find_daemon_work(look)?;
    resources::resolve(look)?;
    endings::find(look)?;
    for id in everyone {
        fill_in(look, id);
    }
    look.tools.long_waits.describe(&look.seen);
    // Before a wait is forgotten for having moved, since it may go on in spite of that.
    screening::remember_idleness(look);
    if screening::needs_screened(look) {
        return take(look.tools, look.targets, Detail::Locks, resolve_after);
    }
    confirm(look)?;
    mark_unreadable(look);
    Ok((std::mem::take(&mut look.seen), std::mem::take(&mut look.needed)))
}

/// In a long queue, the thread that holds the lock by now was often still waiting for it when
/// its stack was taken. Only a new stack shows where the time under the lock goes.
fn forget_served_waits(look: &mut Look) -> Result<()> {
    let waits_and_holds = |thread: &&Thread| {
        let lock = thread.lock_wait().and_then(|wait| look.seen.locks.get(&wait.lock));
        lock.is_some_and(|lock| lock.holders.iter().any(|holder| holder.thread == thread.id))
    };
    let suspects = look.seen.threads.values().filter(waits_and_holds).map(|it| it.id);
    let suspects = suspects.collect_vec();
    if suspects.is_empty() {
        return Ok(());
    }
    let now = look.read_again(suspects.iter().copied())?;
    for id in suspects {
        let state = look.targets.get_mut(&id.pid).and_then(|it| it.threads.get_mut(&id.tid));
        let (Some(state), Some(thread)) = (state, look.seen.threads.get_mut(&id)) else {
            continue;
        };
        let has_run = now.get(&id).is_some_and(|it| it.switches != thread.progress);
        if has_run && thread.state != State::Running {
            (state.sample, state.details) = (None, None);
            (thread.wait, thread.progress, thread.asleep_since) = (None, None, None);
            look.tried.remove(&id);
        }
    }
    Ok(())
}

/// Finds out what each holder is doing, and then each thread whose end a holder waits for.
fn follow_holders(look: &mut Look) -> Result<()> {
    let (mut pending, lasting) = (Vec::new(), locks_with_lasting_waits(look));
    let holders =
        look.seen.locks.iter().flat_map(|(id, it)| it.holders.iter().map(move |it| (id, it)));
    for (lock, holder) in holders {
        let is_running = look.reading(holder.thread).is_some_and(|it| it.state == State::Running);
        match holder.presence {
            // It would let go before a sample came, and perf slows all switches for a second after one.
            Presence::Alive
                if look.detail == Detail::Routine && is_running && !lasting.contains(lock) => {}
            Presence::Alive => pending.push(holder.thread),
            Presence::SomeThread => {
                pending.extend(look.seen.threads_of(holder.thread.pid).map(|thread| thread.id));
            }
            Presence::Exited | Presence::InForkParent => continue,
        }
        look.needed.insert(holder.thread.pid);
    }
    let mut done = BTreeSet::new();
    while !pending.is_empty() {
        pending.retain(|id| done.insert(*id));
        pending.sort();
        stacks::capture(look, pending.clone())?;
        for id in std::mem::take(&mut pending) {
            activity::describe(look, id, true);
            if let Some(Wait::End { thread, .. }) =
                look.seen.threads.get(&id).and_then(|it| it.wait.clone())
            {
                pending.push(thread);
            }
        }
    }
    Ok(())
}

/// A waiter that retries may have been at it for longer than its present sleep.
fn locks_with_lasting_waits(look: &Look) -> BTreeSet<LockId> {
    let lasting = look.seen.threads.values().filter_map(|thread| {
        let wait = thread.lock_wait()?;
        let is_new = thread.asleep_since.is_some_and(|since| since + BRIEF_WAIT > look.seen.at);
        (wait.timed || wait.polled || !is_new).then_some(wait.lock)
    });
    lasting.collect()
}

pub fn fill_in(look: &mut Look, id: ThreadId) {
    let Some(sample) = look.sample(id) else { return };
    activity::describe(look, id, false);
    let request = look.thread_locks(id).map(|locks| locks.request);
    if let (Some(thread), Some(target)) =
        (look.seen.threads.get_mut(&id), look.targets.get(&id.pid))
    {
        thread.work = target.work(request, Some(&sample.stack), &thread.name);
        thread.stack = Some(sample.stack.clone());
        sample.name.iter().for_each(|name| thread.name.clone_from(name));
        thread.was_on_futex = sample.reading.syscall.is_some_and(|it| it.futex_wait().is_some());
    }
}

/// What was made of reads that failed must not outlast the trouble.
fn mark_unreadable(look: &mut Look) {
    for (pid, process) in &mut look.seen.processes {
        process.unreadable = guarded::is_blocked(*pid);
        if let Some(target) = look.targets.get_mut(pid).filter(|_| process.unreadable) {
            target.threads.values_mut().for_each(|state| state.sample = None);
            look.tools.note(Note::Unreadable { pid: *pid });
        }
    }
}

/// Forgets the waits of threads that ran during the look.
fn confirm(look: &mut Look) -> Result<()> {
    let is_fresh = |thread: &Thread| thread.wait.is_some() && look.tried.contains(&thread.id);
    let is_notable = |thread: &Thread| thread.resources.iter().any(resources::is_notable);
    if look.seen.locks.is_empty()
        && !look.seen.threads.values().any(|it| is_fresh(it) || is_notable(it))
    {
        return Ok(());
    }
    let after = look.read_again(look.seen.threads.keys().copied())?;
    let on_gil = python::gil::confirmations(look);
    for (id, thread) in &mut look.seen.threads {
        let spins = thread.state == State::Running && thread.wait.is_some()
            || thread.lock_wait().is_some_and(|wait| wait.polled);
        let is_still = || spins || after.get(id).and_then(|it| it.switches) == thread.progress;
        if !on_gil.get(id).copied().unwrap_or_else(is_still) {
            // If it was waiting, it may be the holder that the memory named, with a stack from before.
            if thread.lock_wait().is_some() {
                (thread.stack, thread.doing) = (None, None);
            }
            thread.resources.clear();
            (thread.wait, thread.progress, thread.asleep_since) = (None, None, None);
        }
    }
    let waited_for = look.seen.waiters_by_lock();
    look.seen.locks.retain(|id, _| waited_for.contains_key(id));
    Ok(())
}
