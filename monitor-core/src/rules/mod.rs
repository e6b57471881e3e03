//! One file for each kind of finding.

mod abandoned_lock;
mod cannot_end;
mod closed_wait;
mod common;
mod convoy;
pub mod core_file;
pub mod cpu_confinement;
pub mod crash;
mod deadlock;
pub mod lock_order;
mod long_hold;
pub mod mpi_hang;
mod overload;
mod pool_exhausted;
mod stalled;
mod starvation;
mod stopped_peer;
mod stuck_mount;
mod stuck_wait;
#[cfg(test)]
mod tests;

use crate::Time;
use crate::graph::blocked_groups;
use crate::graph::blocked_groups::Cause;
use crate::history::snapshot::Snapshot;
use crate::report::finding::Finding;
use crate::thresholds::Thresholds;
use std::time::Duration;

/// One finding for each root cause of blocked threads, the worst first.
pub fn evaluate(snapshot: &Snapshot, thresholds: Thresholds) -> Vec<Finding> {
    let mut findings: Vec<Finding> = blocked_groups::find(snapshot, thresholds)
        .iter()
        .filter(|group| !snapshot.seen.is_core || core_file::proves(snapshot, group))
        .map(|group| match group.cause {
            Cause::Cycle(_) => deadlock::explain(snapshot, group),
            Cause::Closed(_, kind) => closed_wait::explain(snapshot, group, kind),
            Cause::Abandoned(_) => abandoned_lock::explain(snapshot, group),
            Cause::LongHold(_) => long_hold::explain(snapshot, group),
            Cause::Unknown(_) => stuck_wait::explain(snapshot, group),
            Cause::Starvation(_) => starvation::explain(snapshot, group),
            Cause::Convoy(_) => convoy::explain(snapshot, group),
        })
        .collect();
    findings.extend(stalled::evaluate(snapshot, thresholds, &findings));
    findings.extend(overload::evaluate(snapshot, thresholds, &findings));
    stuck_mount::evaluate(snapshot, thresholds, &mut findings);
    findings.extend(stopped_peer::evaluate(snapshot, thresholds, &findings));
    findings.extend(pool_exhausted::evaluate(snapshot, thresholds, &findings));
    cannot_end::evaluate(snapshot, thresholds, &mut findings);
    findings.sort_by_key(Finding::rank);
    findings
}

/// Whether a wait in a process is neither over nor explained, and is past the threshold or soon
/// will be. `begun_by` gives the time by which it must have begun, or none to leave the process out.
pub fn has_pending_wait(
    snapshot: &Snapshot,
    thresholds: Thresholds,
    findings: &[Finding],
    begun_by: impl Fn(u32) -> Option<Time>,
) -> bool {
    const SOON: Duration = Duration::from_secs(10);
    let explained = common::threads_in(findings);
    let waiters = snapshot.histories.values().flat_map(|history| &history.waiters);
    let waits =
        waiters.filter(|(_, wait)| !wait.polled).map(|(thread, wait)| (*thread, wait.since));
    waits.chain(cannot_end::candidates(snapshot)).any(|(thread, since)| {
        Some(since) <= begun_by(thread.pid)
            && snapshot.age(since) + SOON >= thresholds.long_hold
            && !explained.contains(&thread)
    }) || overload::pending(snapshot, thresholds, findings).any(|pid| begun_by(pid).is_some())
}
