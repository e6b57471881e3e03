//! The sets of threads that only their own members could wake, apart from cycles of locks alone.
//!
//! Being unable to act is not yet a hang: an idle server and its idle helper read from each other.
//! So a root needs a sign of held-up work if it spans processes, and a lock's waiter, unread data or a
//! killed process if a signal handler could end it.

use super::wait_graph::{Node, WaitGraph};
use crate::history::snapshot::Snapshot;
use crate::observation::activity::{IdleWait, PythonWait};
use crate::observation::ids::{LockId, ThreadId};
use crate::observation::resource::{Object, Resource, Wakers};
use crate::observation::thread::{Thread, Wait};
use crate::outlook::Outlook;
use itertools::Itertools;
use petgraph::Direction::Incoming;
use petgraph::graphmap::{DiGraphMap, NodeTrait};
use petgraph::visit::{Dfs, Walker};
use std::collections::{BTreeMap, BTreeSet};

pub struct Root {
    pub kind: RootKind,
    /// For a cycle, those whose own waits close it, in the order of the waits. Otherwise, the waiters.
    pub threads: Vec<ThreadId>,
    pub inferred: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RootKind {
    Cycle,
    /// Some thread that is needed no longer exists.
    Abandoned,
    /// Nobody is left who could signal, and who should have is not known.
    NoWaker,
}

/// How likely a wait is to be the one that keeps a process from doing what another waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Tier {
    HeldUp,
    Reading,
    Semaphore,
    Idle,
    Joining,
}

/// A node of the graph in which each wait points only to its likeliest wakers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Step {
    Thread(ThreadId),
    /// The threads of one tier among a node's successors.
    Wakers(Node, Tier),
}

/// `in_cycle`: the thread is in a cycle of locks, which explains its whole component.
pub fn find(
    snapshot: &Snapshot,
    graph: &WaitGraph,
    in_cycle: impl Fn(ThreadId) -> bool,
) -> Vec<Root> {
    let edges = graph
        .edges
        .all_edges()
        .filter(|(from, to, _)| is_closed(graph, *from) && is_closed(graph, *to));
    let closed = DiGraphMap::<Node, ()>::from_edges(edges.map(|(from, to, _)| (from, to)));
    let components = last_components(&closed).into_iter().filter(|nodes| {
        nodes.iter().any(|it| matches!(it, Node::Process(_) | Node::Barrier(_) | Node::Runners(_)))
            && !nodes.iter().filter_map(|it| it.thread()).any(&in_cycle)
    });
    let roots = components.filter_map(|nodes| {
        let threads = nodes.iter().filter_map(|node| snapshot.seen.threads.get(&node.thread()?));
        Component {
            snapshot,
            graph,
            closed: &closed,
            threads: threads.map(|it| (it.id, it)).collect(),
        }
        .root()
    });
    roots.collect()
}

/// Each thread that cannot act because of one of `roots`, with that root's label.
pub fn behind<T: Copy>(graph: &WaitGraph, roots: &BTreeMap<ThreadId, T>) -> BTreeMap<ThreadId, T> {
    let mut pending = Vec::from_iter(roots.iter().map(|(id, root)| (Node::Thread(*id), *root)));
    let mut found = BTreeMap::from_iter(pending.clone());
    while let Some((node, root)) = pending.pop() {
        for waiter in graph.edges.neighbors_directed(node, Incoming) {
            if is_closed(graph, waiter) && !found.contains_key(&waiter) {
                found.insert(waiter, root);
                pending.push((waiter, root));
            }
        }
    }
    found.into_iter().filter_map(|(node, root)| Some((node.thread()?, root))).collect()
}

struct Component<'a> {
    snapshot: &'a Snapshot,
    graph: &'a WaitGraph,
    closed: &'a DiGraphMap<Node, ()>,
    threads: BTreeMap<ThreadId, &'a Thread>,
}

