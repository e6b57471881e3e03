//! What the rules on blocked threads have in common.

use crate::graph::blocked_groups::BlockedGroup;
use crate::history::snapshot::Snapshot;
use crate::observation::activity::Activity;
use crate::observation::ids::{LockId, ThreadId};
use crate::observation::lock::{Evidence, Presence};
use crate::observation::process::Process;
use crate::observation::resource::Resource;
use crate::observation::thread::Thread;
use crate::report::evidence;
use crate::report::finding::{Candidate, Finding, HoldFacts, Kind};
use crate::report::verdict::Verdict;
use crate::thresholds::Thresholds;
use itertools::Itertools;
use std::collections::{BTreeSet, HashMap};

/// A finding with the threads and locks of a group.
pub fn gather(snapshot: &Snapshot, group: &BlockedGroup, kind: Kind, verdict: Verdict) -> Finding {
    let lock_ids = group.roots.iter().chain(&group.behind).copied().collect_vec();
    let locks = || lock_ids.iter().filter_map(|id| Some((*id, snapshot.seen.locks.get(id)?)));
    let holds: HashMap<ThreadId, Vec<HoldFacts>> = locks()
        .flat_map(|(id, lock)| lock.holders.iter().map(move |holder| (id, lock, holder)))
        .map(|(id, lock, holder)| {
            (holder.thread, evidence::hold(snapshot, id, &lock.label, holder))
        })
        .into_group_map();
    let facts =
        |id: &ThreadId| evidence::thread(snapshot, *id, holds.get(id).cloned().unwrap_or_default());

    let (culprits, victims) = (
        group.culprits.iter().map(facts).collect_vec(),
        group.victims.iter().map(facts).collect_vec(),
    );
    let waits = culprits.iter().chain(&victims).filter_map(|thread| thread.wants.as_ref());
    let longest_wait = waits.map(|want| want.seconds).reduce(f64::max);
    let members = || group.culprits.iter().chain(&group.victims);
    let longest_sleep = || members().map(|it| snapshot.waited(*it)).max().unwrap_or_default();
    let uncertain = |hold: &HoldFacts| {
        hold.known == Evidence::Inferred
            || kind == Kind::Deadlock && hold.presence == Presence::SomeThread
    };
    let roots = || locks().take(group.roots.len());
    let candidates = roots().flat_map(|(_, lock)| &lock.candidates).map(|(id, reason)| Candidate {
        thread: facts(id),
        known: Evidence::Inferred,
        reason: reason.clone(),
    });
    let process = process(snapshot, group);
    let first_thread = members().next().map_or(0, |thread| thread.tid);
    Finding {
        id: finding_id(&process, group.roots.iter().min(), first_thread),

        inferred: group.inferred
            || culprits.iter().any(|it| it.wants.as_ref().is_some_and(|want| want.polled))
            || holds.values().flatten().any(uncertain),

        blocked_seconds: longest_wait.unwrap_or_else(|| longest_sleep().as_secs_f64()),
        candidates: candidates.collect(),
        locks: locks().map(|(id, _)| id).filter_map(|id| evidence::lock(snapshot, id)).collect(),
        culprits,
        victims,
        lock_ids,
        verdict,
        ..Finding::new(kind, &process)
    }
}

/// The same for as long as the process lives and the root stays.
pub fn finding_id(process: &Process, root: Option<&LockId>, thread: u32) -> String {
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

/// The watched process that the trouble is in.
fn process(snapshot: &Snapshot, group: &BlockedGroup) -> Process {
    let waiting = group.roots.iter().flat_map(|lock| snapshot.waiters(*lock));
    let threads = waiting.chain(group.culprits.iter().chain(&group.victims).copied());
    let processes = threads.filter_map(|thread| snapshot.seen.processes.get(&thread.pid));
    processes.min_by_key(|process| process.followed).cloned().unwrap_or_default()
}

/// Every thread that these findings account for.
pub fn threads_in(findings: &[Finding]) -> BTreeSet<ThreadId> {
    findings.iter().flat_map(|it| it.culprits.iter().chain(&it.victims)).map(|it| it.id).collect()
}

/// A `stalled` finding about the first of these threads' processes that is watched, and not stopped.
pub fn stall(
    snapshot: &Snapshot,
    culprits: &[&Thread],
    victims: &[&Thread],
    verdict: Verdict,
) -> Option<Finding> {
    let all = || culprits.iter().chain(victims);
    let processes = all().filter_map(|thread| snapshot.seen.processes.get(&thread.id.pid));
    let is_stopped = |pid| snapshot.seen.threads_of(pid).all(Thread::is_suspended);
    let process = processes.min_by_key(|process| (process.followed, is_stopped(process.pid)))?;
    let facts = |threads: &[&Thread]| {
        threads.iter().map(|it| evidence::thread(snapshot, it.id, Vec::new())).collect()
    };
    let waiting = if victims.is_empty() { culprits } else { victims };
    Some(Finding {
        id: finding_id(process, None, all().next()?.id.tid),
        blocked_seconds: waiting.iter().map(|it| snapshot.waited(it.id)).max()?.as_secs_f64(),
        culprits: facts(culprits),
        victims: facts(victims),
        verdict,
        ..Finding::new(Kind::Stalled, process)
    })
}

/// The threads that have slept past the threshold, that nothing holds back, and that no finding accounts for.
pub fn unexplained<'a>(
    snapshot: &'a Snapshot,
    thresholds: Thresholds,
    findings: &[Finding],
) -> impl Iterator<Item = &'a Thread> + use<'a> {
    let explained = threads_in(findings);
    snapshot.seen.threads.values().filter(move |it| {
        !it.resources.is_empty()
            && !it.is_suspended()
            && !explained.contains(&it.id)
            && snapshot.waited(it.id) >= thresholds.long_hold
    })
}

/// The threads that could end a wait, if a signal or the freezer has stopped them all.
pub fn stopped_wakers<'a>(snapshot: &'a Snapshot, resource: &Resource) -> Vec<&'a Thread> {
    let is_stopped =
        |it: &Thread| it.is_suspended() && !matches!(it.doing, Some(Activity::Debugged { .. }));
    let processes = resource.parties().iter().map(|party| {
        let threads =
            snapshot.seen.threads_of(party.pid().filter(|_| party.acting.is_none())?).collect_vec();
        (!threads.is_empty() && threads.iter().all(|it| is_stopped(it))).then_some(threads)
    });
    processes.collect::<Option<Vec<_>>>().unwrap_or_default().concat()
}
