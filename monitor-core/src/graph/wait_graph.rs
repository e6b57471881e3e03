//! Who waits for what, and who can end each wait.
//!
//! A thread points to what it waits for, and that points to the threads that can end the wait:
//! all of a lock's holders, some of the threads that a barrier lacks, or any thread of a process.
//! A thread that runs, or waits for something outside, can act. So can one whose needs are met by
//! threads that can act.

use super::fixed_point;
use crate::history::snapshot::Snapshot;
use crate::observation::activity::Activity;
use crate::observation::ids::{Access, LockId, LockKind, ThreadId};
use crate::observation::lock::{Evidence, Holder, Lock, Presence};
use crate::observation::resource::{Futex, Object, Party, Resource, Wakers};
use crate::observation::thread::{LockWait, Thread, Wait};
use crate::outlook::Outlook;
use crate::thresholds::Thresholds;
use itertools::Itertools;
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{Dfs, EdgeFiltered, NodeFiltered, Walker};
use std::collections::{BTreeSet, HashMap};

/// How many joins and waits for a child are followed in a row.
const MAX_JOIN_CHAIN: usize = 16;
/// Each has an edge to every thread of its process. A further one needs just any thread.
const MAX_COUNTED_BARRIERS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Node {
    Thread(ThreadId),
    /// A lock, as one class of its waiters needs it.
    Lock(LockId, Need),
    /// Any one of its threads.
    Process(u32),
    Barrier(LockId),
    /// Any one of the threads that could run the task that this thread waits for.
    Runners(ThreadId),
    /// Where a chain of waits leaves the graph.
    End(Outlook),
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
pub enum Edge {
    /// It may be part of a deadlock.
    Firm,
    /// The wait may end by itself, or the holder is not certain, and the threshold has not passed.
    Tentative,
    /// One of several ways in which the wait could end.
    Possible,
}

pub struct WaitGraph {
    pub(super) edges: DiGraphMap<Node, Edge>,
    /// How many more threads each barrier needs, where they must come from among its successors.
    lacking: HashMap<LockId, usize>,
    /// The end that each node's best chain leads to.
    ends: HashMap<Node, Node>,
}

impl WaitGraph {
    pub fn new(snapshot: &Snapshot, thresholds: Thresholds) -> Self {
        let mut graph =
            Self { edges: DiGraphMap::new(), lacking: HashMap::new(), ends: HashMap::new() };
        for thread in snapshot.seen.threads.values() {
            graph.add_thread(snapshot, thresholds, thread);
        }
        let seeds = [Outlook::CanAct, Outlook::Stopped, Outlook::Unknown, Outlook::SignalOnly]
            .map(Node::End);
        graph.ends = fixed_point::solve(&graph.edges, |node| graph.needed(node), &seeds);
        graph
    }

    pub fn outlook(&self, node: Node) -> Outlook {
        match self.ends.get(&node) {
            Some(Node::End(outlook)) => *outlook,
            _ if self.edges.contains_node(node) => Outlook::Never,
            _ => Outlook::CanAct,
        }
    }

    /// Each set of threads that all wait for one another, in the order of their waits. A thread
    /// needs all of its blockers to act, so every member of a strongly connected component is stuck.
    pub fn cycles(&self) -> Vec<Vec<ThreadId>> {
        let firm = EdgeFiltered::from_fn(&self.edges, |(_, _, edge)| *edge == Edge::Firm);
        // Unlike Tarjan's, this algorithm does not recurse, so a long chain cannot overflow the stack.
        let components = petgraph::algo::kosaraju_scc(&firm).into_iter().map(BTreeSet::from_iter);
        let cycles = components.filter_map(|members| {
            let first = *members.first()?;
            let within = NodeFiltered::from_fn(&firm, |node| members.contains(&node));
            (members.len() > 1 || self.edges.edge_weight(first, first) == Some(&Edge::Firm)).then(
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
            _ => None,
        }
    }

    /// The lock or thread that it waits for.
    fn awaited(&self, thread: ThreadId) -> Option<Node> {
        self.edges
            .neighbors(Node::Thread(thread))
            .find(|it| matches!(it, Node::Thread(_) | Node::Lock(..)))
    }

    fn needed(&self, node: Node) -> usize {
        let successors = self.edges.neighbors(node).count();
        match node {
            Node::Thread(_) => successors.min(1),
            Node::Lock(..) => successors,
            Node::Barrier(id) => self.lacking.get(&id).copied().unwrap_or(1),
            Node::Process(_) | Node::Runners(_) | Node::End(_) => 1,
        }
    }

    fn add_thread(&mut self, snapshot: &Snapshot, thresholds: Thresholds, thread: &Thread) {
        let from = Node::Thread(thread.id);
        // At one instant, only a wait with no timeout is known to last.
        let is_timed = matches!(
            thread.wait,
            Some(Wait::End { timed: true, .. } | Wait::Lock(LockWait { timed: true, .. }))
        );
        let overdue = snapshot.waited(thread.id) >= thresholds.long_hold
            && !(snapshot.seen.is_core && is_timed);
        let awaited = match &thread.wait {
            Some(Wait::End { thread, timed, .. }) => Some((Node::Thread(*thread), *timed)),
            Some(Wait::Lock(wait)) => {
                self.add_lock(snapshot, thresholds, wait, overdue).map(|it| (it, wait.timed))
            }
            Some(Wait::Idle(_)) | None => None,
        };
        if let Some((to, timed)) = awaited {
            self.edges.add_edge(from, to, Edge::firm_if(overdue || !timed));
        }
        if thread.is_suspended() {
            self.add_end(from, Outlook::Stopped);
        } else if thread.is_undated && !overdue {
            self.add_end(from, Outlook::Unknown);
        } else if awaited.is_some() {
            if !overdue || matches!(thread.wait, Some(Wait::End { timed: true, .. })) {
                self.add_end(from, Outlook::CanAct);
            }
        } else if overdue {
            thread.resources.iter().for_each(|it| self.add_resource(snapshot, thread, it));
        }
    }

    fn add_lock(
        &mut self,
        snapshot: &Snapshot,
        thresholds: Thresholds,
        wait: &LockWait,
        overdue: bool,
    ) -> Option<Node> {
        let lock = snapshot.seen.locks.get(&wait.lock)?;
        let behind_writer = lock.held_for_reading && wait.access == Access::Read;
        let need = Need { behind_writer, overdue };
        let node = Node::Lock(wait.lock, need);
        if self.edges.contains_node(node) {
            return Some(node);
        }
        for (blocker, edge) in blockers(snapshot, thresholds, wait.lock, lock, need) {
            self.edges.add_edge(node, Node::Thread(blocker), edge);
        }
        if !overdue || behind_writer {
            return Some(node);
        }
        for holder in lock.holders.iter().filter(|it| releaser(snapshot, thresholds, it).is_none())
        {
            match holder.is_gone() {
                true => self.add_end(node, Outlook::Never),
                false => self.add_process(snapshot, node, holder.thread.pid),
            }
        }
        match (wait.lock, lock.label.kind) {
            _ if lock.unknown_holders == 0 => {}
            (_, kind) if kind.is_python() && lock.is_abandoned() => {
                self.add_end(node, Outlook::Never)
            }
            // Some thread of the process must have it.
            (
                LockId::Private { pid, .. },
                LockKind::Libc | LockKind::Foreign | LockKind::Once | LockKind::PythonLock,
            ) => {
                self.add_process(snapshot, node, pid);
            }
            _ => self.add_end(node, Outlook::Unknown),
        }
        Some(node)
    }

    fn add_resource(&mut self, snapshot: &Snapshot, thread: &Thread, resource: &Resource) {
        let (from, parties) = (Node::Thread(thread.id), resource.parties());
        if resource.may_end_unaided(thread.has_handler) {
            self.add_end(from, Outlook::SignalOnly);
        }
        match (&resource.wakers, &resource.object) {
            (Wakers::Outside | Wakers::Threads { is_acting: true, .. }, _) => {
                self.add_end(from, Outlook::CanAct)
            }
            (Wakers::Threads { threads, .. }, _) => {
                let node = Node::Runners(thread.id);
                self.edges.add_edge(from, node, Edge::Possible);
                threads.iter().for_each(|it| {
                    _ = self.edges.add_edge(node, Node::Thread(*it), Edge::Possible)
                });
            }
            _ if parties.is_empty() => self.add_end(from, Outlook::Unknown),
            (_, Object::Futex(Futex { id, size: Some(size), .. })) => {
                self.add_barrier(snapshot, *id, *size, parties);
                self.edges.add_edge(from, Node::Barrier(*id), Edge::Possible);
            }
            _ => parties.iter().for_each(|party| self.add_party(snapshot, from, party)),
        }
    }

    fn add_barrier(&mut self, snapshot: &Snapshot, id: LockId, size: u32, parties: &[Party]) {
        let node = Node::Barrier(id);
        if self.edges.contains_node(node) {
            return;
        }
        if let ([party], true) = (parties, self.lacking.len() < MAX_COUNTED_BARRIERS) {
            let threads = party.pid().into_iter().flat_map(|pid| snapshot.seen.threads_of(pid));
            let (there, others): (Vec<_>, Vec<_>) =
                threads.partition(|it| it.barrier().is_some_and(|it| it.id == id));
            let lacking = (size as usize).saturating_sub(there.len());
            // With too few threads, whoever can act may be about to start more.
            if (1..=others.iter().filter(|it| !matches!(it.wait, Some(Wait::End { .. }))).count())
                .contains(&lacking)
            {
                self.lacking.insert(id, lacking);
                others.iter().for_each(|it| {
                    _ = self.edges.add_edge(node, Node::Thread(it.id), Edge::Possible)
                });
                return;
            }
        }
        parties.iter().for_each(|party| self.add_party(snapshot, node, party));
    }

    fn add_party(&mut self, snapshot: &Snapshot, from: Node, party: &Party) {
        match party.pid().filter(|_| party.acting.is_none()) {
            Some(pid) => self.add_process(snapshot, from, pid),
            None => self.add_end(from, Outlook::CanAct),
        }
    }

    fn add_process(&mut self, snapshot: &Snapshot, from: Node, pid: u32) {
        let node = Node::Process(pid);
        if !self.edges.contains_node(node) {
            for thread in snapshot.seen.threads_of(pid) {
                self.edges.add_edge(node, Node::Thread(thread.id), Edge::Possible);
            }
            if snapshot.seen.threads_of(pid).next().is_none() {
                self.add_end(node, Outlook::Unknown);
            }
        }
        self.edges.add_edge(from, node, Edge::Possible);
    }

    fn add_end(&mut self, from: Node, outlook: Outlook) {
        self.edges.add_edge(from, Node::End(outlook), Edge::Possible);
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
    pub fn thread(self) -> Option<ThreadId> {
        match self {
            Self::Thread(thread) => Some(thread),
            _ => None,
        }
    }
}

impl Edge {
    fn firm_if(is_firm: bool) -> Self {
        if is_firm { Self::Firm } else { Self::Tentative }
    }
}
