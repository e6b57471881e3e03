//! Copies what a finding needs out of the snapshot, so that it can stand alone.

use super::finding::{HoldFacts, LockFacts, LockRef, Needs, ThreadFacts, WantFacts};
use crate::history::snapshot::Snapshot;
use crate::observation::activity::Activity;
use crate::observation::ids::{LockId, ThreadId};
use crate::observation::lock::{Holder, Label, Presence};
use crate::observation::resource::{Object, Resource};
use crate::observation::stack::Stack;
use crate::observation::thread::Thread;
use heck::ToSnakeCase;

pub fn lock(snapshot: &Snapshot, id: LockId) -> Option<LockFacts> {
    let lock = snapshot.seen.locks.get(&id)?;
    Some(LockFacts {
        label: lock.label.clone(),
        holders: lock.holders.iter().map(|holder| holder.thread).collect(),
        unknown_holders: lock.unknown_holders,
        why_unknown: lock.why_unknown.clone(),
        waiters: snapshot.waiters(id).count(),
    })
}

pub fn thread(snapshot: &Snapshot, id: ThreadId, holds: Vec<HoldFacts>) -> ThreadFacts {
    let process =
        snapshot.seen.processes.get(&id.pid).map(|it| it.name.clone()).unwrap_or_default();
    let gone =
        |hold: &HoldFacts| matches!(hold.presence, Presence::Exited | Presence::InForkParent);
    // Whatever has that ID now is not what holds the lock.
    let Some(thread) = snapshot.seen.threads.get(&id).filter(|_| !holds.iter().any(gone)) else {
        return ThreadFacts { id, process, holds, ..ThreadFacts::default() };
    };
    let wants = thread.lock_wait().and_then(|wait| {
        let lock = LockRef::to(&snapshot.seen.locks.get(&wait.lock)?.label);
        let seconds = snapshot.waited(id).as_secs_f64();
        Some(WantFacts {
            lock,
            access: wait.access,
            seconds,
            timed: wait.timed,
            polled: wait.polled,
        })
    });
    let awaits = resources(thread);
    ThreadFacts {
        id,
        name: thread.name.clone(),
        process,
        doing: thread.doing.clone(),
        needs: Needs::of(&awaits),
        awaits,
        work: thread.work.clone(),
        stack: thread.stack.clone(),
        holds,
        wants,
    }
}

/// Those that say more than the thread's activity does.
pub fn resources(thread: &Thread) -> Vec<Resource> {
    thread.resources.iter().filter(|it| it.object != Object::Other).cloned().collect()
}

pub fn hold(snapshot: &Snapshot, id: LockId, label: &Label, holder: &Holder) -> HoldFacts {
    let taken_at = holder.acquired.as_ref().and_then(|taken| taken.stack.clone());
    let thread = snapshot.seen.threads.get(&holder.thread).filter(|_| !holder.is_gone());
    HoldFacts {
        lock: LockRef::to(label),
        access: holder.access,
        seconds: snapshot.held(id, holder).as_secs_f64(),
        known: holder.known,
        presence: holder.presence,
        leaked: taken_at.as_deref().zip(thread).is_some_and(|(taken, it)| is_leaked(taken, it)),
        taken_at: taken_at.or_else(|| holder.with_block.clone()),
    }
}

fn is_leaked(taken_at: &Stack, thread: &Thread) -> bool {
    let mut callers = taken_at.own_frames().iter().filter(|frame| !frame.inlined);
    let taker = callers.find(|it| {
        !it.is_library_or_wrapper() && !it.function.as_deref().is_some_and(is_named_for_locking)
    });
    let (Some(taker), Some(stack)) = (taker, &thread.stack) else { return false };
    thread.doing.as_ref().is_some_and(Activity::is_idle)
        && !stack.truncated
        && !stack.frames.iter().any(|frame| frame.is_same_function(taker))
}

/// Such a function is meant to return with the lock held. In doubt it counts, as "joblock" does.
pub fn is_named_for_locking(function: &str) -> bool {
    const PREFIXES: [&str; 7] = ["", "un", "non", "sub", "super", "sys", "wall"];
    let is_other_word = |word: &str| {
        let mut stems = PREFIXES.iter().filter_map(|prefix| word.strip_prefix(prefix));
        stems.any(|stem| stem.starts_with("clock") || stem.starts_with("block"))
            && word.matches("lock").count() == 1
    };
    function.to_snake_case().split('_').any(|word| word.contains("lock") && !is_other_word(word))
}

#[test]
fn a_lock_wrapper_is_known_by_a_word_and_not_by_letters() {
    for name in
        ["lock_jobs", "Queue::tryLock", "rwlock_wrlock", "joblock", "clock_lock", "clocklock"]
    {
        assert!(is_named_for_locking(name), "{name}");
    }
    for name in ["update_clock", "readWallClock", "wallclock", "unblock_signals", "BLOCKING_IO"] {
        assert!(!is_named_for_locking(name), "{name}");
    }
}
