//! Requests lie unread, because the daemon's threads are taken up with earlier ones.
//!
//! With a fixed pool of threads, most of a queue is in the listen backlog and on condition
//! variables. Clients then time out although no thread waits long for a lock.

use super::finding::{Finding, Kind};
use super::{Thresholds, convoy, evidence, words};
use crate::model::daemon::{self, Backlog, Overload};
use crate::model::snapshot::Snapshot;
use crate::model::thread::Thread;
use itertools::Itertools;

/// For each daemon in which no other finding explains the wait.
pub fn evaluate(snapshot: &Snapshot, thresholds: Thresholds, others: &[Finding]) -> Vec<Finding> {
    let lasting = overdue(snapshot, thresholds, others)
        .filter(|(_, _, overload)| snapshot.age(overload.since) >= thresholds.overtaking());
    lasting
        .filter_map(|(pid, backlog, it)| explain(snapshot, thresholds, pid, backlog, it))
        .collect()
}

/// Whether one has been seen, but not yet for long enough to rule out a passing burst.
pub fn is_undecided(snapshot: &Snapshot, thresholds: Thresholds, findings: &[Finding]) -> bool {
    overdue(snapshot, thresholds, findings).next().is_some()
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
    let serving = daemon::serving(&snapshot.seen, pid).collect_vec();
    let (working, queued): (Vec<&Thread>, Vec<_>) =
        serving.iter().partition(|thread| daemon::is_working(thread));
    let is_stuck = serving.iter().all(|it| snapshot.waited(it.id) >= thresholds.long_hold);
    let facts = |threads: Vec<&Thread>| {
        threads.iter().map(|it| evidence::thread(snapshot, it.id, Vec::new())).collect()
    };
    let mut finding = Finding {
        id: evidence::id(process, None, pid),
        blocked_seconds: backlog.oldest.as_secs_f64(),
        culprits: facts(working),
        victims: facts(queued),
        slow_section: convoy::slow_section(&overload.sections),
        advice: match is_stuck {
            true => "no request is served until these end; fix what they wait for.",
            false => "the queue moves, but too slowly. Shorten that work, or send less of it.",
        }
        .into(),
        ..Finding::new(if is_stuck { Kind::Stalled } else { Kind::Convoy }, process)
    };
    finding.summary = format!(
        "{} unread for up to {}, behind {} in service{}",
        words::count(backlog.requests, "request"),
        words::duration(backlog.oldest),
        serving.len(),
        convoy::section_clause(&finding),
    );
    Some(finding)
}
