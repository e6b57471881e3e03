//! Follows each wait to its root, so that one cause is one finding however many threads it stops.

use super::roots::{self, RootKind};
use super::wait_graph;
use super::wait_graph::{Node, WaitGraph};
use crate::Time;
use crate::history::snapshot::Snapshot;
use crate::observation::activity::PythonWait;
use crate::observation::ids::{LockId, LockKind, ThreadId};
use crate::observation::lock::{Holder, Lock};
use crate::observation::resource::Object;
use crate::outlook::Outlook;
use crate::thresholds::Thresholds;
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};

/// The threads and locks that one cause stops.
#[derive(Clone, Debug)]
pub struct BlockedGroup {
    pub cause: Cause,
    /// The locks that show the cause themselves.
    pub roots: Vec<LockId>,
    /// The locks whose holders are stopped by it.
    pub behind: Vec<LockId>,
    pub culprits: Vec<ThreadId>,
    pub victims: BTreeSet<ThreadId>,
    pub inferred: bool,
    /// Where the first culprit's own chain of waits ends.
    pub outlook: Outlook,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    /// Of locks and joins alone.
    Cycle(usize),
    /// Any other set of threads that only its own members could wake.
    Closed(usize, RootKind),
    Abandoned(ThreadId),
    LongHold(ThreadId),
    Unknown(LockId),
    Starvation(LockId),
    Convoy(LockId),
}

/// The cause that one lock is attributed to.
struct Attribution {
    cause: Cause,
    is_root: bool,
    /// For a root, the threads at fault; otherwise the holders that the cause stops.
    threads: Vec<ThreadId>,
}

struct Tracer<'a> {
    snapshot: &'a Snapshot,
    thresholds: Thresholds,
    graph: WaitGraph,
    /// For the members of each cycle or closed root.
    root_of: BTreeMap<ThreadId, Cause>,
    /// The same, and for the threads that cannot act because of them.
    behind: BTreeMap<ThreadId, Cause>,
    /// The lock with a long, moving queue that each thread is at the head of.
    leads_convoy: BTreeMap<ThreadId, LockId>,
    attributions: BTreeMap<LockId, Attribution>,
}

/// The groups that amount to a finding.
pub fn find(snapshot: &Snapshot, thresholds: Thresholds) -> Vec<BlockedGroup> {
    let graph = WaitGraph::new(snapshot, thresholds);
    let mut groups = closed_groups(snapshot, &graph);
    let members = groups
        .values()
        .flat_map(|group| group.culprits.iter().chain(&group.victims).map(|it| (*it, group.cause)));
    let root_of = members.collect();
    let mut tracer = Tracer {
        snapshot,
        thresholds,
        behind: roots::behind(&graph, &root_of),
        root_of,
        graph,
        leads_convoy: BTreeMap::new(),
        attributions: BTreeMap::new(),
    };
    tracer.attribute_locks();
    tracer.add_waiters_behind(&mut groups);

    for (lock, attribution) in &tracer.attributions {
        let group =
            groups.entry(attribution.cause).or_insert_with(|| BlockedGroup::new(attribution.cause));
        group.victims.extend(snapshot.waiters(*lock));
        if attribution.is_root {
            group.roots.push(*lock);
            group.culprits.extend(&attribution.threads);
        } else {
            group.behind.push(*lock);
            group.victims.extend(&attribution.threads);
        }
    }
    tracer.add_results_behind_abandoned(&mut groups);
    let mut groups = groups.into_values().collect_vec();
    adopt_unknown_holders(snapshot, &mut groups);
    groups.retain(|group| {
        matches!(group.cause, Cause::Cycle(_) | Cause::Closed(..))
            || group.roots.iter().chain(&group.behind).any(|lock| tracer.has_overdue_waiter(*lock))
    });
    for group in &mut groups {
        group.culprits = group.culprits.iter().copied().unique().collect();
        group.outlook = group
            .culprits
            .first()
            .map_or(Outlook::Unknown, |it| tracer.graph.outlook(Node::Thread(*it)));
        for culprit in &group.culprits {
            group.victims.remove(culprit);
        }
    }
    groups
}

