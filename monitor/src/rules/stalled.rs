//! A scheduler daemon that cannot do its work, though no lock has a waiter.

use super::finding::{Finding, Kind};
use super::introduction::{CLIENT, DEPENDENCY, POOL, PREDECESSOR, SERVICE};
use super::{Thresholds, evidence, words};
use crate::model::Time;
use crate::model::observation::Process;
use crate::model::snapshot::Snapshot;
use crate::model::thread::{Duty, Peer, State, Thread};
use itertools::Itertools;
use std::collections::HashMap;

#[derive(Default)]
struct Stall<'a> {
    threads: Vec<&'a Thread>,
    summary: String,
    advice: &'static str,
    /// When the service that it waits for was stopped, if that is the cause.
    stopped_since: Option<Time>,
    inferred: bool,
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
    let explained = evidence::threads_in(others);
    let daemons = snapshot.seen.processes.values().filter(|process| process.daemon);
    let handovers = snapshot.seen.threads.values().filter_map(|thread| match thread.duty {
        Some(Duty::Handover { successor }) => Some((successor, thread)),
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
            .then(|| Stall {
                threads: self.threads.clone(),
                summary: format!("it is {}", doing.words),
                advice: "let it go on: send SIGCONT, detach the debugger, or thaw its cgroup.",
                ..Stall::default()
            })
    }

    fn stopped_peer(&self) -> Option<Stall<'a>> {
        let has_stopped_peer = |thread: &&Thread| {
            let since = thread.peer.as_ref().and_then(|peer| peer.stopped_since);
            since.is_some_and(|since| self.snapshot.age(since) >= self.thresholds.long_hold)
        };
        let threads = self.threads.iter().copied().filter(has_stopped_peer).collect_vec();
        let stall = self.behind_stopped(threads.first()?.peer.as_ref()?, SERVICE)?;
        Some(Stall { threads, ..stall })
    }

    /// No thread need be blocked: the clients may have timed out, or may hang on it themselves.
    fn stopped_service(&self) -> Option<Stall<'a>> {
        let service =
            self.snapshot.seen.daemons.get(&self.process.pid)?.stopped_service.as_ref()?;
        let stall = self.behind_stopped(&service.peer, DEPENDENCY)?;
        Some(Stall { inferred: service.inferred, ..stall })
    }

    fn behind_stopped(&self, peer: &Peer, relation: &str) -> Option<Stall<'a>> {
        let age = self.snapshot.age(peer.stopped_since?);
        let waits =
            peer.through.as_ref().map_or(relation.into(), |it| format!("{CLIENT} {it}, for"));
        (age >= self.thresholds.long_hold).then(|| Stall {
            summary: format!(
                "{waits} {} ({}), which has been stopped for {}",
                peer.name,
                peer.pid,
                words::duration(age),
            ),
            advice: "continue or restart that process.",
            stopped_since: peer.stopped_since,
            ..Stall::default()
        })
    }

    fn stuck_threads(&self) -> Option<Stall<'a>> {
        let is_stuck = |thread: &&Thread| {
            let is_vital = matches!(thread.duty, Some(Duty::Vital(_)));
            (is_vital || thread.state == State::Uninterruptible) && self.is_overdue(thread)
        };
        let threads = self.threads.iter().copied().filter(is_stuck);
        let threads = threads.sorted_by_key(|thread| thread.asleep_since).collect_vec();
        let first = threads.first()?;
        let who = match &first.duty {
            Some(Duty::Vital(work)) => format!("its {work} (thread {})", first.id.tid),
            _ => format!("thread {}", first.id.tid),
        };
        let summary =
            format!("{who} is {}", first.doing.as_ref().map_or("blocked", |it| &it.words));
        Some(Stall {
            threads,
            summary,
            advice: "check that file, mount or peer. A restart now may lose unsaved state.",
            ..Stall::default()
        })
    }

    /// A few slow clients are the clients' problem, until they use up every thread.
    fn no_request_moves(&self) -> Option<Stall<'a>> {
        let limit_of = |thread: &Thread| match thread.duty {
            Some(Duty::Request { limit }) => Some(limit),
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
        let (summary, advice) = match peer {
            Some(peer) if peer.is_service => (
                format!("all {} {POOL} {} ({})", threads.len(), peer.name, peer.pid),
                "inspect that process.",
            ),
            _ if threads.len() >= limit_of(threads[0])? => {
                let doing =
                    threads.iter().filter_map(|it| Some(&it.doing.as_ref()?.words)).counts();
                let (most, _) = doing.into_iter().max_by_key(|(words, count)| (*count, *words))?;
                (
                    format!(
                        "all {} request threads are used up, most of them {most}",
                        threads.len()
                    ),
                    "no new request is served until they end; stop the clients, or fix what they wait for.",
                )
            }
            _ => return None,
        };
        Some(Stall { threads, summary, advice, ..Stall::default() })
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
        let mut summary = stall.summary;
        if stall.stopped_since.is_none() {
            summary += &format!(", for {}", words::duration(blocked));
        }
        if let Some(old) = self.predecessor {
            summary +=
                &format!("; {PREDECESSOR} pid {}, which serves no request meanwhile", old.id.pid);
        }
        let facts = |thread: &Thread| evidence::thread(self.snapshot, thread.id, Vec::new());
        Finding {
            // The daemon is the root, so the finding stays the same as its threads come and go.
            id: evidence::id(self.process, None, self.process.pid),
            summary,
            inferred: stall.inferred,
            advice: stall.advice.into(),
            blocked_seconds: blocked.as_secs_f64(),
            culprits: stall.threads.into_iter().map(facts).collect(),
            victims: self.predecessor.into_iter().map(facts).collect(),
            ..Finding::new(Kind::Stalled, self.process)
        }
    }
}
