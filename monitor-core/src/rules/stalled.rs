//! A scheduler daemon that cannot do its work, though no lock has a waiter.

use super::common;
use crate::Time;
use crate::history::snapshot::Snapshot;
use crate::observation::process::Process;
use crate::observation::thread::{DaemonWork, Peer, State, Thread};
use crate::report::evidence;
use crate::report::finding::{Finding, Kind};
use crate::report::verdict::{StallCause, Verdict};
use crate::thresholds::Thresholds;
use itertools::Itertools;
use std::collections::HashMap;

struct Stall<'a> {
    threads: Vec<&'a Thread>,
    cause: StallCause,
    /// When the service that it waits for was stopped, if that is the cause.
    stopped_since: Option<Time>,
    inferred: bool,
}

impl<'a> Stall<'a> {
    fn new(threads: Vec<&'a Thread>, cause: StallCause) -> Self {
        Self { threads, cause, stopped_since: None, inferred: false }
    }
}

struct Daemon<'a> {
    snapshot: &'a Snapshot,
    thresholds: Thresholds,
    process: &'a Process,
    /// Those that no other finding explains.
    threads: Vec<&'a Thread>,
    /// The thread of an older process that waits for this one to take over.
    predecessor: Option<&'a Thread>,
}

/// At most one for each daemon.
pub fn evaluate(snapshot: &Snapshot, thresholds: Thresholds, others: &[Finding]) -> Vec<Finding> {
    let explained = common::threads_in(others);
    let daemons = snapshot.seen.processes.values().filter(|process| process.daemon);
    let handovers = snapshot.seen.threads.values().filter_map(|thread| match thread.daemon_work {
        Some(DaemonWork::Handover { successor }) => Some((successor, thread)),
        _ => None,
    });
    let predecessors: HashMap<u32, &Thread> = handovers.collect();
    let stalls = daemons.filter_map(|process| {
        let predecessor = predecessors.get(&process.pid).copied();
        if process.followed && predecessor.is_none() {
            return None;
        }
        let threads =
            snapshot.seen.threads_of(process.pid).filter(|it| !explained.contains(&it.id));
        let daemon =
            Daemon { snapshot, thresholds, process, threads: threads.collect(), predecessor };
        let tests = [
            Daemon::suspended,
            Daemon::stopped_peer,
            Daemon::stopped_service,
            Daemon::stuck_threads,
            Daemon::no_request_moves,
        ];
        let stall = tests.iter().find_map(|test| test(&daemon))?;
        Some(daemon.explain(stall))
    });
    stalls.collect()
}

impl<'a> Daemon<'a> {
    fn suspended(&self) -> Option<Stall<'a>> {
        let doing = self.threads.iter().find(|thread| thread.is_suspended())?.doing.as_ref()?;
        // A thread in uninterruptible sleep stops only when that ends.
        let is_halted =
            |thread: &&Thread| thread.is_suspended() || thread.state == State::Uninterruptible;
        (self.threads.iter().all(is_halted) && self.threads.iter().all(|it| self.is_overdue(it)))
            .then(|| Stall::new(self.threads.clone(), StallCause::Suspended(doing.clone())))
    }

    fn stopped_peer(&self) -> Option<Stall<'a>> {
        let has_stopped_peer = |thread: &&Thread| {
            let since = thread.peer.as_ref().and_then(|peer| peer.stopped_since);
            since.is_some_and(|since| self.snapshot.age(since) >= self.thresholds.long_hold)
        };
        let threads = self.threads.iter().copied().filter(has_stopped_peer).collect_vec();
        let stall = self.behind_stopped(threads.first()?.peer.as_ref()?, true)?;
        Some(Stall { threads, ..stall })
    }

    /// No thread need be blocked: the clients may have timed out, or may hang on it themselves.
    fn stopped_service(&self) -> Option<Stall<'a>> {
        let service =
            self.snapshot.seen.daemons.get(&self.process.pid)?.stopped_service.as_ref()?;
        let stall = self.behind_stopped(&service.peer, false)?;
        Some(Stall { inferred: service.inferred, ..stall })
    }

    fn behind_stopped(&self, peer: &Peer, has_blocked_thread: bool) -> Option<Stall<'a>> {
        let age = self.snapshot.age(peer.stopped_since?);
        let cause = StallCause::StoppedService {
            service: peer.reference(),
            through: peer.through.clone(),
            stopped_for: age,
            has_blocked_thread,
        };
        (age >= self.thresholds.long_hold)
            .then(|| Stall { stopped_since: peer.stopped_since, ..Stall::new(Vec::new(), cause) })
    }

    fn stuck_threads(&self) -> Option<Stall<'a>> {
        let is_stuck = |thread: &&Thread| {
            let is_vital = matches!(thread.daemon_work, Some(DaemonWork::Vital(_)));
            (is_vital || thread.state == State::Uninterruptible) && self.is_overdue(thread)
        };
        let threads = self.threads.iter().copied().filter(is_stuck);
        let threads = threads.sorted_by_key(|thread| thread.asleep_since).collect_vec();
        let work = match &threads.first()?.daemon_work {
            Some(DaemonWork::Vital(work)) => Some(work.clone()),
            _ => None,
        };
        Some(Stall::new(threads, StallCause::BlockedThread { work }))
    }

    /// A few slow clients are the clients' problem, until they use up every thread.
    fn no_request_moves(&self) -> Option<Stall<'a>> {
        let limit_of = |thread: &Thread| match thread.daemon_work {
            Some(DaemonWork::Request { limit }) => Some(limit),
            _ => None,
        };
        let threads =
            self.threads.iter().copied().filter(|it| limit_of(it).is_some()).collect_vec();
        if threads.len() < 2
            || !threads.iter().all(|it| self.is_overdue(it) && it.lock_wait().is_none())
        {
            return None;
        }
        let peer = threads.iter().filter_map(|thread| thread.peer.as_ref()).all_equal_value().ok();
        let cause = match peer {
            Some(peer) if peer.is_service => StallCause::RequestsWaitForService(peer.reference()),
            _ if threads.len() >= limit_of(threads[0])? => {
                let doing = threads.iter().filter_map(|it| it.doing.as_ref()).counts();
                let (most, _) = doing.into_iter().max_by_key(|(doing, count)| (*count, *doing))?;
                StallCause::RequestThreadsUsedUp(most.clone())
            }
            _ => return None,
        };
        Some(Stall::new(threads, cause))
    }

    fn is_overdue(&self, thread: &Thread) -> bool {
        thread
            .asleep_since
            .is_some_and(|since| self.snapshot.age(since) >= self.thresholds.long_hold)
    }

    fn explain(&self, stall: Stall) -> Finding {
        let since = stall.threads.iter().filter_map(|thread| thread.asleep_since).min();
        let since = since.or(stall.stopped_since);
        let blocked = since.map(|since| self.snapshot.age(since)).unwrap_or_default();
        let predecessor = self.predecessor.map(|thread| thread.id.pid);
        let facts = |thread: &Thread| evidence::thread(self.snapshot, thread.id, Vec::new());
        Finding {
            // The daemon is the root, so the finding stays the same as its threads come and go.
            id: common::finding_id(self.process, None, self.process.pid),
            verdict: Verdict::Stalled { cause: stall.cause, predecessor },
            inferred: stall.inferred,

            blocked_seconds: blocked.as_secs_f64(),
            culprits: stall.threads.into_iter().map(facts).collect(),
            victims: self.predecessor.into_iter().map(facts).collect(),
            ..Finding::new(Kind::Stalled, self.process)
        }
    }
}