impl Component<'_> {
    fn root(&self) -> Option<Root> {
        let (core, is_sure) = self.core()?;
        let resources = || self.threads.values().flat_map(|thread| &thread.resources);
        let own_waits = core.iter().filter(|it| !awaits_end(it)).collect_vec();
        let awaited = own_waits.iter().filter_map(|it| awaited_id(it)).unique().count();
        let kind = if own_waits.iter().any(|it| self.names_its_waker(it))
            || awaited > 1 && own_waits.iter().any(|it| tier(it) == Tier::HeldUp)
            || own_waits.is_empty()
        {
            RootKind::Cycle
        } else if own_waits.iter().all(|it| it.lock_wait().is_some()) {
            // The rule for a lock with an unknown holder says more.
            return None;
        } else if awaited == 1 && own_waits.iter().any(|it| self.lacks_a_thread(it)) {
            RootKind::Abandoned
        } else {
            RootKind::NoWaker
        };

        let needs_no_signal =
            core.iter().all(|it| self.graph.outlook(Node::Thread(it.id)) == Outlook::Never);
        let was_killed = kind == RootKind::Abandoned
            && resources().flat_map(Resource::parties).any(|party| party.has_killed_child);
        let has_unread_data =
            core.iter().flat_map(|it| &it.resources).any(|it| it.object.has_unread_data());
        let has_lock_waiter = self.has_lock_waiter();
        let is_hung = has_lock_waiter
            || was_killed
            || has_unread_data
            || needs_no_signal
                && (self.threads.keys().map(|id| id.pid).all_equal()
                    || kind == RootKind::Abandoned
                    || self.threads.values().any(|it| tier(it) == Tier::HeldUp));
        if !is_hung {
            return self.unfinished_python_work();
        }
        let limit =
            own_waits.iter().map(|it| tier(it)).max().unwrap_or(Tier::Idle).max(Tier::Semaphore);
        let waiters = self.threads.values().filter(|it| !awaits_end(it) && tier(it) <= limit);
        let is_hidden =
            |it: &Resource| matches!(it.wakers, Wakers::Processes { is_complete: false, .. });
        // POSIX forbids a handler to signal a condition, but some programs do.
        let may_be_idle = kind == RootKind::NoWaker
            && !has_lock_waiter
            && resources().flat_map(Resource::parties).any(|party| party.has_handler);
        Some(Root {
            kind,
            threads: match kind {
                RootKind::Cycle => core.iter().map(|thread| thread.id).collect(),
                _ => waiters.map(|thread| thread.id).collect(),
            },
            inferred: !is_sure
                || !needs_no_signal
                || may_be_idle
                || kind == RootKind::Abandoned
                || resources().any(is_hidden)
                || core.iter().any(|it| it.lock_wait().is_some() && !self.names_its_waker(it)),
        })
    }

    /// Python always catches a signal. Its frames can still show a hang: some threads wait for work
    /// to be done, and all the others wait for new work, rather than for what a handler may set.
    fn unfinished_python_work(&self) -> Option<Root> {
        use PythonWait::*;
        let threads = || self.threads.values();
        let is_waiting =
            |it: &&&Thread| it.python_wait().is_some_and(|it| it.holds_up_work() && it != Task);
        let waiting = threads().filter(is_waiting).map(|it| it.id).collect_vec();
        let has_pool = threads().any(|it| it.python_wait() == Some(PoolResult));
        let is_no_way_out = |resource: &Resource| match &resource.object {
            // A pool's workers and handlers read from each other.
            Object::Pipe { .. } => has_pool,
            object => {
                object.holds_up_work()
                    || matches!(object.python_wait(), Some(QueueItem | OtherThreads))
            }
        };
        let is_hung =
            !waiting.is_empty() && threads().flat_map(|it| &it.resources).all(is_no_way_out);
        is_hung.then_some(Root { kind: RootKind::NoWaker, threads: waiting, inferred: true })
    }

    /// The threads whose own waits close the component, and whether no others could be meant.
    fn core(&self) -> Option<(Vec<&Thread>, bool)> {
        let mut steps = DiGraphMap::<Step, ()>::new();
        let mut tiers = BTreeMap::<Node, BTreeMap<Tier, Vec<ThreadId>>>::new();
        for thread in self.threads.values() {
            let from = Step::Thread(thread.id);
            for node in self.closed.neighbors(Node::Thread(thread.id)) {
                let wakers = tiers.entry(node).or_insert_with(|| self.wakers_by_tier(node));
                let others = wakers.iter().find(|(_, all)| all[..] != [thread.id]);
                let best = others.map(|(tier, _)| *tier);
                // A process that has the other end itself has more likely leaked it than lost an idle thread's help.
                let is_own = node == Node::Process(thread.id.pid) && uses_descriptor(thread);
                match best.filter(|best| !is_own || *best < Tier::Idle) {
                    Some(best) => steps.add_edge(from, Step::Wakers(node, best), ()),
                    None => steps.add_edge(from, from, ()),
                };
            }
        }
        for step in steps.nodes().collect_vec() {
            if let Step::Wakers(node, tier) = step {
                tiers[&node][&tier]
                    .iter()
                    .for_each(|id| _ = steps.add_edge(step, Step::Thread(*id), ()));
            }
        }
        let thread = |step| match step {
            Step::Thread(id) => self.threads.get(&id).copied(),
            Step::Wakers(..) => None,
        };
        let cores = last_components(&steps).into_iter();
        let core =
            cores.min_by_key(|all| all.iter().filter_map(|it| thread(*it)).map(tier).min())?;
        let is_sure = core.iter().all(|step| match step {
            Step::Wakers(node @ Node::Process(_), _) => {
                let all = self
                    .closed
                    .neighbors(*node)
                    .filter(|it| !self.closed.contains_edge(*it, *node));
                all.filter_map(|it| self.threads.get(&it.thread()?))
                    .filter(|it| tier(it) != Tier::Joining)
                    .count()
                    <= 1
            }
            _ => true,
        });
        Some((Dfs::new(&steps, *core.first()?).iter(&steps).filter_map(thread).collect(), is_sure))
    }

    /// The threads that a node stands for.
    fn wakers_by_tier(&self, node: Node) -> BTreeMap<Tier, Vec<ThreadId>> {
        let mut tiers = BTreeMap::<_, Vec<_>>::new();
        let mut pending = vec![node];
        while let Some(next) = pending.pop() {
            match next.thread().and_then(|id| self.threads.get(&id)) {
                // A thread that waits for the same lock or barrier cannot be the one to release it.
                Some(_)
                    if matches!(node, Node::Lock(..) | Node::Barrier(_))
                        && self.closed.contains_edge(next, node) => {}
                Some(it) => tiers.entry(tier(it)).or_default().push(it.id),
                None => pending.extend(self.closed.neighbors(next)),
            }
        }
        // If a thread that waits behind another of these were the one, that other would be in the cycle too.
        if let Some(all) = tiers.get_mut(&Tier::HeldUp).filter(|_| matches!(node, Node::Process(_)))
        {
            let lock_of = |id: &ThreadId| {
                self.snapshot.seen.locks.get(&self.threads.get(id)?.lock_wait()?.lock)
            };
            let is_behind = |id: &ThreadId| {
                lock_of(id).is_some_and(|lock| {
                    lock.holders
                        .iter()
                        .any(|it| it.thread.pid == id.pid && lock_of(&it.thread).is_some())
                })
            };
            if !all.iter().all(is_behind) {
                all.retain(|id| !is_behind(id));
            }
        }
        tiers
    }

    /// It waits for a known holder, for a task of known workers, or on a descriptor whose other end is known.
    fn names_its_waker(&self, thread: &Thread) -> bool {
        let lock = thread.lock_wait().and_then(|wait| self.snapshot.seen.locks.get(&wait.lock));
        uses_descriptor(thread)
            || thread.python_wait() == Some(PythonWait::Task)
            || lock.is_some_and(|lock| !lock.holders.is_empty())
    }

    /// It waits at a barrier for more threads than exist, or on a semaphore that it shares with nobody who could post.
    fn lacks_a_thread(&self, thread: &Thread) -> bool {
        thread.resources.iter().any(|resource| match &resource.object {
            Object::Futex(futex) => match futex.size {
                Some(size) => {
                    let pids = resource.parties().iter().filter_map(|party| party.pid());
                    pids.flat_map(|pid| self.snapshot.seen.threads_of(pid)).count() < size as usize
                }
                None => {
                    matches!(futex.kind, IdleWait::Semaphore | IdleWait::Python(PythonWait::Permit))
                        && matches!(futex.id, LockId::Shared { .. })
                }
            },
            _ => false,
        })
    }

    fn has_lock_waiter(&self) -> bool {
        self.threads.values().any(|thread| {
            let mut waiting = self.closed.neighbors_directed(Node::Thread(thread.id), Incoming);
            thread.lock_wait().is_some_and(|wait| !wait.polled)
                || waiting.any(|node| match node {
                    Node::Lock(id, _) => self.snapshot.has_blocked_waiter(id),
                    _ => false,
                })
        })
    }
}

