//! Who waits for what, and who can end each wait.
//!
//! A thread points to the lock or thread that it waits for, and a lock to the threads that must
//! act before it is free. A wait ends only when all of those have acted.

use crate::history::snapshot::Snapshot;
use crate::observation::activity::Activity;
use crate::observation::ids::{Access, LockId, LockKind, ThreadId};
use crate::observation::lock::{Evidence, Holder, Lock, Presence};
use crate::observation::thread::{Thread, Wait};
use crate::thresholds::Thresholds;
use itertools::Itertools;
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{Dfs, EdgeFiltered, NodeFiltered, Walker};
use std::collections::BTreeSet;

/// How many joins and waits for a child are followed in a row.
const MAX_JOIN_CHAIN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Node {
    Thread(ThreadId),
    /// A lock, as one class of its waiters needs it.
    Lock(LockId, Need),
}

/// The waiters of one lock share a node, so the graph grows with waiters plus holders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Need {
    /// They want to read it while it is held for reading.
    behind_writer: bool,
    /// They have waited past the threshold.
    overdue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Edge {
    /// It may be part of a deadlock.
    Firm,
    /// The wait may end by itself, or the holder is not certain, and the threshold has not passed.
    Tentative,
}

pub struct WaitGraph(DiGraphMap<Node, Edge>);

impl WaitGraph {
    pub fn new(snapshot: &Snapshot, thresholds: Thresholds) -> Self {
        let mut graph = DiGraphMap::new();
        for thread in snapshot.seen.threads.values() {
            let overdue = snapshot.waited(thread.id) >= thresholds.long_hold;
            let (awaited, timed) = match &thread.wait {
                Some(Wait::End { thread, timed, .. }) => (Node::Thread(*thread), *timed),
                Some(Wait::Lock(wait)) => {
                    let Some(lock) = snapshot.seen.locks.get(&wait.lock) else { continue };
                    let behind_writer = lock.held_for_reading && wait.access == Access::Read;
                    let need = Need { behind_writer, overdue };
                    let node = Node::Lock(wait.lock, need);
                    if !graph.contains_node(node) {
                        for (blocker, edge) in blockers(snapshot, thresholds, wait.lock, lock, need)
                        {
                            graph.add_edge(node, Node::Thread(blocker), edge);
                        }
                    }
                    (node, wait.timed)
                }
                Some(Wait::Idle(_)) | None => continue,
            };
            graph.add_edge(Node::Thread(thread.id), awaited, Edge::firm_if(overdue || !timed));
        }
        Self(graph)
    }

    /// Each set of threads that all wait for one another, in the order of their waits. A thread
    /// needs all of its blockers to act, so every member of a strongly connected component is stuck.
    pub fn cycles(&self) -> Vec<Vec<ThreadId>> {
        let firm = EdgeFiltered::from_fn(&self.0, |(_, _, edge)| *edge == Edge::Firm);
        // Unlike Tarjan's, this algorithm does not recurse, so a long chain cannot overflow the stack.
        let components = petgraph::algo::kosaraju_scc(&firm).into_iter().map(BTreeSet::from_iter);
        let cycles = components.filter_map(|members| {
            let first = *members.first()?;
            let within = NodeFiltered::from_fn(&firm, |node| members.contains(&node));
            (members.len() > 1 || self.0.edge_weight(first, first) == Some(&Edge::Firm)).then(
                || Dfs::new(&within, first).iter(&within).filter_map(Node::thread).collect_vec(),
            )
        });
        cycles.sorted().collect()
    }

    /// A thread, the thread whose end it waits for, and so on.
    pub fn join_chain(&self, from: ThreadId) -> impl Iterator<Item = ThreadId> {
        std::iter::successors(Some(from), |id| self.awaited(*id)?.thread()).take(MAX_JOIN_CHAIN)
    }

    /// The lock that a thread waits for, itself or at the end of its join chain.
    pub fn awaited_lock(&self, thread: ThreadId) -> Option<LockId> {
        match self.awaited(self.join_chain(thread).last()?)? {
            Node::Lock(lock, _) => Some(lock),
            Node::Thread(_) => None,
        }
    }

    fn awaited(&self, thread: ThreadId) -> Option<Node> {
        self.0.neighbors(Node::Thread(thread)).next()
    }
}

fn blockers(
    snapshot: &Snapshot,
    thresholds: Thresholds,
    id: LockId,
    lock: &Lock,
    need: Need,
) -> Vec<(ThreadId, Edge)> {
    if need.behind_writer {
        // Only a preferred writer makes a reader wait for other readers.
        let wait = |id: &ThreadId| snapshot.seen.threads.get(id).and_then(Thread::lock_wait);
        let writers = snapshot.waiters(id).filter(|id| wait(id).is_some_and(|it| it.next_writer));
        return writers.map(|writer| (writer, Edge::Firm)).collect();
    }
    // A spinning thread is never still, so one look cannot prove what it holds.
    let spins = lock.label.kind == LockKind::Spinlock;
    let blocker = |holder: &Holder| {
        let is_certain =
            holder.presence == Presence::Alive && !spins && holder.known != Evidence::Inferred;
        Some((releaser(snapshot, thresholds, holder)?, Edge::firm_if(is_certain || need.overdue)))
    };
    lock.holders.iter().filter_map(blocker).collect()
}

/// The thread that would end this hold, if there is one.
pub fn releaser(snapshot: &Snapshot, thresholds: Thresholds, holder: &Holder) -> Option<ThreadId> {
    match holder.presence {
        Presence::Alive => Some(holder.thread),
        Presence::SomeThread => file_lock_taker(snapshot, thresholds, holder.thread.pid),
        Presence::Exited | Presence::InForkParent => None,
    }
}

/// In a process that has been wholly asleep past the threshold, with one thread waiting for a
/// lock, that thread is taken to be the one that would have released the process's file locks.
fn file_lock_taker(snapshot: &Snapshot, thresholds: Thresholds, pid: u32) -> Option<ThreadId> {
    let threads = || snapshot.seen.threads_of(pid);
    let waiter = threads().filter(|thread| thread.lock_wait().is_some()).exactly_one().ok()?;
    let is_dormant = |thread: &Thread| {
        snapshot.waited(thread.id) >= thresholds.long_hold
            && (thread.id == waiter.id || thread.doing.as_ref().is_some_and(Activity::is_idle))
    };
    threads().all(is_dormant).then_some(waiter.id)
}

impl Node {
    fn thread(self) -> Option<ThreadId> {
        match self {
            Self::Thread(thread) => Some(thread),
            Self::Lock(..) => None,
        }
    }
}

impl Edge {
    fn firm_if(is_firm: bool) -> Self {
        if is_firm { Self::Firm } else { Self::Tentative }
    }
}
