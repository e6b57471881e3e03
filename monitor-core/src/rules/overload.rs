//! Requests lie unread, because the daemon's threads are taken up with earlier ones.
//!
//! With a fixed pool of threads, most of a queue is in the listen backlog and on condition
//! variables. Clients then time out although no thread waits long for a lock.

use super::{common, convoy};
use crate::history::overload::{Overload, is_working, serving};
use crate::history::snapshot::Snapshot;
use crate::observation::resource::Backlog;
use crate::observation::thread::Thread;
use crate::report::evidence;
use crate::report::finding::{Finding, Kind};
use crate::report::verdict::Verdict;
use crate::thresholds::Thresholds;
use itertools::Itertools;

/// For each daemon in which no other finding explains the wait.
pub fn evaluate(snapshot: &Snapshot, thresholds: Thresholds, others: &[Finding]) -> Vec<Finding> {
    let lasting = overdue(snapshot, thresholds, others)
        .filter(|(_, _, overload)| snapshot.age(overload.since) >= thresholds.overtaking());
    lasting
        .filter_map(|(pid, backlog, it)| explain(snapshot, thresholds, pid, backlog, it))
        .collect()
}

/// The daemons in which one has been seen, but not yet for long enough to rule out a burst.
pub fn pending<'a>(
    snapshot: &'a Snapshot,
    thresholds: Thresholds,
    findings: &'a [Finding],
) -> impl Iterator<Item = u32> {
    overdue(snapshot, thresholds, findings).map(|(pid, ..)| pid)
}

fn overdue<'a>(
    snapshot: &'a Snapshot,
    thresholds: Thresholds,
    findings: &'a [Finding],
) -> impl Iterator<Item = (u32, Backlog, &'a Overload)> {
    snapshot.overloads.iter().filter_map(move |(pid, overload)| {
        let backlog = snapshot.seen.daemons.get(pid)?.backlog?;
        let is_explained = findings.iter().any(|finding| finding.pid == *pid);
        (backlog.oldest >= thresholds.long_hold && !is_explained)
            .then_some((*pid, backlog, overload))
    })
}

fn explain(
    snapshot: &Snapshot,
    thresholds: Thresholds,
    pid: u32,
    backlog: Backlog,
    overload: &Overload,
) -> Option<Finding> {
    let process = snapshot.seen.processes.get(&pid).filter(|process| !process.followed)?;
    let in_service = serving(&snapshot.seen, pid).collect_vec();
    let (working, queued): (Vec<&Thread>, Vec<_>) =
        in_service.iter().partition(|thread| is_working(thread));
    let is_stuck = in_service.iter().all(|it| snapshot.waited(it.id) >= thresholds.long_hold);
    let facts = |threads: Vec<&Thread>| {
        threads.iter().map(|it| evidence::thread(snapshot, it.id, Vec::new())).collect()
    };
    Some(Finding {
        id: common::finding_id(process, None, pid),
        blocked_seconds: backlog.oldest.as_secs_f64(),
        culprits: facts(working),
        victims: facts(queued),
        slow_section: convoy::slow_section(&overload.sections),
        verdict: Verdict::Overload { backlog, in_service: in_service.len() },
        ..Finding::new(if is_stuck { Kind::Stalled } else { Kind::Convoy }, process)
    })
}