fn is_closed(graph: &WaitGraph, node: Node) -> bool {
    !matches!(node, Node::End(_)) && graph.outlook(node) >= Outlook::SignalOnly
}

/// The strongly connected components that no edge leaves, in order.
fn last_components<N: NodeTrait>(graph: &DiGraphMap<N, ()>) -> Vec<BTreeSet<N>> {
    let components = petgraph::algo::kosaraju_scc(graph).into_iter().map(BTreeSet::from_iter);
    let is_last = |nodes: &BTreeSet<N>| {
        nodes.iter().flat_map(|it| graph.neighbors(*it)).all(|it| nodes.contains(&it))
    };
    components.filter(is_last).sorted().collect()
}

fn tier(thread: &Thread) -> Tier {
    let of = |resource: &Resource| match &resource.object {
        object if let Some(wait) = object.python_wait() => match wait {
            PythonWait::Task => Tier::HeldUp,
            PythonWait::OtherThreads => Tier::Joining,
            wait if wait.is_idle() => Tier::Idle,
            _ => Tier::Semaphore,
        },
        object if object.holds_up_work() => Tier::HeldUp,
        Object::Futex(it) if matches!(it.kind, IdleWait::Semaphore | IdleWait::Future) => {
            Tier::Semaphore
        }
        Object::Futex(_) => Tier::Idle,
        _ => Tier::Reading,
    };
    match thread.wait {
        Some(Wait::End { joins: true, .. }) => Tier::Joining,
        _ => thread.resources.iter().map(of).min().unwrap_or(Tier::HeldUp),
    }
}

/// It joins a thread, or waits for a child.
fn awaits_end(thread: &Thread) -> bool {
    matches!(thread.wait, Some(Wait::End { .. }))
        || thread.python_wait() == Some(PythonWait::OtherThreads)
        || thread.resources.iter().any(|it| it.object == Object::Child)
}

fn uses_descriptor(thread: &Thread) -> bool {
    thread.resources.iter().any(|it| !matches!(it.object, Object::Futex(_) | Object::Child))
}

fn awaited_id(thread: &Thread) -> Option<LockId> {
    match thread.resources.first().map(|it| &it.object) {
        Some(Object::Futex(futex)) => Some(futex.id),
        _ => thread.lock_wait().map(|wait| wait.lock),
    }
}