/// The cycles and the other closed roots, without the threads behind them.
fn closed_groups(snapshot: &Snapshot, graph: &WaitGraph) -> BTreeMap<Cause, BlockedGroup> {
    let cycles = graph.cycles();
    let members: BTreeSet<ThreadId> = cycles.iter().flatten().copied().collect();
    let cycles = cycles.into_iter().enumerate();
    let cycles = cycles.map(|(index, culprits)| BlockedGroup {
        culprits,
        ..BlockedGroup::new(Cause::Cycle(index))
    });
    let roots =
        roots::find(snapshot, graph, |thread| members.contains(&thread)).into_iter().enumerate();
    let roots = roots.map(|(index, root)| {
        let group = BlockedGroup {
            inferred: root.inferred,
            ..BlockedGroup::new(Cause::Closed(index, root.kind))
        };
        match root.kind {
            RootKind::Cycle => BlockedGroup { culprits: root.threads, ..group },
            _ => BlockedGroup { victims: root.threads.into_iter().collect(), ..group },
        }
    });
    cycles.chain(roots).map(|group| (group.cause, group)).collect()
}

impl Tracer<'_> {
    /// Adds the threads whose work is held up on something other than a lock. A wait that may be
    /// idleness counts only if it is what links a watched process to a root in another.
    fn add_waiters_behind(&self, groups: &mut BTreeMap<Cause, BlockedGroup>) {
        let seen = &self.snapshot.seen;
        let is_followed = |id: &ThreadId| seen.processes.get(&id.pid).is_none_or(|it| it.followed);
        let watched: BTreeSet<Cause> = self
            .root_of
            .iter()
            .filter(|(id, _)| !is_followed(id))
            .map(|(_, cause)| *cause)
            .collect();
        for (id, cause) in &self.behind {
            let mut objects =
                seen.threads.get(id).into_iter().flat_map(|it| &it.resources).map(|it| &it.object);
            let is_victim = objects.any(|object| match object {
                Object::Futex(_) => object.holds_up_work() || awaits_result(object),
                // Or any client could make a server's idle thread the victim of its own hang.
                Object::Socket(it) if it.accepted_from.is_some() => object.holds_up_work(),
                _ if !watched.contains(cause) && !is_followed(id) => true,
                _ => object.holds_up_work() && *object != Object::Child,
            });
            if let Some(group) = groups.get_mut(cause).filter(|_| is_victim) {
                group.victims.insert(*id);
            }
        }
    }

    /// Adds the Python threads that wait for a result which an abandoned lock holds up.
    fn add_results_behind_abandoned(&self, groups: &mut BTreeMap<Cause, BlockedGroup>) {
        let seen = &self.snapshot.seen;
        let is_abandoned = |group: &&BlockedGroup| match group.cause {
            Cause::Unknown(id) => seen.locks.get(&id).is_some_and(Lock::is_abandoned),
            cause => matches!(cause, Cause::Abandoned(_)),
        };
        let abandoned = groups.values().filter(is_abandoned);
        let victims = abandoned.flat_map(|group| group.victims.iter().map(|it| (*it, group.cause)));
        for (id, cause) in roots::behind(&self.graph, &victims.collect()) {
            let mut resources = seen.threads.get(&id).into_iter().flat_map(|it| &it.resources);
            if resources.any(|it| awaits_result(&it.object)) {
                groups.entry(cause).and_modify(|group| _ = group.victims.insert(id));
            }
        }
    }

    /// Attributes each lock after the locks that its holders wait for.
    fn attribute_locks(&mut self) {
        let locks = &self.snapshot.seen.locks;
        for (id, lock) in locks {
            if self.has_overdue_waiter(*id)
                && let Some(Attribution { cause: Cause::Convoy(_), threads, .. }) =
                    self.own_attribution(*id, lock)
            {
                self.leads_convoy.extend(threads.into_iter().map(|holder| (holder, *id)));
            }
        }
        // Depth first, with a stack of its own since a chain can be thousands of locks long.
        let mut visited = BTreeSet::new();
        let mut pending = locks.keys().rev().map(|id| (*id, false)).collect_vec();
        while let Some((id, is_ready)) = pending.pop() {
            let Some(lock) = locks.get(&id) else { continue };
            if is_ready {
                self.attributions.extend(self.attribution(id, lock).map(|it| (id, it)));
            } else if visited.insert(id) {
                pending.push((id, true));
                let next = lock.holders.iter().filter_map(|holder| self.next_lock(id, holder));
                pending.extend(next.map(|next| (next, false)));
            }
        }
    }

    fn attribution(&self, id: LockId, lock: &Lock) -> Option<Attribution> {
        let waits_in = |cause: &Cause| {
            self.snapshot.waiters(id).any(|it| self.root_of.get(&it) == Some(cause))
        };
        for thread in lock.holders.iter().filter_map(|holder| self.releaser(holder)) {
            // A thread that waits for a lock is attributed through that lock, below.
            let root = |it: ThreadId| {
                self.root_of.get(&it).or_else(|| {
                    self.behind.get(&it).filter(|_| self.graph.awaited_lock(it).is_none())
                })
            };
            if let Some(cause) = self.graph.join_chain(thread).find_map(root) {
                let threads = if waits_in(cause) { Vec::new() } else { vec![thread] };
                return Some(Attribution { cause: *cause, is_root: waits_in(cause), threads });
            }
        }
        if let Some(cause @ Cause::Closed(..)) =
            self.snapshot.waiters(id).find_map(|it| self.root_of.get(&it))
        {
            return Some(Attribution { cause: *cause, is_root: true, threads: Vec::new() });
        }
        // A holder's trouble further on is the cause here too, unless it is only passing through.
        let onward = lock.holders.iter().filter_map(|holder| {
            let cause = self.attributions.get(&self.next_lock(id, holder)?)?.cause;
            Some((cause, self.releaser(holder)?))
        });
        let onward = onward.into_grouping_map().collect::<Vec<_>>();
        let is_binding = |(cause, threads): &(Cause, Vec<ThreadId>)| {
            matches!(
                cause,
                Cause::Cycle(_) | Cause::Closed(..) | Cause::Abandoned(_) | Cause::LongHold(_)
            ) || threads.len() > 1 && threads.len() * 2 >= lock.holder_count()
                || threads
                    .iter()
                    .any(|it| self.is_overdue(*it) || self.leads_convoy.contains_key(it))
        };
        let onward = onward.into_iter().filter(is_binding).sorted().collect_vec();
        let excused: BTreeSet<_> = onward.iter().flat_map(|(_, threads)| threads).collect();

        let mut own = self.own_attribution(id, lock);
        if let Some(Attribution { cause, threads, .. }) = &mut own {
            // A look can catch one of a moving queue between its wait and its turn.
            let is_queueing = onward.iter().any(|(cause, _)| matches!(cause, Cause::Convoy(_)));
            let is_passing = |thread| {
                matches!(cause, Cause::LongHold(_))
                    && is_queueing
                    && self.snapshot.waited(thread) < self.thresholds.settling()
            };
            threads.retain(|thread| !excused.contains(thread) && !is_passing(*thread));
            match (*cause, threads.first()) {
                (Cause::Abandoned(_), _) => return own,
                (Cause::LongHold(_), Some(first)) => {
                    *cause = Cause::LongHold(*first);
                    return own;
                }
                _ => {}
            }
        }
        let most = onward.into_iter().max_by_key(|(_, threads)| threads.len());
        most.map(|(cause, threads)| Attribution { cause, is_root: false, threads }).or(own)
    }

    /// What the lock shows by itself, whatever its holders wait for.
    fn own_attribution(&self, id: LockId, lock: &Lock) -> Option<Attribution> {
        let (snapshot, limit) = (self.snapshot, self.thresholds.long_hold);
        let history = snapshot.histories.get(&id)?;
        let is_recent = |at: Option<Time>| at.is_some_and(|at| snapshot.age(at) < limit);
        let is_quiet = snapshot.age(history.quiet_since) >= self.thresholds.settling();
        let root = |cause, threads| Some(Attribution { cause, is_root: true, threads });

        if let Some(gone) = lock.holders.iter().find(|holder| holder.is_gone()) {
            return root(Cause::Abandoned(gone.thread), vec![gone.thread]).filter(|_| is_quiet);
        }
        let long = lock.holders.iter().filter(|holder| snapshot.held(id, holder) >= limit);
        // The last of a queue has held its other locks for as long as it queued, through no fault
        // of its own. It gets a moment to finish.
        let has_queued = |thread: &ThreadId| {
            snapshot.ended_waits.get(thread).is_some_and(|wait| wait.length >= limit / 2)
        };
        let (queued, long): (Vec<_>, Vec<_>) = long.map(|it| it.thread).partition(has_queued);
        if let Some(first) = long.first() {
            return root(Cause::LongHold(*first), long);
        }
        if !queued.is_empty() {
            return None;
        }
        if is_recent(history.served) && !(lock.unknown_holders > 0 && lock.held_for_reading) {
            return root(Cause::Convoy(id), lock.holders.iter().map(|it| it.thread).collect());
        }
        // An unknown reader may be the one that never leaves, however many others come and go.
        let may_hide_holder = lock.held_for_reading && !is_recent(history.accounted);
        if let Some((first, last)) = history.handovers
            && is_recent(Some(last))
            && !may_hide_holder
        {
            let waiting: BTreeSet<_> =
                snapshot.waiters(id).filter(|it| self.is_overdue(*it)).collect();
            let winners = history.winners.difference(&waiting).copied().collect();
            let proven = last - first >= self.thresholds.overtaking();
            return root(Cause::Starvation(id), winners).filter(|_| proven);
        }
        root(Cause::Unknown(id), Vec::new()).filter(|_| lock.unknown_holders > 0 && is_quiet)
    }

    /// The lock that keeps a holder of `held` from letting go.
    fn next_lock(&self, held: LockId, holder: &Holder) -> Option<LockId> {
        let thread = self.releaser(holder)?;
        let wanted = self.graph.awaited_lock(thread);
        wanted.or(self.leads_convoy.get(&thread).copied()).filter(|next| *next != held)
    }

    fn releaser(&self, holder: &Holder) -> Option<ThreadId> {
        wait_graph::releaser(self.snapshot, self.thresholds, holder)
    }

    fn is_overdue(&self, thread: ThreadId) -> bool {
        self.snapshot.waited(thread) >= self.thresholds.long_hold
    }

    fn has_overdue_waiter(&self, lock: LockId) -> bool {
        self.snapshot.has_blocked_waiter(lock)
            && self.snapshot.waiters(lock).any(|waiter| self.is_overdue(waiter))
    }
}

