//! A server whose every worker waits on a client, while other requests lie unread.

use super::common;
use crate::history::snapshot::Snapshot;
use crate::observation::activity::Activity;
use crate::observation::ids::ThreadId;
use crate::observation::resource::{Object, Resource, Sent, Socket};
use crate::observation::thread::Thread;
use crate::report::finding::Finding;
use crate::report::verdict::Verdict;
use crate::thresholds::Thresholds;
use itertools::Itertools;
use std::collections::BTreeSet;

/// One for each listening socket. A scheduler daemon's requests have rules of their own.
pub fn evaluate(snapshot: &Snapshot, thresholds: Thresholds, others: &[Finding]) -> Vec<Finding> {
    let sockets =
        common::unexplained(snapshot, thresholds, others).filter_map(|it| Some((socket(it)?, it)));
    let sockets = sockets.collect_vec();
    let unserved = sockets.iter().filter(|(socket, _)| socket.sent != Sent::Read);
    let clients = unserved
        .filter_map(|(socket, thread)| Some((socket.connected_to?, *thread)))
        .into_group_map();
    let workers =
        sockets.iter().filter_map(|(socket, thread)| Some((socket.accepted_from?.0, *thread)));
    let pools = workers.into_group_map().into_iter().sorted_by_key(|(listener, _)| *listener);
    let findings = pools.filter_map(|(listener, workers)| {
        let backlog = socket(workers[0])?.backlog()?;
        let clients = clients.get(&listener).map_or(&[][..], Vec::as_slice);
        let is_overdue = !clients.is_empty() || backlog.oldest >= thresholds.long_hold;
        let verdict = Verdict::PoolExhausted { requests: backlog.requests };
        (is_overdue && is_whole_pool(snapshot, thresholds, &workers, clients)).then_some(())?;
        let finding = common::stall(snapshot, &workers, clients, verdict)?;
        Some(Finding { inferred: true, ..finding })
    });
    findings.collect()
}

/// Whether no other thread of the workers' processes could be about to read a request: none runs or
/// polls, and any that starts where a worker does only accepts connections or waits for the workers.
fn is_whole_pool(
    snapshot: &Snapshot,
    thresholds: Thresholds,
    workers: &[&Thread],
    clients: &[&Thread],
) -> bool {
    let known: BTreeSet<ThreadId> = workers.iter().chain(clients).map(|it| it.id).collect();
    let entries: BTreeSet<_> = workers.iter().map(|it| entry(it)).collect();
    let cannot_serve = |thread: &Thread| match thread.doing {
        _ if known.contains(&thread.id) => true,
        Some(
            Activity::WaitingForConnection
            | Activity::Joining { .. }
            | Activity::WaitingForChild { .. }
            | Activity::WaitingForSignal,
        ) => true,
        Some(Activity::Sleeping | Activity::OnFutex(_)) => {
            entry(thread).is_some() && !entries.contains(&entry(thread))
        }
        Some(Activity::WaitingForEvents | Activity::Polling(_)) => {
            snapshot.waited(thread.id) >= thresholds.long_hold
        }
        _ => false,
    };
    // A pool of processes shares its listener, and a client that is not accepted waits for them all.
    let sharers = clients
        .iter()
        .flat_map(|it| &it.resources)
        .flat_map(|it| it.parties())
        .filter_map(|it| it.pid());
    workers.iter().map(|it| it.id.pid).chain(sharers).unique().all(|pid| {
        snapshot.seen.processes.get(&pid).is_some_and(|process| !process.daemon)
            && snapshot.seen.threads_of(pid).all(cannot_serve)
    })
}

fn socket(thread: &Thread) -> Option<&Socket> {
    match &thread.resources[..] {
        [Resource { object: Object::Socket(socket), .. }] => Some(socket),
        _ => None,
    }
}

/// The outermost function of the program's own.
fn entry(thread: &Thread) -> Option<(&Option<String>, Option<u64>)> {
    let frame =
        thread.stack.as_ref()?.frames.iter().rfind(|frame| !frame.is_library_or_wrapper())?;
    Some((&frame.module, frame.function_start))
}
