//! Copies what a finding needs out of the snapshot, so that it can stand alone.

use super::finding::{
    Candidate, Finding, HoldFacts, Kind, LockFacts, LockRef, ThreadFacts, WantFacts,
};
use super::jams::Jam;
use super::words;
use crate::model::lock::{Evidence, Holder, Label, LockId, Presence};
use crate::model::observation::Process;
use crate::model::snapshot::Snapshot;
use crate::model::stack::Stack;
use crate::model::thread::{Thread, ThreadId};
use heck::ToSnakeCase;
use itertools::Itertools;
use std::collections::{BTreeSet, HashMap};

/// A finding with everything but its summary and advice.
pub fn gather(snapshot: &Snapshot, jam: &Jam, kind: Kind) -> Finding {
    let lock_ids = jam.roots.iter().chain(&jam.behind).copied().collect_vec();
    let locks = || lock_ids.iter().filter_map(|id| Some((*id, snapshot.seen.locks.get(id)?)));
    let holds: HashMap<ThreadId, Vec<HoldFacts>> = locks()
        .flat_map(|(id, lock)| lock.holders.iter().map(move |holder| (id, lock, holder)))
        .map(|(id, lock, holder)| (holder.thread, hold(snapshot, id, &lock.label, holder)))
        .into_group_map();
    let facts = |id: &ThreadId| thread(snapshot, *id, holds.get(id).cloned().unwrap_or_default());

    let (culprits, victims) =
        (jam.culprits.iter().map(facts).collect_vec(), jam.victims.iter().map(facts).collect_vec());
    let waits = culprits.iter().chain(&victims).filter_map(|thread| thread.wants.as_ref());
    let longest_wait = waits.map(|want| want.seconds).reduce(f64::max);
    let longest_join =
        || jam.culprits.iter().map(|it| snapshot.waited(*it)).max().unwrap_or_default();
    let uncertain = |hold: &HoldFacts| {
        hold.known == Evidence::Inferred
            || kind == Kind::Deadlock && hold.presence == Presence::SomeThread
    };
    let roots = || locks().take(jam.roots.len());
    let candidates = roots().flat_map(|(_, lock)| &lock.candidates).map(|(id, reason)| Candidate {
        thread: facts(id),
        known: Evidence::Inferred,
        reason: reason.clone(),
    });
    let process = process(snapshot, jam);
    let first_thread = jam.culprits.first().map_or(0, |thread| thread.tid);
    Finding {
        id: id(&process, jam.roots.iter().min(), first_thread),

        inferred: jam.inferred || holds.values().flatten().any(uncertain),

        blocked_seconds: longest_wait.unwrap_or_else(|| longest_join().as_secs_f64()),
        candidates: candidates.collect(),
        locks: locks().map(|(id, _)| id).filter_map(|id| lock(snapshot, id)).collect(),
        culprits,
        victims,
        lock_ids,
        ..Finding::new(kind, &process)
    }
}

/// The same for as long as the process lives and the root stays.
pub fn id(process: &Process, root: Option<&LockId>, thread: u32) -> String {
    let root = root.map_or(format!("t{thread}"), root_word);
    format!("{}-{:x}-{root}", process.pid, process.start_ticks)
}

pub fn root_word(lock: &LockId) -> String {
    match lock {
        LockId::Private { address, .. } => format!("{address:x}"),
        LockId::Shared { inode, offset, .. } => format!("i{inode:x}.{offset:x}"),
        LockId::File { inode, range, .. } => format!("f{inode:x}.{:x}", range.0),
    }
}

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

/// The names of the locks at the root.
pub fn root_names(finding: &Finding, jam: &Jam) -> String {
    words::list(finding.lock_names().iter().take(jam.roots.len()), 3)
}

/// "3 threads have waited up to 12.0 s", for the end of a summary.
pub fn waiting(finding: &Finding) -> String {
    let age = words::seconds(finding.blocked_seconds);
    match finding.victims.len() {
        1 => format!("1 thread has waited {age}"),
        many => format!("{many} threads have waited up to {age}"),
    }
}

/// The watched process that the trouble is in.
fn process(snapshot: &Snapshot, jam: &Jam) -> Process {
    let waiting = jam.roots.iter().flat_map(|lock| snapshot.waiters(*lock));
    let threads = waiting.chain(jam.culprits.iter().chain(&jam.victims).copied());
    let processes = threads.filter_map(|thread| snapshot.seen.processes.get(&thread.pid));
    processes.min_by_key(|process| process.followed).cloned().unwrap_or_default()
}

/// Every thread that these findings account for.
pub fn threads_in(findings: &[Finding]) -> BTreeSet<ThreadId> {
    findings.iter().flat_map(|it| it.culprits.iter().chain(&it.victims)).map(|it| it.id).collect()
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
        Some(WantFacts { lock, access: wait.access, seconds, timed: wait.timed })
    });
    ThreadFacts {
        id,
        name: thread.name.clone(),
        process,
        doing: thread.doing.as_ref().map(|doing| doing.words.clone()),
        work: thread.work.clone(),
        stack: thread.stack.clone(),
        holds,
        wants,
    }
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
        taken_at,
    }
}

fn is_leaked(taken_at: &Stack, thread: &Thread) -> bool {
    let mut callers = taken_at.own_frames().iter().filter(|frame| !frame.inlined);
    let taker = callers
        .find(|it| !it.is_plumbing() && !it.function.as_deref().is_some_and(is_named_for_locking));
    let (Some(taker), Some(stack)) = (taker, &thread.stack) else { return false };
    thread.doing.as_ref().is_some_and(|doing| doing.idle)
        && !stack.truncated
        && !stack.frames.iter().any(|frame| frame.is_same_function(taker))
}

/// Such a function is meant to return with the lock held. In doubt it counts, as "joblock" does.
fn is_named_for_locking(function: &str) -> bool {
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