fn awaits_result(object: &Object) -> bool {
    matches!(
        object.python_wait(),
        Some(PythonWait::Future | PythonWait::Task | PythonWait::PoolResult)
    )
}

/// An rwlock does not record its readers, nor Python's `Lock` its holder. If the numbers or the
/// stacks say that they are the threads of another group, its waiters belong to that group too.
fn adopt_unknown_holders(snapshot: &Snapshot, groups: &mut Vec<BlockedGroup>) {
    for index in (0..groups.len()).rev() {
        let Cause::Unknown(id @ LockId::Private { pid, .. }) = groups[index].cause else {
            continue;
        };
        let Some(lock) = snapshot
            .seen
            .locks
            .get(&id)
            .filter(|it| it.held_for_reading || it.label.kind == LockKind::PythonLock)
        else {
            continue;
        };
        let readers = lock.unknown_holders as usize;
        let possible =
            snapshot.seen.threads_of(pid).count().saturating_sub(snapshot.waiters(id).count());
        let explains = |other: &BlockedGroup| {
            let stuck: BTreeSet<_> =
                other.culprits.iter().chain(&other.victims).filter(|it| it.pid == pid).collect();
            let holds_candidates = !lock.candidates.is_empty()
                && lock.candidates.iter().all(|(candidate, _)| stuck.contains(candidate));
            let fit_numbers = readers + stuck.len() > possible
                || readers > 1 && readers.abs_diff(stuck.len()) <= readers / 10;
            !stuck.is_empty() && (lock.held_for_reading && fit_numbers || holds_candidates)
        };
        let others =
            groups.iter().enumerate().filter(|(at, other)| *at != index && explains(other));
        if let Some((parent, _)) = others.max_by_key(|(_, other)| other.victims.len()) {
            let adopted = groups[index].clone();
            let parent = &mut groups[parent];
            parent.behind.extend(adopted.roots.into_iter().chain(adopted.behind));
            parent.victims.extend(adopted.victims);
            parent.inferred = true;
            groups.remove(index);
        }
    }
}

impl BlockedGroup {
    fn new(cause: Cause) -> Self {
        Self {
            cause,
            roots: Vec::new(),
            behind: Vec::new(),
            culprits: Vec::new(),
            victims: BTreeSet::new(),
            inferred: false,
            outlook: Outlook::Unknown,
        }
    }
}
